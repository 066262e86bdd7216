"""The back end cuda with its kernels, as users reach it."""

import numpy as np
import pytest
import snntorch as snn
import torch
from devices import decline_kernels
from numpy.testing import assert_allclose, assert_array_equal
from same_runs import assert_same_runs
from torch import nn

import neurosar
from neurosar.cuda.device import chosen_device
from neurosar.cuda.plan import plan_for

pytestmark = pytest.mark.slow

IMAGES = np.random.default_rng(0).random((5, 12), np.float32)
LABELS = np.arange(5) % 3


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    ring = snn.RLeaky(0.9, linear_features=9, threshold=0.3, init_hidden=True)
    last = snn.Leaky(0.9, threshold=0.1, init_hidden=True)
    model = nn.Sequential(nn.Linear(12, 9), ring, nn.Linear(9, 3), last)
    return neurosar.convert(model, torch.tensor(IMAGES).round(), steps=4)


def test_a_recurrent_layer_is_one_kernel_from_the_command_and_in_a_stream(
    network, command, tmp_path
):
    network.save(tmp_path / "net.h5")
    np.savez(tmp_path / "data.npz", images=IMAGES, labels=LABELS)
    files = f"{tmp_path}/net.h5 --data {tmp_path}/data.npz -o {tmp_path}/run.h5"
    command(f"simulate {files} --backend cuda")
    found = neurosar.load(tmp_path / "run.h5")
    wanted = neurosar.simulate(network, tmp_path / "data.npz")
    assert (found.backend, "triton" in found.provenance.versions) == ("cuda", True)
    assert wanted.output.any()
    assert_same_runs(found, wanted)
    assert_allclose(found.original_scores, wanted.original_scores)

    stream = neurosar.Stream(network, backend="cuda")
    shown = np.concatenate([stream.show(IMAGES, steps) for steps in (1, 3)])
    assert_array_equal(shown, wanted.output)
    assert_array_equal(stream.run().cores.counts, wanted.cores.counts)
    plan = plan_for(network, chosen_device())
    assert not plan.loops
    assert not any(plan.extras.values())


def test_a_sweep_converts_and_simulates_there(network, tmp_path, monkeypatch):
    neurosar.export(network.original, tmp_path / "model.nir", dt=1e-3)
    np.savez(tmp_path / "data.npz", images=IMAGES, labels=LABELS)
    files = {"checkpoint": "model.nir", "data": "data.npz", "test": "data.npz"}
    grid = {key: str(tmp_path / name) for key, name in files.items()}
    grid |= {"target": "loihi2", "steps": 4, "dt": 1e-3, "backend": ["engine", "cuda"]}
    decline_kernels(monkeypatch)
    neurosar.sweep({"grid": grid}, tmp_path / "out", workers=0)
    runs = {run.backend: run for run in map(neurosar.load, tmp_path.rglob("run.h5"))}
    assert runs["engine"].output.any()
    assert_array_equal(runs["cuda"].output, runs["engine"].output)
