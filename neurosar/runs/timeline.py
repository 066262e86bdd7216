"""Where the steps of a run lie in the arrays that hold them.

Whatever is counted or priced for each step is an array [..., rows, columns]. Usually a row is a
sample and a column a step. Samples of unequal lengths lie end to end in one row, and of a very long
run only some columns are kept. A `Timeline` sums, shifts and picks in each of these layouts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_PADDING = 0.125
_FREE_PADDING = 256
"""A group may be padded by that share of its steps, and by so many more, which take less time
than another group would."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """All steps of samples of one length, as [samples, steps]."""

    lengths: np.ndarray
    """The steps of each sample."""

    @staticmethod
    def of(samples: int, steps: int) -> "Timeline":
        return Timeline(np.full(samples, steps))

    @property
    def samples(self) -> int:
        return len(self.lengths)

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def steps(self) -> int:
        """The steps of all samples together."""
        return int(self.lengths.sum())

    @property
    def mean_length(self) -> float:
        return self.steps / self.samples

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples, self.longest

    @property
    def weights(self) -> np.ndarray | None:
        """The number of steps that each column stands for, or None if each stands for itself."""
        return None

    @property
    def ends(self) -> tuple[slice | int, np.ndarray | int]:
        """The index of each sample's last step."""
        return slice(None), -1

    def steps_to(self, interval: int | None) -> np.ndarray:
        """The steps from each sample's end to the next multiple of an interval, if there is one."""
        return -self.lengths % (interval or 1)

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.weights is None else values * self.weights

    def counted(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values of the steps that count, in one axis, and how many each stands for."""
        if self.weights is None:
            return values.ravel(), np.broadcast_to(1, values.size)
        counts = self.weights > 0
        return values[:, counts].ravel(), np.tile(self.weights[counts], len(values))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sum over each sample's steps, to [..., samples]."""
        return self.weighted(values).sum(-1)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean over the steps of all samples."""
        return self.weighted(values).sum((-2, -1)) / self.steps

    def delayed(self, values: np.ndarray, lag: int) -> np.ndarray:
        """Move each step later. A sample's last steps come round to its first."""
        return np.roll(values, lag, -1)

    def wrapped(self, values: np.ndarray, group: np.ndarray, steps: int) -> np.ndarray:
        """So many steps of one of the `groups`, each sample going round again: [samples, steps]."""
        return values[:, np.arange(steps) % self.longest]

    def running(self, values: np.ndarray) -> np.ndarray:
        """Each sample's sums up to each of its steps."""
        return values.cumsum(-1)

    def at(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The value of one step of each sample."""
        return values[np.arange(self.samples), steps]

    def of_samples(self, samples: slice | np.ndarray) -> "Timeline":
        return type(self)(self.lengths[samples])

    def picked(self, values: np.ndarray, samples: slice | np.ndarray) -> np.ndarray:
        """The values of these samples, as `of_samples` lays them out."""
        return values[..., samples, :]

    @property
    def held_lengths(self) -> np.ndarray:
        """The steps that are held of each sample."""
        return self.lengths

    def groups(self) -> Iterator[np.ndarray]:
        """The samples in groups that need little padding."""
        yield np.arange(self.samples)

    def chunks(self, most: int) -> Iterator[slice]:
        """Consecutive samples that hold at most so many steps, or else one sample."""
        ends, first = self.held_lengths.cumsum(), 0
        while first < self.samples:
            room = most + (ends[first - 1] if first else 0)
            yield slice(first, first := max(first + 1, int(np.searchsorted(ends, room, "right"))))


class Ragged(Timeline):
    """All steps of samples of unequal lengths, end to end as [1, steps of all]."""

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.steps

    @property
    def ends(self) -> tuple[slice | int, np.ndarray | int]:
        return 0, self.starts + self.lengths - 1

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The sample and the step of each column."""
        samples = np.repeat(np.arange(self.samples), self.lengths)
        return samples, np.arange(self.steps) - self.starts[samples]

    def columns(self, samples: slice | np.ndarray) -> np.ndarray:
        """The columns of these samples, in their order."""
        lengths = self.lengths[samples]
        moved = self.starts[samples] - (lengths.cumsum() - lengths)
        return np.arange(lengths.sum()) + np.repeat(moved, lengths)

    def sums(self, values: np.ndarray) -> np.ndarray:
        kind = values[..., :0].sum(-1).dtype
        return np.add.reduceat(values[..., 0, :], self.starts, -1, kind)

    def delayed(self, values: np.ndarray, lag: int) -> np.ndarray:
        found = np.roll(values, lag, -1)
        starts, lengths = self.starts[:, None], self.lengths[:, None]
        first = np.minimum(np.arange(lag), lengths - 1)
        found[..., starts + first] = values[..., starts + (first - lag) % lengths]
        return found

    def wrapped(self, values: np.ndarray, group: np.ndarray, steps: int) -> np.ndarray:
        return values[0, self.starts[group, None] + np.arange(steps) % self.lengths[group, None]]

    def running(self, values: np.ndarray) -> np.ndarray:
        sums = values.cumsum(-1)
        return sums - np.repeat(self.at(sums - values, 0 * self.starts), self.lengths)

    def at(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return values[0, self.starts + steps]

    def picked(self, values: np.ndarray, samples: slice | np.ndarray) -> np.ndarray:
        return values.take(self.columns(samples), -1)

    def groups(self) -> Iterator[np.ndarray]:
        return like_lengths(self.lengths)


@dataclass(frozen=True, eq=False)
class Thinned(Timeline):
    """Some steps of a very long run, the same of each sample, as [samples, steps kept].

    A step that counts comes behind those that are in the chip's pipeline with it, and the run's
    last steps are kept too. So `delayed` is right for each step that counts.
    """

    certain: np.ndarray
    """Whether a column stands for itself alone, as the heaviest steps do."""
    drawn: np.ndarray
    """Whether it was drawn at random from the other steps, to stand for them."""

    @cached_property
    def weights(self) -> np.ndarray:
        others = self.longest - self.certain.sum()
        return self.certain + self.drawn * (others / max(self.drawn.sum(), 1))

    @property
    def rank_error(self) -> float:
        """By how much, at 95% confidence, any share of the steps is off at most.

        It is the inequality of Dvoretzky, Kiefer and Wolfowitz with Massart's constant.
        """
        return float(np.sqrt(np.log(2 / 0.05) / (2 * max(self.drawn.sum(), 1))))

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples, len(self.drawn)

    @property
    def held_lengths(self) -> np.ndarray:
        return np.full(*self.shape)

    def of_samples(self, samples: slice | np.ndarray) -> "Timeline":
        return Thinned(self.lengths[samples], self.certain, self.drawn)


def like_lengths(lengths: np.ndarray, least: int = 1) -> Iterator[np.ndarray]:
    """The samples in groups that need little padding, the longest first.

    For a group to have `least` samples, they may be padded to twice their length.
    """
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        left = lengths[order]
        real, count = left.cumsum(), np.arange(1, len(left) + 1)
        fits = count * left[0] - real <= _PADDING * real + _FREE_PADDING
        fits |= (count <= least) & (2 * left >= left[0])
        size = len(fits) if fits.all() else int(fits.argmin())
        yield np.sort(order[:size])
        order = order[size:]
