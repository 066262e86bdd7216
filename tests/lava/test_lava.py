"""The Lava back end against the engine."""

import os
import tracemalloc

import numpy as np
import pytest
import stock_models
import user_models
from integer_networks import FAMILIES, RESETS, Builder, chain, random_input
from lava_networks import assert_equals_engine, changed, late, lively, run_python
from numpy.testing import assert_array_equal

import neurosar
from neurosar.lava.chain import Chain
from neurosar.lava.graph import Graph
from neurosar.lava.stock import custom_needs
from neurosar.network import nodes as n
from neurosar.network.windows import axis_windows
from neurosar.passes.stock import from_stock_parts

pytestmark = pytest.mark.lava


@pytest.mark.parametrize("seed", range(int(os.environ.get("NEUROSAR_LAVA_SEEDS", "4"))))
@pytest.mark.parametrize("family", FAMILIES)
def test_random_networks(family, seed):
    network = family(seed, stock=seed % 2 == 0)
    steps, samples = [(8, 3), (5, 4), (13, 2), (1, 9), (2, 6)][seed % 5]
    assert_equals_engine(network, random_input(network, steps, samples, seed))


@pytest.mark.parametrize(
    "name", [name for name in user_models.ALL[::2] if name != "uneven_averages"]
)
def test_converted_snntorch_models(name):
    case = user_models.build(name)
    inputs, options = case.inputs(2), case.convert_options()
    network = neurosar.convert(
        case.model, case.arguments(inputs), rewrite="pool-after-neuron", **options
    )
    assert_equals_engine(network, inputs)


@pytest.mark.parametrize("seed", range(4))
def test_saturation(seed):
    network = chain(seed, stock=seed < 2, saturate=True)
    run = assert_equals_engine(network, random_input(network, 120, 2, seed))
    assert sum(layer.overflows.sum() for layer in run.layers.values()) > 0


def test_every_reset():
    build = Builder(0)
    dense = build.dense(build.add(n.Input, (9,)), 20)
    settings = {"alpha": np.array(1000), "current_bias": np.arange(20)}
    layers = [
        lively(build, dense, reset=reset, reset_delay=delay, **settings) for reset, delay in RESETS
    ]
    assert_equals_engine(build.network(build.joined(*layers)))


@pytest.mark.parametrize("steps", [2, 9])
def test_delays_and_recurrence_in_netx_stay_within_their_sample(steps):
    build = Builder(0)
    last = lively(build, build.dense(build.add(n.Input, (12,)), 8), bias=np.array(200))
    last = lively(build, build.dense(late(build, last, np.arange(8)), 8))
    last = lively(build, late(build, build.dense(last, 5), np.arange(5)))
    last = lively(build, build.dense(late(build, last, np.arange(5)), 7))
    last = lively(build, build.dense(last, 6), bias=np.array(200))
    changed(build, last, sources=(*last.sources, build.dense(late(build, last, 1), 6).name))
    network = build.network(last)
    assert_equals_engine(network, random_input(network, steps, 5), Chain)


def test_loops_through_three_layers():
    def network_with(*delays):
        build = Builder(0)
        spikes = build.add(n.Input, (12,))
        for delay in delays:
            first = lively(build, build.dense(spikes, 9))
            last = lively(build, build.dense(lively(build, build.dense(first, 11)), 10))
            feedback = build.dense(late(build, last, delay + np.arange(10) % 2), 9)
            changed(build, first, sources=(*first.sources, feedback.name))
        return build.network(last)

    for delay in (1, 2, 3, 5):
        assert any("loop" in need for need in custom_needs(network_with(delay))) == (delay < 3)
    for network in (network_with(1, 2), network_with(3, 5)):
        assert_equals_engine(network, random_input(network, 8, 4))


def test_snntorch_models_from_stock_parts():
    network = stock_models.converted("dense", "conv", "recurrent", "at_once", output=1)
    run = assert_equals_engine(network, stock_models.images(6, seed=1))
    assert all(
        run.traces[x.name].spikes[-1].any() for x in network.populations if x.role == "subtract"
    )


def test_padding_keeps_delays_and_biases_within_their_sample():
    build = Builder(0)
    eager = {"bias": np.array(200), "beta": np.array(1)}
    last = lively(build, build.dense(late(build, build.add(n.Input, (12,)), 2), 6), **eager)
    last = lively(build, build.dense(last, 8), alpha=np.array(2000), bias=np.array(200))
    last = lively(build, build.dense(late(build, last, np.arange(8)), 4), threshold=[99, 300] * 2)
    changed(build, last, sources=(*last.sources, build.dense(late(build, last, 1), 4).name))
    network = from_stock_parts(build.network(last))
    assert custom_needs(network) == []
    assert_equals_engine(network, random_input(network, 9, 6))


def test_a_recurrent_convolution_and_a_long_delay():
    build = Builder(0)
    maps = lively(build, build.conv(build.add(n.Input, (2, 5, 7)), 4, same=True))
    feedback = build.conv(late(build, maps, 1), 4, same=True)
    changed(build, maps, sources=(*maps.sources, feedback.name))
    network = build.network(lively(build, build.dense(late(build, maps, 70), 5)))
    assert_equals_engine(network, random_input(network, 75, 2), Graph)


@pytest.mark.parametrize("threshold", [150, 151])
def test_odd_routes_pools_and_fusions(threshold):
    build = Builder(0)
    image = build.add(n.Input, (3, 5, 7))
    index = build.rng.integers(0, image.size, (2, 6, 4))
    shuffled = build.add(n.Route, index.shape, [image], index=index)
    # Small weights, as those that meet on one pixel add up.
    kernels = build.rng.integers(-30, 40, (2, 3, 2, 3, 3)) * 2
    convs = [build.add(n.Conv, (3, 6, 4), [shuffled], weight=k, padding=(1, 1)) for k in kernels]
    maps, other = lively(build, convs[0]), lively(build, convs[1], threshold=threshold)
    both = build.add(n.Combine, maps.shape, [maps, other, maps], operation="min")
    rows, columns = np.array([[0, 1, 1], [1, 4, 9], [-1, 5, 2]]), np.array([[0, 1], [3, 3]])
    pool = build.add(n.Pool, (3, 3, 2), [both], operation="max", rows=rows, columns=columns)
    network = build.network(lively(build, build.dense(pool)))
    assert_equals_engine(network, through=Chain if threshold == 150 else Graph)


def test_spikes_that_arrive_twice_with_different_delays():
    build = Builder(0)
    spikes = build.add(n.Input, (2, 4, 6))
    joined = build.joined(spikes, late(build, spikes, 2), spikes)
    maps = lively(build, build.conv(joined, 3, same=True))
    assert_equals_engine(build.network(late(build, maps, 1)), through=Graph)


def test_branches_with_unlike_kernels_and_uneven_padding_share_a_netx_layer():
    build = Builder(0)
    image, branches = build.add(n.Input, (2, 7, 10)), []
    for kernel, padding, dilation in [(1, 0, 1), (2, 0, 1), (3, 2, 2), (4, -1, 1)]:
        settings = {"padding": (padding, 0), "dilation": (dilation, 1), "stride": (1, 2)}
        weight = build.weights(3, 2, kernel, kernel)
        conv = build.add(n.Conv, (3, 7, 4), [image], weight=weight, **settings)
        branches.append(lively(build, conv))
    rows, columns = axis_windows(4, 2, 2, 0, 1), axis_windows(1, 3, 3, 0, 1)
    joined = build.joined(*branches[::-1])
    pool = build.add(n.Pool, (12, 4, 1), [joined], operation="max", rows=rows, columns=columns)
    network = build.network(pool)
    assert all(isinstance(each, n.Conv) for each in Chain(network).synapses.values())
    assert_equals_engine(network)


def test_several_inputs_of_spikes_and_of_constant_values():
    build = Builder(0)
    spikes = build.add(n.Input, (2, 4, 5))
    values = [
        build.add(n.Input, shape, spiking=False, gain=900.0, offset=-300.0, limit=32767)
        for shape in ((1, 3, 4), (5,))
    ]
    dense = changed(build, build.dense(build.joined(*values, flat=True), 6), shift=9)
    maps = lively(build, build.conv(spikes, 3))
    network = build.network(lively(build, dense, build.dense(maps, 6)))
    given = (random_input(network, 5, 3), *(build.rng.random((3, *v.shape)) for v in values))
    assert_equals_engine(network, given)


@pytest.mark.parametrize(("alpha", "through"), [(0, Chain), (2000, Graph)])
def test_neurons_driven_by_the_input_itself(alpha, through):
    build = Builder(0)
    image = build.add(n.Input, (2, 5, 7), spiking=False, gain=200.0, offset=-40.0)
    first = lively(build, image, bias=np.array(0), alpha=np.array(alpha))
    network = build.network(lively(build, build.dense(lively(build, build.conv(first)))))
    assert_equals_engine(network, through=through)


@pytest.mark.parametrize(("shift", "limit"), [(0, 255), (0, 32767), (20, 1 << 24)])
def test_sums_over_real_input_never_wrap(shift, limit):
    build = Builder(0)
    image = build.add(n.Input, (2, 4, 5), spiking=False, gain=float(limit), limit=limit)
    conv = changed(build, build.conv(image, 4, same=True), shift=shift)
    network = build.network(lively(build, changed(build, conv, weight=np.abs(conv.weight))))
    assert bool(custom_needs(network)) == (limit > 32767)
    assert_equals_engine(network)


def test_nodes_behind_the_last_neurons_run_on_the_host():
    build = Builder(0)
    hidden = lively(build, build.dense(build.add(n.Input, (12,)), 9))
    heads = [lively(build, build.dense(hidden, 4), threshold=each) for each in (100, 200)]
    total = build.add(
        n.Combine, (4,), [heads[0], build.add(n.Membrane, (4,), heads[1:])], operation="add"
    )
    mean = late(build, build.add(n.Scale, (4,), [total], gain=np.array(0.5)), 1)
    weight = build.rng.normal(size=(3, 4)).astype(np.float32)
    run = assert_equals_engine(build.network(build.add(n.Dense, (3,), [mean], weight=weight)))
    assert run.total("synaptic_ops", "host").all()


def test_a_float_head_on_spikes_is_rounded_alike():
    build = Builder(0)
    hidden = lively(build, build.dense(build.add(n.Input, (12,)), 200))
    weight = build.rng.normal(size=(3, 200)).astype(np.float32)
    network = build.network(build.add(n.Dense, (3,), [hidden], weight=weight))
    assert assert_equals_engine(network).output.all()


def test_data_streams_and_progress_is_reported(tmp_path):
    build = Builder(0)
    dense = build.dense(build.add(n.Input, (1, 256, 256)), 3)
    network = build.network(lively(build, dense, reset="subtract"))

    def peak(samples):
        np.savez(tmp_path / "data.npz", images=np.full((samples, 1, 256, 256), 9, np.uint8))
        told = []
        tracemalloc.start()
        options = {"steps": 2, "progress": lambda *state: told.append(state)}
        run = neurosar.simulate(network, tmp_path / "data.npz", backend="lava", **options)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert told == sorted(told)
        assert told[-1] == (samples, samples)
        expected = neurosar.simulate(network, tmp_path / "data.npz", steps=2)
        assert_array_equal(run.synaptic_ops, expected.synaptic_ops)
        return most

    few = peak(20)
    assert peak(300) - few < 0.05 * 300 * 256 * 256


def test_the_caller_needs_neither_torch_nor_lava_nor_many_descriptors():
    run_python(
        "import resource, sys, neurosar, integer_networks as nets\n"
        "network = nets.residual(0)\n"
        "hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (40, hard))\n"
        "neurosar.simulate(network, nets.random_input(network, 2, 2), backend='lava')\n"
        "assert not {'torch', 'lava'} & sys.modules.keys()"
    )


def test_input_that_is_not_spikes_is_refused():
    network = chain(0)
    with pytest.raises(neurosar.NeurosarError, match="takes spikes"):
        neurosar.simulate(network, random_input(network, 2, 2) * 0.5, backend="lava")
