"""A run of a folded network in torch, through which gradients pass.

A signal is a tensor [steps * samples, *shape], or [samples, *shape] if every step has the same.
Integers are computed as floats, so only the rounding of a decay or of a shift is left out.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from neurosar.compiler.repair.operations import (
    DIFFERENTIABLE,
    Fire,
    as_tensor,
    computed,
    weighted,
)
from neurosar.engine.order import scheduled
from neurosar.network import nodes as n
from neurosar.network.evaluate import evaluate
from neurosar.network.graph import Network, once_per_network
from neurosar.network.host_nodes import OverTime
from neurosar.network.inputs import input_values
from neurosar.network.lif import LIF, IntegerLIF
from neurosar.network.neurons import Neurons
from neurosar.network.sequences import find_loops, sequences
from neurosar.network.shapes import channel_shaped

Tensors = Mapping[tuple[str, str], Tensor]
"""The arrays that a fit may change, by the names of their node and field."""


def tensors_of(network: Network) -> dict[tuple[str, str], Tensor]:
    kinds = (LIF, "bias"), (LIF, "alpha"), (LIF, "beta"), (n.Synapses, "weight")
    return {
        (node.name, field): as_tensor(getattr(node, field))
        for node in network.nodes
        for kind, field in kinds
        if isinstance(node, kind)
    }


@once_per_network
def _groups(network: Network) -> list[tuple[list[str], bool]]:
    """The nodes that run together, in order, and whether they are a loop."""
    loops = find_loops(network.by_name)
    groups = scheduled(network.by_name, loops, {node.name for node in network.inputs})
    return [(group, group[0] in loops) for group in groups]


def usual_threshold(node: Neurons) -> np.ndarray:
    """The mean threshold of each channel, or 0 where it is out of reach."""
    never = n.LARGEST_THRESHOLD if node.is_integer else np.inf
    reachable = np.where(node.threshold < never, np.abs(node.threshold), 0)
    means = np.broadcast_to(reachable, node.shape).reshape(node.shape[0], -1).mean(1)
    return channel_shaped(means, node.shape)


def _unit(node: LIF) -> Tensor | int:
    """What an input of 1 is in the units of the user's model."""
    return as_tensor(2**n.INPUT_SHIFT / node.scale) if isinstance(node, IntegerLIF) else 1


class _Layer:
    """LIF neurons, as `LIF.step` has them. No gradient passes through a reset."""

    def __init__(self, node: LIF, tensors: Tensors, samples: int) -> None:
        one = n.DECAY_ONE if node.is_integer else 1
        self.node, self.bias, self.samples = node, tensors[node.name, "bias"], samples
        self.alpha, self.beta = (tensors[node.name, name] / one for name in ("alpha", "beta"))
        self.threshold = as_tensor(np.minimum(node.threshold, np.float32(1e30)))
        self.current_bias = as_tensor(node.current_bias)
        usual = usual_threshold(node)
        self.width = as_tensor(np.where(usual > 0, usual, 1))
        self.has_current = bool(node.alpha.any() or node.current_bias.any())
        self.u = self.v = torch.zeros((), dtype=torch.float32)
        self.above = (self.threshold < 0).float()
        self.voltages: list[Tensor] = []

    def margins(self, arriving: Tensor, steps: int) -> Tensor:
        """Advance, and give how far above its threshold each voltage was when it was tested."""
        arriving = arriving + (self.current_bias if self.has_current else self.bias)
        each = arriving.split(self.samples)
        return torch.cat([self._step(each[step % len(each)]) for step in range(steps)])

    def _step(self, drive: Tensor) -> Tensor:
        reset, is_delayed = self.node.reset, self.node.reset_delay
        if self.has_current:
            self.u = torch.addcmul(drive, self.alpha, self.u)
            drive = self.u + self.bias
        keep = self.beta * (1 - self.above) if reset == "zero" and is_delayed else self.beta
        v = torch.addcmul(drive, keep, self.v)
        if reset == "subtract":
            v = torch.addcmul(v, self.above, self.threshold, value=-1)
        elif reset == "blank":
            v = v * (1 - self.above)
        margin = v - self.threshold
        spikes = margin.detach().sign().clamp_(min=0)
        if is_delayed or reset == "none":
            self.above = spikes
        elif reset == "zero":
            v = v * (1 - spikes)
        else:
            v = v - (spikes - self.above) * self.threshold
            self.above = (v > self.threshold).float()
        self.v = v
        self.voltages.append(v)
        return margin

    def membrane(self, steps: int) -> Tensor:
        """The voltage in the last so many steps, in the units of the user's model."""
        return torch.cat(self.voltages[-steps:]) * _unit(self.node)


class _FixedLayer:
    """Neurons of another model. They run by their own step, which no gradient passes."""

    def __init__(self, node: Neurons, samples: int) -> None:
        self.node, self.samples, self.state = node, samples, node.at_rest(samples)
        self.voltages: list[np.ndarray] = []

    def output(self, arriving: Tensor, steps: int) -> Tensor:
        given = arriving.detach().numpy().reshape(-1, self.samples, *self.node.shape)
        given = np.rint(given).astype(np.int64) if self.node.is_integer else given
        sent = []
        for index in range(steps):
            step = self.node.step(self.state, given[index % len(given)])
            self.state = step.state
            sent.append(step.output)
            self.voltages.append(step.state["v"])
        return as_tensor(np.concatenate(sent))

    def membrane(self, steps: int) -> Tensor:
        return as_tensor(self.node.voltage(np.concatenate(self.voltages[-steps:])))


class TorchRun:
    """One batch through a network whose weights and biases, by their nodes' names, are given."""

    def __init__(
        self,
        network: Network,
        tensors: Tensors,
        batch: Sequence[np.ndarray],
        steps: int,
    ) -> None:
        self.network, self.tensors = network, tensors
        self.steps, self.samples = steps, batch[0].shape[1]
        self.signals = {
            node.name: as_tensor(
                input_values(node, given, network.is_integer and not node.spiking)
            ).flatten(0, 1)
            for node, given in zip(network.inputs, batch, strict=True)
        }
        self.margins: dict[str, tuple[Tensor, Tensor]] = {}
        self.layers = {
            node.name: _Layer(node, tensors, self.samples)
            if isinstance(node, LIF)
            else _FixedLayer(node, self.samples)
            for node in network.populations
        }
        for names, is_loop in _groups(network):
            if is_loop:
                self._in_turns([network[name] for name in names])
            else:
                self._at_once(network[names[0]])

    def signal(self, name: str) -> Tensor:
        if name not in self.signals:  # the spikes of neurons that are only pooled are never made
            self.signals[name] = Fire.apply(*self.margins[name])
        return self.signals[name]

    def sequence(self, name: str) -> Tensor:
        """A node's signal as [steps, samples, *shape]."""
        found = self.signal(name).unflatten(0, (-1, self.samples))
        return found.expand(self.steps, *found.shape[1:])

    def current(self, name: str) -> Tensor:
        """What arrives at some neurons, with their bias, in the units of the user's model."""
        layer = self.network[name]
        assert isinstance(layer, LIF)
        found = reduce(torch.add, map(self.sequence, layer.sources))
        found = found + self.tensors[layer.name, "bias"] + as_tensor(layer.current_bias)
        return found * _unit(layer)

    def _at_once(self, node: n.Node) -> None:
        layer, first = self.layers.get(node.name), next(iter(node.sources), "")
        if isinstance(node, n.Pool) and node.operation == "max" and first in self.margins:
            # Some neuron fires if the highest does, and so that one gets the gradient.
            margin, width = self.margins[first]
            self.signals[node.name] = Fire.apply(computed(node, [margin]), width)
        elif isinstance(layer, _Layer):
            arriving = self._summed(node, [self.signal(name) for name in node.sources])
            self.margins[node.name] = layer.margins(arriving, self.steps), layer.width
        elif isinstance(node, n.Delay):
            past = self.sequence(first).unbind()
            turns = [self._delayed(node, past, step) for step in range(self.steps)]
            self.signals[node.name] = torch.cat(turns)
        elif isinstance(node, (*DIFFERENTIABLE, Neurons, n.Membrane)):
            sources = [self.signal(name) for name in node.sources]
            self.signals[node.name] = self._advance(node, sources, self.steps)
        elif isinstance(node, OverTime) and node.operation in ("sum", "mean", "max", "last"):
            window = self.sequence(first)[node.start : node.stop]
            self.signals[node.name] = over_steps(node.operation, window)
        else:
            known = {name: self.sequence(name).detach().numpy() for name in node.sources}
            found = sequences(self.network.by_name, known, [node.name], self.steps)[node.name]
            self.signals[node.name] = as_tensor(found).flatten(0, 1)

    def _in_turns(self, loop: list[n.Node]) -> None:
        turns: dict[str, list[Tensor]] = {node.name: [] for node in loop}
        outside = {name for node in loop for name in node.sources} - turns.keys()
        every = {name: list(self.sequence(name).unbind()) for name in sorted(outside)} | turns
        for step in range(self.steps):
            for node in loop:
                if isinstance(node, n.Delay):
                    found = self._delayed(node, every[node.sources[0]], step)
                else:
                    found = self._advance(node, [every[x][step] for x in node.sources], 1, step)
                turns[node.name].append(found)
        self.signals |= {name: torch.cat(each) for name, each in turns.items()}

    def _advance(self, node: n.Node, sources: list[Tensor], steps: int, step: int = 0) -> Tensor:
        layer = self.layers.get(node.name)
        if isinstance(layer, _Layer):
            return Fire.apply(layer.margins(self._summed(node, sources), steps), layer.width)
        if layer:
            return layer.output(self._summed(node, sources), steps)
        if isinstance(node, n.Membrane):
            return self.layers[node.sources[0]].membrane(steps)
        if isinstance(node, n.Synapses):
            return weighted(node, self.tensors[node.name, "weight"], sources[0])
        if isinstance(node, DIFFERENTIABLE):
            return computed(node, _alike(sources))
        return as_tensor(evaluate(node, [each.detach().numpy() for each in sources], step))

    def _zeros(self, node: n.Node) -> Tensor:
        return torch.zeros(self.samples, *node.shape, dtype=torch.float32)

    def _summed(self, node: n.Node, sources: list[Tensor]) -> Tensor:
        return reduce(torch.add, _alike(sources)) if sources else self._zeros(node)

    def _delayed(self, node: n.Delay, past: Sequence[Tensor], step: int) -> Tensor:
        parts = [
            past[step - delay] * as_tensor(node.steps == delay)
            if node.steps.size > 1
            else past[step - delay]
            for delay in np.unique(node.steps).tolist()
            if delay <= step
        ]
        return self._summed(node, parts)


def over_steps(operation: str, sequence: Tensor) -> Tensor:
    """The "sum", "mean", "max" or "last" of a tensor [steps, ...]."""
    if operation == "last":
        return sequence[-1]
    return getattr(sequence, "amax" if operation == "max" else operation)(0)


def _alike(signals: list[Tensor]) -> list[Tensor]:
    """The signals, with still ones repeated for each step if any is not still."""
    rows = max(map(len, signals))
    return [x if len(x) == rows else torch.cat([x] * (rows // len(x))) for x in signals]
