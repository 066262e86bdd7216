"""The stages of the FFT engine. Every lane works and moves words, with or without a channel."""

from functools import partial

import numpy as np

from neurosar.fpga.design import Dram, Words
from neurosar.fpga.schedule.counts import DRAM, Access, Data
from neurosar.fpga.schedule.fft_layout import FftLayout
from neurosar.fpga.schedule.nest import parts, require_few
from neurosar.fpga.schedule.pipeline import PipelineStage, load_stage, store_stage

COMPLEX_PRODUCT = 3
"""A complex product takes so many real multiplies."""

# A stage's latency is the number of registers between its counters and the buffer that it writes,
# in the circuit of `neurosar.rtl`.
_READ = 2
"""A read passes two registers: the address, and the memory's output."""


def transform_latency(size: int) -> int:
    """Counts the registers in one pass of a transform.

    They are the delay lines, a butterfly in each stage, a turn by j in one stage, and a product of
    three cycles in each stage before that.
    """
    stages = size.bit_length() - 1
    return (size - 1) + stages + 1 + 3 * (stages - 2)


def _multiply_latency(in_lanes: int) -> int:
    """Counts the registers of factors, products, adder trees, the two parts and the sum."""
    return 2 + (in_lanes - 1).bit_length() + 2


def pass_arithmetic(size: int, transforms: int) -> tuple[int, int]:
    """Counts the multiplies and the additions in one of the two passes of 2-D transforms.

    Twiddles of 1 and -j take no multiply.
    """
    stages = size.bit_length() - 1
    twiddles = sum((size >> stage) * (2 ** (stage - 1) - 2) for stage in range(3, stages + 1))
    return transforms * size * twiddles * COMPLEX_PRODUCT, transforms * size * 2 * size * stages


def fft_stages(layout: FftLayout, words: Words, dram: Dram) -> list[PipelineStage]:
    """Lists the stages of a layer on the FFT engine, in the order of their claim to the DRAM."""
    stages = _forward(layout, words, dram)
    if layout.plan.spectra == "stored":
        stages.append(_load_spectra(layout, words, dram))
    return [
        *stages,
        _multiply(layout, words),
        *_inverse(layout, words),
        *_output(layout, words, dram),
    ]


def _forward(layout: FftLayout, words: Words, dram: Dram) -> list[PipelineStage]:
    """Makes the stages that load and transform blocks.

    Kernels that are transformed on chip take the same way. They follow a step's blocks, with one
    job for each output lane.
    """
    nest, engine, size = layout.nest, layout.engine, layout.size
    lanes, taps = engine.in_lanes, layout.shape.rows.phase_taps * layout.shape.columns.phase_taps
    pixels = layout.per_block(layout.rows.inputs, layout.columns.inputs)[nest.inputs.block]
    loading = dram.cycles(pixels, lanes * words.activation)
    writes = {"spectra": nest.inputs.step}
    # For each kind of data: its transforms, the words fetched, their width, and where they end.
    flows: dict[Data, tuple[int, int, int, Access]] = {}
    bins = len(pixels) * lanes * layout.bins
    kept = Access("spectra", "write", "activations", 2 * bins, words.spectrum)
    flows["activations"] = len(pixels) * lanes, int(pixels.sum()) * lanes, words.activation, kept

    if layout.plan.spectra == "on-chip":
        require_few(len(nest.products.step) * engine.out_lanes)
        product = np.repeat(np.arange(len(nest.products.step)), engine.out_lanes)
        order = np.argsort(np.append(nest.inputs.step, nest.products.step[product]), kind="stable")
        kernel_loading = dram.cycles(np.full(len(product), taps), lanes * words.transformed)
        loading = np.append(loading, kernel_loading)[order]
        writes = {
            "spectra": np.append(nest.inputs.step, np.full(len(product), -1))[order],
            "weights": np.append(np.full(len(pixels), -1), product)[order],
        }
        kernels = len(product) * lanes
        kept = Access("weights", "write", "weights", kernels * layout.period**2, words.transformed)
        flows["weights"] = kernels, kernels * taps, words.transformed, kept

    fetching, of_rows, of_columns = [], [], []
    for data, (count, fetched, bits, kept) in flows.items():
        tiles = Access("tiles", "write", data, fetched, bits)
        rows = Access("rows", "write", data, count * 2 * size**2, words.spectrum)
        fetching += [Access(DRAM, "read", data, fetched, bits), tiles]
        of_rows += [tiles._replace(direction="read"), rows]
        of_columns += [rows._replace(direction="read"), kept]
    jobs, busy = np.arange(len(loading)), np.full(len(loading), size**2)
    transforms, latency = len(jobs) * lanes, _READ + transform_latency(size)
    multiplies, additions = pass_arithmetic(size, transforms)
    fft_pass = partial(PipelineStage, multiplies=multiplies, additions=additions)
    # The column pass takes one more cycle to place a bin.
    return [
        PipelineStage("load inputs", loading, writes={"tiles": jobs}, accesses=fetching),
        fft_pass("row FFT", busy, {"tiles": jobs}, {"rows": jobs}, latency, of_rows),
        fft_pass("column FFT", busy, {"rows": jobs}, writes, latency + 1, of_columns, transforms),
    ]


def _load_spectra(layout: FftLayout, words: Words, dram: Dram) -> PipelineStage:
    engine, jobs = layout.engine, np.arange(len(layout.nest.products.step))
    beats = layout.period**2 * engine.in_lanes // engine.weight_rows
    port = engine.weight_rows * engine.out_lanes
    fetched = Access(DRAM, "read", "weights", len(jobs) * beats * port, words.transformed)
    loading = dram.cycles(np.full(len(jobs), beats), port * words.transformed)
    return load_stage("load weights", loading, "weights", jobs, fetched)


def _multiply(layout: FftLayout, words: Words) -> PipelineStage:
    """Makes the stage that multiplies one bin a cycle.

    Each bin of the kernels is read once, and is held for all the bins of all blocks that it meets.
    """
    nest, engine, step = layout.nest, layout.engine, layout.nest.products.step
    busy = nest.passes.blocks[nest.pass_of(step)] * layout.bins
    bins, pairs = int(busy.sum()), engine.in_lanes * engine.out_lanes
    sums, weights = 2 * bins * engine.out_lanes, len(step) * pairs * layout.period**2
    first_sums = sums // nest.channels.input_groups
    return PipelineStage(
        "multiply",
        busy,
        {"spectra": step, "weights": np.arange(len(step))},
        {"sums": nest.pass_of(step)},
        latency=_READ + _multiply_latency(engine.in_lanes),
        multiplies=bins * pairs * COMPLEX_PRODUCT,
        accesses=[
            Access("weights", "read", "weights", weights, words.transformed),
            Access("spectra", "read", "activations", 2 * bins * engine.in_lanes, words.spectrum),
            Access("sums", "read", "partial sums", sums - first_sums, words.accumulator),
            Access("sums", "write", "partial sums", sums, words.accumulator),
        ],
    )


def _inverse(layout: FftLayout, words: Words) -> list[PipelineStage]:
    passes, size = layout.nest.outputs.pass_, layout.size
    jobs, busy = np.arange(len(passes)), np.full(len(passes), size**2)
    transforms = len(jobs) * layout.engine.out_lanes
    multiplies, additions = pass_arithmetic(size, transforms)
    fft_pass = partial(PipelineStage, multiplies=multiplies, additions=additions)
    latency = _READ + transform_latency(size)
    columns = Access("columns", "write", "partial sums", transforms * 2 * size**2, words.spectrum)
    sums = Access("sums", "read", "partial sums", columns.words, words.accumulator)
    blocks = Access("blocks", "write", "partial sums", transforms * size**2, words.spectrum)
    of_columns, of_rows = [sums, columns], [columns._replace(direction="read"), blocks]
    # The column pass takes three more cycles to mirror a bin, scale it and conjugate it.
    return [
        fft_pass("column IFFT", busy, {"sums": passes}, {"columns": jobs}, latency + 3, of_columns),
        fft_pass(
            "row IFFT", busy, {"columns": jobs}, {"blocks": jobs}, latency, of_rows, transforms
        ),
    ]


def _output(layout: FftLayout, words: Words, dram: Dram) -> list[PipelineStage]:
    """Makes the stages that add the tiles up and store them.

    A pixel waits in `overlap` from its first tile to its last, and then leaves with its bias.
    """
    outputs, lanes = layout.nest.outputs, layout.engine.out_lanes
    jobs, biases = np.arange(len(outputs.block)), np.arange(outputs.bias[-1] + 1)
    samples = parts(layout.tiles, layout.plan.p**2)[outputs.block] * layout.period**2
    pixels = layout.per_block(layout.rows.outputs, layout.columns.outputs)[outputs.block]
    maps = len(jobs) // layout.nest.blocks * layout.images
    added = (int(samples.sum()) - maps * layout.rows.span * layout.columns.span) * lanes
    read = Access("blocks", "read", "partial sums", int(samples.sum()) * lanes, words.spectrum)
    waits = Access("overlap", "write", "partial sums", added, words.spectrum)
    stored = Access(DRAM, "write", "activations", int(pixels.sum()) * lanes, words.activation)
    finished = stored._replace(memory="outputs")
    return [
        PipelineStage(
            "load biases",
            dram.cycles(np.ones_like(biases), lanes * words.spectrum),
            writes={"biases": biases},
            accesses=[Access(DRAM, "read", "weights", len(biases) * lanes, words.spectrum)],
        ),
        PipelineStage(
            "overlap-add",
            samples,
            {"blocks": jobs, "biases": outputs.bias},
            # A block that completes no pixel leaves its half to the next one.
            {"outputs": np.cumsum(pixels > 0) - (pixels > 0)},
            # Three registers hold the total, the bias and the rounding. In one more cycle,
            # `store` reads a word before it asks for the DRAM.
            latency=_READ + 3 + 1,
            additions=added + stored.words,
            accesses=[read, waits._replace(direction="read"), waits, finished],
        ),
        store_stage(dram.cycles(pixels[pixels > 0], lanes * words.activation), stored),
    ]
