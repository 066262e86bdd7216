"""Parameter arrays that broadcast against a node's shape."""

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.nodes import Conv, Shape, Synapses


def per_channel(array: np.ndarray, shape: Shape) -> np.ndarray | None:
    """The one value of each channel, or None if some channel has several."""
    rows = np.broadcast_to(array, shape).reshape(shape[0], -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else None


def channel_shaped(values: np.ndarray, shape: Shape) -> np.ndarray:
    """One value per channel, in a form that broadcasts against `shape`."""
    return values.reshape(-1, *[1] * (len(shape) - 1))


def per_output(values: np.ndarray, synapses: Synapses) -> np.ndarray:
    """One value per row of weights, in a form that broadcasts against their output."""
    shape = synapses.shape
    return channel_shaped(values, shape) if isinstance(synapses, Conv) else values.reshape(shape)


def has_classes(output: Shape) -> bool:
    """Whether an output of this shape can be one score for each class."""
    return sum(side > 1 for side in output) == 1


def require_classes(output: Shape) -> None:
    if not has_classes(output):
        raise NeurosarError(
            f"The network's output has shape {list(output)}, not one value for each of two or "
            "more classes, so it has no predictions or accuracy. For other tasks, pass "
            "readout='regression' or readout='map'."
        )


def compact(array: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to the same values."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return array.reshape(()) if array.size == 1 else array
