"""The memory and CPU time of ten million steps, and of samples of very unequal lengths.

Run it as `python benchmarks/long_runs.py [steps]`. The input is synthetic.
"""

import resource
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import snntorch as snn
from torch import manual_seed, nn

import neurosar

SIZES = 100, 256, 256, 10
CHUNK = 10_000


def network():
    manual_seed(0)
    layers = []
    for inputs, outputs in pairwise(SIZES):
        layers += [nn.Linear(inputs, outputs), snn.Leaky(0.9, threshold=0.5, init_hidden=True)]
    data = spikes(50, 8).astype(np.float32)
    return neurosar.convert(nn.Sequential(*layers), data[0], steps=50, data=data, target="loihi2")


def spikes(steps, samples, seed=0):
    return np.random.default_rng(seed).random((steps, samples, SIZES[0]), np.float32) < 0.1


def measured(what, work):
    start = time.process_time()
    found = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{what}: {time.process_time() - start:.2f} s of CPU, {peak:.0f} MiB at the peak so far")
    return found


def main(steps):
    net = measured("converting", network)
    stream, chunks = neurosar.Stream(net, step_time=1e-3), [spikes(CHUNK, 1, x) for x in range(7)]
    measured("the first chunk", lambda: stream(chunks[0]))
    measured(
        f"{steps:,} steps",
        lambda: any(stream(chunks[x % 7]) is None for x in range(1, steps // CHUNK)),
    )
    run = measured("its run", stream.run)
    print(*measured("its report", lambda: neurosar.report(run)).findings, sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        run.save(path := Path(folder, "run.h5"))
        print(f"its file: {path.stat().st_size / 1e6:.1f} MB")

    even = spikes(100, 2000)
    measured("2,000 samples of 100 steps", lambda: neurosar.simulate(net, even))
    lengths = {
        "2,000 samples of 20 to 180 steps": np.random.default_rng(0).integers(20, 181, 2000),
        "2,000 samples of 50 steps and one of 100,000": [50] * 2000 + [100_000],
    }
    for what, each in lengths.items():
        samples = [spikes(length, 1, seed)[:, 0] for seed, length in enumerate(each)]
        run = measured(what, lambda samples=samples: neurosar.simulate(net, samples))
        measured("their report", lambda run=run: neurosar.report(run))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
