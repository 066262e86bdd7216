"""Importing a CNN for a spiking chip, which takes vectors and rows as well as images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from neurosar.errors import UnsupportedError
from neurosar.fpga.graph import image_shape
from neurosar.fpga.importing.model import inferring, output_of, plain_model
from neurosar.fpga.importing.sources import import_model
from neurosar.fpga.subject import Subject
from neurosar.support.files import is_onnx
from neurosar.support.tensors import from_torch

Sizes = tuple[int, ...]


def import_for_chip(
    model: Any,
    shape: Sizes | None,
    checkpoint: str | Path | Mapping[str, Any] | None,
    checkpoint_key: str | None,
) -> tuple[Subject, tuple[Sizes, Sizes]]:
    """The CNN, and the shapes of one sample as its module takes it and returns it."""
    asked = shape
    if isinstance(model, nn.Module) and shape and len(shape) < 3:
        sample, model = shape, plain_model(model)
        model.register_forward_pre_hook(lambda _, given: given[0].reshape(len(given[0]), *sample))
    if (isinstance(model, nn.Module) or is_onnx(model)) and shape and len(shape) < 3:
        asked = (shape[0], 1, *shape[1:], 1)[:3]
    try:
        subject = import_model(
            model,
            None if asked is None else image_shape(asked),
            checkpoint=checkpoint,
            checkpoint_key=checkpoint_key,
        )
    except UnsupportedError as error:
        raise UnsupportedError(
            f"The model has no spiking neurons, so it was read as an ordinary CNN. {error}"
        ) from error
    if subject.cnn.other_outputs:
        raise UnsupportedError(
            f"{subject.cnn.name} returns several tensors, and a CNN for a chip must return one. "
            "Wrap it in a module that returns the one to convert."
        )
    if subject.cnn.argmax:
        raise UnsupportedError(f"{subject.cnn.name} ends in an argmax. Return the scores instead.")
    if subject.cnn.grids:
        raise UnsupportedError(
            f"{subject.cnn.name} is quantised already, and a spiking chip has other words. Convert "
            "the float model."
        )
    taken = shape if shape and len(shape) < 3 else subject.cnn.input_shape
    returned = outputs_of(subject, np.zeros((2, *taken), np.float32)).shape
    if returned[:1] != (2,):
        raise UnsupportedError(f"{subject.cnn.name} must return its batch along the first axis.")
    return subject, (taken, returned[1:])


def outputs_of(subject: Subject, samples: np.ndarray) -> np.ndarray:
    """What the CNN's own module returns in eval mode."""
    with inferring():
        given = torch.tensor(samples, dtype=torch.float32)
        return from_torch(output_of(plain_model(subject.module), subject.cnn.name, given))
