"""Lowering a network to what a netx file holds: one chain of layers."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.lava import weights
from neurosar.lava.circuit import Circuit, beyond_stock_neurons
from neurosar.lava.sigma_delta import beyond_netx
from neurosar.lava.wiring import LavaStage, LavaWiring, Link
from neurosar.network.graph import Network
from neurosar.network.lif import LIF
from neurosar.network.nodes import Conv
from neurosar.network.padding import role_of
from neurosar.network.sigma_delta import IntegerSigmaDelta
from neurosar.network.walks import depths

_COARSER = '. Converting with stock="netx" (--for-netx) may give a network that suits it'
_NO_SHIFT = f"netx cannot scale down the sum of real-valued input{_COARSER}"
_ELSEWHERE = "neurosar.to_lava and the Lava back end run it without netx."


@dataclass(frozen=True)
class Matrices:
    """The synapses of a dense layer."""

    weight: np.ndarray
    delay: np.ndarray | None
    recurrent: np.ndarray | None


class Chain(Circuit):
    """A network as netx holds it, with the neurons of equal depth in one layer.

    Making one raises UnsupportedError if netx cannot hold the network.
    """

    def __init__(self, network: Network) -> None:
        is_sigma_delta = all(type(node) is IntegerSigmaDelta for node in network.populations)
        self.is_sigma_delta = is_sigma_delta
        """If so, netx equals the engine only in a first sample, and while no sum passes 24 bits."""
        for node in network.populations if network.is_integer and not is_sigma_delta else ():
            if not isinstance(node, LIF):
                kinds = "only LIF neurons, or only sigma-delta neurons"
                raise _refusal(f"'{node.name}'", f"it is {type(node).__name__}; a file has {kinds}")
        apart = LavaWiring(network)
        for name in apart.relays:
            raise _refusal(f"'{name}'", _NO_SHIFT)
        wiring = LavaWiring(network, by_depth(apart))
        for link in wiring.links:
            _check_link(link, wiring.stages[wiring.stages.index(link.target) - 1])
        if is_sigma_delta and (found := next(beyond_netx(wiring), None)):
            raise _refusal(*found)
        self.synapses: dict[LavaStage, Conv | Matrices] = {}
        """The synapses of each layer, except for netx's input neurons, which have none."""
        self.has_input_neurons = _are_input_neurons(wiring.layers[0], wiring)
        latency = {wiring.input: 0}
        for previous, stage in zip(wiring.stages, wiring.layers, strict=False):
            if not is_sigma_delta:
                _check_neurons(stage)
            if not (previous is wiring.input and self.has_input_neurons):
                links = [link for link in wiring.links if link.target is stage]
                self.synapses[stage] = self._merge(links, previous)
            latency[stage] = len(self.synapses)
        super().__init__(wiring, latency)

    @property
    def reset_offset(self) -> int:
        """What netx must be told, so that each layer is reset just as a new sample reaches it."""
        return self.latency[self.wiring.layers[0]]

    def _merge(self, links: list[Link], previous: LavaStage) -> Conv | Matrices:
        plain = not any(link.longest_delay for link in links)
        after_maps = not isinstance(self.synapses.get(previous), Matrices)
        kernel = plain and after_maps and weights.kernel(links, may_wrap=self.is_sigma_delta)
        return kernel or _matrices(links, previous)


def by_depth(wiring: LavaWiring) -> list[list[str]]:
    """Group the neurons' names by the fewest synapses between the input and them."""
    targets = defaultdict(list)
    for link in wiring.links:
        targets[link.source].append(link.target)
    depth = depths([wiring.input], targets.__getitem__)
    return [
        [name for stage in wiring.layers if depth.get(stage) == level for name in stage.places]
        for level in range(1, max(depth.values()) + 1)
    ]


def _are_input_neurons(stage: LavaStage, wiring: LavaWiring) -> bool:
    """Whether the input goes straight into these neurons, just as it would through their bias."""
    inputs = tuple(node.name for node in wiring.input.graded)
    node = stage.neurons[0]
    alone = len(stage.members) == len(wiring.input.members) == len(inputs) == 1
    if not (alone and node.sources == inputs):
        return False
    return not (node.alpha.any() or node.bias.any() if isinstance(node, LIF) else node.sums_input)


def _check_link(link: Link, previous: LavaStage) -> None:
    recurrent = link.source is link.target and link.shortest_delay == link.longest_delay == 1
    if link.source is not previous and not recurrent:
        raise _refusal(
            f"'{link.name}'",
            f"it reads {link.source.label}, and a layer of a chain can read only the layer before "
            "it and, one step later, itself",
        )
    if link.synapses.shift:
        raise _refusal(f"'{link.name}'", _NO_SHIFT)


def _check_neurons(stage: LavaStage) -> None:
    for node in stage.neurons:
        if reasons := beyond_stock_neurons(node):
            scaled = np.ptp(node.parameters["scale"]) and "one threshold" in reasons[0]
            advice = ", which converting with per_channel=False (--per-layer) may give it"
            raise _refusal(f"'{node.name}'", reasons[0] + (advice if scaled else _COARSER))
    if any(np.ptp(stage.parameter(name)) for name in ("alpha", "beta", "threshold")):
        raise _refusal(
            stage.label, "they are equally deep, and a layer has one threshold and one decay"
        )


def _matrices(links: list[Link], previous: LavaStage) -> Matrices:
    stage = links[0].target
    size = stage.size * sum(source.size for source in {link.source for link in links})
    if size > weights.MAX_UNROLLED and any(isinstance(link.synapses, Conv) for link in links):
        raise _refusal(
            stage.label,
            f"its synapses do not form one plain convolution, and as a dense layer they would be "
            f"{size:,} weights, where the limit is {weights.MAX_UNROLLED:,}",
        )
    forward = [link for link in links if link.source is previous]
    weight = _summed(forward)
    delay = _delays(forward, weight.shape)
    recurrent = None
    if backward := [link for link in links if link.source is stage]:
        if delay is not None:
            raise _refusal(
                stage.label, "netx would delay its recurrent synapses along with the others"
            )
        recurrent = _summed(backward)
    _check_weights(forward, [part for part in (weight, recurrent) if part is not None])
    return Matrices(weight, delay, recurrent)


def _summed(links: list[Link]) -> np.ndarray:
    stage = links[0].target
    weight = np.zeros((stage.size, links[0].source.size), np.int32)
    for link in links:
        weight[stage.places[link.name]] += weights.matrix(link)
    return weight


def _delays(links: list[Link], shape: tuple[int, ...]) -> np.ndarray | None:
    """Return the delay of each synapse, or None if no synapse has one."""
    stage, longest = links[0].target, max(link.longest_delay for link in links)
    if longest == 0:
        return None
    if longest > weights.MAX_DELAY:
        raise _refusal(
            stage.label, f"it has a delay of {longest}, and the limit is {weights.MAX_DELAY}"
        )
    delay, used = np.zeros(shape, np.int32), np.zeros(shape, bool)
    for link in links:
        rows, present = stage.places[link.name], weights.matrix(link) != 0
        own = link.output_delays[:, None] + link.share.delays
        if (present & used[rows] & (own != delay[rows])).any():
            raise _refusal(stage.label, "one pair of neurons is joined with two different delays")
        delay[rows] = np.where(used[rows], delay[rows], own)
        used[rows] |= present
    return delay


def _check_weights(links: list[Link], parts: list[np.ndarray]) -> None:
    """Refuse weights that netx would change: it shifts them left, and Dense then clips them."""
    stage = links[0].target
    low, high = int(min(map(np.min, parts))), int(max(map(np.max, parts)))
    if low == high == 0:
        raise _refusal(stage.label, "netx fails on weights that are all zero")
    signed = low < 0 <= high
    room = min((254 if signed else 255) / max(high, 0.5), 256 / max(-low, 0.5))
    scaled = [part << max(0, math.floor(math.log2(room))) for part in parts]
    if not all(weights.dense_keeps(part) and not (signed and (part & 1).any()) for part in scaled):
        raise _refusal(
            stage.label,
            f"netx would not keep its weights, from {low} to {high}, in 8 bits (weights of both "
            "signs must be even or within +-127, and with no positive weight the lowest must not "
            f"be a power of two){_COARSER * any(map(role_of, stage.members))}",
        )
    if not (stage.is_graded or weights.sum_fits(np.abs(scaled[0]).sum(1), links, bits=32)):
        raise _refusal(stage.label, "the sum over its real-valued input could pass 32 bits")


def _refusal(layer: str, reason: str) -> UnsupportedError:
    return UnsupportedError(f"A netx file cannot hold {layer}: {reason}. {_ELSEWHERE}")
