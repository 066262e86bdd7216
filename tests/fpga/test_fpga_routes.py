"""Fusion, the store and paired products, against hand calculations and a board."""

import math

import numpy as np
import pytest
from fpga_networks import Builder, resnet18

import neurosar
from neurosar.fpga import graph
from neurosar.fpga.design import Array, Design, Dram, FftEngine, Plan, Store, Words
from neurosar.fpga.schedule.counting import count_network
from neurosar.fpga.schedule.routes import route
from neurosar.fpga.search import choose
from neurosar.targets.fpga import load_fpga

LANES = {"in_lanes": 4, "out_lanes": 4, "input_depth": 4096, "accumulator_depth": 4096}
MUCH = 1 << 20


def counted(cnn, plan=Plan(tile=4), maps=0, weights=0, bits=8, **array):  # noqa: B008
    design = Design(
        array=Array(**LANES, weight_rows=4, **array),
        fft=FftEngine(**LANES, size=8),
        words=Words.of(bits),
        store=Store(maps=maps, weights=weights),
    )
    plans = {x.name: plan for x in cnn.layers if isinstance(x.operation, graph.Conv)}
    return count_network(cnn, design, plans, 1, Dram(64, 16))


def dram(counts, direction, data):
    return sum(each.words("dram", direction, data) for each in counts.values())


def block():
    net = Builder((4, 10, 10)).conv("first", 6, 1).conv("second", 6, 3)
    return net.add("sum", graph.Add(), (6, 10, 10), "second", "first").pool("pool", 3, 2, 1)


def test_a_fused_sum_and_pool_by_hand():
    """Along an axis, 5 windows of 3 take 14 inputs. The pool keeps 25 of 14 x 14 operands."""
    counts = counted(block().cnn())
    assert (counts["sum"].cycles, counts["pool"].cycles) == (0, 0)
    assert counts["second"].words("dram", "write") == 6 * 25
    assert counts["second"].additions == 6 * (100 + 100 + 14 * 14 - 25)
    # Two groups of outputs each read tiles of 5, 6 and 3 pixels a side, and the sum reads a map.
    assert counts["second"].words("dram", "read", "activations") == 2 * 6 * 14 * 14 + 600


def test_nothing_is_fused_past_another_reader_or_into_the_fft_engine():
    shared = counted(block().conv("other", 2, 1, source="sum").cnn())
    assert (shared["sum"].cycles, shared["second"].words("dram", "write")) == (0, 600)
    assert shared["pool"].words("dram", "read") == 600
    assert all(each.cycles for each in counted(block().cnn(), Plan("overlap-add", 8)).values())


@pytest.mark.parametrize("plan", [Plan(tile=4), Plan("overlap-add", 8, spectra="on-chip")])
def test_a_store_with_room_for_all_leaves_only_the_image_and_the_result(plan):
    outside, inside = (counted(block().cnn(), plan, size, size, 16) for size in (0, MUCH))
    assert (dram(inside, "read", "activations"), dram(inside, "read", "weights")) == (400, 0)
    assert dram(inside, "write", "activations") == 150
    if plan.uses_fft:  # as in its circuit
        assert inside["second"].cycles == outside["second"].cycles


def test_weights_stay_as_far_as_they_fit():
    linear = Builder((64, 1, 1)).conv("linear", 64, 1).cnn()
    size = 64 * 64 + 64 * 62 // 8
    found = [counted(linear, weights=each)["linear"] for each in (0, size // 2, size)]
    assert [each.words("dram", "read", "weights") for each in found] == [4160, 2080, 0]
    assert found[0].cycles > found[1].cycles > found[2].cycles


@pytest.mark.parametrize("capacity", [0, 5_000, 17_000, 33_000, 50_000])
def test_the_store_never_holds_more_than_its_size(capacity):
    """Maps are followed by where they are written, and each is read from there."""
    cnn = resnet18(64)
    design = Design(array=Array(**LANES), words=Words.of(8), store=Store(maps=capacity))
    routing, inside = route(cnn, design, {}, 1), {}
    steps = np.split(cnn.layers, [n for n, x in enumerate(cnn.layers) if x.name in routing.routes])
    most = 0
    for place, (head, *fused) in enumerate(steps[1:], 1):
        found = routing.routes[head.name]
        assert found.inputs == np.mean([name in inside for name in head.inputs])
        if found.adds:
            assert found.addend == any(name in inside for name in fused[0].inputs)
        if found.outputs:
            inside[[head, *fused][-1].name] = math.prod([head, *fused][-1].shape)
        most = max(most, sum(inside.values()) + found.held_inputs)
        later = {name for step in steps[place + 1 :] for x in step for name in x.inputs}
        inside = {name: size for name, size in inside.items() if name in later}
    assert capacity / 2 <= most == routing.used.maps <= capacity


def test_joined_maps_share_a_place_and_the_hosts_lie_in_dram():
    net = Builder((4, 4, 4)).conv("left", 4, 1).conv("right", 4, 1, source=graph.INPUT)
    net.add("both", graph.Concat(), (8, 4, 4), "left", "right").conv("last", 4, 1)
    written = [dram(counted(net.cnn(), maps=size), "write", "activations") for size in (127, 128)]
    assert written == [192, 64]
    net.add("host", graph.Host(("sort",), np.sort), (4, 4, 4)).conv("after", 4, 1)
    assert dram(counted(net.cnn(), maps=MUCH), "write", "activations") == 3 * 64
    report = neurosar.report(neurosar.fpga.emulate(net.cnn(), design=Design(array=Array(**LANES))))
    assert report.host_time == pytest.approx(2 * 100e-6)


def test_rows_are_multiplied_side_by_side_by_hand():
    """7 rows take 7, 4 or 2 turns. A depthwise layer on window lanes takes a tap in a cycle."""

    def busy(groups=1, **options):
        cnn = Builder((4, 7, 7)).conv("conv", 4, 3, groups=groups).cnn()
        stages = counted(cnn, Plan(tile=7), **options)["conv"].stages
        return next(each.busy for each in stages if each.name == "multiply") / 7

    assert [busy(paired=True, bits=bits) for bits in (9, 8)] == [9 * 7, 9 * 4]
    assert busy(paired=True, pixel_lanes=2) == 9 * 2
    assert [busy(4), busy(4, window_lanes=3)] == [3 * 7, 9 * 3]


@pytest.mark.parametrize(("target", "bits"), [("zynq7020", 16), ("zcu102", 8)])
def test_the_search_keeps_a_small_network_on_the_chip(target, bits):
    net = Builder((1, 32, 32)).conv("a", 16, 5).pool("p", 2, 2).conv("b", 32, 3).pool("q", 2, 2)
    cnn = net.add("flat", graph.Reshape(), (2048, 1, 1)).conv("last", 10, 1).cnn()
    counts = choose(cnn, load_fpga(target), words=Words.of(bits)).counts
    assert sum(each.words("dram", "read") for each in counts.values()) == 32 * 32


@pytest.mark.slow
def test_resnet18_gains_from_8_bits():
    cnn, fpga = resnet18(224, 1000, 3), load_fpga("zcu102")
    wide, narrow = (choose(cnn, fpga, words=Words.of(bits)).cycles for bits in (16, 8))
    assert wide >= 1.6 * narrow


def test_the_b4096_by_name_is_near_its_board():
    """`benchmarks/boards.py` has the networks that nothing was fitted to."""
    run = neurosar.fpga.emulate(resnet18(224, 1000, 3), design="B4096")
    report = neurosar.report(run, "zcu102", port=False)
    assert report.latency == pytest.approx(5.72e-3, rel=0.02)
    assert (report.clock, report.multipliers["array"]) == (281e6, 2048)
    assert report.latency_range.high == pytest.approx(1.52 * report.latency)
    assert report.static_power_covers == "chip"


def test_the_boards_errors_span_neither_the_wait_for_a_batch_nor_a_latency_that_is_the_hosts():
    run = neurosar.fpga.emulate(Builder((1, 8, 8)).conv("a", 4, 3).cnn(), design="b4096", batch=3)
    report = neurosar.report(run, rate=10, port=False)
    work = 1.51e-3 + run.cycles / 281e6
    assert report.doubt("latency") == pytest.approx((0.2 + work / 2, 0.2 + 2 * work))
    assert report.latency_range.going_by == ("an assumed range",)
    assert any("design's host_call" in note for note in neurosar.report(run).notes)


def test_methods_beside_a_design_are_counted_at_its_clock_and_ports():
    cnn = Builder((64, 4, 4)).conv("conv", 64, 1).cnn()
    other = neurosar.fpga.emulate(cnn, design="b4096", compare=True).other_methods["direct"]
    counts = count_network(cnn, other.design, other.plans, 1, Dram(256, 16, 8))
    assert other.cycles == counts["conv"].cycles
