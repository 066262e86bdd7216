"""Writing a network as a NIR file."""

from pathlib import Path

import nir

from neurosar.exporters.dequantise import dequantise
from neurosar.exporters.nir_wiring import NirWiring
from neurosar.network.graph import Network
from neurosar.network.host_work import require_no_host_part
from neurosar.network.lif import only_lif
from neurosar.network.validate import check_dt
from neurosar.support import hdf5


def write_nir(network: Network, path: Path, dt: float | None) -> list[str]:
    """Write the file, and return what its user must be told."""
    only_lif(network.populations, "NIR")
    require_no_host_part(network, "NIR", "network.save keeps all of it.")
    check_dt(dt)
    assert dt is not None
    wiring = NirWiring(dequantise(network) if network.is_integer else network, dt)
    for node in network.inputs:
        if not node.spiking and node.name in wiring.signals:
            wiring.nodes[wiring.signals[node.name][0]].metadata = {"takes": "values"}
    metadata: dict[str, object] = {"dt": dt, "readout": network.readout.usual}
    metadata["steps"] = network.steps or 0
    if network.readout.words and not network.readout.is_function:
        metadata["answers"] = network.readout.words
    graph = nir.NIRGraph(wiring.nodes, wiring.edges, metadata)
    hdf5.save(path, lambda raw: nir.write(raw, graph))

    notes = [f"Step the file by forward Euler with dt = {dt:g} to get this network's dynamics."]
    if network.is_integer:
        notes.append(
            "The file holds the quantised weights as floats. NIR has no word for integer rounding "
            "and overflow, so some spikes will differ. A .net file keeps both."
        )
    if (inputs := list(graph.inputs)) != sorted(inputs):
        notes.append(f"A NIR file lists its inputs by name: {', '.join(sorted(inputs))}.")
    return [*notes, *wiring.notes]
