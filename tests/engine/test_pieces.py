"""Events without their zeros, and samples that are cut along time, give what whole arrays give."""

import os

import numpy as np
import pytest
from integer_networks import Builder, random_input
from program_networks import ProgramBuilder
from same_runs import KINDS, as_sparse, assert_same_runs

import neurosar
from neurosar.data.feed import Feed
from neurosar.engine import pieces
from neurosar.engine.events import SparseValues
from neurosar.network import nodes as n

SEEDS = range(int(os.environ.get("NEUROSAR_TEST_SEEDS", "2")))


def simulate_sparse(monkeypatch, network, dense, **options):
    with monkeypatch.context() as patch:
        feed = Feed.of([as_sparse(dense)], len(dense))
        patch.setattr("neurosar.simulator.simulation.make_feed", lambda *_, **__: feed)
        return neurosar.simulate(network, None, **options)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_long_sparse_samples_are_cut_without_a_trace(kind, seed, monkeypatch):
    network = KINDS[kind](seed)
    steps, samples = [(35, 2), (21, 9), (40, 1)][seed % 3]
    inputs, record = random_input(network, steps, samples, seed), network.populations[-1].name
    whole = neurosar.simulate(network, inputs, record=record)
    assert_same_runs(simulate_sparse(monkeypatch, network, inputs, record=record), whole)
    monkeypatch.setattr(pieces, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 0)
    assert_same_runs(neurosar.simulate(network, inputs, record=record), whole)
    assert_same_runs(simulate_sparse(monkeypatch, network, inputs, record=record), whole)


@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
def test_counts_of_events_are_never_made_dense(seed, monkeypatch):
    build = Builder(seed, stock=False)
    image = build.add(n.Input, (2, 9, 13), spiking=False, gain=2.0, limit=255)
    network = build.network(build.lif(build.conv(image) if seed % 3 else build.dense(image)))
    counts = build.rng.poisson(0.3, (11, 3, *image.shape)).astype(np.float32)
    counts[:, 1] = 0
    whole = neurosar.simulate(network, counts)
    assert whole.output.any()
    monkeypatch.delattr(SparseValues, "_made")
    assert_same_runs(simulate_sparse(monkeypatch, network, counts), whole)


def test_counts_are_refused_where_spikes_are_due(monkeypatch):
    network = KINDS["chain"](0)
    with pytest.raises(neurosar.NeurosarError, match=r"takes spikes \(0 or 1\) but got 2"):
        simulate_sparse(monkeypatch, network, 2 * random_input(network, 3, 2))


@pytest.mark.parametrize("seed", range(2 * len(SEEDS)))
def test_counts_reach_float_layers_through_routes_and_beside_loops(seed, monkeypatch):
    build = ProgramBuilder(seed, integer=False)
    image = build.add(n.Input, (3, 7, 9), spiking=False)
    cells = build.lif(build.conv(build.channels(image, 1, 3)))
    if seed % 2:
        build.feed_back(cells, cells, lambda late: build.conv(late, late.shape[0], same=True))
    network = build.finished(build.lif(build.dense(cells, 5), build.dense(image, 5)))
    counts = build.rng.poisson(0.3, (11, 3, *image.shape)).astype(np.float32)
    whole = neurosar.simulate(network, counts)
    assert whole.layers[cells.name].spikes.any()
    assert_same_runs(simulate_sparse(monkeypatch, network, counts), whole)
