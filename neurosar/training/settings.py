"""What decides a training run, apart from the data and the starting weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from neurosar.data.dataset import check_seed
from neurosar.errors import NeurosarError, whole_number
from neurosar.models.catalogue import choose, spelt
from neurosar.network.validate import check_steps
from neurosar.runs.task_metrics import is_built_in
from neurosar.training.methods import LOSSES, OPTIMISERS, SCHEDULES, Loss, Optimiser, Schedule

_NAMED: dict[str, Mapping[str, object]] = {
    "loss": LOSSES,
    "optimiser": OPTIMISERS,
    "schedule": SCHEDULES,
    "input_kind": dict.fromkeys(["spikes", "values"]),
    "best_by": dict.fromkeys(["accuracy", "macro-f1", "iou", "r2", "rmse", "loss", "last"]),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of a training run. `neurosar.train` takes each of them as a keyword.

    The defaults hold for a model without a preset. A model without spiking neurons gets the pixels'
    values for one step. `neurosar.training.methods` says how functions of your own are called.

    Attributes:
        epochs: The number of passes through the training data.
        batch_size: The number of samples in a batch.
        steps: The number of steps in an inference. Sequences bring their own, and this cuts or pads
            those of unequal lengths.
        input_kind: "spikes" for Poisson spikes, or "values" for the pixels in every step. Events
            give one spike for each bin that has any, or as values their count.
        loss: "cross-entropy" of the readout's scores, "smoothed" cross-entropy, "rate-mse" between
            the rates and the one-hot label, for a regression "mse", "l1" or "huber", or a function.
            The default follows the readout.
        optimiser: "adam", "adamw", "ranger", "sgd" with momentum 0.9, or a function.
        schedule: "constant", "cosine", "one-cycle", which rises for 30% of the run,
            "warm-up-cosine", which rises for 20%, or a function.
        learning_rate: The schedule's highest learning rate.
        weight_decay: The weight decay, as the optimiser defines it.
        class_weights: Whether each class gets the same share of the loss.
        validation: The share of the training data that is held out to choose the best
            epoch. With 0, the last epoch is kept.
        validation_seed: The seed for choosing what is held out. It is apart from `seed`, so that
            runs can be compared and continued on the same split.
        best_by: A metric such as "accuracy", "macro-f1", "iou", "r2" or "rmse", "loss" or "last".
            The default follows the readout, and the validation loss breaks ties. One of your own
            `metrics` is best at its largest, or with a minus before its name at its least.
        seed: The seed for the starting weights, the order of the samples and the spikes.
    """

    epochs: int = 30
    batch_size: int = 32
    steps: int = 8
    input_kind: str = "spikes"
    loss: str | Loss = "cross-entropy"
    optimiser: str | Optimiser = "adam"
    schedule: str | Schedule = "constant"
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    class_weights: bool = False
    validation: float = 0.15
    validation_seed: int = 0
    best_by: str = "accuracy"
    seed: int = 0

    def __post_init__(self) -> None:
        check_steps(self.steps)
        check_seed(self.seed)
        for name in ("epochs", "batch_size"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 1))
        if not (0 < self.learning_rate < math.inf and 0 <= self.weight_decay < math.inf):
            raise NeurosarError(
                f"learning_rate must be above 0 and weight_decay at least 0, not "
                f"{self.learning_rate} and {self.weight_decay}."
            )
        if not 0 <= self.validation < 1:
            raise NeurosarError(f"validation is a share from 0 to below 1, not {self.validation}.")
        for name, choices in _NAMED.items():
            value = getattr(self, name)
            if name == "best_by" and str(value).startswith(("+", "-")):
                continue
            if name == "best_by" and is_built_in(spelt(str(value))):
                object.__setattr__(self, name, spelt(value))
            elif not callable(value):
                choose(choices, value, name)
                object.__setattr__(self, name, spelt(value))

    def method(self, name: str) -> Any:
        """Give the "loss", "optimiser" or "schedule" as a function."""
        value = getattr(self, name)
        return value if callable(value) else _NAMED[name][value]


def plain(value: object) -> Any:
    """Turn settings, hooks or arguments into values that a checkpoint and JSON can hold."""
    if is_dataclass(value) and not isinstance(value, type):
        content = {f.name: plain(getattr(value, f.name)) for f in fields(value) if f.repr}
        return content if isinstance(value, Settings) else {type(value).__name__: content}
    if isinstance(value, Mapping):
        return {str(name): plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if hasattr(value, "__fspath__"):
        return str(value)
    return getattr(value, "__qualname__", type(value).__qualname__)
