"""ONNX's operators as torch operations. Each takes its node, and then that node's inputs."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from neurosar.fpga.importing.onnx_files import windows
from neurosar.fpga.importing.onnx_files.node import Node

Operator = Callable[..., Any]
Optional = Tensor | None


def _plain(function: Callable[..., Tensor], **defaults: object) -> Operator:
    """Makes an operator that passes on its inputs, and then these attributes."""
    return lambda node, *inputs: function(*inputs, *(node.get(*each) for each in defaults.items()))


def _clip(node: Node, x: Tensor, low: Optional = None, high: Optional = None) -> Tensor:
    bounds = (node.get("min", -math.inf), low), (node.get("max", math.inf), high)
    return x.clamp(*(usual if given is None else given.item() for usual, given in bounds))


def _extreme(of_two: Callable[..., Tensor], bound: str) -> Operator:
    """Keras writes ReLU6 and its like with Max and Min."""

    def pair(one: Tensor, other: Tensor) -> Tensor:
        x, limit = sorted((one, other), key=lambda each: -each.numel())
        is_bound = limit.numel() == 1 < x.numel()
        return x.clamp(**{bound: limit.item()}) if is_bound else of_two(one, other)

    return lambda _, *inputs: reduce(pair, inputs)


def _hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    is_torchs = math.isclose(alpha, 1 / 6, rel_tol=1e-5) and beta == 0.5
    return F.hardsigmoid(x) if is_torchs else (x * alpha + beta).clamp(0, 1)


def _prelu(x: Tensor, slopes: Tensor) -> Tensor:
    sizes = (*[1] * (x.dim() - slopes.dim()), *slopes.shape)
    if slopes.numel() not in sizes:
        return F.relu(x) * (1 - slopes) + x * slopes
    axis = 1 if slopes.numel() == 1 else sizes.index(slopes.numel())
    return F.prelu(x.movedim(axis, 1), slopes.flatten()).movedim(1, axis)


def _gemm(node: Node, x: Tensor, weight: Tensor, bias: Optional = None) -> Tensor:
    x, weight = x.T if node.get("transA") else x, weight.T if node.get("transB") else weight
    bias = torch.zeros(1) if bias is None else bias
    return torch.addmm(bias, x, weight, beta=node.get("beta", 1), alpha=node.get("alpha", 1))


def _batch_norm(node: Node, x: Tensor, gain: Tensor, shift: Tensor, *statistics: Tensor) -> Tensor:
    is_training, epsilon = bool(node.get("training_mode")), node.get("epsilon", 1e-5)
    mean, variance = (each.clone() for each in statistics)
    return F.batch_norm(x, mean, variance, gain, shift, is_training, eps=epsilon)


def _layer_norm(node: Node, x: Tensor, gain: Optional = None, shift: Optional = None) -> Tensor:
    """`axes` is set where the file spells it out, and may then name any."""
    axes = node.get("axes") or list(range(node.get("axis", -1) % x.dim(), x.dim()))
    last = list(range(-len(axes), 0))
    x = x.movedim(axes, last)
    sizes = x.shape[last[0] :]
    gain, shift = (
        None if each is None else each.expand(x.shape)[(0,) * (x.dim() - len(axes))].contiguous()
        for each in (gain, shift)
    )
    return F.layer_norm(x, sizes, gain, shift, node.get("epsilon", 1e-5)).movedim(last, axes)


def _softmax(function: Callable[..., Tensor]) -> Operator:
    def operator(node: Node, x: Tensor) -> Tensor:
        axis = node.get("axis", -1 if node.opset > 12 else 1) % x.dim()
        if node.opset <= 12 and axis < x.dim() - 1:
            return function(x.flatten(axis), axis).reshape(x.shape)
        return _along(node, x, axis, function)

    return operator


def _argmax(node: Node, x: Tensor) -> Tensor:
    function = partial(torch.argmax, keepdim=True)
    return _along(node, x, node.get("axis", 0) % x.dim(), function).reshape(node.shape)


def _along(node: Node, x: Tensor, axis: int, function: Callable[..., Tensor]) -> Tensor:
    """Works on a map's channels as the second axis, where the tracer looks for them."""
    if x.dim() != 4 or node.order[1] != axis:
        return function(x, axis)
    return function(x.permute(node.order), 1).movedim((0, 1, 2, 3), node.order)


def _reduction(function: Callable[..., Tensor]) -> Operator:
    def operator(node: Node, x: Tensor, given: Optional = None) -> Tensor:
        axes = node.get("axes", [], given)
        if not axes and node.get("noop_with_empty_axes"):
            return x
        return function(x, axes or list(range(x.dim())), keepdim=True).reshape(node.shape)

    return operator


def _reshape(node: Node, x: Tensor, *_: object) -> Tensor:
    return x.reshape(node.shape)


def _slice(node: Node, x: Tensor, *given: Optional) -> Tensor:
    names = "starts", "ends", "axes", "steps"
    starts, ends, axes, steps = map(node.get, names, [None] * 4, [*given, *[None] * 4])
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step]))
    return x


def _gather(node: Node, x: Tensor, places: Tensor) -> Tensor:
    axis = node.get("axis", 0)
    return x.index_select(axis, places.flatten().long() % x.shape[axis]).reshape(node.shape)


def _split(node: Node, x: Tensor, *_: object) -> tuple[Tensor, ...]:
    axis = node.get("axis", 0)
    return x.split([shape[axis] for shape in node.shapes], axis)


def _pad(
    node: Node, x: Tensor, given: Optional = None, value: Optional = None, along: Optional = None
) -> Tensor:
    pads, mode = node.get("pads", given=given), node.get("mode", "constant")
    margins = [(0, 0)] * x.dim()
    for place, axis in enumerate(node.get("axes", range(x.dim()), along)):
        margins[axis] = pads[place], pads[place + len(pads) // 2]
    if mode == "constant":
        filling = node.get("value", 0.0) if value is None else value.item()
        return windows.padded(x, margins, value=filling)
    for axis, (before, after) in enumerate(margins):
        if before or after:
            places = torch.arange(x.shape[axis], dtype=torch.float64)[None]
            kind = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
            x = x.index_select(axis, F.pad(places, (before, after), kind)[0].long())
    return x


def _depth_to_space(node: Node, x: Tensor) -> Tensor:
    size = node.get("blocksize")
    if node.get("mode", "DCR") == "DCR":
        x = F.channel_shuffle(x, size**2)
    return F.pixel_shuffle(x, size)


def _dequantise(node: Node, x: Tensor) -> Tensor:
    """It changes the values only if its scale or zero point is not that of the Q before it."""
    gain, shift = node.get("gain"), node.get("shift")
    return x if (gain, shift) == (1, 0) else x * gain + shift


def _round(node: Node, x: Tensor) -> Tensor:
    grid = node.get("grid")
    return torch.fake_quantize_per_tensor_affine(x, grid.scale, grid.zero, grid.low, grid.high)


_AS_IN_TORCH = """
    Abs Add Ceil Cos Div Erf Exp Floor Greater Less Log Mul Neg Reciprocal Relu Round Sigmoid Sign
    Sin Sqrt Sub Tanh Where
"""
CURVES: dict[str, Operator] = {
    **{kind: _plain(getattr(torch, kind.lower())) for kind in _AS_IN_TORCH.split()},
    "Celu": _plain(F.celu, alpha=1.0),
    "Clip": _clip,
    "Elu": _plain(F.elu, alpha=1.0),
    "Gelu": lambda node, x: F.gelu(x, approximate=node.get("approximate", "none")),
    "HardSigmoid": _plain(_hard_sigmoid, alpha=0.2, beta=0.5),
    "HardSwish": _plain(F.hardswish),
    "LeakyRelu": _plain(F.leaky_relu, alpha=0.01),
    "Max": _extreme(torch.maximum, "min"),
    "Min": _extreme(torch.minimum, "max"),
    "Mish": _plain(F.mish),
    "Pow": lambda _, x, power: x ** (power.item() if power.numel() == 1 else power),
    "Selu": lambda node, x: torch.ops.aten.elu(
        x, node.get("alpha", 1.67326324), node.get("gamma", 1.05070102)
    ),
    "Softplus": _plain(F.softplus),
    "Softsign": _plain(F.softsign),
    "Sum": lambda _, *inputs: reduce(torch.add, inputs),
    "Swish": _plain(lambda x, a: F.silu(x) if a == 1 else x * (a * x).sigmoid(), alpha=1.0),
}
"""The operators that work value by value."""

MOVES: dict[str, Operator] = {
    **dict.fromkeys(("Flatten", "If", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Cast", "CastLike", "Dropout", "Identity"), lambda _, x, *__: x.float()),
    **dict.fromkeys(("Resize", "Upsample"), windows.resize),
    "Concat": lambda node, *inputs: torch.cat(inputs, node.get("axis", 1)),
    "DepthToSpace": _depth_to_space,
    "Expand": lambda node, x, _: x.expand(node.shape),
    "Gather": _gather,
    "GatherND": lambda _, x, places: x[tuple(places.movedim(-1, 0))],
    "MaxPool": windows.max_pool,
    "Pad": _pad,
    "Slice": _slice,
    "SpaceToDepth": lambda node, x: F.channel_shuffle(
        F.pixel_unshuffle(x, node.get("blocksize")), x.shape[1]
    ),
    "Split": _split,
    "Tile": lambda _, x, repeats: x.repeat(repeats.tolist()),
    "Transpose": lambda node, x: x.permute(node.get("perm", list(range(x.dim()))[::-1])),
}
"""The operators that may work on a quantised tensor's integers."""

OPERATORS: dict[str, Operator] = {
    **CURVES,
    **MOVES,
    "ArgMax": _argmax,
    "AveragePool": windows.average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "DequantizeLinear": _dequantise,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda _, x: x.mean(list(range(2, x.dim())), keepdim=True),
    "GlobalMaxPool": lambda _, x: x.amax(list(range(2, x.dim())), keepdim=True),
    "GroupNormalization": lambda node, x, gain, shift: F.group_norm(
        x, node.get("num_groups"), gain, shift, node.get("epsilon", 1e-5)
    ),
    "InstanceNormalization": lambda node, x, gain, shift: F.group_norm(
        x, x.shape[1], gain, shift, node.get("epsilon", 1e-5)
    ),
    "LRN": _plain(F.local_response_norm, size=None, alpha=1e-4, beta=0.75, bias=1.0),
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax(torch.log_softmax),
    "MatMul": _plain(torch.matmul),
    "Mean": lambda _, *inputs: reduce(torch.add, inputs) / len(inputs),
    "PRelu": _plain(_prelu),
    "QuantizeLinear": _round,
    "ReduceL2": _reduction(lambda x, axes, keepdim: torch.linalg.vector_norm(x, 2, axes, keepdim)),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, axes, keepdim: (x * x).sum(axes, keepdim)),
    "Softmax": _softmax(torch.softmax),
}
