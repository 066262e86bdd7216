"""Other kinds of network beside snnTorch, with random weights and 10% of all neurons firing.

Usage: python benchmarks/shapes.py [PART OF A NAME]
"""

import sys
from functools import partial

import torch
from peers import convolutional, dense, recurrent, set_firing_rates, vgg9
from timing import best_seconds, header, peer_seconds, row

import neurosar

RATE = 0.1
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


def draw(name, steps, samples, shape):
    """The input that the name asks for, and the types that it is given in."""
    if "real still" in name:
        return torch.rand(samples, *shape).expand(steps, samples, *shape), [torch.float32]
    if "real" in name:
        return torch.randn(steps, samples, *shape), [torch.float32]
    # The same float32 tensor, and spikes as data files and neurosar.poisson hold them.
    return (torch.rand(steps, samples, *shape) < RATE).float(), [torch.float32, torch.uint8]


def main():
    header(
        "network", "steps", "batch", "snnTorch, ms a sample", "neurosar", "speed-up", "from uint8"
    )
    for name, (make, shape, steps, samples) in NETWORKS.items():
        if sys.argv[1:] and sys.argv[1] not in name:
            continue
        torch.manual_seed(0)
        model, (inputs, kinds) = make(shape), draw(name, steps, samples, shape)
        set_firing_rates(model, inputs[:50, :4], RATE)
        network = neurosar.convert(model, inputs[:, :4])
        for batch, sizes in ((1, [1]), (samples, [samples // 16, samples // 4, samples])):
            theirs, _ = peer_seconds(model, inputs, sizes)
            given = [inputs[:, :batch].to(kind).contiguous() for kind in kinds]
            ours = [best_seconds(partial(neurosar.simulate, network, x)) / batch for x in given]
            gains = [f"{theirs / seconds:.1f}" for seconds in ours] + ["-"] * (2 - len(ours))
            row(name, steps, batch, f"{theirs * 1e3:.3g}", f"{ours[0] * 1e3:.3g}", *gains)


if __name__ == "__main__":
    main()
