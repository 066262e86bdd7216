"""Whether the layers that were read are the model's function.

Each layer is checked by itself. The final output would hide a fault where a signal dies out, a
branch is small or a softmax saturates, and would show false ones where rounding is amplified.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.fpga.evaluate import activate, operate, walk
from neurosar.fpga.graph import Cnn, CnnLayer
from neurosar.fpga.importing.draft import Draft
from neurosar.fpga.importing.grids import rounding_of

TOLERANCE = 1e-3
"""A layer may differ from torch by this share of its map's largest value."""
_ROUNDING = 1e-5
"""Or it may differ by this share of a sum's terms, which can cancel. Float32 gives about 1e-7."""


def require_same_steps(name: str, first: Mapping[str, CnnLayer], again: Draft) -> None:
    """Whatever the tracer cannot follow becomes a constant, and so differs between two passes."""
    for one, other in zip_longest(first.values(), again.layers.values()):
        if not (one and other and _are_equal(one, other)):
            place = f"at '{again.labels[other.name]}'" if other else "at its end"
            raise UnsupportedError(
                f"{name} takes other steps for a second image, first {place}. Look for randomness "
                "(F.dropout needs training=self.training), state that it keeps, and work done "
                "outside torch."
            )


def _are_equal(one: CnnLayer, other: CnnLayer) -> bool:
    members = vars(one.operation), vars(other.operation)
    return (
        type(one.operation) is type(other.operation)
        and (one.inputs, one.shape, one.activation) == (other.inputs, other.shape, other.activation)
        and all(
            callable(value) or np.array_equal(value, members[1][key])
            for key, value in members[0].items()
        )
    )


def require_same_maps(cnn: Cnn, image: np.ndarray, maps: Mapping[str, np.ndarray]) -> None:
    """Compare each layer with torch's map. That feeds the next layers, so no rounding adds up."""

    def step(layer: CnnLayer, inputs: list[np.ndarray]) -> np.ndarray:
        found = activate(layer, operate(cnn, layer, inputs))
        if layer.name not in maps:
            return found
        expected = maps[layer.name].reshape(found.shape).astype(np.float32)
        gap, size = np.abs(found - expected).max(), np.abs(expected).max()
        if grid := rounding_of(layer):  # a value near a tie may round either way
            gap -= grid.scale
        if not (gap <= TOLERANCE * size or gap <= _ROUNDING * _largest_terms(cnn, layer, inputs)):
            raise UnsupportedError(
                f"Layer '{layer.name}' as it was read differs from {cnn.name} by {gap:.2g} on a "
                f"test image, where its values reach {size:.2g}. Look for work done outside "
                "torch, or write that step with torch's plain layers."
            )
        return expected

    walk(cnn, image, step)


def _largest_terms(cnn: Cnn, layer: CnnLayer, inputs: list[np.ndarray]) -> float:
    """Return the layer's largest output if nothing cancelled."""
    factors: dict[str, Any] = {
        key: np.abs(value)
        for key, value in vars(layer.operation).items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f"
    }
    positive = replace(layer, operation=replace(layer.operation, **factors))
    # Curves such as exp(x) - 1 have terms near 1 at any input.
    is_curve = layer.activation and layer.activation.function != "relu"
    least = 1.0 if is_curve else float(np.finfo(np.float32).tiny) / _ROUNDING
    return max(float(operate(cnn, positive, [np.abs(x) for x in inputs]).max()), least)


def require_independent_images(
    name: str, run: Callable[[Tensor], Tensor], images: Tensor, alone: list[Tensor]
) -> None:
    """Compare a batch's output with `alone`, the outputs of its images one at a time."""

    def values(*outputs: Tensor) -> Tensor:
        """Sort all values, since the batch may lie along any axis."""
        return torch.cat([each.flatten() for each in outputs]).sort().values

    try:
        together = values(run(images.clone()))
    except NeurosarError:
        return  # A forward may be written for one image.
    expected = values(*alone)
    if together.shape != expected.shape:
        return
    gap = (together - expected).abs().max()
    # On noise unlike its data, a trained model can amplify its own rounding.
    if gap > TOLERANCE * expected.abs().max() and (
        gap > 10 * (values(run(images * (1 + 1e-6))) - together).abs().max()
    ):
        raise UnsupportedError(
            f"{name} gives an image another output in a batch than alone. Look for a use of the "
            "batch's size, and for operations along axis 0, such as softmax(0)."
        )
