"""Counts layers and networks. A layer starts when the one before has stored its last output."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from neurosar.errors import DoesNotFitError
from neurosar.fpga.design import CHANNEL_BITS, Design, Dram, Plan, Words
from neurosar.fpga.graph import Cnn, Conv, ConvShape
from neurosar.fpga.methods import WINOGRAD_TILES
from neurosar.fpga.schedule import periodic, pipeline
from neurosar.fpga.schedule.array_jobs import array_stages
from neurosar.fpga.schedule.array_layout import ArrayLayout
from neurosar.fpga.schedule.counts import DRAM, STORE, Access, Counts, StageCounts
from neurosar.fpga.schedule.fft_jobs import fft_stages
from neurosar.fpga.schedule.fft_layout import FftLayout
from neurosar.fpga.schedule.nest import naming_layer
from neurosar.fpga.schedule.routes import IN_DRAM, Route, route
from neurosar.fpga.schedule.vector_jobs import VectorWork, vector_stages, vector_work
from neurosar.fpga.widths import layer_designs

SPANS = 96
"""A network's counts keep the times of so many jobs of each stage, for a timeline."""
NOTHING = Counts(0, ())


def layout_of(shape: ConvShape, design: Design, plan: Plan, batch: int) -> FftLayout | ArrayLayout:
    """Cuts a convolution up for its unit. Counts and fixed-point values both follow this."""
    if not plan.uses_fft:
        return ArrayLayout(shape, design.array, plan, batch)
    if design.fft is None:
        raise DoesNotFitError(f"{plan.method} needs an FFT engine, and the design has none")
    return FftLayout(shape, design.fft, plan, batch)


def weight_bits(shape: ConvShape, plan: Plan, words: Words) -> int:
    """Counts the bits of a layer's weights and biases, in the form in which a plan fetches them."""
    each, bits = shape.taps, words.weight
    if plan.fft_size:
        rows, columns = shape.rows, shape.columns
        period, bits = plan.fft_size // plan.p, words.transformed
        each = period**2 if plan.spectra == "stored" else rows.phase_taps * columns.phase_taps
        each *= rows.tap_phases * columns.tap_phases
    elif plan.spectra == "stored" and (tile := WINOGRAD_TILES.get(plan.method)):
        each, bits = (tile + 2) ** 2, words.winograd(tile)[1]
    return shape.weights // shape.taps * each * bits + shape.outputs * CHANNEL_BITS


def kept_share(route: Route, shape: ConvShape, plan: Plan, words: Words) -> float:
    """Returns the share of a plan's weights that lie in the store."""
    return min(route.weight_room / weight_bits(shape, plan, words), 1.0)


def count_conv(
    shape: ConvShape,
    design: Design,
    plan: Plan,
    batch: int,
    dram: Dram,
    spans: int = 0,
    route: Route = IN_DRAM,
) -> Counts:
    """Counts a convolution for a whole batch, and keeps the times of `spans` jobs a stage."""

    def stages_of(part: ConvShape) -> list[pipeline.PipelineStage]:
        layout = whole if part == shape else layout_of(part, design, plan, batch)
        if isinstance(layout, FftLayout):
            return fft_stages(layout, design.words, dram)
        return array_stages(layout, design.words, dram, route, kept)

    whole, kept = (
        layout_of(shape, design, plan, batch),
        kept_share(route, shape, plan, design.words),
    )
    counts = periodic.count(shape, whole.nest, stages_of, spans)
    return rerouted(counts, route, kept) if plan.uses_fft else _fetched_once(counts, route)


def _fetched_once(counts: Counts, route: Route) -> Counts:
    """Serves the inputs that a layer reads again from the store, though no sooner than the DRAM."""

    def moved(access: Access) -> list[Access]:
        again = access.words - route.held_inputs
        if access[:3] != (DRAM, "read", "activations") or not route.held_inputs or again <= 0:
            return [access]
        held = Access(STORE, "write", "activations", route.held_inputs, access.word_bits)
        return [*access.split(again), held]

    stages = (_with(x, moved) if x.name == "load inputs" else x for x in counts.stages)
    return Counts(counts.cycles, tuple(stages))


def _with(stage: StageCounts, moved: Callable[[Access], list[Access]]) -> StageCounts:
    return replace(stage, accesses=tuple(x for each in stage.accesses for x in moved(each)))


def rerouted(counts: Counts, route: Route, kept: float) -> Counts:
    """Moves an FFT layer's transfers to the store, where its data lie there.

    The engine's circuit has one port, so they keep the times that they have with the DRAM.
    """

    def moved(access: Access) -> list[Access]:
        of_maps = route.inputs if access.direction == "read" else route.outputs
        share = kept if access.data == "weights" else of_maps
        return access.split(int(share * access.words)) if access.memory == DRAM else [access]

    return _fetched_once(
        Counts(counts.cycles, tuple(_with(x, moved) for x in counts.stages)), route
    )


def count_vector(work: VectorWork | None, design: Design, dram: Dram, route: Route) -> Counts:
    """Counts a layer without a kernel. One that has no work takes no cycle."""
    return pipeline.run(vector_stages(work, design, dram, route), SPANS) if work else NOTHING


def count_network(
    cnn: Cnn, design: Design, plans: Mapping[str, Plan], batch: int, dram: Dram
) -> dict[str, Counts]:
    """Counts each layer for a whole batch."""
    count_once, routes = cache(count_conv), route(cnn, design, plans, batch).routes
    counts, designs = {}, layer_designs(cnn, design, plans)
    for layer in cnn.layers:
        name, design = layer.name, designs[layer.name]
        with naming_layer(name):
            if name not in routes:
                counts[name] = NOTHING
            elif isinstance(layer.operation, Conv):
                shape, plan = cnn.conv_shape(layer), plans[name]
                counts[name] = count_once(shape, design, plan, batch, dram, SPANS, routes[name])
            else:
                work = vector_work(cnn, layer, batch)
                counts[name] = count_vector(work, design, dram, routes[name])
    return counts
