"""Counts against hand calculations, and timing against a cycle-by-cycle model."""

from dataclasses import replace

import numpy as np
import pytest

from neurosar.errors import DoesNotFitError
from neurosar.fpga import graph
from neurosar.fpga.axes import Axis
from neurosar.fpga.design import Array, Design, Dram, FftEngine, Plan
from neurosar.fpga.schedule import periodic, pipeline
from neurosar.fpga.schedule.array_jobs import array_stages
from neurosar.fpga.schedule.counting import count_conv, count_network, kept_share, layout_of
from neurosar.fpga.schedule.fft_jobs import fft_stages
from neurosar.fpga.schedule.routes import IN_DRAM, Route, Windows

DEEP = {"input_depth": 1 << 16, "accumulator_depth": 1 << 18}
DRAM = Dram(256)


def conv(inputs, outputs, side, kernel=3, stride=1, dilation=1, groups=1, padding=None):
    padding = dilation * (kernel // 2) if padding is None else padding
    axis = Axis(side, kernel, stride, dilation, padding, padding)
    return graph.ConvShape(inputs, outputs, groups, axis, axis)


def design(in_lanes=4, out_lanes=4):
    lanes = {"in_lanes": in_lanes, "out_lanes": out_lanes}
    return Design(
        array=Array(**lanes, **DEEP, winograd=4),
        fft=FftEngine(**lanes, **DEEP, size=32, overlap_depth=1 << 16),
    )


def stage(counts, name):
    return next(each for each in counts.stages if each.name == name)


def words(counts, memory, direction, data=None):
    return sum(
        access.words
        for each in counts.stages
        for access in each.accesses
        if access[:2] == (memory, direction) and data in (None, access.data)
    )


def test_overlap_add_by_hand():
    """12 x 12 pixels are 4 tiles of 6 x 6. 8 channels are 2 groups, and 12 are 3."""
    plan = Plan("overlap-add", 8, blocks=4, output_groups=3)
    counts = count_conv(conv(8, 12, 12), design(), plan, 1, DRAM)
    assert counts.words("dram", "read", "activations") == 8 * 144
    assert counts.words("dram", "read", "weights") == 8 * 12 * 64 + 12
    assert counts.words("dram", "write") == 12 * 144
    assert stage(counts, "column FFT").transforms == 4 * 8
    assert stage(counts, "row IFFT").transforms == 4 * 12
    assert stage(counts, "multiply").busy == 4 * 2 * 3 * 34
    assert stage(counts, "multiply").multiplies == 4 * 8 * 12 * 34 * 3
    # An 8-point FFT has two twiddles that are not 1 or -j, and a 2-D one is 16 of them.
    assert counts.multiplies == 4 * 8 * 12 * 34 * 3 + 4 * (8 + 12) * 16 * 2 * 3
    assert words(counts, "sums", "write") == 4 * 12 * 2 * 34 * 2
    assert words(counts, "sums", "read") == 4 * 12 * (34 * 2 + 64 * 2)
    assert words(counts, "overlap", "write") == 12 * (4 * 64 - 14 * 14)


def test_fewer_blocks_and_groups_at_a_time_fetch_more():
    counts = count_conv(conv(8, 12, 12), design(), Plan("overlap-add", 8, blocks=3), 2, DRAM)
    assert counts.words("dram", "read", "activations") == 2 * 8 * 144 * 3
    assert counts.words("dram", "read", "weights") == (8 * 12 * 64 + 12) * 3


@pytest.mark.parametrize("p", [2, 4])
def test_composite_padding_reads_p_squared_fewer_weights(p):
    """Against the same FFT size, with every block held."""

    def weight_reads(plan):
        counts = count_conv(conv(4, 4, 24), design(), plan, 1, DRAM)
        return stage(counts, "load weights").accesses[0].words, words(counts, "weights", "read")

    plain = weight_reads(Plan("overlap-add", 32, blocks=99))
    shared = weight_reads(Plan("split-composite", 32, p, blocks=99))
    assert plain == (16 * 1024, 16 * 1024)
    assert shared == (16 * 1024 // p**2, 16 * 1024 // p**2)


def test_on_chip_spectra_fetch_kernels_and_transform_them():
    plan = Plan("overlap-add", 8, blocks=4, output_groups=3, spectra="on-chip")
    counts = count_conv(conv(8, 12, 12), design(), plan, 1, DRAM)
    assert counts.words("dram", "read", "weights") == 8 * 12 * 9 + 12
    assert stage(counts, "column FFT").transforms == 4 * 8 + 8 * 12
    assert words(counts, "weights", "write") == 8 * 12 * 64


def test_direct_by_hand():
    """Four tiles of 6 x 6 outputs each read 7 x 7 pixels. 4 channels x 9 taps take 9 rounds."""
    plan = Plan(tile=6, blocks=4, output_groups=3)
    counts = count_conv(conv(8, 12, 12), design(), plan, 1, DRAM)
    assert counts.multiplies == 8 * 12 * 9 * 144
    assert stage(counts, "multiply").busy == 2 * 3 * 9 * 144
    assert counts.words("dram", "read", "activations") == 8 * 4 * 49
    assert counts.words("dram", "read", "weights") == 8 * 12 * 9 + 12
    assert words(counts, "sums", "write") == words(counts, "sums", "read") == 12 * 144 * 18


def test_the_array_loads_no_faster_than_its_ports():
    """4 lanes take 4 words a cycle, however wide the DRAM is. So does a row of weights."""
    plan = Plan(tile=6, blocks=4, output_groups=3)
    counts = count_conv(conv(8, 12, 12), design(), plan, 1, Dram(4096, burst_gap=0))
    assert stage(counts, "load inputs").busy == 8 * 4 * 49 // 4
    assert stage(counts, "load weights").busy == 8 * 12 * 9 // 4 + 3 * 4  # 62 bits a channel
    assert stage(counts, "store").busy == 12 * 144 // 4


def test_a_large_kernel_takes_fewer_channels_at_a_time():
    """4 lanes hold 4 x 64 weights for an output: two channels of 11 x 11, in 61 rounds."""
    counts = count_conv(conv(8, 4, 12, 11), design(), Plan(tile=12), 1, DRAM)
    assert counts.multiplies == 8 * 4 * 121 * 144
    assert stage(counts, "multiply").busy == 4 * 61 * 144


def test_a_strided_pointwise_layer_fetches_only_what_it_reads():
    counts = count_conv(conv(4, 4, 12, 1, 2), design(), Plan(tile=6), 1, DRAM)
    assert counts.words("dram", "read", "activations") == 4 * 36


@pytest.mark.parametrize(("m", "spectra", "kernel"), [(2, "stored", 16), (4, "on-chip", 9)])
def test_winograd_by_hand(m, spectra, kernel):
    plan = Plan(f"winograd-{m}", tile=12, output_groups=3, spectra=spectra)
    counts = count_conv(conv(8, 12, 12), design(), plan, 1, DRAM)
    assert counts.multiplies == 8 * 12 * (12 // m) ** 2 * (m + 2) ** 2
    assert counts.words("dram", "read", "weights") == 8 * 12 * kernel + 12
    assert stage(counts, "output transform").transforms == 12 * (12 // m) ** 2


def test_depthwise_by_hand():
    """Four channels at a time, each with its 9 taps on 4 lanes."""
    counts = count_conv(conv(10, 10, 12, groups=10), design(), Plan(tile=12), 1, DRAM)
    assert counts.multiplies == 10 * 9 * 144
    assert stage(counts, "multiply").busy == 3 * 3 * 144
    assert counts.words("dram", "read") == 10 * (144 + 9 + 1)


def test_groups_with_a_remainder_in_a_batch_by_hand():
    """5 groups of 2 channels lie two at a time. An output's 18 weights take 5 rounds of 4."""
    counts = count_conv(conv(10, 10, 6, groups=5), design(), Plan(tile=6, blocks=2), 2, DRAM)
    assert counts.multiplies == 2 * 10 * 18 * 36
    assert stage(counts, "multiply").busy == 3 * 5 * 2 * 36
    assert counts.words("dram", "read", "activations") == counts.words("dram", "write") == 720
    assert counts.words("dram", "read", "weights") == 10 * 18 + 10


def test_partial_winograd_tiles_by_hand():
    """Tiles of 8 and 2 outputs a side read 9 and 3 pixels, and take 2 and 1 transforms."""
    counts = count_conv(conv(4, 4, 10), design(), Plan("winograd-4", tile=8, blocks=4), 1, DRAM)
    assert counts.multiplies == 4 * 4 * 3**2 * 36
    assert counts.additions == 4 * 3**2 * (144 + 100) + 4 * 100
    assert counts.words("dram", "read", "activations") == 4 * (9 + 3) ** 2
    assert counts.words("dram", "write") == 4 * 100


def test_a_linear_layer_takes_as_long_as_its_transfers():
    """The DRAM never rests: inputs of 8 + 1 cycles do not wait behind weights of 2 + 64."""
    array = Array(in_lanes=16, out_lanes=64, weight_rows=16)
    plan = Plan(tile=1, output_groups=4)
    counts = count_conv(conv(128, 256, 1, 1), Design(array=array), plan, 1, DRAM)
    inputs, weights, biases = 8 * (8 + 1), 8 * 4 * (2 + 64), 4 * (1 + 16)
    # Weights share bursts of 256 beats, and 64 channels' biases and scales add 16 beats to a job.
    # After the last weights: a cycle into the buffer, 1 + 8 to multiply and 1 + 8 for the bias.
    assert counts.cycles == inputs + weights + biases + 19 + 4 * (8 + 4)


def test_a_broadcast_product_by_hand():
    windows = np.arange(8)[None]
    mean = graph.Pool(windows, windows, np.full((1, 1), 64))
    layers = (
        graph.CnnLayer("mean", mean, (graph.INPUT,), (4, 1, 1)),
        graph.CnnLayer("gated", graph.Multiply(), (graph.INPUT, "mean"), (4, 8, 8)),
    )
    mean, gated = count_network(graph.Cnn("se", (4, 8, 8), layers), design(), {}, 3, DRAM).values()
    assert (mean.multiplies, mean.additions) == (3 * 4, 3 * 4 * 63)
    assert (gated.multiplies, gated.words("dram", "read")) == (3 * 256, 3 * (256 + 4))
    assert stage(gated, "vector").busy == 3 * 64


def test_pooling_and_a_residual_by_hand():
    windows = np.arange(8).reshape(4, 2)
    layers = (
        graph.CnnLayer("pool", graph.Pool(windows, windows), (graph.INPUT,), (4, 4, 4)),
        graph.CnnLayer("add", graph.Add(), ("pool", "pool"), (4, 4, 4)),
        graph.CnnLayer("flat", graph.Reshape(), ("add",), (64, 1, 1)),
    )
    counts = count_network(graph.Cnn("small", (4, 8, 8), layers), design(), {}, 1, DRAM)
    # 4 words a cycle after a gap of 8, a cycle into the buffer, and 8 through the lanes.
    assert counts["pool"].cycles == (8 + 64) + 1 + 64 + 8 + (8 + 16)
    assert (counts["add"].words("dram", "read"), counts["add"].additions) == (128, 64)
    assert counts["flat"].cycles == 0


def test_a_plan_that_overflows_a_buffer_is_refused():
    small = Design(array=Array(in_lanes=4, out_lanes=4, accumulator_depth=100))
    with pytest.raises(
        DoesNotFitError, match="an accumulator depth of 144, and the design has 100"
    ):
        count_conv(conv(4, 4, 12), small, Plan(tile=12), 1, DRAM)


def cycle_by_cycle(stages):
    """Each buffer as two halves that are handed back and forth."""
    done = [0] * len(stages)
    idle_at, whole_at, free_at, dram_free_at = [0] * len(stages), {}, {}, 0

    def fills(uses, job):
        return [(name, int(fill[job])) for name, fill in uses.items() if fill[job] >= 0]

    def is_last(uses, job, name, fill):
        return fill not in uses[name][job + 1 :]

    for cycle in range(10**6):
        for index, each in enumerate(stages):
            job = done[index]
            if job == len(each.busy) or idle_at[index] > cycle:
                continue
            reads, writes = fills(each.reads, job), fills(each.writes, job)
            waits = [whole_at.get(key, np.inf) for key in reads]
            waits += [free_at.get((name, fill - 2), np.inf) for name, fill in writes if fill > 1]
            if max([*waits, dram_free_at * each.uses_dram]) > cycle:
                continue
            end = idle_at[index] = cycle + each.busy[job]
            done[index] += 1
            dram_free_at = end if each.uses_dram else dram_free_at
            whole_at |= {
                key: end + each.latency for key in writes if is_last(each.writes, job, *key)
            }
            free_at |= {key: end for key in reads if is_last(each.reads, job, *key)}
        if done == [len(each.busy) for each in stages]:
            break
    return max(idle_at)


def random_layer(seed, group_counts, output_counts):
    pick = np.random.default_rng(seed).choice
    groups, batch = int(pick(group_counts)), int(pick([1, 2]))
    method = str(pick(["direct", "overlap-add", "split-composite", "winograd-2"]))
    geometry = (
        [3, 1, 1]
        if method == "winograd-2"
        else [int(pick(n)) for n in ([1, 2, 3], [1, 2], [1, 1, 2])]
    )
    inputs, outputs = int(pick([2, 5])), int(pick(output_counts if groups == 1 else [1, 6]))
    shape = conv(groups * inputs, groups * outputs, int(pick([5, 8])), *geometry, groups)
    p = 2 if method == "split-composite" else 1
    cut = (
        {"tile": int(pick([2, 4]))}
        if method in ("direct", "winograd-2")
        else {"fft_size": 4 * p, "p": p}
    )
    plan = Plan(
        method,
        **cut,
        blocks=int(pick([1, 3, 99])),
        output_groups=int(pick([1, 2])),
        spectra=str(pick(["stored", "on-chip"])),
    )
    chosen, dram = design(int(pick([4, 8])), 4), Dram(int(pick([40, 512])), 16, 3)
    layout = layout_of(shape, chosen, plan, batch)
    if plan.uses_fft:
        return (shape, chosen, plan, batch, dram), IN_DRAM, fft_stages(layout, chosen.words, dram)
    inputs, outputs, adds, addend, pools = (bool(pick(2)) for _ in range(5))
    windows = Windows.of(np.arange(2)[None], shape.rows.outputs)
    pool = (windows, windows) if pools else None
    route = Route(inputs, outputs, int(pick([0, 999, 10**9])), 0, adds, addend, pool)
    kept = kept_share(route, shape, plan, chosen.words)
    stages = array_stages(layout, chosen.words, dram, route, kept)
    return (shape, chosen, plan, batch, dram), route, stages


@pytest.mark.parametrize("seed", range(30))
def test_random_layers(seed):
    (shape, _, plan, batch, _), route, stages = random_layer(seed, [1, 1, 3], [1, 6])
    counts = pipeline.run(stages)

    assert counts.cycles == cycle_by_cycle(stages)
    assert counts.cycles == max(each.busy + each.stalls for each in counts.stages)
    outputs = batch * shape.outputs * shape.rows.outputs * shape.columns.outputs
    written = words(counts, "store" if route.outputs else "dram", "write")
    if plan.uses_fft:
        assert written >= outputs
    else:
        assert written == (batch * shape.outputs if route.pool else outputs)
    if plan.method == "direct":
        assert counts.multiplies == batch * shape.multiply_accumulates


def test_a_long_layer_is_counted_from_short_ones_exactly(monkeypatch):
    monkeypatch.setattr(periodic, "LEAST_JOBS", 16)
    shortened = 0
    for seed in range(100):
        layer, route, stages = random_layer(seed, [1, 1, 61, 80], [157, 240])
        found, whole = count_conv(*layer, 10**6, route), pipeline.run(stages, 10**6)
        assert found.cycles == whole.cycles
        for ours, theirs in zip(found.stages, whole.stages, strict=True):
            assert ours == replace(theirs, spans=theirs.spans[: len(ours.spans)])
        shortened += found != whole
    assert shortened > 50
