"""A subtractive reset, which NIR has no word for, built from the nodes that it has.

The exporter writes these circuits. The importer takes one for a single layer again only if it is
still exactly what the exporter would write, since sums in another order could move a spike.
"""

from typing import NamedTuple

import numpy as np

from neurosar.importers.nir_description import Description, Edge, Settings
from neurosar.importers.nir_neurons import Firing

_LARGEST_MATRIX = 2048
"""Up to so many neurons, a loop is a Linear node, which more tools read than Scale."""


class Circuit(NamedTuple):
    nodes: dict[str, Settings]
    edges: list[Edge]
    entry: str
    """The node that takes the input. The spikes leave from the one that has the layer's name."""


def voltage_of(name: str) -> str:
    return f"{name}:voltage"


def subtracting(name: str, layer: Settings, dt: float) -> Circuit:
    """`layer` is an IF, LIF or CubaLIF node, with the entries `is_late` and `gives_voltage`."""
    nodes: dict[str, Settings] = {}
    edges: list[Edge] = []
    threshold = layer["v_threshold"]
    ones = np.ones(threshold.shape)
    taken = np.where(np.isfinite(threshold), threshold, 0)

    def add(part: str, kind: str, *sources: str, **fields: object) -> str:
        full = f"{name}:{part}" if part else name
        nodes[full] = {"type": kind, **fields}
        edges.extend((source, full) for source in sources)
        return full

    def scaled(part: str, source: str, gain: np.ndarray) -> str:
        if gain.ndim == 1 and gain.size <= _LARGEST_MATRIX:
            return add(part, "Linear", source, weight=np.diag(gain).astype(np.float32))
        return add(part, "Scale", source, scale=gain)

    def late(part: str, source: str, gain: np.ndarray) -> str:
        return scaled(part, add(f"before_{part}", "Delay", source, delay=dt * ones), gain)

    inputs, tau = [], layer.get("tau", layer.get("tau_mem"))
    if layer["type"] == "CubaLIF":
        inputs = [add("current", "LI", tau=layer["tau_syn"], r=layer["w_in"], v_leak=0 * ones)]
    has_bias = tau is not None and layer["v_leak"].any()
    if tau is not None and layer["is_late"] and not (has_bias or layer["gives_voltage"]):
        # The current is the membrane, and the voltage, which forgets at once, only compares.
        fields = {"tau_syn": tau, "w_in": layer["r"], "tau_mem": dt * ones, "r": ones}
        inputs.append(scaled("reset", name, -taken))
        membrane = add("", "CubaLIF", *inputs, **fields, v_leak=0 * ones, v_threshold=threshold)
    else:
        kept = ones if tau is None or layer["is_late"] else 1 - dt / tau
        inputs.append(late("reset", name, -taken * kept))
        leak = {} if tau is None else {"tau": tau, "v_leak": layer["v_leak"]}
        membrane = add("membrane", "LI" if leak else "I", *inputs, r=layer["r"], **leak)
        tested, voltage = [membrane], [membrane]
        if not layer["is_late"]:  # snnTorch then tests what is left against the threshold again
            voltage.append(scaled("spent", name, -taken))
            above = add("above", "Threshold", *voltage, threshold=threshold)
            tested.append(late("again", above, -taken))
        add("", "Threshold", *tested, threshold=threshold)
        if layer["gives_voltage"]:
            add("voltage", "Scale", *voltage, scale=ones)
    return Circuit(nodes, edges, f"{name}:current" if layer["type"] == "CubaLIF" else membrane)


def join_circuits(graph: Description, dt: float) -> None:
    """Put a layer with a subtractive reset in place of each circuit that still stands for one."""
    for name, node in list(graph.nodes.items()):
        if not isinstance(layer := (node.get("metadata") or {}).get("subtracts"), dict):
            continue
        circuit = subtracting(name, layer, dt)
        if not _stands_in(graph, circuit, name):
            continue
        outer = [edge for edge in graph.edges if edge not in circuit.edges]
        graph.edges = [(start, name if end == circuit.entry else end) for start, end in outer]
        for part in circuit.nodes.keys() - {name}:
            del graph.nodes[part]
        firing = Firing("subtract", "late" if layer["is_late"] else "twice")
        graph.nodes[name] = layer | {"firing": firing}
        if layer["gives_voltage"]:
            graph.nodes[voltage_of(name)] = {"type": "Membrane"}
            graph.edges.append((name, voltage_of(name)))


def _stands_in(graph: Description, circuit: Circuit, name: str) -> bool:
    """Whether the graph has these nodes and edges, and uses them only through their ends."""
    for part, fields in circuit.nodes.items():
        found = graph.nodes.get(part, {})
        if np.any(found.get("v_reset")) or not all(
            np.array_equal(found.get(key, ()), value) for key, value in fields.items()
        ):
            return False
    outer = set(graph.edges) - set(circuit.edges)
    return set(circuit.edges) <= set(graph.edges) and not any(
        start in circuit.nodes.keys() - {name, voltage_of(name)}
        or end in circuit.nodes.keys() - {circuit.entry}
        for start, end in outer
    )
