"""The metrics of each task. They are scikit-learn's, over all scored samples, steps or pixels."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.readout import NO_CLASS, Readout, called
from neurosar.runs.metrics import Scores

OwnMetrics = Mapping[str, Callable[[Any, Any], Any]]
"""Each takes the labels and the answers, as scikit-learn's metrics do, and gives one number."""

_TOP = (2, 3, 5, 10)


class Metric(NamedTuple):
    heading: str
    unit: str = ""
    is_error: bool = False
    """Whether less is better."""


_KNOWN = {
    **{name: Metric(name, "%") for name in ("accuracy", "precision", "recall")},
    **{f"top{k}": Metric(f"top-{k} accuracy", "%") for k in _TOP},
    **{name: Metric(name.upper(), is_error=True) for name in ("rmse", "mae", "mse")},
    "f1": Metric("F1", "%"),
    "iou": Metric("IoU", "%"),
    "r2": Metric("R2"),
}


def metric(name: str) -> Metric:
    """How to show a metric. Of the user's own, only the name is known."""
    return _KNOWN.get(name, Metric(name))


def is_built_in(name: str) -> bool:
    return name in _KNOWN


def main_metric(metrics: Mapping[str, float]) -> str | None:
    """The name of the metric that leads a report."""
    leading = (name for name in ("iou", "accuracy", "r2", "rmse") if name in metrics)
    return next((name for name in leading if not math.isnan(metrics[name])), None)


def metrics_of(
    readout: Readout,
    labels: np.ndarray,
    answers: np.ndarray,
    values: np.ndarray | None = None,
    own: OwnMetrics | None = None,
) -> dict[str, float]:
    """The metrics of answers without padding. Top-k needs the `values` they were made from."""
    labels, answers = (readout.rows(each) for each in (labels, answers))
    if readout.task == "regression":
        found = _of_regression(labels, answers)
    else:
        is_scored = labels != NO_CLASS
        labels, answers = labels[is_scored], answers[is_scored]
        found = _of_classes(labels, answers, readout.task == "map")
        if values is not None and readout.task == "classes" and not readout.is_decided:
            scores = readout.rows(readout.scores(values))[is_scored.ravel()]
            found |= _top(labels, scores)
    return found | {name: _own(name, each, labels, answers) for name, each in (own or {}).items()}


def r2_by_output(targets: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """The R2 of each output of [rows, ...]. It is NaN where the target never changes."""
    targets, answers = (each.reshape(len(each), -1).astype(float) for each in (targets, answers))
    varies = np.ptp(targets, axis=0) > 0
    variance = np.where(varies, targets.var(0), np.nan)
    return 1 - np.square(answers - targets).mean(0) / variance


def iou_by_class(labels: np.ndarray, answers: np.ndarray, classes: int = 0) -> np.ndarray:
    """The IoU of each class. It is NaN for one that is in neither the labels nor the answers."""
    classes = max(classes, labels.max() + 1, answers.max() + 1)
    actual, answered, both = (
        np.bincount(each, minlength=classes)
        for each in (labels, answers, labels[labels == answers])
    )
    return both / np.where(actual + answered > 0, actual + answered - both, np.nan)


def _of_regression(targets: np.ndarray, answers: np.ndarray) -> dict[str, float]:
    errors = (answers.astype(float) - targets).reshape(len(targets), -1)
    r2, squares = r2_by_output(targets, answers), np.square(errors).mean(0)
    r2 = r2[np.ptp(targets.reshape(errors.shape), axis=0) > 0]
    return {
        "r2": float(r2.mean()) if len(r2) else math.nan,
        "rmse": float(np.sqrt(squares).mean()),
        "mae": float(np.abs(errors).mean()),
        "mse": float(squares.mean()),
    }


def _of_classes(labels: np.ndarray, answers: np.ndarray, is_map: bool) -> dict[str, float]:
    if answers.min() < 0:
        raise NeurosarError(f"The readout gave the class {answers.min()}; classes count from 0.")
    found = asdict(Scores.of(labels, answers))
    return {"iou": float(np.nanmean(iou_by_class(labels, answers)))} | found if is_map else found


def _top(labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Of equal scores the first class ranks higher, as it does for the answer."""
    own, places = np.take_along_axis(scores, labels[:, None], 1), np.arange(scores.shape[1])
    ahead = ((scores > own) | ((scores == own) & (places < labels[:, None]))).sum(1)
    return {f"top{k}": float((ahead < k).mean()) for k in _TOP if k < scores.shape[1]}


def check_own_metrics(own: object) -> None:
    is_mapping = isinstance(own, Mapping)
    pairs = own.items() if isinstance(own, Mapping) else ()
    if own is not None and not (
        is_mapping and all(type(k) is str and callable(f) for k, f in pairs)
    ):
        raise NeurosarError(
            "metrics takes a dict from a name to a function of the labels and the predictions."
        )


def _own(name: str, function: Callable[..., Any], labels: np.ndarray, answers: np.ndarray) -> float:
    found = called(function, labels, answers)
    if found.size != 1 or found.dtype.kind not in "buif":
        raise NeurosarError(
            f"The metric '{name}' must give one number, not {found.dtype} of shape "
            f"{list(found.shape)}."
        )
    return float(found.item())
