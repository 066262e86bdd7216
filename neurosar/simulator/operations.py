"""Operation counts as NeuroBench defines them (Yik et al. 2025, doi:10.1038/s41467-025-56739-4)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurosar.data.feed import Feed
from neurosar.data.front import shard_size, through_front
from neurosar.data.sources import make_feed
from neurosar.engine.backend import run_engine
from neurosar.network.graph import Network, require_network
from neurosar.network.host_nodes import Function, Noise
from neurosar.network.host_work import computed_once
from neurosar.network.layers import fan_out, models_synapses
from neurosar.network.walks import upstream
from neurosar.passes.fold import fold
from neurosar.passes.front_end import cut
from neurosar.runs.results import Results


@dataclass(frozen=True)
class Operations:
    """The operations of one inference. Each array has one value for each sample."""

    accumulates: np.ndarray
    multiply_accumulates: np.ndarray
    """Pairs of a non-zero input and a non-zero weight. They are accumulates in a step where all of
    the layer's inputs are -1, 0 or 1."""
    dense: np.ndarray
    """All pairs of an input and a weight, without padding."""
    activation_sparsity: np.ndarray
    """The share of zeros among the outputs of neurons, and of ReLU and Sigmoid modules."""


def effective_operations(
    network: Network,
    inputs: object,
    *,
    steps: int | None = None,
    batch_first: bool | None = None,
    step_time: float | None = None,
    seed: int = 0,
) -> Operations:
    """Count a model's operations as NeuroBench does, before folding and quantisation.

    Args:
        network: What `convert` returned. The counts are those of the model that it was made from.
        inputs: The input, in any form that `simulate` takes.
        steps: How many steps an image is shown for. The default is the network's own number.
        batch_first: Whether an array is [batch, steps, ...].
        step_time: The seconds of one step, by which events are binned.
        seed: The seed of the Poisson spikes, and of the model's own random numbers.

    Returns:
        For each sample, its `accumulates`, `multiply_accumulates`, `dense` operations and
        `activation_sparsity`.

    Raises:
        NeurosarError: If the input does not suit the network, or its meaning is ambiguous.

    Example:
        ```python
        print(neurosar.effective_operations(network, "test.npz").accumulates.mean())
        ```
    """
    require_network(network, "effective_operations")
    model = as_trained(network)
    options: dict[str, Any] = {"steps": steps, "batch_first": batch_first, "step_time": step_time}
    feed = make_feed(model, inputs, seed=seed, **options)
    counter = OperationCounter(model, feed.samples)
    for samples, batch in counter.batches(feed, seed, states=False):
        counter.add(samples, batch)
    return counter.operations()


def as_trained(network: Network) -> Network:
    """The network before any pass, with its noise drawn in its front."""
    model = network.original or network
    return cut(model, {node.name for node in model.nodes if isinstance(node, Noise)}, None)


class OperationCounter:
    """It runs a model with all that its weights read recorded, and counts for each sample."""

    def __init__(self, model: Network, samples: int) -> None:
        self.model, self.once = model, computed_once(model)
        self.weights = []
        for node in models_synapses(model):
            source = model[node.sources[0]]
            reach = fan_out(node, source.shape, node.weight != 0).ravel().astype(float)
            self.weights.append((source.name, reach, int(fan_out(node, source.shape).sum())))
        self.accumulates, self.multiplies, self.dense = np.zeros((3, samples), np.int64)
        self.activations = _activations(model)
        # For each of those and each sample: its outputs that are not zero, and all its outputs.
        self.outputs = {name: np.zeros((2, samples), np.int64) for name in self.activations}

    def batches(self, feed: Feed, seed: int, states: bool) -> Iterator[tuple[np.ndarray, Results]]:
        """The numbers of some samples of one length, and their results."""
        model = self.model
        record = frozenset([*self.activations, *(source for source, *_ in self.weights)])
        # The engine runs loops only when folded, so what folding removes is computed beside them.
        folded, wanted = fold(model), upstream(model.by_name, record)
        beside = [node for node in model.nodes if node.name in wanted - folded.by_name.keys()]
        whole = replace(folded, nodes=(*folded.nodes, *beside))
        for part in _parts(model, feed):
            first = 0
            for batch in run_engine(whole, through_front(model, part, seed), record, states=states):
                yield part.numbers_of(first, batch.output.shape[1]), batch
                first += batch.output.shape[1]

    def add(self, samples: np.ndarray, batch: Results) -> None:
        slots = batch.output.shape[:2]
        flat = {name: trace.signal.reshape(*slots, -1) for name, trace in batch.traces.items()}
        for source, synapses, dense in self.weights:
            values = flat[source][: 1 if source in self.once else None]
            self.dense[samples] += dense * len(values)
            if source in self.model.spiking:
                self.accumulates[samples] += (values.sum(0, np.int32) @ synapses).astype(np.int64)
                continue
            pairs = ((values != 0) @ synapses).astype(np.int64)
            is_binary = np.isin(values, (-1, 0, 1)).all(2)
            self.accumulates[samples] += (pairs * is_binary).sum(0)
            self.multiplies[samples] += (pairs * ~is_binary).sum(0)
        for name, (active, every) in self.outputs.items():
            values = flat[name][: 1 if name in self.once else None].swapaxes(0, 1)
            active[samples], every[samples] = list(map(np.count_nonzero, values)), values[0].size

    def operations(self) -> Operations:
        active, every = np.sum(list(self.outputs.values()), 0)
        return Operations(self.accumulates, self.multiplies, self.dense, 1 - active / every)


def _activations(model: Network) -> dict[str, str]:
    """The nodes that NeuroBench takes for activations, each with the module that it came from."""
    modules = model.model_size.activations if model.model_size else ()
    functions = [node.name for node in model.nodes if isinstance(node, Function)]
    found = {name: re.split("[#/]", name)[0] for name in functions}
    found = {name: module for name, module in found.items() if module in modules}
    return found | {node.name: node.name.partition("#")[0] for node in model.populations}


def _parts(model: Network, feed: Feed) -> Iterator[Feed]:
    """Feeds of one length each, small enough that what a front makes of them fits in memory."""
    if feed.lengths is None:
        yield from feed.shards(shard_size(model, feed.steps)) if model.front else [feed]
        return
    for steps in np.unique(feed.lengths).tolist():
        alike, size = np.flatnonzero(feed.lengths == steps), shard_size(model, steps)
        yield from (feed.part(alike[first : first + size]) for first in range(0, len(alike), size))
