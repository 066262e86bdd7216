"""What `stock=True` costs on real data, for snnTorch's default neurons, real input and 25 steps.

    python benchmarks/stock.py FOLDER [--lava SAMPLES]

FOLDER holds train.npz and test.npz, with uint8 `images` of 64 x 64 and `labels`, such as MSTAR's.
Three small networks are trained on the images' centres. With --lava, so many test samples also run
in a row on Lava, and must give the engine's spikes.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import snntorch as snn
import torch
from torch import nn

import neurosar
from neurosar.lava.parts import stock_parts
from neurosar.lava.stock import broken_rules, stock_graph

STEPS, SIDE, CLASSES = 25, 20, 10


class Classifier(nn.Module):
    def __init__(self, kind):
        super().__init__()
        if kind == "convolutional":
            self.first, hidden = nn.Conv2d(1, 8, 5), 8 * 8 * 8
            self.pool = nn.Sequential(nn.MaxPool2d(2), nn.Flatten())
        else:
            self.first, hidden = nn.Sequential(nn.Flatten(), nn.Linear(SIDE * SIDE, 96)), 96
            self.pool = nn.Identity()
        self.hidden = snn.RLeaky(0.9, linear_features=96) if kind == "recurrent" else snn.Leaky(0.9)
        self.second, self.last = nn.Linear(hidden, CLASSES), snn.Leaky(0.9)

    def forward(self, x):
        self.hidden.reset_mem()
        self.last.reset_mem()
        current = self.first(x)
        steps = [self.pool(self.hidden(current)[0]) for _ in range(STEPS)]
        return torch.stack([self.last(each)[0] for each in self.second(torch.stack(steps))])


def loaded(path):
    data = np.load(path)
    centres = torch.tensor(data["images"][:, :1, 12:52, 12:52]).float()
    images = nn.functional.avg_pool2d(centres, 2)
    mean, spread = images.mean((2, 3), keepdim=True), images.std((2, 3), keepdim=True)
    return (images - mean) / spread / 2, torch.tensor(data["labels"]).long()


def trained(kind, images, labels, epochs):
    torch.manual_seed(0)
    model = Classifier(kind)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]).sum(0) / 2, labels[batch]).backward()
            optimiser.step()
    return model.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lava", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=8)
    given = parser.parse_args()
    warnings.simplefilter("ignore", neurosar.NeurosarWarning)
    train, (images, labels) = (loaded(given.folder / f"{x}.npz") for x in ("train", "test"))
    print("| Network | snnTorch | Default | Stock | Energy | Latency | Processes |")
    for kind in ("dense", "convolutional", "recurrent"):
        model = trained(kind, *train, given.epochs)
        with torch.no_grad():
            answers = [model(images).sum(0).argmax(1).numpy()]
        bills = []
        for stock in (False, True):
            network = neurosar.convert(model, train[0][:4], data=train[0], stock=stock)
            run = neurosar.simulate(network, images)
            answers.append(run.predictions)
            bills.append(neurosar.report(run))
        assert not broken_rules(network)
        if given.lava:
            on_lava = neurosar.simulate(network, images[: given.lava], backend="lava")
            assert (on_lava.output == run.output[:, : given.lava]).all()
        right = " | ".join(f"{(each == labels.numpy()).mean():.1%}" for each in answers)
        energy, time = (getattr(bills[1], x) / getattr(bills[0], x) for x in ("energy", "latency"))
        processes = len(stock_parts(stock_graph(network), STEPS)[0])
        print(f"| {kind} | {right} | {energy:.2f} x | {time:.2f} x | {processes} |", flush=True)


if __name__ == "__main__":
    main()
