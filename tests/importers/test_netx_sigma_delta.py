"""Intel's sigma-delta networks give the golden files of lava-dl's own tests."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from netx_files import in_netx, write

import neurosar
from neurosar.network import nodes as n
from neurosar.network.sigma_delta import SigmaDelta

MESSAGE, SUM = 1 << 12, 1 << 18


def golden(folder, name):
    """Intel's arrays are [W, H, C, steps]."""
    return np.load(folder / f"{name}.npy").T[:, None]


def as_in_lava(network):
    """Every layer starts at once from zero, and each synapse takes a step."""
    nodes = []
    for node in network.nodes:
        if isinstance(node, n.Synapses):
            late = {"shape": network[node.sources[0]].shape, "sources": node.sources}
            nodes.append(n.Delay(name=f"{node.name}/late", steps=np.array(1), **late))
            node = replace(node, sources=(nodes[-1].name,))
        elif isinstance(node, SigmaDelta):
            node = replace(node, first_v=n.zero(), first_sent=n.zero())
        nodes.append(node)
    return network.with_nodes(nodes)


def sdnn(threshold=20, **more):
    return {f"neuron/{k}": v for k, v in {"type": "SDNN", "vThMant": threshold, **more}.items()}


@pytest.mark.slow
def test_pilotnet_gives_intels_steering_angle(netx_data, tmp_path):
    folder = netx_data / "gts" / "pilotnet_sdnn"
    neurosar.convert(folder / "network.net").save(tmp_path / "net.h5")
    network, frame = neurosar.load(tmp_path / "net.h5"), golden(folder, "input") / 64
    expected = golden(folder, "output")
    run = neurosar.simulate(network, frame)
    np.testing.assert_array_equal(run.output * SUM, expected[-1:])
    assert not run.findings
    # The eight values before it are what the biases cause while the frame is on its way.
    bare = as_in_lava(neurosar.convert(folder / "network.net", mapping="none"))
    lagging = neurosar.simulate(bare, frame.repeat(len(expected), 0))
    np.testing.assert_array_equal(lagging.output * SUM, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("file", "suffix", "layers"), [("", "", 2), ("square_", "_square", 4)])
def test_pilotnet_gives_intels_sums_in_every_step(file, suffix, layers, netx_data):
    folder = netx_data / "gts" / "pilotnet_sdnn"
    network = neurosar.convert(folder / f"{file}network.net", mapping="none")
    changes = golden(folder, "act0")[..., : network.inputs[0].shape[-1]]
    names = [node.name for node in network.populations]
    run = neurosar.simulate(network, changes.cumsum(0) / MESSAGE, record=names)
    np.testing.assert_array_equal(run.traces["input0"].signal, changes)
    for depth in range(1, layers + 1):
        expected = golden(folder, f"sigma{depth}{suffix}")[depth:]
        np.testing.assert_array_equal(run.traces[names[depth]].v[:-depth], expected)


@pytest.mark.slow
def test_the_tiny_sdnn_gives_intels_messages(netx_data, tmp_path):
    """It comes as loose arrays, and Intel's tests run each block alone on the one before's file."""
    folder = netx_data / "gts" / "tinynet_sdnn"
    wave = np.sin(2 * np.pi * np.arange(15) / 15).reshape(-1, 1, 1, 1, 1)
    video = np.trunc(np.load(folder / "input_bias.npy").T * wave) / 64
    encoder = {"type": "input", "shape": [3, 16, 16]}
    run = neurosar.simulate(neurosar.convert(write(tmp_path, encoder | sdnn())), video)
    np.testing.assert_array_equal(run.output * MESSAGE, golden(folder, "input"))

    kernel = np.load(folder / "layer1_kernel.npy").transpose(0, 3, 2, 1)[..., ::-1, ::-1]
    conv = {"type": "conv", "shape": [24, 6, 6], "weight": kernel, "stride": 2, "padding": 0}
    conv |= {"dilation": 1, "groups": 1, "bias": np.load(folder / "layer1_bias.npy")} | sdnn()
    network = neurosar.convert(write(tmp_path, encoder, conv), mapping="none")
    run = neurosar.simulate(as_in_lava(network), golden(folder, "input") / MESSAGE)
    messages = golden(folder, "layer1")
    assert messages[0].any()
    assert not messages[1:].any()  # Intel recorded one step
    np.testing.assert_array_equal(run.output[0] * MESSAGE, messages[0])

    dense = {"type": "dense", "shape": [100], "weight": np.load(folder / "layer2_weight.npy")}
    network = neurosar.convert(write(tmp_path, dense | sdnn(sigma_output=True)))
    # That test gives the dense block no message bits, so it takes each message as a plain spike.
    spikes = np.load(folder / "layer1.npy").reshape(-1, 16).T[:, None] != 0
    run = neurosar.simulate(network, spikes / MESSAGE)
    np.testing.assert_array_equal(run.output[:-1] * SUM, golden(folder, "layer2")[1:])


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        (sdnn(activation="tanh"), "has the activation 'tanh'"),
        (sdnn(sigma_output=True), "must be the last layer"),
        (sdnn(2048), "has 2048 in its neuron/vThMant"),
        (sdnn(messageBits=24), "messageBits other than 16"),
        (sdnn(type="CUBA"), "has no SDNN neurons, though other layers have"),
    ],
)
def test_what_netx_would_compute_otherwise_is_refused(changes, problem, tmp_path):
    layer = {"type": "dense", "shape": [1], "weight": [[2]]}
    with pytest.raises(neurosar.NeurosarError, match=problem):
        neurosar.convert(write(tmp_path, layer | changes, layer | sdnn()))


@pytest.mark.in_lava
def test_pilotnet_follows_a_moving_scene_as_in_netx(netx_data):
    folder = netx_data / "gts" / "pilotnet_sdnn"
    video = np.stack([np.roll(golden(folder, "input")[0], step, -1) for step in range(6)])
    network = neurosar.convert(folder / "network.net", mapping="none")
    expected = in_netx(folder / "network.net", video)
    assert len(np.unique(expected)) > 3
    output = neurosar.simulate(network, video / 64).output
    np.testing.assert_array_equal(output * SUM, expected)


@pytest.mark.in_lava
@pytest.mark.parametrize("delay", [False, True])
def test_a_file_from_slayer_runs_as_in_netx_and_close_to_slayer(delay, tmp_path):
    import torch
    from lava.lib.dl import slayer

    torch.manual_seed(0)
    blocks, settings = slayer.block.sigma_delta, {"threshold": 1 / 16, "activation": torch.relu}
    normed = settings | ({} if delay else {"norm": slayer.neuron.norm.MeanOnlyBatchNorm})
    model = torch.nn.Sequential(
        blocks.Input(dict(settings)),
        blocks.Dense(dict(normed), 12, 20, weight_scale=2, delay=delay),
        blocks.Dense(dict(normed), 20, 9, weight_scale=2),
        blocks.Output(dict(settings), 9, 3, weight_scale=2),
    )
    x = torch.randint(-3, 4, (1, 12, 40)).cumsum(2) / 32 + 1
    for _ in range(5):
        model(x)
    if delay:
        model[1].delay.delay.data = torch.arange(20.0) % 4
    trained = model.eval()(x).detach().permute(2, 0, 1).numpy()
    with h5py.File(tmp_path / "net.net", "w") as file:
        for index, block in enumerate(model):
            block.export_hdf5(file.create_group(f"layer/{index}"))
    network, x = neurosar.convert(tmp_path / "net.net"), x.permute(2, 0, 1).numpy()
    output = neurosar.simulate(network, x).output
    assert np.abs(output - trained).max() < 0.2 * np.abs(trained).max()
    np.testing.assert_array_equal(output * SUM, in_netx(tmp_path / "net.net", 64 * x))
    np.testing.assert_array_equal(neurosar.simulate(network, x, backend="lava").output, output)
