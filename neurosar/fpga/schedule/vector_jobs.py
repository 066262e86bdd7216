"""The stages of pooling, residuals and all other layers without a kernel.

They stream through the array's output lanes, each of which takes one operand of
a window, or one pair of operands, in a cycle.
"""

import math
from typing import NamedTuple

import numpy as np

from neurosar.fpga import graph
from neurosar.fpga.axes import ceil_div
from neurosar.fpga.design import ON_CHIP, Design, Dram
from neurosar.fpga.schedule.array_jobs import LATENCY, memory_of
from neurosar.fpga.schedule.counts import DRAM, STORE, Access
from neurosar.fpga.schedule.nest import require_few
from neurosar.fpga.schedule.pipeline import PipelineStage, store_stage
from neurosar.fpga.schedule.routes import Route

LONGEST_JOB = 256
"""A job has at most so many pixels a lane. Longer jobs would overlap less."""


class VectorWork(NamedTuple):
    """The words that a layer without a kernel moves and computes, for a whole batch."""

    fetched: int
    constants: int
    operands: int
    slots: int
    """The cycles that the layer would take on one lane."""
    multiplies: int
    additions: int
    made: int


def vector_work(cnn: graph.Cnn, layer: graph.CnnLayer, batch: int) -> VectorWork | None:
    """Returns a layer's work. Concat and Reshape have none, as they only change addresses."""
    operation = layer.operation
    if isinstance(operation, graph.Concat | graph.Reshape):
        return None
    made = batch * math.prod(layer.shape)
    fetched = batch * sum(math.prod(cnn.shapes[name]) for name in layer.inputs)
    operands, slots, multiplies, additions, constants = made * len(layer.inputs), made, 0, 0, 0
    match operation:
        case graph.Pool(rows, columns, divisors):
            taps = int((rows >= 0).sum() * (columns >= 0).sum())
            operands = slots = batch * layer.shape[0] * taps
            multiplies, additions = 0 if divisors is None else made, operands - made
        case graph.Gather():
            sources = operation.channels, operation.rows, operation.columns
            fetched = batch * math.prod(len(np.unique(each[each >= 0])) for each in sources)
            operands = batch * math.prod(int((each >= 0).sum()) for each in sources)
        case graph.Affine():
            multiplies, constants = made, 2 * layer.shape[0]
        case graph.Multiply():
            multiplies = made
        case graph.Add():
            additions = made
        case graph.Resize():
            operands = slots = multiplies = 4 * made
        case graph.LayerNorm():
            # One pass sums the values and their squares. The next divides, and applies the scale.
            operands = slots = additions = 2 * made
            multiplies, constants = 3 * made, 2 * layer.shape[0]
        case graph.Host():
            operands = slots = 0  # Only its transfers are counted.
    return VectorWork(fetched, constants, operands, slots, multiplies, additions, made)


def vector_stages(
    work: VectorWork, design: Design, dram: Dram, route: Route
) -> list[PipelineStage]:
    fetched, constants, operands, slots, multiplies, additions, made = work
    array, bits, weight = design.array, design.words.activation, design.words.weight
    lanes, port = array.out_lanes, array.out_lanes * array.pixel_lanes * bits
    count = ceil_div(max(fetched, made), lanes * min(array.tile_depth, LONGEST_JOB))
    require_few(count)
    jobs = np.arange(count)

    def shares(total: int) -> np.ndarray:
        return total // count + (jobs < total % count)

    reads = Access(DRAM, "read", "activations", fetched, bits).split(round(route.inputs * fetched))
    factors = Access(DRAM, "read", "weights", constants, weight)
    reads += factors.split(min(constants, route.weight_room // weight))
    loaded = {DRAM: np.zeros_like(jobs), STORE: np.zeros_like(jobs)}
    for each in reads:
        loaded[each.memory] += shares(each.words) * each.word_bits
    loading = dram.cycles_of_bits(loaded[DRAM], port) + ON_CHIP.cycles_of_bits(loaded[STORE], port)
    tiles = Access("tiles", "write", "activations", fetched, bits)
    stored = Access(memory_of(route.outputs), "write", "activations", made, bits)
    compute = PipelineStage(
        "vector",
        ceil_div(shares(slots), lanes * (array.window_lanes if slots > made else 1) or lanes),
        {"tiles": jobs},
        {"outputs": jobs},
        LATENCY,
        multiplies=multiplies,
        additions=additions,
        accesses=[
            tiles._replace(direction="read", words=operands),
            stored._replace(memory="outputs"),
        ],
    )
    storing = (ON_CHIP if route.outputs else dram).cycles_of_bits(shares(made) * bits, port)
    load = PipelineStage("load inputs", loading, writes={"tiles": jobs}, accesses=[*reads, tiles])
    return [load, compute, store_stage(storing, stored)]
