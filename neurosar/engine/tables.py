"""Turning synapses into lookups: tables of weight sums, and the codes that index them."""

from collections.abc import Iterator, Sequence

import numpy as np

from neurosar.engine.cells import Choice
from neurosar.engine.lanes import Lanes, aligned_zeros
from neurosar.engine.layer_kernels import COPY
from neurosar.engine.lists import NO_LISTS
from neurosar.engine.shuffles import (
    REAL_BITS,
    Segment,
    Shuffles,
    build_shuffles,
    no_shuffles,
    sums_of_subsets,
)
from neurosar.engine.simd import LANES, WORD
from neurosar.engine.walks import MAX_SPAN, SEGMENT, Lookups
from neurosar.network.nodes import Synapses
from neurosar.network.windows import take

SharedTables = dict[tuple[object, ...], tuple[np.ndarray, np.ndarray, Shuffles]]
Wired = tuple[Synapses, np.ndarray]
"""Synapses, and the addresses of their source."""


def is_halved(synapses: Sequence[Wired]) -> bool:
    """Chips take even weights; halved, twice as many can be summed in 16 bits."""
    weights = [node.weight for node, _ in synapses]
    return not any(each.dtype.kind == "f" or (each & 1).any() for each in weights)


def build_tables(
    choices: Sequence[Choice],
    lanes: Lanes,
    bundle: int,
    halved: bool,
    dtype: type,
    shared: SharedTables,
    only_shuffles: bool = False,
) -> Lookups:
    """Lookups for the layouts of a layer's synapses.

    `shared` keeps the tables, so that layers with the same weights use the same ones.
    """
    count = lanes.unit_width // LANES
    unit = 2 if halved else 1
    lined_up, spare, codes = [np.zeros(0, np.int32)], [np.zeros(0, bool)], 0
    blocks: list[list[Segment]] = [[] for _ in range(0, count, bundle)]
    for cells, bits in ((choice.cells, choice.bits) for choice in choices):
        cell_codes = max(2, -(-cells.inputs // bits))
        members = take(cells.order(), np.arange(cell_codes * bits), 0, -1).reshape(-1, bits)
        eights = take(members, np.arange(8), 1, -1)
        lined_up.append(take(cells.addresses(), eights, 1).ravel())
        spare.append(np.resize(eights < 0, len(lined_up[-1])))
        for block, segments in enumerate(blocks):
            parts = [cells.block_weights(block * bundle + part) for part in range(bundle)]
            weights = (take(np.concatenate(parts, axis=2), members, 0) / unit).astype(dtype)
            if cells.is_pair(bits) and bundle == 1:
                segments.append(((codes, 2, len(cells.columns), 0, 0), np.arange(2), weights))
                continue
            for cell in range(0, cells.span, MAX_SPAN):
                # The cell that completes a unit is the last one it sees.
                part = weights[:, :, cell : cell + MAX_SPAN][:, :, ::-1]
                for used in _segments(part):
                    start = codes + cell * cell_codes + used[0]
                    mask = sum(1 << int(code) for code in used - used[0])
                    fields = (
                        start,
                        cell_codes,
                        len(cells.columns),
                        part.shape[2] * (bundle == 1),
                        mask,
                    )
                    segments.append((fields, used - used[0], part[used]))
        codes += len(lined_up[-1]) // 8
    for segments in blocks:
        if not segments:  # its sums must still be cleared
            segments.append(
                (
                    (0, 0, 0, int(bundle == 1), 0),
                    np.zeros(1, np.int64),
                    np.zeros((1, 1, 1, LANES), dtype),
                )
            )

    found = [segment for segments in blocks for segment in segments]
    key = tuple((fields, each.shape, each.tobytes()) for fields, _, each in found)
    if (key := (only_shuffles, *key)) not in shared:
        wants_shuffles = only_shuffles or lanes.units > 1
        shuffles = build_shuffles(found, count, dtype) if wants_shuffles else no_shuffles(dtype)
        rows = [] if only_shuffles and shuffles.tables.size else [each[1:] for each in found]
        shared[key] = *_tables(rows, dtype), shuffles
    table_starts, tables, shuffles = shared[key]
    described = np.array([[int(value) for value in fields] for fields, _, _ in found], np.uint64)
    return Lookups(
        copies=_copies(np.concatenate(lined_up), np.concatenate(spare)),
        real_bits=np.packbits(
            ~np.concatenate([*spare, np.ones(-codes % 8 * 8, bool)]), bitorder="little"
        ).view(np.int64),
        segments=described.view(np.int64).reshape(-1, len(SEGMENT)),
        table_starts=table_starts,
        bundle_segments=np.cumsum([0, *map(len, blocks)]),
        bundle=bundle,
        tables=tables,
        lists=NO_LISTS,
        shuffles=shuffles,
        halved=halved,
        streamed=any(choice.streamed for choice in choices),
    )


def lining_up(addresses: np.ndarray, bundles: int, halved: bool) -> Lookups:
    """Lookups that only line these inputs up, for a layer whose sums come from no tables."""
    addresses = np.pad(addresses, (0, -len(addresses) % WORD))
    return Lookups(
        copies=_copies(addresses, np.zeros(len(addresses), bool)),
        real_bits=np.full(len(addresses) // WORD, -1, np.int64),
        segments=np.zeros((0, len(SEGMENT)), np.int64),
        table_starts=np.zeros((0, WORD), np.int64),
        bundle_segments=np.zeros(bundles + 1, np.int64),
        bundle=1,
        tables=np.zeros(0, np.int16),
        lists=NO_LISTS,
        halved=halved,
        shuffles=no_shuffles(np.int16),
        streamed=False,
    )


def _segments(weights: np.ndarray) -> Iterator[np.ndarray]:
    """Split the codes of weights [codes, bits, span, LANES], leaving out those with none."""
    codes = np.flatnonzero(weights.any((1, 2, 3)))
    extremes = np.zeros((len(weights), 1), np.int64)
    if weights.dtype.kind != "f":
        extremes = np.hstack([np.maximum(sign * weights, 0).sum((1, 2)) for sign in (1, -1)])
    while len(codes):
        near = codes[:WORD][codes[:WORD] < codes[0] + WORD]
        safe = np.count_nonzero(extremes[near].cumsum(0).max(1) < 1 << 15)
        yield codes[:safe]
        codes = codes[safe:]


def _tables(
    segments: list[tuple[np.ndarray, np.ndarray]], dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """Row r of a code's table is the sum of the weights whose bit is set in r."""
    # A spare row after each table keeps the busiest rows of the tables from sharing a cache set.
    sizes = [((1 << each.shape[1]) + (len(used) > 2)) * each[0, 0].size for used, each in segments]
    total = sum(size * len(used) for size, (used, _) in zip(sizes, segments, strict=True))
    tables, starts = aligned_zeros((total,), dtype), np.zeros((len(segments), WORD), np.int64)
    at = 0
    for index, ((used, weights), size) in enumerate(zip(segments, sizes, strict=True)):
        row = weights[0, 0].size
        rows = tables[at : at + size * len(used)].reshape(len(used), -1, row)
        by_bit = weights.reshape(len(used), -1, row).swapaxes(0, 1)
        low, high = (sums_of_subsets(x).swapaxes(0, 1) for x in np.split(by_bit, [REAL_BITS]))
        for first in range(high.shape[1]):
            part = rows[:, first * low.shape[1] :][:, : low.shape[1]]
            np.add(low, high[:, first, None], out=part)
        starts[index, used] = at + np.arange(len(used)) * size
        at += size * len(used)
    return starts, tables


def _copies(addresses: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """The (address, position) of each run of consecutive addresses, none longer than COPY.

    The spare bits of a code may hold anything.
    """
    position = np.arange(len(addresses), dtype=np.int32)
    addresses = np.where(addresses == 0, position % COPY, addresses)  # all of these are silent
    breaks = (np.diff(addresses, prepend=addresses[:1]) != 1) | (position % COPY == 0)
    starts = np.flatnonzero((breaks | np.roll(spare, 1)) & ~spare)
    return np.stack([addresses[starts], starts], axis=1).astype(np.int32)
