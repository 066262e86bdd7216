"""The loss and the metrics over the epochs, as a picture or a table."""

import csv
from collections.abc import Sequence
from pathlib import Path

from neurosar.errors import NeurosarError
from neurosar.runs.task_metrics import metric
from neurosar.support.files import replacing, require_writable
from neurosar.training.epoch import Epoch

_FORMATS = (".png", ".svg", ".pdf", ".csv")


def check_curves_path(path: Path) -> None:
    require_writable(path)
    if path.suffix.lower() not in _FORMATS:
        raise NeurosarError(f"Cannot write curves to {path}. End it in {', '.join(_FORMATS)}.")


def save_curves(history: Sequence[Epoch], best: int, path: Path) -> None:
    check_curves_path(path)
    with replacing(path) as partial:
        if path.suffix.lower() == ".csv":
            with partial.open("w", newline="") as file:
                rows = [epoch.figures() for epoch in history]
                writer = csv.DictWriter(file, list({name: 0 for row in rows for name in row}))
                writer.writeheader()
                writer.writerows(rows)
        else:
            _draw(history, best, partial, path.suffix.lower()[1:])


def _draw(history: Sequence[Epoch], best: int, path: Path, kind: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    names = ["loss", *["accuracy"] * (history[-1].accuracy is not None), *history[-1].metrics]
    figure = Figure(figsize=(4.5 * len(names), 3.4), layout="constrained")
    for axes, title in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        lines = {"training": title, "validation": f"validation_{title}"}
        lines |= {"validation, macro F1": "validation_macro_f1"} if title == "accuracy" else {}
        for label, name in lines.items():
            values = [epoch.figures().get(name) for epoch in history]
            if None not in values:
                axes.plot([epoch.epoch for epoch in history], values, ".-", label=label)
        axes.axvline(best, color="grey", linestyle=":", label="kept")
        axes.set(xlabel="epoch", ylabel=metric(title).heading.replace("$", r"\$"))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False)
    figure.savefig(path, format=kind, dpi=150)
