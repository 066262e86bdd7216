"""Working out the report of a CNN on an FPGA from its run."""

from collections.abc import Iterator
from typing import Any

from neurosar.costs import fpga as pricing
from neurosar.costs.point import OperatingPoint
from neurosar.costs.port import left_out
from neurosar.costs.totals import totals
from neurosar.errors import UnsupportedError
from neurosar.findings import Finding, plain_notes
from neurosar.fpga.resources import as_built, available, names, resources
from neurosar.fpga.run import FpgaRun
from neurosar.reporting.fpga.checks import RtlCheck
from neurosar.reporting.fpga.figures import Resource
from neurosar.reporting.fpga.layers import layer_figures, multipliers
from neurosar.reporting.fpga.methods import method_figures
from neurosar.reporting.results import FpgaReport
from neurosar.reporting.scoring import Answered, scores_of, unscored
from neurosar.runs.answers import has_mismatch
from neurosar.runs.task_metrics import OwnMetrics
from neurosar.targets.fpga import Fpga, load_fpga


def fpga_report(
    run: FpgaRun,
    target: Any,
    name: str,
    point: OperatingPoint,
    port: bool,
    own: OwnMetrics | None = None,
) -> FpgaReport:
    if not run.cycles:
        raise UnsupportedError(
            f"{run.network} only reshapes its input, so it has nothing to report."
        )
    fpga = run.hardware if target is None else as_built(load_fpga(target), run.design)
    if fpga != run.hardware:
        pricing.require_same_counts(run, fpga)
    billed = fpga if port else fpga.model_copy(update={"port": None})
    cost = pricing.Cost.of(run, run.schedule, billed, point)
    constants, all_assumptions = pricing.sensitivity(run, cost)
    timing = cost.pace.findings() + [left_out(port, fpga.port)] * (not cost.transfers)
    overflows = {layer: count for layer, count in (run.overflows or {}).items() if count}
    return FpgaReport(
        name=name,
        target=run.target,
        priced_for=fpga.name,
        data=run.data,
        synthetic=run.synthetic,
        samples=run.samples,
        weight_bits=run.design.words.weight,
        activation_bits=run.design.words.activation,
        point=point,
        network=run.network,
        input_shape=run.input_shape,
        method=run.method,
        objective=run.objective,
        batch=run.batch,
        cycles=run.cycles,
        clock=fpga.clock_hz,
        host_time=cost.host_time,
        static_power_covers=fpga.energy.static_power.covers,
        dram_bytes_per_cycle=fpga.dram_bits_per_cycle / 8,
        design=run.design.model_dump(),
        multipliers=multipliers(run.design),
        resources=tuple(_resources(run, fpga)),
        classes=run.classes,
        **_scored(run, own),
        output_error=run.output_error,
        overflows=None if run.overflows is None else sum(run.overflows.values()),
        layer_overflows=overflows,
        layers=layer_figures(run, fpga),
        methods=method_figures(run, billed, point),
        rtl=RtlCheck.of(run),
        constants=constants,
        all_assumptions=all_assumptions,
        **pricing.ranges(cost, all_assumptions),
        provenance=run.provenance,
        notes=(*run.findings, *plain_notes(run.notes), *timing, *_notes(run, fpga, cost)),
        **totals(cost.items(), cost.pace, cost.latency, cost.transfers),
    )


def _scored(run: FpgaRun, own: OwnMetrics | None) -> dict[str, Any]:
    task, output, exact = run.task, run.output, run.float_output
    found = unscored(own, "Emulate", run.labels is not None)
    if output is None or not task.has_answers(output):
        return found
    readout, shape = task.readout(output), task.shape(output.shape[1:])
    answered = Answered(
        *(readout, shape, run.classes, run.labels, has_mismatch(run.findings)),
        *(task.values(output), run.predictions),
        *((None, None) if exact is None else (task.values(exact), run.float_predictions)),
    )
    return (
        found | {"task": readout.task, "readout": task.described(output)} | scores_of(answered, own)
    )


def _resources(run: FpgaRun, fpga: Fpga) -> Iterator[Resource]:
    used = resources(run.design, fpga)
    for index, name in enumerate(names(fpga)):
        by_unit = {unit: usage[index] for unit, usage in used.by_unit.items()}
        yield Resource(name, used.total[index], available(fpga)[index], by_unit)


def _notes(run: FpgaRun, fpga: Fpga, cost: pricing.Cost) -> list[str]:
    notes: list[str] = []
    if fpga != run.hardware:
        text = (
            f"The energies, times and resources are those of {fpga.name}. The designs and the "
            f"plans were chosen for {run.target}."
        )
        notes.append(Finding("repriced", text))
    if fpga.host and cost.host_time > cost.latency / 2:
        call = fpga.host.call
        notes.append(
            f"The host's calls take most of the latency. Each is counted as {call} whatever the "
            f"network ({call.basis}: {call.origin}). Put your driver's time into "
            + ("the design's host_call." if run.design.host_call else "the hardware's host.call.")
        )
    host = (
        "Of the host's work, only the time of its calls is counted."
        if fpga.host
        else "The host is left out."
    )
    estimates = "Energies, times and resources are estimates"
    notes.append(f"{estimates}, and no energy has been held against a board. {host}")
    return [*notes, str(RtlCheck.of(run))]
