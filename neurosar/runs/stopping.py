"""Ending an inference once its answer is clear.

No step depends on a later one, so a finished run shows what each sample would have answered.
"""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.readout import Readout
from neurosar.runs.steps import Steps, timeline_of
from neurosar.runs.timeline import Ragged


@dataclass(frozen=True, eq=False)
class Stopped:
    steps: np.ndarray
    """For each sample, the number of steps of output that were read."""
    predictions: np.ndarray


class ClassLeads:
    """The leading class after each step, and its lead over the second, sample after sample."""

    def __init__(self, output: np.ndarray, readout: Readout) -> None:
        timeline = timeline_of(output)
        self.layout = layout = Ragged(timeline.lengths)
        self.ends = layout.ends[1]
        self.leaders, self.leads = np.empty(layout.steps, np.int64), np.empty(layout.steps)
        for group in timeline.groups():
            lengths = timeline.lengths[group]
            own = output.padded(group, lengths.max()) if isinstance(output, Steps) else output
            samples, steps = Ragged(lengths).places
            so_far = readout.running(own)[steps, samples]
            scores = readout.scores(readout.finished(so_far.reshape(len(steps), -1), steps + 1))
            second, first = np.partition(scores, -2)[:, -2:].T
            columns = layout.columns(group)
            self.leaders[columns], self.leads[columns] = scores.argmax(1), first - second

    def stopped(self, margin: float) -> Stopped:
        if not (isinstance(margin, Real) and 0 < float(margin) < np.inf):
            raise NeurosarError(f"The margin for stopping must be a number above 0, not {margin}.")
        is_over = self.leads >= margin
        is_over[self.ends] = True
        over = np.flatnonzero(is_over)
        last = over[np.searchsorted(over, self.layout.starts)]
        return Stopped(last - self.layout.starts + 1, self.leaders[last])
