"""Nodes that have no form in torch. ONNX Runtime computes each, as a torch operator of its name.

The tracer knows no such operator, and so leaves it to the host.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, NodeProto, ValueInfoProto, helper
from torch import Tensor

from neurosar.fpga.importing.onnx_files import runtime
from neurosar.fpga.importing.onnx_files.node import Node

_LIBRARY = torch.library.Library("neurosar_onnx", "DEF")


def alone(node: NodeProto, model: ModelProto, values: Mapping[str, np.ndarray]) -> str:
    """Returns a model of one node, as the text that a torch operator can take."""
    own = helper.make_node(node.op_type, [], node.output)
    own.input.extend(name and f"input {n}" for n, name in enumerate(node.input))
    own.attribute.extend(node.attribute)
    inputs = [
        helper.make_tensor_value_info(new, helper.np_dtype_to_tensor_dtype(values[old].dtype), None)
        for new, old in zip(own.input, node.input, strict=True)
        if old
    ]
    outputs = [ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([own], "alone", inputs, outputs)
    made = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return made.SerializeToString().hex()


def in_runtime(node: Node, *inputs: Tensor | None) -> list[Tensor]:
    return _operator(node.kind)(node.alone, [each for each in inputs if each is not None])


@cache
def _operator(kind: str) -> Any:
    _LIBRARY.define(f"{kind}(str model, Tensor[] inputs) -> Tensor[]")
    _LIBRARY.impl(kind, _computed, "CPU")
    return getattr(torch.ops.neurosar_onnx, kind)


@lru_cache(256)
def _opened(text: str) -> tuple[Any, dict[str, np.dtype]]:
    model = ModelProto.FromString(bytes.fromhex(text))
    kinds = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
    return runtime.session(model), {x: helper.tensor_dtype_to_np_dtype(kinds[x]) for x in kinds}


def _computed(text: str, inputs: list[Tensor]) -> list[Tensor]:
    session, types = _opened(text)
    given = {name: x.numpy().astype(types[name]) for name, x in zip(types, inputs, strict=True)}
    return [torch.tensor(each) for each in session.run(None, given)]
