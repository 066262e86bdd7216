"""Lists the plans worth trying on the multiplier array, and describes their mean jobs."""

import math
from collections.abc import Sequence

import numpy as np

from neurosar.fpga.array_resources import paired_sums
from neurosar.fpga.axes import ceil_div
from neurosar.fpga.design import CHANNEL_BITS, Array, Plan, can_pair, factor_bits
from neurosar.fpga.energy import Amounts
from neurosar.fpga.graph import ConvShape
from neurosar.fpga.methods import WINOGRAD_TILES
from neurosar.fpga.schedule.array_jobs import LATENCY, WINOGRAD_ADDITIONS
from neurosar.fpga.schedule.array_layout import is_depthwise, tiling_of
from neurosar.fpga.schedule.counting import kept_share
from neurosar.fpga.schedule.routes import Route
from neurosar.fpga.schedule.vector_jobs import LONGEST_JOB, VectorWork
from neurosar.fpga.search.estimate import (
    REAL,
    Groups,
    Holding,
    Lanes,
    Work,
    columns,
    cost_of,
    divided_up,
    largest,
    moved,
    streamed_transfer,
)
from neurosar.fpga.search.request import Request

_TILE_AREAS = (1, 4, 16, 64, 144, 256, 400, 1024)
_PLAIN_ARRAYS = [Array(in_lanes=1, out_lanes=1, paired=paired) for paired in (False, True)]


def traits(request: Request) -> Array:
    """Returns an array with those settings that all arrays of a search have in common."""
    if request.design:
        return request.design.array
    pairs = can_pair(request.words) and bool(paired_sums(request.fpga.multiplier_bits))
    return _PLAIN_ARRAYS[pairs]


def array_cuts(shape: ConvShape, method: str, request: Request) -> list[Plan]:
    """Lists plans whose tiles cut the map's longer side about evenly, the smallest first."""
    unit = WINOGRAD_TILES.get(method) or traits(request).rows_at_once(request.words)
    short, long = sorted((shape.rows.outputs, shape.columns.outputs))
    counts = {ceil_div(long, max(math.isqrt(area), area // short)) for area in _TILE_AREAS}
    sides = sorted({unit * ceil_div(long, unit * count) for count in counts})
    sides = sides if method in WINOGRAD_TILES else sorted({1, *sides})
    kinds = request.spectra if method in WINOGRAD_TILES else ("stored",)
    return [Plan(method, tile=side, spectra=spectra) for side in sides for spectra in kinds]


def array_work(
    shape: ConvShape,
    cuts: list[Plan],
    lanes: Lanes,
    holding: Holding,
    batch: int,
    request: Request,
    route: Route,
) -> Work:
    """Describes the mean jobs of each cut, with each number of blocks held, on each array."""
    words, array, winograd = request.words, traits(request), WINOGRAD_TILES.get(cuts[0].method, 0)
    is_beside = array.window_lanes and is_depthwise(shape)
    abreast = 1 if winograd else array.window_lanes if is_beside else array.rows_at_once(words)
    plans, figures = [], []
    for cut in cuts:
        tiling = tiling_of(shape, cut.tile, winograd)
        count, most = batch * len(tiling.outputs), int(tiling.points.max())
        means = tiling.inputs.mean(), tiling.points.mean(), tiling.outputs.mean()
        sizes = tiling.held, most, tiling.tile_depth, tiling.beats(abreast).mean()
        forms = cut.spectra == "on-chip", kept_share(route, shape, cut, words)
        for held in holding.block_counts(count, tiling.held, most):
            plans.append(Plan(cut.method, tile=cut.tile, blocks=held, spectra=cut.spectra))
            figures.append((held, count, *forms, *means, *sizes))
    held, blocks, on_chip, resident, pixels, points, results, *others = columns(figures)
    most_held, most_points, tile, beats = others
    kernel, block_sets = tiling.kernel_words, divided_up(blocks, held)

    in_lanes, out_lanes, rows, weight_depth = lanes
    inputs, outputs = shape.inputs // shape.groups, shape.outputs // shape.groups
    room = np.maximum(in_lanes * weight_depth // kernel, 1)
    taken = in_lanes if winograd else np.where(room < np.minimum(inputs, in_lanes), room, in_lanes)
    groups = Groups.of(shape.groups, inputs, outputs, taken, out_lanes)
    summed, side_by_side = inputs / groups.inputs, shape.groups / groups.repeats
    fed, made = summed * side_by_side, outputs / groups.outputs * side_by_side

    streamed, (input_bits, kernel_bits) = blocks / block_sets * points, factor_bits(words, winograd)
    if winograd:
        rounds, streamed = kernel, streamed / kernel
    else:
        full, rest = np.divmod(inputs, taken)
        rounds = (
            full * divided_up(taken * kernel, in_lanes) + divided_up(rest * kernel, in_lanes)
        ) / groups.inputs
        rounds = summed * kernel if is_beside else rounds
    products = streamed * summed * kernel
    once = blocks / block_sets * (points if winograd else pixels) * fed
    read = np.where(groups.packed > 1, once, products)
    a_round = np.maximum(blocks / block_sets * beats, in_lanes // rows)
    multiply = largest(rounds * a_round, read / (in_lanes * abreast))

    of_input, of_kernel, of_output = WINOGRAD_ADDITIONS.get(winograd, (0, 0, 0))
    loaded, transformed = pixels * fed * words.activation, bool(winograd) * points
    buffered = loaded + transformed * fed * (words.activation + input_bits)
    amounts = Amounts(0, buffered, additions=transformed * fed * (of_input / kernel))
    pixel = array.pixel_lanes * words.activation
    input_ = moved(request, loaded, in_lanes * pixel, route.inputs).plus(transformed, amounts)

    kernels = summed * made
    fetched = kernels * np.where(on_chip, REAL(shape.taps * words.weight), kernel * kernel_bits)
    with_biases = fetched + made * CHANNEL_BITS / groups.inputs
    buffered = 2 * (on_chip * fetched + kernels * kernel * kernel_bits) + read * input_bits
    buffered = buffered + streamed * (2 * rounds * made * words.accumulator)
    amounts = Amounts(0, buffered, products * made, on_chip * kernels * of_kernel)
    port = rows * out_lanes * words.weight
    weights = moved(request, with_biases, port, resident, streamed_transfer)
    weights = weights.plus(on_chip * divided_up(summed, rows) * kernel, amounts)

    stored = results * made * words.activation
    amounts = Amounts(0, 2 * stored, additions=(results + points * of_output / kernel) * made)
    finishing, left = points / array.pixel_lanes, 1.0
    if route.pool:
        left = math.prod(len(axis.ends) / len(axis.uses) for axis in route.pool)
        uses = math.prod(sum(axis.uses) / len(axis.uses) for axis in route.pool)
        finishing = np.maximum(finishing, results * uses / (array.window_lanes or 1))
    output = moved(request, stored * left, out_lanes * pixel, route.outputs)
    output = output.plus(finishing, amounts)
    if route.adds:
        addend = moved(request, stored, out_lanes * pixel, route.addend)
        output = output.plus(np.maximum(addend.transform, results), addend.amounts, addend.transfer)

    at_once = np.minimum(inputs, taken)
    needs = {
        "winograd": winograd,
        "tile_depth": tile,
        "input_depth": divided_up(most_held * held * (at_once * groups.packed), in_lanes),
        "weight_depth": divided_up(at_once * kernel, in_lanes),
    }
    latencies = 1 + LATENCY * bool(winograd), 2 * LATENCY
    sums = {"accumulator_depth": most_points * held}
    jobs = input_, weights, output
    return Work(plans, groups, blocks, block_sets, jobs, multiply, latencies, needs, sums)


def vector_cost(
    layers: Sequence[tuple[VectorWork, Route]],
    out_lanes: np.ndarray,
    tile_depth: np.ndarray,
    request: Request,
) -> np.ndarray:
    """Estimates the cost of all layers without a kernel. `tile_depth` is [depth, 1]."""
    bits, port = request.words.activation, out_lanes * request.words.activation
    figures = np.array([(route.inputs, route.outputs, *work) for work, route in layers], float)
    figures = figures.reshape(-1, 2 + len(VectorWork._fields)).T[:, :, None, None]
    reads_store, writes_store, work = figures[0], figures[1], VectorWork(*figures[2:])
    jobs = divided_up(
        np.maximum(work.fetched, work.made), out_lanes * np.minimum(tile_depth, LONGEST_JOB)
    )
    load = moved(request, (work.fetched + work.constants) * bits / jobs, port, reads_store)
    both = moved(request, work.made * bits / jobs, port, writes_store)
    both = both.plus(load.transform, load.amounts, load.transfer)
    moving, computing = both.transfer, np.maximum(both.transform, work.slots / (jobs * out_lanes))
    cycles = moving + computing + LATENCY + (jobs - 1) * np.maximum(moving, computing)
    in_ram = (work.fetched + work.operands + 2 * work.made) * bits + jobs * both.amounts.ram_bits
    amounts = Amounts(jobs * both.amounts.dram_bits, in_ram, work.multiplies, work.additions)
    return np.sum(cost_of(request, cycles, amounts), axis=0)
