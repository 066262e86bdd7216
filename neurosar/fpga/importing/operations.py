"""torch's operators as layers. Each method takes its operator's arguments, in their order."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from neurosar.fpga.graph import (
    Activation,
    Add,
    Affine,
    Conv,
    LayerNorm,
    Multiply,
    Pool,
    Resize,
    Shape,
)
from neurosar.fpga.importing.origins import Origins
from neurosar.fpga.importing.transposed import add_transposed
from neurosar.support.tensors import from_torch
from neurosar.tracing import windows
from neurosar.tracing.tracer import Unsupported

Sizes = Sequence[int]
_FAR = float(np.finfo(np.float32).max)


def _clamp(low: Any = None, high: Any = None) -> Activation:
    if any(isinstance(bound, Tensor) and bound.numel() > 1 for bound in (low, high)):
        raise Unsupported("with a tensor of bounds")
    low, high = -_FAR if low is None else float(low), _FAR if high is None else float(high)
    if low == 0 and high >= _FAR:
        return Activation("relu")
    return Activation("clamp", (max(low, -_FAR), min(high, _FAR)))


def _plain(function: str) -> Callable[..., Activation]:
    return lambda *parameters: Activation(function, tuple(map(float, parameters)))


ACTIVATIONS: dict[str, Callable[..., Activation]] = {
    **{name: _plain(name) for name in ("relu", "sigmoid", "tanh", "silu", "mish", "softplus")},
    "elu": _plain("elu"),
    "celu": lambda alpha: _plain("elu")(alpha, 1, 1 / alpha),
    "leaky_relu": _plain("leaky-relu"),
    "abs": lambda: Activation("leaky-relu", (-1.0,)),
    "hardsigmoid": _plain("hard-sigmoid"),
    "hardswish": _plain("hard-swish"),
    "gelu": lambda approximate: Activation("gelu" if approximate == "none" else "gelu-tanh"),
    "hardtanh": _clamp,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda high: _clamp(None, high),
    "fake_quantize_per_tensor_affine_cachemask": _plain("round"),
}


def as_map(sizes: Sizes) -> Shape:
    """Return a tensor's shape as a map, without its batch of one image. A sequence is one row."""
    sizes = tuple(sizes)
    if len(sizes) > 4 or (len(sizes) == 4 and sizes[0] != 1):
        raise Unsupported(f"on a tensor of shape {list(sizes)}, which is no map of one image")
    channels, *others = (sizes[1:] if sizes[:1] == (1,) else sizes) or (1,)
    rows, columns = (1, 1, *others)[-2:]
    return channels, rows, columns


def _pair(values: Sizes) -> tuple[int, int]:
    return values[0], values[-1]


def _resizing_step(inputs: int, outputs: int, scale: float | None, at_corners: bool) -> float:
    if at_corners:
        return (inputs - 1) / max(outputs - 1, 1)
    return 1 / scale if scale and inputs != outputs else inputs / outputs


class Operations:
    """Each public method returns the key of the layer that gives `result`.

    One that raises `Unsupported` leaves its operator to the host.
    """

    def __init__(self, origins: Origins, result: Tensor) -> None:
        self._origins, self._draft, self._result = origins, origins.draft, result
        self.written = result
        """The view of the result that has its values in the layer's order."""

    def convolution(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        transposed: bool,
        _: Sizes,
        groups: int,
        *_of_torchscript: object,
    ) -> str:
        if len(x) != 1:
            raise Unsupported(f"on {len(x)} maps for each image")
        source, kernel = self._map(x), self._constant(weight)
        if kernel.ndim == 3:
            kernel = kernel[:, :, None]
            stride, padding, dilation = (1, *stride), (0, *padding), (1, *dilation)
        rows, columns = _pair(padding)
        shape = as_map(self._result.shape)
        offsets = np.zeros(shape[0], np.float32) if bias is None else self._constant(bias)
        margins = (rows, rows), (columns, columns)
        conv = Conv(kernel, offsets, _pair(stride), margins, _pair(dilation), groups)
        if transposed:
            return add_transposed(self._draft, source, conv, shape)
        return self._draft.add(conv, (source,), shape)

    def addmm(self, bias: Tensor, x: Tensor, weight: Tensor, beta: float, alpha: float) -> str:
        kernel = self._constant(weight).T
        if bias.shape[:-1].numel() > 1:
            raise Unsupported("with a bias for each place")
        kernel = np.ascontiguousarray(kernel if alpha == 1 else alpha * kernel)
        offsets = beta * self._constant(bias.expand(1, len(kernel)))[0]
        conv = Conv(kernel[:, :, None, None], offsets)
        source = self._by_place(x)
        return self._draft.add(conv, (source,), (len(kernel), *self._draft.shape(source)[1:]))

    def mm(self, x: Tensor, weight: Tensor) -> str:
        return self.addmm(torch.zeros(1), x, weight, 1, 1)

    def bmm(self, x: Tensor, weights: Tensor) -> str:
        if len(weights) > 1 and weights.stride(0):
            raise Unsupported("with several matrices")
        return self.mm(x, weights[0])

    def native_layer_norm(
        self, x: Tensor, over: Sizes, gain: Any, shift: Any, epsilon: float
    ) -> str:
        if len(over) > 1:
            raise Unsupported("over several axes")
        scale, offset = (
            usual if each is None else self._constant(each)
            for each, usual in ((gain, 1), (shift, 0))
        )
        source = self._by_place(x)
        plain = LayerNorm(np.ones(over[0]), np.zeros(over[0]), epsilon)
        normalised = self._draft.add(plain, (source,), self._draft.shape(source))
        return self._affine(normalised, scale, offset)

    def upsample_bilinear2d(self, x: Tensor, _: Sizes, at_corners: bool, *scales: Any) -> str:
        source, shape = self._map(x), as_map(self._result.shape)
        sizes = zip(self._draft.shape(source)[1:], shape[1:], (None, *scales)[-2:], strict=True)
        down, across = (_resizing_step(*each, at_corners) for each in sizes)
        starts = (0.0, 0.0) if at_corners else ((down - 1) / 2, (across - 1) / 2)
        return self._draft.add(Resize(starts, (down, across)), (source,), shape)

    upsample_linear1d = upsample_bilinear2d

    def native_batch_norm(
        self, x: Tensor, gain: Any, shift: Any, mean: Any, variance: Any, *settings: Any
    ) -> str:
        is_training, _, epsilon = settings
        if is_training:
            raise Unsupported("with the statistics of each batch or image in place of running ones")
        scale = (1.0 if gain is None else self._constant(gain)) / np.sqrt(
            self._constant(variance).astype(float) + epsilon
        )
        offset = (0.0 if shift is None else self._constant(shift)) - self._constant(mean) * scale
        return self._affine(self._map(x), scale, offset)

    def activate(self, x: Tensor, activation: Activation) -> str:
        return self._affine(self._origins.whole(x) or self._map(x), 1, 0, activation)

    def prelu_kernel(self, x: Tensor, slopes: Tensor) -> str:
        slope = self._constant(slopes).ravel()
        if len(slope) == 1:
            return self.activate(x, Activation("leaky-relu", (float(slope[0]),)))
        source = self._map(x)
        bend = self._affine(self._affine(source, 1, 0, Activation("relu")), 1 - slope, 0)
        return self._draft.add(Add(), (bend, self._affine(source, slope, 0)), as_map(x.shape))

    def add(self, first: Any, second: Any, alpha: float = 1) -> str:
        if not self._origins.follows(second):
            return self._scaled(first, 1, alpha * second)
        if not self._origins.follows(first):
            return self._scaled(second, alpha, first)
        inputs = self._operand(first), self._affine(self._operand(second), alpha, 0)
        return self._joined(Add(), inputs)

    def sub(self, first: Any, second: Any, alpha: float) -> str:
        return self.add(first, second, -alpha)

    def rsub(self, first: Any, second: Any, alpha: float) -> str:
        return self.add(second, first, -alpha)

    def neg(self, x: Tensor) -> str:
        return self._scaled(x, -1, 0)

    def mul(self, first: Any, second: Any) -> str:
        if not self._origins.follows(second):
            return self._scaled(first, second, 0)
        if not self._origins.follows(first):
            return self._scaled(second, first, 0)
        return self._joined(Multiply(), (self._operand(first), self._operand(second)))

    def div(self, x: Any, divisor: Any, rounding: str | None = None) -> str:
        if rounding or self._origins.follows(divisor):
            raise Unsupported("except by a constant, without rounding")
        return self._scaled(x, 1 / torch.as_tensor(divisor, dtype=torch.float64), 0)

    def pow(self, x: Any, exponent: Any) -> str:
        if isinstance(exponent, Tensor) or exponent != 2:
            raise Unsupported("except as a square")
        return self.mul(x, x)

    def max_pool2d_with_indices(
        self, x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, _: bool
    ) -> str:
        # "Same" pooling pads with -inf first, which only keeps those places out of the windows.
        real = (x != -math.inf).flatten(0, -3).any(0)
        rows, columns = (real.any(other).nonzero()[:, 0].tolist() for other in (1, 0))
        x = x[..., rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        padding = padding[0] + rows[0], padding[-1] + columns[0]
        return self._pool(x, *self._sliding(x, kernel, stride, padding, dilation), None)

    def avg_pool2d(
        self, x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, *rules: Any
    ) -> str:
        rows, columns = self._sliding(x, kernel, stride, padding, [1])
        ones = torch.ones(1, 1, *x.shape[-2:], dtype=torch.float64)
        shares = torch.ops.aten.avg_pool2d(ones, kernel, stride, padding, *rules)[0, 0].numpy()
        return self._pool(x, rows, columns, np.rint(windows.areas(rows, columns) / shares))

    def adaptive_avg_pool2d(self, x: Tensor, outputs: Sizes) -> str:
        rows, columns = map(windows.adaptive, x.shape[-2:], outputs)
        return self._pool(x, rows, columns, windows.areas(rows, columns))

    def adaptive_max_pool2d(self, x: Tensor, outputs: Sizes) -> str:
        rows, columns = map(windows.adaptive, x.shape[-2:], outputs)
        return self._pool(x, rows, columns, None)

    def mean(self, x: Tensor, axes: Sizes | None = None, *_: object) -> str:
        return self._reduce(x, axes, x.numel() / self._result.numel())

    def sum(self, x: Tensor, axes: Sizes | None = None, *_: object) -> str:
        return self._reduce(x, axes, 1.0)

    def amax(self, x: Tensor, axes: Sizes | None = None, *_: object) -> str:
        return self._reduce(x, axes, None)

    def max(self, x: Tensor, axis: int | None = None, *_: object) -> str:
        return self._reduce(x, None if axis is None else [axis], None)

    def _reduce(self, x: Tensor, given: Sizes | None, divisor: float | None) -> str:
        axes = {axis % x.dim() for axis in given or range(x.dim())}
        if x.dim() > 1 and 0 in axes and len(x) == 1:
            raise Unsupported("across the images of a batch")
        first, last = min(axes), max(axes) + 1
        if len(axes) != last - first:
            raise Unsupported("over axes that are not neighbours")
        before, inside, after = map(
            math.prod, (x.shape[:first], x.shape[first:last], x.shape[last:])
        )
        if x.dim() == 4 and first >= 2:
            shape = as_map(x.shape)
            outputs = [1 if axis in axes else x.shape[axis] for axis in (2, 3)]
        else:
            shape, outputs = (before, inside, after), [1, after]
        rows, columns = map(windows.adaptive, shape[1:], outputs)
        pool = Pool(rows, columns, None if divisor is None else np.full(outputs, divisor))
        source = self._origins.read(x, shape)
        return self._draft.add(pool, (source,), (shape[0], len(rows), len(columns)))

    def _sliding(
        self, x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
    ) -> tuple[np.ndarray, np.ndarray]:
        settings = map(_pair, (kernel, stride or kernel, padding, dilation))
        rows, columns = map(windows.sliding, x.shape[-2:], self._result.shape[-2:], *settings)
        return rows, columns

    def _pool(
        self, x: Tensor, rows: np.ndarray, columns: np.ndarray, divisors: np.ndarray | None
    ) -> str:
        channels = math.prod(x.shape[:-2])
        source = self._origins.read(x, (channels, x.shape[-2], x.shape[-1]))
        shape = channels, len(rows), len(columns)
        return self._draft.add(Pool(rows, columns, divisors), (source,), shape)

    def _map(self, x: Tensor) -> str:
        return self._origins.read(x, as_map(x.shape))

    def _by_place(self, x: Tensor) -> str:
        """Read a tensor whose last axis has the channels. The result's last axis has them too."""
        x, self.written = x.movedim(-1, 0), self._result.movedim(-1, 0)
        if (key := self._origins.whole(x)) and self._draft.shape(key)[0] == len(x):
            return key
        return self._origins.read(x, (len(x), 1, x[0].numel()))

    def _constant(self, tensor: Tensor) -> np.ndarray:
        if self._origins.follows(tensor):
            raise Unsupported("with weights that depend on the image, as in attention")
        return from_torch(tensor.to_dense())

    def _operand(self, x: Tensor) -> str:
        """Read an operand in the axes of the result, without the repeats that `expand` made."""
        sizes = self._result.shape
        x = x.expand(sizes)
        x = x[tuple(slice(None if step else 1) for step in x.stride())]
        if len(sizes) > 1 and sizes[0] > 1:
            return self._origins.read(x, as_map((1, *x.shape)))
        return self._map(x)

    def _joined(self, operation: Add | Multiply, inputs: tuple[str, str]) -> str:
        shape = as_map(self._result.shape)
        if np.broadcast_shapes(*map(self._draft.shape, inputs)) != shape:
            raise Unsupported("on two maps that are both repeated along one axis")
        return self._draft.add(operation, inputs, shape)

    def _scaled(self, x: Tensor, scale: Any, shift: Any) -> str:
        sizes = self._result.shape
        whole = self._origins.whole(x) if x.shape == sizes else None
        source = whole or self._map(x.expand(sizes))
        shape = self._draft.shape(source)
        factors, offsets = (
            np.broadcast_to(
                torch.as_tensor(each, dtype=torch.float64).detach().numpy(), sizes
            ).reshape(shape[0], -1)
            for each in (scale, shift)
        )
        if all((each == each[:, :1]).all() for each in (factors, offsets)):
            return self._affine(source, factors[:, 0], offsets[:, 0])
        flat = self._draft.reshaped(source, (math.prod(shape), 1, 1))
        return self._affine(flat, factors.ravel(), offsets.ravel())

    def _affine(
        self, key: str, scale: ArrayLike, shift: ArrayLike, activation: Activation | None = None
    ) -> str:
        shape = self._draft.shape(key)
        affine = Affine(np.full(shape[0], scale, float), np.full(shape[0], shift, float))
        return self._draft.add(affine, (key,), shape, activation)
