"""The neuron equations of `LIF` and `IntegerLIF`, for LANES neurons over the slots of one tile."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

from neurosar.engine.simd import (
    LANES,
    Vec,
    as_bits,
    count,
    load,
    peek,
    store,
    where,
    zeros,
)
from neurosar.engine.slots import TILE
from neurosar.network.lif import LIF_PARAMETERS
from neurosar.network.nodes import DECAY_BITS, DECAY_ONE, INPUT_SHIFT, STATE_LIMIT
from neurosar.support.jit import inlined

NO_RESET, ZERO, ZERO_LATE, BLANK, SUBTRACT, SUBTRACT_LATE = range(6)
HALVING = -1
"""This stands in `short_decay` for a beta of one half, the usual time constant of two steps."""
PARAMETER_ROW = len(LIF_PARAMETERS) * LANES
NEVER = np.iinfo(np.int32).max
"""The threshold of an integer lane that holds no neuron."""


class NeuronLanes(NamedTuple):
    """A population as `units` of `width` lanes each; a block is LANES of those lanes."""

    start: int
    units: int
    columns: int
    width: int
    activity: int
    """If not 0, the address of a second set of bits: whether each neuron was active."""
    parameters: np.ndarray = np.zeros((0, 0))
    """[distinct rows, blocks, LIF_PARAMETERS or a program's rows, LANES]. LIF's integers are
    already shifted."""
    parameter_rows: np.ndarray = np.zeros(0)
    sum_shift: int = 0
    """The left shift that turns the sums of the tables into the units of u."""
    code: int = 0
    """If not 0, the address of a program's machine code, which takes the place of LIF."""
    states: int = 2
    reset: int = NO_RESET
    has_current: bool = False
    may_overflow: bool = False
    safe_current: int = STATE_LIMIT
    short_decay: int = 0
    """If not 0, beta counts parts of 2^short_decay, and v * (1 - beta) fits 32 bits."""
    narrow_parameters: np.ndarray = np.zeros((0, 0), np.int16)
    """`parameters` before the shift, as int16. Empty if the layer cannot run in 16 bits."""
    largest_sum: int = 0
    """The largest sum that the 16-bit kernel can take, or 0 if the tables give none larger."""


class State(NamedTuple):
    """What one batch adds to a population. An empty array switches its feature off."""

    held: np.ndarray
    """u and v between tiles: [groups, blocks, units, 2, TILE, LANES], without the first and
    TILE if a tile's slots are steps that follow each other. A program has TILE before its state."""
    group_tiles: int
    """The tiles of each group of samples, if samples lie side by side, and otherwise 0."""
    extra: np.ndarray
    """Input that does not come through tables: [rows, units * width]."""
    extra_rows: np.ndarray
    u_trace: np.ndarray
    v_trace: np.ndarray
    sent: np.ndarray
    """The values that graded neurons send."""
    steps: np.ndarray
    """The step in each slot."""
    overflows: np.ndarray
    used: int
    """The slots of a tile that are in use. They are fewer if a few samples lie side by side."""
    share: tuple[int, int, int, int]
    """What this call computes: the units from and to, in whole rows, and the bundles likewise."""


@inlined
def _decay(x: Vec, keep: Vec, added: Vec, short: int) -> Vec:
    """added + x * keep / 4096, rounded toward zero; or, if `short`, over 2^short instead."""
    if short == HALVING:
        return (x - (x >> 31) >> 1) + added
    if short:
        lost = x * (keep - (1 << short))
        return (where(x < 0, lost + ((1 << short) - 1), lost) >> short) + (x + added)
    # In two halves, so that 32 bits are enough.
    low = (x & (DECAY_ONE - 1)) * keep
    rounded = where(x < 0, low + (DECAY_ONE - 1), low) >> DECAY_BITS
    return (x >> DECAY_BITS) * keep + added + rounded


@inlined
def _clip(v: Vec) -> Vec:
    v = where(v > STATE_LIMIT - 1, STATE_LIMIT - 1, v)
    return where(v < 1 - STATE_LIMIT, 1 - STATE_LIMIT, v)


@inlined
def _wrap(u: Vec) -> Vec:
    wrapped = where(u > STATE_LIMIT, u - 2 * STATE_LIMIT, u)
    return where(wrapped < 1 - STATE_LIMIT, u + 2 * STATE_LIMIT, wrapped)


@inlined
def _size(x: Vec) -> Vec:
    return where(x < 0, x * -1, x)


@inlined
def _too_large(sums: Vec, shift: int, extra: Vec) -> Vec:
    """All bits set where an input overflows, though its shift may hide that by wrapping around."""
    whole = (sums << shift - INPUT_SHIFT) + extra
    return where(whole << INPUT_SHIFT >> INPUT_SHIFT != whole, whole | -1, 0)


def by_type(integer: Any, real: Any) -> Any:
    """One name for two compiled functions, chosen by the type of the first argument."""

    def chosen(*args: Any) -> Any:
        raise TypeError("only compiled code can call this")

    @overload(chosen, jit_options={"forceinline": True}, strict=False)
    def choose(*args: Any) -> Any:
        return real if isinstance(args[0].dtype, types.Float) else integer

    return chosen


decay = by_type(
    lambda x, keep, added, short: _decay(x, keep, added, short),
    lambda x, keep, added, short: x * keep + added,
)
shifted = by_type(lambda x, bits: x << bits, lambda x, bits: x)
shifted_right = by_type(lambda x, bits: x >> bits, lambda x, bits: x)
wrap = by_type(lambda u: _wrap(u), lambda u: u)
# `sizes` gathers every bit of |u| and |v|, to tell whether a lane has reached its 24 bits' edge.
widened = by_type(lambda sizes, u, v: sizes | _size(u) | _size(v), lambda sizes, u, v: sizes)
beyond_range = by_type(lambda sizes: as_bits((sizes & -STATE_LIMIT) != 0) != 0, lambda sizes: False)
any_above = by_type(lambda u, limit: as_bits(_size(u) > limit) != 0, lambda u, limit: False)
too_large = by_type(
    lambda sums, shift, extra: _too_large(sums, shift, extra),
    lambda sums, shift, extra: zeros(np.float32, LANES),
)
clip = by_type(lambda v: _clip(v), lambda v: v)
either = by_type(lambda a, b: a | b, lambda a, b: a)


@inlined
def _start_flags(neurons: NeuronLanes, bias: Vec) -> tuple[Vec, bool]:
    """Where every lane has a bias, all are active in all slots, and none needs watching."""
    is_watched = neurons.activity != 0 and count(bias != 0) < LANES
    return zeros(np.int32, LANES) | (0 if is_watched else 0xFF << TILE), is_watched


@inlined
def _note_activity(flags: Vec, bit: int, v: Vec, above: Vec, u: Vec, bias: Vec, reset: int) -> Vec:
    """Set a bit of the second byte where the update has a voltage, a current or a bias to add."""
    if ZERO <= reset <= ZERO_LATE:
        v = where(above, 0, v)
    return where(either(either(v, u), bias) != 0, flags | (1 << TILE + bit), flags)


@inlined
def _integrate(
    v: Vec, above: Vec, drive: Vec, beta: Vec, threshold: Vec, reset: int, short: int
) -> Vec:
    # Both resets to zero wait until here, beside the decay, which shortens a step's latency.
    if ZERO <= reset <= ZERO_LATE:
        return where(above, drive, decay(v, beta, drive, short))
    if reset >= SUBTRACT:
        drive = where(above, drive - threshold, drive)
    return decay(v, beta, drive, short)


@inlined
def parameter_row(neurons: NeuronLanes, block: int, unit: int) -> int:
    return (peek(neurons.parameter_rows, unit) * (neurons.width // LANES) + block) * PARAMETER_ROW


@inlined
def _extra(neurons: NeuronLanes, state: State, slot: int, block: int, unit: int) -> Vec:
    row = peek(state.extra_rows, slot) * neurons.units + unit
    return load(state.extra, row * neurons.width + block * LANES, LANES)


@inlined
def _fire_plainly(
    neurons: NeuronLanes,
    state: State,
    sums: np.ndarray,
    first: int,
    block: int,
    unit: int,
    tile: int,
    restarts: int,
    reset: int,
    short: int,
) -> tuple[Vec, bool]:
    """Do as `_fire` does for the commonest layers, but change nothing if a lane nears overflow."""
    table, row = neurons.parameters, parameter_row(neurons, block, unit)
    beta, threshold = load(table, row + LANES, LANES), load(table, row + 2 * LANES, LANES)
    bias = load(table, row + 3 * LANES, LANES)
    held = ((block * neurons.units + unit) * 2 + 1) * LANES
    spikes, is_watched = _start_flags(neurons, bias)
    v = sizes = zeros(sums, LANES)
    start = 0
    while start < TILE:  # one sample's slots at a time
        v = zeros(sums, LANES) if restarts >> start & 1 else load(state.held, held, LANES)
        stop = start + 1 + trailing_zeros((restarts | 1 << TILE) >> start + 1)
        earlier = 0
        for bit in range(start, stop):
            # A spike is noted a step late, so that no mask has to outlive a turn of the loop.
            above = v > threshold
            spikes = where(above, spikes | earlier, spikes)
            summed = load(sums, first + bit * LANES, LANES)
            u = shifted(summed, neurons.sum_shift)
            if state.extra.size:
                extra = _extra(neurons, state, tile * TILE + bit, block, unit)
                u += shifted(extra, INPUT_SHIFT)
                sizes = widened(sizes, summed, extra)  # their shifts could hide an overflow
            if is_watched:
                spikes = _note_activity(spikes, bit, v, above, u, bias, reset)
            v = _integrate(v, above, u + bias, beta, threshold, reset, short)
            if neurons.may_overflow:
                sizes = widened(sizes, u, v)
            earlier = 1 << bit
        spikes = where(v > threshold, spikes | earlier, spikes)
        start = stop
    is_right = not (neurons.may_overflow and beyond_range(sizes))
    if is_right and state.held.size:
        store(state.held, held, v)
    return spikes, is_right


@inlined
def _fire(
    neurons: NeuronLanes,
    state: State,
    sums: np.ndarray,
    first: int,
    block: int,
    unit: int,
    tile: int,
    restarts: int,
) -> Vec:
    table, row = neurons.parameters, parameter_row(neurons, block, unit)
    alpha, beta = load(table, row, LANES), load(table, row + LANES, LANES)
    threshold, bias = load(table, row + 2 * LANES, LANES), load(table, row + 3 * LANES, LANES)
    current_bias = load(table, row + 4 * LANES, LANES)
    reset, short, side_by_side = neurons.reset, neurons.short_decay, state.group_tiles > 0
    lane, lanes = unit * neurons.width + block * LANES, neurons.units * neurons.width
    span = TILE * LANES if side_by_side else LANES
    held = (block * neurons.units + unit) * 2 * span
    if side_by_side:
        held += tile // state.group_tiles * 2 * TILE * lanes
    u = v = huge = nothing = zeros(sums, LANES)
    spikes, is_watched = _start_flags(neurons, bias)

    for bit in range(TILE):
        if bit == state.used:
            break
        slot, place = tile * TILE + bit, held + bit * LANES * side_by_side
        if restarts >> bit & 1:
            u = v = nothing
        elif side_by_side or bit == 0:
            u = load(state.held, place, LANES) if neurons.has_current else nothing
            v = load(state.held, place + span, LANES)
        arriving = shifted(load(sums, first + bit * LANES, LANES), neurons.sum_shift)
        if state.extra.size:
            extra = _extra(neurons, state, slot, block, unit)
            arriving += shifted(extra, INPUT_SHIFT)
            huge = too_large(load(sums, first + bit * LANES, LANES), neurons.sum_shift, extra)
        u = decay(u, alpha, arriving + current_bias, 0) if neurons.has_current else arriving

        above = v > threshold
        before, v = v, _integrate(v, above, u + bias, beta, threshold, reset, short)
        safe = neurons.safe_current
        if neurons.may_overflow and (
            beyond_range(widened(huge, u, v)) or (safe < STATE_LIMIT and any_above(u, safe))
        ):
            unwrapped, u = u, wrap(u)
            v = _integrate(before, above, u + bias, beta, threshold, reset, short)
            lost = (u != unwrapped) | (clip(v) != v) | (huge != 0) | (_size(u) > safe)
            state.overflows[slot] += count(lost & (threshold != NEVER))
            v = clip(v)
        if is_watched:
            spikes = _note_activity(spikes, bit, before, above, u, bias, reset)
        if reset == BLANK:
            v = where(above, nothing, v)
        spiked = v > threshold
        spikes = where(spiked, spikes | (1 << bit), spikes)
        if reset == SUBTRACT:
            v = where(spiked != above, where(spiked, v - threshold, v + threshold), v)

        if state.held.size and (side_by_side or bit == TILE - 1):
            if neurons.has_current:
                store(state.held, place, u)
            store(state.held, place + span, v)
        if state.u_trace.size:
            store(state.u_trace, slot * lanes + lane, u)
        if state.v_trace.size:
            shown = where(spiked, nothing, v) if reset == ZERO else v
            store(state.v_trace, slot * lanes + lane, shown)
    return spikes


@inlined
def update(
    neurons: NeuronLanes,
    state: State,
    sums: np.ndarray,
    first: int,
    block: int,
    unit: int,
    tile: int,
    restarts: int,
) -> Vec:
    """Advance one block of one unit through a tile.

    Returns one bit a slot: for the spikes in the lowest byte, and for activity in the next.
    """
    at = (neurons, state, sums, first, block, unit, tile, np.int64(restarts))
    to_zero, short = ZERO <= neurons.reset <= ZERO_LATE, neurons.short_decay
    special = state.group_tiles + state.u_trace.size + state.v_trace.size > 0
    if not (special or neurons.has_current) and (to_zero or neurons.reset == SUBTRACT_LATE):
        # Given constants, each call compiles to a loop of its own.
        if short == HALVING:
            spikes, is_right = (
                _fire_plainly(*at, ZERO, HALVING)
                if to_zero
                else _fire_plainly(*at, SUBTRACT_LATE, HALVING)
            )
        elif short > 0:
            spikes, is_right = (
                _fire_plainly(*at, ZERO, short)
                if to_zero
                else _fire_plainly(*at, SUBTRACT_LATE, short)
            )
        else:
            spikes, is_right = (
                _fire_plainly(*at, ZERO, 0) if to_zero else _fire_plainly(*at, SUBTRACT_LATE, 0)
            )
        if is_right:
            return spikes
    return _fire(*at)
