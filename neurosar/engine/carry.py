"""Taking the state of a batch from the steps before it, and leaving it for those after."""

import numpy as np

from neurosar.engine.batch import Batch
from neurosar.engine.plan import Plan
from neurosar.engine.values import reader
from neurosar.network.nodes import Delay

_SPIKES = ""
"""No node has this name, under which the spikes that delays still reach are kept."""


def _by_group(batch: Batch) -> np.ndarray:
    return batch.trains.reshape(batch.slots.groups, -1, batch.trains.shape[1])


def recall_spikes(plan: Plan, batch: Batch) -> None:
    """Put the spikes of earlier steps into the tiles that lead each group of samples."""
    if _SPIKES in batch.past.before:
        _by_group(batch)[:, : plan.lead] = batch.past.before[_SPIKES]


def carry_over(plan: Plan, batch: Batch, steps: int) -> None:
    """Advance the batch's `past` by its first so many steps, which are all that have run."""
    past = batch.past
    if plan.lead:
        past.after[_SPIKES] = _by_group(batch)[:, steps : steps + plan.lead].copy()
    for name, held in batch.held.items():
        past.after[name] = plan.populations[name].by_sample(held, batch.slots)
    for name in plan.value_delays:
        if name not in past.after:  # it ran step by step
            node = plan.nodes[name]
            assert isinstance(node, Delay)
            read, first = reader(plan, batch, node.sources[0]), steps - int(node.steps.max())
            past.extended(node, np.stack([read(at) for at in range(max(first - 1, 0), steps)]))
    past.advance(steps)
