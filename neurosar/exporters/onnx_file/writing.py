"""Writes each layer of a quantised CNN, and the file."""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from neurosar.errors import UnsupportedError
from neurosar.exporters.onnx_file import host, windows
from neurosar.exporters.onnx_file.activations import ACTIVATIONS
from neurosar.exporters.onnx_file.nodes import Nodes
from neurosar.fpga import graph
from neurosar.fpga.datapath.weights import Weights
from neurosar.fpga.deployment import cnn_from
from neurosar.fpga.graph import INPUT, Cnn, CnnLayer, Conv, Shape
from neurosar.support.files import replacing
from neurosar.support.installation import __version__

_MOST_BYTES = 2**31 - 1


class _Layers:
    """Holds each map as the output of a DQ. A vector is [batch, n] until a map is needed."""

    def __init__(self, nodes: Nodes, cnn: Cnn, inputs: dict[str, str]) -> None:
        self.nodes, self.cnn = nodes, cnn
        self._held = {(name, False): x for name, x in inputs.items()}
        self._grids = {name: cnn.grids.get(name) for name in inputs}

    def read(self, name: str, as_vector: bool = False) -> str:
        if (name, as_vector) not in self._held:
            x = self._held[name, not as_vector]
            x = self._reshaped(x, self.cnn.shapes[name], as_vector)
            self._held[name, as_vector] = self.nodes.rounded(x, self._grids[name])
        return self._held[name, as_vector]

    def _reshaped(self, x: str, shape: Shape, as_vector: bool) -> str:
        add = self.nodes.add
        return add("Flatten", x) if as_vector else add("Reshape", x, [0, *shape])

    def add(self, layer: CnnLayer) -> None:
        nodes, operation, is_vector = self.nodes, layer.operation, False
        if isinstance(operation, Conv):
            shape = self.cnn.conv_shape(layer)
            is_vector = shape.groups == shape.rows.padded == shape.columns.padded == 1
            x = self._conv(layer, operation, self.read(layer.inputs[0], is_vector), is_vector)
        elif isinstance(operation, graph.Reshape):
            source, is_vector = layer.inputs[0], layer.shape[1:] == (1, 1)
            x = self._held.get((source, False)) or self._held[source, True]
            x = self._reshaped(x, layer.shape, is_vector)
        else:
            x = self._operate(layer, [self.read(name) for name in layer.inputs])
        # What the host computes last stays in floating point.
        is_float = isinstance(operation, graph.Host) and layer is self.cnn.layers[-1]
        inner, grid = (None, None) if is_float else (layer.inner_grid, layer.grid)
        if activation := layer.activation:
            # An index that is wider than ONNX's words is finer than the output needs.
            x = nodes.rounded(x, inner if inner and inner.bits <= 16 else None)
            x = ACTIVATIONS[activation.function](nodes, x, *activation.parameters)
            if gains := activation.gains:
                x = nodes.add("Mul", x, np.reshape(gains, -1 if is_vector else (-1, 1, 1)))
        self._grids[layer.name] = grid
        self._held[layer.name, is_vector] = nodes.rounded(x, grid)

    def _conv(self, layer: CnnLayer, conv: Conv, x: str, is_linear: bool) -> str:
        nodes, whole = self.nodes, Weights.of(self.cnn, layer)
        words = whole.weight.astype(nodes.words(whole.bits))
        weight = nodes.dequantised(
            words[:, :, 0, 0] if is_linear else words, whole.scales, "weight"
        )
        settings: dict[str, Any] = {
            "kernel_shape": conv.weight.shape[2:],
            "strides": conv.stride,
            "pads": np.transpose(conv.padding).ravel().tolist(),
            "dilations": conv.dilation,
            "group": conv.groups,
        }
        kind, settings = ("Gemm", {"transB": 1}) if is_linear else ("Conv", settings)
        if np.abs(whole.bias).max() < 2**31:
            steps = whole.scales * np.float32(self.cnn.grids[layer.inputs[0]].scale)
            bias = nodes.dequantised(whole.bias.astype(np.int32), steps, "bias")
            return nodes.add(kind, x, weight, bias, is_main=True, **settings)
        # ONNX Runtime would make int32 of a node's own float bias, and let it overflow.
        x = nodes.add(kind, x, weight, is_main=True, **settings)
        return nodes.add("Add", x, conv.bias if is_linear else conv.bias[:, None, None])

    def _operate(self, layer: CnnLayer, inputs: list[str]) -> str:
        nodes, x, shape = self.nodes, inputs[0], self.cnn.shapes.get(layer.inputs[0])
        match layer.operation:
            case graph.Add() | graph.Multiply() as operation:
                return nodes.add(type(operation).__name__[:3], *inputs, is_main=True)
            case graph.Concat():
                return nodes.add("Concat", *inputs, is_main=True, axis=1)
            case graph.Affine(scale, shift):
                x = x if (scale == 1).all() else nodes.add("Mul", x, scale[:, None, None])
                return nodes.add("Add", x, shift[:, None, None]) if shift.any() else x
            case graph.LayerNorm(scale, shift, epsilon):
                x = nodes.add("Transpose", x, perm=[0, 2, 3, 1])
                x = nodes.add("LayerNormalization", x, scale, shift, is_main=True, epsilon=epsilon)
                return nodes.add("Transpose", x, perm=[0, 3, 1, 2])
            case graph.Pool() as operation if shape:
                return windows.pool(nodes, x, operation, shape)
            case graph.Gather() as operation if shape:
                return windows.gather(nodes, x, operation, shape)
            case graph.Resize() as operation if shape:
                return windows.resize(nodes, x, operation, shape, layer.shape)
            case graph.Host(compute=compute):
                return self._host(layer, compute.as_content(), inputs)  # type: ignore[attr-defined]
        raise AssertionError(layer)

    def _host(self, layer: CnnLayer, content: dict, inputs: list[str]) -> str:
        if "cnn" not in content:
            x = host.operator(self.nodes, content, inputs)
            if content["has_channels_last"]:
                x = self.nodes.add("Reshape", x, [0, -1, layer.shape[0]])
                x = self.nodes.add("Transpose", x, perm=[0, 2, 1])
            return self._reshaped(x, layer.shape, False)
        inner, names = cnn_from(content["cnn"]), content["inputs"]
        inner.shapes.update(zip(names, map(self.cnn.shapes.__getitem__, layer.inputs), strict=True))
        chain = _Layers(self.nodes, inner, dict(zip(names, inputs, strict=True)))
        for each in inner.layers:
            chain.add(each)
        return chain.read(inner.layers[-1].name)


def as_model(cnn: Cnn) -> ModelProto:
    nodes = Nodes()
    nodes.layer = INPUT
    layers = _Layers(nodes, cnn, {INPUT: nodes.rounded(INPUT, cnn.input_grid)})
    for layer in cnn.layers:
        nodes.layer = layer.name
        layers.add(layer)

    def described(name: str, sizes: tuple[int, ...]) -> object:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *sizes])

    outputs, names = [], {}
    for number, name in enumerate([cnn.layers[-1].name, *cnn.other_outputs]):
        shape = cnn.shapes[name]
        made = layers.read(name, is_vector := shape[1:] == (1, 1))
        names[made] = f"output_{number}" if number else "output"
        outputs.append(described(names[made], shape[:1] if is_vector else shape))
    for field in (each for node in nodes.nodes for each in (node.input, node.output)):
        field[:] = [names.get(name, name) for name in field]
    image, opsets = described(INPUT, cnn.input_shape), [helper.make_opsetid("", nodes.opset)]
    return helper.make_model(
        helper.make_graph(nodes.nodes, cnn.name, [image], outputs, nodes.constants),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="neurosar",
        producer_version=__version__,
    )


def write_onnx(cnn: Cnn, path: Path) -> int:
    """Writes the file, and returns its opset."""
    model = as_model(cnn)
    if (size := sum(len(each.raw_data) for each in model.graph.initializer)) > _MOST_BYTES:
        raise UnsupportedError(f"The weights take {size:,} bytes, and an ONNX file holds 2 GiB.")
    with replacing(path) as partial:
        partial.write_bytes(model.SerializeToString())
    return model.opset_import[0].version
