"""Synapses that read values of which few are zero: a product of matrices, in registers.

Integers are multiplied in 16 bits, two terms at once, and floats in 64 bits. Either way the sums
are those of `weigh_values`, bit for bit.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from neurosar.engine.lanes import aligned_zeros
from neurosar.engine.neuron_kernels import by_type, shifted_right
from neurosar.engine.simd import LANES, Vector, call, convert, load, peek, shuffle, store, zeros
from neurosar.support.jit import inlined, kernel

_WHOLE_LANES, _REAL_LANES = LANES // 2, LANES // 4
"""The outputs of a strip: as many sums as two registers hold."""
_UNITS = 64
"""So many units take each strip in turn, while their input is in the cache."""


class Strips(NamedTuple):
    """The terms of a few outputs at a time, without those whose weights are all zero."""

    bounds: np.ndarray
    """The first term of each strip, and the end of the last."""
    offsets: np.ndarray
    """Where each term's input lies, from the corner of the window."""
    weights: np.ndarray
    """[terms, outputs of a strip, inputs of a term]."""
    shift: int


def strips_of(weight: np.ndarray, row_pitch: int, shift: int) -> Strips:
    """Lay out weights [outputs, kernel rows, inputs that follow each other]."""
    lanes, inputs, dtype = (
        (_REAL_LANES, 1, np.float64) if weight.dtype.kind == "f" else (_WHOLE_LANES, 2, np.int16)
    )
    weight = np.pad(weight, [(0, -len(weight) % lanes), (0, 0), (0, -weight.shape[2] % inputs)])
    terms = weight.reshape(len(weight) // lanes, lanes, weight.shape[1], -1, inputs)
    terms = terms.transpose(0, 2, 3, 1, 4)
    strip, row, place = np.nonzero(terms.any((3, 4)))
    weights = aligned_zeros((len(strip), lanes, inputs), dtype)
    weights[...] = terms[strip, row, place]
    bounds = np.searchsorted(strip, np.arange(len(terms) + 1))
    return Strips(bounds, row * row_pitch + place * inputs, weights, shift)


@intrinsic
def _add_products(typing: Any, total: Any, weights: Any, inputs: Any) -> Any:
    """Each lane gains its weights times these one or two inputs."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = total.lanes
        if total.dtype == types.float64:  # a product of two float32 is exact, fused or not
            spread = shuffle(builder, args[2], args[2], [0] * lanes)
            name = f"llvm.fmuladd.v{lanes}f64"
            return call(builder, name, args[0].type, [args[1], spread, args[0]])
        # LLVM knows this pattern as one instruction, where there is one.
        pair = builder.bitcast(args[2], ir.VectorType(ir.IntType(32), 1))
        spread = builder.bitcast(shuffle(builder, pair, pair, [0] * lanes), args[1].type)
        wide = ir.VectorType(ir.IntType(32), 2 * lanes)
        both = builder.mul(builder.sext(args[1], wide), builder.sext(spread, wide))
        even, odd = (shuffle(builder, both, both, [*range(i, 2 * lanes, 2)]) for i in (0, 1))
        return builder.add(args[0], builder.add(even, odd))

    return Vector(total.dtype, total.lanes)(total, weights, inputs), lower


_nothing = by_type(
    lambda _: zeros(np.int32, _WHOLE_LANES), lambda _: zeros(np.float64, _REAL_LANES)
)
_weights = by_type(
    lambda weights, term: load(weights, term * LANES, LANES),
    lambda weights, term: load(weights, term * _REAL_LANES, _REAL_LANES),
)
_inputs = by_type(lambda maps, at: load(maps, at, 2), lambda maps, at: load(maps, at, 1))


@inlined
def _four_units(
    maps: np.ndarray, strips: Strips, strip: int, places: np.ndarray, first: int, sums: np.ndarray
) -> None:
    a = b = c = d = _nothing(maps)
    at = places[first, 0], places[first + 1, 0], places[first + 2, 0], places[first + 3, 0]
    for term in range(peek(strips.bounds, strip), peek(strips.bounds, strip + 1)):
        weights, offset = _weights(strips.weights, term), peek(strips.offsets, term)
        a = _add_products(a, weights, _inputs(maps, at[0] + offset))
        b = _add_products(b, weights, _inputs(maps, at[1] + offset))
        c = _add_products(c, weights, _inputs(maps, at[2] + offset))
        d = _add_products(d, weights, _inputs(maps, at[3] + offset))
    lane = strip * strips.weights.shape[1]
    store(sums, places[first, 1] + lane, convert(shifted_right(a, strips.shift), sums))
    store(sums, places[first + 1, 1] + lane, convert(shifted_right(b, strips.shift), sums))
    store(sums, places[first + 2, 1] + lane, convert(shifted_right(c, strips.shift), sums))
    store(sums, places[first + 3, 1] + lane, convert(shifted_right(d, strips.shift), sums))


@kernel
def multiply(
    maps: np.ndarray,
    strips: Strips,
    corners: np.ndarray,
    places: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sums [n, lanes] of maps [n, elements], which hold their margins and have channels last.

    `corners` has the start of each unit's window.
    """
    unit_width = sums.shape[1] // corners.size
    row = unit = 0
    while row < len(sums):
        count = 0
        while count < _UNITS and row < len(sums):
            places[count, 0] = row * maps.shape[1] + peek(corners, unit)
            places[count, 1] = row * sums.shape[1] + unit * unit_width
            count, unit = count + 1, unit + 1
            if unit == corners.size:
                row, unit = row + 1, 0
        for spare in range(count, count + 3):  # the last unit fills its four
            places[spare, 0], places[spare, 1] = places[count - 1, 0], places[count - 1, 1]
        for strip in range(len(strips.bounds) - 1):
            for first in range(0, count, 4):
                _four_units(maps, strips, strip, places, np.uint32(first), sums)


def working_places() -> np.ndarray:
    """The working memory of `multiply`."""
    return np.empty((_UNITS + 3, 2), np.int64)
