"""A finished simulation."""

from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.findings import Finding, findings_in, notes_to_store, stored_notes
from neurosar.network.coremap import CoreMap
from neurosar.network.host_work import HostWork
from neurosar.network.layers import LayerKind
from neurosar.network.readout import Readout
from neurosar.network.signature import Signature
from neurosar.runs.answers import task_findings
from neurosar.runs.cores import CoreCounts, Meters
from neurosar.runs.layer_counts import LayerCounts
from neurosar.runs.per_step import StepSpread
from neurosar.runs.port import PortCounts
from neurosar.runs.provenance import Provenance
from neurosar.runs.raster import Raster
from neurosar.runs.results import Trace
from neurosar.runs.steps import (
    Steps,
    as_loaded,
    as_stored,
    by_sample,
    each_sample,
    held,
    timeline_of,
)
from neurosar.runs.stopping import ClassLeads, Stopped
from neurosar.runs.timeline import Thinned, Timeline
from neurosar.support import container
from neurosar.targets import Hardware

VERSION = 5
"""Version 4 lacks lengths and tasks, 3 host work, 2 the signature and port, and 1 the cores."""

_ANSWERS = ("labels", "original_predictions", "chip_predictions", "original_scores", "kept_values")
"""The members that have samples and then steps, if each step has its own answer."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Run:
    """The outputs and the counts of events of one simulation. `neurosar.report` prices them.

    Attributes:
        output: The network's output, as [steps, samples, ...]. Of several, it is the first.
        other_outputs: The others in the same form, if `convert` was asked for several.
        layers: The counts of each layer, by its name, for each step and sample.
        traces: The spikes, currents and voltages of the layers that were recorded.
        readout: What the output means, and how it becomes `predictions`.
        labels: The labels or targets, if they were given, in the form of `predictions`. An ignored
            class is -1.
        original_predictions: The model's answers on the same input before conversion, or None if
            they were not computed.
        chip_predictions: The answers of the chips that were drawn with mismatch, as [chips,
            samples], or None if none were drawn.
        cores: The events on each core and link, or None if the network was not mapped.
        port: The counts of what crossed between chip and host. It is None without cores, and in
            files from 0.2.0.
        host: The `layers` that the host computes, and their `share` of the model's arithmetic. It
            is None if the host computes nothing, and in files from before it was recorded.
        hardware: The chip that the network was converted for, or None for the target "float".
        provenance: The versions, the seed and the hashes that it takes to repeat the run.

    Example:
        ```python
        run = neurosar.simulate(network, "test.npz")
        print((run.predictions == run.labels).mean(), run.spikes.mean())
        run.save("run.h5")
        ```
    """

    output: np.ndarray
    """The network's output as float32 [steps, samples, ...], with the pipeline's latency
    removed."""
    other_outputs: tuple[np.ndarray, ...] = ()
    layers: dict[str, LayerCounts]
    traces: dict[str, Trace] = field(default_factory=dict)
    readout: Readout = field(default_factory=Readout)
    labels: np.ndarray | None = None
    classes: tuple[str, ...] | None = None
    original_predictions: np.ndarray | None = None
    hardware: Hardware | None
    weight_bits: int | None = None
    backend: str
    data: str
    """Where the samples came from and how they were encoded."""
    synthetic: bool = False
    multiply_accumulates: int
    """The work of one dense pass through the same weights."""
    notes: tuple[str, ...] = ()
    cores: CoreCounts | None = None
    port: PortCounts | None = None
    chip: int | None = None
    """Which mismatched chip gave the output and the counts; None for the ideal one."""
    chip_predictions: np.ndarray | None = None
    fixed_steps: bool = False
    """Whether the output means nothing before the last step."""
    raster: Raster | None = None
    provenance: Provenance | None = None
    signature: Signature = field(default_factory=Signature)
    host: HostWork | None = None
    lengths: np.ndarray | None = None
    """The steps of each sample, if they differ. Outputs and counts are then `Steps`, which are
    used as arrays that are 0 behind a sample's end."""
    step_time: float | None = None
    """The seconds that a step stands for, if that is known."""
    interval: int | None = None
    """The steps that each inference takes on the chip, if it is reset only so often."""
    original_scores: np.ndarray | None = None
    """The `values` that `original_predictions` were made from, if those are classes."""
    kept_values: np.ndarray | None = None
    """The `values`, where they cannot be made again, as those of a function cannot."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "readout", Readout.from_content(self.readout))

    def __repr__(self) -> str:
        return (
            f"<Run of {self.samples} samples, {self.steps} steps, {self.target} on {self.backend}>"
        )

    @property
    def steps(self) -> int:
        """The number of steps of each sample, or of the longest if they have `lengths`."""
        return self.output.shape[0]

    @cached_property
    def timeline(self) -> Timeline:
        """Which steps its counts hold, and where."""
        return timeline_of(next((each.spikes for each in self.layers.values()), self.output))

    @property
    def holds_all_steps(self) -> bool:
        """False if it was so long that it has only totals, its last step and a sample of steps."""
        return not isinstance(self.timeline, Thinned)

    @property
    def samples(self) -> int:
        """The number of samples."""
        return self.output.shape[1]

    @property
    def target(self) -> str:
        """The name of the chip that the network was converted for, or "float"."""
        return self.hardware.name if self.hardware else "float"

    @property
    def result(self) -> Any:
        """What the model's forward returns for this input, in its own layout.

        The steps of a one-step model are stacked as [steps, samples, ...]. Several outputs come as
        a tuple, or as a dict if forward returns one. With `lengths`, a result that has steps is a
        list with each sample's own, and any other comes from each sample's own steps.
        """
        outputs = [self.output, *self.other_outputs]
        if self.lengths is None:
            return self.signature.results(outputs)
        return self.signature.results([each_sample(each, self.lengths) for each in outputs])

    @property
    def has_answers(self) -> bool:
        """Whether the readout gives `predictions` of any kind."""
        has_output = self.holds_all_steps or isinstance(self.output, np.ndarray)
        is_known = self.kept_values is not None or (has_output and not self.readout.is_lost)
        return is_known and self.readout.has_answers(self.output.shape[2:])

    @property
    def has_classes(self) -> bool:
        """Whether `predictions` has one class for each sample."""
        return self.has_answers and self.readout.has_classes(self.output.shape[2:])

    @cached_property
    def values(self) -> np.ndarray:
        """What the readout makes of each sample's steps: class scores, times or other values."""
        if self.kept_values is not None:
            return self.kept_values
        values = partial(self.readout.values, signature=self.signature)
        if self.readout.is_per_step and self.lengths is not None:
            own = [values(each[:, None]) for each in each_sample(self.output, self.lengths)]
            return cast(np.ndarray, Steps(np.concatenate(own, 1), self.timeline, (1, 0)))
        if not self.holds_all_steps:
            return values(np.asarray(self.output))
        return by_sample(values, self.output, self.lengths)

    def with_answers_as_steps(self) -> "Run":
        """Let the answers that `end_to_end` has, and so a file, stand for padded arrays."""
        if self.lengths is None or not self.readout.is_per_step:
            return self
        found: dict[str, Any] = {}
        for name in _ANSWERS:
            if (rows := getattr(self, name)) is not None:
                axes = (2, 1) if name == "chip_predictions" else (1, 0)
                padding = self.readout.padding if name in _ANSWERS[:3] else 0
                found[name] = Steps(rows, self.timeline, axes, padding=padding)
        return replace(self, **found)

    @cached_property
    def end_to_end(self) -> "Run":
        """For scoring, a run whose answers for each step have no padding.

        If samples of unequal lengths have such answers, its output and answers are those of one
        sample that has all their steps. Otherwise it is this run.
        """
        if self.lengths is None or not self.readout.is_per_step:
            return self
        rows: Any = {name: held(getattr(self, name)) for name in _ANSWERS}
        return replace(self, output=held(self.output), lengths=None, **rows)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The findings of the network, of the data and of the run itself, the serious ones
        first."""
        found = [
            Finding(
                "overflow",
                f"In {layer.overflows.sum():,} updates of '{name}', u wrapped or v was clipped, as "
                "it would be on the chip, or a graded spike was too large for it, or, with "
                "stock=True, u was so large that spikes may reach the next sample. Convert again "
                "with data like this to calibrate on.",
            )
            for name, layer in self.layers.items()
            if layer.overflows is not None and layer.overflows.any()
        ]
        if self.has_answers and (self.labels is not None or self.original_predictions is not None):
            own = self.end_to_end
            found += task_findings(own.readout, own.values, own.labels, own.original_predictions)
        return findings_in([*self.notes, *found])

    @property
    def predictions(self) -> np.ndarray:
        """The answer for each sample: its class, unless the readout gives a map or values.

        Samples come first, and then the steps if each has its own answer. A tie goes to the first
        class, as with torch's argmax.
        """
        self.readout.require_answers(self.output.shape[2:])
        return self.readout.answers(np.asarray(self.values), self.lengths)

    def stopped_early(self, margin: float) -> Stopped:
        """The answers if each sample ends once a class leads the second by `margin`."""
        return self.leads_by_step().stopped(margin)

    def leads_by_step(self) -> ClassLeads:
        """The leading class after each step, and its lead."""
        self.readout.require_answers(self.output.shape[2:])
        if not self.has_classes or self.readout.is_function:
            raise NeurosarError(
                f"The readout gives {self.readout.described()}, so no class leads from step to "
                "step. Leave out the margin."
            )
        if self.fixed_steps:
            raise NeurosarError(
                "What the model computes depends on its number of steps, or on all of them at "
                "once, so its answer holds only after its last step. Leave out the margin."
            )
        return ClassLeads(self.output, self.readout)

    def total(self, counter: str, *kinds: LayerKind) -> np.ndarray:
        """For each sample, a count of `LayerCounts` over all steps and the layers of these
        kinds."""
        found = np.zeros(self.samples, np.int64)
        for layer in self.layers.values():
            if layer.kind in kinds:
                found += getattr(layer, counter).sum(0)
        return found

    @property
    def synaptic_ops(self) -> np.ndarray:
        """For each sample, its spikes times the synapses of the user's model that each reaches."""
        return self.total("synaptic_ops", "neurons", "added", "synapses", "host")

    @property
    def added_events(self) -> np.ndarray:
        """For each sample, the synaptic events of the neurons that compiling added."""
        return self.total("synaptic_events", "added")

    @property
    def spikes(self) -> np.ndarray:
        """For each sample, the spikes of the user's neurons."""
        return self.total("spikes", "neurons")

    @property
    def neuron_updates(self) -> np.ndarray:
        """For each sample, the updates of the user's neurons."""
        return self.total("neuron_updates", "neurons")

    @cached_property
    def spikes_per_step(self) -> StepSpread:
        """The mean, percentiles and maximum of the spikes of the user's neurons in a step."""
        own = (held(each.spikes) for each in self.layers.values() if each.kind == "neurons")
        spikes = sum(own, np.zeros(self.timeline.shape[::-1], np.int64))
        return StepSpread.of(spikes.T, self.timeline, self.spikes.sum())

    def save(self, path: str | Path) -> None:
        """Write one HDF5 file, which `neurosar.load` opens."""
        content = {member.name: getattr(self, member.name) for member in fields(self)} | {
            **{name: getattr(self.end_to_end, name) for name in _ANSWERS},
            "notes": notes_to_store(self.notes),
            "readout": self.readout.to_content(),
            "signature": self.signature.to_content(),
            "layers": [[name, layer.to_content()] for name, layer in self.layers.items()],
            "traces": [[name, vars(trace)] for name, trace in self.traces.items()],
            "hardware": self.hardware and self.hardware.model_dump(),
            "cores": self.cores
            and {
                "mapping": self.cores.mapping.to_content(),
                "meters": vars(self.cores.meters),
                "counts": self.cores.counts,
                "padding": self.cores.padding,
            },
            "port": self.port and vars(self.port),
            "host": self.host and asdict(self.host),
            "raster": self.raster and vars(self.raster),
            "provenance": self.provenance and vars(self.provenance),
        }
        container.write(Path(path), "run", VERSION, as_stored(content), self)

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "Run":
        """The run that a file of any version holds."""
        content, readout = as_loaded(content), Readout.from_content(content["readout"])
        if not content.pop("gives_scores", True):  # as version 4 has it
            readout = replace(readout, gives_scores=False)
        layers = {name: LayerCounts.from_content(layer) for name, layer in content["layers"]}
        rebuilt: dict[str, Any] = {
            "layers": layers,
            "readout": readout,
            "other_outputs": tuple(content.get("other_outputs", ())),
            "traces": {name: Trace(**trace) for name, trace in content["traces"]},
            "hardware": content["hardware"] and Hardware.model_validate(content["hardware"]),
            "classes": content["classes"] and tuple(content["classes"]),
            "notes": stored_notes(content["notes"], content["data"]),
            "signature": Signature.from_content(content.get("signature")),
            "host": content.get("host") and HostWork.from_content(content["host"]),
        }
        if cores := content.get("cores"):
            mapping = CoreMap.from_content(cores["mapping"])
            counts = cores["counts"], content.get("interval"), cores.get("padding")
            rebuilt["cores"] = CoreCounts(mapping, Meters(**cores["meters"]), *counts)
        for key, kind in (("port", PortCounts), ("raster", Raster), ("provenance", Provenance)):
            if content.get(key):
                rebuilt[key] = kind(**content[key])
        return cls(**content | rebuilt).with_answers_as_steps()
