"""Choosing the device, and copying to and from it while it works."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from neurosar.cuda.arrays import TORCH_TYPES
from neurosar.errors import NeurosarError, how_to_install

Key = TypeVar("Key")

_INTERPRETER_BYTES = 1 << 30
_OLDEST = 8, 0
_OTHERWISE = (
    "Use the default back end, 'engine', which gives the same results. To try this one on the CPU, "
    "slowly, set TRITON_INTERPRET=1."
)


def chosen_device(wanted: torch.device | None = None) -> torch.device:
    """The GPU that is `wanted`, or else torch's current one. In Triton's interpreter, the CPU."""
    try:
        import triton
    except ImportError:
        raise NeurosarError(
            "The back end cuda needs Triton, which runs on Linux. " + how_to_install("cuda")
        ) from None
    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    if not torch.cuda.is_available() or not torch.version.cuda:
        why = (
            "torch finds none: see whether nvidia-smi does, and what CUDA_VISIBLE_DEVICES holds"
            if torch.version.cuda
            else f"torch {torch.__version__} was built without CUDA: install one with it"
        )
        raise NeurosarError(f"The back end cuda needs an NVIDIA GPU, but {why}. {_OTHERWISE}")
    device = wanted or torch.device("cuda", torch.cuda.current_device())
    if torch.cuda.get_device_capability(device) < _OLDEST:
        raise NeurosarError(
            f"The back end cuda needs compute capability 8.0 (Ampere) or later, which the "
            f"{torch.cuda.get_device_name(device)} lacks. {_OTHERWISE}"
        )
    return device


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Triton launches on the current device. The caller's autocast must not narrow our floats."""
    is_gpu = device.type == "cuda"
    current: AbstractContextManager[Any] = torch.cuda.device(device) if is_gpu else nullcontext()
    with current, torch.no_grad(), torch.autocast("cuda" if is_gpu else "cpu", enabled=False):
        yield


def free_bytes(device: torch.device) -> int:
    """The memory that new tensors can take, including what torch holds in reserve."""
    if device.type != "cuda":
        return _INTERPRETER_BYTES
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare


@cache
def _stream(device: torch.device, direction: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def sent(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device beside the work that is under way. Later work waits for the copy."""
    plain = array.dtype.newbyteorder("=")
    dtype = TORCH_TYPES.get(plain, torch.float64 if plain.kind == "f" else torch.int64)
    is_gpu = device.type == "cuda"
    staged = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=is_gpu)
    is_plain = array.dtype in TORCH_TYPES and array.flags.behaved
    if is_plain and all(stride >= 0 and not stride % array.itemsize for stride in array.strides):
        staged.copy_(torch.from_numpy(array))  # on all of torch's threads
    else:
        staged.numpy()[...] = array
    if not is_gpu:
        return staged.to(device)
    work, copies = torch.cuda.current_stream(device), _stream(device, "in")
    with torch.cuda.stream(copies):
        found = staged.to(device, non_blocking=True)
    work.wait_stream(copies)
    found.record_stream(work)
    return found


def fetching(
    tensors: Mapping[Key, Tensor], device: torch.device
) -> Callable[[], dict[Key, np.ndarray]]:
    """Copy to the host behind the work so far. The function that is returned waits for that."""
    whole = {key: each.contiguous() for key, each in tensors.items()}
    if device.type != "cuda":
        return lambda: {key: each.numpy().copy() for key, each in whole.items()}
    copies, staged = _stream(device, "out"), {}
    copies.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(copies):
        for key, each in whole.items():
            staged[key] = torch.empty(each.shape, dtype=each.dtype, device="cpu", pin_memory=True)
            staged[key].copy_(each, non_blocking=True)
            each.record_stream(copies)
    done = copies.record_event()

    def fetched() -> dict[Key, np.ndarray]:
        done.synchronize()
        return {key: each.numpy() for key, each in staged.items()}

    return fetched
