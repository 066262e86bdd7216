"""Small snnTorch models for `stock=True`, as users write them."""

from functools import cache

import snntorch as snn
import torch
from torch import nn

import neurosar

STEPS, IMAGE, CLASSES = 25, (1, 6, 8), 4


class Branch(nn.Module):
    """Weights, some neurons, and weights again. It keeps the first neurons' voltages."""

    def __init__(self, neurons, first=None, pool=None):
        super().__init__()
        self.first = first or nn.Sequential(nn.Flatten(), nn.Linear(48, 12))
        self.neurons, self.pool = neurons, pool or nn.Identity()
        size = self.pool(self.first(torch.zeros(1, *IMAGE))).numel()
        self.second = nn.Linear(size, CLASSES)
        for parameter in (*self.first.parameters(), *self.second.parameters()):
            parameter.data *= 3
        for name, bias in self.first.named_parameters():  # so that no channel is silent
            bias.data += 0.3 * name.endswith("bias")

    def forward(self, x):
        return self.second(self.pool(self.neurons(self.first(x))[0]).flatten(1))


def by_channel(*values):
    return torch.tensor(values).reshape(-1, 1, 1)


ZERO = {"reset_mechanism": "zero", "reset_delay": False}
BRANCHES = {
    "dense": lambda: Branch(snn.Leaky(0.9)),
    "conv": lambda: Branch(snn.Leaky(0.9), nn.Conv2d(1, 3, 3), nn.MaxPool2d(2)),
    "recurrent": lambda: Branch(snn.RLeaky(0.9, linear_features=12)),
    "one_to_one": lambda: Branch(snn.RLeaky(0.8, V=0.4, all_to_all=False)),
    "at_once": lambda: Branch(snn.Leaky(0.9, threshold=0.6, reset_delay=False)),
    "no_reset": lambda: Branch(snn.Leaky(0.7, reset_mechanism="none")),
    "no_leak": lambda: Branch(snn.Leaky(1.0)),
    "zero_recurrent": lambda: Branch(snn.RLeaky(0.9, linear_features=12, **ZERO)),
    "second_order": lambda: Branch(snn.Synaptic(0.5, 0.8, **ZERO)),
    "thresholds": lambda: Branch(snn.Leaky(0.9, threshold=torch.linspace(0.5, 2, 12))),
    "decays": lambda: Branch(snn.Leaky(by_channel(0.9, 0.5, 0.9)), nn.Conv2d(1, 3, 3)),
}


class Model(nn.Module):
    """Some branches side by side, which end in one layer. It takes an image, or steps of spikes."""

    def __init__(self, *names, last=None):
        super().__init__()
        self.branches = nn.ModuleDict({name: BRANCHES[name]() for name in names})
        self.last = last or snn.Leaky(0.9)

    def forward(self, x):
        for each in (self.last, *(branch.neurons for branch in self.branches.values())):
            each.reset_mem()
        found = []
        for now in x if x.ndim == 5 else [x] * STEPS:
            currents = [branch(now) for branch in self.branches.values()]
            found.append(self.last(sum(currents[1:], currents[0])))
        return torch.stack([each[0] for each in found]), torch.stack([each[-1] for each in found])


def images(count=24, seed=0):
    return torch.rand(count, *IMAGE, generator=torch.Generator().manual_seed(seed))


def spike_trains(count=12):
    rates = images(count) * 0.6
    return torch.bernoulli(rates.expand(STEPS, *rates.shape), generator=torch.manual_seed(0))


def model_of(*names, **last):
    torch.manual_seed(0)
    return Model(*names, last=snn.Leaky(0.9, **last)).eval()


@cache
def converted(*names, stock=True, **options):
    return neurosar.convert(model_of(*names), images(), data=images(), stock=stock, **options)
