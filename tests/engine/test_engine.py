import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from integer_networks import FAMILIES, Builder, chain, random_input, recurrent, siamese
from numpy.testing import assert_array_equal
from plain_comparison import assert_equals_plain_simulation

import neurosar
from neurosar.engine.backend import plan_for
from neurosar.network import nodes as n
from neurosar.network.lif import LIF, IntegerLIF


@pytest.mark.parametrize("seed", range(int(os.environ.get("NEUROSAR_TEST_SEEDS", "12"))))
@pytest.mark.parametrize("family", FAMILIES)
def test_random_networks_equal_a_plain_simulation(family, seed):
    network = family(seed, stock=seed % 2 == 0)
    steps, samples = [(8, 3), (5, 11), (13, 1), (1, 9), (19, 4)][seed % 5]
    assert_equals_plain_simulation(network, random_input(network, steps, samples, seed))


@pytest.mark.parametrize("seed", range(4))
def test_overflow_wraps_clips_and_is_counted(seed):
    network = chain(seed, stock=seed < 2, saturate=True)
    run = assert_equals_plain_simulation(network, random_input(network, 120, 2, seed))
    assert sum(layer.overflows.sum() for layer in run.layers.values()) > 0


@pytest.mark.parametrize(
    ("inputs", "outputs", "weight"),
    [
        (3000, 5, 254),
        (600, 130, -255),
        (50, 3, 2047),
        (90, 300, 7),
        (2500, 256, -254),
        (300, 500, 1016),
        (300, 256, 255),
        (5, 200, 2),
        (40, 3, 0),
    ],
)
def test_sums_beyond_sixteen_bits_are_exact(inputs, outputs, weight):
    build = Builder(0)
    weights = np.full((outputs, inputs), weight, np.int16)
    dense = build.add(n.Dense, (outputs,), [build.add(n.Input, (inputs,))], weight=weights)
    network = build.network(build.lif(dense))
    assert_equals_plain_simulation(network, np.ones((3, 2, inputs), np.float32))


def is_narrow(network):
    """Which method a population took depends on the processor, so all are looked at."""
    populations = plan_for(network).populations.values()
    return [all(x.is_narrow for x in (each, *each._variants.values())) for each in populations]


@pytest.mark.parametrize("seed", range(int(os.environ.get("NEUROSAR_TEST_SEEDS", "8"))))
def test_short_runs_of_halving_neurons_are_exact(seed):
    network = (chain, siamese)[seed // 8 % 2](seed, stock=False)
    halving = {"alpha": np.array(0), "beta": np.array(2048), "current_bias": np.array(0)}
    halving["reset"], halving["reset_delay"] = [
        ("zero", False),
        ("subtract", True),
        ("zero", True),
    ][seed % 3]
    nodes = [replace(each, **halving) if isinstance(each, LIF) else each for each in network.nodes]
    network = replace(network, nodes=tuple(nodes))
    assert any(is_narrow(network))
    assert_equals_plain_simulation(network, random_input(network, 8 - seed % 8, 5, seed))


@pytest.mark.parametrize("steps", [7, 8, 9])
@pytest.mark.parametrize("reset", [("zero", False), ("subtract", True)])
def test_rounding_in_the_eighth_step_is_exact(reset, steps):
    # With thresholds this low, a 64th of a weight often decides a spike.
    build = Builder(0)
    source = build.add(n.Input, (6,))
    dense = build.add(n.Dense, (60,), [source], weight=build.rng.integers(-3, 4, (60, 6)))
    settings = {"threshold": build.rng.integers(0, 6, 60), "bias": build.rng.integers(-1, 3, 60)}
    settings["reset"], settings["reset_delay"] = reset
    network = build.network(build.add(IntegerLIF, (60,), [dense], beta=np.array(2048), **settings))
    assert_equals_plain_simulation(network, build.rng.integers(0, 2, (steps, 500, 6), np.uint8))
    assert is_narrow(network) == [True]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("active", "fits"), [(64, True), (65, False), (250, False)])
def test_sums_too_large_for_narrow_neurons_are_exact(active, fits, sign):
    build = Builder(0)
    source = build.add(n.Input, (250,))
    dense = build.add(n.Dense, (2,), [source], weight=np.full((2, 250), 254 * sign))
    settings = {"threshold": np.array([20000, 32700]), "bias": np.array(126 * sign)}
    network = build.network(build.add(IntegerLIF, (2,), [dense], beta=np.array(2048), **settings))
    spikes = np.zeros((7, 20, 250), np.uint8)
    spikes[:, :, :40] = spikes[:, -1, :active] = 1
    assert_equals_plain_simulation(network, spikes)
    assert is_narrow(network) == [fits]


@pytest.mark.parametrize("rate", [0.002, 0.5])
def test_both_walks_of_a_strided_convolution_are_exact(rate):
    build = Builder(0)
    image = build.add(n.Input, (7, 9, 23))
    conv = build.add(n.Conv, (20, 4, 11), [image], weight=build.weights(20, 7, 3, 3), stride=(2, 2))
    spikes = build.rng.random((5, 3, *image.shape)) < rate
    assert_equals_plain_simulation(build.network(build.lif(conv)), spikes.astype(np.uint8))


def test_a_wide_convolution_is_exact():
    build = Builder(1)
    image = build.add(n.Input, (200, 4, 9))
    weight = np.abs(build.weights(130, 200, 3, 7))
    conv = build.add(n.Conv, (130, 4, 9), [image], weight=weight, padding=(1, 3))
    network = build.network(build.lif(conv))
    assert_equals_plain_simulation(network, random_input(network, 4, 2))


def test_one_neuron_by_hand():
    build = Builder(0)
    dense = build.add(n.Dense, (1,), [build.add(n.Input, (2,))], weight=np.array([[10, -6]]))
    lif = build.add(IntegerLIF, (1,), [dense], beta=np.array(1365), threshold=np.array(11))
    spikes = np.array([[0, 1], [0, 0], [1, 0], [1, 0], [1, 1]])[:, None]
    run = neurosar.simulate(build.network(lif), spikes, record=lif.name)
    # -384 * 1365 / 4096 is -127.97, which goes toward zero. 598 decays to 199; 839 is over 704.
    assert run.traces[lif.name].v.ravel().tolist() == [-384, -127, 598, 0, 256]
    assert run.output.ravel().tolist() == [0, 0, 0, 1, 0]
    assert (run.synaptic_ops[0], run.spikes[0], run.neuron_updates[0]) == (5, 1, 5)


@pytest.mark.parametrize("family", [siamese, recurrent])
def test_batch_size_and_threads_change_nothing(family):
    network = family(3)
    shape = (21, *network.inputs[0].shape)
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = neurosar.simulate(network, neurosar.poisson(images, 7, seed=5))
    for threads, batch_size in [(1, 1), (2, 4), (5, 9), (1, 100)]:
        options = {"threads": threads, "batch_size": batch_size, "steps": 7, "seed": 5}
        run = neurosar.simulate(network, neurosar.Dataset(images), **options)
        assert_array_equal(run.output, expected.output)
        assert_array_equal(run.synaptic_ops, expected.synaptic_ops)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float64])
def test_spikes_of_any_type_and_layout(dtype):
    network = chain(2)
    spikes = random_input(network, 4, 3)
    run = neurosar.simulate(network, np.asfortranarray(spikes.astype(dtype)))
    assert_array_equal(run.synaptic_ops, neurosar.simulate(network, spikes).synaptic_ops)


@pytest.mark.parametrize("position", [0, -1])
@pytest.mark.parametrize("value", [0.5, 2, -1, 256, np.nan])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_input_that_is_not_spikes_is_refused(dtype, value, position):
    network = chain(2)
    spikes = random_input(network, 4, 3).astype(dtype)
    spikes.flat[position] = value
    with pytest.raises(neurosar.NeurosarError, match="takes spikes"):
        neurosar.simulate(network, spikes)


def test_memory_does_not_follow_the_size_of_a_data_file(tmp_path):
    build = Builder(0)
    network = build.network(build.lif(build.dense(build.add(n.Input, (1, 128, 128)), 3)))

    def peak(samples):
        np.savez(tmp_path / "data.npz", images=np.full((samples, 1, 128, 128), 9, np.uint8))
        tracemalloc.start()
        neurosar.simulate(network, tmp_path / "data.npz", steps=4, threads=1, batch_size=16)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(16)
    assert peak(2000) - peak(100) < 0.05 * 2000 * 128 * 128


@pytest.mark.slow
def test_a_processor_without_wide_vectors_gives_the_same_results():
    narrow = os.environ | {"NUMBA_CPU_NAME": "generic", "NEUROSAR_TEST_SEEDS": "4"}
    files = [__file__, Path(__file__).with_name("test_compiled_programs.py")]
    chosen = "plain or overflow or exact or awkward"
    command = [sys.executable, "-m", "pytest", "-q", *files, "-k", chosen]
    result = subprocess.run(command, env=narrow, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
