"""Opens an ONNX file, within limits, and reads nothing from outside its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, external_data_helper

from neurosar.errors import BadFileError, NeurosarError, UnsupportedError, some_names
from neurosar.fpga.importing.draft import MOST_LAYERS
from neurosar.support.files import require_file

MOST_BYTES = 2_000_000_000
"""The limit on a file with its external data. ONNX cannot pass more to ONNX Runtime at once."""
_OLDEST_OPSET = 7
"""ONNX Runtime runs no older one, so those are converted."""
_MOST_NESTING = 32


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Reports whatever goes wrong as the file's fault. ONNX's errors share no class."""
    try:
        yield
    except NeurosarError as error:
        raise type(error)(f"{path}: {error}") from error
    except MemoryError:
        raise
    except Exception as error:
        said = " ".join(str(error).split())[:300] or type(error).__name__
        raise BadFileError(
            f"{path} is truncated, damaged or not valid ONNX ({said}). Copy or export it again."
        ) from error


def read_model(path: Path) -> ModelProto:
    """Returns the model with its weights, one input, and its nodes in order."""
    require_file(path, may_be_onnx=True)
    with blaming(path):
        model = _opened(path)
        if not model.graph.node or not opset_of(model):
            raise ValueError("it has no operators")
        if model.functions:
            _require_few_nodes(model)
            model = onnx.inliner.inline_local_functions(model)
        _require_one_input(model.graph)
        for node in model.graph.node:
            _refuse_branches(node)
        keep_needed(model.graph)
        _require_few_nodes(model)
        _load_external_data(model.graph, path)
        if opset_of(model) < _OLDEST_OPSET:
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
        weights = {each.name for each in model.graph.initializer}
        replace_all(model.graph.input, [x for x in model.graph.input if x.name not in weights])
        model.ir_version = max(4, onnx.helper.find_min_ir_version_for(model.opset_import, True))
        return model


def _opened(path: Path) -> ModelProto:
    _require_size(path.stat().st_size)
    return onnx.load(path, format="protobuf", load_external_data=False)


def opset_of(model: ModelProto) -> int:
    return max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0)


def replace_all(field: Any, items: list) -> None:
    """Sets a repeated field, which cannot be assigned to."""
    del field[:]
    field.extend(items)


def tensors_of(graph: GraphProto) -> list[TensorProto]:
    attributes = [each for node in graph.node for each in node.attribute]
    inner = (x for each in attributes if each.HasField("g") for x in tensors_of(each.g))
    return [*graph.initializer, *(each.t for each in attributes if each.HasField("t")), *inner]


def keep_needed(graph: GraphProto) -> None:
    """Sorts the nodes, which not all tools do, and drops those that no output needs."""
    nodes = list(graph.node)
    maker = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    reads = {n: [maker[x] for x in inputs_of(node) if x in maker] for n, node in enumerate(nodes)}
    is_sorted = all(source < place for place in reads for source in reads[place])
    order = list(reads if is_sorted else TopologicalSorter(reads).static_order())
    needed = {maker[each.name] for each in graph.output}
    for place in reversed(order):
        if place in needed:
            needed.update(reads[place])
    replace_all(graph.node, [nodes[place] for place in order if place in needed])


def _require_size(size: int) -> None:
    if size > MOST_BYTES:
        raise BadFileError(f"the model takes {size:,} bytes, and the limit is {MOST_BYTES:,}.")


def _require_few_nodes(model: ModelProto) -> None:
    """Counts the nodes as they would be with the file's functions written out."""
    bodies = {(each.domain, each.name): each.node for each in model.functions}
    waiting, count = [(model.graph.node, 0)], 0
    while waiting:
        nodes, depth = waiting.pop()
        count += len(nodes)
        if count > MOST_LAYERS or depth > _MOST_NESTING:
            raise UnsupportedError(
                f"the model has over {MOST_LAYERS:,} nodes, or nests them over {_MOST_NESTING} "
                "deep. Those are the limits."
            )
        for node in nodes:
            inner = [bodies.get((node.domain, node.op_type)), *(x.g.node for x in node.attribute)]
            waiting += [(each, depth + 1) for each in inner if each]


def _require_one_input(graph: GraphProto) -> None:
    weights = {each.name for each in graph.initializer}
    inputs = [each.name for each in graph.input if each.name not in weights]
    if len(inputs) != 1:
        raise UnsupportedError(
            f"the model has {len(inputs)} inputs ({some_names(inputs)}), and must have one. "
            "onnx.utils.extract_model cuts out the part to emulate."
        )


def _refuse_branches(node: NodeProto) -> None:
    """Refuses control flow, except the If that torch writes for `squeeze`."""
    branches = [each.g for each in node.attribute if each.HasField("g") or each.graphs]
    if not branches and not any(each.HasField("sparse_tensor") for each in node.attribute):
        return
    kinds = sorted(each.op_type for each in _inside(node) if each.op_type != "Constant")
    if node.op_type != "If" or kinds != ["Identity", "Squeeze"]:
        raise UnsupportedError(
            f"the node '{node.name}' ({node.op_type}) has a graph or a sparse tensor inside it. "
            "Hardware takes the same steps for every image: export the model for one fixed shape."
        )


def _inside(node: NodeProto) -> list[NodeProto]:
    return [inner for each in node.attribute for inner in each.g.node]


def inputs_of(node: NodeProto) -> list[str]:
    """Names what a node reads. What the branches of an If read comes first."""
    return [*(each.input[0] for each in _inside(node) if each.input), *node.input]


def external_files(path: Path) -> list[Path]:
    """Lists the files beside a model that hold its weights."""
    with blaming(path):
        return sorted({file for _, file, _ in _external(_opened(path).graph, path)})


def _external(graph: GraphProto, path: Path) -> Iterator[tuple[TensorProto, Path, int]]:
    """Yields each tensor that lies in another file, with that file and the bytes to read."""
    folder = path.parent.resolve()
    for tensor in filter(external_data_helper.uses_external_data, tensors_of(graph)):
        place = external_data_helper.ExternalDataInfo(tensor)
        file = (folder / place.location).resolve()
        if not file.is_relative_to(folder):
            raise BadFileError(
                f"its weights lie in '{place.location}', outside its folder or behind a link. "
                "Only files beside it are read: copy them there."
            )
        if not file.is_file():
            raise BadFileError(f"its weights lie in '{place.location}', which is not beside it.")
        yield tensor, file, place.length or file.stat().st_size


def _load_external_data(graph: GraphProto, path: Path) -> None:
    if graph.sparse_initializer:
        raise UnsupportedError("its weights are sparse tensors. Export them as dense ones.")
    external = list(_external(graph, path))
    _require_size(path.stat().st_size + sum(size for *_, size in external))
    for tensor, *_ in external:
        external_data_helper.load_external_data_for_tensor(tensor, str(path.parent.resolve()))
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
