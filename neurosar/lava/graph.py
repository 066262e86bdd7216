"""Lowering any integer network to Lava processes: one for each population and each link."""

from dataclasses import dataclass, replace

import numpy as np

from neurosar.lava import weights
from neurosar.lava.circuit import Circuit
from neurosar.lava.wiring import LavaStage, LavaWiring, Link
from neurosar.network.graph import Network
from neurosar.network.nodes import Conv
from neurosar.network.padding import TIMER_SHIFT, TIMERS, role_of
from neurosar.network.pipeline import least_lags
from neurosar.network.walks import upstream

_EXPONENTS = (0, -1, *range(1, 8))


@dataclass(frozen=True)
class Weights:
    """The weights of a stock Dense or Sparse, as mantissas * 2^exponent."""

    mantissas: np.ndarray | weights.Entries
    exponent: int


@dataclass(frozen=True)
class Custom:
    """Marks a link that no stock process computes exactly, and says why."""

    reason: str


class Graph(Circuit):
    """A network as one process for each population and one for each link."""

    def __init__(self, network: Network) -> None:
        wiring = LavaWiring(network)
        super().__init__(wiring, _latencies(wiring))
        self.synapses = {
            link: _lowered(link, self.lag(link), network.stock) for link in wiring.links
        }

    def lag(self, link: Link) -> int:
        """The steps that a link must add to its own delays, to keep both of its ends in step."""
        return self.latency[link.target] - self.latency[link.source]


def _latencies(wiring: LavaWiring) -> dict[LavaStage, int]:
    def is_on_loop(index: int) -> bool:
        link = wiring.links[index]
        return link.name in upstream(wiring.network.by_name, link.source.places)

    links = [(link.source, link.target, link.shortest_delay) for link in wiring.links]
    return least_lags(wiring.stages, links, is_on_loop)


def _lowered(link: Link, lag: int, is_stock: bool) -> Conv | Weights | Custom:
    shortest, longest = lag + link.shortest_delay, lag + link.longest_delay
    if shortest == 0:
        return Custom("Lava's synapses take a step each, which a loop through layers cannot spare")
    if longest - 1 > weights.MAX_DELAY:
        return Custom(f"Lava's synapses delay by at most {weights.MAX_DELAY} steps")
    conv = longest == 1 and weights.kernel([link])
    if conv and (weights.dense_keeps(conv.weight) or not is_stock):
        return conv

    node, listed = link.synapses, None
    if not isinstance(node, Conv):
        values = weights.matrix(link)
        sums = np.abs(values).sum(1)
    elif node.size * node.weight[0].size <= weights.MAX_UNROLLED:
        listed = weights.entries(link, node)
        values, sums = listed.values, np.bincount(listed.rows, np.abs(listed.values), node.size)
    else:
        wraps = longest == 1 and weights.kernel([link], may_wrap=True)
        lack = "sums in 24 bits" if wraps else "takes no delay, scaling or rearranged input"
        return Custom(f"Lava's Conv {lack}, and there are too many synapses for Sparse")
    for exponent in _EXPONENTS:
        mantissas = values * 2 >> exponent + 1
        if (mantissas << exponent + 1 == values * 2).all() and weights.dense_keeps(mantissas):
            # Unless it is then shifted right, the sum wraps just as that of the engine does.
            is_scaled = exponent < 0 or node.shift
            if is_scaled and not weights.sum_fits(sums * 2.0**-exponent, [link], bits=32):
                return Custom("Lava's 32-bit sum over real-valued input could wrap")
            held = replace(listed, values=mantissas) if listed else mantissas
            is_timer = role_of(link.source.members[0]) in TIMERS
            return Weights(held, exponent - node.shift + TIMER_SHIFT * is_timer)
    return Custom("Lava's Dense and Sparse round weights that need more than 8 bits")
