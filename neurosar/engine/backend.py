"""The engine as a back end: batches stream through a pool of threads."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

import numpy as np

from neurosar.data.feed import Feed
from neurosar.engine.dealing import available_threads, deal, pool_of
from neurosar.engine.execute import execute, execute_variants
from neurosar.engine.pieces import execute_in_pieces, is_long
from neurosar.engine.plan import Plan
from neurosar.engine.replaying import Rooms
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


@once_per_network
def _rooms(network: Network) -> Rooms:
    return Rooms()


def plan_for(network: Network, traffic: Traffic | None = None) -> Plan:
    plans = _plans(network)
    if traffic not in plans:
        plans[traffic] = Plan(network, traffic)
    return plans[traffic]


def run_engine(
    network: Network,
    feed: Feed,
    record: frozenset[str] = frozenset(),
    threads: int | None = None,
    batch_size: int | None = None,
    states: bool = True,
    traffic: Traffic | None = None,
    is_counted: bool = True,
) -> Iterator[Results]:
    """Results for one batch after another. Only a few batches exist at any time.

    Without `states`, only the spikes of the recorded populations are kept. Unless it
    `is_counted`, only the output is sure to be there.
    """
    plan, rooms = plan_for(network, traffic), _rooms(network)

    def run(index: int, inputs: Sequence[np.ndarray], members: int) -> Results:
        work = plan, inputs, feed.steps, record, states
        if is_long(plan, feed.steps, inputs):
            return execute_in_pieces(*work, members)
        with rooms.taken(plan, inputs[0].shape[1], *work[2:], members, is_counted) as room:
            return execute(*work, index == 0, None, members, room, is_counted)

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

    def run(_: int, inputs: Sequence[np.ndarray], __: int) -> list[dict[str, np.ndarray]]:
        return execute_variants(plan, varied, inputs, feed.steps)

    recorded = sum(network[name].size for _, names in variants for name in names)
    return _in_batches(run, plan, feed, recorded, can_share=False)


def _in_batches(
    run: Callable[[int, Sequence[np.ndarray], int], Found],
    plan: Plan,
    feed: Feed,
    recorded: int,
    threads: int | None = None,
    batch_size: int | None = None,
    can_share: bool = True,
) -> Iterator[Found]:
    """Call `run` on each batch, in threads. `recorded` is the bytes that it keeps of one slot."""
    if batch_size is None:
        room = _RECORDED_BYTES // max(recorded, 1) // feed.steps
        most = max(1, min(plan.samples_at_once(feed.steps, feed), room))
        step = TILE if plan.lead else 1
        sizes = range(step, most + step, step)
    else:
        sizes = range(batch_size, batch_size + 1)
    layers = tuple((time * feed.steps, most if can_share else 1) for time, most in plan.workload)
    size, teams, members = deal(feed.samples, threads or available_threads(), sizes, layers)

    def encoded_and_run(index: int, batch: Sequence[np.ndarray]) -> Found:
        return run(index, feed.encode(batch, feed.start + index * size), members)

    if teams == 1:
        yield from (encoded_and_run(*each) for each in enumerate(feed.read(size)))
        return
    running: deque[Future[Found]] = deque()
    try:
        for each in enumerate(feed.read(size)):
            running.append(pool_of(teams).submit(encoded_and_run, *each))
            if len(running) > 2 * teams:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        wait([future for future in running if not future.cancel()])
