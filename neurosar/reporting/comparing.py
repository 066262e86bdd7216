"""What the reader of a comparison must know."""

from collections.abc import Sequence

from neurosar.costs.power import Lead, leads
from neurosar.findings import Finding
from neurosar.reporting.figures import Figures
from neurosar.runs.provenance import FILE_HASH, INPUT_HASH, LABELS_HASH, ORIGINS_HASH
from neurosar.support.text import si

DIFFERENT_RATES = Finding(
    "different-rates",
    "At one step time, networks with more steps do fewer inferences a second, and a CNN does one "
    "for each frame. So their energies hold the static power of different spans of time. Compare "
    "their power, or give a rate too.",
)
DIFFERENT_POINTS = Finding(
    "different-rates",
    "Each run is priced at its own step time, or flat out if it has none, so their static energies "
    "are not comparable. Give all one rate or step time, or pass flat_out (--flat-out).",
)


def comparison_notes(reports: Sequence[Figures]) -> tuple[str, ...]:
    measured = [report for report in reports if report.samples]
    notes = _on_samples(measured, "runs" if len(measured) == len(reports) else "runs with data")
    if len({report.kind for report in reports}) > 1:
        cnns = [each for each in reports if any(f.code == "sigma-delta" for f in each.findings)]
        notes.append(
            f"These {'run' if cnns else 'are different networks'} on different hardware, each "
            "priced by its own file. An FPGA's energy includes its DRAM, and a spiking chip holds "
            "its weights. Trust a ratio only as far as the assumptions behind both totals."
        )
        notes += [_of_sequences(each) for each in cnns if getattr(each, "steps", 1) > 1]
    paced = [report for report in reports if report.point.is_paced and report.throughput]
    if len({report.point for report in reports if report.keeps_up is not None}) > 1:
        notes.append(DIFFERENT_POINTS)
    elif len({f"{report.throughput:.6g}" for report in paced}) > 1:
        notes.append(DIFFERENT_RATES)
    return tuple(notes)


def _of_sequences(report: Figures) -> Finding:
    frames = getattr(report, "steps", 1)
    text = (
        f"An inference of {report.name} is {frames:,.0f} frames, and one on an FPGA is one frame."
    )
    if report.energy:
        text += f" For a mean frame, {report.name} takes {si(report.energy / frames, 'J')}."
    return Finding("different-rates", text)


def lowest_power(reports: Sequence[Figures]) -> tuple[Lead, ...]:
    return leads([line for each in reports if (line := each.power_line)])


def point_of(reports: Sequence[Figures]) -> str:
    """Describe the operating point that the reports share."""
    timed = [report for report in reports if report.keeps_up is not None] or reports
    if len({report.point for report in timed}) > 1:
        return "each at its own pace"
    steps = sorted({report.step_name for report in reports}, reverse=True)
    return timed[0].point.described(" or ".join(steps))


def _on_samples(reports: Sequence[Figures], runs: str) -> list[str]:
    if len(reports) < 2:
        return []
    labels, files, origins, inputs = (
        [_hashes(report, start) for report in reports]
        for start in (LABELS_HASH, FILE_HASH, ORIGINS_HASH, INPUT_HASH)
    )
    counts = {report.samples for report in reports}
    if len(counts) > 1 or len(set(filter(None, labels))) > 1:
        listed = ", ".join(f"{report.name} has {report.samples:,}" for report in reports)
        why = listed if len(counts) > 1 else "their labels differ"
        return [
            Finding(
                "different-samples",
                f"The {runs} were not made on the same samples: {why}. Their accuracies are not "
                "comparable.",
            )
        ]
    if _agree(files) or _agree(inputs):
        return [f"The {runs} were made on the same samples."]
    if _agree(origins) and _agree(labels):
        return [f"The {runs} were made on the same samples, prepared in different ways."]
    alike = "the same labels in the same order" if _agree(labels) else "equally many samples"
    # Other seeds or steps give other spikes from the same images, and that is no cause for alarm.
    is_spiking = all(report.kind == "spiking" for report in reports)
    text = (
        f"The {runs} have {alike}, but not the same data file or input. They may be the same "
        "samples in another size or encoding."
    )
    return [text if is_spiking else Finding("unconfirmed-samples", text)]


def _hashes(report: Figures, start: str) -> tuple[str, ...]:
    known = report.provenance.hashes if report.provenance else {}
    return tuple(digest for name, digest in known.items() if name.startswith(start))


def _agree(hashes: Sequence[tuple[str, ...]]) -> bool:
    return all(hashes) and len(set(hashes)) == 1
