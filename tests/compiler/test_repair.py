"""`repair=True`: the torch run equals the engine, and a repair comes nearer to the model."""

import re

import numpy as np
import pytest
import snntorch as snn
import torch
from adaptive_neurons import AdaptiveLeaky
from chips import edited
from manual import run_python_of
from numpy.testing import assert_allclose, assert_array_equal
from stock_models import BRANCHES, images, model_of
from task_models import SPIKES, Decoder
from torch import nn

import neurosar
from neurosar.cli import app
from neurosar.compiler.repair import effort, repairing
from neurosar.compiler.repair.lessons import read_samples
from neurosar.compiler.repair.running import TorchRun, tensors_of
from neurosar.data.sources import make_feed
from neurosar.network.nodes import Synapses

pytestmark = pytest.mark.filterwarnings("ignore::neurosar.NeurosarWarning")

STEPS = 8
# They are mixtures of a few pictures, as real data has far fewer dimensions than pixels.
MIXTURES = (4 * images(500, seed=1).flatten(1)[:, :4]).softmax(1) @ images(4).flatten(1)
IMAGES, UNSEEN = MIXTURES.reshape(-1, 1, 6, 8).split(300)


@pytest.fixture(autouse=True)
def _few_updates(monkeypatch):
    monkeypatch.setattr(effort, "MOST_UPDATES", 50)


class Chain(nn.Module):
    """Layers in a row. It takes an image or steps of spikes, and gives the last layer's spikes."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)
        for parameter in self.parameters():
            parameter.data *= 3

    def forward(self, x):
        neurons = [each for each in self.layers if isinstance(each, snn.SpikingNeuron)]
        for each in neurons:
            each.mem = each.syn = torch.zeros(0)
        found = []
        for now in x if x.ndim == 5 else [x] * STEPS:
            for layer in self.layers:
                now = layer(now)
                now = now[0] if isinstance(now, tuple) else now
            found.append(now)
        return torch.stack(found)


def dense(first, last):
    torch.manual_seed(0)
    return Chain(nn.Flatten(), nn.Linear(48, 24), first, nn.Linear(24, 4), last).eval()


def pooled():
    torch.manual_seed(0)
    first = nn.Conv2d(1, 4, 3, padding=1), nn.MaxPool2d(2), snn.Leaky(0.5)
    second = nn.Conv2d(4, 8, 2), nn.MaxPool2d(2), snn.Leaky(0.5)
    return Chain(*first, *second, nn.Flatten(), nn.Linear(8, 4), snn.Leaky(0.9)).eval()


def repaired(model, target, **options):
    return neurosar.convert(model, IMAGES[:2], target, data=IMAGES, repair=True, **options)


def unfitted(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch:
        patch.setattr(repairing, "fit", lambda network, *_: network)
        return repaired(*arguments, **options)


def error_of(network, model):
    """The error of the spike counts against the torch model itself, on new samples."""
    found = neurosar.simulate(network, UNSEEN).output.sum(0)
    return np.sqrt(np.mean((found - model(UNSEEN).sum(0).detach().numpy()) ** 2))


def finding(network):
    return next(each for each in network.findings if each.code == "repaired")


@pytest.mark.slow
@pytest.mark.parametrize(("target", "tolerance"), [("float", 1e-3), ("loihi2", 0.03)])
def test_the_run_in_torch_gives_the_engines_spikes(target, tolerance):
    model, given = model_of(*BRANCHES), images(8)
    network = neurosar.convert(model, given, target, data=given, mapping="none")
    names = [node.name for node in network.populations]
    recorded = neurosar.simulate(network, given, record=names).traces
    run = TorchRun(network, tensors_of(network), [given.numpy()[None]], network.steps)
    for name in names:
        assert 0.01 < recorded[name].spikes.mean() < 0.99
        assert (run.sequence(name).numpy() != recorded[name].spikes).mean() <= tolerance


def second_order():
    return dense(snn.Synaptic(0.3, 0.95, threshold=2), snn.Synaptic(0.3, 0.95, threshold=3))


def leaky():
    return dense(snn.Leaky(torch.linspace(0.6, 0.9, 24)), snn.Leaky(0.95, threshold=2))


FEW_AXONS = edited("loihi1", cores__input_axons=46, cores__pixel_axon=0)
CASES = {
    "max-pool behind": (pooled, "loihi2", {}),
    "reset to zero": (second_order, "loihi2", {"stock": True}),
    "split fan-in": (leaky, FEW_AXONS, {}),
    "decays that all layers share": (leaky, "rolls", {}),
    "weights were fitted": (leaky, "loihi2", {"weight_bits": 2}),
}


@pytest.mark.slow
@pytest.mark.parametrize("words", CASES)
def test_a_repair_comes_nearer_to_the_model(words, monkeypatch, tmp_path):
    build, target, options = CASES[words]
    model = build()
    if "weight_bits" not in options:
        with pytest.raises(neurosar.NeurosarError, match="repair=True"):
            neurosar.convert(model, IMAGES[:2], target, data=IMAGES, **options)
    before = unfitted(monkeypatch, model, target, **options)
    repaired(model, target, **options).save(tmp_path / "net.h5")
    network = neurosar.load(tmp_path / "net.h5")
    assert error_of(network, model) < 0.9 * error_of(before, model)
    assert re.search(f"{words}.*42 held-out samples.*spikes a sample", finding(network))
    assert "left unfitted" in finding(before)
    assert finding(neurosar.remap(network, "in-order")) == finding(network)
    run = neurosar.simulate(network, UNSEEN, labels=np.arange(len(UNSEEN)) % 4)
    assert finding(network) in neurosar.report(run).findings
    assert_array_equal(run.original_scores, model(UNSEEN).sum(0).detach())
    if "weight_bits" in options:
        weights = [node.weight for node in network.nodes if isinstance(node, Synapses)]
        assert [len(np.unique(each)) for each in weights] == [3, 3]


@pytest.mark.slow
def test_it_is_repeatable_keeps_zeros_and_leaves_the_caller_alone(monkeypatch):
    monkeypatch.setattr(effort, "MOST_UPDATES", 20)
    model, seen = pooled(), []
    model.layers[3].weight.data[:, 0] = 0
    first = repaired(model, "loihi2", weight_bits=4, progress=lambda *done: seen.append(done))
    with torch.inference_mode():
        second = repaired(model, "loihi2", weight_bits=4)
    assert seen == [(done + 1, 20) for done in range(20)]
    assert "were fitted" in finding(first)
    assert_array_equal(*(neurosar.simulate(each, UNSEEN).output for each in (first, second)))
    assert not first["layers.5/synapses"].weight[:, 0].any()


def test_a_fit_that_does_harm_is_dropped(monkeypatch):
    def harmful(network, *_):
        nodes = [x.changed(bias=x.bias + 4000) for x in network.populations]
        return network.with_nodes((network.by_name | {x.name: x for x in nodes}).values())

    before = unfitted(monkeypatch, leaky(), "loihi2")
    monkeypatch.setattr(repairing, "fit", harmful)
    assert error_of(repaired(leaky(), "loihi2"), leaky()) == error_of(before, leaky())


@pytest.mark.slow
def test_other_neurons_stay_as_they_are(monkeypatch):
    monkeypatch.setattr(effort, "MOST_UPDATES", 20)
    model = dense(AdaptiveLeaky(0.9, 0.8, 0.2), snn.Leaky(0.9))
    network = repaired(model, "loihi2", weight_bits=3)
    before = unfitted(monkeypatch, model, "loihi2", weight_bits=3)
    assert_array_equal(*(each["layers.2/synapses"].weight for each in (network, before)))
    assert any("left layers.2 unfitted" in note for note in network.notes)


def test_spikes_for_values_give_nearly_the_same_currents(monkeypatch):
    zero = {"reset_mechanism": "zero", "reset_delay": False}
    torch.manual_seed(0)
    model = Chain(nn.Conv2d(1, 2, 3, padding=1), snn.Leaky(0.0, 0.5, **zero), nn.Flatten())
    model.layers[0].weight.data -= model.layers[0].weight.mean((1, 2, 3), keepdim=True)
    model.layers[0].bias.data[:] = 0.5
    network = unfitted(monkeypatch, model, "loihi1")
    assert [node.shape for node in network.inputs] == [(15, 6, 8)]
    found = neurosar.simulate(network, UNSEEN).output[0]
    currents = model.layers[0](UNSEEN).flatten(1).detach().numpy()
    is_clear = np.abs(currents - 0.5) > 0.2
    assert 0.1 < found[is_clear].mean() < 0.9
    assert_allclose(found[is_clear], currents[is_clear] > 0.5)


def test_the_samples_that_it_reports_on_are_no_others():
    network = neurosar.convert(leaky(), IMAGES[:2], "float")
    _, parts = read_samples(network, make_feed(network, IMAGES))
    assert sorted(np.concatenate(parts)) == list(range(len(IMAGES)))


@pytest.mark.parametrize(
    ("data", "message"),
    [(None, "needs data"), (IMAGES[:15], "at least 16"), (0 * IMAGES, "nothing to fit")],
)
def test_it_needs_real_data(data, message):
    with pytest.raises(neurosar.NeurosarError, match=message):
        neurosar.convert(leaky(), IMAGES[:2], data=data, repair=True)


@pytest.mark.slow
def test_the_manuals_example_and_the_command_on_a_nir_file(tmp_path, capsys):
    given = {"model": leaky(), "example": IMAGES[:2], "training_inputs": IMAGES}
    assert finding(run_python_of("docs/repair.md", neurosar=neurosar, **given)["network"])
    zero = {"reset_mechanism": "zero", "reset_delay": False}
    model = dense(snn.Leaky(0.8, **zero), snn.Leaky(0.8, **zero))
    neurosar.export(neurosar.convert(model, IMAGES[:2], "float"), tmp_path / "net.nir", dt=1e-3)
    np.savez(tmp_path / "data.npz", images=IMAGES.numpy())
    words = f"net.nir -o net.h5 --data data.npz --steps {STEPS} --input-kind values"
    words = [str(tmp_path / each) if "." in each else each for each in words.split()]
    app(["convert", *words, "--weight-bits", "2", "--repair"], standalone_mode=False)
    assert "weights were fitted" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "readout", "lengths"),
    [("last", None, [12, 20] * 30), ("volts", "regression", [1700, 1500])],
)
def test_other_tasks_and_samples_of_any_length(head, readout, lengths, monkeypatch):
    monkeypatch.setattr(effort, "MOST_UPDATES", 2)
    rng = np.random.default_rng(0)
    data = [(rng.random((steps, 8)) < 0.5 * rng.random(8)).astype(np.float32) for steps in lengths]
    network = neurosar.convert(
        Decoder(head), SPIKES, "loihi1", data=data, readout=readout, repair=True
    )
    assert re.search(r"no spikes for out.* \d+ held-out samples", finding(network))
