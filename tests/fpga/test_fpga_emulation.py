"""`emulate` and `neurosar fpga`, as users call them."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from manual import commands_of, run_python_of
from PIL import Image
from places import STORED
from safetensors.torch import save_file
from torch import nn

import neurosar
from neurosar import Dataset, NeurosarError
from neurosar.cli import app
from neurosar.data.files import open_dataset
from neurosar.errors import DoesNotFitError, UnsupportedError
from neurosar.fpga import emulate
from neurosar.fpga.datapath import Datapath
from neurosar.fpga.design import Array, Design
from neurosar.fpga.importing import import_cnn
from neurosar.fpga.subject import Subject
from neurosar.models.model_code import build_model
from neurosar.models.trained import Description
from neurosar.training.model_file import save_model

SHAPE = (3, 8, 8)
SMALL = Design(array=Array(in_lanes=4, out_lanes=4))
QUICK = {"design": SMALL, "method": "direct", "compare": False}
CODE = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, classes=2):
        print("building")
        super().__init__(
            nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, classes), nn.Softmax(1)
        )
"""


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)).eval()


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(0, 256, (21, *SHAPE), np.uint8)


def scores(model, images):
    return model(torch.as_tensor(images, dtype=torch.float32)).detach().numpy()


def command(*words):
    app(["fpga", *map(str, words)], standalone_mode=False)


def test_uint8_is_scaled_and_normalised_as_the_notes_say(model, pixels):
    mean, std = np.array([0.1, 0.5, 0.9]), np.array([0.2, 0.3, 0.4])
    run = emulate(model, pixels, mean=mean, std=std, batch=2, **QUICK)
    expected = scores(model, (pixels / 255 - mean[:, None, None]) / std[:, None, None])
    np.testing.assert_allclose(run.float_output, expected, atol=1e-5)
    np.testing.assert_allclose(run.output, expected, atol=2e-3)
    assert not np.array_equal(run.output, run.float_output)
    assert any("uint8 / 255" in note and "mean 0.1, 0.5, 0.9" in note for note in run.notes)


def test_narrow_words_are_noted_without_data(model):
    def notes(bits):
        return " ".join(emulate(model, input_shape=SHAPE, bits=bits, design=SMALL).notes)

    assert "can lose answers" in notes(8)
    assert "can lose answers" not in notes(12)


def test_floats_are_taken_as_they_are(model):
    images = 50 * torch.randn(5, *SHAPE)
    run = emulate(model, images, labels=[0, 1, 2, 0, 1], limit=3, **QUICK)
    np.testing.assert_allclose(run.float_output, scores(model, images[:3]), atol=1e-4)
    assert run.labels.tolist() == [0, 1, 2]


def test_published_weights_bring_their_normalisation_and_never_apply_it_twice(model, pixels):
    subject = Subject(import_cnn(model, SHAPE), normalisation=((0.5,), (0.25,)))
    normalised = (pixels / 255 - 0.5) / 0.25
    for images, options in ((pixels, {}), (pixels / 255, {}), (normalised, {"mean": 0, "std": 1})):
        run = emulate(subject, images, **options, **QUICK)
        np.testing.assert_allclose(run.float_output, scores(model, normalised), atol=1e-5)
    for images in (normalised, pixels.astype(float)):
        with pytest.raises(NeurosarError, match="take pixels from 0 to 1"):
            emulate(subject, images, **QUICK)


def test_separate_calibration_shows_overflows_that_the_data_itself_hides(model, pixels):
    assert not any(emulate(model, pixels, **QUICK).overflows.values())
    run = emulate(model, pixels, calibration=pixels // 16, **QUICK)
    assert run.overflows["input"] == (pixels > 2 * 15).sum()
    assert "overflow" in [finding.code for finding in run.findings]
    run = emulate(model, pixels, bits=4, **QUICK)
    assert any(run.overflows.values())
    assert "overflow" not in [finding.code for finding in run.findings]


def test_the_notes_show_calibration_on_the_data_or_on_another_scale(model, pixels):
    assert "of the measured images" in emulate(model, pixels, calibration=pixels, **QUICK).notes[-1]
    assert "from 0 to 255" in emulate(model, pixels, calibration=1.0 * pixels, **QUICK).notes[-1]


@pytest.mark.parametrize("layers", [2, 4], ids=["maps", "scores"])
def test_words_that_are_too_narrow_get_a_warning(model, pixels, layers):
    with torch.no_grad():  # so that the answers are close, and depend on the image
        model[3].bias -= model(torch.tensor(pixels / 255).float()).mean(0)
    for bits in 4, 16:
        notes = neurosar.report(emulate(model[:layers], pixels, bits=bits, **QUICK)).notes
        assert ("precision" in [getattr(note, "code", "") for note in notes]) == (bits == 4)


def test_lazy_layers_take_a_checkpoint(model, pixels):
    lazy = nn.Sequential(nn.LazyConv2d(4, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(3))
    run = emulate(lazy, pixels, checkpoint=model.state_dict(), **QUICK)
    np.testing.assert_allclose(run.float_output, scores(model, pixels / 255), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_file_is_not_called_damaged(model, tmp_path):
    torch.jit.script(model).save(tmp_path / "scripted.pt")
    with pytest.raises(NeurosarError, match="save the weights alone"):
        emulate(tmp_path / "scripted.pt")


def test_labels_follow_the_models_class_names(model, pixels):
    subject = Subject(import_cnn(model, SHAPE), classes=("cargo", "tanker", "tug"))
    run = emulate(subject, Dataset(pixels[:2], [0, 1], ["Tug", "Cargo"]), **QUICK)
    assert run.labels.tolist() == [2, 0]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x.transpose(0, 2, 3, 1), {}, "Move the channels first"),
        (lambda x: x[..., :7], {"input_shape": SHAPE}, "never resized"),
        (lambda x: x.astype(np.int16), {}, "full scale is unknown"),
        (lambda x: x // 200, {}, "hold only 0 and 1"),
        (lambda x: np.where(x == x[4], np.nan, 0)[4:], {}, "Image 0 .* NaN"),
        (lambda x: x[:0], {}, r"shape \[0, 3, 8, 8\]"),
        (lambda x: x, {"mean": 120, "std": 60}, "Divide them by 255"),
        (lambda x: x, {"mean": 0, "std": 255}, "Divide them by 255"),
        (lambda x: x.astype(float), {"mean": 0.5, "std": 0.2}, "suit pixels from 0 to 1"),
        (lambda x: x, {"bits": 4, "headroom": 3}, "from 0 to 2, since activations have 4"),
        (lambda x: x, {"mean": 0.5}, "both mean and std"),
        (lambda x: x, {"mean": [0, 0], "std": 1}, "one number or 3"),
        (lambda x: x, {"labels": [0, 1]}, "21 samples"),
        (lambda x: x, {"limit": 0}, "limit must be"),
        (lambda x: x, {"bits": 32}, "from 4 to 20"),
        (lambda x: x, {"method": "winograd"}, "Choose from auto, direct"),
        (lambda x: x, {"pretrained": True}, "goes with a torchvision or timm name"),
        (lambda x: None, {"mean": 0}, "mean goes with data"),
        (lambda x: None, {}, "Give input_shape"),
    ],
)
def test_bad_input_is_refused(model, pixels, change, options, message):
    with pytest.raises(NeurosarError, match=message):
        emulate(model, change(pixels), **QUICK | options)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"design": Design(array=Array(in_lanes=32, out_lanes=8))}, DoesNotFitError),
        ({"method": "fft"}, DoesNotFitError),
        ({"input_shape": (3, 8192, 8192)}, UnsupportedError),
        ({"bits": 3}, NeurosarError),
    ],
)
def test_callers_can_tell_refusals_apart(model, options, kind):
    with pytest.raises(NeurosarError) as caught:
        emulate(model, target="zynq7020", **QUICK | {"input_shape": SHAPE} | options)
    assert caught.type is kind


def test_each_step_is_logged_and_nothing_is_printed(model, pixels, caplog, capsys):
    told = []
    with caplog.at_level("INFO", "neurosar.fpga"):
        run = emulate(model, pixels, on_step=told.append, **QUICK)
    assert "Searching" in told
    assert [message for message in caplog.messages if message in told] == told
    assert f"takes {run.cycles} cycles a batch on zcu102" in caplog.text
    assert not capsys.readouterr().out


def test_a_checkpoint_leaves_the_callers_weights_alone(model, pixels):
    zeros = {name: 0 * tensor for name, tensor in model.state_dict().items()}
    zeros["3.bias"] += 1
    assert (emulate(model, pixels, checkpoint=zeros, **QUICK).float_output == 1).all()
    assert model[0].weight.any()


def test_the_command_takes_a_users_code_and_checkpoint(
    model, pixels, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(CODE)
    save_file(model.state_dict(), "weights.safetensors")
    np.savez("test.npz", images=pixels, labels=scores(model, pixels / 255).argmax(1))
    common = "weights.safetensors", "--model", "net.py:Net", "--arg", "classes=3"
    command(*common, "--data", "test.npz", "-o", "run.h5", "--save-design", "d.yaml", "--json")
    assert json.loads(capsys.readouterr().out)
    run = neurosar.load("run.h5")
    assert np.array_equal(run.predictions, run.labels)
    assert any("softmax is left to the host" in note for note in run.notes)
    for design in ("d.yaml", "run.h5"):
        command(*common, "--input-shape", "3x8x8", "--design", design, "-o", "again.h5")
        again = neurosar.load("again.h5")
        assert (again.design, again.cycles) == (run.design, run.cycles)
    with pytest.raises(NeurosarError, match="does not name its model"):
        command("weights.safetensors")
    with pytest.raises(NeurosarError, match="also an input"):
        command(*common, "-o", "net.py")


def test_a_stored_design_opens(model):
    path = STORED / "design-v1.yaml"
    run = emulate(model, input_shape=SHAPE, design=path, compare=False)
    assert (run.design.fft.size, run.design.words.activation) == (16, 12)
    assert (
        emulate(model, input_shape=SHAPE, **QUICK | {"design": run, "bits": 8}).design.words.weight
        == 8
    )


def test_the_manuals_python_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = run_python_of("docs/fpga.md")
    assert neurosar.load("run.h5").samples == 16
    outputs = run_python_of("docs/fpga-fixed-point.md", **names)["outputs"]
    np.testing.assert_allclose(outputs[..., 0, 0], names["run"].float_output, atol=0.01)


@pytest.mark.baselines
def test_the_manuals_first_command_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    app(commands_of("docs/fpga.md")[0], standalone_mode=False)
    assert "weights are random" in capsys.readouterr().out
    convs = [layer.conv for layer in neurosar.load("run.h5").layers.values() if layer.conv]
    # torchvision publishes 1.81 G for its ResNet18.
    assert round(sum(conv.multiply_accumulates for conv in convs) / 1e9, 2) == 1.81


@pytest.mark.baselines
def test_a_name_has_random_weights_and_no_accuracy(pixels):
    data = Dataset(np.tile(pixels[:2, :1], (1, 1, 4, 4)), [0, 1])
    run = emulate("SqueezeNet1_1", data, arguments={"num_classes": 2}, **QUICK)
    assert (run.input_shape, run.labels, run.output.shape) == ((1, 32, 32), None, (2, 2))
    assert "random-weights" in [finding.code for finding in run.findings]
    with pytest.raises(NeurosarError, match="The nearest are resnet18"):
        emulate("timm/resnet18x")
    with pytest.raises(NeurosarError, match="would have 224 channels"):
        emulate("resnet18", input_shape=(224, 224, 3))


@pytest.mark.baselines
def test_a_librarys_model_needs_its_normalisation_for_an_accuracy(pixels):
    from torchvision.models import squeezenet1_1

    with pytest.raises(NeurosarError, match="the accuracy could be wrong"):
        emulate(squeezenet1_1(), np.tile(pixels[:2], (1, 1, 4, 4)), labels=[0, 1], **QUICK)


def test_a_trained_checkpoint_brings_its_classes_and_preprocessing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    chips = np.random.default_rng(0).integers(0, 256, (24, 1, 8, 8), np.uint8)
    np.savez("chips.npz", images=chips, labels=np.arange(24) % 2, classes=["cargo", "tug"])
    neurosar.prepare("chips.npz", "ships.h5")
    neurosar.prepare("chips.npz", "other.h5", polarisations=["VH"])
    Path("net.py").write_text(CODE.replace("Conv2d(3", "Conv2d(1"))
    net = build_model("net.py:Net", {})
    described = Description(
        model=None,
        own_model="Net",
        arguments={},
        steps=1,
        input_shape=[1, 8, 8],
        classes=["tug", "cargo"],
        preprocessing=open_dataset(Path("ships.h5"), ["input"]).preprocessing,
    )
    save_model(net, described, Path("model.pt"))

    run = emulate("net.py:Net", "ships.h5", checkpoint="model.pt", **QUICK)
    test = open_dataset(Path("ships.h5"), ["input"], "test")
    assert np.array_equal(run.labels, 1 - test.labels)
    assert any("ships.h5, train part" in note for note in run.notes)
    with pytest.raises(NeurosarError, match="prepared unlike"):
        emulate("net.py:Net", "other.h5", checkpoint="model.pt", **QUICK)

    Image.fromarray(chips[0, 0]).save("ship.png")
    capsys.readouterr()
    command("model.pt", "--model", "net.py:Net", "--data", "ship.png", "--no-compare", "--json")
    (chip,) = json.loads(capsys.readouterr().out)["chips"]
    expected = scores(nn.Sequential(*list(net)[:-1]), chips[:1] / 255)[0]
    assert chip["scores"] == pytest.approx({"tug": expected[0], "cargo": expected[1]}, abs=1e-3)


def forms_of(images, folder):
    np.savez(folder / "images.npz", images=images)
    with h5py.File(folder / "images.h5", "w") as file:
        file["images"] = images
    tensor = torch.from_numpy(images)
    in_memory = images, tensor, list(images), list(tensor), Dataset(images), Dataset(tensor)
    return *in_memory, folder / "images.npz", folder / "images.h5"


def test_uint8_means_the_same_in_every_form(model, pixels, tmp_path):
    run = emulate(model, pixels / np.float32(255), **QUICK)
    assert np.allclose(run.float_output, scores(model, pixels / 255), atol=1e-5)
    for images in forms_of(pixels, tmp_path):
        assert np.array_equal(
            emulate(model, images, calibration=images, **QUICK).output, run.output
        )
    for images in (pixels, torch.from_numpy(pixels)):
        datapath = Datapath(import_cnn(model, SHAPE), run.design, run.plans, 1, images)
        assert np.array_equal(datapath.run(images).outputs[..., 0, 0], run.output)

    for bits in forms_of(pixels % 2, tmp_path):
        for data, calibration in (bits, pixels), (pixels, bits):
            with pytest.raises(NeurosarError, match="only 0 and 1"):
                emulate(model, data, calibration=calibration, **QUICK)
    with pytest.raises(NeurosarError, match="only 0 and 1"):
        datapath.run(pixels % 2)


def test_a_class_without_a_checkpoint_has_an_accuracy_only_if_it_brings_weights(pixels, tmp_path):
    (tmp_path / "drawn.py").write_text(CODE)
    (tmp_path / "fixed.py").write_text(
        CODE + "        for each in self.parameters():\n"
        "            each.data = each.new_tensor(range(each.numel())).sin().view_as(each)\n"
    )
    drawn, fixed = (
        emulate(f"{tmp_path}/{name}.py:Net", pixels[:4], labels=[0, 1, 0, 1], **QUICK)
        for name in ("drawn", "fixed")
    )
    assert neurosar.report(drawn).accuracy is None
    assert "random-weights" in [finding.code for finding in drawn.findings]
    assert neurosar.report(fixed).accuracy
