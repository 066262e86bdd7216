"""Reading a NIR graph into a float network."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neurosar.errors import BadFileError, NeurosarError
from neurosar.importers.nir_description import (
    Description,
    Settings,
    describe,
    settings_in_file,
    settings_of,
)
from neurosar.importers.nir_loops import feedback_edges
from neurosar.importers.nir_nodes import RANKS, Translator
from neurosar.importers.nir_restoring import AS_WRITTEN, restore
from neurosar.importers.nir_subtraction import join_circuits
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.readout import Readout
from neurosar.network.readout_choice import with_readout
from neurosar.network.walks import depth_first, in_order
from neurosar.support import hdf5

if TYPE_CHECKING:
    import nir


def read_nir(
    source: "Path | nir.NIRGraph",
    dt: float | None,
    spiking_input: bool = True,
    output: str | None = None,
    reset: str | None = None,
    exporter: str | None = None,
    neuron: Mapping[str, Any] | None = None,
) -> Network:
    """Read a graph as a network in steps of `dt`. `output` chooses among its Output nodes."""

    def network(settings: Settings) -> Network:
        graph, metadata = describe(settings), settings.get("metadata", {})
        step, notes = restore(graph, metadata, dt, exporter, reset, neuron or {})
        if str(exporter or reset).lower() != AS_WRITTEN:
            join_circuits(graph, step)
        return _network(graph, metadata, step, spiking_input, output, notes)

    if not isinstance(source, Path):
        return network(settings_of(source))
    with hdf5.reading(source, "a NIR file") as file:
        return network(settings_in_file(file))


def _network(
    graph: Description,
    metadata: Settings,
    dt: float,
    spiking_input: bool,
    output: str | None,
    notes: list[str],
) -> Network:
    inputs = graph.of_type("Input")
    order = depth_first(graph.edges, inputs)
    if stranded := graph.nodes.keys() - set(order):
        raise BadFileError(f"No Input node reaches '{min(stranded)}'. Connect it or remove it.")
    output = _chosen_output(graph, output)
    translator = Translator(graph, dt)
    late = feedback_edges(graph, order, translator.delaying())
    for name in inputs:
        takes_values = (graph.nodes[name].get("metadata") or {}).get("takes") == "values"
        translator.add_input(name, _input_rank(graph, name), spiking_input and not takes_values)
    for name in order:
        if name not in inputs:
            translator.translate(name, late)
    nodes = translator.nodes
    if isinstance(end := nodes[output], n.Combine) and len(end.sources) == 1:
        output = end.sources[0]

    notes = [*notes, *translator.notes]
    if late:
        edges = ", ".join(f"'{source}' to '{target}'" for source, target in sorted(late))
        notes.append(f"Feedback takes one step, on the way from {edges}.")
    if len(inputs) > 1:
        notes.append(f"The inputs are taken in this order: {', '.join(inputs)}.")
    network = Network(
        nodes=in_order(list(nodes.values()), output),
        output=output,
        steps=int(metadata.get("steps", 0)) or None if "readout" in metadata else None,
        readout=Readout("last" if metadata.get("readout") == "last" else "sum"),
        notes=tuple(notes),
    )
    return with_readout(network, metadata.get("answers") if "readout" in metadata else None)


def _chosen_output(graph: Description, wanted: str | None) -> str:
    outputs = graph.of_type("Output")
    if wanted is None and len(outputs) == 1:
        return outputs[0]
    if wanted is None or wanted not in outputs:
        raise NeurosarError(
            f"A network has one output, and the graph's Output nodes are {outputs}. Keep one, or "
            "name one as output."
        )
    return wanted


def _input_rank(graph: Description, name: str) -> int:
    """Count an input's axes without the batch, as the first layer that needs a rank has them."""
    kinds = (graph.nodes[each]["type"] for each in depth_first(graph.edges, [name]))
    return next((RANKS[kind] for kind in kinds if kind in RANKS), 1)
