"""Pooling and fusion of spikes, as OR and AND."""

from typing import Any

import numpy as np

from neurosar.engine.batch import Batch, Stage
from neurosar.engine.simd import LANES
from neurosar.engine.train_kernels import gate
from neurosar.network.nodes import Combine, Pool, chw
from neurosar.network.windows import patches

_OFF_MAP = np.iinfo(np.int64).min


def gate_addresses(node: Pool | Combine, start: int) -> np.ndarray:
    """Addresses with a pixel's channels side by side, so that the next gate can work on runs."""
    channels, height, width = chw(node.shape)
    pixels = np.arange(start, start + node.size).reshape(height, width, channels)
    return pixels.transpose(2, 0, 1).reshape(node.shape)


class Gate:
    def __init__(self, node: Pool | Combine, sources: list[np.ndarray], start: int) -> None:
        channels = node.shape[0]
        maps = np.stack([source.reshape(chw(source.shape)) for source in sources])
        if isinstance(node, Pool):
            seen = patches(node, maps, _OFF_MAP)[0].transpose(1, 3, 0, 2, 4)
            members = seen.reshape(-1, channels, seen.shape[3] * seen.shape[4])
            # Repeating a member of the window changes nothing, so it can stand in for padding.
            members = np.where(members == _OFF_MAP, members.max(2, keepdims=True), members)
        else:
            members = maps.transpose(2, 3, 1, 0).reshape(-1, channels, len(maps))
        targets = np.arange(start, start + node.size).reshape(-1, channels)
        place = np.arange(channels) % LANES
        leaders = members[:, np.arange(channels) - place]
        self.wide = bool(channels > 1 and (members == leaders + place[:, None]).all())
        if self.wide:
            members, targets = members[:, ::LANES], targets[:, ::LANES]
        self.members = members.reshape(targets.size, -1).astype(np.int32, order="C")
        self.targets = targets.ravel().astype(np.int32)
        self.needs_all = node.operation != "max"
        self.end = start + node.size

    def arguments(self, batch: Batch, step: int | None) -> tuple[Any, ...]:
        wiring = self.members, self.targets, self.needs_all, self.wide, self.end
        return batch.trains, batch.slots.tiles_of(step), *wiring

    def prepare(self, batch: Batch) -> Stage:
        return lambda step: gate(*self.arguments(batch, step))
