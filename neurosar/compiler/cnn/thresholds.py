"""Choosing the thresholds that save the most synaptic events for the least change of the output."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from neurosar.compiler.cnn.changes import Threshold, Thresholds, channel_means
from neurosar.compiler.measuring.running import run_network
from neurosar.data.feed import Feed
from neurosar.data.front import through_front
from neurosar.network.graph import Network
from neurosar.network.layers import TALLIES, multiply_accumulates
from neurosar.network.nodes import Scale
from neurosar.network.shapes import has_classes
from neurosar.network.walks import downstream

SCORES_LEEWAY = 10
"""Class scores may move by so many times the share of answers that may change.

Answers alone would allow too much: a model is far surer of its training data than of new data.
"""
_DROPPED = (0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.96)
"""The shares of a layer's messages that lie below the thresholds that are tried."""
_TRIAL_FRAMES = 32
_TRIAL_WORK = 1 << 35
"""Trials take fewer frames if one for each layer would pass so many multiply-accumulates."""
_UPDATE_WORK = 100
"""Simulating a neuron takes about as long as this many multiply-accumulates."""
_SLIGHT = 1e-3
"""If a threshold saves less than this share of all events, its layer gets no higher one."""
_EVENTS = [TALLIES.index(name) for name in ("dense_events", "conv_events")]


@dataclass(frozen=True)
class Outcome:
    """What a network's last neurons gave on some samples, and what that took."""

    scores: np.ndarray
    """[frames, outputs], in the units of the model."""
    events: float
    """The synaptic events of a mean frame."""
    has_classes: bool

    @classmethod
    def of(cls, network: Network, samples: Feed) -> "Outcome":
        last, scores, events = network.populations[-1], [], 0
        feed = through_front(network, samples)
        for batch in run_network(network, feed, frozenset([last.name]), states=False):
            scores.append(batch.traces[last.name].signal)
            events += int(batch.tallies[:, _EVENTS].sum())
        found = np.concatenate(scores, axis=1).reshape(-1, last.size).astype(np.float64)
        if network.is_integer:  # the first that the host does is to divide by the messages' gain
            read = downstream(network.by_name, [last.name])
            found *= next(x.gain for x in network.nodes if isinstance(x, Scale) and x.name in read)
        is_plain = network.readout.task == "classes" and not network.readout.least_wins
        return cls(found, events / len(found), is_plain and has_classes(last.shape))

    def changed_in(self, other: "Outcome") -> int:
        """The number of frames whose answer is another."""
        return int((self.scores.argmax(1) != other.scores.argmax(1)).sum()) * self.has_classes

    def error_in(self, other: "Outcome") -> float:
        """How far the other's output is from this one, as a share of its size.

        Of class scores only the differences count. But they may be other values, whose mean does.
        """

        def share(is_centred: bool) -> float:
            moved, size = (
                np.linalg.norm(each - each.mean(1, keepdims=True) * is_centred)
                for each in (other.scores - self.scores, self.scores)
            )
            return float(moved / size) if size else math.inf if moved else 0.0

        return max(map(share, {False, self.has_classes}))

    def compared_with(self, other: "Outcome") -> str:
        changed = f"{self.changed_in(other)} of {len(self.scores)} answers change and "
        return f"{changed * self.has_classes}the output moves by {self.error_in(other):.1%}"

    def allows(self, other: "Outcome", limit: float) -> bool:
        is_close = self.error_in(other) <= limit * (SCORES_LEEWAY if self.has_classes else 1)
        return is_close and self.changed_in(other) <= limit * len(self.scores)


def choose_thresholds(
    build: Callable[[Thresholds], Network], samples: Feed, before: Outcome, limit: float
) -> Thresholds:
    """The thresholds for `build` that change at most the share `limit` of the answers `before`."""
    exact = build({})
    updates = _UPDATE_WORK * sum(node.size for node in exact.populations)
    work = len(exact.populations) * (multiply_accumulates(exact) + updates)
    frames = min(_TRIAL_FRAMES, _TRIAL_WORK // work)
    steps, few = min(samples.steps, _TRIAL_FRAMES), samples.spread(max(2, frames // samples.steps))
    [[given]] = few.batches(few.samples)
    path = _best_first(build, Feed.of([given[:steps]], steps), limit)

    def goes_too_far(count: int) -> bool:
        return not before.allows(Outcome.of(build(dict(path[:count])), samples), limit)

    return dict(path[: bisect_left(range(1, len(path) + 1), True, key=goes_too_far)])


def _best_first(
    build: Callable[[Thresholds], Network], samples: Feed, limit: float
) -> list[tuple[str, Threshold]]:
    """Rises of one threshold at a time, in the order of their error for each event saved."""
    exact = build({})
    before, rises = Outcome.of(exact, samples), []
    names = [node.name for node in (*exact.inputs, *exact.populations[:-1])]
    batches = list(
        run_network(exact, through_front(exact, samples), frozenset(names), states=False)
    )
    for name in names:
        curve, tried = [(0.0, 0.0)], [Threshold()]
        for threshold in _candidates(np.hstack([each.traces[name].signal for each in batches])):
            after = Outcome.of(build({name: threshold}), samples)
            if (error := before.error_in(after)) > limit * SCORES_LEEWAY:
                break
            curve.append((before.events - after.events, error**2))
            tried.append(threshold)
            if after.events > (1 - _SLIGHT) * before.events:
                break
        rises += [(price, name, tried[index]) for price, index in _cheapest_way(curve)]
    return [(name, threshold) for _, name, threshold in sorted(rises, key=lambda rise: rise[0])]


def _candidates(messages: np.ndarray) -> Iterator[Threshold]:
    """Rising thresholds for a layer that sends these [steps, samples, ...] without one."""
    sizes, frames = np.abs(messages[messages != 0]), messages.cumsum(0)
    for value in np.unique(np.quantile(sizes, _DROPPED)).tolist() if sizes.size else ():
        sent, unsent = np.zeros((2, *frames.shape[1:]))
        for frame in frames:
            sent = np.where(np.abs(frame - sent) >= value, frame, sent)
            unsent += frame - sent
        yield Threshold(value, channel_means(unsent.mean(0)) / len(frames))


def _cheapest_way(curve: list[tuple[float, float]]) -> Iterator[tuple[float, int]]:
    """The slope and the index of each corner of the lower hull of points (saving, error)."""
    reached = 0
    while ahead := [
        ((error - curve[reached][1]) / (saved - curve[reached][0]), index)
        for index, (saved, error) in enumerate(curve)
        if index > reached and saved > curve[reached][0]
    ]:
        price, reached = min(ahead)
        yield price, reached
