"""CNNs as shapes only, for counting."""

import numpy as np

from neurosar.fpga import graph


class Builder:
    def __init__(self, shape):
        self.input_shape, self.layers, self.last, self.shapes = shape, [], graph.INPUT, {}
        self.shapes[graph.INPUT] = shape

    def add(self, name, operation, shape, *inputs):
        self.layers.append(graph.CnnLayer(name, operation, inputs or (self.last,), shape))
        self.last, self.shapes[name] = name, shape
        return self

    def conv(self, name, outputs, kernel, stride=1, groups=1, dilation=1, source=None, padded=True):
        source, kernel = source or self.last, np.broadcast_to(kernel, 2)
        channels, *sides = self.shapes[source]
        weight = np.broadcast_to(np.float32(0), (outputs, channels // groups, *kernel))
        padding = padded * dilation * (kernel // 2)
        pads = tuple((each, each) for each in padding.tolist())
        conv = graph.Conv(weight, np.zeros(outputs), (stride,) * 2, pads, (dilation,) * 2, groups)
        reach = dilation * (kernel - 1) + 1
        sides = ((sides + 2 * padding - reach) // stride + 1).tolist()
        return self.add(name, conv, (outputs, *sides), source)

    def pool(self, name, kernel, stride, padding=0, source=None, mean=False):
        channels, side, _ = self.shapes[source := source or self.last]
        windows = np.arange(-padding, side + padding - kernel + 1, stride)[:, None]
        windows = windows + np.arange(kernel)
        windows[windows >= side] = -1
        sides = len(windows), len(windows)
        pool = graph.Pool(windows, windows, np.full(sides, kernel**2) if mean else None)
        return self.add(name, pool, (channels, *sides), source)

    def cnn(self, name="shapes"):
        return graph.Cnn(name, self.input_shape, tuple(self.layers))


def resnet18(side=128, classes=6, colours=1):
    net = Builder((colours, side, side)).conv("conv1", 64, 7, 2).pool("maxpool", 3, 2, 1)
    for stage, channels in enumerate((64, 128, 256, 512), 1):
        for block in range(2):
            name, skip = f"layer{stage}.{block}", net.last
            stride = 2 if stage > 1 and block == 0 else 1
            net.conv(f"{name}.conv1", channels, 3, stride).conv(f"{name}.conv2", channels, 3)
            if stride == 2:
                skip = net.conv(f"{name}.downsample", channels, 1, 2, source=skip).last
            net.add(f"{name}.add", graph.Add(), net.shapes[net.last], f"{name}.conv2", skip)
    return net.pool("avgpool", side // 32, 1).conv("fc", classes, 1).cnn("resnet18")


def random_cnn(rng):
    def pick(*values):
        return values[rng.integers(len(values))]

    side = pick(8, 14, 20, 32)
    net = Builder((pick(1, 3, 8, 16, 24), side, side))
    for index in range(pick(1, 2, 3)):
        channels = net.shapes[net.last][0]
        if pick(0, 0, 0, 0, 1):
            net.conv(f"conv{index}", channels, pick(3, 5), groups=channels)
        else:
            net.conv(f"conv{index}", pick(6, 16, 20, 32, 64), pick(1, 3, 3, 5, 7), pick(1, 1, 2))
        if pick(0, 0, 1) and net.shapes[net.last][1] > 3:
            net.pool(f"pool{index}", 2, 2)
    return net.cnn()
