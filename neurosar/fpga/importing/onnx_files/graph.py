"""Lists the nodes of an ONNX graph that depend on the image, with all constants worked out.

A quantised tensor is held as the real values that its integers stand for. So Q rounds onto a grid,
and DQ does nothing.
"""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor

from neurosar.errors import UnsupportedError, some_names
from neurosar.fpga.graph import INPUT, Grid
from neurosar.fpga.importing.onnx_files import lacking, runtime
from neurosar.fpga.importing.onnx_files.lowering import MICROSOFT
from neurosar.fpga.importing.onnx_files.node import Node
from neurosar.fpga.importing.onnx_files.operators import MOVES, OPERATORS
from neurosar.fpga.importing.onnx_files.reading import inputs_of, opset_of

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_WORDS = {f"{sign}int{bits}": (bits, bool(sign)) for sign in ("", "u") for bits in (2, 4, 8, 16)}
_DYNAMIC = "DynamicQuantizeLinear", "ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul"
_UNSTEADY = (
    "NonZero|NonMaxSuppression|Unique|Compress|Range|ConstantOfShape|.*(Sequence|Optional).*"
)
"""These make no tensor of a fixed shape."""


def grid_of(scale: float, zero: int, dtype: np.dtype) -> tuple[Grid, int]:
    """Returns the grid in signed words, and what the file's words are larger by."""
    if dtype.name not in _WORDS or not 0 < scale < np.inf:
        raise UnsupportedError(
            f"it is quantised to {dtype.name} with the scale {scale:g}. The emulator takes "
            "integers of up to 16 bits, with a scale above 0."
        )
    bits, is_unsigned = _WORDS[dtype.name]
    half = 1 << bits - 1
    return Grid(scale, zero - half * is_unsigned, -half, half - 1), half * is_unsigned


def followed_nodes(model: ModelProto) -> list[NodeProto]:
    """Returns the nodes that depend on the image's values, and refuses any that cannot be run."""
    followed, nodes = {model.graph.input[0].name}, []
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and followed.intersection(inputs_of(node)):
            followed.update(node.output)
            nodes.append(node)
    unknown = [x for x in nodes if re.fullmatch(_UNSTEADY, x.op_type)]
    unknown += [x for x in model.graph.node if x.domain not in ("", "ai.onnx", MICROSOFT)]
    unknown += [x for x in model.graph.node if x.domain == MICROSOFT and x.op_type not in OPERATORS]
    if any(node.op_type in _DYNAMIC for node in nodes):
        raise UnsupportedError(
            "it is quantised dynamically, with other scales for each image, and an accelerator's "
            "are fixed. Give the float model, or quantise it statically."
        )
    if unknown:
        kinds = dict.fromkeys(f"{x.domain}.{x.op_type}".lstrip(".") for x in unknown)
        raise UnsupportedError(
            f"these operators are not supported: {some_names(list(kinds))}, first in the node "
            f"'{unknown[0].name or unknown[0].output[0]}'. Only standard ones with outputs of a "
            "fixed shape are. Export the model without them, and before any runtime optimises it."
        )
    return nodes


class Graph:
    """Runs the model on `image`, and reads its nodes.

    Attributes:
        nodes: Those that depend on the image, in order.
        values: What ONNX Runtime gave for each tensor.
        integers: For each tensor that the file holds in integers, its grid and `grid_of`'s offset.
        on_grid: The grid of each tensor that was dequantised.
        weights: The scales and the whole weights of each quantised layer, by its label, as
            [outputs] and [outputs, others].
    """

    def __init__(self, model: ModelProto, image: np.ndarray) -> None:
        graph, followed = model.graph, followed_nodes(model)
        self.input, self.outputs = graph.input[0].name, [each.name for each in graph.output]
        self._model, self._opset = model, opset_of(model)
        self._read_names = {*self.outputs, *(x for node in graph.node for x in node.input if x)}
        self._makers = {name: node for node in graph.node for name in node.output}
        self._followed = {self.input, *(name for node in followed for name in node.output)}
        self.values = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        # The words of a Q may be too narrow for NumPy, and are not needed.
        wanted = [x for node in graph.node if node.op_type != _Q for x in node.output if x]
        self.values |= runtime.run(model, image, wanted) | {self.input: image}
        self.integers: dict[str, tuple[Grid, int]] = {}
        self.on_grid: dict[str, Grid] = {}
        self.weights: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.nodes: list[Node] = []
        self._labels = Counter([INPUT])
        self._rounded: dict[tuple[str, Grid], str] = {}
        if image.dtype.kind != "f":
            self._read_integer_input(followed, image)
        for node in followed:
            self._read(node)

    def _read_integer_input(self, followed: list[NodeProto], image: np.ndarray) -> None:
        first = next(x for x in followed if x.op_type not in MOVES or x.op_type == "Cast")
        scale, zero = self._settings(first)[:2] if first.op_type == _DQ else (1.0, 0)
        self.integers[self.input] = grid, _ = grid_of(scale, zero, image.dtype)
        if first.op_type == _DQ:
            self._round(Node(_Q, "image", [self.input], [self.input], [image.shape], 0), grid)

    def _read(self, given: NodeProto) -> None:
        kind, names = given.op_type, inputs_of(given)
        inputs = [x if x in self._followed else self._constant(x) for x in names]
        is_on_integers = kind != "ArgMax" and not self.integers.keys().isdisjoint(names)
        is_lacking = not is_on_integers and self._is_lacking(given)
        outputs = [x for x in given.output[: None if is_lacking or kind == "Split" else 1] if x]
        if kind == _Q:
            self.values[outputs[0]] = self.values[names[0]]
        shapes = [self.values[name].shape for name in outputs]
        settings = {each.name: _plain(helper.get_attribute_value(each)) for each in given.attribute}
        settings = {} if kind == "If" else settings
        node = Node(kind, self._label(given), inputs, outputs, shapes, self._opset, settings)
        if kind in (_Q, _DQ):
            node.inputs = inputs[:1]
        if kind == "Cast" and is_on_integers and settings["to"] != TensorProto.FLOAT:
            node.kind = "Identity"
        if is_lacking:
            self.nodes.append(replace(node, alone=lacking.alone(given, self._model, self.values)))
        elif kind == _Q:
            self.integers[outputs[0]] = grid, _ = grid_of(*self._settings(given))
            self._round(node, grid)
        elif is_on_integers:
            self._read_on_integers(given, node)
        else:
            self.nodes.append(node)
            if kind in MOVES and kind not in ("Concat", "Resize") and names[0] in self.on_grid:
                self.on_grid |= dict.fromkeys(outputs, self.on_grid[names[0]])
            if kind in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
                self._read_weights(node, names[1])

    def _is_lacking(self, node: NodeProto) -> bool:
        """Whether `OPERATORS` lack the node. They give one result, and compute in floats."""
        kind, (first, *others) = node.op_type, node.output
        if kind in (_Q, _DQ, "Split"):
            return False
        if kind not in OPERATORS or not self._read_names.isdisjoint(others):
            return True
        is_usual = kind in (*MOVES, "ArgMax", "Greater", "Less") and not kind.startswith("Cast")
        return not is_usual and self.values[first].dtype.kind != "f"

    def _round(self, node: Node, grid: Grid) -> None:
        """Adds the node as a rounding, unless the file has rounded the same values so already."""
        source = node.sources[0]
        done = source if self.on_grid.get(source) == grid else self._rounded.get((source, grid))
        self._rounded.setdefault((source, grid), node.outputs[0])
        kind = "Identity" if done else _Q
        self.nodes.append(
            replace(node, kind=kind, inputs=[done or source], attributes={"grid": grid})
        )

    def _read_on_integers(self, given: NodeProto, node: Node) -> None:
        held = {self.integers.get(name) for name in node.sources}
        if len(held) > 1 or node.kind not in (*MOVES, _DQ, "Clip", "Relu"):
            raise UnsupportedError(f"{node} computes with integers. Put it between DQ and Q.")
        grid, offset = self.integers[node.sources[0]]
        if node.kind in (_DQ, "Cast"):
            scale, zero = self._settings(given)[:2] if node.kind == _DQ else (1.0, 0)
            settings = {"gain": scale / grid.scale, "shift": scale * (grid.zero + offset - zero)}
            self.nodes.append(replace(node, kind=_DQ, attributes=settings))
            self.on_grid[node.outputs[0]] = replace(grid, scale=scale, zero=zero - offset)
            return
        low, high = (*node.inputs, None, None)[1:3]
        if node.kind in ("Clip", "Relu"):
            least = 0 if node.kind == "Relu" else grid.low + offset if low is None else int(low)
            most = grid.high + offset if high is None else int(high)
            grid = replace(
                grid, low=max(grid.low, least - offset), high=min(grid.high, most - offset)
            )
            self._round(node, grid)
        elif node.kind == "Pad":
            filling = grid.scale * ((0 if high is None else int(high)) - offset - grid.zero)
            inputs = [node.inputs[0], low, torch.tensor(filling), *node.inputs[3:]]
            self.nodes.append(replace(node, inputs=inputs))
        elif node.kind == "Resize":
            self.nodes.append(replace(node, outputs=[f"{node.outputs[0]}:float"]))
            self._round(replace(node, inputs=[f"{node.outputs[0]}:float"]), grid)
        else:
            self.nodes.append(node)
        self.integers |= dict.fromkeys(node.outputs, (grid, offset))

    def _settings(self, node: NodeProto) -> tuple[float, int, np.dtype]:
        """Returns the scale, the zero point and the type of a Q or a DQ of a map."""
        names = list(filter(None, node.input[1:]))
        if any(
            x in self._followed or len(np.unique(self.values[x].astype(float))) > 1 for x in names
        ):
            raise UnsupportedError(
                f"the node '{node.name}' gives one map several scales. Weights may have one for "
                "each channel, and a map must have one."
            )
        kind = next((x.i for x in node.attribute if x.name == "output_dtype"), 0)
        usual = np.zeros(1, helper.tensor_dtype_to_np_dtype(kind or TensorProto.UINT8))
        scale, zero = (*(self.values[name].ravel() for name in names), usual)[:2]
        return float(scale[0]), int(zero[0]), zero.dtype

    def _read_weights(self, node: Node, name: str) -> None:
        if (scales := self._scales_of(name)) is None or name in self._followed:
            return
        outputs_first = node.kind == "Conv" or node.get("transB")

        def by_output(array: np.ndarray) -> np.ndarray:
            if not outputs_first:
                array = array.reshape(node.get("group", 1), -1, *array.shape[1:]).swapaxes(1, 2)
            return array.reshape(len(array) if outputs_first else np.prod(array.shape[:2]), -1)

        scales, weight = by_output(scales), by_output(self.values[name])
        if (scales != scales[:, :1]).any():
            raise UnsupportedError(f"{node} has several scales in the weights of one output.")
        self.weights[node.label] = scales[:, 0], np.rint(weight / scales)

    def _scales_of(self, name: str) -> np.ndarray | None:
        """Returns the scale of each value of a constant, if it was dequantised."""
        if not (node := self._makers.get(name)):
            return None
        shape, settings = self.values[name].shape, {x.name: x for x in node.attribute}
        if node.op_type == _DQ:
            scale = self.values[node.input[1]]
            if "block_size" in settings and settings["block_size"].i:
                raise UnsupportedError(f"the node '{node.name}' scales weights in blocks.")
            axis = (settings["axis"].i if "axis" in settings else 1) % len(shape)
            return np.broadcast_to(scale.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)
        is_move = node.op_type in ("Cast", "Identity", "Reshape", "Transpose", "Unsqueeze")
        if not is_move or (scales := self._scales_of(node.input[0])) is None:
            return None
        if node.op_type == "Transpose":
            return scales.transpose(list(settings["perm"].ints) if "perm" in settings else None)
        return scales.reshape(shape)

    def _constant(self, name: str) -> Tensor | None:
        if name not in self.values:
            return None
        values = self.values[name]
        return torch.tensor(values.astype(np.int64) if values.dtype.name in _WORDS else values)

    def _label(self, node: NodeProto) -> str:
        """Names a layer as torch did, where the file shows that, and else after its node."""
        weight = next((x for x in node.input[1:2] if x.endswith(".weight")), "")
        label = (
            weight.removesuffix(".weight") or node.name.strip("/").partition(";")[0] or node.op_type
        )
        if node.op_type in (_Q, _DQ):
            label += "" if "uantize" in label else ".rounding"
        self._labels[label] += 1
        return label if self._labels[label] == 1 else f"{label}#{self._labels[label]}"


def _plain(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value
