"""The document of a report, or of several side by side."""

from collections.abc import Sequence
from functools import partial

from neurosar.documents.document import Document, Draw
from neurosar.documents.tables import Table
from neurosar.reporting import views
from neurosar.reporting.comparing import comparison_notes
from neurosar.reporting.figures import Figures
from neurosar.reporting.fpga.figures import FpgaFigures
from neurosar.reporting.fpga.tables import longest_layers
from neurosar.reporting.saving import as_json, as_records
from neurosar.targets.figures import cited

_IN_BRIEF = ("accuracy", "activity", "programs", "components", "stopping", "methods", "refused")


def document_of(reports: Sequence[Figures]) -> Document:
    """Give a single report's own document, or a comparison's with a section for each report."""
    document = partial(
        Document,
        data=partial(as_json, reports),
        records=partial(as_records, reports),
        charts=partial(_charts, reports),
        layout="reporting/page.html",
    )
    if len(reports) > 1:
        notes, sections = comparison_notes(reports), [document_of([each]) for each in reports]
        compared = views.compared(reports)
        return document(title="", notes=notes, tables=compared, sections=sections, subject=reports)
    [report] = reports
    tables = views.tables(report)
    return document(
        title=views.heading(report),
        name=report.name,
        notes=report.notes,
        answers=views.answers(report),
        tables=[views.summary(report), *tables.values()],
        brief=_brief(report, tables),
        subject=report,
    )


def _brief(report: Figures, tables: dict[str, Table]) -> list[Table | str]:
    """Give the main tables, and the sources of the prices in them."""
    sources = dict.fromkeys(
        "Published: " * (item.basis == "published") + cited(item.basis, item.source)
        for item in report.energy_items
    )
    longest = [longest_layers(report)] if isinstance(report, FpgaFigures) else []
    keys = _IN_BRIEF if report.accuracy else (*_IN_BRIEF, "metrics", "iou")
    return [*longest, *(x for key, x in tables.items() if key in keys), "\n".join(sources)]


def _charts(reports: Sequence[Figures]) -> dict[str, Draw]:
    # These modules import matplotlib, which is slow.
    from neurosar.reporting import charts, comparison_charts
    from neurosar.reporting.fpga import charts as fpga
    from neurosar.reporting.spiking import charts as spiking

    found: dict[str, Draw] = {"comparison": partial(comparison_charts.draw_comparison, reports)}
    if len(reports) == 1:
        [report] = reports
        own = {"spiking": spiking, "fpga": fpga}[report.kind].charts(report)
        drawn = charts.charts(report) | own
        found = {name: partial(draw, report) for name, (known, draw) in drawn.items() if known}
    if any(report.power_line for report in reports):
        found["power"] = partial(comparison_charts.draw_power, reports)
    return found
