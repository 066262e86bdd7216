"""Activations other than ReLU and clamps, as tables with an entry for every word."""

from dataclasses import dataclass

import numpy as np

from neurosar.fpga.datapath.integers import Overflows
from neurosar.fpga.datapath.requantiser import activated, first_grid, gains_of
from neurosar.fpga.graph import CnnLayer, Grid

_MOST_KEPT = 1 << 16
"""Longer tables would take more time and memory to fill than their entries take to compute."""


@dataclass(frozen=True, eq=False)
class Table:
    layer: CnnLayer
    grid: Grid
    entries: np.ndarray | None
    """The function's values. Negative words index them from the end."""

    @classmethod
    def of(cls, layer: CnnLayer) -> "Table":
        assert layer.grid
        grid = first_grid(layer)
        low, high = grid.ends
        is_kept = high - low < _MOST_KEPT
        entries = activated(layer, np.r_[: high + 1, low:0] * grid.scale) if is_kept else None
        return cls(layer, layer.grid, entries)

    def run(self, index: np.ndarray, overflows: Overflows) -> np.ndarray:
        index = np.moveaxis(index, 1, 3)
        if self.entries is None:
            values = activated(self.layer, index * first_grid(self.layer).scale)
        else:
            values = self.entries[index]
        if gains := gains_of(self.layer):
            values *= gains
        words = overflows.clip(self.grid.steps(values), *self.grid.ends, "activation")
        return np.moveaxis(words, 3, 1)
