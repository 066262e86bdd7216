"""A layer of any neuron model in plain torch: its own `step`, on arrays that lie on the device."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosar.cuda.arrays import TORCH_TYPES, DeviceArray, as_tensor
from neurosar.cuda.layout import Layout
from neurosar.cuda.offers import Call, Fired
from neurosar.errors import NeurosarError
from neurosar.network.lif import LIF
from neurosar.network.neurons import Neurons, State, Step, checked_step
from neurosar.network.programmed import STEP, Programmed

_log = logging.getLogger(__name__)


def number_type(node: Neurons) -> torch.dtype:
    return torch.int32 if node.is_integer else torch.float32


class PlainLayer:
    """It is called as a tuned kernel is, and takes no synapses."""

    taken: frozenset[str] = frozenset()

    def __init__(self, node: Neurons, device: torch.device) -> None:
        self.node, self.device, self.layout = node, device, Layout.of(node.shape)
        self._on_host: set[str] = set()

    def __call__(self, call: Call) -> Fired:
        node, shape, dtype = self.node, (call.samples, *self.node.shape), number_type(self.node)
        assert call.extra is not None
        arriving = self.layout.load(call.extra).expand(call.steps, *shape)
        types = {"output": dtype if node.is_graded else torch.int8}
        types |= {"active": torch.int8} if call.keeps_activity else {}
        types |= {"u": dtype, "v": dtype} if call.keeps_traces else {}
        sides = call.steps, call.samples, *self.layout.sides
        kept = {key: arriving.new_zeros(sides, dtype=kind) for key, kind in types.items()}
        overflows = arriving.new_zeros(call.samples, dtype=torch.int64)
        state: Any = call.state or self._at_rest(call.samples)
        for at, now in enumerate(map(DeviceArray, arriving)):
            step: Step = self._run("step", self._step, state, now)
            state = {name: self._held(name, each) for name, each in step.state.items()}
            u = now if step.current is None else step.current
            found = {"output": step.output, "active": step.active, "u": u, "v": state["v"]}
            for key, whole in kept.items():
                each = as_tensor(found[key], self.device).expand(shape)
                whole[at] = self.layout.store(each != 0 if key == "active" else each, whole.dtype)
            if step.overflowed is not False:
                flags = as_tensor(step.overflowed, self.device).expand(shape)
                overflows += flags.reshape(call.samples, -1).sum(1)
        return Fired(**kept, overflows=overflows, state=state)

    def voltage(self, v: Tensor) -> Tensor:
        """A stored trace as values in the units of the user's model."""
        rows = DeviceArray(self.layout.load(v).flatten(0, 1))
        found = self._run("voltage", self.node.voltage, rows)
        return as_tensor(found, self.device).unflatten(0, v.shape[:2])

    def _at_rest(self, samples: int) -> State:
        rows = 1 if isinstance(self.node, LIF | Programmed) else samples  # ours broadcast
        return {name: self._held(name, each) for name, each in self.node.at_rest(rows).items()}

    def _held(self, name: str, value: Any) -> Any:
        """A program reads its number of steps on the host, so that stays there."""
        is_clock = name == STEP and isinstance(self.node, Programmed)
        is_array = isinstance(value, np.ndarray) and value.dtype in TORCH_TYPES
        if is_clock or "step" in self._on_host or not is_array:
            return value
        return DeviceArray(as_tensor(value, self.device).clone())

    def _step(self, state: State, arriving: Any) -> Step:
        return checked_step(self.node, state, arriving)

    def _run(self, method: str, compute: Callable[..., Any], *given: Any) -> Any:
        """Run a model's code on the device, or from now on on the host if it needs more NumPy."""
        if method not in self._on_host:
            try:
                return compute(*given)
            except (NeurosarError, TypeError, AttributeError, ValueError, RuntimeError) as error:
                if isinstance(cause := error.__cause__ or error, torch.OutOfMemoryError):
                    raise cause from None
                if isinstance(self.node, LIF | Programmed):
                    raise
                _log.info("The %s of '%s' runs on the host: %s", method, self.node.name, error)
                self._on_host.add(method)
        return compute(*map(_to_host, given))


def _to_host(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: _to_host(each) for name, each in given.items()}
    return np.asarray(given) if isinstance(given, DeviceArray) else given
