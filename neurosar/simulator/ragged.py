"""Samples of unequal lengths: groups of like length run as plain feeds, and are cut afterwards."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from neurosar.data.feed import Feed
from neurosar.network.host_work import looks_ahead
from neurosar.runs.collecting import by_step, from_steps, hash_of_hashes, sample_hash
from neurosar.runs.timeline import Ragged, like_lengths
from neurosar.simulator.backends import Progress
from neurosar.simulator.jobs import Outcome, Shard, Simulation

Mapper = Callable[[Simulation, Iterator[Feed]], Iterator[Shard]]


def run_ragged(
    job: Simulation,
    feed: Feed,
    mapped: Mapper,
    most: Callable[[int], int],
    progress: Progress | None,
) -> Outcome:
    """The outcome as `Ragged` lays it out, as it does answers for each step.

    A shard has at most `most(steps)` samples.
    """
    assert feed.lengths is not None
    timeline, lengths, everyone = Ragged(feed.lengths), feed.lengths, np.arange(feed.samples)

    def run(job: Simulation, groups: Iterator[np.ndarray]) -> Iterator[tuple[np.ndarray, Shard]]:
        shards = [
            part
            for group in groups
            for part in np.array_split(group, -(-len(group) // most(lengths[group].max())))
        ]
        feeds = (replace(feed.part(each), lengths=lengths[each]) for each in shards)
        return zip(shards, mapped(job, feeds), strict=True)

    is_causal = not (job.network.fixed_steps or looks_ahead(job.network))
    groups = like_lengths(lengths, job.threads_used) if is_causal else _equal(lengths, everyone)
    arrays: dict[Any, np.ndarray] = {}
    digests: list[Any] = [None] * feed.samples
    overflows, answers, done, is_padded = None, [], 0, np.zeros(feed.samples, bool)
    for shard, (batches, *found) in run(job, groups):
        answers.append((shard, *found))
        is_padded[shard], first = lengths[shard] < lengths[shard].max(), 0
        for batch in batches:
            samples, given = shard[first : (first := first + batch.output.shape[1])], by_step(batch)
            arrays = arrays or _room_for(given, timeline.steps)
            for place, sample in enumerate(samples.tolist()):
                start, steps = timeline.starts[sample], lengths[sample]
                for key, array in arrays.items():
                    array[start : start + steps, 0] = given[key][:steps, place]
                digests[sample] = [sample_hash(each, place, steps) for each in batch.inputs]
            if batch.overflows is not None:
                if overflows is None:
                    overflows = np.zeros((len(batch.overflows), feed.samples), np.int64)
                overflows[:, samples] = batch.overflows
            if samples[0] == 0:
                assert batch.raster is not None
                raster = batch.raster[: lengths[0]]
            if progress:
                progress(done := done + len(samples), feed.samples)
    if overflows is not None:
        # Overflows are not counted by step, so those that may lie in the padding are counted again.
        alone = replace(job, chips=0, compare=False, record=frozenset())
        for shard, (batches, *_) in run(
            alone, _equal(lengths, everyone[is_padded & overflows.any(0)])
        ):
            overflows[:, shard] = np.hstack([each.overflows for each in batches])  # type: ignore[misc]
    results = replace(from_steps(arrays), overflows=overflows, raster=raster)
    hashes = [hash_of_hashes(each) for each in zip(*digests, strict=True)]
    shards, drawn, before = zip(*answers, strict=True)
    own = timeline if job.readout.is_per_step else None
    return Outcome(results, hashes, _joined(shards, drawn, 1, own), _joined(shards, before, 0, own))


def _equal(lengths: np.ndarray, samples: np.ndarray) -> Iterator[np.ndarray]:
    """These samples in groups of one length."""
    order = samples[np.argsort(lengths[samples], kind="stable")]
    return filter(len, np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1))


def _room_for(like: dict[Any, np.ndarray], steps: int) -> dict[Any, np.ndarray]:
    """Counts keep their steps together in memory, as a back end has them."""
    return {
        key: np.empty((*each.shape[:1:-1], 1, steps), each.dtype).T
        if key in ("tallies", "cores")
        else np.empty((steps, 1, *each.shape[2:]), np.float32 if key == "output" else each.dtype)
        for key, each in like.items()
    }


def _joined(
    shards: tuple[np.ndarray, ...], parts: tuple[Any, ...], axis: int, timeline: Ragged | None
) -> np.ndarray | None:
    """Join the shards' answers along their samples, or end to end if they have a timeline."""
    if parts[0] is None:
        return None
    order = np.argsort(np.concatenate(shards))
    if timeline is None:
        return np.concatenate(parts, axis).take(order, axis)
    padded = [sample for part in parts for sample in np.moveaxis(part, (axis, axis + 1), (0, 1))]
    own = [padded[place][:steps] for place, steps in zip(order, timeline.lengths, strict=True)]
    return np.moveaxis(np.concatenate(own)[None], (0, 1), (axis, axis + 1))
