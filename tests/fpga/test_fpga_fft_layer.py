from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from plain_engine import PlainEngine

from neurosar.fpga.axes import Axis
from neurosar.fpga.datapath.fft_layer import FftLayer
from neurosar.fpga.design import FftEngine, Plan, Words
from neurosar.fpga.graph import Conv, ConvShape
from neurosar.fpga.schedule.fft_layout import FftLayout

DEEP = dict.fromkeys(("input_depth", "accumulator_depth", "overlap_depth"), 1 << 24)
WIDEST = Words(activation=20, weight=20, spectrum=30, twiddle=24, accumulator=60)


def random_layer(rng, words, longest, sizes):
    def axis():
        kernel, stride, dilation = (int(rng.integers(1, top)) for top in (5, 4, 3))
        before, after = rng.integers(0, 4, 2).tolist()
        shortest = max(dilation * (kernel - 1) + 1 - before - after, 1)
        return Axis(shortest + int(rng.integers(longest)), kernel, stride, dilation, before, after)

    groups, inputs, outputs, in_lanes, out_lanes = rng.integers(1, [4, 3, 3, 5, 4]).tolist()
    shape = ConvShape(groups * inputs, groups * outputs, groups, axis(), axis())
    size, p = sizes[rng.integers(len(sizes))]
    plan = Plan("split-composite", size, p, spectra=rng.choice(["stored", "on-chip"]))
    engine = FftEngine(size=size, in_lanes=in_lanes, out_lanes=out_lanes, **DEEP)
    layout = FftLayout(shape, engine, plan, int(rng.integers(1, 3)))
    rows, columns = shape.rows, shape.columns
    conv = Conv(
        rng.normal(size=(shape.outputs, inputs, rows.kernel, columns.kernel)),
        rng.normal(size=shape.outputs) * 2 ** (words.activation - 2),
        (rows.stride, columns.stride),
        ((rows.before, rows.after), (columns.before, columns.after)),
        (rows.dilation, columns.dilation),
        groups,
    )
    top = 1 << words.activation - 1
    x = rng.integers(-top, top, (3, shape.inputs, rows.length, columns.length))
    relu, zeros = bool(rng.integers(2)), tuple(rng.integers(-top, top, 2).tolist())
    layer = FftLayer.for_samples(conv, layout, words, x - zeros[0], relu, zeros)
    return layer.conv, layer, x - zeros[0]


@pytest.mark.parametrize("seed", range(60))
def test_a_layer_is_conv2d_to_its_last_bits(seed):
    words = Words() if seed % 2 else WIDEST
    sizes = [(4, 1), (8, 1), (8, 2), (16, 1), (16, 4), (32, 2)]
    conv, layer, x = random_layer(np.random.default_rng(seed), words, 24, sizes)
    padded = torch.tensor(np.pad(x, ((0, 0), (0, 0), *conv.padding)), dtype=torch.float64)
    weight, bias = torch.tensor(conv.weight), torch.tensor(conv.bias)
    expected = torch.conv2d(padded, weight, bias, conv.stride, 0, conv.dilation, conv.groups)
    expected = expected.numpy().clip(*layer.limits[:2])
    found, overflows = layer.run(x)
    assert set(overflows) <= {"output"}
    assert np.abs(found - expected).max() < (4 if layer.layout.plan.spectra == "stored" else 24)


@pytest.mark.slow
def test_layers_and_their_overflows_equal_a_plain_model_of_the_engine():
    narrow = Words(activation=6, weight=5, spectrum=9, twiddle=7, accumulator=12)
    seen = Counter()
    for seed in range(24):
        rng = np.random.default_rng(seed)
        words = (Words(), narrow, WIDEST)[seed % 3]
        sizes = [(16, 4), (16, 1)] if seed < 2 else [(4, 1), (8, 1), (8, 2)]
        _, layer, x = random_layer(rng, words, 5, sizes)
        if seed % 2:
            layer = replace(
                layer,
                kernel_shift=max(layer.kernel_shift - 2, 0),
                sum_shift=max(layer.sum_shift - int(rng.integers(1, 7)), 0),
            )
        if seed % 6 == 0:
            layer = replace(layer, words=Words(accumulator=32))
        batch, counts = layer.layout.batch, Counter()
        found, overflows = layer.run(x)
        for first in range(0, len(x), batch):
            plain = PlainEngine(layer)
            np.testing.assert_array_equal(
                found[first : first + batch], plain.run(x[first : first + batch]), str(seed)
            )
            if first:
                del plain.overflows["kernel transform"]
            counts += plain.overflows
        assert dict(overflows + layer.spectra[1]) == dict(counts), seed
        seen += counts
    places = "kernel transform", "accumulator", "spectrum", "inverse FFT", "overlap-add", "output"
    assert set(seen) == set(places)
