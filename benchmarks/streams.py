"""The time of one step through `Stream` beside snnTorch's, at batch 1 with all counters on.

Usage: python benchmarks/streams.py [PART OF A NAME]
       python benchmarks/streams.py --memory [STEPS]
"""

import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice

import numpy as np
from memory import peak_megabytes

import neurosar

RATE, STEPS, PEER_STEPS = 0.1, 20_000, 1000


def networks():
    """name: (model, shape of the input, whether that is spikes, target)"""
    import snntorch as snn
    from peers import Stack, convolutional, dense, leaky, recurrent
    from torch import nn

    def decoder():
        return Stack(*dense(100, 256, 256).layers, nn.Linear(256, 2))

    def alpha():
        cells = snn.Alpha(0.9, 0.8, init_hidden=True)
        return Stack(nn.Linear(100, 256), cells, nn.Linear(256, 10), leaky())

    found = {
        f"100-256-256-10, {kind}, {target}": (dense(100, 256, 256, 10), (100,), kind, target)
        for target in ("loihi2", "float")
        for kind in ("spikes", "values")
    }
    return found | {
        "linear head 100-256-256-2": (decoder(), (100,), "values", "loihi2"),
        "recurrent 700-256-20": (recurrent(700, 256, 20), (700,), "spikes", "loihi2"),
        "program 100-256-10": (alpha(), (100,), "spikes", "loihi2"),
        "conv 5x5, 12-32": (
            convolutional((2, 34, 34), (12, 32), 5),
            (2, 34, 34),
            "spikes",
            "loihi2",
        ),
    }


def converted(model, shape, kind, target):
    import torch
    from peers import set_firing_rates

    given = torch.rand(100, 4, *shape)
    given = (given < RATE).float() if kind == "spikes" else given
    set_firing_rates(model, given[:30], RATE)
    return neurosar.convert(model, given[:, :1], data=given, target=target), given[
        :, :1
    ].contiguous()


def microseconds(step, chunks, count):
    """The mean in CPU time, with the steps that count a block, and two percentiles in wall time."""
    for chunk in chunks:
        step(chunk)
    each, started = [], time.process_time()
    for chunk in islice(cycle(chunks), count):
        start = time.perf_counter()
        step(chunk)
        each.append(time.perf_counter() - start)
    return 1e6 * np.array([(time.process_time() - started) / count, *np.percentile(each, [50, 99])])


def latency(part):
    import torch
    from timing import header, row

    header("network", "snnTorch, us", "Stream", "speed-up", "median", "99th percentile")
    torch.manual_seed(0)
    for name, (model, *how) in networks().items():
        if part in name:
            network, given = converted(model, *how)
            with torch.no_grad():
                model(given)
                theirs = microseconds(model.layers, list(given), PEER_STEPS)[0]
            ours = microseconds(neurosar.Stream(network), given.split(1), STEPS)
            figures = theirs, ours[0], theirs / ours[0], *ours[1:]
            row(name, *(f"{each:.1f}" for each in figures))


def memory(steps):
    """It runs in a process of its own, which opens the network from a file."""
    network, _ = converted(*next(iter(networks().values())))
    with tempfile.TemporaryDirectory() as folder:
        network.save(path := f"{folder}/net.h5")
        subprocess.run([sys.executable, __file__, "--run", path, str(steps)], check=True)


def run(path, steps):
    stream = neurosar.Stream(neurosar.load(path), step_time=1e-3)
    chunks = list(np.random.default_rng(0).random((997, 1, 1, 100)) < RATE)
    for chunk in islice(cycle(chunks), int(steps)):
        stream(chunk)
    seconds = time.process_time()
    neurosar.report(stream.run())
    print(
        f"{stream.steps:,} single steps: {seconds:.0f} s, {peak_megabytes():.0f} MB with the report"
    )


if __name__ == "__main__":
    option, *rest = sys.argv[1:] or [""]
    if option == "--memory":
        memory(int(rest[0]) if rest else 10_000_000)
    elif option == "--run":
        run(*rest)
    else:
        latency(option)
