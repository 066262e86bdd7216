"""Which layer's output lies where in torch's memory.

A tag holds a layer's number and a place in that layer's output.
"""

import hashlib

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from neurosar.fpga.graph import INPUT, Concat, Gather, Shape
from neurosar.fpga.importing.draft import Draft
from neurosar.fpga.importing.host import Operand, TorchOperator
from neurosar.tracing.memory import TaggedMemory, fills_storage

_BITS = 32
"""The bits of a place. Tags are float64, so that padding with 0 or -inf works on them as it is."""
_FIRST = 1 << _BITS
_OTHER_CONSTANT = 0.5


class Origins(TaggedMemory):
    """While a storage holds one whole layer in order, that layer's key stands in for its tags."""

    def __init__(self, draft: Draft) -> None:
        super().__init__()
        self.draft = draft
        self._assembled: dict[tuple, str] = {}
        self._earlier: dict[UntypedStorage, Tensor] = {}

    def remember(self, overwritten: object) -> None:
        """Keep the constants of a storage that the next operator writes to, which tags lack."""
        self._earlier = {}
        if isinstance(overwritten, Tensor) and self.follows(overwritten):
            storage = overwritten.untyped_storage()
            if isinstance(tags := self._held[storage], Tensor):
                self._earlier[storage] = overwritten.as_strided((tags.numel(),), (1,), 0).clone()

    def whole(self, tensor: Tensor) -> str | None:
        """Return the layer whose values the tensor holds, if it holds all of them in order."""
        held = self._held[tensor.untyped_storage()]
        if isinstance(held, str):
            return held if fills_storage(tensor) else None
        tags = self.tags(tensor)
        number, place = divmod(int(tags[(0,) * tags.dim()].nan_to_num(0, 0, 0)), _FIRST)
        if place or not number or self.draft.size(key := self._key(number)) != tags.numel():
            return None
        return key if torch.equal(tags, self._tags_of_layer(key).view(tags.shape)) else None

    def write(self, tensor: Tensor, key: str) -> None:
        if fills_storage(tensor):
            self._held[tensor.untyped_storage()] = key
        else:
            self.write_tags(tensor, self._tags_of_layer(key).view(tensor.shape))

    def _tags_of_constant(self, tensor: Tensor) -> Tensor:
        return torch.where(tensor.isfinite() & (tensor != 0), _OTHER_CONSTANT, tensor.double())

    def _tags_of_storage(self, storage: UntypedStorage) -> Tensor:
        if isinstance(self._held[storage], str):
            self._held[storage] = self._tags_of_layer(self._held[storage])
        return self._held[storage]

    def sources(self, tensor: Tensor) -> list[str]:
        if key := self.whole(tensor):
            return [key]
        tags = self.tags(tensor)
        return [self._key(n) for n in np.unique(tags[tags >= _FIRST].long().numpy() >> _BITS)]

    def read(self, tensor: Tensor, shape: Shape) -> str:
        """Return a layer that gives the tensor's values as a map of this shape."""
        if key := self.whole(tensor):
            return self.draft.reshaped(key, shape)
        tags = self.tags(tensor).reshape(shape).contiguous().numpy()
        if ((tags < _FIRST) & (tags != 0)).any() or not tags.any():
            inputs: list[str] = []
            filling = TorchOperator(
                torch.ops.aten.clone.default, (self.operand(tensor, inputs),), {}
            )
            return self.draft.add(filling.as_layer("fill"), tuple(inputs), shape, role="fill")
        known = shape, hashlib.sha1(tags.data, usedforsecurity=False).digest()
        if known not in self._assembled:
            self._assembled[known] = self._assemble(tags.astype(np.int64))
        return self._assembled[known]

    def operand(self, tensor: Tensor, inputs: list[str]) -> Operand:
        """Say how the host finds the tensor's values, and add the layers it needs to `inputs`."""
        keys = self.sources(tensor) or [INPUT]
        inputs += [key for key in keys if key not in inputs]
        found = tuple(map(inputs.index, keys)), tuple(tensor.shape), tensor.dtype
        if self.whole(tensor):
            return Operand(*found)
        tags, start = self.tags(tensor).flatten(), 0
        is_constant, places = ~((tags >= _FIRST) & tags.isfinite()), tags.clone()
        for key in keys:
            first, size = self._first_tag(key), self.draft.size(key)
            places[(tags >= first) & (tags < first + size)] += start - first
            start += size
        if (earlier := self._earlier.get(tensor.untyped_storage())) is not None:
            tensor = earlier.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        constants = tensor.flatten()[is_constant]
        places[is_constant] = start + torch.arange(len(constants), dtype=places.dtype)
        return Operand(*found, places.long(), constants)

    def _first_tag(self, key: str) -> int:
        return (1 if key == INPUT else int(key) + 1) << _BITS

    def _tags_of_layer(self, key: str) -> Tensor:
        first = self._first_tag(key)
        return torch.arange(first, first + self.draft.size(key), dtype=torch.float64)

    def _key(self, number: int) -> str:
        return self.draft.keys[number - 1]

    def _assemble(self, tags: np.ndarray) -> str:
        draft = self.draft
        numbers, places = tags >> _BITS, tags & (_FIRST - 1)
        present = np.flatnonzero(np.bincount(numbers.ravel())[1:]) + 1
        present = present[np.argsort([(numbers == number).argmax() for number in present])]
        keys = [self._key(number) for number in present.tolist()]
        if len(keys) == 1:
            return self._rearrange(keys[0], np.where(numbers > 0, places, -1))
        of_channel = numbers.max(axis=(1, 2))
        parts = np.split(tags, np.flatnonzero(np.diff(of_channel)) + 1)
        if (
            len(parts) == len(keys)
            and of_channel.all()
            and ((numbers == of_channel[:, None, None]) | (numbers == 0)).all()
        ):
            return self._concat([self._assemble(part) for part in parts])
        if len({draft.shape(key)[1:] for key in keys}) > 1:
            keys = [draft.reshaped(key, (draft.size(key), 1, 1)) for key in keys]
        starts = np.zeros(present.max() + 1, np.int64)
        starts[present] = np.cumsum([0, *(draft.size(key) for key in keys[:-1])])
        return self._rearrange(
            self._concat(keys), np.where(numbers > 0, starts[numbers] + places, -1)
        )

    def _concat(self, keys: list[str]) -> str:
        shapes = [self.draft.shape(key) for key in keys]
        shape = sum(each[0] for each in shapes), *shapes[0][1:]
        return self.draft.add(Concat(), tuple(keys), shape, role="concat")

    def _rearrange(self, key: str, places: np.ndarray) -> str:
        draft, shape = self.draft, (len(places), places.shape[1], places.shape[2])
        if np.array_equal(places.ravel(), np.arange(draft.size(key))):
            return draft.reshaped(key, shape)
        if gather := _along_axes(places, draft.shape(key)):
            return draft.add(gather, (key,), shape, role="gather")
        flat, first = draft.reshaped(key, (draft.size(key), 1, 1)), np.zeros(1, np.int64)
        gather = Gather(places.ravel(), first, first)
        return draft.reshaped(draft.add(gather, (flat,), (places.size, 1, 1), role="gather"), shape)


def _along_axes(places: np.ndarray, source: Shape) -> Gather | None:
    """Return the move as one along each axis, or None where rows, columns and channels mix."""
    _, height, width = source
    last_of_channel, last_of_row, last_of_column = (
        places.max(axis=others) for others in ((1, 2), (0, 2), (0, 1))
    )
    channels = last_of_channel // (height * width)
    rows = np.where(last_of_row < 0, -1, last_of_row // width % height)
    columns = np.where(last_of_column < 0, -1, last_of_column % width)
    c, r, w = channels[:, None, None], rows[:, None], columns
    made = np.where((c < 0) | (r < 0) | (w < 0), -1, (c * height + r) * width + w)
    return Gather(channels, rows, columns) if np.array_equal(made, places) else None
