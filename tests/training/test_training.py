import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import places
import pytest
import torch
from manual import run_python_of
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import precision_recall_fscore_support
from sklearn.utils.class_weight import compute_class_weight
from torch import nn
from user_models import STEPS, build

import neurosar
from neurosar import NeurosarError
from neurosar.data.dataset import Dataset
from neurosar.models.model_code import build_model
from neurosar.runs.metrics import Scores
from neurosar.sar.synthetic import KINDS, ship_chips
from neurosar.training.forward import forward_of
from neurosar.training.hooks import Hook
from neurosar.training.loop import fit
from neurosar.training.methods import class_weights
from neurosar.training.settings import Settings

MODEL = """
import os, time
import snntorch as snn
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, gain=1.0, classes=3):
        super().__init__()
        self.gain, self.calls = gain, [0]
        self.layers = nn.Sequential(
            nn.Flatten(), nn.Dropout(0.1), nn.Linear(512, 12), nn.BatchNorm1d(12),
            snn.Leaky(0.5, init_hidden=True), nn.Linear(12, classes),
        )
        self.out = snn.Leaky(0.5, 0.3, init_hidden=True)

    def forward(self, x):
        self.calls[0] += self.training
        if self.calls[0] == int(os.environ.get("HANG_AT", -1)):
            print("hanging", flush=True)
            time.sleep(60)
        return self.out(self.gain * self.layers(x))
"""
SMALL = {"arguments": {"widths": (16,), "hidden": 16}, "steps": 3, "learning_rate": 3e-3}
TRAIN = "train --data ships.npz --steps 3 --epochs 2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """With a user's model, chips of which each vessel has two, and chips to test on."""
    monkeypatch.chdir(tmp_path)
    Path("m.py").write_text(MODEL)
    for name, count, seed in (("ships", 120, 0), ("test", 45, 1)):
        images, labels = ship_chips(count, size=16, seed=seed)
        vessel = np.argsort(np.argsort(labels, kind="stable")) // 2 + 1000 * seed
        arrays = {"images": images, "labels": labels, "vessel": vessel}
        np.savez(name, **arrays, classes=list(KINDS), synthetic=True)


def stored(path):
    return torch.load(path, weights_only=True)


def test_it_learns_and_its_checkpoint_converts_alone():
    result = neurosar.train("ships.npz", "model.pt", test="test.npz", epochs=12, **SMALL)
    assert result.test.accuracy > 0.6
    assert result.test.majority_baseline == pytest.approx(1 / 3)
    best = max(each.validation_accuracy for each in result.history)
    assert result.validation.accuracy == best
    assert result.validation.loss == result.history[result.best_epoch - 1].validation_loss
    network = neurosar.convert("model.pt", target="float")
    assert (network.classes, network.steps) == (tuple(KINDS), 3)
    assert_array_equal(neurosar.simulate(network, "test.npz").predictions, result.test.predictions)
    assert sorted(path.name for path in Path().glob("*model*")) == ["model.pt"]


def test_a_step_equals_a_plain_loops_on_the_rate_loss():
    images, labels = ship_chips(8, size=16)
    images = images > 60  # so that no spike is left to chance
    ours, theirs = build_model("m.py:Net", {}), build_model("m.py:Net", {})
    ours.layers[1].p = theirs.layers[1].p = 0
    theirs.load_state_dict(ours.state_dict())
    settings = Settings(epochs=1, steps=4, loss="rate-mse", optimiser="sgd", learning_rate=0.5)
    found = fit(ours, Dataset(images, labels), None, settings)
    rates = sum(theirs(torch.tensor(images).float()) for _ in range(4)) / 4
    loss = nn.functional.mse_loss(rates, torch.eye(3)[labels])
    loss.backward()
    torch.optim.SGD(theirs.parameters(), 0.5).step()
    assert found.history[0].loss == pytest.approx(loss.item())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_seed_alone_decides():
    def weights(seed):
        before = torch.get_rng_state()
        result = neurosar.train("ships.npz", epochs=1, seed=seed, **SMALL)
        assert torch.equal(torch.get_rng_state(), before)
        torch.rand(1)
        return result.model.convs[0].weight

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_result(command):
    line = f"{TRAIN} --model m.py:Net --epochs 5 --schedule one-cycle --class-weights"
    command(f"{line} -o whole.pt")
    threads = str(torch.get_num_threads())
    with subprocess.Popen(
        [sys.executable, "-m", "neurosar", *shlex.split(line), "-o", "cut.pt"],
        env={**os.environ, "HANG_AT": "30", "OMP_NUM_THREADS": threads},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert "hanging\n" in process.stderr
        process.kill()
    assert not Path("cut.pt").exists()
    with pytest.raises(SystemExit, match="cut.pt.resume holds an unfinished run"):
        command(f"{line} -o cut.pt")
    for change, named in (
        ("--epochs 6", "epochs"),
        ("--arg gain=2", "model"),
        ("--data test.npz", "images"),
    ):
        with pytest.raises(SystemExit, match=f"differs in: {named}"):
            command(f"{line} -o cut.pt --resume {change}")
    assert "Resumed after epoch 2." in command(f"{line} -o cut.pt --resume")
    cut, whole = stored("cut.pt"), stored("whole.pt")
    assert cut["neurosar"] == whole["neurosar"]
    torch.testing.assert_close(cut["state_dict"], whole["state_dict"], rtol=0, atol=0)
    assert not Path("cut.pt.resume").exists()


def test_a_run_does_not_resume_on_another_of_the_models_results():
    Path("m.py").write_text(MODEL.replace("self.layers(x))", "self.layers(x)), self.out.mem"))
    options = {"model": "m.py:Net", "steps": 2, "resume": True}
    with pytest.raises(SystemExit):
        neurosar.train("ships.npz", "model.pt", on_epoch=sys.exit, **options)
    with pytest.raises(NeurosarError, match="differs in: model output"):
        neurosar.train("ships.npz", "model.pt", model_output=1, **options)


@pytest.mark.slow
def test_a_users_model_trains_converts_and_is_tuned_further(command):
    line = f"{TRAIN} --model m.py:Net --arg gain=3 --test test.npz -o a.pt --curves c.csv --json"
    first = json.loads(command(line))
    curves = np.genfromtxt("c.csv", delimiter=",", names=True)
    assert curves["loss"].tolist() == [each["loss"] for each in first["history"]]
    with pytest.raises(SystemExit, match="does not name a built-in model"):
        command("convert a.pt -o net.h5")
    command("convert a.pt --model m.py:Net --target float -o net.h5")
    run = neurosar.simulate(neurosar.load("net.h5"), "test.npz")
    assert neurosar.load("net.h5").classes == tuple(KINDS)
    assert (run.predictions == run.labels).mean() == first["test"]["accuracy"]

    tune = "train --data ships.npz --weights a.pt -o b.pt --epochs 1 --learning-rate 1e-9"
    with pytest.raises(SystemExit, match="a model of your own. Name it with --model"):
        command(tune)
    assert "synthetic samples" in command(f"{tune} --model m.py:Net --curves c.png")
    a, b = stored("a.pt"), stored("b.pt")
    assert (b["neurosar"]["arguments"], b["neurosar"]["steps"]) == ({"gain": 3}, 3)
    assert_allclose(*(each["state_dict"]["layers.2.weight"] for each in (a, b)), atol=1e-6)
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sequential_with_hidden_state",
        "one_step_with_explicit_state",
        "still_image",
        "batch_first",
        "time_last_with_a_mean",
        "a_list_of_steps",
        "last_membrane_in_a_dict",
    ],
)
def test_models_are_called_as_they_expect(name):
    case = build(name)
    options = case.convert_options()
    network = neurosar.convert(case.model, case.arguments(case.inputs(2)), "float", **options)
    [node], output = network.inputs, options.get("output", 0)
    settings = Settings(steps=STEPS, input_kind="spikes" if node.spiking else "values")
    forward = forward_of(case.model.eval(), node.shape, settings, output)
    x = (torch.rand(STEPS if node.spiking else 1, 4, *node.shape) < 0.5).float()
    run = neurosar.simulate(network, x.expand(STEPS, *x.shape[1:]))
    expected = run.output[-1] if network.readout == "last" else run.output.sum(0)
    for _ in range(2):  # the second time, it must start from rest again
        assert_allclose(forward(x).sum(0).detach(), expected, atol=1e-4)


def test_validation_holds_whole_vessels_that_training_never_sees():
    seen = []

    class Spy(Hook):
        def augment(self, images):
            seen.extend(image.numpy().tobytes() for image in (images * 255).round().byte())
            return images

    result = neurosar.train("ships.npz", epochs=1, validation=0.25, hooks=[Spy()], **SMALL)
    data = np.load("ships.npz")
    trained = np.array([image.tobytes() in seen for image in data["images"]])
    assert (~trained).sum() == len(result.validation.labels) == 30
    assert not set(data["vessel"][trained]) & set(data["vessel"][~trained])


def test_hooks_are_called_in_order_and_take_effect():
    events = []

    @dataclass
    class Shrink(Hook):
        strength: float

        @contextmanager
        def running(self, session):
            self.layer = session.model.fc2
            # Whoever watches a layer must see it run, although the model has a fast path.
            with session.model.lifs[0].register_forward_hook(lambda *_: events.append("lif")):
                yield
            events.append("left")

        def penalty(self, batch):
            events.append("penalty")
            return self.strength * self.layer.bias.sum()

        def finalise(self, model):
            events.append("finalise")
            model.fc2.weight.data.zero_()

    result = neurosar.train("ships.npz", epochs=1, hooks=[Shrink(100.0)], **SMALL)
    assert list(dict.fromkeys(events)) == ["lif", "penalty", "left", "finalise"]
    assert_allclose(result.model.fc2.bias.detach(), 1 - 4 * 3e-3, rtol=1e-4)
    assert result.history[0].penalty > 290
    assert len(set(result.validation.predictions)) == 1
    assert result.as_json()["hooks"] == [{"Shrink": {"strength": 100.0}}]


def test_class_weights_and_macro_scores_equal_scikit_learn():
    rng = np.random.default_rng(0)
    labels, predictions = rng.choice([0, 1, 3], 80, p=[0.7, 0.2, 0.1]), rng.choice([0, 1, 4], 80)
    expected = compute_class_weight("balanced", classes=np.unique(labels), y=labels)
    assert_allclose(class_weights(torch.tensor(labels))[[0, 1, 3]], expected, rtol=1e-6)
    found = Scores.of(labels, predictions, macro=True)
    expected = precision_recall_fscore_support(
        labels, predictions, average="macro", zero_division=0
    )
    assert (found.precision, found.recall, found.f1) == pytest.approx(expected[:3])


@pytest.mark.parametrize(("weighted", "expected"), [(False, 0.9), (True, 0.5)])
def test_class_weights_undo_the_prior(weighted, expected):
    model, data = nn.Linear(1, 2), Dataset(np.zeros((20, 1)), np.arange(20) // 18)
    options = {"input_kind": "values", "steps": 1, "learning_rate": 0.1, "schedule": "cosine"}
    fit(model, data, None, Settings(epochs=150, class_weights=weighted, **options))
    assert model.bias.softmax(0)[0].item() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--epochs 0", "epochs must be a whole number from 1 on, not 0"),
        ("--loss hinge", "no loss 'hinge'. Choose from: rate-mse, cross-entropy"),
        ("--loss mse", "mse is not for a readout that gives a class"),
        ("--preset best", "no preset 'best'. Choose from:"),
        ("--model resnet19", "no built-in model 'resnet19'"),
        ("--validation 15", "validation is a share from 0 to below 1, not 15"),
        ("--device cuda:99", "no device 'cuda:99' here. Choose from: auto, cpu"),
        ("--curves c.txt", "End it in .png, .svg, .pdf, .csv"),
        ("--model m.py:Net --arg classes=4", r"3 classes, but Net gives \[4\] values"),
        ("--model m.py:Net --batch-size 1", "Net fails in training with --batch-size 1 .* 1 value"),
        ("-o ships.npz", "ships.npz is also an input"),
    ],
)
def test_mistakes_are_named(command, options, message):
    with pytest.raises(SystemExit, match=message):
        command(f"{TRAIN} -o model.pt {options}")
    assert not Path("model.pt").exists()


def test_a_model_without_neurons_takes_no_spike_trains():
    model = nn.Sequential(nn.Flatten(), nn.Linear(512, 3))
    with pytest.raises(NeurosarError, match="only the first of the 8 steps"):
        neurosar.train("ships.npz", model=model, input_kind="spikes", steps=8)


def test_nan_stops_the_run_although_neurons_hide_it():
    images = np.full((4, 2, 16, 16), np.nan, np.float32)
    data, settings = Dataset(images, np.arange(4) % 3), Settings(steps=2, input_kind="values")
    with pytest.raises(NeurosarError, match="'layers.2.weight' is NaN or infinite in epoch 1"):
        fit(build_model("m.py:Net", {}), data, None, settings)


STORED = places.STORED / "model-v1.pt"


def test_a_stored_checkpoint_still_gives_its_answers():
    network = neurosar.convert(STORED, target="float")
    run = neurosar.simulate(network, "test.npz")
    found = np.bincount(run.labels * 3 + run.predictions, minlength=9).reshape(3, 3)
    assert found.tolist() == stored(STORED)["neurosar"]["training"]["test"]["confusion"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "m.py:Net"}, "no built-in model 'm.py:Net'"),
        ({"model": "resnet18"}, "resnet18|does not fit"),
        ({"version": 3}, "format version 3; this release reads up to 2"),
        ({"steps": "many"}, "damaged at 'steps'"),
        ({"arguments": {"hidden": 5}}, "does not fit SiamSpikingShipCLSNet"),
    ],
)
def test_a_checkpoint_names_only_built_in_models(change, message):
    content = stored(STORED)
    content["neurosar"] |= change
    torch.save(content, "changed.pt")
    with pytest.raises(NeurosarError, match=message):
        neurosar.convert("changed.pt")


@pytest.mark.slow
def test_preprocessing_travels_from_the_data_to_the_network():
    neurosar.prepare("ships.npz", "ships.h5", size=16)
    result = neurosar.train("ships.h5", "model.pt", epochs=1, **SMALL)
    assert len(result.test.labels) == 30
    network = neurosar.convert("model.pt")
    assert network.preprocessing == result.description.preprocessing is not None


@pytest.mark.slow
@pytest.mark.parametrize("leaky", [False, True])
def test_scores_on_a_leaky_split_say_so(command, leaky):
    neurosar.prepare("ships.npz", "ships.h5", size=8, leaky=leaky)
    for line in ("train -o model.pt --steps 2", "tables -o t --only siamese-max-t4 --workers 0"):
        assert ("leaky-split" in command(f"{line} --data ships.h5 --epochs 1")) == leaky
    assert stored("model.pt")["neurosar"]["training"]["leaky"] == leaky


def test_a_test_file_must_not_hold_what_is_trained_on():
    with np.load("ships.npz") as ships, np.load("test.npz") as test:
        ships, test = dict(ships), dict(test)
    test["vessel"][:2], test["images"][2] = ships["vessel"][0], ships["images"][5]
    np.savez("test", **test)
    with pytest.raises(NeurosarError, match="3 of the 45 test images of test.npz show a vessel"):
        neurosar.train("ships.npz", test="test.npz")
    for name, arrays in (("ships", ships), ("test", test)):
        np.savez(name, **{key: each for key, each in arrays.items() if key != "vessel"})
    with pytest.raises(NeurosarError, match="1 of the 45"):
        neurosar.train("ships.npz", test="test.npz")


@pytest.mark.slow
def test_the_manuals_python_runs():
    neurosar.prepare("ships.npz", "ships.h5", size=8)
    names = run_python_of("docs/train.md")
    assert names["net"].classes == tuple(names["result"].classes)


@pytest.mark.baselines
def test_a_baseline_trains_on_the_pixels_with_cross_entropy(command):
    line = "tables --data ships.npz --test test.npz -o t --epochs 1 --only mobilenet-v2 --json"
    [table] = json.loads(command(f"{line} --workers 0"))["tables"]
    figures = table["rows"][0]["points"][0]["figures"]
    assert figures["paper_energy"] == pytest.approx(figures["operations"] * 12.5e-12)
    settings = stored("t/mobilenet-v2.pt")["neurosar"]["training"]["settings"]
    assert (settings["loss"], settings["input_kind"]) == ("cross-entropy", "values")
