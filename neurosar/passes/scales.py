"""Choosing the scales that take a layer into a chip's integers.

A channel's weights, bias and threshold can all be multiplied by one scale without changing its
spikes. The scale is the largest that every register of the chip has room for.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.neurons import Neurons, largest_input
from neurosar.passes.activity import Activity
from neurosar.passes.rounding import best_range, round_weights
from neurosar.targets import Hardware

HEADROOM = {True: 2.0, False: 4.0}
"""The room left above the largest state seen, on real data (True) and on random input."""
GOOD_ENOUGH = 0.05
"""Up to this weight error a layer keeps one threshold, which Lava's stock neurons need."""

_STATE_ROOM = n.LARGEST_THRESHOLD - 1
_FEW_WEIGHTS = 256
_OUT_OF_REACH = 16
"""A threshold this many times above any voltage only serves to switch spiking off."""


@dataclass(frozen=True)
class Scales:
    channels: np.ndarray
    step: int
    """The distance between two levels of an integer weight."""
    exponents: list[int]
    """For each set of synapses, the power of two that its weights are multiplied by."""
    sizes: list[np.ndarray]
    """For each set of synapses, [rows, 1]: the float weight that one step stands for."""
    per_channel: bool


def rows_of(synapses: n.Synapses) -> np.ndarray:
    return synapses.weight.reshape(len(synapses.weight), -1).astype(np.float64)


def _largest(array: np.ndarray, shape: n.Shape) -> np.ndarray:
    """The largest size in each channel."""
    return np.abs(np.broadcast_to(array, shape)).reshape(shape[0], -1).max(1).astype(np.float64)


class SharedLayer:
    """Populations that share their weights and parameters, and so their scales."""

    def __init__(
        self,
        network: Network,
        members: list[Neurons],
        hardware: Hardware,
        activity: Activity,
        bits: int,
        gains: Mapping[str, float],
    ) -> None:
        self.members, self.node, self.hardware = members, members[0], hardware
        self.synapses = synapses_of(network, self.node)
        self.rows = [rows_of(each) for each in self.synapses]
        self.powers = [activity.moments[each.name].mean_squares() for each in self.synapses]
        self.gains = [gains.get(each.sources[0], 1.0) for each in self.synapses]
        graded = [each.sources[0] in gains for each in self.synapses]
        self.has_graded = any(graded)
        self.shifts = [each and not self.node.sums_input for each in graded]
        """Which sets of synapses may shift their sums to the right, to make room."""
        self.levels, self.widest_step = (1 << bits - 1) - 1, 512 >> bits
        self.largest_bias = hardware.ranges.largest_bias
        self.largest_threshold = min(n.LARGEST_THRESHOLD, hardware.ranges.largest_threshold)
        self.most_shift, self.most_exponent = 31, hardware.ranges.max_weight_exponent.value
        self.is_custom = not self.node.is_stock
        """Whether a scale for each channel costs it nothing, as in programmed neurons."""
        self.peaks = self._peaks(activity)
        threshold, highest = _largest(self.node.threshold, self.node.shape), self.peaks[2].max()
        self.never_fires = bool((threshold > _OUT_OF_REACH * (highest or 1e30)).all())
        # Counted in thresholds, one scale gives all the channels the same integer threshold.
        self.in_thresholds = not (self.never_fires or self.node.sums_input) and bool(
            ((threshold > 0) & np.isfinite(threshold)).all()
        )
        self.unit = threshold if self.in_thresholds else np.ones(len(threshold))

    def _peaks(self, activity: Activity) -> np.ndarray:
        """The room that one step's input, u and v need: [3, channels]."""
        seen = np.max([activity.peaks[member.name] for member in self.members], axis=0)
        # A channel that happened to be quiet gets the room of a typical one.
        wanted = (
            np.maximum(seen, np.median(seen, axis=1, keepdims=True)) * HEADROOM[activity.from_data]
        )
        if self.has_graded:
            return wanted
        arriving = largest_input(self.node, self.synapses)
        possible = arriving, *self.node.bounds(arriving)
        bounds = np.array([_largest(bound, self.node.shape) for bound in possible])
        # Of a layer that nothing reached, only the worst case is known.
        wanted = wanted if seen[0].any() else np.maximum(wanted, bounds[0] * HEADROOM[False])
        return np.minimum(wanted, bounds)

    def room(self) -> np.ndarray:
        """For each channel, the largest scale that bias, threshold and state allow."""
        node = self.node
        bias = np.max([_largest(each, node.shape) for each in node.biases], axis=0)
        is_apart = self.never_fires or node.sums_input
        threshold = np.where(np.isinf(node.threshold) | is_apart, 0, node.threshold)
        peaks = self.peaks / (1 << n.INPUT_SHIFT if node.sums_input else 1)
        needs = [
            bias / (0.9 * self.largest_bias),  # the rest is for its correction
            _largest(threshold, node.shape) / self.largest_threshold,
            peaks[0] / ((1 << self.hardware.ranges.accumulator_bits.value - 1) - 1),
            peaks[1:].max(0) / _STATE_ROOM,
        ]
        return 1 / np.maximum(np.max(needs, axis=0), 1e-12)

    def scales(self, per_channel: bool | None) -> Scales:
        """The finest scales that are worth leaving Lava's stock neurons and netx for.

        With `per_channel` None, channels may get their own where the chip allows it.
        """
        plain = self._scales(bool(per_channel), 0)
        error, is_custom = self.error(plain), self.is_custom
        if error < GOOD_ENOUGH and not is_custom:
            return plain
        may_split = per_channel is None and self.hardware.features.per_neuron_parameters.value
        exponents = self.most_exponent * (self.shifts.count(False) > 1)
        options = [
            self._scales(split, exponent)
            for split in {bool(per_channel), bool(per_channel or may_split)}
            for exponent in range(exponents + 1)
            if exponent or split != bool(per_channel)
        ]
        best = min(options, key=self.error, default=plain)
        # Full-width weights are seldom what limits accuracy, so there it must pay more.
        margin = 0.5 if self.widest_step == 2 and not is_custom else 0.85
        if self.node.sums_input:  # these rescale their sums anyway
            margin = 0.999
        return best if self.error(best) < margin * error else plain

    def _scales(self, per_channel: bool, most_exponent: int) -> Scales:
        channels = len(self.unit)
        room = (self.room() * self.unit).reshape(channels if per_channel else 1, -1).min(1)
        tops = []
        for rows, gain in zip(self.rows, self.gains, strict=True):
            rows = rows.reshape(channels, -1) / (self.unit[:, None] * gain)
            tops.append(np.maximum(best_range(rows.reshape(len(room), -1), self.levels), 1e-12))
        exponents = self._exponents(tops, room, most_exponent)
        top = np.max([top / 2.0**e for top, e in zip(tops, exponents, strict=True)], axis=0)
        # Where room is short, the levels move closer together.
        step = self.widest_step
        while step > 2 and np.median(self.levels * step / top / room) > 1:
            step //= 2

        def at(scale: np.ndarray) -> Scales:
            return self.scaled(scale, step, exponents, per_channel)

        largest = np.minimum(self.levels * step / top, room)
        if not per_channel or sum(rows.size for rows in self.rows) > channels * _FEW_WEIGHTS:
            return at(largest)
        # A few weights can happen to lie close to the levels of a slightly smaller scale.
        tried = largest * np.linspace(1, 0.85, 24)[:, None]
        errors = [self._squared_errors(at(scale)) for scale in tried]
        return at(tried[np.argmin(errors, axis=0), np.arange(channels)])

    def scaled(
        self,
        scale: np.ndarray,
        step: int,
        exponents: list[int],
        per_channel: bool,
        may_shrink: bool = True,
    ) -> Scales:
        """The scales for a factor that counts in the layer's units, which mostly are thresholds."""
        if self.in_thresholds and may_shrink:
            scale = self.whole(scale)
        scale = scale / self.unit
        sizes = [
            step * gain * 2.0**exponent / np.repeat(scale, len(rows) // len(scale))[:, None]
            for rows, gain, exponent in zip(self.rows, self.gains, exponents, strict=True)
        ]
        return Scales(scale, step, exponents, sizes, per_channel)

    def whole(self, thresholds: np.ndarray) -> np.ndarray:
        """The nearest thresholds below these that the chip holds exactly."""
        return np.where(thresholds >= 1, np.floor(thresholds), thresholds)

    def allows(self, scales: Scales) -> bool:
        """Whether scales that were chosen elsewhere suit the layer."""
        return True

    def finished(self, node: Neurons) -> Neurons:
        """The last change to its neurons, once they are in integers."""
        return node

    def _exponents(self, tops: list[np.ndarray], room: np.ndarray, most: int) -> list[int]:
        """The power of two by which each set's levels are stretched, so that all use their bits."""
        spiking = [top for top, graded in zip(tops, self.shifts, strict=True) if not graded]
        finest = min(spiking, key=np.median, default=None)
        exponents = [
            0 if graded else int(np.clip(np.rint(np.log2(np.median(top / finest))), 0, most))
            for top, graded in zip(tops, self.shifts, strict=True)
        ]
        widest = self.levels * self.widest_step
        sets = zip(tops, exponents, self.shifts, strict=True)
        scale = np.min([room, *(widest * 2.0**e / top for top, e, graded in sets if not graded)], 0)
        for index in np.flatnonzero(self.shifts):
            spare = np.log2(np.median(widest / tops[index] / scale))
            shift = np.floor(spare) if spiking else np.ceil(spare)
            exponents[index] = -int(np.clip(shift, 0, self.most_shift))
        return exponents

    def _per_channel(self, weights: list[np.ndarray]) -> np.ndarray:
        """The mean square of the input that these weights would give each channel."""
        return np.sum(
            [
                ((rows**2).reshape(len(power), -1, rows.shape[1]) @ power)
                .reshape(len(self.unit), -1)
                .sum(1)
                for rows, power in zip(weights, self.powers, strict=True)
            ],
            axis=0,
        )

    def _squared_errors(self, scales: Scales) -> np.ndarray:
        sets = zip(self.rows, scales.sizes, strict=True)
        errors = [
            rows - round_weights(rows / size, self.levels, None) * size for rows, size in sets
        ]
        bias = _largest(reduce(add, self.node.biases), self.node.shape) * scales.channels
        return self._per_channel(errors) + ((bias - np.rint(bias)) / scales.channels) ** 2

    def error(self, scales: Scales) -> float:
        # A channel whose input is slight beside its threshold has nothing to lose.
        signal = self._per_channel(self.rows) + (0.1 * self.unit * self.in_thresholds) ** 2
        return math.sqrt((self._squared_errors(scales) / np.maximum(signal, 1e-30)).mean())


def common_scales(layers: list[SharedLayer]) -> list[Scales]:
    """The scales for a chip on which all layers share one threshold and one step of weight."""
    for layer in layers:
        if not layer.in_thresholds:
            raise UnsupportedError(
                f"{layer.hardware.name} cannot run layer '{layer.node.name}': its threshold is 0 "
                "or out of reach, and all layers share one. Let it fire, and read its spikes."
            )
    own = [layer.scales(per_channel=False) for layer in layers]
    step = min(scales.step for scales in own)
    room = min((layer.room() * layer.unit).min() for layer in layers)
    liked = [
        s.channels[0] * layer.unit[0] * step / s.step for s, layer in zip(own, layers, strict=True)
    ]
    tried = np.minimum([*liked, *np.geomspace(min(liked), max(liked), 24)], room)
    options = [
        [
            layer.scaled(np.array([threshold + 1e-6]), step, scales.exponents, False)
            for layer, scales in zip(layers, own, strict=True)
        ]
        for threshold in tried
    ]
    return min(options, key=lambda option: math.hypot(*map(SharedLayer.error, layers, option)))
