"""A busy convolution is summed by shuffles, and a quiet one by tables. Both give the same bits."""

import numpy as np
import pytest
import torch
from integer_networks import Builder
from numpy.testing import assert_allclose, assert_array_equal
from plain_comparison import assert_equals_plain_simulation

import neurosar
from neurosar.engine.backend import plan_for
from neurosar.engine.shuffles import HAS_SHUFFLES
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.lif import LIF

# (channels in, channels out, kernel, stride)
LAYERS = [(32, 64, 3, 1), (37, 70, 3, 1), (20, 44, 5, 2), (200, 36, 3, 1)]


def convolution(build, weight, stride):
    source, kernel = build.add(n.Input, (weight.shape[1], 5, 7)), weight.shape[2]
    shape = len(weight), 4 // stride + 1, 6 // stride + 1
    window = {"stride": (stride,) * 2, "padding": (kernel // 2,) * 2, "dilation": (1, 1)}
    return build.add(n.Conv, shape, [source], weight=weight, groups=1, **window)


@pytest.mark.parametrize(("inputs", "outputs", "kernel", "stride"), LAYERS)
def test_busy_convolutions_are_exact(inputs, outputs, kernel, stride):
    build = Builder(inputs)
    conv = convolution(build, build.weights(outputs, inputs, kernel, kernel), stride)
    spikes = build.rng.random((5, 3, inputs, 5, 7)) < 0.7
    assert_equals_plain_simulation(build.network(build.lif(conv)), spikes.astype(np.float32))


@pytest.mark.parametrize(("inputs", "outputs", "kernel", "stride"), LAYERS[:2])
def test_a_samples_floats_do_not_depend_on_how_busy_its_batch_is(inputs, outputs, kernel, stride):
    build = Builder(0)
    weight = build.rng.normal(size=(outputs, inputs, kernel, kernel)).astype(np.float32)
    conv = convolution(build, weight, stride)
    lif = build.add(LIF, conv.shape, [conv], beta=np.array(0.5), threshold=np.array(1.0))
    network = Network(nodes=tuple(build.nodes), output=lif.name)
    assert (plan_for(network).populations[lif.name].lookups.shuffles.least_busy < 1) == HAS_SHUFFLES
    spikes, found = np.zeros((8, 16, inputs, 5, 7), np.float32), []
    spikes[:, 0] = build.rng.random(spikes[:, 0].shape) < 0.4
    for others in (0, 1):
        spikes[:, 1:] = others
        run = neurosar.simulate(network, spikes, record=lif.name, threads=1)
        found.append(run.traces[lif.name].u[:, 0])
    assert_array_equal(*found)
    wanted = torch.conv2d(torch.tensor(spikes[:, 0]), torch.tensor(weight), padding=kernel // 2)
    assert_allclose(found[0], wanted, atol=1e-4)
