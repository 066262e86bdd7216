"""Graded spikes and sigma-delta neurons, on Lava against the engine, and in netx files."""

from dataclasses import replace

import numpy as np
import pytest
from chips import on, tiny_chip
from integer_networks import Builder
from lava_networks import assert_equals_engine, changed, counting, late, lively
from netx_files import in_netx
from numpy.testing import assert_array_equal

import neurosar
from neurosar.importers.netx_sigma_delta import started_as_in_netx
from neurosar.lava import weights
from neurosar.lava.stock import custom_needs
from neurosar.network import nodes as n
from neurosar.network.sigma_delta import IntegerSigmaDelta

KEEPS = "Lava's sigma-delta neurons keep their state into the next sample"


def like_lava(build, process, *sources, **settings):
    names = {"name": f"{process}{len(build.nodes)}", "sources": tuple(s.name for s in sources)}
    settings = {"spike_exp": 6, "state_exp": 6} | settings
    node = IntegerSigmaDelta.like_lava(process, shape=sources[0].shape, **names, **settings)
    build.nodes.append(node)
    return node


def small(build, synapses, bits=4):
    return changed(build, synapses, weight=synapses.weight >> bits << 1)


def values(build, shape, gain=64.0):
    return build.add(n.Input, shape, spiking=False, gain=gain, limit=32767)


def video(network, steps, samples):
    """Values of both signs that drift. The second sample is so large that state saturates."""
    shape = steps, samples, *network.inputs[0].shape
    frames = np.random.default_rng(0).normal(0, 0.1, shape).cumsum(0).astype(np.float32)
    frames[:, 1] *= 100
    return frames


def stock_chain(build, with_biases=True, **settings):
    last = like_lava(build, "Delta", values(build, (2, 4, 5)), vth=3)
    bias = build.rng.integers(-9, 20, (3, 1, 1)) * with_biases
    conv = small(build, build.conv(last, 3, same=True))
    last = like_lava(build, "SigmaDelta", conv, **{"vth": 5, "bias": bias} | settings)
    dense = small(build, build.dense(build.joined(last, flat=True), 9), 5)
    last = like_lava(build, "SigmaDelta", dense, vth=2, bias=np.arange(9) * with_biases)
    return like_lava(build, "Sigma", small(build, build.dense(last, 4)))


def as_in_netx(build, last):
    started = {node.name: node for node in started_as_in_netx(build.nodes)}
    build.nodes = [started.get(node.name, node) for node in build.nodes]
    return build.network(build.add(n.Membrane, last.shape, [last]))


@pytest.mark.lava
def test_stock_sigma_delta_neurons_reset_and_saturate():
    build = Builder(0)
    as_in_netx(build, stock_chain(build))
    image, first, _, maps = build.nodes[:4]
    options = {"spike_exp": 1, "state_exp": 2, "cumulative_error": True}
    patient = like_lava(build, "Delta", image, vth=20, **options)
    skip = like_lava(build, "SigmaDelta", patient, first, vth=900, activation="unit", **options)
    total = like_lava(build, "Sigma", build.dense(skip, 4), build.dense(maps, 4))
    network = on(tiny_chip(), build.network(total))
    assert [need[: len(KEEPS)] for need in custom_needs(network)] == [KEEPS]
    run = assert_equals_engine(network, video(network, 7, 4))
    assert all(run.layers[node.name].overflows[1] for node in (first, maps, skip))
    assert all((run.traces[node.name].values[:, 0] < 0).any() for node in network.populations)


@pytest.mark.lava
def test_graded_spikes_through_all_kinds_of_synapses():
    build = Builder(1)
    image = values(build, (2, 4, 5), 900.0)
    staggered = late(build, image, build.rng.integers(0, 3, image.shape))
    counts = counting(build, changed(build, build.conv(staggered, 2, same=True), shift=8))
    settings = {"factor": np.arange(1, 3).reshape(2, 1, 1), "ceiling": np.array(3000)}
    settings |= {"factor_shift": 2, "threshold": np.array(9), "offset": np.array(70)}
    conv = build.conv(late(build, counts, 1), 2, same=True)
    changes = build.add(IntegerSigmaDelta, conv.shape, [conv, counts], **settings)
    both = changed(build, build.dense(build.joined(counts, changes), 8), shift=9)
    odd = build.add(n.Dense, (8,), [counts], weight=build.rng.integers(-9, 9, (8, counts.size)))
    spikes = lively(build, both, odd)
    ring = counting(build, build.dense(spikes, 5))
    feedback = build.dense(late(build, ring, 1 + np.arange(5) % 2), 5)
    changed(build, ring, sources=(*ring.sources, feedback.name))
    # Lava's Conv would wrap these sums.
    large = like_lava(build, "Sigma", build.conv(image, 2, same=True))
    like_lava(build, "Sigma", build.conv(large, 2, same=True))
    network = on(tiny_chip(), build.network(ring))
    run = assert_equals_engine(network, video(network, 8, 4).clip(-30, 30))
    assert np.abs(run.traces[build.nodes[-1].name].u).max() > 1 << 24
    assert all(len(np.unique(run.traces[each.name].values)) > 9 for each in (counts, changes, ring))
    assert 0 < run.traces[spikes.name].spikes.mean() < 1


@pytest.mark.parametrize(
    ("process", "settings", "lack"),
    [
        ("SigmaDelta", {"factor": np.array(3)}, "cannot rescale its activation"),
        ("SigmaDelta", {"factor_shift": 1}, "cannot rescale its activation"),
        ("Delta", {"factor": np.array(4097)}, "cannot rescale its activation"),
        ("SigmaDelta", {"ceiling": np.array(6)}, "has no ceiling"),
        ("SigmaDelta", {"bias": np.array(1)}, "has no bias that adds up"),
        ("SigmaDelta", {"threshold": np.arange(3) << 12}, "has one threshold for all its neurons"),
        ("SigmaDelta", {"offset": np.array(1)}, "has a coarser threshold and bias"),
        ("Delta", {"activation": "relu"}, "has no bias or ReLU"),
        ("Sigma", {"offset": np.array(1)}, "has no bias or ReLU"),
        ("Sigma", {"message_shift": 1}, "sends all of its sum"),
    ],
)
def test_what_stock_sigma_delta_neurons_lack(process, settings, lack):
    build = Builder(0)
    last = changed(build, like_lava(build, process, values(build, (3,))), **settings)
    assert custom_needs(build.network(last)) == [f"Lava's {process} {lack} ({process}1)."]


def test_a_delta_whose_input_could_wrap_is_not_stock():
    build = Builder(0)
    network = build.network(like_lava(build, "Delta", build.dense(values(build, (3,)))))
    assert custom_needs(network)[0].startswith("Lava's Delta scales its input in 32 bits")


@pytest.mark.lava
def test_an_input_that_would_wrap_in_a_stock_process_is_refused():
    build = Builder(0)
    given = build.add(n.Input, (1,), spiking=False)
    network = build.network(like_lava(build, "SigmaDelta", given))
    with pytest.raises(neurosar.NeurosarError, match="SigmaDelta1.*could wrap in 32 bits"):
        neurosar.simulate(network, np.full((2, 1, 1), 2.0**31 - 128), backend="lava")


def test_a_large_convolution_whose_sums_could_wrap(monkeypatch):
    monkeypatch.setattr(weights, "MAX_UNROLLED", 100)
    build = Builder(0)
    needs = custom_needs(build.network(stock_chain(build)))
    assert needs[1].startswith("Lava's Conv sums in 24 bits, and there are too many synapses")


def test_a_chain_survives_a_round_trip_through_netx(tmp_path):
    build = Builder(0)
    network = as_in_netx(build, stock_chain(build))
    notes = neurosar.export(network, tmp_path / "net.net")
    assert "reset_interval" not in notes[0]
    assert notes[1].startswith("netx never resets sigma-delta neurons")
    again, frames = neurosar.convert(tmp_path / "net.net"), video(network, 6, 3)[:, ::2]
    ours, theirs = (
        neurosar.simulate(each, frames, record=[name]).traces[name].values
        for each in (network, again)
        for name in [each.populations[-1].name]
    )
    assert ours.std() > 0
    assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"with_biases": True}, "lets biases act before the input arrives"),
        ({"activation": "unit"}, "has ReLU as its only activation"),
        ({"cumulative_error": True}, "has no cumulative error"),
        ({"state_exp": 5}, "has other units"),
        ({"spike_exp": 5}, "has other units"),
        ({"ceiling": np.array(9)}, "has no ceiling"),
    ],
)
def test_what_netx_would_change_is_refused(settings, reason, tmp_path):
    build = Builder(0)
    network = build.network(stock_chain(build, **{"with_biases": False} | settings))
    with pytest.raises(neurosar.UnsupportedError, match=f"hold 'SigmaDelta3': .* {reason}"):
        neurosar.export(network, tmp_path / "net.net")
    with pytest.raises(neurosar.UnsupportedError, match="only LIF neurons.*'Delta1'"):
        neurosar.export(network, tmp_path / "net.nir", dt=1e-4)
    assert not list(tmp_path.iterdir())


def test_netx_holds_no_programs(tmp_path):
    build = Builder(0)
    network = build.network(counting(build, build.dense(build.add(n.Input, (3,)))))
    with pytest.raises(neurosar.UnsupportedError, match="'integerprogrammed2': it is IntegerProg"):
        neurosar.export(network, tmp_path / "net.net")


@pytest.mark.in_lava
def test_an_exported_chain_runs_in_plain_netx(tmp_path):
    build = Builder(0)
    network = replace(as_in_netx(build, last := stock_chain(build)), output=last.name)
    neurosar.export(network, tmp_path / "net.net")
    frames = video(network, 9, 2)[:, :1]
    expected = neurosar.simulate(network, frames).output
    assert expected.std(0).all()
    assert_array_equal(in_netx(tmp_path / "net.net", 64 * frames), expected)
