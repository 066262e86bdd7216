"""The stages that take a batch through one step: kernel calls where there are any, else NumPy."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from neurosar.engine import row_kernels
from neurosar.engine.batch import Batch, Stage, Values
from neurosar.engine.graded import GradedSynapses, weigh_values
from neurosar.engine.lanes import aligned_zeros
from neurosar.engine.layer_kernels import advance
from neurosar.engine.plan import Plan
from neurosar.engine.population import Population
from neurosar.engine.simd import LANES
from neurosar.engine.slots import TILE
from neurosar.engine.stepping import stepped
from neurosar.engine.tape import Call
from neurosar.engine.train_kernels import gate
from neurosar.engine.values import looped, reader
from neurosar.network import nodes as n
from neurosar.network.neurons import Neurons

_LARGEST = np.iinfo(np.int32).max


class Wiring:
    """It lays out the stages for a batch whose samples lie side by side.

    Attributes:
        given: For each input, the array [steps, samples, ...] that its steps must be put in.
        checks: The calls that take those in. They change no state, and fail on bad input.
        stages: All that follows, in order.
        steps: The arrays that tell programs the step in each slot.
    """

    def __init__(self, plan: Plan, batch: Batch) -> None:
        self.plan, self.batch, self.now = plan, batch, batch.slots.of
        self.dtype = np.int32 if plan.integer else np.float32
        self.given = [np.zeros((*self.now.shape, *node.shape)) for node in plan.inputs]
        self.stages: list[Call | Stage] = []
        self.steps: list[np.ndarray] = []
        self.fixed: dict[str, np.ndarray] = {}
        """The rows of the values whose type is certain, which kernels can therefore read."""
        self.checks = list(map(self._take_in, plan.inputs, self.given))
        for names in plan.schedule:
            for name in names:
                self._add(plan.nodes[name])
        found = self._read(plan.output, np.float32) if plan.output in plan.spiking else None
        self.output = (
            batch.values[plan.output]
            if found is None
            else Values(found.reshape(-1, *plan.nodes[plan.output].shape))
        )

    def _rows(self, size: int, dtype: Any) -> np.ndarray:
        return aligned_zeros((len(self.batch.slots.step), size), dtype)

    def _fix(self, node: n.Node, dtype: Any) -> np.ndarray:
        rows = self.fixed[node.name] = self._rows(node.size, dtype)
        self.batch.values[node.name] = Values(rows.reshape(-1, *node.shape))
        return rows

    def _call(self, kernel: Any, arguments: Callable[[int], tuple[Any, ...]]) -> None:
        self.stages.append(Call(kernel, arguments))

    def _move(
        self, source: np.ndarray, index: np.ndarray, rows: np.ndarray, adds: bool = False
    ) -> None:
        flat = index.astype(np.int64, order="C").ravel()
        self._call(row_kernels.move, lambda step: (source, flat, self.now[step], rows, adds))

    def _read(self, name: str, dtype: Any) -> np.ndarray | None:
        """The rows of a signal, if a kernel can have them in this type."""
        if name not in self.plan.spiking:
            rows = self.fixed.get(name)
            return rows if rows is not None and rows.dtype == dtype else None
        addresses = self.plan.addresses[name].astype(np.int64, order="C").ravel()
        trains, rows = self.batch.trains, self._rows(len(addresses), dtype)
        self._call(row_kernels.read_spikes, lambda step: (trains, addresses, self.now[step], rows))
        return rows

    def _take_in(self, node: n.Input, given: np.ndarray) -> Call:
        flat, rest = (
            given.reshape(*self.now.shape, -1),
            [self.batch.trains, self.plan.starts[node.name]],
        )
        if not node.spiking:
            rest += self._fix(node, self.dtype), row_kernels.rounding_of(node, self.plan.integer)
        kernel = row_kernels.take_spikes if node.spiking else row_kernels.take_values
        return Call(kernel, lambda step: (flat[step], self.now[step], *rest))

    def _add(self, node: n.Node) -> None:
        plan, batch = self.plan, self.batch
        if node.name in plan.gates:
            self._call(gate, lambda step: plan.gates[node.name].arguments(batch, step))
        elif node.name in plan.populations:
            self._add_population(plan.populations[node.name], node)
        elif isinstance(node, Neurons):
            self.stages.append(stepped(plan, batch, node))
        elif node.sources and not self._add_kernel(node):
            self.stages.append(looped(plan, batch, node))
            if (dtype := self._certain_type(node)) is not None:  # its rows then never widen
                values = batch.values[node.name]
                values.rows = self._fix(node, dtype).reshape(-1, *node.shape)
                batch.values[node.name] = values

    def _certain_type(self, node: n.Node) -> Any:
        if isinstance(node, n.Synapses):
            return np.float32 if node.weight.dtype.kind == "f" else np.int32
        if isinstance(node, n.Membrane) and (neurons := self.plan.neurons.get(node.sources[0])):
            return (
                neurons.voltage(self.batch.voltages[neurons.name][:1]).dtype
                if neurons.name in self.batch.voltages
                else None
            )
        if isinstance(node, n.Delay) and node.name not in self.plan.loops:
            return rows.dtype if (rows := self.fixed.get(node.sources[0])) is not None else None
        return None

    def _add_kernel(self, node: n.Node) -> bool:
        """Let a kernel compute a node of values, if there is one for it and its sources."""
        if listing := self.plan.listing(node):
            return self._add_synapses(listing)
        is_sum = isinstance(node, n.Combine) and node.operation == "add"
        if not (is_sum or isinstance(node, n.Route | n.Scale)):
            return False
        kinds = [self.fixed[name].dtype for name in node.sources if name in self.fixed]
        dtype = kinds[0] if kinds and isinstance(node, n.Route) else np.float32
        is_spiking = any(name in self.plan.spiking for name in node.sources)
        sources: list[Any] = [self._read(name, dtype) for name in node.sources]
        if any(each is None for each in sources) or (is_spiking and dtype != np.float32):
            return False
        rows, first = self._fix(node, dtype), 0
        for name, source in zip(node.sources, sources, strict=True):
            if isinstance(node, n.Route):
                index = node.index - first
                self._move(source, np.where(index < source.shape[1], index, -1), rows)
            elif isinstance(node, n.Scale):
                self._add_scale(node, source, rows)
            else:
                index = np.arange(source.shape[1]).reshape(self.plan.nodes[name].shape)
                self._move(source, np.broadcast_to(index, node.shape), rows, first > 0)
            first += source.shape[1]
        return True

    def _add_scale(self, node: n.Scale, source: np.ndarray, rows: np.ndarray) -> None:
        numbers = [
            np.broadcast_to(each, node.shape).astype(np.float32, order="C").ravel()
            for each in (node.gain, node.offset)
        ]
        self._call(row_kernels.scale, lambda step: (source, *numbers, self.now[step], rows))

    def _add_synapses(self, listing: GradedSynapses) -> bool:
        node, origin = listing.node, self.plan.nodes[listing.node.sources[0]]
        largest = origin.limit if isinstance(origin, n.Input) and origin.limit else _LARGEST
        is_safe = listing.takes(
            np.array(1 if origin.name in self.plan.spiking else largest, listing.dtype)
        )
        if not is_safe or (source := self._read(origin.name, listing.dtype)) is None:
            return False
        layout, samples = listing.layout, self.now.shape[1]
        sums = self._rows(layout.size + LANES, listing.dtype)  # with room to spill into
        arrays, lists = (listing.as_maps(source), sums), listing.lists(TILE)

        def add_group(first: int) -> None:
            def arguments(step: int) -> tuple[Any, ...]:
                slot = self.now[step, first]
                maps, found = (each[slot : slot + min(TILE, samples - first)] for each in arrays)
                return maps, listing.taps, *lists, found

            self._call(weigh_values, arguments)

        for first in range(0, samples, TILE):
            add_group(first)
        index = layout.to_neurons(np.arange(layout.size)[None])
        self._move(sums, index, self._fix(node, listing.dtype))
        return True

    def _add_population(self, population: Population, node: n.Node) -> None:
        plan, batch, lanes, name = self.plan, self.batch, population.lanes, node.name
        is_sum, recorded = not isinstance(node, Neurons), name in batch.recorded
        wanted = recorded or is_sum, not is_sum and (recorded or name in plan.read_out)
        state = population.state(
            batch, self._extra(population), np.arange(len(batch.slots.step)), *wanted
        )
        self.steps.append(state.steps)
        scratch, tiles_of = population.scratch(batch.slots.groups, False), batch.slots.tiles_of
        self._call(
            advance, lambda step: population.arguments(batch, tiles_of(step), state, scratch)
        )
        index = lanes.to_neurons(np.arange(lanes.size)[None])
        if is_sum or state.sent.size:
            self._move(
                state.u_trace if is_sum else state.sent, index, self._fix(node, population.dtype)
            )
        for trace, kept in ((state.u_trace, batch.currents), (state.v_trace, batch.voltages)):
            if trace.size and not is_sum:
                self._move(trace, index, rows := self._rows(node.size, population.dtype))
                kept[name] = rows.reshape(-1, *node.shape)

    def _extra(self, population: Population) -> np.ndarray:
        """The rows of the input that comes through no table, and the stages that fill them."""
        lanes, dtype, names = population.lanes, population.dtype, population.extra_sources
        if not names:
            return np.zeros((0, lanes.size), dtype)
        extra, sources = self._rows(lanes.size, dtype), [self._read(name, dtype) for name in names]
        is_mixed = len(names) > 1 and not self.plan.spiking.isdisjoint(names)  # summed as floats
        if is_mixed or any(each is None for each in sources):
            readers = [reader(self.plan, self.batch, name) for name in names]

            def fill(step: Any) -> None:
                arriving = reduce(np.add, [read(step) for read in readers])
                extra[self.now[step]] = lanes.to_lanes(arriving, dtype)

            self.stages.append(fill)
            return extra
        index = lanes.to_lanes(np.arange(population.node.size)[None], np.int64, -1)
        for rank, source in enumerate(sources):
            self._move(source, index, extra, rank > 0)  # type: ignore[arg-type]
        return extra
