"""The weights and biases that a fit moves, and how they become a network again."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neurosar.compiler.repair.operations import as_tensor, weighted
from neurosar.compiler.repair.running import Tensors, TorchRun, tensors_of, usual_threshold
from neurosar.data.feed import Batch
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.lif import LIF
from neurosar.network.shapes import compact
from neurosar.passes.scales import rows_of

_OF_WEIGHT = 0.03
_OF_THRESHOLD = 0.15
"""An update moves a weight by at most the first share of its usual size, and all the weights of a
neuron move its input by at most the second share of its threshold."""
_BIAS_RATE = 0.01
_GAIN_RATE = _DECAY_RATE = 0.02
_LEAN = 0.4
"""How far from its level a weight may start, toward where it was before rounding."""
_LONGEST_MEMORY = 8


@dataclass
class _Knob:
    """An array whose value is start + rate * moved, on the multiples of `step` within `limit`.

    Without a step it is a float: a decay from 0 to `limit`, or weights with a `gain` for each row.
    """

    start: Tensor
    rate: Tensor
    moved: Tensor
    step: int = 0
    limit: int = 0
    gain: Tensor | None = None

    def value(self) -> Tensor:
        fine = self.start + self.rate * self.moved
        if self.limit and not self.step:
            return fine.clamp(0, self.limit)
        if not self.step:
            return fine if self.gain is None else fine * (_GAIN_RATE * self.gain).exp()
        rounded = ((fine / self.step).round() * self.step).clamp(-self.limit, self.limit)
        return rounded.detach() + (fine - fine.detach())


class Tuning:
    """The weights and biases of a network's LIF neurons. Nodes that share an array go on doing so.

    In an integer network they stay on the chip's levels, and gradients pass straight through the
    rounding. `fine` is the float network that was rounded. Its weights of zero stay zero.
    The decays of the `free` layers move too.
    """

    def __init__(
        self, network: Network, fine: Network, free: Container[str], batch: Batch, steps: int
    ) -> None:
        self.network, self.fixed = network, tensors_of(network)
        self.knobs: dict[object, _Knob] = {}
        self.keys: dict[tuple[str, str], object] = {}
        run = TorchRun(network, self.fixed, batch, steps)
        for layer in network.populations:
            if not isinstance(layer, LIF):
                continue
            synapses, unit = synapses_of(network, layer), _unit_of(layer, run)
            for each in synapses:
                if each.reach is None or each.reach.any():  # the others are no part of the model
                    self.keys[each.name, "weight"] = key = id(each.weight)
                    if key not in self.knobs:
                        self.knobs[key] = self._weights(each, fine, unit, run)
            knobs = {}
            if layer.bias.any() or not network.is_integer:  # without one, a neuron may idle
                knobs["bias"] = self._bias(layer, unit)
            for field in ("alpha", "beta") if layer.name in free else ():
                if (keep := getattr(layer, field)).any():
                    rate = _DECAY_RATE * max(1 - keep.mean(), 1 / _LONGEST_MEMORY)
                    knobs[field] = _Knob(as_tensor(keep), as_tensor(rate), _zeros(()), limit=1)
            for field, knob in knobs.items():
                shared = getattr(layer, field).tobytes(), *(id(each.weight) for each in synapses)
                self.keys[layer.name, field] = field, layer.shape, *shared
                self.knobs.setdefault(self.keys[layer.name, field], knob)

    def parameters(self) -> Iterator[Tensor]:
        for knob in self.knobs.values():
            yield from (each for each in (knob.moved, knob.gain) if each is not None)

    def tensors(self) -> Tensors:
        values = {key: knob.value() for key, knob in self.knobs.items()}
        return self.fixed | {name: values[key] for name, key in self.keys.items()}

    def tuned(self) -> Network:
        """The network with the present values."""
        nodes, arrays = dict(self.network.by_name), dict[object, np.ndarray]()
        for (name, field), key in self.keys.items():
            if key not in arrays:
                kind = getattr(nodes[name], field).dtype if self.network.is_integer else np.float32
                array = self.knobs[key].value().detach().numpy().astype(kind)
                arrays[key] = array if field == "weight" else compact(array)
                arrays[key].flags.writeable = False
            nodes[name] = replace(nodes[name], **{field: arrays[key]})  # type: ignore[arg-type]
        # The limit of real input keeps its sums from overflowing, and must fall if they grow.
        growth = [
            _largest_sum(nodes[node.name]) / max(_largest_sum(node), 1)
            for node in self.network.nodes
            if isinstance(node, n.Synapses) and node.sources[0] in self.network.graded_inputs
        ]
        for given in self.network.inputs:
            if given.limit:
                nodes[given.name] = replace(given, limit=int(given.limit / max([1, *growth])))
        return replace(self.network, nodes=tuple(nodes.values()))

    def _bias(self, layer: LIF, unit: np.ndarray) -> _Knob:
        knob = _Knob(as_tensor(layer.bias), as_tensor(_BIAS_RATE * unit), _zeros(unit.shape))
        if layer.is_integer and self.network.hardware:
            knob.step, knob.limit = 1, self.network.hardware.ranges.largest_bias
        return knob

    def _weights(self, node: n.Synapses, fine: Network, unit: np.ndarray, run: TorchRun) -> _Knob:
        rows, before = rows_of(node), fine.by_name.get(node.name)
        is_known = isinstance(before, n.Synapses) and before.weight.shape == node.weight.shape
        unrounded = rows_of(before) if is_known else rows  # type: ignore[arg-type]
        is_there = unrounded != 0
        ones = as_tensor(is_there.reshape(node.weight.shape))
        drive = weighted(replace(node, shift=0), ones, run.signal(node.sources[0]).abs())
        drive_of_row = float(drive.mean()) / 2**node.shift + 1e-30
        size = np.sqrt((rows**2).sum(1) / np.maximum(is_there.sum(1), 1))
        rate = np.minimum(
            _OF_WEIGHT * np.maximum(size, size.mean() / 2),
            _OF_THRESHOLD * np.repeat(unit.ravel(), len(rows) // unit.size) / drive_of_row,
        )
        step = limit = 0
        if bits := self.network.weight_bits:
            levels = (1 << bits - 1) - 1
            used = int(np.bitwise_or.reduce(np.abs(node.weight).ravel()))
            step = min(
                used & -used, 2 ** int(np.ceil(np.log2(max(np.abs(rows).max() / levels, 2))))
            )
            limit = levels * step
            scale = (rows * unrounded).sum(1) / np.maximum((unrounded**2).sum(1), 1e-30)
            rows = rows + (scale[:, None] * unrounded - rows).clip(-_LEAN * step, _LEAN * step)
            rate, step = rate * bool(step), step or 1
        start, rates = (as_tensor(x.reshape(ones.shape)) for x in (rows, rate[:, None] * is_there))
        gain = None if bits else _zeros((len(rows), *[1] * (ones.ndim - 1)))
        return _Knob(start, rates, _zeros(node.weight.shape), step, limit, gain)


def _largest_sum(node: n.Node) -> float:
    assert isinstance(node, n.Synapses)
    return np.abs(rows_of(node)).sum(1).max()


def _zeros(shape: n.Shape) -> Tensor:
    return torch.zeros(shape, dtype=torch.float32, requires_grad=True)


def _unit_of(layer: LIF, run: TorchRun) -> np.ndarray:
    """For each channel, the steady input that about brings it to its threshold or usual voltage."""
    unit, one = usual_threshold(layer), n.DECAY_ONE if layer.is_integer else 1
    if not unit.all():
        voltages = torch.cat(run.layers[layer.name].voltages)  # type: ignore[arg-type]
        unit = np.where(unit > 0, unit, float(voltages.square().mean().sqrt()))
    leaks = [max(1 - keep.mean() / one, 1 / _LONGEST_MEMORY) for keep in (layer.alpha, layer.beta)]
    return 2 * unit * leaks[0] * leaks[1]
