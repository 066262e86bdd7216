"""Samples of any lengths that were read once, kept compactly in memory or in a temporary file."""

import math
import tempfile
import weakref
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from neurosar.data.sparse import Entries, SparseSteps
from neurosar.errors import NeurosarError

MAX_KEPT_BYTES = 64 << 30
IN_MEMORY_BYTES = 128 << 20
_SPARSE_BELOW = 1 / 8
"""Samples lose their zeros if no more than this share of the first one is anything else."""

Sample = np.ndarray | Entries


class Spool:
    """A flat array that grows at its end, and moves to a temporary file once it is large."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype, self.size = np.dtype(dtype), 0
        self._memory = bytearray()
        self._file: IO[bytes] | None = None

    def add(self, part: np.ndarray) -> None:
        raw = np.ascontiguousarray(part, self.dtype).reshape(-1).view(np.uint8).data
        self.size += part.size
        if (size := self.size * self.dtype.itemsize) <= IN_MEMORY_BYTES:
            self._memory += raw
            return
        if size > MAX_KEPT_BYTES:
            raise NeurosarError(
                f"The data takes more than the limit of {MAX_KEPT_BYTES >> 30} GiB. Use fewer "
                "samples (limit), or a neurosar.Stream if it has no end."
            )
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.writelines([self._memory, raw])
            self._file.flush()
        except OSError as error:
            raise NeurosarError(
                f"The data cannot be kept in {tempfile.gettempdir()} ({error}). Set TMPDIR to a "
                "folder with more room, or use fewer samples (limit)."
            ) from error
        self._memory = bytearray()

    def whole(self) -> np.ndarray:
        if self._file is None:
            return np.frombuffer(self._memory, self.dtype)
        return np.asarray(np.memmap(self._file, self.dtype, "r+"))


@dataclass(frozen=True, eq=False)
class Kept:
    """It stands for an array [samples, steps, ...] in which zeros follow each sample's end."""

    step_shape: tuple[int, ...]
    dtype: np.dtype
    starts: np.ndarray
    """Where each sample begins, among the steps of all samples end to end."""
    lengths: np.ndarray
    values: np.ndarray | None
    """Those steps, flattened. With `bounds`, the members are those of `SparseSteps`."""
    bounds: np.ndarray | None = None
    places: np.ndarray | None = None
    padded_to: int | None = None
    """The steps that every sample counts as having, if the user has set them."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.padded_to or int(self.lengths.max()), *self.step_shape

    @property
    def unequal_lengths(self) -> np.ndarray | None:
        return self.lengths if np.ptp(self.lengths) and not self.padded_to else None

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        numbers = np.arange(len(self))[rows]
        found = np.asarray(self.pick(np.ravel(numbers), self.shape[1]), self.dtype)
        return found.swapaxes(0, 1).reshape(*np.shape(numbers), *self.shape[1:])

    def with_steps(self, steps: int) -> "Kept":
        return replace(self, lengths=np.minimum(self.lengths, steps), padded_to=steps)

    def pick(self, rows: np.ndarray, steps: int) -> np.ndarray | SparseSteps:
        """Give these samples as [steps, samples, ...], cut or padded to so many steps."""
        shape = steps, len(rows), *self.step_shape
        starts, lengths = self.starts[rows], np.minimum(self.lengths[rows], steps)
        if self.bounds is None:
            assert self.values is not None
            every, found = self.values.reshape(-1, *self.step_shape), np.zeros(shape, self.dtype)
            for row, (start, length) in enumerate(zip(starts, lengths, strict=True)):
                found[:length, row] = every[start : start + length]
            return found
        assert self.places is not None
        bounds = self.bounds[starts[:, None] + np.minimum(np.arange(steps + 1), lengths[:, None])]
        # A batch has only its own entries, as it may be sent to another machine.
        spans = [slice(first, last) for first, last in bounds[:, [0, -1]].tolist()]
        counts = bounds[:, -1] - bounds[:, 0]
        bounds += (np.cumsum(counts) - bounds[:, -1])[:, None]

        def own(entries: np.ndarray) -> np.ndarray:
            parts = [entries[span] for span in spans]
            return parts[0] if len(parts) == 1 else np.concatenate([entries[:0], *parts])

        values = None if self.values is None else own(self.values)
        return SparseSteps(shape, bounds, own(self.places), values)


class Keeper:
    """It takes the samples of one input, one after another."""

    def __init__(self, step_shape: tuple[int, ...], dtype: DTypeLike, is_sparse: bool) -> None:
        self.step_shape, self.dtype, self.is_sparse = step_shape, np.dtype(dtype), is_sparse
        self._lengths: list[int] = []
        self._values = Spool(np.float32 if is_sparse else dtype)
        self._bounds, self._places = Spool(np.int64), Spool(np.int32)
        self._bounds.add(np.zeros(1))

    @classmethod
    def like(cls, first: Sample) -> "Keeper":
        is_sparse = isinstance(first, Entries) or (
            first.ndim > 1 and np.count_nonzero(first) <= _SPARSE_BELOW * first.size
        )
        return cls(first.shape[1:], first.dtype, bool(is_sparse))

    def add(self, sample: Sample) -> None:
        which = f"Sample {len(self._lengths)}"
        if sample.shape[1:] != self.step_shape:
            raise NeurosarError(
                f"{which} has shape {list(sample.shape)}, but those before it are "
                f"{['any', *self.step_shape]}. Samples may differ only in their steps, which come "
                "first.".replace("'", "")
            )
        if not len(sample):
            raise NeurosarError(f"{which} is empty: it has no steps. Leave it out.")
        if not np.can_cast(sample.dtype, self.dtype):
            self._widen(np.result_type(sample.dtype, self.dtype))
        if self.is_sparse:
            entries, size = Entries.of(sample), math.prod(self.step_shape)
            ends = np.searchsorted(entries.flat, size * np.arange(1, len(sample) + 1))
            self.add_entries(ends, entries.flat % size, entries.values)
        else:
            self._lengths.append(len(sample))
            self._values.add(np.asarray(sample))

    def add_entries(self, ends: np.ndarray, places: np.ndarray, values: np.ndarray | None) -> None:
        """Add a sample whose step t has the entries before `ends[t]`. No values mean all ones."""
        self._lengths.append(len(ends))
        self._bounds.add(ends + self._places.size)
        if values is not None and (self._values.size or (values != 1).any()):
            self._values.add(np.ones(self._places.size - self._values.size, np.float32))
            self._values.add(values)
        self._places.add(places)

    def kept(self) -> Kept:
        lengths, values = np.array(self._lengths, np.int64), self._values.whole()
        common = self.step_shape, self.dtype, np.cumsum(lengths) - lengths, lengths
        if not self.is_sparse:
            return Kept(*common, values)
        bounds, places = self._bounds.whole(), self._places.whole()
        return Kept(*common, values if len(values) else None, bounds, places)

    def _widen(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        if not self.is_sparse:
            before, self._values = self._values.whole(), Spool(dtype)
            self._values.add(before)
