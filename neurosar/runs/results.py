"""What a back end returns for some consecutive samples."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Trace:
    """The recording of one layer. Each array is [steps, samples, *shape].

    `u` and `v` are the state at the end of each step: integers as Lava holds them in a network
    for a chip, and floats as snnTorch returns them otherwise. Only neurons have them. For a
    model other than LIF, `u` is the summed input.
    """

    spikes: np.ndarray | None = None
    u: np.ndarray | None = None
    v: np.ndarray | None = None
    values: np.ndarray | None = None
    """What the layer sent, if that is real values and not spikes."""

    @property
    def signal(self) -> np.ndarray:
        """What the layer sends on: its spikes, or its values."""
        found = self.values if self.spikes is None else self.spikes
        assert found is not None
        return found


@dataclass(frozen=True)
class Results:
    output: np.ndarray
    """The network's output [steps, samples, *shape], with the pipeline's latency removed."""
    tallies: np.ndarray
    """The counts of each layer: [layers, TALLIES, steps, samples]."""
    overflows: np.ndarray | None
    """The updates in which an integer left its range: [layers, samples]. None if not observed."""
    traces: dict[str, Trace]
    cores: np.ndarray | None
    """The counts [rows, samples, steps] that `Traffic.matrix` gives, or None without a mapping."""
    inputs: list[np.ndarray]
    """Each input as it is hashed."""
    raster: np.ndarray | None
    """The spikes [steps, neurons] of `raster_picks`, in the first sample of the first batch."""
    writes: np.ndarray | None = None
    """The biases that the host writes: [steps, samples]. Back ends leave it out."""
