"""One suite for every back end. A new one is a line in `BACKENDS`."""

from dataclasses import replace

import numpy as np
import pytest
from chips import on, tiny_chip, with_idle_neurons
from integer_networks import FAMILIES, chain, random_input, siamese
from numpy.testing import assert_array_equal
from plain_comparison import assert_equals_plain_simulation
from plain_simulator import simulate_plainly
from stepwise_backend import Stepwise

import neurosar
from neurosar.network.layers import TALLIES
from neurosar.simulator import backends

BACKENDS = [
    pytest.param("engine"),
    pytest.param("cuda"),
    pytest.param("lava", marks=pytest.mark.lava),
    pytest.param(Stepwise(), id="stepwise"),
]
each_backend = pytest.mark.parametrize("backend", BACKENDS)


def test_the_suite_has_every_built_in_back_end():
    assert backends.BACKENDS.keys() <= {each.values[0] for each in BACKENDS}


@each_backend
@pytest.mark.parametrize("seed", [20, 21])
@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_states_and_counts_are_exact(backend, family, seed):
    network = family(seed, stock=seed % 2 == 0)
    run = assert_equals_plain_simulation(network, random_input(network, 9, 3, seed), backend)
    assert run.synaptic_ops.all()


@each_backend
def test_overflows_are_as_on_the_chip_and_counted_or_unknown(backend):
    network = chain(2, stock=False, saturate=True)
    inputs = random_input(network, 120, 2, 2)
    assert assert_equals_plain_simulation(network, inputs, backend).synaptic_ops.all()
    expected = simulate_plainly(network, inputs)
    assert sum(expected[node.name, "overflow"].sum() for node in network.populations) > 0


@each_backend
@pytest.mark.parametrize("family", FAMILIES)
def test_a_mapped_run_is_saved_and_costs_what_the_engines_does(backend, family, tmp_path):
    network = on(tiny_chip(), with_idle_neurons(family(22, stock=False)))
    inputs = random_input(network, 7, 3, 22)
    expected = neurosar.simulate(network, inputs, batch_size=1)
    neurosar.simulate(network, inputs, backend=backend).save(tmp_path / "run.h5")
    run = neurosar.load(tmp_path / "run.h5")
    assert run.backend == getattr(backend, "name", backend)
    assert_array_equal(run.cores.counts, expected.cores.counts)
    assert_array_equal(run.raster.spikes, expected.raster.spikes)
    assert run.provenance.hashes == expected.provenance.hashes
    for name, layer in expected.layers.items():
        for tally in TALLIES[:-1]:
            assert_array_equal(getattr(run.layers[name], tally), getattr(layer, tally), name)
    ours, theirs = neurosar.report(run), neurosar.report(expected)
    assert (ours.energy, ours.latency) == (theirs.energy, theirs.latency)
    assert ours.energy > 0


@each_backend
def test_samples_are_independent_and_progress_reaches_the_end(backend):
    network, told = siamese(23), []
    inputs = random_input(network, 5, 7, 23)
    whole = neurosar.simulate(
        network, inputs, backend=backend, batch_size=3, progress=lambda *done: told.append(done)
    )
    alone = neurosar.simulate(network, inputs[:, 4:5], backend=backend)
    assert whole.spikes.all()
    assert_array_equal(whole.output[:, 4:5], alone.output)
    assert (whole.synaptic_ops[4], told[-1]) == (alone.synaptic_ops[0], (7, 7))


@each_backend
def test_input_that_is_no_spike_is_refused(backend):
    network = chain(0)
    inputs = random_input(network, 4, 2).astype(np.float32) / 2
    with pytest.raises(neurosar.NeurosarError, match="takes spikes"):
        neurosar.simulate(network, inputs, backend=backend)


def test_an_unknown_name_and_a_cluster_are_refused():
    network = replace(chain(0), steps=4)
    inputs = random_input(network, 4, 2)
    with pytest.raises(neurosar.NeurosarError, match="'engine', 'cuda' or 'lava'"):
        neurosar.simulate(network, inputs, backend="other")
    with pytest.raises(neurosar.NeurosarError, match="stepwise does not run on a cluster"):
        neurosar.simulate(network, inputs, backend=Stepwise(), scheduler="unused")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda batches: batches[:-1], "left out the last 1 samples"),
        (lambda batches: batches * 2, "up to 0 more samples"),
        (lambda batches: [replace(each, output=each.output[1:]) for each in batches], "4 steps"),
    ],
)
def test_results_that_miss_or_repeat_something_are_refused(spoil, message):
    class Careless(Stepwise):
        def run(self, request):
            return spoil(list(super().run(request)))

    network = chain(0)
    with pytest.raises(neurosar.NeurosarError, match=message):
        neurosar.simulate(network, random_input(network, 4, 5), backend=Careless(), batch_size=2)
