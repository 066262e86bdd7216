"""Scales for a network that is then built from stock parts, where a threshold is a weight too."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.lif import LIF
from neurosar.network.neurons import Neurons
from neurosar.network.padding import SAFE_CURRENT, late_senders
from neurosar.network.port import kept_by_host
from neurosar.network.walks import upstream
from neurosar.passes import stock_forms as forms
from neurosar.passes.scales import GOOD_ENOUGH, Scales, SharedLayer

Chosen = list[tuple[SharedLayer, Scales]]

_NETX_WEIGHT = 254
_SLIGHT_ERROR = 0.01
_MOST_HALVINGS = 10
_RUINED = 0.5
"""Above this error most weights round to zero, so that one halving may gain nothing."""
_OCTAVES = 3
"""Channels that reset to zero get scales at most so many doublings apart. Each takes a process."""


class StockLayer(SharedLayer):
    """A layer whose scales leave room for its stock form."""

    def __init__(self, network: Network, *others: Any, stock: forms.Stock) -> None:
        super().__init__(network, *others)
        assert isinstance(self.node, LIF)
        self.for_netx = stock == "netx"
        self.is_rebuilt = forms.keeps_membrane_in_current(self.node) and not self.never_fires
        self.is_custom = self.is_rebuilt
        layers = {node.name for node in network.populations}
        late = upstream(network.by_name, late_senders(network), layers)
        if self.is_rebuilt or any(member.name in late for member in self.members):
            self.peaks = self.peaks * n.STATE_LIMIT / SAFE_CURRENT
        # Lava's Conv has no exponent, and only a small one can be written out as Sparse.
        is_large = any(
            isinstance(each, n.Conv) and each.size * each.weight[0].size > forms.MAX_UNROLLED
            for each in self.synapses
        )
        self.most_shift = 0 if self.for_netx or is_large else -forms.LOWEST_EXPONENT
        self.most_exponent *= bool(self.most_shift)
        # A larger threshold takes more synapses, and netx adds the reset to any recurrent weight.
        pairs = zip(self.synapses, self.rows, strict=True)
        back = [rows for each, rows in pairs if isinstance(network[each.sources[0]], n.Delay)]
        beside = max((-rows.min() for rows in back), default=0) / self.unit.min()
        self.in_netx = 0
        """The largest threshold that a netx file could subtract, if one could hold the network."""
        is_doubled = self.node.reset == "subtract" and not self.node.reset_delay
        self.ceilings = [forms.LARGEST_WEIGHT, forms.LARGEST_WEIGHT * (4 - 2 * is_doubled)]
        is_dense = not any(isinstance(node, n.Conv) for node in network.nodes)
        if self.for_netx or (is_dense and not (network.graded or is_doubled)):
            self.in_netx = max(int(_NETX_WEIGHT / (1 + max(beside, 0))), 1)

    def scales(self, per_channel: bool | None) -> Scales:
        if not self.is_rebuilt:
            return super().scales(False if self.for_netx else per_channel)
        if self.in_netx:
            self.largest_threshold, self.largest_bias = self.in_netx, _NETX_WEIGHT
            coarse = super().scales(per_channel)
            if self.for_netx or self.error(coarse) < GOOD_ENOUGH:
                return coarse
        options, self.largest_bias = [], self.hardware.ranges.largest_bias
        for ceiling in self.ceilings:
            self.largest_threshold = ceiling
            options.append(super().scales(per_channel))
        errors = [self.error(each) for each in options]
        enough = max(1.1 * min(errors), _SLIGHT_ERROR)
        return next(each for each, error in zip(options, errors, strict=True) if error <= enough)

    def whole(self, thresholds: np.ndarray) -> np.ndarray:
        thresholds = super().whole(thresholds)
        if self.is_rebuilt:
            unit = 2 ** int(np.clip(math.ceil(math.log2(thresholds.max() / 255)), 1, 3))
            return np.where(thresholds >= 8 * unit, thresholds // unit * unit, thresholds)
        least = thresholds.min()
        return least * 2 ** np.minimum(np.floor(np.log2(thresholds / least)), _OCTAVES)

    def allows(self, scales: Scales) -> bool:
        fits = -self.most_shift <= min(scales.exponents, default=0)
        fits &= max(scales.exponents, default=0) <= self.most_exponent
        return fits and (self.is_rebuilt or not scales.per_channel)

    def finished(self, node: Neurons) -> Neurons:
        assert isinstance(node, LIF)
        if self.never_fires:
            node = replace(node, reset="zero", reset_delay=False)
        if self.for_netx or (self.is_rebuilt and node.threshold.max() <= self.in_netx):
            # netx keeps only even weights, and these biases become weights.
            names = ["current_bias", *["bias"] * self.is_rebuilt]
            even = {name: np.rint(getattr(node, name) / 2).astype(np.int32) * 2 for name in names}
            node = replace(node, **even)
        # The registers hold no current that stays for good, and no voltage that is gone at once.
        most = n.DECAY_ONE - 1
        beta = np.clip(node.beta, 1, most if self.is_rebuilt else None)
        return node.changed(alpha=np.asarray(np.minimum(node.alpha, most)), beta=np.asarray(beta))

    def _scales(self, per_channel: bool, most_exponent: int) -> Scales:
        # Without thresholds as their units, channels have no few scales to share.
        may_split = self.in_thresholds or self.never_fires
        return super()._scales(per_channel and may_split, most_exponent)


def fitting_gains(
    network: Network, gains: Mapping[str, float], choose: Callable[[dict[str, float]], Chosen]
) -> dict[str, float]:
    """Gains of real input that leave the weights their bits, as a sum is shifted only so far."""
    sent = network.graded_inputs - kept_by_host(network)
    best, least = dict(gains), math.inf
    for halvings in range(_MOST_HALVINGS + 1 if sent else 0):
        tried = dict(gains) | {name: gains[name] / 2**halvings for name in sent}
        error = math.hypot(*(_error(*each) for each in choose(tried) if each[0].has_graded))
        if error <= 0.95 * least:
            best, least = tried, error
        elif least < _RUINED:
            break
    return best


def _error(layer: SharedLayer, scales: Scales) -> float:
    """The relative error of a layer's input, from rounding both its weights and what they read."""
    sets = zip(layer.gains, layer.powers, layer.shifts, strict=True)
    noise = [1 / (12 * gain**2 * (power.mean() or 1)) for gain, power, graded in sets if graded]
    return math.sqrt(layer.error(scales) ** 2 + max(noise, default=0))
