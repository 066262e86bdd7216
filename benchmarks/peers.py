"""The networks that are timed, each as an snnTorch model and as the fastest plain torch we know."""

from copy import deepcopy
from itertools import pairwise

import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn


class Stack(nn.Module):
    """Layers in a row, run step by step as snnTorch's tutorials do."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, spikes):
        for layer in self.layers:
            if isinstance(layer, snn.SpikingNeuron):
                layer.reset_mem()
        return torch.stack([self.layers(step) for step in spikes])


def leaky(beta=0.9, reset="subtract"):
    return snn.Leaky(beta, init_hidden=True, reset_mechanism=reset)


def convolutional(shape, widths, kernel=3, stride=1, groups=1, pool=2):
    """A pool follows each layer, or with `pool=1` stands where `widths` says "pool"."""
    layers, channels = [], shape[0]
    for index, width in enumerate(widths):
        if width == "pool":
            layers.append(nn.MaxPool2d(2))
            continue
        conv = nn.Conv2d(
            channels, width, kernel, stride, kernel // 2, groups=groups if index else 1
        )
        layers += [conv, nn.BatchNorm2d(width), leaky(), *[nn.MaxPool2d(pool)] * (pool > 1)]
        channels = width
    features = nn.Sequential(*layers).eval()(torch.zeros(1, *shape)).numel()
    return Stack(*layers, nn.Flatten(), nn.Linear(features, 10), leaky())


def vgg9(shape):
    widths = 64, 128, "pool", 256, 256, "pool", 512, 512, "pool", 512, 512, "pool"
    return convolutional(shape, widths, pool=1)


def dense(*sizes):
    pairs = pairwise(sizes)
    return Stack(*(layer for pair in pairs for layer in (nn.Linear(*pair), leaky())))


def recurrent(inputs, hidden, outputs):
    loop = snn.RLeaky(0.9, linear_features=hidden, init_hidden=True)
    return Stack(nn.Linear(inputs, hidden), loop, nn.Linear(hidden, outputs), leaky())


@torch.no_grad()
def set_firing_rates(model, spikes, rate):
    """Scale each layer's threshold until it fires at about this rate, as a trained one would."""
    for layer in model.eval().layers:
        if isinstance(layer, snn.SpikingNeuron):
            seen = []
            hook = layer.register_forward_hook(
                lambda _, __, out, seen=seen: seen.append(out.mean())
            )
            low, high = 1e-3, 30.0
            for _ in range(9):
                layer.threshold.fill_((low * high) ** 0.5)
                seen.clear()
                model(spikes)
                too_busy = torch.stack(seen).mean() > rate
                low, high = (
                    (float(layer.threshold), high) if too_busy else (low, float(layer.threshold))
                )
            hook.remove()


class FusedSiamese(nn.Module):
    """The reference network rewritten for torch.compile: BatchNorm folded, both branches and all
    steps in one channels-last convolution, and neurons as plain arithmetic."""

    def __init__(self, model):
        super().__init__()
        pairs = zip(model.convs, model.norms, strict=True)
        self.convs = nn.ModuleList(nn.utils.fuse_conv_bn_eval(*pair) for pair in pairs)
        self.fc1, self.fc2 = model.fc1, model.fc2
        self.thresholds = [float(lif.threshold) for lif in model.lifs]
        self.to(memory_format=torch.channels_last)

    @staticmethod
    def fire(currents, threshold):
        voltage, spikes = torch.zeros_like(currents[0]), []
        for current in currents:
            voltage = torch.where(voltage > threshold, 0, 0.5 * voltage) + current
            spikes.append((voltage > threshold).to(current.dtype))
        return torch.stack(spikes)

    def forward(self, spikes):
        steps, batch = spikes.shape[:2]
        x = spikes.reshape(-1, 1, *spikes.shape[3:])
        for conv, threshold in zip(self.convs, self.thresholds, strict=False):
            x = conv(x.contiguous(memory_format=torch.channels_last)).permute(0, 2, 3, 1)
            x = self.fire(x.unflatten(0, (steps, -1)), threshold).flatten(0, 1)
            x = F.max_pool2d(x.permute(0, 3, 1, 2), 2)
        x = self.fire(self.fc1(x.reshape(steps, batch, -1)), self.thresholds[3])
        return self.fire(self.fc2(x), self.thresholds[4])


def folded(layers):
    """Copies of a stack's layers, with each BatchNorm folded into its convolution."""
    found = []
    for layer in layers:
        if isinstance(layer, nn.BatchNorm2d):
            found[-1] = nn.utils.fuse_conv_bn_eval(found[-1], layer)
        else:
            found.append(deepcopy(layer))
    return found


class FusedStack(nn.Module):
    """A `Stack` rewritten as `FusedSiamese` is. It compiles a few steps: all would take long."""

    def __init__(self, model):
        super().__init__()
        self.layers = nn.ModuleList(folded(model.layers)).to(memory_format=torch.channels_last)
        self.compiled, self.at_rest = torch.compile(self.advance, dynamic=False), {}

    def advance(self, x, states):
        steps, states, x = len(x), dict(states), x.flatten(0, 1)
        for index, layer in enumerate(self.layers):
            if not isinstance(layer, snn.SpikingNeuron):
                x = layer(x)
                continue
            currents, spikes = x.unflatten(0, (steps, -1)), []
            voltage = states.get(index, torch.zeros_like(currents[0]))
            for current in currents:
                above = (voltage > layer.threshold).to(x.dtype)
                if isinstance(layer, snn.RLeaky):
                    current = current + layer.recurrent(above)
                voltage = layer.beta * voltage + current - above * layer.threshold
                spikes.append((voltage > layer.threshold).to(x.dtype))
            x, states[index] = torch.cat(spikes), voltage
        return x.unflatten(0, (steps, -1)), states

    def forward(self, spikes):
        # With parts of one length and states from the start, one compilation serves all calls.
        if spikes.shape[1] not in self.at_rest:
            states = self.advance(spikes[:1], {})[1]
            self.at_rest[spikes.shape[1]] = {i: torch.zeros_like(v) for i, v in states.items()}
        states, found = self.at_rest[spikes.shape[1]], []
        for part in spikes.split(max(n for n in range(1, 7) if not len(spikes) % n)):
            output, states = self.compiled(part, states)
            found.append(output)
        return torch.cat(found)


class Jelly(nn.Module):
    """The same shapes in SpikingJelly's multi-step mode, with its own LIF neurons.

    With `branches`, the convolutions take each channel of the input on its own.
    """

    def __init__(self, layers, branches=1):
        from spikingjelly.activation_based import functional, layer, neuron

        super().__init__()
        self.branches, self.clear, found = branches, functional.reset_net, []
        layers = folded(layers)
        flat = next((i + 1 for i, each in enumerate(layers) if isinstance(each, nn.Flatten)), 0)
        for each in layers:
            if not isinstance(each, snn.SpikingNeuron):
                found.append(layer.SeqToANNContainer(each))
                continue
            reset = 0.0 if each.reset_mechanism == "zero" else None
            cell = neuron.LIFNode(1 / (1 - float(each.beta)), False, float(each.threshold), reset)
            if isinstance(each, snn.RLeaky):
                loop = layer.LinearRecurrentContainer(cell, *[each.recurrent.in_features] * 2)
                found.append(layer.MultiStepContainer(loop))
            else:
                cell.step_mode = "m"
                found.append(cell)
        self.front, self.head = nn.Sequential(*found[:flat]), nn.Sequential(*found[flat:])

    def forward(self, spikes):
        self.clear(self)
        x = self.front(spikes.unflatten(2, (self.branches, -1)).flatten(1, 2))
        return self.head(x.reshape(*spikes.shape[:2], -1))


def siamese_layers(model):
    """The reference network's layers in a row, for `Jelly` with two branches."""
    blocks = zip(model.convs, model.norms, model.lifs, strict=False)
    front = [layer for block in blocks for layer in (*block, nn.MaxPool2d(2))]
    return [*front, nn.Flatten(), model.fc1, model.lifs[3], model.fc2, model.lifs[4]]
