"""The nodes of real values, in NumPy: for a whole batch at once, or step by step on a loop."""

from collections.abc import Callable
from typing import cast

import numpy as np

from neurosar.engine.batch import Batch, Reader, Stage, Values
from neurosar.engine.events import SparseValues
from neurosar.engine.plan import Plan
from neurosar.engine.weighed import Weighed
from neurosar.network import nodes as n
from neurosar.network.evaluate import evaluate, follows_steps
from neurosar.network.host_nodes import OverTime, StepRoute
from neurosar.network.neurons import Neurons
from neurosar.network.sequences import sequences, step_by_step


def numbers(plan: Plan, batch: Batch, name: str) -> Values:
    """A signal in a type that is safe to do arithmetic in."""
    if name not in plan.spiking:
        return batch.values[name]
    spikes = batch.spikes(plan.addresses[name], np.arange(len(batch.slots.step)))
    return Values(spikes.astype(np.float32))


def reader(plan: Plan, batch: Batch, name: str) -> Reader:
    """A function that gives one step of a signal, as soon as that step has been computed."""
    if name not in plan.spiking:
        return lambda step: batch.values[name].at(batch.slots, step)
    return lambda step: batch.spikes_at(plan.addresses[name], step).astype(np.float32)


def computed(plan: Plan, batch: Batch, node: n.Node) -> Values:
    """All steps of a node that lies on no loop."""
    slots = batch.slots
    if isinstance(node, n.Membrane):
        neurons = cast(Neurons, plan.nodes[node.sources[0]])
        return Values(neurons.voltage(batch.voltages[neurons.name]))
    sources = [numbers(plan, batch, source) for source in node.sources]
    if node.name in plan.graded:
        return Weighed(plan.graded[node.name], sources[0], batch.threads)
    is_moved = isinstance(node, n.Route) and len(sources) == 1
    if is_moved and (found := _routed(sources[0], cast(n.Route, node).index, batch)):
        return found
    if isinstance(node, n.Delay | OverTime | StepRoute):
        given = sources[0].rows[None] if sources[0].static else sources[0].per_step(slots)
        known, past = {node.sources[0]: given}, batch.past if batch.resumes else None
        whole = sequences(plan.nodes, known, [node.name], len(slots.of), past)[node.name]
        return (
            Values(whole[0], True) if len(whole) == 1 else Values(whole[slots.step, slots.sample])
        )
    if all(source.static for source in sources) and not follows_steps(node):
        return Values(evaluate(node, [source.rows for source in sources]), static=True)
    steps = batch.past.steps + slots.step
    return Values(evaluate(node, [source.per_slot(slots) for source in sources], steps))


def _routed(source: Values, index: np.ndarray, batch: Batch) -> Values | None:
    """What a route gives, if that needs no copy of all rows."""
    if isinstance(source, SparseValues):
        return source.routed(index, batch.slots)
    if np.array_equal(index.ravel(), np.arange(source.rows[0].size)):
        return Values(source.rows.reshape(-1, *index.shape), source.static)
    return None


def looped(plan: Plan, batch: Batch, node: n.Node) -> Stage:
    """A function that computes the next step of a node on a loop."""
    slots, compute = batch.slots, _one_step(plan, batch, node)
    # A loop starts from zeros whose type is not known yet, so its rows widen as the need arises.
    narrowest = np.int8 if plan.integer else np.float32
    values = batch.values[node.name] = Values(np.zeros((len(slots.step), *node.shape), narrowest))

    def run(step: int | None) -> None:
        found = compute(cast(int, step))
        if found.dtype != values.rows.dtype:
            values.rows = values.rows.astype(np.result_type(values.rows, found), copy=False)
        values.rows[slots.of[step]] = found

    return run


def _one_step(plan: Plan, batch: Batch, node: n.Node) -> Callable[[int], np.ndarray]:
    if isinstance(node, n.Membrane):
        neurons = cast(Neurons, plan.nodes[node.sources[0]])
        return lambda step: neurons.voltage(batch.voltages[neurons.name][batch.slots.of[step]])
    sources = [reader(plan, batch, source) for source in node.sources]
    if node.name in plan.graded:
        return lambda step: plan.graded[node.name](sources[0](step))
    return step_by_step(node, sources, batch.past)
