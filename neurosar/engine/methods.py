"""The ways to sum the spikes that reach a layer, each with a guess at its time.

The guesses are in processor cycles for one unit and slot. They never change a result.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neurosar.engine.cells import (
    Cells,
    Choice,
    Workload,
    choose_bundle,
    choose_cells,
    column_cells,
    cycles_per_line,
)
from neurosar.engine.lanes import Lanes, aligned_zeros, round_up
from neurosar.engine.lists import HALF, Lists
from neurosar.engine.shuffles import SHUFFLED_UNITS, shuffled_cycles
from neurosar.engine.simd import LANES
from neurosar.engine.tables import SharedTables, Wired, build_tables, is_halved, lining_up
from neurosar.engine.walks import MAX_SPAN, Lookups
from neurosar.network.nodes import Conv, Dense, chw
from neurosar.network.windows import patches

_WIDEST_BUNDLE = 4
_CACHED_BYTES, _RUN_BYTES = 600 << 10, 256 << 10
"""A bundle's weights stay in the cache up to this size. Larger ones are cut into runs."""
_MOST_ZEROS = 1 << 22
_CYCLES_PER_WALK = 38.0 if LANES == 64 else 70.0
_CYCLES_PER_BLOCK, _CYCLES_PER_EVENT, _CYCLES_PER_LISTED = 3.0, 0.3, 0.22
_CYCLES_PER_TAP, _BYTES_FACTOR = 4.0, 0.7 + LANES / 128
_CYCLES_PER_INDEX, _CYCLES_PER_TURN = 0.1, 10.0
_USUAL_SHARE, _WORTH_A_CHANGE = 0.15, 1.1
_SHARES = 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9
"""The shares of spiking inputs at which methods are compared."""


class Method(NamedTuple):
    cycles: Callable[[float], float]
    """Its time, given the share of inputs that spike."""
    build: Callable[[], Lookups]
    tiles: int = 1
    """It takes so many tiles at once, and as long for fewer."""


def methods_of(
    synapses: Sequence[Wired],
    lanes: Lanes,
    slots: int,
    stepwise: bool,
    dtype: type,
    shared: SharedTables,
) -> list[Method]:
    """Those worth having for a layer whose batches have so many slots, the likeliest first."""
    found = [_with_tables(synapses, lanes, slots, stepwise, dtype, shared)]
    if synapses and dtype == np.int16:
        found += filter(None, (_with_lists(synapses, lanes), _with_taps(synapses, lanes)))
    usual = quickest(found, _USUAL_SHARE)
    if dtype == np.int16 and not stepwise:  # a single sample could not fill its lanes
        found += filter(None, [_with_shuffles(synapses, lanes, shared)])
    others = {quickest(found, share, usual) for share in _SHARES} - {usual}
    return [found[index] for index in (usual, *sorted(others))]


def quickest(
    methods: Sequence[Method], busy: float, usual: int | None = None, tiles: int = SHUFFLED_UNITS
) -> int:
    """The place of the method for this share of spiking inputs. Close calls go to `usual`."""
    times = [method.cycles(busy) * round_up(tiles, method.tiles) for method in methods]
    if usual is not None:
        times[usual] /= _WORTH_A_CHANGE
    return times.index(min(times))


def _with_shuffles(synapses: Sequence[Wired], lanes: Lanes, shared: SharedTables) -> Method | None:
    """For a layer of one unit, shuffles without tables beside them. Their lanes are slots."""
    if lanes.units > 1 or not all(isinstance(node, Dense) for node, _ in synapses):
        return None
    layouts = [column_cells(*each, lanes)[0] for each in synapses]
    inputs, blocks = sum(cells.inputs for cells in layouts), lanes.unit_width // LANES
    largest = max((int(np.abs(node.weight.astype(int)).max()) for node, _ in synapses), default=0)
    if not 0 < 8 * largest < 1 << 15 or any(cells.is_pair(8) for cells in layouts):
        return None
    # Their tables must fit with room to spare, for the ends of segments.
    cycles = shuffled_cycles(inputs, math.ceil(1.25 * blocks), False)
    cycles *= round_up(lanes.channels, 4) / LANES
    cycles += blocks * (inputs * _CYCLES_PER_INDEX + _CYCLES_PER_TURN)
    choices = [Choice(cells, 8, False, lambda _: cycles) for cells in layouts]
    tables = choices, lanes, 1, is_halved(synapses), np.int16, shared
    return Method(lambda _: cycles, partial(build_tables, *tables, True), SHUFFLED_UNITS // 2)


def _with_tables(
    synapses: Sequence[Wired],
    lanes: Lanes,
    slots: int,
    stepwise: bool,
    dtype: type,
    shared: SharedTables,
) -> Method:
    bundle, halved = choose_bundle(lanes), dtype == np.int16 and is_halved(synapses)
    workload, choices = Workload(slots, LANES * np.dtype(dtype).itemsize, bundle, stepwise), []
    for node, addresses in synapses:
        largest = MAX_SPAN * int(np.abs(node.weight).max()) >> halved if dtype == np.int16 else 0
        most_bits = min(8, np.iinfo(np.int16).max // max(largest, 1))
        choices.append(choose_cells(node, addresses, lanes, workload, most_bits))
    return Method(
        lambda busy: sum(choice.cycles(busy) for choice in choices),
        partial(build_tables, choices, lanes, bundle, halved, dtype, shared),
    )


def _with_lists(synapses: Sequence[Wired], lanes: Lanes) -> Method | None:
    """Lists, if the weights can be bytes."""
    shifts, halved = [], is_halved(synapses)
    for node, _ in synapses:
        largest = max(int(node.weight.max()), ~int(node.weight.min()))
        shifts.append(max(int(halved), largest.bit_length() - 7))
        if (node.weight & (1 << shifts[-1]) - 1).any():
            return None
    layouts = [column_cells(*each, lanes) for each in synapses]
    rows = sum(cells.inputs * cells.span for cells, _ in layouts)
    if rows * lanes.unit_width > _MOST_ZEROS + 4 * sum(node.weight.size for node, _ in synapses):
        return None
    blocks = lanes.unit_width // LANES
    fitting = _CACHED_BYTES // (rows * LANES) if lanes.units > 1 else _WIDEST_BUNDLE
    bundles = math.ceil(blocks / np.clip(fitting, 2, _WIDEST_BUNDLE))
    parts = math.ceil(blocks / bundles)
    is_cached = rows * parts * LANES <= _CACHED_BYTES
    longest = (_CACHED_BYTES if is_cached else _RUN_BYTES) // (parts * LANES)
    listed = sum(cells.inputs * step for cells, step in layouts)

    per_line = _BYTES_FACTOR * cycles_per_line(rows * parts * LANES)

    def cycles(busy: float) -> float:
        walks = math.ceil(rows / longest) * (_CYCLES_PER_WALK + parts * _CYCLES_PER_BLOCK)
        adding = rows * min(busy, 1 - busy) * (_CYCLES_PER_EVENT + parts * per_line)
        return bundles * (walks + adding) + listed * _CYCLES_PER_LISTED

    shape = bundles, parts, longest
    return Method(cycles, partial(_lists, layouts, shifts, halved, *shape))


def _lists(
    layouts: Sequence[tuple[Cells, int]],
    shifts: Sequence[int],
    halved: bool,
    bundles: int,
    parts: int,
    longest: int,
) -> Lookups:
    runs: list[tuple[int, ...]] = []
    rows: list[np.ndarray] = []
    lined_up: list[np.ndarray] = []
    totals = []
    for (cells, step), shift in zip(layouts, shifts, strict=True):
        order, factor = cells.order(), 1 << shift - halved
        blocks = np.stack([cells.block_weights(block)[order] for block in range(bundles * parts)])
        weights = (blocks >> shift).astype(np.int16).transpose(2, 1, 0, 3)
        weights = weights.reshape(-1, bundles * parts * LANES)
        start, first = sum(map(len, lined_up)), sum(map(len, rows))
        steps = step * cells.inputs, len(cells.columns) * cells.inputs
        for run in np.array_split(np.arange(len(weights)), math.ceil(len(weights) / longest)):
            runs.append((start + run[0], len(run), *steps, first + run[0], factor))
            totals.append(weights[run[0] : run[-1] + 1].sum(0, np.int32) * factor)
        lined_up.append(cells.addresses()[:, order].ravel())
        rows.append(weights)
    halves = np.concatenate(rows).reshape(-1, bundles, parts, 2, HALF).swapaxes(0, 1)
    pairs = aligned_zeros((*halves.shape[:3], HALF), np.int16)
    pairs[...] = halves[..., 0, :] + 128 | halves[..., 1, :] << 8
    lists = Lists(np.array(runs, np.int64), pairs, np.array(totals, np.int32))
    lookups = lining_up(np.concatenate(lined_up), bundles, halved)
    return lookups._replace(bundle=parts, lists=lists)


def _with_taps(synapses: Sequence[Wired], lanes: Lanes) -> Method | None:
    """For depthwise layers: each tap of the kernel is added to the lanes whose input spikes."""
    nodes: list[Any] = [node for node, _ in synapses]
    if not all(isinstance(x, Conv) and x.weight.shape[:2] == (x.groups, 1) for x in nodes):
        return None
    weights = np.hstack([node.weight.reshape(lanes.channels, -1) for node in nodes])
    weights = weights.T.astype(np.int64) >> is_halved(synapses)
    if np.abs(weights).sum(0).max() >= 1 << 15:
        return None

    def build() -> Lookups:
        maps = [source.reshape(1, *chw(source.shape)) for _, source in synapses]
        seen = [patches(*each)[0] for each in zip(nodes, maps, strict=True)]
        taps = [each.transpose(2, 4, 0, 1, 3).reshape(-1, *lanes.shape) for each in seen]
        addresses = lanes.to_lanes(np.concatenate(taps), np.int32).reshape(len(weights), -1, LANES)
        table = np.zeros((len(weights), lanes.unit_width), np.int16)
        table[:, : lanes.pack * lanes.channels] = np.tile(weights, lanes.pack)
        tables = aligned_zeros((table.size,), np.int16)
        tables[...] = table.reshape(len(table), -1, LANES).swapaxes(0, 1).ravel()
        blocks, halved = lanes.unit_width // LANES, is_halved(synapses)
        lookups = lining_up(addresses.swapaxes(0, 1).ravel(), blocks, halved)
        return lookups._replace(tables=tables, taps=len(weights))

    return Method(lambda _: len(weights) * _CYCLES_PER_TAP * lanes.unit_width / LANES, build)
