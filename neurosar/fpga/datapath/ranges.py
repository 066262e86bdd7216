"""Chooses the range of a map's words, so that rounding and saturating together err least."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurosar.support.jit import kernel

_BINS = 1 << 16
_UNSEEN = {1: 1, 1.25: 0.2, 1.5: 0.2**2, 2: 0.2**4}
"""How often each value is taken to occur so many times as large. Tuned on two pretrained CNNs."""


class Spread(NamedTuple):
    """Values in rising order, and how often each occurs."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def joined(cls, spreads: Sequence["Spread"]) -> "Spread":
        """Makes one of several, which need not be in order. It always holds 0."""
        values, counts = (np.concatenate([*each, [0]]) for each in zip(*spreads, strict=True))
        values, places = np.unique(values, return_inverse=True)
        return cls(values, np.bincount(places, counts))

    def with_unseen(self) -> "Spread":
        """Adds what other images may bring: the same values, rarer and larger."""
        return Spread.joined(
            [Spread(self.values * by, self.counts * share) for by, share in _UNSEEN.items()]
        )


class Histogram:
    """Counts float32 values by their upper 16 bits, so that each bin is under 1% wide."""

    def __init__(self) -> None:
        self._counts, self.low, self.high = np.zeros(_BINS, np.int64), np.inf, -np.inf

    def add(self, values: np.ndarray) -> None:
        self.low, self.high = np.min([self.low, values.min()]), np.max([self.high, values.max()])
        _count(values.astype(np.float32, copy=False).ravel("K").view(np.uint32), self._counts)

    def spread(self) -> Spread:
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        values = (bins << 16 | (bins & 0x7FFF > 0) * np.uint32(1 << 15)).view(np.float32)
        values = values.astype(np.float64)
        values[[values.argmin(), values.argmax()]] = self.low, self.high
        return Spread.joined([Spread(values, self._counts[bins])])


@kernel
def _count(patterns: np.ndarray, counts: np.ndarray) -> None:
    for pattern in patterns:
        counts[pattern >> 16] += 1


def best_ends(spread: Spread, results: np.ndarray, bits: int) -> tuple[float, float]:
    """Returns the least and the most value to hold, for the least squared error in `results`.

    Those are what becomes of the values: the values themselves, or an activation of them.
    """
    values, counts = spread
    if len(values) < 2:
        return 0, 0
    noise = (
        (counts * np.gradient(results, values) ** 2)[values != 0].sum() / 12 / (2**bits - 1) ** 2
    )
    zero = int(np.searchsorted(values, 0))
    below = _saturation_errors(results[: zero + 1], counts[: zero + 1])
    above = _saturation_errors(results[zero:][::-1], counts[zero:][::-1])
    lows, highs = values[: zero + 1], values[zero:][::-1]
    low, high = lows[0], highs[0]
    for _ in range(3):
        low = lows[np.argmin(below + noise * (high - lows) ** 2)]
        high = highs[np.argmin(above + noise * (highs - low) ** 2)]
    return float(low), float(high)


def _saturation_errors(results: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns, for each result, the squared error of giving it in place of all before it."""
    results = results - results[0]
    number, total, squares = (np.cumsum(counts * results**power) for power in range(3))
    return squares - 2 * results * total + results**2 * number
