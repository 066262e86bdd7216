"""The classifiers of Xilinx's AI-Model-Zoo as shapes only, for `boards.py`."""

import sys
from pathlib import Path

from neurosar.fpga import graph

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
from fpga_networks import Builder


class Net:
    """Each method adds a layer to the map that it is given, and returns the new map's name."""

    def __init__(self, side):
        self.built = Builder((3, side, side))

    @property
    def name(self):
        return str(len(self.built.layers))

    def channels(self, x):
        return self.built.shapes[x][0]

    def conv(self, x, outputs, kernel=1, stride=1, **options):
        return self.built.conv(self.name, outputs, kernel, stride, source=x, **options).last

    def depthwise(self, x, stride):
        return self.conv(x, self.channels(x), 3, stride, groups=self.channels(x))

    def pool(self, x, kernel, stride, padding=0, mean=False):
        return self.built.pool(self.name, kernel, stride, padding, x, mean).last

    def mean(self, x):
        return self.pool(x, self.built.shapes[x][1], 1, mean=True)

    def add(self, *maps):
        return self.built.add(self.name, graph.Add(), self.built.shapes[maps[0]], *maps).last

    def join(self, *maps):
        shape = sum(map(self.channels, maps)), *self.built.shapes[maps[0]][1:]
        return self.built.add(self.name, graph.Concat(), shape, *maps).last

    def chain(self, x, *layers):
        for layer in layers:
            x = self.conv(x, *layer)
        return x

    def classify(self, x):
        self.conv(self.mean(x), 1000)
        return self.built.cnn()


def resnet(depths, strides_last=False):
    """Caffe's strides in the first layer of a stage, and TF-Slim's in the last block's 3 x 3."""
    net, is_basic = Net(224), sum(depths) == 8
    x = net.pool(net.conv(graph.INPUT, 64, 7, 2), 3, 2, 1)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            early = 2 if not strides_last and stage and not block else 1
            late = 2 if strides_last and stage < 3 and block == depth - 1 else 1
            width, skip = 64 << stage, x
            layers = [(width, 1, early), (width, 3, late), (4 * width,)]
            layers = [(width, 3, early), (width, 3)] if is_basic else layers
            if not block:  # The zoo's ResNet18 has this projection in its first stage too.
                skip = net.conv(x, layers[-1][0], 1, early)
            elif late > 1:
                skip = net.pool(x, 1, 2)
            x = net.add(skip, net.chain(x, *layers))
    return net.classify(x)


def vgg(deep):
    net, x = Net(224), graph.INPUT
    for width, depth in ((64, 2), (128, 2), (256, deep), (512, deep), (512, deep)):
        x = net.pool(net.chain(x, *[(width, 3)] * depth), 2, 2)
    flat = net.built.add("flat", graph.Reshape(), (512 * 49, 1, 1)).last
    net.chain(flat, (4096,), (4096,), (1000,))
    return net.built.cnn()


def inception_v1():
    stages = [
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ]
    net = Net(224)
    x = net.chain(net.pool(net.conv(graph.INPUT, 64, 7, 2), 3, 2, 1), (64,), (192, 3))
    for stage in stages:
        x = net.pool(x, 3, 2, 1)
        for one, to_three, three, to_five, five, pooled in stage:
            x = net.join(
                net.conv(x, one),
                net.chain(x, (to_three,), (three, 3)),
                net.chain(x, (to_five,), (five, 5)),
                net.conv(net.pool(x, 3, 1, 1), pooled),
            )
    return net.classify(x)


def inception_v3():
    net, across, down = Net(299), (1, 7), (7, 1)

    def valid(x, outputs, stride=2):
        return net.conv(x, outputs, 3, stride, padded=False)

    def smoothed(x, outputs):
        return net.conv(net.pool(x, 3, 1, 1, mean=True), outputs)

    def forked(x):
        return net.conv(x, 384, (1, 3)), net.conv(x, 384, (3, 1))

    x = net.pool(net.conv(valid(valid(graph.INPUT, 32), 32, 1), 64, 3), 3, 2)
    x = net.pool(valid(net.conv(x, 80), 192, 1), 3, 2)
    for pooled in (32, 64, 64):
        one, five = net.conv(x, 64), net.chain(x, (48,), (64, 5))
        x = net.join(one, five, net.chain(x, (64,), (96, 3), (96, 3)), smoothed(x, pooled))
    x = net.join(valid(x, 384), valid(net.chain(x, (64,), (96, 3)), 96), net.pool(x, 3, 2))
    for n in (128, 160, 160, 192):
        one, short = net.conv(x, 192), net.chain(x, (n,), (n, across), (192, down))
        long = net.chain(x, (n,), (n, down), (n, across), (n, down), (192, across))
        x = net.join(one, short, long, smoothed(x, 192))
    short = valid(net.conv(x, 192), 320)
    long = valid(net.chain(x, (192,), (192, across), (192, down)), 192)
    x = net.join(short, long, net.pool(x, 3, 2))
    for _ in range(2):
        one, short = net.conv(x, 320), forked(net.conv(x, 384))
        x = net.join(one, *short, *forked(net.chain(x, (448,), (384, 3))), smoothed(x, 192))
    return net.classify(x)


def mobilenet_v1(scale=1.0, side=224):
    net = Net(side)
    x = net.conv(graph.INPUT, int(32 * scale), 3, 2)
    for width, depth in ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)):
        for block in range(depth):
            x = net.conv(net.depthwise(x, 1 + (width > 64 and not block)), int(width * scale))
    return net.classify(x)


def mobilenet_v2(widths=(32, 16, 24, 32, 64, 96, 160, 320, 1280)):
    net = Net(224)
    x = net.conv(net.depthwise(net.conv(graph.INPUT, widths[0], 3, 2), 1), widths[1])
    for width, depth, stride in zip(
        widths[2:-1], (2, 3, 4, 3, 3, 1), (2, 2, 2, 1, 2, 1), strict=True
    ):
        for block in range(depth):
            wide = net.depthwise(net.conv(x, 6 * net.channels(x)), 1 if block else stride)
            x = net.add(x, net.conv(wide, width)) if block else net.conv(wide, width)
    return net.classify(net.conv(x, widths[-1]))


def squeezenet():
    """Version 1.1, whose pools round their sizes up."""
    net = Net(227)
    x = net.conv(graph.INPUT, 64, 3, 2, padded=False)
    for padding, widths in ((0, (16, 16)), (1, (32, 32)), (1, (48, 48, 64, 64))):
        x = net.pool(x, 3, 2, padding)
        for width in widths:
            squeezed = net.conv(x, width)
            x = net.join(net.conv(squeezed, 4 * width), net.conv(squeezed, 4 * width, 3))
    net.mean(net.conv(x, 1000))
    return net.built.cnn()
