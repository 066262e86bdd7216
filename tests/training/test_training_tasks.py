"""Training on data as users hold it, for each readout."""

import csv
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import small_tasks
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import jaccard_score, r2_score
from small_tasks import net, recordings, sequences, targets
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import neurosar
from neurosar import NeurosarError
from neurosar.network.readout_choice import Outlet
from neurosar.network.signature import Signature
from neurosar.training.chip.energy import energy
from neurosar.training.differentiable import values_of

QUICK = {"epochs": 2, "batch_size": 5, "validation": 0.25, "learning_rate": 0.02}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weights(result):
    return torch.cat([each.flatten() for each in result.model.parameters()])


def alone(model, samples, output=1):
    with torch.no_grad():
        return [model(torch.tensor(x)[:, None])[output] for x in samples]


@pytest.mark.parametrize(
    "words", ["count", "mean", "last", "max", "first-spike", "each-step", "population size=2"]
)
def test_the_values_in_torch_are_the_readouts(words):
    output, lengths = (torch.rand(6, 5, 4) < 0.3).float(), torch.tensor([6, 1, 3, 3, 5])
    readout = Outlet((4,)).readout(words)
    found = values_of(readout, output, lengths, Signature()).numpy()
    expected = readout.values(output.numpy(), lengths.numpy())
    assert_allclose(*(readout.rows(x, lengths.numpy()) for x in (found, expected)), rtol=1e-6)


def first_spikes(spikes):
    return -10 * (1 - spikes).cumprod(0).mean(0)


@pytest.mark.parametrize(
    ("readout", "output", "options", "scores"),
    [
        (None, 0, {}, lambda x: x.sum(0)),
        ("population", 0, {"outputs": 6}, lambda x: x.sum(0).view(1, 2, 3).sum(2)),
        ("first-spike", 0, {}, first_spikes),
        ("max", 1, {}, lambda x: x.amax(0)),
        ("last", 1, {}, lambda x: x[-1]),
        (None, 1, {"reduces": True}, lambda x: x),
        (lambda x: x[-2:].sum(0), 1, {}, lambda x: x[-2:].sum(0)),
    ],
)
def test_a_padded_batch_takes_the_step_of_its_samples_alone(readout, output, options, scores):
    (samples, labels), plain = sequences(), net(**options)
    found = [scores(plain(torch.tensor(x)[:, None])[output]) for x in samples]
    loss = functional.cross_entropy(torch.cat(found), torch.tensor(labels))
    loss.backward()
    once = {"epochs": 1, "validation": 0, "optimiser": "sgd", "learning_rate": 0.1}
    result = neurosar.train(
        samples, labels=labels, model=net(**options), model_output=output, readout=readout, **once
    )
    assert result.history[0].loss == pytest.approx(loss.item(), rel=1e-5)
    assert result.history[0].accuracy == (torch.cat(found).argmax(1).numpy() == labels).mean()
    assert plain.first.weight.grad.any()
    stepped = plain.first.weight - 0.1 * plain.first.weight.grad
    torch.testing.assert_close(result.model.first.weight, stepped)


def test_a_model_that_counts_its_own_steps_gets_them_all_and_ignores_the_padding():
    class Seven(small_tasks.Net):
        def forward(self, x):
            return super().forward([x[step] for step in range(7)])

    torch.manual_seed(0)
    fixed, free = (neurosar.train(sequences(), model=x, **QUICK) for x in (Seven(), net()))
    torch.testing.assert_close(weights(fixed), weights(free))


def test_every_form_of_the_same_data_trains_the_same_weights():
    events, samples, labels = recordings()
    pairs = list(zip(samples, labels, strict=True))
    with h5py.File("shd.h5", "w") as file:
        for key, field, unit in (("times", "t", 1e-6), ("units", "x", 1)):
            column = file.create_dataset(f"spikes/{key}", len(events), h5py.vlen_dtype(type(unit)))
            column[:] = [each[field] * unit for each in events]
        file["labels"] = labels
    forms = [
        pairs,
        (events, labels),
        "shd.h5",
        DataLoader(pairs, 5, shuffle=True),
        [(torch.tensor(x).to_sparse(), label) for x, label in pairs],
    ]
    first, *others = (neurosar.train(x, model=net(), step_time=1e-3, **QUICK) for x in forms)
    assert not weights(first).equal(torch.cat([x.flatten() for x in net().parameters()]))
    assert all(weights(each).equal(weights(first)) for each in others)


def test_arrays_may_have_their_steps_or_their_samples_first():
    x, y = (torch.rand(8, 5, 6) < 0.4).float(), torch.rand(8, 5, 2)
    options = {"model_output": 1, **QUICK}
    first = neurosar.train(TensorDataset(x, y), model=net(), **options)
    for data, is_first in (((x, y), True), ((x.transpose(0, 1), y.transpose(0, 1)), False)):
        found = neurosar.train(data, model=net(), batch_first=is_first, **options)
        assert weights(found).equal(weights(first))
    with pytest.raises(NeurosarError, match="batch_first=True"):
        neurosar.train(x, labels=y, model=net(), **options)


def test_a_regression_is_scored_chosen_and_converted_as_one():
    (events, samples, _), (held, frames, _) = recordings(24), recordings(6, seed=1)
    result = neurosar.train(
        (events, targets(samples)),
        "model.pt",
        test=(held, targets(frames)),
        model=net(1),
        model_output=1,
        step_time=1e-3,
        metrics={"worst": lambda y, found: np.abs(y - found).max()},
        **QUICK | {"epochs": 4},
    )
    expected = r2_score(
        np.concatenate(targets(frames)), torch.cat(alone(result.model, frames))[:, 0]
    )
    assert result.test.metrics["r2"] == pytest.approx(expected, abs=1e-5)
    assert expected > 0.2
    assert result.best_epoch == 1 + np.argmax([x.validation_metrics["r2"] for x in result.history])
    result.save_curves("curves.csv")
    result.save_curves("curves.png")
    header = next(csv.reader(Path("curves.csv").read_text().splitlines()))
    assert {"r2", "validation_rmse", "validation_worst"} <= {*header}
    assert "accuracy" not in f"{result} {result.history[0]} {header}"
    network = neurosar.convert(net(1), checkpoint="model.pt", target="float", data=events)
    run = neurosar.simulate(network, held, labels=targets(frames))
    assert run.step_time == 1e-3
    assert neurosar.report(run).metrics["r2"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_model_without_neurons_learns_a_regression_and_converts():
    torch.manual_seed(0)
    x = torch.randn(60, 5)
    model = torch.nn.Sequential(torch.nn.Linear(5, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
    neurosar.train((x, x.sum(1)), "m.pt", model=model, epochs=10, learning_rate=0.05)
    network = neurosar.convert(model, checkpoint="m.pt", target="float")
    found = neurosar.report(neurosar.simulate(network, x, labels=x.sum(1))).metrics["r2"]
    assert found == pytest.approx(r2_score(x.sum(1), model(x).detach()), abs=1e-4)
    assert found > 0.8


def test_a_map_for_each_step_is_scored_by_its_iou():
    samples, _ = sequences()
    maps = [x[:, :4].reshape(-1, 2, 2).astype(int) for x in samples]
    maps[0][0] = 255
    model = net(8, shape=(2, 2, 2))
    options = {"model_output": 1, "class_weights": True, **QUICK}
    result = neurosar.train((samples, maps), test=(samples, maps), model=model, **options)
    found, labels = torch.cat(alone(model, samples))[1:, 0].argmax(1), np.concatenate(maps)[1:]
    expected = jaccard_score(labels.ravel(), found.ravel(), average="macro")
    assert result.test.metrics["iou"] == pytest.approx(expected)
    assert "best by validation iou" in str(result)
    assert [finding.code for finding in result.findings] == ["leaky-split"]


@pytest.mark.parametrize(
    "loss", [torch.nn.L1Loss(), lambda output, y: (output - y).abs().mean((0, 2))]
)
def test_the_users_loss_meets_no_padding(loss):
    samples, _ = sequences()
    errors = [
        np.abs(x[:, 0].numpy() - y)
        for x, y in zip(alone(net(1), samples), targets(samples), strict=True)
    ]
    options = {"model_output": 1, "epochs": 1, "validation": 0, "loss": loss}
    result = neurosar.train((samples, targets(samples)), model=net(1), **options)
    is_pooled = isinstance(loss, torch.nn.Module)
    expected = np.concatenate(errors).mean() if is_pooled else np.mean([x.mean() for x in errors])
    assert result.history[0].loss == pytest.approx(expected, rel=1e-5)


class Stretched(torch.utils.data.Dataset):
    """Its augmentation changes the lengths, and draws from NumPy as Tonic's do."""

    def __init__(self):
        (self.samples, self.labels), self.drawn = sequences(), []

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, number):
        self.drawn.append((number, np.random.random()))
        more = int(self.drawn[-1][1] * 3) + 3 * (len(self.drawn) > 1000)
        return np.pad(self.samples[number], [(0, more), (0, 0)], "edge"), self.labels[number]


def test_augmentation_is_drawn_afresh_from_the_seed_and_never_for_held_out_samples():
    def stop(epoch):
        raise KeyboardInterrupt

    def trained(**options):
        loader = DataLoader(data := Stretched(), 4, shuffle=True, drop_last=True)
        return neurosar.train(loader, "m.pt", model=net(), **QUICK, **options), data.drawn

    whole, drawn = trained()
    numbers, draws = zip(*drawn, strict=True)
    count = len(numbers[12:]) // 2
    assert count == 12 - whole.validation.samples
    assert numbers[12 : 12 + count] == numbers[12 + count :]
    assert len(set(draws)) == len(draws)
    with pytest.raises(KeyboardInterrupt):
        trained(on_epoch=stop)
    resumed, _ = trained(resume=True)
    assert resumed.resumed_after == 1
    assert weights(resumed).equal(weights(whole))


@pytest.mark.slow
def test_training_for_a_chip_follows_samples_that_grow():
    data = Stretched()
    options = {"target": "loihi2", "weight_bits": 4, "energy_weight": 0.1, "model_output": 1}
    result = neurosar.train(
        data, model=net(), on_epoch=lambda _: data.drawn.extend([0] * 1000), **options, **QUICK
    )
    assert all(np.isfinite(epoch.penalty) and epoch.penalty for epoch in result.history)
    assert "lie on its 4-bit levels" in str(result)


@pytest.mark.slow
@pytest.mark.parametrize("mapping", ["auto", "none"])
def test_the_energy_term_prices_each_sample_for_its_own_steps(mapping):
    x, lengths = (torch.rand(6, 3, 6) < 0.5).float(), torch.tensor([6, 2, 4])
    network = neurosar.convert(net(), x, mapping=mapping)
    spikes = {n.name: (torch.rand(6, 3, n.size) < 0.5).float() for n in network.populations}
    apart = [
        energy(network, x[:end, [i]], {name: each[:end, [i]] for name, each in spikes.items()})
        for i, end in enumerate(lengths)
    ]
    found = energy(network, x, spikes, lengths)
    assert found.item() == pytest.approx(np.mean(apart), rel=1e-5, abs=0)


def test_a_zip_of_events_trains_on_the_command_line(command):
    shutil.copy(small_tasks.__file__, "models.py")
    for part, seed in (("Train", 0), ("Test", 1)):
        events, _, labels = recordings(seed=seed)
        for number, (each, label) in enumerate(zip(events, labels, strict=True)):
            (folder := Path("set", part, ["left", "right"][label])).mkdir(
                parents=True, exist_ok=True
            )
            np.save(folder / f"{number}.npy", each)
    shutil.make_archive("set", "zip", "set")
    command(
        "train --data set.zip --model models.py:Net --model-output 1 --readout max "
        "--step-time 1e-3 --epochs 1 -o m.pt"
    )
    command("convert m.pt --model models.py:Net --target float -o net.h5")
    network = neurosar.load("net.h5")
    assert (network.readout, network.step_time, network.classes) == ("max", 1e-3, ("left", "right"))
    tested = torch.load("m.pt")["neurosar"]["training"]["test"]
    found = neurosar.report(neurosar.simulate(network, "set.zip")).metrics
    assert (tested["samples"], tested["accuracy"]) == (12, found["accuracy"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"best_by": "r2"}, "This readout has no r2"),
        ({"readout": "max"}, "needs voltages"),
        (
            {"readout": "last", "model_output": 1, "model": net(reduces=True)},
            "only their sum or mean",
        ),
        (
            {"readout": "sum regression", "model_output": 1, "model": net(reduces=True)}
            | {"labels": np.full((12, 2), 0.5)},
            "only their mean",
        ),
        ({"readout": lambda x: x.sum(0).argmax(1)}, "no gradient passes"),
        ({"readout": lambda x: np.asarray(x).sum(0)}, "must work on torch's tensors"),
        ({"labels": None}, "has no labels"),
        ({"labels": [0, 1]}, "12 samples, but 2 labels"),
    ],
)
def test_mistakes_are_named(options, message):
    samples, labels = sequences()
    with pytest.raises(NeurosarError, match=message):
        neurosar.train(samples, **{"labels": labels, "model": net(), **QUICK} | options)
