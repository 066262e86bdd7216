"""Integer layers that add one row of bytes for each spike instead of using tables.

Wide layers wait for the cache. Bytes are half the traffic of 16-bit sums, and there are no more of
them than weights. The inputs are lined up so that a unit's window is one stretch of them. Where
most of them spike, the silent ones are listed instead, and taken from the sum of all.
"""

from typing import NamedTuple

import numpy as np

from neurosar.engine.neuron_kernels import NeuronLanes
from neurosar.engine.scratch import BLOCK_SUMS, Scratch, deliver
from neurosar.engine.simd import (
    LANES,
    PACKED,
    WORD,
    Vec,
    convert,
    joined,
    load,
    ones,
    peek,
    set_places,
    store,
    zeros,
)
from neurosar.engine.slots import TILE
from neurosar.support.jit import inlined

HALF = LANES // 2
RUN = ("start", "inputs", "unit_step", "row_step", "first_row", "factor")
"""A run is a part of the first unit's window, and how far it moves for the other units. It starts
at `first_row` of the weights, which are to be multiplied by `factor`."""
_SUMMED = 256
"""So many bytes can be summed in 16 bits."""


class Lists(NamedTuple):
    runs: np.ndarray
    """A layer with tables has none."""
    weights: np.ndarray
    """int16 [bundles, rows, blocks of a bundle, HALF]: the weight of a lane in a block's first half
    plus 128 in the low byte, and that of a lane in its second half in the high byte."""
    totals: np.ndarray
    """int32 [runs, lanes of all bundles]: the sums if all inputs spike."""


NO_LISTS = Lists(
    np.zeros((0, len(RUN)), np.int64), np.zeros((0, 0, 0, 0), np.int16), np.zeros((0, 0), np.int32)
)


@inlined
def list_spikes(scratch: Scratch, tiles: int, slots: int) -> None:
    """List the spikes in the first so many slots of the encoded tiles, by their place's 16 bits."""
    words, stride, listed = len(scratch.lined_up) // WORD - 1, scratch.words.shape[2], 0
    for slot in range(tiles * TILE):
        if slot % TILE >= slots:
            continue
        first, spikes = slot * stride, 0
        for word in range(first, first + words):
            spikes += ones(peek(scratch.words, word))
        flip, places = -np.int64(2 * spikes > words * WORD), zeros(np.uint16, PACKED)
        for word in range(words):
            at = np.uint64(slot // TILE), np.uint64(slot % TILE), np.uint64(word)
            bits = scratch.words[at] = scratch.words[at] ^ flip
            scratch.list_starts[np.uint64(first + word)] = listed
            for part in range(0, WORD, PACKED):
                # All are written, needed or not, so that there is no branch to mispredict.
                some = bits >> part & (1 << PACKED) - 1
                store(scratch.listed, listed, set_places(some) + places)
                listed, places = listed + ones(some), places + PACKED
        scratch.list_starts[np.uint64(first + words)] = listed
        scratch.list_starts[np.uint64(first + stride - 1)] = flip


@inlined
def _listed_before(scratch: Scratch, slot: int, place: int) -> int:
    word = slot * scratch.words.shape[2] + (place >> 6)
    earlier = peek(scratch.words, word) & (1 << (place & WORD - 1)) - 1
    return peek(scratch.list_starts, word) + ones(earlier)


@inlined
def _added(pairs: Vec, highs: Vec, weights: np.ndarray, at: int) -> tuple[Vec, Vec]:
    # Adding whole pairs, and their high bytes apart, saves widening each byte.
    row = load(weights, at, HALF)
    return pairs + row, highs + (row >> 8)


@inlined
def _block(pairs: Vec, highs: Vec, rows: int, factor: int) -> Vec:
    return convert(joined(pairs - (highs << 8) - 128 * rows, highs), np.int32) * factor


@inlined
def _add_run(
    lists: Lists,
    scratch: Scratch,
    bundle: int,
    run: int,
    slot: int,
    start: int,
    at: int,
    parts: int,
) -> None:
    """Add one slot's spikes from `start` on to the `parts` blocks of a bundle."""
    weights, fields = lists.weights, run * len(RUN)
    begin = _listed_before(scratch, slot, start)
    end = _listed_before(scratch, slot, start + peek(lists.runs, fields + 1))
    first = (bundle * weights.shape[1] + peek(lists.runs, fields + 4)) * (parts * HALF)
    flip = peek(scratch.list_starts, (slot + 1) * scratch.words.shape[2] - 1)
    factor, rank = peek(lists.runs, fields + 5) * (flip | 1), run
    for part in range(parts if flip else 0):
        total = run * lists.totals.shape[1] + (bundle * parts + part) * LANES
        deliver(load(lists.totals, total, LANES), scratch, at + part * BLOCK_SUMS, run)
        rank = 1
    while True:
        a = b = c = d = e = f = g = h = zeros(np.int16, HALF)
        rows = min(end - begin, _SUMMED)
        for i in range(begin, begin + rows):
            row = first + (np.int64(peek(scratch.listed, i)) - start & 0xFFFF) * (parts * HALF)
            a, b = _added(a, b, weights, row)
            if parts > 1:
                c, d = _added(c, d, weights, row + HALF)
            if parts > 2:
                e, f = _added(e, f, weights, row + 2 * HALF)
            if parts > 3:
                g, h = _added(g, h, weights, row + 3 * HALF)
        deliver(_block(a, b, rows, factor), scratch, at, rank)
        if parts > 1:
            deliver(_block(c, d, rows, factor), scratch, at + BLOCK_SUMS, rank)
        if parts > 2:
            deliver(_block(e, f, rows, factor), scratch, at + 2 * BLOCK_SUMS, rank)
        if parts > 3:
            deliver(_block(g, h, rows, factor), scratch, at + 3 * BLOCK_SUMS, rank)
        begin, rank = begin + rows, 1
        if begin == end:
            break


@inlined
def gather_listed(
    lists: Lists,
    neurons: NeuronLanes,
    scratch: Scratch,
    bundle: int,
    first: int,
    count: int,
    slots: int,
) -> None:
    """Sum the input of a bundle for `count` units, numbered through the listed tiles."""
    first_place, first_unit = divmod(first, neurons.units)
    first_y, first_x = divmod(first_unit, neurons.columns)
    parts = lists.weights.shape[2]
    for run in range(len(lists.runs)):
        place, y, x, fields = first_place, first_y, first_x, run * len(RUN)
        for unit in range(count):
            start = peek(lists.runs, fields) + x * peek(lists.runs, fields + 2)
            start += y * peek(lists.runs, fields + 3)
            for bit in range(slots):
                slot, at = place * TILE + bit, (unit * TILE + bit) * LANES
                walk = lists, scratch, bundle, run, slot, start, at
                # With the parts as a constant, each call compiles to a loop of its own.
                if parts == 1:
                    _add_run(*walk, 1)
                elif parts == 2:
                    _add_run(*walk, 2)
                elif parts == 3:
                    _add_run(*walk, 3)
                else:
                    _add_run(*walk, 4)
            x += 1
            if x == neurons.columns:
                x, y = 0, y + 1
                if y * neurons.columns == neurons.units:
                    y, place = 0, place + 1
