"""Lists the plans worth trying on the FFT engine, and describes their mean jobs."""

import numpy as np

from neurosar.fpga.axes import ceil_div
from neurosar.fpga.design import Plan
from neurosar.fpga.energy import Amounts, Numbers
from neurosar.fpga.graph import ConvShape
from neurosar.fpga.methods import Method
from neurosar.fpga.schedule.counting import kept_share
from neurosar.fpga.schedule.fft_jobs import COMPLEX_PRODUCT, pass_arithmetic, transform_latency
from neurosar.fpga.schedule.fft_layout import SMALLEST_PERIOD, TiledAxis, kept_bins
from neurosar.fpga.schedule.routes import Route
from neurosar.fpga.search.estimate import (
    Groups,
    Holding,
    JobCost,
    Lanes,
    Work,
    columns,
    divided_up,
    transfer,
)
from neurosar.fpga.search.request import FFT_SIZES, Request


def smallest_size(shape: ConvShape, method: str, p: int) -> int:
    """Returns the smallest FFT size. If the method does not split, it holds a whole image."""
    splits = Method(method).splits
    period = max(
        axis.phase_taps + (0 if splits else ceil_div(axis.phase_length, p) - 1)
        for axis in (shape.rows, shape.columns)
    )
    return p << (max(period, SMALLEST_PERIOD) - 1).bit_length()


def fft_cuts(shape: ConvShape, method: str, request: Request) -> list[Plan]:
    """Lists plans by FFT size, the smallest first, up to the size where a tile holds the map."""
    sizes = []
    for p in request.sharing(method):
        least = smallest_size(shape, method, p)
        most = p * smallest_size(shape, "fft", 1) if Method(method).splits else least
        tried = [request.fft_size] if request.fft_size else [n for n in FFT_SIZES if n <= most]
        sizes += [(size, p) for size in tried if size >= least]
    return [
        Plan(method, size, p, spectra=spectra)
        for size, p in sorted(sizes)
        for spectra in request.spectra
    ]


def _figures(shape: ConvShape, cut: Plan, batch: int) -> tuple[int, int, tuple[float, ...]]:
    """Returns a cut's blocks, the bins of one, and the other figures that `fft_work` unpacks."""
    assert cut.fft_size
    size, period = cut.fft_size, cut.fft_size // cut.p
    rows, across = TiledAxis(shape.rows, period), TiledAxis(shape.columns, period)
    images = batch * shape.rows.output_phases * shape.columns.output_phases
    tiles = rows.tiles * across.tiles
    blocks = ceil_div(images * tiles, cut.p**2)
    of_an_image = (
        shape.rows.phase_length * shape.columns.phase_length,
        shape.rows.phase_outputs * shape.columns.phase_outputs,
        tiles * period**2,
        tiles * period**2 - rows.span * across.span,
    )
    of_a_block = [each * images / blocks for each in of_an_image]
    strip, latency = period * across.span * (tiles > 1), size**2 + 2 * transform_latency(size)
    of_a_transform = size, period, strip, latency, *pass_arithmetic(size, 2)
    return blocks, cut.p**2 * kept_bins(period), (*of_a_transform, *of_a_block)


def _fed(job: JobCost, in_store: Numbers) -> JobCost:
    """Moves a job's traffic to the store, if it lies there. That changes none of its cycles."""
    outer, inner, *arithmetic = job.amounts
    inside = outer * in_store
    return job._replace(amounts=Amounts(outer - inside, inner + inside, *arithmetic))


def fft_work(
    shape: ConvShape,
    cuts: list[Plan],
    lanes: Lanes,
    holding: Holding,
    batch: int,
    request: Request,
    route: Route,
) -> Work:
    """Describes the mean jobs of each cut, with each number of blocks held, on each engine."""
    words, dram = request.words, request.dram
    plans, figures = [], []
    for cut in cuts:
        count, kept, others = _figures(shape, cut, batch)
        resident = kept_share(route, shape, cut, words)
        for held in holding.block_counts(count, kept, kept):
            plans.append(Plan(cut.method, cut.fft_size, cut.p, None, held, 1, cut.spectra))
            figures.append((held, count, kept, cut.spectra == "on-chip", resident, *others))
    held, blocks, bins, on_chip, resident, size, period, strip, latency, *rest = columns(figures)
    multiplies, additions, pixels, results, samples, overlapping = rest
    area, block_sets = size**2, divided_up(blocks, held)

    in_lanes, out_lanes, rows, _ = lanes
    inputs = shape.inputs // shape.groups * shape.rows.tap_phases * shape.columns.tap_phases
    groups = Groups.of(shape.groups, inputs, shape.outputs // shape.groups, in_lanes, out_lanes)
    pairs, taps = in_lanes * out_lanes, shape.rows.phase_taps * shape.columns.phase_taps
    turning = 4 * area * words.spectrum

    loaded = pixels * words.activation
    of_a_lane = loaded, 2 * loaded + turning + 2 * bins * words.spectrum, multiplies, additions
    amounts = Amounts(*(each * in_lanes for each in of_a_lane))
    input_ = JobCost(transfer(dram, pixels, in_lanes * words.activation), area, amounts)

    multiply = blocks / block_sets * bins
    of_a_pair = 2 * period**2 * words.transformed + on_chip * (
        2 * taps * words.transformed + turning
    )
    of_a_bin = 2 * in_lanes * words.spectrum + 4 * out_lanes * words.accumulator
    amounts = Amounts(
        np.where(on_chip, taps, period**2) * words.transformed * pairs,
        of_a_pair * pairs + multiply * of_a_bin,
        (multiply * COMPLEX_PRODUCT + on_chip * multiplies) * pairs,
        on_chip * additions * pairs,
    )
    of_taps = out_lanes * transfer(dram, taps, in_lanes * words.transformed)
    of_spectra = transfer(
        dram, period**2 * (in_lanes // rows), rows * out_lanes * words.transformed
    )
    weights = JobCost(np.where(on_chip, of_taps, of_spectra), on_chip * area * out_lanes, amounts)

    stored = results * words.activation
    buffered = 2 * (area - bins) * words.accumulator + turning + 2 * stored
    buffered += (area + samples + 2 * overlapping) * words.spectrum
    of_a_lane = stored, buffered, multiplies, additions + overlapping + results
    amounts = Amounts(*(each * out_lanes for each in of_a_lane))
    output = JobCost(transfer(dram, results, out_lanes * words.activation), area, amounts)

    needs = {"size": size, "input_depth": held * bins}
    sums = {"accumulator_depth": held * bins, "overlap_depth": strip}
    jobs = _fed(input_, route.inputs), _fed(weights, resident), _fed(output, route.outputs)
    latencies = latency, latency + samples
    kernel_jobs = on_chip * out_lanes
    return Work(
        plans, groups, blocks, block_sets, jobs, multiply, latencies, needs, sums, kernel_jobs
    )
