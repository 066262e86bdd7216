"""The reference checkpoint on real ship images: neurosar beside snnTorch, torch.compile and Lava.

Usage: python benchmarks/reference.py FOLDER [--no-compile]
FOLDER holds checkpoints/siamese.py, checkpoints/siamese.pt and data/sentinel1-ships/test.npz.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from peers import FusedSiamese
from rivals import times_on_cpu
from timing import best_seconds, header, peer_seconds, row

import neurosar
from neurosar.lava.install import has_lava
from neurosar.models.model_code import build_model

PAPER_EVENTS = 57e6


def raise_thresholds(model, spikes):
    """One threshold for all layers, at which an image takes the paper's number of operations."""

    def events(threshold):
        for lif in model.lifs:
            lif.threshold.fill_(threshold)
        run = neurosar.simulate(neurosar.convert(model, spikes[:, :1], "float"), spikes)
        return run.synaptic_ops.mean()

    low, high = 1.0, 4.0
    for _ in range(9):
        middle = (low + high) / 2
        low, high = (middle, high) if events(middle) > PAPER_EVENTS else (low, middle)
    events(low)  # not fewer than the paper's


def lava_seconds(network, spikes):
    """The cost of a further sample, which leaves out Lava's start."""
    found = []
    for samples in (1, 7):
        start = time.perf_counter()
        neurosar.simulate(network, spikes[:, :samples], backend="lava")
        found.append(time.perf_counter() - start)
    return (found[1] - found[0]) / 6


def compare(model, spikes, with_compile):
    networks = {t: neurosar.convert(model, spikes[:, :1], t) for t in ("loihi2", "float")}
    peers = times_on_cpu(model, spikes, (1, 4, 8, 16, 32), with_compile)
    if with_compile:
        for name, module in {
            "the model": model,
            "a hand-fused rewrite": FusedSiamese(model),
        }.items():
            torch.compiler.reset()
            compiled = torch.compile(module, dynamic=False)
            peers[f"torch.compile of {name}"] = peer_seconds(compiled, spikes, (2, 8))
    ours = {
        t: best_seconds(lambda n=n: neurosar.simulate(n, spikes), 3) / spikes.shape[1]
        for t, n in networks.items()
    }
    if has_lava():
        peers["Lava"] = lava_seconds(networks["loihi2"], spikes), 1
    events = neurosar.simulate(networks["loihi2"], spikes).synaptic_ops.mean()
    threshold = float(model.lifs[0].threshold)
    print(f"\n{events / 1e6:.0f} M synaptic operations an image, threshold {threshold:.2f}\n")
    header("simulator", "batch", "ms an image", "times neurosar on loihi2")
    for target, seconds in ours.items():
        row(
            f"neurosar, {target}",
            spikes.shape[1],
            f"{seconds * 1e3:.2f}",
            f"{seconds / ours['loihi2']:.1f}",
        )
    for name, (seconds, batch) in peers.items():
        row(name, batch, f"{seconds * 1e3:.2f}", f"{seconds / ours['loihi2']:.1f}")


def load_reference(folder):
    """The model, the test images as spikes, and their labels."""
    model = build_model(f"{folder}/checkpoints/siamese.py:SiameseSNN", {}).eval()
    model.load_state_dict(torch.load(folder / "checkpoints/siamese.pt", weights_only=True))
    with np.load(folder / "data/sentinel1-ships/test.npz") as data:
        return model, torch.from_numpy(neurosar.poisson(data["images"], 8)).float(), data["labels"]


def main():
    model, spikes, _ = load_reference(Path(sys.argv[1]))
    with_compile = "--no-compile" not in sys.argv
    compare(model, spikes, with_compile)
    raise_thresholds(model, spikes)
    compare(model, spikes, with_compile=False)


if __name__ == "__main__":
    main()
