"""Rewrites of an ONNX graph that leave fewer kinds of node: float32 only, and QDQ only."""

from collections.abc import Iterator

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from neurosar.fpga.importing.onnx_files.reading import keep_needed, replace_all, tensors_of

MICROSOFT = "com.microsoft"
"""The domain of ONNX Runtime's own operators. Its Q and DQ have an axis in every opset."""
_OTHER_FLOATS = TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE
_LIKE_THEIR_NAMES = "Add Mul Sigmoid LeakyRelu AveragePool GlobalAveragePool Softmax MatMul"
_QUANTISED = {f"QLinear{kind}": kind for kind in f"{_LIKE_THEIR_NAMES} Conv Concat".split()}
_QUANTISED["QGemm"] = "Gemm"
_RETYPING = "QuantizeLinear", "DequantizeLinear", "Cast"
_ENDINGS = "Softmax", "LogSoftmax", "ArgMax"
_RESHAPING = "Identity", "Reshape", "Squeeze", "Unsqueeze", "Transpose"


def to_float32(model: ModelProto) -> bool:
    """Gives all floats one type, and says whether any had another."""
    graph = model.graph
    tensors = [each for each in tensors_of(graph) if each.data_type in _OTHER_FLOATS]
    for tensor in tensors:
        values = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in (x for node in graph.node if node.op_type == "Cast" for x in node.attribute):
        if attribute.name == "to" and attribute.i in _OTHER_FLOATS:
            attribute.i = TensorProto.FLOAT
    if graph.input[0].type.tensor_type.elem_type in _OTHER_FLOATS:
        graph.input[0].type.tensor_type.elem_type = TensorProto.FLOAT
    return bool(tensors)


def to_qdq(model: ModelProto) -> None:
    """Writes each QLinear operator as its float operator between DQ and Q nodes."""
    nodes = [each for node in model.graph.node for each in _as_qdq(node)]
    replace_all(model.graph.node, nodes)
    if all(each.domain != MICROSOFT for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))


def _as_qdq(node: NodeProto) -> Iterator[NodeProto]:
    if not (kind := _QUANTISED.get(node.op_type)):
        yield node
        return
    given, made = [*node.input, *[""] * 9], node.output[0]
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    count = 2 if kind in ("Conv", "Gemm", "MatMul", "Add", "Mul") else 1
    triples = [given[3 * n : 3 * n + 3] for n in range(count)]
    output, bias = given[3 * count : 3 * count + 2], ""
    if kind == "Concat":
        output, triples = given[:2], [given[n : n + 3] for n in range(2, len(node.input), 3)]
    elif kind == "Gemm":
        bias, output = given[6], given[7:9]
    elif kind == "Conv":
        bias = given[8]

    def new(kind: str, inputs: list[str], name: str, **settings: object) -> NodeProto:
        domain = MICROSOFT if kind.endswith("Linear") else ""
        label = node.name if name in (f"{made}:float", made) and not domain else ""
        return helper.make_node(kind, inputs, [name], label, None, domain, **settings)

    axis = 0 if kind == "Conv" or settings.get("transB") else -1
    operands = [f"{made}:{n}" for n in range(len(triples))]
    for triple, name in zip(triples, operands, strict=True):
        yield new("DequantizeLinear", triple, name, axis=axis)
    if bias:
        operands.append(f"{made}:bias")
        yield new("Mul", [given[1], given[4]], f"{made}:step")
        yield new("Cast", [bias], f"{made}:steps", to=TensorProto.FLOAT)
        yield new("Mul", [f"{made}:steps", f"{made}:step"], operands[-1])
    if kind == "Gemm":
        settings["beta"] = settings.get("alpha", 1.0)
    settings.pop("opset", None)
    if not settings.get("channels_last"):
        settings.pop("channels_last", None)
    yield new(kind, operands, f"{made}:float" if output[0] else made, **settings)
    if output[0]:
        yield new("QuantizeLinear", [f"{made}:float", *output], made)


def end_unrounded(model: ModelProto) -> None:
    """Drops what rounds or casts a final softmax or argmax, since those are left to the host."""
    maker = {name: node for node in model.graph.node for name in node.output}
    node, tail = maker.get(model.graph.output[0].name), []
    while node and node.op_type in (*_RETYPING, *_RESHAPING, *_ENDINGS):
        tail.append(node)
        node = maker.get(node.input[0])
    while tail and tail[-1].op_type not in _ENDINGS:
        tail.pop()
    for node in tail:
        if node.op_type in _RETYPING:
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output, node.name))
    keep_needed(model.graph)
