"""Searches for a whole network: counts the finalists of each method, and keeps the best."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from neurosar.errors import DoesNotFitError, NeurosarError
from neurosar.fpga.design import Design, Plan
from neurosar.fpga.graph import Cnn, Conv, ConvShape
from neurosar.fpga.schedule.counting import NOTHING, layout_of, weight_bits
from neurosar.fpga.schedule.counts import Schedule
from neurosar.fpga.schedule.routes import Route, route
from neurosar.fpga.schedule.vector_jobs import VectorWork, vector_work
from neurosar.fpga.search import refusals
from neurosar.fpga.search.designs import Finalist, Grids, Ranking
from neurosar.fpga.search.neighbours import roomier, trimmed, widened
from neurosar.fpga.search.plans import MARGIN, QUICK, THOROUGH, Effort, Memo, Planned, Planner
from neurosar.fpga.search.request import AUTO, FFT_METHODS, Request
from neurosar.fpga.search.stores import Expected, with_less_room, with_store

_CLOSE = 1.08
"""A design is counted only if its cost is within this factor of the first one's."""
_FINALIST_JOBS = 400_000
"""Only so many finalists are counted as have about this number of jobs together."""
_WORTH_A_BATCH = 1.01
"""A larger batch must lower the cost of an image by this factor."""
_WORTH_DEPTH = 1.002
"""Deeper buffers must lower the cost of an image by this factor."""


class _Result(NamedTuple):
    cost: float
    """The cycles or the joules of one image."""
    design: Design
    batch: int
    layers: dict[str, Planned]


class Search:
    """Searches for one network and request. `methods` are all that will be asked for."""

    def __init__(self, cnn: Cnn, request: Request, methods: Sequence[str]) -> None:
        self.cnn, self.request = cnn, request
        self._methods = dict.fromkeys([*methods, *request.auto_methods * (AUTO in methods)])
        convs = [layer for layer in cnn.layers if isinstance(layer.operation, Conv)]
        self.shape_of = {layer.name: cnn.conv_shape(layer) for layer in convs}
        self.shapes = Counter(self.shape_of.values())
        self.names = {shape: name for name, shape in reversed(self.shape_of.items())}
        self._grids = Grids(self.shapes, request)
        self._memo = Memo()
        self._finalists: dict[str, tuple[int, list[Finalist]]] = {}
        self._results: dict[str, _Result] = {}

    def choice(self, method: str) -> Schedule:
        """Returns the best schedule of one method, or of `auto`."""
        _, design, batch, layers = self._best(method)
        plans = {name: layer.plan for name, layer in layers.items() if layer.plan}
        if not self.request.design and not any(plan.uses_fft for plan in plans.values()):
            design = design.model_copy(update={"fft": None})
        return Schedule(design, batch, plans, {name: each.counts for name, each in layers.items()})

    def finalists(self, method: str) -> tuple[int, list[Finalist]]:
        """Returns the best batch size, and the best designs for it."""
        if method not in self._finalists:
            by_batch = {batch: self._rank(batch) for batch in self.request.batches}
            for each in self._methods:
                found = [(batch, finalists[each]) for batch, finalists in by_batch.items()]
                costs = [first[0].estimate / n if first else math.inf for n, first in found]
                self._finalists[each] = found[_first_near_least(costs)]
        return self._finalists[method]

    def _rank(self, batch: int) -> dict[str, list[Finalist]]:
        expected = Expected(self.cnn, batch, self.request)
        routes, others = expected.routing.routes, self._vector_layers[batch]
        vector = [(work, each) for name, each in routes.items() if (work := others.get(name))]
        # One layer's route stands for those of all with its shape.
        of_shapes = {shape: routes[name] for name, shape in self.shape_of.items()}
        ranking = Ranking(self._grids, expected, of_shapes, vector, batch)
        return {method: ranking.finalists(method) for method in self._methods}

    def _best(self, method: str) -> _Result:
        if method in self._results:
            return self._results[method]
        if method in FFT_METHODS:
            self.request.check_applies(method)
        refusals.check_sizes(self.names, method, self.request)
        if design := self.request.design:
            results = [self._count(method, design, n, THOROUGH) for n in self.request.batches]
            best = results[_first_near_least([each.cost for each in results])]
        else:
            best = self._with_own_design(method)
        self._results[method] = self._against_single_methods(best) if method == AUTO else best
        return self._results[method]

    def _with_own_design(self, method: str) -> _Result:
        batch, finalists = self.finalists(method)
        close = [design for cost, design in finalists if cost <= _CLOSE * finalists[0].estimate]
        close = close or [self._off_the_grid(method, batch)]
        first = self._stocked(close[0], batch)
        planner = Planner(first, batch, self.request, self._memo)
        jobs = sum(planner.jobs(*each, method) for each in set(self._convs(first, batch).values()))
        most = int(_FINALIST_JOBS / max(jobs, 1))
        close = [first, *(self._stocked(each, batch) for each in close[1 : 1 + most])]
        if len(close) > 1:
            # A quick count can miss a design's best plans, so the estimate's first stays in.
            quickest = min(close, key=lambda design: self._count(method, design, batch, QUICK).cost)
            close = list(dict.fromkeys([quickest, close[0]]))
        counted = (self._count(method, design, batch, THOROUGH) for design in close)
        best = self._with_deeper_buffers(method, min(counted, key=lambda result: result.cost))
        return self._with_less_room(method, best)

    def _stocked(self, design: Design, batch: int) -> Design:
        return with_store(self.cnn, design, batch, self.request.fpga)

    def _with_less_room(self, method: str, best: _Result) -> _Result:
        needs = {
            name: min(routed.weight_room, weight_bits(shape, plan, best.design.words))
            for name, (shape, routed) in self._convs(best.design, best.batch).items()
            if (plan := best.layers[name].plan)
        }
        less = with_less_room(self.cnn, best.design, best.batch, needs)
        found = best if less == best.design else self._count(method, less, best.batch, THOROUGH)
        return found if found.cost <= _WORTH_DEPTH * best.cost else best

    def _with_deeper_buffers(self, method: str, best: _Result) -> _Result:
        """Tries deeper buffers, since the estimate builds only those for the plans it favours."""
        batch, aim = best.batch, best.cost / _WORTH_DEPTH
        deep = self._count(method, roomier(best.design, self.request.fpga), batch, THOROUGH)
        if deep.cost >= aim:
            return best
        plans = {(self.shape_of[name], x.plan) for name, x in deep.layers.items() if x.plan}
        layouts = [layout_of(shape, deep.design, plan, batch) for shape, plan in plans]
        least = self._stocked(trimmed(deep.design, layouts), batch)
        found = self._count(method, least, batch, THOROUGH)
        return found if found.cost < aim else deep

    def _off_the_grid(self, method: str, batch: int) -> Design:
        """Where no listed unit holds the layers, widens the least design while that pays."""
        design = refusals.least_design(self.names, method, self.request)
        best = self._count(method, design, batch, QUICK)
        while True:
            wider = widened(best.design, self.request.fpga)
            found = [best, *(self._count(method, each, batch, QUICK) for each in wider)]
            if (cheapest := min(found, key=lambda result: result.cost)) is best:
                return best.design
            best = cheapest

    def _against_single_methods(self, best: _Result) -> _Result:
        """Lets `auto` try each method's best design and batch, so that it is never worse."""
        for method in self.request.auto_methods:
            if not self.request.design and method not in self._results:
                batch, finalists = self.finalists(method)
                if finalists and finalists[0].estimate / batch > MARGIN * best.cost:
                    continue
            try:
                single = self._best(method)
            except NeurosarError:
                continue
            if single.cost < _CLOSE * best.cost:
                mixed = self._count(AUTO, single.design, single.batch, THOROUGH)
                best = min(best, mixed, single, key=lambda result: result.cost)
        return best

    def _count(self, method: str, design: Design, batch: int, effort: Effort) -> _Result:
        planner, plans = Planner(design, batch, self.request, self._memo), dict[str, Plan]()
        for name, (shape, routed) in self._convs(design, batch).items():
            if not ((best := planner.best(shape, routed, method, effort)) and best.plan):
                reason = refusals.why_no_plan(shape, method, design, self.request)
                raise DoesNotFitError(f"Layer '{self.names[shape]}' cannot run: {reason}.")
            plans[name] = best.plan
        # Layers that went to the FFT engine fuse nothing, which changes their neighbours' routes.
        layers = dict.fromkeys((layer.name for layer in self.cnn.layers), Planned(0, NOTHING))
        for name, routed in route(self.cnn, design, plans, batch).routes.items():
            if name in plans:
                layers[name] = planner.count(self.shape_of[name], routed, plans[name])
            else:
                layers[name] = planner.vector(self._vector_layers[batch][name], routed)
        return _Result(sum(each.cost for each in layers.values()) / batch, design, batch, layers)

    def _convs(self, design: Design, batch: int) -> dict[str, tuple[ConvShape, Route]]:
        """Returns each convolution's shape, and its route if all of them ran on the array."""
        routes = route(self.cnn, design, {}, batch).routes
        return {name: (shape, routes[name]) for name, shape in self.shape_of.items()}

    @cached_property
    def _vector_layers(self) -> dict[int, dict[str, VectorWork | None]]:
        layers = [layer for layer in self.cnn.layers if layer.name not in self.shape_of]
        return {
            batch: {layer.name: vector_work(self.cnn, layer, batch) for layer in layers}
            for batch in self.request.batches
        }


def _first_near_least(costs: list[float]) -> int:
    """Returns the place of the first cost that is about as low as the lowest."""
    return next(place for place, cost in enumerate(costs) if cost <= _WORTH_A_BATCH * min(costs))
