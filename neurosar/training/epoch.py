"""The figures of one epoch."""

from dataclasses import dataclass, field

from neurosar.runs.task_metrics import metric


@dataclass(frozen=True)
class Epoch:
    """The figures of one epoch, which are a point of the training curves.

    Attributes:
        epoch: Its number, from 1.
        loss: The mean loss of its training batches, without `penalty`.
        penalty: The mean of the terms that hooks added to the loss.
        accuracy: The share of its training labels that were recognised, or None in a regression.
        validation_loss: The loss on the held-out samples, or None if there are none.
        validation_accuracy: The accuracy on them.
        validation_macro_f1: The mean of the classes' F1 scores on them.
        metrics: Its further metrics in training: "r2" and "rmse" for a regression, "iou" for a map,
            that of `best_by`, and your own.
        validation_metrics: Those on the held-out samples.
    """

    epoch: int
    loss: float
    penalty: float
    accuracy: float | None
    validation_loss: float | None = None
    validation_accuracy: float | None = None
    validation_macro_f1: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    validation_metrics: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        line = f"Epoch {self.epoch}: loss {self.loss:.4f}"
        line += "" if self.accuracy is None else f", accuracy {self.accuracy:.1%}"
        line += _listed(self.metrics)
        if self.validation_loss is not None:
            line += f"; validation loss {self.validation_loss:.4f}"
        if self.validation_accuracy is not None:
            line += (
                f", accuracy {self.validation_accuracy:.1%}, macro F1 "
                f"{self.validation_macro_f1:.1%}"
            )
        return line + _listed(self.validation_metrics)

    def figures(self) -> dict[str, float | None]:
        """Give all figures side by side, and for a regression none about classes."""
        found = {k: v for k, v in vars(self).items() if not isinstance(v, dict)}
        if self.accuracy is None:
            found = {k: v for k, v in found.items() if not k.endswith(("accuracy", "f1"))}
        validated = {f"validation_{name}": x for name, x in self.validation_metrics.items()}
        return found | self.metrics | validated

    def merit(self, best_by: str) -> tuple[float, ...]:
        """Rank the epoch, where larger is better. The validation loss breaks ties."""
        if self.validation_loss is None or best_by == "last":
            return (self.epoch,)
        name = best_by.lstrip("+-")
        first = {"accuracy": self.validation_accuracy, "macro-f1": self.validation_macro_f1}
        if (value := (first | self.validation_metrics).get(name)) is None:
            return -float("inf"), -self.validation_loss
        is_error = best_by.startswith("-") or metric(name).is_error
        return -value if is_error else value, -self.validation_loss


def shown(name: str, value: float) -> str:
    return f"{value:.1%}" if metric(name).unit == "%" else f"{value:.4g}"


def _listed(metrics: dict[str, float]) -> str:
    return "".join(f", {metric(name).heading} {shown(name, x)}" for name, x in metrics.items())
