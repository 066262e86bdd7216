"""What a model is trained to do: its readout, and the loss and the metrics that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from neurosar.data.dataset import Dataset
from neurosar.errors import NeurosarError
from neurosar.network.readout import NO_CLASS, Readout
from neurosar.network.signature import Signature
from neurosar.runs.task_metrics import OwnMetrics, metrics_of
from neurosar.training.differentiable import alike, values_of, within
from neurosar.training.forward import Forward
from neurosar.training.methods import OF_VALUES, Loss
from neurosar.training.samples import Encoded
from neurosar.training.settings import Settings

_FIRST_SPIKE_RANGE = 10
"""The logit by which a spike in the first step leads silence, however many steps there are."""


class Answers(NamedTuple):
    """What a model answered, with a row for each sample or for each of its own steps."""

    labels: np.ndarray
    answers: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Task:
    forward: Forward
    readout: Readout
    own_metrics: OwnMetrics | None = None

    @property
    def keeps_steps(self) -> bool:
        return self.forward.outlet.keeps_steps

    @cached_property
    def _applied(self) -> Readout:
        """The part of the readout that is left to do on what the model returns."""
        over = self.readout.named_over if self.keeps_steps else "last"
        return replace(self.readout, named_over=over, gain=1)

    @cached_property
    def _signature(self) -> Signature:
        return Signature(result_axes=self.forward.outlet.signature.result_axes)

    def suited(self, settings: Settings, asked: set[str]) -> Settings:
        """Let the loss and `best_by` follow the readout unless they were asked for, and check."""
        self._require_visible()
        is_regression, loss, by = self.readout.task == "regression", settings.loss, settings.best_by
        if isinstance(loss, str) and (loss in OF_VALUES) != is_regression:
            if "loss" in asked:
                raise NeurosarError(
                    f"The loss {loss} is not for a readout that gives {self.readout.described()}. "
                    "Leave it out, or name another readout (--readout)."
                )
            loss = "mse" if is_regression else "cross-entropy"
        if loss == "rate-mse" and self.readout.over == "first-spike":
            raise NeurosarError("rate-mse is not for first spikes. Use --loss cross-entropy.")
        if loss == "rate-mse" and not self.keeps_steps and settings.steps > 1:
            raise NeurosarError(
                "rate-mse needs the output of every step, which the model does not return. Use "
                "--loss cross-entropy."
            )
        if self.readout.is_decided and (isinstance(loss, str) or _is_torchs(loss)):
            raise NeurosarError(
                "The readout gives the classes themselves, through which no gradient passes. Let "
                "it give their scores, or pass a function of the output as loss."
            )
        if settings.class_weights and is_regression:
            raise NeurosarError("A regression has no classes to weight. Leave out class_weights.")
        if "best_by" not in asked and by == "accuracy":
            by = self._leading[0]
        if by.lstrip("+-") not in (choices := [*self._metric_names(), "loss", "last"]):
            raise NeurosarError(
                f"This readout has no {by}. Choose best_by from: {', '.join(choices)}."
            )
        return replace(settings, loss=loss, best_by=by)

    def _require_visible(self) -> None:
        """A network gives every step, but training sees only what the model returns."""
        over, signature = self.readout.named_over, self.forward.outlet.signature
        own = ["sum", "mean"] if signature.is_summed else ["last"]
        if signature.is_summed and self.readout.task == "regression":  # where the scale matters
            own = ["mean" if signature.mean_over else "sum"]
        if not (self.keeps_steps or over is None or over in own):
            raise NeurosarError(
                f"The readout '{self.readout}' needs the output of every step, but the model "
                f"returns only their {' or '.join(own)}. Name that, or return the steps."
            )

    @property
    def _leading(self) -> list[str]:
        by_task = {"classes": ["accuracy"], "map": ["iou"], "regression": ["r2", "rmse"]}
        return by_task[self.readout.task]

    def _metric_names(self) -> list[str]:
        both, classes = np.arange(2), self.readout.classes(self.forward.outlet.shape) or 2
        names = [*self.metrics(Answers(both, both, np.eye(2, classes)), own=False)]
        return [*names, *["macro-f1"] * ("f1" in names), *(self.own_metrics or ())]

    def class_names(self, data: Dataset) -> list[str]:
        """Name the classes as the data does, or else by their numbers."""
        if self.readout.task == "regression":
            return []
        count = self.readout.classes(self.forward.outlet.shape) or int(np.max(data.labels)) + 1  # type: ignore[arg-type]
        return list(data.class_names or map(str, range(count)))

    def followed(self, metrics: dict[str, float], best_by: str) -> dict[str, float]:
        """Choose the metrics of the curves. Accuracy has a place of its own there."""
        names = [*self._leading, best_by.lstrip("+-"), *(self.own_metrics or ())]
        return {name: metrics[name] for name in names if name in metrics and name != "accuracy"}

    def output(self, batch: Encoded) -> torch.Tensor:
        """Run a batch. A model that reduces the steps itself is never shown any padding."""
        inputs, lengths = batch.inputs, batch.lengths
        if lengths is None or self.keeps_steps:
            found = self.forward(inputs)
        else:
            parts = [self.forward(inputs[:steps, samples]) for steps, samples in alike(lengths)]
            found = torch.cat(parts, 1)[:, lengths.argsort(stable=True).argsort()]
        is_flat = self.readout.task == "classes" and not self.readout.is_function
        return found.reshape(*found.shape[:2], *((-1,) if is_flat else self.forward.outlet.shape))

    def losses(
        self,
        settings: Settings,
        output: torch.Tensor,
        batch: Encoded,
        weights: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, int]:
        """Give losses whose mean is the batch's, and the number of labels that they stand for."""
        lengths = batch.lengths if self.keeps_steps else None
        labels = batch.labels.to(output) if self.readout.task == "regression" else batch.labels
        loss = settings.method("loss")
        if callable(settings.loss) and not _is_torchs(loss):
            if weights is not None and labels.ndim > 1:
                raise NeurosarError(
                    "With your own loss for steps or maps, weight the classes in it."
                )
            found = self._own_losses(loss, output, labels, lengths)
        else:
            values, labels = self._scored(settings, output, labels, lengths)
            if not len(labels):
                return output.sum() * 0, 0
            found = loss(values if _is_torchs(loss) else values[None], labels)
        return (found if weights is None else found * weights[labels]), len(labels)

    def _own_losses(
        self, loss: Loss, output: torch.Tensor, labels: torch.Tensor, lengths: torch.Tensor | None
    ) -> torch.Tensor:
        """Call the user's function once for each length, so that it never meets padding."""
        is_per_step = self.readout.is_per_step
        labels = labels.transpose(0, 1) if is_per_step else labels
        if lengths is None:
            return loss(output, labels)
        found = output.new_zeros(len(lengths))
        for steps, samples in alike(lengths):
            own = labels[:steps, samples] if is_per_step else labels[samples]
            each = loss(output[:steps, samples], own)
            found[samples] = each if each.shape == found[samples].shape else each.mean()
        return found

    def _scored(
        self,
        settings: Settings,
        output: torch.Tensor,
        labels: torch.Tensor,
        lengths: torch.Tensor | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Give the values and the labels, with a row for each sample, step or pixel that counts."""
        readout = self._applied
        if settings.loss in ("rate-mse", "smoothed") and readout.over == "sum":
            readout = replace(readout, named_over="mean")
        try:
            values = values_of(readout, output, lengths, self._signature)
        except (TypeError, AttributeError, RuntimeError) as error:
            raise NeurosarError(
                f"The readout must work on torch's tensors, for gradients to pass ({error}). "
                "Write it so, or pass a function of the output as loss."
            ) from error
        if readout.over == "first-spike" and readout.task != "regression":
            ends = len(output) if lengths is None else lengths.view(-1, *[1] * (values.ndim - 1))
            values = values * _FIRST_SPIKE_RANGE / ends
        if settings.loss == "rate-mse" and readout.population > 1:
            values = values / readout.population
        if readout.is_per_step:
            values, labels = values.flatten(0, 1), labels.flatten(0, 1)
            if lengths is not None:
                is_own = within(len(output), lengths).T.flatten()
                values, labels = values[is_own], labels[is_own]
        if readout.task == "regression":
            return values, labels
        values = values.movedim(1, -1) if readout.task == "map" else values
        values, labels = values.reshape(labels.numel(), -1), labels.flatten()
        if (labels == NO_CLASS).any():
            values, labels = values[labels != NO_CLASS], labels[labels != NO_CLASS]
        return (-values if readout.least_wins else values), labels

    def answers(self, output: torch.Tensor, batch: Encoded) -> Answers:
        readout, given = self._applied, batch.lengths if self.keeps_steps else None
        lengths = None if given is None else given.cpu().numpy()
        values = readout.values(output.detach().cpu().numpy(), lengths, self._signature)
        found = batch.labels.cpu().numpy(), readout.answers(values, lengths), values
        labels, answers, values = (readout.rows(each, lengths) for each in found)
        return Answers(labels, answers, values if readout.task == "classes" else answers)

    def metrics(self, found: Answers, own: bool = True) -> dict[str, float]:
        """Score the answers. A metric that they leave undefined, as R2 can be, is left out."""
        by_row = replace(self._applied, named_over="last")
        functions = self.own_metrics if own else None
        metrics = metrics_of(by_row, found.labels, found.answers, found.values, functions)
        return {name: value for name, value in metrics.items() if np.isfinite(value)}


def joined(parts: list[Answers]) -> Answers:
    return Answers(*map(np.concatenate, zip(*parts, strict=True)))


def _is_torchs(loss: object) -> bool:
    """torch's losses know nothing of steps, so they get the readout's values."""
    return str(getattr(loss, "__module__", "")).startswith("torch.nn.")
