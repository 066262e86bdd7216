"""Ending an inference once its answer is clear.

No step depends on a later one, so a finished run shows what each sample would have answered.
"""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.readout import Readout


@dataclass(frozen=True, eq=False)
class Stopped:
    steps: np.ndarray
    """For each sample, the number of steps of output that were read."""
    predictions: np.ndarray


class ClassLeads:
    """The leading class after each step, and its lead over the second: [steps, samples]."""

    def __init__(self, output: np.ndarray, readout: Readout, lengths: np.ndarray | None) -> None:
        steps, samples = output.shape[:2]
        self.ends = np.full(samples, steps) if lengths is None else lengths
        read = np.minimum(np.arange(1, steps + 1)[:, None], self.ends)
        so_far = readout.running(output)[read - 1, np.arange(samples)]
        values = readout.finished(so_far.reshape(steps * samples, -1), read.ravel())
        scores = readout.scores(values).reshape(steps, samples, -1)
        second, first = np.moveaxis(np.partition(scores, -2)[..., -2:], -1, 0)
        self.leaders, self.leads = scores.argmax(2), first - second

    def stopped(self, margin: float) -> Stopped:
        if not (isinstance(margin, Real) and 0 < float(margin) < np.inf):
            raise NeurosarError(f"The margin for stopping must be a number above 0, not {margin}.")
        is_over = self.leads >= margin
        is_over[self.ends - 1, np.arange(len(self.ends))] = True
        last = is_over.argmax(0)
        return Stopped(last + 1, self.leaders[last, np.arange(len(last))])
