"""Sigma-delta neurons, and graded spikes between the layers of a chip."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import neurosar
from neurosar.compiler.compiling import compile_network
from neurosar.compiler.remapping import MappingPlan
from neurosar.data.feed import Feed
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.lif import LIF
from neurosar.network.neurons import Neurons, Step
from neurosar.network.sigma_delta import IntegerSigmaDelta, SigmaDelta
from neurosar.passes.fold import fold
from neurosar.targets import load_target

STEPS, SAMPLES = 40, 6


@pytest.mark.in_lava
@pytest.mark.parametrize("cumulative", [False, True])
@pytest.mark.parametrize(
    ("process", "activation"),
    [("Sigma", "unit"), ("Delta", "unit"), ("SigmaDelta", "unit"), ("SigmaDelta", "relu")],
)
def test_the_integers_are_those_of_lavas_processes(process, activation, cumulative):
    from types import SimpleNamespace

    models = pytest.importorskip("lava.proc.sdn.models")
    rng = np.random.default_rng(0)
    settings = {"vth": 3, "spike_exp": 2, "state_exp": 4}
    theirs = {"cum_error": cumulative, **settings} if process != "Sigma" else {}
    if process == "SigmaDelta":
        settings["bias"] = theirs["bias"] = rng.integers(-5, 5, 50)
        theirs["act_mode"] = models.ActivationMode[activation.upper()]
    stock = getattr(models, process)(shape=(50,), **theirs)
    model = object.__new__(getattr(models, f"Py{process}ModelFixed"))
    model.act_mode, sent = theirs.get("act_mode"), []
    for variable in stock.vars:
        setattr(model, variable.name, np.full(variable.shape, variable.init, np.int32))
    model.s_out = SimpleNamespace(send=sent.append)
    mine = {} if process == "Sigma" else {"activation": activation, "cumulative_error": cumulative}
    node = IntegerSigmaDelta.like_lava(process, name="a", shape=(50,), **settings, **mine)
    state, size = node.at_rest(1), 6 if process == "Delta" else 250
    for arriving in rng.integers(-size, size, (60, 1, 50), np.int32):
        model.a_in = SimpleNamespace(recv=arriving[0].copy)
        model.run_spk()
        output, state, *_ = node.step(state, arriving)
        np.testing.assert_array_equal(output[0], sent[-1])
    assert np.count_nonzero(sent) > 300


def test_a_change_waits_until_it_reaches_the_threshold():
    node = SigmaDelta(name="a", shape=(1,), threshold=np.float32(2), offset=np.float32(-1))
    state, sent = node.at_rest(1), []
    for arriving in (2, 1, 1, -9, 5, 4):  # the activations are 1, 2, 3, 0, 0 and 3
        output, state, *_ = node.step(state, np.full((1, 1), arriving, np.float32))
        sent.append(output.item())
    assert sent == [0, 2, 0, -2, 0, 3]


def branches(last=SigmaDelta, **settings):
    """Two layers of very different ranges, joined, delayed and read by a third."""
    rng = np.random.default_rng(1)

    def dense(name, source, *shape, size=1.0):
        weight = rng.normal(0, size, shape).astype(np.float32)
        return n.Dense(name=name, shape=shape[:1], sources=(source,), weight=weight)

    nodes = [
        n.Input(name="input", shape=(12,), spiking=False),
        dense("wa", "input", 8, 12),
        SigmaDelta(name="a", shape=(8,), sources=("wa",), offset=np.float32(0.3)),
        dense("wb", "a", 8, 8, size=2),
        SigmaDelta(name="b", shape=(8,), sources=("wb",), ceiling=np.float32(20)),
        n.Delay(name="late", shape=(8,), sources=("a",), steps=np.array(2)),
        n.Route(name="both", shape=(16,), sources=("late", "b"), index=np.arange(16)[::-1]),
        dense("wc", "both", 5, 16),
        last(name="c", shape=(5,), sources=("wc",), **settings),
    ]
    return Network(nodes=tuple(nodes), output="c", steps=STEPS)


def changes():
    frames = np.random.default_rng(2).integers(0, 256, (STEPS, SAMPLES, 12)) / 255
    return np.diff(frames, axis=0, prepend=0).astype(np.float32)


def compiled(network, target="loihi2"):
    hardware, feed = load_target(target), Feed.of([changes()], STEPS, origin="the data")
    plan = MappingPlan.of("auto", hardware)
    return compile_network(network, fold(network), hardware, feed, True, None, None, [], plan)


def test_graded_layers_keep_their_values_on_a_chip_and_are_counted(tmp_path):
    exact = branches(activation="unit")
    compiled(exact).save(tmp_path / "net.h5")
    chip = neurosar.load(tmp_path / "net.h5")
    wanted = neurosar.simulate(exact, changes()).output.cumsum(0)
    run = neurosar.simulate(chip, changes(), record=["a", "b", "c"])
    assert np.abs(run.output.cumsum(0) - wanted).max() < 0.02 * np.abs(wanted).max()
    a, b, c = (np.count_nonzero(run.traces[name].signal, axis=2) for name in "abc")
    assert 0 < a.sum() < STEPS * SAMPLES * 8
    np.testing.assert_array_equal(run.layers["a"].spikes, a)
    b[2:] += a[:-2]
    np.testing.assert_array_equal(run.layers["c"].synaptic_ops, 5 * b)
    np.testing.assert_array_equal(run.port.values[1], c)
    assert not any(layer.overflows.any() for layer in run.layers.values())
    assert "loihi2" in str(neurosar.report(run))


def test_rounding_does_not_add_up_over_time():
    chip, there = compiled(branches(activation="unit")), changes()[:, :1]
    there_and_back = np.tile(np.concatenate([there, -there[::-1]]), (8, 1, 1))
    run = neurosar.simulate(chip, there_and_back, record=["c"])
    rounds = run.traces["c"].signal.cumsum(0)[2 * STEPS :].reshape(7, -1)
    assert rounds.any()
    assert (rounds == rounds[0]).all()


def test_spiking_neurons_read_graded_ones():
    exact = branches(LIF, beta=np.float32(0.5), threshold=np.float32(10))
    wanted, found = (neurosar.simulate(net, changes()).output for net in (exact, compiled(exact)))
    assert 0.05 < wanted.mean() < 0.9
    assert (wanted == found).mean() > 0.98


@dataclass(frozen=True, eq=False, kw_only=True)
class RectifiedSum(Neurons):
    """A user's own graded model, in floats and, with a `factor` in 4096ths, in integers."""

    threshold: np.ndarray
    bias: np.ndarray

    is_graded = True

    def step(self, state, arriving):
        return Step(np.maximum(arriving + self.bias, 0), {"v": arriving})

    def quantised(self, scale, lost, hardware, gain):
        whole = {"factor": 4096 * gain / scale, "bias": self.bias * scale + lost, "threshold": 0}
        whole = {key: np.asarray(np.rint(each), np.int32) for key, each in whole.items()}
        return WholeRectified(**vars(self) | whole), self


@dataclass(frozen=True, eq=False, kw_only=True)
class WholeRectified(RectifiedSum):
    factor: np.ndarray

    is_integer = True

    def step(self, state, arriving):
        output, state, *_ = super().step(state, arriving)
        return Step(output * self.factor >> 12, state)


def test_a_users_own_graded_model_sends_on_a_chip():
    exact = branches(activation="unit")
    own = RectifiedSum(name="b", shape=(8,), sources=("wb",), threshold=n.zero(), bias=n.zero())
    exact = exact.with_nodes((exact.by_name | {"b": own}).values())
    wanted, found = (neurosar.simulate(net, changes()).output for net in (exact, compiled(exact)))
    assert np.abs(found - wanted).max() < 0.03 * np.abs(wanted).max()


def test_a_message_too_wide_for_a_spike_is_an_overflow():
    chip = compiled(branches())
    loud = chip["a"].changed(factor=chip["a"].factor * 1024)
    chip = replace(chip, nodes=tuple(loud if node.name == "a" else node for node in chip.nodes))
    with pytest.warns(neurosar.NeurosarWarning, match="updates of .a."):
        run = neurosar.simulate(chip, changes(), record=["a"])
    too_wide = (np.abs(run.traces["a"].signal) >= 1 << 15).sum((0, 2))
    assert too_wide.any()
    np.testing.assert_array_equal(run.layers["a"].overflows, too_wide)


def test_a_chip_without_graded_spikes_refuses_them():
    problem = SigmaDelta(name="a", shape=(1,)).refusal(load_target("loihi1"), False)
    assert "chip with graded spikes" in problem
