"""Summing a layer's input: spikes select rows of summed weights."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from neurosar.engine.lists import Lists
from neurosar.engine.neuron_kernels import NeuronLanes
from neurosar.engine.scratch import BLOCK_SUMS, CHUNK, Scratch, deliver
from neurosar.engine.shuffles import Shuffles
from neurosar.engine.simd import (
    LANES,
    WORD,
    as_bits,
    as_mask,
    is_real,
    load,
    ones,
    peek,
    per_line,
    prefetch,
    store,
    where,
    zeros,
)
from neurosar.engine.slots import TILE
from neurosar.support.jit import inlined

MAX_SPAN = 3
"""The most neighbouring units that one row of a table can serve."""
SEGMENT = ("start", "cell_codes", "row_cells", "span", "used")
"""A segment is up to WORD codes of a cell, whose weights 16 bits can safely sum. `used` has a bit
for each code with a table. A span of 0 marks a bundle, or else a window of just two codes."""
_HALF_WORD, _BLOCK_CODES = WORD // 2, LANES // 8


class Lookups(NamedTuple):
    """A layer's synapses. A code is up to eight inputs read as a byte, which selects a table row.

    A cell holds the codes for one column of input under one row of units.
    """

    copies: np.ndarray
    """(address, position): runs of inputs that line up eight bytes to a code."""
    real_bits: np.ndarray
    """For each WORD of those, a bit for each that is an input."""
    segments: np.ndarray
    table_starts: np.ndarray
    """Where the table of each code of each segment starts: [segments, WORD]."""
    bundle_segments: np.ndarray
    bundle: int
    """The blocks that one row of a table serves: 1, 2 or 4. Lists also take 3."""
    tables: np.ndarray
    lists: Lists
    shuffles: Shuffles
    halved: bool
    """Whether the tables hold half of each sum."""
    streamed: bool
    """Whether each segment fetches the tables of the next."""
    taps: int = 0
    """If not 0, the layer is depthwise, and `tables` has its weights [blocks, taps, LANES]."""


class Stretch(NamedTuple):
    """Neighbouring cells of a row, as one segment reads them."""

    segment: int
    rank: int
    """The segment's place among those of its block."""
    start: int
    """The first code of the first cell."""
    cell_codes: int
    cells: int
    early: int
    """So many cells come before the one that completes a row's first unit."""
    target: int
    """The place in the sums of the first unit that is completed."""
    slots: int
    """The slots of a tile whose sums are wanted."""


@inlined
def _used(lookups: Lookups, at: Stretch) -> int:
    return peek(lookups.segments, at.segment * len(SEGMENT) + 4)


@inlined
def _find_events(lookups: Lookups, scratch: Scratch, at: Stretch) -> None:
    """The end of each walk is mispredicted. Finding all events first makes the restart short."""
    codes, used = scratch.codes, _used(lookups, at)
    for cell in range(at.cells):
        for bit in range(TILE):
            first = at.start + cell * at.cell_codes + bit * codes.shape[2]
            if used >> _HALF_WORD:
                events = as_bits(load(codes, first, WORD) != 0)
            else:
                events = as_bits(load(codes, first, _HALF_WORD) != 0)
            scratch.events[np.uint64(cell), np.uint64(bit)] = events & used


@inlined
def _row(lookups: Lookups, scratch: Scratch, segment: int, at: int, events: int, parts: int) -> int:
    """Where the row of the first of these events starts."""
    code = trailing_zeros(events)
    pattern = np.int64(peek(scratch.codes, at + code))
    return peek(lookups.table_starts, segment * WORD + code) + pattern * (parts * LANES)


@inlined
def _add_events(lookups: Lookups, scratch: Scratch, at: Stretch, span: int) -> None:
    """Add each code that holds a spike to the `span` units that see its cell."""
    tables, carried, nothing = lookups.tables, scratch.carried, zeros(lookups.tables, LANES)
    for bit in range(at.slots):
        carry, codes = (at.rank * TILE + bit) * 2 * LANES, at.start + bit * scratch.codes.shape[2]
        this = load(carried, carry, LANES) if span > 1 else nothing
        following = load(carried, carry + LANES, LANES) if span > 2 else nothing
        for cell in range(at.cells):
            last, events = nothing, peek(scratch.events, cell * TILE + bit)
            while events:
                row = _row(lookups, scratch, at.segment, codes, events, span)
                events &= events - 1
                this += load(tables, row, LANES)
                if span > 1:
                    following += load(tables, row + LANES, LANES)
                if span > 2:
                    last += load(tables, row + 2 * LANES, LANES)
            if span == 1 or cell >= at.early:
                deliver(
                    this, scratch, at.target + ((cell - at.early) * TILE + bit) * LANES, at.rank
                )
            this, following, codes = following, last, codes + at.cell_codes
        if span > 1:
            store(carried, carry, this)
        if span > 2:
            store(carried, carry + LANES, following)


@inlined
def _add_all(lookups: Lookups, scratch: Scratch, at: Stretch) -> None:
    """Add every code, silent ones included, so that four slots share a walk. The span is 1."""
    tables, segment, stride = lookups.tables, at.segment, scratch.codes.shape[2]
    for slot in range(0, at.cells * TILE, 4):
        a = b = c = d = zeros(tables, LANES)
        codes = at.start + slot // TILE * at.cell_codes + slot % TILE * stride
        left = _used(lookups, at)
        while left:
            a += load(tables, _row(lookups, scratch, segment, codes, left, 1), LANES)
            b += load(tables, _row(lookups, scratch, segment, codes + stride, left, 1), LANES)
            c += load(tables, _row(lookups, scratch, segment, codes + 2 * stride, left, 1), LANES)
            d += load(tables, _row(lookups, scratch, segment, codes + 3 * stride, left, 1), LANES)
            left &= left - 1
        target = at.target + slot * LANES
        deliver(a, scratch, target, at.rank)
        deliver(b, scratch, target + LANES, at.rank)
        deliver(c, scratch, target + 2 * LANES, at.rank)
        deliver(d, scratch, target + 3 * LANES, at.rank)


@inlined
def _is_worth_skipping(lookups: Lookups, at: Stretch, busy: float) -> bool:
    """Among events, a row costs twice what it does in `_add_all`, and a walk's end eight rows."""
    codes = ones(_used(lookups, at))
    events = busy * codes
    # Four slots' sums in floats would not fit the registers.
    return is_real(lookups.tables) or 2 * events + min(16 * events, 8) < codes


@inlined
def _add_bundle(lookups: Lookups, scratch: Scratch, at: Stretch) -> None:
    """Add each code that holds a spike to a dense layer, where one walk serves several blocks."""
    tables, bundle = lookups.tables, lookups.bundle
    for bit in range(at.slots):
        a = b = c = d = zeros(tables, LANES)
        codes, events = at.start + bit * scratch.codes.shape[2], peek(scratch.events, bit)
        while events:
            row = _row(lookups, scratch, at.segment, codes, events, bundle)
            events &= events - 1
            a, b = a + load(tables, row, LANES), b + load(tables, row + LANES, LANES)
            if bundle > 2:
                c += load(tables, row + 2 * LANES, LANES)
                d += load(tables, row + 3 * LANES, LANES)
        target = at.target + bit * LANES
        deliver(a, scratch, target, at.rank)
        deliver(b, scratch, target + BLOCK_SUMS, at.rank)
        if bundle > 2:
            deliver(c, scratch, target + 2 * BLOCK_SUMS, at.rank)
            deliver(d, scratch, target + 3 * BLOCK_SUMS, at.rank)


@inlined
def _add_pairs(lookups: Lookups, scratch: Scratch, at: Stretch) -> None:
    """Add every code, as `_add_all` does, for a window of two codes."""
    tables, codes = lookups.tables, scratch.codes
    first = peek(lookups.table_starts, at.segment * WORD)
    second = peek(lookups.table_starts, at.segment * WORD + 1)
    for cell in range(at.cells):
        for bit in range(TILE):
            pair = at.start + cell * at.cell_codes + bit * codes.shape[2]
            total = load(tables, first + np.int64(peek(codes, pair)) * LANES, LANES)
            total += load(tables, second + np.int64(peek(codes, pair + 1)) * LANES, LANES)
            deliver(total, scratch, at.target + (cell * TILE + bit) * LANES, at.rank)


@inlined
def gather_taps(
    lookups: Lookups, neurons: NeuronLanes, scratch: Scratch, block: int, first: int, count: int
) -> None:
    """Do as `gather` does for a depthwise layer, whose codes have a bit for each tap of a lane."""
    codes, stride, taps = scratch.codes, scratch.codes.shape[2], lookups.taps
    for slot in range(0, count * TILE, 2):
        place, unit = divmod(first + slot // TILE, neurons.units)
        at = (unit * neurons.width + block * LANES) // 8 * taps
        at += (place * TILE + slot % TILE) * stride
        a = b = zeros(lookups.tables, LANES)
        for tap in range(taps):
            weights = load(lookups.tables, (block * taps + tap) * LANES, LANES)
            a = where(as_mask(load(codes, at, _BLOCK_CODES)), a + weights, a)
            b = where(as_mask(load(codes, at + stride, _BLOCK_CODES)), b + weights, b)
            at += _BLOCK_CODES
        deliver(a, scratch, slot * LANES, 0)
        deliver(b, scratch, (slot + 1) * LANES, 0)


@inlined
def gather(
    lookups: Lookups,
    neurons: NeuronLanes,
    scratch: Scratch,
    bundle: int,
    first: int,
    count: int,
    busy: float,
    slots: int,
) -> None:
    """Sum the synaptic input of `count` units, numbered through the encoded tiles from `first`."""
    first_segment, columns = peek(lookups.bundle_segments, bundle), neurons.columns
    first_place, first_unit = divmod(first, neurons.units)
    first_y, first_x = divmod(first_unit, columns)
    for segment in range(first_segment, peek(lookups.bundle_segments, bundle + 1)):
        fields = segment * len(SEGMENT)
        start, cell_codes = peek(lookups.segments, fields), peek(lookups.segments, fields + 1)
        row_cells, span = peek(lookups.segments, fields + 2), peek(lookups.segments, fields + 3)
        place, y, x = first_place, first_y, first_x
        if lookups.streamed and count == CHUNK and segment + 2 < len(lookups.segments):
            ahead = peek(lookups.table_starts, (segment + 1) * WORD)
            share = (peek(lookups.table_starts, (segment + 2) * WORD) - ahead) // CHUNK
        else:
            ahead = share = 0
        done = 0
        while done < count:
            for line in range(
                ahead + done * share, ahead + (done + 1) * share, per_line(lookups.tables)
            ):
                prefetch(lookups.tables, line)
            units, overlap = min(count - done, columns - x), max(span - 1, 0)
            # A row's first unit also needs the cells before its last one.
            cell, early = (x + overlap, 0) if x else (0, overlap)
            codes = (
                place * TILE * scratch.codes.shape[2] + start + (y * row_cells + cell) * cell_codes
            )
            rank, target = segment - first_segment, done * TILE * LANES
            at = Stretch(segment, rank, codes, cell_codes, early + units, early, target, slots)
            walk = lookups, scratch, at
            if span == 0 and lookups.bundle == 1:
                _add_pairs(*walk)
            elif span == 1 and slots >= 4 and not _is_worth_skipping(lookups, at, busy):
                _add_all(*walk)
            else:
                _find_events(*walk)
                # With the span as a constant, each call compiles to a loop of its own.
                if span == 0:
                    _add_bundle(*walk)
                elif span == 1:
                    _add_events(*walk, 1)
                elif span == 2:
                    _add_events(*walk, 2)
                else:
                    _add_events(*walk, 3)
            done, x, y = done + units, 0, y + 1
            if y * columns == neurons.units:
                y, place = 0, place + 1
