"""Simulating millions of steps as a stream does, so that the counts take bounded memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from neurosar.data.feed import Feed
from neurosar.data.sparse import SparseSteps
from neurosar.network.host_work import looks_ahead
from neurosar.runs.run import Run
from neurosar.simulator.backends import Engine, Progress
from neurosar.simulator.history import History
from neurosar.simulator.jobs import Simulation
from neurosar.simulator.stream_state import StreamState

LONG_STEPS = 1 << 20
OUTPUT_BYTES = 128 << 20
"""An output of up to this size is kept whole, although the counts are not."""
ANSWER_BYTES = 16 << 30
"""The same for an output of which each step is an answer."""

_CHUNK_VALUES = 1 << 22


def is_streamed(job: Simulation, feed: Feed, fits: bool) -> bool:
    """Whether to thin out a very long run, of which nothing that was asked for needs all steps.

    If its results would fit, an array keeps them all. Events do not, as a few of them can stand
    for more steps than memory holds.
    """
    network = job.network
    needs_all = job.record or job.chips or job.compare or job.readout.is_function
    is_causal = not (network.fixed_steps or looks_ahead(network) or network.stock)
    is_plain = feed.lengths is None and feed.labels is None and type(job.backend) is Engine
    if feed.steps <= LONG_STEPS or needs_all or not (is_plain and is_causal):
        return False
    return not fits or any(isinstance(x, SparseSteps) for x in next(feed.sparse_batches(1)))


def streamed(job: Simulation, feed: Feed, progress: Progress | None, **members: Any) -> Run:
    """The run of such an input. `members` go into it."""
    network, steps, samples = job.network, feed.steps, feed.samples
    history = History(network, samples, seed=job.seed, readout=job.readout)
    state = StreamState(job.shown, history, frozenset(), None)
    inputs = next(feed.sparse_batches(samples))
    last = network[network.output]
    room = ANSWER_BYTES if job.readout.is_per_step else OUTPUT_BYTES
    is_kept = steps * samples * last.size * 4 <= room
    output = np.empty((steps * is_kept, samples, *last.shape), np.float32)
    size = max(1, _CHUNK_VALUES // (samples * sum(x.size for x in (*network.model_inputs, last))))
    for first in range(0, steps, size):
        count = min(size, steps - first)
        chunk = [
            np.broadcast_to(x, (count, *x.shape[1:])) if len(x) == 1 else x[first : first + count]
            for x in inputs
        ]
        found = state.advance(chunk, count)
        if is_kept:
            output[first : first + count] = found
        if progress:
            progress(first + count, steps)
    state.flush()
    run = history.run(**members)
    if not is_kept:
        return run
    whole, *others = network.signature.apart(output)
    return replace(run, output=whole, other_outputs=tuple(others))
