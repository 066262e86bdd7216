"""Counting the events of every layer, core and link, for every step and sample."""

from collections import defaultdict
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from neurosar.engine.batch import Batch, Values
from neurosar.engine.lanes import aligned_zeros, round_up
from neurosar.engine.scattered import Reading, Scattered
from neurosar.engine.simd import WORD
from neurosar.engine.slots import TILE
from neurosar.engine.tape import Call
from neurosar.engine.train_kernels import CHUNK_LANES, combine, tally, weigh
from neurosar.mapping.traffic import Traffic
from neurosar.network.layers import TALLIES, CountedLayer

_WORTH_A_CHUNK = 8
"""So many addresses take about as long one by one as a chunk of them does at once."""
_LONG_RUN = 32
"""A class whose runs are shorter than this on average is counted address by address."""
_GROUP = -1
"""This stands in place of a counter for the group that `Traffic` puts an element in."""


class Counters:
    """Each count is a weighted sum of spikes, and most spikes weigh the same as their neighbours.

    Addresses that weigh the same in every count form a class, whose spikes are counted once.
    """

    def __init__(
        self,
        layers: list[CountedLayer],
        addresses: dict[str, np.ndarray],
        regions: dict[str, np.ndarray],
        activity: dict[str, np.ndarray],
        row: int,
        traffic: Traffic | None,
    ) -> None:
        """`regions` has the addresses of each layer that stores spikes, and `activity` those of the
        bits that show a neuron to be active."""
        self.shape, self.traffic = (len(layers), len(TALLIES)), traffic
        self.tallies = len(layers) * len(TALLIES)
        self.of_values: list[tuple[str, np.ndarray, csr_array]] = []
        self._runs: list[np.ndarray] = []
        self._terms: list[np.ndarray] = [np.zeros((0, 4), np.int64)]
        self._most: list[np.ndarray] = []
        """The largest count of each class in a step."""
        self._classes = 0

        weighed = self._weights(layers, addresses, regions, row)
        for name, region in regions.items():
            if traffic and name in traffic.senders:
                weighed[name][_GROUP, 0] = traffic.senders[name]
            self._add_classes(region.ravel(), weighed[name])
        if traffic:
            for name, groups in traffic.watched.items():
                self._add_classes(activity[name].ravel(), {(_GROUP, 0): groups}, spans_gaps=False)
            for name in traffic.senders.keys() - regions.keys():
                self._add_values(name, self.tallies, traffic.matrix[:, traffic.senders[name]])

        plain_classes = self._classes
        self._chunked: list[tuple[np.ndarray, ...]] = []
        self._scattered = [np.zeros((0, 3), np.int64)]
        """Each is (class, address, weight)."""
        self._starts = np.sort([each.min() for each in (*regions.values(), *activity.values())])
        for name, zeros in traffic.zeros.items() if traffic else ():
            if name in regions:
                self._add_weighted(regions[name].ravel(), zeros)
            elif traffic:
                self._add_values(name, self.tallies, traffic.matrix @ zeros)

        self.values_read = {source for source, *_ in self.of_values}
        runs = np.concatenate([np.zeros((0, 3), np.int64), *self._runs])
        runs = runs[np.argsort(runs[:, 0], kind="stable")]
        self.class_runs = np.searchsorted(runs[:, 0], np.arange(plain_classes + 1))
        self.runs = runs[:, 1:].astype(np.int32, order="C")
        terms = np.concatenate(self._terms)
        self.terms = terms = terms[np.argsort(terms[:, 0], kind="stable")]
        """Each is (counter, class, factor, steps of delay)."""
        self._placed: tuple[int, np.ndarray] = 0, terms
        counters = self.tallies + (traffic.matrix.shape[0] if traffic else 0)
        self.counter_terms = np.searchsorted(terms[:, 0], np.arange(counters + 1))
        # Narrow lanes are several times as fast, and nearly all counts fit them.
        most = np.concatenate([np.zeros(0), *self._most])
        largest = np.bincount(terms[:, 0], most[terms[:, 1]] * np.abs(terms[:, 2]), counters)
        largest = largest.astype(float)
        for _, rows, matrix in self.of_values:
            largest[rows] += abs(matrix).sum(1)
        self.wide = np.dtype(np.int32 if largest.max() < 1 << 31 else np.int64)
        self.narrow = np.dtype(np.uint16) if most.max(initial=0) < 1 << 16 else self.wide

    def _weights(
        self,
        layers: list[CountedLayer],
        addresses: dict[str, np.ndarray],
        regions: dict[str, np.ndarray],
        row: int,
    ) -> dict[str, dict[tuple[int, int], np.ndarray]]:
        """For each region, by (counter, steps of delay): what each of its spikes adds."""
        found: dict[str, dict[tuple[int, int], np.ndarray]] = defaultdict(dict)
        bounds = {name: (region.min(), region.max()) for name, region in regions.items()}
        for index, layer in enumerate(layers):
            for tally_name, source, weights in layer.tallies():
                counter, flat = index * len(TALLIES) + TALLIES.index(tally_name), weights.ravel()
                if not flat.any():
                    continue
                if source not in addresses:
                    self._add_values(source, counter, csr_array(flat[None]))
                    continue
                for name, delay, summed in _traced(source, flat, addresses, regions, bounds, row):
                    found[name][counter, delay] = found[name].get((counter, delay), 0) + summed
        return found

    def _add_values(self, source: str, first: int, matrix: csr_array) -> None:
        counters = np.flatnonzero(np.diff(matrix.indptr))
        self.of_values.append((source, first + counters, matrix[counters]))

    def _add_classes(
        self,
        addresses: np.ndarray,
        weights: dict[tuple[int, int], np.ndarray],
        spans_gaps: bool = True,
    ) -> None:
        """Sort addresses into classes. Lanes between a layer's neurons never spike, but can be
        active."""
        order = np.argsort(addresses, kind="stable")
        columns = [each[order] for each in weights.values()]
        changes = np.any([each[1:] != each[:-1] for each in columns], axis=0)
        if not spans_gaps:
            changes |= np.diff(addresses[order]) > 1
        starts = np.flatnonzero(np.concatenate([[True], changes]))
        lasts = np.append(starts[1:], len(order)) - 1
        features, which = _distinct_columns(np.stack([each[starts] for each in columns]))
        classes = self._classes + np.arange(features.shape[1])
        self._classes += len(classes)
        self._most.append(np.bincount(which, lasts + 1 - starts))
        ends = addresses[order[starts]], addresses[order[lasts]] + 1
        self._runs.append(np.column_stack([classes[which], *ends]))
        for (counter, delay), factors in zip(weights, features, strict=True):
            if counter == _GROUP:
                assert self.traffic is not None
                entries = self.traffic.matrix[:, factors].tocoo()
                terms = self.tallies + entries.row, classes[entries.col], entries.data, 0
            else:
                terms = counter, classes[factors != 0], factors[factors != 0], delay
            self._terms.append(np.column_stack(np.broadcast_arrays(*terms)))

    def _add_weighted(self, addresses: np.ndarray, zeros: csr_array) -> None:
        """Add classes for the groups in `zeros`, in which each address has its own weight."""
        entries = zeros.tocoo()
        start, lane = np.divmod(addresses[entries.col], CHUNK_LANES)
        keys, chunk = np.unique(entries.row.astype(np.int64) << 32 | start, return_inverse=True)
        if entries.nnz < _WORTH_A_CHUNK * len(keys):
            # Narrow lanes are quicker, so a class ends before its sum could overflow them.
            each = entries.data.astype(np.int64)
            share = (each.cumsum() - each) // max((1 << 16) - each.max(), 1 << 15)
            number, first, stop = self._add_groups(entries.row, share, each).T
            columns = np.repeat(number, stop - first), addresses[entries.col], each
            self._scattered.append(np.column_stack(columns))
            return
        weights = np.zeros((len(keys), CHUNK_LANES), np.int64)
        weights[chunk, lane] = entries.data
        sums = weights.sum(1)
        dtype = np.uint16 if sums.max() <= 1 << 10 else np.uint32
        room = np.iinfo(dtype).max // TILE - sums.max()
        classes = self._add_groups(keys >> 32, (sums.cumsum() - sums) // room, sums)
        # A kernel's weights repeat from pixel to pixel, and once stored they stay in the cache.
        rows = weights.astype(dtype).view(f"V{CHUNK_LANES * np.dtype(dtype).itemsize}").ravel()
        stored, offsets = np.unique(rows, return_inverse=True)
        chunks = np.column_stack([keys & 0xFFFFFFFF, offsets]) * CHUNK_LANES
        self._chunked.append((classes, chunks.astype(np.int32), stored.view(dtype)))

    def _add_groups(self, group: np.ndarray, share: np.ndarray, most: np.ndarray) -> np.ndarray:
        """Add a class for each run of entries of one group and share, as (number, from, to).

        `most` is what each entry can add to its class in a step.
        """
        assert self.traffic is not None
        firsts = np.flatnonzero(np.diff(group, prepend=-1) | np.diff(share, prepend=-1))
        numbers = self._classes + np.arange(len(firsts))
        self._classes += len(firsts)
        self._most.append(np.add.reduceat(most.astype(np.int64), firsts))
        terms = self.traffic.matrix[:, group[firsts]].tocoo()
        columns = self.tallies + terms.row, numbers[terms.col], terms.data, 0
        self._terms.append(np.column_stack(np.broadcast_arrays(*columns)))
        return np.column_stack([numbers, firsts, [*firsts[1:], len(group)]])

    @cached_property
    def _walks(self) -> tuple[np.ndarray, Scattered]:
        """The classes for `tally`, and all others."""
        runs, bounds = np.diff(self.class_runs), self.class_runs
        number, sizes = np.repeat(np.arange(len(runs)), runs), np.diff(self.runs).ravel()
        is_long = np.bincount(number, sizes, len(runs)) >= _LONG_RUN * runs
        sizes = np.where(is_long[number], 0, sizes)
        addresses = np.repeat(self.runs[:, 0] - (sizes.cumsum() - sizes), sizes)
        addresses += np.arange(len(addresses))
        short = np.column_stack([np.repeat(number, sizes), addresses, np.ones_like(addresses)])
        long = np.column_stack([np.arange(len(runs)), bounds[:-1], bounds[1:]])[is_long]
        return long, Scattered(np.concatenate([short, *self._scattered]), self._starts)

    def calls(self, batch: Batch) -> tuple[list[Reading], np.ndarray]:
        """Calls that do not depend on each other, and the [classes, slots] that they count in."""
        slots = batch.slots
        # An odd number of cache lines keeps the rows from sharing a cache set.
        width = round_up(len(slots.step), 2 * WORD) + WORD // 2
        # Delays read before the first slot, and squares past the last, so there are spare rows.
        totals = aligned_zeros((2 + self._classes, width), self.narrow)[1:-1]
        tiles = np.arange(len(slots.restarts)) if batch.resumes else np.sort(slots.tiles)
        long, scattered = self._walks
        trains = batch.trains
        found = [scattered.call(trains, totals)]
        found.append((Call.of(tally, (trains, tiles, long, self.runs, totals)), trains.shape[1]))
        for classes, chunks, weights in self._chunked:
            weighing = Call.of(weigh, (trains, tiles, classes, chunks, weights, totals))
            found.append((weighing, chunks[0, 0]))
        return found, totals

    def count(self, batch: Batch) -> tuple[np.ndarray, np.ndarray | None]:
        """The layers' counts [layers, TALLIES, steps, samples], and the cores' [rows, samples,
        steps]."""
        totals = batch.totals
        if totals is None:
            calls, totals = self.calls(batch)
            for call, _ in calls:
                call.kernel(*call.arguments(0))
        tallies = self._combined(batch, totals, range(self.tallies), self.wide, np.int64)
        tallies = tallies.reshape(*self.shape, *tallies.shape[1:]).swapaxes(2, 3)
        if self.traffic is None:
            return tallies, None
        rows, dtype = range(self.tallies, len(self.counter_terms) - 1), self.traffic.dtype
        sums = self.wide if dtype.itemsize > 2 else self.narrow
        return tallies, self._combined(batch, totals, rows, sums, dtype)

    def _placed_terms(self, width: int) -> np.ndarray:
        """Each term as (offset into totals whose rows have this width, factor)."""
        if (placed := self._placed)[0] != width:  # most batches are as wide as the last
            _, classes, factors, delays = self.terms.T
            placed = width, np.column_stack([classes * width - delays * TILE, factors])
            self._placed = placed
        return placed[1]

    def _combined(
        self, batch: Batch, totals: np.ndarray, counters: range, sums: np.dtype, dtype: DTypeLike
    ) -> np.ndarray:
        """These counters as [counters, samples, steps], added up in the type of `sums`."""
        slots, terms = batch.slots, self._placed_terms(totals.shape[1])
        (steps, samples), firsts = slots.of.shape, self.counter_terms[counters.start :]
        counts = np.empty((len(counters), round_up(samples, TILE) * steps + WORD), dtype)
        apart = steps if slots.groups else 0
        combine(totals, firsts, terms, slots.squares, apart, np.empty(WORD, sums), counts)
        counts = counts[:, : samples * steps].reshape(-1, samples, steps)
        for source, rows, matrix in self.of_values:
            if len(rows) and int(rows[0]) in counters:
                values = batch.values[source]
                found = matrix @ (values.rows != 0).reshape(len(values.rows), -1).T
                found = Values(found.T.astype(dtype), values.static).per_slot(slots)
                counts[rows - counters.start] += slots.by_sample(found.T)
        return counts


def _distinct_columns(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do what `numpy.unique` does along an axis, where it compares records one by one."""
    order = np.lexsort(table[::-1])
    is_new = np.concatenate([[True], np.diff(table[:, order]).any(0)])
    which = np.empty_like(order)
    which[order] = is_new.cumsum() - 1
    return table[:, order[is_new]], which


def _traced(
    source: str,
    weights: np.ndarray,
    addresses: dict[str, np.ndarray],
    regions: dict[str, np.ndarray],
    bounds: dict[str, tuple[int, int]],
    row: int,
) -> list[tuple[str, int, np.ndarray]]:
    """Follow weights on a source back through routes and delays, to (region, delay, weights)."""
    if source in regions:
        return [(source, 0, weights)]
    rows, places = np.divmod(addresses[source].ravel(), row)
    found, lowest, highest = [], places.min(), places.max()
    for name, (low, high) in bounds.items():
        if low <= highest and lowest <= high:
            inside = (places >= low) & (places <= high)
            for earlier in np.unique(rows[inside]):
                mine = inside & (rows == earlier)
                summed = np.bincount(places[mine] - low, weights[mine], high + 1 - low)
                found.append((name, -earlier, summed[regions[name].ravel() - low].astype(np.int64)))
    return found
