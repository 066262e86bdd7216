"""What the JSON and CSV files of reports hold."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from neurosar.documents.tables import Cell, Number, si_unit
from neurosar.findings import findings_in, plain_notes
from neurosar.reporting.comparing import comparison_notes, lowest_power
from neurosar.reporting.figures import Figures
from neurosar.reporting.views import summary, tables
from neurosar.support.installation import __version__

VERSION = 5
"""Version 4 has no tasks or lengths, so its `steps` are whole and `mismatch.agreement` is not null.

Version 3 has no `findings`, operating point or port. Version 2 has only spiking runs."""


def as_json(reports: Sequence[Figures]) -> dict[str, object]:
    header = {"format": "neurosar report", "version": VERSION, "written_by": __version__}
    units = {"energy_unit": "J per inference", "time_unit": "s", "power_unit": "W"}
    runs = [_findings(each.notes) | asdict(each, dict_factory=_without_nan) for each in reports]
    notes, leads = comparison_notes(reports), list(map(asdict, lowest_power(reports)))
    return header | units | _findings(notes) | {"runs": runs, "notes": notes, "lowest_power": leads}


def _without_nan(members: Iterable[tuple[str, object]]) -> dict[str, object]:
    """JSON has no NaN, so a metric that is not defined becomes null."""
    found = dict(members)
    for name, value in found.items():
        if isinstance(value, dict):
            found[name] = _without_nan(value.items())
        elif isinstance(value, float) and math.isnan(value):
            found[name] = None
    return found


def _findings(notes: Sequence[str]) -> dict[str, object]:
    return {"findings": [finding.as_json() for finding in findings_in(notes)]}


def as_records(reports: Sequence[Figures]) -> Iterator[Sequence[object]]:
    """Give one figure a line, in full precision and SI units."""
    notes = comparison_notes(reports)
    yield "run", "table", "row", "column", "value", "unit"
    yield from (("", "findings", x.code, x.severity, x, "") for x in findings_in(notes))
    for report in reports:
        yield from ((report.name, "findings", x.code, x.severity, x, "") for x in report.findings)
        for table in (summary(report), *tables(report).values()):
            columns = ["value"] if table.key == "summary" else table.header[1:]
            for row, *cells in table.rows:
                for column, cell in zip(columns, cells, strict=True):
                    if cell != "":
                        yield report.name, table.key, str(row), column, *_value(cell)
        yield from _numbered(report.name, "notes", report.notes)
    yield from _numbered("", "comparison", notes)


def _value(cell: Cell) -> tuple[object, str]:
    return (cell.value, si_unit(cell.unit)) if isinstance(cell, Number) else (cell, "")


def _numbered(run: str, table: str, notes: Sequence[str]) -> list[Sequence[object]]:
    return [(run, table, n, "note", note, "") for n, note in enumerate(plain_notes(notes), 1)]
