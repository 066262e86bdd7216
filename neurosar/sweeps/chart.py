"""The Pareto front among all the rows."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from neurosar.documents.drawing import BLUE, FAINT, GREY, WIDTH, in_units
from neurosar.sweeps.front import COSTS, objectives
from neurosar.sweeps.measures import measure
from neurosar.sweeps.rows import OverSeeds, Row

_MOST_NUMBERS = 30


def draw_front(rows: list[Row], front: list[Row], by: str, figure: Figure) -> None:
    scores = [name for name in objectives(rows, by) if name not in COSTS]
    pairs = [*((score, cost) for score in scores for cost in COSTS), COSTS]
    figure.set_size_inches(min(2, len(pairs)) * WIDTH, 3.4)
    numbers = {row.name: number for number, row in enumerate(front, 1)}
    [panels] = figure.subplots(1, len(pairs), squeeze=False)
    for axes, (up, across) in zip(panels, pairs, strict=True):
        labels: dict[tuple[float, float], list[int]] = {}
        for row in sorted(rows, key=lambda row: row.name in numbers):
            x, y = row.ours.get(across), row.ours.get(up)
            if isinstance(x, OverSeeds) and isinstance(y, OverSeeds):
                colour, fill = (BLUE, BLUE) if row.name in numbers else (GREY, "white")
                axes.errorbar(
                    x.mean, y.mean, y.deviation, x.deviation, "o", color=colour, mfc=fill, lw=0.8
                )
                if numbers.get(row.name, _MOST_NUMBERS + 1) <= _MOST_NUMBERS:
                    labels.setdefault((x.mean, y.mean), []).append(numbers[row.name])
        for place, shown in labels.items():
            text = ", ".join(map(str, sorted(shown)))
            axes.annotate(text, place, (5, 4), textcoords="offset points", color=BLUE)
        axes.set(xlabel=f"estimated {across}", ylabel=_label(up))
        for axis, name in ((axes.xaxis, across), (axes.yaxis, up)):
            if measure(name).unit == "%":
                axis.set_major_formatter(PercentFormatter(1))
            if name not in COSTS:
                continue
            means = [row.mean(name) or 0 for row in rows]
            if max(means) > 30 * min(means) > 0:
                axes.set(**{f"{axis.axis_name}scale": "log"})
                axis.set_minor_formatter(NullFormatter())
            in_units(axis, measure(name).unit)
        axes.margins(0.1)
        axes.grid(color=FAINT)


def _label(name: str) -> str:
    return "estimated " * (name in COSTS) + measure(name).heading.replace("$", r"\$")
