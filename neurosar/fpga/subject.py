"""A CNN, and what is known of the images that it is meant for."""

from dataclasses import dataclass
from typing import Any

from neurosar.errors import NeurosarError
from neurosar.fpga.graph import Cnn

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
"""Each channel's mean and standard deviation, for pixels from 0 to 1."""


class ShapeRefused(NeurosarError):
    """The model itself does not run on images of this shape."""


@dataclass(frozen=True)
class Subject:
    """An imported CNN, with what is known of its weights and of the images that they expect."""

    cnn: Cnn
    is_random: bool = False
    """It is true if the weights were drawn at random, and so give no accuracy."""
    classes: tuple[str, ...] | None = None
    preprocessing: dict[str, Any] | None = None
    normalisation: Normalisation | None = None
    """Published weights come with the normalisation that they were trained with."""
    is_usually_normalised: bool = False
    """It is true for a library's model with a user's weights, whose scaling is unknown."""
    takes_channels_last: bool = False
    """It is true if the model's file has its channels last, as its data then may."""
    notes: tuple[str, ...] = ()
    module: Any = None
    """The torch module that `cnn` was read from."""
