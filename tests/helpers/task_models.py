"""Small snnTorch models whose outputs mean different things, and input for them."""

from functools import cache

import snntorch as snn
import torch
from torch import nn

import neurosar

STEPS, SAMPLES, OUTPUTS = 12, 20, 6
SPIKES = (torch.rand(STEPS, SAMPLES, 8, generator=torch.Generator().manual_seed(0)) < 0.4).float()


def _first_spike(spikes):
    return (spikes.cumsum(0) == 0).float().sum(0)


HEADS = {
    "spikes": lambda spikes, volts: spikes,
    "volts": lambda spikes, volts: volts,
    "batch first": lambda spikes, volts: volts.transpose(0, 1),
    "steps last": lambda spikes, volts: volts.permute(1, 2, 0),
    "merged": lambda spikes, volts: volts.flatten(0, 1),
    "one value": lambda spikes, volts: volts[:, :, 0],
    "sum": lambda spikes, volts: volts.sum(0),
    "mean": lambda spikes, volts: volts.mean(0),
    "last": lambda spikes, volts: volts[-1],
    "max": lambda spikes, volts: volts.amax(0),
    "first spike": lambda spikes, volts: _first_spike(spikes),
    "map": lambda spikes, volts: volts.unflatten(2, (3, 1, 2)),
}


class Decoder(nn.Module):
    def __init__(self, head):
        super().__init__()
        torch.manual_seed(1)
        self.head = HEADS[head]
        self.fc, self.top = nn.Linear(8, OUTPUTS), nn.Linear(OUTPUTS, OUTPUTS)
        self.fc.weight.data = self.fc.weight.data * 2 + 0.05
        self.lif, self.out = snn.Leaky(0.9), snn.Leaky(0.8, reset_mechanism="none")

    def forward(self, x):
        hidden, voltage, spikes, volts = self.lif.init_leaky(), self.out.init_leaky(), [], []
        for step in x:
            fired, hidden = self.lif(self.fc(step), hidden)
            _, voltage = self.out(self.top(fired), voltage)
            spikes.append(fired)
            volts.append(voltage)
        return self.head(torch.stack(spikes), torch.stack(volts))


@cache
def converted(head, target="float"):
    """The network, and what the model itself returns for `SPIKES`."""
    model = Decoder(head)
    network = neurosar.convert(model, SPIKES, target, data=SPIKES)
    return network, model(SPIKES).detach().numpy()
