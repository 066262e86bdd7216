"""Finds the activations and LayerNorms that exporters spell out, and makes one node of each."""

from dataclasses import replace

import torch
from torch import Tensor

from neurosar.fpga.importing.onnx_files.node import Node
from neurosar.fpga.importing.onnx_files.operators import CURVES

_SPELLED_OUT: list[tuple[str, dict]] = [
    ("Gelu", {}),
    ("Gelu", {"approximate": "tanh"}),
    *((kind, {}) for kind in ("Swish", "HardSwish", "Mish", "Softplus", "Relu")),
    ("HardSigmoid", {"alpha": 1 / 6}),
    ("Clip", {"min": 0.0, "max": 6.0}),
]
_FAR = torch.logspace(1, 9, 65)
_PROBE = torch.cat([-_FAR, torch.linspace(-10, 10, 2001), _FAR])


def with_whole_functions(nodes: list[Node]) -> list[Node]:
    """The nodes that these replace stay, and are dropped later if nothing else reads them."""
    nodes = _with_activations(nodes)
    makers = {node.outputs[0]: node for node in nodes}
    return [_layer_norm(node, makers) or node for node in nodes]


def _with_activations(nodes: list[Node]) -> list[Node]:
    """Knows an activation by its values, since each exporter spells it in another way."""
    known = [
        (kind, settings, CURVES[kind](replace(nodes[0], attributes=settings), _PROBE))
        for kind, settings in _SPELLED_OUT
    ]
    curves: dict[str, dict[str, Tensor]] = {}
    """For a tensor, its values on the probe as a function of each earlier one that settles it."""
    found = []
    for node in nodes:
        found.append(node)
        constants = [each for each in node.inputs if isinstance(each, Tensor)]
        if node.kind not in CURVES or any(each.numel() > 1 for each in constants):
            continue
        of_inputs = {name: curves.get(name, {}) | {name: _PROBE} for name in node.sources}
        roots = [x for x in of_inputs[node.sources[0]] if all(x in c for c in of_inputs.values())]
        curves[node.outputs[0]] = {}
        for root in roots[-_LONGEST:]:
            inputs = [of_inputs[x][root] if isinstance(x, str) else x for x in node.inputs]
            values = curves[node.outputs[0]][root] = CURVES[node.kind](node, *inputs).flatten()
            for kind, settings, wanted in known:
                is_new = found[-1] is node and node.sources != [root]
                if is_new and torch.allclose(values.float(), wanted, rtol=2e-6, atol=2e-6):
                    found[-1] = replace(node, kind=kind, inputs=[root], attributes=settings)
    return found


_LONGEST = 12
"""No activation is spelled with more nodes."""


def _layer_norm(node: Node, makers: dict[str, Node]) -> Node | None:
    """Recognises (x - mean) / sqrt(variance + epsilon)."""

    def back(start: Node | None, place: int, *kinds: str) -> Node | None:
        source = start.inputs[place] if start else None
        maker = makers.get(source) if isinstance(source, str) else None
        return maker if maker and maker.kind in kinds else None

    def axes(mean: Node) -> list[int]:
        given = next((each for each in mean.inputs if isinstance(each, Tensor)), None)
        return sorted(each % len(node.shape) for each in mean.get("axes", [], given))

    if node.kind != "Div":
        return None
    centred, shifted = back(node, 0, "Sub"), back(back(node, 1, "Sqrt"), 0, "Add")
    mean, variance = back(centred, 1, "ReduceMean"), back(shifted, 0, "ReduceMean")
    square = back(variance, 0, "Pow", "Mul")
    again = back(square, 0, "Sub")
    if not (centred and shifted and mean and variance and square and again):
        return None
    power, epsilon = square.inputs[1], shifted.inputs[1]
    is_square = (power == 2).all() if isinstance(power, Tensor) else power == square.inputs[0]
    if not (
        is_square
        and isinstance(power, str) == (square.kind == "Mul")
        and again.sources == centred.sources == [mean.inputs[0], mean.outputs[0]]
        and axes(mean) == axes(variance) != []
        and len(mean.shape) == len(variance.shape) == len(node.shape)
        and isinstance(epsilon, Tensor)
        and epsilon.numel() == 1
    ):
        return None
    settings = {"axes": axes(mean), "epsilon": epsilon.item()}
    return replace(node, kind="LayerNormalization", inputs=mean.inputs[:1], attributes=settings)
