"""A tiny run whose spikes are known, which shows that a Python can run Lava."""

import tempfile
from pathlib import Path

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.lava.chain import Chain
from neurosar.lava.graph import Graph
from neurosar.lava.host import Readout
from neurosar.lava.job import LavaJob
from neurosar.lava.supervisor import supervise
from neurosar.lava.tape import Reel
from neurosar.network.graph import Network
from neurosar.network.lif import IntegerLIF
from neurosar.network.nodes import DECAY_ONE, Dense, Input

# A neuron without a leak gains 2 and 4 from its inputs, and fires above 5.
_INPUT = np.array([[1, 0], [1, 0], [1, 0], [0, 1], [0, 0], [1, 1]])
_SPIKES = [0, 0, 1, 0, 0, 1]


def try_lava(python: Path) -> None:
    """Raise unless this Python gives the right spikes, through netx and without it."""
    nodes = (
        Input(name="input", shape=(2,)),
        Dense(name="weights", shape=(1,), sources=("input",), weight=np.array([[2, 4]], np.int16)),
        IntegerLIF(
            name="neuron",
            shape=(1,),
            sources=("weights",),
            beta=np.array(DECAY_ONE),
            threshold=np.array(5),
        ),
    )
    network = Network(nodes=nodes, output="neuron")
    for circuit in (Chain(network), Graph(network)):
        with tempfile.TemporaryFile() as file:
            job = LavaJob(circuit, 1, len(_INPUT), frozenset(), Reel(file.fileno()), None)
            job.input.write(0, _INPUT)
            supervise(job, lambda _: None, python)
            spikes = Readout(job, 0, 1).signals["neuron"].ravel().tolist()
        if spikes != _SPIKES:
            raise NeurosarError(f"Lava gave the spikes {spikes} in place of {_SPIKES}.")
