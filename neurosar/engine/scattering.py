"""Synapses that read counts of events: each entry is added to the sums that it reaches."""

from functools import cached_property

import numpy as np

from neurosar.engine.batch import Values
from neurosar.engine.events import SparseValues
from neurosar.engine.graded import FEW_LANES, GradedSynapses, Kernel
from neurosar.engine.lanes import Lanes, aligned_zeros
from neurosar.engine.neuron_kernels import shifted_right
from neurosar.engine.simd import LANES, convert, load, peek, store, zeros
from neurosar.network.nodes import Conv
from neurosar.support.jit import kernel


class Scattered(Values):
    """The sums of such synapses. They are made when they are read, in the reader's layout."""

    def __init__(self, synapses: GradedSynapses, source: SparseValues) -> None:
        self.synapses, self.source = synapses, source
        self.layout = Lanes.of(synapses.node.shape, not isinstance(synapses.node, Conv))

    @cached_property
    def rows(self) -> np.ndarray:  # type: ignore[override]
        return self.layout.to_neurons(self.in_lanes())

    def in_lanes(self) -> np.ndarray:
        """The sums as [slots, lanes of `layout`]."""
        synapses, lanes = self.synapses, self.layout
        y, x = np.indices((lanes.height, lanes.width))
        unit, pixel = y * lanes.columns + x // lanes.pack, x % lanes.pack
        pixels = unit * lanes.unit_width + pixel * lanes.channels
        seen_by = tuple(map(_seen_by, synapses.windows, synapses.maps[1:]))
        sums = aligned_zeros((lanes.size + LANES,), synapses.taps.weights.dtype)
        found = np.empty((self.source.shape[0], lanes.size), synapses.dtype)
        taps = synapses.taps._replace(weights=synapses.by_input)
        _scatter(tuple(self.source.entries), synapses.maps, taps, seen_by, pixels, sums, found)
        return found


def _seen_by(windows: np.ndarray, side: int) -> np.ndarray:
    """For each place along a side, the first and the stop of the windows that span it."""
    places, firsts, lasts = np.arange(side), windows[:, 0], windows[:, -1]
    return np.column_stack(
        [np.searchsorted(lasts, places), np.searchsorted(firsts, places, "right")]
    )


@kernel
def _scatter(
    entries: tuple[np.ndarray, np.ndarray, np.ndarray],
    maps: tuple[int, int, int],
    taps: Kernel,
    seen_by: tuple[np.ndarray, np.ndarray],
    pixels: np.ndarray,
    sums: np.ndarray,
    found: np.ndarray,
) -> None:
    """Sum the entries (slot, place, value), in which the slots rise, in `sums`, slot after slot.

    `pixels` has the first lane of each pixel of the output. The weights behind the last output are
    zeros, so the next pixel's sums stay as they are.
    """
    (channels, height, width), weights, entry = maps, taps.weights, 0
    for slot in range(len(found)):
        while entry < len(entries[0]) and entries[0][entry] == slot:
            channel, value, y, x = entries[1][entry], entries[2][entry], 0, 0
            if height * width > 1:
                channel, pixel = divmod(channel, height * width)
                y, x = divmod(pixel, width)
            for row in range(peek(seen_by[0], 2 * y), peek(seen_by[0], 2 * y + 1)):
                for tap in range(len(weights)):
                    if taps.rows[row, tap] != y:
                        continue
                    for column in range(peek(seen_by[1], 2 * x), peek(seen_by[1], 2 * x + 1)):
                        start = tap * weights.shape[1] + channel
                        start += (x - peek(taps.columns, 3 * column + 2)) * channels
                        at = peek(pixels, row * pixels.shape[1] + column)
                        for lane in range(0, weights.shape[2], FEW_LANES):
                            weight = load(weights, start * weights.shape[2] + lane, FEW_LANES)
                            added = convert(weight, sums) * value
                            store(sums, at + lane, load(sums, at + lane, FEW_LANES) + added)
            entry += 1
        for lane in range(0, found.shape[1], LANES):
            total = shifted_right(load(sums, lane, LANES), taps.shift)
            store(found, slot * found.shape[1] + lane, convert(total, found))
            store(sums, lane, zeros(sums, LANES))
