"""Operators on a map whose channels the model has moved to the last axis, as ConvNeXt does.

They are read on views with the channels first, so that the permutes make no layers.
"""

from typing import Any

from torch import Tensor

from neurosar.fpga.importing.operations import ACTIVATIONS
from neurosar.fpga.importing.origins import Origins

_POINTWISE = {*ACTIVATIONS, "add", "sub", "rsub", "neg", "mul", "div", "pow"}
_REDUCTIONS = {"mean", "sum", "amax"}


def turned_layer(origins: Origins, operands: list[Any], like: Tensor) -> str | None:
    """Return a layer that an operand of this shape holds with the channels on its last axis."""
    alike = (x for x in operands if origins.follows(x) and x.dim() > 1 and x.shape == like.shape)
    turned = (origins.whole(x.movedim(-1, 0)) for x in alike if not origins.whole(x))
    return next(filter(None, turned), None)


def with_channels_first(
    origins: Origins, name: str, values: list[Any], result: Tensor
) -> tuple[list[Any], Tensor]:
    """Return an operator's arguments and result, turned if that puts a layer's values in order."""
    is_reduction = name in _REDUCTIONS and len(values) > 1 and values[1]
    like = values[0] if is_reduction else result
    if not ((is_reduction or name in _POINTWISE) and turned_layer(origins, values, like)):
        return values, result
    axes, has_batch = like.dim(), len(like) == 1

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
    kept = result.view([1 if n in reduced else size for n, size in enumerate(like.shape)])
    moved = [1 if axis == axes - 1 else axis + 2 - has_batch for axis in reduced]
    return [turned(values[0]), moved, *values[2:]], turned(kept)
