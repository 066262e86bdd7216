"""How a count, an energy or a time spreads over the steps of a run."""

from dataclasses import dataclass

import numpy as np

from neurosar.runs.timeline import Thinned, Timeline

PERCENTILES = (5, 50, 95, 99, 99.9)


@dataclass(frozen=True)
class StepSpread:
    """The spread of a figure over all steps of all samples.

    A percentile is the least value that so many percent of the steps do not exceed.

    Attributes:
        rank_error: It is 0 if every step was looked at. In a very long run the percentiles come
            from a sample of the steps. With 95% confidence, the share of all steps below each is
            then off by at most this much.
    """

    mean: float
    p5: float
    median: float
    p95: float
    p99: float
    p999: float
    highest: float
    rank_error: float

    @classmethod
    def of(cls, values: np.ndarray, timeline: Timeline, total: float | None = None) -> "StepSpread":
        """`values` are laid out as `timeline` says. `total` is their exact sum, if it is known."""
        mean = float(timeline.mean(values) if total is None else total / timeline.steps)
        values, weights = timeline.counted(values)
        order = np.argsort(values)
        # Rounding must not move a percentile to the next step.
        ranks = np.array(PERCENTILES) / 100 * weights.sum() * (1 - 1e-12)
        places = order[np.append(np.searchsorted(weights[order].cumsum(), ranks), -1)]
        error = timeline.rank_error if isinstance(timeline, Thinned) else 0.0
        return cls(mean, *values[places].astype(float).tolist(), error)  # type: ignore[call-arg]
