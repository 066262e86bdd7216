"""Everything about a network that is worked out once for a device: its kernels and their order."""

from collections.abc import Hashable, Iterable
from typing import cast

import numpy as np
import torch

from neurosar.cuda import kernels
from neurosar.cuda.counting import Counting
from neurosar.cuda.layout import Layout
from neurosar.cuda.neurons import PlainLayer
from neurosar.cuda.offers import Inflow, Layer, LayerKernel
from neurosar.cuda.stages import DelayLine, Stage, stage_of, suits_kernels
from neurosar.engine.order import scheduled
from neurosar.mapping.traffic import Traffic
from neurosar.network import nodes as n
from neurosar.network.graph import Network, once_per_network
from neurosar.network.layers import layers
from neurosar.network.messages import message_limits
from neurosar.network.neurons import Neurons
from neurosar.network.sequences import find_loops
from neurosar.runs.raster import raster_picks

_PLAIN_NEURON_BYTES = 160
"""About what the state and the intermediates of one step of one neuron take in plain torch."""


class Plan:
    """A network on a device.

    Attributes:
        reads: The signals that each node needs. They differ from its sources where a kernel sums
            its synapses, and where weights read through a route that only flattens.
        extras: For each layer of neurons, the sources that its kernel does not sum.
        checked: The kinds of run in which it has given what the engine gives.
    """

    def __init__(self, network: Network, device: torch.device) -> None:
        self.device, self.nodes, self.spiking = device, network.by_name, network.spiking
        self.inputs, self.output, self.integer = network.inputs, network.output, network.is_integer
        self.layers, self.message_limits = layers(network), message_limits(network)
        self.read_out, self.checked = network.read_out, set[Hashable]()
        self.layouts = {node.name: Layout.of(node.shape) for node in network.nodes}
        self.reads = {node.name: self._sources(node) for node in network.nodes}
        self.loops = find_loops(self.nodes)
        self.groups = scheduled(self.nodes, self.loops, ())
        self.plain = {node.name: PlainLayer(node, device) for node in network.populations}
        self.kernels: dict[str, LayerKernel] = {}
        self.extras: dict[str, list[str]] = {}
        offered = {
            node.name
            for node in network.nodes
            if isinstance(node, n.Synapses) and suits_kernels(network, node)
        }
        for population in network.populations:
            self._add_layer(population, offered)
        self.delays = {
            node.name: DelayLine(node, node.name in self.spiking, device)
            for node in network.nodes
            if isinstance(node, n.Delay)
        }
        self.stages: dict[str, Stage] = {
            node.name: stage_of(network, node, self.reads[node.name], device)
            for node in network.nodes
            if not isinstance(node, n.Input | n.Delay | n.Membrane | Neurons)
        }
        self.raster = {
            name: torch.tensor(self.layouts[name].places().ravel()[picks], device=device)
            for name, picks in raster_picks(network).items()
        }
        self.countings: dict[Traffic | None, Counting] = {}

    def needed(self, wanted: Iterable[str]) -> set[str]:
        """These signals, all that have a state, and all that they read."""
        found = {*wanted, self.output, *self.kernels, *self.delays, *self.raster}
        for name in (queue := list(found)):
            queue += (fresh := set(self.reads[name]) - found)
            found |= fresh
        return found

    def bytes_taken(self, needed: Iterable[str], record: frozenset[str]) -> tuple[int, int]:
        """About how much memory a slot takes, and how much more a sample does."""
        slot = sample = 0
        for name in needed:
            row, is_spiking = self.layouts[name].row, name in self.spiking
            slot += row * (2 if is_spiking else 12) * (1 + (name in self.loops))
            slot += row * 32 * isinstance(self.nodes[name], n.Input) // (4 if is_spiking else 1)
            # Only a layer that reads one source of spikes can do without storing its sums.
            read = self.reads[name]
            is_fused = len(self.nodes[name].sources) == 1 and self.spiking.issuperset(read)
            slot += row * 8 * (name in self.kernels and not is_fused)
            slot += row * 24 * (name in record or name in self.read_out or name == self.output)
            if name in self.kernels:
                is_plain = self.kernels[name] is self.plain[name]
                sample += row * (_PLAIN_NEURON_BYTES if is_plain else 16)
        return slot, sample

    def _sources(self, node: n.Node) -> tuple[str, ...]:
        if not isinstance(node, n.Dense):
            return node.sources
        source = self.nodes[node.sources[0]]
        while isinstance(source, n.Route) and len(source.sources) == 1:
            before = self.nodes[source.sources[0]]
            if not np.array_equal(source.index.ravel(), np.arange(before.size)):
                break
            source = before
        return (source.name,)

    def _add_layer(self, node: Neurons, offered: set[str]) -> None:
        name, feedback = node.name, self._feedback(node)
        inflows = [
            Inflow(each, self.layouts[source], source in self.spiking)
            for each in map(self.nodes.get, node.sources)
            if isinstance(each, n.Synapses) and node.sources.count(each.name) == 1
            for source in self.reads[each.name]
            if each.name in offered
        ]
        kernel, fed_back = None, set()
        if feedback:
            ahead = tuple(each for each in inflows if each.synapses is not feedback)
            if kernel := kernels.layer(Layer(node, ahead, feedback), self.device):
                fed_back, loop = {feedback.name}, self.loops[name]
                at = self.groups.index(list(loop))
                self.groups[at : at + 1] = [name], [*feedback.sources], [feedback.name]
                self.loops = {key: each for key, each in self.loops.items() if each != loop}
        kernel = kernel or kernels.layer(Layer(node, tuple(inflows), None), self.device)
        self.kernels[name] = kernel = kernel or self.plain[name]
        self.extras[name] = [each for each in node.sources if each not in kernel.taken | fed_back]
        summed = (self.reads[each][0] for each in kernel.taken - fed_back)
        self.reads[name] = (*summed, *self.extras[name])

    def _feedback(self, node: Neurons) -> n.Synapses | None:
        """The synapses that read the layer's spikes of the step before, if that is all its loop."""
        loop = [self.nodes[name] for name in self.loops.get(node.name, ())]
        if len(loop) != 3 or node.is_graded:
            return None
        [delay] = [each for each in loop if node.name in each.sources][:1]
        [last] = [each for each in loop if each is not node and each is not delay]
        is_plain = isinstance(delay, n.Delay) and bool((delay.steps == 1).all())
        is_once = node.sources.count(last.name) == 1 and delay.name not in node.sources
        is_direct = isinstance(last, n.Synapses) and last.sources == (delay.name,)
        return cast(n.Synapses, last) if is_plain and is_once and is_direct else None


@once_per_network
def _plans(network: Network) -> dict[torch.device, Plan]:
    return {}


def plan_for(network: Network, device: torch.device) -> Plan:
    plans = _plans(network)
    if device not in plans:
        plans[device] = Plan(network, device)
    return plans[device]


def counting_for(network: Network, plan: Plan, traffic: Traffic | None) -> Counting:
    if traffic not in plan.countings:
        plan.countings[traffic] = Counting(network, traffic, plan.device)
    return plan.countings[traffic]
