"""Every figure behind a report, and how much its totals depend on each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from neurosar.costs.energy import Bill
from neurosar.costs.timing import Clock, Times
from neurosar.targets import Hardware, paper_accounting
from neurosar.targets.figures import Basis, Sourced
from neurosar.targets.schema import uncertainty_of

_MOST_COUNTS = 1 << 22
"""A longer run is timed again on a random choice of its samples."""
_FEWEST_SAMPLES = 8
_PRICES = ("energy.", "timing.", "port.")

MEASURED = "measurements of the chip"
BOARD = "its errors on a board that ran AMD's DPU"
ASSUMED_RANGE = "an assumed range"
TWO = "a factor of two on assumed figures"


@dataclass(frozen=True)
class Change:
    """How far the totals would move, as shares of them, if a figure were halved or doubled.

    Each is None where the hardware then could not keep up with the operating point.
    """

    energy_if_half: float | None
    energy_if_double: float | None
    latency_if_half: float | None
    latency_if_double: float | None


@dataclass(frozen=True)
class Range:
    """Where a measurement of a total can be expected, in joules or seconds."""

    low: float
    high: float | None
    """It is None if the hardware would then not keep up with the operating point."""
    going_by: tuple[str, ...]
    """What sets its ends: MEASURED, BOARD, ASSUMED_RANGE, TWO, or several of them."""


def ranges_by_two(energy: float, latency: float, change: Change | None) -> dict[str, Any]:
    """The ranges of hardware that was never measured, by their names in a report."""
    if change is None:
        return {}
    return {
        f"{name}_range": Range(
            total * (1 + half), None if double is None else total * (1 + double), (TWO,)
        )
        for name, total, half, double in (
            ("energy", energy, change.energy_if_half, change.energy_if_double),
            ("latency", latency, change.latency_if_half, change.latency_if_double),
        )
        if half is not None and half != double
    }


@dataclass(frozen=True)
class Constant:
    name: str
    value: str
    is_assumption: bool
    source: str
    """Its publication, what it was fitted to, or the reason for the assumption."""
    basis: Basis
    change: Change | None
    """It is None for a figure that shapes the conversion or the mapping, and prices nothing."""

    @classmethod
    def of(cls, name: str, entry: Sourced, change: Change | None) -> "Constant":
        return cls(name, str(entry), bool(entry.assumption), entry.origin, entry.basis, change)


@dataclass(frozen=True)
class Totals:
    """The joules and seconds of a mean inference."""

    dynamic_energy: float
    static_energy: float
    period: float
    latency: float
    keeps_up: bool

    @property
    def energy(self) -> float:
        return self.dynamic_energy + self.static_energy


class Sensitivity:
    def __init__(self, hardware: Hardware, bill: Bill, timed: tuple[Clock, Times] | None) -> None:
        self.hardware, self.timed = hardware, timed
        self.joules = {name: item.joules for name, item in bill.items.items()}
        self.prices = {name: entry for name, entry in hardware.entries() if _is_price(name)}
        for section in ("energy", "timing") if "instruction" in bill.items else ():
            if prices := getattr(hardware, section):  # the file may leave it to the default
                self.prices[f"{section}.instruction"] = prices.price("instruction")
        self.latency = 0.0
        self._baselines: dict[frozenset[str], Totals] = {}
        if timed:
            clock, times = timed
            self.latency = times.latency
            picked = np.random.default_rng(0).permutation(times.timeline.samples)
            counts = times.timeline.held_lengths[picked].cumsum() * len(clock.counts)
            picked = picked[: max((counts <= _MOST_COUNTS).sum(), _FEWEST_SAMPLES)]
            self.signals, self.times = clock.signals(picked), times.of_samples(picked)

    def constants(self, simulated: Hardware | None) -> tuple[Constant, ...]:
        """The prices, and the other figures of the chip that the run was simulated for."""
        paper = paper_accounting()
        found = [
            Constant.of(name, entry, self._change([name])) for name, entry in self.prices.items()
        ]
        others = simulated.entries() if simulated else ()
        found += [Constant.of(name, entry, None) for name, entry in others if not _is_price(name)]
        return (
            *found,
            Constant.of("paper.synaptic_op", paper.synaptic_op, None),
            Constant.of("paper.flop", paper.flop, None),
        )

    def of_all_assumptions(self) -> Change:
        assumed = [name for name, entry in self.prices.items() if entry.assumption]
        return self._change(assumed, together=True)

    def range_of(self, total: Literal["energy", "latency"]) -> Range | None:
        """Each price moves over the file's `uncertainty`, and an assumed one at least by two.

        A bill without cores is not what was measured, so only the factor of two applies to it.
        """
        now = self._baseline([])
        ends, going_by = [getattr(now, total)] * 2, []
        for cause, (best, worst) in self._extremes.items():
            before, ends = ends, [getattr(best, total), getattr(worst, total)]
            going_by += [cause] * (not np.allclose(ends, before, rtol=1e-3, atol=0))
        if not (going_by and now.keeps_up):
            return None
        return Range(ends[0], ends[1] if worst.keeps_up else None, tuple(going_by))

    @cached_property
    def _extremes(self) -> dict[str, list[Totals]]:
        """The best and the worst totals, as one cause of doubt after another is taken in."""
        known = dict(self.hardware.uncertainty) if self.timed else {}
        causes: dict[str, dict[str, tuple[float, float]]] = {
            cause: {} for cause in (MEASURED, ASSUMED_RANGE, TWO)
        }
        for name, price in self.prices.items():
            if factors := known.get(uncertainty_of(name) or ""):
                causes[ASSUMED_RANGE if factors.assumption else MEASURED][name] = factors.value
            if price.assumption or (price.calibrated and not factors):
                causes[TWO][name] = 0.5, 2.0
        lows, highs = dict.fromkeys(self.prices, 1.0), dict.fromkeys(self.prices, 1.0)
        found = {}
        for cause, spans in causes.items():
            lows |= {name: min(lows[name], low) for name, (low, _) in spans.items()}
            highs |= {name: max(highs[name], high) for name, (_, high) in spans.items()}
            found[cause] = [self.totals_if(_as_costs(by)) for by in (lows, highs)]
        return found

    def totals_if(self, factors: Mapping[str, float]) -> Totals:
        """The totals if these prices, named as in `Hardware.entries`, were multiplied."""
        energy, timing, port = (
            {name.removeprefix(start): x for name, x in factors.items() if name.startswith(start)}
            for start in _PRICES
        )
        joules = {key: value * energy.get(key, 1) for key, value in self.joules.items()}
        static = joules.pop("static_power", 0.0)
        if not self.timed:
            return Totals(sum(joules.values()), static, 0.0, 0.0, True)
        (clock, whole), times = self.timed, self.times
        if timing:
            times = clock.retimed(times, self.signals, timing)
        if port and times.transfers and whole.transfers:
            times = replace(times, transfers=times.transfers.scaled(port))
            spent = whole.transfers.scaled(port).in_all.joules.sum(2).mean(1)
            joules["port_in"], joules["port_out"] = spent.tolist()
        # The samples that were picked only tell by how much the whole run slows down.
        slower = times.pace.work / self.times.pace.work if self.times.pace.work else 1
        later = times.latency / self.times.latency if self.times.latency else 1
        needs = whole.pace.work * slower, whole.pace.steps
        period = whole.point.period(*needs)
        static *= period / whole.period if whole.period else 1
        keeps_up = whole.pace.keeps_up and whole.point.allows(*needs)
        return Totals(sum(joules.values()), static, period, self.latency * later, keeps_up)

    def _baseline(self, names: list[str]) -> Totals:
        """The unchanged totals, rounded just as they are when these prices change."""
        sections = frozenset(name.partition(".")[0] for name in names)
        if sections not in self._baselines:
            self._baselines[sections] = self.totals_if(dict.fromkeys(names, 1.0))
        return self._baselines[sections]

    def _change(self, names: list[str], together: bool = False) -> Change:
        now, factors = self._baseline(names), [dict.fromkeys(names, by) for by in (0.5, 2.0)]
        ends = [self.totals_if(_as_costs(each) if together else each) for each in factors]

        def moved(total: str, then: Totals) -> float | None:
            before, after = getattr(now, total), getattr(then, total)
            return (after / before - 1 if before else 0.0) if then.keeps_up else None

        return Change(*(moved(total, then) for total in ("energy", "latency") for then in ends))


def _as_costs(factors: Mapping[str, float]) -> dict[str, float]:
    """Twice the bandwidth is twice as good, so beside other figures it moves the other way."""
    return {name: 1 / by if name == "port.bandwidth" else by for name, by in factors.items()}


def _is_price(name: str) -> bool:
    return name.startswith(_PRICES)
