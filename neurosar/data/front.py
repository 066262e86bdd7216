"""Running a network's front, which turns the user's input into that of its first layers."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from neurosar.data.feed import Batch, Feed
from neurosar.data.sparse import Entries, SparseSteps
from neurosar.errors import NeurosarError
from neurosar.network.graph import Network, once_per_network
from neurosar.network.host_nodes import Noise, OverTime
from neurosar.network.inputs import input_values
from neurosar.network.nodes import Input
from neurosar.network.noise import draw_noise
from neurosar.network.past import Past
from neurosar.network.sequences import Sequences, in_full

_SHARD_VALUES = 32 << 20
_VALUES_AT_ONCE = 1 << 20
"""Samples are taken in groups whose signals have about this many values, and so stay cached."""


def through_front(
    network: Network,
    feed: Feed,
    seed: int = 0,
    threads: int = 1,
    watched: Sequence[str] = (),
    take_in: Callable[[dict[str, np.ndarray], slice, slice], None] | None = None,
    past: Past | None = None,
) -> Feed:
    """The feed of `network.inputs`, in memory, from that of `network.model_inputs`.

    `take_in` is shown the sequences of the `watched` nodes, and which steps and samples they belong
    to. With a `past`, the feed's steps follow it, and it is advanced by them.
    """
    if not network.front:
        return feed
    wanted = [*watched, *(node.name for node in network.inputs)]
    values = sum(node.size for node in network.front)
    size = feed.samples if past else max(1, _VALUES_AT_ONCE // (feed.steps * values))
    can_be_cut = not any(isinstance(node, OverTime) for node in network.front)
    numbers = feed.numbers_of(0, feed.samples)

    def run(batch: Batch, first: int) -> list[Any]:
        samples = slice(first, first + batch[0].shape[1])
        is_sparse = any(isinstance(each, SparseSteps) for each in batch)
        is_cut = is_sparse and can_be_cut and feed.steps * size * values > _SHARD_VALUES
        span = max(1, _VALUES_AT_ONCE // (size * values)) if is_cut else feed.steps
        own, parts = past or (Past() if is_cut else None), []
        for start in range(0, feed.steps, span):
            steps = slice(start, min(start + span, feed.steps))
            given = [np.asarray(each if len(each) == 1 else each[steps]) for each in batch]
            count = steps.stop - start
            signals = _signals(network, given, count, seed, numbers[samples], wanted, own)
            if take_in:
                take_in(signals, steps, samples)
            handed = [_handed_on(node, signals[node.name]) for node in network.inputs]
            if not is_cut:
                return handed
            parts.append([Entries.of(in_full(each, count).swapaxes(0, 1)) for each in handed])
        return list(zip(*parts, strict=True))

    work = feed.sparse_batches(size), range(0, feed.samples, size)
    if threads == 1:
        parts = list(map(run, *work))
    else:
        with ThreadPoolExecutor(threads) as pool:
            parts = list(pool.map(run, *work))
    arrays = [
        _without_zeros(each) if isinstance(each[0], tuple) else np.concatenate(each, axis=1)
        for each in zip(*parts, strict=True)
    ]
    return Feed.of(arrays, feed.steps, start=feed.start, origin=feed.origin)


@once_per_network
def _orders(network: Network) -> dict[object, Sequences]:
    return {}


def _signals(
    network: Network,
    batch: Batch,
    steps: int,
    seed: int,
    numbers: np.ndarray,
    wanted: Sequence[str],
    past: Past | None,
) -> dict[str, np.ndarray]:
    """The sequences of the front's `wanted` nodes, for the samples of these numbers."""
    earlier = past or Past()
    known = {
        node.name: input_values(node, given, integer=False)
        for node, given in zip(network.model_inputs, batch, strict=True)
    }

    def sequences(names: Sequence[str]) -> dict[str, np.ndarray]:
        orders, key = _orders(network), (tuple(known), tuple(names))
        if key not in orders:
            orders[key] = Sequences({node.name: node for node in network.front}, *key)
        return orders[key](known, steps, past)

    for node in (each for each in network.front if isinstance(each, Noise)):
        if node.name in earlier.before:
            known[node.name] = earlier.before[node.name]
        else:
            means = sequences(node.sources)[node.sources[0]] if node.sources else None
            drawn = draw_noise(node, steps, len(numbers), seed, numbers, means, earlier.steps)
            known[node.name] = drawn
            if node.is_held:
                earlier.after[node.name] = drawn
    signals = sequences(wanted)
    earlier.advance(steps)
    return signals


def _without_zeros(groups: Sequence[Sequence[Entries]]) -> Any:
    """Join the stretches [samples, steps, ...] of each group of samples, as `SparseSteps`."""
    shape = groups[0][0].shape[2:]
    size, steps = math.prod(shape), sum(each.shape[1] for each in groups[0])
    rows = [
        each[row : row + 1] for group in groups for row in range(len(group[0])) for each in group
    ]
    counts = [np.bincount(each.flat // size, minlength=each.shape[1]) for each in rows]
    ends = np.concatenate([[0], *counts]).cumsum()
    bounds = ends[np.arange(0, len(ends) - 1, steps)[:, None] + np.arange(steps + 1)]
    places = np.concatenate([(each.flat % size).astype(np.int32) for each in rows])
    values = np.concatenate([each.values for each in rows], dtype=np.float32)
    return SparseSteps((steps, len(bounds), *shape), bounds, places, values)


def _handed_on(node: Input, values: np.ndarray) -> np.ndarray:
    if node.spiking:
        return (values != 0).view(np.uint8)
    if not np.isfinite(values).all():
        raise NeurosarError(f"The model's layer '{node.name}' gives NaN or infinity on this input.")
    return values


def shard_size(network: Network, steps: int) -> int:
    """The most samples whose input may be in memory at once, before the front and behind it."""
    sides = network.inputs, network.model_inputs
    return max(1, _SHARD_VALUES // (steps * max(sum(node.size for node in each) for each in sides)))


def still_inputs(network: Network, feed: Feed) -> list[str]:
    """The names of the model's inputs that get one image for all steps."""
    pairs = (
        zip(network.model_inputs, next(feed.sparse_batches(1)), strict=True)
        if network.front
        else ()
    )
    return [node.name for node, given in pairs if len(given) == 1]
