"""How much fitting a repair does. It follows from sizes alone, so that a repair is repeatable."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neurosar.compiler.repair.lessons import Lessons
from neurosar.data.feed import Feed
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.walks import downstream

SECONDS = 130.0
"""About how long all the fitting may take, on one core of a server from 2023.

No clock is read. A fit can take a third longer, and the rest of `convert` another minute.
"""
MOST_UPDATES = 600
_FEWEST_UPDATES = 40
_MOST_EPOCHS = 60
_VALUES_AT_ONCE = 1 << 25
"""The values of all signals in one batch. Gradients take about 25 bytes for each."""
_BATCHES = 8, 32
# Seconds, forwards and backwards, calibrated on the networks of benchmarks/repair.py.
_PRODUCT, _NEURON, _WEIGHT, _CALL = 1.1e-10, 1.2e-8, 2e-8, 1.5e-4


@dataclass(frozen=True)
class Effort:
    updates: int
    batch_size: int
    steps: int
    """The steps of each sample that are fitted, from its start."""

    @classmethod
    def of(cls, network: Network, inputs: Feed, samples: int) -> "Effort":
        pairs = zip(network.inputs, next(inputs.batches(1)), strict=True)
        changing = [node.name for node, array in pairs if len(array) > 1]
        changing += [node.name for node in network.nodes if isinstance(node, n.Delay)]
        stepped = downstream(network.by_name, [*changing, *(x.name for x in network.populations)])
        synapses = [node for node in network.nodes if isinstance(node, n.Synapses)]
        values = sum(network[name].size for name in stepped)
        steps = inputs.steps
        if not network.fixed_steps:
            by_time = SECONDS / _FEWEST_UPDATES / (2 * _CALL * len(network.populations))
            steps = int(np.clip(min(_VALUES_AT_ONCE / values, by_time), 1, steps))
        products = sum(x.size * x.weight[0].size * steps ** (x.name in stepped) for x in synapses)
        per_sample = _PRODUCT * products + _NEURON * steps * sum(
            x.size for x in network.populations
        )
        per_batch = _CALL * steps * len(network.populations)
        per_batch += _WEIGHT * sum(node.weight.size for node in synapses)
        size = np.clip((SECONDS / MOST_UPDATES - per_batch) // per_sample, *_BATCHES)
        most = min(_VALUES_AT_ONCE // (values * steps), SECONDS / _FEWEST_UPDATES // per_sample)
        size = int(np.clip(min(size, most), 1, samples))
        updates = min(SECONDS // (per_batch + size * per_sample), _MOST_EPOCHS * samples / size)
        return cls(int(np.clip(updates, 2, MOST_UPDATES)), size, steps)

    def feeds(self, lessons: Lessons, samples: np.ndarray) -> Iterator[Feed]:
        """Batches that go through these samples without end, each time in another order."""
        rng = np.random.default_rng(0)
        while True:
            order = rng.permutation(samples)
            for first in range(0, len(order) - self.batch_size + 1, self.batch_size):
                yield lessons.varied(order[first : first + self.batch_size], self.steps, rng)
