"""Runs a graph in ONNX Runtime, which is the oracle of its import."""

import math
from collections.abc import Sequence

import numpy as np
import onnxruntime
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper, shape_inference

from neurosar.errors import UnsupportedError
from neurosar.fpga.importing.onnx_files.reading import replace_all
from neurosar.fpga.subject import ShapeRefused

MOST_VALUES = 1 << 31
"""The limit on the values that all nodes together make of one image."""
_FATAL = 4


def session(model: ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = _FATAL, 1
    content = model.SerializeToString()
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def run(model: ModelProto, image: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Returns the named tensors for one input, whose shape the model is given."""
    graph, outputs = model.graph, [each.name for each in model.graph.output]
    _shapes(model, image.shape)
    replace_all(graph.output, [ValueInfoProto(name=name) for name in names])
    try:
        opened = session(model)
    finally:
        replace_all(graph.output, [ValueInfoProto(name=name) for name in outputs])
    try:
        return dict(zip(names, opened.run(names, {graph.input[0].name: image}), strict=True))
    except Exception as error:
        said = " ".join(str(error).rpartition("Status Message:")[2].split())[-200:]
        raise ShapeRefused(
            f"the model does not run on an input of {list(image.shape)}. Check the input shape. "
            f"ONNX Runtime says: {said}"
        ) from error


def _shapes(model: ModelProto, sizes: Sequence[int]) -> dict[str, list[int]]:
    """Fixes the input's shape, and infers what others it can, with 0 for an unknown size."""
    graph, given = model.graph, model.graph.input[0]
    given.CopyFrom(
        helper.make_tensor_value_info(given.name, given.type.tensor_type.elem_type, sizes)
    )
    del graph.value_info[:]
    for output in graph.output:
        output.ClearField("type")
    inferred = shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {
        each.name: [size.dim_value for size in each.type.tensor_type.shape.dim]
        for each in (given, *inferred.value_info, *inferred.output)
    }
    if (count := sum(abs(math.prod(each)) for each in shapes.values())) > MOST_VALUES * sizes[0]:
        raise UnsupportedError(
            f"its nodes make {count // sizes[0]:,} values for one image, and the limit is "
            f"{MOST_VALUES:,}. Emulate a smaller tile."
        )
    return shapes


def free_batch(model: ModelProto, sizes: Sequence[int]) -> None:
    """Rewrites each Reshape and Resize that spells out a fixed batch, to take a single image."""
    graph, shapes = model.graph, _shapes(model, sizes)
    constants = {each.name: each for each in graph.initializer}
    constants |= {x.output[0]: x.attribute[0].t for x in graph.node if x.op_type == "Constant"}
    for node in graph.node:
        at = {"Reshape": 1, "Expand": 1, "Resize": 3}.get(node.op_type, len(node.input))
        if at >= len(node.input) or node.input[at] not in constants:
            continue
        wanted = numpy_helper.to_array(constants[node.input[at]]).copy()
        if wanted[:1].tolist() == [sizes[0]] and shapes.get(node.input[0], [])[:1] in (
            [],
            [0],
            [sizes[0]],
        ):
            wanted[0], node.input[at] = 1, f"{node.output[0]}:sizes"
            graph.initializer.append(numpy_helper.from_array(wanted, node.input[at]))
