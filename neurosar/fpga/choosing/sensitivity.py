"""Measures cheaply which layers' rounding matters. It only ranks them: a whole run decides."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from functools import partial

import numpy as np

from neurosar.fpga.datapath import Datapath
from neurosar.fpga.design import Plan
from neurosar.fpga.evaluate import compute, on_grid, walk
from neurosar.fpga.graph import INPUT, Cnn, CnnLayer
from neurosar.fpga.widths import stretches

Noises = dict[frozenset[str], float]
"""The power of each source of error, by the convolutions that must all change to remove it."""

_WORK = 1e10
"""A measurement takes as many images, from 2 to 32, as need about so many multiplies."""
_VALUE_WORK = 100
"""Making a value of a map takes about as long as so many multiplies."""


def width_noises(
    exact: Cnn, quantised: Cnn, plans: Mapping[str, Plan], images: np.ndarray
) -> Noises:
    """Quantises one stretch of maps at a time with the weights that make it, and sees the output.

    The rest of the network stays in floating point, so only the layers behind it are run again.
    """
    sources: dict[frozenset[str], set[str]] = defaultdict(set)
    for name, convs in stretches(exact, plans).items():
        sources[convs].add(name)
    rounded = {layer.name: layer for layer in quantised.layers}
    images, maps = _few(exact, plans, images, len(sources) / 2), dict[str, np.ndarray]()

    def step(touched: set[str], own: set[str], layer: CnnLayer, inputs: list) -> np.ndarray:
        if layer.name not in own and touched.isdisjoint(layer.inputs) and layer.name in maps:
            return maps[layer.name]
        touched.add(layer.name)
        made = compute(exact, rounded[layer.name] if layer.name in own else layer, inputs)
        maps.setdefault(layer.name, made)
        return made

    clean, noises = walk(exact, images, partial(step, set(), set())), {}
    for convs, own in sources.items():
        given = on_grid(images, quantised.input_grid) if INPUT in own else images
        noisy = walk(exact, given, partial(step, own & {INPUT}, own))
        noises[convs] = float(np.square(noisy - clean, dtype=np.float64).sum())
    return noises


def method_noises(
    tried: Datapath, direct: Datapath, names: Container[str], images: np.ndarray
) -> Noises:
    """Gives these layers the inputs that `direct` has, and sees how far their outputs are off."""
    noises = {}

    def step(layer: CnnLayer, inputs: list[np.ndarray]) -> np.ndarray:
        made = direct.compute(layer, inputs)
        if layer.name in names:
            error, size = (
                np.square(each, dtype=np.float64).sum()
                for each in (tried.compute(layer, inputs) - made, made)
            )
            noises[frozenset([layer.name])] = float(error / max(size, 1))
        return made

    walk(direct.cnn, direct.steps_of(_few(direct.cnn, names, images, 4)), step)
    return noises


def _few(cnn: Cnn, convs: Container[str], images: np.ndarray, passes: float) -> np.ndarray:
    work = _VALUE_WORK * sum(map(math.prod, cnn.shapes.values()))
    work += sum(cnn.conv_shape(x).multiply_accumulates for x in cnn.layers if x.name in convs)
    count = min(int(np.clip(_WORK / passes / work, 2, 32)), len(images))
    return images[np.linspace(0, len(images) - 1, count).round().astype(int)]
