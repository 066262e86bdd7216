"""The places where a training run can be extended."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from neurosar.data.dataset import Dataset
from neurosar.training.forward import Forward
from neurosar.training.settings import Settings


@dataclass(frozen=True)
class Session:
    """What a hook can know of its run.

    Attributes:
        model: The module that is trained.
        forward: A function from encoded input [steps, batch, ...] to the output
            [steps, batch, values], which starts the neurons from rest.
        settings: The settings of the run.
        training: The training samples with their labels.
        output: Which of the things that the model returns is read out.
        unsplit: The training samples before any were held out of them, if that is known.
    """

    model: nn.Module
    forward: Forward
    settings: Settings
    training: Dataset
    output: int | str = 0
    unsplit: Dataset | None = None


@dataclass(frozen=True)
class Batch:
    """A training batch after its forward pass.

    Attributes:
        inputs: The input [steps, batch, ...]. An image's values have one step for all.
        labels: The class numbers or the targets, [batch, ...] or [batch, steps, ...].
        output: The output [steps, batch, ...]. It has one step if the model returns no more.
        done: The share of the run that came before this batch, from 0 to 1.
        lengths: The steps of each sample if any is padded, and otherwise None.
    """

    inputs: torch.Tensor
    labels: torch.Tensor
    output: torch.Tensor
    done: float
    lengths: torch.Tensor | None = None


class Hook:
    """An extension of the training loop. Subclass it, and override the methods that you need.

    The fields of a hook that is a dataclass are recorded in the checkpoint, and compared on
    resuming. Draw random numbers from torch's default generator, which is seeded for each batch.

    Attributes:
        warm_up: The share of the run that only prepares for the rest. No epoch of it is kept as
            the best.

    Example:
        ```python
        class Flip(Hook):
            def augment(self, images):
                return images.flip(-1) if torch.rand(()) < 0.5 else images


        neurosar.train("data.h5", "model.pt", hooks=[Flip()])
        ```
    """

    warm_up: float = 0.0

    def running(self, session: Session) -> AbstractContextManager[object]:
        """Give a context for the whole run. It may change the model, and must undo that."""
        return nullcontext()

    def padded_steps(self, longest: int) -> int:
        """Give the steps to which an epoch's sequences are padded, or 0 for a batch's longest."""
        return 0

    def before_batch(self, done: float) -> None:
        """Act before a training batch. `done` is the share of the run that is over."""

    def augment(self, images: torch.Tensor) -> torch.Tensor:
        """Change images [batch, ...] or sequences [batch, steps, ...], float32 on the CPU."""
        return images

    def penalty(self, batch: Batch) -> torch.Tensor | float:
        """Give a term to add to the batch's loss."""
        return 0.0

    def after_batch(self) -> None:
        """Act after the optimiser has taken its step."""

    def validating(self) -> AbstractContextManager[object]:
        """Give a context for each validation, and for copying the weights if they are the best."""
        return nullcontext()

    def finalise(self, model: nn.Module) -> None:
        """Change the chosen weights for good. `running` has ended, and the final scores follow."""

    def scoring(self) -> AbstractContextManager[object]:
        """Give a context for the final scores."""
        return nullcontext()

    def notes(self) -> list[str]:
        """Give what the summary should say, once the run is over."""
        return []

    def state_dict(self) -> dict[str, Any]:
        """Give the tensors and plain values that resuming needs beyond the model."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave, when a run resumes."""
