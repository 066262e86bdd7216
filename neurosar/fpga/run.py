"""The result of emulating a CNN on an FPGA. It holds counts and outputs, and no energies."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from pydantic import TypeAdapter

from neurosar.errors import NeurosarError, some_names
from neurosar.findings import Finding, findings_in, notes_to_store, stored_notes
from neurosar.fpga.choosing.changes import relative_error
from neurosar.fpga.deployment import Deployment
from neurosar.fpga.design import Design, Dram, Plan
from neurosar.fpga.graph import INPUT, Cnn, CnnLayer, Conv, ConvShape, Host, Pool, Shape
from neurosar.fpga.schedule.counts import Counts, Schedule
from neurosar.fpga.task import Task
from neurosar.runs.answers import is_constant, kept_share, task_findings
from neurosar.runs.provenance import Provenance, digest_members
from neurosar.support import container
from neurosar.targets.fpga import Fpga

KIND = "FPGA run"
VERSION = 3
"""The version of the file format. Version 1 has no typed findings, and 2 no store, host or
quantised network."""

_EARLIER = (
    "An earlier release made this run. Its resources are estimated for today's accelerator, which "
    "takes more DSP blocks to requantise, so the design may no longer fit. Emulate the model again."
)
_TOO_COARSE = 0.1
"""The share of changed predictions, or the relative error, above which a finding warns."""


@dataclass(frozen=True)
class LayerShape:
    """A layer without its weights."""

    kind: str
    inputs: tuple[str, ...]
    shape: Shape
    activation: str | None
    conv: ConvShape | None
    """Only a convolution or a linear layer has this."""
    operators: tuple[str, ...] = ()
    """What the host computes, if the layer is the host's."""

    @classmethod
    def of(cls, cnn: Cnn, layer: CnnLayer) -> "LayerShape":
        operation, conv = layer.operation, None
        kind = type(operation).__name__.lower()
        if isinstance(operation, Conv):
            conv = cnn.conv_shape(layer)
            kind = "linear" if conv.rows.padded == conv.columns.padded == 1 else kind
            kind = "depthwise" if conv.groups == conv.inputs > 1 else kind
        elif isinstance(operation, Pool):
            kind = "max pool" if operation.divisors is None else "mean pool"
        activation = layer.activation.function if layer.activation else None
        operators = operation.operators if isinstance(operation, Host) else ()
        return cls(kind, layer.inputs, layer.shape, activation, conv, operators)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FpgaRun:
    """What `neurosar.fpga.emulate` found for a CNN on an FPGA.

    It holds counts and outputs, but no energies: `neurosar.report` prices it.

    Attributes:
        network: The name of the CNN.
        input_shape: One image's channels, rows and columns.
        layers: Each layer's kind and shape, by its name.
        hardware: The FPGA, with all figures of its hardware file, or of a design that has its own.
        schedule: The design, the batch, and each layer's plan and counts.
        method: The method that was asked for. `plans` has the one that each layer got.
        objective: What the search minimised: "latency" or "energy".
        other_methods: For each method that was compared, its own best schedule, or else the reason
            why it cannot run.
        cycles_if: Other DRAM timings, each with the cycles that the same plans take with it.
        output: The outputs of the fixed-point datapath as float32 [samples, ...]. Without data it
            is None, like `float_output` and `overflows`.
        float_output: The outputs of the same network in floating point.
        overflows: For each layer, how many values saturated or wrapped in all samples together.
        deployment: The quantised network and a few maps, for `neurosar.export` and `neurosar.rtl`.
            Without data it is None.
        task: How the outputs become `predictions`.
        labels: The true answer for each sample, or None if there are no metrics to give.
        classes: The names of the classes, if they are known.
        data: Where the samples came from.
        synthetic: Whether the samples are synthetic.
        notes: What a reader of the figures should know.
        provenance: Hashes of the network and the inputs, and the versions of the software.

    Example:
        ```python
        from torch import nn

        import neurosar

        run = neurosar.fpga.emulate(nn.Conv2d(1, 8, 3), input_shape=(1, 16, 16), method="direct")
        run.save("run.h5")
        print(neurosar.load("run.h5").cycles, run.design)
        ```
    """

    network: str
    input_shape: Shape
    layers: dict[str, LayerShape]
    hardware: Fpga
    schedule: Schedule
    method: str = "auto"
    objective: str = "latency"
    other_methods: dict[str, Schedule | str] = field(default_factory=dict)
    cycles_if: tuple[tuple[Dram, int], ...] = ()

    output: np.ndarray | None = None
    float_output: np.ndarray | None = None
    overflows: dict[str, int] | None = None
    deployment: Deployment | None = None
    task: Task = field(default_factory=Task)
    labels: np.ndarray | None = None
    classes: tuple[str, ...] | None = None
    data: str = "no data"
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    provenance: Provenance | None = None

    @classmethod
    def of(
        cls,
        cnn: Cnn,
        hardware: Fpga,
        schedule: Schedule,
        *,
        images_hash: str | None = None,
        data_file: Path | None = None,
        **members: Any,
    ) -> "FpgaRun":
        """Makes the run of a schedule, as `emulate` does.

        Args:
            cnn: The network that was scheduled.
            hardware: The FPGA that it was scheduled for.
            schedule: The design, plans and counts.
            images_hash: The XXH3-128 hash of the images as float32.
            data_file: The file of the images, if all of it was used.
            **members: Any further attributes of the run.
        """
        # Opening a run needs none of the emulator.
        from neurosar.fpga.schedule.counting import count_network
        from neurosar.fpga.what_if import what_if_drams

        def cycles_with(dram: Dram) -> int:
            counts = count_network(cnn, schedule.design, schedule.plans, schedule.batch, dram)
            return sum(each.cycles for each in counts.values())

        digest = hashlib.sha256(str(cnn.input_shape).encode())
        for layer in cnn.layers:
            digest.update(repr((layer.inputs, layer.activation, layer.shape)).encode())
            digest.update(type(layer.operation).__name__.encode())
            digest_members(digest, layer.operation)
        inputs = {"input": images_hash} if images_hash else {}
        return cls(
            network=cnn.name,
            input_shape=cnn.input_shape,
            layers={layer.name: LayerShape.of(cnn, layer) for layer in cnn.layers},
            hardware=hardware,
            schedule=schedule,
            cycles_if=tuple((dram, cycles_with(dram)) for dram in what_if_drams(hardware)),
            provenance=Provenance.from_hashes(
                digest.hexdigest(),
                ("numpy", "numba"),
                None,
                inputs,
                data_file,
                members.get("labels"),
            ),
            **members,
        )

    def __repr__(self) -> str:
        return f"<FpgaRun of {self.network} on {self.target}, {self.cycles:,} cycles>"

    @property
    def target(self) -> str:
        """The name of the FPGA."""
        return self.hardware.name

    @property
    def design(self) -> Design:
        """The accelerator that was chosen or pinned."""
        return self.schedule.design

    @property
    def batch(self) -> int:
        """The number of images that go through a layer together."""
        return self.schedule.batch

    @property
    def plans(self) -> dict[str, Plan]:
        """How each convolution and each linear layer runs, by the layer's name."""
        return self.schedule.plans

    @property
    def counts(self) -> dict[str, Counts]:
        """Each layer's cycles, arithmetic and memory traffic for a whole batch, by its name."""
        return self.schedule.counts

    @property
    def cycles(self) -> int:
        """The cycles that a whole batch takes. One image takes `cycles / batch`."""
        return self.schedule.cycles

    @property
    def samples(self) -> int:
        """The number of images that were run, which is 0 without data."""
        return 0 if self.output is None else len(self.output)

    @property
    def predictions(self) -> np.ndarray:
        """Each sample's class, map of classes or values in fixed point. The first class wins a tie.

        Raises:
            NeurosarError: The run has no data, or nothing says what its outputs mean.
        """
        return self.task.answers(_required(self.output))

    @property
    def float_predictions(self) -> np.ndarray:
        """The answers in floating point, to compare with `predictions`."""
        return self.task.answers(_required(self.float_output))

    @property
    def same_predictions(self) -> float | None:
        """The share of the samples or places whose class is the same in fixed and floating point.

        It is None without classes, and where it says nothing because both only ever give one class.
        """
        if (exact := self.float_output) is None or not self.task.has_classes(exact):
            return None
        return kept_share(self.float_predictions.ravel(), self.predictions.ravel(), exact)

    @property
    def output_error(self) -> float | None:
        """The norm of `output - float_output`, divided by the norm of `float_output`.

        It is None without data, and where `float_output` is zero or the same for all samples.
        """
        if self.output is None or self.float_output is None:
            return None
        return _error_of(self.float_output, self.output)

    def _lost_parts(self) -> Iterator[Finding]:
        """A detector's large boxes hide the loss of its scores in the error of the whole."""
        if self.output is None or self.float_output is None or not self.deployment:
            return
        from neurosar.fpga.evaluate import output_parts  # which loads SciPy

        outputs = [each.reshape(len(each), -1) for each in (self.float_output, self.output)]
        for name, places in output_parts(self.deployment.cnn).items():
            if (error := _error_of(*(x[:, places] for x in outputs)) or 0) > _TOO_COARSE:
                yield Finding(
                    "precision",
                    f"The output joins several maps on one scale, and the part from '{name}' has a "
                    f"relative error of {error:.2g}. Return the maps apart, or try more --bits.",
                )
                return

    def _overflow_findings(self) -> Iterator[Finding]:
        """Ranges are chosen to saturate a few values, though under half of one word's share."""
        if self.output is None or not (overflows := self.overflows):
            return
        shapes = {INPUT: self.input_shape} | {name: e.shape for name, e in self.layers.items()}
        meant = len(self.output) / 2 ** (self.design.words.activation + 1)
        beyond = [name for name in overflows if overflows[name] > meant * np.prod(shapes[name])]
        if worst := sorted(beyond, key=lambda name: -overflows[name]):
            yield Finding(
                "overflow",
                f"{sum(overflows.values()):,} values saturated or wrapped, as they would on the "
                f"FPGA, in {some_names(worst)}. The accuracy includes their effect.",
            )

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The notes that qualify the run's figures, the serious ones first."""
        found = [*self._overflow_findings()]
        of_all = [*_precision_findings(self.same_predictions, self.output_error)]
        found += of_all or self._lost_parts()
        if self.float_output is not None and is_constant(self.float_output):
            text = "The model gives the same output for every image. Check its weights and input."
            found.append(Finding("constant-output", text))
        elif self.output is not None and self.task.has_answers(self.output):
            before = None if self.float_output is None else self.float_predictions
            readout, values = self.task.readout(self.output), self.task.values(self.output)
            codes = {finding.code for finding in found}
            of_task = task_findings(readout, values, self.labels, before)
            found += [finding for finding in of_task if finding.code not in codes]
        return findings_in([*self.notes, *found])

    def save(self, path: str | Path) -> None:
        """Writes the run as one HDF5 file, which `neurosar.load` opens.

        Args:
            path: The file to write. Its name should end in .h5.

        Raises:
            NeurosarError: The file cannot be written, or is one of the run's own inputs.
        """
        members = vars(self) | {"deployment": None}
        content = _converted(members, partial(TypeAdapter.dump_python, warnings=False))
        content["notes"] = notes_to_store(self.notes)
        content["deployment"] = self.deployment and self.deployment.as_content()
        container.write(Path(path), KIND, VERSION, content, self)


def fpga_run_from(content: dict[str, Any]) -> FpgaRun:
    """Rebuilds a run from the content of its file."""
    members = _converted(content | {"notes": (), "deployment": None}, TypeAdapter.validate_python)
    if stored := content.get("deployment"):
        members["deployment"] = Deployment.from_content(stored)
    notes = stored_notes(content["notes"], content["data"])
    return replace(FpgaRun(**members), notes=(*notes, *[_EARLIER] * ("deployment" not in content)))


def load_fpga_run(path: Path) -> FpgaRun:
    with container.stored(path, {KIND: VERSION}) as (_, content):
        return fpga_run_from(content)


def _error_of(exact: np.ndarray, fixed: np.ndarray) -> float | None:
    return None if is_constant(exact) else relative_error(exact, fixed, least=0)


def _precision_findings(same: float | None, error: float | None) -> Iterator[Finding]:
    if same is not None and same < 1 - _TOO_COARSE:
        found = f"changes {1 - same:.1%} of the predictions"
    elif error is not None and error > _TOO_COARSE:
        found = f"gives the outputs a relative error of {error:.2g}"
    else:
        return
    yield Finding(
        "precision",
        f"This fixed point {found}. The energy and the time are those of a design that does not "
        "keep the network's answers. Try more --bits or, after overflows, --headroom.",
    )


def _converted(members: dict[str, Any], convert: Callable[[Any, Any], Any]) -> dict[str, Any]:
    """Converts a run's members to or from plain lists and dicts. Arrays stay as they are."""
    types = get_type_hints(FpgaRun)
    return {
        name: value
        if value is None or isinstance(value, np.ndarray)
        else convert(TypeAdapter(types[name]), value)
        for name, value in members.items()
    }


def _required(output: np.ndarray | None) -> np.ndarray:
    if output is None:
        raise NeurosarError("The run was made without data, so it has no answers. Pass data.")
    return output
