"""Exact rewrites that leave the layers a deployed network has."""

from collections import Counter
from dataclasses import replace

import numpy as np

from neurosar.fpga.graph import (
    INPUT,
    Activation,
    Add,
    Affine,
    CnnLayer,
    Concat,
    Conv,
    Gather,
    LayerNorm,
    Multiply,
    Reshape,
)
from neurosar.fpga.importing.branches import as_conv, summed
from neurosar.fpga.importing.draft import Draft

_GATED = {"sigmoid": "silu", "hard-sigmoid": "hard-swish"}


class Fuser:
    """Each rule gives the layer that replaces one, with the key whose label it takes, or None."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.layers = draft, draft.layers
        self.readers = Counter(key for layer in self.layers.values() for key in layer.inputs)
        self.merged_branches = 0
        self.altered: set[str] = set()
        """The layers that no longer give the values that they were traced with."""

    def run(self) -> None:
        """Apply the rules until none fits. The last layer stays the output."""
        # BatchNorms go into the layer before them where they can, and only else into the next.
        backward = self._into_source, self._past_shuffle, self._branches, self._padding, self._gate
        # A LayerNorm's gain goes into the next weights where it can, which keeps its outputs alike.
        for rules in (
            backward,
            (*backward, self._into_reader, self._reordering),
            (self._into_layer_norm,),
        ):
            changed = True
            while changed:
                changed = False
                for key in list(self.layers):
                    changed |= self._skip_copies(key)
                    for rule in rules:
                        if found := rule(self.layers[key]):
                            self._replace(key, *found)
                            changed = True

    def _replace(self, key: str, layer: CnnLayer, namesake: str) -> None:
        released = list(self.layers[key].inputs)
        self.layers[key], self.draft.labels[key] = layer, self.draft.labels[namesake]
        self.readers.update(layer.inputs)
        while released:
            source = released.pop()
            self.readers[source] -= 1
            if not self.readers[source]:
                released += self.layers.pop(source).inputs

    def _open(self, key: str) -> CnnLayer | None:
        """Return the layer if its one reader may change what it writes."""
        layer = self.layers[key]
        return layer if key != INPUT and self.readers[key] == 1 and not layer.activation else None

    def _skip_copies(self, key: str) -> bool:
        layer = self.layers[key]
        inputs = tuple(
            source.inputs[0] if _is_identity(source) and not source.activation else name
            for name, source in ((name, self.layers[name]) for name in layer.inputs)
        )
        if inputs != layer.inputs:
            self._replace(key, replace(layer, inputs=inputs), key)
        return inputs != layer.inputs

    def _into_source(self, layer: CnnLayer) -> tuple[CnnLayer, str] | None:
        """A BatchNorm or an activation joins the layer before it."""
        affine = layer.operation
        if not isinstance(affine, Affine) or not (source := self._open(layer.inputs[0])):
            return None
        operation = source.operation
        if isinstance(operation, Concat | Reshape):
            return None
        if _is_identity(layer):
            pass
        elif isinstance(operation, Conv):
            weight = operation.weight * affine.scale.astype(np.float32)[:, None, None, None]
            bias = (operation.bias * affine.scale + affine.shift).astype(np.float32)
            operation = replace(operation, weight=weight, bias=bias)
        elif isinstance(operation, Affine):
            shift = operation.shift * affine.scale + affine.shift
            operation = Affine(operation.scale * affine.scale, shift)
        else:
            return None
        return replace(layer, operation=operation, inputs=source.inputs), source.name

    def _into_layer_norm(self, layer: CnnLayer) -> tuple[CnnLayer, str] | None:
        affine = layer.operation
        if not isinstance(affine, Affine) or not (source := self._open(layer.inputs[0])):
            return None
        if not isinstance(norm := source.operation, LayerNorm):
            return None
        shift = norm.shift * affine.scale + affine.shift
        operation = replace(norm, scale=norm.scale * affine.scale, shift=shift)
        return replace(layer, operation=operation, inputs=source.inputs), source.name

    def _past_shuffle(self, layer: CnnLayer) -> tuple[CnnLayer, str] | None:
        """A BatchNorm or an activation joins a convolution whose outputs were only moved since."""
        affine, reader, moves = layer.operation, layer, []
        if not isinstance(affine, Affine):
            return None
        while (source := self._open(reader.inputs[0])) and self._keeps_channels(source):
            moves.append(reader := source)
        is_shuffled = any(isinstance(each.operation, Gather) for each in moves)
        if not (is_shuffled and source and isinstance(source.operation, Conv)):
            return None
        phases = source.shape[0] // layer.shape[0]
        spread = Affine(np.repeat(affine.scale, phases), np.repeat(affine.shift, phases))
        joining = replace(source, operation=spread, inputs=(source.name,))
        found = self._into_source(replace(joining, activation=layer.activation))
        assert found
        self.layers[source.name] = found[0]
        self.altered |= {source.name, *(each.name for each in moves)}
        return replace(moves[0], name=layer.name), moves[0].name

    def _keeps_channels(self, layer: CnnLayer) -> bool:
        """Whether it only moves values, and each channel gets those of some channels in a row."""
        move, channels = layer.operation, self.draft.shape(layer.inputs[0])[0]
        if isinstance(move, Gather):
            has_zeros = min(move.rows.min(), move.columns.min()) < 0
            return not has_zeros and np.array_equal(move.channels, np.arange(channels))
        return isinstance(move, Reshape) and channels % layer.shape[0] == 0

    def _into_reader(self, layer: CnnLayer) -> tuple[CnnLayer, str] | None:
        """A scale and a shift join the next convolution, unless its padding would be shifted."""
        conv = layer.operation
        if not isinstance(conv, Conv) or not (source := self._open(layer.inputs[0])):
            return None
        affine = source.operation
        if not isinstance(affine, Affine) or (np.any(conv.padding) and affine.shift.any()):
            return None
        scale, shift = (
            np.repeat(each.reshape(conv.groups, -1), len(conv.weight) // conv.groups, axis=0)
            for each in (affine.scale, affine.shift)
        )
        weight = conv.weight * scale.astype(np.float32)[:, :, None, None]
        bias = (conv.bias + (conv.weight.sum(axis=(2, 3)) * shift).sum(axis=1)).astype(np.float32)
        operation = replace(conv, weight=weight, bias=bias)
        return replace(layer, operation=operation, inputs=source.inputs), layer.name

    def _reordering(self, layer: CnnLayer) -> tuple[CnnLayer, str] | None:
        """A linear layer reads a vector in any order, such as a map's with its channels last."""
        conv = layer.operation
        if not isinstance(conv, Conv) or conv.groups > 1:
            return None
        source = self.layers[layer.inputs[0]]
        while isinstance(source.operation, Reshape) and source.inputs:
            source = self.layers[source.inputs[0]]
        gather, vector = source.operation, (conv.weight.shape[1], 1, 1)
        if not isinstance(gather, Gather) or source.activation or source.shape != vector:
            return None
        order = np.argsort(gather.channels)
        is_all = np.array_equal(gather.channels[order], np.arange(len(order)))
        if not is_all or self.draft.shape(source.inputs[0]) != vector:
            return None
        operation = replace(conv, weight=np.ascontiguousarray(conv.weight[:, order]))
        return replace(layer, operation=operation, inputs=source.inputs), layer.name

    def _padding(self, layer: CnnLayer) -> tuple[CnnLayer, str] | None:
        """Zeros around a map become the padding of the convolution that reads it."""
        conv = layer.operation
        if not isinstance(conv, Conv):
            return None
        source = self.layers[layer.inputs[0]]
        gather = source.operation
        if not isinstance(gather, Gather) or source.activation:
            return None
        axes = gather.channels, gather.rows, gather.columns
        channels, rows, columns = map(_margins, axes, self.draft.shape(source.inputs[0]))
        if channels != (0, 0) or not rows or not columns:
            return None
        (top, bottom), (left, right) = conv.padding
        padding = (top + rows[0], bottom + rows[1]), (left + columns[0], right + columns[1])
        operation = replace(conv, padding=padding)
        return replace(layer, operation=operation, inputs=source.inputs), layer.name

    def _gate(self, layer: CnnLayer) -> tuple[CnnLayer, str] | None:
        """x sigmoid(x), written out, is one activation."""
        if not isinstance(layer.operation, Multiply) or layer.activation:
            return None
        for plain, other in (layer.inputs, layer.inputs[::-1]):
            gate = self.layers[other]
            function = gate.activation and _GATED.get(gate.activation.function)
            if function and _is_identity(gate) and gate.inputs == (plain,):
                return replace(gate, name=layer.name, activation=Activation(function)), layer.name
        return None

    def _branches(self, layer: CnnLayer) -> tuple[CnnLayer, str] | None:
        if not isinstance(layer.operation, Add):
            return None
        for one, other in (layer.inputs, layer.inputs[::-1]):
            main = self._open(one)
            if not main or not isinstance(main.operation, Conv) or main.shape != layer.shape:
                continue
            side = self._as_branch(other, main.inputs[0], main.operation.groups)
            fits = self.draft.shape(other) == layer.shape
            if side and fits and (conv := summed(main.operation, side)):
                self.merged_branches += 1
                is_main = main.operation.weight.size >= side.weight.size
                return replace(layer, operation=conv, inputs=main.inputs), one if is_main else other
        return None

    def _as_branch(self, key: str, source: str, groups: int) -> Conv | None:
        """Express the layer as a convolution of `source`, if it is one."""
        if key == source:
            channels = self.draft.shape(key)[0]
            return as_conv(Affine(np.ones(channels), np.zeros(channels)), groups)
        layer = self._open(key)
        if not layer or layer.inputs != (source,):
            return None
        if isinstance(layer.operation, Affine):
            return as_conv(layer.operation, groups)
        return layer.operation if isinstance(layer.operation, Conv) else None


def _is_identity(layer: CnnLayer) -> bool:
    """Whether the layer changes nothing, apart from its activation."""
    affine = layer.operation
    return isinstance(affine, Affine) and bool((affine.scale == 1).all()) and not affine.shift.any()


def _margins(sources: np.ndarray, length: int) -> tuple[int, int] | None:
    """Count the zeros before and after, if the whole axis lies between them."""
    before = int(np.argmax(sources >= 0))
    if not np.array_equal(sources[before : before + length], np.arange(length)):
        return None
    after = sources[before + length :]
    return None if (after >= 0).any() else (before, len(after))
