"""What the reader of a sweep's tables must know."""

from collections.abc import Sequence

from neurosar.errors import some_names
from neurosar.findings import Finding
from neurosar.reporting.comparing import DIFFERENT_RATES
from neurosar.sweeps.front import job_of, rivals, samples_of, score_of
from neurosar.sweeps.layout import in_common
from neurosar.sweeps.measures import measure
from neurosar.sweeps.rows import Row, SweepTable


def notes_on(tables: Sequence[SweepTable], rows: Sequence[Row], published_in: str) -> list[str]:
    """`rows` has each row of the tables once."""
    sources: dict[str, dict[str, None]] = {}
    for row in rows:
        for note in (note for point in row.points for note in point.notes):
            sources.setdefault(note, {})[row.name] = None
    notes: list[str] = [
        Finding(
            "different-samples",
            f"The rows of '{table.title}' were not all scored on the same samples.",
        )
        for table in tables
        if len({samples_of(row) for row in table.rows if score_of(row)}) > 1
    ]
    rates: dict[str, set[str]] = {}
    for row in rivals(rows):
        if row.settings.get("step_time") and "time_bin" not in row.ours:
            rates.setdefault(job_of(row), set()).add(f"{row.mean('throughput'):.6g}")
    notes += [DIFFERENT_RATES] * any(len(each) > 1 for each in rates.values())
    if shared := in_common([row.settings for row in rows]):
        notes.append(f"In every row: {shared}.")
    measured = sum(bool(row.ours) for row in rows)
    notes += [
        note if len(names) >= measured else _with_rows(note, list(names))
        for note, names in sources.items()
    ]
    if any(row.published for row in rows):
        notes += ["ours: computed by this sweep.", f"published: {published_in}"]
    if any(len(row.points) > 1 for row in rows):
        notes.append("Figures are means over the seeds, +- their sample standard deviation.")
    shown = [name for table in tables for name in table.columns]
    return notes + [measure(name).meaning for name in dict.fromkeys(shown) if measure(name).meaning]


def _with_rows(note: str, rows: list[str]) -> str:
    text = f"{note} Rows: {some_names(rows)}."
    return Finding(note.code, text) if isinstance(note, Finding) else text
