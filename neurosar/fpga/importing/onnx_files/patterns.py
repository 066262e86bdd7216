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
_LONGEST = 12
"""No activation is spelled with more nodes."""
_FAR = torch.logspace(1, 9, 65)
_PROBE = torch.cat([-_FAR, torch.linspace(-10, 10, 2001), _FAR])


def with_whole_functions(nodes: list[Node]) -> list[Node]:
    """The nodes that these replace stay, and are dropped later if nothing else reads them."""
    nodes = _with_activations(nodes)
    norms = _Norms(nodes)
    return [norms.of_torch(node) or norms.of_keras(node) or node for node in nodes]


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
        if node.alone or node.kind not in CURVES or any(each.numel() > 1 for each in constants):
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


class _Norms:
    """Recognises a LayerNorm by the node that ends it."""

    def __init__(self, nodes: list[Node]) -> None:
        self._makers = {node.outputs[0]: node for node in nodes}

    def _back(self, start: Node | None, place: int, *kinds: str) -> Node | None:
        """Returns the node that makes one of a node's inputs, if it is of these kinds."""
        source = start.inputs[place] if start else None
        maker = self._makers.get(source) if isinstance(source, str) else None
        return maker if maker and maker.kind in kinds else None

    def of_torch(self, node: Node) -> Node | None:
        """It is (x - mean) / sqrt(variance + epsilon)."""
        back, last = self._back, node if node.kind == "Div" else None
        centred, shifted = back(last, 0, "Sub"), back(back(last, 1, "Sqrt"), 0, "Add")
        mean, variance = back(centred, 1, "ReduceMean"), back(shifted, 0, "ReduceMean")
        square = back(variance, 0, "Pow", "Mul")
        again = back(square, 0, "Sub")
        if not (centred and shifted and mean and variance and square and again):
            return None
        power, epsilon = square.inputs[1], shifted.inputs[1]
        is_square = (power == 2).all() if isinstance(power, Tensor) else power == square.inputs[0]
        axes = _axes(mean, node)
        if not (
            is_square
            and isinstance(power, str) == (square.kind == "Mul")
            and again.sources == centred.sources == [mean.inputs[0], mean.outputs[0]]
            and axes == _axes(variance, node) != []
            and len(mean.shape) == len(variance.shape) == len(node.shape)
            and isinstance(epsilon, Tensor)
            and epsilon.numel() == 1
        ):
            return None
        settings = {"axes": axes, "epsilon": epsilon.item()}
        return replace(node, kind="LayerNormalization", inputs=mean.inputs[:1], attributes=settings)

    def of_keras(self, node: Node) -> Node | None:
        """It is a BatchNorm of [1, places, channels, 1], with the statistics of each place."""
        back, last = self._back, node if node.kind == "BatchNormalization" else None
        mean = back(back(last, 3, "Squeeze", "Reshape"), 0, "ReduceMean")
        squares = back(back(last, 4, "Div"), 0, "ReduceSumSquare")
        if not (mean and squares and mean.inputs[0] == node.inputs[0]):
            return None
        if _axes(mean, node) != [0, 2, 3] or node.shape[0] * node.shape[3] != 1:
            return None
        settings = {"axes": [2], "epsilon": node.get("epsilon", 1e-5)}
        return replace(node, kind="LayerNormalization", inputs=node.inputs[:1], attributes=settings)


def _axes(reduction: Node, like: Node) -> list[int]:
    given = next((each for each in reduction.inputs if isinstance(each, Tensor)), None)
    return sorted(each % len(like.shape) for each in reduction.get("axes", [], given))
