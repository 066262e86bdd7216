"""How a run's figures vary: from sample to sample, from chip to chip, and with its steps."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurosar.costs.energy import Bill
from neurosar.runs.run import Run
from neurosar.runs.steps import by_sample
from neurosar.runs.task_metrics import metrics_of

_BINS = 24
_MOST_POINTS = 32


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float
    lowest: float
    fifth_percentile: float
    median: float
    ninety_fifth_percentile: float
    highest: float
    histogram: tuple[int, ...]
    """The counts in even bins from the lowest value to the highest."""

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        low, *middle, high = np.percentile(values, [0, 5, 50, 95, 100]).tolist()
        bins = np.minimum((values - low) / (high - low or 1) * _BINS, _BINS - 1).astype(int)
        deviation = float(values.std(ddof=1)) if len(values) > 1 else 0.0
        histogram = tuple(np.bincount(bins, minlength=_BINS).tolist())
        return cls(float(values.mean()), deviation, low, *middle, high, histogram)  # type: ignore[call-arg, arg-type]


@dataclass(frozen=True)
class OverChips:
    chips: int
    accuracy: Spread | None
    accuracies: tuple[float, ...]
    agreement: Spread | None
    """The share of answers that are those of the draw of mismatch that the run shows."""
    metrics: dict[str, Spread] = field(default_factory=dict)
    """The spread of each metric, where samples have no single class."""

    @classmethod
    def of(cls, run: Run) -> "OverChips | None":
        if (answers := run.chip_predictions) is None:
            return None
        if not run.has_classes:
            return cls(len(answers), None, (), None, _over_chips(run.end_to_end))
        agreement = Spread.of((answers == run.predictions).mean(1))
        if run.labels is None:
            return cls(len(answers), None, (), agreement)
        right = (answers == run.labels).mean(1)
        return cls(len(answers), Spread.of(right), tuple(right.tolist()), agreement)


def _over_chips(run: Run) -> dict[str, Spread]:
    if run.labels is None or run.chip_predictions is None:
        return {}
    found = [metrics_of(run.readout, run.labels, each) for each in run.chip_predictions]
    columns = {name: np.array([each[name] for each in found]) for name in found[0]}
    return {name: Spread.of(each) for name, each in columns.items() if np.isfinite(each).all()}


@dataclass(frozen=True)
class AfterSteps:
    """An inference cut short. Static energy is taken at the whole run's mean length of a step."""

    steps: int
    accuracy: float | None
    energy: float | None


def against_steps(run: Run, bill: Bill | None) -> tuple[AfterSteps, ...]:
    readout = run.readout
    if run.fixed_steps or (run.labels is None and bill is None) or readout.is_function:
        return ()
    if readout.task != "classes" or readout.is_per_step or not run.holds_all_steps:
        return ()
    points = np.unique(np.linspace(1, run.steps, _MOST_POINTS).round().astype(int)).tolist()

    def answers(output: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
        return np.stack([readout.answers(readout.values(output[:x], lengths)) for x in points], 1)

    right: Any = [None] * len(points)
    if run.labels is not None:
        right = (run.labels == by_sample(answers, run.output, run.lengths).T).mean(1).tolist()
    return tuple(
        AfterSteps(steps, accuracy, bill.cut_short(np.full(run.samples, steps)) if bill else None)
        for steps, accuracy in zip(points, right, strict=True)
    )
