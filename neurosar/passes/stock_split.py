"""Cutting a layer whose channels differ in decay or threshold, as a process has one of each."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.layers import fan_out
from neurosar.network.lif import IntegerLIF
from neurosar.network.shapes import compact
from neurosar.network.windows import regroup
from neurosar.passes.stock_forms import kinds_of

PART = "/part"
"""The parts of a layer are named after it, with this and a number. A Route takes its own name."""


def split_layers(network: Network) -> Network:
    """The same function, from layers of which each has one threshold and one pair of decays."""
    nodes, output, whole = dict(network.by_name), network.output, []
    for layer in network.populations:
        assert isinstance(layer, IntegerLIF)
        if (kinds := kinds_of(layer)).any():
            nodes |= {node.name: node for node in _split(network, layer, kinds)}
            whole.append(layer.name)
    if output in whole:  # one process must send all of it
        shape, sources, output = nodes[output].shape, (output,), f"{output}/gathered"
        nodes[output] = n.Combine(name=output, shape=shape, sources=sources, operation="max")
    return network.with_nodes(nodes.values(), output=output) if whole else network


def parts_of(network: Network, name: str) -> tuple[str, ...]:
    """The layers that a layer of the model was cut into, or itself."""
    node = network[name]
    was_split = isinstance(node, n.Route) and node.sources[0].startswith(name + PART)
    return node.sources if was_split else (name,)


def _split(network: Network, layer: IntegerLIF, kinds: np.ndarray) -> Iterator[n.Node]:
    groups = [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]
    suffixes = [f"{PART}{number}" for number in range(1, len(groups) + 1)]
    elements = np.arange(layer.size).reshape(layer.shape)
    index = np.argsort(elements[np.concatenate(groups)].ravel()).reshape(layer.shape)
    readers = [x for x in network.nodes if isinstance(x, n.Membrane) and layer.name in x.sources]
    for channels, suffix in zip(groups, suffixes, strict=True):
        shape, name = elements[channels].shape, layer.name + suffix
        sources = [f"{name}/input{number}" for number in range(len(layer.sources))]
        for source, new in zip(layer.sources, sources, strict=True):
            yield from _channels(network, network[source], channels, new)
        settings = {key: _cut(each, layer, channels) for key, each in layer.parameters.items()}
        yield layer.changed(name=name, shape=shape, sources=tuple(sources), **settings)
        for each in readers:
            yield replace(each, name=each.name + suffix, shape=shape, sources=(name,))
    for node in (layer, *readers):
        parts = tuple(node.name + suffix for suffix in suffixes)
        yield n.Route(name=node.name, shape=layer.shape, sources=parts, index=index)


def _cut(values: np.ndarray, node: n.Node, channels: np.ndarray) -> np.ndarray:
    return compact(np.broadcast_to(values, node.shape)[channels])


def _channels(network: Network, node: n.Node, channels: np.ndarray, name: str) -> Iterator[n.Node]:
    """Nodes that end in one of this name, which gives some channels of a layer's source."""
    index = np.arange(node.size).reshape(node.shape)[channels]
    if node.name in network.senders:
        yield n.Route(name=name, shape=index.shape, sources=(node.name,), index=index)
    elif isinstance(node, n.Delay):
        yield from _channels(network, network[node.sources[0]], channels, sums := f"{name}/sums")
        steps = _cut(node.steps, node, channels)
        yield n.Delay(name=name, shape=index.shape, sources=(sums,), steps=steps)
    else:
        assert isinstance(node, n.Synapses)
        yield _rows(network, node, channels, index, name)


def _rows(
    network: Network, node: n.Synapses, channels: np.ndarray, index: np.ndarray, name: str
) -> n.Synapses:
    # The first part answers for all of the model's synapses, where their count is not plain.
    reach = None if node.reach is None else node.reach * (channels[0] == 0)
    part = replace(node, name=name, shape=index.shape, reach=reach)
    if not isinstance(part, n.Conv):
        return replace(part, weight=node.weight[index.ravel()])
    if part.groups == 1:
        return replace(part, weight=node.weight[channels])
    if reach is None:
        reach = fan_out(node, network[node.sources[0]].shape) * (channels[0] == 0)
    weight = regroup(node.weight, part.groups)[channels]
    return replace(part, weight=weight, groups=1, is_sparse=True, reach=reach)
