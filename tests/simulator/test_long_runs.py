"""A history gives the unbroken run, and beyond its budget exact totals and a sample of steps."""

from dataclasses import astuple, replace
from functools import cache

import numpy as np
import pytest
import torch
from chips import edited
from host_networks import converted, dense, lif, network_of
from numpy.testing import assert_allclose, assert_array_equal
from run_arrays import arrays_of, counts_of

import neurosar
from neurosar.costs.timing import Clock
from neurosar.data.feed import Feed
from neurosar.engine.backend import run_engine
from neurosar.engine.events import Hashed
from neurosar.mapping.traffic import traffic_of
from neurosar.network import nodes as n
from neurosar.runs import collecting
from neurosar.runs.collecting import by_step, from_steps
from neurosar.simulator import history, long_input, simulation

pytestmark = pytest.mark.filterwarnings("ignore::neurosar.NeurosarWarning")

STEPS = 12_000


@cache
def case(steps=STEPS, held=False):
    """A network, bursts of input for two samples, and the unbroken run."""
    rng = np.random.default_rng(0)
    source = n.Input(name="x", shape=(40,), spiking=not held)
    first = [source] if held else [source, dense("a", source, 60, 2.0, 0.1)]
    hidden = lif("hidden", first[-1])
    last = dense("b", hidden, 5, 2.0, 0.1)
    given = rng.random((steps, 2, 40)) < 0.7 * rng.random((steps, 2, 1)) ** 3
    given = given.astype(np.float32)
    network = converted(network_of(*first, hidden, last, lif("out", last)), given[:8])
    return network, given, neurosar.simulate(network, given)


def gathered(network, given, cuts, **options):
    feed = Feed.of([given], len(given))
    [whole] = run_engine(network, feed, batch_size=2, traffic=traffic_of(network))
    kept = history.History(network, 2, **options)
    for first, stop in zip([0, *cuts], [*cuts, len(given)], strict=True):
        part = from_steps({key: each[first:stop] for key, each in by_step(whole).items()})
        inputs = [np.asarray(each)[:, first:stop] for each in whole.inputs]
        overflows = whole.overflows * (stop == len(given))
        kept.add(replace(part, inputs=inputs, raster=whole.raster[first:], overflows=overflows))
        if stop % 3 == 0 < stop:
            kept.run()  # which must change nothing
    return kept.run()


@cache
def thinned():
    return gathered(*case()[:2], [5000], budget=0)


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_within_its_budget_any_cuts_give_the_unbroken_run(held, seed):
    network, given, expected = case(300, held)
    run = gathered(network, given, sorted(np.random.default_rng(seed).integers(0, 300, 20)))
    found = arrays_of(run)
    for key, array in arrays_of(expected).items():
        assert_array_equal(found[key], array, str(key), strict=True)
    assert run.spikes.all()
    assert run.holds_all_steps
    assert run.provenance == expected.provenance
    assert_array_equal(run.raster.spikes, expected.raster.spikes)
    assert neurosar.report(run).energy == neurosar.report(expected).energy


@pytest.mark.parametrize("held", [False, True])
def test_beyond_it_all_totals_stay_exact(held):
    network, given, expected = case(3000, held)
    run = gathered(network, given, [1, 1024, 2999], budget=0)
    assert not run.holds_all_steps
    found = counts_of(run)
    for key, array in counts_of(expected).items():
        assert_array_equal(found[key].sum(0), array.sum(0), str(key))
    assert_array_equal(run.port.values.sum(1), expected.port.values.sum(1))
    assert_array_equal(run.port.spikes.sum(1), expected.port.spikes.sum(1))
    assert_array_equal(run.values, expected.values)
    assert_array_equal(run.output[-1], expected.output[-1])
    assert expected.values.any()


def test_the_sample_is_small_and_does_not_depend_on_the_cuts():
    run, other = thinned(), gathered(*case()[:2], [3, 1500, 1501, 9000], budget=0)
    assert run.timeline.shape[1] < STEPS / 2
    assert_array_equal(run.cores.counts.held, other.cores.counts.held)
    assert_array_equal(run.timeline.weights, other.timeline.weights)


@pytest.mark.parametrize("target", [None, edited(timing__dense_event=(90, "ns")), "loihi1"])
def test_a_stored_long_run_is_priced_as_the_whole_is(target, tmp_path):
    thinned().save(tmp_path / "run.h5")
    found = neurosar.report(neurosar.load(tmp_path / "run.h5"), target)
    expected = neurosar.report(case()[2], target)
    assert_allclose(found.dynamic_energy, expected.dynamic_energy, 1e-12)
    assert_allclose(found.energy_per_step.mean, expected.energy_per_step.mean, 1e-12)
    assert_allclose(found.energy, expected.energy, 0.05)
    assert_allclose(found.latency or 0, expected.latency or 0, 0.05)
    assert found.layers == expected.layers
    [finding] = [each for each in found.findings if each.code == "sampled-steps"]
    assert ("lower bound" in finding) == (target is not None)
    assert not any(each.code == "sampled-steps" for each in expected.findings)


def test_percentiles_are_within_their_stated_error_and_the_worst_step_is_exact():
    whole = case()[2]
    seconds = Clock(whole.cores, whole.hardware).times().steps
    spikes = whole.layers["hidden"].spikes + whole.layers["out"].spikes
    found, exact = (neurosar.report(run, port=False) for run in (thinned(), whole))
    for name, values in (("time_per_step", seconds), ("spikes_per_step", spikes)):
        shares = np.array([0.05, 0.5, 0.95, 0.99, 0.999, 1])
        expected = np.quantile(values, shares, method="inverted_cdf")
        assert astuple(getattr(exact, name))[1:] == (*expected, 0)
        *percentiles, error = astuple(getattr(found, name))[1:]
        assert 0 < error < 0.05
        low, high = (np.quantile(values, np.clip(shares + x, 0, 1)) for x in (-error, error))
        assert (low <= percentiles).all()
        assert (percentiles <= high).all()
        assert percentiles[-1] == values.max() > np.median(values)
    assert found.energy_per_step.highest == pytest.approx(exact.energy_per_step.highest, 1e-12)


@pytest.mark.parametrize(("late", "error"), [(20, 0), (6000, 0.05 * 2 * STEPS)])
def test_few_missed_deadlines_are_exact_and_many_are_estimated(late, error):
    whole = case()[2]
    allowed = np.sort(Clock(whole.cores, whole.hardware).times().steps.ravel())[-late]
    found, exact = (
        neurosar.report(run, step_time=allowed, port=False).deadlines for run in (thinned(), whole)
    )
    assert exact.missed > 0
    assert abs(found.missed - exact.missed) <= error
    assert (found.worst, found.checked) == (exact.worst, exact.checked)


@pytest.mark.parametrize(
    "use",
    [
        lambda run: np.asarray(run.output),
        lambda run: run.output[:10],
        lambda run: run.result,
        lambda run: run.layers["out"].spikes.max(),
        lambda run: run.cores.spikes + 1,
        lambda run: run.stopped_early(2),
    ],
)
def test_what_is_no_longer_held_says_so(use):
    with pytest.raises(neurosar.NeurosarError, match="12,000 steps no longer holds each"):
        use(thinned())


@pytest.mark.parametrize("room", [0, 1 << 20])
def test_simulate_thins_out_only_events_and_what_it_cannot_hold(room, monkeypatch):
    network, given, expected = case(3000, False)
    monkeypatch.setattr(history, "WHOLE_BYTES", 0)
    for name, value in {"LONG_STEPS": 2999, "OUTPUT_BYTES": room, "_CHUNK_VALUES": 70_000}.items():
        monkeypatch.setattr(long_input, name, value)
    assert neurosar.simulate(network, given).holds_all_steps
    if room:
        given = torch.tensor(given).to_sparse()
    else:
        monkeypatch.setattr(simulation, "MAX_RESULT_BYTES", 1000)
    run = neurosar.simulate(network, given, step_time=1e-3)
    assert not run.holds_all_steps
    assert_array_equal(run.synaptic_ops, expected.synaptic_ops)
    assert_array_equal(run.predictions, expected.predictions)
    assert_array_equal(
        run.output if room else run.output[-1], expected.output[slice(None) if room else -1]
    )
    exact = neurosar.report(expected, step_time=1e-3)
    assert_allclose(neurosar.report(run).power, exact.power, 1e-12)


def test_labels_that_need_the_dropped_output_are_refused(monkeypatch):
    network, given, expected = case(3000, False)
    monkeypatch.setattr(history, "WHOLE_BYTES", 0)
    for stream in (
        usual := neurosar.Stream(network),
        other := neurosar.Stream(network, readout="regression"),
    ):
        stream(given)
    assert neurosar.report(usual.run(expected.predictions)).headline_accuracy == 1
    with pytest.raises(neurosar.NeurosarError, match="no longer held"):
        other.run(expected.output)


@pytest.mark.parametrize("samples", [1, 2])
def test_the_hash_of_a_large_input_does_not_depend_on_its_cuts_or_its_form(samples, monkeypatch):
    network, given, _ = case(300, False)
    monkeypatch.setattr(collecting, "_HASHED_AT_ONCE", 800)

    def digests(given, size, form):
        hashes = collecting.StreamHashes(samples)
        for part in np.split(given[:, :samples], 300 // size):
            hashes.add([form(Hashed(network.inputs[0], part))], size)
        return hashes.digests()[0]

    [found] = {digests(given, x, form) for x in (1, 30, 300) for form in (np.asarray, lambda x: x)}
    assert found != digests(given[::-1], 30, np.asarray)
    whole = neurosar.simulate(network, given[:, :1], batch_first=False).provenance.hashes
    assert (found in whole.values()) == (samples == 1)
