"""The padding of a stock network keeps samples apart, or else the run says that it cannot."""

import numpy as np
import pytest
from integer_networks import Builder
from lava_networks import lively
from numpy.testing import assert_array_equal

import neurosar
from neurosar.compiler.stock_step import as_stock
from neurosar.network import nodes as n

SAFE = 3 << 20


def without_leak(weight, bias):
    build = Builder(0)
    given = build.add(n.Input, (1,), spiking=False, limit=255)
    dense = build.add(n.Dense, (2,), [given], weight=np.array(weight, np.int16).reshape(2, 1))
    settings = {"alpha": np.array(0), "beta": np.array(4095), "bias": np.array(bias)}
    last = lively(build, dense, threshold=2000, reset="subtract", reset_delay=True, **settings)
    return as_stock(build.network(last), True), last.name


@pytest.mark.lava
def test_a_bias_does_not_outlast_a_long_padding():
    network, _ = without_leak([2, 2], [1900, -700])
    x = np.ones((64, 2, 1))
    expected = neurosar.simulate(network, x)
    assert (expected.interval, expected.findings) == (128, ())
    assert expected.output.any()
    assert_array_equal(neurosar.simulate(network, x, backend="lava").output, expected.output)


def test_the_engine_counts_currents_that_the_padding_cannot_silence():
    network, name = without_leak([100, -100], [0, 0])
    x = np.ones((7, 2, 1)) * [[30], [150]]
    run = neurosar.simulate(network, x, record=name)
    sizes = np.abs(run.traces[name].v)
    assert sizes.max() < n.STATE_LIMIT  # nothing wraps
    assert_array_equal(run.layers[name].overflows, (sizes > SAFE).sum((0, 2)))
    assert_array_equal(run.layers[name].overflows > 0, [False, True])
    assert "next sample" in str(run.findings[0])


@pytest.mark.lava
def test_lava_stops_if_spikes_would_reach_the_next_sample():
    network, name = without_leak([100, 0], [0, 0])
    with pytest.raises(neurosar.NeurosarError, match=f"'{name}' is so large that the padding"):
        neurosar.simulate(network, np.full((7, 2, 1), 150), backend="lava")
