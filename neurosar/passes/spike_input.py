"""Turning real-valued input into spikes on the host. This changes what the network computes.

Each value becomes several inputs with evenly spaced thresholds, which all have its synapses. The
number of them that fire gives the value, rounded and held within the range of the data.
"""

from dataclasses import replace

import numpy as np

from neurosar.network import nodes as n
from neurosar.network.drafting import Draft
from neurosar.network.evaluate import weighted_sum
from neurosar.network.graph import Network
from neurosar.network.host_nodes import Function, Noise
from neurosar.network.layers import fan_out, synapses_of
from neurosar.network.sequences import sequences
from neurosar.network.shapes import channel_shaped, compact
from neurosar.network.walks import free_name, upstream
from neurosar.passes.split_fan_in import LEVELS
from neurosar.targets import Hardware

_FEW_LEVELS = 8
"""With fewer, the thresholds move at random in each step, so that the mean is right."""


def spike_input(
    network: Network, hardware: Hardware, seen: dict[str, np.ndarray]
) -> tuple[Network, dict[str, int]]:
    """The folded network, and for each signal that became spikes, its number of thresholds.

    `seen` has typical input [steps, samples, *shape].
    """
    readers = [
        (layer, each)
        for layer in network.populations
        for each in synapses_of(network, layer)
        if each.sources[0] in network.graded_inputs
    ]
    if not readers:
        return network, {}
    sources = dict.fromkeys(each.sources[0] for _, each in readers)
    early = upstream(network.by_name, sources)
    nodes, front = dict(network.by_name), {x.name: x for x in network.front or network.inputs}
    front |= {x.name: x for x in network.nodes if x.name in early and x.name not in front}
    values = sequences(network.by_name, seen, sources, max(map(len, seen.values())))
    axons = hardware.cores.input_axons.value if hardware.cores else np.inf
    fan_in = max(sum(x.weight[0].size for y, x in readers if y is layer) for layer, _ in readers)
    levels = int(np.clip(0.5 * axons / fan_in, 1, LEVELS))
    # Sources whose synapses share their weights go on sharing them, and so need one range.
    ranges = {}
    for name in sources:
        shared = {id(x.weight) for _, x in readers if x.sources[0] == name}
        alike = [values[x.sources[0]] for _, x in readers if id(x.weight) in shared]
        rows = np.hstack([np.moveaxis(x, 2, 0).reshape(x.shape[2], -1) for x in alike])
        ranges[name] = rows.min(1), np.ptp(rows, axis=1) / levels
    senders = {name: _encoder(nodes, front, name, *ranges[name], levels) for name in sources}
    weights: dict[bytes, np.ndarray] = {}
    for layer, each in readers:
        source, (lowest, step) = network[each.sources[0]], ranges[each.sources[0]]
        floor = np.broadcast_to(channel_shaped(lowest, source.shape), (1, *source.shape))
        nodes[layer.name] = nodes[layer.name].with_constant_input(weighted_sum(each, floor)[0])  # type: ignore[attr-defined]
        reach = fan_out(each, source.shape) if each.reach is None else each.reach
        weight = _for_each_level(each, step, levels)
        nodes[each.name] = replace(
            each,
            sources=(senders[source.name],),
            weight=weights.setdefault(weight.tobytes() + bytes(weight.ndim), weight),
            reach=compact(np.broadcast_to(reach, source.shape).repeat(levels, 0)),
        )
    needed = upstream(nodes, [network.output, *(layer.name for layer in network.populations)])
    kept = [node for node in nodes.values() if node.name in needed]
    return network.with_nodes(kept, front=tuple(front.values())), dict.fromkeys(sources, levels)


def _encoder(
    nodes: dict[str, n.Node],
    front: dict[str, n.Node],
    name: str,
    lowest: np.ndarray,
    step: np.ndarray,
    levels: int,
) -> str:
    """Add the host's nodes that compare a signal with its thresholds, and the input behind them."""

    def added(kind: type[n.Node], ending: str, **settings: object) -> str:
        free = free_name(f"{name}/{ending}", nodes.keys() | front.keys())
        front[free] = kind(name=free, shape=index.shape, **settings)  # type: ignore[arg-type]
        return free

    index = np.arange(nodes[name].size).reshape(nodes[name].shape).repeat(levels, 0)
    sources = [added(n.Route, "copies", sources=(name,), index=index)]
    is_dithered = levels < _FEW_LEVELS
    draft = Draft(("x", "noise")[: 1 + is_dithered], ())

    def number(each: np.ndarray) -> str:
        return draft.number(channel_shaped(each.ravel(), index.shape).astype(np.float32)[None])

    rungs = number(lowest[:, None] + step[:, None] * (np.arange(levels) + 0.5 * (not is_dithered)))
    if is_dithered:
        stream = 1 + max((x.stream for x in front.values() if isinstance(x, Noise)), default=-1)
        sources.append(added(Noise, "noise", stream=stream))
        rungs = draft.emit("add", rungs, draft.emit("mul", "noise", number(step.repeat(levels))))
    program = draft.program(draft.emit("gt", "x", rungs), {}, {})
    sender = added(Function, "spikes", sources=tuple(sources), program=program)
    nodes[sender] = n.Input(name=sender, shape=index.shape)
    return sender


def _for_each_level(synapses: n.Synapses, step: np.ndarray, levels: int) -> np.ndarray:
    groups, shape = getattr(synapses, "groups", 1), synapses.weight.shape
    weight = synapses.weight.reshape(groups, shape[0] // groups, len(step) // groups, -1)
    weight = (weight * step.reshape(groups, 1, -1, 1)).repeat(levels, 2).astype(np.float32)
    weight = weight.reshape(shape[0], -1, *shape[2:])
    weight.flags.writeable = False
    return weight
