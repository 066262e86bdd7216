"""From a sweep file to its tables, their rows, and each row's points."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

from neurosar.errors import NeurosarError, some_names
from neurosar.models.catalogue import spelt
from neurosar.sweeps.file import RowSpec, SweepFile, TableSpec
from neurosar.sweeps.plan import Planned, Planner, Unsuited
from neurosar.sweeps.settings import SETTINGS, Grid, Point, anchored, names_a_file

MAX_POINTS = 100_000
_PLAIN = (
    "data",
    "test",
    "checkpoint",
    "preset",
    "model",
    "readout",
    "fusion",
    "target",
    "method",
    "design",
    "input_shape",
)
_SPELLINGS = {"steps": "t{}", "weight_bits": "{}bit", "bits": "{}bit"} | dict.fromkeys(_PLAIN, "{}")


@dataclass(eq=False)
class PlannedRow:
    """The points that differ only in their seed."""

    settings: Point
    published: dict[str, float]
    points: dict[int, Planned] = field(default_factory=dict)
    name: str = ""


@dataclass(frozen=True)
class PlannedTable:
    key: str
    title: str
    columns: list[str]
    notes: list[str]
    rows: list[PlannedRow]


class _Use:
    """The settings that some points were given, and those that they took."""

    def __init__(self) -> None:
        self.given, self.taken, self.spare = set[str](), set[str](), {"target"}

    def add(self, point: Point, planned: Planned) -> None:
        self.given |= {name for name, value in point.items() if value is not None}
        self.taken |= planned.settings.keys()
        self.spare |= planned.spare

    def require_applies(self, names: Iterable[str], place: str) -> None:
        if idle := self.given.intersection(names) - self.taken - self.spare:
            raise NeurosarError(
                f"'{min(idle)}' applies to no point of {place}. Leave it out, or see in "
                "docs/sweep.md what it goes with."
            )


def identity(settings: Point) -> str:
    return json.dumps({k: v for k, v in settings.items() if v is not None}, sort_keys=True)


def lay_out(
    file: SweepFile, folder: Path, overrides: Grid, planner: Planner
) -> tuple[list[PlannedTable], list[str]]:
    """The tables, and notes on what was left out. The file's paths start from `folder`."""
    _require_few_points(file, overrides)
    rows: dict[str, dict[str, PlannedRow]] = {key: {} for key in _tables(file)}
    unsuited: Counter[str] = Counter()
    whole = _Use()
    for key, table in _tables(file).items():
        in_table = _Use()
        for number, spec in enumerate(_rows(file, table), 1):
            if spec.published and (clash := spec.grid.keys() & overrides.keys()):
                raise NeurosarError(
                    f"The rows' published figures are for their own '{min(clash)}', so it cannot "
                    "be set. Choose rows with --only, or edit a copy of the sweep file."
                )
            place, in_row = f"row {number}" + f" of table {key}" * bool(file.tables), _Use()
            grid = _grid(file, table, spec, overrides)
            for point in _points(anchored(grid, folder)):
                try:
                    planned = planner.plan(point)
                except Unsuited as reason:
                    unsuited[str(reason)] += 1
                    continue
                for use in (whole, in_table, in_row):
                    use.add(point, planned)
                _add(rows[key], planned, spec.published, place)
            in_row.require_applies(spec.grid, place)
        in_table.require_applies(table.grid, f"table {key}")
    if not whole.taken:
        raise NeurosarError(f"No point of the sweep can run: {next(iter(unsuited))}.")
    whole.require_applies(SETTINGS, "the sweep")
    tables = []
    for key, table in _tables(file).items():
        found = list(rows[key].values())
        named_by = table.named_by or file.named_by
        for row, name in zip(found, names([r.settings for r in found], named_by), strict=True):
            row.name = name
        title = table.title or (f"Table {key}" if file.tables else "Results")
        tables.append(PlannedTable(key, title, table.columns or file.columns, table.notes, found))
    notes = [f"Left out {count} point(s): {why}." for why, count in unsuited.items()]
    if unused := sorted(whole.given - whole.taken - {"target"}):
        notes.append(
            f"Not used, {'with' if 'data' in whole.taken else 'without'} data: {', '.join(unused)}."
        )
    return tables, notes


def _tables(file: SweepFile) -> dict[str, TableSpec]:
    return file.tables or {"results": TableSpec()}


def _rows(file: SweepFile, table: TableSpec) -> list[RowSpec]:
    return table.rows or file.rows or [RowSpec()]


def _grid(file: SweepFile, table: TableSpec, row: RowSpec, overrides: Grid) -> Grid:
    """A table with `data: none` is about something else than the user's data."""
    own = table.grid | row.grid
    return file.grid | own | overrides | ({"data": [None]} if own.get("data") == [None] else {})


def _require_few_points(file: SweepFile, overrides: Grid) -> None:
    count = 0
    for table in _tables(file).values():
        grids = (_grid(file, table, row, overrides) for row in _rows(file, table))
        count += sum(math.prod(map(len, grid.values())) for grid in grids)
        if count > MAX_POINTS:
            raise NeurosarError(
                f"The sweep has at least {count:,} points; the limit is {MAX_POINTS:,}. Give fewer "
                "values, or use rows for the combinations that matter."
            )


def _add(
    rows: dict[str, PlannedRow], planned: Planned, published: dict[str, float], place: str
) -> None:
    settings = {name: value for name, value in planned.settings.items() if name != "seed"}
    row = rows.setdefault(identity(settings), PlannedRow(settings, {}))
    for name, value in published.items():
        if row.published.setdefault(name, value) != value:
            raise NeurosarError(
                f"The settings of {place} are an earlier row's, and its published {name} is not. "
                "Put it in another table."
            )
    row.points[planned.settings.get("seed") or 0] = planned


def _points(grid: Grid) -> Iterator[Point]:
    for values in product(*grid.values()):
        yield dict(zip(grid, values, strict=True))


def names(points: Sequence[Point], named_by: Sequence[str] = ()) -> list[str]:
    """Name each point by the settings in which they differ, as in siamese-max-t8-loihi2."""
    shown = [
        name
        for name in SETTINGS
        if name in named_by or len({repr(point[name]) for point in points if name in point}) > 1
    ]
    if not shown or len({_name(point, shown) for point in points}) < len(points):
        telling = ("checkpoint", "preset", "model", "target")
        shown = [name for name in SETTINGS if name in shown or name in telling]
    found, seen = [], Counter[str]()
    for point in points:
        name = _name(point, shown)
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return found


def in_common(points: Sequence[Point]) -> str:
    return ", ".join(
        f"{name}={Path(value).name if names_a_file(name, value) else value}"
        for name in SETTINGS
        if (value := points[0].get(name)) is not None
        and all(point.get(name) == value for point in points)
    )


def _name(point: Point, shown: Sequence[str]) -> str:
    parts = (_spelt(name, point[name]) for name in shown if point.get(name) is not None)
    return "-".join(parts) or "default"


def _spelt(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return "-".join(f"{key}={each}".replace(" ", "") for key, each in value.items())
    if names_a_file(name, value):
        value = value.rpartition(":")[2] if name == "model" else Path(value).stem
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    return _SPELLINGS.get(name, name + "={}").format(
        text.lower() if isinstance(value, bool) else text
    )


def chosen(
    tables: list[PlannedTable], keys: Sequence[str], patterns: Sequence[str]
) -> list[PlannedTable]:
    """Keep the tables and rows that were asked for. A key such as 2,3,4 answers to each part."""
    answers_to = {table.key: {*map(spelt, [table.key, *table.key.split(",")])} for table in tables}
    for key in keys:
        if not any(spelt(key) in each for each in answers_to.values()):
            raise NeurosarError(f"There is no table '{key}'. Choose from: {', '.join(answers_to)}.")
    tables = [t for t in tables if not keys or answers_to[t.key] & set(map(spelt, keys))]
    all_names = list(dict.fromkeys(row.name for table in tables for row in table.rows))
    wanted = set() if patterns else set(all_names)
    for pattern in patterns:
        if not (matches := [name for name in all_names if matching(name, pattern)]):
            raise NeurosarError(
                f"There is no row '{pattern}'. The rows: {some_names(all_names)}; --dry-run "
                "lists them."
            )
        wanted.update(matches)
    tables = [replace(t, rows=[row for row in t.rows if row.name in wanted]) for t in tables]
    return [table for table in tables if table.rows]


def matching(name: str, pattern: str) -> bool:
    return spelt(name) == spelt(pattern) or fnmatchcase(spelt(name), spelt(pattern))
