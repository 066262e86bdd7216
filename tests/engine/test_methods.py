import numpy as np
import pytest
from integer_networks import Builder
from plain_comparison import assert_equals_plain_simulation

from neurosar.engine import methods
from neurosar.engine.backend import plan_for
from neurosar.engine.shuffles import HAS_SHUFFLES
from neurosar.network import nodes as n


def spikes(rng, steps, shape):
    """Three samples: a quiet one, one on the edge at which lists turn over, and a busy one."""
    rates = np.reshape([0.05, 0.5, 0.95], (3, *[1] * len(shape)))
    return rng.random((steps, 3, *shape)) < rates


@pytest.mark.parametrize("seed", range(16))
def test_lists_are_exact(seed, monkeypatch):
    monkeypatch.setattr(methods, "_with_tables", lambda *x: methods._with_lists(*x[:2]))
    monkeypatch.setattr(methods, "_with_taps", lambda *_: None)
    monkeypatch.setattr(methods, "_with_shuffles", lambda *_: None)
    if seed % 2:  # so that windows are cut into runs
        monkeypatch.setattr(methods, "_CACHED_BYTES", 4096)
        monkeypatch.setattr(methods, "_RUN_BYTES", 4096)
    build = Builder(seed, stock=False)
    given = build.add(n.Input, (build.pick(1, 6, 37), 5, 9))
    first = build.conv(given, build.pick(5, 24, 70, 130, 200, 270), same=seed % 4 == 0)
    both = (
        [first, build.conv(build.delay(given), first.shape[0], True)] if seed % 4 == 0 else [first]
    )
    network = build.network(build.lif(build.dense(build.joined(build.lif(*both), flat=True))))
    assert_equals_plain_simulation(network, spikes(build.rng, 5, given.shape))
    assert all(len(each.lookups.lists.runs) for each in plan_for(network).populations.values())


@pytest.mark.parametrize(
    ("channels", "size", "stride", "dilation"), [(70, 3, 1, 1), (20, 2, 2, 1), (33, 3, 2, 2)]
)
def test_depthwise_layers_are_exact(channels, size, stride, dilation):
    build = Builder(channels, stock=False)
    given = build.add(n.Input, (channels, 7, 10))
    sides = [(side + 1 - (size - 1) * dilation) // stride + 1 for side in given.shape[1:]]
    geometry = {"stride": (stride,) * 2, "dilation": (dilation,) * 2, "padding": (1, 1)}
    weight = build.weights(channels, 1, size, size) + channels % 2
    conv = build.add(
        n.Conv, (channels, *sides), [given], weight=weight, groups=channels, **geometry
    )
    network = build.network(build.lif(conv))
    assert_equals_plain_simulation(network, spikes(build.rng, 5, given.shape))
    assert plan_for(network).populations[network.output].lookups.taps == size * size


def test_a_layer_changes_its_method_with_its_input_and_stays_exact():
    build = Builder(0)
    given = build.add(n.Input, (40, 9, 9))
    weight = build.weights(128, 40, 3, 3)
    network = build.network(build.lif(build.add(n.Conv, (128, 7, 7), [given], weight=weight)))
    for rate in (0.02, 0.5):
        assert_equals_plain_simulation(network, build.rng.random((8, 1, 40, 9, 9)) < rate)
    assert plan_for(network).populations[network.output]._variants


@pytest.mark.parametrize(
    ("inputs", "outputs", "steps"), [(1300, 10, 8), (333, 150, 13), (40, 3, 5)]
)
def test_dense_layers_are_exact_in_batches_that_shuffles_take(inputs, outputs, steps):
    build = Builder(inputs, stock=False)
    given = build.add(n.Input, (inputs,))
    sources = [given, build.delay(given)] if steps == 5 else [given]
    network = build.network(build.lif(*(build.dense(each, outputs) for each in sources)))
    assert_equals_plain_simulation(network, build.rng.random((steps, 75, inputs)) < 0.5)
    layer = plan_for(network).populations[network.output]
    variants = [each.lookups for each in layer._variants.values()]
    assert any(each.shuffles.tables.size for each in variants) == HAS_SHUFFLES
