"""Input that is nearly all zeros, as events are, held without its zeros."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurosar.support.tensors import from_torch


@dataclass(frozen=True, eq=False)
class SparseSteps:
    """It stands for an array [steps, samples, ...], which `numpy.asarray` makes of it.

    It is sliced as that array is, along its steps and its samples.
    """

    shape: tuple[int, ...]
    bounds: np.ndarray
    """int64 [samples, steps + 1]. Step t of sample s has the entries from [s, t] to [s, t + 1]."""
    places: np.ndarray
    """int32: each entry's index in the flattened input. They rise within a step."""
    values: np.ndarray | None = None
    """float32: each entry's value, which is never 0. None if all are 1."""

    @classmethod
    def of(cls, given: Any) -> "SparseSteps":
        """Take an array or a sparse tensor [steps, samples, ...]."""
        entries = Entries.of(given).swapaxes(0, 1)
        samples, steps, *shape = entries.shape
        size = math.prod(shape)
        bounds = np.searchsorted(
            entries.flat, size * (steps * np.c_[:samples] + np.r_[: steps + 1])
        )
        values = None if (entries.values == 1).all() else entries.values.astype(np.float32)
        return cls((steps, samples, *shape), bounds, (entries.flat % size).astype(np.int32), values)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: slice | tuple[slice, slice | np.ndarray]) -> "SparseSteps":
        steps, samples = key if isinstance(key, tuple) else (key, slice(None))
        first, last, stride = steps.indices(len(self))
        assert stride == 1
        bounds = self.bounds[samples, first : max(first, last) + 1]
        shape = bounds.shape[1] - 1, len(bounds), *self.shape[2:]
        return SparseSteps(shape, bounds, self.places, self.values)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        dense = np.zeros(
            (*self.shape[:2], math.prod(self.shape[2:])),
            dtype or (np.uint8 if self.values is None else np.float32),
        )
        for sample, bounds in enumerate(self.bounds):
            mine = slice(bounds[0], bounds[-1])
            steps = np.repeat(np.arange(len(self)), np.diff(bounds))
            dense[steps, sample, self.places[mine]] = (
                1 if self.values is None else self.values[mine]
            )
        return dense.reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Entries:
    """An array of any shape, as the entries that are not zero."""

    shape: tuple[int, ...]
    flat: np.ndarray
    """int64: each entry's index in the flattened array, in rising order."""
    values: np.ndarray

    @classmethod
    def of(cls, given: Any) -> "Entries":
        """Take an array, a sparse tensor of torch in any layout, or a sparse array of SciPy."""
        if isinstance(given, Entries):
            return given
        if isinstance(given, np.ndarray):
            flat = np.flatnonzero(given != 0)
            return cls(given.shape, flat, given.reshape(-1)[flat])
        if hasattr(given, "tocoo"):
            given = given.tocoo(copy=True)
            given.sum_duplicates()
            index, values = getattr(given, "coords", None) or (given.row, given.col), given.data
        else:
            given = given.detach().to_sparse_coo().coalesce()
            index, values = tuple(from_torch(given.indices())), from_torch(given.values())
        shape = tuple(given.shape)
        block = math.prod(values.shape[1:])  # the last axes of a tensor may be dense
        flat = np.ravel_multi_index(index, shape[: len(index)])[:, None] * block + np.arange(block)
        kept = np.flatnonzero(values.reshape(-1) != 0)
        kept = kept[np.argsort(flat.reshape(-1)[kept], kind="stable")]
        return cls(shape, flat.reshape(-1)[kept], values.reshape(-1)[kept])

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "Entries":
        first, last, _ = rows.indices(len(self))
        size = math.prod(self.shape[1:])
        mine = slice(*np.searchsorted(self.flat, [first * size, last * size]))
        shape = last - first, *self.shape[1:]
        return Entries(shape, self.flat[mine] - first * size, self.values[mine])

    def __iter__(self) -> Iterator["Entries"]:
        return (replace(self[row : row + 1], shape=self.shape[1:]) for row in range(len(self)))

    def swapaxes(self, first: int, second: int) -> "Entries":
        axes = [{first: second, second: first}.get(axis, axis) for axis in range(self.ndim)]
        index, shape = np.unravel_index(self.flat, self.shape), tuple(self.shape[x] for x in axes)
        order = np.argsort(flat := np.ravel_multi_index([index[x] for x in axes], shape))
        return Entries(shape, flat[order], self.values[order])

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        dense = np.zeros(self.shape, dtype or self.dtype)
        dense.reshape(-1)[self.flat] = self.values
        return dense


def is_sparse(given: object) -> bool:
    layout = str(getattr(given, "layout", ""))
    return isinstance(given, Entries) or hasattr(given, "tocoo") or "torch.sparse" in layout
