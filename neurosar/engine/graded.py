"""Synapses that read values of which most are zero, such as graded spikes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurosar.engine.batch import Values
from neurosar.engine.lanes import aligned_zeros, round_up
from neurosar.engine.neuron_kernels import shifted_right
from neurosar.engine.simd import LANES, convert, load, peek, store, zeros
from neurosar.network.evaluate import evaluate
from neurosar.network.nodes import Conv, Shape, Synapses, chw
from neurosar.network.windows import on_map, regroup, windows
from neurosar.support.jit import kernel

FEW_LANES = 8
"""The channels that an event is added to at once. A first layer often has no more."""
_LISTED = 1 << 16
"""The inputs that are listed at once. Their rows then share a block's weights in the cache."""
_MOST_ZEROS = 1 << 22
"""How many zeros may fill the weights of a grouped or dilated convolution."""


class Kernel(NamedTuple):
    weights: np.ndarray
    """[blocks, kernel rows, the columns that it spans times the channels, LANES]."""
    rows: np.ndarray
    """The source rows under each row of outputs. Those off the map are one past its end."""
    columns: np.ndarray
    """For each column of outputs: the first and the stop in the source, and the kernel's start."""
    shift: int


@kernel
def weigh_values(
    maps: np.ndarray,
    taps: Kernel,
    starts: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sums [n, rows, columns, lanes] of maps [n, height, width, channels] with any strides.

    What is not zero is listed row by row, so a row of the kernel covers one stretch of the list.
    """
    count, height, width, channels = maps.shape
    weights, listed = taps.weights, 0
    for index in range(count):
        for y in range(height):
            for x in range(width):
                starts[index, y, x], pixel = listed, maps[index, y, x]
                for channel in range(channels):
                    end, value = np.uint64(listed), pixel[channel]
                    places[end], values[end] = (x * channels + channel) * LANES, value
                    listed += value != 0
            starts[index, y, width] = listed
    for block in range(len(weights)):
        for index in range(count):
            for y in range(len(taps.rows)):
                target = (index * sums.shape[1] + y) * sums.shape[2] * sums.shape[3] + block * LANES
                for x in range(len(taps.columns)):
                    first, stop, left = taps.columns[x, 0], taps.columns[x, 1], taps.columns[x, 2]
                    total = zeros(weights, LANES)
                    for tap in range(weights.shape[1]):
                        row = (index * (height + 1) + taps.rows[y, tap]) * (width + 1)
                        start = (block * weights.shape[1] + tap) * weights.shape[2]
                        start = (start - left * channels) * LANES
                        for at in range(peek(starts, row + first), peek(starts, row + stop)):
                            weight = load(weights, start + peek(places, at), LANES)
                            total += weight * peek(values, at)
                    total = shifted_right(total, taps.shift)
                    store(sums, target + x * sums.shape[3], convert(total, sums))


def suits(node: Synapses) -> bool:
    if not isinstance(node, Conv):
        return True
    zeros = node.weight.size * (node.groups * node.dilation[1] - 1)
    return zeros <= _MOST_ZEROS and not node.spacing


class GradedSynapses:
    """They sum as `evaluate` does: integers exactly, and floats in 64 bits."""

    def __init__(self, node: Synapses, source: Shape) -> None:
        self.node, is_real = node, node.weight.dtype.kind == "f"
        self.dtype = np.float32 if is_real else np.int32
        if isinstance(node, Conv):
            self.maps, (rows, columns) = chw(source), windows(node)
            taps = regroup(node.weight, node.groups)
            weight = np.zeros((*taps.shape[:3], np.ptp(columns[0]) + 1), taps.dtype)
            weight[..., :: node.dilation[1]] = taps
        else:
            self.maps, weight = (node.weight.shape[1], 1, 1), node.weight[..., None, None]
            rows = columns = np.zeros((1, 1), np.int64)
        self.outputs, (_, height, width) = len(weight), self.maps
        weight = np.pad(weight, [(0, -len(weight) % LANES), *[(0, 0)] * 3])
        weight = weight.reshape(-1, LANES, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
        shape = *weight.shape[:2], weight.shape[2] * weight.shape[3], LANES
        weights = aligned_zeros(shape, np.float64 if is_real else np.int32)
        weights[...] = weight.reshape(shape)
        self.windows = rows, columns
        spans = np.clip([columns[:, 0], columns[:, -1] + 1], 0, width)
        columns = np.ascontiguousarray(np.stack([*spans, columns[:, 0]], axis=1), np.int64)
        self.taps = Kernel(weights, on_map(rows, height).astype(np.int64), columns, node.shift)
        self.padded_shape = len(rows), len(columns), round_up(self.outputs, LANES)
        # Without a shift, a sum that wraps around in 32 bits does just what `evaluate` does.
        self.gain = float(np.abs(weights).sum((1, 2)).max()) if node.shift else 0

    def __call__(self, rows: np.ndarray, static: bool = False) -> Values:
        if not self.takes(rows):
            return Values(evaluate(self.node, [rows]), static)
        sums = np.empty((len(rows), *self.padded_shape), self.dtype)
        together = min(len(rows), -(-_LISTED // rows[0].size))
        lists = self.lists(together)
        for first in range(0, len(rows), together):
            part = slice(first, first + together)
            weigh_values(self.as_maps(rows[part]), self.taps, *lists, sums[part])
        return Values(self.unpadded(sums), static, sums)

    @cached_property
    def by_input(self) -> np.ndarray:
        """The weights as compact rows [kernel rows, columns times channels, outputs and zeros]."""
        rows = self.taps.weights.transpose(1, 2, 0, 3).reshape(*self.taps.weights.shape[1:3], -1)
        rows = rows[..., : round_up(self.outputs, FEW_LANES)]
        narrow = np.float32 if self.dtype == np.float32 else np.int16
        found = aligned_zeros(
            rows.shape, narrow if (rows.astype(narrow) == rows).all() else rows.dtype
        )
        found[...] = rows
        return found

    def takes(self, values: np.ndarray) -> bool:
        """Whether the kernels sum such values exactly."""
        largest = self.gain and max(float(values.max(initial=0)), -float(values.min(initial=0)))
        return values.dtype == self.dtype and self.gain * largest < 1 << 31

    def as_maps(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(rows), *self.maps).transpose(0, 2, 3, 1)

    def lists(self, rows: int) -> tuple[np.ndarray, ...]:
        """Working memory for so many rows."""
        channels, height, width = self.maps
        size, starts = rows * channels * height * width, (rows, height + 1, width + 1)
        values = np.empty(size, self.taps.weights.dtype)
        return np.zeros(starts, np.int64), np.empty(size, np.int64), values

    def unpadded(self, sums: np.ndarray) -> np.ndarray:
        return sums[..., : self.outputs].transpose(0, 3, 1, 2).reshape(len(sums), *self.node.shape)
