"""Taking values from torch, without importing it."""

from typing import Any

import numpy as np


def is_on_device(array: object) -> bool:
    """Whether this only passes for a NumPy array, and `numpy.asarray` would fetch it from a GPU."""
    return hasattr(array, "stays_on_device")


def as_typed(array: Any, dtype: type | None) -> np.ndarray:
    """Do as `numpy.asarray` does, but leave an array on its device."""
    if type(array) is not np.ndarray and is_on_device(array):
        return array.astype(dtype or array.dtype, copy=False)
    return np.asarray(array, dtype)


def spread(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Do as `numpy.broadcast_to` does, which takes microseconds even if the shape is right."""
    return array if array.shape == shape else np.broadcast_to(array, shape)


def from_torch(tensor: Any) -> np.ndarray:
    """Return an array that may share the tensor's memory. bfloat16 becomes float32."""
    tensor = tensor.detach().cpu()
    return (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()
