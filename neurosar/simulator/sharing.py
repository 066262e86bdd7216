"""Sharing out the samples of a simulation, in this process or on a Dask cluster."""

import math
from collections.abc import Iterator
from dataclasses import replace

from neurosar.data.feed import Feed
from neurosar.data.front import shard_size
from neurosar.simulator.backends import Progress
from neurosar.simulator.jobs import Outcome, Shard, Simulation, joined
from neurosar.simulator.ragged import run_ragged
from neurosar.support import cluster

_SHARDS_A_THREAD = 4


def run_here(job: Simulation, feed: Feed, progress: Progress | None) -> Outcome:
    if feed.lengths is None:
        return job.run(feed, progress)

    def most(steps: int) -> int:
        return shard_size(job.network, steps) if job.network.front else feed.samples

    return run_ragged(job, feed, lambda job, feeds: map(job.passes, feeds), most, progress)


def sharded(job: Simulation, feed: Feed, scheduler: str, progress: Progress | None) -> Outcome:
    """Run on a Dask cluster. This process reads the data, so the workers need no files."""
    job = replace(job, threads=job.threads or 1)  # each of Dask's threads takes a shard of its own
    with cluster.connected(scheduler) as client:
        even = feed.total_steps / (_SHARDS_A_THREAD * cluster.threads_of(client))

        def most(steps: int) -> int:
            return min(math.ceil(even / steps), shard_size(job.network, steps))

        def mapped(job: Simulation, feeds: Iterator[Feed]) -> Iterator[Shard]:
            return cluster.in_order(client, job.run_shard, map(_in_memory, feeds))

        if feed.lengths is not None:
            return run_ragged(job, feed, mapped, most, progress)
        shards = cluster.in_order(client, job.run_shard, feed.shards(most(feed.steps)))
        return joined(shards, feed.samples, progress)


def _in_memory(part: Feed) -> Feed:
    return replace(next(part.shards(part.samples)), lengths=part.lengths, numbers=part.numbers)
