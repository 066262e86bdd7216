"""Running a network's front on some samples, and adding what it did to a back end's results."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from neurosar.data.feed import Feed
from neurosar.data.front import through_front
from neurosar.data.sparse import SparseSteps
from neurosar.engine.events import Hashed
from neurosar.network.graph import Network
from neurosar.network.layers import TALLIES, front_layers
from neurosar.network.past import Past
from neurosar.runs.provenance import as_hashed
from neurosar.runs.results import Results, Trace


def run_front(
    network: Network,
    feed: Feed,
    seed: int,
    record: frozenset[str],
    threads: int,
    past: Past | None = None,
) -> tuple[Feed, Results]:
    """The feed for the back end, and the front's own tallies, traces and inputs."""
    counted = front_layers(network)
    tallies = np.zeros((len(counted), len(TALLIES), feed.steps, feed.samples), np.int64)
    shapes = {node.name: node.shape for node in network.front if node.name in record}
    traces = {
        name: Trace(values=np.empty((feed.steps, feed.samples, *shape), np.float32))
        for name, shape in shapes.items()
    }

    def take_in(signals: dict[str, np.ndarray], steps: slice, samples: slice) -> None:
        for index, layer in enumerate(counted):
            for tally, source, weights in layer.tallies():
                sent = (signals[source] != 0).reshape(*signals[source].shape[:2], -1)
                found = sent @ weights.ravel().astype(np.float64)
                tallies[index, TALLIES.index(tally), steps, samples] = found
        for name, trace in traces.items():
            trace.signal[steps, samples] = signals[name]

    wanted = [*traces, *(inflow.source for layer in counted for inflow in layer.inflows)]
    handed = through_front(network, feed, seed, threads, wanted, take_in, past)
    given = zip(network.model_inputs, next(feed.sparse_batches(feed.samples)), strict=True)
    hashed: list[Any] = [
        (Hashed if isinstance(x, SparseSteps) else as_hashed)(node, x) for node, x in given
    ]
    overflows = np.zeros((len(counted), feed.samples), np.int64)
    return handed, Results(np.empty(0), tallies, overflows, traces, None, hashed, None)


def with_the_front(batches: Iterator[Results], front: Results) -> Iterator[Results]:
    """Put the front's layers first, and the user's input in place of what the front made of it."""
    done = 0
    for batch in batches:
        mine = slice(done, done := done + batch.output.shape[1])
        overflows = batch.overflows
        if overflows is not None and front.overflows is not None:
            overflows = np.concatenate([front.overflows[:, mine], overflows])
        traces = {name: Trace(values=each.signal[:, mine]) for name, each in front.traces.items()}
        yield replace(
            batch,
            tallies=np.concatenate([front.tallies[..., mine], batch.tallies]),
            overflows=overflows,
            traces=traces | batch.traces,
            inputs=[each[mine] for each in front.inputs],
        )
