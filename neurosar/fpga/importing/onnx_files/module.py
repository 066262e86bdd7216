"""An ONNX graph as a torch module, and the check that it is the file's function."""

from collections.abc import Callable, Container, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.fpga.importing.checks import TOLERANCE
from neurosar.fpga.importing.onnx_files.graph import Graph
from neurosar.fpga.importing.onnx_files.lacking import in_runtime
from neurosar.fpga.importing.onnx_files.node import Node
from neurosar.fpga.importing.onnx_files.operators import OPERATORS
from neurosar.fpga.importing.onnx_files.patterns import with_whole_functions

_LEAST = 1e-6
"""ONNX Runtime's curves, such as its sigmoid, are this close to the true ones."""

Watcher = Callable[[Node, str, Tensor], Tensor]


class _Step(nn.Module):
    """A node as a module of its own, after which the tracer names layers and refusals."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.node = node

    def forward(self, *inputs: Tensor | None) -> Sequence[Tensor]:
        operator = in_runtime if self.node.alone else OPERATORS[self.node.kind]
        try:
            made = operator(self.node, *inputs)
        except (NeurosarError, MemoryError):
            raise
        except Exception as error:
            raise UnsupportedError(
                f"{self.node} is not supported with these settings ({error})."
            ) from error
        return [made] if isinstance(made, Tensor) else made


@cache
def _step_class(kind: str) -> type[_Step]:
    return type(kind, (_Step,), {})


class OnnxModule(nn.Module):
    """Takes and returns maps with their channels first, whichever order the file has."""

    def __init__(self, graph: Graph, channels_last: bool, last: Container[str]) -> None:
        """`channels_last` is said of the input, and `last` has the other maps with that order."""
        super().__init__()
        self.input, self.outputs, self.channels_last = graph.input, graph.outputs, channels_last
        self.turned = [name in last for name in graph.outputs]
        self.sizes = graph.values[graph.input].shape
        needed, nodes = set(graph.outputs), []
        for node in reversed(with_whole_functions(graph.nodes)):
            if needed.intersection(node.outputs):
                needed.update(node.sources)
                nodes.append(node)
        # add_module refuses names with dots.
        for node in reversed(nodes):
            label = node.label + "'" * (node.label in self._modules)
            self._modules[label] = _step_class(node.kind)(node)
        self.last_readers = {name: node for node in reversed(nodes) for name in node.sources}

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, ...]:
        # The file's shapes were worked out for one image.
        each = [self._of_image(image) for image in images.split(1)]
        made = each[0] if len(each) == 1 else [torch.cat(x) for x in zip(*each, strict=True)]
        return made[0] if len(made) == 1 else tuple(made)

    def _of_image(self, image: Tensor) -> list[Tensor]:
        x = image.movedim(1, -1) if self.channels_last else image
        made = self.run(x.reshape(self.sizes), lambda _, __, tensor: tensor)
        return [y.movedim(-1, 1) if turn else y for y, turn in zip(made, self.turned, strict=True)]

    def run(self, x: Tensor, watch: Watcher) -> list[Tensor]:
        """Runs the graph in the file's own layout. `watch` may replace each tensor that is made."""
        held = {self.input: x}
        for step in self.children():
            node = step.node
            assert isinstance(node, Node)
            made = step(*(held[each] if isinstance(each, str) else each for each in node.inputs))
            for name in set(node.sources).difference(self.outputs):
                if self.last_readers[name] is node:
                    del held[name]
            held |= {n: watch(node, n, y) for n, y in zip(node.outputs, made, strict=True)}
        return [held[name] for name in self.outputs]


def require_same_tensors(module: OnnxModule, graph: Graph) -> None:
    """Compares each node with ONNX Runtime, whose tensor then feeds the next nodes."""

    def watch(node: Node, name: str, found: Tensor) -> Tensor:
        if name in graph.integers or name not in graph.values:
            return found
        expected = torch.tensor(graph.values[name])
        is_same = found.shape == expected.shape
        if is_same and expected.is_floating_point():
            step = graph.on_grid[name].scale if name in graph.on_grid else 0
            allowed = step + TOLERANCE * float(expected.nan_to_num(0, 0, 0).abs().max())
            is_same = torch.allclose(found, expected, 0, allowed + _LEAST, equal_nan=True)
        elif is_same:
            is_same = torch.equal(found.double(), expected.double())
        if not is_same:
            raise UnsupportedError(
                f"{node} is not supported with these settings: as it was read, it differs from "
                "ONNX Runtime on a test image."
            )
        return expected

    x = graph.values[graph.input].astype(np.float32)
    if graph.input in graph.integers:
        grid, offset = graph.integers[graph.input]
        x = (x - grid.zero - offset) * np.float32(grid.scale)
    module.run(torch.tensor(x), watch)
