"""Summing a busy convolution from tables that fit a register.

Here a lane is one slot of one unit, and one shuffle looks up a few inputs for all lanes at once.
That takes the same time for any activity, and at most a tenth of the memory traffic of `gather`.
The sums are those of `gather`, bit for bit, so the choice between the two changes no result.
It needs AVX-512 with GFNI.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from neurosar.engine.lanes import aligned_zeros
from neurosar.engine.neuron_kernels import NeuronLanes, by_type
from neurosar.engine.scratch import Scratch, deliver
from neurosar.engine.simd import (
    FEATURES,
    LANES,
    Vec,
    Vector,
    call,
    is_real,
    load,
    peek,
    shuffle,
    store,
    zeros,
)
from neurosar.engine.slots import TILE
from neurosar.support.jit import inlined

HAS_SHUFFLES = "+avx512bw" in FEATURES and "+gfni" in FEATURES
SHUFFLED_UNITS = 32
"""The number of units whose input is summed before their neurons are updated."""
REAL_BITS = 4
"""A row of a table of floats is the sum for its first four inputs plus that for the others."""

_REGISTER, _REGISTERS, _CHANNELS = 64, 4, 4
"""The bytes of a register. Sums of four registers and four channels are made at once."""
_LOOKUPS = 96
"""The most lookups whose indices are made at once, which then stay in the first-level cache."""
_MOST_BYTES = 32 << 20
_PARTIAL = LANES * SHUFFLED_UNITS * TILE
_TURNED = _PARTIAL + TILE * LANES
ROOM = _TURNED + _LOOKUPS * _REGISTERS * 32
"""The working memory: sums [channels, units, TILE], one unit's [TILE, channels], and indices."""

# Processor cycles for one slot of a unit. They only steer the choice, never a result.
_CYCLES_PER_SHUFFLE, _CYCLES_PER_TURNED_LINE = 0.55, 4.0
_CYCLES_PER_WALK = 26.0
_BLOCK_BYTES, _CYCLES_PER_ROW_LINE = [0.7e6, 1.6e6], [1.4, 2.0]

Segment = tuple[tuple[int, ...], np.ndarray, np.ndarray]
"""The fields of `SEGMENT`, the codes in use, and their weights [codes, bits, span, LANES]."""


class Shuffles(NamedTuple):
    """The segments of a layer again. A word is the inputs of a window that one lane holds."""

    segments: np.ndarray
    """Each is (first word, words, channels in use, start, cell_codes, row_cells), the last three
    counted in inputs."""
    words: np.ndarray
    """Where each word lies, from the start of its window."""
    tables: np.ndarray
    """For each segment [channels / 4, words, lookups of a word, 4, a register's lanes]."""
    least_busy: float
    """They are used if this share of the codes holds a spike."""
    one: float = 1.0
    """A factor that LLVM cannot see through, so that multipliers do half of the additions."""


def _form(is_float: bool) -> tuple[int, int]:
    """The inputs of a lookup, and the lookups of a word."""
    return (REAL_BITS, 8) if is_float else (5, 3)


def no_shuffles(dtype: type) -> Shuffles:
    return Shuffles(np.zeros((0, 6), np.int64), np.zeros(0, np.int64), np.zeros(0, dtype), np.inf)


def sums_of_subsets(weights: np.ndarray) -> np.ndarray:
    """Turn [bits, ...] into [2^bits, ...], the sums of the weights whose bit is set."""
    sums = np.zeros((1 << len(weights), *weights.shape[1:]), weights.dtype)
    for bit, weight in enumerate(weights):
        np.add(sums[: 1 << bit], weight, out=sums[1 << bit : 2 << bit])
    return sums


def shuffled_cycles(inputs: int, blocks: int, is_float: bool) -> float:
    """The time for one block of a unit whose window lines up so many inputs."""
    bits = _form(is_float)[0]
    if not HAS_SHUFFLES or inputs / bits * blocks * LANES * _REGISTER > _MOST_BYTES:
        return np.inf
    return (inputs / bits * _CYCLES_PER_SHUFFLE + _CYCLES_PER_TURNED_LINE) * (LANES >> bits)


def build_shuffles(segments: Sequence[Segment], blocks: int, dtype: type) -> Shuffles:
    """They are left out if `gather` is quicker at any activity."""
    if not (HAS_SHUFFLES and all(fields[3] for fields, _, _ in segments)):
        return no_shuffles(dtype)
    bits, lookups = _form(dtype == np.float32)
    words, weights = zip(*(_words(each, bits * lookups) for each in segments), strict=True)
    lanes, tables = 1 << bits, sum(each.size for each in weights) // bits
    lines = LANES // lanes
    cycles = tables / lanes * _CYCLES_PER_SHUFFLE
    cycles += len(segments) * (lines * _CYCLES_PER_TURNED_LINE - _CYCLES_PER_WALK)
    rows = sum(len(each) * each.shape[2] for _, _, each in segments)
    size = sum(each[:, 0].nbytes << each.shape[1] for _, _, each in segments) / blocks
    least_busy = cycles / (rows * lines * np.interp(size, _BLOCK_BYTES, _CYCLES_PER_ROW_LINE))
    if least_busy > 0.9 or tables * _REGISTER > _MOST_BYTES:
        return no_shuffles(dtype)
    firsts = np.cumsum([0, *map(len, words)])
    found = aligned_zeros((firsts[-1] * lookups * LANES, lanes), dtype)
    described = []
    for first, own, ((start, cell_codes, row_cells, *_), *_) in zip(
        firsts, weights, segments, strict=False
    ):
        grouped = own.reshape(len(own) * lookups, bits, -1, _CHANNELS).transpose(1, 2, 0, 3)
        sums = sums_of_subsets(grouped.reshape(bits, -1)).T
        found[first * lookups * LANES :][: len(sums)] = sums
        described.append((first, len(own), own.shape[2], 8 * start, 8 * cell_codes, row_cells))
    return Shuffles(np.array(described), np.concatenate(words), found.ravel(), float(least_busy))


def _words(segment: Segment, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the words of a segment start, and their weights [words, size, channels in use]."""
    (_, cell_codes, *_), used, weights = segment
    _, bits, span, _ = weights.shape
    places = (np.arange(span)[:, None, None] * cell_codes + used[:, None]) * 8 + np.arange(bits)
    rows = weights[:, :, ::-1].transpose(2, 0, 1, 3).reshape(-1, LANES)
    channels = (np.flatnonzero(rows.any(0)).max(initial=0) // _CHANNELS + 1) * _CHANNELS
    places, starts, at = places.ravel(), [], 0
    while at < len(places):
        starts.append(places[at])
        at = int(np.searchsorted(places, places[at] + size))
    word = np.searchsorted(starts, places, "right") - 1
    found = np.zeros((len(starts), size, channels), weights.dtype)
    found[word, places - np.array(starts)[word]] = rows[:, :channels]
    return np.array(starts, np.int64), found


def _at(context: Any, builder: Any, array: Any, value: Any, offset: Any, kind: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        picks = list(range(2 * parts[0].type.count))
        parts = [shuffle(builder, parts[i], parts[i + 1], picks) for i in range(0, len(parts), 2)]
    return parts[0]


@intrinsic
def _make_indices(
    typing: Any, spikes: Any, word: Any, corners: Any, first: Any, room: Any, at: Any
) -> Any:
    """Store [lookups, units, TILE] for one word of the windows at `corners`, from `first` on."""
    size = room.dtype.bitwidth // 8
    (bits, lookups), units = _form(size == 4), _REGISTER // TILE // size

    def lower(context: Any, b: Any, signature: Any, args: Any) -> None:
        word, byte = ir.IntType(64), ir.IntType(8)
        piece, lanes = ir.VectorType(byte, 8 * size), _REGISTER // size
        kind = ir.VectorType(ir.IntType(8 * size), lanes)
        slots = ir.Constant(ir.VectorType(byte, _REGISTER), [1 << i % 8 for i in range(_REGISTER)])
        by_slot = np.arange(_REGISTER).reshape(units, size, TILE).swapaxes(1, 2).ravel().tolist()
        for register in range(_REGISTERS):
            pieces = []
            for unit in range(register * units, (register + 1) * units):
                corner = b.load(_at(context, b, corners, args[2], b.add(args[3], word(unit)), word))
                place = _at(context, b, spikes, args[0], b.add(corner, args[1]), piece)
                pieces.append(b.load(place, align=1))
            # This instruction transposes each eight bytes as bits, and takes the last one first.
            x = _joined(b, pieces)
            x = shuffle(b, x, x, [i ^ 7 for i in range(_REGISTER)])
            x = call(b, "llvm.x86.vgf2p8affineqb.512", x.type, [slots, x, byte(0)])
            x = b.bitcast(shuffle(b, x, x, by_slot), kind)
            for lookup in range(lookups):  # a shuffle ignores the higher bits of an index
                offset = b.add(args[5], word((lookup * _REGISTERS + register) * lanes))
                shifted = b.lshr(x, kind([lookup * bits] * lanes))
                b.store(shifted, _at(context, b, room, args[4], offset, kind), align=1)

    return types.none(spikes, types.int64, corners, types.int64, room, types.int64), lower


@intrinsic
def _looked_up(typing: Any, tables: Any, at: Any, indices: Any) -> Any:
    """For each lane, its entry of the table that starts here."""
    lanes = indices.lanes // _REGISTERS

    def lower(context: Any, b: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(args[2].type.element, lanes)
        table = b.load(_at(context, b, tables, args[0], args[1], kind), align=1)
        name = "llvm.x86.avx512.permvar." + ("hi.512" if lanes == 32 else "sf.512")
        whole, found = ir.VectorType(ir.IntType(tables.dtype.bitwidth), lanes), []
        for first in range(0, indices.lanes, lanes):
            part = shuffle(b, args[2], args[2], list(range(first, first + lanes)))
            found.append(call(b, name, kind, [table, b.bitcast(part, whole)]))
        return _joined(b, found)

    return indices(tables, types.int64, indices), lower


@intrinsic
def _multiply_add(typing: Any, x: Any, factor: Any, y: Any) -> Any:
    def lower(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return call(b, f"llvm.fma.v{x.lanes}f32", args[0].type, list(args))

    return Vector(types.float32, x.lanes)(x, factor, y), lower


@intrinsic
def _turn(typing: Any, room: Any, first: Any) -> Any:
    """Transpose the sums [channels, TILE] of the unit that starts at `first`."""
    lanes, size = 8 * _REGISTER // room.dtype.bitwidth, _REGISTERS * 8 * _REGISTER

    def lower(context: Any, b: Any, signature: Any, args: Any) -> None:
        word, element = ir.IntType(64), context.get_value_type(room.dtype)
        pairs = np.arange(2 * lanes).reshape(2, -1, 2, TILE // 2).transpose(2, 1, 3, 0)

        def of(channel: int) -> Any:
            offset = b.add(args[1], word(channel * size // room.dtype.bitwidth))
            return b.load(_at(context, b, room, args[0], offset, ir.VectorType(element, TILE)))

        for start in range(0, LANES, lanes):
            rows = [
                _joined(b, [of(c) for c in range(start + j, start + lanes, 8)]) for j in range(8)
            ]
            for _ in range(3):
                rows = [
                    shuffle(b, rows[j], rows[j + 4], half.ravel().tolist())
                    for j in range(4)
                    for half in pairs
                ]
            for slot, row in enumerate(rows):
                offset = word(_PARTIAL + slot * LANES + start)
                b.store(row, _at(context, b, room, args[0], offset, row.type), align=1)

    return types.none(room, types.int64), lower


_WHOLE, _REAL = _REGISTERS * 32, _REGISTERS * 16
_four = by_type(lambda room, at: load(room, at, _WHOLE), lambda room, at: load(room, at, _REAL))
_nothing = by_type(lambda room: zeros(room, _WHOLE), lambda room: zeros(room, _REAL))
_term = by_type(
    lambda tables, at, low, high, one: _looked_up(tables, at, low),
    lambda tables, at, low, high, one: _multiply_add(
        _looked_up(tables, at, low), one, _looked_up(tables, at + _CHANNELS * 16, high)
    ),
)


@inlined
def _add_lookups(
    tables: np.ndarray, at: int, count: int, room: np.ndarray, sums: int, adds: bool, one: Vec
) -> None:
    """Sum so many lookups for four channels."""
    lanes = 16 if is_real(tables) else 32
    wide, step = _REGISTERS * lanes, 2 if is_real(tables) else 1
    a = b = c = d = _nothing(room)
    if adds:
        a, b = _four(room, sums), _four(room, sums + wide)
        c, d = _four(room, sums + 2 * wide), _four(room, sums + 3 * wide)
    for index in range(_TURNED, _TURNED + count * wide, step * wide):
        low, high = _four(room, index), _four(room, index + (step - 1) * wide)
        a += _term(tables, at, low, high, one)
        b += _term(tables, at + lanes, low, high, one)
        c += _term(tables, at + 2 * lanes, low, high, one)
        d += _term(tables, at + 3 * lanes, low, high, one)
        at += step * _CHANNELS * lanes
    store(room, sums, a)
    store(room, sums + wide, b)
    store(room, sums + 2 * wide, c)
    store(room, sums + 3 * wide, d)


@inlined
def _find_corners(
    fields: np.ndarray, neurons: NeuronLanes, scratch: Scratch, first: int, count: int
) -> None:
    """Put the start of each unit's window in `scratch.events`. The last unit fills the rest."""
    place, unit = divmod(first, neurons.units)
    y, x = divmod(unit, neurons.columns)
    for index in range(SHUFFLED_UNITS):
        corner = place * TILE * scratch.codes.shape[2] + fields[3] + (y * fields[5] + x) * fields[4]
        scratch.events[index // TILE, index % TILE] = corner
        x += index + 1 < count
        if x == neurons.columns:
            x, y = 0, y + 1
            if y * neurons.columns == neurons.units:
                y, place = 0, place + 1


@inlined
def gather_shuffled(
    shuffles: Shuffles,
    neurons: NeuronLanes,
    scratch: Scratch,
    own: tuple[int, int],
    first: int,
    count: int,
) -> None:
    """Do as `gather` does for these segments. `scratch.codes` holds the inputs, only lined up."""
    if not HAS_SHUFFLES:
        return
    tables, room, one = shuffles.tables, scratch.shuffled, zeros(np.float32, _REAL) + shuffles.one
    lanes, lookups = (16, 8) if is_real(tables) else (32, 3)
    wide, together = _REGISTERS * lanes, _REGISTERS * lanes // TILE
    for segment in range(own[0], own[1]):
        fields = shuffles.segments[segment]
        first_word, words, channels = fields[0], fields[1], fields[2]
        _find_corners(fields, neurons, scratch, first, count)
        passes = -(-words * lookups // _LOOKUPS)
        for turn in range(passes):
            start, stop = words * turn // passes, words * (turn + 1) // passes
            for unit in range(0, count, together):
                for word in range(start, stop):
                    offset = peek(shuffles.words, first_word + word)
                    at = _TURNED + (word - start) * lookups * wide
                    _make_indices(scratch.codes, offset, scratch.events, unit, room, at)
                for channel in range(0, LANES, _CHANNELS):
                    at = (first_word * LANES + channel * words + start * _CHANNELS) * lookups
                    terms = (stop - start) * lookups * (channel < channels)
                    sums = unit * TILE * LANES + channel * wide
                    _add_lookups(tables, at * lanes, terms, room, sums, turn > 0, one)
        for unit in range(count):
            _turn(room, (unit // together * together * LANES + unit % together) * TILE)
            for slot in range(TILE):
                total = load(room, _PARTIAL + slot * LANES, LANES)
                deliver(total, scratch, (unit * TILE + slot) * LANES, segment - own[0])
