"""An integer network seen as Lava sees it: stages of neurons, and links between them.

Routes and delays vanish into the links. Spike pools and fusions become relay neurons, and so does
the input of synapses that shift a sum over several layers or delays, as a link shifts only its own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.network import nodes as n
from neurosar.network import pipeline
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.lif import IntegerLIF
from neurosar.network.neurons import Neurons
from neurosar.network.padding import TIMERS, role_of
from neurosar.network.program import Program
from neurosar.network.programmed import IntegerProgrammed
from neurosar.network.walks import upstream
from neurosar.network.windows import pool_as_conv, take

_RELAY_WEIGHT = 2
_MESSAGE_BITS = 16
_LARGEST = int(np.iinfo(np.int32).max)


@dataclass(frozen=True, eq=False)
class LavaStage:
    """Nodes that share one port, one after the other in torch's order: inputs, or neurons."""

    members: tuple[n.Node, ...]

    @cached_property
    def places(self) -> dict[str, slice]:
        stops = np.cumsum([node.size for node in self.members]).tolist()
        pairs = zip(self.members, stops, strict=True)
        return {node.name: slice(stop - node.size, stop) for node, stop in pairs}

    @property
    def size(self) -> int:
        return sum(node.size for node in self.members)

    @property
    def shape(self) -> n.Shape:
        """Channels, height and width if the members are maps of one geometry; otherwise flat."""
        (sides, *others) = {n.chw(node.shape)[1:] for node in self.members}
        if others or sides == (1, 1):
            return (self.size,)
        return (sum(node.shape[0] for node in self.members), *sides)

    @property
    def label(self) -> str:
        return " and ".join(f"'{name}'" for name in self.places)

    @property
    def neurons(self) -> list[Neurons]:
        return [node for node in self.members if isinstance(node, Neurons)]

    @property
    def graded(self) -> list[n.Input]:
        return [node for node in self.members if isinstance(node, n.Input) and not node.spiking]

    @property
    def is_graded(self) -> bool:
        return bool(self.graded) or any(node.is_graded for node in self.neurons)

    @property
    def message_bits(self) -> int:
        """Lava's `num_message_bits`, which is 0 for spikes."""
        if self.graded:
            return max(_MESSAGE_BITS, max(map(_largest, self.graded)).bit_length() + 1)
        return _MESSAGE_BITS * self.is_graded

    def parameter(self, name: str) -> np.ndarray:
        """Return a setting of the neurons, with one value for each neuron."""
        parts = [np.broadcast_to(getattr(node, name), node.shape) for node in self.members]
        return np.concatenate([part.ravel() for part in parts]).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Share:
    """The part of a node's elements that one stage supplies."""

    stage: LavaStage
    picks: np.ndarray
    """For each element of the node: the element of the stage that it is, or -1."""
    delays: np.ndarray
    """For each element of the stage: the steps it takes to get there."""

    @cached_property
    def distinct_delays(self) -> list[int]:
        return np.unique(self.delays[self.picks[self.picks >= 0]]).tolist()


@dataclass(frozen=True, eq=False)
class Link:
    """Synapses from one stage to the neurons `name` of another."""

    share: Share
    synapses: n.Synapses
    target: LavaStage
    name: str
    output_delays: np.ndarray
    """For each of the neurons: the steps between the synapses and it."""

    @property
    def source(self) -> LavaStage:
        return self.share.stage

    @property
    def largest_message(self) -> int:
        picks, source = self.share.picks, self.source
        pairs = zip(source.members, source.places.values(), strict=True)
        return max(
            _largest(m) for m, at in pairs if ((at.start <= picks) & (picks < at.stop)).any()
        )

    @property
    def shortest_delay(self) -> int:
        return self.share.distinct_delays[0] + int(self.output_delays.min())

    @property
    def longest_delay(self) -> int:
        return self.share.distinct_delays[-1] + int(self.output_delays.max())


class LavaWiring:
    """The stages of a network, and the links between them.

    `groups` names the neurons that share a stage; by default none do. Inputs always share one.
    """

    def __init__(self, network: Network, groups: Sequence[Sequence[str]] | None = None) -> None:
        if not network.is_integer:
            raise UnsupportedError(
                "Lava runs networks in a chip's integers, and this one is in floats. "
                "Convert it with target 'loihi2' or 'loihi1'."
            )
        self.network = network
        neurons = {node.name: _as_neurons(node) for node in network.nodes if self._fires(node)}
        gathering = [s for node in network.populations for s in synapses_of(network, node)]
        relays = {s.name: _relay(s, network) for s in gathering if self._shifts_several(s, neurons)}
        neurons |= relays
        groups = groups or [[name] for name in neurons]
        self.input = LavaStage(tuple(network.inputs))
        self.layers = [LavaStage(tuple(neurons[name] for name in group)) for group in groups]
        self.stages = [self.input, *self.layers]
        self.stage_of = {name: stage for stage in self.stages for name in stage.places}
        """The stage that sends the values of a node, for each that has one."""
        self.relays = {name: self.stage_of.pop(name) for name in relays}
        """The stage that gathers the input of some synapses, by their name."""
        self._starts = np.cumsum([0, *(stage.size for stage in self.stages)])
        self._firsts = {
            name: start + place.start
            for stage, start in zip(self.stages, self._starts, strict=False)
            for name, place in stage.places.items()
        }
        self.links = [link for name in neurons for link in self._links_to(network[name])]

    def shares(self, name: str) -> list[Share]:
        """Find the stages that the elements of a node of spikes, or of real input, come from."""
        return self._split(self._origins(name))

    def carries(self, name: str) -> bool:
        """Whether a node's values travel between Lava's processes."""
        return name in self.network.senders

    def _fires(self, node: n.Node) -> bool:
        is_relay = isinstance(node, n.Pool | n.Combine) and node.name in self.network.spiking
        return is_relay or isinstance(node, Neurons)

    def _shifts_several(self, node: n.Synapses, neurons: Mapping[str, Neurons]) -> bool:
        if not (node.shift and self.carries(node.sources[0])):
            return False
        # All inputs are one stage, and the stages of neurons are numbered far apart.
        firsts = dict.fromkeys((each.name for each in self.network.inputs), 0)
        firsts |= {name: index << 32 for index, name in enumerate(neurons, 1)}
        addresses, delays = pipeline.origins(self.network, node.sources[0], firsts)
        return bool(np.ptp(addresses >> 32) or np.ptp(delays))

    def _origins(self, name: str) -> np.ndarray:
        """Return each element's address among all stages, and its delay, as [2, *shape]."""
        return pipeline.origins(self.network, name, self._firsts)

    def _split(self, origins: np.ndarray) -> list[Share]:
        """Make one share for each stage, and more where an element arrives with several delays."""
        addresses, delays = origins
        shares = []
        for stage, start in zip(self.stages, self._starts, strict=False):
            picks = addresses - start
            left = (picks >= 0) & (picks < stage.size)
            while left.any():
                chosen = np.zeros(stage.size, np.int64)
                chosen[picks[left]] = delays[left]
                taken = left & (chosen.take(picks, mode="clip") == delays)
                shares.append(Share(stage, np.where(taken, picks, -1), chosen))
                left &= ~taken
        return shares

    def _links_to(self, node: n.Node) -> Iterator[Link]:
        if (role := role_of(node)) == "bias":
            return
        needs_input = role not in TIMERS
        if needs_input and upstream(self.network.by_name, [node.name]).isdisjoint(
            self.input.places
        ):
            raise UnsupportedError(
                f"'{node.name}' depends on no input. Remove it, or use the engine."
            )
        target = self.relays.get(node.name) or self.stage_of[node.name]
        for name in node.sources:
            source, after = self.network[name], np.zeros((), np.int64)
            if isinstance(source, n.Delay) and not self.carries(name):
                after, source = source.steps, self.network[source.sources[0]]
            synapses, origins = self._synapses(node, source)
            output_delays = np.broadcast_to(after, synapses.shape).ravel().astype(np.int64)
            for share in self._split(origins):
                yield Link(share, synapses, target, node.name, output_delays)

    def _synapses(self, node: n.Node, source: n.Node) -> tuple[n.Synapses, np.ndarray]:
        """Return the weights from a source to the neurons, and the origins of what they read."""
        if isinstance(node, n.Pool):
            return _pooling(node, self._origins(source.name))
        if self.carries(source.name):
            weight = _RELAY_WEIGHT if isinstance(node, n.Combine) else 1
            return _depthwise(
                n.Node(name=node.name, shape=source.shape), (1, 1), weight
            ), self._origins(source.name)
        if isinstance(source, n.Synapses) and source.name in self.relays:
            (relay,) = self.relays[source.name].members
            addresses = self._firsts[source.name] + np.arange(relay.size).reshape(relay.shape)
            return source, np.stack([addresses, 0 * addresses])
        integer = isinstance(source, n.Synapses) and source.weight.dtype.kind != "f"
        if isinstance(source, n.Synapses) and integer and self.carries(source.sources[0]):
            return source, self._origins(source.sources[0])
        raise UnsupportedError(
            f"'{node.name}' is fed by '{source.name}', which is not integer synapses on spikes or "
            "on the input. Convert the model again for a chip."
        )


def _largest(sender: n.Node) -> int:
    """The largest message. Graded neurons have no bound: a run only counts those too large."""
    if isinstance(sender, n.Input):
        return 1 if sender.spiking else sender.limit or _LARGEST
    return _LARGEST if isinstance(sender, Neurons) and sender.is_graded else 1


def _as_neurons(node: n.Node) -> Neurons:
    if isinstance(node, Neurons):
        return node
    needs_all = isinstance(node, n.Combine) and node.operation != "max"
    threshold = _RELAY_WEIGHT * (len(node.sources) if needs_all else 1) - 1
    # The least decay that the chip holds leaves nothing of so small a voltage.
    beta = np.array(int(threshold << n.INPUT_SHIFT < n.DECAY_ONE))
    return IntegerLIF(name=node.name, shape=node.shape, beta=beta, threshold=np.array(threshold))


def _relay(node: n.Synapses, network: Network) -> Neurons:
    """Neurons that pass on what these synapses read."""
    passing = Program(instructions=(), output="x", initial={"v": n.zero()}, updates={"v": "x"})
    return IntegerProgrammed(name=node.name, shape=network[node.sources[0]].shape, program=passing)


def _depthwise(node: n.Node, window: n.Pair, weight: int) -> n.Conv:
    kernel = np.full((node.shape[0], 1, *window), weight)
    return n.Conv(name=node.name, shape=node.shape, weight=kernel, groups=node.shape[0])


def _pooling(node: n.Pool, origins: np.ndarray) -> tuple[n.Conv, np.ndarray]:
    if conv := pool_as_conv(node, _RELAY_WEIGHT):
        return conv, origins
    # Uneven windows become even ones once they are laid side by side.
    maps = origins.reshape(2, *n.chw(origins.shape[1:]))
    tiled = take(take(maps, node.rows.ravel(), 2, -1), node.columns.ravel(), 3, -1)
    window = node.rows.shape[1], node.columns.shape[1]
    return replace(_depthwise(node, window, _RELAY_WEIGHT), stride=window), tiled
