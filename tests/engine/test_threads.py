"""Threads share batches and single samples, and later batches run from tapes. No result changes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple
from threading import Barrier, BrokenBarrierError

import numpy as np
import pytest
from integer_networks import FAMILIES, Builder, chain, random_input
from numpy.testing import assert_array_equal

import neurosar
from neurosar.engine.backend import plan_for
from neurosar.engine.dealing import deal, shares_of
from neurosar.engine.graded import GradedSynapses
from neurosar.engine.lanes import Lanes
from neurosar.engine.population import Population
from neurosar.engine.tape import Tape
from neurosar.network import nodes as n


@pytest.fixture
def always_shared(monkeypatch):
    """Small layers are shared too. It gives the tapes that were run."""
    monkeypatch.setattr("neurosar.engine.population.WORTH_WAKING", 1)
    monkeypatch.setattr("neurosar.engine.graded.WORTH_WAKING", 1)
    monkeypatch.setattr("neurosar.engine.replaying.WORTH_A_SHARE", 1)
    monkeypatch.setattr("neurosar.engine.backend.deal", lambda _, k, sizes, __: (sizes[-1], 1, k))
    tapes, share = [], Tape.share
    monkeypatch.setattr(Tape, "share", lambda tape, k: tapes.append(tape) or share(tape, k))
    return tapes


def everything(run):
    return [run.output, *(each for layer in run.layers.values() for each in astuple(layer))]


def assert_sharing_changes_nothing(network, steps, seed):
    inputs = random_input(network, steps, 5, seed)
    wanted = neurosar.simulate(network, inputs, threads=1)
    found = neurosar.simulate(network, inputs, threads=3, batch_size=1)
    for pair in zip(everything(found), everything(wanted), strict=True):
        assert_array_equal(*pair)
    return wanted


@pytest.mark.parametrize(("seed", "steps"), [(1, 8), (2, 19), (3, 3)])
@pytest.mark.parametrize("family", FAMILIES)
def test_shared_and_replayed_samples_equal_one_batch(always_shared, family, seed, steps):
    assert_sharing_changes_nothing(family(seed, stock=seed % 2 == 0), steps, seed)


def test_each_share_counts_its_own_overflows(always_shared):
    run = assert_sharing_changes_nothing(chain(0, saturate=True), 120, 0)
    assert sum(layer.overflows.sum() for layer in run.layers.values()) > 0
    assert always_shared


def two_sums_of_values():
    """Neurons with two sources, whose sums are therefore made for a whole batch."""
    build = Builder(0)
    given = build.add(n.Input, (9,), spiking=False, gain=50.0)
    return build.network(build.lif(build.dense(given, 40), build.dense(given, 40)))


def in_two_threads(network, inputs):
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(neurosar.simulate, network, inputs, threads=1) for _ in range(2)]
    assert_array_equal(*(run.result().output for run in runs))


def test_threads_share_sums_that_are_made_for_a_whole_batch(always_shared):
    assert assert_sharing_changes_nothing(two_sums_of_values(), 11, 0).output.any()


def test_batches_weigh_values_at_the_same_time(monkeypatch):
    meeting, weigh = Barrier(2), GradedSynapses.weigh
    monkeypatch.setattr(GradedSynapses, "weigh", lambda *x: (meeting.wait(60), weigh(*x)))
    in_two_threads(network := two_sums_of_values(), random_input(network, 3, 1))


def test_threads_that_want_another_method_build_it_once(monkeypatch):
    build = Builder(0)
    given, weight = build.add(n.Input, (40, 9, 9)), build.weights(128, 40, 3, 3)
    network = build.network(build.lif(build.add(n.Conv, (128, 7, 7), [given], weight=weight)))
    plan_for(network)
    meeting, use, built = Barrier(2), Population._use, []

    def slowly(population, method):
        built.append(method)
        with suppress(BrokenBarrierError):
            meeting.wait(0.1)
        use(population, method)

    monkeypatch.setattr(Population, "_use", slowly)
    monkeypatch.setattr("neurosar.engine.population.quickest", lambda *_: 1)
    in_two_threads(network, random_input(network, 8, 1))
    assert len(built) == 1


@pytest.mark.parametrize(("height", "bundles", "most"), [(7, 3, 16), (1, 5, 2), (32, 1, 5)])
def test_shares_cover_a_layer_once(height, bundles, most):
    lanes = Lanes.of((64, height, 3), flat=False)
    covered, shares = np.zeros((lanes.units, bundles), int), shares_of(lanes, bundles, most)
    for first, stop, first_bundle, last_bundle in shares:
        covered[first:stop, first_bundle:last_bundle] += 1
    assert (covered == 1).all()
    assert most / 2 < len(shares) <= most


@pytest.mark.parametrize("samples", [1, 2, 3, 5, 9, 17, 33, 141, 1000])
def test_sixteen_threads_get_even_work(samples):
    size, teams, members = deal(samples, 16, range(1, 9), ((2e6, 32),) * 3)
    assert teams * members <= 16
    longest = -(-samples // (size * teams)) * min(size, samples) / members
    assert longest <= 1.35 * samples / 16
