"""Networks of several kinds whose shapes, neurons, activity and input are drawn from a seed."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import snntorch as snn
import torch
from peers import Stack, leaky
from torch import nn

RATE = 0.1
_WORK = 6e9
"""The multiplications of snnTorch for all samples of a case. It sets how many there are."""
_INPUT_VALUES, _MOST_SAMPLES = 2e7, 1024


class Case(NamedTuple):
    model: Stack
    shape: tuple[int, ...]
    steps: int
    samples: int
    given: str = "spikes"
    """What the input is: "spikes", "real values" or a "real still image"."""
    rate: float = RATE
    """The share of inputs and neurons that fire in a step."""


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.neuron = self.pick(0.5, 0.8, 0.9, 0.95), self.pick("subtract", "zero")

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        """Each doubling is as likely as any other."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def whole(self, low, high, multiple=1):
        return round(self.between(low, high) / multiple) * multiple

    def widths(self, low, high, multiple=1):
        return sorted(self.whole(low, high, multiple) for _ in range(self.pick(2, 3)))

    def dense(self, low, high, loops=False):
        sizes = [self.whole(low, min(high, 2000)), *self.widths(low, high)[1:], self.whole(2, 40)]
        layers = []
        for inputs, outputs in pairwise(sizes):
            layers += [nn.Linear(inputs, outputs), leaky(*self.neuron)]
        for index in range(1, len(layers) - 2, 2) if loops else ():
            size = layers[index - 1].out_features
            layers[index] = snn.RLeaky(self.neuron[0], linear_features=size, init_hidden=True)
        return Stack(*layers), (sizes[0],)

    def convolutional(self, widths, stride=1, is_depthwise=False):
        shape = self.pick(1, 2, 3), self.whole(20, 64), self.whole(20, 64)
        layers = []
        for inputs, outputs in pairwise((shape[0], *widths)):
            size = self.pick(3, 3, 5)
            convs = [nn.Conv2d(inputs, outputs, size, stride, size // 2)]
            if is_depthwise and layers:
                spatial = nn.Conv2d(inputs, inputs, size, stride, size // 2, groups=inputs)
                convs = [spatial, nn.Conv2d(inputs, outputs, 1)]
            for conv in convs:
                layers += [conv, nn.BatchNorm2d(conv.out_channels), leaky(*self.neuron)]
            layers += [nn.MaxPool2d(2)] * (stride == 1)
        features = nn.Sequential(*layers).eval()(torch.zeros(1, *shape)).numel()
        return Stack(*layers, nn.Flatten(), nn.Linear(features, 10), leaky(*self.neuron)), shape

    def plain(self):
        return self.convolutional(self.widths(16, 128, 8))


KINDS = {
    # The model with its input's shape, and the fewest and most steps.
    "dense": lambda d: (d.dense(100, 1000), 10, 200),
    "tiny dense": lambda d: (d.dense(8, 64), 10, 200),
    "very wide dense": lambda d: (d.dense(1500, 4000), 8, 50),
    "recurrent": lambda d: (d.dense(60, 700, loops=True), 20, 200),
    "convolutional": lambda d: (d.plain(), 4, 25),
    "odd channels": lambda d: (d.convolutional([w | 1 for w in d.widths(3, 100)]), 4, 25),
    "very wide convolutional": lambda d: (d.convolutional(d.widths(96, 384, 32)), 4, 10),
    "depthwise": lambda d: (d.convolutional(d.widths(16, 128, 8), is_depthwise=True), 4, 25),
    "strided": lambda d: (d.convolutional(d.widths(16, 128, 8), d.pick(2, 2, 3)), 4, 25),
    "busy dense": lambda d: (d.dense(100, 2000), 10, 200),
    "busy convolutional": lambda d: (d.convolutional(d.widths(16, 256, 8)), 4, 25),
    "few steps": lambda d: (d.pick(d.plain, lambda: d.dense(100, 1000))(), 1, 3),
    "dense, real values": lambda d: (d.dense(20, 1000), 10, 200),
    "dense, real still image": lambda d: (d.dense(100, 1000), 4, 50),
    "convolutional, real values": lambda d: (d.plain(), 4, 25),
    "convolutional, real still image": lambda d: (d.plain(), 4, 25),
}


def drawn(kind, seed):
    """A case of one of the `KINDS`."""
    dice = Dice([seed, *kind.encode()])
    torch.manual_seed(seed)
    (model, shape), *steps = KINDS[kind](dice)
    steps, work, x = dice.whole(*steps), 0, torch.zeros(1, *shape)
    for layer in model.eval().layers:
        x = layer(x)
        if isinstance(layer, nn.Linear | nn.Conv2d):  # a neuron costs some hundred products
            work += x.numel() * (layer.weight[0].numel() + 300)
    samples = min(_WORK / work / steps, _INPUT_VALUES / np.prod(shape) / steps, _MOST_SAMPLES)
    rate = dice.between(0.3, 0.5) if "busy" in kind else dice.between(0.03, 0.2)
    given = kind.partition(", ")[2] or "spikes"
    return Case(model, shape, steps, max(16, int(samples) // 16 * 16), given, rate)


def described(case):
    """Its shapes in a few words."""
    words = ["x".join(map(str, case.shape))]
    for layer in case.model.layers:
        if isinstance(layer, nn.Linear):
            words.append(str(layer.out_features))
        elif isinstance(layer, nn.Conv2d):
            words.append(f"{layer.out_channels}c{layer.kernel_size[0]}")
    return f"{'-'.join(words)}, {case.rate:.0%} firing"
