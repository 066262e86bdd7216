"""How spikes, energy and time spread over a run's steps, and what of it rests on a sample."""

from typing import Any

import numpy as np

from neurosar.costs.energy import Bill
from neurosar.costs.timing import Times
from neurosar.findings import Finding
from neurosar.runs.per_step import StepSpread
from neurosar.runs.run import Run
from neurosar.runs.timeline import Thinned


def step_figures(run: Run, bill: Bill | None, times: Times | None) -> dict[str, Any]:
    """The members of a report that are about steps."""
    timeline, lengths = run.timeline, run.lengths
    return {
        "steps": run.steps if lengths is None else timeline.mean_length,
        "length_range": None if lengths is None else (int(lengths.min()), run.steps),
        "spikes_per_step": run.spikes_per_step,
        "energy_per_step": bill and StepSpread.of(bill.dynamic, timeline, bill.spent.sum()),
        "time_per_step": times and StepSpread.of(times.pace.seconds, timeline),
    }


def sampling_findings(run: Run, times: Times | None, is_own_bill: bool) -> list[Finding]:
    """What a run that was too long to keep whole knows exactly, and how well it knows the rest."""
    if not isinstance(timeline := run.timeline, Thinned):
        return []
    drawn = int(timeline.drawn.sum())
    text = (
        f"Of its {run.steps:,} steps the run holds exact totals, the heaviest steps, and {drawn:,} "
        "drawn at random. Counts and dynamic energy are exact. Percentiles"
        f"{' and the number of missed deadlines' * bool(times and times.point.step_time)} rest on "
        f"that sample, and with 95% confidence are off by at most {timeline.rank_error:.1%} of the "
        "steps."
    )
    if times and times.pace.work:
        seconds = times.pace.seconds[:, timeline.drawn].mean(0)
        error = 1.96 * seconds.std() / np.sqrt(drawn) / timeline.mean(times.pace.seconds)
        text += (
            f" So does the time of the work, to within {error:.2%}, and with it duty, the highest "
            "rate, and latency and static energy unless an operating point sets them."
        )
    if is_own_bill:
        return [Finding("sampled-steps", f"{text} The worst step is exact.")]
    text += (
        " The heaviest steps were chosen at the prices of the run's own chip, so here the worst "
        f"step is a lower bound, which at most {3 / drawn:.3%} of the steps exceed."
    )
    return [Finding("sampled-steps", text)]
