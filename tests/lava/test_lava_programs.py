"""Neurons that follow a program or a user's own step, on Lava against the engine."""

import numpy as np
import pytest
from adaptive_neurons import IntegerAdaptive
from chips import on, tiny_chip
from integer_networks import Builder, random_input
from lava_networks import (
    adapting,
    assert_equals_engine,
    changed,
    late,
    lively,
    run_python,
    scheduled,
)
from written_neurons import PROGRAMS, converted, network_of, spikes

from neurosar import NeurosarError, simulate
from neurosar.lava.stock import custom_needs
from neurosar.network import nodes as n


def users_own(build, source):
    settings = {"threshold": 200, "bias": 0, "beta": 2000, "rho": 1, "jump": 90, "scale": 1.0}
    arrays = {name: np.array(value) for name, value in settings.items()}
    return build.add(IntegerAdaptive, source.shape, [source], **arrays)


def side_by_side(build):
    """Each kind of neuron at several depths, with recurrence, delays and stock neurons between."""
    image = build.add(n.Input, (2, 3, 5))
    maps = adapting(build, build.conv(image, 3, same=True))
    timed = scheduled(build, build.dense(late(build, maps, 2), 7), build.dense(image, 7))
    deep = adapting(build, build.dense(lively(build, build.dense(timed, 9)), 7))
    changed(build, timed, sources=(*timed.sources, build.dense(late(build, deep, 1), 7).name))
    own = users_own(build, late(build, build.dense(deep, 7), 1))
    voltage = build.add(n.Membrane, deep.shape, [deep])
    return build.network(build.add(n.Combine, own.shape, [own, voltage], operation="add"))


def test_each_model_without_a_stock_process_is_named():
    needs = custom_needs(side_by_side(Builder(0)))
    assert needs[0].startswith("Lava has no process for IntegerProgrammed neurons (integerprog")
    assert needs[1].startswith("Lava has no process for IntegerAdaptive neurons (integeradaptive")


@pytest.mark.lava
def test_programs_and_a_users_model_on_cores():
    network = on(tiny_chip(), side_by_side(Builder(0)))
    run = assert_equals_engine(network, random_input(network, 9, 5))
    assert all(0 < run.traces[node.name].spikes.mean() < 1 for node in network.populations)


@pytest.mark.lava
def test_a_model_from_a_script():
    run_python(
        "import dataclasses, numpy as np\n"
        "from integer_networks import Builder\n"
        "from lava_networks import assert_equals_engine, n\n"
        "from neurosar.network.neurons import Neurons, Step\n"
        "@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)\n"
        "class Rising(Neurons):\n"
        "    threshold: np.ndarray\n"
        "    bias: np.ndarray\n"
        "    is_integer = True\n"
        "    def step(self, state, arriving):\n"
        "        return Step(arriving > state['v'], {'v': np.maximum(arriving, state['v'])})\n"
        "build = Builder(0)\n"
        "dense = build.dense(build.add(n.Input, (9,)), 8)\n"
        "last = build.add(Rising, (8,), [dense], threshold=n.zero(), bias=n.zero())\n"
        "assert assert_equals_engine(build.network(last)).output.any()"
    )


@pytest.mark.lava
def test_a_program_that_conversion_quantised():
    network = converted(network_of(PROGRAMS["izhikevich"], layers=2), spikes())
    assert assert_equals_engine(network, spikes(samples=2)).output.any()


@pytest.mark.lava
def test_a_model_that_fails_is_named_with_its_error():
    def step(self, state, arriving):
        raise KeyError("no such gate")

    build = Builder(0)
    own = users_own(build, build.dense(build.add(n.Input, (3,)), 2))
    network = build.network(own)
    object.__setattr__(own, "__class__", type("Faulty", (IntegerAdaptive,), {"step": step}))
    with pytest.raises(NeurosarError, match="model Faulty fails in step: KeyError: 'no such gate'"):
        simulate(network, random_input(network, 2, 2), backend="lava")
