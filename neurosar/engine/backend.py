"""The engine as a back end: batches stream through a pool of threads."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import starmap
from typing import TypeVar

import numpy as np

from neurosar.data.feed import Feed
from neurosar.engine.execute import execute, execute_variants
from neurosar.engine.pieces import execute_in_pieces, is_long
from neurosar.engine.plan import Plan
from neurosar.engine.slots import TILE
from neurosar.mapping.traffic import Traffic
from neurosar.network.graph import Network, once_per_network
from neurosar.network.nodes import Node
from neurosar.runs.results import Results

Found = TypeVar("Found")

_RECORDED_BYTES = 32 << 20


@once_per_network
def _plans(network: Network) -> dict[Traffic | None, Plan]:
    return {}


def plan_for(network: Network, traffic: Traffic | None = None) -> Plan:
    plans = _plans(network)
    if traffic not in plans:
        plans[traffic] = Plan(network, traffic)
    return plans[traffic]


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_engine(
    network: Network,
    feed: Feed,
    record: frozenset[str] = frozenset(),
    threads: int | None = None,
    batch_size: int | None = None,
    states: bool = True,
    traffic: Traffic | None = None,
) -> Iterator[Results]:
    """Results for one batch after another. Only a few batches exist at any time.

    Without `states`, only the spikes of the recorded populations are kept.
    """
    plan = plan_for(network, traffic)

    def run(index: int, inputs: Sequence[np.ndarray]) -> Results:
        if is_long(plan, feed.steps, inputs):
            return execute_in_pieces(plan, inputs, feed.steps, record, states)
        return execute(plan, inputs, feed.steps, record, states, with_raster=index == 0)

    recorded = 8 * sum(network[name].size for name in record)
    yield from _in_batches(run, plan, feed, recorded, threads, batch_size)


def run_variants(
    network: Network, feed: Feed, variants: Sequence[tuple[Sequence[Node], frozenset[str]]]
) -> Iterator[list[dict[str, np.ndarray]]]:
    """For one batch after another, the signals [steps, samples, ...] of each variant.

    A variant is some nodes with other weights or parameters, and the names of the signals wanted.
    Only those nodes get new tables, and only what lies behind them is computed again.
    """
    plan = plan_for(network)
    varied = [(plan.varied(changed), names) for changed, names in variants]

    def run(_: int, inputs: Sequence[np.ndarray]) -> list[dict[str, np.ndarray]]:
        return execute_variants(plan, varied, inputs, feed.steps)

    recorded = sum(network[name].size for _, names in variants for name in names)
    return _in_batches(run, plan, feed, recorded)


def _in_batches(
    run: Callable[[int, Sequence[np.ndarray]], Found],
    plan: Plan,
    feed: Feed,
    recorded: int,
    threads: int | None = None,
    batch_size: int | None = None,
) -> Iterator[Found]:
    """Call `run` on each batch, in threads. `recorded` is the bytes that it keeps of one slot."""
    threads = threads or available_threads()
    if batch_size is None:
        room = _RECORDED_BYTES // max(recorded, 1) // feed.steps
        batch_size = max(1, min(plan.samples_at_once(feed.steps, feed), room))
        if (rounds := -(-feed.samples // (batch_size * threads))) < 8:  # so that none works alone
            batch_size = -(-feed.samples // (rounds * threads))
        if plan.lead:
            batch_size += -batch_size % TILE

    if threads == 1 or feed.samples <= batch_size:
        yield from starmap(run, enumerate(feed.sparse_batches(batch_size)))
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Found]] = deque()
        for index, inputs in enumerate(feed.sparse_batches(batch_size)):
            running.append(pool.submit(run, index, inputs))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
