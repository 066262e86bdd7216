"""From stock parts back to the neurons that they stand for, for formats that have their own way."""

from dataclasses import replace

import numpy as np

from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.lif import IntegerLIF
from neurosar.network.padding import MEMBRANES, TIMERS, added_bias, role_of, sender_of
from neurosar.network.shapes import compact
from neurosar.passes.stock import MEMBRANE, is_reset


def without_stock_parts(network: Network) -> Network:
    """The network with its own resets and biases again. Layers that were cut stay so."""
    nodes = dict(network.by_name)
    for node in network.nodes:
        if role_of(node) in ("above", "bias", *TIMERS):
            del nodes[node.name]
        elif isinstance(node, IntegerLIF):
            nodes[node.name] = _restored(network, node)
        elif isinstance(node, n.Membrane):
            layer = network.by_name.get(node.sources[0].removesuffix(MEMBRANE))
            if layer and role_of(layer) in MEMBRANES:
                nodes[node.name] = replace(node, sources=(layer.name,))
                nodes.pop(node.sources[0], None)
    return network.with_nodes(nodes.values(), stock=False, mapping=None)


def _restored(network: Network, layer: IntegerLIF) -> IntegerLIF:
    bias = added_bias(network, layer)
    added = {
        each.name
        for each in synapses_of(network, layer)
        if role_of(sender_of(network, each)) in ("bias", *TIMERS) or is_reset(each, layer)
    }
    sources = tuple(name for name in layer.sources if name not in added)
    layer = replace(layer, sources=sources, safe_current=None)
    if layer.role not in MEMBRANES:
        return replace(layer, current_bias=compact(bias))
    return replace(
        layer,
        alpha=n.zero(),
        beta=layer.alpha,
        threshold=np.asarray(layer.threshold - layer.bias),
        bias=compact(bias),
        reset="none" if layer.role == "none" else "subtract",
        reset_delay=layer.role == "subtract",
        role=None,
    )
