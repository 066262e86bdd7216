"""The activation functions. The datapath computes ReLU and clamps, and looks the others up."""

from collections.abc import Callable

import numpy as np
from scipy.special import erf, expit


def _hard_sigmoid(x: np.ndarray) -> np.ndarray:
    return np.clip(x / 6 + 0.5, 0, 1)


FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "clamp": np.clip,
    "leaky-relu": lambda x, slope: np.where(x < 0, slope * x, x),
    "sigmoid": expit,
    "tanh": np.tanh,
    "silu": lambda x: x * expit(x),
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "gelu-tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "elu": lambda x, alpha, scale, inner: (
        scale * np.where(x > 0, x, alpha * np.expm1(inner * np.minimum(x, 0)))
    ),
    "softplus": lambda x, beta, limit: np.where(
        beta * x > limit, x, np.logaddexp(0, beta * x) / beta
    ),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "hard-sigmoid": _hard_sigmoid,
    "hard-swish": lambda x: x * _hard_sigmoid(x),
    "round": lambda x, scale, zero, low, high: (
        scale * np.rint(x / scale).clip(low - zero, high - zero)
    ),
}
