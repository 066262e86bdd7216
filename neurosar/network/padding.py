"""The steps that a chip runs behind each sample of a network from `stock=True`.

The chip resets its neurons at an interval that is a power of two, and it never clears a synapse. So
each sample is followed by steps without input, in which all that is still under way arrives.
"""

from collections.abc import Iterator

import numpy as np

from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.lif import IntegerLIF, Role
from neurosar.network.neurons import Neurons

MEMBRANES = ("subtract", "at once", "none")
"""The roles of the model's own neurons, whose current is their membrane."""
TIMERS = ("end", "padding")
"""The roles of the neurons that silence others in the padding."""
TIMER_SHIFT = 4
"""On the chip their weights are so many bits larger than a network can hold."""
SAFE_CURRENT = n.STATE_LIMIT * 3 // 8
"""They push a current down by half of its range. The last eighth is for spikes under way."""
MOST_STEPS = 32_000
"""The longest sample whose padding those neurons can time."""


def role_of(node: n.Node) -> Role | None:
    return node.role if isinstance(node, IntegerLIF) else None


def sender_of(network: Network, synapses: n.Synapses) -> n.Node:
    """What some synapses read, seen through a delay."""
    node = network[synapses.sources[0]]
    return network[node.sources[0]] if isinstance(node, n.Delay) else node


def added_bias(network: Network, layer: IntegerLIF) -> np.ndarray:
    """What each neuron of a layer gets in every step from the neuron that always fires."""
    bias = np.zeros(layer.shape, np.int32)
    for each in synapses_of(network, layer):
        if role_of(sender_of(network, each)) == "bias":
            bias += each.weight.reshape(layer.shape)
    return bias


def has_timers(network: Network) -> bool:
    return any(role_of(node) in TIMERS for node in network.populations)


def is_sender(network: Network, node: n.Node) -> bool:
    """Whether a node is an input, or neurons on a chip, which spike pools and fusions are too."""
    is_relay = isinstance(node, n.Pool | n.Combine) and node.name in network.spiking
    return is_relay or isinstance(node, n.Input | Neurons)


def late_senders(network: Network) -> dict[str, int]:
    """The inputs and neurons whose messages reach neurons late, each with its longest delay."""

    def paths(name: str, delay: int) -> Iterator[tuple[str, int]]:
        node = network[name]
        if is_sender(network, node):
            yield name, delay
            return
        delay += int(node.steps.max()) if isinstance(node, n.Delay) else 0
        for source in node.sources:
            yield from paths(source, delay)

    found: dict[str, int] = {}
    for node in network.nodes:
        for source in node.sources if is_sender(network, node) else ():
            for name, delay in paths(source, 0):
                if delay and role_of(network[name]) not in ("bias", *TIMERS):
                    found[name] = max(delay, found.get(name, 0))
    return found


def depth_of(network: Network) -> int:
    """The most sets of synapses between the input and any neurons, which no lag exceeds."""
    depths: dict[str, int] = {}
    for node in network.nodes:
        before = max((depths.get(name, 0) for name in node.sources), default=-1)
        depths[node.name] = max(before + is_sender(network, node), 0)
    return max(depths.values())


def interval_of(network: Network, steps: int) -> int:
    """The steps that a sample takes on the chip, with its padding."""
    if not network.stock:
        return steps
    needed = steps + max(late_senders(network).values(), default=0)
    if has_timers(network):
        # An earlier reset would undo the state that keeps a layer silent until its input comes.
        needed = max(needed, depth_of(network) + 1)
    return 1 << (needed - 1).bit_length()


def fires_early(node: IntegerLIF, steps: int) -> bool:
    """Whether its bias makes a neuron fire within so many steps, from the lowest state there is."""
    lowest = np.full((1, *node.shape), 1 - n.STATE_LIMIT)
    state = {"u": lowest, "v": lowest}
    for _ in range(steps):
        step = node.step(state, 0 * lowest)
        if step.output.any():
            return True
        state = dict(step.state)
    return False
