"""What stopping at a clear answer keeps of the accuracy, and saves in energy and time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurosar.costs.energy import Bill
from neurosar.costs.timing import Times
from neurosar.runs.run import Run

_SHARES = (0.15, 0.3, 0.5, 0.75, 1.0)
"""The margins shown by default, as shares of a typical final lead."""


@dataclass(frozen=True)
class EarlyStop:
    margin: float
    steps_read: float
    steps_run: float
    """These are more than are read, as the input runs ahead until the answer is out."""
    accuracy: float | None
    same_answers: float
    energy: float | None
    latency: float | None


def early_stops(
    run: Run, bill: Bill | None, times: Times | None, margins: float | Sequence[float] | None
) -> tuple[EarlyStop, ...]:
    has_leads = run.has_classes and not (run.fixed_steps or run.readout.is_function)
    if margins is None and (run.steps == 1 or not (has_leads and run.holds_all_steps)):
        return ()
    standings, found = run.leads_by_step(), []
    if margins is None:
        typical = np.median(standings.leads[standings.ends]) * np.array(_SHARES)
        is_whole = (standings.leads % 1 == 0).all()
        rounded = np.ceil(typical) if is_whole else np.array([float(f"{x:.2g}") for x in typical])
        margins = np.unique(rounded[rounded > 0]).tolist()
    depth = times.depth if times else 0
    for margin in np.ravel(margins).tolist():
        stopped = standings.stopped(margin)
        ran = np.minimum(stopped.steps + depth, run.timeline.lengths)
        energy = bill.cut_short(ran) if bill else None
        latency = None
        if times and energy is not None:
            latency = float(times.until(stopped.steps + depth).mean())
        right = None if run.labels is None else float((stopped.predictions == run.labels).mean())
        same = float((stopped.predictions == standings.leaders[standings.ends]).mean())
        steps = float(stopped.steps.mean()), float(ran.mean())
        found.append(EarlyStop(float(margin), *steps, right, same, energy, latency))
    return tuple(found)
