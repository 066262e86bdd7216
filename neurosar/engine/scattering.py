"""Synapses that read counts of events: each entry is added to the sums that it reaches."""

from typing import NamedTuple

import numpy as np

from neurosar.engine.neuron_kernels import shifted_right
from neurosar.engine.simd import LANES, convert, load, peek, store, zeros
from neurosar.support.jit import inlined, kernel

FEW_LANES = 8
"""The channels that an event is added to at once. A first layer often has no more."""


class Spread(NamedTuple):
    weights: np.ndarray
    """[kernel rows, the columns that it spans times the channels, outputs and zeros]."""
    rows: np.ndarray
    """`seen_by` for the rows of the source. Its steps count pixels and rows of weights."""
    columns: np.ndarray
    pixels: np.ndarray
    """The first lane of each pixel of the output."""
    shift: int


def seen_by(windows: np.ndarray, side: int, window_step: int, tap_step: int) -> np.ndarray:
    """For each place along a side, how many windows hold it, and then for each of those the
    number of the window and that of the tap, times their steps."""
    window, tap = np.nonzero((windows >= 0) & (windows < side))
    order = np.argsort(windows[window, tap], kind="stable")
    window, tap = window[order], tap[order]
    place = windows[window, tap]
    counts = np.bincount(place, minlength=side)
    rank = np.arange(len(place)) - (counts.cumsum() - counts)[place]
    found = np.zeros((side, 1 + 2 * counts.max()), np.int64)
    found[:, 0] = counts
    found[place, 1 + 2 * rank], found[place, 2 + 2 * rank] = window * window_step, tap * tap_step
    return found


@kernel
def scatter(
    entries: tuple[np.ndarray, np.ndarray, np.ndarray],
    slots: np.ndarray,
    spread: Spread,
    sums: np.ndarray,
    found: np.ndarray,
) -> None:
    """The sums [slots, lanes] of entries (slot, place, value), in which the slots rise.

    They are made in `sums`, which starts and ends as zeros. The weights behind the last output are
    zeros too, so the next pixel's sums stay as they are.
    """
    (weights, rows, columns, pixels, shift), entry = spread, 0
    lanes, width = weights.shape[2], np.uint32(len(columns))
    area = np.uint32(len(rows) * len(columns))
    for index, slot in enumerate(slots):
        if index == 0 or slot != slots[index - 1] + 1:
            entry = _first_from(entries[0], slot)
        while entry < len(entries[0]) and peek(entries[0], entry) == slot:
            channel, value, y, x = peek(entries[1], entry), peek(entries[2], entry), 0, 0
            if area > 1:
                pixel = np.uint32(np.uint32(channel) % area)
                channel = np.int64(np.uint32(channel) // area)
                y = np.int64(pixel // width) * rows.shape[1]
                x = np.int64(pixel % width) * columns.shape[1]
            for row in range(y + 1, y + 1 + 2 * peek(rows, y), 2):
                for column in range(x + 1, x + 1 + 2 * peek(columns, x), 2):
                    at = peek(pixels, peek(rows, row) + peek(columns, column))
                    start = (peek(rows, row + 1) + peek(columns, column + 1) + channel) * lanes
                    for lane in range(0, lanes, FEW_LANES):
                        added = convert(load(weights, start + lane, FEW_LANES), sums) * value
                        store(sums, at + lane, load(sums, at + lane, FEW_LANES) + added)
            entry += 1
        for lane in range(0, found.shape[1], LANES):
            total = shifted_right(load(sums, lane, LANES), shift)
            store(found, index * found.shape[1] + lane, convert(total, found))
            store(sums, lane, zeros(sums, LANES))


@inlined
def _first_from(rising: np.ndarray, least: int) -> int:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if peek(rising, middle) < least else (low, middle)
    return low
