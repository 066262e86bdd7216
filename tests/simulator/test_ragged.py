"""Samples of unequal lengths give what each gives alone."""

import json
import tracemalloc
from dataclasses import astuple, replace

import numpy as np
import pytest
from chips import on, tiny_chip, with_idle_neurons
from host_networks import converted, dense, function, lif, network_of
from integer_networks import chain, graded, random_input, recurrent
from numpy.testing import assert_allclose, assert_array_equal
from run_arrays import arrays_of, overflows_of
from stepwise_backend import Stepwise

import neurosar
from neurosar.calibrating.prices import Measurement, estimates
from neurosar.network import nodes as n
from neurosar.network.host_nodes import Noise, OverTime
from neurosar.network.signature import Signature
from neurosar.runs.steps import Steps
from neurosar.runs.timeline import Ragged, like_lengths

pytestmark = pytest.mark.filterwarnings("ignore::neurosar.NeurosarWarning")

LENGTHS = (7, 2, 300, 1, 12, 7, 290)
SPIKES = n.Input(name="x", shape=(12,))
VALUES = n.Input(name="x", shape=(12,), spiking=False)


def samples_for(network, lengths=LENGTHS):
    given = replace(network, nodes=(*network.model_inputs, *network.nodes[1:]))
    return [random_input(given, steps, 1, seed)[:, 0] for seed, steps in enumerate(lengths)]


def small(source=SPIKES, *head, target="loihi2"):
    layer = dense("fc", source, 4, 2.0, 0.3)
    network = network_of(source, layer, lif("lif", layer), *head)
    return converted(network, random_input(network, 8, 6), target)


def assert_equals_each_alone(network, samples, **options):
    run = neurosar.simulate(network, samples, **options)
    options.pop("scheduler", None)
    alone = [neurosar.simulate(network, x[:, None], batch_first=False, **options) for x in samples]
    assert run.lengths.tolist() == [len(each) for each in samples]
    found = arrays_of(run)
    for index, own in enumerate(alone):
        for key, expected in arrays_of(own).items():
            assert_array_equal(found[key][: own.steps, index], expected[:, 0], str(key))
            assert not found[key][own.steps :, index].any(), key
    assert_array_equal(overflows_of(run), np.hstack(list(map(overflows_of, alone))))
    assert_array_equal(run.raster.spikes, alone[0].raster.spikes)
    for total in ("synaptic_ops", "spikes", "neuron_updates", "values"):
        assert_array_equal(getattr(run, total), np.concatenate([getattr(x, total) for x in alone]))
    assert run.spikes.any()
    return run, alone


@pytest.mark.parametrize("point", [{}, {"step_time": 1e-3}, {"rate": 2}], ids=str)
@pytest.mark.parametrize(("family", "seed"), [(recurrent, 3), (graded, 4)])
def test_outputs_counts_energy_and_time_are_those_of_each_alone(family, seed, point):
    network = on(tiny_chip(), with_idle_neurons(family(seed)))
    record = [node.name for node in network.populations]
    run, alone = assert_equals_each_alone(network, samples_for(network), record=record)
    found = neurosar.report(run, stop_margins=2 if run.has_classes else None, **point)
    each = [neurosar.report(x, stop_margins=2 if x.has_classes else None, **point) for x in alone]
    for name in ("energy", "dynamic_energy", "static_energy", "latency", "steps"):
        assert_allclose(getattr(found, name), np.mean([getattr(x, name) for x in each]), 1e-9)
    assert_allclose(1 / found.max_throughput, np.mean([1 / x.max_throughput for x in each]), 1e-9)
    energies, spread = [x.energy for x in each], found.energy_spread
    assert_allclose([spread.lowest, spread.median], np.percentile(energies, [0, 50]), 1e-9)
    assert found.time_per_step.highest == max(x.time_per_step.highest for x in each)
    if point:
        assert found.deadlines.checked == sum(x.deadlines.checked for x in each)
    for index, layer in enumerate(found.layers):
        assert_allclose(
            layer.neuron_updates, np.mean([x.layers[index].neuron_updates for x in each])
        )
    for stop, *own in zip(found.early_stop, *(x.early_stop for x in each), strict=True):
        assert_allclose(astuple(stop)[5:], np.mean([astuple(x)[5:] for x in own], 0), 1e-9)
        assert stop.steps_run == np.mean([x.steps_run for x in own])
    assert_allclose(found.energy_range.low, np.mean([x.energy_range.low for x in each]), 1e-9)
    partial = [neurosar.report(x, "loihi1").energy for x in (run, *alone)]
    assert_allclose(partial[0], np.mean(partial[1:]), 1e-9)


@pytest.mark.parametrize("backend", [pytest.param("lava", marks=pytest.mark.lava), Stepwise()])
def test_every_back_end_takes_them(backend):
    network = small()
    samples = samples_for(network, (5, 2, 9))
    found, expected = (neurosar.simulate(network, samples, backend=x) for x in (backend, "engine"))
    assert found.provenance.hashes == expected.provenance.hashes
    for key, array in arrays_of(expected).items():
        assert_array_equal(arrays_of(found)[key], array)
    assert expected.spikes.any()


@pytest.mark.slow
def test_a_cluster_takes_them():
    distributed = pytest.importorskip("distributed")
    network = small()
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    local |= {"dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster:
        assert_equals_each_alone(network, samples_for(network), scheduler=cluster.scheduler_address)


def test_overflows_behind_a_samples_end_do_not_count():
    network = chain(2, stock=False, saturate=True)
    samples = samples_for(network, (120, 3, 60, 100))
    run, _ = assert_equals_each_alone(network, samples)
    padded = np.stack([np.pad(x, [(0, 120 - len(x))] + [(0, 0)] * 3) for x in samples], 1)
    assert 0 < overflows_of(run).sum() < overflows_of(neurosar.simulate(network, padded)).sum()


def test_a_network_that_reduces_over_time_sees_only_a_samples_own_steps():
    mean = OverTime(name="mean", shape=(4,), sources=("lif",), operation="mean")
    network = small(SPIKES, mean, dense("head", mean, 3))
    run, alone = assert_equals_each_alone(network, samples_for(network, (7, 2, 30, 7)))
    assert run.host.operations == round(np.mean([x.host.operations for x in alone]))


def test_biases_are_written_only_within_a_sample():
    network = network_of(VALUES, lif("lif", VALUES))
    network = converted(network, random_input(network, 8, 6))
    run, _ = assert_equals_each_alone(network, samples_for(network, (7, 2, 30)))
    assert run.port.values[0].sum(0).tolist() == [7 * 12, 2 * 12, 30 * 12]


def test_noise_follows_the_number_of_the_sample_and_not_its_group():
    noise = Noise(name="noise", shape=(12,))
    noisy = function("noisy", [VALUES, noise], "y add a b")
    layer = dense("fc", noisy, 4, 2.0, 0.3)
    network = network_of(VALUES, noise, noisy, layer, lif("lif", layer))
    network = converted(network, random_input(network, 8, 6), "float")
    whole = random_input(network, 400, 4)
    lengths = (3, 400, 5, 390)
    run = neurosar.simulate(network, [whole[:x, i] for i, x in enumerate(lengths)], seed=5)
    expected = neurosar.simulate(network, whole, seed=5).output
    for index, steps in enumerate(lengths):
        assert_array_equal(run.output[:steps, index], expected[:steps, index])
    assert (neurosar.simulate(network, whole, seed=6).output != expected).any()


def test_mismatched_chips_and_the_float_model_answer_from_a_samples_own_steps():
    network = small(target="rolls")
    samples, options = samples_for(network), {"chips": 2, "compare": True, "readout": "last"}
    run, alone = assert_equals_each_alone(network, samples, **options)
    assert_array_equal(run.chip_predictions, np.hstack([x.chip_predictions for x in alone]))
    assert_array_equal(run.original_scores, np.vstack([x.original_scores for x in alone]))


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        (Signature(), lambda x: x),
        (Signature(result_axes=("batch", "value", "steps")), lambda x: x.T),
        (Signature(result_axes=("batch", "value")), lambda x: x[-1]),
        (Signature(result_axes=("batch", "value"), is_summed=True), lambda x: x.sum(0)),
        (
            Signature(result_axes=("batch", "value"), is_summed=True, mean_over=8),
            lambda x: 8 * x.mean(0),
        ),
    ],
)
def test_the_result_comes_from_a_samples_own_steps(signature, expected):
    network = small()
    run = replace(neurosar.simulate(network, samples_for(network)), signature=signature)
    assert isinstance(run.result, list) == (expected(np.ones((2, 4))).ndim == 2)
    for index, (found, steps) in enumerate(zip(run.result, LENGTHS, strict=True)):
        assert_allclose(found, expected(np.asarray(run.output)[:steps, index]), 1e-6)


def test_its_arrays_are_used_as_padded_ones_are():
    network = small()
    run = neurosar.simulate(network, samples_for(network))
    dense_output = np.asarray(run.output)
    keys = [-1, 3, np.s_[:, 2], np.s_[:5, 1:4, 2], np.s_[::-3, -1], np.s_[9:2], np.s_[..., 0]]
    for key in [*keys, np.s_[:, [4, 0]], dense_output > 0]:
        assert_array_equal(run.output[key], dense_output[key], strict=True)
    for axis in (None, 0, 1, (0, 2), -3):
        assert_array_equal(run.output.sum(axis), dense_output.sum(axis), strict=True)
    assert_array_equal((2 * run.output > 1).mean(0), np.mean(dense_output, 0, float))
    assert_array_equal(run.output.argmax(2), dense_output.argmax(2))


@pytest.mark.slow
def test_one_long_sample_does_not_make_all_others_long(tmp_path):
    network = small()
    samples = [*samples_for(network, [4] * 500), *samples_for(network, [5000])]
    neurosar.report(neurosar.simulate(network, samples[-2:]))
    tracemalloc.start()
    run = neurosar.simulate(network, samples, labels=np.arange(501) % 4)
    run.save(tmp_path / "run.h5")
    loaded = neurosar.load(tmp_path / "run.h5")
    found = neurosar.report(loaded)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    padded = 501 * 5000 * 4 * 4  # the output alone
    assert peak < padded / 2
    assert (tmp_path / "run.h5").stat().st_size < padded / 50
    assert found.energy == neurosar.report(run).energy
    assert "501 samples of 4 to 5,000 steps" in " ".join(str(found).split())
    found.save(tmp_path / "report.json")
    [stored] = json.loads((tmp_path / "report.json").read_text())["runs"]
    assert (stored["steps"], stored["length_range"]) == (7000 / 501, [4, 5000])


@pytest.mark.parametrize("seed", range(3))
def test_groups_are_few_and_hold_little_padding(seed):
    lengths = np.random.default_rng(seed).lognormal(5, 1, 3000).astype(int) + 1
    groups = list(like_lengths(lengths, least=8))
    assert sorted(np.concatenate(groups)) == list(range(3000))
    assert len(groups) < 40
    assert sum(len(each) * lengths[each].max() for each in groups) < 1.2 * lengths.sum()


@pytest.mark.parametrize("readout", ["regression", "each-step"])
def test_answers_for_each_step_are_scored_and_stored_without_padding(readout, tmp_path):
    network, rng = small(), np.random.default_rng(0)
    samples = samples_for(network, lengths := [3] * 100 + [2000])
    is_values = readout == "regression"
    labels = [rng.random((x, 4)) if is_values else rng.integers(4, size=x) for x in lengths]
    run = neurosar.simulate(network, samples, labels=labels, readout=readout)
    run.save(tmp_path / "run.h5")
    loaded = neurosar.load(tmp_path / "run.h5")
    for name in ("labels", "predictions", "original_predictions"):
        assert_array_equal(getattr(loaded, name), getattr(run, name), strict=True)
    assert_array_equal(run.labels[0, :4], [*labels[0], np.full_like(labels[0][0], is_values - 1)])
    assert run.end_to_end.labels.size == sum(each.size for each in labels)
    first = neurosar.simulate(network, samples, labels=labels, readout=readout, limit=2)
    assert_array_equal(first.labels, labels[:2])
    assert (tmp_path / "run.h5").stat().st_size < 101 * 2000 * 4
    true, given, metrics = (
        np.concatenate(labels),
        np.concatenate(run.result),
        neurosar.report(loaded).metrics,
    )
    if is_values:
        assert metrics["rmse"] == pytest.approx(np.sqrt(((true - given) ** 2).mean(0)).mean())
    else:
        assert metrics["accuracy"] == (given.argmax(1) == true).mean()


def test_a_fit_of_prices_estimates_the_mean_of_the_samples_alone():
    network = small()
    run, alone = assert_equals_each_alone(network, samples_for(network))
    found, *each = (
        estimates(
            run.hardware,
            [(Measurement("", x.cores, {}), what) for what in ("time", "energy", "latency")],
        )
        for x in (run, *alone)
    )
    assert_allclose(found, np.mean(each, 0), 1e-9)


def test_steps_that_pad_an_interval_cost_what_silent_steps_do():
    network = small()
    silent = [np.zeros((steps, 12), np.float32) for steps in (3, 30, 32)]
    run = neurosar.simulate(network, silent)
    counts = np.asarray(run.cores.counts)[:, 0, 0]
    padded = replace(run, interval=32, cores=replace(run.cores, interval=32, padding=counts))
    whole = neurosar.simulate(network, silent[2][:, None], batch_first=False)
    for target in (None, "loihi1"):
        found, expected, own = (neurosar.report(x, target) for x in (padded, whole, run))
        assert found.energy == pytest.approx(expected.energy, 1e-9, 0)
        assert found.energy_spread.lowest == pytest.approx(expected.energy, 1e-9, 0)
        assert found.energy > own.energy
        assert found.latency == own.latency


def test_unpadded_steps_are_used_as_their_array_is():
    lengths = np.array([300, 2, 41])
    values = np.random.default_rng(0).random((lengths.sum(), 1, 4), np.float32)
    steps = Steps(values, Ragged(lengths))
    array = np.array(steps)
    assert_array_equal(steps.sum(0), array.sum(0), strict=True)
    assert_array_equal(steps[True], array[True], strict=True)
    assert values[7, 0, 1] in steps
    assert str(array) in repr(steps)
    total = steps
    total += steps
    assert_array_equal(total, 2 * array)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(steps)
    for change in (lambda: steps.fill(0), lambda: steps.__setitem__(0, 1)):
        with pytest.raises(neurosar.NeurosarError, match="cannot be changed"):
            change()
