"""An integer network as the float network that has its weights."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.lif import LIF, IntegerLIF
from neurosar.passes.fold import fold
from neurosar.passes.stock_undo import without_stock_parts


def dequantise(network: Network) -> Network:
    """Return the float network, in the units of the user's model. It never rounds or overflows."""
    network = without_stock_parts(network) if network.stock else network
    scaled = {node.name: f"{node.name}/scaled" for node in network.inputs if not node.spiking}
    nodes = [
        each
        for node in network.nodes
        for each in _as_floats(replace(node, sources=tuple(scaled.get(s, s) for s in node.sources)))
    ]
    return fold(network.with_nodes(nodes, hardware=None))


def _as_floats(node: n.Node) -> Iterator[n.Node]:
    name, shape = node.name, node.shape
    match node:
        case n.Input(spiking=False):
            yield n.Input(name=name, shape=shape, spiking=False)
            gain, offset = np.array(node.gain), np.array(node.offset)
            yield n.Scale(
                name=f"{name}/scaled", shape=shape, sources=(name,), gain=gain, offset=offset
            )
        case n.Synapses():
            yield replace(node, weight=node.weight / 2.0**node.shift, shift=0)
        case IntegerLIF():
            unit = (1 << n.INPUT_SHIFT) / node.scale.astype(np.float64)
            yield n.Combine(name=f"{name}/sum", shape=shape, sources=node.sources, operation="add")
            yield n.Scale(name=f"{name}/unit", shape=shape, sources=(f"{name}/sum",), gain=unit)
            # Whole voltages often equal the threshold, and rounding must not make those fire.
            threshold = (node.threshold + 0.5 / (1 << n.INPUT_SHIFT)) * unit
            yield LIF(
                name=name,
                shape=shape,
                sources=(f"{name}/unit",),
                alpha=node.alpha / n.DECAY_ONE,
                beta=node.beta / n.DECAY_ONE,
                threshold=np.where(node.threshold < n.LARGEST_THRESHOLD, threshold, np.inf),
                bias=node.bias * unit,
                current_bias=node.current_bias * unit,
                reset=node.reset,
                reset_delay=node.reset_delay,
            )
        case _:
            yield node
