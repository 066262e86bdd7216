"""The convolutional network of snnTorch's sixth tutorial, and a cheap way to train it."""

import snntorch as snn
import torch
from snntorch import utils
from torch import nn

STEPS = 10


class Tutorial(nn.Module):
    """12C5, max-pool, Leaky, 64C5, max-pool, Leaky, Linear, Leaky. Each step gets the image."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(1, 12, 5),
            nn.MaxPool2d(2),
            snn.Leaky(beta=0.5, init_hidden=True),
            nn.Conv2d(12, 64, 5),
            nn.MaxPool2d(2),
            snn.Leaky(beta=0.5, init_hidden=True),
            nn.Flatten(),
            nn.Linear(64 * (((side - 4) // 2 - 4) // 2) ** 2, 10),
            snn.Leaky(beta=0.5, init_hidden=True),
        )

    def forward(self, images: torch.Tensor, steps: int = STEPS) -> torch.Tensor:
        utils.reset(self.net)
        currents = self.net[:2](images)
        return torch.stack([self.net[2:](currents) for _ in range(steps)])


def train(images: torch.Tensor, labels: torch.Tensor, epochs: int = 8) -> Tutorial:
    """All epochs but the last two run three steps, which costs a third as much."""
    torch.manual_seed(0)
    model = Tutorial(images.shape[-1])
    first = model.net[0]
    with torch.no_grad():  # radar images are dark, and the default weights would leave it silent
        first.weight /= images.std()
        first.bias.copy_(0.5 - first(images[:64]).mean((0, 2, 3)) + first.bias)
        model.net[3].weight *= 2
        model.net[7].bias += 0.5
    model.to(memory_format=torch.channels_last)
    rates = [1e-2, 2e-3, 5e-4]
    groups = [{"params": model.net[index].parameters()} for index in (0, 3, 7)]
    optimiser = torch.optim.Adam(groups)
    batches = epochs * -(-len(images) // 25)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, batches, pct_start=0.15)
    for epoch in range(epochs):
        steps, right = 3 if epoch < epochs - 2 else STEPS, 0
        for batch in torch.randperm(len(images)).split(25):
            scores = 6 * model(images[batch], steps).mean(0)
            optimiser.zero_grad()
            nn.functional.cross_entropy(scores, labels[batch]).backward()
            optimiser.step()
            schedule.step()
            right += int((scores.argmax(1) == labels[batch]).sum())
        print(f"Epoch {epoch + 1}: {right / len(images):.1%} right in training", flush=True)
    utils.reset(model.net)
    return model.to(memory_format=torch.contiguous_format).eval()
