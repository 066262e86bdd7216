"""The activation functions as ONNX nodes. Each takes the nodes, its input and its parameters."""

from collections.abc import Callable

from neurosar.exporters.onnx_file.nodes import Nodes
from neurosar.fpga.graph import Grid


def _gelu(nodes: Nodes, x: str) -> str:
    gate = nodes.add("Add", nodes.add("Erf", nodes.add("Div", x, 2**0.5)), 1.0)
    return nodes.add("Mul", nodes.add("Mul", x, gate), 0.5)


def _scaled(nodes: Nodes, x: str, factor: float) -> str:
    return x if factor == 1 else nodes.add("Mul", x, factor)


def _elu(nodes: Nodes, x: str, alpha: float, scale: float, inner: float) -> str:
    made = nodes.add("Elu", _scaled(nodes, x, inner), alpha=alpha * inner)
    return _scaled(nodes, made, scale / inner)


def _softplus(nodes: Nodes, x: str, beta: float, limit: float) -> str:
    scaled = _scaled(nodes, x, beta)
    made = _scaled(nodes, nodes.add("Softplus", scaled), 1 / beta)
    # Beyond torch's usual limit, the curve is x itself in float32.
    return made if limit >= 20 else nodes.add("Where", nodes.add("Greater", scaled, limit), x, made)


ACTIVATIONS: dict[str, Callable[..., str]] = {
    "relu": lambda nodes, x: nodes.add("Relu", x),
    "clamp": lambda nodes, x, low, high: nodes.add("Clip", x, float(low), float(high)),
    "leaky-relu": lambda nodes, x, slope: nodes.add("LeakyRelu", x, alpha=float(slope)),
    "sigmoid": lambda nodes, x: nodes.add("Sigmoid", x),
    "tanh": lambda nodes, x: nodes.add("Tanh", x),
    "silu": lambda nodes, x: nodes.add("Mul", x, nodes.add("Sigmoid", x)),
    "gelu": _gelu,
    "gelu-tanh": lambda nodes, x: nodes.add("Gelu", x, approximate="tanh"),
    "elu": _elu,
    "softplus": _softplus,
    "mish": lambda nodes, x: nodes.add("Mul", x, nodes.add("Tanh", nodes.add("Softplus", x))),
    "hard-sigmoid": lambda nodes, x: nodes.add("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    "hard-swish": lambda nodes, x: nodes.add("HardSwish", x),
    "round": lambda nodes, x, scale, *words: nodes.rounded(x, Grid(scale, *map(int, words))),
}
