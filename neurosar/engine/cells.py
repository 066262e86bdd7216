"""How the input of a set of synapses is cut into cells and codes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from neurosar.engine.lanes import Lanes
from neurosar.engine.scratch import CHUNK
from neurosar.engine.shuffles import shuffled_cycles
from neurosar.engine.simd import LANES
from neurosar.engine.slots import TILE
from neurosar.engine.walks import MAX_SPAN
from neurosar.network.nodes import Conv, Synapses, chw
from neurosar.network.windows import axis_windows, spaced, take, windows

MAX_TABLE_BYTES = 48 << 20
"""The most that the tables of one set of synapses take, unless one row per input takes more."""

# A rough model of processor cycles. It only steers the choice of a layout, never a result.
_ACTIVITY = 0.2
_CYCLES_PER_CELL, _CYCLES_PER_EVENT = 22.0, 1.0
_CYCLES_PER_COLD_LINE, _CYCLES_PER_FETCHED_LINE = 4.0, 2.5
_MISS_BYTES, _CYCLES_PER_MISS = np.log2([100e3, 400e3, 1e6, 2e6]), [0.0, 0.8, 2.2, 4.0]
_TABLE_BYTES, _CYCLES_PER_LINE = np.log2([32e3, 1e6, 3e6, 12e6]), [0.7, 1.2, 1.45, 3.0]
_ROWS, _SHUFFLE_FACTOR = [1200, 6000], [1.0, 1.5]
"""Shuffles slow down once the tables for so many rows of weights outgrow the cache."""


@dataclass(frozen=True)
class Cells:
    """The unit at (y, x) sees the `span` cells of row y from cell x on."""

    weight: np.ndarray
    """[channels out, channels in / groups, kernel rows, kernel columns]."""
    maps: np.ndarray
    """The addresses of the source, [channels, height, width]."""
    rows: np.ndarray
    """The source rows under each row of units."""
    columns: np.ndarray
    """The source columns in each cell."""
    tap_cell: np.ndarray
    tap_column: np.ndarray
    """[pixels of a unit, kernel columns]: which cell, and which column of it, each tap reads."""

    @property
    def span(self) -> int:
        return int(self.tap_cell.max()) + 1

    @property
    def inputs(self) -> int:
        return len(self.maps) * self.rows.shape[1] * self.columns.shape[1]

    def is_pair(self, bits: int) -> bool:
        """Whether two codes hold a unit's whole window."""
        return self.span == 1 and self.inputs <= 2 * bits

    def order(self) -> np.ndarray:
        """A cell's inputs (channel, row, column) by address, so that they are copied in runs."""
        _, height, width = self.maps.shape
        rows, columns = self.rows[0] - self.rows[0, 0], self.columns[0] - self.columns[0, 0]
        corner = self.maps[:, np.minimum(rows, height - 1)[:, None], np.minimum(columns, width - 1)]
        return np.argsort(corner.ravel(), kind="stable")

    def addresses(self) -> np.ndarray:
        """The address of each input of each cell, [cells, inputs], with 0 for padding."""
        seen = take(take(self.maps.astype(np.int32), self.rows, 1), self.columns, 3)
        return seen.transpose(1, 3, 0, 2, 4).reshape(-1, self.inputs)

    def block_weights(self, block: int) -> np.ndarray:
        """The weights from each input of a cell to the lanes of one block: [inputs, span,
        LANES]."""
        outputs, per_group, height, _ = self.weight.shape
        weights = np.zeros(
            (LANES, self.span, self.columns.shape[1], len(self.maps), height), self.weight.dtype
        )
        group_outputs = outputs * per_group // len(self.maps)
        for lane in range(min(LANES, len(self.tap_cell) * outputs - block * LANES)):
            pixel, channel = divmod(block * LANES + lane, outputs)
            first = channel // group_outputs * per_group
            at, column = self.tap_cell[pixel], self.tap_column[pixel]
            weights[lane, at, column, first : first + per_group] = self.weight[channel].transpose(
                2, 0, 1
            )
        return weights.transpose(3, 4, 2, 1, 0).reshape(self.inputs, self.span, LANES)


def _layouts(node: Synapses, addresses: np.ndarray, lanes: Lanes) -> list[Cells]:
    if not isinstance(node, Conv):
        only = np.zeros((1, 1), np.int64)
        return [Cells(node.weight[..., None, None], addresses.reshape(-1, 1, 1), *[only] * 4)]
    if node.spacing:  # address 0 is silent
        addresses = spaced(addresses.reshape(chw(addresses.shape)), node.spacing)
        node = replace(node, spacing=None)
    taps = axis_windows(lanes.pack, node.weight.shape[3], node.stride[1], 0, node.dilation[1])
    step = lanes.pack * node.stride[1]
    layouts = []
    # Either a cell is a unit's whole window, or neighbouring units share their cells.
    for cell_width in (taps.max() + 1, step):
        tap_cell, offset = np.divmod(taps, cell_width)
        offsets, tap_column = np.unique(offset, return_inverse=True)
        columns = np.arange(lanes.columns + tap_cell.max())[:, None] * step + offsets
        layouts.append(
            Cells(
                node.weight,
                addresses.reshape(chw(addresses.shape)),
                windows(node)[0],
                columns - node.padding[1],
                tap_cell,
                tap_column.reshape(taps.shape),
            )
        )
    return layouts


def column_cells(node: Synapses, addresses: np.ndarray, lanes: Lanes) -> tuple[Cells, int]:
    """Cells of one column each, and how many of them lie between neighbouring units."""
    cells = _layouts(node, addresses, lanes)[0]
    if not isinstance(node, Conv):
        return cells, 1
    taps, step = cells.columns[0, cells.tap_column] + node.padding[1], lanes.pack * node.stride[1]
    columns = np.arange((lanes.columns - 1) * step + taps.max() + 1)[:, None] - node.padding[1]
    return replace(cells, columns=columns, tap_cell=taps, tap_column=0 * taps), step


@dataclass(frozen=True)
class Choice:
    cells: Cells
    bits: int
    """The number of inputs in a code."""
    streamed: bool
    """Whether the tables are too large for the cache, and are fetched ahead instead."""
    cycles: Callable[[float], float]
    """Its time for one unit and slot, given the share of inputs that spike."""


@dataclass(frozen=True)
class Workload:
    slots: int
    """The number of slots in a typical batch."""
    row_bytes: int
    bundle: int
    stepwise: bool
    """Whether every tile needs all of the layer's tables, as in a recurrent loop."""


def cycles_per_line(in_use: float) -> float:
    """The time to add a cache line from among so many bytes."""
    return float(np.interp(math.log2(in_use), _TABLE_BYTES, _CYCLES_PER_LINE))


def choose_bundle(lanes: Lanes) -> int:
    """How many blocks of a dense layer share a walk: the most that leave few of them empty."""
    blocks = lanes.unit_width // LANES if lanes.units == 1 else 1
    return next(size for size in (4, 2, 1) if -blocks % size <= blocks / 3)


def choose_cells(
    node: Synapses, addresses: np.ndarray, lanes: Lanes, workload: Workload, most_bits: int
) -> Choice:
    """The layout that should be fastest."""
    blocks = math.ceil(lanes.unit_width / LANES / workload.bundle)
    uses = lanes.units * workload.slots
    blocks_sharing = min(blocks, node.groups if isinstance(node, Conv) else 1)

    def estimated(cells: Cells, bits: int) -> Choice:
        codes = math.ceil(cells.inputs / blocks_sharing / bits)
        lines = cells.span * workload.bundle * workload.row_bytes / 64
        table_lines = codes * lines * ((1 << bits) - 1)
        if bits > 1 and table_lines * 64 * blocks > MAX_TABLE_BYTES:
            return Choice(cells, bits, False, lambda _: math.inf)
        in_use = table_lines * 64 * (blocks if workload.stepwise else 1)
        per_line = cycles_per_line(in_use)
        # Neighbouring pixels use the same rows again; a layer of one unit has no such luck.
        miss = float(np.interp(math.log2(in_use), _MISS_BYTES, _CYCLES_PER_MISS)) * (
            lanes.units == 1
        )
        encoding = cells.inputs / bits * (1.5 if bits == 8 else 3.5) / TILE
        shuffled = shuffled_cycles(8 * codes * cells.span, blocks, workload.row_bytes > 2 * LANES)
        shuffled *= float(np.interp(8 * codes * cells.span * blocks, _ROWS, _SHUFFLE_FACTOR))

        def cycles(busy: float, streamed: bool) -> float:
            events, loops = codes * (1 - (1 - busy) ** bits), math.ceil(codes / 64)
            if cells.is_pair(bits):
                events, loops = 1, 0
            walking = events * _CYCLES_PER_EVENT + loops * _CYCLES_PER_CELL
            work = math.ceil(cells.span / MAX_SPAN) * walking + (cells.span > 1) * lines
            if streamed:  # with one unit, a chunk's slots go through one segment after another
                work += events * lines + table_lines / (CHUNK * TILE) * _CYCLES_PER_FETCHED_LINE
            else:
                work += events * (lines * per_line + miss)
                work += min(events * lines, table_lines / uses) * _CYCLES_PER_COLD_LINE
            work = min(work, shuffled) if lanes.units > 1 else work
            return (blocks * work + encoding) * len(cells.columns) / lanes.columns

        may_stream = lanes.units == 1 and not workload.stepwise
        streamed = may_stream and cycles(_ACTIVITY, True) < cycles(_ACTIVITY, False)
        return Choice(cells, bits, streamed, lambda busy: cycles(busy, streamed))

    layouts, widths = _layouts(node, addresses, lanes), range(most_bits, 0, -1)
    choices = (estimated(cells, bits) for cells in layouts for bits in widths)
    return min(choices, key=lambda choice: choice.cycles(_ACTIVITY))
