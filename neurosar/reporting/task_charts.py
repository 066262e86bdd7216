"""The charts of a regression and of a map."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from neurosar.documents.drawing import BLUE, FAINT, GREY, ORANGE, WIDTH, named_rows
from neurosar.reporting.charts import MOST_ROWS, Charts
from neurosar.reporting.figures import Figures
from neurosar.reporting.scoring import OutputTrace
from neurosar.reporting.task_views import in_words


def task_charts(report: Figures) -> Charts:
    return {"traces": (report.traces, _draw_traces), "iou": (report.overlaps, _draw_overlaps)}


def _draw_traces(report: Figures, figure: Figure) -> None:
    """Draw steps against time. Samples have no order, so those are drawn against their targets."""
    count = len(report.traces)
    has_steps = report.is_per_step and getattr(report, "steps", 1) > 1
    is_scatter = not has_steps and report.traces[0].true is not None
    layout = (1, count) if is_scatter else (count, 1)
    panels = figure.subplots(*layout, sharex=not is_scatter, squeeze=False).ravel()
    for axes, trace in zip(panels, report.traces, strict=True):
        (_against_targets if is_scatter else _in_order)(trace, axes, report.stages[0])
        fit = "" if math.isnan(trace.r2) else f", {in_words('r2', trace.r2)}"
        axes.set_title(f"output {trace.output}{fit}", loc="left", fontsize="medium")
    if is_scatter:
        panels[0].set_ylabel("predicted")
    else:
        panels[-1].set_xlabel("steps, one sample after another" if has_steps else "sample")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.set_size_inches(2 * WIDTH, 3.4 if is_scatter else 0.9 + 1.4 * count)


def _in_order(trace: OutputTrace, axes: Axes, before: str) -> None:
    is_line = 0 < len(trace.starts or ()) < len(trace.predicted)
    starts = list(trace.starts or ())[1:] * is_line
    places = np.insert(np.arange(len(trace.predicted), dtype=float), starts, np.nan)
    for name, values, colour, width in (
        ("true", trace.true, ORANGE, 1.6),
        (before, trace.before, GREY, 1),
        ("predicted", trace.predicted, BLUE, 1),
    ):
        if values is not None:
            style = "-" if is_line else "."
            line = np.insert(np.array(values), starts, np.nan)
            axes.plot(places, line, style, color=colour, linewidth=width, label=name)
    for start in starts:
        axes.axvline(start - 0.5, color=FAINT, linewidth=1, zorder=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.margins(x=0.005)


def _against_targets(trace: OutputTrace, axes: Axes, before: str) -> None:
    assert trace.true is not None
    ends = min(trace.true), max(trace.true)
    axes.plot(ends, ends, color=ORANGE, linewidth=1, label="true")
    if trace.before is not None:
        axes.plot(trace.true, trace.before, "+", color=GREY, label=before)
    axes.plot(trace.true, trace.predicted, ".", color=BLUE, label="predicted")
    axes.set_xlabel("true")
    axes.set_box_aspect(1)


def _draw_overlaps(report: Figures, figure: Figure) -> None:
    shown = [each for each in report.overlaps if not math.isnan(each.iou)]
    if len(shown) > MOST_ROWS:
        figure.suptitle(f"The {MOST_ROWS} commonest of {len(shown)} classes", fontsize="medium")
        shown = sorted(shown, key=lambda each: -each.share)[:MOST_ROWS]
    axes, (before, after) = figure.subplots(), report.stages
    rows = named_rows(axes, [each.name for each in shown])
    axes.barh(rows, [each.iou for each in shown], color=BLUE, label=after)
    if shown[0].before is not None:
        earlier = np.array([each.before for each in shown], float)
        axes.plot(earlier, rows, "D", color=ORANGE, markersize=5, label=before, clip_on=False)
        figure.legend(loc="outside lower center", ncols=2)
    axes.set(xlim=(0, 1), xlabel="IoU", ylabel="class")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.set_figheight(figure.get_figheight() + 0.6)
