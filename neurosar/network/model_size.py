"""What a torch model holds, which the nodes that were made from it no longer show."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ModelSize:
    parameters: int
    stored_bytes: int
    """Those of its parameters and buffers, without the state of its neurons."""
    connections: int
    """The weights of its linear, convolutional and recurrent modules."""
    zero_connections: int
    neurons: tuple[tuple[str, str, str], ...]
    """The name, the class and the reset of each module of snnTorch's neurons."""
    activations: tuple[str, ...] = ()
    """The names of its ReLU and Sigmoid modules."""

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "ModelSize":
        rebuilt: dict[str, Any] = {
            "neurons": tuple(map(tuple, content["neurons"])),
            "activations": tuple(content.get("activations", ())),
        }
        return cls(**content | rebuilt)
