"""How right a run's answers are, whatever its task."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.readout import NO_CLASS, Readout
from neurosar.runs.answers import has_mismatch, kept_share
from neurosar.runs.metrics import Accuracy, confusion
from neurosar.runs.run import Run
from neurosar.runs.task_metrics import OwnMetrics, iou_by_class, metrics_of, r2_by_output

_MOST_TRACES = 4
_MOST_POINTS = 1000


@dataclass(frozen=True)
class OutputTrace:
    """The first rows of one output of a regression: samples, or their steps one after another."""

    output: int
    r2: float
    """That over all rows."""
    true: tuple[float, ...] | None
    predicted: tuple[float, ...]
    before: tuple[float, ...] | None
    starts: tuple[int, ...] | None
    """Where each sample starts, if the rows are steps."""


@dataclass(frozen=True)
class ClassOverlap:
    """One class of a map. Its IoU is NaN if it is in neither the labels nor the answers."""

    name: str
    share: float
    iou: float
    before: float | None


class Answered(NamedTuple):
    """The answers of a run of either kind, without padding, and what they are compared with."""

    readout: Readout
    shape: tuple[int, ...]
    """That of the output for one sample and step."""
    classes: tuple[str, ...] | None
    labels: np.ndarray | None
    has_mismatch: bool
    values: np.ndarray
    answers: np.ndarray
    float_values: np.ndarray | None
    float_answers: np.ndarray | None
    lengths: np.ndarray | None = None
    """The steps of each sample, if each step has an answer."""


def scored(run: Run, own: OwnMetrics | None) -> dict[str, Any]:
    """The members of a spiking network's report that say how right the answers are."""
    whole, run = run, run.end_to_end
    readout, before = run.readout, run.original_predictions
    found = unscored(own, "Simulate", run.labels is not None and run.has_answers)
    if not run.has_answers:
        return found
    found |= {
        "task": readout.task,
        "readout": readout.described(),
        "is_per_step": readout.is_per_step,
    }
    found["has_own_readout"] = readout != Readout(readout.usual)
    if run.labels is None and before is None and readout.task != "regression":
        return found
    if readout.task == "classes" and not readout.is_decided:
        scores = readout.rows(readout.scores(run.values))
        found["ties"] = float(((scores == scores.max(1, keepdims=True)).sum(1) > 1).mean())
    lengths = np.full(whole.samples, whole.steps) if whole.lengths is None else whole.lengths
    answered = Answered(
        *(readout, run.output.shape[2:], run.classes, run.labels, has_mismatch(whole.findings)),
        *(run.values, run.predictions, run.original_scores, before),
        lengths if readout.is_per_step else None,
    )
    return found | scores_of(answered, own)


def unscored(own: OwnMetrics | None, verb: str, can_be_scored: bool) -> dict[str, Any]:
    """The members that a report has without answers. The user's own metrics need some."""
    if own and not can_be_scored:
        raise NeurosarError(f"metrics need labels and predictions. {verb} with labels.")
    return dict.fromkeys(("accuracy", "same_predictions", "confusion"))


def scores_of(run: Answered, own: OwnMetrics | None) -> dict[str, Any]:
    """The members of any report that compare the answers with the labels and with float."""
    readout, answers, before = run.readout, run.answers, run.float_answers
    found: dict[str, Any] = {}
    labels = None if run.has_mismatch else run.labels
    if labels is not None:
        found["metrics"] = metrics_of(readout, labels, answers, run.values, own)
    if labels is not None and before is not None:
        found["original_metrics"] = metrics_of(readout, labels, before, run.float_values, own)
    true, after, earlier = (
        None if each is None else readout.rows(each) for each in (run.labels, answers, before)
    )
    assert after is not None
    if before is not None and not readout.has_classes(run.shape):
        found["agreement"] = metrics_of(readout, before, answers)
    if readout.task == "regression":
        return found | {"traces": _traces(run.lengths, true, after, earlier)}
    if earlier is not None:
        found["same_predictions"] = kept_share(earlier.ravel(), after.ravel(), run.values)
    if true is None:
        return found
    is_scored = true != NO_CLASS
    true, after = true[is_scored], after[is_scored]
    earlier = None if earlier is None else earlier[is_scored]
    count = readout.classes(run.shape) or int(max(true.max(), after.max())) + 1
    count = max(count, len(run.classes or ()))
    if readout.task == "map":
        return found | {"overlaps": _overlaps(run.classes, count, true, after, earlier)}
    # Where the outputs do not match the labels, the confusion matrix shows how.
    found["confusion"] = confusion(true, after, count)
    return found | {"accuracy": None if labels is None else Accuracy.of(true, after, earlier)}


def _traces(
    lengths: np.ndarray | None,
    true: np.ndarray | None,
    after: np.ndarray,
    before: np.ndarray | None,
) -> tuple[OutputTrace, ...]:
    def first(rows: np.ndarray, output: int) -> tuple[float, ...]:
        shown = rows[:_MOST_POINTS]
        return tuple(shown.reshape(len(shown), -1)[:, output].astype(float).tolist())

    r2 = np.full(after[0].size, np.nan) if true is None else r2_by_output(true, after)
    starts = None
    if lengths is not None:
        ends = np.cumsum(lengths)
        starts = (0, *ends[:-1][ends[:-1] < _MOST_POINTS].tolist())
    return tuple(
        OutputTrace(
            output,
            float(r2[output]),
            None if true is None else first(true, output),
            first(after, output),
            None if before is None else first(before, output),
            starts,
        )
        for output in np.unique(np.linspace(0, len(r2) - 1, _MOST_TRACES).astype(int)).tolist()
    )


def _overlaps(
    names: tuple[str, ...] | None,
    count: int,
    true: np.ndarray,
    after: np.ndarray,
    before: np.ndarray | None,
) -> tuple[ClassOverlap, ...]:
    shares, ious = np.bincount(true, minlength=count) / len(true), iou_by_class(true, after, count)
    earlier = [None] * count if before is None else iou_by_class(true, before, count).tolist()
    columns = names or map(str, range(count)), shares.tolist(), ious.tolist(), earlier
    return tuple(map(ClassOverlap, *columns))
