"""How long mapping takes, and what each way of mapping costs.

Usage: python benchmarks/mapping.py FOLDER COMPACT.pt, with FOLDER as for reference.py and a
checkpoint of the preset compact that was trained on its ships.
"""

import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from memory import peak_megabytes

import neurosar
from neurosar.support.text import si

LARGE_SIDE = 208
WAYS = ("energy", "latency", "fewest-cores", "in-order")
SHAPES = ("dense 784-1000-10", "recurrent 700-256-20", "conv 5x5, 12-32", "conv 3x3, 64-128-256")


def enlarged(model, target):
    """The reference's layers on larger chips: ten times its neurons, and its dense weights."""
    import torch

    torch.manual_seed(0)
    inputs = 2 * 128 * (LARGE_SIDE // 8) ** 2
    if target == "loihi1":  # whose cores cannot take that fan-in
        model.backbone = lambda *given: torch.nn.functional.max_pool2d(
            type(model).backbone(model, *given), 4
        )
        inputs = 2 * 128 * (LARGE_SIDE // 32) ** 2
    model.fc1 = torch.nn.Linear(inputs, 128)
    return model


def measure(path, spikes):
    """In a process of its own, for its memory."""
    network, cells = neurosar.load(path), []
    start = time.perf_counter()
    mapped = neurosar.remap(network)
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    for way in WAYS:
        each = mapped if way == "energy" else neurosar.remap(network, way)
        report = neurosar.report(neurosar.simulate(each, np.load(spikes)))
        cells.append(f"{report.cores:,}, {si(report.energy, 'J')}, {si(report.latency, 's')}")
    print(f"{seconds:.1f} | {peak:.0f} | {mapped.mapping.chips} | {' | '.join(cells)}")


def networks(folder, compact):
    """Each with its name, not yet mapped, and input that it was not calibrated on."""
    import torch
    from drawn_shapes import RATE
    from peers import set_firing_rates
    from reference import load_reference
    from shapes import NETWORKS

    for is_large, target in product((False, True), ("loihi2", "loihi1")):
        model, spikes, _ = load_reference(folder)
        if is_large:
            model = enlarged(model, target)
            spikes = spikes[:, :4].repeat(1, 1, 1, 4, 4)[..., :LARGE_SIDE, :LARGE_SIDE]
        first, rest = spikes.tensor_split(2, 1)
        network = neurosar.convert(model, first[:, :1], target, data=first, mapping="none")
        name = "ten times the reference" if is_large else "the reference"
        yield f"{name}, `{target}`", network, rest.to(torch.uint8)
    ships = folder / "data" / "sentinel1-ships"
    network = neurosar.convert(compact, data=ships / "train.npz", mapping="none")
    yield "`compact`", network, np.load(ships / "test.npz")["images"]
    for name in SHAPES:
        make, shape, steps, _ = NETWORKS[name]
        torch.manual_seed(0)
        model, spikes = make(shape), (torch.rand(steps, 16, *shape) < RATE).float()
        set_firing_rates(model, spikes[:, :4], RATE)
        network = neurosar.convert(model, spikes[:, :1], data=spikes[:, :8], mapping="none")
        yield name, network, spikes[:, 8:].to(torch.uint8)


def main():
    from timing import header, row

    header("network", "seconds", "peak MB", "chips", *(f"`{way}`" for way in WAYS))
    for name, network, inputs in networks(Path(sys.argv[1]), sys.argv[2]):
        with tempfile.TemporaryDirectory() as folder:
            network.save(f"{folder}/net.h5")
            np.save(f"{folder}/inputs.npy", inputs)
            call = [sys.executable, __file__, f"{folder}/net.h5", f"{folder}/inputs.npy"]
            found = subprocess.run(call, stdout=subprocess.PIPE, text=True, check=True).stdout
        row(name, found.strip())


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1].endswith(".h5") else main()
