"""The search against exhaustive ones, and its estimate against the schedule."""

from collections import Counter
from contextlib import suppress
from functools import cache
from itertools import product

import numpy as np
import pytest
from fpga_networks import Builder, resnet18
from fpga_slowdowns import slowdowns

from neurosar.errors import DoesNotFitError, NeurosarError
from neurosar.fpga import METHODS, graph
from neurosar.fpga.design import Array, Design, FftEngine, Plan, Words
from neurosar.fpga.energy import price
from neurosar.fpga.resources import check_fits, dram_of
from neurosar.fpga.schedule.counting import count_conv, count_network, layout_of
from neurosar.fpga.search import choose, compare
from neurosar.fpga.search.estimate import Holding, Lanes
from neurosar.fpga.search.plans import MARGIN, estimates_of
from neurosar.fpga.search.request import Request
from neurosar.targets.fpga import Fpga, load_fpga

ZYNQ, ZCU = load_fpga("zynq7020"), load_fpga("zcu102")
LANES = {"in_lanes": 4, "out_lanes": 2, "input_depth": 160, "accumulator_depth": 200}
SMALL = Design(array=Array(**LANES, winograd=4), fft=FftEngine(**LANES, size=16))


def device(dsps, ram_blocks=280):
    content = ZYNQ.model_dump()
    content["dsp"]["blocks"]["value"], content["ram"]["blocks"]["value"] = dsps, ram_blocks
    return Fpga.model_validate(content)


def cost(counts, fpga, objective):
    cycles = sum(each.cycles for each in counts)
    energy = sum(price(counts, cycles / fpga.clock_hz, fpga).values())
    return cycles if objective == "latency" else energy


def cost_of(choice, fpga, objective="latency"):
    return cost(list(choice.counts.values()), fpga, objective) / choice.batch


def mixed():
    net = Builder((3, 24, 24)).conv("large", 16, 11).pool("pool", 2, 2).conv("plain", 16, 3)
    net.conv("depthwise", 16, 3, groups=16).conv("strided", 24, 3, 2).conv("pointwise", 8, 1)
    return net.cnn()


@cache
def compared(objective, batch):
    return compare(mixed(), ZYNQ, objective=objective, batch=batch)


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "batch"), [("latency", 1), ("energy", 3)])
def test_every_choice_fits_and_is_counted_by_the_schedule(objective, batch):
    found = compared(objective, batch)
    assert list(found) == ["auto", *METHODS]
    for choice in found.values():
        check_fits(choice.design, ZYNQ)
        counts = count_network(mixed(), choice.design, choice.plans, batch, dram_of(ZYNQ))
        assert list(counts.items()) == list(choice.counts.items())
        assert cost_of(found["auto"], ZYNQ, objective) <= cost_of(choice, ZYNQ, objective)
    assert choose(mixed(), ZYNQ, objective=objective, batch=batch) == found["auto"]


@pytest.mark.parametrize(("objective", "batch"), [("latency", 1), ("energy", 3)])
def test_no_layer_beats_its_multipliers_or_the_dram(objective, batch):
    cnn, convolutions = mixed(), 0
    for choice, layer in product(compared(objective, batch).values(), cnn.layers):
        counts, plan = choice.counts[layer.name], choice.plans.get(layer.name)
        assert counts.cycles >= counts.bits("dram") / (34.1e9 / 150e6)
        if plan:
            read = Counter()
            for each in (x for stage in counts.stages for x in stage.accesses):
                read[each.data] += each.words * (each[:2] in (("dram", "read"), ("store", "read")))
            assert read["activations"] >= batch * np.prod(cnn.shapes[layer.inputs[0]])
            unit, each = (choice.design.fft, 3) if plan.uses_fft else (choice.design.array, 1)
            [products] = (x.multiplies for x in counts.stages if x.name == "multiply")
            assert counts.cycles >= products / (each * unit.in_lanes * unit.out_lanes)
            assert read["weights"] > layer.operation.weight.size
            convolutions += 1
    assert convolutions == 5 * (1 + len(METHODS))


def test_a_single_method_runs_every_layer_that_it_can_take():
    for method in METHODS:
        choice = compared("latency", 1)[method]
        taken = [name for name, plan in choice.plans.items() if plan.method == method]
        if method.startswith("winograd"):
            assert (taken, choice.design.array.winograd) == (["plain"], int(method[-1]))
        elif method != "direct":
            assert taken == ["large", "plain", "depthwise", "strided"]
        assert (choice.design.fft is None) == method.startswith(("direct", "winograd"))
    # 24 pixels and 10 of overlap take 64 points, and so do two tiles of 12 and 10.
    for method, p in (("fft", 1), ("composite", 2)):
        assert choose(mixed(), ZYNQ, method=method, p=p).plans["large"].fft_size == 64


def test_auto_builds_an_engine_only_where_it_pays():
    def choice(kernel):
        return choose(Builder((16, 48, 48)).conv("conv", 16, kernel).cnn(), ZYNQ)

    assert choice(3).design.fft is None
    assert choice(3).plans["conv"].method == "winograd-4"
    assert choice(11).plans["conv"].uses_fft


def test_without_images_auto_takes_transforms_only_with_their_guard_bits():
    def method(words, **options):
        cnn = Builder((16, 48, 48)).conv("conv", 16, 11).cnn()
        return choose(cnn, ZYNQ, words=words, **options).plans["conv"].method

    assert method(Words(spectrum=18)) == method(Words(weight=8)) == "direct"
    assert "direct" not in (method(Words.of(8)), method(Words(spectrum=18), is_checked=True))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 5, 16, 34])
def test_narrower_words_and_larger_devices_are_not_slower(seed):
    """The search counts only what its estimate favours. On 100 seeds that costs up to 2.01%."""
    ratios = slowdowns(seed)
    assert ratios
    assert {pair: ratio for pair, ratio in ratios.items() if ratio > 1.025} == {}


@pytest.mark.slow
def test_a_layer_that_no_listed_engine_holds_still_gets_many_lanes():
    """A row of 17,000 pixels needs a deeper overlap buffer than any on the search's ladder."""
    cnn = Builder((4, 3, 17_000)).conv("conv", 4, 3).cnn()
    design = choose(cnn, ZCU, method="overlap-add", fft_size=4).design
    check_fits(design, ZCU)
    assert design.fft.overlap_depth > 65_536
    assert min(design.fft.in_lanes, design.fft.out_lanes) >= 4


def test_each_objective_wins_at_its_own_measure():
    fast, frugal = compared("latency", 1)["auto"], choose(mixed(), ZYNQ, objective="energy")
    assert cost_of(fast, ZYNQ) <= cost_of(frugal, ZYNQ)
    assert cost_of(frugal, ZYNQ, "energy") < cost_of(fast, ZYNQ, "energy")


def test_a_batch_is_chosen_where_weights_dominate():
    linear = Builder((256, 1, 1)).conv("linear", 256, 1).cnn()
    assert choose(linear, ZYNQ, batch="auto").batch > 8
    assert choose(Builder((8, 256, 256)).pool("pool", 2, 2).cnn(), ZYNQ, batch="Auto").batch <= 2


def test_a_chosen_design_gives_the_same_result_when_pinned():
    for method in ("auto", *METHODS):
        choice = compared("latency", 1)[method]
        assert choose(mixed(), ZYNQ, method=method, design=choice.design) == choice


def test_pinned_settings_hold_on_every_layer():
    pins = {"fft_size": 32, "p": 2, "spectra": "on-chip"}
    plans = choose(mixed(), ZYNQ, method="Split_Composite", **pins).plans.values()
    found = {(each.fft_size, each.p, each.spectra) for each in plans if each.uses_fft}
    assert found == {(32, 2, "on-chip")}
    assert "takes no p" in str(compare(mixed(), ZYNQ, design=SMALL, p=2)["overlap-add"])


def all_plans(batch):
    cuts = [("direct", None, 1, tile) for tile in range(1, 7)]
    cuts += [
        (f"winograd-{m}", None, 1, tile) for m, tile in ((2, 2), (2, 4), (2, 6), (4, 4), (4, 8))
    ]
    cuts += [("any", size, p, None) for size, p in ((4, 1), (8, 1), (8, 2), (16, 1), (16, 2))]
    for cut, blocks, groups in product(cuts, range(1, 4 * batch + 2), (1, 2, 3)):
        for spectra in ("stored",) if cut[0] == "direct" else ("stored", "on-chip"):
            yield Plan(*cut, blocks, groups, spectra)


@pytest.mark.parametrize(("kernel", "stride", "batch"), [(3, 1, 1), (3, 2, 2), (5, 1, 2)])
def test_plans_against_all_plans(kernel, stride, batch):
    cnn = Builder((7, 6 * stride, 6 * stride)).conv("conv", 6, kernel, stride).cnn()
    shape, counted = cnn.conv_shape(cnn.layers[0]), []
    for plan in all_plans(batch):
        with suppress(DoesNotFitError):
            counted.append(count_conv(shape, SMALL, plan, batch, dram_of(ZYNQ)))
    assert len(counted) > 50
    for objective in ("latency", "energy"):
        choice = choose(cnn, ZYNQ, design=SMALL, batch=batch, objective=objective)
        least = min(cost([each], ZYNQ, objective) for each in counted)
        assert cost_of(choice, ZYNQ, objective) * batch <= 1.01 * least


@pytest.mark.slow
@pytest.mark.parametrize(("method", "dsps"), [("direct", 15), ("overlap-add", 28)])
def test_designs_against_all_designs(method, dsps):
    cnn, fpga = Builder((5, 10, 10)).conv("conv", 6, 3).cnn(), device(dsps, 60)
    costs = []
    for inputs, outputs, depth, size in product(range(1, 7), range(1, 7), (64, 512), (4, 8)):
        unit = {"in_lanes": inputs, "out_lanes": outputs, "weight_rows": inputs}
        unit |= {"input_depth": depth, "accumulator_depth": depth}
        if method == "direct":
            design = Design(array=Array(**unit, tile_depth=8 * size))
        else:
            array = Array(in_lanes=1, out_lanes=1, tile_depth=32)
            design = Design(array=array, fft=FftEngine(**unit, size=size, overlap_depth=512))
        with suppress(DoesNotFitError):
            costs.append(cost_of(choose(cnn, fpga, method=method, design=design), fpga))
    assert len(costs) > 30
    assert cost_of(choose(cnn, fpga, method=method), fpga) <= 1.01 * min(costs)


@pytest.mark.parametrize("seed", range(40))
def test_estimates_of_random_layers(seed):
    def pick(*values, generator=np.random.default_rng(seed)):  # noqa: B008
        return values[generator.integers(len(values))]

    groups, side, batch = pick(1, 1, 1, 12), pick(7, 16, 30), pick(1, 4)
    kernel, stride, dilation = pick(
        (3, 1, 1), (3, 1, 1), (1, 1, 1), (3, 2, 1), (3, 1, 2), (9, 1, 1)
    )
    net = Builder((pick(3, 20) if groups == 1 else pick(12, 24), side, side))
    cnn = net.conv("conv", pick(12, 36), kernel, stride, groups, dilation).cnn()
    shape = cnn.conv_shape(cnn.layers[0])
    lanes = {"in_lanes": pick(4, 8), "out_lanes": pick(3, 16), "weight_rows": pick(1, 4)}
    deep = {"input_depth": 1 << 20, "accumulator_depth": 1 << 20}
    design = Design(
        array=Array(**lanes, **deep, winograd=4, weight_depth=36, tile_depth=2048),
        fft=FftEngine(**lanes, **deep, size=512, overlap_depth=1 << 20),
    )
    units = Lanes(*(np.array([each]) for each in (*lanes.values(), 36)))
    method, holding = (
        pick(*Request.of(ZYNQ).methods_for(shape, "auto")),
        Holding([1, 2, 4, 16], [1, 2, 4]),
    )
    for objective in ("latency", "energy"):
        request = Request.of(ZYNQ, objective=objective)
        found = estimates_of(shape, method, units, holding, batch, request)
        best = np.unravel_index(found.cost.argmin(), found.cost.shape)
        plan = found.plan(*best[:2])
        needs = {
            name: np.broadcast_to(each, found.cost.shape)[best]
            for name, each in found.needs.items()
        }
        assert needs == layout_of(shape, design, plan, batch).needs
        counted = cost([count_conv(shape, design, plan, batch, request.dram)], ZYNQ, objective)
        # The search drops what is estimated at MARGIN times a counted cost.
        assert counted / 1.25 < found.cost[best] < counted * 1.25 < counted * MARGIN


@pytest.mark.slow
def test_resnet18_reaches_the_bounds_of_its_device():
    """At batch 32, 2,048 multipliers are busy. At batch 1, the last layers wait for weights."""
    cnn = resnet18()
    direct = choose(cnn, ZCU, method="direct", batch=32)
    assert direct.counts["layer3.1.conv1"].cycles < 1.01 * 32 * 256 * 256 * 9 * 64 / 2048
    # Bursts of 16 beats with gaps of 8 leave two thirds of 768 bits a cycle.
    assert choose(cnn, ZCU).counts["layer4.1.conv1"].cycles < 1.1 * 512 * 512 * 9 * 16 / 512


def test_a_network_without_a_convolution_needs_no_engine():
    cnn = Builder((4, 8, 8)).add("flat", graph.Reshape(), (256, 1, 1)).cnn()
    choice = choose(cnn, ZYNQ, method="fft")
    assert (choice.design.fft, choice.plans, choice.counts["flat"].cycles) == (None, {}, 0)


def test_a_device_too_small_for_the_usual_buffers_still_gets_a_design():
    cnn, fpga = Builder((2, 8, 8)).conv("conv", 2, 3).cnn(), device(7, 2)
    check_fits(choose(cnn, fpga, method="overlap-add").design, fpga)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fast"}, "method is 'fast'. Choose from auto, direct"),
        ({"objective": "power"}, "Choose from latency, energy"),
        ({"batch": 0}, "from 1 to 4,096"),
        ({"batch": 2.5}, "batch is 2.5"),
        ({"fft_size": 12}, "fft_size is 12. Choose from 4, 8"),
        ({"fft_size": 8, "p": 4}, r"p is 4. Choose from 1, 2\."),
        ({"spectra": "cached"}, "Choose from stored, on-chip"),
        ({"method": "direct", "fft_size": 8}, "direct takes no fft_size"),
        ({"method": "winograd-2", "p": 2}, "winograd-2 takes no p"),
        ({"method": "overlap-add", "fft_size": 8}, "'large' needs a transform of 16 a side"),
        ({"method": "fft", "design": SMALL}, "'large' cannot run: it needs an FFT size of 64"),
        ({"method": "fft", "design": Design(array=SMALL.array)}, "the design has none"),
        ({"design": SMALL, "words": Words.of(8)}, "Leave out the widths"),
        ({"design": Design(array=Array(in_lanes=32, out_lanes=8))}, "needs 280 DSP blocks"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(NeurosarError, match=message):
        choose(mixed(), ZYNQ, **options)


def test_a_method_that_cannot_fit_says_which_layer_needs_how_much():
    with pytest.raises(
        DoesNotFitError, match=r"RAM blocks, and zynq7020 has 280. Layer 'conv1' .* 128 a"
    ):
        choose(resnet18(), ZYNQ, method="fft")
    with pytest.raises(DoesNotFitError, match="'conv' needs a transform of 1024 a side"):
        choose(Builder((1, 600, 600)).conv("conv", 1, 3).cnn(), ZCU, method="fft")


def test_a_layer_too_long_to_count_is_refused():
    cnn = Builder((1 << 14, 64, 64)).conv("conv", 1 << 14, 1).cnn()
    with pytest.raises(
        DoesNotFitError, match="'conv' cannot run: a stage would have over 20,000,000 jobs"
    ):
        choose(cnn, ZYNQ, batch=4096)
