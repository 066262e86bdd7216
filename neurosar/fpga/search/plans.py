"""Finds the best plan for a layer on one unit. The estimate ranks, and the first are counted."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from neurosar.fpga.design import PLANNED_DEPTHS, Design, Plan, Unit
from neurosar.fpga.energy import price
from neurosar.fpga.graph import ConvShape
from neurosar.fpga.schedule.counting import (
    SPANS,
    count_conv,
    count_vector,
    kept_share,
    rerouted,
    weight_bits,
)
from neurosar.fpga.schedule.counts import Counts
from neurosar.fpga.schedule.routes import IN_DRAM, Route
from neurosar.fpga.schedule.vector_jobs import VectorWork
from neurosar.fpga.search.array_work import array_cuts, array_work
from neurosar.fpga.search.estimate import REAL, Estimates, Holding, Lanes, estimate
from neurosar.fpga.search.fft_work import fft_cuts, fft_work
from neurosar.fpga.search.request import FFT_METHODS, Request

MARGIN = 1.5
"""What is estimated at this many times a counted cost is taken to be worse, and is not counted."""

_LONG, _MET = 5_000, 1.002
"""The estimates of layers with more cycles are trusted, where a count is within this factor."""
_SETTING_UP = 2_000
"""Starting a count takes as long as so many jobs."""
_LADDER = sorted({round(2 ** (step / 3)) for step in range(30)})


class Effort(NamedTuple):
    """How many plans and jobs may be counted for a layer. The first plan is always counted."""

    plans: int
    jobs: int


QUICK, THOROUGH = Effort(2, 5_000), Effort(10, 30_000)


class Ranked(NamedTuple):
    estimate: float
    jobs: float
    plan: Plan


class Planned(NamedTuple):
    """A layer's counts and their cost. Only a convolution has a plan."""

    cost: float
    counts: Counts
    plan: Plan | None = None


class _UnitMemo(NamedTuple):
    ranked: dict[tuple[ConvShape, Route, str], list[Ranked]]
    counted: dict[tuple[ConvShape, Route, Plan] | tuple[VectorWork | None, Route], Planned]


class Memo:
    """Remembers what was ranked and counted. Units that differ only in depth share their counts."""

    def __init__(self) -> None:
        self._ranked: dict[object, dict] = defaultdict(dict)
        self._counted: dict[object, dict] = defaultdict(dict)

    def of(self, unit: Unit | None, batch: int) -> _UnitMemo:
        lanes = tuple(each for each in unit or () if each[0] not in PLANNED_DEPTHS)
        return _UnitMemo(self._ranked[unit, batch], self._counted[lanes, batch])


def cuts_of(shape: ConvShape, method: str, request: Request) -> list[Plan]:
    """Lists the ways to cut a layer into blocks. The search adds how many of them to hold."""
    return (fft_cuts if method in FFT_METHODS else array_cuts)(shape, method, request)


def estimates_of(
    shape: ConvShape,
    method: str,
    lanes: Lanes,
    holding: Holding,
    batch: int,
    request: Request,
    route: Route = IN_DRAM,
) -> Estimates | None:
    if not (cuts := cuts_of(shape, method, request)):
        return None
    lanes = Lanes(*np.array(lanes, REAL))
    work = fft_work if method in FFT_METHODS else array_work
    return estimate(work(shape, cuts, lanes, holding, batch, request, route), holding, request)


def counted_cost(counts: Counts, request: Request) -> float:
    if request.objective == "latency":
        return counts.cycles
    return sum(price(counts, counts.cycles / request.fpga.clock_hz, request.fpga).values())


class Planner:
    """Plans layers on one design and batch size. Designs with a unit in common share its memo."""

    def __init__(self, design: Design, batch: int, request: Request, memo: Memo) -> None:
        self.design, self.batch, self.request = design, batch, request
        self._of_array = memo.of(design.array, batch)
        self._of_engine = memo.of(design.fft, batch)

    def vector(self, work: VectorWork | None, route: Route) -> Planned:
        counted = self._of_array.counted
        if (work, route) not in counted:
            counts = count_vector(work, self.design, self.request.dram, route)
            counted[work, route] = Planned(counted_cost(counts, self.request), counts)
        return counted[work, route]

    def best(self, shape: ConvShape, route: Route, method: str, effort: Effort) -> Planned | None:
        """Counts the plans that rank first for each method, and returns the cheapest, if any fits.

        For `auto` it counts what each single method would, unless that is far behind.
        """
        best = None
        for ranking in self._rankings(shape, route, method):
            jobs = 0.0
            for place, (estimated, its_jobs, plan) in enumerate(ranking[: effort.plans]):
                jobs += its_jobs
                if (best and estimated > MARGIN * best.cost) or (place and jobs > effort.jobs):
                    break
                if place and best and self._is_settled(best, estimated):
                    break
                counted = self.count(shape, route, plan)
                if not best or counted.cost < best.cost:
                    best = counted
        return best

    def _is_settled(self, best: Planned, estimated: float) -> bool:
        """Says whether a long layer has met the estimate of its next plan already."""
        return best.counts.cycles > _LONG and best.cost < _MET * estimated

    def jobs(self, shape: ConvShape, route: Route, method: str) -> float:
        """Estimates how long counting the best plan takes, in jobs."""
        rankings = self._rankings(shape, route, method)
        return _SETTING_UP + (rankings[0][0].jobs if rankings else 0)

    def _rankings(self, shape: ConvShape, route: Route, method: str) -> list[list[Ranked]]:
        """Ranks the plans of each method that can run, with the most promising method first."""
        rankings = (
            self.ranked(shape, route, each) for each in self.request.methods_for(shape, method)
        )
        return sorted(filter(None, rankings), key=lambda ranking: ranking[0].estimate)

    def ranked(self, shape: ConvShape, route: Route, method: str) -> list[Ranked]:
        if method in FFT_METHODS and self.request.objective == "latency":
            route = IN_DRAM  # No route changes the engine's cycles.
        ranked, key = self._memo(method).ranked, (shape, route, method)
        if key not in ranked:
            ranked[key] = self._rank(*key)
        return ranked[key]

    def count(self, shape: ConvShape, route: Route, plan: Plan) -> Planned:
        counted, request = self._memo(plan.method).counted, self.request
        words = self.design.words
        if route.weight_room > (needed := weight_bits(shape, plan, words)):
            route = route._replace(weight_room=needed)
        if (shape, route, plan) not in counted:
            if plan.uses_fft and route != IN_DRAM:
                kept = kept_share(route, shape, plan, words)
                counts = rerouted(self.count(shape, IN_DRAM, plan).counts, route, kept)
            else:
                counts = count_conv(
                    shape, self.design, plan, self.batch, request.dram, SPANS, route
                )
            counted[shape, route, plan] = Planned(counted_cost(counts, request), counts, plan)
        return counted[shape, route, plan]

    def _memo(self, method: str) -> _UnitMemo:
        return self._of_engine if method in FFT_METHODS else self._of_array

    def _rank(self, shape: ConvShape, route: Route, method: str) -> list[Ranked]:
        unit = self.design.fft if method in FFT_METHODS else self.design.array
        if unit is None:
            return []
        lanes = Lanes(*(np.array([getattr(unit, name, 1)]) for name in Lanes._fields))
        holding = Holding(_LADDER, _LADDER, [unit.input_depth], [unit.accumulator_depth])
        found = estimates_of(shape, method, lanes, holding, self.batch, self.request, route)
        if found is None:
            return []
        usable = np.isfinite(found.cost)
        usable[1:] &= found.groups_held[1:] != found.groups_held[:-1]
        for setting, needed in found.needs.items():
            usable &= needed <= getattr(unit, setting)
        cost, jobs = found.cost[usable], found.jobs[usable]
        groups, plans, _ = np.nonzero(usable)
        return [
            Ranked(float(cost[each]), float(jobs[each]), found.plan(groups[each], plans[each]))
            for each in np.lexsort((jobs, cost))[: THOROUGH.plans]
        ]
