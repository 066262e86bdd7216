"""Small ordinary CNNs, one for each thing that the way to a sigma-delta network must handle."""

import torch
from torch import nn
from torch.nn import functional as F


class Wired(nn.Module):
    """Layers, and a function of them and the input that is the forward."""

    def __init__(self, wiring, *layers):
        super().__init__()
        self.wiring, self.layers = wiring, nn.ModuleList(layers)

    def forward(self, x):
        return self.wiring(x, *self.layers)


def conv(inputs, outputs, kernel=3, **options):
    layer = nn.Conv2d(inputs, outputs, kernel, **{"padding": kernel // 2} | options)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def head(features):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, 5))


def lenet(x, first, second, dense):
    x = F.relu(F.max_pool2d(first(x), 2))
    return F.log_softmax(dense(F.max_pool2d(F.relu(second(x)), 2).flatten(1)), dim=1)


def residual(x, stem, a, b, c, last):
    x = F.max_pool2d(stem(x).relu(), 3, 2, 1)
    x = (x + b(a(x).relu())).relu()
    return last((c(x) + F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 1, 1))).relu())


def inverted(x, stem, wide, depthwise, narrow, again, last):
    x = stem((x - 0.4) / 0.2)
    x = x + narrow(F.relu6(depthwise(F.relu6(8 * wide(x)))))
    return last(again(x).clamp(-0.5, 0.7))


def dense_block(x, stem, norm, grow, again, last):
    x = stem(x)
    x = torch.cat([x, grow(norm(x).relu()), F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)], 1)
    return last(F.adaptive_avg_pool2d(again(x).relu(), 5).flatten(1))


def segmenting(x, down, middle, out):
    skip = down(x).relu()
    low = middle(F.avg_pool2d(skip, 2)).relu()
    return out(torch.cat([skip, F.interpolate(low, scale_factor=2)], 1)).softmax(1)


def padded(x, first, norm, last):
    x = F.pad(first(x).relu(), (1, 0, 0, 1))
    x = F.max_pool2d(x, 2, ceil_mode=True) + x.amax((2, 3), keepdim=True)
    return last(norm(x.relu()).flatten(1)).sigmoid().squeeze(1)


IMAGE = (2, 12, 12)
SHAPES = {
    "lenet": (IMAGE, lambda: Wired(lenet, conv(2, 4), conv(4, 6), nn.Linear(54, 5))),
    "residual": (
        IMAGE,
        lambda: Wired(residual, conv(2, 4), conv(4, 4), conv(4, 4), conv(4, 6, stride=2), head(6)),
    ),
    "inverted": (
        IMAGE,
        lambda: Wired(
            inverted,
            *(conv(2, 4, stride=2), conv(4, 8, 1), conv(8, 8, groups=8), conv(8, 4, 1)),
            *(conv(4, 6, groups=2, dilation=2), head(6)),
        ),
    ),
    "dense": (
        IMAGE,
        lambda: Wired(
            dense_block,
            *(conv(2, 3), nn.BatchNorm2d(3), conv(3, 2), nn.BatchNorm2d(8), nn.Linear(200, 5)),
        ),
    ),
    "segmenting": (IMAGE, lambda: Wired(segmenting, conv(2, 3), conv(3, 4), conv(7, 3, 1))),
    "padded": (IMAGE, lambda: Wired(padded, conv(2, 3), nn.BatchNorm2d(3), nn.Linear(147, 1))),
    "flattened": (IMAGE, lambda: nn.Sequential(conv(2, 3, stride=3), nn.Flatten())),
    "tokens": ((3, 20), lambda: nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 5))),
    "mlp": ((20,), lambda: nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 5))),
    "rows": (
        (3, 20),
        lambda: nn.Sequential(
            *(nn.Conv1d(3, 4, 5, stride=2), nn.ReLU(), nn.MaxPool1d(2)),
            *(nn.Flatten(), nn.Linear(16, 5), nn.ReLU()),
        ),
    ),
}


def built(name):
    """The model, whose BatchNorms have seen data, and 48 samples of unlike brightness."""
    shape, make = SHAPES[name]
    torch.manual_seed(0)
    model = make()
    samples = torch.rand(48, *shape) ** torch.linspace(0.5, 4, 48).reshape(-1, *[1] * len(shape))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.normal_(module.weight, 0.7, 0.5)
            nn.init.normal_(module.bias, 0, 0.3)
    with torch.no_grad():
        model(samples)
    return model.eval().requires_grad_(False), samples
