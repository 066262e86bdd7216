"""All the passes that one simulation makes over its samples, or over a shard of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurosar.data.feed import Feed
from neurosar.data.front import shard_size, through_front
from neurosar.engine.dealing import available_threads
from neurosar.mapping.traffic import traffic_of
from neurosar.network.graph import Network, once_per_network
from neurosar.network.readout import Readout
from neurosar.passes.fold import fold
from neurosar.passes.front_end import with_front
from neurosar.passes.mismatch import mismatched
from neurosar.runs.collecting import collect
from neurosar.runs.port import bias_writes
from neurosar.runs.results import Results
from neurosar.simulator.backends import Backend, Progress, Request, checked_batches
from neurosar.simulator.front_pass import run_front, with_the_front

Answers = np.ndarray | None
Shard = tuple[Iterable[Results], Answers, Answers]


@once_per_network
def _unquantised(network: Network) -> Network | None:
    return network.original and fold(with_front(network.original))


@dataclass(frozen=True, eq=False)
class Outcome:
    results: Results
    input_hashes: list[str]
    chip_predictions: Answers
    original_values: Answers


@dataclass(frozen=True, eq=False)
class Simulation:
    """One call of `simulate`. The members are its arguments, once they are checked."""

    network: Network
    readout: Readout
    backend: Backend
    seed: int
    chip: int | None
    chips: int
    record: frozenset[str]
    compare: bool
    threads: int | None
    batch_size: int | None

    @cached_property
    def shown(self) -> Network:
        """The network whose output and counts the run gets: the ideal one, or one with mismatch."""
        return self.network if self.chip is None else mismatched(self.network, self.seed, self.chip)

    def run(self, feed: Feed, progress: Progress | None) -> Outcome:
        if self.network.front:  # what it gives is kept in memory, so it takes a shard at a time
            shards = map(self.run_shard, feed.shards(shard_size(self.network, feed.steps)))
            return joined(shards, feed.samples, progress)
        own, counted = (progress, None) if self.backend.reports_progress else (None, progress)
        whole = collect(self._shown_batches(feed, own), feed.samples, counted)
        return Outcome(
            *whole, self._chips_answers(feed, None, progress), self._models_answers(feed)
        )

    def run_shard(self, feed: Feed) -> Shard:
        batches, *answers = self.passes(feed)
        return list(batches), *answers  # type: ignore[return-value]

    def passes(self, feed: Feed) -> Shard:
        """The batches, which run as they are read, and the answers from each sample's own steps."""
        lengths, feed = feed.lengths, replace(feed, lengths=None)
        if self.network.front:
            recorded = self.record - self.network.by_name.keys()
            handed, front = run_front(self.network, feed, self.seed, recorded, self.threads_used)
            batches = with_the_front(self._shown_batches(handed, None), front)
        else:
            handed, batches = feed, self._shown_batches(feed, None)
        return batches, self._chips_answers(handed, lengths), self._models_answers(feed, lengths)

    @property
    def threads_used(self) -> int:
        return self.threads or available_threads()

    def _shown_batches(self, feed: Feed, progress: Progress | None) -> Iterator[Results]:
        record = self.record.intersection(self.network.by_name)
        work = self.shown, feed, record, traffic_of(self.network)
        request = Request(*work, self.threads, self.batch_size, progress)
        for batch in checked_batches(self.backend, request):
            if batch.cores is not None:
                writes = bias_writes(self.network, batch.inputs, feed.steps, {})
                batch = replace(batch, writes=writes)
            yield batch

    def _chips_answers(
        self, feed: Feed, lengths: np.ndarray | None, progress: Progress | None = None
    ) -> Answers:
        """The answers of the chips that are drawn with mismatch."""
        drawn = []
        for index in range(self.chips):
            chip = mismatched(self.network, self.seed, index)
            request = Request(
                chip, feed, threads=self.threads, batch_size=self.batch_size, is_counted=False
            )
            values = self._values(checked_batches(self.backend, request), lengths)
            drawn.append(self.readout.answers(values, lengths))
            if progress:
                progress(index + 1, self.chips)
        return np.stack(drawn) if drawn else None

    def _models_answers(self, feed: Feed, lengths: np.ndarray | None = None) -> Answers:
        """The readout's values for the model before conversion, which draws the same noise."""
        if not (self.compare and (model := _unquantised(self.network))):
            return None
        feed = through_front(model, feed, self.seed, self.threads_used)
        request = Request(model, feed, threads=self.threads, is_counted=False)
        return self._values(self.backend.run_float(request), lengths)

    def _values(self, batches: Iterator[Results], left: np.ndarray | None) -> np.ndarray:
        signature, found = self.network.signature, []
        for batch in batches:
            output, lengths = signature.apart(batch.output)[0], None
            if left is not None:
                lengths, left = np.split(left, [output.shape[1]])
            found.append(self.readout.values(output, lengths, signature))
        return np.concatenate(found)


def joined(shards: Iterator[Shard], samples: int, progress: Progress | None) -> Outcome:
    answers = []

    def batches() -> Iterator[Results]:
        for results, *others in shards:
            answers.append(others)
            yield from results

    whole = collect(batches(), samples, progress)
    drawn, before = (
        None if parts[0] is None else np.concatenate(parts, axis)
        for parts, axis in zip(zip(*answers, strict=True), (1, 0), strict=True)
    )
    return Outcome(*whole, drawn, before)
