"""Recognises GELU and LayerNorm where a model spells them out, as older code and ONNX files do.

Spellings are many, so the layers are tried on made-up values. Only smooth ones are taken, which
cannot agree with another smooth function on all those values and differ from it elsewhere.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from neurosar.fpga import graph
from neurosar.fpga.graph import INPUT, Activation, Affine, Cnn, CnnLayer, LayerNorm
from neurosar.fpga.importing.draft import Draft
from neurosar.fpga.importing.host_runs import Chain

_SMOOTH = {"erf", "erfc", "pow", "sqrt", "rsqrt", "div", "reciprocal", "var"}
_MOST_STEPS = 16
_SIZES = np.array([1e-3, 1, 4])[:, None, None, None]
"""The small values show a LayerNorm's epsilon, and the others the curve of a GELU."""


def recognise(draft: Draft) -> None:
    """Replace the last layer of each spelling by one that does it all."""
    read = {key for layer in draft.layers.values() for key in layer.inputs}
    outputs = draft.layers.keys() - read
    for key in list(draft.layers):
        for source, steps in _spellings(draft, key):
            if found := _same_function(draft, source, steps):
                draft.layers[key] = found
                break
    draft.keep_only_for(*outputs)


def _is_smooth(layer: CnnLayer) -> bool:
    if layer.name == INPUT or layer.activation not in (None, Activation("tanh")):
        return False
    if isinstance(operation := layer.operation, graph.Host):
        return _SMOOTH.issuperset(operation.operators)
    if isinstance(operation, graph.Pool):
        return operation.divisors is not None
    return isinstance(operation, Affine | graph.Add | graph.Multiply | graph.Reshape)


def _spellings(draft: Draft, last: str) -> Iterator[tuple[str, list[CnnLayer]]]:
    """Yield each map from which alone some smooth layers give `last`, with those layers."""
    waiting, steps = {last}, list[CnnLayer]()
    while len(steps) < _MOST_STEPS:
        layer = draft.layers[max(waiting, key=lambda key: 0 if key == INPUT else int(key))]
        if not _is_smooth(layer):
            return
        steps.insert(0, layer)
        waiting = waiting - {layer.name} | set(layer.inputs)
        has_curve = any(x.activation or isinstance(x.operation, graph.Host) for x in steps)
        if len(waiting) == 1 and has_curve and any(len(x.inputs) > 1 for x in steps):
            yield min(waiting), steps


def _same_function(draft: Draft, source: str, steps: list[CnnLayer]) -> CnnLayer | None:
    last, shape = steps[-1], draft.shape(source)
    views = [x.name for x in steps if x.inputs == (source,) and x.operation == graph.Reshape()]
    read = next((key for key in (source, *views) if draft.shape(key) == last.shape), None)
    if read is None:
        return None

    def computed(layers: list[CnnLayer], values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return Chain(layers[0].inputs[:1], Cnn("", shape, tuple(layers)))(values)

    plain = np.ones(last.shape[0]), np.zeros(last.shape[0])
    shifts = {float(x.operation.shift[0]) for x in steps if isinstance(x.operation, Affine)}
    has_mean = any(isinstance(x.operation, graph.Pool) for x in steps)
    known: list[tuple[graph.Operation, Activation | None]] = [
        (LayerNorm(*plain, epsilon), None) for epsilon in shifts if epsilon > 0 and has_mean
    ]
    known += [(Affine(*plain), Activation(name)) for name in ("gelu", "gelu-tanh") if not has_mean]
    values = _SIZES * np.random.default_rng(0).standard_normal((len(_SIZES), *shape))
    given, values = computed(steps, values), values.reshape(-1, *last.shape)
    for operation, activation in known:
        layer = replace(last, operation=operation, inputs=(read,), activation=activation)
        if np.allclose(computed([layer], values), given, rtol=1e-5, atol=2e-6):
            return layer
    return None
