"""Estimates many plans on many units at once, from the mean job of each stage.

It only ranks. Every figure that a user sees comes from the schedule itself.
Arrays have the axes [output groups held, plan, lanes], or as many of the last as they depend on.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from neurosar.fpga.axes import ceil_div
from neurosar.fpga.design import Dram, Plan
from neurosar.fpga.energy import Amounts, Numbers, price_amounts
from neurosar.fpga.schedule.nest import MAX_JOBS
from neurosar.fpga.search.request import Request

REAL = np.float32
"""Estimates use float32, which is twice as fast, and exact for every depth and lane count."""


class Lanes(NamedTuple):
    """The settings that change a unit's speed, each with one entry for each unit."""

    in_lanes: np.ndarray
    out_lanes: np.ndarray
    weight_rows: np.ndarray
    weight_depth: np.ndarray


class Holding(NamedTuple):
    """How many blocks and output groups to try holding: those listed, and what fills each depth."""

    blocks: Sequence[int]
    groups: Sequence[int]
    input_depths: Sequence[int] = ()
    accumulator_depths: Sequence[int] = ()

    def block_counts(self, blocks: int, inputs: int, sums: int) -> list[int]:
        """Lists the numbers to hold that cut `blocks` about evenly, given one block's size."""
        tried = [*self.blocks, *(depth // max(inputs, 1) for depth in self.input_depths)]
        tried += [depth // sums for depth in self.accumulator_depths]
        return sorted({ceil_div(blocks, ceil_div(blocks, held)) for held in tried if held})

    def group_counts(self, groups: float, sums: np.ndarray) -> np.ndarray:
        """Lists the numbers to hold as [count, plan, 1], rising, given one group's sums."""
        tried = [np.full_like(sums, count) for count in self.groups]
        tried += [depth // sums for depth in self.accumulator_depths]
        counts = np.sort(np.clip(tried, 1, groups), axis=0)
        return counts[np.diff(counts, axis=0, prepend=0).any(axis=(1, 2))]


class JobCost(NamedTuple):
    """The cycles of a job's transfer and of its transform, and all that it moves and computes.

    A transfer from the store waits for no other, so it counts as a transform.
    """

    transfer: Numbers
    transform: Numbers
    amounts: Amounts

    def plus(self, transform: Numbers, amounts: Amounts, transfer: Numbers = 0) -> "JobCost":
        """Adds a further stage, which works beside this job's."""
        both = Amounts(*(a + b for a, b in zip(self.amounts, amounts, strict=True)))
        return JobCost(self.transfer + transfer, np.maximum(self.transform, transform), both)


class Groups(NamedTuple):
    """What `nest.Channels` works out for one unit, worked out for many."""

    packed: np.ndarray
    repeats: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray

    @classmethod
    def of(
        cls, groups: int, inputs: int, outputs: int, in_lanes: np.ndarray, out_lanes: np.ndarray
    ) -> "Groups":
        packed = np.minimum(in_lanes // inputs, out_lanes // outputs).clip(1, groups)
        return cls(
            packed,
            divided_up(groups, packed),
            divided_up(inputs, in_lanes),
            divided_up(outputs, out_lanes),
        )


@dataclass(frozen=True, eq=False)
class Work:
    """The mean jobs of one layer, for each plan on each unit."""

    plans: list[Plan]
    """Each plan here stands for several, which differ in their `output_groups`."""
    groups: Groups
    blocks: np.ndarray
    block_sets: np.ndarray
    job_costs: tuple[JobCost, JobCost, JobCost]
    """The jobs for inputs, weights and outputs. The weights' amounts include the multipliers'."""
    multiply: np.ndarray
    """The cycles of one job of the multipliers."""
    latencies: tuple[Numbers, Numbers]
    """The cycles that data spend in the stages before the multipliers, and in those after them."""
    needs: dict[str, Numbers]
    """The least value that each of a unit's settings must have."""
    needs_of_a_group: dict[str, np.ndarray]
    """The needs that grow with the number of output groups that are held."""
    kernel_jobs: Numbers = 0
    """The kernel transforms, for each job of the multipliers, that share the inputs' FFT."""


@dataclass(frozen=True, eq=False)
class Estimates:
    """The cost, the number of jobs and the needs of each plan on each unit."""

    plans: list[Plan]
    groups_held: np.ndarray
    cost: np.ndarray
    jobs: np.ndarray
    needs: dict[str, Numbers]

    def plan(self, groups: int, plan: int) -> Plan:
        """Returns the plan at this place, with the output groups that the first unit holds."""
        return replace(self.plans[plan], output_groups=int(self.groups_held[groups, plan, 0]))


def divided_up(amount: Numbers, divisor: Numbers) -> np.ndarray:
    """Divides and rounds upwards, in floats."""
    return np.ceil(np.divide(amount, divisor, dtype=REAL))


def largest(*amounts: Numbers) -> np.ndarray:
    return np.asarray(reduce(np.maximum, amounts))


def columns(rows: Iterable[Sequence[float]]) -> np.ndarray:
    """Turns a row of figures for each plan into an array [plan, 1] for each figure."""
    return np.array(list(rows), REAL).T[:, :, None]


def transfer(dram: Dram, beats: Numbers, beat_bits: Numbers) -> np.ndarray:
    """Estimates `Dram.cycles` for a mean job."""
    flowing = beats * np.maximum(np.divide(beat_bits, dram.bits_per_cycle, dtype=REAL), 1)
    return flowing + dram.burst_gap * divided_up(beats, dram.burst_beats)


def packed_transfer(dram: Dram, bits: Numbers, port_bits: Numbers) -> np.ndarray:
    """Estimates `Dram.cycles_of_bits` for a mean job."""
    packed = transfer(dram, divided_up(bits, dram.bits_per_cycle), 0)
    return np.maximum(packed, divided_up(bits, port_bits) + REAL(dram.burst_gap) * (bits > 0))


def streamed_transfer(dram: Dram, bits: Numbers, port_bits: Numbers) -> np.ndarray:
    """Estimates `Dram.cycles_in_stream` for a mean job, or its port if that is slower."""
    beats = divided_up(bits, dram.bits_per_cycle)
    gaps = divided_up(beats * dram.burst_gap, dram.burst_beats)
    return np.maximum(beats + gaps, divided_up(bits, port_bits))


def moved(
    request: Request,
    bits: Numbers,
    port_bits: Numbers,
    in_store: Numbers,
    timing: Callable[[Dram, Numbers, Numbers], np.ndarray] = packed_transfer,
) -> JobCost:
    """Describes a job that only moves bits, of which a share lies in the store."""
    inside = bits * np.asarray(in_store, REAL)
    by_store, amounts = (inside > 0) * divided_up(bits, port_bits), Amounts(bits - inside, inside)
    return JobCost(timing(request.dram, bits - inside, port_bits), by_store, amounts)


def cost_of(request: Request, cycles: Numbers, amounts: Amounts) -> Numbers:
    if request.objective == "latency":
        return cycles
    seconds = cycles / request.fpga.clock_hz
    return sum(price_amounts(amounts, seconds, request.fpga).values())


def estimate(work: Work, holding: Holding, request: Request) -> Estimates:
    groups = work.groups
    sums = work.needs_of_a_group["accumulator_depth"]
    group_sets = divided_up(groups.outputs, holding.group_counts(groups.outputs.max(), sums))
    held = divided_up(groups.outputs, group_sets)

    inputs = groups.repeats * groups.inputs * work.blocks * group_sets
    products = groups.repeats * groups.inputs * groups.outputs * work.block_sets
    outputs = groups.repeats * groups.outputs * work.blocks
    jobs = largest(products * np.maximum(work.kernel_jobs, 1, dtype=REAL), outputs, inputs)
    # A cycle for each job gives near ties to long jobs, which stall less and are quicker to count.
    cost = _cycles(work, group_sets) + jobs
    if request.objective == "energy":
        each = zip(*(job.amounts for job in work.job_costs), strict=True)
        amounts = Amounts(*(inputs * a + (products * b + outputs * c) for a, b, c in each))
        cost = cost_of(request, cost, amounts)
    needs = work.needs | {name: each * held for name, each in work.needs_of_a_group.items()}
    return Estimates(work.plans, held, np.where(jobs > MAX_JOBS, np.inf, cost), jobs, needs)


def _cycles(work: Work, group_sets: np.ndarray) -> np.ndarray:
    """Adds the first step, the later ones at their slowest stage's pace, and the last outputs."""
    blocks, groups = work.blocks / work.block_sets, work.groups.outputs / group_sets
    input_, weights, output = work.job_costs
    loading, transforming = blocks * input_.transfer, blocks * input_.transform
    takes_turns = work.kernel_jobs > 0
    # A transfer of weights holds up a transform for longer than its 1 to 2 buffered jobs last.
    blocking = weights.transfer / np.maximum(work.kernel_jobs, 1, dtype=REAL)
    in_delay, out_delay = (
        np.logical_and(job.transform, job.transfer)
        * np.maximum(blocking + job.transfer - 1.5 * job.transform, 0)
        for job in (input_, output)
    )
    transforming = transforming + np.minimum(groups, blocks / 2) * in_delay

    fetching = loading + groups * weights.transfer
    transforming_weights = takes_turns * transforming + groups * weights.transform
    feeding = largest(fetching, transforming, transforming_weights)
    # Only two jobs' weights are buffered, so the multipliers run dry while blocks have their turn.
    hidden = np.minimum(transforming, work.multiply * np.minimum(groups, 2) - weights.transform)
    multiplying = groups * work.multiply
    step = largest(feeding, multiplying + takes_turns * (transforming - hidden))

    lead_in, lead_out = work.latencies
    ready = lead_in + largest(
        loading + weights.transfer,
        input_.transfer + transforming + takes_turns * weights.transform,
        (weights.transfer + weights.transform) * np.logical_not(takes_turns),
    )
    first = largest(ready + multiplying, feeding + work.multiply + takes_turns * lead_in)

    steps, results = work.groups.inputs, groups * blocks
    draining = results * np.maximum(output.transform, output.transfer)
    delays = np.minimum(steps * groups, results / 2) * out_delay
    pass_ = largest(steps * step, draining + delays, steps * fetching + results * output.transfer)
    later_passes = work.groups.repeats * work.block_sets * group_sets - 1
    last = draining + (np.minimum(output.transform, output.transfer) + lead_out)
    return first + (steps - 1) * step + later_passes * pass_ + last
