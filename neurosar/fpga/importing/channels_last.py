"""Operators on a map whose channels the model has moved to the last axis, as ConvNeXt does.

They are read on views with the channels first, so that the permutes make no layers.
"""

from typing import Any

from torch import Tensor

from neurosar.fpga.importing.operations import ACTIVATIONS
from neurosar.fpga.importing.origins import Origins

_POINTWISE = {*ACTIVATIONS, "add", "sub", "rsub", "neg", "mul", "div", "pow"}
_REDUCTIONS = {"mean", "sum", "amax"}


def with_channels_first(
    origins: Origins, name: str, values: list[Any], result: Tensor
) -> tuple[list[Any], Tensor]:
    """Return an operator's arguments and result, turned if that puts a layer's values in order."""
    read = [x for x in values if origins.follows(x) and x.dim() > 1]
    if name in _POINTWISE:
        read = [x for x in read if x.shape == result.shape]
    elif name not in _REDUCTIONS or len(values) < 2 or not values[1]:
        return values, result
    if all(origins.whole(x) or not origins.whole(x.movedim(-1, 0)) for x in read):
        return values, result
    axes, has_batch = read[0].dim(), len(read[0]) == 1

    def turned(x: Any) -> Any:
        if not isinstance(x, Tensor) or not x.dim():
            return x
        x = x[(None,) * (axes - x.dim())]
        return x.movedim(-1, 1) if has_batch else x.movedim(-1, 0)[None]

    if name in _POINTWISE:
        return list(map(turned, values)), turned(result)
    reduced = {axis % axes for axis in values[1]}
    if has_batch and 0 in reduced:
        return values, result
    kept = result.view([1 if n in reduced else size for n, size in enumerate(read[0].shape)])
    moved = [1 if axis == axes - 1 else axis + 2 - has_batch for axis in reduced]
    return [turned(values[0]), moved, *values[2:]], turned(kept)
