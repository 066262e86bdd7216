"""Training for an FPGA beside quantising after training, and the paper's p against accuracy.

Usage: python benchmarks/fpga_training.py FOLDER WORK [separable] [plain] [widths] [p] [--seeds N]
FOLDER holds MSTAR as train.npz and test.npz. WORK keeps the checkpoints, so that a stopped script
goes on where it was.
"""

import argparse
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from timing import header, row
from torch import nn

import neurosar

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("work", type=Path)
parser.add_argument("parts", nargs="*", default=["separable", "plain", "widths", "p"])
parser.add_argument("--seeds", type=int, default=3)
asked = parser.parse_args()
TRAIN, TEST, SEEDS = asked.folder / "train.npz", asked.folder / "test.npz", range(asked.seeds)
TUNING = {"epochs": 8, "learning_rate": 2e-3}


def block(inputs, outputs, taps, stride=1, dilation=1, groups=1):
    zeros = dilation * (taps // 2)
    conv = nn.Conv2d(inputs, outputs, taps, stride, zeros, dilation, groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU()]


def with_head(layers, channels):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


def plain(dilation=1):
    layers = []
    for sizes in (1, 16, 5, 2), (16, 32, 3, 1), (32, 64, 3, 1):
        layers += [*block(*sizes, dilation), nn.MaxPool2d(2)]
    return with_head(layers + block(64, 64, 3, 1, dilation), 64)


def separable():
    layers = [*block(1, 16, 5, 2), nn.MaxPool2d(2)]
    for inputs, outputs, stride in (16, 32, 1), (32, 48, 2), (48, 64, 1), (64, 96, 2):
        layers += block(inputs, inputs, 3, stride, groups=inputs) + block(inputs, outputs, 1)
    return with_head(layers, 96)


def trained(name, make, seed, **options):
    path = asked.work / f"{name}-{seed}.pt"
    if not path.exists():
        torch.manual_seed(seed)
        rate = 1e-2 if make is separable else 3e-3
        usual = {"epochs": 20, "learning_rate": rate, "schedule": "cosine", "validation": 0}
        neurosar.train(TRAIN, path, model=make(), seed=seed, **usual | options)
    return path


def emulated(make, path, method="direct", **options):
    options |= {"checkpoint": path, "calibration": TRAIN, "compare": False}
    return neurosar.fpga.emulate(make(), TEST, method=method, **options)


def accuracy(runs, answers="predictions"):
    shares = [(getattr(run, answers) == run.labels).mean() for run in runs]
    return f"{np.mean(shares):.1%} ({', '.join(f'{100 * each:.1f}' for each in shares)})"


def at_four_bits(make):
    name, runs = make.__name__, []
    header("network", "float", "quantised", "trained on, then quantised", "trained for the FPGA")
    for seed in SEEDS:
        first = trained(name, make, seed)
        tuned = partial(trained, make=make, seed=seed, weights=first, **TUNING)
        paths = first, tuned(f"{name}-longer"), tuned(f"{name}-4", target="zcu102", bits=4)
        runs.append([emulated(make, path, bits=4) for path in paths])
    columns = list(zip(*runs, strict=True))
    row(name, accuracy(columns[0], "float_predictions"), *map(accuracy, columns))


def widths():
    header("network", "setting", "layers at 16 bits", "cycles", "answers kept", "accuracy")
    for make, options in product((plain, separable), ({"bits": 16}, {"bits": 8}, {})):
        run = emulated(make, trained(make.__name__, make, 0), "auto", **options)
        wide = list(neurosar.report(run).layer_bits.values()).count(16)
        figures = wide, run.cycles, f"{run.same_predictions:.1%}", accuracy([run])
        row(make.__name__, options or "default", *figures)


def p():
    header("p", "exact form", "its cycles", "dilated by p", "its cycles")
    for side in 2, 4:
        cells = []
        for name, make in ("plain", plain), (f"dilated-{side}", partial(plain, side)):
            paths = [trained(name, make, seed) for seed in SEEDS]
            runs = [emulated(make, path, "split-composite", p=side, bits=16) for path in paths]
            cells += accuracy(runs), runs[0].cycles
        row(side, *cells)


asked.work.mkdir(parents=True, exist_ok=True)
warnings.simplefilter("ignore", neurosar.NeurosarWarning)
parts = {make.__name__: partial(at_four_bits, make) for make in (separable, plain)}
for part in asked.parts:
    (parts | {"widths": widths, "p": p})[part]()
