"""The exported file is standard ONNX, and ONNX Runtime computes our integers with it."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from manual import run_python_of
from onnx_graphs import answers
from torch import nn
from torch.nn import functional as F

import neurosar
from neurosar.cli import app
from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.exporters.onnx_file.activations import ACTIVATIONS
from neurosar.exporters.onnx_file.writing import write_onnx
from neurosar.fpga.activations import FUNCTIONS
from neurosar.fpga.datapath import Weights, calibrate, quantise
from neurosar.fpga.deployment import Deployment
from neurosar.fpga.design import Words
from neurosar.fpga.evaluate import evaluate
from neurosar.fpga.graph import Conv, Host
from neurosar.fpga.importing import import_cnn
from neurosar.fpga.importing.sources import import_model

IMAGES = np.random.default_rng(0).normal(size=(6, 2, 9, 10)).astype(np.float32)


class After(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.conv, self.step = nn.Conv2d(2, 4, 3, padding=(1, 0)), step

    def forward(self, x):
        return self.step(self.conv(x))


def quantised(step, bits=8):
    cnn = import_cnn(After(step), IMAGES.shape[1:])
    return quantise(calibrate(cnn, IMAGES), Words.of(bits))


def by_place(module):
    return lambda x: module(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


torch.manual_seed(0)
CURVES = nn.ReLU6, nn.LeakyReLU, nn.Sigmoid, nn.Tanh, nn.SiLU, nn.GELU, nn.SELU, nn.Mish
OTHER_CURVES = nn.Hardsigmoid(), nn.Hardswish(), nn.CELU(0.5), nn.Softplus(2, 1), nn.GELU("tanh")
STEPS = {
    "curves": lambda x: torch.cat([f(x) for f in (*(f() for f in CURVES), *OTHER_CURVES)], 1),
    "gains": nn.Sequential(uneven := nn.Conv2d(4, 4, 1), nn.SiLU(), nn.Conv2d(4, 4, 3, groups=4)),
    "max pool": nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "dilated pool": nn.MaxPool2d(2, 1, dilation=2),
    "mean pools": lambda x: F.avg_pool2d(F.avg_pool2d(x, 3, 1, 1, False, False), 3, 2, 1, True),
    "adaptive pool": nn.AdaptiveAvgPool2d((4, 3)),
    "gate": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid() + 2 * x.flip(3),
    "moves": lambda x: F.pad(F.interpolate(x[:, 1::2], scale_factor=2), (1, 0, 0, 2)),
    "transposed": nn.ConvTranspose2d(4, 2, 3, 2, 1),
    "bilinear": nn.Upsample(scale_factor=1.7, mode="bilinear"),
    "corners": nn.UpsamplingBilinear2d((11, 23)),
    "layer norm": by_place(nn.LayerNorm(4)),
    "host": lambda x: F.group_norm(x / (x.exp() + 1), 2).softmax(1) + x,
    "host at the end": by_place(lambda x: F.layer_norm(x, x.shape[2:])),
    "attention": lambda x: F.scaled_dot_product_attention(x, x.flip(3), x),
    "lengths": lambda x: F.normalize(x) * (x.norm(1, (2, 3), keepdim=True) > 20).float(),
    "five axes": lambda x: x.view(-1, 2, 2, 9, 8).movedim(2, 4).sigmoid().flatten(1, 3),
    "instance norm": nn.InstanceNorm2d(4, affine=True),
}
uneven.weight.data[0] *= 100


@pytest.mark.parametrize("name", STEPS)
def test_each_kind_of_layer_is_within_one_step(name, tmp_path):
    cnn = quantised(STEPS[name])
    stored = Deployment.from_content(Deployment(cnn).as_content())
    write_onnx(stored.cnn, path := tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    gaps = np.abs(answers(path, IMAGES) - evaluate(cnn, IMAGES)) / cnn.layers[-1].grid.scale
    assert gaps.max() < 1.01
    ends_in_floats = isinstance(cnn.layers[-1].operation, Host)
    assert ends_in_floats or gaps.mean() < 0.03


def test_every_activation_can_be_written():
    assert ACTIVATIONS.keys() == FUNCTIONS.keys()


def classifier():
    """One channel is so much larger that equalising gives the hard swish gains."""
    torch.manual_seed(1)
    uneven = nn.Conv2d(4, 4, 3, 2, groups=4)
    uneven.weight.data[0] *= 50
    return nn.Sequential(
        *(uneven, nn.Hardswish(), nn.Conv2d(4, 6, 1), nn.ReLU()),
        *(nn.MaxPool2d(2, 1), nn.Flatten(), nn.Linear(36, 5)),
    )


@pytest.mark.parametrize("bits", [5, 8, 12])
def test_export_then_import_gives_the_same_integers(bits, tmp_path):
    cnn = quantised(classifier(), bits)
    write_onnx(cnn, path := tmp_path / "m.onnx")
    again = import_model(path).cnn
    assert list(again.grids.values()) == list(cnn.grids.values())
    pairs = zip(cnn.layers, again.layers, strict=True)
    convs = [(one, other) for one, other in pairs if isinstance(one.operation, Conv)]
    assert len(convs) == 4
    assert cnn.layers[1].activation.gains
    for one, other in convs:
        assert (one.name, one.activation) == (other.name, other.activation)
        assert other.inner_grid == (one.inner_grid if bits <= 8 else None)  # ONNX has 16 bits
        other = replace(other, inner_grid=one.inner_grid)
        for key, value in vars(Weights.of(cnn, one)).items():
            np.testing.assert_array_equal(getattr(Weights.of(again, other), key), value, key)


@pytest.mark.parametrize("is_linear", [False, True])
def test_a_bias_that_is_too_large_for_int32_survives_the_runtimes_optimiser(is_linear, tmp_path):
    torch.manual_seed(0)
    last = nn.Linear(4 * 9 * 8, 3) if is_linear else nn.Conv2d(4, 3, 3)
    last.bias.data += 5
    cnn = quantised(nn.Sequential(nn.Flatten(), last) if is_linear else last, bits=16)
    assert Weights.of(cnn, cnn.layers[-1]).bias.max() > 2**31
    write_onnx(cnn, path := tmp_path / "m.onnx")
    expected, step = evaluate(cnn, IMAGES).ravel(), cnn.layers[-1].grid.scale
    for found in answers(path, IMAGES, optimised=True), evaluate(import_model(path).cnn, IMAGES):
        np.testing.assert_allclose(found.ravel(), expected, rtol=0, atol=1.01 * step)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.last = nn.Conv2d(4, 4, 3, padding=1), nn.Linear(4, 5)

    def forward(self, x):
        x = (x + self.inner(x.relu())).relu()
        return self.last((x * x.mean((2, 3), keepdim=True)).mean((2, 3)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_manuals_example_gives_the_runtime_our_outputs_in_every_bit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.onnx.export(After(Residual()), (torch.tensor(IMAGES),), "model.onnx", dynamo=False)
    run = run_python_of("docs/onnx.md", images=IMAGES)["run"]
    np.testing.assert_array_equal(answers("int8.onnx", IMAGES, optimised=True), run.output)
    run.save("run.h5")
    app(["export", "run.h5", "-o", "stored.onnx"], standalone_mode=False)
    assert onnx.load("stored.onnx") == onnx.load("int8.onnx")
    assert onnx.load("stored.onnx").opset_import[0].version == 13
    for given, path, text in [
        (replace(run, deployment=None), "m.onnx", "again with data"),
        (run, "m.nir", "ONNX is for a run of neurosar fpga"),
        (run, "model.onnx", "also an input"),
    ]:
        with pytest.raises(NeurosarError, match=text):
            neurosar.export(given, path)


@pytest.mark.parametrize(
    ("step", "bits", "text"),
    [(lambda x: x.cumsum(2), 8, "operator 'cumsum' in layer"), (torch.relu, 18, "none over 16")],
)
def test_what_onnx_cannot_hold_is_named(step, bits, text, tmp_path):
    with pytest.raises(UnsupportedError, match=text):
        write_onnx(quantised(step, bits), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
