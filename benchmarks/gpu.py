"""The back end cuda on a GPU: is it equal to the engine, and how fast is it beside its peers?

Usage: python benchmarks/gpu.py [FOLDER] [--small] [--no-compile]

FOLDER is as for reference.py, and adds the reference network. The others have random weights and
10% of all neurons firing. All simulators get the same float32 input on the device. neurosar runs
`simulate` on loihi2 with all counters, and each peer runs at the better of two batch sizes.
SpikingJelly takes part if it is installed. It is compiled only for the reference, since unrolling
many steps takes minutes. Peers are left out once the time is nearly up.

--small runs tiny networks, and needs no GPU with TRITON_INTERPRET=1. Its times mean nothing.
"""

import argparse
import sys
import time
import traceback
from dataclasses import astuple
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peers
import rivals
import torch
import triton
from drawn_shapes import RATE
from reference import load_reference
from shapes import NETWORKS
from timing import best_seconds, header, row

import neurosar
from neurosar.cuda.device import chosen_device

LAST_START = 250
"""No peer starts after so many seconds, so that the run ends within five minutes."""
STILL = "real-valued image"
# name: (model, input shape, steps, samples)
LARGE = {
    "VGG-9": (peers.vgg9, (3, 32, 32), 4, 512),
    f"VGG-9, {STILL}": (peers.vgg9, (3, 32, 32), 4, 512),
    "events, 32-64-128-128": (
        partial(peers.convolutional, widths=(32, 64, 128, 128)),
        (2, 128, 128),
        20,
        128,
    ),
    "dense 784-1000-10": (*NETWORKS["dense 784-1000-10"][:3], 8192),
    "recurrent 700-256-20": (*NETWORKS["recurrent 700-256-20"][:3], 2048),
}
SMALL = {
    f"conv, {STILL}": (partial(peers.convolutional, widths=(12,)), (2, 6, 6), 4, 4),
    "recurrent": (lambda _: peers.recurrent(30, 20, 10), (30,), 6, 4),
}


class Work(NamedTuple):
    name: str
    model: torch.nn.Module
    inputs: torch.Tensor
    labels: np.ndarray | None = None


def works(networks, folder, device):
    if folder:
        model, spikes, labels = load_reference(folder)
        spikes = spikes.to(device).repeat(1, 4, 1, 1, 1)
        yield Work("the reference", model.to(device), spikes, np.tile(labels, 4))
    for name, (make, shape, steps, samples) in networks.items():
        torch.manual_seed(0)
        model, inputs = make(shape).to(device), torch.rand(steps, samples, *shape, device=device)
        inputs = inputs[:1].expand_as(inputs) if STILL in name else (inputs < RATE).float()
        peers.set_firing_rates(model, inputs[:50, :4], RATE)
        yield Work(name, model, inputs)


def counted(run):
    """Everything that a run has found."""
    tallies = [each for layer in run.layers.values() for each in astuple(layer)]
    return [run.output, run.cores.counts, run.raster.spikes, run.provenance.hashes, *tallies]


def ours(work):
    """Whether all samples equal the engine's, and seconds a sample, also with the float model."""
    network = neurosar.convert(work.model, work.inputs[:, :1])
    steps, samples = work.inputs.shape[:2]
    given = work.inputs[0] if STILL in work.name else work.inputs
    simulate = partial(neurosar.simulate, network, given, steps=steps)
    found, wanted = simulate(backend="cuda"), simulate(backend="engine")
    is_equal = all(map(np.array_equal, counted(found), counted(wanted)))
    times = {"neurosar": best_seconds(partial(simulate, backend="cuda"), 0.7) / samples}
    if work.labels is not None:
        labelled = partial(simulate, backend="cuda", labels=work.labels)
        times["with labels"] = best_seconds(labelled, 0.7) / samples
    return is_equal and wanted.synaptic_ops.all(), times


def theirs(work, rival):
    """Seconds a sample. Each batch size compiles anew, so a compiled peer takes only the larger."""
    samples = work.inputs.shape[1]
    sizes = [samples] if rival.is_compiled else [samples // 4, samples]
    found = rival.seconds(work.model, work.inputs, sizes)
    return found and found[0]


def attempt(what, compute, *given):
    """One failure leaves the other figures worth having."""
    try:
        return compute(*given)
    except Exception:
        print(f"{what} failed:\n{traceback.format_exc()}", file=sys.stderr)
        return None


def print_table(results, columns):
    print("\nMicroseconds a sample, and in brackets how many times neurosar's that is.\n")
    header("work", "samples", "equal", *columns)
    for work, is_equal, times in results:
        own = times.get("neurosar", np.nan)
        cells = {name: f"{x * 1e6:.3g} ({x / own:.1f})" for name, x in times.items() if x}
        timed = (cells.get(name, "not timed") for name in columns)
        row(work.name, work.inputs.shape[1], "yes" if is_equal else "NO", *timed)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--no-compile", action="store_true")
    asked, start, device = parser.parse_args(), time.monotonic(), chosen_device()
    if device.type != "cuda" and (asked.folder or not asked.small):
        parser.error("Triton's interpreter is quick enough only for --small, without a folder.")
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "Triton's interpreter"
    print(f"{card}, torch {torch.__version__}, Triton {triton.__version__}\n")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True

    results = []
    for work in works(SMALL if asked.small else LARGE, asked.folder, device):
        is_equal, times = attempt(work.name, ours, work) or (False, {})
        verdict = f"{'equal' if is_equal else 'NOT equal'} to the engine" if times else "FAILED"
        print(f"{work.name}: {verdict}", flush=True)
        results.append((work, is_equal, times))
    chosen = rivals.available(rivals.ON_GPU, not asked.no_compile)
    for (name, peer), (work, _, times) in product(chosen.items(), results):
        if time.monotonic() - start < LAST_START:
            times[name] = attempt(f"{name} on {work.name}", theirs, work, peer)
    print_table(results, ["neurosar", "with labels", *chosen])
    print(f"\nThis took {time.monotonic() - start:.0f} s.")
    sys.exit(not all(is_equal for _, is_equal, _ in results))


if __name__ == "__main__":
    main()
