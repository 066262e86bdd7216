"""The charts of a CNN on an FPGA."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from neurosar.documents import drawing
from neurosar.documents.drawing import BLUE, FAINT, GREY, ORANGE, WIDTH, in_units, named_rows
from neurosar.reporting.charts import Charts, draw_energy_by_layer
from neurosar.reporting.fpga.figures import FpgaFigures
from neurosar.reporting.fpga.layers import ARRAY, FFT_ENGINE, LayerFigures, uses_dram
from neurosar.reporting.task_charts import task_charts
from neurosar.support.text import si

_FAMILIES = dict(zip(("direct", "FFT", "Winograd"), drawing.COLOURS, strict=False)) | {
    "no kernel": GREY
}
_NAMED_SHARE = 0.025
"""A layer that takes this share of the time has room for its name."""


def charts(report: FpgaFigures) -> Charts:
    timed = [layer for layer in report.layers if layer.stages[0].spans]
    return {
        "layers": (report.energy, _layers),
        "network": (True, _network),
        "roofline": (timed, _roofline),
        "methods": (report.energy and report.methods, _methods),
        **task_charts(report),
        **{f"timeline {layer.unit}": (True, partial(_timeline, layer)) for layer in timed},
    }


def _family(layer: LayerFigures) -> str:
    if layer.unit == ARRAY:
        return "direct" if layer.method == "direct" else "Winograd"
    return "FFT" if layer.unit == FFT_ENGINE else "no kernel"


def _legend(figure: Figure, colours: dict[str, str]) -> None:
    patches = [Patch(color=colour, label=name) for name, colour in colours.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=4, handlelength=1)


def _layers(report: FpgaFigures, figure: Figure) -> None:
    draw_energy_by_layer({layer.name: layer.energy for layer in report.layers}, figure)


def _network(report: FpgaFigures, figure: Figure) -> None:
    axes, layers = figure.subplots(), report.layers
    seconds = np.array([layer.cycles for layer in layers]) / report.clock
    starts = np.cumsum(seconds) - seconds
    axes.broken_barh(
        list(zip(starts, seconds, strict=True)),
        (0, 1),
        facecolors=[_FAMILIES[_family(layer)] for layer in layers],
        edgecolor="white",
        linewidth=0.5,
    )
    for layer, middle in zip(layers, starts + seconds / 2, strict=True):
        if layer.cycles >= _NAMED_SHARE * report.cycles:
            name = drawing.label(layer.name)
            style = {"color": "white", "size": min(8.5, 170 / len(name)), "rotation": 90}
            axes.text(middle, 0.5, name, style, ha="center", va="center")
    axes.set(xlim=(0, seconds.sum()), ylim=(0, 1), yticks=[])
    axes.spines["left"].set_visible(False)
    in_units(axes.xaxis, "s")
    present = set(map(_family, layers))
    _legend(figure, {name: colour for name, colour in _FAMILIES.items() if name in present})
    figure.set_size_inches(2 * WIDTH, 2.2)


def _roofline(report: FpgaFigures, figure: Figure) -> None:
    axes, layers = figure.subplots(), [layer for layer in report.layers if layer.plan]
    products = np.array([float(layer.products) for layer in layers])
    cycles = np.array([layer.cycles for layer in layers])
    traffic = np.array([layer.dram_bits for layer in layers]) / 8
    rates, bandwidth = products / cycles * report.clock, report.dram_bytes_per_cycle * report.clock
    roofs = {unit: count * report.clock for unit, count in report.multipliers.items()}
    ridges = np.array(list(roofs.values())) / bandwidth
    finite = [*(products[traffic > 0] / traffic[traffic > 0]), *ridges]
    left, right = min(finite) / 2, max(finite) * 3
    intensity = np.where(traffic > 0, products / traffic.clip(1e-9), right / 1.2)
    for unit, roof in roofs.items():
        axes.plot(
            [left, roof / bandwidth, right],
            [left * bandwidth, roof, roof],
            color=_FAMILIES["FFT"] if unit == FFT_ENGINE else "#1c2430",
            linewidth=1.1,
            zorder=1 + (unit == ARRAY),
            label=f"{unit}: {si(roof, '/s')}, DRAM: {si(bandwidth, 'B/s')}",
        )
    families = np.array([_family(layer) for layer in layers])
    for family, colour in _FAMILIES.items():
        if (picked := families == family).any():
            sizes = 10 + 160 * cycles[picked] / cycles.max()
            axes.scatter(
                intensity[picked], rates[picked], sizes, colour, alpha=0.65, linewidths=0, zorder=3
            )
    lowest, highest = min(rates.min() / 2, max(roofs.values()) / 20), 1.6 * max(roofs.values())
    axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(lowest, highest))
    axes.set(xlabel="multiplies for each byte of DRAM traffic", ylabel="multiplies a second")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter(EngFormatter())
    drawing.logarithmic_ticks(axes.xaxis)
    drawing.logarithmic_ticks(axes.yaxis)
    axes.grid(color=FAINT)
    axes.legend(loc="lower right", fontsize="small")
    _legend(figure, {name: colour for name, colour in _FAMILIES.items() if name in families})
    figure.set_figheight(3.9)


def _methods(report: FpgaFigures, figure: Figure) -> None:
    ran = [each for each in report.methods if each.cycles and each.energy is not None]
    panels: list[Axes] = figure.subplots(1, 2, sharey=True)
    rows = named_rows(panels[0], [each.method for each in ran])
    figures = {
        "s": ("time for an image", [(each.cycles or 0) / report.clock for each in ran]),
        "J": ("energy for an image", [each.energy or 0 for each in ran]),
    }
    for axes, (unit, (title, values)) in zip(panels, figures.items(), strict=True):
        axes.scatter(values, rows, color=[GREY if row else BLUE for row in rows], zorder=3)
        axes.set_title(title, loc="left", fontsize="medium")
        drawing.logarithmic(axes, dict(zip(rows, values, strict=True)), unit)
        axes.tick_params(labelbottom=False)


def _timeline(layer: LayerFigures, report: FpgaFigures, figure: Figure) -> None:
    jobs, whole = figure.subplots(1, 2, sharey=True, width_ratios=(5, 1))
    rows, end = named_rows(jobs, [stage.name for stage in layer.stages]), layer.recorded
    for row, stage in zip(rows, layer.stages, strict=True):
        spans = [(start, stop - start) for start, stop in stage.spans if start < end]
        shades = (ORANGE, "#f0b565") if uses_dram(stage) else (BLUE, "#74a0d4")
        # The edge keeps the shortest jobs in sight.
        jobs.broken_barh(spans, (row - 0.36, 0.72), color=shades, linewidth=0.3)
        bar = whole.barh(row, stage.busy / layer.cycles, 0.72, color=shades[0])
        whole.bar_label(bar, fmt="{:.0%}", padding=3)
    part = f"the first {end:,} of" if end < layer.cycles else "all"
    title = f"{drawing.label(layer.name)}, {layer.method}: {part} {layer.cycles:,} cycles"
    jobs.set_title(title, loc="left", fontsize="medium")
    jobs.set_xlim(0, end)
    jobs.xaxis.set_major_formatter("{x:,.0f}")
    whole.set_title("busy, in all cycles", loc="left", fontsize="medium")
    whole.set(xlim=(0, 1.35), xticks=[])
    whole.spines["bottom"].set_visible(False)
    _legend(figure, {"computing": BLUE, "transfer to or from DRAM": ORANGE})
    figure.set_size_inches(2 * WIDTH, 1.1 + 0.23 * len(rows))
