"""The kernel of a layer: spikes become codes, codes select sums, and the neurons follow."""

import numpy as np

from neurosar.engine.lists import gather_listed, list_spikes
from neurosar.engine.narrow import fits, update_narrow
from neurosar.engine.neuron_kernels import SUBTRACT_LATE, NeuronLanes, State, shifted, update
from neurosar.engine.scratch import BLOCK_SUMS, CHUNK, Scratch
from neurosar.engine.shuffles import SHUFFLED_UNITS, gather_shuffled
from neurosar.engine.simd import (
    LANES,
    WORD,
    address,
    align_stack,
    as_bits,
    call_at,
    convert,
    count,
    is_real,
    load,
    ones,
    peek,
    store,
    zeros,
)
from neurosar.engine.slots import TILE
from neurosar.engine.walks import Lookups, gather, gather_taps
from neurosar.support.jit import inlined, kernel

COPY = 32
"""The number of bytes that one copy moves."""
_PROBES = 64


@inlined
def _line_up(trains: np.ndarray, tile: int, copies: np.ndarray, into: np.ndarray, at: int) -> None:
    for copy in range(len(copies)):
        run = load(trains, tile * trains.shape[1] + peek(copies, 2 * copy), COPY)
        store(into, at + peek(copies, 2 * copy + 1), run)


@inlined
def _encode(trains: np.ndarray, tile: int, lookups: Lookups, scratch: Scratch, place: int) -> None:
    """Turn a tile's bytes, one per neuron, into a bitmap for each slot."""
    _line_up(trains, tile, lookups.copies, scratch.lined_up, 0)
    for word in range(len(scratch.lined_up) // WORD - 1):
        inputs = load(scratch.lined_up, word * WORD, WORD)
        real = peek(lookups.real_bits, word)
        for bit in range(TILE):
            scratch.words[place, bit, np.uint64(word)] = as_bits((inputs & (1 << bit)) != 0) & real


@inlined
def _busy_share(scratch: Scratch, tiles: int) -> float:
    """The share of codes with a spike, in one slot of each tile. It never changes a result."""
    codes = len(scratch.lined_up) // 8 - 8
    events = 0
    for place in range(tiles):
        slot = (place * TILE + (place + TILE // 2) % TILE) * scratch.codes.shape[2]
        for first in range(0, codes, WORD):
            events += count(load(scratch.codes, slot + first, WORD) != 0)
    return events / max(tiles * codes, 1)


@inlined
def _is_for_shuffles(trains: np.ndarray, tiles: np.ndarray, lookups: Lookups) -> bool:
    """Whether enough codes hold a spike, judged by a few. It never changes a result."""
    if not len(lookups.copies):
        return False
    events = 0
    for probe in range(_PROBES):
        tile, copy = peek(tiles, probe % len(tiles)), probe * 7919 % len(lookups.copies)
        first, slots = tile * trains.shape[1] + peek(lookups.copies, 2 * copy), 0
        for i in range(8):
            slots |= np.int64(peek(trains, first + i))
        events += ones(slots)
    return events >= lookups.shuffles.least_busy * _PROBES * TILE


@inlined
def _update(
    trains: np.ndarray,
    tiles: np.ndarray,
    restarts: np.ndarray,
    neurons: NeuronLanes,
    state: State,
    scratch: Scratch,
    first: int,
    units: int,
    block: int,
    sums: int,
) -> bool:
    """Advance one block of the units whose input was just summed, unless the sums do not fit."""
    narrow = scratch.narrow_sums
    is_narrow = not is_real(narrow) and narrow.size > 0
    if is_narrow and neurons.largest_sum and not fits(narrow, sums, units, neurons.largest_sum):
        return False
    place, unit = divmod(first, neurons.units)
    for at in range(sums, sums + units * TILE * LANES, TILE * LANES):
        tile = peek(tiles, place)
        restart = peek(restarts, tile)
        lane = tile * trains.shape[1] + unit * neurons.width + block * LANES
        narrowly = neurons, state, narrow, at, block, unit, restart, trains, neurons.start + lane
        if not is_narrow:
            spikes = update(neurons, state, scratch.sums, at, block, unit, tile, restart)
            store(trains, neurons.start + lane, convert(spikes, trains))
            if neurons.activity:
                store(trains, neurons.activity + lane, convert(spikes >> TILE, trains))
        elif neurons.reset == SUBTRACT_LATE:
            update_narrow(*narrowly, True)
        else:
            update_narrow(*narrowly, False)
        unit += 1
        if unit == neurons.units:
            unit, place = 0, place + 1
    return True


@inlined
def _follow_program(
    trains: np.ndarray,
    tiles: np.ndarray,
    restarts: np.ndarray,
    neurons: NeuronLanes,
    state: State,
    scratch: Scratch,
    first: int,
    units: int,
    block: int,
    sums: int,
) -> None:
    """Do as `_update` does, with the code of a program. `program_code` names its arguments."""
    summed, table, size = scratch.sums, neurons.parameters, scratch.sums.itemsize
    lanes, states = neurons.units * neurons.width, neurons.states * LANES
    is_special = state.extra.size > 0 or state.u_trace.size > 0
    block_row = table.shape[1] // (neurons.width // LANES) * block
    place, unit = divmod(first, neurons.units)
    for at in range(sums, sums + units * TILE * LANES, TILE * LANES):
        tile, lane = peek(tiles, place), unit * neurons.width + block * LANES
        slot = tile * TILE
        for bit in range(TILE if is_special else 0):
            arriving = shifted(load(summed, at + bit * LANES, LANES), neurons.sum_shift)
            if state.extra.size:
                row = peek(state.extra_rows, slot + bit)
                arriving += load(state.extra, row * lanes + lane, LANES)
            store(summed, at + bit * LANES, arriving)
            if state.u_trace.size:
                store(state.u_trace, (slot + bit) * lanes + lane, arriving)
        held = (block * neurons.units + unit) * states
        if state.group_tiles:
            held = (held + tile // state.group_tiles * lanes * neurons.states) * TILE
        arguments = (
            address(summed, at),
            0 if is_special else neurons.sum_shift,
            address(table, peek(neurons.parameter_rows, unit) * table.shape[1] + block_row),
            np.int64(peek(restarts, tile)),
            address(state.steps, slot),
            address(state.held, held),
            states * size if state.group_tiles else 0,
            address(state.v_trace, slot * lanes + lane),
            address(state.sent, slot * lanes + lane),
            lanes * size,
            address(state.overflows, slot),
            address(trains, tile * trains.shape[1] + neurons.start + lane),
            state.used,
        )
        call_at(neurons.code, arguments)
        if neurons.activity:  # a program never idles
            store(
                trains, tile * trains.shape[1] + neurons.activity + lane, zeros(trains, LANES) - 1
            )
        unit += 1
        if unit == neurons.units:
            unit, place = 0, place + 1


@kernel
def advance(
    trains: np.ndarray,
    tiles: np.ndarray,
    restarts: np.ndarray,
    lookups: Lookups,
    neurons: NeuronLanes,
    state: State,
    scratch: Scratch,
    code: int | None,
) -> bool:
    """Run one population over `tiles`, writing its spikes into `trains`.

    The tiles that `scratch` has room for go together, and reuse a block's tables while they are
    in the cache. A population that feeds itself has room for one step. False if a narrow layer
    met a sum that is too large, and must run again in 32 bits. `code` is that of a program, or
    None for LIF, whose kernel is then compiled apart and stays small.
    """
    align_stack()
    has_lists = not is_real(scratch.sums) and len(lookups.lists.runs) > 0
    low, high, first_bundle, last_bundle = state.share
    for group in range(0, len(tiles), len(scratch.codes)):
        together = min(len(scratch.codes), len(tiles) - group)
        shuffled = lookups.shuffles.tables.size > 0 and (
            not lookups.tables.size
            or (state.used == TILE and _is_for_shuffles(trains, tiles[group:][:together], lookups))
        )
        for place in range(together):
            if shuffled:
                at = place * TILE * scratch.codes.shape[2]
                _line_up(trains, tiles[group + place], lookups.copies, scratch.codes, at)
                continue
            _encode(trains, tiles[group + place], lookups, scratch, place)
        if has_lists:
            list_spikes(scratch, together, state.used)
        busy = 0.0 if has_lists or shuffled else _busy_share(scratch, together)
        chunk, end = SHUFFLED_UNITS if shuffled else CHUNK, together * neurons.units
        for bundle in range(first_bundle, last_bundle):
            # All units of the tiles follow each other, and a share of them has gaps.
            first, stop = low, end if high - low == neurons.units else high
            while first < end:
                units = min(chunk, stop - first)
                if has_lists:
                    gather_listed(lookups.lists, neurons, scratch, bundle, first, units, state.used)
                elif not is_real(scratch.sums) and lookups.taps:
                    gather_taps(lookups, neurons, scratch, bundle, first, units)
                elif shuffled:
                    own = lookups.bundle_segments[bundle], lookups.bundle_segments[bundle + 1]
                    gather_shuffled(lookups.shuffles, neurons, scratch, own, first, units)
                elif len(lookups.copies) or code is not None:  # else the sums stay zeros
                    gather(lookups, neurons, scratch, bundle, first, units, busy, state.used)
                for part in range(
                    min(lookups.bundle, neurons.width // LANES - bundle * lookups.bundle)
                ):
                    block = bundle * lookups.bundle + part
                    layer = trains, tiles[group:], restarts, neurons, state, scratch
                    if code is not None:
                        _follow_program(*layer, first, units, block, part * BLOCK_SUMS)
                    elif not _update(*layer, first, units, block, part * BLOCK_SUMS):
                        return False
                first += units
                if first == stop:
                    first, stop = stop + neurons.units - (high - low), stop + neurons.units
    return True
