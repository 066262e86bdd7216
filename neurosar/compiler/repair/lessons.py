"""The samples of a repair, in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurosar.data.feed import Batch, Feed
from neurosar.data.windows import windows
from neurosar.errors import NeurosarError
from neurosar.network.graph import Network

FEWEST_SAMPLES = 16
REPAIR_SAMPLES = 8192
_MOST_VALUES = 1 << 28
_APART, _UPDATES_APART = (32, 500), 1 << 28
"""Limits on the samples of each part that is set apart, and on their updates of neurons."""
_WINDOW_STEPS = 200
_SPLICED, _MOVED = 0.4, 0.6
"""The shares of the fitted samples that are spliced with another, and of maps that are moved."""


@dataclass(frozen=True)
class Lessons:
    """Input [steps or 1, samples, *shape], of which any samples can be picked."""

    arrays: Sequence[np.ndarray]
    steps: int
    origin: str

    def feed(self, samples: np.ndarray) -> Feed:
        return Feed.of([array[:, samples] for array in self.arrays], self.steps, origin=self.origin)

    def varied(self, samples: np.ndarray, steps: int, rng: np.random.Generator) -> Feed:
        """The first steps of these samples, of which some are moved or spliced with another.

        The model gives the target for any input. Its own training set, which it knows too well,
        would not show how it decides doubtful cases.
        """
        arrays = [array[:steps, samples] for array in self.arrays]
        for array in arrays:
            before = array.copy()
            for index in range(len(samples)):
                if array.ndim > 2 and rng.random() < _SPLICED:
                    cut = rng.integers(array.shape[-1])
                    array[:, index, ..., cut:] = before[:, index - 1, ..., cut:]
                if array.ndim > 4 and rng.random() < _MOVED:
                    most = np.array(array.shape[-2:]) // 16
                    array[:, index] = np.roll(
                        array[:, index], rng.integers(-most, most + 1), (-2, -1)
                    )
        return Feed.of(arrays, steps, start=int(rng.integers(1 << 30)))


def arrays_of(feed: Feed) -> Batch:
    return next(feed.batches(feed.samples))


def read_samples(network: Network, data: Feed) -> tuple[Lessons, list[np.ndarray]]:
    """As much of the data as memory allows, and its samples to fit, to choose by and to report on.

    A few long recordings are cut into windows. Those that are set apart then come from the end.
    """
    is_cut = data.pick is not None and data.samples < FEWEST_SAMPLES
    is_cut &= not (network.fixed_steps or network.signature.has_own_steps)
    size = sum(node.size for node in network.model_inputs)
    if data.pick is None:
        values = sum(array.size for array in next(data.batches(1)))
        feed = data.spread(int(np.clip(_MOST_VALUES // values, FEWEST_SAMPLES, REPAIR_SAMPLES)))
    else:
        longest = _WINDOW_STEPS if is_cut else _MOST_VALUES // (size * 8 * FEWEST_SAMPLES)
        steps = data.steps if network.fixed_steps else int(np.clip(longest, 1, data.steps))
        most = int(np.clip(_MOST_VALUES // (size * steps), FEWEST_SAMPLES, REPAIR_SAMPLES))
        feed = windows(data, most if is_cut else min(most, data.samples), steps)
    if feed.samples < FEWEST_SAMPLES:
        raise NeurosarError(
            f"A repair needs at least {FEWEST_SAMPLES} samples of real data, and does well with "
            f"a thousand, but got {feed.samples} ({data.origin}). They need no labels, and a long "
            "recording can be cut into samples."
        )
    order = np.random.default_rng(0).permutation(feed.samples)
    order, gap = (np.arange(feed.samples)[::-1], 1) if is_cut else (order, 0)  # windows overlap
    updates = feed.steps * sum(node.size for node in network.populations)
    most = int(np.clip(_UPDATES_APART // updates, *_APART))
    held_out, choosing = (int(np.clip(feed.samples // x, 3, most)) for x in (7, 12))
    apart = held_out + gap + choosing
    parts = order[apart + gap :], order[held_out + gap : apart], order[:held_out]
    return Lessons(arrays_of(feed), feed.steps, feed.origin), [np.sort(part) for part in parts]
