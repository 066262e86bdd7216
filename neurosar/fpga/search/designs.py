"""Finds the few designs that the estimate ranks first, for one batch size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from neurosar.fpga.design import Array, Design, FftEngine
from neurosar.fpga.graph import ConvShape
from neurosar.fpga.schedule.routes import Route
from neurosar.fpga.schedule.vector_jobs import VectorWork
from neurosar.fpga.search.array_work import vector_cost
from neurosar.fpga.search.grid import Built, Grid, array_grid, engine_grid, least_so_far
from neurosar.fpga.search.plans import cuts_of, estimates_of
from neurosar.fpga.search.request import FFT_METHODS, FFT_SIZES, Request
from neurosar.fpga.search.stores import Expected

FINALISTS = 6

_SIZE_PENALTY = 1e-3
"""Taking the whole device adds this share to a cost, so that ties go to the smaller design."""
_SHARES = (96, 96, 24)
"""Each resource is cut into so many shares, to divide it between the array and the engine."""
_SHARE_TABLE = tuple(each + 1 for each in _SHARES)
_PROMISING = 1.1
"""An engine is designed for a layer only if it costs at most so many times the array's best."""
_DIVISIONS = 5
"""The layers that gain on an engine are moved to it in at most so many steps."""


class Finalist(NamedTuple):
    estimate: float
    design: Design


class Grids:
    """The arrays and engines to try for a network, given how many layers have each shape."""

    def __init__(self, shapes: Mapping[ConvShape, int], request: Request) -> None:
        self.shapes, self.request = shapes, request

    @cached_property
    def arrays(self) -> Grid[Array]:
        return array_grid(list(self.shapes), self.request)

    @cached_property
    def engines(self) -> Grid[FftEngine]:
        """The engines up to the largest transform of any FFT method, since all share them."""
        sizes = [
            cut.fft_size or 0
            for shape in self.shapes
            for asked in FFT_METHODS
            for method in self.request.methods_for(shape, asked)
            for cut in cuts_of(shape, method, self.request)
        ]
        return engine_grid(max([FFT_SIZES[0], *sizes]), self.request)

    @cached_property
    def shares(self) -> tuple[np.ndarray, np.ndarray]:
        """The shares that each array takes and that each engine leaves, as places in one table."""
        limits, shares, table = self.arrays.limits, np.array(_SHARES)[:, None], _SHARE_TABLE
        taken = -(-self.arrays.used * shares // limits)
        spared = (limits - self.engines.used) * shares // limits
        return np.ravel_multi_index(tuple(taken), table), np.ravel_multi_index(tuple(spared), table)


class Ranking:
    """Estimates the cost of a network on every unit, and pairs arrays with engines."""

    def __init__(
        self,
        grids: Grids,
        expected: Expected,
        routes: Mapping[ConvShape, Route],
        vector_layers: Sequence[tuple[VectorWork, Route]],
        batch: int,
    ) -> None:
        self._routes = routes
        self.grids, self.batch, self.request = grids, batch, grids.request
        self._costs: dict[tuple[ConvShape, str], np.ndarray] = {}
        arrays = grids.arrays
        depths = np.array(arrays.settings["tile_depth"])[:, None]
        costs = vector_cost(vector_layers, arrays.lanes.out_lanes, depths, self.request)
        self._vector = arrays.spread(costs)
        self._rent, spilling = expected.rent(arrays.used[1])
        self._crowding = spilling * (1 + _SIZE_PENALTY * arrays.share)

    def finalists(self, method: str) -> list[Finalist]:
        on_array, on_engine = {}, {}
        for shape in self.grids.shapes:
            methods = self.request.methods_for(shape, method)
            if theirs := [each for each in methods if each not in FFT_METHODS]:
                on_array[shape] = self._least(shape, theirs)
            if theirs := [each for each in methods if each in FFT_METHODS]:
                on_engine[shape] = self._least(shape, theirs)

        found = {}
        for division in _divisions(on_array, on_engine):
            rest = (costs for shape, costs in on_array.items() if shape not in division)
            of_arrays = sum(rest, self._vector)
            for array, engine in self._pairs(of_arrays, [on_engine[shape] for shape in division]):
                cost = float(self._vector[array] + self._rent[array])
                for shape in self.grids.shapes:
                    options = (on_array, array), (on_engine, engine)
                    cost += min(
                        float(costs[shape][unit])
                        for costs, unit in options
                        if shape in costs and unit is not None
                    )
                found[array, engine] = cost
        first = sorted(found, key=found.__getitem__)[:FINALISTS]
        return [Finalist(found[pair], self._design(*pair)) for pair in first]

    def _design(self, array: int, engine: int | None) -> Design:
        fft = None if engine is None else self.grids.engines.unit(engine)
        return Design(array=self.grids.arrays.unit(array), fft=fft, words=self.request.words)

    def _least(self, shape: ConvShape, methods: Iterable[str]) -> np.ndarray:
        """Returns what all layers of this shape cost on each unit, by the best of `methods`."""
        return reduce(np.minimum, (self._costs_by(shape, method) for method in methods))

    def _costs_by(self, shape: ConvShape, method: str) -> np.ndarray:
        if (shape, method) not in self._costs:
            grid = self.grids.engines if method in FFT_METHODS else self.grids.arrays
            settings = self.batch, self.request, self._routes[shape]
            found = estimates_of(shape, method, grid.lanes, grid.holding, *settings)
            self._costs[shape, method] = grid.best_costs(found) * self.grids.shapes[shape]
        return self._costs[shape, method]

    def _pairs(
        self, of_arrays: np.ndarray, on_engine: list[np.ndarray]
    ) -> Iterator[tuple[int, int | None]]:
        """Yields the best arrays, or the best engines with the best array that fits beside each."""
        arrays = self.grids.arrays
        of_arrays = (of_arrays + self._rent) * self._crowding
        if not on_engine:
            yield from ((array, None) for array in _best_of_distinct_lanes(of_arrays, arrays))
            return
        engines, (taken, spared) = self.grids.engines, self.grids.shares
        beside = np.full(_SHARE_TABLE, np.inf, np.float32)
        np.minimum.at(beside.ravel(), taken, of_arrays)
        beside = least_so_far(beside, beside.ndim).take(spared)
        totals = sum(on_engine) * (1 + _SIZE_PENALTY * engines.share) + beside
        for engine in _best_of_distinct_lanes(totals, engines):
            left = (engines.limits - engines.used[:, [engine]]).astype(arrays.used.dtype)
            fits = (arrays.used <= left).all(axis=0)
            yield int(np.where(fits, of_arrays, np.inf).argmin()), engine


def _divisions(
    on_array: Mapping[ConvShape, np.ndarray], on_engine: Mapping[ConvShape, np.ndarray]
) -> list[list[ConvShape]]:
    """Lists sets of layers to design an engine for.

    Each has the layers that need an engine, and some more of those that gain most from one.
    """
    bound, gains = [], {}
    for shape, costs in on_engine.items():
        otherwise = on_array[shape].min(initial=np.inf) if shape in on_array else np.inf
        if otherwise == np.inf:
            bound.append(shape)
        elif (least := costs.min(initial=np.inf)) < _PROMISING * otherwise:
            gains[shape] = least / otherwise
    order = sorted(gains, key=gains.__getitem__)
    counts = np.unique(np.linspace(0, len(order), _DIVISIONS + 1).round().astype(int))
    return [bound + order[:count] for count in counts]


def _best_of_distinct_lanes(costs: np.ndarray, grid: Grid[Built]) -> Iterator[int]:
    """Yields the cheapest units, but only one for each pair of lane counts."""
    costs = costs.copy()
    for _ in range(FINALISTS):
        if not costs.size or costs[best := int(costs.argmin())] == np.inf:
            return
        yield best
        costs[grid.lane_kinds == grid.lane_kinds[best]] = np.inf
