"""What the reader of a report must know beside its figures."""

from neurosar.costs.point import FLAT_OUT, OperatingPoint
from neurosar.costs.port import left_out
from neurosar.costs.timing import Times
from neurosar.findings import Finding
from neurosar.runs.run import Run
from neurosar.support.text import si
from neurosar.targets import Hardware


def shown_chip(run: Run) -> str | None:
    if run.hardware is None or run.hardware.mismatch is None:
        return None
    return "the ideal chip" if run.chip is None else f"chip {run.chip}"


def mismatch_findings(run: Run) -> list[Finding]:
    if run.chip is not None:
        text = f"These are the figures of one draw of mismatch, number {run.chip}."
        return [Finding("mismatched-chip", text)]
    if not shown_chip(run):
        return []
    rest = (
        "Simulate with labels, or with chips (--chips), for the spread over chips."
        if run.chip_predictions is None
        else "All figures but those over mismatched chips are the ideal chip's."
    )
    return [Finding("ideal-chip", f"No real {run.target} is without mismatch. {rest}")]


def timing_findings(
    hardware: Hardware | None, times: Times | None, asked: OperatingPoint | None, port: bool
) -> list[str]:
    point = times.point if times else asked or FLAT_OUT
    if not (hardware and hardware.timing and times):
        text = (
            f"Without cores there is no timing, so nothing shows that it can run "
            f"{point.described()}, and no figure depends on that."
        )
        return [Finding("point-ignored", text)] * point.is_paced
    found: list[str] = [
        *times.pace.findings(),
        *[left_out(port, hardware.port)] * (not times.transfers),
    ]
    if 0 < (own := hardware.timing.shortest_step.si) * 1.001 < (point.step_time or 0):
        text = (
            f"{hardware.name} runs in real time, at {si(own, 's')} a step. The answers hold "
            f"{point.described()} only if its time constants are stretched to match."
        )
        found.append(Finding("retuned", text))
    if point.is_paced and not asked:
        found.append(
            f"The costs hold in real time, {point.described()}, as the run was simulated. For the "
            "chip's own pace, pass flat_out=True (--flat-out)."
        )
    return found


def frame_notes(run: Run, times: Times | None, energy: float | None) -> list[str]:
    """What an inference is for a CNN that runs as a sigma-delta network."""
    if not (run.signature.is_per_frame and energy):
        return []
    notes = []
    if (frames := run.timeline.mean_length) > 1:
        notes.append(
            f"An inference is a whole sequence of {frames:,.0f} frames, and its answer is that for "
            f"the last. A mean frame takes {si(energy / frames, 'J')}."
        )
    if times and times.draining_steps:
        notes.append(
            f"All neurons are also updated in the {times.draining_steps:.3g} steps that empty the "
            "pipeline after each inference, which the energy includes."
        )
    elif times:
        notes.append(
            f"The pipeline holds {times.depth + 1} frames at once. With idle time between "
            "inferences (rate, or --rate), emptying it adds neuron updates."
        )
    return [*notes, "A graded spike is priced as a plain one, and returning to rest as free."]


def pricing_notes(run: Run, hardware: Hardware | None, on_cores: bool) -> list[str]:
    if hardware is None:
        return [
            "Target float has no costs. To price its counts for a chip, pass target (--target)."
        ]
    notes = ["Energies and times are estimates. The host and the sensor are left out."]
    if not on_cores:
        why = f"the run was not mapped onto the cores of {hardware.name}"
        if hardware.cores is None:
            why = f"the file that describes {hardware.name} here has no cores"
        notes = [
            Finding(
                "partial-energy",
                f"The energy is partial: {why}, so routing, the port and static power are left "
                "out, every neuron update is priced as an active one, and every weight of zero as "
                "an event. For the whole bill, convert for a chip with cores and simulate again.",
            )
        ]
    elif run.cores and hardware.mesh and hardware.mesh.cores_per_chip > 1:
        mapping = run.cores.mapping
        room = mapping.chips * hardware.mesh.cores_per_chip
        if mapping.cores < 0.9 * room and mapping.strategy not in ("energy", "latency"):
            notes.append(
                f"Static power is that of whole chips, and {room - mapping.cores:,} of their cores "
                'are spare. The mapping "energy" (--mapping energy) spends those that pay.'
            )
    if hardware != run.hardware:
        notes.append(
            Finding(
                "repriced",
                f"Only the energies and times are those of {hardware.name}. The counts, the "
                f"accuracy and any mismatch are those of {run.target}.",
            )
        )
    on_host = [name for name, layer in run.layers.items() if layer.kind == "host"]
    if on_host and not run.host:  # a run from an older file says no more than this
        notes.append(f"Off the chip, and not in its energy: {', '.join(on_host)}.")
    return notes
