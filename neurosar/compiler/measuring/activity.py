"""Measuring what the quantiser needs to know, by running the float network."""

import threading

import numpy as np
from threadpoolctl import threadpool_limits

from neurosar.compiler.measuring.running import run_network
from neurosar.data.feed import Feed
from neurosar.network.evaluate import synapse_inputs
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.neurons import Neurons
from neurosar.network.programmed import Programmed
from neurosar.passes.activity import Activity, Moments
from neurosar.passes.programs import largest_values
from neurosar.passes.timers import ticks_of
from neurosar.runs.results import Results, Trace

_VECTORS = 50_000
"""About this many input vectors of each set of synapses go into its moments."""
_LARGE_SAMPLE = 1 << 23
"""From this many recorded values on, only one sample at a time is in memory."""
_THREADS = 2
"""This is the same on every machine, as it sets the batches, and so which vectors are picked."""
_LIMITING_BLAS = threading.Lock()
"""The limit is global, so two at once could leave it set."""


def measure_activity(network: Network, feed: Feed, from_data: bool) -> Activity:
    activity, rng = Activity(from_data), np.random.default_rng(0)
    synapses = [each for node in network.populations for each in synapses_of(network, node)]
    real_inputs = [node for node in network.inputs if not node.spiking]
    record = {node.name for node in (*network.populations, *real_inputs)}
    record |= {each.sources[0] for each in synapses}
    waiting: dict[str, list[np.ndarray]] = {each.name: [] for each in synapses}

    def raise_peak(name: str, peak: np.ndarray) -> None:
        activity.peaks[name] = np.maximum(activity.peaks.get(name, 0.0), peak)

    def raise_values(node: Programmed, trace: Trace) -> None:
        assert trace.u is not None
        before = activity.values.get(node.name, {})
        found = largest_values(node.on_chip, given := trace.u + node.bias.astype(np.float32))
        if not before and ticks_of(node.on_chip):
            activity.currents[node.name] = given
        activity.values[node.name] = {k: np.maximum(x, before.get(k, 0)) for k, x in found.items()}

    def add_moments(name: str) -> None:
        found = Moments.of(np.concatenate(waiting[name], axis=2))
        activity.moments[name] = (
            activity.moments[name] + found if name in activity.moments else found
        )
        waiting[name].clear()

    def take_in(batch: Results) -> None:
        for node in real_inputs:
            raise_peak(node.name, np.abs(batch.traces[node.name].signal).max())
        for population in network.populations:
            raise_peak(population.name, _peaks(population, batch.traces[population.name]))
            if type(population) is Programmed:
                raise_values(population, batch.traces[population.name])
            if population.is_graded:
                sent = float(np.abs(batch.traces[population.name].signal).max())
                before = activity.messages.get(population.name, 0.0)
                activity.messages[population.name] = max(before, sent)
        for each in synapses:
            source = batch.traces[each.sources[0]].signal
            source = source.reshape(-1, *source.shape[2:])
            share = _VECTORS / (feed.samples * feed.steps * each.size // len(each.weight))
            picked = rng.permutation(len(source))[: max(1, round(share * len(source)))]
            vectors = synapse_inputs(each, source[picked]).transpose(1, 2, 0, 3)
            waiting[each.name].append(vectors.reshape(*vectors.shape[:2], -1))
            if sum(part.shape[2] for part in waiting[each.name]) >= 1024:
                add_moments(each.name)

    is_large = feed.steps * sum(network[name].size for name in record) >= _LARGE_SAMPLE
    batches = run_network(network, feed, frozenset(record), threads=1 if is_large else _THREADS)
    # Idle BLAS threads would spin on the engine's cores.
    with _LIMITING_BLAS, threadpool_limits(1, "blas"):
        for batch in batches:
            take_in(batch)
            del batch  # before the next one is computed
    for name in [name for name, parts in waiting.items() if parts]:
        add_moments(name)
    return activity


def _peaks(node: Neurons, trace: Trace) -> np.ndarray:
    assert trace.u is not None
    assert trace.v is not None

    def peak(values: np.ndarray) -> np.ndarray:
        largest = np.maximum(values.max((0, 1)), -values.min((0, 1)))
        return largest.reshape(node.shape[0], -1).max(1).astype(np.float64)

    return np.array(node.peaks(trace.u, trace.v, peak))
