"""What each layer did and what held it back. Counts are those of a whole batch."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import get_args

from neurosar.fpga.design import Design, FftEngine, Plan
from neurosar.fpga.energy import price
from neurosar.fpga.graph import ConvShape, Shape
from neurosar.fpga.methods import WINOGRAD_TILES
from neurosar.fpga.run import FpgaRun
from neurosar.fpga.schedule.counts import DRAM, Counts, Data, Direction, Level, StageCounts
from neurosar.fpga.schedule.nest import Channels
from neurosar.targets.fpga import Fpga

FFT_ENGINE, ARRAY, VECTOR, HOST = "FFT engine", "array", "vector lanes", "host"
TRANSFERS = "transfers"
FLOWS = [(data, direction) for data in get_args(Data) for direction in get_args(Direction)]


@dataclass(frozen=True)
class LayerFigures:
    name: str
    kind: str
    shape: Shape
    unit: str
    plan: Plan | None
    cycles: int
    bound_by: str
    """The busiest stage, or the DRAM transfers if together they take longer."""
    bound_busy: float
    """The share of the cycles in which that is busy."""
    utilisation: float | None
    """The share of the unit's multipliers that work. A lane without a channel is idle."""
    multiplies: int
    """The real multiplies, including those of the transforms."""
    direct_multiplies: int
    """The multiplies that the direct method would take."""
    words: dict[str, dict[str, dict[str, int]]]
    """The words moved, by the level of memory, the kind of data and the direction."""
    dram_bits: int
    dram_load: float
    """The share of the DRAM's bandwidth. A unit's port can hold a transfer well below it."""
    energy: dict[str, float]
    """Joules for one image, by component."""
    stages: tuple[StageCounts, ...]
    operators: tuple[str, ...] = ()
    """What the host computes, if the layer is the host's."""
    fused: tuple[str, ...] = ()
    """The sum and the pool that run as part of this layer, and are counted with it."""

    @property
    def method(self) -> str:
        return self.plan.method if self.plan else ""

    @property
    def recorded(self) -> int:
        """The cycle up to which the spans of all stages are known."""
        ends = (x.spans[-1][1] if x.spans else 0 for x in self.stages if len(x.spans) < x.jobs)
        return min(ends, default=self.cycles)

    @property
    def products(self) -> int:
        """The multiplies of inputs by weights."""
        return sum(stage.multiplies for stage in self.stages if stage.name == "multiply")


def layer_figures(run: FpgaRun, fpga: Fpga) -> tuple[LayerFigures, ...]:
    """Give the layers that take any time. Only one on each unit keeps its timeline."""
    fused = _fused(run)
    layers = [
        replace(_figures(run, name, fpga), fused=tuple(fused.get(name, ())))
        for name, each in run.counts.items()
        if each.cycles
    ]

    def worth_showing(layer: LayerFigures) -> tuple[bool, int]:
        stores = layer.stages[-1].spans
        return bool(stores) and stores[0][1] <= layer.recorded, layer.cycles

    shown = {
        unit: max((x for x in layers if x.unit == unit), key=worth_showing, default=None)
        for unit in (FFT_ENGINE, ARRAY)
    }
    return tuple(
        layer
        if layer is shown.get(layer.unit)
        else replace(layer, stages=tuple(replace(stage, spans=()) for stage in layer.stages))
        for layer in layers
    )


def _fused(run: FpgaRun) -> dict[str, list[str]]:
    """List, by convolution, the sums and pools that take no time of their own."""
    places, heads = {name: place for place, name in enumerate(run.layers)}, dict[str, str]()
    found = defaultdict(list)
    for name, layer in run.layers.items():
        if not run.counts[name].cycles and layer.kind in ("add", "max pool", "mean pool"):
            sources = (heads.get(each, each) for each in layer.inputs)
            heads[name] = max(sources, key=lambda each: places.get(each, -1))
            found[heads[name]].append(name)
    return found


def multipliers(design: Design) -> dict[str, int]:
    """Count the real multipliers of each unit. A complex product takes three."""
    array, engine = design.array, design.fft
    found = {ARRAY: array.in_lanes * array.out_lanes * array.rows_at_once(design.words)}
    return found | ({FFT_ENGINE: 3 * engine.in_lanes * engine.out_lanes} if engine else {})


def uses_dram(stage: StageCounts) -> bool:
    return any(access.memory == DRAM for access in stage.accesses)


def _figures(run: FpgaRun, name: str, fpga: Fpga) -> LayerFigures:
    layer, counts, plan = run.layers[name], run.counts[name], run.plans.get(name)
    unit, utilisation = HOST if layer.operators else VECTOR, None
    if plan and layer.conv:
        multiply = next(stage for stage in counts.stages if stage.name == "multiply")
        unit = FFT_ENGINE if plan.uses_fft else ARRAY
        built = multipliers(run.design.at(plan.bits))[unit]
        if plan.method in WINOGRAD_TILES:  # whose products are too wide to pair
            built = built // run.design.array.rows_at_once(run.design.at(plan.bits).words)
        utilisation = multiply.multiplies / built / counts.cycles
        if plan.uses_fft and run.design.fft:
            utilisation *= _lanes_with_channels(layer.conv, run.design.fft)
    bound_by, busy = _bound(counts)
    joules = price(counts, counts.cycles / fpga.clock_hz, fpga)
    return LayerFigures(
        name=name,
        kind=layer.kind,
        shape=layer.shape,
        unit=unit,
        plan=plan,
        cycles=counts.cycles,
        bound_by=bound_by,
        bound_busy=busy / counts.cycles,
        utilisation=utilisation,
        multiplies=counts.multiplies,
        direct_multiplies=run.batch * layer.conv.multiply_accumulates if layer.conv else 0,
        words={
            level: {
                data: {way: counts.words(level, way, data) for way in get_args(Direction)}
                for data in get_args(Data)
            }
            for level in get_args(Level)
        },
        dram_bits=counts.bits("dram"),
        dram_load=counts.bits("dram") / fpga.dram_bits_per_cycle / counts.cycles,
        energy={part: each / run.batch for part, each in joules.items()},
        stages=counts.stages,
        operators=layer.operators,
    )


def _bound(counts: Counts) -> tuple[str, int]:
    """Transfers take turns on the one DRAM, so their cycles add up."""
    transfers = [stage for stage in counts.stages if uses_dram(stage)]
    busy = {stage.name: stage.busy for stage in counts.stages if not uses_dram(stage)}
    if longest := max(transfers, key=lambda stage: stage.busy, default=None):
        busy[f"{TRANSFERS}: {longest.name}"] = sum(stage.busy for stage in transfers)
    return max(busy.items(), key=lambda each: each[1])


def _lanes_with_channels(shape: ConvShape, engine: FftEngine) -> float:
    channels = Channels.of(shape, engine, shape.rows.tap_phases * shape.columns.tap_phases)
    rounds = channels.repeats * channels.input_groups * channels.output_groups
    pairs = channels.groups * channels.inputs * channels.outputs
    return pairs / (rounds * engine.in_lanes * engine.out_lanes)
