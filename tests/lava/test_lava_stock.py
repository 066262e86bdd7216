"""What can be said about Lava without it."""

from dataclasses import replace

import numpy as np
import pytest
from integer_networks import Builder, chain, graded, random_input, residual, siamese
from lava_networks import changed, late, lively, run_python
from places import ROOT

import neurosar
from neurosar.lava import weights
from neurosar.lava.rules import PROCESSES, RULES
from neurosar.lava.stock import broken_rules, custom_needs, lower, verdict
from neurosar.network import nodes as n
from neurosar.network.lif import LIF


@pytest.mark.parametrize("family", [chain, siamese, residual, graded])
def test_stock_processes_are_enough(family):
    assert [custom_needs(family(seed)) for seed in range(5)] == [[]] * 5


@pytest.mark.parametrize(
    ("settings", "lack"),
    [
        ({"reset": "subtract"}, "has no subtractive reset"),
        ({"reset": "none"}, "cannot leave out its reset"),
        ({"reset_delay": True}, "cannot put off its reset to the next step"),
        ({"threshold": [1, 2, 3]}, "has one threshold for all its neurons"),
        ({"alpha": np.arange(3)}, "has the same decays for all its neurons"),
        ({"current_bias": np.array(1)}, "has no bias on its current"),
    ],
)
def test_each_reason_is_given_once_with_its_layers(settings, lack):
    build = Builder(0)
    last = build.add(n.Input, (3,))
    for _ in range(5):
        last = lively(build, build.dense(last, 3), **settings)
    network = build.network(last)
    reasons = [f"Lava's LIF {lack} (integerlif2, integerlif4, integerlif6 and 2 more)."]
    assert PROCESSES.broken_by(lower(network)) == reasons
    # Stock parts give the same bits, if they need no padding and not too many processes.
    is_built = settings.keys() & {"current_bias", "reset_delay"} or "leave out" in lack
    assert custom_needs(network) == ([] if is_built else reasons)


@pytest.mark.parametrize(
    ("steps", "settings", "shift", "breach"),
    [
        (25, {}, 0, "A reset every 25 steps is not one at a power of two"),
        (8, {"beta": np.array(0)}, 0, "needs dv = 4096"),
        (8, {"alpha": np.array(4096)}, 0, "needs du = -1"),
        (8, {"bias": np.array(4096)}, 0, "A bias needs more than 13 bits"),
        (8, {}, 9, "A weight exponent of -9 is outside -8 to 7"),
    ],
)
def test_stock_processes_are_not_all_that_the_chip_asks(steps, settings, shift, breach):
    def network_of(steps, settings, shift):
        build = Builder(0)
        values = build.add(n.Input, (3,), spiking=False, limit=255)
        dense = changed(build, build.dense(values), shift=shift)
        return replace(build.network(lively(build, dense, **settings)), steps=steps)

    assert verdict(network_of(8, {}, 8))[0].startswith("Runs on Lava's stock processes only")
    network = network_of(steps, settings, shift)
    (broken,), said = broken_rules(network), " ".join(verdict(network))
    assert breach in broken
    assert custom_needs(network) == []
    assert "stock processes only" not in said
    assert "stock=True" in said


def test_the_manual_lists_each_rule_with_its_source():
    page = (ROOT / "docs" / "stock.md").read_text()
    assert all(f"| {rule.text} | {rule.source} |" in page for rule in RULES)


def test_delays_need_clearing_between_samples():
    build = Builder(0)
    network = build.network(lively(build, build.dense(late(build, build.add(n.Input, (3,)), 1))))
    assert custom_needs(network) == [
        "Lava's synapses carry delayed or recurrent spikes into the next sample (integerlif3)."
    ]


def test_a_convolution_too_large_to_write_out(monkeypatch):
    monkeypatch.setattr(weights, "MAX_UNROLLED", 10)
    (need,) = custom_needs(residual(0))
    assert need.startswith("Lava's Conv takes no delay, scaling or rearranged input")


def test_a_shift_of_a_sum_over_two_layers_is_not_stock():
    build = Builder(0)
    spikes = build.add(n.Input, (3,))
    joined = build.joined(spikes, lively(build, build.dense(spikes)))
    network = build.network(lively(build, changed(build, build.dense(joined), shift=2)))
    assert "Lava shifts the sum of each layer and delay apart (dense4)." in custom_needs(network)


def test_a_float_network_is_refused():
    build = Builder(0)
    dense = build.add(n.Dense, (2,), [build.add(n.Input, (2,))], weight=np.eye(2))
    neurons = build.add(LIF, (2,), [dense], beta=np.array(0.5), threshold=np.array(1.0))
    network = replace(build.network(neurons), hardware=None)
    with pytest.raises(neurosar.UnsupportedError, match="in floats. Convert it with") as error:
        neurosar.simulate(network, random_input(network, 2, 2), backend="lava")
    assert custom_needs(network) == [str(error.value)]


def test_importing_the_package_loads_neither_lava_nor_torch_nor_the_engine():
    run_python(
        "import sys, neurosar.lava.backend, neurosar.lava.netx_file\n"
        "assert not {'lava', 'torch', 'neurosar.engine'} & sys.modules.keys()"
    )
