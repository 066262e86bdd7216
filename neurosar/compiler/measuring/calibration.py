"""The input on which a network is calibrated."""

from collections.abc import Sequence

import numpy as np

from neurosar.data.feed import Feed
from neurosar.data.windows import windows
from neurosar.network.graph import Network
from neurosar.network.inputs import probe

CALIBRATION_SAMPLES = 256
PROBE_SAMPLES = 32
_PROBE_STEPS = 100
"""The length of the random input, for a file that does not say how many steps it runs."""
_NEURON_UPDATES = 1 << 27
"""Large networks are calibrated on fewer samples, so that they make about this many updates."""
_FEWEST_STEPS = 16


def some_of(
    network: Network, data: Feed, updates: int, fewest: int, most: int, longest: int | None = None
) -> Feed:
    """Read as much of the data as makes about so many updates, in `fewest` to `most` samples."""
    size, steps = _size(network), data.steps
    if data.pick is None:
        return data.spread(int(np.clip(updates // (size * steps), fewest, most)))
    if not network.fixed_steps:
        steps = min(steps, longest or steps, max(_FEWEST_STEPS, updates // (size * fewest)))
    return windows(data, int(np.clip(updates // (size * steps), 2, most)), steps)


def _size(network: Network) -> int:
    return sum(node.size for node in (*network.inputs, *network.populations))


def calibration_input(
    network: Network, data: Feed | None, seen: Sequence[np.ndarray] = (), is_still: bool = False
) -> Feed:
    """The input to calibrate on: some of the data, or random input in the example's range."""
    if data is not None:
        return some_of(network, data, _NEURON_UPDATES, 8, CALIBRATION_SAMPLES)
    steps, arrays = network.steps or _PROBE_STEPS, []
    updates = _NEURON_UPDATES * PROBE_SAMPLES // CALIBRATION_SAMPLES
    samples = int(np.clip(updates // (steps * _size(network)), 8, PROBE_SAMPLES))
    for index, node in enumerate(network.inputs):
        example = seen[index] if seen and np.ptp(seen[index]) else np.array([0.0, 1.0])
        spread = None if node.spiking else (float(example.min()), float(example.max()))
        arrays.append(probe(node.shape, 1 if is_still else steps, samples, spread, 100 + index))
    return Feed.of(arrays, steps, origin="random input")
