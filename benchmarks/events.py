"""From event arrays to predictions, against Tonic's framing and snnTorch. It prints a table.

    python benchmarks/events.py [--samples 256] [--cpu-time]

The recordings are synthetic, with the sizes and the event rates of N-MNIST, SHD and DVS Gesture,
and the networks are untrained. Both sides get the same events, and must give the same answers.
Each network runs on counts of events, and on one spike for each bin that has any.
"""

import argparse
import time

import numpy as np
import snntorch as snn
import tonic
import torch
from timing import best_seconds, header, row
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import neurosar

STEP_TIME = 1e-3
BATCH_SIZES = (8, 32, 128, 256)
_LARGEST_BATCH_BYTES = 1 << 30


def leaky():
    return snn.Leaky(0.875, init_hidden=True)


def dense(inputs, *widths):
    sides = zip((inputs, *widths), widths, strict=False)
    return [layer for each in sides for layer in (nn.Linear(*each, bias=False), leaky())]


def convolutional():
    first, second = nn.Conv2d(2, 16, 5, 2, 1, bias=False), nn.Conv2d(16, 16, 3, 2, 1, bias=False)
    return [first, leaky(), second, leaky(), nn.Flatten(), *dense(1024, 128, 10)]


CASES = {
    # The shape of a frame, the mean steps and events of a recording, and the layers.
    "N-MNIST's size, dense": (
        (2, 34, 34),
        300,
        4000,
        lambda: [nn.Flatten(), *dense(2312, 256, 10)],
    ),
    "N-MNIST's size, convolutional": ((2, 34, 34), 300, 4000, convolutional),
    "SHD's size, dense": (
        (1, 1, 700),
        700,
        8000,
        lambda: [nn.Flatten(), *dense(700, 256, 256, 20)],
    ),
    "128 x 128, dense": (
        (2, 128, 128),
        200,
        10_000,
        lambda: [nn.Flatten(), *dense(32768, 128, 11)],
    ),
}


def recording(rng, shape, steps, count):
    events = np.zeros(count, tonic.datasets.NMNIST.dtype)
    length = int(steps * rng.uniform(0.9, 1.1)) * 1000
    for name, end in zip("pyxt", (*shape, length), strict=True):
        events[name] = rng.integers(0, end, count)
    events["t"][:2] = 0, length - 1
    return np.sort(events, order="t")


def step(model, frames):
    """Give the output's spikes [steps, batch, classes]."""
    for layer in model:
        if isinstance(layer, snn.Leaky):
            layer.reset_mem()
    return torch.stack([model(frame) for frame in frames])


@torch.no_grad()
def with_firing(model, frames, rate=0.05):
    """Scale each layer until about this share of its neurons fire in a step."""
    for end, layer in enumerate(model, 1):
        for _ in range(30 * isinstance(layer, snn.Leaky)):
            if step(model[:end], frames).mean() > rate:
                break
            model[end - 2].weight *= 1.3
    for weight in model.parameters():  # so that sums are exact in any order
        weight.copy_((weight * 1024).round() / 1024)
    return model


@torch.no_grad()
def peer(model, framing, recordings, size, kind):
    found = []
    for first in range(0, len(recordings), size):
        frames = [torch.from_numpy(framing(each)) for each in recordings[first : first + size]]
        batch = pad_sequence(frames)
        spikes = step(model, (batch.clamp_(max=1) if kind == "spikes" else batch).float())
        found += [spikes[: len(each), sample].sum(0).argmax() for sample, each in enumerate(frames)]
    return np.array(found)


def compare(shape, steps, count, layers, samples, kind):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    recordings = [recording(rng, shape, steps, count) for _ in range(samples)]
    framing = tonic.transforms.ToFrame(shape[::-1], time_window=1000, include_incomplete=True)
    frames = torch.from_numpy(framing(recordings[0]))[:40, None].float()
    model = with_firing(nn.Sequential(*layers()), frames)
    options = {"input_shape": shape, "input_kind": kind, "step_time": STEP_TIME}
    network = neurosar.convert(model, None, "float", data=recordings[:2], **options)

    most = _LARGEST_BATCH_BYTES // (4 * steps * np.prod(shape))
    timed = [
        (best_seconds(lambda n=n: peer(model, framing, recordings[:n], n, kind), 0, 2) / n, n)
        for n in {min(size, samples, most) for size in BATCH_SIZES}
    ]
    theirs, size = min(timed)
    ours = best_seconds(lambda: neurosar.simulate(network, recordings).predictions) / samples
    answers = neurosar.simulate(network, recordings[:size]).predictions
    same = (answers == peer(model, framing, recordings[:size], size, kind)).sum()
    cells = f"{theirs * 1e3:.2f}", size, f"{ours * 1e3:.3f}", f"{theirs / ours:.1f}x"
    return *cells, f"{same} of {size}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=256)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    arguments = parser.parse_args()
    if arguments.cpu_time:
        time.perf_counter = time.process_time
    header(
        "network",
        "input",
        "Tonic and snnTorch, ms",
        "batch",
        "neurosar, ms",
        "faster",
        "same answers",
    )
    for name in np.array(list(CASES))[list(arguments.cases)]:
        for kind, words in (("values", "counts"), ("spikes", "spikes")):
            row(name, words, *compare(*CASES[name], arguments.samples, kind))


if __name__ == "__main__":
    main()
