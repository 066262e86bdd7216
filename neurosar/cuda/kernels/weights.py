"""Weights as digits of int8, which the tensor cores multiply exactly."""

from typing import NamedTuple

import numpy as np

_ROUNDING = 2.0**-24
_FLOAT_DIGITS = range(1, 7)


class Digits(NamedTuple):
    """Rows of weights, as `unit` times whole numbers in base 256."""

    planes: np.ndarray
    """int8 [digits, rows, terms], with the highest digit first."""
    unit: np.ndarray
    """One whole number for integer weights, and a power of two for each row of floats."""


def as_digits(rows: np.ndarray) -> Digits | None:
    """Integers are exact. Floats err by no more than float32 rounds a row's median weight.

    It gives None for floats whose sizes lie too far apart for that.
    """
    if rows.dtype.kind != "f":
        bits = int(np.bitwise_or.reduce(rows, axis=None))
        unit = bits & -bits or 1  # a chip's weights are often all even
        return Digits(_planes(rows.astype(np.int64) // unit), np.array(unit))
    if not np.isfinite(rows).all():
        return None
    sizes = np.sort(np.abs(rows), axis=1)
    middle = sizes[np.arange(len(rows)), -1 - np.count_nonzero(rows, axis=1) // 2]
    highest = np.frexp(sizes[:, -1])[1]
    for count in _FLOAT_DIGITS:
        unit = np.ldexp(1.0, highest + 2 - 8 * count)
        whole = np.rint(rows / unit[:, None])
        if (np.abs(whole * unit[:, None] - rows).max(1) <= middle * _ROUNDING).all():
            return Digits(_planes(whole.astype(np.int64)), unit)
    return None


def _planes(whole: np.ndarray) -> np.ndarray:
    planes: list[np.ndarray] = []
    while not planes or whole.any():
        planes.insert(0, whole.astype(np.int8))
        whole = (whole - planes[0]) >> 8
    return np.stack(planes)
