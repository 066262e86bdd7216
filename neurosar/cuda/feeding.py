"""Bringing input to the device, and checking and encoding it there."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from neurosar.cuda import kernels
from neurosar.cuda.arrays import NUMPY_TYPES, DeviceArray
from neurosar.cuda.device import sent
from neurosar.cuda.layout import Layout
from neurosar.data.dataset import Dataset
from neurosar.data.poisson import draw_spikes
from neurosar.data.sparse import SparseSteps
from neurosar.engine.events import Entries
from neurosar.network.inputs import input_limit, whole_values
from neurosar.network.nodes import Input

_GATHERS_BITS = 0x0102040810204080
"""Times this, a word of eight bytes of 0 or 1 has them as the bits of its top byte."""


def left_on_device(given: Any) -> Any:
    """What `simulate` was given, with its CUDA tensors as arrays that stay where they are."""
    if isinstance(given, Tensor) and given.is_cuda and given.layout == torch.strided:
        if given.dtype == torch.bfloat16:
            given = given.float()
        return DeviceArray(given.detach()) if given.dtype in NUMPY_TYPES else given
    if type(given) is tuple:
        return tuple(map(left_on_device, given))
    if isinstance(given, dict):
        return {key: left_on_device(each) for key, each in given.items()}
    if type(given) is Dataset and given.lengths is None:
        return replace(
            given, images=left_on_device(given.images), sequences=left_on_device(given.sequences)
        )
    return given


def on_device(given: Any, device: torch.device) -> DeviceArray:
    """One input of a batch. Events cross as they are, and become dense there."""
    if isinstance(given, DeviceArray):
        return DeviceArray(given.tensor.to(device))
    if not isinstance(given, SparseSteps):
        return DeviceArray(sent(np.asarray(given), device))
    steps, samples = given.shape[:2]
    rows, places, values = Entries.of(given, np.arange(steps * samples).reshape(steps, samples))
    values = values.astype(np.uint8) if given.values is None else values
    there = sent(values, device)
    dense = there.new_zeros(given.shape)
    dense.view(-1)[sent(rows * (dense.numel() // (steps * samples)) + places, device)] = there
    return DeviceArray(dense)


def on_host(batch: Sequence[Any]) -> list[Any]:
    return [np.asarray(each) if isinstance(each, DeviceArray) else each for each in batch]


class Fed(NamedTuple):
    """One input of a batch, on the device."""

    signal: Tensor
    is_valid: Tensor
    """Whether the host would accept it. This is read with the results, so that nothing waits."""
    values: Tensor | None = None
    """Real input as it was given."""

    @classmethod
    def drawn(cls, rates: DeviceArray, steps: int, seed: int, first: int, stream: int) -> "Fed":
        """It stands in for `draw_spikes`."""
        given = rates.tensor.contiguous()
        spikes = kernels.poisson(given, steps, seed, first, stream)
        if spikes is None:
            found = sent(draw_spikes(np.asarray(rates), steps, seed, first, stream), given.device)
            spikes = Layout.of(rates.shape[1:]).store(found, torch.int8)
        return cls(spikes, ((given >= 0) & (given <= 1)).all())

    @classmethod
    def of(cls, node: Input, array: Any, steps: int, integer: bool) -> "Fed":
        if isinstance(array, Fed):
            return array
        given = array.tensor
        if node.spiking:
            fired = given != 0
            spikes = Layout.of(node.shape).store(fired, torch.int8)
            return cls(spikes.expand(steps, *spikes.shape[1:]).contiguous(), (fired == given).all())
        if not integer:
            return cls(given.float(), given.isfinite().all(), given)
        whole: Any = whole_values(node, array)
        return cls(whole.tensor.int(), (whole.tensor.abs() <= input_limit(node)).all(), given)

    def as_hashed(self, node: Input) -> Tensor:
        """What `provenance.as_hashed` gives."""
        if self.values is not None:
            return self.values.flatten(2).swapaxes(0, 1).float().contiguous()
        rows = Layout.of(node.shape).load(self.signal).swapaxes(0, 1)
        flags = rows.new_zeros(*rows.shape[:2], node.size + -node.size % 8)
        flags[..., : node.size].unflatten(2, node.shape).copy_(rows)
        return (flags.view(torch.int64) * _GATHERS_BITS).view(torch.uint8)[..., 7::8].contiguous()
