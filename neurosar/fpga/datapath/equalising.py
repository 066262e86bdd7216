"""Evens out the channels of a map, by scaling them where they are made and back where read.

All channels of a map share one grid, so a small channel with large weights behind it would be
rounded coarsely (Nagel et al. 2019, doi:10.1109/ICCV.2019.00141). The function stays the same.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from neurosar.fpga.datapath.requantiser import has_table
from neurosar.fpga.graph import INPUT, Add, Affine, Cnn, CnnLayer, Conv, Multiply, Pool

_SMALLEST = 2.0**-8
"""No channel counts as smaller than this share of the largest: it may only have been quiet."""
_UNEVEN = 8
"""Gains behind a table take a wider index and a multiplier, so only maps this uneven get them."""


def scalable_groups(cnn: Cnn) -> Iterator[tuple[list[CnnLayer], list[CnnLayer]]]:
    """Yields the layers whose channels can be scaled together, and the layers that undo it."""
    scales = (getattr(layer.operation, "weight_scale", None) for layer in cnn.layers)
    if cnn.grids or any(each is not None for each in scales):
        return
    passed = {layer.name: _passed_on(cnn, layer) for layer in cnn.layers}
    joined = cnn.joined(lambda layer: passed[layer.name])
    fixed = {INPUT, cnn.layers[-1].name, *cnn.other_outputs}
    for names in dict.fromkeys(joined.values()):
        members = [layer for layer in cnn.layers if layer.name in names]
        readers = [
            layer
            for layer in cnn.layers
            if sum(each in names for each in layer.inputs)
            > sum(each in names for each in passed[layer.name])
        ]
        if (
            fixed.isdisjoint(names)
            and len({layer.shape[0] for layer in members}) == 1
            and all(map(_has_weights, readers))
            and all(_can_scale(layer, bool(passed[layer.name])) for layer in members)
        ):
            yield members, readers


def _passed_on(cnn: Cnn, layer: CnnLayer) -> tuple[str, ...]:
    """Returns the inputs whose channels' scales a layer hands on to its output."""
    if isinstance(layer.operation, Multiply):
        return tuple(name for name in layer.inputs if cnn.shapes[name] == layer.shape)[:1]
    return layer.inputs if isinstance(layer.operation, Add | Pool) else ()


def _has_weights(layer: CnnLayer) -> bool:
    return isinstance(layer.operation, Conv | Affine)


def _commutes(layer: CnnLayer) -> bool:
    return not layer.activation or layer.activation.function in ("relu", "leaky-relu")


def _can_scale(layer: CnnLayer, passes_on: bool) -> bool:
    if passes_on:
        return _commutes(layer)
    return _has_weights(layer) and (_commutes(layer) or has_table(layer))


def equalised(cnn: Cnn, sizes: Mapping[str, np.ndarray]) -> Cnn:
    """Returns the network with evener maps. `sizes` has the size of each channel of each map."""
    gains: dict[str, np.ndarray] = {}
    for members, readers in scalable_groups(cnn):
        size = np.max([_shares(sizes[layer.name]) for layer in members], axis=0)
        convs = (each.operation for each in readers if isinstance(each.operation, Conv))
        if mixing := [_shares(_column_sizes(each)) for each in convs if each.weight.shape[1] > 1]:
            gain = np.sqrt(np.max(mixing, axis=0) / size)
        else:  # Each channel is read by weights with a scale of their own, which undo any gain.
            # Small channels stay a little below the top, as they vary more.
            gain = size**-0.75
        if all(map(_commutes, members)) or gain.max() > _UNEVEN * gain.min():
            gains |= dict.fromkeys((layer.name for layer in members), gain / (gain * size).max())
    return replace(cnn, layers=tuple(_scaled(layer, gains) for layer in cnn.layers))


def _shares(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes / (sizes.max() or 1), _SMALLEST)


def _column_sizes(conv: Conv) -> np.ndarray:
    """Returns the root mean square of the weights that read each channel, each against its row."""
    squares = np.einsum("oirc,oirc->oi", conv.weight, conv.weight).astype(np.float64)
    squares /= np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
    return np.sqrt(squares.reshape(conv.groups, -1, squares.shape[1]).mean(axis=1)).ravel()


def _scaled(layer: CnnLayer, gains: Mapping[str, np.ndarray]) -> CnnLayer:
    if gains.keys().isdisjoint([layer.name, *layer.inputs]):
        return layer
    made, read = gains.get(layer.name, np.ones(1)), gains.get(layer.inputs[0], np.ones(1))
    if layer.name in gains and layer.activation and not _commutes(layer):
        activation = replace(layer.activation, gains=tuple(made.astype(np.float32).tolist()))
        layer, made = replace(layer, activation=activation), np.ones(1)
    match layer.operation:
        case Affine(scale, shift):
            return replace(layer, operation=Affine(scale * made / read, shift * made))
        case Conv(weight, bias, groups=groups) as conv:
            read = np.broadcast_to(read, groups * weight.shape[1]).reshape(groups, -1)
            factors = made[:, None] / read.repeat(len(weight) // groups, axis=0)
            weight = weight * factors.astype(np.result_type(weight, np.float32))[:, :, None, None]
            return replace(layer, operation=replace(conv, weight=weight, bias=bias * made))
    return layer
