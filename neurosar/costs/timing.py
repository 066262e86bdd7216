"""How long a chip takes, with one inference streaming in behind another.

Each layer works on an earlier step than the one before it. A core receives and sends at the same
time, so a step lasts as long as the busiest half of a core, or the busiest link, plus the barrier.
The port works beside them, and holds a step up only if it needs longer than that.
Each sample is timed as if it followed itself, so that their order does not matter.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from neurosar.costs.point import FLAT_OUT, OperatingPoint, Pace
from neurosar.costs.port import Transfers
from neurosar.runs.cores import COUNTERS, HOPS, SENDING, CoreCounts
from neurosar.runs.steps import held
from neurosar.runs.timeline import Thinned, Timeline
from neurosar.targets import Hardware
from neurosar.targets.figures import Basis, weakest

_CELLS = 1 << 20
"""At most so many loads, one for each place and step, are worked out at once."""
_FEWEST = 1024
"""A block has at least so many steps, for which it pays to work out the weights."""


@dataclass(frozen=True)
class Times:
    """The times of a run on a chip, in seconds.

    A place is the receiving half of a core, its sending half, or a link, in that order.
    """

    steps: np.ndarray
    """[samples, steps]: how long the cores and the mesh take for each of the chip's steps."""
    timeline: Timeline
    """How all arrays over samples and steps are laid out."""
    depth: int
    """The steps that the last layer runs behind the input."""
    barrier: float
    busy: np.ndarray
    """[places]: how long each is busy in a mean step."""
    decisive: np.ndarray
    """[places]: the length of all the steps in which each was the slowest."""
    basis: Basis
    """The weakest among the times that set the length of a step."""
    interval: int | None = None
    padding_step: float = 0.0
    """The length of each step from a sample's end to that of the chip's `interval`."""
    point: OperatingPoint = FLAT_OUT
    transfers: Transfers | None = None
    """It is None if the port is left out."""

    @property
    def port(self) -> np.ndarray:
        """[(in, out), samples, steps]: how long the port takes in each of the chip's steps."""
        if self.transfers is None:
            return np.zeros((2, 1, 1))
        inward, outward = self.transfers.seconds
        return np.stack([inward, self.timeline.delayed(outward, self.depth)])

    @cached_property
    def pace(self) -> Pace:
        seconds = np.maximum(self.steps, self.port.max(0))
        padding = self.padding_step * self.timeline.steps_to(self.interval)
        return Pace(self.point, seconds, layout=self.timeline, padding=padding)

    @property
    def period(self) -> float:
        """The seconds from one inference to the next, at the operating point."""
        return self.pace.period

    @property
    def latency(self) -> float:
        """The seconds from the first input to the last output, which is `depth` steps late."""
        return float(self.until(self.timeline.lengths + self.depth).mean())

    @property
    def draining_steps(self) -> float:
        """The steps that an inference adds to empty the pipeline, if no other follows at once."""
        if not (self.point.rate and self.pace.work):
            return 0.0
        spare = (self.period - self.pace.work) / self.timeline.mean(self.steps)
        return float(min(self.depth, spare))

    def until(self, steps: np.ndarray) -> np.ndarray:
        """For each sample: the length of its first so many steps, which may go round again."""
        timeline, seconds = self.timeline, self.pace.seconds
        if isinstance(timeline, Thinned):  # beside so many steps, a wait at the end is nothing
            step = np.maximum(timeline.sums(seconds) / timeline.lengths, self.point.step_time or 0)
            return steps * step
        groups, spans = (
            list(timeline.groups()),
            np.minimum(timeline.lengths + self.depth, steps.max()),
        )
        works = [timeline.wrapped(seconds, group, spans[group].max()) for group in groups]
        if self.point.rate:
            whole = sum(
                (work * (np.arange(work.shape[1]) < spans[group, None])).sum()
                for group, work in zip(groups, works, strict=True)
            )
            # If the next inference is still far off, no input comes in while this one drains.
            if whole / timeline.samples * self.point.rate <= 1:
                draining = np.maximum(self.steps, self.port[1])
                for group, work in zip(groups, works, strict=True):
                    is_over = np.arange(work.shape[1]) >= timeline.lengths[group, None]
                    work[is_over] = timeline.wrapped(draining, group, work.shape[1])[is_over]
        found = np.empty(timeline.samples)
        for group, work in zip(groups, works, strict=True):
            found[group] = self._finished(work, steps[group])
        return found

    def _finished(self, work: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """When each sample has done so many of these steps."""
        index = np.arange(work.shape[1])
        work = work * (index < steps[:, None])
        if not (step_time := self.point.step_time):
            return work.sum(1)
        # No step starts before its input is there, and a late one holds up those behind it.
        starts = np.minimum(index, steps[:, None]) * step_time
        ends = starts + work[:, ::-1].cumsum(1)[:, ::-1]
        return np.maximum(ends.max(1), steps * step_time)

    def of_samples(self, picked: np.ndarray) -> "Times":
        timeline, transfers = self.timeline, self.transfers
        if transfers:
            parts = {name: timeline.picked(x, picked) for name, x in transfers.parts.items()}
            transfers = Transfers(transfers.port, parts, transfers.factors)
        steps = timeline.picked(self.steps, picked)
        return replace(self, steps=steps, timeline=timeline.of_samples(picked), transfers=transfers)


def places_of(cores: CoreCounts) -> np.ndarray:
    """For each meter, the place in `Times` that its events keep busy."""
    sides = np.array([2 if name in HOPS else name in SENDING for name in COUNTERS])
    return cores.meters.place + sides[cores.meters.counter] * cores.mapping.cores


class Clock:
    """Each place's load is a weighted sum of signals: rows of counts, each at some lag."""

    def __init__(self, cores: CoreCounts, hardware: Hardware) -> None:
        assert hardware.timing is not None
        assert hardware.mesh is not None
        self.counts, self.meters, self.timing = held(cores.counts), cores.meters, hardware.timing
        self.cores, self.timeline = cores, cores.timeline
        tiles = len(np.unique(cores.mapping.used // hardware.mesh.cores_per_tile.value))
        self.prices = {name: self.timing.si(name) for name in (*COUNTERS, "shortest_step")}
        self.prices["barrier"] = self.timing.barrier.seconds(tiles)
        self.place, self.places = places_of(cores), 2 * cores.mapping.cores + len(cores.links)
        rows = len(self.counts)
        keys, signal = np.unique(self.meters.lag * rows + self.meters.row, return_inverse=True)
        self.lags, self.rows = np.divmod(keys, rows)
        self.order = np.argsort(self.place, kind="stable")
        starts = np.searchsorted(self.place[self.order], np.arange(self.places + 1))
        entries = np.zeros(len(signal)), signal[self.order], starts
        self.weights = csr_array(entries, shape=(self.places, len(keys)))

    def times(self) -> Times:
        timeline, parts, busy, decisive = self.timeline, [], *np.zeros((2, self.places))
        barrier, shortest = self.prices["barrier"], self.prices["shortest_step"]
        for some in timeline.chunks(_CELLS // self.places):
            own = timeline.of_samples(some)
            weights = own.weighted(np.ones(own.shape)).ravel()
            for steps, loads in self._in_blocks(self.signals(some), self.prices):
                parts.append(part := self._lengths(loads, self.prices))
                longer = part * (part > shortest) * weights[steps]
                decisive += np.bincount(loads.argmax(0), longer, self.places)
                busy += loads.sum(1) if own.weights is None else loads @ weights[steps]
        lengths = np.concatenate(parts).reshape(timeline.shape)
        counters = np.unique(self.meters.counter[decisive[self.place] > 0])
        deciding = ["barrier", *(COUNTERS[index] for index in counters)] * bool(decisive.any())
        deciding += ["shortest_step"] * bool((lengths == shortest).any())
        basis = weakest(price.basis for price in map(self.timing.price, deciding) if price)
        found = int(self.lags.max()), barrier, busy / timeline.steps, decisive, basis
        return Times(
            lengths, timeline, *found, self.cores.interval, self._padding_step(self.prices)
        )

    def retimed(self, times: Times, signals: np.ndarray, scaled: Mapping[str, float]) -> Times:
        """Give the times of the samples that have these signals, if some prices were multiplied."""
        prices = {name: price * scaled.get(name, 1) for name, price in self.prices.items()}
        parts = [self._lengths(loads, prices) for _, loads in self._in_blocks(signals, prices)]
        steps = np.concatenate(parts).reshape(times.steps.shape)
        return replace(times, steps=steps, padding_step=self._padding_step(prices))

    def signals(self, samples: slice | np.ndarray) -> np.ndarray:
        """Give the counts of these samples at each lag, as [signals, samples x steps]."""
        counts, own = self.timeline.picked(self.counts, samples), self.timeline.of_samples(samples)
        seen = [own.delayed(counts[self.rows[self.lags == x]], x) for x in np.unique(self.lags)]
        found = np.concatenate(seen).reshape(len(self.rows), -1)
        return found.astype(np.float64) if found.size <= _CELLS else found

    def _in_blocks(
        self, signals: np.ndarray, prices: dict[str, float]
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """The loads of some steps after others, so that long samples take little memory."""
        steps = signals.shape[1]
        size = steps if self.places * steps <= _CELLS else max(_CELLS // 8 // self.places, _FEWEST)
        for some in (slice(first, first + size) for first in range(0, steps, size)):
            yield some, self._loads(np.ascontiguousarray(signals[:, some], np.float64), prices)

    def _padding_step(self, prices: dict[str, float]) -> float:
        if not self.cores.interval:
            return 0.0
        counts = np.zeros(len(self.counts)) if self.cores.padding is None else self.cores.padding
        loads = self._loads(counts[self.rows, None].astype(np.float64), prices)
        return float(self._lengths(loads, prices)[0])

    def _loads(self, signals: np.ndarray, prices: dict[str, float]) -> np.ndarray:
        price = np.array([prices[name] for name in COUNTERS])[self.meters.counter]
        self.weights.data[:] = (price * self.meters.factor)[self.order]
        loads = self.weights @ signals
        loads += np.bincount(self.place, price * self.meters.offset, self.places)[:, None]
        return loads

    def _lengths(self, loads: np.ndarray, prices: dict[str, float]) -> np.ndarray:
        return np.maximum(loads.max(0) + prices["barrier"], prices["shortest_step"])
