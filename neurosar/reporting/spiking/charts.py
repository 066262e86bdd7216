"""The charts of a spiking network."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from neurosar.documents.drawing import BLUE, GREEN, GREY, ORANGE, WIDTH, in_units, named_rows
from neurosar.reporting.charts import MOST_ROWS, Charts, draw_energy_by_layer
from neurosar.reporting.spiking.figures import SpikingFigures
from neurosar.reporting.spiking.mesh_chart import draw_mesh
from neurosar.reporting.spreads import Spread
from neurosar.reporting.task_charts import task_charts


def charts(report: SpikingFigures) -> Charts:
    return {
        "layers": (report.layer_energy, _layers),
        "spread": (report.energy_spread, _energy_spread),
        "mesh": (report.mesh, draw_mesh),
        "mismatch": (report.mismatch and report.mismatch.accuracy, _mismatch),
        **task_charts(report),
        "steps": (report.against_steps, _steps),
        "raster": (report.raster, _raster),
    }


def _layers(report: SpikingFigures, figure: Figure) -> None:
    parts = ("synapses", "neurons", "routing")
    layers = {x.name: {part: getattr(x, part) for part in parts} for x in report.layer_energy}
    draw_energy_by_layer(layers, figure)


def _histogram(figure: Figure, spread: Spread, counted: str) -> None:
    axes, margin = figure.subplots(), 0.0
    if spread.highest - spread.lowest <= 1e-9 * spread.highest:
        margin = 0.01 * spread.highest or 1e-12
    edges = np.linspace(spread.lowest - margin, spread.highest + margin, len(spread.histogram) + 1)
    counts = [sum(spread.histogram)] * len(spread.histogram) if margin else spread.histogram
    axes.stairs(counts, edges, fill=True, color=BLUE)
    axes.axvline(spread.mean, color=ORANGE, label="mean")
    axes.set_ylabel(counted)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.set_figheight(2.2)


def _energy_spread(report: SpikingFigures, figure: Figure) -> None:
    assert report.energy_spread is not None
    _histogram(figure, report.energy_spread, "samples")
    in_units(figure.axes[0].xaxis, "J")
    figure.axes[0].legend()


def _mismatch(report: SpikingFigures, figure: Figure) -> None:
    assert report.mismatch is not None
    assert report.mismatch.accuracy is not None
    assert report.accuracy is not None
    _histogram(figure, report.mismatch.accuracy, "chips")
    [axes] = figure.axes
    axes.axvline(
        report.accuracy.after.accuracy, color=GREEN, linestyle="--", label=report.shown_chip
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.legend()


def _steps(report: SpikingFigures, figure: Figure) -> None:
    axes, points = figure.subplots(), report.against_steps
    steps = [point.steps for point in points]
    axes.set_xlabel("steps")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if report.accuracy:
        rights = np.array([point.accuracy for point in points])
        axes.plot(steps, rights, "o-", color=BLUE, markersize=4)
        axes.axhline(report.accuracy.majority_baseline, color=GREY, linestyle=":")
        axes.set_ylabel("accuracy (dotted: majority class)", color=BLUE)
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if any(point.energy is not None for point in points):
        axes = axes.twinx() if report.accuracy else axes
        energies = np.array([point.energy for point in points], float)
        axes.plot(steps, energies, "s-", color=ORANGE, markersize=4)
        axes.set_ylabel("energy", color=ORANGE)
        axes.set_ylim(bottom=0)
        in_units(axes.yaxis, "J")


def _raster(report: SpikingFigures, figure: Figure) -> None:
    axes, layers = figure.subplots(), list(report.raster.items())
    layers = layers[:: -(-len(layers) // MOST_ROWS)]
    for row, (_, lines) in enumerate(layers):
        neuron, step = np.nonzero(np.array([list(line) for line in lines]) == "1")
        height = row - 0.42 + 0.84 * (neuron + 0.5) / len(lines)
        # One line with gaps keeps the file small.
        gaps = np.full(len(step), np.nan)
        x, y = np.column_stack([step + 0.62, step + 1.38, gaps]), np.repeat(height, 3)
        axes.plot(x.ravel(), y, color=(BLUE, GREEN)[row % 2], linewidth=1.2, solid_capstyle="butt")
        axes.axhline(row + 0.5, color=GREY, linewidth=0.3)
    named_rows(axes, [name for name, _ in layers])
    figure.set_size_inches(2 * WIDTH, 0.7 + 0.52 * len(layers))
    axes.set(xlabel="step", xlim=(0.5, len(layers[0][1][0]) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
