import numpy as np
import pytest
import torch
from program_networks import ProgramBuilder
from stepwise_backend import assert_equals_stepwise

from neurosar.engine import weighed
from neurosar.engine.events import Entries
from neurosar.engine.graded import GradedSynapses
from neurosar.network import nodes as n


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("integer", [False, True])
def test_each_method_sums_as_torch_does(integer, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    groups, shift = int(rng.choice([1, 1, 2, 3])), int(rng.integers(4)) * integer
    size, stride, dilation = (tuple(rng.integers(1, most, 2).tolist()) for most in (5, 4, 3))
    padding = tuple(rng.integers(0, 4, 2).tolist())
    outputs, inputs = rng.choice([1, 3, 5, 9, 16, 20, 35]) * groups, rng.integers(1, 6)
    weight = rng.integers(-254, 255, (outputs, inputs, *size))
    values = rng.integers(-30_000, 30_000, (3, inputs * groups, *rng.integers(7, 12, 2)))
    values *= rng.random(values.shape) < 0.7
    tensors = (torch.tensor(each).double() for each in (values, weight))
    wanted = torch.conv2d(*tensors, None, stride, padding, dilation, groups).numpy() // (1 << shift)
    node = n.Conv(
        name="conv",
        shape=wanted.shape[1:],
        sources=("input",),
        weight=weight.astype(np.int16 if integer else np.float32),
        shift=shift,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )
    synapses = GradedSynapses(node, values.shape[1:])
    values = values.astype(synapses.dtype)
    wanted, neurons = wanted.astype(synapses.dtype), synapses.layout.to_neurons
    for is_busy in (False, True):
        monkeypatch.setattr(synapses, "_is_busy", lambda _, is_busy=is_busy: is_busy)
        synapses.weigh(values, sums := synapses.room(3))
        assert np.array_equal(neurons(sums), wanted)
    flat = values.reshape(3, -1)
    rows, places = map(np.ascontiguousarray, np.nonzero(flat))
    synapses.scatter(
        Entries(rows, places, flat[rows, places]), np.array([2, 0]), sums := synapses.room(2)
    )
    assert np.array_equal(neurons(sums), wanted[[2, 0]])


@pytest.mark.parametrize("is_still", [False, True])
@pytest.mark.parametrize("steps", [2, 11])
@pytest.mark.parametrize("integer", [False, True])
def test_sums_may_come_one_tile_at_a_time(integer, steps, is_still, monkeypatch):
    monkeypatch.setattr(weighed, "_PIECE_BYTES", 1)
    build = ProgramBuilder(steps, integer)
    signal = build.lif(build.conv(build.add(n.Input, (3, 9, 10), spiking=False)))
    signal = build.delay(signal) if steps == 2 else signal
    network = build.finished(build.lif(build.dense(signal)))
    values = build.rng.integers(-9, 9, (1 if is_still else steps, 11, 3, 9, 10))
    run = assert_equals_stepwise(network, np.resize(values, (steps, 11, 3, 9, 10)).astype("f4"))
    assert run.synaptic_ops.all()
