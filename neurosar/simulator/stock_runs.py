"""What a run of a network from stock parts needs, to mean what it means for the user's model."""

from collections.abc import Callable, Iterable, Mapping
from typing import cast

import numpy as np

from neurosar.mapping.traffic import Traffic
from neurosar.network import nodes as n
from neurosar.network.evaluate import evaluate
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.lif import IntegerLIF
from neurosar.network.padding import MEMBRANES, role_of
from neurosar.passes.stock import ABOVE, is_reset
from neurosar.passes.stock_split import parts_of
from neurosar.runs.results import Trace
from neurosar.runs.timeline import Ragged, Timeline


def padding_counts(network: Network, traffic: Traffic) -> np.ndarray:
    """The cores' counts in one step of padding: all neurons are active, and two helpers fire."""
    groups = traffic.all_active()
    for node in network.populations:
        if role_of(node) in ("bias", "padding"):
            groups = groups + np.bincount(traffic.senders[node.name], minlength=len(groups))
            if node.name in traffic.zeros:
                groups = groups + traffic.zeros[node.name] @ np.ones(node.size, np.int64)
    return traffic.matrix @ groups


def needed_for(network: Network, names: Iterable[str]) -> frozenset[str]:
    """What must be recorded, so that `as_modelled` can give these layers."""
    parts = [part for name in names if name in network.by_name for part in parts_of(network, name)]
    twins = [part + ABOVE for part in parts if role_of(network[part]) == "at once"]
    return frozenset([*names, *parts, *twins])


def as_modelled(
    network: Network, traces: Mapping[str, Trace], timeline: Timeline
) -> dict[str, Trace]:
    """Recordings with the current and the voltage of the model's neurons."""

    def late(signal: np.ndarray, steps: int) -> np.ndarray:
        for _ in range(steps):
            signal = np.roll(signal, 1, 0)
            signal[timeline.starts if isinstance(timeline, Ragged) else 0] = 0
        return signal

    found = dict(traces)
    for node in network.populations:
        if node.name in traces and role_of(node) in MEMBRANES:
            found[node.name] = _of_neurons(network, cast(IntegerLIF, node), traces, late)
    for name in traces.keys() & network.by_name.keys():
        if len(parts := parts_of(network, name)) > 1:
            u, v = (_joined(network[name], [getattr(found[x], s) for x in parts]) for s in "uv")
            found[name] = Trace(traces[name].spikes, u, v)
    return found


def _joined(route: n.Node, parts: list[np.ndarray]) -> np.ndarray:
    joined = evaluate(route, [each.reshape(-1, *each.shape[2:]) for each in parts])
    return joined.reshape(*parts[0].shape[:2], *route.shape)


def _of_neurons(
    network: Network,
    node: IntegerLIF,
    traces: Mapping[str, Trace],
    late: Callable[[np.ndarray, int], np.ndarray],
) -> Trace:
    name, trace = node.name, traces[node.name]
    membrane = cast(np.ndarray, trace.u)
    before = late(membrane, 1).astype(np.int64)
    arriving = membrane - np.sign(before) * (np.abs(before) * node.alpha >> n.DECAY_BITS)
    for each in synapses_of(network, node):
        source, weight = network[each.sources[0]], each.weight.astype(np.int64) << n.INPUT_SHIFT
        if role_of(source) == "bias":
            arriving -= weight.reshape(node.shape)
        elif isinstance(source, n.Delay) and is_reset(each, node):
            spikes = late(traces[source.sources[0]].signal, int(source.steps))
            arriving -= spikes * weight.reshape(-1, *[1] * (len(node.shape) - 1))
    if node.role == "at once":
        threshold = (node.threshold - node.bias).astype(np.int32) << n.INPUT_SHIFT
        above = late(traces[name + ABOVE].signal, 1)
        membrane = membrane + threshold * above - threshold * trace.signal
    return Trace(trace.spikes, arriving.astype(membrane.dtype), membrane)
