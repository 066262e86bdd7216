"""Input that comes as `SparseSteps`. It is read entry by entry, and its zeros cost nothing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from neurosar.data.sparse import SparseSteps
from neurosar.engine.batch import LateValues
from neurosar.engine.slots import TILE, Slots
from neurosar.network.nodes import Input, Shape
from neurosar.runs.provenance import as_hashed
from neurosar.support.jit import kernel

_HASHED_BYTES = 1 << 19
_ONES = np.zeros(0, np.float32)
"""No values, which stands for ones."""


class Entries(NamedTuple):
    rows: np.ndarray
    places: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, given: SparseSteps, rows: np.ndarray) -> "Entries":
        """`rows` has the number that each [step, sample] is to get. They come in its order."""
        parts = [slice(bounds[0], bounds[-1]) for bounds in given.bounds]
        places = np.concatenate([given.places[part] for part in parts], dtype=np.int64)
        values = (
            np.ones(len(places), np.float32)
            if given.values is None
            else np.concatenate([given.values[part] for part in parts])
        )
        found = cls(np.repeat(rows.T.ravel(), np.diff(given.bounds).ravel()), places, values)
        if (np.diff(rows.T.ravel()) < 0).any():  # samples lie side by side
            order = np.argsort(found.rows, kind="stable")
            return cls(*(each[order] for each in found))
        return found

    def only(self, wanted: np.ndarray) -> "Entries":
        return self if wanted.all() else Entries(*(each[wanted] for each in self))


class SparseValues(LateValues):
    """Values with a row for each slot."""

    def __init__(self, entries: Entries, slots: Slots, shape: Shape) -> None:
        self.entries, self.shape = entries, (len(slots.step), *shape)

    def routed(self, index: np.ndarray, slots: Slots) -> "SparseValues | None":
        """The values behind a route, unless it repeats an element."""
        target = np.full(math.prod(self.shape[1:]), -1)
        target[index.ravel()] = np.arange(index.size)
        if np.count_nonzero(target >= 0) < index.size:
            return None
        moved = self.entries._replace(places=target[self.entries.places])
        return SparseValues(moved.only(moved.places >= 0), slots, index.shape)

    def _made(self) -> np.ndarray:
        rows = np.zeros(self.shape, self.entries.values.dtype)
        rows.reshape(len(rows), -1)[self.entries.rows, self.entries.places] = self.entries.values
        return rows


@kernel
def set_bits(trains: np.ndarray, start: int, slots: np.ndarray, places: np.ndarray) -> None:
    for entry in range(len(slots)):
        trains[slots[entry] // TILE, start + places[entry]] |= 1 << slots[entry] % TILE


@dataclass(frozen=True, eq=False)
class Hashed:
    """It stands for `as_hashed(node, given)`, which may be too large to exist all at once.

    Iterating gives the same bytes in short stretches, each of which is valid until the next.
    """

    node: Input
    given: np.ndarray | SparseSteps

    def __getitem__(self, samples: slice) -> "Hashed":
        return replace(self, given=self.given[:, samples])

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return as_hashed(self.node, np.asarray(self.given))

    def __iter__(self) -> Iterator[np.ndarray]:
        node, given, (steps, samples) = self.node, self.given, self.given.shape[:2]
        width, dtype = (-(-node.size // 8), "u1") if node.spiking else (node.size, "<f4")
        size = min(steps, max(1, _HASHED_BYTES // (width * np.dtype(dtype).itemsize)))
        stretch = np.zeros((size, width), dtype)
        for sample in range(samples):
            if not isinstance(given, SparseSteps):
                for first in range(0, steps, size):
                    yield as_hashed(node, given[first : first + size, sample : sample + 1])
                continue
            bounds = np.ascontiguousarray(given.bounds[sample], np.int64)
            entries = (
                np.asarray(given.places),
                _ONES if given.values is None else np.asarray(given.values),
            )
            for first in range(0, steps, size):
                mine = bounds[first : first + size + 1]
                _mark(stretch, mine, *entries, node.spiking, True)
                yield stretch[: len(mine) - 1]
                _mark(stretch, mine, *entries, node.spiking, False)


@kernel
def _mark(
    rows: np.ndarray,
    bounds: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    as_bits: bool,
    is_set: bool,
) -> None:
    """Put some steps' entries into rows of zeros, or take them out again."""
    for step in range(len(bounds) - 1):
        for entry in range(bounds[step], bounds[step + 1]):
            place = places[entry] >> 3 if as_bits else places[entry]
            if not is_set:
                rows[step, place] = 0
            elif as_bits:
                rows[step, place] += 1 << (places[entry] & 7)
            else:
                rows[step, place] = values[entry] if len(values) else 1
