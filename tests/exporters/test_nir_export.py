import re
from dataclasses import replace

import nir
import numpy as np
import pytest
import snntorch as snn
import torch
from integer_networks import FAMILIES, Builder, random_input
from torch import nn

import neurosar
from neurosar import UnsupportedError
from neurosar.exporters.nir_file import write_nir
from neurosar.importers.nir_graph import read_nir
from neurosar.network import nodes as n
from neurosar.network.lif import LIF, IntegerLIF
from neurosar.network.walks import in_order
from neurosar.passes.fold import fold

DT = 1e-4


class FloatBuilder(Builder):
    """Numbers with few bits, so that the order of a sum cannot move a spike."""

    def weights(self, *shape):
        return (self.rng.integers(-12, 17, shape) / 16).astype(np.float32)

    def lif(self, *sources, **settings):
        shape = sources[0].shape
        channels = (shape[0], *[1] * (len(shape) - 1))
        usual = {
            "alpha": np.array(self.pick(0, 0.5)),
            "beta": self.rng.choice([0, 0.5, 0.75, 1], self.pick((), channels)),
            "threshold": self.rng.integers(4, 24, shape) / 8,
            "bias": self.rng.integers(-2, 3, self.pick(channels, shape)) / 16,
            "current_bias": self.rng.integers(-2, 3, channels) / 16,
            "reset_delay": self.pick(True, False),
        }
        return self.add(LIF, shape, sources, **(usual | settings))

    def kernel(self, source, kernel=(3, 3), sides=None, channels=4, groups=1, **settings):
        weight = self.weights(channels, source.shape[0] // groups, *kernel)
        shape = (channels, *(sides or source.shape[1:]))
        settings.setdefault("padding", tuple((side - 1) // 2 for side in kernel))
        return self.add(n.Conv, shape, [source], weight=weight, groups=groups, **settings)

    def network(self, output, **settings):
        nodes = in_order(self.nodes, output.name)
        return neurosar.Network(nodes=nodes, output=output.name, **settings)


def siamese(build, fusion):
    image = build.add(n.Input, (2, 8, 10))
    left, right = build.channels(image, 0, 1), build.channels(image, 1, 2)
    first = build.kernel(left)
    left = build.pool(build.lif(first, threshold=np.array(2.0)))
    right = build.twin(first, right)
    if fusion == "cat":
        return build.lif(build.dense(build.joined(left, right, flat=True)))
    if fusion == "channels":
        return build.lif(build.kernel(build.joined(left, right)))
    return build.lif(build.dense(build.add(n.Combine, left.shape, [left, right], operation=fusion)))


def convolution(build, source=(4, 7, 9), **settings):
    return build.lif(build.kernel(build.add(n.Input, source), **settings))


def hidden(build, **settings):
    return build.lif(build.dense(build.add(n.Input, (12,)), 9), **settings)


def loop(build, length, steps=1):
    first = last = hidden(build)
    for _ in range(length - 1):
        last = build.lif(build.dense(last))
    late = build.add(n.Delay, last.shape, [last], steps=np.array(steps))
    sources = (*first.sources, build.dense(late, first.size).name)
    build.nodes[build.nodes.index(first)] = replace(first, sources=sources)
    return last


def voltage(build, **settings):
    neurons = hidden(build, **settings)
    return build.add(n.Membrane, neurons.shape, [neurons])


def head(build):
    sums = build.dense(hidden(build), 5)
    return build.add(n.Scale, (5,), [sums], gain=np.array(0.5), offset=np.arange(5.0))


ZERO, ONE = np.zeros(()), np.ones(())
NETWORKS = {
    **{
        fusion: lambda b, fusion=fusion: siamese(b, fusion)
        for fusion in ("cat", "channels", "max", "mul")
    },
    "groups": lambda b: convolution(b, groups=2),
    "even kernel": lambda b: convolution(b, kernel=(2, 4)),
    "oblong kernel": lambda b: convolution(b, kernel=(1, 3), sides=(4, 5), stride=(2, 2)),
    "dilation": lambda b: convolution(
        b, sides=(5, 4), dilation=(2, 1), stride=(1, 2), padding=(1, 0)
    ),
    "one axis": lambda b: convolution(b, (3, 11), kernel=(1, 3), sides=(6,), stride=(1, 2)),
    "no leak": lambda b: hidden(b, alpha=ZERO, beta=ONE, bias=ZERO),
    "no reset": lambda b: hidden(b, reset="none"),
    "voltage": lambda b: voltage(b, reset="none"),
    "integrator": lambda b: voltage(b, alpha=ZERO, beta=ONE, bias=ZERO, threshold=ONE * np.inf),
    "self loop": lambda b: loop(b, 1),
    "slow loop": lambda b: loop(b, 1, steps=3),
    "long loop": lambda b: loop(b, 2),
    "delays": lambda b: b.lif(b.delay(b.dense(b.delay(hidden(b))))),
    "head": head,
    "slice": lambda b: b.channels(hidden(b), 2, 7),
    "flat output": lambda b: b.joined(convolution(b), flat=True),
}


def round_trip(network, folder, spiking_input=True):
    notes = write_nir(network, folder / "net.nir", DT)
    nir.read(folder / "net.nir", type_check=True)
    return fold(read_nir(folder / "net.nir", DT, spiking_input)), notes


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", NETWORKS)
def test_a_float_network_comes_back_with_the_same_output(case, seed, tmp_path):
    build = FloatBuilder(seed)
    network = build.network(NETWORKS[case](build), readout="last")
    back, _ = round_trip(network, tmp_path)
    spikes = random_input(network, 8, 4)
    expected = neurosar.simulate(network, spikes).output
    assert expected.min() < expected.max()
    np.testing.assert_array_equal(neurosar.simulate(back, spikes).output, expected)
    assert back.readout == "last"


class Subtracting(FloatBuilder):
    def lif(self, *sources, **settings):
        return super().lif(*sources, **({"reset": "subtract"} | settings))


PLAIN = {"alpha": ZERO, "bias": ZERO, "beta": ONE * 0.75, "reset_delay": True}
SUBTRACTING = {name: NETWORKS[name] for name in ("groups", "no leak", "self loop", "long loop")} | {
    "default": lambda b: hidden(b, **PLAIN),
    "second order": lambda b: hidden(b, **PLAIN | {"alpha": ONE / 2}),
    "at once": lambda b: hidden(b, reset_delay=False),
    "voltage": voltage,
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", SUBTRACTING)
def test_a_subtractive_reset_holds_in_nirs_own_equations_and_comes_back(case, seed, tmp_path):
    build = Subtracting(seed)
    network = build.network(SUBTRACTING[case](build))
    back, _ = round_trip(network, tmp_path)
    written = fold(read_nir(tmp_path / "net.nir", DT, exporter="as-written"))
    assert {node.reset for node in back.populations} == {"subtract"}
    assert "subtract" not in {node.reset for node in written.populations}
    spikes = random_input(network, 8, 6)
    expected = neurosar.simulate(network, spikes).output
    assert expected.min() < expected.max()
    for each in (back, written):
        np.testing.assert_array_equal(neurosar.simulate(each, spikes).output, expected)


def test_a_reset_that_was_edited_in_the_file_runs_as_it_is_written(tmp_path):
    build = Subtracting(0)
    network = build.network(hidden(build, **PLAIN))
    write_nir(network, tmp_path / "net.nir", DT)
    graph = nir.read(tmp_path / "net.nir")
    assert isinstance(graph.nodes["lif2"], nir.CubaLIF)
    graph.nodes["lif2:reset"].weight[...] = 0
    build = Subtracting(0)
    unreset = build.network(hidden(build, **PLAIN, reset="none"))
    spikes = random_input(network, 8, 6)
    expected = neurosar.simulate(unreset, spikes).output
    assert (expected != neurosar.simulate(network, spikes).output).any()
    found = neurosar.simulate(fold(read_nir(graph, DT)), spikes).output
    np.testing.assert_array_equal(found, expected)


def default_neurons(kind):
    hidden, last = (snn.Leaky(0.9, init_hidden=True, output=output) for output in (False, True))
    if kind == "convolutional":
        layers = [nn.Conv2d(2, 4, 3), hidden, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 5)]
        return nn.Sequential(*layers, last), (2, 8, 8)
    if kind == "recurrent":
        hidden = snn.RLeaky(0.9, linear_features=20, init_hidden=True)
    return nn.Sequential(nn.Linear(12, 20), hidden, nn.Linear(20, 5), last), (12,)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dense", "convolutional", "recurrent"])
def test_snntorchs_default_neurons_on_real_values_come_back_unasked(kind, tmp_path):
    torch.manual_seed(0)
    model, shape = default_neurons(kind)
    for parameter in model.parameters():
        parameter.data *= 3
    values = torch.randn(25, 16, *shape)
    network = neurosar.convert(model, values[0], "float", steps=25, readout="first-spike")
    neurosar.export(network, tmp_path / "net.nir", dt=DT)
    back = neurosar.convert(tmp_path / "net.nir", target="float")
    expected = neurosar.simulate(network, values).output
    assert 0.01 < expected.mean() < 0.9
    assert (back.steps, back.readout) == (25, "first-spike")
    np.testing.assert_array_equal(neurosar.simulate(back, values).output, expected)


def test_a_plain_layer_is_written_as_other_tools_expect(tmp_path):
    build = FloatBuilder(0)
    settings = {"alpha": ZERO, "beta": ONE * 0.75, "bias": ONE / 4, "current_bias": ZERO}
    write_nir(build.network(hidden(build, **settings)), tmp_path / "net.nir", DT)
    _, affine, lif, _ = sorted(
        nir.read(tmp_path / "net.nir").nodes.values(),
        key=lambda node: ["Input", "Affine", "LIF", "Output"].index(type(node).__name__),
    )
    assert (affine.bias == 0.25).all()
    np.testing.assert_allclose([lif.tau[0], lif.r[0], lif.v_leak[0]], [4 * DT, 4, 0])


def test_an_integer_network_is_written_with_its_weights_and_a_warning(tmp_path):
    """With all or nothing kept, integers do not round, so the spikes must be the same."""
    build = Builder(0)
    image = build.add(n.Input, (12,), spiking=False, gain=8.0, offset=-2.0)
    last = image
    for size in (20, 6):
        sums = build.dense(last, size)
        settings = {"beta": np.array(4096), "threshold": np.array(301), "bias": np.arange(size)}
        scale = np.linspace(3000, 9000, size, dtype=np.float32)
        last = build.add(IntegerLIF, (size,), [sums], scale=scale, **settings)
    build.nodes[1] = replace(build.nodes[1], shift=1)
    network = build.network(last)
    back, notes = round_trip(network, tmp_path, spiking_input=False)
    values = np.random.default_rng(0).integers(0, 8, (10, 20, 12)) / 8
    expected = neurosar.simulate(network, values).output
    assert 0.1 < expected.mean() < 0.9
    np.testing.assert_array_equal(neurosar.simulate(back, values).output, expected)
    assert "integer rounding and overflow, so some spikes will differ" in notes[1]


WRITABLE = {
    "chain": [0, 1, 2],
    "siamese": [1, 4, 5],
    "residual": [0, 2, 3, 4, 5],
    "recurrent": [0, 1, 2, 3, 4, 5],
    "graded": [],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_random_integer_networks_give_a_valid_file_or_a_refusal(family, tmp_path):
    reason = "is the voltage of neurons" if family.__name__ == "graded" else r"has a .x. kernel"
    for seed in range(6):
        if seed in WRITABLE[family.__name__]:
            write_nir(family(seed), tmp_path / "net.nir", DT)
            nir.read(tmp_path / "net.nir", type_check=True)
        else:
            with pytest.raises(UnsupportedError, match=f"^Cannot write NIR: layer '.*' {reason}"):
                write_nir(family(seed), tmp_path / "net.nir", DT)


def test_notes_name_what_is_left_out_and_a_new_order_of_inputs(tmp_path):
    build = FloatBuilder(0)
    build.nodes += [n.Input(name=name, shape=(3,)) for name in ("b", "a")]
    last = build.lif(*(build.dense(source, 4) for source in build.nodes[:2]))
    unused = build.lif(build.dense(last))
    _, notes = round_trip(build.network(last), tmp_path)
    assert notes[1:] == [
        "A NIR file lists its inputs by name: a, b.",
        f"'{unused.name}' does not affect the output, and is left out.",
    ]


def doubled(build):
    neurons = hidden(build)
    return build.add(n.Combine, neurons.shape, [neurons, neurons], operation="add")


def cropped(build):
    image = build.add(n.Input, (1, 5, 5))
    index = np.arange(25).reshape(1, 5, 5)[:, 1:]
    return build.lif(build.kernel(build.add(n.Route, index.shape, [image], index=index)))


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda b: hidden(b, reset="blank", reset_delay=True), "'lif2' has a 'blank' reset"),
        (lambda b: hidden(b, beta=ONE * 1.5), "'lif2' has a decay outside 0 to 1"),
        (voltage, "'membrane3' is the voltage of neurons that reset"),
        (
            lambda b: b.lif(b.pool(b.kernel(b.add(n.Input, (1, 6, 6))))),
            "'pool2' takes the max of real values",
        ),
        (doubled, "'combine3' adds 'lif2' to itself"),
        (cropped, "reads 'route1', which crops"),
        (
            lambda b: convolution(b, kernel=(2, 3), sides=(6, 7), padding=(0, 0)),
            "has a 2x3 kernel or a padding for which",
        ),
    ],
)
def test_what_nir_cannot_say_is_refused_and_nothing_is_written(make, problem, tmp_path):
    build = FloatBuilder(0)
    with pytest.raises(UnsupportedError, match=re.escape(problem)):
        write_nir(build.network(make(build)), tmp_path / "net.nir", DT)
    assert not list(tmp_path.iterdir())
