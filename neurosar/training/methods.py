"""The losses, optimisers and schedules that have a name."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import nn

from neurosar.errors import NeurosarError, how_to_install

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""A loss takes an output [steps, batch, ...] and labels, and gives [batch] losses or their mean.

The labels are [batch, ...], or [steps, batch, ...] if each step has its own, and a class of -1 is
not to be scored. The loss never meets padding: it is called once for each length in a batch. A loss
from `torch.nn` gets the readout's values instead, with a row for each sample, step or pixel.
"""
Optimiser = Callable[..., torch.optim.Optimizer]
"""An optimiser is called with the parameters, `lr` and `weight_decay`."""
Schedule = Callable[[float], float]
"""A schedule takes the share of the run that is done, and gives the share of the learning rate."""

_WARM_UP = 0.3
_LINEAR_WARM_UP = 20 / 100  # epochs, in doi:10.3390/s24144476


def rate_mse(output: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The mean square distance of the firing rates from the one-hot label."""
    rates = output.mean(0)
    return (rates - nn.functional.one_hot(labels, rates.shape[1])).square().mean(1)


def cross_entropy(output: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The cross-entropy, with the sum over the steps as the logits."""
    return nn.functional.cross_entropy(output.sum(0), labels, reduction="none")


def smoothed_cross_entropy(output: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The cross-entropy of the mean over the steps, with a tenth of each label spread over all."""
    return nn.functional.cross_entropy(
        output.mean(0), labels, reduction="none", label_smoothing=0.1
    )


def _of_values(distance: Callable[..., torch.Tensor]) -> Loss:
    def loss(output: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return distance(output[0], targets, reduction="none").reshape(len(targets), -1).mean(1)

    return loss


def cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def one_cycle(done: float) -> float:
    if done < _WARM_UP:
        return 1 - 0.96 * cosine(done / _WARM_UP)
    return cosine((done - _WARM_UP) / (1 - _WARM_UP))


def warm_up_cosine(done: float) -> float:
    if done < _LINEAR_WARM_UP:
        return done / _LINEAR_WARM_UP
    return cosine((done - _LINEAR_WARM_UP) / (1 - _LINEAR_WARM_UP))


def ranger(
    parameters: Iterable[torch.Tensor], lr: float, weight_decay: float
) -> torch.optim.Optimizer:
    """RAdam with Lookahead and centralised gradients."""
    try:
        from pytorch_optimizer import Ranger
    except ImportError as error:
        raise NeurosarError(
            f"The optimiser ranger needs pytorch-optimizer ({error}). "
            + how_to_install("baselines")
        ) from error
    # By default the library's first five steps, before RAdam's variance is defined, go uphill.
    return Ranger(parameters, lr=lr, weight_decay=weight_decay, degenerated_to_sgd=True)


def class_weights(labels: torch.Tensor, classes: int = 0) -> torch.Tensor:
    """Weights that give each class the same share of the loss, and average 1 over the samples."""
    labels = labels[labels >= 0]
    counts = torch.bincount(labels, minlength=classes)
    return len(labels) / (counts.count_nonzero() * counts.clamp(min=1))


OF_VALUES: dict[str, Loss] = {
    "mse": _of_values(nn.functional.mse_loss),
    "l1": _of_values(nn.functional.l1_loss),
    "huber": _of_values(nn.functional.huber_loss),
}
"""The losses of a regression."""
LOSSES: dict[str, Loss] = {
    "rate-mse": rate_mse,
    "cross-entropy": cross_entropy,
    "smoothed": smoothed_cross_entropy,
    **OF_VALUES,
}
OPTIMISERS: dict[str, Optimiser] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "ranger": ranger,
    "sgd": lambda parameters, **rates: torch.optim.SGD(parameters, momentum=0.9, **rates),
}
SCHEDULES: dict[str, Schedule] = {
    "constant": lambda done: 1.0,
    "cosine": cosine,
    "one-cycle": one_cycle,
    "warm-up-cosine": warm_up_cosine,
}
