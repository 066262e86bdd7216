"""Binning events that arrive in chunks, into the steps that the whole recording would give."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from neurosar.data.binning import Layout, account, layout_of, placed_in
from neurosar.data.events import (
    STEP_BIT,
    Events,
    Recorder,
    Recordings,
    fields_of,
    is_events,
    steps_in,
    unwrapped,
)
from neurosar.errors import NeurosarError
from neurosar.network.graph import Network


class _Sample(NamedTuple):
    start: Any = None
    latest: np.ndarray | None = None
    """The last timestamp as it was given, from which the next chunk's may have wrapped."""
    wrapped_by: int = 0
    waiting: np.ndarray = np.zeros(0, np.int64)
    """The events of steps that are not given yet, which count from the first of those steps."""
    reached: int = 0
    """The steps up to that of its latest event."""


@dataclass(frozen=True, eq=False)
class ChunkBinner:
    """Where a stream of events has got to. It never changes, so a bad chunk does no harm."""

    network: Network
    step_time: float | None
    steps: int = 0
    _samples: tuple[_Sample, ...] = ()
    _options: Events = field(default_factory=lambda: Events(None))
    _layout: Layout | None = None
    _tally: Counter[str] = field(default_factory=Counter)
    _seen: Recordings | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        if self._seen is None or self._layout is None:
            return ()
        seen = replace(self._seen, lengths=np.array([each.reached for each in self._samples]))
        spiking = self.network.model_inputs[0].spiking
        return tuple(account(self._tally, seen, self._layout, spiking, self.steps))

    def after(
        self, chunk: Any, until: float | None = None, ends: bool = False
    ) -> tuple["ChunkBinner", Any]:
        """Give the next state, and as `SparseSteps` the steps that are complete for all samples.

        Those are the steps before that of the latest event, or else before the time `until`. If
        the stream `ends`, they are all that hold events.
        """
        if len(self.network.model_inputs) > 1:
            raise NeurosarError("Only a network with one input takes a stream of events.")
        [node] = self.network.model_inputs
        options = replace(chunk, data=None) if isinstance(chunk, Events) else self._options
        chunk = chunk.data if isinstance(chunk, Events) else chunk
        pieces = [chunk] if is_events(chunk) else list(chunk)
        before = self._samples or (_Sample(options.start),) * len(pieces)
        if len(pieces) != len(before) or not pieces:
            raise NeurosarError(f"The stream has {len(before)} sample(s), but got {len(pieces)}.")
        recorder = Recorder(self.step_time or self.network.step_time, options)
        samples = [self._taken(recorder, *each) for each in zip(before, pieces, strict=True)]
        new = recorder.kept()
        if new.tally["early"] and (self.steps or options.start is None):
            raise NeurosarError(
                f"{new.tally['early']:,} event(s) of this chunk come before step {self.steps:,}, "
                "which the stream has reached. Give chunks in the order of time, or reset it."
            )
        events = [np.concatenate([x.waiting, new[number]]) for number, x in enumerate(samples)]
        lengths = zip(samples, new.lengths.tolist(), strict=True)
        samples = [x._replace(reached=max(x.reached, n and self.steps + n)) for x, n in lengths]
        count = max(0, _complete(samples, new, until, ends) - self.steps)

        layout = self._layout or (layout_of(new, node.shape) if len(new.events) else None)
        ends_at = np.cumsum([len(each) for each in events])
        every = replace(new, events=np.concatenate(events), ends=ends_at)
        inside = layout or Layout(1, 1, 1)
        kept, tally = placed_in(every, inside, node.shape, node.spiking, count)
        del tally["late"]
        for number, each in enumerate(events):
            waits = (each >> STEP_BIT >= count) & inside.holds(each)
            samples[number] = samples[number]._replace(waiting=each[waits] - (count << STEP_BIT))
        polarities = new.polarities | (self._seen.polarities if self._seen else frozenset())
        state = replace(
            self,
            steps=self.steps + count,
            _samples=tuple(samples),
            _options=options,
            _layout=layout,
            _tally=self._tally + tally,
            _seen=replace(new, events=np.zeros(0, np.int64), polarities=polarities),
        )
        return state, kept.pick(np.arange(len(samples)), count)

    def _taken(self, recorder: Recorder, sample: _Sample, piece: Any) -> _Sample:
        try:
            fields = fields_of(piece)
        except NeurosarError as error:
            raise NeurosarError(f"A chunk {error}") from None
        if len(given := fields["t"]):
            joined = given if sample.latest is None else np.concatenate([sample.latest, given])
            times = unwrapped(joined)[-len(given) :] + sample.wrapped_by
            wrapped_by = 0 if times.dtype.kind == "f" else int(times[-1]) - int(given[-1])
            start = times.min() if sample.start is None else sample.start
            sample = sample._replace(start=start, latest=given[-1:].copy(), wrapped_by=wrapped_by)
            fields["t"] = times
        recorder.add(fields, sample.start, self.steps)
        return sample


def _complete(samples: list[_Sample], new: Recordings, until: float | None, ends: bool) -> int:
    last = max(each.reached for each in samples) if ends else 0
    if until is None:
        return last or min(each.reached for each in samples) - 1
    since = np.array([0 if each.start is None else until - each.start for each in samples])
    return max(last, int(steps_in(since, new.options.time_unit, new.step_time).min()))
