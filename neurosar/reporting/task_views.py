"""The words and tables that show a task's metrics."""

import math
from collections.abc import Iterator

from neurosar.documents.tables import PLAIN, Cell, Table, cell
from neurosar.reporting.answers import Words
from neurosar.reporting.figures import Figures
from neurosar.reporting.spiking.figures import SpikingFigures
from neurosar.reporting.spreads import OverChips
from neurosar.runs.task_metrics import is_built_in, main_metric, metric

_OF_CLASSES = ("accuracy", "precision", "recall", "f1")
"""The table of accuracy has these, if there is one."""


def metric_cell(name: str, value: float | None) -> Cell:
    if value is not None and math.isnan(value):
        return "not defined"
    return cell(value, metric(name).unit or PLAIN)


def in_words(name: str, value: float) -> str:
    return f"{metric(name).heading} {metric_cell(name, value)}"


def own_metrics(report: Figures) -> list[str]:
    """A sentence on the user's own metrics, if there are any."""
    found = [in_words(*each) for each in report.metrics.items() if not is_built_in(each[0])]
    return [f"Your metrics: {', '.join(found)}."] * bool(found)


def how_right(
    report: Figures, chips: OverChips | None = None, shown_chip: str | None = None
) -> Words:
    """The answer on accuracy for a regression or a map."""
    details = [f"The readout gives {report.readout}."]
    if (name := main_metric(report.agreement)) is not None:
        details.append(f"Against the float model: {in_words(name, report.agreement[name])}.")
    if report.headline is None:
        return "No labels", [*details, "Without them there are no metrics."]
    (name, value), first = report.headline, []
    short = in_words(name, value)
    if chips and (over := chips.metrics.get(name)):
        low, high, own = (
            metric_cell(name, x) for x in (over.lowest, over.highest, report.metrics[name])
        )
        first.append(
            f"The mean of {chips.chips:,} mismatched chips, from {low} to {high}. On "
            f"{shown_chip}: {own}."
        )
    if (other := "accuracy" if report.task == "map" else "rmse") != name:
        shown = metric_cell(other, report.metrics[other])
        first.append(f"RMSE: {shown}." if other == "rmse" else f"{shown} of the places are right.")
    if name in report.original_metrics:
        before = in_words(name, report.original_metrics[name])
        first.append(f"{report.stages[0].capitalize()}: {before}.")
    return short, [*first, *own_metrics(report), *details]


def beside_accuracy(report: SpikingFigures) -> list[str]:
    """What the answer on a classifier's accuracy adds about its metrics and its readout."""
    found = own_metrics(report)
    if report.has_own_readout:
        found.append(f"The readout gives {report.readout}.")
        if report.ties:
            found.append(f"{report.ties:.1%} of the answers are ties, which go to the first class.")
    return found


def leading(report: Figures) -> dict[str, Cell]:
    """The cells of a summary or a comparison, beside the accuracy that those always have."""
    found = dict([report.headline] if report.headline and not report.accuracy else [])
    found |= {
        name: value
        for name, value in report.metrics.items()
        if name == "rmse" or not is_built_in(name)
    }
    return {metric(name).heading: metric_cell(name, value) for name, value in found.items()}


def metrics_table(report: Figures, before: str, after: str) -> Table:
    columns = {before: report.original_metrics, after: report.metrics}
    columns = {heading: each for heading, each in columns.items() if each}
    rows: list[list[Cell]] = [
        [metric(name).heading, *(metric_cell(name, each.get(name)) for each in columns.values())]
        for name in report.metrics
        if not (report.accuracy and name in _OF_CLASSES)
    ]
    title = {
        "regression": "Metrics, averaged over the outputs",
        "map": "Metrics of the map, with the mean IoU of its classes",
    }
    return Table(
        "metrics", title.get(report.task or "", "More metrics"), ["metric", *columns], rows
    )


def iou_table(report: Figures, before: str, after: str) -> Table:
    rows: list[list[Cell]] = [
        [x.name, cell(x.share, "%"), metric_cell("iou", x.before), metric_cell("iou", x.iou)]
        for x in report.overlaps
    ]
    return Table("iou", "IoU by class", ["class", "share of the labels", before, after], rows)


def task_tables(report: SpikingFigures, after: str) -> Iterator[Table]:
    yield metrics_table(report, "before conversion", after)
    yield iou_table(report, "before conversion", after)
    if chips := report.mismatch:
        rows: list[list[Cell]] = [
            [
                metric(name).heading,
                *(metric_cell(name, each) for each in (x.mean, x.deviation, x.lowest, x.highest)),
            ]
            for name, x in chips.metrics.items()
        ]
        header = ["metric", "mean", "deviation", "lowest", "highest"]
        yield Table("chips", f"Over {chips.chips:,} mismatched chips", header, rows)
