"""The four answers for a spiking network."""

from neurosar.network.host_work import SLIGHT
from neurosar.reporting import answers as shared
from neurosar.reporting import task_views
from neurosar.reporting.answers import MISMATCHED, Words, counted
from neurosar.reporting.spiking.figures import SpikingFigures
from neurosar.runs.answers import has_mismatch


def heading(report: SpikingFigures) -> str:
    steps = counted(round(report.steps), "step")
    if report.length_range:
        steps = "{:,} to {:,} steps".format(*report.length_range)
    return (
        f"Target {report.target} on the {report.backend} back end: {shared.samples(report)} "
        f"of {steps} ({report.data})"
    )


def answers(report: SpikingFigures) -> list[Words]:
    return [_fit(report), _accuracy(report), _energy(report), _speed(report)]


def _energy(report: SpikingFigures) -> Words:
    short, details = shared.energy(report)
    if report.energy is not None and report.host and report.host.share >= SLIGHT:
        left_out = f"It leaves out the host's {report.host.percent} of the model's arithmetic."
        details = [*details, left_out]
    return short, details


def _fit(report: SpikingFigures) -> Words:
    if report.mesh is None or report.chips is None or report.cores is None:
        return "Not checked", [
            f"The run was not mapped onto cores of {report.priced_for or 'a chip'}."
        ]
    return f"Yes, on {counted(report.chips, 'chip')}", [
        f"{counted(report.cores, 'core')} of {report.priced_for}.",
        f"The tightest limit is {report.mesh.tightest}.",
    ]


def _accuracy(report: SpikingFigures) -> Words:
    if report.task in ("regression", "map"):
        return task_views.how_right(report, report.mismatch, report.shown_chip)
    details, accuracy, chips = shared.confidence(report), report.accuracy, report.mismatch
    short = f"{accuracy.after.accuracy:.1%}" if accuracy else "No labels"
    if has_mismatch(report.findings):
        return MISMATCHED
    if chips and chips.accuracy:
        over = chips.accuracy
        details.append(
            f"Mean and deviation of {chips.chips:,} mismatched chips, from {over.lowest:.1%} to "
            f"{over.highest:.1%}. On {report.shown_chip}: {short}."
        )
        short = f"{over.mean:.1%} +- {100 * over.deviation:.1f}"
    elif chips and (spread := chips.metrics.get("accuracy")):
        details.append(
            f"The mean of {chips.chips:,} mismatched chips. On {report.shown_chip}: {short}."
        )
        short = f"{spread.mean:.1%}"
    elif chips and chips.agreement:
        details.append(
            f"{chips.chips:,} mismatched chips keep {chips.agreement.mean:.1%} of the answers."
        )
    if accuracy:
        before = f"Before conversion: {accuracy.before.accuracy:.1%}. " if accuracy.before else ""
        details.append(f"{before}Always the commonest class: {accuracy.majority_baseline:.1%}.")
    if report.same_predictions is not None:
        details.append(
            f"{report.same_predictions:.1%} of the predictions are the same as before conversion."
        )
    details = details or ["Without them there is no accuracy."]
    return short, details + task_views.beside_accuracy(report)


def _speed(report: SpikingFigures) -> Words:
    if report.mesh is None:
        return "Not timed", ["Timing needs a mapping."]
    return shared.speed(report, report.mesh.bottleneck)
