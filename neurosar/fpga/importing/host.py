"""What the host computes for the operators that the accelerator lacks.

It calls torch's own operator with the arguments that the model gave it, one image at a time.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from neurosar.fpga.graph import Host
from neurosar.support.tensors import from_torch
from neurosar.tracing.tracer import tensors_in


@dataclass(frozen=True, eq=False)
class Operand:
    """An argument that depends on the image, and how the host finds it in the layer's inputs."""

    sources: tuple[int, ...]
    """Which of the inputs it reads."""
    shape: tuple[int, ...]
    dtype: torch.dtype
    places: Tensor | None = None
    """Each value's place in its sources and then its constants. None takes the source in order."""
    constants: Tensor | None = None

    def of(self, maps: Sequence[Tensor]) -> Tensor:
        parts = [maps[source].flatten().to(self.dtype) for source in self.sources]
        values = torch.cat(parts if self.constants is None else [*parts, self.constants])
        return (values if self.places is None else values[self.places]).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class TorchOperator:
    """One call, with an `Operand` in the place of each tensor that depends on the image."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: int = 0
    """Which of the operator's results it gives."""
    in_place: bool = False
    has_channels_last: bool = False
    """Whether the result's last axis is the layer's first."""

    def in_torch(self, *maps: Tensor) -> Tensor:
        """Compute the result from the maps of one image."""
        given = self.args, self.kwargs
        given = tree_map_only(Tensor, Tensor.clone, given) if self.in_place else given
        args, kwargs = tree_map_only(Operand, lambda operand: operand.of(maps), given)
        made = tensors_in([self.function(*args, **kwargs)])[self.result]
        return made.movedim(-1, 0) if self.has_channels_last else made

    def __call__(self, *maps: np.ndarray) -> np.ndarray:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            made = (self.in_torch(*map(torch.tensor, image)) for image in zip(*maps, strict=True))
            return np.stack([from_torch(each) for each in made])

    def as_content(self) -> dict[str, Any]:
        """Describe the call as plain data, which is exported and never run."""

        def plain(value: object) -> object:
            if isinstance(value, Operand):
                return {name: plain(each) for name, each in vars(value).items()}
            if isinstance(value, list | tuple):
                return list(map(plain, value))
            if isinstance(value, Tensor):
                dense = value.to_dense()
                return from_torch(dense) if dense.is_floating_point() else dense.numpy()
            return value if isinstance(value, int | float | None) else repr(value)

        name = str(self.function).split(".")[1].strip("_")
        kwargs = {key: plain(value) for key, value in self.kwargs.items()}
        return vars(self) | {"function": name, "args": plain(self.args), "kwargs": kwargs}

    def as_layer(self, name: str) -> Host:
        digest = hashlib.sha256(f"{self.function}{self.result}".encode())
        given = tree_map_only(Operand, vars, (self.args, self.kwargs))
        for leaf in tree_leaves(given):
            is_tensor = isinstance(leaf, Tensor)
            digest.update(from_torch(leaf.to_dense()).tobytes() if is_tensor else b"%r" % (leaf,))
        return Host((name,), self, digest.hexdigest())
