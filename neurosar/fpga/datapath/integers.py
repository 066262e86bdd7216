"""Fixed-point arithmetic. An integer i with the exponent e stands for i 2^e."""

import math
from collections import Counter

import numpy as np

from neurosar.fpga.axes import ceil_div

_EXACT_BITS = 53
"""float64 holds every integer up to 2^53."""
_CACHED_WORDS = 1 << 17
_CONVERTED_WORDS = 1 << 22
_SMALLEST_PEAK = 2.0**-60


def largest(bits: int) -> int:
    return (1 << bits - 1) - 1


def peak(x: np.ndarray) -> float:
    return max(float(x.max()), -float(x.min()))


def exponent_for(value: float, bits: int) -> int:
    """Returns the smallest exponent at which a word of `bits` holds plus and minus `value`."""
    return math.ceil(math.log2(max(value, _SMALLEST_PEAK) / largest(bits)))


def word_type(bits: int) -> type[np.signedinteger]:
    return np.int8 if bits <= 8 else np.int16 if bits <= 16 else np.int32


def constants(values: np.ndarray, exponent: int, bits: int) -> np.ndarray:
    """Rounds values to the nearest integers, at an exponent that is known to hold them."""
    return np.rint(np.ldexp(values, -exponent)).astype(word_type(bits), order="C")


def aligned(values: np.ndarray, bits: int, exponent: int) -> np.ndarray:
    """Rounds constants to `bits`, and shifts them left to meet a sum with this exponent."""
    own = max(exponent_for(peak(values), bits), exponent)
    return constants(values.astype(np.float64), own, bits).astype(np.int64) << own - exponent


def round_floats(x: np.ndarray, shift: int) -> np.ndarray:
    """Does what `shift_right` does, to integers that are held in float64."""
    rounded = x * 2.0**-shift
    rounded += 0.5
    return np.floor(rounded, out=rounded)


def shift_right(x: np.ndarray, shift: int | np.ndarray) -> np.ndarray:
    """Shifts int64 values, to the left if `shift` is negative. Halves are rounded upwards."""
    left, right = np.clip(-shift, 0, 48), np.clip(shift, 0, 62)
    if left.any():
        # What is clipped here saturates in any word afterwards.
        x = x.clip(-1 << 61 - left, 1 << 61 - left) << left
    if right.any():
        x = x + (1 << right >> 1)
        x >>= right
    return x


class Overflows(Counter[str]):
    """Counts the values that did not fit their word, by place. Places without any are left out."""

    def note(self, place: str, count: int | np.integer) -> None:
        if count:
            self[place] += int(count)

    def saturate(self, x: np.ndarray, bits: int, place: str) -> np.ndarray:
        return self.clip(x, ~largest(bits), largest(bits), place)

    def clip(self, x: np.ndarray, low: int, high: int, place: str) -> np.ndarray:
        if x.max() <= high and x.min() >= low:
            return x
        clipped = x.clip(low, high)
        self.note(place, np.count_nonzero(clipped != x))
        return clipped

    def accumulated(self, sums: np.ndarray, bits: int) -> np.ndarray:
        """Wraps sums as an accumulator does, so that only a final sum has to fit."""
        high = largest(bits)
        if sums.max() <= high and sums.min() >= ~high:
            return sums
        wrapped = sums << 64 - bits >> 64 - bits
        self.note("accumulator", np.count_nonzero(wrapped != sums))
        return wrapped


def exact_product(x: np.ndarray, weights: np.ndarray, x_bits: int, weight_bits: int) -> np.ndarray:
    """Computes x @ weights exactly for stacks of integer matrices, as float64 or else int64.

    BLAS multiplies in float64, which is exact in any order while no sum can pass 2^53. An x that is
    too wide for that is taken in two halves.
    """
    terms = x.shape[-1]
    if terms << x_bits + weight_bits - 2 > 1 << _EXACT_BITS:
        x, low = x.astype(np.int64), x_bits // 2
        upper = exact_product(x >> low, weights, x_bits - low, weight_bits)
        lower = exact_product(x & (1 << low) - 1, weights, low + 1, weight_bits)
        return (upper.astype(np.int64) << low) + lower.astype(np.int64)
    return float_product(x.astype(np.float64, copy=False), weights)


def float_product(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Computes x @ weights in the floats of x. Weights become floats only a piece at a time."""
    sums = np.empty((*x.shape[:-1], weights.shape[-1]), x.dtype)
    stack = max(_CACHED_WORDS // max(weights[0].size, x[0].size), 1)
    width = ceil_div(weights.shape[-1], ceil_div(weights[0].size, _CONVERTED_WORDS))
    for first in range(0, len(x), stack):
        for left in range(0, weights.shape[-1], width):
            piece = np.s_[first : first + stack, ..., left : left + width]
            np.matmul(x[first : first + stack], weights[piece].astype(x.dtype), out=sums[piece])
    return sums
