"""Models of any size for commands.py. Run as a script, it writes the weights of one."""

import sys

import snntorch as snn
import torch
from torch import nn


def lif():
    return snn.Leaky(beta=0.5, reset_mechanism="zero", reset_delay=False, init_hidden=True)


def deep(layers):
    """Dense layers of 128 neurons, of which about a fifth fire at any depth."""
    torch.manual_seed(0)
    linears = [nn.Linear(128, 128 if index < layers - 1 else 3) for index in range(layers)]
    for linear in linears:
        nn.init.normal_(linear.weight, std=0.12)
        nn.init.constant_(linear.bias, 0.3)
    return nn.Sequential(*(module for linear in linears for module in (linear, lif())))


def usual(layers):
    """The same with snnTorch's default neurons."""
    model = deep(layers)
    for index in range(1, len(model), 2):
        model[index] = snn.Leaky(beta=0.5, init_hidden=True)
    return model


def wide(side):
    """The reference on larger images. Its first dense layer grows with them, and is random."""
    from siamese import SiameseSNN

    torch.manual_seed(0)
    model = SiameseSNN()
    model.load_state_dict(torch.load("siamese.pt", weights_only=True))
    if side != 64:
        model.fc1 = nn.Linear(2 * 128 * (side // 8) ** 2, 128)
    return model


def cnn(layers):
    """3 x 3 convolutions of 32 channels, for 2 x 64 x 64 pixels."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 32, 3, 2, 1), nn.ReLU())
    for _ in range(layers - 1):
        model.extend([nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()])
    return model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 3)]).eval()


if __name__ == "__main__":
    name, size, path = sys.argv[1:]
    torch.save(globals()[name](int(size)).state_dict(), path)
