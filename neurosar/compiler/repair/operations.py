"""The nodes without state, in torch, on tensors [rows, *shape]."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosar.network import nodes as n
from neurosar.network.windows import on_map, pool_as_conv

DIFFERENTIABLE = n.Synapses, n.Route, n.Scale, n.Combine, n.Pool

_COMBINING: dict[str, Any] = {
    "add": torch.add,
    "max": torch.maximum,
    "min": torch.minimum,
    "mul": torch.mul,
}
_SHARPNESS = 3.0


def as_tensor(array: np.ndarray | float) -> Tensor:
    return torch.from_numpy(np.array(array, np.float32))


def as_maps(rows: Tensor) -> Tensor:
    """Maps with their channels last in memory, where a CPU convolves and pools fastest."""
    maps = rows.reshape(len(rows), *n.chw(tuple(rows.shape[1:])))
    return maps.contiguous(memory_format=torch.channels_last)


class Fire(torch.autograd.Function):
    """Spikes where the margin is positive, with the slope of a fast sigmoid of this width."""

    @staticmethod
    def forward(context: Any, margin: Tensor, width: Tensor) -> Tensor:
        context.save_for_backward(margin, width)
        return margin.sign().clamp_(min=0)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        margin, width = context.saved_tensors
        reach = width / _SHARPNESS
        return margin.abs().add_(reach).pow_(-2).mul_(gradient).mul_(reach / 2), None


def computed(node: n.Node, sources: Sequence[Tensor]) -> Tensor:
    """What a node that has no weights gives."""
    match node:
        case n.Route():
            flat = torch.cat([source.flatten(1) for source in sources], 1)
            return flat[:, torch.from_numpy(node.index.astype(np.int64))]
        case n.Scale():
            return sources[0] * as_tensor(node.gain) + as_tensor(node.offset)
        case n.Combine():
            return reduce(_COMBINING[node.operation], sources)
    assert isinstance(node, n.Pool)
    return _pooled(node, as_maps(sources[0])).reshape(-1, *node.shape)


def weighted(node: n.Synapses, weight: Tensor, source: Tensor) -> Tensor:
    """The sums of these synapses, had they this weight."""
    if isinstance(node, n.Conv):
        total = _convolved(node, weight, as_maps(source))
    else:
        total = source.flatten(1) @ weight.T
    total = total.reshape(-1, *node.shape)
    # A shift rounds down, which on average takes this much.
    return total / 2**node.shift - (0.5 - 0.5 / 2**node.shift) if node.shift else total


def _convolved(node: n.Conv, weight: Tensor, maps: Tensor) -> Tensor:
    if node.spacing:
        rows, columns = node.spacing
        spaced = maps.new_zeros(*maps.shape[:2], maps.shape[2] * rows, maps.shape[3] * columns)
        spaced[:, :, ::rows, ::columns] = maps
        maps = spaced
    margins: list[int] = []
    for axis in (1, 0):
        extent = (weight.shape[2 + axis] - 1) * node.dilation[axis] + 1
        needed = (n.chw(node.shape)[1 + axis] - 1) * node.stride[axis] + extent
        margins += [node.padding[axis], needed - node.padding[axis] - maps.shape[2 + axis]]
    maps = functional.pad(maps, margins) if any(margins) else maps
    return functional.conv2d(maps, weight, None, node.stride, 0, node.dilation, node.groups)


def _pooled(node: n.Pool, maps: Tensor) -> Tensor:
    even, is_max = pool_as_conv(node, 1.0), node.operation == "max"
    is_on_map = node.rows.max() < maps.shape[2] and node.columns.max() < maps.shape[3]
    if is_max and even and is_on_map and not any(even.padding):
        found = functional.max_pool2d(maps, even.weight.shape[2:], even.stride, 0, even.dilation)
        return found[:, :, : len(node.rows), : len(node.columns)]
    rows, columns = (
        torch.from_numpy(on_map(indices, side).astype(np.int64))
        for indices, side in zip((node.rows, node.columns), maps.shape[2:], strict=True)
    )
    padded = functional.pad(maps, (0, 1, 0, 1), value=-torch.inf if is_max else 0)
    seen = padded[:, :, rows][..., columns]
    return seen.amax((3, 5)) if is_max else seen.sum((3, 5))
