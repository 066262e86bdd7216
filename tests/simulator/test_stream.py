"""However its input is cut, a stream gives the bits and the counts of the unbroken run."""

import copy
import os
from dataclasses import dataclass, replace

import numpy as np
import pytest
import snntorch as snn
import torch
from host_networks import behind, converted, dense, function, lif, network_of, relu
from integer_networks import random_input
from manual import run_python_of
from numpy.testing import assert_array_equal
from same_runs import KINDS, MOST_STEPS, as_sparse, assert_same_runs
from torch import nn

import neurosar
from neurosar.data import front
from neurosar.data.feed import Feed
from neurosar.engine import pieces, stepper
from neurosar.network import nodes as n
from neurosar.network.host_nodes import Noise, OverTime
from neurosar.network.neurons import Neurons, Step

SEEDS = range(int(os.environ.get("NEUROSAR_TEST_SEEDS", "2")))
SPIKES = n.Input(name="input", shape=(12,))
VALUES = replace(SPIKES, spiking=False)


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    """A few dozen steps then cross blocks, and go both step by step and all at once."""
    monkeypatch.setattr(stepper, "_BLOCK_STEPS", 12)


def cuts(steps, seed):
    sizes = np.random.default_rng(seed).choice([0, 1, 1, 1, 1, 2, 3, 5, 7, 8, 19], 2 * steps)
    return [end for end in sizes.cumsum() if end < steps]


def assert_streams(network, inputs, seed=0, **options):
    options["seed"] = seed
    whole = neurosar.simulate(network, inputs, batch_first=False, **options)
    stream, found = neurosar.Stream(network, **options), []
    for index, chunk in enumerate(np.split(inputs, cuts(len(inputs), seed))):
        found.append(stream(chunk))
        if index == 5:
            stream.run()  # it goes on behind that
    assert_array_equal(np.concatenate(found), whole.output)
    assert_array_equal(stream.values, whole.values)
    assert_same_runs(stream.run(), whole)
    return whole


def noise(steps, samples, node=SPIKES):
    values = np.random.default_rng(0).random((steps, samples, *node.shape), np.float32)
    return (values < 0.4).astype(np.float32) if node.spiking else values


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_random_networks(kind, seed):
    network = KINDS[kind](seed)
    inputs = random_input(network, MOST_STEPS - 20, [1, 10, 3][seed % 3], seed)
    assert_streams(network, inputs, seed, record=[network.populations[-1].name] * (seed % 2))


def with_a_host(kind):
    """A front with noise, a delay and a loop; a recurrent layer; and a head on its voltage."""
    drawn = Noise(name="noise", shape=(12,), distribution="normal", is_held=kind == "held")
    late = behind(n.Delay, "late", VALUES, steps=np.arange(12) % 4)
    kept = n.Delay(name="kept", shape=(12,), sources=("mixed",), steps=np.array(2))
    lines = "k mul c half", "s add a b", "t add s k", "y mul t gain"
    gains = {"gain": np.linspace(0.3, 0.9, 30)}
    mixed = function("mixed", [late, drawn, kept], *lines, schedules=gains, half=0.5)
    first = dense("first", mixed, 9)
    active = relu("active", first)
    inner = dense("inner", active, 20, gain=2)
    back = n.Delay(name="back", shape=(20,), sources=("cells",), steps=np.array(1))
    again = dense("again", back, 20)
    cells = lif("cells", inner, again)
    read = behind(n.Membrane, "read", cells) if kind == "held" else cells
    head = dense("head", read, 3)
    nodes = VALUES, drawn, late, kept, mixed, first, active, inner, back, again, cells
    return network_of(*nodes, *[read][: read is not cells], head)


@pytest.mark.parametrize("target", ["float", "loihi2"])
@pytest.mark.parametrize("kind", ["held", "fresh"])
def test_the_hosts_front_and_head(kind, target):
    network = converted(with_a_host(kind), noise(8, 16, VALUES), target)
    assert network.front
    assert assert_streams(network, noise(50, 3, VALUES), seed=4).layers["cells"].spikes.any()


def test_a_front_takes_long_events_in_stretches(monkeypatch):
    network = converted(with_a_host("fresh"), noise(8, 16, VALUES))
    counts = 3 * noise(40, 2)
    whole = neurosar.simulate(network, counts)
    feed = Feed.of([as_sparse(counts)], 40)
    monkeypatch.setattr("neurosar.simulator.simulation.make_feed", lambda *_, **__: feed)
    monkeypatch.setattr(front, "_SHARD_VALUES", 1)
    monkeypatch.setattr(front, "_VALUES_AT_ONCE", 1000)
    assert_same_runs(neurosar.simulate(network, None), whole)


@dataclass(frozen=True, eq=False, kw_only=True)
class Tiring(Neurons):
    threshold: np.ndarray
    bias: np.ndarray
    state = ("v", "tired")

    def step(self, state, arriving):
        if np.abs(arriving).max() > 1e6:
            raise ValueError("too much")
        v = state["v"] + arriving + self.bias
        fired = v > self.threshold + state["tired"]
        return Step(fired, {"v": np.where(fired, 0, v), "tired": state["tired"] / 2 + fired})


def tiring():
    weights = dense("fc", VALUES, 7)
    cells = behind(Tiring, "cells", weights, threshold=np.float32(1), bias=np.float32(0.2))
    return network_of(VALUES, weights, cells)


def test_neurons_with_a_step_of_their_own():
    assert assert_streams(tiring(), noise(40, 3, VALUES)).output.any()
    stream = neurosar.Stream(tiring())
    stream(noise(1, 1, VALUES))
    with pytest.raises(neurosar.NeurosarError, match="too much"):
        stream(1e9 * noise(1, 1, VALUES))
    with pytest.raises(neurosar.NeurosarError, match="in the middle of a chunk"):
        stream(noise(1, 1, VALUES))


def plain(target="loihi2", node=SPIKES):
    first = dense("fc", node, 30, gain=2)
    second = dense("out", cells := lif("cells", first), 4, gain=2, mean=0.3)
    network = network_of(node, first, cells, second, lif("last", second))
    return converted(network, noise(8, 16, node), target)


@pytest.mark.parametrize("node", [SPIKES, VALUES])
def test_counts_on_the_cores_and_at_the_port(node):
    whole = assert_streams(plain(node=node), noise(45, 2, node))
    assert whole.cores.synaptic_events.sum() > 0


def with_a_head(operation, start=0, stop=None):
    first = dense("fc", SPIKES, 5, gain=2)
    read = behind(n.Membrane, "read", cells := lif("cells", first))
    reduced = behind(OverTime, "reduced", read, operation=operation, start=start, stop=stop)
    return network_of(
        SPIKES, first, cells, read, reduced, dense("head", reduced, 3), readout="last"
    )


@pytest.mark.parametrize(
    "window",
    [
        ("sum",),
        ("mean", 2),
        ("max", 1, 20),
        ("argmax", 3),
        ("argmin",),
        ("last", 0, 9),
        ("mean", -4),
        ("min", -5, -1),
    ],
)
def test_a_head_over_time_gives_its_result_so_far(window, monkeypatch):
    network, inputs = with_a_head(*window), noise(37, 2)
    stream = neurosar.Stream(network)
    found = np.concatenate([stream(chunk) for chunk in np.split(inputs, cuts(37, 1))])
    for steps in (4, 17, 37):
        whole = neurosar.simulate(network, inputs[:steps])
        assert_array_equal(found[steps - 1], whole.output[-1])
    assert_same_runs(stream.run(), whole)
    assert_array_equal(stream.predictions, whole.predictions)
    monkeypatch.setattr(pieces, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 0)
    assert_same_runs(neurosar.simulate(network, inputs), whole)


class AllSteps(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.fc, self.cells = nn.Linear(12, 5), snn.Leaky(0.9, 0.3)
        self.first, self.head = first, nn.Linear(5 * (9 - first), 3)

    def forward(self, x):
        mem, found = self.cells.reset_mem(), []
        for now in x:
            spikes, mem = self.cells(self.fc(now), mem)
            found.append(spikes)
        return self.head(torch.cat(found[self.first :], 1))


@pytest.mark.parametrize("first", [0, 3])
def test_a_head_on_steps_side_by_side(first):
    torch.manual_seed(0)
    model, inputs = AllSteps(first), torch.tensor(noise(9, 4))
    stream = neurosar.Stream(network := neurosar.convert(model, inputs, target="float"))
    stream(inputs[:7])
    assert any("7 of the 9 steps" in note for note in stream.run().notes)
    stream.step(inputs[7])
    np.testing.assert_allclose(stream.step(inputs[8]), model(inputs).detach(), atol=1e-6)
    assert_same_runs(stream.run(), neurosar.simulate(network, inputs))
    with pytest.raises(neurosar.NeurosarError, match="holds for 9 only"):
        stream.step(inputs[0])


def test_what_needs_later_steps_is_refused_by_name():
    with pytest.raises(neurosar.UnsupportedError, match="'reduced' takes a window"):
        neurosar.Stream(with_a_head("sum", 0, -2))
    network = with_a_head("mean")
    centred = function("centred", [network["read"], network["reduced"]], "y sub a b")
    with pytest.raises(neurosar.UnsupportedError, match="'reduced' reduces all steps"):
        neurosar.Stream(network_of(*network.nodes[:-1], centred))


def test_a_network_for_so_many_steps_runs_that_far():
    stream = neurosar.Stream(replace(plain("float"), fixed_steps=True))
    stream(noise(7, 1))
    with pytest.raises(neurosar.NeurosarError, match="holds for 8 only"):
        stream(noise(2, 1))
    assert stream(noise(1, 1)).shape == (1, 1, 4)


def test_shown_images_keep_the_encoders_place():
    network, images = plain(), (255 * noise(1, 3, VALUES)[0]).astype(np.uint8)
    whole = neurosar.simulate(network, neurosar.Dataset(images=images), steps=30, seed=5)
    stream = neurosar.Stream(network, seed=5)
    found = [stream.show(images, steps) for steps in (1, 3, None, 18)]
    assert_array_equal(np.concatenate(found), whole.output)
    assert_same_runs(stream.run(), whole)


@pytest.mark.parametrize("node", [SPIKES, VALUES])
@pytest.mark.parametrize("steps", [2, 20])
def test_a_bad_chunk_changes_nothing(node, steps):
    network, inputs = plain(node=node), noise(30, 2, node)
    stream, good = neurosar.Stream(network), inputs[:steps]
    stream(inputs[:3])
    ending = [np.concatenate([good[:-1], np.full_like(good[:1], x)]) for x in (np.nan, 1e9)]
    bad = {
        "takes spikes|NaN": ending[0],
        "takes spikes|hold only": ending[1],
        "stream.step": good[0],
        r"takes \[steps, batch, 12\]": good[..., :5],
        "state of 2 sample": good[:, :1],
        "no array of numbers": "words",
        "takes 1 input": (good, good),
    }
    for message, chunk in bad.items():
        with pytest.raises(neurosar.NeurosarError, match=message):
            stream(chunk)
    stream(inputs[3:])
    assert_same_runs(stream.run(), neurosar.simulate(network, inputs))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(12, 16), nn.Linear(3, 16)
        self.cells, self.head = snn.Synaptic(0.5, 0.9), nn.Linear(16, 2)

    def forward(self, left, right):
        syn, mem = self.cells.reset_mem()
        found = []
        for a, b in zip(left, right, strict=True):
            spikes, syn, mem = self.cells(self.left(a) + self.right(b), syn, mem)
            found.append(self.head(spikes))
        return torch.stack(found)


def test_single_steps_of_several_tensors_equal_snntorch():
    torch.manual_seed(0)
    model, left, right = Decoder(), torch.tensor(noise(25, 2)), torch.rand(25, 2, 3)
    network = neurosar.convert(model, (left, right), target="float", readout="regression")
    stream, wanted = neurosar.Stream(network), model(left, right).detach().numpy()
    for _ in range(2):
        found = [stream.step(pair) for pair in zip(left, right, strict=True)]
        np.testing.assert_allclose(found, wanted, atol=1e-5)
        assert_array_equal(stream.predictions, found[-1])
        assert neurosar.report(stream.run(labels=wanted)).metrics["r2"] == pytest.approx(1)
        stream.reset()
    with pytest.raises(neurosar.NeurosarError, match="no step yet"):
        stream.run()


def recording(seed, count=400):
    rng = np.random.default_rng(seed)
    events = np.zeros(count, [(name, np.int64) for name in "xytp"])
    events["x"], events["y"], events["p"] = rng.integers(0, [[3], [2], [2]], (3, count))
    events["t"] = 5000 + np.sort(rng.integers(0, 40_000, count))
    events["t"][[0, -1]] = 5000, 44_999
    return events


@pytest.mark.parametrize("spiking", [True, False])
@pytest.mark.parametrize("samples", [1, 2])
def test_a_bin_of_events_may_straddle_two_chunks(spiking, samples):
    network = plain(node=n.Input(name="input", shape=(2, 2, 3), spiking=spiking))
    if not spiking:
        network = converted(network.original, 9 * noise(8, 16, network.inputs[0]))
    recordings = [recording(seed) for seed in range(samples)]
    whole = neurosar.simulate(network, recordings, step_time=1e-3)
    stream, found = neurosar.Stream(network, step_time=1e-3), []
    for chunks in zip(*(np.split(x, [0, 3, 50, 51, 51, 70, 330]) for x in recordings), strict=True):
        found.append(stream(list(chunks) if samples > 1 else chunks[0]))
    with pytest.raises(neurosar.NeurosarError, match="order of time"):
        stream([each[:5] for each in recordings])
    assert any("still wait" in note for note in stream.run().notes)
    assert_array_equal(np.concatenate([*found, stream.finish()]), whole.output)
    assert whole.output.any()
    assert_same_runs(stream.run(), whole)
    assert stream.run().step_time == 1e-3
    assert len(stream([each[:0] for each in recordings], until=48_500)) == 3


def test_sparse_tensors_and_a_reset_with_the_same_batch():
    network, inputs = plain(), noise(30, 2)
    stream, whole = neurosar.Stream(network), neurosar.simulate(network, inputs)
    for _ in range(2):
        for chunk in torch.tensor(inputs).split([1, 2, 24, 3]):
            stream(chunk.to_sparse())
        assert_same_runs(stream.run(), whole)
        stream(inputs[:2])
        stream.reset()
    with pytest.raises(neurosar.NeurosarError, match="cannot be copied"):
        copy.deepcopy(stream)


def test_a_drawn_chip():
    first = dense("fc", SPIKES, 20, gain=2, mean=0.3)
    network = converted(network_of(SPIKES, first, lif("cells", first)), noise(8, 16), "rolls")
    whole = assert_streams(network, noise(40, 2), chip=3, seed=1)
    assert (whole.output != neurosar.simulate(network, noise(40, 2)).output).any()


def test_the_manuals_example_runs():
    names = run_python_of("docs/streams.md")
    assert (names["first"].shape, names["action"].shape) == ((200, 1, 2), (1, 2))
    assert names["stream"].steps == 500
