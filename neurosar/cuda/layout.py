"""How one step of one sample of a signal lies on the device."""

import math
from typing import NamedTuple

import numpy as np
import torch

from neurosar.network.nodes import Shape, chw

_CHANNELS = 32
"""The tensor cores take so many int8 terms at once."""
_FEW = 8
"""A map with at most so many channels, such as an image, is not padded."""


class Layout(NamedTuple):
    """Channels come last, and are padded with zeros. The layout follows from the shape alone."""

    shape: Shape
    channels: int
    height: int
    width: int
    stored: int
    """The channels with their padding."""

    @classmethod
    def of(cls, shape: Shape) -> "Layout":
        channels, height, width = chw(shape)
        is_image = channels <= _FEW and height * width > 1
        stored = channels if is_image else channels + -channels % _CHANNELS
        return cls(shape, channels, height, width, stored)

    @property
    def sides(self) -> tuple[int, int, int]:
        return self.height, self.width, self.stored

    @property
    def row(self) -> int:
        """The elements that a slot takes."""
        return math.prod(self.sides)

    def places(self) -> np.ndarray:
        """Where in a slot's row each element lies, in the node's own shape."""
        found = np.arange(self.row).reshape(self.sides)[..., : self.channels]
        return found.transpose(2, 0, 1).reshape(self.shape)

    def store(self, signal: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """[..., *shape] as a new contiguous tensor [..., height, width, stored]."""
        first = signal.shape[: signal.ndim - len(self.shape)]
        make = signal.new_empty if self.stored == self.channels else signal.new_zeros
        found = make((*first, *self.sides), dtype=dtype)
        maps = signal.reshape(*first, self.channels, self.height, self.width)
        found[..., : self.channels] = maps.movedim(-3, -1)
        return found

    def load(self, stored: torch.Tensor) -> torch.Tensor:
        """The inverse of `store`, as a view where it can be."""
        maps = stored[..., : self.channels].movedim(-1, -3)
        return maps.reshape(*stored.shape[:-3], *self.shape)
