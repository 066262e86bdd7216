"""The words and tables of a report of either kind, which every format shows."""

from collections.abc import Mapping, Sequence

from neurosar.documents.document import Answer
from neurosar.documents.tables import Cell, Table, cell, cells
from neurosar.reporting.answers import QUESTIONS, accuracy_interval
from neurosar.reporting.comparing import lowest_power, point_of
from neurosar.reporting.figures import Figures
from neurosar.reporting.fpga import answers as fpga_answers
from neurosar.reporting.fpga import tables as fpga_tables
from neurosar.reporting.spiking import answers as spiking_answers
from neurosar.reporting.spiking import tables as spiking_tables
from neurosar.reporting.task_views import leading

_ANSWERS = {"spiking": spiking_answers, "fpga": fpga_answers}
_TABLES = {"spiking": spiking_tables, "fpga": fpga_tables}


def heading(report: Figures) -> str:
    point = "" if report.keeps_up is None else f", {report.operating_point}"
    return f"{report.name}: " * bool(report.name) + _ANSWERS[report.kind].heading(report) + point


def answers(report: Figures) -> list[Answer]:
    found = _ANSWERS[report.kind].answers(report)
    return [Answer(question, *each) for question, each in zip(QUESTIONS, found, strict=True)]


def tables(report: Figures) -> dict[str, Table]:
    """Give the tables that the run has figures for, by their keys."""
    return {table.key: table for table in _TABLES[report.kind].tables(report) if table.rows}


def summary(report: Figures) -> Table:
    rows = [[*pair] for pair in _TABLES[report.kind].summary(report).items() if pair[1] != ""]
    header = ["figure", report.name or "value"]
    return Table("summary", "Summary, estimated for one inference", header, rows)


def compared(reports: Sequence[Figures]) -> list[Table]:
    """Give a table with a row for each run, and one of which run takes the least power."""
    metrics = dict.fromkeys((name for report in reports for name in leading(report)), "")
    rows = [_row(report, metrics) for report in reports]
    header = ["run", *(name for name in list(rows[0])[1:] if any(row[name] for row in rows))]
    title = f"Estimated for one inference, {point_of(reports)}"
    found = [Table("comparison", title, header, [[row[name] for name in header] for row in rows])]
    if sum(report.power_line is not None for report in reports) > 1:
        leads: list[list[Cell]] = [
            [lead.name, *cells([lead.lowest, lead.highest], "/s")] for lead in lowest_power(reports)
        ]
        title = "The least estimated power at each rate, whatever the accuracy"
        found.append(Table("lowest power", title, ["run", "from", "to"], leads))
    return found


def _row(report: Figures, metrics: Mapping[str, Cell]) -> dict[str, Cell]:
    bits, mapping = _TABLES[report.kind].setup(report)
    energy, deadlines = cell(report.energy, "J"), report.deadlines
    if report.is_partial or report.keeps_up is False:
        energy = f"{energy} in part" if energy else "cannot keep up"
    codes = list(dict.fromkeys(finding.code for finding in report.findings))
    return {
        "run": report.name,
        "hardware": report.priced_for or report.target,
        "bits": bits,
        "mapping": mapping,
        "accuracy": cell(report.headline_accuracy, "%"),
        "95% interval": accuracy_interval(report) if report.accuracy_interval else "",
        **metrics,
        **leading(report),
        "energy": energy,
        "dynamic": cell(None if report.is_partial else report.dynamic_energy, "J"),
        "static": cell(report.static_energy, "J"),
        "power": cell(report.power, "W"),
        "latency": cell(report.latency, "s"),
        "highest rate": cell(report.max_throughput, "/s"),
        "duty": cell(report.duty if deadlines else None, "%"),
        "late": cell(deadlines.missed / deadlines.checked if deadlines else None, "%"),
        "findings": "".join(codes[:1]) + f" +{len(codes) - 1}" * (len(codes) > 1),
    }
