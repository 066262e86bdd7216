"""Input that is nearly all zeros, as events are, held without its zeros."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class SparseSteps:
    """It stands for an array [steps, samples, ...], which `numpy.asarray` makes of it.

    It is sliced as that array is, along its steps and its samples.
    """

    shape: tuple[int, ...]
    bounds: np.ndarray
    """int64 [samples, steps + 1]. Step t of sample s has the entries from [s, t] to [s, t + 1]."""
    places: np.ndarray
    """int32: each entry's index in the flattened input. None occurs twice in a step."""
    values: np.ndarray | None = None
    """float32: each entry's value, which is never 0. None if all are 1."""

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
