"""The back end cuda against the engine, in plain torch. Its kernels have tests of their own."""

import os
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import snntorch as snn
import torch
from adaptive_neurons import AdaptiveLeaky
from chips import on, tiny_chip, with_idle_neurons
from devices import SPIKES, decline_kernels, held, with_a_head
from host_networks import behind, converted, dense, function, lif, network_of
from integer_networks import chain, graded, random_input, recurrent, siamese
from numpy.testing import assert_allclose, assert_array_equal
from same_runs import KINDS, as_sparse, assert_same_runs
from torch import nn
from xxhash import xxh3_128

import neurosar
from neurosar.cuda import backend, counting, feeding
from neurosar.cuda.arrays import DeviceArray
from neurosar.cuda.batch import Job
from neurosar.cuda.device import chosen_device
from neurosar.cuda.hashing import DeviceHash
from neurosar.cuda.neurons import PlainLayer
from neurosar.data.feed import Feed
from neurosar.network import nodes as n
from neurosar.network.neurons import Neurons, Step

SEEDS = range(int(os.environ.get("NEUROSAR_TEST_SEEDS", "1")))


@pytest.fixture(autouse=True)
def plain(monkeypatch):
    decline_kernels(monkeypatch)


def spikes(steps, samples):
    return (np.random.default_rng(steps).random((steps, samples, 12)) < 0.4).astype(np.float32)


def small(node=SPIKES):
    first = dense("fc", node, 30, gain=2)
    second = dense("out", cells := lif("cells", first), 4, gain=2, mean=0.3)
    return network_of(node, first, cells, second, lif("last", second))


def assert_as_the_engine(network, inputs, there=None, **options):
    wanted = neurosar.simulate(network, inputs, **options)
    found = neurosar.simulate(
        network, inputs if there is None else there, backend="cuda", **options
    )
    assert found.backend == "cuda"
    assert wanted.synaptic_ops.any()
    if network.is_integer:
        assert_same_runs(found, wanted)
    else:
        assert_allclose(found.output, wanted.output, 1e-4, 1e-4)
        assert_array_equal(found.spikes, wanted.spikes)
        assert found.provenance.hashes == wanted.provenance.hashes
    return found, wanted


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_network_in_batches_and_as_a_stream(kind, seed):
    network = KINDS[kind](seed)
    inputs = random_input(network, 7, 3, seed)
    record = [node.name for node in network.nodes if not isinstance(node, n.Synapses)]
    found, _ = assert_as_the_engine(network, inputs, record=record, batch_size=2)
    stream = neurosar.Stream(network, backend="cuda", record=record)
    outputs = [stream(chunk) for chunk in np.split(inputs, [1, 5])]
    assert_array_equal(np.concatenate(outputs), found.output)
    assert_same_runs(stream.run(), found)
    assert stream.run().backend == "cuda"


@pytest.mark.parametrize("family", [siamese, graded])
def test_tensors_on_the_device_are_checked_counted_and_hashed_there(family, monkeypatch):
    network = on(tiny_chip(), with_idle_neurons(family(3, stock=False)))
    inputs = random_input(network, 5, 5, 3)
    monkeypatch.setattr(counting, "_DENSE_ENTRIES", 0)
    monkeypatch.setattr(counting, "SCRATCH_BYTES", 1 << 16)
    assert_as_the_engine(network, inputs)
    monkeypatch.setattr(DeviceArray, "__array__", lambda *_, **__: pytest.fail("It was fetched."))
    assert_as_the_engine(network, inputs, held(inputs), batch_size=2)
    assert_as_the_engine(network, inputs[:, :2], held(inputs), limit=2)


def test_a_front_on_the_host_takes_a_tensor_from_the_device(monkeypatch):
    values = replace(SPIKES, spiking=False)
    bent = function("bent", [values], "y tanh a")
    first = dense("fc", bent, 9, gain=3)
    network = converted(network_of(values, bent, first, lif("cells", first)), spikes(8, 4))
    assert network.front
    monkeypatch.setattr(feeding, "left_on_device", lambda x: x if x is None else held(x))
    assert_as_the_engine(network, spikes(8, 3))


@pytest.mark.parametrize(
    "form",
    [
        lambda x: held(x.astype(bool)),
        lambda x: {"input": held(x.astype(np.float16))},
        lambda x: neurosar.Dataset(sequences=held(x.swapaxes(0, 1))),
        lambda x: x.astype(">u2"),
        lambda x: x[..., ::-1].copy()[..., ::-1],
    ],
)
def test_input_in_other_forms(form):
    assert_as_the_engine(small(), spikes(8, 3), form(spikes(8, 3)))


def test_biases_that_the_host_writes_are_counted_from_the_device():
    values = replace(SPIKES, spiking=False)
    gained = behind(n.Scale, "gained", values, gain=np.float32(1))
    inputs = spikes(6, 4) * np.float32(0.7)
    second = dense("out", cells := lif("cells", gained), 4, gain=2, mean=0.3)
    network = converted(network_of(values, gained, cells, second, lif("last", second)), inputs)
    _, wanted = assert_as_the_engine(network, inputs, held(inputs), batch_size=3)
    assert wanted.port.values.any()


@pytest.mark.parametrize("size", [1, 240, 241, 1024, 1025, 1088, 2048, 5001])
def test_the_hash_on_the_device_is_that_of_the_library(size):
    data = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    parts = [each for each in np.split(data, [size // 3, size - 5]) if size > 5] or [data]
    found = DeviceHash(chosen_device())
    for part in parts:
        sums = found.summed(held(part).tensor, part is parts[-1])
        digest = found.mixed(sums.cpu().numpy(), part is parts[-1])
    assert digest == xxh3_128(data.tobytes()).hexdigest()


def test_images_with_labels_on_chips_with_mismatch(monkeypatch):
    network = converted(small(), spikes(8, 16), "rolls")
    network = replace(network, original=small())
    images = np.random.default_rng(0).integers(0, 256, (5, 12), np.uint8)
    data, ran, run = neurosar.Dataset(images, np.arange(5) % 4), [], backend.run_cuda
    monkeypatch.setattr(
        backend, "run_cuda", lambda *work, **how: ran.append(work[0]) or run(*work, **how)
    )
    options = {"seed": 2**63 + 1, "chips": 2, "chip": 1, "batch_size": 3}
    found, wanted = assert_as_the_engine(
        network, data, replace(data, images=held(images)), **options
    )
    assert [each.is_integer for each in ran] == [True, True, True, False]
    assert_array_equal(found.chip_predictions, wanted.chip_predictions)
    assert_array_equal(found.original_predictions, wanted.original_predictions)


@pytest.mark.parametrize("is_spiking", [True, False])
def test_events_and_samples_of_unequal_lengths(is_spiking, monkeypatch):
    inputs = spikes(9, 4) * (1 if is_spiking else 2)
    network = converted(small(replace(SPIKES, spiking=is_spiking)), inputs)
    assert_as_the_engine(network, [inputs[:steps, at] for at, steps in enumerate((9, 2, 5, 8))])
    feed = Feed.of([as_sparse(inputs)], len(inputs))
    monkeypatch.setattr("neurosar.simulator.simulation.make_feed", lambda *_, **__: feed)
    assert_as_the_engine(network, None, batch_size=3)


@pytest.mark.parametrize(("target", "operation"), [("float", "argmax"), ("loihi2", "mean")])
def test_the_hosts_nodes_whole_and_in_stretches(target, operation, monkeypatch):
    inputs = spikes(6, 3)
    network = converted(with_a_head(6, operation), inputs, target)
    assert_as_the_engine(network, inputs)
    monkeypatch.setattr(backend, "_room", lambda *_, **__: (4, 4))
    assert_as_the_engine(network, inputs)


@pytest.mark.parametrize("target", ["float", "loihi2"])
def test_a_users_neuron_model_is_calibrated_and_run_on_the_device(target, monkeypatch):
    torch.manual_seed(0)
    last = snn.Leaky(0.9, threshold=0.3, init_hidden=True)
    model = nn.Sequential(
        nn.Linear(12, 9), AdaptiveLeaky(0.9, 0.8, 0.2, 0.3), nn.Linear(9, 3), last
    )
    inputs, on_device, call = spikes(6, 8), set(), PlainLayer.__call__
    monkeypatch.setattr(
        PlainLayer, "__call__", lambda self, given: on_device.add(self) or call(self, given)
    )
    network = neurosar.convert(
        model, torch.tensor(inputs[0]), target, steps=6, data=inputs, backend="cuda"
    )
    assert bool(on_device) == (target != "float")
    assert_as_the_engine(network, inputs)
    assert not any(layer._on_host for layer in on_device)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranking(Neurons):
    threshold: np.ndarray
    bias: np.ndarray

    def step(self, state, arriving):
        v = state["v"] + arriving
        return Step(v >= np.sort(v, axis=1)[:, -2:-1], {"v": v / 2})


def test_a_step_that_needs_more_of_numpy_runs_on_the_host():
    first = dense("fc", SPIKES, 7)
    cells = behind(Ranking, "cells", first, threshold=np.float32(1), bias=np.float32(0))
    found, _ = assert_as_the_engine(network_of(SPIKES, first, cells), spikes(5, 3))
    assert found.output.any()


def test_a_batch_is_halved_until_it_fits_and_one_sample_that_does_not_is_refused(monkeypatch):
    network, queued, most = recurrent(1), Job.queued, 2

    def crowded(self, inputs, *given, **options):
        if inputs[0].signal.shape[1] > most:
            raise torch.OutOfMemoryError
        return queued(self, inputs, *given, **options)

    monkeypatch.setattr(Job, "queued", crowded)
    inputs = random_input(network, 3, 5)
    assert_as_the_engine(network, inputs, held(inputs))
    most = 0
    with pytest.raises(neurosar.NeurosarError, match="One sample of 3 steps does not fit"):
        neurosar.simulate(network, inputs, backend="cuda")


@pytest.mark.parametrize("integer", [True, False])
@pytest.mark.parametrize("is_stream", [True, False])
def test_a_kernel_that_differs_from_the_engine_is_an_error(integer, is_stream, monkeypatch):
    network, call = converted(small(), spikes(8, 8)) if integer else small(), PlainLayer.__call__

    def forgetful(self, given):
        fired = call(self, given)
        fired.output[:, -1, ..., 1] = 0
        return fired

    monkeypatch.setattr(PlainLayer, "__call__", forgetful)
    stream = neurosar.Stream(network, backend="cuda")
    for _ in range(2):
        with pytest.raises(neurosar.NeurosarError, match="cuda and the engine differ"):
            stream(spikes(8, 3)) if is_stream else neurosar.simulate(
                network, spikes(8, 5), backend="cuda"
            )


@pytest.mark.parametrize("integer", [True, False])
def test_the_kernels_that_give_the_results_are_the_ones_checked(integer, monkeypatch):
    network, call = converted(small(), spikes(8, 8)) if integer else small(), PlainLayer.__call__

    def wrong_without_traces(self, given):
        fired = call(self, given)
        fired.output[:, -1, ..., 1] *= given.keeps_traces
        return fired

    monkeypatch.setattr(PlainLayer, "__call__", wrong_without_traces)
    assert_as_the_engine(network, spikes(8, 5), record=["cells", "last"])
    with pytest.raises(neurosar.NeurosarError, match="cuda and the engine differ"):
        neurosar.simulate(network, spikes(8, 5), backend="cuda")


def test_a_float_neuron_that_rounding_tips_is_no_error():
    weight = np.full((1, 12), 0.1, np.float32)
    first = behind(n.Dense, "fc", SPIKES, shape=(1,), weight=weight)
    inputs, outputs = np.ones((4, 2, 12), np.float32), []
    for threshold in 1.2 + np.arange(-3, 4) * 2.0**-23:
        cells = replace(lif("cells", first), threshold=np.float32(threshold))
        run = neurosar.simulate(network_of(SPIKES, first, cells), inputs, backend="cuda")
        outputs.append(run.output[0].any())
    assert {*outputs} == {True, False}


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [(chain, 0.5, "takes spikes"), (graded, np.nan, "NaN"), (graded, 1e9, "integers hold only")],
)
def test_bad_input_on_the_device_gets_the_hosts_error(family, value, message):
    network = family(0)
    inputs = random_input(network, 2, 3).astype(np.float32)
    inputs[1, 2].flat[0] = value
    with pytest.raises(neurosar.NeurosarError, match=message):
        neurosar.simulate(network, held(inputs), backend="cuda", batch_size=2)


def test_what_is_missing_is_named(monkeypatch):
    import triton

    network, inputs = small(), spikes(8, 2)
    with pytest.raises(neurosar.UnsupportedError, match="lava keeps no state"):
        neurosar.Stream(network, backend="lava")
    with pytest.raises(neurosar.NeurosarError, match="Calibration runs on 'engine' or 'cuda'"):
        neurosar.convert("model.nir", backend="lava")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert not triton.knobs.runtime.interpret
    assert neurosar.simulate(network, inputs).backend == "engine"
    with pytest.raises(neurosar.NeurosarError, match="needs an NVIDIA GPU.*TRITON_INTERPRET=1"):
        neurosar.Stream(network, backend="cuda")
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(neurosar.NeurosarError, match=r"\.\[cuda\]"):
        neurosar.simulate(network, inputs, backend="cuda")
