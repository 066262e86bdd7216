"""Dealing work to threads: batches to teams, and the shares of a layer to a team's members."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from itertools import pairwise, product
from typing import Any, NamedTuple

from neurosar.engine.lanes import Lanes

Share = tuple[int, int, int, int]
"""See `State.share`."""

WORTH_A_SHARE, WORTH_WAKING = 6e4, 8e5
"""The processor cycles that pay for a call on a tape, and for waking a thread."""
_MOST_HELPERS = 1024
_SHARING_COST, _BATCH_CYCLES = 0.1, 3e5
"""The part of a layer's work that each share repeats, and what Python takes for a batch."""


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@lru_cache(maxsize=4)
def pool_of(threads: int) -> ThreadPoolExecutor:
    """Its threads start when they are needed, and wait for later runs."""
    return ThreadPoolExecutor(threads, "neurosar")


@cache
def helpers() -> ThreadPoolExecutor:
    """The threads that help with a batch. They never wait for another pool."""
    return ThreadPoolExecutor(_MOST_HELPERS, "neurosar")


if hasattr(os, "register_at_fork"):  # threads do not survive it
    os.register_at_fork(after_in_child=pool_of.cache_clear)
    os.register_at_fork(after_in_child=helpers.cache_clear)


def at_once(kernel: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> bool:
    """Make each call in a thread of its own, and say whether all returned True."""
    others = [helpers().submit(kernel, *arguments) for arguments in calls[1:]]
    return all([kernel(*calls[0]), *(each.result() for each in others)])


@lru_cache(maxsize=1024)
def shares_of(lanes: Lanes, bundles: int, most: int) -> list[Share]:
    """At most so many shares of a layer, of which the largest is as small as can be."""

    def largest(cut: tuple[int, int]) -> int:
        return -(-lanes.height // cut[0]) * -(-bundles // cut[1])

    # Bundles go first, since each thread then needs only its own tables.
    cuts = [(min(lanes.height, most // n), n) for n in range(min(most, bundles), 0, -1)]
    down, across = min(cuts, key=largest)
    units = [lanes.height * n // down * lanes.columns for n in range(down + 1)]
    blocks = [bundles * n // across for n in range(across + 1)]
    return [(*a, *b) for a, b in product(pairwise(units), pairwise(blocks))]


class Deal(NamedTuple):
    batch_size: int
    teams: int
    """The batches that run at once."""
    members: int
    """The threads that share each."""


@lru_cache(maxsize=256)
def deal(samples: int, threads: int, sizes: range, layers: tuple[tuple[float, int], ...]) -> Deal:
    """The way to end soonest.

    Args:
        samples: Those of the whole run.
        threads: The most to use.
        sizes: The batch sizes to choose from.
        layers: For each, its cycles for a sample, and the most shares that it can have.
    """
    found = []
    for members in {threads // teams for teams in range(1, threads + 1)}:
        teams = threads // members
        shared = [(cycles, min(most, members)) for cycles, most in layers]
        sample = sum(cycles * (1 + _SHARING_COST * (n - 1)) / n for cycles, n in shared)
        fewest = -(-samples // (sizes[-1] * teams))
        for rounds in range(fewest, fewest + 4):
            wanted = -(-samples // (rounds * teams))
            size = sizes[max(0, -(-(wanted - sizes.start) // sizes.step))]
            turns = -(-samples // (size * teams))
            batch = min(size, samples) * sample + _BATCH_CYCLES + WORTH_WAKING / 2 * (members > 1)
            found.append((turns * batch, Deal(size, min(teams, -(-samples // size)), members)))
    return min(found)[1]
