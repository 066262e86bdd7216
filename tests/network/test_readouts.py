"""Readouts give the answers that a user would work out by hand from the model's own output."""

import numpy as np
import pytest
import snntorch as snn
import torch
from numpy.testing import assert_allclose, assert_array_equal
from task_models import OUTPUTS, SAMPLES, SPIKES, STEPS, Decoder, converted
from torch import nn

import neurosar
from neurosar import NeurosarError, NeurosarWarning, simulate
from neurosar.network.readout_choice import Outlet

LABELS = np.arange(SAMPLES) % 3


def first_times(spikes):
    return np.array([[*np.flatnonzero(train), len(train)][0] for train in spikes.T])


BY_HAND = {
    "count": lambda own: own.sum(0),
    "mean": lambda own: own.mean(0),
    "max": lambda own: own.max(0),
    "last": lambda own: own[-1],
    "first-spike": first_times,
    "population size=2": lambda own: own.sum(0).reshape(3, 2).sum(1),
    "first-spike population classes=3": lambda own: first_times(own).reshape(3, 2).min(1),
}


@pytest.mark.parametrize("words", BY_HAND)
def test_each_sample_is_read_from_its_own_steps(words):
    rng, readout = np.random.default_rng(0), Outlet((6,)).readout(words)
    # Negative values show whether the zeros behind a sample's end take part in its maximum.
    output = -rng.random((9, 30, 6)) * (rng.random((9, 30, 6)) < (1 if words == "max" else 0.2))
    lengths = rng.integers(1, 10, 30)
    wanted = np.array([BY_HAND[words](output[:end, i]) for i, end in enumerate(lengths)])
    assert_allclose(readout.values(output, lengths), wanted)
    best = wanted.argmin(1) if "first" in words else wanted.argmax(1)
    assert_array_equal(readout.answers(readout.values(output, lengths)), best)

    ends = np.full(30, 9)
    parts = readout.over_steps(output[:4], ends - 5), readout.over_steps(output[4:], ends - 4)
    assert_allclose(readout.joined(parts[0], 4, parts[1]), readout.over_steps(output, ends))
    assert_allclose(readout.running(output)[3], parts[0])


@pytest.mark.parametrize(
    ("head", "words", "by_hand"),
    [
        ("spikes", "spike count", lambda y: y.sum(0).argmax(1)),
        ("spikes", "first_spike", lambda y: (y.cumsum(0) == 0).sum(0).argmin(1)),
        ("spikes", "population", lambda y: y.sum(0).reshape(-1, 3, 2).sum(2).argmax(1)),
        ("volts", "max voltage", lambda y: y.max(0).argmax(1)),
        ("volts", "last", lambda y: y[-1].argmax(1)),
        ("max", None, lambda y: y.argmax(1)),
        ("first spike", None, lambda y: y.argmin(1)),
        ("first spike", "first-spike", lambda y: y.argmin(1)),
    ],
)
def test_classes_are_those_of_the_model(head, words, by_hand):
    network, result = converted(head)
    run = simulate(network, SPIKES, labels=LABELS, readout=words)
    assert len(set(by_hand(result))) > 1
    assert_array_equal(run.predictions, by_hand(result))
    assert_array_equal(run.original_predictions, by_hand(result))
    if not run.fixed_steps:
        assert_array_equal(run.stopped_early(1e6).predictions, by_hand(result))


@pytest.mark.parametrize(
    "head",
    ["volts", "batch first", "steps last", "merged", "one value", "sum", "mean", "last", "max"],
)
def test_targets_are_shaped_like_the_result(head):
    network, result = converted(head)
    for words in ("regression", None):
        run = simulate(network, SPIKES, labels=torch.tensor(result), readout=words)
        assert run.readout.task == "regression"
        assert_allclose(run.predictions, run.labels, atol=1e-5)


@pytest.mark.parametrize("head", ["volts", "batch first", "steps last", "mean", "max"])
def test_ragged_targets_are_shaped_like_the_result(head):
    network, x = converted(head)[0], [SPIKES[: 3 + i % 9, i] for i in range(SAMPLES)]
    run = simulate(network, x, labels=simulate(network, x).result, readout="regression")
    assert run.labels.any()
    assert_allclose(run.predictions, run.labels, atol=1e-5)


def test_a_mean_holds_for_another_length():
    wanted = Decoder("mean")(SPIKES[:5]).detach()
    run = simulate(converted("mean")[0], SPIKES[:5], labels=wanted, readout="regression")
    assert_allclose(run.predictions, wanted, atol=1e-5)


def test_a_square_of_samples_and_steps_is_read_as_the_result_or_refused():
    (network, result), x = converted("volts"), SPIKES[:, :STEPS]
    targets = result[:, :STEPS]
    for labels in (targets, list(targets.swapaxes(0, 1))):
        run = simulate(network, x, labels=labels, readout="regression", batch_first=False)
        assert_allclose(run.predictions, run.labels, atol=1e-5)
    with pytest.raises(NeurosarError, match="which comes first"):
        simulate(network, x.transpose(0, 1), labels=targets, batch_first=True)


@pytest.mark.parametrize(
    ("function", "labels", "by_hand"),
    [
        (
            lambda y: y[-3:].mean(0),
            np.arange(SAMPLES) % OUTPUTS,
            lambda y: y[-3:].mean(0).argmax(1),
        ),
        (lambda y: y.sum(dim=0).argmin(dim=1), LABELS, lambda y: y.sum(0).argmin(1)),
        (lambda y: y.sum(0).max(1)[1], LABELS, lambda y: y.sum(0).argmax(1)),
        (lambda y: y[-1, :, :2] * 2, np.full((SAMPLES, 2), 0.1), lambda y: y[-1, :, :2] * 2),
        (lambda y: y.sum(2), np.zeros((STEPS, SAMPLES)), lambda y: y.sum(2).T),
    ],
)
def test_a_function_s_answers_outlive_it(function, labels, by_hand, tmp_path):
    network, result = converted("volts")
    simulate(network, SPIKES, labels=labels, readout=function).save(tmp_path / "run.h5")
    run = neurosar.load(tmp_path / "run.h5")
    assert_allclose(run.predictions, by_hand(result), atol=1e-5)
    assert_allclose(run.original_predictions, by_hand(result), atol=1e-5)
    assert neurosar.report(run).metrics


def test_a_readout_of_voltages_finds_them_among_the_outputs():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 5), snn.Synaptic(0.5, 0.9, init_hidden=True, output=True))
    wanted = torch.stack([model(step)[2] for step in SPIKES]).amax(0).detach()
    network = neurosar.convert(model, SPIKES[0], "float", steps=STEPS, readout="max")
    assert_allclose(simulate(network, SPIKES).values, wanted, atol=1e-5)
    assert any("output 2" in note for note in network.notes)


def test_few_labels_do_not_settle_the_size_of_a_population():
    network = converted("spikes")[0]
    with pytest.raises(NeurosarError, match="2 classes or for more"):
        simulate(network, SPIKES[:, :4], labels=[0, 1, 1, 0], readout="population")
    samples = [SPIKES[:steps, 0] for steps in (12, 7, 9)]
    labels = [np.arange(len(each)) % 3 for each in samples]
    assert simulate(network, samples, labels=labels, readout="population").readout.population == 2


def test_a_network_keeps_its_readout_but_for_a_function(tmp_path):
    path, model = tmp_path / "net.h5", Decoder("volts")
    neurosar.convert(model, SPIKES, "float", readout="max").save(path)
    assert neurosar.load(path).readout == "max"
    wanted = converted("volts")[1].max(0).argmax(1)
    assert_array_equal(simulate(neurosar.load(path), SPIKES).predictions, wanted)

    with pytest.warns(NeurosarWarning, match="will not hold the function"):
        neurosar.convert(model, SPIKES, "float", readout=lambda y: y.max(0)).save(path)
    with pytest.raises(NeurosarError, match="which no file holds"):
        simulate(neurosar.load(path), SPIKES, labels=LABELS)
    run = simulate(neurosar.load(path), SPIKES)
    assert neurosar.report(run).task is None
    with pytest.raises(NeurosarError, match="which no file holds"):
        run.predictions  # noqa: B018


@pytest.mark.parametrize(
    ("head", "words", "labels", "message"),
    [
        ("spikes", "regresion", None, "There is no readout 'regresion'"),
        ("spikes", "max last", None, "There is no readout"),
        ("spikes", 3, None, "words or a function"),
        ("spikes", "max", None, "needs voltages"),
        ("volts", "first-spike", None, "needs spikes"),
        ("max", "each-step", None, "reduces its steps itself"),
        ("spikes", "population size=4", None, "cannot be divided"),
        ("spikes", "population", np.ones(SAMPLES), "do not show whether"),
        ("spikes", "map", None, "A map needs"),
        ("volts", lambda y: y.sum(), None, "one axis of samples"),
        ("volts", "regression", np.zeros((SAMPLES, OUTPUTS)), "'last regression'"),
        ("volts", None, np.full((SAMPLES, OUTPUTS), 0.3), "'last regression'"),
        ("last", "regression", np.full((SAMPLES, OUTPUTS), np.nan), "not all finite"),
        ("volts", "each-step", np.full((STEPS, SAMPLES), 7), "has the label 7"),
        ("map", None, np.full((SAMPLES, 1, 2), 255), "All labels are ignored"),
    ],
)
def test_what_cannot_be_meant_is_refused(head, words, labels, message):
    with pytest.raises(NeurosarError, match=message):
        simulate(converted(head)[0], SPIKES, labels=labels, readout=words)
