"""A graph's stock processes as plain data: for each, its class and its arguments."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from neurosar.lava.graph import Custom, Graph, Weights
from neurosar.lava.order import to_port
from neurosar.lava.weights import Entries
from neurosar.lava.wiring import LavaStage, Link
from neurosar.network.lif import IntegerLIF
from neurosar.network.nodes import DECAY_ONE, INPUT_SHIFT, STATE_LIMIT, Conv
from neurosar.network.walks import free_name

Part = dict[str, Any]
"""The name of a class under "process", and the arguments of that class."""


def stock_parts(graph: Graph, steps: int) -> tuple[dict[str, Part], list[tuple[str | None, str]]]:
    """The parts of a graph from `stock_graph` by name, and each (sender, receiver) among them.

    Neurons have their layer's name, and the input port is the sender None.
    """
    names = {stage: stage.members[0].name for stage in graph.wiring.layers}
    parts = {name: neuron_part(graph, stage, steps) for stage, name in names.items()}
    connections = []
    for link, held in graph.synapses.items():
        assert not isinstance(held, Custom)
        name = free_name(link.synapses.name, parts)
        parts[name] = synapse_part(link, held, graph.lag(link))
        connections += [(names.get(link.source), name), (name, names[link.target])]
    return parts, connections


def neuron_part(graph: Graph, stage: LavaStage, steps: int) -> Part:
    (node,), shape, interval = stage.neurons, stage.shape[::-1], graph.interval(steps)
    assert isinstance(node, IntegerLIF)
    part = {
        "process": "LIFReset",
        "name": node.name,
        "shape": shape,
        "du": DECAY_ONE - 1 - int(node.alpha.flat[0]),
        "dv": DECAY_ONE - int(node.beta.flat[0]),
        "vth": int(node.threshold.flat[0]),
        "bias_mant": to_port(stage.parameter("bias"), shape),
        "bias_exp": INPUT_SHIFT,
        "reset_interval": interval,
        "reset_offset": (graph.latency[stage] + 1) % interval,  # Lava counts steps from 1
    }
    if node.role == "end":  # it counts the steps, and fires in the sample's last
        part |= {"bias_mant": np.ones(shape, np.int32), "vth": steps - 1}
    elif graph.starts_low(stage):
        part |= {"u": 1 - STATE_LIMIT, "v": 1 - STATE_LIMIT}
    return part


def synapse_part(link: Link, held: Conv | Weights, lag: int) -> Part:
    part: Part = {"name": link.synapses.name, "num_message_bits": link.source.message_bits}
    if isinstance(held, Conv):
        return part | {
            "process": "Conv",
            "weight": held.weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1),
            "input_shape": link.source.shape[::-1],
            "groups": held.groups,
            **{key: getattr(held, key)[::-1] for key in ("stride", "padding", "dilation")},
        }
    # A stock synapse takes one step by itself, and its delays come on top.
    by_row, by_column = link.output_delays + lag - 1, link.share.delays
    part["weight_exp"] = held.exponent
    if isinstance(held.mantissas, Entries):
        where = held.mantissas.rows, held.mantissas.columns
        shape = link.target.size, link.source.size
        part |= {"process": "Sparse", "weights": csr_matrix((held.mantissas.values, where), shape)}
    else:
        part |= {"process": "Dense", "weights": held.mantissas}
    if lag + link.longest_delay == 1:
        return part
    if isinstance(held.mantissas, Entries):
        delays = csr_matrix((by_row[where[0]] + by_column[where[1]], where), shape)
    else:
        delays = np.where(held.mantissas, by_row[:, None] + by_column, 0)
    return part | {"process": f"Delay{part['process']}", "delays": delays}
