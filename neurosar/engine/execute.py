"""Running one batch through a plan."""

from collections.abc import Container, Sequence
from itertools import chain
from typing import Any

import numpy as np

from neurosar.data.sparse import SparseSteps
from neurosar.engine.batch import Batch, Reader, Stage, Values
from neurosar.engine.carry import carry_over, recall_spikes
from neurosar.engine.events import Entries, Hashed, SparseValues, set_bits
from neurosar.engine.lanes import aligned_zeros
from neurosar.engine.plan import Plan
from neurosar.engine.replaying import Replay, Room
from neurosar.engine.row_kernels import rounding_of, take_values
from neurosar.engine.simd import WORD
from neurosar.engine.slots import lay_out
from neurosar.engine.stepping import stepped
from neurosar.engine.train_kernels import bitmaps, pack
from neurosar.engine.values import computed, looped, numbers, reader
from neurosar.network import nodes as n
from neurosar.network.inputs import input_values, not_spikes
from neurosar.network.neurons import Neurons
from neurosar.network.past import Past, check_length
from neurosar.runs.provenance import as_hashed
from neurosar.runs.raster import RASTER_STEPS
from neurosar.runs.results import Results, Trace


def execute(
    plan: Plan,
    inputs: Sequence[np.ndarray],
    steps: int,
    record: frozenset[str],
    states: bool,
    with_raster: bool,
    past: Past | None = None,
    threads: int = 1,
    room: Room | None = None,
    is_counted: bool = True,
) -> Results:
    """Simulate inputs [steps, samples, ...]; a first axis of 1 holds for every step.

    With a `past`, these steps follow it, and it is advanced by them. `threads` share each
    large layer. The batch takes over what a `room` holds, and leaves its own there. Unless
    it `is_counted`, the results hold only the output.
    """
    check_length(plan.nodes.values(), steps + (past.steps if past else 0))
    trains = room.trains if room else None
    batch = _fed(plan, inputs, steps, record if states else frozenset(), past, trains)
    batch.threads = threads
    kept = record | {plan.output} | plan.counters.values_read
    if past:
        kept |= {plan.nodes[name].sources[0] for name in plan.in_turns & {*plan.value_delays}}
    _run_schedule(plan, batch, kept, room, is_counted)
    if past:
        carry_over(plan, batch, steps)
    if not is_counted:
        return Results(_per_step(plan, batch, plan.output), np.zeros(0), None, {}, None, [], None)
    return results_of(plan, batch, inputs, record, with_raster)


def results_of(
    plan: Plan,
    batch: Batch,
    inputs: Sequence[np.ndarray],
    record: frozenset[str],
    with_raster: bool,
) -> Results:
    """Count and read a batch that has run."""
    slots = batch.slots
    overflows = np.zeros((len(plan.layers), slots.of.shape[1]), np.int64)
    for index, layer in enumerate(plan.layers if batch.overflows else ()):
        if layer.name in batch.overflows and batch.overflows[layer.name].any():
            overflows[index] = batch.overflows[layer.name][slots.of].sum(0)
    tallies, cores = plan.counters.count(batch)
    return Results(
        output=_per_step(plan, batch, plan.output),
        tallies=tallies,
        overflows=overflows,
        traces={name: _trace(plan, batch, name) for name in record},
        cores=cores,
        inputs=[_as_hashed(plan, batch, *each) for each in zip(plan.inputs, inputs, strict=True)],
        raster=batch.spikes(plan.raster, slots.of[:RASTER_STEPS, 0]) if with_raster else None,
    )


def execute_variants(
    plan: Plan,
    variants: Sequence[tuple[Plan, frozenset[str]]],
    inputs: Sequence[np.ndarray],
    steps: int,
) -> list[dict[str, np.ndarray]]:
    """For each of `plan.varied`, the named signals. It starts from those of the plan itself."""
    check_length(plan.nodes.values(), steps)
    usual, found = _fed(plan, inputs, steps, frozenset()), []
    _run_schedule(plan, usual, plan.nodes)
    trains = aligned_zeros(usual.trains.shape, np.uint8)
    for varied, names in variants:
        trains[...] = usual.trains
        batch = Batch(
            usual.slots, trains, frozenset(), dict(usual.values), {}, dict(usual.voltages)
        )
        _run_schedule(varied, batch, plan.nodes)
        found.append({name: _per_step(varied, batch, name) for name in names})
    return found


def empty_batch(
    plan: Plan, steps: int, samples: int, kept: frozenset[str], past: Past | None
) -> Batch:
    slots = lay_out(steps, samples, plan.lead, past is not None)
    trains = aligned_zeros((len(slots.restarts), plan.row), np.uint8)
    batch = Batch(slots, trains, kept, past=past or Past(), resumes=past is not None)
    recall_spikes(plan, batch)
    return batch


def _fed(
    plan: Plan,
    inputs: Sequence[np.ndarray],
    steps: int,
    kept: frozenset[str],
    past: Past | None = None,
    trains: np.ndarray | None = None,
) -> Batch:
    if trains is None:
        batch = empty_batch(plan, steps, inputs[0].shape[1], kept, past)
    else:  # all nodes but the inputs overwrite their spikes
        batch = Batch(lay_out(steps, inputs[0].shape[1], plan.lead), trains, kept)
        for node in plan.inputs:
            trains[:, plan.starts[node.name] :][:, : node.size] = 0
    for node, given in zip(plan.inputs, inputs, strict=True):
        is_listed = isinstance(given, SparseSteps) and len(given) == steps
        if not (is_listed and _feed_entries(plan, batch, node, given)):
            _feed(plan, batch, node, np.asarray(given))
    return batch


def _run_schedule(
    plan: Plan,
    batch: Batch,
    kept: Container[str],
    room: Room | None = None,
    is_counted: bool = False,
) -> None:
    """Values that are not to be `kept` are dropped once all their readers have run."""
    for groups, can_replay in room.stretches(plan, batch) if room else [(plan.schedule, False)]:
        replay = room.replays.get(groups[0][0]) if room and can_replay else None
        if replay and replay(batch):
            continue
        for names in groups:
            _run_together(plan, batch, names)
            for name in names:
                if name in plan.message_limits:
                    count_large_messages(batch, name, plan.message_limits[name])
            for name in plan.last_read[names[0]]:
                if name not in kept:
                    batch.values.pop(name, None)
        # A tape pays only from the third batch on.
        if room and can_replay and room.trains is not None:
            counts = is_counted and groups[-1] is plan.schedule[-1]
            room.replays[groups[0][0]] = Replay(plan, batch, list(chain(*groups)), counts, replay)
    if room:
        room.trains = batch.trains


def _run_together(plan: Plan, batch: Batch, names: Sequence[str]) -> None:
    stages = [stage for name in names if (stage := _prepare(plan, batch, name))]
    for step in range(len(batch.slots.of)) if names[0] in plan.in_turns else [None]:
        for stage in stages:
            stage(step)


def count_large_messages(batch: Batch, name: str, limit: int) -> None:
    rows = batch.values[name].rows
    if rows.max() > limit or rows.min() < -limit:
        batch.overflows[name] += (np.abs(rows) > limit).reshape(len(rows), -1).sum(1)


def _as_hashed(plan: Plan, batch: Batch, node: n.Input, given: np.ndarray) -> Any:
    """The input in the form that is hashed, made from the spikes that are packed already."""
    if node.name in batch.hashed:
        return batch.hashed[node.name]
    if not node.spiking:
        return (Hashed if isinstance(given, SparseSteps) else as_hashed)(node, given)
    slots = batch.slots
    words = np.empty((len(slots.step), -(-node.size // WORD)), np.int64)
    bitmaps(batch.trains, slots.tiles, plan.starts[node.name], words)
    return np.ascontiguousarray(
        slots.by_sample(words[None])[0].view(np.uint8)[..., : -(-node.size // 8)]
    )


def _feed_entries(plan: Plan, batch: Batch, node: n.Input, given: Any) -> bool:
    """Take `SparseSteps`, unless the network's integers turn their zeros into something else."""
    entries = Entries.of(given, batch.slots.of)
    if not node.spiking:
        values = input_values(node, np.append(entries.values, np.float32(0)), plan.integer)
        if values[-1]:
            return False
        entries = entries._replace(values=values[:-1]).only(values[:-1] != 0)
        batch.values[node.name] = SparseValues(entries, batch.slots, node.shape)
    elif given.values is not None and (entries.values != 1).any():
        raise not_spikes(node, entries.values)
    set_bits(batch.trains, plan.starts[node.name], entries.rows, entries.places)
    return True


def _is_still(given: np.ndarray) -> bool:
    """Whether all steps repeat the first. One sample's last step mostly tells."""
    if not given.strides[0]:
        return True
    return bool((given[-1, 0] == given[0, 0]).all() and (given[1:] == given[0]).all())


def _feed_values(plan: Plan, batch: Batch, node: n.Input, given: np.ndarray) -> bool:
    """Take values for each step, unless some are not valid."""
    slots = batch.slots
    if np.can_cast(given.dtype, np.float32):
        by_sample = batch.hashed[node.name] = as_hashed(node, given)
    else:
        by_sample = given.swapaxes(0, 1).astype(np.float64, order="C")
    flat = by_sample.reshape(slots.of.size, -1)
    rows = np.empty((len(slots.step), node.size), np.int32 if plan.integer else np.float32)
    batch.values[node.name] = Values(rows.reshape(-1, *node.shape))
    places = slots.of.T.flatten(), batch.trains, plan.starts[node.name], rows
    is_valid = take_values(flat, *places, rounding_of(node, plan.integer))
    rows[slots.step + slots.sample == 0] = rows[slots.of[0, 0]]  # the unused slots
    return is_valid


def _still_values(plan: Plan, node: n.Input, given: np.ndarray) -> np.ndarray:
    """What `input_values` gives for a single step, or its error for input that is not valid."""
    if len(given) == 1 and given.dtype == np.float32 and plan.integer:
        flat = np.require(given[0].reshape(-1, node.size), requirements=["C", "A", "W"])
        rows, unread = np.empty(flat.shape, np.int32), np.empty(flat.shape, np.uint8)
        if take_values(flat, np.arange(len(flat)), unread, 0, rows, rounding_of(node, True)):
            return rows.reshape(given.shape)
    values = input_values(node, given, plan.integer)
    assert len(values) == 1, "the kernel refused an input that is valid"
    return values


def _feed(plan: Plan, batch: Batch, node: n.Input, given: np.ndarray) -> None:
    slots = batch.slots
    if not node.spiking:
        given = given[:1] if not batch.resumes and _is_still(given) else given
        if len(given) > 1 and _feed_values(plan, batch, node, given):
            return
        values = _still_values(plan, node, given)
        batch.values[node.name] = Values(values[0], static=True)
        given = values != 0  # what is counted
    flat = given.reshape(*given.shape[:2], -1)
    if flat.dtype == bool:
        flat = flat.view(np.uint8)
    elif flat.dtype not in (np.uint8, np.float32):
        flat = np.where((flat == 0) | (flat == 1), flat, 2).astype(np.uint8)
    if flat.strides[2] != flat.itemsize or not flat.flags.aligned:
        flat = np.ascontiguousarray(flat)
    if len(flat) < len(slots.of):
        flat = np.broadcast_to(flat, (len(slots.of), *flat.shape[1:]))
    if not pack(batch.trains, slots.tiles, plan.starts[node.name], flat, slots.step, slots.sample):
        raise not_spikes(node, given)


def _per_step(plan: Plan, batch: Batch, name: str) -> np.ndarray:
    if name in plan.spiking:
        return batch.spikes(plan.addresses[name], batch.slots.of)
    return batch.values[name].per_step(batch.slots)


def _prepare(plan: Plan, batch: Batch, name: str) -> Stage | None:
    """What runs a node. A node of values that lies on no loop is computed here and now."""
    node = plan.nodes[name]
    if name in plan.gates:
        return plan.gates[name].prepare(batch)
    if name in plan.populations:
        population, recorded = plan.populations[name].suited_to(batch), name in batch.recorded
        sources, is_sum = population.extra_sources, not isinstance(node, Neurons)
        extra: list[Values] | list[Reader] = (
            [reader(plan, batch, source) for source in sources]
            if name in plan.in_turns
            else [numbers(plan, batch, source) for source in sources]
        )
        return population.prepare(
            batch, extra, recorded or is_sum, not is_sum and (recorded or name in plan.read_out)
        )
    if isinstance(node, Neurons):
        return stepped(plan, batch, node)
    if name in plan.in_turns:
        return looped(plan, batch, node)
    if node.sources:
        batch.values[name] = computed(plan, batch, node)
    return None


def _trace(plan: Plan, batch: Batch, name: str) -> Trace:
    slots, signal = batch.slots, _per_step(plan, batch, name)
    u = v = None
    if name in batch.currents and name in batch.voltages:
        state = batch.currents[name], batch.voltages[name]
        u, v = (slots.by_sample(each[None])[0].swapaxes(0, 1) for each in state)
    return Trace(signal.view(bool), u, v) if name in plan.spiking else Trace(None, u, v, signal)
