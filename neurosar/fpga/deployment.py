"""The quantised network that a run with data keeps, for export and for the circuit's vectors."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, get_args

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.fpga.graph import Activation, Cnn, CnnLayer, Conv, Grid, Host, Operation
from neurosar.fpga.subject import Normalisation

_OPERATIONS = {kind.__name__: kind for kind in get_args(Operation)}


@dataclass(frozen=True, eq=False)
class Deployment:
    """What an accelerator would be given.

    Attributes:
        cnn: The network, with whole weights and a grid on each map.
        normalisation: The mean and the standard deviation with which the host normalises pixels.
        fft_inputs: For each layer on the FFT engine, its integer inputs for the first images.
        fft_reaches: For each of those, the largest sum that its shifts were chosen to hold.
    """

    cnn: Cnn
    normalisation: Normalisation | None = None
    fft_inputs: dict[str, np.ndarray] = field(default_factory=dict)
    fft_reaches: dict[str, float] = field(default_factory=dict)

    def as_content(self) -> dict[str, Any]:
        """Returns it as plain lists, dicts and arrays, with the weights as integers."""
        return vars(self) | {"cnn": cnn_content(self.cnn)}

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "Deployment":
        """Undoes `as_content`. The host's layers are described, and cannot be run."""
        return cls(**_with_tuples(content, cnn=cnn_from(content["cnn"])))


@dataclass(frozen=True, eq=False)
class Described:
    """Stands in for what a host's layer computes, once it has been read from a file."""

    content: dict[str, Any]

    def as_content(self) -> dict[str, Any]:
        return self.content

    def __call__(self, *_: np.ndarray) -> np.ndarray:
        raise UnsupportedError("A stored run cannot compute the host's layers. Import the model.")


def cnn_content(cnn: Cnn) -> dict[str, Any]:
    return {
        "name": cnn.name,
        "input_shape": cnn.input_shape,
        "layers": [_layer_content(layer) for layer in cnn.layers],
        "softmax": cnn.softmax,
        "argmax": cnn.argmax,
        "other_outputs": cnn.other_outputs,
        "input_grid": cnn.input_grid and asdict(cnn.input_grid),
    }


def cnn_from(content: dict[str, Any]) -> Cnn:
    layers, grid = tuple(map(_layer_from, content["layers"])), content["input_grid"]
    return Cnn(**_with_tuples(content, layers=layers, input_grid=grid and Grid(**grid)))


def _layer_content(layer: CnnLayer) -> dict[str, Any]:
    operation, members = layer.operation, dict(vars(layer.operation))
    if isinstance(operation, Conv) and operation.weight_scale is not None:
        whole = np.rint(operation.weight / operation.weight_scale[:, None, None, None])
        narrowest = np.min_scalar_type(int(min(whole.min(), -1 - whole.max(), -1)))
        members["weight"] = whole.astype(narrowest)
    elif isinstance(operation, Host):
        members["compute"] = members["compute"].as_content()
    plain = asdict(replace(layer, operation=_OPERATIONS["Add"]()))
    return plain | {"kind": type(operation).__name__, "operation": members}


def _layer_from(content: dict[str, Any]) -> CnnLayer:
    members = _with_tuples(content)
    kind, given = _OPERATIONS[members.pop("kind")], _with_tuples(content["operation"])
    if given.get("weight_scale") is not None:
        scales = given["weight_scale"][:, None, None, None]
        given["weight"] = given["weight"].astype(scales.dtype) * scales
    elif kind is Host:
        given["compute"] = Described(given["compute"])
    for name, made in ("activation", Activation), ("grid", Grid), ("inner_grid", Grid):
        members[name] = members[name] and made(**_with_tuples(members[name]))
    return CnnLayer(**members | {"operation": kind(**given)})


def _with_tuples(members: dict[str, Any], **replaced: Any) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {name: frozen(value) for name, value in members.items()} | replaced
