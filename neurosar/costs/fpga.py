"""The energy of a run on an FPGA, and how much its totals depend on each figure."""

import math
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from neurosar.costs.constants import ASSUMED_RANGE, BOARD, Change, Constant, Range, ranges_by_two
from neurosar.costs.energy import STATIC, Item, port_items
from neurosar.costs.point import OperatingPoint, Pace
from neurosar.costs.port import Transfers
from neurosar.errors import DoesNotFitError, NeurosarError
from neurosar.fpga.design import Dram
from neurosar.fpga.energy import price
from neurosar.fpga.graph import INPUT, Cnn, CnnLayer, Reshape
from neurosar.fpga.resources import dram_of, excess, resources
from neurosar.fpga.run import FpgaRun, Schedule
from neurosar.fpga.what_if import ASSUMPTIONS, what_ifs
from neurosar.fpga.widths import map_widths
from neurosar.targets.fpga import Fpga

_AGAIN = "Run neurosar fpga again with that target."
_LEAST_MEASURED = 0.1
"""The accelerator took at least this share of the latency in all that was held against a board."""


def require_same_counts(run: FpgaRun, fpga: Fpga) -> None:
    def timing(dram: Dram) -> str:
        return (
            f"{dram.bits_per_cycle:,} bits a cycle in bursts of {dram.burst_beats:,} with gaps of "
            f"{dram.burst_gap:,}"
        )

    refusal = f"The run cannot be priced for {fpga.name}"
    if dram_of(fpga) != dram_of(run.hardware):
        raise NeurosarError(
            f"{refusal}: its cycles were counted with a DRAM that moves "
            f"{timing(dram_of(run.hardware))}, and there logic.clock and the dram figures give "
            f"{timing(dram_of(fpga))}. {_AGAIN}"
        )
    if over := excess(resources(run.design, fpga).total, fpga):
        raise DoesNotFitError(f"{refusal}: its design needs {over}. {_AGAIN}")


def _port_bits(run: FpgaRun, schedule: Schedule) -> tuple[int, int]:
    """Count the bits of one image and of all its outputs, which are the maps that nothing reads."""
    layers = (CnnLayer(name, Reshape(), x.inputs, x.shape) for name, x in run.layers.items())
    outline = Cnn(run.network, run.input_shape, tuple(layers))
    widths = map_widths(outline, schedule.design, schedule.plans)
    bits = {name: math.prod(shape) * widths[name] for name, shape in outline.shapes.items()}
    read = {name for layer in outline.layers for name in layer.inputs}
    return bits[INPUT], sum(bits[name] for name in bits.keys() - read)


def _calls(run: FpgaRun, schedule: Schedule) -> int:
    """The host calls the accelerator for each stretch of work between layers of its own."""
    on_host = (x.kind == "host" for name, x in run.layers.items() if schedule.counts[name].cycles)
    return sum(not is_host for is_host, _ in groupby(on_host))


@dataclass(frozen=True, eq=False)
class Cost:
    """A schedule at an operating point. While one batch is computed, others cross the port and
    are served by the host."""

    schedule: Schedule
    fpga: Fpga
    pace: Pace
    transfers: Transfers | None
    latency: float
    """The seconds from the first input of a batch to its last output."""
    host_time: float
    """The seconds of that in which the host calls the accelerator."""
    waiting: float
    """The seconds of that in which the first image waits for a slower sensor to fill the batch."""

    @classmethod
    def of(
        cls,
        run: FpgaRun,
        schedule: Schedule,
        fpga: Fpga,
        point: OperatingPoint,
        cycles: int | None = None,
    ) -> "Cost":
        batch, computing = schedule.batch, (cycles or schedule.cycles) / fpga.clock_hz
        transfers, inward, outward = None, 0.0, 0.0
        if fpga.port:
            bits = np.reshape(_port_bits(run, schedule), (2, 1, 1))
            transfers = Transfers(fpga.port, {"words": bits})
            inward, outward = transfers.seconds.ravel().tolist()
        calling = _calls(run, schedule) * fpga.host.call.si if fpga.host else 0.0
        busy = max(computing, calling, batch * inward, batch * outward)
        waiting = (batch - 1) * max(point.interval(1) - inward, 0.0)
        latency = waiting + calling + computing + batch * (inward + outward)
        pace = Pace(point, np.array([[busy]]), "frame", batch)
        return cls(schedule, fpga, pace, transfers, latency, calling, waiting)

    @property
    def energy(self) -> float:
        return sum(item.joules for item in self.items())

    def items(self) -> tuple[Item, ...]:
        """Give the items of one image's energy, with static power last."""
        layers, prices = self.schedule.counts.values(), self.fpga.energy
        rows = {
            "DRAM": ("DRAM bits", sum(x.bits("dram") for x in layers), prices.dram_bit),
            "on-chip RAM": ("RAM bits", sum(x.bits("ram") for x in layers), prices.ram_bit),
            "multiplies": ("multiplies", sum(x.multiplies for x in layers), prices.multiply),
            "additions": ("additions", sum(x.additions for x in layers), prices.addition),
        }
        joules, batch = price(layers, 0, self.fpga), self.schedule.batch
        items = [
            replace(Item.priced(what, count / batch, each), joules=joules[part] / batch)
            for part, (what, count, each) in rows.items()
        ]
        static = Item.priced(STATIC, self.pace.period, prices.static_power)
        if not self.pace.point.is_paced:
            static = static.timed_by(self.fpga.logic.clock.basis)
        return *items, *port_items(self.transfers).values(), static


def ranges(cost: Cost, assumptions: Change | None) -> dict[str, Any]:
    """Give the ranges by their names in a report. Only the time has ever met a measurement."""
    found = ranges_by_two(cost.energy, cost.latency, assumptions)
    if cost.fpga.uncertainty and cost.pace.keeps_up:
        known, work = cost.fpga.uncertainty.time, cost.latency - cost.waiting
        factors, grounds = known.value, ASSUMED_RANGE if known.assumption else BOARD
        if cost.schedule.cycles / cost.fpga.clock_hz < _LEAST_MEASURED * work:
            factors, grounds = (min(factors[0], 0.5), max(factors[1], 2.0)), ASSUMED_RANGE
        low, high = (cost.waiting + work * each for each in factors)
        found["latency_range"] = Range(low, high, (grounds,))
    return found


def sensitivity(run: FpgaRun, cost: Cost) -> tuple[tuple[Constant, ...], Change | None]:
    """Find the effect of each figure, and of all assumptions, on the same design and plans."""
    fpga, energy = cost.fpga, cost.energy
    cycles = dict(run.cycles_if) | {dram_of(fpga): run.cycles}

    def moved(other: Fpga) -> tuple[float | None, float | None]:
        then = Cost.of(run, run.schedule, other, cost.pace.point, cycles[dram_of(other)])
        if not (cost.pace.keeps_up and then.pace.keeps_up):
            return None, None
        return then.energy / energy - 1 if energy else 0.0, then.latency / cost.latency - 1

    changes = {}
    for key, pair in what_ifs(fpga).items():
        # An edited file may call for a DRAM timing that the run has no count for.
        if all(dram_of(other) in cycles for other in pair):
            energies, latencies = zip(*map(moved, pair), strict=True)
            changes[key] = Change(*energies, *latencies)
    found = tuple(Constant.of(name, entry, changes.get(name)) for name, entry in fpga.entries())
    return found, changes.get(ASSUMPTIONS)
