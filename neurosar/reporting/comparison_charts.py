"""The charts that set runs side by side."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from neurosar.documents import drawing
from neurosar.documents.drawing import BLUE, FAINT, GREY, WIDTH
from neurosar.reporting.comparing import lowest_power, point_of
from neurosar.reporting.figures import Figures
from neurosar.reporting.fpga.figures import FpgaFigures
from neurosar.reporting.task_views import metric_cell
from neurosar.runs.task_metrics import metric
from neurosar.support.text import typeset


def draw_comparison(reports: Sequence[Figures], figure: Figure) -> None:
    def title(report: Figures) -> str:
        batch = report.batch if isinstance(report, FpgaFigures) else 1
        return report.name + f", batch {batch:,}" * (batch > 1)

    panels = figure.subplots(1, 3, sharey=True)
    drawing.named_rows(panels[0], [title(report) for report in reports])
    ranges = ("estimated energy, with its range", "estimated latency, with its range")
    for axes, name in zip(panels, (_metric(reports, panels[0]), *ranges), strict=True):
        axes.set_title(name, loc="left", fontsize="medium")
    _totals(reports, "energy", panels[1])
    _totals(reports, "latency", panels[2])
    panels[1].set_xlabel(typeset(point_of(reports)))
    figure.set_size_inches(2 * WIDTH, figure.get_figheight() + 0.3)


def _metric(reports: Sequence[Figures], axes: Axes) -> str:
    """Draw the first run's leading metric for each run that it leads, and give the title."""
    leading = {row: each.headline for row, each in enumerate(reports) if each.headline}
    name = next(iter(leading.values()), ("accuracy",))[0]
    values = {row: value for row, (its_name, value) in leading.items() if its_name == name}
    for row in values:
        if interval := reports[row].accuracy_interval:
            axes.plot(interval, [row, row], color=BLUE, linewidth=1)
    axes.plot(list(values.values()), list(values), "o", color=BLUE, clip_on=False)
    drawing.write_beside(axes, {row: str(metric_cell(name, x)) for row, x in values.items()})
    axes.set_xlim(min([0, *values.values()]), None if metric(name).is_error else 1)
    if metric(name).unit == "%":
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    has_intervals = any(reports[row].accuracy_interval for row in values) or not values
    return metric(name).heading + ", with its 95% interval" * has_intervals


def _totals(reports: Sequence[Figures], total: Literal["energy", "latency"], axes: Axes) -> None:
    known = {}
    for row, report in enumerate(reports):
        if value := getattr(report, total):
            known[row] = value
            fill = "white" if total == "energy" and report.is_partial else BLUE
            if ends := report.doubt(total):
                axes.plot(ends, [row, row], color=BLUE, linewidth=1)
            axes.plot(value, row, "o", color=BLUE, markerfacecolor=fill, clip_on=False)
        elif report.keeps_up is False:
            place = axes.get_yaxis_transform()
            axes.text(0.03, row, "cannot keep up", transform=place, va="center", color=GREY)
    drawing.logarithmic(axes, known, "J" if total == "energy" else "s")


def draw_power(reports: Sequence[Figures], figure: Figure) -> None:
    axes, found = figure.subplots(), lowest_power(reports)
    lines = [(report, line) for report in reports if (line := report.power_line)]
    rates = [lead.highest for lead in found] + [line.end for _, line in lines]
    first = min(*(report.throughput or np.inf for report, _ in lines), min(rates) / 10) / 3
    for number, (report, line) in enumerate(lines, 1):
        style: Any = {"color": colormaps["tab10"]((number - 1) % 10), "markersize": 5}
        across = np.geomspace(first, line.end, 80)
        name = f"{number}. {drawing.label(line.name or report.target)}"
        axes.plot(
            across, list(map(line.at, across)), marker="s", markevery=[-1], label=name, **style
        )
        end = line.end, line.at(line.end)
        axes.annotate(str(number), end, (5, 2), textcoords="offset points", color=style["color"])
        if report.point.is_paced and report.throughput and report.power:
            axes.plot(report.throughput, report.power, "o", markerfacecolor="white", **style)
    for lead in found[:-1]:
        axes.axvline(lead.highest, color=GREY, linestyle=":", linewidth=1)
    for lead in found if len(lines) > 1 else ():
        across = np.geomspace(max(lead.lowest, first), lead.highest, 40)
        able = [line for _, line in lines if line.end >= lead.highest]
        least = [min(line.at(rate) for line in able) for rate in across]
        [band] = axes.plot(across, least, "#ffe58a", linewidth=8, zorder=1, solid_capstyle="butt")
        band.set_label("the least power" if lead is found[0] else None)
    axes.set(xscale="log", yscale="log", xlim=(first, 2 * max(rates)))
    axes.set(xlabel="inferences a second", ylabel="estimated mean power")
    for axis, unit in ((axes.xaxis, ""), (axes.yaxis, "W")):
        drawing.logarithmic_ticks(axis)
        axis.set_major_formatter(EngFormatter(unit))
    axes.grid(color=FAINT)
    figure.legend(loc="outside right upper")
    figure.set_size_inches(1.7 * WIDTH, max(4.2, 0.5 + 0.22 * len(lines)))
