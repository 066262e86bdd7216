"""`neurosar.report`: from the counts of runs to their figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, overload

from neurosar.costs.constants import Sensitivity
from neurosar.costs.energy import bill_without_cores, full_bill, paper_energy
from neurosar.costs.point import FLAT_OUT, OperatingPoint, asked_point
from neurosar.costs.port import Transfers
from neurosar.costs.timing import Clock
from neurosar.costs.totals import totals
from neurosar.errors import NeurosarError
from neurosar.findings import plain_notes, warns_of_findings
from neurosar.fpga.run import FpgaRun
from neurosar.reporting.early_stop import early_stops
from neurosar.reporting.fpga.pricing import fpga_report
from neurosar.reporting.mesh import MeshLoad
from neurosar.reporting.notes import (
    frame_notes,
    mismatch_findings,
    pricing_notes,
    shown_chip,
    timing_findings,
)
from neurosar.reporting.per_step import sampling_findings, step_figures
from neurosar.reporting.results import Comparison, FpgaReport, Report
from neurosar.reporting.scoring import scored
from neurosar.reporting.spiking.figures import LayerActivity
from neurosar.reporting.spreads import OverChips, Spread, against_steps
from neurosar.runs.answers import has_mismatch
from neurosar.runs.run import Run
from neurosar.runs.task_metrics import OwnMetrics, check_own_metrics
from neurosar.support.overwriting import remembers_inputs
from neurosar.targets import Hardware, load_target
from neurosar.targets.files import kind_of
from neurosar.targets.fpga import Fpga
from neurosar.targets.schema import DESIGN

if TYPE_CHECKING:
    from typing_extensions import Unpack

AnyRun = Run | FpgaRun
Target = str | Path | Hardware | Fpga | None
Margins = float | Sequence[float] | None


class _Options(TypedDict, total=False):
    stop_margins: Margins
    rate: float | None
    step_time: float | None
    flat_out: bool
    port: bool
    metrics: OwnMetrics | None


@overload
def report(
    run: Run, target: Target = None, name: str = "", **options: "Unpack[_Options]"
) -> Report: ...
@overload
def report(
    run: FpgaRun, target: Target = None, name: str = "", **options: "Unpack[_Options]"
) -> FpgaReport: ...
@overload
def report(
    run: Sequence[AnyRun] | Mapping[str, AnyRun],
    target: Target = None,
    **options: "Unpack[_Options]",
) -> Comparison: ...
@warns_of_findings
@remembers_inputs
def report(
    run: AnyRun | Sequence[AnyRun] | Mapping[str, AnyRun],
    target: Target = None,
    name: str = "",
    *,
    stop_margins: Margins = None,
    rate: float | None = None,
    step_time: float | None = None,
    flat_out: bool = False,
    port: bool = True,
    metrics: OwnMetrics | None = None,
) -> Report | FpgaReport | Comparison:
    """Work out whether a run fits its hardware, how accurate it is, and its energy and time.

    A run holds only counts, so it can be priced for other hardware or at another operating point
    without being simulated again. Each serious finding is also given as a `NeurosarWarning`.

    Args:
        run: A run from `simulate`, `fpga.emulate` or `load`. A list of runs, or a dict of them by
            name, gives a comparison.
        target: The hardware whose prices to use, as a name, a hardware file or a loaded one. The
            default is the run's own. A chip with other cores gives only a partial energy, and no
            times. Among runs of both kinds, the target prices those of its own kind.
        name: What to call a single run in its report.
        stop_margins: The leads of one class over the next at which to price stopping a spiking
            network early. For spiking outputs a lead counts spikes. By default a few are chosen.
        rate: The inferences a second, with idle time between them.
        step_time: The seconds from one step to the next, or from one frame of a CNN to the next,
            where a sensor sets the pace. Without this or a rate, a run is priced at its own
            `step_time`, or flat out if it has none.
        flat_out: Price one inference right behind another, even if the run has a `step_time`.
        port: Whether to count the energy and time of getting the input in and the results out.
        metrics: Further metrics for `Report.metrics`, as a dict from a name to a function that
            takes the labels and the predictions, as scikit-learn's do, and gives a number.

    Returns:
        A `Report` for a spiking network, an `FpgaReport` for a CNN, or a `Comparison`.

    Raises:
        DoesNotFitError: The run's design needs more than the FPGA that is given as the target has.
        BadFileError: The target's hardware file is damaged.
        UnsupportedError: The CNN only reshapes its input, so it has nothing to report.
        NeurosarError: An argument is not valid, or the target is an FPGA whose DRAM has another
            timing than the one that the cycles were counted with.

    Example:
        ```python
        run = neurosar.load("run.h5")
        report = neurosar.report(run, rate=10)
        print(report.energy, report.power, report.latency)
        report.save("report.html")
        ```
    """
    check_own_metrics(metrics)
    options = target, stop_margins, asked_point(rate, step_time, flat_out), port, metrics
    if isinstance(run, list | tuple) and run:
        run = {f"run {number}": each for number, each in enumerate(run, 1)}
    if isinstance(run, Mapping) and run:
        return compare([(str(key), each) for key, each in run.items()], *options)
    return compare([(name, run)], *options).reports[0]


def compare(
    runs: Sequence[tuple[str, Any]],
    target: Target,
    stop_margins: Margins,
    point: OperatingPoint | None,
    port: bool,
    metrics: OwnMetrics | None = None,
) -> Comparison:
    """Without a point, each run has its own."""
    for _, run in runs:
        if not isinstance(run, Run | FpgaRun):
            raise NeurosarError(
                "report takes a Run from neurosar.simulate, fpga.emulate or load, "
                f"not {type(run).__name__}."
            )
    if stop_margins is not None and not any(isinstance(run, Run) for _, run in runs):
        raise NeurosarError("A CNN has no steps, so it cannot stop early. Leave out the margin.")
    kinds = {"chip" if isinstance(run, Run) else "fpga" for _, run in runs}
    targets: dict[str, Target] = dict.fromkeys(kinds, target)
    if target is not None and len(kinds) > 1:
        targets = {kind_of(target): target}
    return Comparison(
        tuple(
            _spiking_report(run, targets.get("chip"), name, stop_margins, point, port, metrics)
            if isinstance(run, Run)
            else fpga_report(run, targets.get("fpga"), name, point or FLAT_OUT, port, metrics)
            for name, run in runs
        )
    )


def _spiking_report(
    run: Run,
    target: Any,
    name: str,
    stop_margins: Margins,
    asked: OperatingPoint | None,
    port: bool,
    metrics: OwnMetrics | None,
) -> Report:
    point = asked or OperatingPoint(step_time=run.step_time)
    hardware = run.hardware if target is None else load_target(target)
    # The counts on one chip's cores say nothing of another's.
    same_cores = hardware and run.hardware and hardware.same_values(run.hardware, *DESIGN)
    cores = run.cores if same_cores else None
    bill, times, priced = None, None, dict[str, Any]()
    if hardware and hardware.mesh and cores:
        clock = Clock(cores, hardware)
        times = replace(clock.times(), point=point)
        if port and hardware.port and run.port:
            times = replace(times, transfers=Transfers.of(run.port, hardware.port))
        # Beside the one step of a still image, those that bring it to the output are not slight.
        bill = full_bill(cores, hardware, times, times.draining_steps * run.signature.is_per_frame)
        priced = totals([*bill.items.values()], times.pace, times.latency, times.transfers) | {
            "cores": cores.mapping.cores,
            "chips": cores.mapping.chips,
            "mapping": cores.mapping.strategy,
            "pipeline_depth": times.depth,
            "mesh": MeshLoad.of(cores, hardware.mesh, times),
        }
    elif hardware:
        bill = bill_without_cores(run, hardware)
        priced = dict.fromkeys(("energy", "dynamic_energy"), bill.joules())
        priced["energy_items"] = tuple(bill.items.values())
    if hardware and bill:
        has_port = times and times.transfers
        billed = hardware if has_port else hardware.model_copy(update={"port": None})
        sensitivity = Sensitivity(billed, bill, (clock, times) if times else None)
        priced |= {
            "layer_energy": bill.layers,
            "energy_spread": Spread.of(bill.by_sample) if "energy" in priced else None,
            "constants": sensitivity.constants(run.hardware),
            "all_assumptions": sensitivity.of_all_assumptions(),
            "energy_range": sensitivity.range_of("energy"),
            "latency_range": sensitivity.range_of("latency"),
        }
    paper, conventional = paper_energy(run)
    if run.host and hardware and not run.hardware:
        run = replace(run, notes=run.host.noted_in(run.notes, is_priced=True))
    findings, right = run.findings, scored(run, metrics)
    if has_mismatch(findings):
        run = replace(run, labels=None)  # only the confusion matrix, which shows how, keeps them
    return Report(
        name=name,
        target=run.target,
        priced_for=hardware.name if hardware else None,
        backend=run.backend,
        data=run.data,
        synthetic=run.synthetic,
        samples=run.samples,
        weight_bits=run.weight_bits,
        point=point,
        classes=run.classes,
        mismatch=OverChips.of(run),
        shown_chip=shown_chip(run),
        against_steps=against_steps(run, bill),
        early_stop=early_stops(run, bill, times, stop_margins),
        layers=tuple(LayerActivity.of(name, layer) for name, layer in run.layers.items()),
        host=run.host,
        paper_energy=paper,
        conventional_energy=conventional,
        raster=run.raster.as_text() if run.raster else {},
        provenance=run.provenance,
        notes=(
            *findings,
            *plain_notes(run.notes),
            *mismatch_findings(run),
            *timing_findings(hardware, times, asked, port),
            *sampling_findings(run, times, hardware == run.hardware),
            *frame_notes(run, times, priced.get("energy")),
            *pricing_notes(run, hardware, cores is not None),
        ),
        **right,
        **step_figures(run, bill, times),
        **priced,
    )
