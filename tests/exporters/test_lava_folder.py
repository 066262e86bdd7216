"""The folder that runs on Lava alone."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
from integer_networks import Builder, chain, graded, random_input, residual
from lava_networks import adapting
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import neurosar
from neurosar.exporters import lava_folder
from neurosar.lava.install import lava_python
from neurosar.lava.takeaway import host_side
from neurosar.network import nodes as n
from neurosar.network.readout import Readout

WITHOUT_NEUROSAR = (
    "import runpy, sys; sys.modules.update(neurosar=None, torch=None); del sys.argv[0]; "
    "sys.path.insert(0, sys.argv[0]); runpy.run_path(sys.argv[0] + '/run.py', run_name='__main__')"
)


def run_script(folder, *options):
    isolated = ["-I"] * (str(lava_python()) != sys.executable)
    command = [lava_python(), *isolated, "-c", WITHOUT_NEUROSAR, folder, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.lava
def test_a_default_snntorch_model_runs_on_lava_alone(tmp_path, command):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 3, 3),
        snn.Leaky(0.9, init_hidden=True),
        nn.Flatten(),
        nn.Linear(36, 8),
        snn.Leaky(0.8, threshold=0.3, init_hidden=True),
        nn.Linear(8, 4),
    )
    images = np.random.default_rng(0).random((5, 1, 5, 6), np.float32) * 3
    np.savez(tmp_path / "data.npz", images=images)
    example = torch.from_numpy(images)
    network = neurosar.convert(model, example, data=tmp_path / "data.npz", steps=6, stock=True)
    network.save(tmp_path / "net.h5")
    folder, run = tmp_path / "to go", neurosar.simulate(network, tmp_path / "data.npz")
    printed = command(f"export {tmp_path}/net.h5 -o '{folder}/' --data {tmp_path}/data.npz")
    assert "first 5 samples" in printed
    assert_array_equal(np.load(folder / "expected.npz")["output"], run.output)
    assert np.ptp(run.output, axis=0).any()
    status, said = run_script(folder)
    assert (status, "Passed: 5 samples" in said) == (0, True), said

    np.save(tmp_path / "mine.npy", images[::-1])
    status, said = run_script(folder, "--input", tmp_path / "mine.npy", "--output", tmp_path / "a")
    assert status == 0, said
    assert_array_equal(np.load(tmp_path / "a.npz")["classes"], run.predictions[::-1])
    assert "needs Intel's extension" in run_script(folder, "--hardware")[1]


@pytest.mark.lava
@pytest.mark.parametrize("family", [residual, graded])
def test_the_check_passes_and_then_notices_one_changed_weight(tmp_path, family):
    neurosar.export(replace(family(0), steps=8), tmp_path / "out")
    status, said = run_script(tmp_path / "out")
    assert status == 0, said
    arrays = dict(np.load(tmp_path / "out/weights.npz"))
    weights = next(each for name, each in arrays.items() if ".weight" in name)
    weights.flat[0] -= 2 * (np.sign(weights.flat[0]) or 1)
    np.savez(tmp_path / "out/weights.npz", **arrays)
    status, said = run_script(tmp_path / "out")
    assert (status, "FAILED" in said) == (1, True), said


@pytest.mark.parametrize("over", ["sum", "mean", "last", "max", "first-spike", "each-step"])
@pytest.mark.parametrize("settings", [{}, {"population": 2, "gain": 3}, {"task": "map"}])
def test_the_folders_readout_is_neurosars(over, settings):
    output = np.random.default_rng(0).poisson(0.3, (7, 9, 4, 2)).astype(np.float64)
    readout = Readout(named_over=over, least_wins=over == "first-spike", **settings)
    found = host_side.answers(vars(readout) | {"over": over}, output)
    assert_allclose(found["values"], readout.values(output), 1e-6)
    assert_array_equal(found["classes"], readout.answers(readout.values(output)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((3, 2, 4)), r"takes \[5, samples, 4\] or \[samples, 4\], not \[3, 2, 4\]"),
        (np.full((5, 2, 4), 2), "takes spikes"),
        (np.full((2, 4), 2.0), "must lie from 0 to 1"),
        ({"other": np.zeros((2, 4))}, "with the arrays"),
    ],
)
def test_the_folder_refuses_wrong_input(given, message):
    graph = {"steps": 5, "inputs": [{"name": "x", "shape": [4], "spiking": True}]}
    with pytest.raises(ValueError, match=message):
        host_side.encode(graph, given)


def test_samples_are_called_synthetic_and_names_stay_text(tmp_path):
    build, name = Builder(0), "a/`b`\n# <c>"
    build.nodes.append(given := n.Input(name=name, shape=(6,)))
    network = build.network(build.lif(build.dense(given, 4)))
    notes = neurosar.export(network, f"{tmp_path}/v1.2/", steps=4, samples=3)
    assert any("3 samples are synthetic" in note for note in notes)
    readme = (tmp_path / "v1.2/README.md").read_text()
    assert "synthetic" in readme
    assert all(line.startswith("    ") for line in readme.splitlines() if "<c>" in line)
    graph = json.loads((tmp_path / "v1.2/graph.json").read_text())
    assert host_side.encode(graph, np.load(tmp_path / "v1.2/samples.npz")).shape == (4, 3, 6)


def test_only_an_earlier_export_is_replaced_and_only_by_a_whole_one(tmp_path, monkeypatch):
    network, folder = chain(0), tmp_path / "out"
    for samples in (1, 2):
        neurosar.export(network, folder, data=random_input(network, 4, samples))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(neurosar.NeurosarError, match="it holds an input"):
        neurosar.export(network, folder, data=folder / "samples.npz")
    with monkeypatch.context() as patch:
        patch.setattr(lava_folder, "_TAKEAWAY", tmp_path / "nowhere")
        with pytest.raises(neurosar.NeurosarError, match="Cannot write"):
            neurosar.export(network, folder, steps=8)
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before
    (folder / "mine.txt").touch()
    with pytest.raises(neurosar.NeurosarError, match="it holds mine.txt"):
        neurosar.export(network, folder, steps=8)


def test_a_network_with_custom_processes_is_refused(tmp_path):
    build = Builder(0)
    network = build.network(adapting(build, build.dense(build.add(n.Input, (3,)))))
    with pytest.raises(neurosar.UnsupportedError, match="more than Lava's stock processes"):
        neurosar.export(network, tmp_path / "out", steps=4)
    assert not list(tmp_path.iterdir())
