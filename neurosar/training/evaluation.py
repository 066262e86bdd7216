"""Scoring a model on labelled samples."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch

from neurosar.errors import NeurosarError
from neurosar.network.readout import NO_CLASS
from neurosar.runs.metrics import Scores, majority_baseline
from neurosar.training.samples import Batches
from neurosar.training.task import Task, joined


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's answers on labelled samples, with their scores.

    Attributes:
        labels: The class number or the target of each sample. Steps or pixels that have their own
            follow each other, without padding and without those that are ignored.
        predictions: What the model answered for each of them.
        loss: The mean loss, without class weights and without the hooks' terms.
        metrics: The readout's metrics by name, such as "accuracy", "iou" or "r2", and your own.
        samples: The number of samples.
        has_classes: Whether the labels are classes. Otherwise only `metrics` scores them.
    """

    labels: np.ndarray
    predictions: np.ndarray
    loss: float
    metrics: dict[str, float] = field(default_factory=dict)
    samples: int = 0
    has_classes: bool = True

    @property
    def _classes(self) -> np.ndarray:
        if not self.has_classes:
            raise NeurosarError("A regression has no classes to score. Its figures are `metrics`.")
        return self.labels

    @property
    def weighted(self) -> Scores:
        """The `precision`, `recall` and `f1`, with each class weighted by its size."""
        return Scores.of(self._classes, self.predictions)

    @property
    def macro(self) -> Scores:
        """The `precision`, `recall` and `f1`, with all classes weighted alike."""
        return Scores.of(self._classes, self.predictions, macro=True)

    @property
    def accuracy(self) -> float:
        """The share of the samples that were recognised."""
        return self.weighted.accuracy

    @property
    def majority_baseline(self) -> float:
        """The accuracy of always answering with the largest class."""
        return majority_baseline(self._classes)

    def confusion(self, classes: int) -> np.ndarray:
        """Count the samples by [label, prediction], for this number of classes."""
        known = self.predictions < classes  # a readout's function may answer anything
        pairs = (self._classes * classes + self.predictions)[known]
        return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)

    def as_json(self, classes: int) -> dict[str, Any]:
        """Give the scores and the confusion matrix as plain values."""
        found = {"samples": self.samples, "loss": self.loss, "metrics": self.metrics}
        if not self.has_classes:
            return found
        return found | {
            "accuracy": self.accuracy,
            "majority_baseline": self.majority_baseline,
            **{
                name: {key: value for key, value in asdict(scores).items() if key != "accuracy"}
                for name, scores in (("weighted", self.weighted), ("macro", self.macro))
            },
            "confusion": self.confusion(classes).tolist(),
        }


@torch.no_grad()
def evaluate(
    task: Task,
    batches: Batches,
    device: torch.device,
    advance: Callable[[int], None] = lambda samples: None,
) -> Evaluation:
    """The model must be in eval mode."""
    parts, loss, scored = [], 0.0, 0
    for batch in batches.in_order():
        output = task.output(batch.to(device)).cpu()
        losses, count = task.losses(batches.settings, output, batch)
        loss += float(losses.sum()) if losses.numel() == count else float(losses.mean()) * count
        scored += count
        parts.append(task.answers(output, batch))
        advance(len(batch.labels))
    found, has_classes = joined(parts), task.readout.task != "regression"
    rows = found.labels != NO_CLASS if has_classes else slice(None)
    figures = loss / scored, task.metrics(found), len(batches), has_classes
    return Evaluation(found.labels[rows], found.answers[rows], *figures)
