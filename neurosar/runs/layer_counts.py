"""The events of each layer in a run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurosar.network.layers import LayerKind
from neurosar.network.nodes import Shape
from neurosar.network.program_size import ProgramSize
from neurosar.runs.steps import linear


@dataclass(frozen=True, eq=False, kw_only=True)
class LayerCounts:
    """The events of one layer. Counts are int64 [steps, samples].

    Attributes:
        kind: It is "input" for an input of the network, and "neurons" for the model's own neurons.
            It is "added" for neurons that pool or fuse spikes, or that split a fan-in. Weights with
            no neurons right behind them are "synapses", or "host" if they run off the chip, before
            the first neurons or behind the last.
    """

    kind: LayerKind
    shape: Shape
    neurons: int
    spikes: np.ndarray
    synaptic_ops: np.ndarray
    """The arriving spikes, each counted once for each synapse of the user's model that it
    reaches."""
    dense_events: np.ndarray
    conv_events: np.ndarray
    """Both count as `synaptic_ops` does, but in the compiled network: `dense_events` on synapses
    with their own weights, and `conv_events` on those that share a kernel."""
    overflows: np.ndarray | None
    """For each sample, the updates in which an integer left its range. Lava does not show them."""
    program: ProgramSize | None = None
    """The size of its neurons' program, if they have one."""

    @property
    def synaptic_events(self) -> np.ndarray:
        return linear(lambda _, dense, conv: dense + conv, self.dense_events, self.conv_events)

    @property
    def neuron_updates(self) -> np.ndarray:
        """Every neuron is updated in every step."""
        return self._in_each_step(self.neurons)

    @property
    def extra_instructions(self) -> np.ndarray:
        """The instructions by which those updates are longer than LIF's."""
        return self._in_each_step(
            self.program.extra_instructions * self.neurons if self.program else 0
        )

    def _in_each_step(self, count: int) -> np.ndarray:
        return linear(
            lambda steps, x: np.broadcast_to(np.int64(steps * count), x.shape), self.spikes
        )

    def to_content(self) -> dict[str, Any]:
        """What a file holds of it."""
        return vars(self) | {"program": self.program and vars(self.program)}

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "LayerCounts":
        """The counts that a file holds."""
        program = content.get("program") and ProgramSize(**content["program"])
        rebuilt: dict[str, Any] = {"shape": tuple(content["shape"]), "program": program}
        return cls(**content | rebuilt)
