"""The tracer for CNNs, which reads torch's operators while the model takes one image."""

from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from neurosar.fpga.graph import INPUT, Reshape
from neurosar.fpga.importing.channels_last import turned_layer, with_channels_first
from neurosar.fpga.importing.draft import Draft
from neurosar.fpga.importing.host import TorchOperator
from neurosar.fpga.importing.operations import ACTIVATIONS, Operations, as_map
from neurosar.fpga.importing.origins import Origins
from neurosar.support.tensors import from_torch
from neurosar.tracing.tracer import TorchCall, Tracer, Unsupported, tensors_in


class Ending(NamedTuple):
    """A softmax or an argmax over the channels, or both. They are left off a network's end."""

    scores: str
    """The layer before them."""
    softmax: str | None = None
    argmax: bool = False


class CnnTracer(Tracer):
    """Adds the layers of each operator to `draft`."""

    usual_names = Tracer.usual_names | {
        **dict.fromkeys(("addmm", "mm", "bmm"), "matmul"),
        "scaled_dot_product_flash_attention_for_cpu": "attention",
        "safe_softmax": "softmax",
        "linalg_vector_norm": "norm",
        "fake_quantize_per_tensor_affine_cachemask": "round",
    }
    advice = "docs/fpga.md lists what the emulator runs."

    def __init__(self, image: Tensor, unloaded: Mapping[int, str], kept: Container[str]) -> None:
        self.draft = Draft(as_map(image.shape))
        self.origins = Origins(self.draft)
        super().__init__(self.origins, unloaded)
        self.origins.write(image, INPUT)
        self.refusals: dict[str, str] = {}
        """The message for each layer that stands in for a refused operator, by its key."""
        self.endings: dict[str, Ending] = {}
        """What each of the host's layers would leave off, if the network ended there."""
        self.whole_numbers: set[str] = set()
        """The host's layers that give indices or masks."""
        self._lacking: list[tuple[TorchCall, Tensor]] = []
        self.kept = kept
        self.maps: dict[str, np.ndarray] = {}
        """torch's values of the `kept` layers, except those that only move values."""

    def translate(self, call: TorchCall, result: Tensor) -> bool:
        name, origins = call.name, self.origins
        self.draft.label = self._label(name)
        if self._sizes_by_values(call):
            raise self.reads_values(name)
        if not result.is_floating_point() or (name == "to_copy" and result.element_size() < 4):
            return False
        if self.move(call, result):
            return True
        others = call.function._schema.arguments[len(call.args) :]
        values = [
            *call.args,
            *(call.kwargs.get(each.name, each.default_value) for each in others if not each.is_out),
        ]
        values, result = with_channels_first(origins, name, values, result)
        operations = Operations(origins, result)
        if name in ACTIVATIONS and not any(map(origins.follows, values[1:])):
            key = operations.activate(values[0], ACTIVATIONS[name](*values[1:]))
        elif hasattr(operations, name):
            key = getattr(operations, name)(*values)
        else:
            return False
        self._write(operations.written, key)
        return True

    def defer(self, refusal: str, call: TorchCall, result: Tensor) -> None:
        if not (result.is_complex() or result.is_quantized):
            self._lacking.append((call, result))
            return
        key = self.draft.add(Reshape(), (), (result.numel(), 1, 1))
        self.origins.write(result, key)
        self.refusals[key] = refusal

    def follow(self, call: TorchCall) -> Any:
        """Run a call, and leave the results that the accelerator cannot give to the host."""
        self._lacking = []
        self.origins.remember(call.args[0] if call.in_place else None)
        returned = super().follow(call)
        results = list(map(id, tensors_in([returned])))
        for given, result in self._lacking:
            self._on_host(given, result, results.index(id(result)))
        return returned

    def _on_host(self, call: TorchCall, result: Tensor, place: int) -> None:
        origins, inputs, shape = self.origins, list[str](), (result.numel(), 1, 1)
        with suppress(Unsupported):
            shape = as_map(result.shape)
        ending = self._ending(call)
        like = None if ending else turned_layer(origins, call.operands, result)

        def stand_in(x: Tensor) -> object:
            return origins.operand(x, inputs) if origins.follows(x) else x.detach().clone()

        args, kwargs = tree_map_only(Tensor, stand_in, (call.args, call.kwargs))
        operator = TorchOperator(call.function, args, kwargs, place, call.in_place, bool(like))
        name = self.usual_names.get(call.name, call.name).removeprefix("native_")
        if call.name == "native_batch_norm" and call.args[5]:  # with the image's own statistics
            name = "instance_norm"
        self.draft.label = self._label(name)
        shape = self.draft.shape(like) if like else shape
        key = self.draft.add(operator.as_layer(name), tuple(inputs), shape)
        if ending:
            self.endings[key] = ending
        if not result.is_floating_point():
            self.whole_numbers.add(key)
        self._write(result.movedim(-1, 0) if like else result, key)

    def _ending(self, call: TorchCall) -> Ending | None:
        x, axis = call.args[0], (*call.args, None)[1]
        if call.name == "to_copy":
            return self.endings.get(self.origins.whole(x) or "")
        if call.name not in ("softmax", "log_softmax", "argmax") or axis is None:
            return None
        batch, sizes = x.shape[:axis], x.shape[axis:]
        if batch not in ((), (1,)) or len(sizes) not in (1, 2, 3) or sizes[0] == 1:
            return None
        scores = self.origins.read(x, as_map(x.shape))
        if call.name == "argmax":
            return self.endings.get(scores, Ending(scores))._replace(argmax=True)
        return Ending(scores, call.name)

    def _write(self, result: Tensor, key: str) -> None:
        self.origins.write(result, key)
        if key in self.kept:
            self.maps[key] = from_torch(result).copy()

    def _sizes_by_values(self, call: TorchCall) -> bool:
        """Whether Python can learn a value from the result's length, as from that of x[x > 0]."""
        if call.name == "index":
            return any(self.origins.follows(x) and x.dtype == torch.bool for x in call.args[1])
        return torch.Tag.dynamic_output_shape in call.function.tags

    def _label(self, operation: str) -> str:
        path, module = self.modules[-1] if self.modules else ("", None)
        has_own_weights = operation in ("convolution", "addmm", "mm", "bmm") and hasattr(
            module, "weight"
        )
        if path and (self.layer or has_own_weights):
            return path
        plain = operation.removeprefix("native_").removesuffix("_with_indices")
        return f"{path}.{plain}".lstrip(".")
