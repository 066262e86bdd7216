"""Makes the roundings of a model that is quantised already into the grids of its layers.

The tracer reads a rounding as the activation "round", which no layer has afterwards.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.fpga import graph
from neurosar.fpga.graph import INPUT, Activation, Affine, Cnn, CnnLayer, Conv, Grid

_FREE = graph.Concat | graph.Reshape
_RELU6 = Activation("clamp", (0.0, 6.0))


def rounding_of(layer: CnnLayer) -> Grid | None:
    if not layer.activation or layer.activation.function != "round":
        return None
    scale, *words = layer.activation.parameters
    return Grid(float(np.float32(scale)), *map(int, words))


def with_grids(cnn: Cnn) -> Cnn:
    if not any(map(rounding_of, cnn.layers)):
        return cnn
    outputs = [*cnn.other_outputs, cnn.layers[-1].name]
    placing, names = _Placing(cnn, outputs), {INPUT: INPUT}
    for layer in cnn.layers:
        name = placing.add(replace(layer, inputs=tuple(names[each] for each in layer.inputs)))
        names[layer.name] = name
        placing.readers[name] += placing.readers[layer.name] - 1 if name != layer.name else 0
    *others, last = (names[each] for each in outputs)
    placing.layers[last] = placing.layers.pop(last)
    image, *layers = placing.finished()
    return replace(cnn, layers=tuple(layers), other_outputs=tuple(others), input_grid=image.grid)


class _Placing:
    """The layers so far. A rounding joins the layer before it wherever that changes no value."""

    def __init__(self, cnn: Cnn, outputs: list[str]) -> None:
        self.layers = {INPUT: CnnLayer(INPUT, graph.Reshape(), (), cnn.input_shape)}
        self.readers = Counter([*outputs, *(name for each in cnn.layers for name in each.inputs)])
        self.outputs = outputs

    def add(self, layer: CnnLayer) -> str:
        """Returns the name of the layer that gives this one's values."""
        grid, source = rounding_of(layer), self.layers[layer.inputs[0]]
        if (
            grid
            and _is_identity(layer)
            and (layer.name not in self.outputs or self._is_own(source))
        ):
            return self._rounded(source, grid, layer.name)
        if grid and (gained := self._with_gains(source, layer.operation)):
            self.layers[source.name] = replace(source, activation=gained, grid=grid)
            return source.name
        if grid:
            layer = replace(layer, activation=None, grid=grid)
        elif _is_identity(layer) and (joined := self._activated(source, layer.activation)):
            self.layers[source.name] = joined
            return source.name
        elif _copies(layer) and len({self.layers[each].grid for each in layer.inputs}) == 1:
            layer = replace(layer, grid=source.grid)
        self.layers[layer.name] = layer
        return layer.name

    def _is_own(self, source: CnnLayer) -> bool:
        return self.readers[source.name] == 1

    def _rounded(self, source: CnnLayer, grid: Grid, label: str) -> str:
        name, old = source.name, source.grid
        if old == grid:
            return name
        if self._is_own(source) and source.inputs and isinstance(source.operation, _FREE):
            sources = enumerate(self.layers[each] for each in source.inputs)
            inputs = tuple(self._rounded(each, grid, f"{label}.{n}") for n, each in sources)
            del self.layers[name]  # so that it comes after them
            self.layers[name] = replace(source, inputs=inputs, grid=self.layers[inputs[0]].grid)
        elif self._is_own(source) and (not old or _narrows(grid, old) or _copies(source)):
            self.layers[name] = replace(source, grid=grid)
        else:
            self.layers[label] = replace(_copy_of(source, label), grid=grid)
            self.readers[label] = self.readers[label] or 1
            return label
        return name

    def _activated(self, source: CnnLayer, activation: Activation | None) -> CnnLayer | None:
        """Returns the layer with the activation that follows its rounding, if it can take it."""
        grid, is_free = source.grid, isinstance(source.operation, _FREE)
        if not (grid and activation and self._is_own(source)) or is_free or source.activation:
            return None
        if activation.function not in ("relu", "clamp"):
            return replace(source, activation=activation, inner_grid=grid, grid=None)
        bounds = np.clip(np.array(activation.parameters) / grid.scale, *grid.ends)
        is_on_grid = np.allclose(bounds, bounds.round(), rtol=0, atol=1e-3)
        return replace(source, activation=activation) if is_on_grid else None

    def _with_gains(self, source: CnnLayer, scaling: graph.Operation) -> Activation | None:
        """Returns a table's activation with the factors that follow it, as equalising leaves it."""
        activation = source.activation
        if not activation or activation.function in ("relu", "clamp") or source.grid:
            return None
        if not isinstance(scaling, Affine) or scaling.shift.any() or scaling.scale.min() <= 0:
            return None
        return (
            replace(activation, gains=tuple(scaling.scale.tolist()))
            if self._is_own(source)
            else None
        )

    def finished(self) -> list[CnnLayer]:
        layers: list[CnnLayer] = []
        for layer in self.layers.values():
            if isinstance(layer.operation, graph.Concat) and not layer.grid:
                # Joined maps share a grid, so these get one of their own.
                sources = [self.layers[each] for each in layer.inputs]
                copies = {x.name: _copy_of(x, f"{layer.name}.{x.name}") for x in sources if x.grid}
                layers += copies.values()
                layer = replace(layer, inputs=tuple(copies.get(x.name, x).name for x in sources))
            grid = layer.grid
            if grid and grid.zero == grid.low and not layer.activation and not _copies(layer):
                # Quantisers leave out a ReLU where the grid does its work.
                is_six = np.isclose(grid.scale * grid.ends[1], 6)
                layer = replace(layer, activation=_RELU6 if is_six else Activation("relu"))
            layers.append(layer)
        return layers


def _narrows(new: Grid, old: Grid) -> bool:
    return new == replace(old, low=max(new.low, old.low), high=min(new.high, old.high))


def _is_identity(layer: CnnLayer) -> bool:
    affine = layer.operation
    return isinstance(affine, Affine) and bool((affine.scale == 1).all()) and not affine.shift.any()


def _copies(layer: CnnLayer) -> bool:
    """Whether each output is one of the inputs, or zero."""
    operation = layer.operation
    takes_largest = isinstance(operation, graph.Pool) and operation.divisors is None
    return not layer.activation and (takes_largest or isinstance(operation, _FREE | graph.Gather))


def _copy_of(source: CnnLayer, name: str) -> CnnLayer:
    channels = source.shape[0]
    return CnnLayer(
        name, Affine(np.ones(channels), np.zeros(channels)), (source.name,), source.shape
    )


def with_weight_scales(cnn: Cnn, given: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Cnn:
    """Marks layers as quantised. `given` has their scales and their whole weights by output."""
    layers = []
    for layer in cnn.layers:
        if isinstance(conv := layer.operation, Conv) and layer.name in given:
            scale = _scale_of(layer.name, conv.weight, *given[layer.name])
            layer = replace(layer, operation=replace(conv, weight_scale=scale))
        layers.append(layer)
    return replace(cnn, layers=tuple(layers))


def _scale_of(name: str, weight: np.ndarray, scale: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """A BatchNorm may have scaled each output since. A transposed layer has several for each."""
    phases, weight = len(weight) // len(scale), weight.reshape(len(scale), -1)
    peaks, most = np.abs(weight).max(1), np.abs(whole).max(1)
    found = np.where(peaks * most > 0, peaks / np.maximum(most, 1), scale)
    scale = np.where(np.isclose(found, scale, atol=0), scale, found).astype(np.float32)
    steps = weight / scale[:, None]
    if not np.allclose(steps, steps.round(), rtol=1e-6, atol=1e-3):
        raise UnsupportedError(
            f"The quantised weights of '{name}' were merged with float arithmetic beside them, "
            "and cannot be kept. Quantise that layer's input and output too."
        )
    return scale.repeat(phases)
