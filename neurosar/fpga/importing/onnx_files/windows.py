"""ONNX's convolutions, pools and resizing as torch operations."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from neurosar.errors import UnsupportedError
from neurosar.fpga.importing.onnx_files.node import Node

Margins = list[tuple[int, int]]


def _steps(node: Node) -> tuple[list[int], list[int]]:
    ones = [1] * (len(node.shape) - 2)
    if len(ones) > 2:
        raise UnsupportedError(f"{node} works on volumes. The emulator takes images and rows.")
    return node.get("strides", ones), node.get("dilations", ones)


def _margins(node: Node, totals: list[int]) -> Margins:
    """Returns each axis's padding before and after. `totals` are what auto_pad would share out."""
    rule = node.get("auto_pad", "NOTSET")
    if rule == "SAME_UPPER":
        return [(total // 2, total - total // 2) for total in totals]
    if rule == "SAME_LOWER" or node.get("output_shape"):
        return [(total - total // 2, total // 2) for total in totals]
    pads = node.get("pads", [0] * 2 * len(totals))
    return list(zip(pads[: len(totals)], pads[len(totals) :], strict=True))


def _beyond(
    node: Node, inputs: torch.Size, outputs: tuple[int, ...], kernel: list[int]
) -> list[int]:
    """Returns how far the windows reach beyond the input along each axis, at both ends."""
    return [
        max((made - 1) * stride + (taps - 1) * dilation + 1 - length, 0)
        for length, made, taps, stride, dilation in zip(
            inputs[2:], outputs[2:], kernel, *_steps(node), strict=True
        )
    ]


def padded(
    x: Tensor, margins: Margins, mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pads the last axes, or cuts them where a margin is negative."""
    sizes = [each for pair in reversed(margins) for each in pair]
    return F.pad(x, sizes, mode, value) if any(sizes) else x


def conv(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    stride, dilation = _steps(node)
    margins = _margins(node, _beyond(node, x.shape, node.shape, list(weight.shape[2:])))
    both = [min(pair) for pair in margins]
    x = padded(x, [(a - n, b - n) for (a, b), n in zip(margins, both, strict=True)])
    function = F.conv2d if x.dim() == 4 else F.conv1d
    return function(x, weight, bias, stride, both, dilation, node.get("group", 1))


def conv_transpose(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    stride, dilation = _steps(node)
    extra = node.get("output_padding", [0] * len(stride))
    reach = _beyond(node, torch.Size([0] * x.dim()), x.shape, list(weight.shape[2:]))
    natural = list(zip(reach, extra, node.shape[2:], strict=True))
    before = [first for first, _ in _margins(node, [max(a + b - c, 0) for a, b, c in natural])]
    # torch cuts both ends alike, and can give back less than a stride at the far one.
    after = [whole - first - made for (whole, _, made), first in zip(natural, before, strict=True)]
    both = [max(min(a, b + s - 1), 0) for a, b, s in zip(before, after, stride, strict=True)]
    back = [max(n - b, 0) for n, b in zip(both, after, strict=True)]
    function = F.conv_transpose2d if x.dim() == 4 else F.conv_transpose1d
    made = function(x, weight, bias, stride, both, back, node.get("group", 1), dilation)
    ends = zip(before, after, both, back, strict=True)
    return padded(made, [(n - a, n - b - more) for a, b, n, more in ends])


def _pooled_margins(node: Node, x: Tensor) -> tuple[Margins, Margins]:
    """Returns the padding, and what the last window needs beyond it, as with ceil_mode."""
    totals = _beyond(node, x.shape, node.shape, node.get("kernel_shape"))
    margins = _margins(node, totals)
    return margins, [(0, total - sum(pair)) for total, pair in zip(totals, margins, strict=True)]


def max_pool(node: Node, x: Tensor) -> Tensor:
    (stride, dilation), (margins, more) = _steps(node), _pooled_margins(node, x)
    needed = [(a, max(b + c, 0)) for (a, b), (_, c) in zip(margins, more, strict=True)]
    function = F.max_pool2d if x.dim() == 4 else F.max_pool1d
    return function(
        padded(x, needed, value=-math.inf), node.get("kernel_shape"), stride, 0, dilation
    )


def average_pool(node: Node, x: Tensor) -> Tensor:
    (stride, _), (margins, more) = _steps(node), _pooled_margins(node, x)
    kernel, counts_padding = node.get("kernel_shape"), bool(node.get("count_include_pad", 0))
    function = F.avg_pool2d if x.dim() == 4 else F.avg_pool1d
    if all(a == b <= taps // 2 for (a, b), taps in zip(margins, kernel, strict=True)):
        both, rounds_up = [first for first, _ in margins], bool(node.get("ceil_mode", 0))
        made = function(x, kernel, stride, both, rounds_up, counts_padding)
        return made[tuple(map(slice, node.shape))]
    counted = padded(torch.ones(1, 1, *x.shape[2:]), margins, value=float(counts_padding))
    shares = function(padded(counted, more), kernel, stride)
    return function(padded(padded(x, margins), more), kernel, stride) / shares


def _places(node: Node, length: int, outputs: int, scale: np.float32) -> np.ndarray:
    """Returns where along the input each output lies, in float32 like ONNX Runtime."""
    made, rule = np.arange(outputs, dtype=np.float32), _coordinates(node)
    if rule == "align_corners" or (rule == "pytorch_half_pixel" and outputs == 1):
        return made * (length - 1) / max(outputs - 1, 1)
    if rule in ("asymmetric", "tf_half_pixel_for_nn"):
        return (made + 0.5 * (rule != "asymmetric")) / scale
    return (made + 0.5) / scale - 0.5


def _coordinates(node: Node) -> str:
    usual = "half_pixel" if node.opset > 10 else "asymmetric"
    return node.get("coordinate_transformation_mode", usual)


def resize(node: Node, x: Tensor, *rest: Tensor | None) -> Tensor:
    given = node.get("scales") or (*rest, None, None)[node.opset > 10]
    scales = (np.array(node.shape) / x.shape).astype(np.float32)
    if given is not None and len(given):
        scales[node.get("axes", slice(None))] = np.asarray(given)
    mode, rule = node.get("mode", "nearest"), _coordinates(node)
    if mode != "nearest":
        kind = "bicubic" if mode == "cubic" else "bilinear" if x.dim() == 4 else "linear"
        if rule == "asymmetric":  # which aligns the corners of a map that is one place larger
            larger = padded(x, [(0, 1)] * (x.dim() - 2), "replicate")
            made = F.interpolate(larger, [size + 1 for size in node.shape[2:]], None, kind, True)
            return made[tuple(map(slice, node.shape))]
        options = rule == "align_corners", None, bool(node.get("antialias"))
        if np.allclose(scales * x.shape, node.shape):
            return F.interpolate(x, node.shape[2:], None, kind, *options)
        return F.interpolate(x, None, scales[2:].tolist(), kind, *options)
    for axis in np.flatnonzero(scales != 1).tolist():
        places = _places(node, x.shape[axis], node.shape[axis], scales[axis])
        old = "floor" if scales[axis] > 1 else "ceil"
        rounding = node.get("nearest_mode", "round_prefer_floor" if node.opset > 10 else old)
        sources = _ROUNDINGS[rounding](torch.tensor(places)).clamp(0, x.shape[axis] - 1)
        x = x.index_select(axis, sources.long())
    return x


_ROUNDINGS = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda places: torch.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: torch.floor(places + 0.5),
}
