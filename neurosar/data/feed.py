"""Input that has been checked against a network, and that is read one batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neurosar.network.readout import Readout

Batch = Sequence[np.ndarray]
"""One array [steps, batch, *shape] per input of the network.

A first axis of 1 stands for the same input at every step.
"""


@dataclass(frozen=True)
class Feed:
    samples: int
    steps: int
    read: Callable[[int], Iterator[Batch]]
    """It takes a batch size and gives the batches, before `encode`. Each call starts afresh."""
    encode: Callable[..., Batch] = field(default=lambda batch, first, draw=None: batch)
    """It takes a batch, the number of its first sample in the whole data, and perhaps a function
    `draw` to use in place of `draw_spikes`."""
    start: int = 0
    """In a shard, this is the number that its first sample has in the whole data."""
    labels: np.ndarray | None = None
    """They have the form of the readout's answers, with the samples first. Those for each step of
    samples of unequal lengths lie end to end, as [steps of all, ...]."""
    readout: Readout = field(default_factory=Readout)
    classes: tuple[str, ...] | None = None
    origin: str = "arrays"
    """Where the samples come from and how they were encoded, for the report."""
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    lengths: np.ndarray | None = None
    """The steps of each sample, if they differ. `steps` is then the longest."""
    step_time: float | None = None
    """The seconds that a step stands for, if that is known."""
    pick: Callable[[np.ndarray, int], Batch] | None = None
    """With `lengths`, it gives the samples of these numbers, padded to so many steps."""
    numbers: np.ndarray | None = None
    """In a `part`, the number that each of its samples has in the whole data."""

    def numbers_of(self, first: int, samples: int) -> np.ndarray:
        """The numbers in the whole data of so many of its samples, from this one on."""
        places = np.arange(first, first + samples)
        return self.start + places if self.numbers is None else self.numbers[places]

    @property
    def total_steps(self) -> int:
        return self.samples * self.steps if self.lengths is None else int(self.lengths.sum())

    @property
    def label_ends(self) -> np.ndarray | None:
        """Where each sample's labels end, if they lie end to end."""
        return (
            None if self.lengths is None or not self.readout.is_per_step else self.lengths.cumsum()
        )

    @property
    def padded_labels(self) -> np.ndarray | None:
        """The labels with their samples first, even if that takes padding."""
        if self.labels is None or self.lengths is None or not self.readout.is_per_step:
            return self.labels
        shape = self.samples, self.steps, *self.labels.shape[1:]
        found = np.full(shape, self.readout.padding, self.labels.dtype)
        found[np.arange(self.steps) < self.lengths[:, None]] = self.labels
        return found

    def batches(self, size: int) -> Iterator[Batch]:
        for batch in self.sparse_batches(size):
            yield [np.asarray(array) for array in batch]

    def sparse_batches(self, size: int) -> Iterator[Batch]:
        """Do as `batches` does, but leave events as `SparseSteps`."""
        for index, batch in enumerate(self.read(size)):
            yield self.encode(batch, self.start + index * size)

    def first(self, most: int) -> "Feed":
        samples = min(most, self.samples)

        def read(size: int) -> Iterator[Batch]:
            for left, batch in zip(range(samples, 0, -size), self.read(size), strict=False):
                yield [array[:, :left] for array in batch]

        rows = samples if (ends := self.label_ends) is None else ends[samples - 1]
        labels = None if self.labels is None else self.labels[:rows]
        lengths = None if self.lengths is None else self.lengths[:samples]
        steps = self.steps if lengths is None else int(lengths.max())
        if lengths is not None:
            read = self.part(np.arange(samples)).read  # type: ignore[assignment]
        return replace(
            self, samples=samples, steps=steps, read=read, labels=labels, lengths=lengths
        )

    def part(self, samples: np.ndarray) -> "Feed":
        """Give these of its samples of unequal lengths, all padded to the longest among them."""
        assert self.lengths is not None
        pick = self.pick
        assert pick is not None
        steps = int(self.lengths[samples].max())

        def read(size: int) -> Iterator[Batch]:
            for first in range(0, len(samples), size):
                yield pick(samples[first : first + size], steps)

        details: Any = {"origin": self.origin, "step_time": self.step_time}
        return Feed(len(samples), steps, read, numbers=self.start + samples, **details)

    def shards(self, size: int) -> Iterator["Feed"]:
        """Give consecutive parts in memory, which encode their samples just as the whole does."""
        for index, batch in enumerate(self.read(size)):
            yield Feed.of(batch, self.steps, encode=self.encode, start=self.start + index * size)

    def spread(self, most: int) -> "Feed":
        """Read at most this many samples, evenly spaced, into memory."""
        picked = np.unique(np.linspace(0, self.samples - 1, most).round().astype(np.int64))
        size = 32
        parts = [
            [array[:, picked[picked // size == index] % size] for array in batch]
            for index, batch in enumerate(self.batches(size))
        ]
        arrays = [np.concatenate(each, axis=1) for each in zip(*parts, strict=True)]
        return Feed.of(arrays, self.steps, origin=self.origin)

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray], steps: int, **details: Any) -> "Feed":
        samples = arrays[0].shape[1]

        def read(size: int) -> Iterator[Batch]:
            for first in range(0, samples, size):
                yield [array[:, first : first + size] for array in arrays]

        return cls(samples, steps, read, **details)
