"""The events that cross the port between a chip and its host."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurosar.network.graph import Network, once_per_network
from neurosar.network.port import held_inputs
from neurosar.support.tensors import as_typed


@dataclass(frozen=True, eq=False)
class PortCounts:
    """Counts are int64 [(in, out), steps, samples]. An event crosses once, whatever it reaches."""

    spikes: np.ndarray
    values: np.ndarray
    """Real-valued inputs on the way in, and neurons' voltages on the way out."""


@once_per_network
def _biases(network: Network) -> dict[int, np.ndarray]:
    held = held_inputs(network)
    return {
        i: held[node.name].ravel() for i, node in enumerate(network.inputs) if node.name in held
    }


def bias_writes(
    network: Network, inputs: Sequence[np.ndarray], steps: int, last: dict[int, np.ndarray]
) -> np.ndarray | None:
    """Count the inputs that are written as biases: [steps, samples], or None if there are none.

    A bias keeps its value, so it is written in the first step and whenever it changes. `inputs` are
    a back end's `Results.inputs`. `last` holds the biases of the step before, and is updated.
    """
    if not (biases := _biases(network)):
        return None
    written = np.zeros((steps, 1), np.int64)
    for index, mask in biases.items():
        given = as_typed(inputs[index], None)[:, :, mask].swapaxes(0, 1)
        written = written + np.zeros(given.shape[1], np.int64)
        written[0] += (given[0] != last[index]).sum(1) if index in last else given.shape[2]
        written[1 : len(given)] += np.asarray((given[1:] != given[:-1]).sum(2))
        last[index] = given[-1]
    return written
