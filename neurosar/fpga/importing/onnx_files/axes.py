"""Finds where the channels lie in each map of an ONNX graph, which does not name its axes."""

from onnx import ModelProto

from neurosar.fpga.graph import has_channels_last
from neurosar.fpga.importing.onnx_files.graph import Graph, followed_nodes
from neurosar.fpga.importing.onnx_files.node import CHANNELS_FIRST
from neurosar.fpga.importing.onnx_files.operators import CURVES

_CHANNELS_LAST = 0, 3, 1, 2
_KEEP_AXES = *CURVES, "Cast", "Identity", "Pad", "QuantizeLinear", "DequantizeLinear", "Unsqueeze"


def takes_channels_last(model: ModelProto, declared: list[int]) -> bool:
    """The first node that tells the input's axes apart shows which of them holds the channels."""
    first = next((x for x in followed_nodes(model) if x.op_type not in _KEEP_AXES), None)
    if first is None or len(declared) < 3 or first.op_type in ("Conv", "ConvTranspose"):
        return False
    if first.op_type == "Transpose" and first.attribute:
        order = first.attribute[0].ints
        return order[1] == len(order) - 1
    channels, rows, columns = (size or 1000 for size in (1, *declared)[-3:])
    return len(declared) == 4 and has_channels_last((channels, rows, columns))


def follow_axes(graph: Graph, is_last: bool) -> set[str]:
    """Sets each node's `order`, and returns the maps that have their channels last."""
    sizes = graph.values[graph.input].shape
    # A tensor that is no map keeps the order and the channels of the last one that was.
    found = {graph.input: (_CHANNELS_LAST, sizes[-1]) if is_last else (CHANNELS_FIRST, sizes[1])}
    last = set()
    for node in graph.nodes:
        order, channels = found[node.sources[0]]
        if is_map := len(node.shape) == 4:
            first, final = node.shape[1] == channels, node.shape[3] == channels
            if node.kind in ("Conv", "ConvTranspose", "DepthToSpace", "SpaceToDepth"):
                order = CHANNELS_FIRST
            elif node.kind == "Transpose":
                order = tuple(map(node.get("perm", [3, 2, 1, 0]).index, order))
            elif node.kind in ("Reshape", "Unsqueeze") and first != final:
                order = CHANNELS_FIRST if first else _CHANNELS_LAST
            channels = node.shape[order[1]]
        node.order = order
        found |= dict.fromkeys(node.outputs, (order, channels))
        last.update(node.outputs * (is_map and order == _CHANNELS_LAST))
    return last
