"""Synapses that read values, such as an image or graded spikes, by the method that suits them."""

from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from neurosar.engine.dealing import WORTH_WAKING, at_once
from neurosar.engine.events import Entries
from neurosar.engine.lanes import Lanes, aligned_zeros, round_up
from neurosar.engine.neuron_kernels import shifted_right
from neurosar.engine.products import Strips, multiply, strips_of, working_places
from neurosar.engine.scattering import FEW_LANES, Spread, scatter, seen_by
from neurosar.engine.simd import LANES, convert, load, peek, store, zeros
from neurosar.network.evaluate import evaluate
from neurosar.network.nodes import Conv, Shape, Synapses, chw
from neurosar.network.windows import on_map, regroup, windows
from neurosar.support.jit import kernel

_LISTED = 1 << 16
"""The inputs that are listed at once. Their rows then share a block's weights in the cache."""
_MOST_ZEROS = 1 << 22
"""How many zeros may fill the weights of a grouped or dilated convolution."""
_FEW_CHANNELS = 8
"""NumPy would copy fewer than so many slowly, if they were its inner loop."""
_LISTING, _STRETCH, _LISTED_TERM = 2, 12, 5
"""The time to list an input, to start on a stretch of the list, and to add a value of it to a
block, where a term of a strip takes 1. They never change a result."""


class Kernel(NamedTuple):
    weights: np.ndarray
    """[blocks, kernel rows, the columns that it spans times the channels, LANES]."""
    rows: np.ndarray
    """The source rows under each row of outputs. Those off the map are one past its end."""
    columns: np.ndarray
    """For each column of outputs: the first and the stop in the source, and the kernel's start."""
    pixels: np.ndarray
    """The first lane of each pixel of the output."""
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
    """Sums [n, lanes] of maps [n, height, width, channels] with any strides.

    What is not zero is listed row by row, so a row of the kernel covers one stretch of the list.
    A pixel of few channels spills zeros into those that follow.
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
            target = index * sums.shape[1] + block * LANES
            for y in range(len(taps.rows)):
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
                    store(sums, target + taps.pixels[y, x], convert(total, sums))


def suits(node: Synapses) -> bool:
    if not isinstance(node, Conv):
        return True
    zeros = node.weight.size * (node.groups * node.dilation[1] - 1)
    return zeros <= _MOST_ZEROS and not node.spacing


class GradedSynapses:
    """They sum as `evaluate` does: integers exactly, and floats in 64 bits."""

    def __init__(self, node: Synapses, source: Shape, limit: int | None = None) -> None:
        """`limit` is a size that no value of the source can pass, if one is known."""
        self.spare_rooms: list[np.ndarray] = []
        """Memory that earlier batches left. Fresh pages would cost more than the sums in them."""
        self._spare_frames: list[np.ndarray] = []
        self.node, is_real = node, node.weight.dtype.kind == "f"
        self.dtype: type = np.float32 if is_real else np.int32
        self.wide: type = np.float64 if is_real else np.int32
        self.narrow: type = np.float32 if is_real else np.int16
        if isinstance(node, Conv):
            self.maps, (rows, columns) = chw(source), windows(node)
            taps = regroup(node.weight, node.groups)
            weight = np.zeros((*taps.shape[:3], np.ptp(columns[0]) + 1), taps.dtype)
            weight[..., :: node.dilation[1]] = taps
        else:
            self.maps, weight = (node.weight.shape[1], 1, 1), node.weight[..., None, None]
            rows = columns = np.zeros((1, 1), np.int64)
        self.weight = weight.transpose(0, 2, 3, 1).reshape(len(weight), weight.shape[2], -1)
        """[outputs, kernel rows, the columns that it spans times the channels]."""
        self.is_narrow = bool((weight.astype(self.narrow) == weight).all())
        self.windows = rows, columns
        self.dilation = node.dilation if isinstance(node, Conv) else (1, 1)
        self.stride = node.stride[1] if isinstance(node, Conv) else 1
        self.layout = lanes = Lanes.of(node.shape, not isinstance(node, Conv))
        y, x = np.indices((lanes.height, lanes.width), np.int64)
        unit, pixel = y * lanes.columns + x // lanes.pack, x % lanes.pack
        self.pixels = unit * lanes.unit_width + pixel * lanes.channels
        # Without a shift, a sum that wraps around in 32 bits does just what `evaluate` does.
        self.gain = float(np.abs(self.weight, dtype=float).sum((1, 2)).max()) if node.shift else 0
        is_safe = limit and limit < 1 << 15 and self.gain * limit < 1 << 31 and not is_real
        self.limit = limit if is_safe else None
        self.cycles = node.size * node.weight[0].size / LANES * (4 if is_real else 1)
        """A guess at the time of a row."""
        self.can_be_shared = lanes.pack == 1  # else a row spills into another thread's

    def __call__(self, rows: np.ndarray, threads: int = 1) -> np.ndarray:
        """The sums [n, *shape] of some rows of values."""
        if rows.dtype != self.dtype:
            return evaluate(self.node, [rows])
        self.share(rows, sums := self.room(len(rows)), threads)
        return self.layout.to_neurons(sums)

    def room(self, rows: int) -> np.ndarray:
        """Zeros [rows, lanes], and behind them what the last pixel may spill into."""
        size = rows * self.layout.size
        return aligned_zeros((size + LANES,), self.dtype)[:size].reshape(rows, -1)

    def weigh(self, rows: np.ndarray, sums: np.ndarray) -> None:
        """Put the sums of some rows of values into a `room`."""
        largest = self.limit or _largest(rows)
        if rows.dtype != self.dtype or self.gain * largest >= 1 << 31:
            sums[...] = self.layout.to_lanes(evaluate(self.node, [rows]), self.dtype)
        elif self.is_narrow and largest < 1 << 15 and self._is_busy(rows):
            self._multiply(rows, sums)
        else:
            together = min(len(rows), -(-_LISTED // rows[0].size))
            lists = self.lists(together)
            for first in range(0, len(rows), together):
                part = slice(first, first + together)
                weigh_values(self.as_maps(rows[part]), self.taps, *lists, sums[part])

    def share(self, rows: np.ndarray, sums: np.ndarray, threads: int) -> None:
        """Do as `weigh` does in up to so many threads, which each take some of the rows."""
        worth = int(self.cycles * len(rows) / WORTH_WAKING)
        count = max(1, min(threads, len(rows), worth) if self.can_be_shared else 1)
        ends = pairwise(len(rows) * n // count for n in range(count + 1))
        at_once(self.weigh, [(rows[first:stop], sums[first:stop]) for first, stop in ends])

    def scatter(self, entries: Entries, slots: np.ndarray, sums: np.ndarray) -> None:
        """Do as `weigh` does for these slots, from entries whose values it `takes`."""
        under_way = aligned_zeros((sums.shape[1] + LANES,), self.wide)
        scatter(tuple(entries), slots, self._spread, under_way, sums)

    def takes(self, values: np.ndarray) -> bool:
        """Whether the kernels sum such values exactly."""
        return values.dtype == self.dtype and self.gain * _largest(values) < 1 << 31

    def _is_busy(self, rows: np.ndarray) -> bool:
        """Whether it takes longer to skip the zeros than to multiply them."""
        some, (outputs, taps, inputs) = rows[:: len(rows) // 3 + 1], self.weight.shape
        stretch = _STRETCH + _LISTED_TERM * inputs * np.count_nonzero(some) / some.size
        listed = _LISTING * rows[0].size / self.pixels.size + -(-outputs // LANES) * taps * stretch
        multiplied = len(self._strips.offsets) * round_up(len(rows) * self.layout.units, 4)
        return multiplied < listed * len(rows) * self.pixels.size

    def _multiply(self, rows: np.ndarray, sums: np.ndarray) -> None:
        (top, left), sides, corners = self._frame
        channels, height, width = self.maps
        size = sides[0] * sides[1] * channels
        # A window's last pair may reach one past its end.
        frames = reused(self._spare_frames, len(rows) * size + 1)
        if frames is None:
            frames = np.zeros(len(rows) * size + 1, self._strips.weights.dtype)
        flat = frames[: len(rows) * size].reshape(-1, size)
        maps = flat.reshape(-1, *sides, channels)
        inside, given = maps[:, top : top + height, left : left + width], self.as_maps(rows)
        for channel in range(channels) if channels < _FEW_CHANNELS < width else [slice(None)]:
            inside[..., channel] = given[..., channel]
        multiply(flat, self._strips, corners, working_places(), sums)
        self._spare_frames.append(frames)

    @cached_property
    def _frame(self) -> tuple[list[int], list[int], np.ndarray]:
        """A map within its margins: where it starts, the whole size, and each unit's corner."""
        rows, columns = self.windows
        pack, spare = self.layout.pack, -len(columns) % self.layout.pack * self.stride
        before = [max(0, -int(each.min())) for each in self.windows]
        ends = zip(before, (rows.max(), columns.max() + spare), self.maps[1:], strict=True)
        sides = [margin + max(side, int(last) + 1) for margin, last, side in ends]
        y, x = rows[:, 0] + before[0], columns[::pack, 0] + before[1]
        return before, sides, (y[:, None] * sides[1] + x).astype(np.int64) * self.maps[0]

    @cached_property
    def _strips(self) -> Strips:
        """The pixels of a unit share one wider window, so that few channels still fill a strip."""
        pitch, step = self.dilation[0] * self._frame[1][1], self.stride * self.maps[0]
        last = self.layout.pack - 1
        margins = [(pixel * step, (last - pixel) * step) for pixel in range(last + 1)]
        weight = np.concatenate([np.pad(self.weight, [(0, 0), (0, 0), x]) for x in margins])
        return strips_of(weight, pitch * self.maps[0], self.node.shift)

    @cached_property
    def taps(self) -> Kernel:
        """What `weigh_values` takes."""
        (rows, columns), (_, height, width) = self.windows, self.maps
        weight = np.pad(self.weight, [(0, -len(self.weight) % LANES), (0, 0), (0, 0)])
        weight = weight.reshape(-1, LANES, *weight.shape[1:]).transpose(0, 2, 3, 1)
        weights = aligned_zeros(weight.shape, self.wide)
        weights[...] = weight
        spans = np.clip([columns[:, 0], columns[:, -1] + 1], 0, width)
        columns = np.ascontiguousarray(np.stack([*spans, columns[:, 0]], axis=1), np.int64)
        rows = on_map(rows, height).astype(np.int64)
        return Kernel(weights, rows, columns, self.pixels, self.node.shift)

    @cached_property
    def _spread(self) -> Spread:
        (rows, columns), (channels, height, width) = self.windows, self.maps
        outputs, taps, inputs = self.weight.shape
        shape = taps, inputs, round_up(outputs, FEW_LANES)
        weights = aligned_zeros(shape, self.narrow if self.is_narrow else self.wide)
        weights[..., :outputs] = self.weight.transpose(1, 2, 0)
        by_row = seen_by(rows, height, len(columns), inputs)
        by_column = seen_by(columns, width, 1, self.dilation[1] * channels)
        return Spread(weights, by_row, by_column, self.pixels, self.node.shift)

    def as_maps(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(rows), *self.maps).transpose(0, 2, 3, 1)

    def lists(self, rows: int) -> tuple[np.ndarray, ...]:
        """Working memory for so many rows."""
        channels, height, width = self.maps
        size, starts = rows * channels * height * width, (rows, height + 1, width + 1)
        return np.zeros(starts, np.int64), np.empty(size, np.int64), np.empty(size, self.wide)


def reused(spare: list[np.ndarray], rows: int) -> np.ndarray | None:
    """Take one of these arrays, if it is so long and no other thread has it."""
    with suppress(IndexError):
        if len(found := spare.pop()) >= rows:
            return found
    return None


def _largest(values: np.ndarray) -> int:
    """The size of the largest integer. Floats have no limit, so it is 0 for them."""
    if values.dtype.kind == "f":
        return 0
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))
