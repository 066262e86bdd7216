"""Runs stages that pass their work through double buffers and share one DRAM, job by job.

A stage takes its jobs in order. A buffer's fills are numbered, and alternate between its halves.
So a job starts when the fills that it reads are whole, and the fill two before its own is used up.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from neurosar.fpga.schedule.counts import DRAM, Access, Counts, StageCounts
from neurosar.support.jit import kernel

_HALVES = 2
_NOTHING = 0
_NOWHERE = _NOTHING + _HALVES
_NEVER = 1 << 62


@dataclass(frozen=True, eq=False)
class PipelineStage:
    """The jobs of one stage, and what they compute and move in all."""

    name: str
    busy: np.ndarray
    """The cycles of each job."""
    reads: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For up to two buffers, the fill that each job reads."""
    writes: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The fill that each job writes, by buffer. A job writes one, and has -1 for the others."""
    latency: int = 1
    """The cycles from a job's end until its result can be read. The next may start before."""
    accesses: Sequence[Access] = ()
    transforms: int = 0
    multiplies: int = 0
    additions: int = 0

    @property
    def uses_dram(self) -> bool:
        return any(access.memory == DRAM for access in self.accesses)


def load_stage(
    name: str, busy: np.ndarray, buffer: str, fills: np.ndarray, fetched: Access
) -> PipelineStage:
    """Makes a stage that copies `fetched` from its memory into a buffer."""
    written = fetched._replace(memory=buffer, direction="write")
    return PipelineStage(name, busy, writes={buffer: fills}, accesses=[fetched, written])


def store_stage(busy: np.ndarray, stored: Access) -> PipelineStage:
    """Makes the last stage of any layer, which copies each fill of `outputs` to its memory."""
    read = stored._replace(memory="outputs", direction="read")
    return PipelineStage("store", busy, {"outputs": np.arange(len(busy))}, accesses=[read, stored])


class Timed(NamedTuple):
    stages: Sequence[PipelineStage]
    starts: list[np.ndarray]
    """For each stage, the cycle in which each of its jobs starts."""
    counts: Counts


def run(stages: Sequence[PipelineStage], spans: int = 0) -> Counts:
    return timed(stages, spans).counts


def timed(stages: Sequence[PipelineStage], spans: int) -> Timed:
    """Times all jobs. When several stages ask for the DRAM, the earliest in `stages` gets it."""
    bounds = np.cumsum([0, *(len(stage.busy) for stage in stages)])
    busy = np.concatenate([stage.busy for stage in stages], dtype=np.int64)
    reads, writes, fills = _number_fills(stages, bounds)
    writers, readers = np.zeros((2, fills), np.int32)
    timing = np.array([(stage.uses_dram, stage.latency) for stage in stages], np.int64)
    starts = np.empty_like(busy)
    progress = np.zeros((len(stages), 5), np.int64)
    progress[:, 0] = bounds[:-1]
    times = np.zeros((2, fills), np.int64)
    _run(bounds, timing, busy, reads, writes, writers, readers, times, progress, starts)
    assert (progress[:, 0] == bounds[1:]).all(), "the schedule deadlocks"

    counts = []
    for stage, first, state in zip(stages, bounds, progress.tolist(), strict=False):
        end, _, starved, blocked, waiting = state
        cycles = int(stage.busy.sum()), starved, blocked, waiting
        arithmetic = int(stage.multiplies), int(stage.additions), int(stage.transforms)
        accesses = tuple(each._replace(words=int(each.words)) for each in stage.accesses)
        shown = slice(first, min(first + spans, end))
        begun, ended = starts[shown].tolist(), (starts[shown] + busy[shown]).tolist()
        kept = tuple(zip(begun, ended, strict=True))
        counts.append(
            StageCounts(stage.name, len(stage.busy), *cycles, *arithmetic, accesses, kept)
        )
    total = Counts(int(progress[:, 1].max()), tuple(counts))
    return Timed(stages, np.split(starts, bounds[1:-1]), total)


def _number_fills(
    stages: Sequence[PipelineStage], bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Numbers the fills of all buffers in one series.

    Each buffer begins with two fills that are used up already. Returns the fills that each job
    reads, the one that it writes, and the number of fills.
    """
    reads = np.full((2, bounds[-1]), _NOTHING, np.int32)
    writes = np.full(bounds[-1], _NOWHERE, np.int32)
    offsets, fills = {}, _NOWHERE + 1
    for stage, first, end in zip(stages, bounds, bounds[1:], strict=False):
        for buffer, fill in stage.writes.items():
            offsets[buffer] = fills + _HALVES
            fills += _HALVES + int(fill.max()) + 1
            np.copyto(writes[first:end], fill + offsets[buffer], "unsafe", where=fill >= 0)
        for port, (buffer, fill) in enumerate(stage.reads.items()):
            reads[port, first:end] = fill + offsets[buffer]
    return reads, writes, fills


@kernel
def _run(
    bounds: np.ndarray,
    timing: np.ndarray,
    busy: np.ndarray,
    reads: np.ndarray,
    writes: np.ndarray,
    writers: np.ndarray,
    readers: np.ndarray,
    times: np.ndarray,
    progress: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Starts each job as soon as it can, and writes that cycle into `starts`.

    `progress` has each stage's next job, the end of its last one, and its three stalls.
    """
    for job in range(len(busy)):
        writers[writes[job]] += 1
        readers[reads[0, job]] += 1
        readers[reads[1, job]] += 1
    readers[_NOTHING] = 0
    whole_at, free_at = times[0], times[1]
    dram_free_at, granted = 0, -1
    while True:
        # The DRAM is granted only when all else has gone as far as it can, so that every request
        # that could come first is known.
        moved, earliest, asking = False, _NEVER, -1
        for stage in range(len(timing)):
            uses_dram, latency = timing[stage, 0], timing[stage, 1]
            while progress[stage, 0] < bounds[stage + 1]:
                job, idle_at = progress[stage, 0], progress[stage, 1]
                first, second, target = reads[0, job], reads[1, job], writes[job]
                if writers[first] or writers[second] or readers[target - _HALVES]:
                    break
                fed = max(idle_at, whole_at[first], whole_at[second])
                start = ready = max(fed, free_at[target - _HALVES])
                if uses_dram:
                    start = max(ready, dram_free_at)
                    if stage != granted:
                        if start < earliest:
                            earliest, asking = start, stage
                        break
                    dram_free_at, granted = start + busy[job], -1
                end = start + busy[job]
                starts[job], moved = start, True
                progress[stage, 0], progress[stage, 1] = job + 1, end
                progress[stage, 2] += fed - idle_at
                progress[stage, 3] += ready - fed
                progress[stage, 4] += start - ready
                writers[target] -= 1
                whole_at[target] = end + latency
                for source in (first, second):
                    if source != _NOTHING:
                        readers[source] -= 1
                        free_at[source] = end
        if not moved:
            if asking < 0:
                return
            granted = asking
