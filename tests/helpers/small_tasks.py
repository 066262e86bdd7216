"""A small spiking model, and synthetic sequences and events for it to learn from."""

import numpy as np
import snntorch as snn
import torch
from torch import nn

CHANNELS = 6
EVENT = np.dtype([("x", "i8"), ("t", "i8"), ("p", "i8")])


class Net(nn.Module):
    """It returns spikes and voltages for each step, or with `reduces` the voltages' mean."""

    def __init__(self, outputs=2, shape=None, reduces=False):
        super().__init__()
        self.shape, self.reduces = shape or (outputs,), reduces
        self.first, self.second = nn.Linear(CHANNELS, 12), nn.Linear(12, outputs)
        self.hidden, self.out = snn.Leaky(0.8, 0.5), snn.Leaky(0.8, 0.3)
        self.level = snn.Leaky(0.5, reset_mechanism="none")

    def forward(self, x):
        v, w, level = (each.reset_mem() for each in (self.hidden, self.out, self.level))
        spikes, levels = [], []
        for step in x:
            fired, v = self.hidden(self.first(step), v)
            current = self.second(fired)
            fired, w = self.out(current, w)
            _, level = self.level(current, level)
            spikes.append(fired)
            levels.append(level.view(-1, *self.shape))
        levels = torch.stack(levels)
        return torch.stack(spikes), levels.mean(0) if self.reduces else levels


def net(*arguments, **options):
    torch.manual_seed(0)
    return Net(*arguments, **options)


def sequences(count=12, seed=0):
    """Samples of 3 to 7 steps, in which the class's half of the channels is the busier."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    rates = np.where(np.arange(CHANNELS) // 3 == labels[:, None], 0.8, 0.1)
    samples = [random.random((random.integers(3, 8), CHANNELS)) < rate for rate in rates]
    return [each.astype(np.float32) for each in samples], labels


def as_events(sample):
    """Give a step's spikes at its start, in steps of 1 ms."""
    steps, channels = np.nonzero(sample)
    found = np.zeros(len(steps), EVENT)
    found["x"], found["t"] = channels, steps * 1000
    return found


def recordings(count=12, seed=0):
    """Events with the frames that they bin to. Each has one in its first and its last step."""
    samples, labels = sequences(count, seed)
    for sample in samples:
        sample[[0, -1], [0, -1]] = 1
    return list(map(as_events, samples)), samples, labels


def targets(samples):
    """A value for each step: the difference between the two halves of the channels."""
    return [(x[:, :3].sum(1) - x[:, 3:].sum(1))[:, None] / 3 for x in samples]
