"""Other kinds of network beside snnTorch, with random weights.

    python benchmarks/shapes.py [PART OF A NAME] [--seed N [--draws 2] [--rivals]]

In the fixed networks, a tenth of all neurons fire. With a seed, the shapes, neurons and firing
rates of each kind are drawn at random, and the table has the worst draw of each kind. One draw
of all kinds takes about a minute.
"""

import argparse
import warnings
from functools import partial

import rivals
import torch
from drawn_shapes import KINDS, Case, described, drawn
from peers import convolutional, dense, recurrent, set_firing_rates, vgg9
from timing import best_seconds, header, peer_seconds, row

import neurosar

# name: (model, input shape, steps, samples)
NETWORKS = {
    "dense 784-1000-10": (lambda _: dense(784, 1000, 10), (784,), 25, 1024),
    "recurrent 700-256-20": (lambda _: recurrent(700, 256, 20), (700,), 100, 256),
    "long 64-128-128-10": (lambda _: dense(64, 128, 128, 10), (64,), 2000, 128),
    "conv 5x5, 12-32": (lambda s: convolutional(s, (12, 32), 5), (2, 34, 34), 25, 128),
    "conv 3x3, 8-16": (lambda s: convolutional(s, (8, 16)), (1, 28, 28), 10, 512),
    "conv stride 2, 24-36-48": (
        lambda s: convolutional(s, (24, 36, 48), 3, 2, pool=1),
        (3, 66, 200),
        16,
        32,
    ),
    "conv 3x3, 64-128-256": (lambda s: convolutional(s, (64, 128, 256)), (3, 32, 32), 4, 128),
    "conv 4 groups, 20-44-100": (
        lambda s: convolutional(s, (20, 44, 100), groups=4),
        (5, 37, 51),
        6,
        128,
    ),
    "dense 80-256-256-35, real values": (lambda _: dense(80, 256, 256, 35), (80,), 100, 256),
    "VGG-9, real still image": (vgg9, (3, 32, 32), 4, 32),
}


def fixed(name):
    make, shape, steps, samples = NETWORKS[name]
    torch.manual_seed(0)
    given = name[name.index("real") :] if "real" in name else "spikes"
    return Case(make(shape), shape, steps, samples, given)


def prepared(case):
    """Set the model's thresholds, and give its float32 input and its network."""
    size = case.steps, case.samples, *case.shape
    if case.given == "spikes":
        inputs = (torch.rand(size) < case.rate).float()
    else:
        inputs = torch.rand(size[1:]).expand(size) if "still" in case.given else torch.randn(size)
    set_firing_rates(case.model, inputs[:50, :4], case.rate)
    return inputs, neurosar.convert(case.model, inputs[:, :4])


def batch_sizes(case):
    return [case.samples // 16, case.samples // 4, case.samples]


def time_fixed(part):
    header(
        "network", "steps", "batch", "snnTorch, ms a sample", "neurosar", "speed-up", "from uint8"
    )
    for name in (name for name in NETWORKS if part in name):
        inputs, network = prepared(case := fixed(name))
        # The same float32 tensor, and spikes as data files and neurosar.poisson hold them.
        kinds = [torch.float32] + [torch.uint8] * (case.given == "spikes")
        for batch, sizes in ((1, [1]), (case.samples, batch_sizes(case))):
            theirs, _ = peer_seconds(case.model, inputs, sizes)
            given = [inputs[:, :batch].to(kind).contiguous() for kind in kinds]
            ours = [best_seconds(partial(neurosar.simulate, network, x)) / batch for x in given]
            gains = [f"{theirs / seconds:.1f}" for seconds in ours] + ["-"] * (2 - len(ours))
            row(name, case.steps, batch, f"{theirs * 1e3:.3g}", f"{ours[0] * 1e3:.3g}", *gains)


def time_drawn(part, seeds, names):
    header("kind", "its worst draw", "steps", "best rival", "ms a sample", "neurosar", "speed-up")
    for kind in (kind for kind in KINDS if part in kind):
        found = []
        for seed in seeds:
            inputs, network = prepared(case := drawn(kind, seed))
            timed = case.model, inputs, batch_sizes(case), 0.1
            theirs, best = min((rivals.ON_CPU[name].seconds(*timed)[0], name) for name in names)
            work = partial(neurosar.simulate, network, inputs.contiguous(), batch_first=False)
            ours = best_seconds(work, 0.3) / case.samples
            found.append((theirs / ours, described(case), case.steps, best, theirs, ours))
        gain, *cells, theirs, ours = min(found)
        row(kind, *cells, f"{theirs * 1e3:.3g}", f"{ours * 1e3:.3g}", f"{gain:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--draws", type=int, default=2, help="how many networks of each kind")
    parser.add_argument("--rivals", action="store_true", help="time SpikingJelly on them too")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore", neurosar.NeurosarWarning)  # random weights round badly
    if arguments.seed is None:
        time_fixed(arguments.part)
    else:
        first = arguments.seed * arguments.draws
        names = rivals.available(with_compile=False) if arguments.rivals else ["snnTorch"]
        time_drawn(arguments.part, range(first, first + arguments.draws), names)


if __name__ == "__main__":
    main()
