"""What a sweep found."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial

from neurosar.documents.document import Document, Draw
from neurosar.documents.formats import Documented
from neurosar.documents.tables import si_unit
from neurosar.findings import Finding, findings_in
from neurosar.support.fingerprint import release
from neurosar.sweeps.front import pareto_front, rivals
from neurosar.sweeps.layout import identity, names
from neurosar.sweeps.measures import MEASURES
from neurosar.sweeps.notes import notes_on
from neurosar.sweeps.rows import Row, SweepTable
from neurosar.sweeps.tables import records_of, tables_of

VERSION = 2
"""Version 1 has no front_by, and no other scores than those of classes."""


@dataclass(frozen=True, repr=False)
class Sweep(Documented):
    """The tables of a sweep and its Pareto front. Print it, show it in a notebook, or `save` it.

    Attributes:
        title: The sweep file's title, or else its name.
        folder: The folder that holds the finished steps and results.json.
        published_in: The source of the rows' published figures.
        tables: The tables that were run, each with its rows.
        notes: The sweep file's notes, and notes on the points and settings that were left out.
        steps: The number of steps that the points need.
        computed: How many of them this call finished. The others were stored, or failed.
        front_by: The metric of the front, if another than the readout's own was asked for.

    Example:
        ```python
        result = neurosar.sweep("sweep.yaml")
        best = result.front[0]
        print(best.name, best.mean("energy"), result.failures)
        result.save("sweep.csv")
        ```
    """

    title: str
    folder: str
    published_in: str
    tables: tuple[SweepTable, ...]
    notes: tuple[str, ...]
    steps: int
    computed: int
    front_by: str = ""

    @cached_property
    def rows(self) -> list[Row]:
        """The rows of all tables, each once with all its seeds, under names that all differ."""
        rows: dict[str, Row] = {}
        for row in (row for table in self.tables for row in table.rows):
            key = identity(row.settings)
            rows[key] = rows[key].with_points(row.points) if key in rows else row
        found = list(rows.values())
        # A table's names leave out what only tells it from the other tables.
        fuller = list(zip(found, names([row.settings for row in found]), strict=True))
        says_more = any({*name.split("-")} - {*row.name.split("-")} for row, name in fuller)
        if len({row.name for row in found}) < len(found) or (says_more and len(found) > 1):
            return [replace(row, name=name) for row, name in fuller]
        return found

    @property
    def front(self) -> list[Row]:
        """The rows that no other beats in score, energy and latency together, by their means.

        The score is the readout's accuracy, IoU or R2, or the metric of `front_by`. Rows compete
        only at the same operating point, and on the same samples or, without data, with the same
        model and shape. The row with the best score comes first.
        """
        return pareto_front(self.rows, self.front_by)

    @property
    def failures(self) -> list[str]:
        """A line for each point that failed, with its row, its seed and the cause."""
        return [
            f"{row.name}, seed {point.seed}, in {point.error}"
            for row in self.rows
            for point in row.points
            if point.error
        ]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The notes that qualify the figures of any row, the serious ones first."""
        return findings_in(self._all_notes)

    def __repr__(self) -> str:
        return f"<Sweep of {len(self.rows)} rows in {self.folder}>"

    def document(self) -> Document:
        """Give the words, tables, charts and data that every format writes."""
        return Document(
            title=self.title,
            notes=self._all_notes,
            tables=tables_of(self.tables, self.rows, self.front, self.front_by),
            data=self._data,
            records=partial(records_of, self.tables, self.notes),
            charts=self._charts,
            layout="sweeps/page.html",
        )

    @property
    def _all_notes(self) -> list[str]:
        failed = (Finding("failed", failure) for failure in self.failures)
        return [*self.notes, *failed, *notes_on(self.tables, self.rows, self.published_in)]

    def _data(self) -> dict[str, object]:
        return {
            "format": "neurosar sweep",
            "version": VERSION,
            "written_by": release(),
            "units": {name: si_unit(measure.unit) for name, measure in MEASURES.items()},
            **asdict(self),
            "notes": self._all_notes,
            "findings": [finding.as_json() for finding in self.findings],
            "front": [asdict(row) for row in self.front],
            "failures": self.failures,
        }

    def _charts(self) -> dict[str, Draw]:
        from neurosar.sweeps.chart import draw_front  # matplotlib is slow to import

        rows = rivals(self.rows)
        return (
            {"front": partial(draw_front, rows, self.front, self.front_by)} if len(rows) > 1 else {}
        )
