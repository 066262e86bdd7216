"""The tables of a spiking network."""

from collections.abc import Iterator
from dataclasses import astuple

from neurosar.documents.tables import Cell, Table, cell, cells
from neurosar.errors import some_names
from neurosar.reporting import tables as shared
from neurosar.reporting import task_views
from neurosar.reporting.answers import counted
from neurosar.reporting.mesh import MeshLoad
from neurosar.reporting.spiking.figures import SpikingFigures
from neurosar.reporting.spreads import Spread
from neurosar.support.text import si

_BUSIEST = 8
_SPREAD = ("mean", "deviation", "lowest", "5th percentile", "median", "95th percentile", "highest")
"""The names of the members of a `Spread`, but for its histogram."""


def summary(report: SpikingFigures) -> dict[str, Cell]:
    accuracy, chips = report.accuracy, report.mismatch.accuracy if report.mismatch else None
    return {
        **shared.summary_of_data(report),
        "steps": cell(report.steps),
        **dict(zip(("fewest steps", "most steps"), cells(report.length_range or ()), strict=False)),
        "mapping": report.mapping,
        "cores": cell(report.cores),
        "chips": cell(report.chips),
        "accuracy": cell(report.headline_accuracy, "%"),
        **task_views.leading(report),
        "readout": (report.readout or "") * report.has_own_readout,
        "deviation over chips": cell(chips.deviation if chips else None, "%"),
        "accuracy of one chip": cell(accuracy.after.accuracy if chips and accuracy else None, "%"),
        "which chip": report.shown_chip or "",
        "before conversion": shared.float_accuracy(report),
        **shared.summary_of_energy(report),
        **shared.summary_of_speed(report),
    }


def setup(report: SpikingFigures) -> tuple[str, str]:
    """Give the columns `bits` and `mapping` of the run's row in a comparison."""
    bits = str(report.weight_bits or "") if report.target != "float" else "float"
    if report.cores is None or report.chips is None:
        return bits, "none"
    chips = f" on {report.chips:,} chips" * (report.chips > 1)
    cores = counted(report.cores, "core")
    return bits, f"{report.mapping}{', ' * bool(report.mapping)}{cores}{chips}"


def tables(report: SpikingFigures) -> list[Table]:
    return [
        *_accuracy(report),
        *_energy(report),
        _activity(report),
        _per_step(report),
        _programs(report),
        _host(report),
        *(_mesh(report.mesh) if report.mesh else ()),
        *shared.constants_tables(report, "Prices", "convert"),
        shared.provenance_table(report, {"back end": report.backend}),
    ]


def _spreads(key: str, title: str, spreads: dict[str, Spread | None], unit: str) -> Table:
    known = {name: astuple(each) for name, each in spreads.items() if each}
    columns = zip(_SPREAD, *known.values(), strict=False) if known else ()
    rows = [[name, *cells(values, unit)] for name, *values in columns]
    return Table(key, title, ["figure", *known], rows)


def _accuracy(report: SpikingFigures) -> Iterator[Table]:
    after = f"on {report.shown_chip}" if report.shown_chip else "after conversion"
    yield from shared.accuracy_table(report, "before conversion", after)
    yield from task_views.task_tables(report, after)
    if chips := report.mismatch:
        spreads = {"accuracy": chips.accuracy, "same answers": chips.agreement}
        yield _spreads("mismatch", f"Over {chips.chips:,} mismatched chips", spreads, "%")
    yield shared.confusion_table(report)

    points = report.against_steps
    rows = [[str(x.steps), cell(x.accuracy, "%"), cell(x.energy, "J")] for x in points]
    yield Table("steps", "With fewer steps", ["steps", "accuracy", "energy"], rows)

    units = ("", "", "%", "%", "J", "s")
    rows = [[f"{x.margin:g}", *map(cell, astuple(x)[1:], units)] for x in report.early_stop]
    header = ["lead", "steps read", "steps run", "accuracy", "same answers", "energy", "latency"]
    yield Table("stopping", "Stopping once a class leads", header, rows)


def _energy(report: SpikingFigures) -> Iterator[Table]:
    yield shared.components_table(report)

    layers = map(astuple, report.layer_energy)
    rows = [[name, *cells([*parts, sum(parts)], "J")] for name, *parts in layers]
    header = ["layer", "synapses", "neurons", "routing", "total"]
    yield Table("layers", "Dynamic energy by layer", header, rows)
    yield _spreads("spread", "Over the samples", {"energy": report.energy_spread}, "J")

    estimates = report.paper_energy, report.conventional_energy
    rows = [[*shared.priced(each), each.source] for each in estimates]
    if report.energy is not None:
        what = "the full bill" if report.mesh else "events, updates and spikes"
        rows += [[what, "", "", cell(report.energy, "J"), f"this report, for {report.priced_for}"]]
    price = si(report.paper_energy.joules_each, "J")
    title = f"Synaptic operations alone at {price}, beside other estimates"
    yield Table("paper", title, [*shared.BILL_HEADER, "source"], rows)


def _activity(report: SpikingFigures) -> Table:
    header = ["layer", "kind", "neurons", "spikes", "rate", "synaptic ops", "events", "updates"]
    rows: list[list[Cell]] = [
        [
            layer.name,
            layer.kind,
            *cells([layer.neurons, layer.spikes]),
            cell(layer.firing_rate, "%"),
            *cells([layer.synaptic_ops, layer.synaptic_events, float(layer.neuron_updates)]),
        ]
        for layer in report.layers
    ]
    return Table("activity", "Activity in one inference", header, rows)


def _per_step(report: SpikingFigures) -> Table:
    figures = (
        ("spikes", report.spikes_per_step, ""),
        ("dynamic energy", report.energy_per_step, "J"),
        ("time", report.time_per_step, "s"),
    )
    rows = [[name, *cells(astuple(each)[:-1], unit)] for name, each, unit in figures if each]
    title = "In one step"
    if error := report.spikes_per_step.rank_error:
        title += f", from a sample of the steps: percentiles to within {100 * error:.1f} points"
    header = ["figure", "mean", "5%", "median", "95%", "99%", "99.9%", "highest"]
    return Table("percentiles", title, header, rows)


def _programs(report: SpikingFigures) -> Table:
    header = ["instructions", "variables", "bytes beyond LIF", "instructions beyond LIF"]
    rows: list[list[Cell]] = [
        [layer.name, *cells([*astuple(layer.program), layer.program.extra_instructions])]
        for layer in report.layers
        if layer.program
    ]
    return Table("programs", "The program of each neuron", ["layer", *header], rows)


def _host(report: SpikingFigures) -> Table:
    rows: list[list[Cell]] = []
    for layer in report.host.layers if report.host else ():
        share = cell(layer.operations / report.host.model_operations if report.host else None, "%")
        where = f"{layer.place} the neurons"
        rows.append([layer.name, where, layer.does, cell(float(layer.operations)), share])
    header = ["layer", "where", "what", "operations", "share of the model"]
    return Table("host", "On the host, and not priced", header, rows)


def _mesh(mesh: MeshLoad) -> Iterator[Table]:
    rows: list[list[Cell]] = []
    for limit in mesh.limits:
        amounts = cells([limit.used, limit.available], "bits" if limit.name == "memory" else "")
        rows.append([limit.name, *amounts, cell(limit.used / max(limit.available, 1), "%")])
    header = ["limit", "used", "available", "share"]
    yield Table("limits", "The fullest core for each limit", header, rows)

    rows = []
    for core in sorted(mesh.cores, key=lambda core: -max(core.receiving, core.sending))[:_BUSIEST]:
        counts = cells([core.synaptic_events, core.spikes, core.messages_in, core.messages_out])
        times = cells([core.receiving, core.sending], "s")
        rows.append([str(core.core), some_names(core.layers), *counts, *times])
    header = ["events", "spikes", "messages in", "messages out", "receiving", "sending"]
    title = "The busiest cores: counts for an inference, times for a step"
    yield Table("cores", title, ["core", "layers", *header], rows)

    rows = [
        [f"{link.direction} of ({link.x}, {link.y})", cell(link.messages), cell(link.busy, "s")]
        for link in sorted(mesh.links, key=lambda link: -link.busy)[:_BUSIEST]
    ]
    yield Table("links", "The busiest links", ["link", "messages", "busy in a step"], rows)
