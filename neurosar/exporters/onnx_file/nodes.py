"""Collects the nodes and constants of an ONNX graph."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from neurosar.errors import UnsupportedError
from neurosar.fpga.graph import Grid

_OPSETS = {"HardSwish": 14, "LayerNormalization": 17, "Gelu": 20}
_USUAL_OPSET = 13
"""The first with a scale for each channel. Vendors' tools lag, so a later one needs a reason."""
OPSET_OF_INT16 = 21


class Nodes:
    """An input of a node is a tensor's name, or numbers, which become a constant."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.opset = _USUAL_OPSET
        self.layer = ""
        """The next nodes are named after this."""
        self._names: set[str] = set()

    def _name(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._names:
            name = f"{wanted}_{(count := count + 1)}"
        self._names.add(name)
        return name

    def constant(self, values: Any, role: str = "constant") -> str:
        array, name = np.asarray(values), self._name(f"{self.layer}/{role}")
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def add(self, kind: str, *inputs: Any, is_main: bool = False, **settings: Any) -> str:
        """Adds a node, and returns its output. A layer's main node has that layer's own name."""
        given = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        made = self._name(f"{self.layer}/{kind}")
        label = self._name(self.layer) if is_main else made
        self.nodes.append(helper.make_node(kind, given, [made], label, **settings))
        self.opset = max(self.opset, _OPSETS.get(kind, 0))
        return made

    def words(self, bits: int) -> type[np.integer]:
        if bits > 16:
            raise UnsupportedError(
                f"'{self.layer}' has words of {bits} bits, and ONNX has none over 16. Emulate with "
                "at most 16 bits."
            )
        self.opset = max(self.opset, OPSET_OF_INT16 * (bits > 8))
        return np.int16 if bits > 8 else np.int8

    def rounded(self, x: str, grid: Grid | None) -> str:
        """Adds a Q and a DQ. A Clip limits words that are narrower than their type.

        The words are unsigned, since ONNX Runtime computes signed maps in floats where they fork.
        """
        if grid is None:
            return x
        signed = np.iinfo(self.words(grid.bits))
        kind = np.dtype(f"uint{signed.bits}")
        zero, low, high = np.array([grid.zero, grid.low, grid.high], np.int32) - signed.min
        settings = self.constant(grid.scale, "scale"), self.constant(zero.astype(kind), "zero")
        x = self.add("QuantizeLinear", x, *settings)
        is_narrow = (grid.low, grid.high) != (signed.min, signed.max)
        if is_narrow and signed.bits == 8:
            x = self.add("Clip", x, low.astype(kind), high.astype(kind))
        elif is_narrow:  # ONNX Runtime clips no uint16
            x = self.add("Clip", self.add("Cast", x, to=TensorProto.INT32), low, high)
            x = self.add("Cast", x, to=TensorProto.UINT16)
        return self.add("DequantizeLinear", x, *settings)

    def dequantised(self, whole: np.ndarray, scales: np.ndarray, role: str) -> str:
        """Adds whole numbers that have a scale for each place on their first axis."""
        inputs = {role: whole, f"{role}_scale": scales}
        inputs[f"{role}_zero"] = np.zeros(len(whole), whole.dtype)
        names = (self.constant(values, name) for name, values in inputs.items())
        return self.add("DequantizeLinear", *names, axis=0)
