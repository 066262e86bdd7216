"""The layers of a CNN while it is traced and simplified."""

import math
from collections import Counter
from dataclasses import replace

from neurosar.errors import UnsupportedError
from neurosar.fpga.graph import INPUT, Activation, CnnLayer, Operation, Reshape, Shape

MOST_LAYERS = 100_000


class Draft:
    """A layer's key is its number. It is named at the end, when the layers that stay are known."""

    def __init__(self, input_shape: Shape) -> None:
        self.layers = {INPUT: CnnLayer(INPUT, Reshape(), (), input_shape)}
        self.keys = [INPUT]
        self.labels: dict[str, str] = {}
        self.label = ""
        """What the next layers are to be called."""

    def shape(self, key: str) -> Shape:
        return self.layers[key].shape

    def size(self, key: str) -> int:
        return math.prod(self.shape(key))

    def add(
        self,
        operation: Operation,
        inputs: tuple[str, ...],
        shape: Shape,
        activation: Activation | None = None,
        role: str = "",
    ) -> str:
        """Add a layer and return its key. `role` names one that only prepares another's input."""
        if len(self.keys) > MOST_LAYERS:
            raise UnsupportedError(f"The model has over {MOST_LAYERS:,} operations, the limit.")
        key = str(len(self.keys))
        self.keys.append(key)
        self.layers[key] = CnnLayer(key, operation, inputs, shape, activation)
        self.labels[key] = f"{self.label}.{role}" if role else self.label
        return key

    def reshaped(self, key: str, shape: Shape) -> str:
        return key if self.shape(key) == shape else self.add(Reshape(), (key,), shape, role="view")

    def keep_only_for(self, *outputs: str) -> None:
        needed = {*outputs, INPUT}
        for key, layer in reversed(self.layers.items()):
            if key in needed:
                needed.update(layer.inputs)
        self.layers = {key: layer for key, layer in self.layers.items() if key in needed}

    def named(self) -> tuple[CnnLayer, ...]:
        """Give the layers their names. A module that runs again is `name@2`."""
        names, uses = {INPUT: INPUT}, Counter([INPUT])
        layers = []
        for key, layer in list(self.layers.items())[1:]:
            label = self.labels[key]
            uses[label] += 1
            names[key] = label if uses[label] == 1 else f"{label}@{uses[label]}"
            inputs = tuple(names[source] for source in layer.inputs)
            layers.append(replace(layer, name=names[key], inputs=inputs))
        return tuple(layers)
