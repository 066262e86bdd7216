"""`stock=True` against snnTorch, and the exact stock form against the neurons that it replaces."""

from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
from integer_networks import Builder, random_input
from lava_networks import adapting, changed, late, lively
from numpy.testing import assert_allclose, assert_array_equal
from stock_models import BRANCHES, STEPS, Model, converted, images, model_of, spike_trains

import neurosar
from neurosar.compiler.stock_step import as_stock
from neurosar.lava.parts import stock_parts
from neurosar.lava.stock import broken_rules, stock_graph, verdict
from neurosar.network import nodes as n
from neurosar.network.padding import interval_of
from neurosar.passes.stock import exact_stock_form, from_stock_parts
from neurosar.passes.stock_forms import as_weights
from neurosar.passes.stock_undo import without_stock_parts

pytestmark = pytest.mark.filterwarnings("ignore::neurosar.NeurosarWarning")


@pytest.mark.slow
def test_every_kind_of_layer_keeps_the_rules_and_fires_as_in_snntorch():
    model, x, fired = model_of(*BRANCHES), images(), {}
    network = converted(*BRANCHES)
    for name, branch in model.branches.items():
        steps = fired[f"branches.{name}.neurons"] = []
        branch.neurons.register_forward_hook(lambda _, __, out, kept=steps: kept.append(out[0]))
    model(x)
    run = neurosar.simulate(network, x, record=fired)
    assert broken_rules(network) == []
    for name, steps in fired.items():
        expected, found = torch.stack(steps).detach().numpy().sum(0), run.traces[name].spikes.sum(0)
        assert expected.mean() > 1
        assert np.abs(found - expected).mean() < 0.01 * expected.mean(), name
    parts, _ = stock_parts(stock_graph(network), STEPS)
    neurons = [part for part in parts.values() if part["process"] == "LIFReset"]
    assert {part["reset_interval"] for part in neurons} == {32}
    assert all(0 <= part[decay] <= 4095 for part in neurons for decay in ("du", "dv"))


@pytest.mark.parametrize("last", [{}, {"reset_delay": False}, {"reset_mechanism": "none"}])
def test_voltages_mean_what_they_do_in_the_model(last):
    model, x = model_of("no_reset", **last), images(8)
    network = neurosar.convert(model, x, data=x, output=1, stock=True, mapping="none")
    run = neurosar.simulate(network, x, record="last")
    trace, expected = run.traces["last"], model(x)[1].detach().numpy()
    assert trace.spikes.any()
    assert np.median(np.abs(run.result - expected)) < 0.02 * expected.std()
    assert_allclose(trace.v / network["last"].scale, run.result, atol=0.03)


def rebuilt_layers(reset, delay=True):
    build = Builder(0)
    image = build.add(n.Input, (2, 4, 5))
    own = {"threshold": [[[900]], [[5001]], [[333]], [[900]]], "bias": np.array([-301, 7, 7, 999])}
    own |= {"beta": np.array([3000, 2000, 3000, 4000]).reshape(4, 1, 1)}
    own["bias"] = own["bias"].reshape(4, 1, 1)
    conv = build.add(n.Conv, (4, 2, 3), [image], weight=build.weights(4, 1, 3, 3), groups=2)
    maps = lively(build, late(build, conv, 1), reset=reset, reset_delay=delay, **own)
    settings = {"alpha": np.array(900), "current_bias": np.arange(5) * 33}
    last = lively(build, build.dense(maps, 5), threshold=[150, 150, 300, 150, 300], **settings)
    changed(build, last, sources=(*last.sources, build.dense(late(build, last, 1), 5).name))
    voltages = build.add(n.Membrane, maps.shape, [maps])
    return build.network(voltages), [maps.name, last.name]


@pytest.mark.parametrize("reset", ["subtract", "none"])
def test_the_exact_form_gives_the_same_bits_and_counts(reset):
    network, names = rebuilt_layers(reset)
    built, spikes = exact_stock_form(network, provably=False), random_input(network, 30, 4)
    expected, run = (neurosar.simulate(each, spikes, record=names) for each in (network, built))
    assert {layer.reset for layer in built.populations} == {"zero"}
    for member in ("output", "spikes", "synaptic_ops", "neuron_updates"):
        assert_array_equal(getattr(run, member), getattr(expected, member), member)
    for name in names:
        assert 0.05 < expected.traces[name].spikes.mean() < 0.95
        for state in ("spikes", "u", "v"):
            assert_array_equal(*(getattr(each.traces[name], state) for each in (run, expected)))


def test_a_reset_at_once_differs_only_by_rounding():
    network, (name, _) = rebuilt_layers("subtract", delay=False)
    spikes = random_input(network, 30, 4)
    assert exact_stock_form(network, provably=False) is None
    expected, found = (
        neurosar.simulate(each, spikes, record=name).traces[name]
        for each in (network, from_stock_parts(network))
    )
    assert (expected.v > network[name].threshold << 6).mean() > 0.05  # even after its reset
    assert (found.spikes == expected.spikes).mean() > 0.99
    assert np.median(np.abs(found.v - expected.v)) < 3 << 6
    assert_array_equal(found.u, expected.u)


def test_any_whole_numbers_become_weights_of_8_bits():
    for values in (np.array([-8191, 3, 4095]), np.array([0, -2041]), np.array([255, 1])):
        sets = as_weights(values)
        assert_array_equal(np.sum(sets, 0), values)
        for weights in sets:
            unit = np.gcd.reduce(weights) & -np.gcd.reduce(weights)
            assert np.abs(weights).max() // unit <= (
                127 if weights.min() < 0 < weights.max() else 255
            )


def test_the_parts_and_the_padding_are_billed_but_not_counted_as_the_models():
    plain, network = converted("dense", stock=False), converted("dense")
    before, after = (neurosar.simulate(each, images()) for each in (plain, network))
    assert_allclose(after.synaptic_ops.mean(), before.synaptic_ops.mean(), rtol=0.01)
    assert_allclose(after.spikes.mean(), before.spikes.mean(), rtol=0.02)
    assert_array_equal(after.neuron_updates, before.neuron_updates)
    # Each spike also reaches its own neuron, and each neuron gets its bias in each step.
    last = after.layers["last"]
    biases = sum(name.startswith("last/bias") for name in network.by_name)
    extra = last.synaptic_events - last.synaptic_ops - biases * last.neurons
    assert biases
    assert_array_equal(extra[1:], last.spikes[:-1])
    unpadded = neurosar.simulate(replace(network, stock=False), images())
    short, padded = (neurosar.report(run) for run in (unpadded, after))
    assert 1.05 < padded.energy / short.energy < 32 / 25


def test_it_stays_stock_when_stored_or_mapped_again_and_for_other_steps(tmp_path):
    converted("dense").save(tmp_path / "net.h5")
    network = neurosar.remap(neurosar.load(tmp_path / "net.h5"), "fewest-cores")
    assert verdict(network)[1] == "On the chip, a sample's 25 steps are padded to 32."
    assert [interval_of(network, steps) for steps in (1, 7, 8, 31, 32)] == [4, 8, 16, 32, 64]
    whole = neurosar.simulate(converted("dense"), images(), steps=40).output
    assert_array_equal(neurosar.simulate(network, images()).output, whole[:STEPS])
    with pytest.raises(neurosar.UnsupportedError, match="at most 32,000 steps"):
        stock_graph(network).interval(40_000)


def test_a_subtractive_reset_runs_on_a_chip_without_programs():
    model, spikes = model_of("dense"), spike_trains()
    with pytest.raises(neurosar.UnsupportedError, match="With stock=True"):
        neurosar.convert(model, spikes, "loihi1")
    network = neurosar.convert(model, spikes, "loihi1", data=spikes, stock=True)
    assert broken_rules(network) == []
    expected = model(spikes)[0].sum(0).detach()
    assert_allclose(neurosar.simulate(network, spikes).output.sum(0), expected, atol=1)


def test_what_stock_parts_cannot_make_is_refused_by_name():
    reason = "layer 'last': with stock=True, it has a synaptic current and a subt.*repair=True"
    with pytest.raises(neurosar.UnsupportedError, match=reason):
        neurosar.convert(Model("dense", last=snn.Synaptic(0.5, 0.9)).eval(), images(2), stock=True)
    build = Builder(0)
    first = lively(build, build.dense(build.add(n.Input, (3,)), 4))
    last = lively(build, build.dense(first, 4))
    changed(build, first, sources=(*first.sources, build.dense(late(build, last, 1), 4).name))
    with pytest.raises(neurosar.UnsupportedError, match="which a loop through layers cannot spare"):
        as_stock(build.network(last), True)
    with pytest.raises(neurosar.UnsupportedError, match="its neurons are not LIF"):
        as_stock(build.network(adapting(build, build.dense(last, 2))), True)


def test_unequal_lengths_and_streams_give_each_samples_own_spikes_and_voltages():
    network, given = converted("dense"), images(2).expand(9, -1, -1, -1, -1).numpy()
    whole = neurosar.simulate(network, given, record="last")
    ragged = neurosar.simulate(network, [given[:4, 0], given[:, 1]], record="last")
    for state in "uv":
        found, expected = (np.asarray(getattr(x.traces["last"], state)) for x in (ragged, whole))
        assert_array_equal(found[:, 1], expected[:, 1])
    stream = neurosar.Stream(network, record="last")
    assert_array_equal(np.concatenate([stream(given[:4]), stream(given[4:])]), whole.output)
    assert_array_equal(stream.run().traces["last"].v, whole.traces["last"].v)
    assert (whole.interval, ragged.interval, stream.run().interval) == (16, 16, None)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"target": "float"}, "no such chip"), ({"target": "rolls"}, "no such chip"), ({}, "not 'y'")],
)
def test_wrong_arguments_are_refused(options, reason):
    with pytest.raises(neurosar.NeurosarError, match=reason):
        neurosar.convert(model_of("dense"), images(2), stock=bool(options) or "y", **options)


@pytest.mark.parametrize(
    ("branch", "stock", "said"),
    [("dense", True, "every second reset interval blank"), ("recurrent", "netx", "leak into")],
)
def test_a_netx_file_comes_back_with_the_same_spikes(branch, stock, said, tmp_path):
    model, spikes, path = model_of(branch), spike_trains(), tmp_path / "net.net"
    network = neurosar.convert(model, spikes, data=spikes, stock=stock, mapping="none")
    notes = " ".join(neurosar.export(network, path))
    assert "reset_interval=32" in notes
    assert "It is 1 in a sample's steps" in notes
    assert said in notes
    given = np.pad(spikes.flatten(2).numpy(), ((0, 0), (0, 0), (0, 1)), constant_values=1)
    expected = neurosar.simulate(network, spikes).output
    assert_array_equal(neurosar.simulate(neurosar.convert(path), given).output, expected)
    assert np.abs(expected.sum(0) - model(spikes)[0].sum(0).detach().numpy()).mean() < 0.3


def test_real_input_keeps_its_weights_in_a_netx_file(tmp_path):
    model, x = model_of("dense"), images()
    model.branches["dense"].first[1].weight.data /= 3  # the first gains tried round them all to 0
    network = neurosar.convert(model, x, data=x, stock="netx", mapping="none")
    neurosar.export(network, tmp_path / "net.net")
    expected = model(x)[0].sum(0).detach().numpy()
    assert np.abs(neurosar.simulate(network, x).output.sum(0) - expected).mean() < 0.5


def test_a_layer_may_be_named_input():
    build = Builder(0)
    last = lively(build, build.dense(build.add(n.Input, (3,))))
    nodes = [replace(x, name="input") if x is last else x for x in build.network(last).nodes]
    network = build.network(last).with_nodes(nodes, output="input")
    parts, ((port, synapses), (_, layer)) = stock_parts(stock_graph(network), 4)
    assert port not in parts
    assert [parts[name]["process"] for name in (synapses, layer)] == ["Dense", "LIFReset"]


@pytest.mark.parametrize("reset", ["subtract", "none"])
def test_stock_parts_can_be_taken_out_again(reset):
    network, names = rebuilt_layers(reset)
    again = without_stock_parts(from_stock_parts(network))
    assert not any(layer.role or layer.added for layer in again.populations)
    spikes = random_input(network, 30, 4)
    expected, run = (neurosar.simulate(each, spikes, record=names) for each in (network, again))
    assert_allclose(run.output, expected.output, atol=10 << 6)
    assert_array_equal(run.traces[names[1]].spikes, expected.traces[names[1]].spikes)


def test_it_comes_back_from_nir(tmp_path):
    network, path = converted("dense"), tmp_path / "net.nir"
    neurosar.export(network, path, dt=1e-3)
    again = neurosar.convert(path, target="float")
    assert len(again.populations) == 2
    expected, found = (neurosar.simulate(each, images()).output for each in (network, again))
    assert expected.any()
    assert (found == expected).mean() > 0.98


def test_netx_names_what_it_cannot_hold(tmp_path):
    for network in (converted("dense"), converted("dense", stock=False)):
        with pytest.raises(neurosar.UnsupportedError, match='cannot scale down.*stock="netx"'):
            neurosar.export(network, tmp_path / "net.net")
