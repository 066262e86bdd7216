"""Operating points: how often inferences come, and whether the hardware keeps up with them."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.findings import Finding
from neurosar.runs.timeline import Timeline
from neurosar.support.text import si

_SLACK = 1 + 1e-9
"""This keeps rounding from refusing a rate that a report gave as the highest."""


@dataclass(frozen=True)
class OperatingPoint:
    """With neither member, one inference follows another as fast as the hardware can go."""

    rate: float | None = None
    """Inferences a second, with idle time between them."""
    step_time: float | None = None
    """The seconds from one of a sensor's steps to the next. A CNN's frame is its only step."""

    def __post_init__(self) -> None:
        for name, unit in (("rate", "inferences a second"), ("step_time", "seconds")):
            if (given := getattr(self, name)) is None:
                continue
            is_number = isinstance(given, Real) and not isinstance(given, bool)
            if not (is_number and 1e-12 <= float(given) <= 1e12):
                raise NeurosarError(
                    f"{name} is in {unit}, and must be a number from 1e-12 to 1e12, not {given!r}."
                )
            object.__setattr__(self, name, float(given))

    @property
    def is_paced(self) -> bool:
        return bool(self.rate or self.step_time)

    def described(self, step: str = "step") -> str:
        parts = []
        if self.rate:
            parts.append(f"{si(self.rate)} inference{'s' * (self.rate != 1)} a second")
        if self.step_time:
            parts.append(f"{si(self.step_time, 's')} a {step}")
        return f"at {' and '.join(parts)}" if parts else "flat out"

    def interval(self, steps: float) -> float:
        """The seconds that it gives an inference of so many steps, which is 0 flat out."""
        return 1 / self.rate if self.rate else steps * (self.step_time or 0)

    def period(self, work: float, steps: float) -> float:
        """The seconds from one inference to the next, if each keeps the hardware busy so long."""
        return max(work, self.interval(steps))

    def allows(self, work: float, steps: float) -> bool:
        """Whether the work, and the sensor's steps, fit into the time that an inference has."""
        needed = max(work, steps * (self.step_time or 0))
        return not self.is_paced or needed <= self.interval(steps) * _SLACK


FLAT_OUT = OperatingPoint()


def asked_point(
    rate: float | None, step_time: float | None, flat_out: bool
) -> OperatingPoint | None:
    """The operating point that a user has asked for, or None if it is left to the run."""
    point = OperatingPoint(rate, step_time)
    if flat_out and point.is_paced:
        raise NeurosarError("flat_out (--flat-out) goes with neither a rate nor a step time.")
    return point if flat_out or point.is_paced else None


@dataclass(frozen=True)
class Deadlines:
    """How often the hardware takes longer than a `rate` or a `step_time` allows.

    Attributes:
        of: What has a deadline: a "step", an "inference", a "frame" or a "batch".
        allowed: The seconds that each may take.
        worst: The seconds of work in the slowest, without any wait for those before it.
        missed: The number that take longer than allowed.
        checked: The number that were held against the deadline.
    """

    of: str
    allowed: float
    worst: float
    missed: int
    checked: int

    def __str__(self) -> str:
        verdict = f"{self.missed:,} of {self.checked:,} {self.of}s miss their"
        if self.missed in (0, self.checked):
            verdict = f"Every {self.of} {'misses' if self.missed else 'meets'} its"
        slowest = f"the slowest takes {si(self.worst, 's')} of work"
        return f"{verdict} deadline of {si(self.allowed, 's')}; {slowest}."


@dataclass(frozen=True, eq=False)
class Pace:
    """How busy a chip or an FPGA is at an operating point."""

    point: OperatingPoint
    seconds: np.ndarray
    """[samples, steps]: how long each step keeps it busy. A CNN has one step, for a whole batch."""
    step: str = "step"
    batch: int = 1
    layout: Timeline | None = None
    """How `seconds` are laid out, if not as that."""
    padding: np.ndarray | float = 0.0
    """The seconds that it works behind each sample's end."""

    @cached_property
    def timeline(self) -> Timeline:
        return self.layout or Timeline.of(*self.seconds.shape)

    @property
    def steps(self) -> float:
        """The steps of a mean inference."""
        return self.timeline.mean_length

    @cached_property
    def by_sample(self) -> np.ndarray:
        """The seconds of each inference, flat out."""
        return self.timeline.sums(self.seconds) + self.padding

    @property
    def work(self) -> float:
        """The seconds of a mean inference, flat out."""
        return float(self.by_sample.mean()) / self.batch

    @property
    def period(self) -> float:
        return self.point.period(self.work, self.steps)

    @property
    def keeps_up(self) -> bool:
        return self.point.allows(self.work, self.steps)

    @property
    def deadlines(self) -> Deadlines | None:
        if not self.point.is_paced:
            return None
        of, allowed = self.step, self.point.step_time
        taken, weights = self.timeline.counted(self.seconds)
        if allowed is None:
            of, taken, weights = "inference", self.by_sample, np.ones(self.timeline.samples)
            allowed = self.point.interval(self.steps)
        of, allowed = "batch" if self.batch > 1 else of, allowed * self.batch
        missed = round(weights[taken > allowed * _SLACK].sum())
        return Deadlines(of, allowed, float(taken.max()), missed, round(weights.sum()))

    def findings(self) -> list[Finding]:
        point, deadlines = self.point, self.deadlines
        if not self.keeps_up:
            has = si(point.interval(self.steps), "s")
            why = f"the sensor alone takes {si(self.steps * (point.step_time or 0), 's')}"
            if point.allows(0, self.steps):
                why = f"the hardware needs an estimated {si(self.work, 's')}"
            text = (
                f"It cannot run {point.described(self.step)}: an inference has {has}, and {why}. "
                "No energy, power or latency is given."
            )
            return [Finding("cannot-keep-up", text)]
        if deadlines and deadlines.missed:
            text = f"{deadlines} It keeps up on average, if the input can wait in a buffer."
            return [Finding("missed-deadline", text)]
        return []
