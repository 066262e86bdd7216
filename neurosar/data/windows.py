"""Bounded pieces of data of any length, all equally long, for calibration and the import check."""

import numpy as np

from neurosar.data.feed import Feed
from neurosar.data.items import evenly
from neurosar.data.sparse import SparseSteps


def windows(feed: Feed, most: int, steps: int) -> Feed:
    """Read at most `most` windows of at most `steps` steps into memory.

    A longer sample gives its busiest stretches. A shorter one is repeated, as padding would pass
    for silence.
    """
    assert feed.pick is not None
    lengths = np.full(feed.samples, feed.steps) if feed.lengths is None else feed.lengths
    picked = evenly(feed.samples, most)
    steps, parts = min(steps, int(lengths[picked].max())), []
    for sample in picked:
        length = int(lengths[sample])
        arrays = feed.encode(feed.pick(np.array([sample]), length), sample)
        count = min(most // len(picked), -(-length // steps))
        for first in _busiest(arrays[0], count, steps):
            found = [np.asarray(array[first : first + steps]) for array in arrays]
            parts.append([each[np.arange(steps) % len(each)] for each in found])
    arrays = [np.concatenate(each, axis=1) for each in zip(*parts, strict=True)]
    if (lengths[picked] == steps).all():
        labels = (
            None if steps != feed.steps or (known := feed.padded_labels) is None else known[picked]
        )
        return Feed.of(arrays, steps, origin=feed.origin, labels=labels, readout=feed.readout)
    origin = f"{feed.origin}, cut or repeated to {steps:,} steps"
    return Feed.of(arrays, steps, origin=origin, readout=feed.readout)


def _busiest(sample: np.ndarray | SparseSteps, count: int, steps: int) -> list[int]:
    """Give the start of the window with the most events, in each of `count` stretches."""
    last = max(0, len(sample) - steps)
    if not (last and isinstance(sample, SparseSteps)):
        return evenly(last + 1, count)
    events = sample.bounds[0, steps:] - sample.bounds[0, :-steps]
    stretches = np.array_split(np.arange(last + 1), min(count, last + 1))
    starts = [int(each[events[each].argmax()]) for each in stretches]
    return [start for start in starts if events[start]] or [0]
