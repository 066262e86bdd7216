"""Intel's Lava as a back end, as a file format, and as a Process to use in your own graph.

Importing this package does not import Lava.
"""

import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from neurosar.lava.processes.network import LavaNetwork
    from neurosar.network.graph import Network

__all__ = ["to_lava"]


def to_lava(network: "Network", steps: int | None = None) -> "LavaNetwork":
    """Build a network as one Lava Process, to connect and run in a graph of your own.

    This sets multiprocessing's start method to fork, as Lava needs. If a DataLoader has run, call
    it before you import Lava. It warns if the Process is more than Lava's stock processes, and if
    the host has work to do before or behind it: it holds only the neurons and their synapses.

    Args:
        network: A network that was converted for a chip.
        steps: The steps of a sample. The default is the network's own number of steps.

    Returns:
        A `LavaNetwork`, with the ports `inp` and `out`.

    Raises:
        UnsupportedError: Lava cannot run the network, as when it is in floats.
        NeurosarError: This Python does not have Lava itself, or the steps are missing or wrong.

    Example:
        ```python
        process = neurosar.to_lava(neurosar.load("net.h5"), steps=8)
        print(process.inp.shape, process.out.shape, process.latency)
        ```
    """
    from neurosar.lava.install import import_lava, require_lava_here
    from neurosar.lava.stock import handed_over, lack_of_stock
    from neurosar.network.graph import require_network

    require_network(network, "to_lava")
    circuit = handed_over(network)
    require_lava_here()
    import_lava()
    steps = network.steps_to_run(steps)
    for note in filter(None, (lack_of_stock(circuit), circuit.output_note(circuit.output))):
        warnings.warn(note, stacklevel=2)
    if network.front:
        warnings.warn(
            f"The input port takes {circuit.wiring.input.label}, which the host must first compute "
            "from the model's input. `pack` does that.",
            stacklevel=2,
        )

    from neurosar.lava.assembly import assemble

    return assemble(circuit, steps)
