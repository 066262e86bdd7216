"""The hash of an input that stays on the device. It equals the one that the host would find.

XXH3 (github.com/Cyan4973/xxHash, doc/xxhash_spec.md) sums each block of 1,024 bytes into eight
words, and only then mixes the blocks one after another. So only those sums go to the host.
"""

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_128

from neurosar.cuda.arrays import DeviceArray, uploaded
from neurosar.support.jit import kernel

_SECRET = bytes.fromhex(
    "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671fcb79e64eccc0e578825ad07dccff7221"
    "b8084674f743248ee03590e6813a264c3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
    "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364eac5ac8334d3ebc3c581a0fffa1363eb"
    "170ddd51b7f0da49d316552629d4689e2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e"
)
_START = (
    *(0xC2B2AE3D, 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9),
    *(0x85EBCA77C2B2AE63, 0x85EBCA77, 0x27D4EB2F165667C5, 0x9E3779B1),
)
_STRIPE, _BLOCK, _SHORT = 64, 1024, 240
_HALF, _WHOLE = (1 << 32) - 1, (1 << 64) - 1


class Digested(DeviceArray):
    """A batch's input as it is hashed. The last batch's `digest` is that of them all."""

    digest = ""


def _key(offset: int) -> np.ndarray:
    return np.frombuffer(_SECRET[offset : offset + _STRIPE], "<u8").copy()


_STRIPE_KEYS = np.stack([_key(8 * stripe) for stripe in range(_BLOCK // _STRIPE)])


def _sums(data: Tensor, keys: np.ndarray) -> Tensor:
    """What each block of `len(keys)` stripes adds to the eight words."""
    words = data.view(torch.int64).reshape(-1, *keys.shape)
    keyed = words ^ uploaded(keys.view(np.int64), data.device)
    products = (keyed & _HALF) * (keyed >> 32 & _HALF)
    return products.sum(1) + words.sum(1).unflatten(1, (4, 2)).flip(2).flatten(1)


@kernel
def _mix(words: np.ndarray, blocks: np.ndarray, key: np.ndarray) -> None:
    for block in blocks:
        for lane in range(8):
            word = words[lane] + block[lane]
            words[lane] = (word ^ word >> np.uint64(47) ^ key[lane]) * np.uint64(0x9E3779B1)


def _merged(words: np.ndarray, offset: int, total: int) -> int:
    for first, second in (words ^ _key(offset)).reshape(4, 2).tolist():
        total += first * second & _WHOLE ^ first * second >> 64
    total &= _WHOLE
    total = (total ^ total >> 37) * 0x165667919E3779F9 & _WHOLE
    return total ^ total >> 32


class DeviceHash:
    """Each part of the data goes through `summed`, and what that gives through `mixed`."""

    def __init__(self, device: torch.device) -> None:
        self._length = 0
        self._left = self._end = torch.zeros(0, dtype=torch.uint8, device=device)
        self._words = np.array(_START, np.uint64)

    def summed(self, data: Tensor, is_last: bool) -> Tensor:
        self._length += len(data)
        self._end = torch.cat([self._end, data[-_STRIPE:]])[-_STRIPE:]
        whole = torch.cat([self._left, data])
        if is_last and self._length <= _SHORT:  # XXH3 has other rules for these few bytes
            return whole
        done = (len(whole) - 1) // _BLOCK * _BLOCK
        found, self._left = _sums(whole[:done], _STRIPE_KEYS), whole[done:].clone()
        if not is_last:
            return found
        last = _sums(self._end.clone(), _key(len(_SECRET) - _STRIPE - 7)[None])
        if stripes := (len(self._left) - 1) // _STRIPE:
            last += _sums(self._left[: stripes * _STRIPE], _STRIPE_KEYS[:stripes])
        return torch.cat([found, last])

    def mixed(self, sums: np.ndarray, is_last: bool) -> str:
        """The digest after the last part, and before that nothing."""
        if sums.dtype == np.uint8:
            return xxh3_128(sums.tobytes()).hexdigest()
        blocks = sums.view(np.uint64)
        _mix(self._words, blocks[: len(blocks) - is_last], _key(len(_SECRET) - _STRIPE))
        if not is_last:
            return ""
        words = self._words + blocks[-1]
        low = _merged(words, 11, self._length * _START[1])
        high = _merged(words, len(_SECRET) - _STRIPE - 11, ~(self._length * _START[2]))
        return f"{high:016x}{low:016x}"
