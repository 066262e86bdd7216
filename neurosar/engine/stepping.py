"""Running a neuron model that has no kernel, by calling its own `step`."""

import numpy as np

from neurosar.engine.batch import Batch, Stage, Values
from neurosar.engine.plan import Plan
from neurosar.engine.slots import TILE
from neurosar.engine.values import reader
from neurosar.network.evaluate import evaluate
from neurosar.network.neurons import Neurons, checked_step


def stepped(plan: Plan, batch: Batch, node: Neurons) -> Stage:
    slots, name = batch.slots, node.name
    dtype = np.int32 if node.is_integer else np.float32
    overflows = batch.overflows[name] = np.zeros(len(slots.step), np.int64)
    is_kept = name in batch.recorded or name in plan.read_out
    u, v = np.zeros((2, len(slots.step) * is_kept, *node.shape), dtype)
    if is_kept:
        batch.currents[name], batch.voltages[name] = u, v
    if node.is_graded:
        batch.values[name] = Values(np.zeros((len(slots.step), *node.shape), dtype))
    regions = {"output": plan.starts.get(name), "active": plan.activity.get(name)}
    trains = {part: batch.trains[:, at : at + node.size] for part, at in regions.items() if at}
    for region in trains.values():
        region[...] = 0

    def signal(source: str, step: int) -> np.ndarray:
        if source in plan.tabled:
            synapses = plan.nodes[source]
            return evaluate(synapses, [signal(synapses.sources[0], step)])
        return reader(plan, batch, source)(step)

    def advance(at: int) -> None:
        now = slots.of[at]
        state = batch.past.latest(name) or node.at_rest(len(now))
        arriving = np.array([signal(source, at) for source in node.sources], dtype).sum(0, dtype)
        step = checked_step(node, state, arriving)
        state = batch.past.after[name] = step.state
        overflows[now] = (
            np.broadcast_to(step.overflowed, arriving.shape).reshape(len(now), -1).sum(1)
        )
        if is_kept:
            u[now], v[now] = arriving, state["v"]
        if node.is_graded:
            batch.values[name].rows[now] = step.output
        for part, region in trains.items():
            _set_bits(region, now, np.broadcast_to(getattr(step, part), arriving.shape))

    def run(step: int | None) -> None:
        for at in range(len(slots.of)) if step is None else [step]:
            advance(at)

    return run


def _set_bits(trains: np.ndarray, slots: np.ndarray, flags: np.ndarray) -> None:
    tiles, places = np.divmod(slots, TILE)
    bits = (flags != 0).reshape(len(slots), -1) << places[:, None].astype(np.uint8)
    for place in np.unique(places):  # samples may share a tile, but not a bit of it
        trains[tiles[places == place]] |= bits[places == place]
