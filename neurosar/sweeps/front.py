"""Which rows compete with each other, and which of those no other row beats."""

from collections.abc import Sequence

from neurosar.runs.task_metrics import main_metric, metric
from neurosar.sweeps.layout import identity
from neurosar.sweeps.rows import Row

COSTS = ("energy", "latency")
_MODEL = ("checkpoint", "model", "arguments", "classes", "input_shape")


def score_of(row: Row, by: str = "") -> str | None:
    """Name the metric in which a row competes: that of `front_by`, or else its readout's own."""
    means = {name: mean for name in row.ours if (mean := row.mean(name)) is not None}
    return name if (name := by.removeprefix("-")) in means else main_metric(means)


def objectives(rows: Sequence[Row], by: str = "") -> list[str]:
    scores = filter(None, (score_of(row, by) for row in rows))
    return [*dict.fromkeys(scores), *COSTS]


def rivals(rows: Sequence[Row]) -> list[Row]:
    """Give the rows with an energy and a latency and, if any of them has one, a score."""
    priced = [row for row in rows if None not in map(row.mean, COSTS)]
    return [row for row in priced if score_of(row)] or priced


def job_of(row: Row) -> str:
    """Give a key that is equal for rows that compete: at one operating point, on one test set.

    Recordings last as long in any bins, so their rows compete across step times.
    """
    paces = ["rate", *["step_time"] * ("time_bin" not in row.ours)]
    return samples_of(row) + identity(
        {key: row.settings.get(key) for key in paces}
        | {"port": row.settings.get("port") is not False, "score": score_of(row)}
    )


def samples_of(row: Row) -> str:
    """Scores compare on the same samples. Without them, only one model's costs compare."""
    settings = row.settings
    job = {"on": settings.get("test") or settings.get("data"), "samples": row.mean("samples")}
    if score_of(row) is None:
        job |= {key: settings.get(key) for key in _MODEL}
    return identity(job)


def pareto_front(rows: Sequence[Row], by: str = "") -> list[Row]:
    def merits(row: Row) -> tuple[float, ...]:
        score = score_of(row, by) or ""
        is_error = metric(score).is_error or by == f"-{score}"
        signs = {score: -1 if is_error else 1} | dict.fromkeys(COSTS, -1)
        # Equal means of different seeds' figures can differ in their last bit.
        means = (sign * (row.mean(name) or 0) for name, sign in signs.items())
        return tuple(float(f"{mean:.12g}") for mean in means)

    # In this order a row can only be beaten by one before it, and then by one on the front.
    fronts: dict[str, list[tuple[float, ...]]] = {}
    found = []
    for row in sorted(rivals(rows), key=merits, reverse=True):
        front, ours = fronts.setdefault(f"{job_of(row)}{score_of(row, by)}", []), merits(row)
        if not any(
            theirs != ours and all(a >= b for a, b in zip(theirs, ours, strict=True))
            for theirs in front
        ):
            front.append(ours)
            found.append(row)
    return found
