"""A sweep's rows as tables to read, and as the lines of a CSV file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from neurosar.documents.tables import PLAIN, Cell, Number, Table, si_unit
from neurosar.findings import findings_in
from neurosar.support.text import si
from neurosar.sweeps.front import job_of, objectives, rivals
from neurosar.sweeps.measures import in_order, measure
from neurosar.sweeps.rows import Row, SweepTable
from neurosar.sweeps.settings import SETTINGS

_SEVERAL_FRONTS = (
    "Each row competes only with those at the same operating point, and on the same samples or "
    "with the same model and shape."
)


@dataclass(frozen=True)
class _Mean(Number):
    deviation: float | None = None

    def __str__(self) -> str:
        values = (self.value,) if self.deviation is None else (self.value, self.deviation)
        if self.unit == "%" and 0 < self.value < 1e-4:  # a duty, or a few missed deadlines
            return "<0.01%"
        if self.unit == PLAIN:
            return " +- ".join(str(Number(x, PLAIN)) for x in values)
        return " +- ".join(f"{x:.2%}" if self.unit == "%" else si(x, self.unit) for x in values)


def _ours(row: Row, name: str) -> Cell:
    if isinstance(found := row.ours.get(name, ""), str):
        return found
    # The size of a model, or of a class, is the same for every seed.
    is_constant = found.lowest == found.highest and not measure(name).varies
    return _Mean(found.mean, measure(name).unit, deviation=None if is_constant else found.deviation)


def _table(table: SweepTable) -> Table:
    """Published figures stand beside ours, each row of them on a line of its own that says so."""
    rows, columns = table.rows, table.columns
    beside = any(row.published for row in rows)
    has_seeds = any(len(row.points) > 1 or row.points[0].error for row in rows)
    lines: list[list[Cell]] = []
    for row in rows:
        finished = sum(point.error is None for point in row.points)
        seeds: Cell = Number(finished)
        if finished < len(row.points):
            seeds = f"{finished} of {len(row.points)}" if finished else "FAILED"
        figures = [_ours(row, name) for name in columns]
        lines.append([row.name, *["ours"] * beside, *[seeds] * has_seeds, *figures])
        if row.published:
            figures = [
                _Mean(row.published[name], measure(name).unit) if name in row.published else ""
                for name in columns
            ]
            lines.append(["", "published", *[""] * has_seeds, *figures])
    headings = [measure(name).heading for name in columns]
    header = ["Row", *["figures"] * beside, *["seeds"] * has_seeds, *headings]
    return Table(table.key, table.title, header, lines, table.notes)


def tables_of(
    tables: Sequence[SweepTable], rows: list[Row], front: list[Row], by: str
) -> list[Table]:
    """Give the sweep file's tables, and that of the front if several of the `rows` compete."""
    found = list(map(_table, tables))
    if len(priced := rivals(rows)) > 1:
        title = f"Pareto front: {len(front)} of the {len(priced)} rows that have these figures"
        columns = tuple(objectives(front, by))
        numbered = (replace(x, name=f"{n}. {x.name}", published={}) for n, x in enumerate(front, 1))
        notes = (_SEVERAL_FRONTS,) * (len(set(map(job_of, front))) > 1)
        found.append(_table(SweepTable("front", title, columns, tuple(numbered), notes)))
    return found


def records_of(tables: Sequence[SweepTable], notes: Sequence[str]) -> Iterator[list[object]]:
    """Give a line for each point and each published row, in full precision and SI units."""
    rows = [(table.key, row) for table in tables for row in table.rows]
    settings = [n for n in SETTINGS if any(row.settings.get(n) is not None for _, row in rows)]
    measures = in_order(name for _, row in rows for name in (*row.ours, *row.published))
    headings = [f"{n} ({unit})" if (unit := si_unit(measure(n).unit)) else n for n in measures]
    yield ["table", "row", "figures", *settings, "seed", *headings, "error", "findings"]
    for key, row in rows:
        entries: list[Any] = [("ours", p.seed, p.figures, p.error, p.notes) for p in row.points]
        entries += [("published", None, row.published, None, ())] * bool(row.published)
        for origin, seed, figures, error, own_notes in entries:
            codes = " ".join(dict.fromkeys(x.code for x in findings_in([*notes, *own_notes])))
            line = [key, row.name, origin, *map(row.settings.get, settings), seed]
            yield [*line, *map(figures.get, measures), error, codes]
