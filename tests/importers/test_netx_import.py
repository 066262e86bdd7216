import re

import h5py
import numpy as np
import pytest
from integer_networks import chain, random_input
from netx_files import in_netx, write

import neurosar
from neurosar import NeurosarError
from neurosar.importers.netx import read_netx
from neurosar.lava.netx_file import write_netx
from neurosar.targets import load_target

LOIHI1, LOIHI2 = load_target("loihi1"), load_target("loihi2")


def neuron(**changes):
    """By default it keeps nothing, and fires on any positive input."""
    usual = {"type": "CUBA", "iDecay": 4096, "vDecay": 4096, "vThMant": 0, "refDelay": 1}
    return {f"neuron/{key}": value for key, value in (usual | changes).items()}


def dense(weight, neurons=None, **more):
    layer = {"type": "dense", "shape": [len(weight)], "weight": np.array(weight, np.float32)}
    return layer | (neuron() if neurons is None else neurons) | more


def conv(**more):
    geometry = {"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1], "groups": 1}
    weight = np.full((2, 1, 1, 1), 2.0)
    return {"type": "conv", "shape": [2, 2, 3], "weight": weight} | geometry | neuron() | more


IMAGE = {"type": "input", "shape": [1, 2, 3]}


def simulate(path, inputs, hardware=LOIHI2, **options):
    return neurosar.simulate(read_netx(path, hardware), np.asarray(inputs, np.float32), **options)


def pulse(steps, *shape):
    inputs = np.zeros((steps, 1, *shape))
    inputs[0] = 1
    return inputs


def test_state_follows_a_calculation_by_hand(tmp_path):
    path = write(tmp_path, dense([[10]], neuron(iDecay=2048, vDecay=1024, vThMant=14), bias=[1]))
    trace = simulate(path, pulse(4, 1), record="dense0").traces["dense0"]
    assert trace.u.ravel().tolist() == [640, 320, 160, 80]
    assert trace.v.ravel().tolist() == [704, 0, 224, 312]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("LOIHI", [26, -34, 8]), ("CUBA", [4 * 26, 4 * -34, 4 * (40 / 32 + 6)])],
)
def test_an_input_layer_is_driven_by_its_weight_and_bias(kind, expected, tmp_path):
    """Only SLAYER's blocks, which write CUBA, round x first: 0.04 becomes 1 / 32."""
    layer = {"type": "input", "shape": [3], "weight": [40.0], "bias": [6.0]}
    path = write(tmp_path, layer | neuron(vThMant=99, type=kind))
    neurosar.export(neurosar.convert(path), tmp_path / "again.net")
    neurosar.convert(path).save(tmp_path / "net.h5")
    for network in (neurosar.convert(tmp_path / "again.net"), neurosar.load(tmp_path / "net.h5")):
        x = np.array([[0.5, -1, 0.04]], np.float32)
        run = neurosar.simulate(network, x, steps=1, record="input0")
        assert (run.traces["input0"].v.ravel() / 64).tolist() == expected
    with pytest.raises(NeurosarError, match="its integers hold only"):
        simulate(path, [[0, 0, 255]], steps=1)


@pytest.mark.parametrize(
    ("weight", "delay", "expected"),
    [
        ([[2, 0], [2, 0]], [3, 1], [3, 1]),
        ([[0, 0, 2], [2, 0, 0]], [3, 0, 1], [1, 3]),
        ([[0, 2], [2, 0]], [[0, 1], [2, 3]], [1, 2]),
        ([[0, 2], [2, 0]], 2, [2, 2]),
    ],
)
def test_dense_delays(weight, delay, expected, tmp_path):
    result = simulate(write(tmp_path, dense(weight, delay=delay)), pulse(5, len(weight[0]))).output
    assert result[:, 0].argmax(0).tolist() == expected


def test_a_conv_delay_holds_back_each_channel(tmp_path):
    run = simulate(write(tmp_path, IMAGE, conv(delay=[1.0, 3.0])), pulse(5, 1, 2, 3))
    assert (run.output[:, 0].argmax(0) == [[[1]], [[3]]]).all()
    assert "netx ignores the delay" in run.notes[0]


def test_the_delay_of_a_recurrent_layer_spares_its_feedback(tmp_path):
    layer = dense([[2], [0]], type="dense_rec", weight_rec=[[0, 0], [2, 0]], delay=[3, 1])
    assert simulate(write(tmp_path, layer), pulse(5, 1)).output[:, 0].argmax(0).tolist() == [3, 2]


def test_arrays_broadcast_as_in_lava(tmp_path):
    bias = np.arange(12).reshape(2, 2, 3)
    path = write(tmp_path, IMAGE, conv(bias=bias.T) | neuron(vThMant=[3, 9]))
    result = simulate(path, np.zeros((1, 1, 1, 2, 3))).output
    np.testing.assert_array_equal(result[0, 0], bias > [[[3]], [[9]]])


@pytest.mark.parametrize("hardware", [LOIHI1, LOIHI2])
@pytest.mark.parametrize(
    ("neurons", "expected", "readout"),
    [({}, [0.5, 1, 1.5], "last"), (neuron(vDecay=2048, vThMant=262143), [0.5, 0.75, 0.875], "sum")],
)
def test_a_last_layer_that_cannot_fire_gives_its_voltage(
    neurons, expected, readout, hardware, tmp_path
):
    run = simulate(write(tmp_path, dense([[32]], neurons)), np.ones((3, 1, 1)), hardware)
    assert (run.output.ravel().tolist(), run.readout) == (expected, readout)


def test_average_takes_the_mean_of_consecutive_neurons(tmp_path):
    layers = dense([[2], [2], [2], [0]]), {"type": "average", "shape": [2, 1, 1]}
    assert simulate(write(tmp_path, *layers), pulse(1, 1)).output.ravel().tolist() == [1, 0.5]


@pytest.mark.parametrize("weight", [[254, -256], [127, -128], [255, 0], [-255, -1], [0, 0]])
def test_weights_that_fit_eight_bits_are_kept(weight, tmp_path):
    network = read_netx(write(tmp_path, dense([weight])), LOIHI1)
    assert network["dense0/synapses"].weight.tolist() == [weight]


@pytest.mark.parametrize(
    ("layers", "problem"),
    [
        ([IMAGE, {"type": "pool"}], "layer 1 (pool) cannot be read"),
        ([conv()], "layer 0 (conv) comes first, and the file does not say what it takes"),
        ([dense([[2]]), {"type": "average", "shape": [1]}, dense([[2]])], "1 (average) cannot be"),
        ([dense([[2]]), {"type": "average", "shape": [2]}], "cannot split 1 neurons into 2"),
        ([dense([[2]], {}), dense([[2]])], "layer 0 (dense) has no neurons"),
        ([dense([[2]], neuron(type="SDNN"))], "has SDNN neurons, which loihi1 cannot run"),
        ([dense([[2]], neuron(type="RF_PHASE"))], "has RF_PHASE neurons"),
        ([dense([[2]], neuron(refDelay=2))], "has a refDelay other than 1"),
        ([dense([[2]], neuron(gradedSpike=True))], "has a gradedSpike other than 0"),
        ([dense([[2]], neuron(wgtExp=1))], "has a wgtExp other than 0"),
        ([dense([[2]], neuron(weight_exp=[-2.0]))], "has a weight_exp other than 0"),
        ([dense([[2]], neuron(vDecay=4097))], "has 4097 in its neuron/vDecay"),
        ([dense([[2]], neuron(vThMant=131072)), dense([[2]])], "loihi1 holds 0 to 131071"),
        ([dense([[2], [2]], neuron(vThMant=[1, 2]))], "differ between neurons, which loihi1"),
        ([IMAGE | neuron(iDecay=1024)], "layer 0 (input) filters its input"),
        ([dense([[0.5]])], "has 0.5 in its weight, where a whole number belongs"),
        ([dense([[np.nan]])], "has nan in its weight"),
        ([dense([[300, 3]])], "has 300 in its weight"),
        ([dense([[129, -2]])], "needs 9 bits for its weight; loihi1 has 8"),
        ([dense([[2]], bias=[4096])], "has 4096 in its bias; loihi1 holds -4096 to 4095"),
        ([dense([[2]], delay=[63])], "has 63 in its delay; loihi1 holds 0 to 62"),
        ([dense([[2, 2], [2, 2]], delay=[[0, 1], [1, 0]])], "a delay of its own for each synapse"),
        ([IMAGE, conv(padding=[1, 0])], "has shape (2, 2, 3), but its kernel gives (2, 4, 3)"),
        ([IMAGE, dense([[2, 2]])], "'dense1/synapses' has settings that do not fit"),
        ([{"type": "input", "shape": [1 << 20] * 4}], "must hold from 1 to 268,435,456"),
        ([{"type": "dense"}], "damaged or not a netx file"),
        ([], "has a group 'layer'"),
    ],
)
def test_refusals_name_the_layer(layers, problem, tmp_path):
    with pytest.raises(NeurosarError, match=re.escape(problem)):
        read_netx(write(tmp_path, *layers), LOIHI1)


@pytest.mark.parametrize(("kept", "problem"), [(0, "is empty"), (3000, "is truncated")])
def test_a_cut_file_is_reported(kept, problem, tmp_path):
    path = write(tmp_path, dense([[2]]))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(NeurosarError, match=problem):
        read_netx(path, LOIHI2)


def test_graded_input_needs_a_chip_that_has_it(tmp_path):
    path = write(tmp_path, {"type": "input", "shape": [1]}, dense([[2]], neuron(vThMant=9)))
    with h5py.File(path, "r+") as file:
        file.attrs["input_message_bits"] = 16
    assert simulate(path, [[4], [5]], steps=1).output.ravel().tolist() == [0, 1]
    with pytest.raises(NeurosarError, match="graded spikes of 16 bits; those of loihi1 have 0"):
        read_netx(path, LOIHI1)


@pytest.mark.parametrize("seed", range(6))
def test_our_own_files_come_back_with_the_same_spikes(seed, tmp_path):
    network = chain(seed)
    write_netx(network, tmp_path / "net.net")
    spikes = random_input(network, 8, 3)
    expected = neurosar.simulate(network, spikes).output
    np.testing.assert_array_equal(simulate(tmp_path / "net.net", spikes).output, expected)


def test_pilotnet_gives_intels_spikes_currents_and_voltages(netx_data):
    folder = netx_data / "gts" / "pilotnet_lif"
    network = read_netx(folder / "network.net", LOIHI2)
    image = (np.load(folder / "image.npy").T[None] - 36) / 40
    run = neurosar.simulate(network, image, record=[node.name for node in network.populations])

    def golden(name, depth):
        """Intel's arrays are [W, H, C, steps], and each layer lags a step behind the last."""
        return np.load(folder / f"{name}.npy").T[depth : depth + 16, None]

    np.testing.assert_array_equal(run.traces["input0"].spikes, golden("input", 0))
    names = [*(f"conv-{i}" for i in range(5)), *(f"fc-{i}" for i in range(3))]
    for depth, (node, name) in enumerate(zip(network.populations[1:-1], names, strict=True), 1):
        trace = run.traces[node.name]
        np.testing.assert_array_equal(trace.spikes, golden(name, depth))
        np.testing.assert_array_equal(trace.u, golden(f"{name}-u", depth))
        # Where a neuron fires, Intel's recording shows 128 and Lava's LIF shows 0.
        recorded = trace.v + 128 * trace.spikes
        np.testing.assert_array_equal(recorded, golden(f"{name}-v", depth))
    # The recording of the last layer does not follow from that of the layer before it.
    sums = golden("fc-2", 8) @ network["dense10/synapses"].weight.T
    np.testing.assert_array_equal(run.output, sums.cumsum(0) / 64)


def test_tiny_gives_intels_spikes(netx_data):
    folder = netx_data / "gts" / "tinynet"
    files = {"input0": "input", "conv1": "layer1", "conv2": "output"}
    image = (np.load(folder / "input_bias.npy").T[None] - 34) / 36
    network = read_netx(netx_data / "tiny.net", LOIHI2)
    run = neurosar.simulate(network, image, steps=15, record=files)
    for name, file in files.items():
        golden = np.moveaxis(np.load(folder / f"{file}.npy"), -1, 0)
        np.testing.assert_array_equal(run.traces[name].spikes, golden[1:])


def test_ntidigits_gives_intels_spikes(netx_data):
    folder = netx_data / "gts" / "ntidigits"
    inputs = np.load(folder / "input.npy").T.reshape(-1, 1, 1, 1, 64)
    golden = np.load(folder / "output.npy").T[4:, None]  # four layers, a step each
    run = simulate(folder / "ntidigits.net", inputs[:-4], record="dense4")
    np.testing.assert_array_equal(run.traces["dense4"].spikes, golden)
    np.testing.assert_allclose(run.output, golden.reshape(-1, 1, 11, 22).mean(3), rtol=1e-6)


def test_input_shape_and_kind_must_fit_the_file(tmp_path):
    path = write(tmp_path, conv())
    network = neurosar.convert(path, input_shape=(1, 2, 3))
    assert neurosar.simulate(network, pulse(2, 1, 2, 3)).output.sum((1, 2, 3, 4)).tolist() == [
        12,
        0,
    ]
    with pytest.raises(NeurosarError, match=re.escape("its kernel gives (2, 3, 2)")):
        neurosar.convert(path, input_shape=(1, 3, 2))
    path = write(tmp_path, IMAGE | neuron(), conv())
    with pytest.raises(NeurosarError, match=re.escape("input has shape (1, 2, 3)")):
        neurosar.convert(path, input_shape=(1, 3, 2))
    with pytest.raises(NeurosarError, match="input takes values"):
        neurosar.convert(path, input_kind="spikes")


@pytest.mark.parametrize(
    ("data", "gain"), [(None, 128), (np.full((2, 1), 0.7), 8192), (np.full((2, 1), 300.0), 1)]
)
def test_real_values_reach_the_state_with_their_fractions(data, gain, tmp_path):
    path = write(tmp_path, dense([[10]], neuron(vDecay=2048, vThMant=9999), bias=[1]))
    network = neurosar.convert(path, input_kind="values", data=data, steps=2)
    x = 3.0 if gain == 1 else 3 / 64
    trace = neurosar.simulate(network, np.array([[x]]), record="dense0").traces["dense0"]
    assert network.inputs[0].gain == gain
    assert trace.v.ravel().tolist() == [640 * x + 64, 1.5 * (640 * x + 64)]


@pytest.mark.in_lava
@pytest.mark.parametrize(
    ("first", "kind"),
    [("conv", "spikes"), ("conv", "values"), ("dense", "values"), ("loop", "values")],
)
def test_a_file_that_starts_with_weights_runs_as_in_netx_and_slayer(first, kind, tmp_path):
    import torch
    from lava.lib.dl import slayer

    torch.manual_seed(0)
    blocks = slayer.block.cuba
    settings = {"threshold": 1.0, "current_decay": 0.4, "voltage_decay": 0.1}
    usual, shape = {"weight_scale": 3, "delay_shift": False}, (12,)
    if first == "conv":
        layers, shape = [blocks.Conv(dict(settings), 2, 2, 3, **usual), blocks.Flatten()], (2, 4, 7)
        layers[0].synapse.weight.data += 0.1  # or hardly a neuron fires
    else:
        layers = [
            (blocks.Recurrent if first == "loop" else blocks.Dense)(dict(settings), 12, 20, **usual)
        ]
    model = torch.nn.Sequential(*layers, blocks.Dense(dict(settings), 20, 9, **usual))
    whole = torch.randint(*((0, 2) if kind == "spikes" else (-2, 4)), (60, 1, *shape)).float()
    real = whole if kind == "spikes" else torch.randint(-64, 128, whole.shape) / 64
    trained = model(real.movedim(0, -1)).detach().movedim(-1, 0).numpy()
    with h5py.File(path := tmp_path / "net.net", "w") as file:
        for index, block in enumerate(model):
            block.export_hdf5(file.create_group(f"layer/{index}"))
    network = neurosar.convert(path, input_shape=shape, input_kind=kind)
    bits = 16 * (kind == "values")
    expected = in_netx(path, whole.numpy(), input_shape=shape[::-1], input_message_bits=bits)
    assert min(expected.mean(), trained.mean()) > 0.02
    np.testing.assert_array_equal(neurosar.simulate(network, whole).output, expected)
    # Beside feedback, the sums of the input are rounded to 8 units of the state.
    assert (neurosar.simulate(network, real).output != trained).mean() <= 0.05 * (first == "loop")


@pytest.mark.in_lava
def test_mnist_runs_as_in_netx(netx_data):
    """Its last layer has no neurons, and netx's does not send its voltage."""
    network = neurosar.convert(netx_data / "mnist.net")
    x = np.random.default_rng(0).integers(-1, 2, (1, 784)) * 0.5
    run = neurosar.simulate(network, x, steps=20, record="dense2")
    drive = np.tile(76 * x + 64, (20, 1, 1))
    expected = in_netx(netx_data / "mnist.net", drive, num_layers=3)
    assert expected.any()
    np.testing.assert_array_equal(run.traces["dense2"].spikes, expected)


@pytest.mark.in_lava
def test_a_recurrent_file_from_slayer_runs_as_in_netx(tmp_path):
    import torch
    from lava.lib.dl import slayer

    torch.manual_seed(0)
    settings = {"threshold": 1.0, "current_decay": 0.4, "voltage_decay": 0.1}
    blocks = [
        slayer.block.cuba.Recurrent(dict(settings), 12, 20, weight_scale=3),
        slayer.block.cuba.Dense(dict(settings), 20, 9, weight_scale=3, delay=True),
        slayer.block.cuba.Recurrent(settings | {"shared_param": False}, 9, 7, weight_scale=3),
    ]
    inputs = (torch.rand(1, 12, 60) < 0.3).float()
    model = torch.nn.Sequential(*blocks)
    model(inputs)
    blocks[1].delay.delay.data = torch.arange(9.0)
    with h5py.File(tmp_path / "net.net", "w") as file:
        for index, block in enumerate(blocks):
            block.export_hdf5(file.create_group(f"layer/{index}"))

    inputs = inputs.permute(2, 0, 1).numpy()
    expected, result = (
        in_netx(tmp_path / "net.net", inputs),
        simulate(tmp_path / "net.net", inputs).output,
    )
    assert 0.05 < expected.mean() < 0.95
    np.testing.assert_array_equal(result, expected)


@pytest.mark.in_lava
@pytest.mark.parametrize(
    ("weight", "bias", "decays", "most_wrong"),
    [
        (None, None, (1, 0.1), 0),
        (1.5, 0.1, (0.5, 0.03), 0),
        (0.63, 0.5, (1, 1), 0),
        (-1.22, 0.2, (1, 0), 0),
        # Finer units lose less when they decay, which can tip a voltage at the threshold.
        (1.22, -0.1, (1, 0.03), 0.002),
        (0.63, 0.1, (0.5, 0.1), 0.002),
    ],
)
def test_real_input_gives_slayers_own_spikes(weight, bias, decays, most_wrong, tmp_path):
    import torch
    from lava.lib.dl import slayer

    torch.manual_seed(0)
    settings = dict(zip(("current_decay", "voltage_decay"), decays, strict=True), threshold=1.25)
    model = torch.nn.Sequential(
        slayer.block.cuba.Input(dict(settings), weight, bias, delay_shift=False),
        slayer.block.cuba.Dense(dict(settings), 30, 9, weight_scale=4, delay_shift=False),
    )
    x = torch.randn(20, 30, 40).clamp(-3, 3) + 0.3
    x[..., 0] = (torch.arange(30) + 0.5) / 32  # ties
    first = model[0](x)
    with h5py.File(tmp_path / "net.net", "w") as file:
        last = model[1](first)
        for index, block in enumerate(model):
            block.export_hdf5(file.create_group(f"layer/{index}"))
    network = neurosar.convert(tmp_path / "net.net")
    run = neurosar.simulate(network, x.permute(2, 0, 1), record="input0")
    for ours, theirs in ((run.traces["input0"].spikes, first), (run.output, last)):
        expected = theirs.detach().permute(2, 0, 1).numpy()
        assert expected.mean() > 0.01
        assert (ours != expected).mean() <= most_wrong
    if weight == 1.22:
        on_lava = neurosar.simulate(network, x[:2].permute(2, 0, 1), backend="lava")
        np.testing.assert_array_equal(on_lava.output, run.output[:, :2])
