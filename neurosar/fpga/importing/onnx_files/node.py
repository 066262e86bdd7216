"""A node of an ONNX graph that depends on the image."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

CHANNELS_FIRST: tuple[int, ...] = 0, 1, 2, 3


@dataclass(eq=False)
class Node:
    kind: str
    label: str
    """The name of the layer that it becomes."""
    inputs: list[str | Tensor | None]
    """The name of each input that depends on the image, or else its value."""
    outputs: list[str]
    shapes: list[tuple[int, ...]]
    """The shape of each output, as ONNX Runtime found it."""
    opset: int
    attributes: dict[str, Any] = field(default_factory=dict)
    alone: str = ""
    """If ONNX Runtime must compute the node, a model that holds nothing else."""
    order: tuple[int, ...] = CHANNELS_FIRST
    """The axes of the batch, the channels, the rows and the columns in the map that it makes."""

    def __str__(self) -> str:
        return f"the node '{self.label}' ({self.kind})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[0]

    @property
    def sources(self) -> list[str]:
        return [each for each in self.inputs if isinstance(each, str)]

    def get(self, name: str, default: Any = None, given: Tensor | None = None) -> Any:
        """Returns an attribute, or the input `given` that replaces it in later opsets."""
        return self.attributes.get(name, default) if given is None else given.tolist()
