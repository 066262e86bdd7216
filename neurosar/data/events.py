"""Recordings of events: their fields, their clocks, and the step in which each event falls."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from neurosar.data.dataset import as_array
from neurosar.data.kept import Spool
from neurosar.errors import NeurosarError, whole_number

MAX_SIDE = 1 << 16
MAX_RECORDING_STEPS = 100_000_000
STEP_BIT, ON_BIT, ROW_BIT = 33, 32, 16
"""An event is kept in an int64, as its step, its polarity, y and x from these bits on."""
UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

_FIELDS = {
    "t": ("t", "ts", "time", "times", "timestamp", "timestamps"),
    "x": ("x", "unit", "units", "channel", "address"),
    "y": ("y",),
    "p": ("p", "on", "pol", "polarity"),
}
_EPOCH_NANOSECONDS = 1e17

Fields = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Events:
    """Recordings of events, with what their arrays do not say about them.

    It goes wherever data goes. It is needed only where the defaults below do not hold.

    Attributes:
        data: An event array, or a list, data set, loader, folder or zip of them.
        time_unit: The unit of `t`: "s", "ms", "us" or "ns". The default is microseconds.
        sensor: The sensor's (width, height), for a flat input that does not show them.
        start: The time at which every recording starts, in the unit of `t`. By default each
            starts with its first event.
        crop: Whether events outside the network's input are dropped and counted. By default they
            are refused.

    Raises:
        NeurosarError: If an attribute has a value that it cannot have.

    Example:
        ```python
        data = neurosar.Events(recordings, time_unit="s", start=0)
        run = neurosar.simulate(net, data, step_time=1e-3)
        ```
    """

    data: Any
    _: KW_ONLY
    time_unit: str | None = None
    sensor: tuple[int, int] | None = None
    start: float | None = None
    crop: bool = False

    def __post_init__(self) -> None:
        if self.time_unit not in (None, *UNITS):
            raise NeurosarError(
                f"time_unit (--time-unit) is s, ms, us or ns, not '{self.time_unit}'."
            )
        if self.sensor is not None:
            if np.shape(self.sensor) not in ((2,), (3,)):  # Tonic adds the polarities
                raise NeurosarError(f"sensor is (width, height), not {self.sensor}.")
            for side in self.sensor:
                whole_number("A side of the sensor", side, 1, MAX_SIDE)
        if not (self.start is None or (isinstance(self.start, Real) and abs(self.start) < np.inf)):
            raise NeurosarError(f"start is a time in the unit of t, not {self.start}.")


def name_the_unit(likely: str) -> str:
    return f"Name the unit, as in neurosar.Events(data, time_unit='{likely}') (--time-unit)."


def check_step_time(step_time: object) -> None:
    is_number = isinstance(step_time, Real) and not isinstance(step_time, bool)
    if not (step_time is None or (is_number and 0 < step_time < np.inf)):  # type: ignore[operator]
        raise NeurosarError(
            f"step_time (--step-time) is the length of a step in seconds, such as 1e-3, not "
            f"{step_time}."
        )


def _names(given: Any) -> dict[str, str]:
    """Find the fields of a structured array, the keys of a dict or the columns of a table."""
    if isinstance(given, np.ndarray):
        own = given.dtype.names or ()
    else:
        own = given if isinstance(given, Mapping) else getattr(given, "columns", ())
    spelt = {str(name).lower(): name for name in own}
    return {key: spelt[name] for key in _FIELDS for name in _FIELDS[key][::-1] if name in spelt}


def is_events(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return given.dtype.names is not None
    names = _names(given)
    return {"t", "x"} <= names.keys() and all(np.ndim(given[key]) == 1 for key in names.values())


@dataclass(frozen=True, eq=False)
class Recordings:
    """Events that have their steps, but no place in an input yet."""

    events: np.ndarray
    ends: np.ndarray
    """Where each recording ends in `events`."""
    lengths: np.ndarray
    """Each recording's steps, up to that of its last event."""
    extent: tuple[int, int]
    """The least width and height that hold all events."""
    polarities: frozenset[bool]
    has_rows: bool
    tally: Counter[str]
    step_time: float
    options: Events
    sensor: tuple[int, ...] | None = None
    """The width, the height and perhaps the polarities, as far as the data's source knows."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.ends), int(self.lengths.max())

    def __getitem__(self, number: Any) -> np.ndarray:
        return self.events[self.ends[number - 1] if number else 0 : self.ends[number]]


class Recorder:
    """It takes recordings, one after another."""

    def __init__(self, step_time: float | None, options: Events) -> None:
        if step_time is None:
            raise NeurosarError(
                "Events are binned into steps, so they need step_time (--step-time): the length "
                "of a step in seconds, as in training, such as 1e-3."
            )
        self.step_time, self.options = step_time, options
        self._events, self._tally = Spool(np.int64), Counter[str]()
        self._ends: list[int] = []
        self._lengths: list[int] = []
        self._extent, self._polarities, self._has_rows = (0, 0), set[bool](), False

    def add(self, recording: Any, start: float | None = None, past: int = 0) -> None:
        """A piece of a stream has a `start` of its own, and follows `past` steps."""
        try:
            start = self.options.start if start is None else start
            events, length = self._packed(fields_of(recording), start, past)
        except NeurosarError as error:
            raise NeurosarError(f"Recording {len(self._ends)} {error}") from None
        self._events.add(events)
        self._ends.append(self._events.size)
        self._lengths.append(length)

    def kept(self) -> Recordings:
        return Recordings(
            self._events.whole(),
            np.array(self._ends),
            np.array(self._lengths),
            self._extent,
            frozenset(self._polarities),
            self._has_rows,
            self._tally,
            self.step_time,
            self.options,
        )

    def _packed(self, fields: Fields, start: float | None, past: int) -> tuple[np.ndarray, int]:
        self._has_rows |= "y" in fields
        self._tally["events"] += (count := len(fields["t"]))
        if not count:
            return np.zeros(0, np.int64), 0
        steps = self._steps(fields["t"], start, past)
        x, y = (_whole(fields.get(key, np.zeros(count, np.int64)), key) for key in "xy")
        on = _polarity(fields.get("p", np.zeros(count, bool)))
        length = max(0, int(steps.max()) + 1)
        if np.bitwise_or.reduce(x | y) >> ROW_BIT or steps.min() < 0:
            is_out = (is_off := (x | y) >> ROW_BIT != 0) | (steps < 0)
            if is_off.any() and not self.options.crop:
                raise NeurosarError(off_sensor(x[is_off], y[is_off], "any sensor"))
            self._tally.update(off=int(is_off.sum()), early=int((is_out & ~is_off).sum()))
            steps, x, y, on = (each[~is_out] for each in (steps, x, y, on))
        width, height = (int(each.max(initial=-1)) + 1 for each in (x, y))
        self._extent = max(self._extent[0], width), max(self._extent[1], height)
        self._polarities |= {bool(on.any()), bool(on.all())} if len(on) else set()
        return steps << STEP_BIT | on.astype(np.int64) << ON_BIT | y << ROW_BIT | x, length

    def _steps(self, given: np.ndarray, start: float | None, past: int) -> np.ndarray:
        named, times = self.options.time_unit, unwrapped(given)
        if times.dtype.kind == "f":
            if not np.isfinite(times).all():
                raise NeurosarError("has a time that is NaN or infinite.")
            if not named and (span := np.ptp(times)) < 1e4 and (times % 1).any():
                raise NeurosarError(
                    f"has times that span {span:g} and look like seconds or milliseconds, but t is "
                    f"read as microseconds. {name_the_unit('s' if span < 10 else 'ms')}"
                )
        self._tally["wrapped"] += int(times[-1]) != int(given[-1])
        if not named and times[0] > _EPOCH_NANOSECONDS:
            raise NeurosarError(
                f"has the time {times[0]}, which looks like nanoseconds since 1970, but t is read "
                f"as microseconds. {name_the_unit('ns')}"
            )
        if (jumps := np.diff(times)).min(initial=0) < 0:
            self._tally["disordered"] += int((jumps < 0).sum())
            # Shuffled events jump forwards as far as they jump back.
            self._tally["restarted"] += bool(-jumps.min() > np.ptp(times) / 2 > 2 * jumps.max())
        since = times - (times.min() if start is None else start)
        self._tally["lasting"] += bool(since.max() > since.min())
        steps = steps_in(since, named, self.step_time) - past
        if steps.max() >= MAX_RECORDING_STEPS:
            raise NeurosarError(
                f"lasts {steps.max() + 1:,.0f} steps; the limit is "
                f"{MAX_RECORDING_STEPS:,}. Look for stray timestamps, and check step_time and the "
                f"unit of t, which may be nanoseconds. {name_the_unit('ns')}"
            )
        return np.maximum(steps, -1).astype(np.int64)


def steps_in(since: np.ndarray, time_unit: str | None, step_time: float) -> np.ndarray:
    """Count the whole steps in these times, as floats."""
    unit = UNITS[time_unit or "us"]
    if since.dtype.kind == "f" and unit > 1e-6 and step_time >= 1e-5:
        # A float such as 0.003 lies just beside the edge of a step, on either side.
        since, unit = np.rint(since * (unit / 1e-6)), 1e-6
    return np.floor(since / float(f"{step_time / unit:.12g}") + 1e-9)


def unwrapped(times: np.ndarray) -> np.ndarray:
    """Sensors count in 24, 31 or 32 bits, and an array's own type may have overflowed too."""
    if times.dtype.kind == "f":
        return times.astype(np.float64)
    widths = {24, 31, 32, min(32, max(16, 8 * times.itemsize))}
    times = times.astype(np.int64)
    if (jumps := np.diff(times)).min(initial=0) >= 0:
        return times
    for period in (1 << width for width in sorted(widths) if np.ptp(times) < 1 << width):
        wraps = jumps < -period // 2
        longest_pause = max(period // 256, 4 * int(jumps.max()))
        is_counter = wraps.any() and jumps.max() < period // 8
        if is_counter and (jumps[wraps] + period).max() <= longest_pause:
            times[1:] += np.cumsum(wraps) * period
            break
    return times


def off_sensor(x: np.ndarray, y: np.ndarray, sensor: str) -> str:
    return (
        f"has {len(x):,} event(s) off the sensor: x={x[0]}, y={y[0]} lies outside {sensor}. Check "
        "that x and y are not swapped, and downsample as in training. To drop such events and "
        "count them, pass neurosar.Events(data, crop=True) (--crop)."
    )


def fields_of(recording: Any) -> Fields:
    names = _names(recording)
    if not {"t", "x"} <= names.keys():
        own = getattr(getattr(recording, "dtype", None), "names", None) or ["none"]
        raise NeurosarError(
            f"must have the fields x and t, and may have y and p. It has: {', '.join(own)}."
        )
    fields = {key: as_array(recording[name]) for key, name in names.items()}
    if len(shapes := {each.shape for each in fields.values()}) > 1 or fields["t"].ndim != 1:
        raise NeurosarError(
            f"must have one x, y, t and p for each event, but their shapes are {sorted(shapes)}."
        )
    return fields


def _whole(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind == "f" and (odd := values[~np.isfinite(values) | (values % 1 != 0)]).size:
        raise NeurosarError(f"has {name}={odd[0]}, which is no pixel. Round it as in training.")
    return values.astype(np.int64)


def _polarity(values: np.ndarray) -> np.ndarray:
    if values.dtype != bool:
        on = values == 1
        if not ((on | (values == 0)).all() or (on | (values == -1)).all()):
            raise NeurosarError(
                f"has the polarities {np.unique(values)[:5].tolist()}. They must be 0 and 1, -1 "
                "and 1, or bool."
            )
        return on
    return values
