"""Computes a `Cnn` in floating point. The datapath moves and sums integers with the same code.

Maps are [images, channels, rows, columns], and lie in memory with their channels innermost.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neurosar.fpga import graph
from neurosar.fpga.activations import FUNCTIONS
from neurosar.fpga.graph import INPUT, Cnn, CnnLayer, ConvShape

WORKING_WORDS = 1 << 20
"""A convolution works on about so many numbers at a time."""

Step = Callable[[CnnLayer, list[np.ndarray]], np.ndarray]


def evaluate(cnn: Cnn, images: np.ndarray) -> np.ndarray:
    """Returns the last layer's maps, computed in the images' floating-point type.

    A network that is quantised already rounds onto its grids, as ONNX's Q and DQ do.
    """
    return walk(cnn, on_grid(images, cnn.input_grid), partial(compute, cnn))


def compute(cnn: Cnn, layer: CnnLayer, inputs: list[np.ndarray]) -> np.ndarray:
    made = on_grid(operate(cnn, layer, inputs), layer.inner_grid)
    return on_grid(activate(layer, made), layer.grid)


def on_grid(x: np.ndarray, grid: graph.Grid | None) -> np.ndarray:
    return x if grid is None else grid.steps(x).clip(*grid.ends).astype(x.dtype) * grid.scale


def walk(cnn: Cnn, images: np.ndarray, step: Step) -> np.ndarray:
    """Calls `step` for each layer, and keeps a map only until its last reader has run."""
    last_reader = {name: layer for layer in cnn.layers for name in layer.inputs}
    maps, made = {INPUT: images}, images
    for layer in cnn.layers:
        made = step(layer, [maps[name] for name in layer.inputs])
        maps = {name: kept for name, kept in maps.items() if last_reader.get(name) is not layer}
        maps[layer.name] = made
    return made


def output_parts(cnn: Cnn) -> dict[str, np.ndarray]:
    """Marks the places in the output that each layer fills, if it is joined from several maps."""
    layers, makers = {layer.name: layer for layer in cnn.layers}, list[str]()

    @cache
    def numbered(name: str) -> np.ndarray:
        layer, moves = layers.get(name), graph.Concat | graph.Reshape | graph.Gather
        if layer and isinstance(layer.operation, moves):
            return operate(cnn, layer, list(map(numbered, layer.inputs)))
        makers.append(name)
        return np.full((1, *cnn.shapes[name]), len(makers))

    numbers = numbered(cnn.layers[-1].name).ravel()
    return {name: numbers == n for n, name in enumerate(makers, 1) if len(makers) > 1}


def activate(layer: CnnLayer, x: np.ndarray) -> np.ndarray:
    if layer.activation is None:
        return x
    activation = layer.activation
    x, gains = FUNCTIONS[activation.function](x, *activation.parameters), activation.gains
    return x * _channels(np.array(gains), x) if gains else x


def operate(cnn: Cnn, layer: CnnLayer, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Computes a layer's output before its activation."""
    operation, x = layer.operation, inputs[0]
    match operation:
        case graph.Conv():
            kernels = by_tap(operation.weight, operation.groups).astype(x.dtype, order="C")
            return convolve(x, kernels, cnn.conv_shape(layer)) + _channels(operation.bias, x)
        case graph.Pool(divisors=divisors):
            pooled = pool(x, operation)
            return pooled if divisors is None else pooled / divisors.astype(x.dtype)
        case graph.Gather(channels, rows, columns):
            for axis, sources in enumerate((channels, rows, columns), 1):
                x = _take(x, sources, axis, 0)
            return x
        case graph.Affine(scale, shift):
            return x * _channels(scale, x) + _channels(shift, x)
        case graph.Add():
            return x + inputs[1]
        case graph.Multiply():
            return x * inputs[1]
        case graph.Concat():
            return np.concatenate(inputs, axis=1)
        case graph.Reshape():
            return x.reshape(len(x), *layer.shape)
        case graph.Resize():
            return resize(x, operation, layer.shape)
        case graph.LayerNorm(scale, shift, epsilon):
            centred = x - x.mean(1, keepdims=True)
            deviation = np.sqrt(np.square(centred).mean(1, keepdims=True) + x.dtype.type(epsilon))
            return centred / deviation * _channels(scale, x) + _channels(shift, x)
        case graph.Host():
            made = operation.compute(*inputs).reshape(len(x), *layer.shape)
            return made.astype(x.dtype, copy=False)


def _channels(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return values.astype(like.dtype)[:, None, None]


def _take(x: np.ndarray, sources: np.ndarray, axis: int, missing: float) -> np.ndarray:
    if np.array_equal(sources, np.arange(x.shape[axis])):
        return x
    place = (0, 3, 1, 2)[axis]
    taken = np.moveaxis(x, 1, 3).take(sources, place)
    np.moveaxis(taken, place, 0)[sources < 0] = missing
    return np.moveaxis(taken, 3, 1)


def pool(x: np.ndarray, windows: graph.Pool) -> np.ndarray:
    """Returns the largest value of each window, or its sum if the layer takes a mean."""
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    combine, missing = (np.maximum, lowest) if windows.divisors is None else (np.add, 0)
    for axis, taps in (2, windows.rows), (3, windows.columns):
        pooled = _take(x, taps[:, 0], axis, missing)
        for sources in taps.T[1:]:
            pooled = combine(pooled, _take(x, sources, axis, missing))
        x = pooled
    return x


def resize(x: np.ndarray, how: graph.Resize, shape: graph.Shape, bits: int = 0) -> np.ndarray:
    """Interpolates along each axis in turn. With `bits`, weights are whole and sum to 2^bits."""
    for axis in (2, 3):
        before, after, share = how.neighbours(axis - 2, x.shape[axis], shape[axis - 1])
        weight = (np.rint(share * 2**bits) if bits else share).astype(x.dtype)
        weight = weight[:, None] if axis == 2 else weight
        x = _take(x, before, axis, 0) * (2**bits - weight) + _take(x, after, axis, 0) * weight
    return x


def by_tap(weight: np.ndarray, groups: int) -> np.ndarray:
    """Rearranges weights as [groups, rows, columns, inputs, outputs of a group]."""
    return weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)


def convolve(
    x: np.ndarray,
    kernels: np.ndarray,
    shape: ConvShape,
    multiply: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.matmul,
) -> np.ndarray:
    """Convolves maps with kernels from `by_tap`, without a bias. Integers give int64."""
    rows, columns, groups = shape.rows, shape.columns, shape.groups
    margins = (0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)
    padded = np.pad(np.moveaxis(x, 1, 3), margins)
    windows = sliding_window_view(padded, (rows.reach, columns.reach), (1, 2))[
        :, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation
    ]
    wide = x.dtype if x.dtype.kind == "f" else np.dtype(np.int64)
    sums = np.zeros((*windows.shape[:3], shape.outputs), wide)
    if shape.inputs == shape.outputs == groups:
        for row, column in product(range(rows.kernel), range(columns.kernel)):
            sums += windows[..., row, column] * kernels[:, row, column, 0, 0].astype(wide)
        return np.moveaxis(sums, 3, 1)
    windows = windows.reshape(*windows.shape[:3], groups, -1, rows.kernel, columns.kernel)
    matrices = kernels.reshape(groups, -1, shape.outputs // groups)
    step = max(max(WORKING_WORDS, matrices.size) // windows[:, 0].size, 1)
    for first in range(0, rows.outputs, step):
        strip = windows[:, first : first + step].transpose(3, 0, 1, 2, 5, 6, 4)
        made = multiply(strip.reshape(groups, -1, matrices.shape[1]), matrices)
        sums[:, first : first + step] = made.swapaxes(0, 1).reshape(*strip.shape[1:4], -1)
    return np.moveaxis(sums, 3, 1)
