"""The figures of a spiking network. Every count, energy and time is the mean of one inference."""

import math
from dataclasses import dataclass
from typing import Literal

from neurosar.costs.energy import Item, LayerEnergy
from neurosar.network.host_work import HostWork
from neurosar.network.program_size import ProgramSize
from neurosar.reporting.early_stop import EarlyStop
from neurosar.reporting.figures import Figures
from neurosar.reporting.mesh import MeshLoad
from neurosar.reporting.spreads import AfterSteps, OverChips, Spread
from neurosar.runs.layer_counts import LayerCounts
from neurosar.runs.per_step import StepSpread
from neurosar.runs.steps import timeline_of
from neurosar.runs.timeline import Ragged


@dataclass(frozen=True)
class LayerActivity:
    """The counts of one layer in a mean inference."""

    name: str
    kind: str
    neurons: int
    spikes: float
    firing_rate: float
    """The spikes of a neuron in a step."""
    synaptic_ops: float
    synaptic_events: float
    neuron_updates: float
    overflows: int | None
    """These are counted over the whole run."""
    program: ProgramSize | None = None

    @classmethod
    def of(cls, name: str, layer: LayerCounts) -> "LayerActivity":
        timeline = timeline_of(layer.spikes)
        samples = timeline.samples
        steps = timeline.mean_length if isinstance(timeline, Ragged) else timeline.longest
        spikes = float(layer.spikes.sum() / samples)
        return cls(
            name,
            layer.kind,
            layer.neurons,
            spikes,
            spikes / (steps * math.prod(layer.shape)),
            float(layer.synaptic_ops.sum() / samples),
            float(layer.synaptic_events.sum() / samples),
            layer.neurons * steps,
            None if layer.overflows is None else int(layer.overflows.sum()),
            layer.program,
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class SpikingFigures(Figures):
    """The members of a `Report`, which says what each means."""

    kind: Literal["spiking"] = "spiking"
    backend: str
    steps: float
    length_range: tuple[int, int] | None = None
    spikes_per_step: StepSpread
    energy_per_step: StepSpread | None = None
    time_per_step: StepSpread | None = None
    cores: int | None = None
    chips: int | None = None
    mapping: str = ""
    pipeline_depth: int | None = None

    mismatch: OverChips | None
    shown_chip: str | None
    has_own_readout: bool = False
    ties: float | None = None
    against_steps: tuple[AfterSteps, ...]
    early_stop: tuple[EarlyStop, ...]

    layers: tuple[LayerActivity, ...]
    host: HostWork | None = None
    paper_energy: Item
    conventional_energy: Item
    layer_energy: tuple[LayerEnergy, ...] = ()
    energy_spread: Spread | None = None
    mesh: MeshLoad | None = None
    raster: dict[str, list[str]]

    @property
    def headline_accuracy(self) -> float | None:
        """The accuracy on the hardware. With mismatch it is the mean over the chips."""
        over = self.mismatch if self.accuracy else None
        chips = over and (over.accuracy or over.metrics.get("accuracy"))
        return chips.mean if chips else super().headline_accuracy

    @property
    def headline(self) -> tuple[str, float] | None:
        """The leading metric's name and value. With mismatch it is the mean over the chips."""
        found = super().headline
        if found and self.mismatch and found[0] in self.mismatch.metrics:
            return found[0], self.mismatch.metrics[found[0]].mean
        return found
