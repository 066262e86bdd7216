"""Sums of values that are made only when they are read, so that neurons find them in the cache."""

from collections.abc import Iterator

import numpy as np

from neurosar.engine.batch import LateValues, Values
from neurosar.engine.events import SparseValues
from neurosar.engine.graded import GradedSynapses, reused
from neurosar.engine.slots import TILE, Slots

_PIECE_BYTES = 2 << 20
"""The sums that are made at once: enough to hide Python's overhead."""
_FEW_STEPS = 2
"""A still image with no more steps is weighed in each. A batch of them could be very large."""


class Weighed(LateValues):
    """What these synapses make of a source."""

    def __init__(self, synapses: GradedSynapses, source: Values, threads: int) -> None:
        self._threads = threads
        self.synapses, self.source, self.static = synapses, source, source.static
        self._is_sparse = isinstance(source, SparseValues) and synapses.takes(source.entries.values)

    def _made(self) -> np.ndarray:
        if not (self._is_sparse and isinstance(source := self.source, SparseValues)):
            return self.synapses(self.source.rows, self._threads)
        sums = self.synapses.room(source.shape[0])
        self.synapses.scatter(source.entries, np.arange(len(sums)), sums)
        return self.synapses.layout.to_neurons(sums)

    def room(self, slots: Slots) -> tuple[np.ndarray, np.ndarray]:
        """Memory for `pieces`: the sums [rows, lanes], and the row of each slot."""
        tiles = _PIECE_BYTES // (4 * TILE * self.synapses.layout.size)
        rows = TILE * min(max(tiles, 1), len(slots.tiles))
        rows = slots.of.shape[1] if self._is_whole(slots) else rows
        sums = reused(self.synapses.spare_rooms, rows)
        sums = self.synapses.room(rows) if sums is None else sums
        if self._is_whole(slots):
            self.synapses.share(self.source.rows, sums[:rows], self._threads)
            return sums, slots.sample
        return sums, np.zeros(len(slots.step), np.int64)

    def pieces(
        self, slots: Slots, tiles: np.ndarray, sums: np.ndarray, row_of: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Some of these tiles after others. Until the next come, the `room` has their sums."""
        if self._is_whole(slots):
            yield tiles
            return
        source, together = self.source, len(sums) // TILE
        for first in range(0, len(tiles), together):
            piece = tiles[first : first + together]
            mine = (piece[:, None] * TILE + np.arange(TILE)).ravel()
            row_of[mine] = np.arange(len(mine))
            if self._is_sparse and isinstance(source, SparseValues):
                self.synapses.scatter(source.entries, mine, sums[: len(mine)])
            else:
                span = mine if slots.groups else slice(mine[0], mine[-1] + 1)
                rows = source.rows[slots.sample[span] if self.static else span]
                self.synapses.share(rows, sums[: len(mine)], self._threads)
            yield piece

    def _is_whole(self, slots: Slots) -> bool:
        return self.static and len(slots.of) > _FEW_STEPS
