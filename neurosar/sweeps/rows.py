"""The figures of a sweep's points, and their means in its rows."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from neurosar.findings import Finding, stored_notes
from neurosar.support.fingerprint import release
from neurosar.sweeps.layout import PlannedRow
from neurosar.sweeps.measures import follows_readout, in_order
from neurosar.sweeps.plan import Planned
from neurosar.sweeps.settings import Point
from neurosar.sweeps.store import Store


@dataclass(frozen=True)
class PointResult:
    """What one combination of settings gave with one seed.

    Attributes:
        seed: The seed of its training, its Poisson spikes and its mismatch.
        figures: Its figures by name, such as "r2" and "energy", in SI units. Text, such as
            "does not fit", says why there is no number. It is empty if the point failed.
        files: The paths of the checkpoint, network and run that its steps wrote, under "train",
            "convert", and "simulate" or "emulate".
        notes: The findings and other notes of its steps.
        error: The step in which it failed and why, or None.
    """

    seed: int
    figures: dict[str, float | str]
    files: dict[str, str]
    notes: tuple[str, ...]
    error: str | None

    @classmethod
    def of(
        cls, seed: int, planned: Planned, store: Store, failures: Mapping[str, str]
    ) -> "PointResult":
        figures: dict[str, float | str] = {}
        files, notes, error = {}, list[str](), None
        for step in planned.steps:
            if (record := store.record(step)) is None:
                error = failures.get(step.key, f"{step.kind}: its record is not in the folder.")
                figures = {}
                break
            if step.kind in ("simulate", "emulate"):  # torch's scores are not the target's
                figures = {k: v for k, v in figures.items() if not follows_readout(k)}
            figures |= record.figures
            notes += stored_notes(record.notes)
            if record.written_by != release():
                text = f"Trained by neurosar {record.written_by}; this one could train differently."
                notes.append(Finding("other-release", text))
            if step.product and store.product(step).exists():
                files[step.kind] = str(store.product(step))
        return cls(seed, figures, files, tuple(dict.fromkeys(notes)), error)


@dataclass(frozen=True)
class OverSeeds:
    """One figure of a row, over the seeds that finished.

    Attributes:
        mean: The mean of their values.
        deviation: The sample standard deviation, or None for one seed.
        lowest: The lowest of their values.
        highest: The highest of their values.
    """

    mean: float
    deviation: float | None
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "OverSeeds":
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.mean(values), deviation, min(values), max(values))


@dataclass(frozen=True)
class Row:
    """The points of a sweep that differ only in their seed.

    Attributes:
        name: A name made of the settings that tell it from other rows, such as "loihi2-4bit".
        settings: The settings that apply to it, but for the seed. None stands for the usual value.
        ours: Each figure over the points that finished, or text that says why there is no number.
        published: The figures that the sweep file quotes for it. They never enter a mean.
        points: The result for each seed.
    """

    name: str
    settings: Point
    ours: dict[str, OverSeeds | str]
    published: dict[str, float]
    points: tuple[PointResult, ...]

    @classmethod
    def of(cls, row: PlannedRow, store: Store, failures: Mapping[str, str]) -> "Row":
        points = [PointResult.of(*each, store, failures) for each in row.points.items()]
        return cls(row.name, row.settings, {}, row.published, ()).with_points(points)

    def with_points(self, more: Sequence[PointResult]) -> "Row":
        """Give a copy that has these points too, and means over all of them."""
        points = tuple({point.seed: point for point in (*self.points, *more)}.values())
        ours: dict[str, OverSeeds | str] = {}
        for name in in_order(name for point in points for name in point.figures):
            given = [point.figures[name] for point in points if name in point.figures]
            reason = next((value for value in given if isinstance(value, str)), None)
            ours[name] = reason or OverSeeds.of([float(value) for value in given])
        return replace(self, ours=ours, points=points)

    def mean(self, measure: str) -> float | None:
        """Give the mean of a figure such as "energy", or None if the row has no such number."""
        found = self.ours.get(measure)
        return found.mean if isinstance(found, OverSeeds) else None


@dataclass(frozen=True)
class SweepTable:
    """One table of a sweep file, with its results.

    Attributes:
        key: Its key in the file, or "results" if the file has no section `tables`.
        title: The line above it.
        columns: The names of the figures that it shows.
        rows: Its rows.
        notes: The notes that the file gives for it.
    """

    key: str
    title: str
    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    notes: tuple[str, ...]
