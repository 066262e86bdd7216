"""The torch operators that the host computes, as ONNX nodes in floating point.

Each was recorded for one image, so its tensors get the batch as a further, first axis.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from neurosar.errors import UnsupportedError
from neurosar.exporters.onnx_file.activations import ACTIVATIONS
from neurosar.exporters.onnx_file.nodes import Nodes

_UNARY = "Abs Ceil Cos Erf Exp Floor Log Neg Reciprocal Relu Round Sigmoid Sign Sin Sqrt Tanh"
_BINARY = {
    **{kind.lower(): kind for kind in ("Add", "Sub", "Mul", "Div", "Pow")},
    **{"maximum": "Max", "minimum": "Min", "mm": "MatMul", "bmm": "MatMul"},
}


def _axis(axis: int) -> int:
    return axis + (axis >= 0)


def _plain(kind: str, count: int) -> Callable[..., str]:
    def operator(nodes: Nodes, _: object, *given: Any) -> str:
        if len(given) != count:
            raise TypeError
        return nodes.add(kind, *(x if isinstance(x, str) else np.float32(x) for x in given))

    return operator


def _activation(name: str) -> Callable[..., str]:
    return lambda nodes, _, *given: ACTIVATIONS[name](nodes, *given)


def _softmax(kind: str) -> Callable[..., str]:
    return lambda nodes, _, x, axis, *__: nodes.add(kind, x, axis=_axis(axis))


def _argmax(nodes: Nodes, _: object, x: str, axis: int, *__: object) -> str:
    return nodes.add("Cast", nodes.add("ArgMax", x, axis=_axis(axis)), to=TensorProto.FLOAT)


def _normalised(nodes: Nodes, sizes: Sequence[int], x: str, groups: int, *rest: Any) -> str:
    """Normalises each of `groups` runs of values. The gain and the shift broadcast to `sizes`."""
    epsilon, gain, shift = rest
    x, ones = nodes.add("Reshape", x, [0, groups, -1]), np.ones(groups)
    x = nodes.add("InstanceNormalization", x, ones, 0 * ones, epsilon=float(epsilon))
    x = nodes.add("Reshape", x, [0, *sizes])
    x = x if gain is None else nodes.add("Mul", x, gain)
    return x if shift is None else nodes.add("Add", x, shift)


def _by_channel(sizes: Sequence[int], *arrays: np.ndarray | None) -> list[np.ndarray | None]:
    return [None if x is None else x.reshape(-1, *[1] * (len(sizes) - 2)) for x in arrays]


def _group_norm(
    nodes: Nodes, sizes: Sequence[int], x: str, gain: Any, shift: Any, *rest: Any
) -> str:
    batch, _, _, groups, epsilon = rest
    return _normalised(nodes, sizes, x, batch * groups, epsilon, *_by_channel(sizes, gain, shift))


def _batch_norm(
    nodes: Nodes, sizes: Sequence[int], x: str, gain: Any, shift: Any, *rest: Any
) -> str:
    """It reaches the host only with each image's own statistics, as an InstanceNorm."""
    if sizes[0] != 1:
        raise TypeError
    return _normalised(nodes, sizes, x, sizes[1], rest[-1], *_by_channel(sizes, gain, shift))


def _layer_norm(nodes: Nodes, sizes: Sequence[int], x: str, over: Sequence[int], *rest: Any) -> str:
    gain, shift, epsilon = rest
    return _normalised(nodes, sizes, x, int(np.prod(sizes[: -len(over)])), epsilon, gain, shift)


def _norm(nodes: Nodes, sizes: Sequence[int], x: str, order: int = 2, *rest: Any) -> str:
    axes = (rest and rest[0]) or range(len(sizes))
    x = nodes.add({1: "Abs", 2: "Mul"}[order], *[x] * int(order))
    x = nodes.add("ReduceSum", x, list(map(_axis, axes)))
    return nodes.add("Sqrt", x) if order == 2 else x


def _attention(nodes: Nodes, sizes: Sequence[int], queries: str, keys: str, values: str) -> str:
    scores = nodes.add("MatMul", queries, nodes.add("Transpose", keys, perm=[0, 1, 2, 4, 3]))
    shares = nodes.add("Softmax", nodes.add("Mul", scores, sizes[-1] ** -0.5), axis=-1)
    return nodes.add("MatMul", shares, values)


def _compared(kind: str) -> Callable[..., str]:
    compare = _plain(kind, 2)
    return lambda nodes, *given: nodes.add("Cast", compare(nodes, *given), to=TensorProto.FLOAT)


def _rsqrt(nodes: Nodes, _: object, x: str) -> str:
    return nodes.add("Reciprocal", nodes.add("Sqrt", x))


_OPERATORS: dict[str, Callable[..., str]] = {
    **{kind.lower(): _plain(kind, 1) for kind in _UNARY.split()},
    **{name: _plain(kind, 2) for name, kind in _BINARY.items()},
    "argmax": _argmax,
    "fake_quantize_per_tensor_affine_cachemask": _activation("round"),
    "gt": _compared("Greater"),
    "linalg_vector_norm": _norm,
    "log_softmax": _softmax("LogSoftmax"),
    "lt": _compared("Less"),
    "native_batch_norm": _batch_norm,
    "native_group_norm": _group_norm,
    "native_layer_norm": _layer_norm,
    "rsqrt": _rsqrt,
    "scaled_dot_product_flash_attention_for_cpu": _attention,
    "silu": _activation("silu"),
    "softmax": _softmax("Softmax"),
}


def operator(nodes: Nodes, call: dict[str, Any], inputs: Sequence[str]) -> str:
    """Adds one call, as `TorchOperator.as_content` describes it."""
    operands = [each for each in call["args"] if isinstance(each, dict)]
    axes = max((len(each["shape"]) for each in operands), default=0)

    def read(operand: dict[str, Any]) -> str:
        parts = [nodes.add("Flatten", inputs[source]) for source in operand["sources"]]
        x = nodes.add("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
        if (constants := operand["constants"]) is not None and len(constants):
            raise TypeError
        if operand["places"] is not None:
            x = nodes.add("Gather", x, operand["places"].ravel(), axis=1)
        sizes = operand["shape"]
        return nodes.add("Reshape", x, [0, *[1] * (axes - len(sizes)), *sizes])

    try:
        if call["result"] or call["kwargs"] or any(isinstance(x, str) for x in call["args"]):
            raise TypeError
        given = [read(each) if isinstance(each, dict) else each for each in call["args"]]
        return _OPERATORS[call["function"]](nodes, operands[0]["shape"], *given)
    except (TypeError, LookupError):
        raise UnsupportedError(
            f"The host's operator '{call['function']}' in layer '{nodes.layer}' cannot be "
            "written as ONNX. Export a model without it; docs/onnx.md lists those that can."
        ) from None
