"""The tables of a CNN on an FPGA."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from neurosar.documents.tables import Cell, Table, cell, cells
from neurosar.errors import some_names
from neurosar.fpga.design import Plan
from neurosar.fpga.schedule.counts import StageCounts
from neurosar.reporting import tables as shared
from neurosar.reporting import task_views
from neurosar.reporting.fpga.checks import RANGE
from neurosar.reporting.fpga.figures import FpgaFigures
from neurosar.reporting.fpga.layers import FLOWS, LayerFigures

_STAGE_COLUMNS = {
    "jobs": "jobs",
    "busy": "busy",
    "starved": "starved",
    "blocked": "blocked",
    "waiting_for_dram": "waiting for DRAM",
    "multiplies": "multiplies",
    "transforms": "transforms",
}
_LONGEST = 10


def summary(report: FpgaFigures) -> dict[str, Cell]:
    return {
        **shared.summary_of_data(report),
        "network": report.network,
        "method": report.method,
        "batch": cell(report.batch),
        "DSP blocks": cell(report.dsps),
        "RAM blocks": cell(report.ram_blocks),
        "cycles of a batch": cell(report.cycles),
        "accuracy": cell(report.headline_accuracy, "%"),
        **task_views.leading(report),
        "in float": shared.float_accuracy(report),
        "same answers as float": cell(report.same_predictions, "%"),
        "overflows": cell(report.overflows),
        **shared.summary_of_energy(report),
        **shared.summary_of_speed(report, "latency" + " of a batch" * (report.batch > 1)),
    }


def setup(report: FpgaFigures) -> tuple[str, str]:
    """Give the columns `bits` and `mapping` of the run's row in a comparison."""
    widths = dict.fromkeys(map(str, (report.weight_bits, report.activation_bits)))
    each = sorted(set(report.layer_bits.values()))
    bits = " and ".join(map(str, each)) if report.design["widths"] else "/".join(widths)
    batch = f", batch {report.batch:,}" * (report.batch > 1)
    return bits, f"{report.method} for {report.objective}{batch}"


def tables(report: FpgaFigures) -> list[Table]:
    return [
        *shared.accuracy_table(report, "float", "fixed point"),
        task_views.metrics_table(report, "float", "fixed point"),
        task_views.iou_table(report, "float", "fixed point"),
        shared.confusion_table(report),
        _host(report),
        _overflows(report),
        shared.components_table(report),
        _layer_energy(report),
        *_methods(report),
        *_schedule(report),
        *_stages(report),
        _traffic(report, "dram", "DRAM"),
        _traffic(report, "ram", "on-chip RAM"),
        *_design(report),
        _checks(report),
        *shared.constants_tables(report, "Prices and rates", "emulate"),
        shared.provenance_table(report, {"method": report.method, "objective": report.objective}),
    ]


def longest_layers(report: FpgaFigures) -> Table:
    """Give the times of only as many layers as suit a terminal."""
    layers = sorted(report.layers, key=lambda layer: -layer.cycles)[:_LONGEST]
    which = f"The {_LONGEST} longest of {len(report.layers)} layers"
    title = f"{which if len(report.layers) > _LONGEST else 'Time by layer'}, {_whose(report)}"
    return Table("longest", title, _PACE, [_pace(layer, report) for layer in layers])


def _whose(report: FpgaFigures) -> str:
    return f"for a batch of {report.batch:,}" if report.batch > 1 else "for one image"


def _with_total(rows: list[list[Cell]], unit: str = "") -> list[list[Cell]]:
    columns = list(zip(*rows, strict=True))[1:]
    totals = (sum(getattr(each, "value", 0) for each in column) for column in columns)
    return [*rows, ["total", *cells(totals, unit)]]


def _host(report: FpgaFigures) -> Table:
    rows: list[list[Cell]] = [
        [layer.name, ", ".join(layer.operators), cell(layer.dram_bits // 8), cell(layer.cycles)]
        for layer in report.layers
        if layer.operators
    ]
    title = f"On the host, {_whose(report)}. Its computing is not counted"
    return Table("host", title, ["layer", "operators", "bytes moved", "cycles counted"], rows)


def _overflows(report: FpgaFigures) -> Table:
    rows = [[name, cell(count)] for name, count in report.layer_overflows.items()]
    return Table("overflows", "Overflows in all samples together", ["layer", "values"], rows)


def _layer_energy(report: FpgaFigures) -> Table:
    rows: list[list[Cell]] = [
        [layer.name, *cells([*layer.energy.values(), sum(layer.energy.values())], "J")]
        for layer in report.layers
    ]
    header = ["layer", *report.layers[0].energy, "total"]
    if report.energy is None:
        return Table("layers", "", header, [])
    rest = report.energy - sum(sum(layer.energy.values()) for layer in report.layers)
    if report.port_time or report.point.is_paced:
        idle = (report.static_energy or 0) - sum(x.energy["static"] for x in report.layers)
        parts = [max(idle, 0.0) if part == "static" else None for part in header[1:-1]]
        rows.append(["the port, and waiting", *cells([*parts, max(rest, 0.0)], "J")])
    return Table("layers", "Energy by layer, for one image", header, _with_total(rows, "J"))


def _units(design: dict[str, Any]) -> list[str]:
    array, engine = design["array"], design["fft"]
    lanes = "{in_lanes}x{out_lanes}".format_map
    winograd = f", F({array['winograd']},3)" if array["winograd"] else ""
    pixels = f"x{array['pixel_lanes']}" * (array["pixel_lanes"] > 1) + ", paired" * array["paired"]
    transforms = f"{lanes(engine)}, size {engine['size']}" if engine else ""
    return [lanes(array) + pixels + winograd, transforms]


def _methods(report: FpgaFigures) -> Iterator[Table]:
    ran = [each for each in report.methods if each.refusal is None]
    rows: list[list[Cell]] = []
    for each in ran:
        energy = "cannot keep up" if each.energy is None else cell(each.energy, "J")
        costs = cell(each.cycles), cell(each.latency, "s"), energy
        work = cell(each.multiplies), cell(each.dram_bytes, "B")
        rows.append([each.method, *costs, *work, *cells([each.layers, each.batch])])
    header = ["cycles", "latency", "energy", "multiplies", "DRAM traffic", "layers", "batch"]
    title = "This run and other methods with their best designs, for an image (latency: a batch)"
    yield Table("methods", title, ["method", *header], rows)

    rows = [[x.method, *_units(x.design), *cells([x.dsps, x.ram_blocks])] for x in ran if x.design]
    title = "Their designs: input x output x pixel lanes, transforms, and blocks"
    yield Table("designs", title, ["method", "array", "FFT engine", "DSPs", "RAMs"], rows)

    rows = [[each.method, each.refusal] for each in report.methods if each.refusal]
    yield Table("refused", "Methods that do not fit", ["method", "reason"], rows)

    rows = [
        [layer.name, layer.method, *cells(each.layer_cycles[layer.name] for each in ran)]
        for layer in report.layers
        if layer.plan and ran
    ]
    header = ["layer", "in this run", *(each.method for each in ran)]
    yield Table("method layers", "Cycles for an image, by layer and method", header, rows)


_PACE = ("layer", "method", "cycles", "share", "bound by", "its load", "utilisation", "DRAM use")


def _pace(layer: LayerFigures, report: FpgaFigures) -> list[Cell]:
    loads = cells([layer.bound_busy, layer.utilisation, layer.dram_load], "%")
    time = cell(layer.cycles), cell(layer.cycles / report.cycles, "%")
    return [layer.name, layer.method or layer.kind, *time, layer.bound_by, *loads]


def _plan(plan: Plan) -> list[Cell]:
    size = f"FFT {plan.fft_size}, p={plan.p}" if plan.uses_fft else f"tile {plan.tile}"
    kernels = "" if plan.method == "direct" else plan.spectra
    return [plan.method, size, *cells([plan.blocks, plan.output_groups]), kernels]


def _schedule(report: FpgaFigures) -> Iterator[Table]:
    rows = [[*_pace(layer, report), cell(layer.multiplies)] for layer in report.layers]
    multiplies = sum(layer.multiplies for layer in report.layers)
    rows.append(["total", "", cell(report.cycles), *[""] * len(_PACE[3:]), cell(multiplies)])
    yield Table("cycles", f"Time by layer, {_whose(report)}", [*_PACE, "multiplies"], rows)

    rows, bits = [], report.layer_bits
    for layer in report.layers:
        if layer.plan:
            shape = " x ".join(map(str, layer.shape))
            against_direct = cell(layer.multiplies / layer.direct_multiplies, "%")
            fused = ", ".join(layer.fused)
            rows.append(
                [
                    layer.name,
                    layer.kind,
                    shape,
                    cell(bits[layer.name]),
                    *_plan(layer.plan),
                    against_direct,
                    fused,
                ]
            )
    header = ["method", "size", "blocks", "output groups", "spectra", "multiplies against direct"]
    yield Table("plans", "Plans", ["layer", "kind", "output", "bits", *header, "also runs"], rows)


def _stages(report: FpgaFigures) -> Iterator[Table]:
    def row(name: str, stages: Sequence[StageCounts]) -> list[Cell]:
        return [name, *(cell(sum(getattr(x, key) for x in stages)) for key in _STAGE_COLUMNS)]

    units: dict[str, dict[str, list[StageCounts]]] = defaultdict(lambda: defaultdict(list))
    # The layer with the most stages comes first, so that they stay in the pipeline's order.
    for layer in sorted(report.layers, key=lambda layer: -len(layer.stages)):
        for stage in layer.stages:
            units[layer.unit][stage.name].append(stage)
    totals = [row(f"{unit}: {name}", x) for unit in units for name, x in units[unit].items()]
    each = [row(f"{layer.name}: {x.name}", [x]) for layer in report.layers for x in layer.stages]
    header, title = ["stage", *_STAGE_COLUMNS.values()], "Busy and stalled cycles of each stage"
    yield Table("stages", f"{title}, {_whose(report)}", header, totals)
    yield Table("layer stages", f"{title} in each layer", header, each, is_detail=True)


def _traffic(report: FpgaFigures, level: str, memory: str) -> Table:
    rows: list[list[Cell]] = [
        [layer.name, *cells(layer.words[level][data][way] for data, way in FLOWS)]
        for layer in report.layers
    ]
    header = ["layer", *(f"{data} {'read' if way == 'read' else 'written'}" for data, way in FLOWS)]
    return Table(level, f"Words to and from {memory}, {_whose(report)}", header, _with_total(rows))


def _setting(value: int | None) -> Cell:
    return ("yes" if value else "no") if isinstance(value, bool) else cell(value)


def _design(report: FpgaFigures) -> Iterator[Table]:
    rows: list[list[Cell]] = []
    for each in report.resources:
        amounts = cells([*each.by_unit.values(), each.used, each.available])
        rows.append([each.name, *amounts, cell(each.used / max(each.available, 1), "%")])
    header = ["resource", *report.resources[0].by_unit, "used", "available", "share"]
    yield Table("resources", f"Estimated resources on {report.priced_for}", header, rows)

    units = {"array": report.design["array"], "FFT engine": report.design["fft"]}
    units = {name: unit for name, unit in units.items() if unit}
    keys = dict.fromkeys(key for unit in units.values() for key in unit)
    rows = [
        [key.replace("_", " "), *(_setting(x.get(key)) for x in units.values())] for key in keys
    ]
    for kind, size in report.design["store"].items():
        rows.append([f"store for {kind}", cell(size, "B"), *[""] * (len(units) - 1)])
    yield Table("design", "The design", ["setting", *units], rows)

    words = report.design["words"]
    rows = [[name, cell(bits or words["weight"], "bits")] for name, bits in words.items()]
    yield Table("words", "Word widths", ["word", "width"], rows)


def _checks(report: FpgaFigures) -> Table:
    check, only = report.rtl, "modelled only"
    outside = "the same outside that range" + f": {some_names(check.outside)}" * bool(check.outside)
    rows: list[list[Cell]] = [
        [
            f"the FFT engine's outputs, cycles and memory accesses, at {RANGE}",
            cell(check.in_range, "%"),
            "checked in Verilator, on other layers, and designs of up to 8 lanes a side",
        ],
        [outside, cell(check.on_fft_engine - check.in_range, "%"), only],
        ["direct, Winograd and all other layers", cell(1 - check.on_fft_engine, "%"), only],
        [
            "the FFT engine's DSP and RAM blocks",
            "",
            "checked with Yosys for Xilinx's 7 series, up to FFT size 32. Otherwise modelled only",
        ],
        ["the FFT engine's LUTs", "", "fitted to Yosys, on small designs"],
        ["all other resources", "", only],
        ["counts of multiplies, additions and overflows; the causes of stalls", "", only],
        ["the change of layout between layers", "", only],
        ["the store, and fused sums and pools", "", only],
        ["DRAM timing, clock rate and energy", "", only],
    ]
    header = ["figures", "share of this run's cycles", "status"]
    return Table("checks", "What is checked against RTL", header, rows)
