"""Counts layers and networks. A layer starts when the one before has stored its last output."""

from collections.abc import Mapping
from functools import cache

from neurosar.errors import DoesNotFitError
from neurosar.fpga.design import Design, Dram, Plan
from neurosar.fpga.graph import Cnn, Conv, ConvShape
from neurosar.fpga.schedule import periodic, pipeline
from neurosar.fpga.schedule.array_jobs import array_stages
from neurosar.fpga.schedule.array_layout import ArrayLayout
from neurosar.fpga.schedule.counts import Counts
from neurosar.fpga.schedule.fft_jobs import fft_stages
from neurosar.fpga.schedule.fft_layout import FftLayout
from neurosar.fpga.schedule.nest import naming_layer
from neurosar.fpga.schedule.vector_jobs import VectorWork, vector_stages, vector_work
from neurosar.fpga.widths import layer_designs

SPANS = 96
"""A network's counts keep the times of so many jobs of each stage, for a timeline."""


def layout_of(shape: ConvShape, design: Design, plan: Plan, batch: int) -> FftLayout | ArrayLayout:
    """Cuts a convolution up for its unit. Counts and fixed-point values both follow this."""
    if not plan.uses_fft:
        return ArrayLayout(shape, design.array, plan, batch)
    if design.fft is None:
        raise DoesNotFitError(f"{plan.method} needs an FFT engine, and the design has none")
    return FftLayout(shape, design.fft, plan, batch)


def count_conv(
    shape: ConvShape, design: Design, plan: Plan, batch: int, dram: Dram, spans: int = 0
) -> Counts:
    """Counts a convolution for a whole batch, and keeps the times of `spans` jobs a stage."""

    def stages_of(part: ConvShape) -> list[pipeline.PipelineStage]:
        layout = whole if part == shape else layout_of(part, design, plan, batch)
        if isinstance(layout, FftLayout):
            return fft_stages(layout, design.words, dram)
        return array_stages(layout, design.words, dram)

    whole = layout_of(shape, design, plan, batch)
    return periodic.count(shape, whole.nest, stages_of, spans)


def count_vector(work: VectorWork | None, design: Design, dram: Dram) -> Counts:
    """Counts a layer without a kernel. One that has no work takes no cycle."""
    return pipeline.run(vector_stages(work, design, dram), SPANS) if work else Counts(0, ())


def count_network(
    cnn: Cnn, design: Design, plans: Mapping[str, Plan], batch: int, dram: Dram
) -> dict[str, Counts]:
    """Counts each layer for a whole batch."""
    count_once = cache(count_conv)
    counts, designs = {}, layer_designs(cnn, design, plans)
    for layer in cnn.layers:
        design = designs[layer.name]
        with naming_layer(layer.name):
            if isinstance(layer.operation, Conv):
                shape, plan = cnn.conv_shape(layer), plans[layer.name]
                counts[layer.name] = count_once(shape, design, plan, batch, dram, SPANS)
            else:
                counts[layer.name] = count_vector(vector_work(cnn, layer, batch), design, dram)
    return counts
