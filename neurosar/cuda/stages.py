"""The nodes without neurons, each as a function from whole signals to a whole signal."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosar.cuda import kernels
from neurosar.cuda.arrays import DeviceArray, as_tensor, uploaded
from neurosar.cuda.counting import in_parts
from neurosar.cuda.layout import Layout
from neurosar.cuda.offers import Inflow
from neurosar.network import nodes as n
from neurosar.network.evaluate import evaluate
from neurosar.network.graph import Network
from neurosar.network.host_nodes import Function, OverTime
from neurosar.network.neurons import Neurons
from neurosar.network.past import Past
from neurosar.network.program import FOR_INTEGERS, JUMPS
from neurosar.network.sequences import sequences

Stage = Callable[[Sequence[Tensor], int, Past | None], Tensor]
"""It takes the signals that the node reads, their number of steps, and what came before them."""

_ROUNDED_ALIKE = FOR_INTEGERS | JUMPS | {"div", "sqrt"}
"""The operations whose last bit IEEE 754 fixes."""


def stage_of(network: Network, node: n.Node, sources: Sequence[str], device: torch.device) -> Stage:
    """The function holds nothing of the network but nodes."""
    layouts = [Layout.of(network[name].shape) for name in sources]
    if node.name in network.spiking:
        return _on_spikes(node, layouts, device)
    are_spikes = [name in network.spiking for name in sources]
    if isinstance(node, n.Synapses):
        plain = _summing(node, layouts[0], are_spikes[0], device)
        if not suits_kernels(network, node):
            return plain
        return _tuned_sums(Inflow(node, layouts[0], are_spikes[0]), plain, device)
    # A GPU's exp differs from the host's in its last bit, and a chip's results must not.
    is_inexact = isinstance(node, Function) and any(
        each.operation not in _ROUNDED_ALIKE for each in node.program.instructions
    )
    needs_host = is_inexact and network.is_integer
    nodes = {name: network[name] for name in (*sources, node.name)}

    def run(signals: Sequence[Tensor], steps: int, past: Past | None) -> Tensor:
        given: list[Any] = list(map(DeviceArray, map(as_values, signals, layouts, are_spikes)))
        if needs_host or (past and isinstance(node, OverTime)):
            given = list(map(np.asarray, given))
        known = dict(zip(sources, given, strict=True))
        return as_tensor(sequences(nodes, known, [node.name], steps, past)[node.name], device)

    return run


def as_values(signal: Tensor, layout: Layout, is_spiking: bool) -> Tensor:
    """A signal in its node's shape, and in a type that is safe to do arithmetic in."""
    return layout.load(signal).float() if is_spiking else signal


def suits_kernels(network: Network, node: n.Synapses) -> bool:
    """Whether its numbers are all of the network's kind. On a chip, kernels read no fractions."""
    if (node.weight.dtype.kind != "f") != network.is_integer:
        return False
    for name in (queue := list(node.sources) if network.is_integer else []):
        source = network[name]
        if name in network.spiking or isinstance(source, n.Input | Neurons):
            continue
        if not isinstance(source, n.Route | n.Delay | n.Pool | n.Combine):
            return False
        queue += set(source.sources).difference(queue)
    return True


def _tuned_sums(inflow: Inflow, plain: Stage, device: torch.device) -> Stage:
    """The kernel is built on first use, since most synapses are summed by their layer's."""
    built, layout = (
        cache(lambda: kernels.synapses(inflow, device)),
        Layout.of(inflow.synapses.shape),
    )

    def run(signals: Sequence[Tensor], steps: int, past: Past | None) -> Tensor:
        tuned = built()
        return layout.load(tuned(signals[0])) if tuned else plain(signals, steps, past)

    return run


def _summing(node: n.Synapses, source: Layout, is_spiking: bool, device: torch.device) -> Stage:
    """`evaluate` multiplies matrices of float64, where cuDNN might choose an inexact method."""
    weight: Any = DeviceArray(uploaded(node.weight, device))
    there = replace(node, weight=weight)

    def summed(rows: Tensor) -> Tensor:
        given: Any = DeviceArray(source.load(rows) if is_spiking else rows)
        return as_tensor(evaluate(there, [given]), device)

    seen = node.size // len(node.weight) * node.weight[0].size * getattr(node, "groups", 1)
    compute = in_parts(summed, 8 * (seen + 2 * source.row + 3 * node.size))
    return lambda signals, *_: compute(signals[0].flatten(0, 1)).unflatten(0, signals[0].shape[:2])


def _on_spikes(node: n.Node, sources: Sequence[Layout], device: torch.device) -> Stage:
    layout = Layout.of(node.shape)
    if isinstance(node, n.Route):
        return _routing(node, sources, layout, device)
    if isinstance(node, n.Pool) and (tuned := kernels.pool(node, sources[0], device)):
        return lambda signals, *_: tuned(signals[0])
    is_in_place = isinstance(node, n.Combine) and all(each == layout for each in sources)

    def run(signals: Sequence[Tensor], steps: int, past: Past | None) -> Tensor:
        loaded = signals if is_in_place else map(Layout.load, sources, signals)
        given: list[Any] = [DeviceArray(each.flatten(0, 1)) for each in loaded]
        found = as_tensor(evaluate(node, given), device).unflatten(0, (steps, -1))
        return found if is_in_place else layout.store(found, torch.int8)

    return run


def _routing(
    node: n.Route, sources: Sequence[Layout], layout: Layout, device: torch.device
) -> Stage:
    *starts, silent = np.cumsum([0, *(each.row for each in sources)])
    places = [start + each.places()[None] for start, each in zip(starts, sources, strict=True)]
    index = np.full(layout.row, silent)
    index[layout.places()] = evaluate(node, places)[0]
    picks, is_padded = uploaded(index, device), bool((index == silent).any())

    def run(signals: Sequence[Tensor], *_: Any) -> Tensor:
        rows = [each.flatten(2) for each in signals]
        rows += [rows[0].new_zeros(*rows[0].shape[:2], 1)] * is_padded
        whole = torch.cat(rows, 2) if len(rows) > 1 else rows[0]
        return whole.index_select(2, picks).unflatten(2, layout.sides)

    return run


class DelayLine:
    """The steps of a delay's source, behind as many earlier ones as it can reach."""

    def __init__(self, node: n.Delay, is_spiking: bool, device: torch.device) -> None:
        self.name, self.device, self.longest = node.name, device, int(node.steps.max())
        lags = uploaded(np.broadcast_to(node.steps.astype(np.int64), node.shape), device)
        self.lags = Layout.of(node.shape).store(lags, torch.int64) if is_spiking else lags
        self.is_even = int(node.steps.min()) == self.longest

    def opened(self, steps: int, samples: int, past: Past | None, dtype: torch.dtype) -> Tensor:
        """Room for so many steps, which are its last."""
        lead = self.longest if past else min(self.longest, steps)
        before = past.before.get(self.name) if past else None
        dtype = dtype if before is None else before.dtype
        room = torch.zeros(lead + steps, samples, *self.lags.shape, dtype=dtype, device=self.device)
        if before is not None:
            room[:lead] = before
        return room

    def read(self, room: Tensor, first: int, steps: int) -> Tensor:
        """What it gives while the rows of `room` from `first` on are its source's."""
        if self.is_even and first >= self.longest:
            return room[first - self.longest :][:steps]
        now = torch.arange(first, first + steps, device=self.device)
        rows = (now.reshape(-1, *[1] * (room.ndim - 1)) - self.lags).clamp(min=0)
        return room.gather(0, rows.expand(steps, *room.shape[1:]))

    def close(self, room: Tensor, past: Past | None) -> None:
        if past:
            past.after[self.name] = room[len(room) - self.longest :].clone()
