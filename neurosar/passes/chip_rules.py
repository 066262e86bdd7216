"""What a chip cannot do exactly is refused here, by name and with the way out."""

import numpy as np

from neurosar.errors import REPAIR_HINT, UnsupportedError
from neurosar.network import nodes as n
from neurosar.network.analogue import AnalogueLIF, are_alike, circuits_of
from neurosar.network.graph import Network
from neurosar.network.host_nodes import HOST_ONLY
from neurosar.network.lif import LIF
from neurosar.network.neurons import Neurons
from neurosar.network.walks import depths, downstream, upstream
from neurosar.passes.stock_forms import Stock, beyond_stock, suits_stock
from neurosar.targets import Hardware

_FLOAT = "Target float runs it as it is."


def check_chip_rules(network: Network, hardware: Hardware, stock: Stock = False) -> None:
    """Refuse the first layer of a folded network that the chip cannot run."""
    on_chip = upstream(network.by_name, [node.name for node in network.populations])
    # A node that only a host has comes first, as it is why others around it could not be folded.
    for node in sorted(network.nodes, key=lambda node: not isinstance(node, HOST_ONLY)):
        if isinstance(node, Neurons):
            problem = _sources(network, node) or neurons_problem(network, node, hardware, stock)
        else:
            problem = _signals(network, node, hardware) if node.name in on_chip else None
        if not (problem or hardware.features.per_layer_parameters.value):
            problem = _unlike_the_first(network, node)
        if problem:
            raise UnsupportedError(
                f"{hardware.name} cannot run layer '{node.name}': {problem} {_FLOAT}"
            )


def neurons_problem(
    network: Network, node: Neurons, hardware: Hardware, stock: Stock
) -> str | None:
    if not stock:
        problem = node.refusal(hardware, node.name in network.read_out)
        if not (problem and isinstance(node, LIF)) or _out_of_range(node, hardware):
            return problem
        if suits_stock(hardware) and not beyond_stock(node, network):
            problem += " With stock=True (--stock), stock parts do it."
        return f"{problem} {REPAIR_HINT}"
    if problem := beyond_stock(node, network):
        return f"with stock=True, {problem} {REPAIR_HINT * isinstance(node, LIF)}".rstrip()
    assert isinstance(node, LIF)
    return _out_of_range(node, hardware)


def _out_of_range(node: LIF, hardware: Hardware) -> str | None:
    """Why the chip could not even hold the plainest neurons with these numbers."""
    plain = node.changed(reset="zero", reset_delay=False, current_bias=n.zero())
    for extreme in (np.min, np.max):
        names = "alpha", "beta", "threshold"
        alike = plain.changed(**{name: np.asarray(extreme(getattr(node, name))) for name in names})
        if problem := alike.refusal(hardware, False):
            return problem
    return None


def _unlike_the_first(network: Network, node: n.Node) -> str | None:
    """Why a chip on which all neurons share their parameters cannot run a node, if it cannot."""
    first = network.populations[0]
    if isinstance(node, n.Pool | n.Combine) and node.name in network.spiking:
        return (
            "pooling or fusing spikes takes neurons with parameters of their own, and all the "
            "chip's neurons share one set. Use a stride, or concatenate."
        )
    if isinstance(node, LIF | AnalogueLIF) and isinstance(first, LIF | AnalogueLIF):
        for name in ("alpha", "beta"):
            mine, shared = (float(getattr(each, name).flat[0]) for each in (node, first))
            if round(mine * n.DECAY_ONE) != round(shared * n.DECAY_ONE):
                return (
                    f"its {name} is {mine:.4g} and that of '{first.name}' {shared:.4g}, but all "
                    "the chip's neurons share their decays. Train with the same for all layers. "
                    f"{REPAIR_HINT}"
                )
        for (name, own), common in zip(
            circuits_of(node).items(), circuits_of(first).values(), strict=True
        ):
            if not are_alike(own.flat[0], common.flat[0]):
                return (
                    f"its {name} is {own.flat[0]:.6g} and that of '{first.name}' "
                    f"{common.flat[0]:.6g}, but all the chip's neurons share theirs. Train with "
                    "the same neurons in all layers."
                )
    return None


def _sources(network: Network, population: Neurons) -> str | None:
    for name in population.sources:
        node = network[name]
        node = network[node.sources[0]] if isinstance(node, n.Delay) else node
        if isinstance(node, n.Synapses) and node.sources[0] in network.senders:
            continue
        direct = True
        while isinstance(node, n.Synapses | n.Scale):
            direct &= isinstance(node, n.Scale)
            if node.sources[0] in network.senders:
                break
            node = network[node.sources[0]]
        if isinstance(node, n.Pool) and node.operation == "max":
            if not direct or len(population.sources) > 1:
                return (
                    f"'{node.name}' is a max-pool of real values or of a sum, and a chip can only "
                    "pool spikes. Put neurons before the pool."
                )
            return (
                f"its input is a max-pool of currents ('{node.name}'), and a chip can only pool "
                "spikes. Move the pool behind the neurons and train again, or convert with "
                'rewrite="pool-after-neuron" (--rewrite pool-after-neuron), which does so and '
                f"measures what changes. {REPAIR_HINT}"
            )
        if isinstance(node, n.Membrane):
            return (
                f"it reads the voltage of '{node.sources[0]}', and only spikes leave a neuron. "
                "Pass on the spikes."
            )
        if isinstance(node, n.Combine):
            return (
                f"it needs the {node.operation} of currents ('{node.name}'). Combine the spikes "
                "instead."
            )
        return (
            f"'{node.name}' works on its input in a way that one set of synapses cannot. Put "
            "neurons between the two layers, or use a plain Linear or Conv layer."
        )
    return None


def _between_neurons(network: Network, node: n.Node) -> str:
    earlier = depths([node.name], lambda name: network[name].sources)
    before = next((name for name in earlier if isinstance(network[name], Neurons)), None)
    later = downstream(network.by_name, [node.name])
    after = next(each.name for each in network.populations if each.name in later)
    if before is None:
        return f"only a host can compute it, before '{after}', and here all must be on the chip."
    return (
        f"it computes on real values between the neurons '{before}' and '{after}', where a chip "
        "has only synapses and delays. The host can compute it before the first neurons or behind "
        "the last. Move it there, or use a linear layer such as BatchNorm in its place."
    )


def _signals(network: Network, node: n.Node, hardware: Hardware) -> str | None:
    if isinstance(node, HOST_ONLY):
        return _between_neurons(network, node)
    if (
        isinstance(node, n.Input)
        and not node.spiking
        and not hardware.ranges.graded_spike_bits.value
    ):
        if node.name not in {each.name for each in network.model_inputs}:
            return (
                "the host computes it before the first neurons, but it is real-valued, and the "
                "chip's spikes carry no value. End the front end in a comparison, which gives "
                "spikes, or choose a chip such as loihi2. "
                f"{REPAIR_HINT}"
            )
        return (
            "it is real-valued, and the chip's spikes carry no value. If the model takes spikes, "
            "convert with an example of 0s and 1s; otherwise choose a chip such as loihi2. "
            f"{REPAIR_HINT}"
        )
    if isinstance(node, n.Delay) and node.steps.max() > (
        longest := hardware.ranges.max_delay.value
    ):
        return (
            f"it delays by {node.steps.max()} steps, and the limit is {longest}. Use a larger "
            "time step."
        )
    return None
