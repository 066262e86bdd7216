from dataclasses import replace
from fractions import Fraction

import h5py
import numpy as np
import pytest
import torch

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.fpga import METHODS, graph
from neurosar.fpga.activations import FUNCTIONS
from neurosar.fpga.datapath import Datapath, Weights, calibrate, calibration, network
from neurosar.fpga.datapath.integers import Overflows, exact_product
from neurosar.fpga.datapath.requantiser import Limits
from neurosar.fpga.design import Array, Design, FftEngine, Plan, Words
from neurosar.fpga.evaluate import evaluate
from neurosar.fpga.graph import INPUT, Activation, Cnn, CnnLayer, Conv
from neurosar.fpga.schedule.array_layout import suits_winograd

RELU = Activation("relu")
DEEP = {"in_lanes": 4, "out_lanes": 4, "input_depth": 1 << 20, "accumulator_depth": 1 << 20}
WIDEST = Words(activation=20, weight=20, spectrum=30, twiddle=24, accumulator=60)
PLANS = {
    "direct": {"tile": 4},
    "fft": {"fft_size": 16},
    "overlap-add": {"fft_size": 8},
    "composite": {"fft_size": 32, "p": 2},
    "split-composite": {"fft_size": 16, "p": 2},
    "winograd-2": {"tile": 4},
    "winograd-4": {"tile": 8},
}


def datapath(cnn, images, method="direct", words=None, spectra="stored", batch=1, **settings):
    design = Design(
        array=Array(winograd=4, **DEEP),
        fft=FftEngine(size=32, overlap_depth=1 << 20, **DEEP),
        words=words or Words(),
    )
    plans = {}
    for layer in cnn.layers:
        if isinstance(layer.operation, Conv):
            unfit = "winograd" in method and not suits_winograd(cnn.conv_shape(layer))
            name = "direct" if unfit else method
            plans[layer.name] = Plan(name, spectra=spectra, **PLANS[name])
    return Datapath(cnn, design, plans, batch, images, **settings)


def conv2d(x, conv):
    padded = torch.tensor(np.pad(x, ((0, 0), (0, 0), *conv.padding)), dtype=torch.float64)
    weight, bias = torch.tensor(conv.weight), torch.tensor(conv.bias)
    return torch.conv2d(padded, weight, bias, conv.stride, 0, conv.dilation, conv.groups).numpy()


def single(operation, x, shape=None, activation=None):
    shape = shape or conv2d(x[:1], operation).shape[1:]
    return Cnn("one", x.shape[1:], (CnnLayer("only", operation, (INPUT,), shape, activation),))


def random_conv(rng, winograd=False):
    groups, inputs, outputs = rng.integers([1, 1 + winograd, 1], 4).tolist()
    kernel, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (5, 4, 3))
    if winograd:
        kernel, stride, dilation = (3, 3), (1, 1), (1, 1)
    padding = tuple(map(tuple, rng.integers(0, 4, (2, 2)).tolist()))
    weight = rng.normal(size=(groups * outputs, inputs, *kernel))
    conv = Conv(weight, rng.normal(size=len(weight)), stride, padding, dilation, groups)
    return conv, rng.normal(size=(3, groups * inputs, *rng.integers(7, 15, 2))).astype(np.float32)


def error(found, expected):
    assert found.shape == expected.shape
    return np.abs(found - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("seed", range(30))
def test_direct_layers_are_exact_up_to_one_rounding(seed):
    conv, x = random_conv(np.random.default_rng(seed))
    assert error(evaluate(single(conv, x), x.astype(float)), conv2d(x, conv)) < 1e-12
    path = datapath(single(conv, x), x, words=(Words.of(8), Words(), WIDEST)[seed % 3])
    [layer], given = path.quantised.layers, path.quantised.input_grid
    whole, steps = Weights.of(path.quantised, layer), path.steps_of(x)
    integers = replace(conv, weight=whole.weight.astype(float), bias=whole.bias.astype(float))
    expected = np.empty(conv2d(x, conv).shape)
    for place, total in np.ndenumerate(conv2d(steps, integers)):
        multiplier, shift = int(whole.multiplier[place[1]]), int(whole.shift[place[1]])
        expected[place] = round(Fraction(int(total) * multiplier, 1 << shift))
    found = path.compute(layer, [steps])
    np.testing.assert_array_equal(found, expected.clip(*layer.grid.ends))
    ratios = whole.scales.astype(float) * given.scale / layer.grid.scale
    np.testing.assert_allclose(whole.multiplier / 2.0**whole.shift, ratios, rtol=1e-6)
    if seed % 3 == 0:  # As a runtime computes it in floats.
        ratios = np.float32(given.scale) * whole.scales / np.float32(layer.grid.scale)
        floats = np.rint(conv2d(steps, integers).astype(np.float32) * ratios[:, None, None])
        np.testing.assert_array_equal(found, floats.clip(*layer.grid.ends))
    assert error(path.run(x).outputs, conv2d(x, conv)) < 8 / 2**layer.grid.bits * 2


@pytest.mark.parametrize("method", ["winograd-2", "winograd-4"])
def test_winograd_layers_follow_conv2d_at_each_width(method):
    few_guard_bits = Words(spectrum=18, accumulator=40)
    for seed in range(12):
        conv, x = random_conv(np.random.default_rng(seed), winograd=True)
        for words in Words.of(12), Words(), few_guard_bits, WIDEST:
            found, overflows = datapath(single(conv, x), x, method, words).run(x)
            steps = error(found, conv2d(x, conv)) * 2 ** (words.activation - 1)
            assert steps < (12 if method == "winograd-2" else 256)
            assert not overflows


@pytest.mark.parametrize("method", ["winograd-2", "winograd-4"])
def test_winograd_equals_the_direct_method_at_8_bits(method):
    for seed in range(6):
        conv, x = random_conv(np.random.default_rng(seed), winograd=True)
        path = datapath(single(conv, x), x, method, Words.of(8))
        unit, steps = path.units["only"], path.steps_of(x)
        assert unit.is_exact
        found, _ = replace(unit, is_exact=False).run(steps)
        np.testing.assert_array_equal(found, unit.direct.run(steps)[0])


@pytest.mark.parametrize("spectra", ["stored", "on-chip"])
@pytest.mark.parametrize("method", ["fft", "overlap-add", "split-composite"])
def test_an_fft_is_within_a_last_bit_of_the_direct_method_at_8_bits(method, spectra):
    rng = np.random.default_rng(0)
    conv = Conv(rng.normal(size=(8, 8, 3, 3)), rng.normal(size=8), padding=((1, 1), (1, 1)))
    x = rng.normal(size=(2, 8, 12, 12)).clip(-0.5)
    paths = [datapath(single(conv, x), x, m, Words.of(8), spectra) for m in (method, "direct")]
    found, expected = (path.units["only"].run(path.steps_of(x))[0] for path in paths)
    assert np.abs(found - expected).max() <= 1
    assert np.mean(found != expected) < 0.15


def test_a_channel_of_small_weights_keeps_its_precision_on_the_array():
    rng = np.random.default_rng(0)
    conv, x = Conv(rng.normal(size=(2, 4, 3, 3)), np.zeros(2)), rng.normal(size=(1, 4, 8, 8))
    conv.weight[0] /= 200
    words = Words(activation=20, weight=8, spectrum=28, accumulator=44)
    for method in "direct", "winograd-2":
        found = datapath(single(conv, x), x, method, words).run(x).outputs
        assert error(found[:, 0], conv2d(x, conv)[:, 0]) < 0.05


def test_a_table_spends_its_index_where_the_function_moves():
    same, usual = graph.Affine(np.ones(1), np.zeros(1)), np.float32([[[[-70, -3.1, -1, 0.9]]]])
    cnn = single(same, usual, (1, 1, 4), Activation("hard-swish"))
    path = datapath(cnn, usual, headroom=0)
    assert path.quantised.layers[0].inner_grid.scale < 5 / 2**16
    found, overflows = path.run(np.float32([[[[5, -40, -4, -1]]]]))
    np.testing.assert_allclose(found.ravel(), [0.585, 0, 0, -1 / 3], atol=1e-3)
    # Below -3 the function is flat, so an index that saturates there loses nothing.
    assert overflows[INPUT] == {"output": 1}
    assert not path.run(np.float32([[[[0.5, -40, -4, -1]]]])).overflows


@pytest.mark.parametrize("bits", [8, 16])
def test_the_tail_that_a_table_cuts_on_purpose_is_no_overflow_and_its_steep_end_is(bits):
    x = np.random.default_rng(0).normal(0, bits / 4, (64, 1, 8, 8)).astype(np.float32)
    same = graph.Affine(np.ones(1), np.zeros(1))
    path = datapath(single(same, x, (1, 8, 8), Activation("silu")), x, words=Words.of(bits))
    (layer,), overflows = path.quantised.layers, Overflows()
    far = np.int32([[[[-(2**20)]]]])
    tail = path.compute(layer, [far], overflows)
    assert not overflows
    assert 0 < -tail.item() < 2**bits / 64
    path.compute(layer, [-far], overflows)
    assert overflows["output"] == 1


@pytest.mark.parametrize("bits", [8, 16, 20])
@pytest.mark.parametrize("kind", ["norm", "resize"])
def test_layer_norm_and_resizing_are_within_a_last_bit_of_torch(kind, bits):
    rng = np.random.default_rng(bits)
    x = (1 + rng.normal(size=(2, 96, 5, 7)) * np.logspace(-3, 0, 7)).astype(np.float32)
    x[:, :, 0] = 1
    scale, shift = rng.normal(size=(2, 96))
    norm, resize = graph.LayerNorm(scale, shift, 1e-5), graph.Resize((0, 0), (4 / 11, 6 / 9))
    cnn = single(norm, x, (96, 5, 7)) if kind == "norm" else single(resize, x, (96, 12, 10))
    made = datapath(cnn, x, words=Words.of(bits), headroom=1)
    given, grid = made.quantised.grids[INPUT], made.quantised.grids["only"]
    read = torch.tensor(made.steps_of(x) * given.scale)
    if kind == "norm":
        gains = map(torch.tensor, (scale, shift))
        expected = torch.layer_norm(read.movedim(1, 3), [96], *gains, 1e-5).movedim(3, 1)
    else:
        expected = torch.nn.functional.interpolate(read, (12, 10), None, "bilinear", True)
    gaps = np.abs(made.run(x).outputs - expected.numpy()) / grid.scale
    assert gaps.max() <= (0.501 if bits == 8 else 1)


def test_a_leaky_tail_is_no_overflow_and_the_steep_end_is():
    x = np.random.default_rng(0).normal(-1, 2, (64, 1, 8, 8)).astype(np.float32)
    same, leaky = graph.Affine(np.ones(1), np.zeros(1)), Activation("leaky-relu", (0.01,))
    path = datapath(single(same, x, (1, 8, 8), leaky), x, words=Words.of(8))
    assert not Limits.of(path.quantised.layers[0]).counts_low
    assert Limits.of(path.quantised.layers[0]).counts_high


def test_products_beyond_float64_are_exact():
    rng = np.random.default_rng(0)
    x, w = rng.integers(1 << 28, 1 << 29, (2, 3, 900)), rng.integers(1 << 18, 1 << 19, (2, 900, 4))
    x[0] *= -1
    np.testing.assert_array_equal(exact_product(x, w, 30, 20), x.astype(object) @ w.astype(object))


@pytest.fixture(scope="module")
def everything():
    """A network with each operation, and its answers in torch."""
    rng, functional = np.random.default_rng(0), torch.nn.functional
    x = rng.normal(size=(7, 2, 12, 10)).astype(np.float32)

    def conv(outputs, inputs, side, gain=1, **settings):
        weight = rng.normal(size=(outputs, inputs, side, side)) * gain / side / inputs**0.5
        padding = ((side // 2,) * 2,) * 2
        return Conv(weight, rng.normal(size=outputs) / 4, padding=padding, **settings)

    def windows(length):
        places = np.arange(0, length, 2)[:, None] + np.arange(-1, 2)
        return np.where(places < length, places, -1)

    stem, depthwise, gate = conv(4, 2, 3, 6), conv(6, 1, 3, groups=6), conv(6, 6, 1)
    head, affine = conv(5, 210, 1), graph.Affine(rng.normal(size=6), rng.normal(size=6))
    mean = graph.Pool(np.arange(6)[None], np.arange(5)[None], np.array([[30]]))
    shuffle = graph.Gather(np.array([5, 4, 3, 2, 1, 0]), np.arange(-1, 6), np.arange(5))
    layers = (
        CnnLayer("stem", stem, (INPUT,), (4, 12, 10), RELU),
        CnnLayer("joined", graph.Concat(), (INPUT, "stem"), (6, 12, 10)),
        CnnLayer("pool", graph.Pool(windows(12), windows(10)), ("joined",), (6, 6, 5)),
        CnnLayer("depthwise", depthwise, ("pool",), (6, 6, 5), Activation("hard-swish")),
        CnnLayer("mean", mean, ("depthwise",), (6, 1, 1)),
        CnnLayer("gate", gate, ("mean",), (6, 1, 1), Activation("sigmoid")),
        CnnLayer("gated", graph.Multiply(), ("depthwise", "gate"), (6, 6, 5)),
        CnnLayer("affine", affine, ("pool",), (6, 6, 5)),
        CnnLayer("sum", graph.Add(), ("gated", "affine"), (6, 6, 5), RELU),
        CnnLayer("shuffle", shuffle, ("sum",), (6, 7, 5)),
        CnnLayer("flat", graph.Reshape(), ("shuffle",), (210, 1, 1)),
        CnnLayer("head", head, ("flat",), (5, 1, 1)),
    )
    joined = torch.tensor(np.concatenate([x, conv2d(x, stem).clip(0)], axis=1))
    pooled = functional.max_pool2d(joined, 3, 2, 1).numpy()
    y = functional.hardswish(torch.tensor(conv2d(pooled, depthwise))).numpy()
    y = y / (1 + np.exp(-conv2d(y.mean(axis=(2, 3), keepdims=True), gate)))
    y = (y + pooled * affine.scale[:, None, None] + affine.shift[:, None, None]).clip(0)
    y = np.pad(y[:, ::-1], ((0, 0), (0, 0), (1, 0), (0, 0)))
    return Cnn("everything", (2, 12, 10), layers), x, conv2d(y.reshape(7, -1, 1, 1), head)


def test_floats_equal_torch(everything):
    cnn, x, expected = everything
    assert error(evaluate(cnn, x.astype(float)), expected) < 1e-12
    assert evaluate(cnn, x).dtype == np.float32


@pytest.mark.parametrize("spectra", ["stored", "on-chip"])
@pytest.mark.parametrize("method", METHODS)
def test_a_network_gains_precision_with_each_bit(everything, method, spectra):
    cnn, x, expected = everything
    seen = calibrate(cnn, x)
    for bits in 12, 16, 20:
        found, overflows = datapath(cnn, seen, method, Words.of(bits), spectra, batch=3).run(x)
        assert 0.1 < error(found, expected) * 2 ** (bits - 1) < 100
        assert not overflows


def test_joined_maps_share_a_grid(everything):
    cnn, x, _ = everything
    grids = datapath(cnn, x).quantised.grids
    alone = datapath(Cnn("stem", cnn.input_shape, cnn.layers[:1]), x).quantised.grids
    assert grids[INPUT] == grids["stem"] == grids["joined"] == grids["pool"]
    assert grids[INPUT].scale > alone["stem"].scale > alone[INPUT].scale


def uneven(activation):
    """A map whose channels differ 300-fold in size, which the next layer's weights undo."""
    rng, sizes = np.random.default_rng(0), np.geomspace(1, 1 / 300, 8)
    first = Conv(rng.normal(size=(8, 3, 3, 3)) * sizes[:, None, None, None] / 5, np.zeros(8))
    second = Conv(rng.normal(size=(8, 1, 3, 3)) / sizes[:, None, None, None], np.zeros(8), groups=8)
    layers = (
        CnnLayer("first", first, (INPUT,), (8, 8, 8), activation),
        CnnLayer("second", second, ("first",), (8, 6, 6)),
    )
    return Cnn("uneven", (3, 10, 10), layers), rng.normal(size=(16, 3, 10, 10)).astype(np.float32)


@pytest.mark.parametrize("activation", [None, RELU, Activation("hard-swish")])
def test_equalising_keeps_the_function_and_the_small_channels(activation):
    cnn, x = uneven(activation)
    seen, expected = calibrate(cnn, x), evaluate(cnn, x)
    assert error(evaluate(seen.equalised, 50 * x), evaluate(cnn, 50 * x)) < 1e-5
    path = datapath(cnn, seen, words=Words.of(8))
    found = path.run(x).outputs
    assert (found - expected)[:, -1].std() < 0.1 * expected[:, -1].std()
    assert np.mean(found != evaluate(path.quantised, x)) < 0.02


def test_equalising_passes_sums_pools_and_gates(everything):
    cnn, x, _ = everything
    slanted = Conv(np.geomspace(1e-4, np.arange(1, 7), 6).T.reshape(6, 6, 1, 1), np.zeros(6))
    layers = [replace(e, operation=slanted) if e.name == "gate" else e for e in cnn.layers[:9]]
    cnn = replace(cnn, layers=(*layers, CnnLayer("head", slanted, ("sum",), (6, 6, 5))))
    equalised = calibrate(cnn, x).equalised
    assert equalised.layers[3].activation.gains
    assert error(evaluate(equalised, 3 * x), evaluate(cnn, 3 * x)) < 1e-5


def test_a_rare_outlier_does_not_set_a_narrow_range():
    x = np.random.default_rng(0).random((4, 1, 100, 100))
    x[0, 0, 0, 0] = 8
    cnn = single(Conv(np.ones((1, 1, 1, 1)), np.zeros(1)), x)
    narrow, wide = (datapath(cnn, x, words=Words.of(n)).quantised.input_grid for n in (4, 16))
    assert narrow.scale * narrow.ends[1] < 2
    assert wide.scale * wide.ends[1] > 15


def test_rounding_errors_cancel_and_leave_no_mean():
    rng = np.random.default_rng(0)
    x = (rng.random((64, 1, 4, 4)) + rng.random((64, 48, 4, 4)) / 8 + 1).astype(np.float32)
    conv = Conv(rng.normal(size=(16, 48, 1, 1)), np.zeros(16))
    [layer] = datapath(single(conv, x), x, words=Words(weight=4)).quantised.layers
    steps = layer.operation.weight_scale[:, None, None, None]
    nearest = replace(conv, weight=np.rint(conv.weight / steps).clip(-7, 7) * steps)
    ours, plain = (conv2d(x, each) - conv2d(x, conv) for each in (layer.operation, nearest))
    assert ours.std(axis=(0, 2, 3)).mean() < plain.std(axis=(0, 2, 3)).mean() / 2
    assert np.abs(ours.mean(axis=(0, 2, 3))).max() < 1e-3


def test_a_quantised_network_gives_the_same_words_without_calibration(everything):
    cnn, x, _ = everything
    path = datapath(cnn, x, words=Words.of(8))
    again = datapath(path.quantised, None, words=Words.of(8))
    np.testing.assert_array_equal(again.run(x).outputs, path.run(x).outputs)
    with pytest.raises(UnsupportedError, match="quantised to 8 bits already"):
        datapath(path.quantised, None, words=Words.of(6))
    with pytest.raises(NeurosarError, match="needs calibration images"):
        datapath(path.quantised, None, "fft")


def test_an_output_far_below_its_sums_is_shifted_left():
    x = np.float32([[[[1, 2, -1e-4]]]])
    small, cut = (Conv(np.full((1, 1, 1, 1), gain), np.zeros(1)) for gain in (1e-3, -100.0))
    layers = (
        CnnLayer("small", small, (INPUT,), (1, 1, 3)),
        CnnLayer("cut", cut, (INPUT,), (1, 1, 3), RELU),
        CnnLayer("joined", graph.Concat(), ("small", "cut"), (2, 1, 3)),
    )
    cnn = Cnn("joined", (1, 1, 3), layers)
    path = datapath(cnn, x, "overlap-add")
    assert path.units["cut"].output_shift < 0
    np.testing.assert_allclose(path.run(x).outputs[0, 0, 0], [1e-3, 2e-3, 0], atol=2e-6)
    np.testing.assert_allclose(path.run(x).outputs[0, 1, 0], [0, 0, 1e-2], atol=5e-3)


@pytest.mark.parametrize("function", sorted(FUNCTIONS.keys() - {"round"}))
def test_each_activation_is_right_to_its_roundings(function):
    parameters = {
        "clamp": (0, 6),
        "leaky-relu": (0.1,),
        "elu": (1.0, 1.0, 1.0),
        "softplus": (1.0, 20.0),
    }.get(function, ())
    x = np.arange(-512, 512, dtype=np.float32).reshape(1, 1, 32, 32) / 64
    same = graph.Affine(np.ones(1), np.zeros(1))
    path = datapath(single(same, x, x.shape[1:], Activation(function, parameters)), x)
    found, overflows = path.run(x)
    expected = FUNCTIONS[function](x.astype(float), *parameters)
    [layer] = path.quantised.layers
    steps = [path.quantised.input_grid, layer.inner_grid or layer.grid, layer.grid]
    assert np.abs(found - expected).max() <= sum(grid.scale for grid in steps) * 0.75
    assert not overflows


@pytest.mark.parametrize("method", ["direct", "winograd-2", "overlap-add"])
def test_saturations_are_counted_where_they_happen(method):
    weight = np.zeros((1, 1, 3, 3))
    weight[..., 1, 1] = 1.5
    conv, usual = Conv(weight, np.zeros(1), padding=((1, 1), (1, 1))), np.zeros((1, 1, 1, 8))
    usual[..., 0, 0] = 0.6
    path = datapath(single(conv, usual, activation=RELU), usual, method, headroom=0)
    # The input holds 0 to 0.6, and the output 0 to 0.9. What ReLU removes is no overflow.
    found, overflows = path.run(np.array([[[[0.5, 0.9, 3, -0.9, 0, 0, 0, 0]]]]))
    np.testing.assert_allclose(found.ravel()[:4], [0.75, 0.9, 0.9, 0], atol=1e-3)
    assert overflows == {INPUT: {"output": 3}}


def test_a_narrow_accumulator_wraps_and_is_counted():
    conv, usual = Conv(np.ones((1, 8, 1, 1)), np.zeros(1)), np.eye(8).reshape(8, 8, 1, 1) * 0.9
    words = Words(activation=8, weight=8, spectrum=12, accumulator=12)
    path = datapath(single(conv, usual), usual, words=words, headroom=0)
    assert not path.run(usual).overflows
    found, overflows = path.run(np.full((1, 8, 1, 1), 0.3))
    assert (found.item(), overflows["only"]["accumulator"]) == (0, 1)


@pytest.mark.parametrize("method", ["direct", "winograd-4", "split-composite"])
def test_a_branch_of_zero_weights_adds_only_its_bias(method):
    x = np.random.default_rng(0).normal(size=(2, 2, 5, 5))
    zeros = Conv(np.zeros((2, 2, 3, 3), np.float32), np.zeros(2), padding=((1, 1), (1, 1)))
    layers = (
        CnnLayer("first", zeros, (INPUT,), (2, 5, 5), RELU),
        CnnLayer("second", replace(zeros, bias=np.ones(2)), ("first",), (2, 5, 5)),
        CnnLayer("sum", graph.Add(), (INPUT, "second"), (2, 5, 5)),
    )
    found, overflows = datapath(Cnn("zeros", (2, 5, 5), layers), x, method).run(x)
    assert error(found, x + 1) < 2e-4
    assert not overflows


def test_streaming_keeps_batches_whole_and_takes_a_short_last_one(
    everything, tmp_path, monkeypatch
):
    cnn, x, _ = everything
    path, told = datapath(cnn, x, "split-composite", Words.of(8), batch=3), []
    by_batch = np.concatenate([path.run(x[first : first + 3]).outputs for first in (0, 3, 6)])
    np.testing.assert_array_equal(path.run(x).outputs, by_batch)
    monkeypatch.setattr(calibration, "_MOST_IMAGES", 4)
    with h5py.File(tmp_path / "images.h5", "w") as file:
        stored = file.create_dataset("images", data=x)
        streamed = path.run(stored, lambda *counts: told.append(counts))
    np.testing.assert_array_equal(streamed.outputs, by_batch)
    assert told == [(3, 7), (6, 7), (7, 7)]


def test_only_composite_blocks_let_companions_change_a_rounding():
    rng = np.random.default_rng(0)
    conv, x = Conv(rng.normal(size=(8, 2, 3, 3)), np.zeros(8)), rng.normal(size=(3, 2, 12, 12))
    for method, alone in ("overlap-add", True), ("composite", False):
        path = datapath(single(conv, x), x, method, batch=2)
        first, second = (path.run(x[[0, other]]).outputs[0] for other in (1, 2))
        assert np.array_equal(first, second) == alone
        assert error(first, second) < 1e-3


def test_bad_input_is_refused(everything, monkeypatch):
    cnn, x, _ = everything
    path, broken = datapath(cnn, x), x.copy()
    broken[5, 1, 2, 3] = np.nan
    for images, message in (broken, "Image 5 holds NaN"), (x[:0], "no images"), (x[:, :1], "shape"):
        with pytest.raises(NeurosarError, match=message):
            path.run(images)
    with pytest.raises(NeurosarError, match="all zero"):
        datapath(cnn, x * 0)
    with pytest.raises(NeurosarError, match="Layer 'stem' gives NaN or infinity"):
        datapath(cnn, x * 5e37)
    with pytest.raises(NeurosarError, match="another network"):
        datapath(cnn, calibrate(Cnn("stem", cnn.input_shape, cnn.layers[:1]), x))
    with pytest.raises(NeurosarError, match="headroom is -1"):
        datapath(cnn, x, headroom=-1)
    monkeypatch.setattr(network, "MAX_SPECTRA_BYTES", 1000)
    with pytest.raises(UnsupportedError, match="spectra take"):
        datapath(cnn, x, "fft")
