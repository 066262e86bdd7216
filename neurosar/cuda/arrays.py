"""Tensors that pass for NumPy arrays, so that nodes and neurons run on a device as written.

Types follow NumPy's rules. What NumPy has and this lacks raises a TypeError or an AttributeError.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partialmethod
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor

_NAMES = "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"
TORCH_TYPES = {np.dtype(name): getattr(torch, name) for name in _NAMES}
NUMPY_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}

_ALIKE = """add subtract multiply divide floor_divide remainder negative maximum minimum absolute
    sign floor ceil trunc sqrt square exp expm1 log log1p tanh sin cos arctan erf isfinite isnan
    greater greater_equal less less_equal not_equal bitwise_and bitwise_or bitwise_xor logical_and
    logical_or logical_xor logical_not matmul"""
_UFUNCS: dict[str, Any] = {name: getattr(torch, name) for name in _ALIKE.split()} | {
    "equal": torch.eq,
    "rint": torch.round,
    "power": torch.pow,
    "invert": torch.bitwise_not,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
}
_REMEMBERED_BYTES = 1 << 20


def uploaded(array: Any, device: torch.device) -> Tensor:
    """A host's array on the device. It may be shared, and so must not be changed."""
    array = np.asarray(array)
    if array.dtype not in TORCH_TYPES:
        raise TypeError(f"torch cannot compute in {array.dtype}")
    held = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    make = _from_bytes if held.nbytes <= _REMEMBERED_BYTES else _from_bytes.__wrapped__
    return make(held.tobytes(), held.dtype, held.shape, device).expand(array.shape)


@lru_cache(256)
def _from_bytes(data: bytes, dtype: np.dtype, shape: tuple[int, ...], device: Any) -> Tensor:
    """A neuron's step brings the same parameters again and again, and they are copied once."""
    held = torch.from_numpy(np.frombuffer(data, dtype).reshape(shape).copy())
    return held.to(device, non_blocking=True)  # CUDA has read ordinary memory when this returns


class DeviceArray(NDArrayOperatorsMixin):
    """Only `numpy.asarray`, and reading one number of it, wait for the device."""

    stays_on_device = True

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def dtype(self) -> np.dtype:
        return NUMPY_TYPES[self.tensor.dtype]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def T(self) -> "DeviceArray":
        return DeviceArray(self.tensor.permute(*reversed(range(self.ndim))))

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator["DeviceArray"]:
        return map(DeviceArray, self.tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.tensor.cpu().numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __int__(self) -> int:
        return int(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self), spec)

    def __getitem__(self, key: Any) -> "DeviceArray":
        return DeviceArray(self.tensor[self._key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tensor[self._key(key)] = self.beside(value, self.dtype)

    def _key(self, key: Any) -> tuple[Any, ...]:
        found: list[Any] = []
        for part in key if isinstance(key, tuple) else (key,):
            if isinstance(part, np.ndarray) and part.dtype == bool:  # or the device would count it
                found += [self.beside(places, np.int64) for places in part.nonzero()]
            elif isinstance(part, np.ndarray | DeviceArray):
                found.append(self.beside(part, bool if part.dtype == bool else np.int64))
            else:
                found.append(part)
        return tuple(found)

    def beside(self, other: Any, dtype: Any) -> Tensor:
        """Any array or number as a tensor on this device.

        A number does not stay on the host, as CUDA would then multiply by 1 / x to divide by x.
        """
        if isinstance(other, DeviceArray):
            return other.astype(dtype, copy=False).tensor
        return uploaded(np.asarray(other).astype(dtype, copy=False), self.tensor.device)

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> "DeviceArray":
        if np.dtype(dtype) not in TORCH_TYPES:
            raise TypeError(f"torch cannot compute in {np.dtype(dtype)}")
        return DeviceArray(self.tensor.to(TORCH_TYPES[np.dtype(dtype)], copy=copy))

    def copy(self) -> "DeviceArray":
        return self.astype(self.dtype)

    def reshape(self, *shape: Any) -> "DeviceArray":
        return DeviceArray(self.tensor.reshape(*shape))

    def swapaxes(self, first: int, second: int) -> "DeviceArray":
        return DeviceArray(self.tensor.swapaxes(first, second))

    def slices(self, size: int) -> Iterator["DeviceArray"]:
        """It is read as the arrays of a `Dataset` are."""
        return map(DeviceArray, self.tensor.split(size))

    def take(self, indices: Any, axis: int) -> "DeviceArray":
        return self[(slice(None),) * (axis % self.ndim) + (indices,)]

    def clip(self, low: Any, high: Any) -> Any:
        raised = self if low is None else np.maximum(self, low)
        return raised if high is None else np.minimum(raised, high)

    def _reduced(self, reduce: Any, axis: Any = None, keepdims: bool = False) -> "DeviceArray":
        if axis is None and not keepdims:
            return DeviceArray(reduce(self.tensor.reshape(-1), 0))
        return DeviceArray(reduce(self.tensor, axis, keepdims))

    max, min = partialmethod(_reduced, torch.amax), partialmethod(_reduced, torch.amin)
    argmax, argmin = partialmethod(_reduced, torch.argmax), partialmethod(_reduced, torch.argmin)

    def any(self, axis: Any = None, keepdims: bool = False) -> "DeviceArray":
        return self.astype(bool, copy=False)._reduced(torch.any, axis, keepdims)

    def all(self, axis: Any = None, keepdims: bool = False) -> "DeviceArray":
        return self.astype(bool, copy=False)._reduced(torch.all, axis, keepdims)

    def sum(self, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> "DeviceArray":
        total = self.astype(dtype or self.dtype, copy=False)._reduced(torch.sum, axis, keepdims)
        return total.astype(dtype or total.dtype, copy=False)

    def mean(self, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
        total = self.sum(axis, dtype, keepdims)
        return total / (self.size // total.size)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = (), dtype: Any = None
    ) -> Any:
        compute = _UFUNCS.get(ufunc.__name__)
        if not compute or method != "__call__" or not all(isinstance(x, DeviceArray) for x in out):
            return NotImplemented
        samples = list(map(_sample, operands))
        with np.errstate(all="ignore"):
            inner = result = ufunc(*samples, dtype=dtype).dtype
        if compute is torch.matmul:
            if result.kind != "f":  # CUDA has no such product
                return NotImplemented
            inner = np.dtype(np.float64)  # float32 may be cut to TF32
        elif result.kind == "b":
            inner = np.result_type(*samples)
            if inner.kind in "iu" and any(type(x) is int and not 0 <= x < 128 for x in samples):
                inner = np.dtype(np.int64)
        found = DeviceArray(compute(*(self.beside(each, inner) for each in operands)))
        if out:
            out[0].tensor.copy_(found.tensor)
            return out[0]
        return found.astype(result, copy=False)

    def __array_function__(self, function: Any, types: Any, given: Any, named: Any) -> Any:
        name = function.__name__
        if name in _FUNCTIONS:
            return DeviceArray(_FUNCTIONS[name](self, *given, **named))
        if given and given[0] is self and hasattr(self, name):
            member = getattr(self, name)
            return member(*given[1:], **named) if callable(member) else member
        return NotImplemented


def _sample(operand: Any) -> Any:
    """Something small to which NumPy gives the same type."""
    if isinstance(operand, DeviceArray | np.ndarray) and operand.ndim:
        return np.ones(1, operand.dtype)
    return np.ones((), operand.dtype) if isinstance(operand, DeviceArray) else operand


def _where(on: DeviceArray, test: Any, yes: Any, no: Any) -> Tensor:
    dtype = np.result_type(_sample(yes), _sample(no))
    return torch.where(on.beside(test, bool), on.beside(yes, dtype), on.beside(no, dtype))


def _joining(join: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def joined(on: DeviceArray, parts: Any, axis: int = 0) -> Tensor:
        dtype = np.result_type(*(each.dtype for each in parts))
        return join([on.beside(each, dtype) for each in parts], axis)

    return joined


def _zeros_like(_: Any, like: DeviceArray, dtype: Any = None, shape: Any = None) -> Tensor:
    kind = TORCH_TYPES[np.dtype(dtype or like.dtype)]
    return like.tensor.new_zeros(like.shape if shape is None else shape, dtype=kind)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "where": _where,
    "concatenate": _joining(torch.cat),
    "stack": _joining(torch.stack),
    "zeros_like": _zeros_like,
    "broadcast_to": lambda _, x, shape: x.tensor.expand(shape),
    "moveaxis": lambda _, x, source, destination: x.tensor.movedim(source, destination),
    "pad": lambda _, x, widths: torch.nn.functional.pad(
        x.tensor, [side for pair in widths[::-1] for side in pair]
    ),
    "take_along_axis": lambda on, x, index, axis: torch.take_along_dim(
        on.beside(x, x.dtype), on.beside(index, np.int64), axis
    ),
}


def as_tensor(array: Any, device: torch.device) -> Tensor:
    """What NumPy code gave, wherever it was computed."""
    return array.tensor if isinstance(array, DeviceArray) else uploaded(array, device)
