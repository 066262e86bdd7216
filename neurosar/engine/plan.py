"""Everything about a network that the engine works out once: addresses, tables and order."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import cast

import numpy as np

from neurosar.data.feed import Feed
from neurosar.data.sparse import SparseSteps
from neurosar.engine.counters import Counters
from neurosar.engine.gates import Gate, gate_addresses
from neurosar.engine.graded import GradedSynapses, suits
from neurosar.engine.lanes import Lanes, round_up
from neurosar.engine.methods import methods_of
from neurosar.engine.order import last_read, scheduled
from neurosar.engine.population import Population
from neurosar.engine.program_code import has_code
from neurosar.engine.scratch import CHUNK
from neurosar.engine.simd import LANES, WORD
from neurosar.engine.slots import TILE
from neurosar.engine.tables import SharedTables
from neurosar.errors import NeurosarError
from neurosar.mapping.demand import joined
from neurosar.mapping.traffic import Traffic
from neurosar.network import nodes as n
from neurosar.network.evaluate import evaluate, follows_steps
from neurosar.network.graph import Network
from neurosar.network.host_nodes import OverTime
from neurosar.network.host_work import computed_once
from neurosar.network.layers import layers
from neurosar.network.lif import LIF
from neurosar.network.messages import message_limits
from neurosar.network.neurons import Neurons
from neurosar.network.past import can_run_on
from neurosar.network.sequences import find_loops
from neurosar.network.walks import downstream, made_only_of
from neurosar.runs.raster import raster_picks

_BATCH_BYTES = 6 << 20
"""The size of a batch's signals: enough to hide Python's overhead, few enough to stay cached."""
_MAX_BATCH_TILES = 1024
_LOOP_SAMPLES, _LOOP_BYTES = 128, 64 << 20


class Plan:
    def __init__(self, network: Network, traffic: Traffic | None) -> None:
        self.nodes, self.spiking, self.output = network.by_name, network.spiking, network.output
        self.inputs, self.integer = network.inputs, network.is_integer
        self.layers, self.message_limits = layers(network), message_limits(network)
        self.read_out = network.read_out
        self.loops = find_loops(self.nodes)
        self._find_memories(network)
        self._find_populations(network)
        self._find_addresses(network, traffic.watched if traffic else ())
        self._size_batches(network)
        self._build_stages(network)
        counted = self.addresses | self.sending
        regions = {name: counted[name] for name in self.starts if name in counted}
        activity = {
            name: counted[name] - self.starts[name] + start for name, start in self.activity.items()
        }
        for node in network.nodes:
            is_new = isinstance(node, n.Route) and node.name not in counted
            if is_new and counted.keys() >= set(node.sources):
                counted[node.name] = evaluate(node, [counted[s][None] for s in node.sources])[0]
        self.counters = Counters(self.layers, counted, regions, activity, self.row, traffic)
        picks = raster_picks(network)
        self.raster = joined([self.addresses[name].ravel()[picks[name]] for name in picks])

    def varied(self, changed: Sequence[n.Node]) -> "Plan":
        """A plan with other weights or parameters in these nodes. It runs only what can then
        differ."""
        plan, fresh = copy(self), {node.name: node for node in changed}
        plan.nodes = self.nodes | fresh
        plan.neurons, plan.synapses = dict(self.neurons), dict(self.synapses)
        rebuilt = [
            name
            for name, found in self.synapses.items()
            if name in fresh or any(each.name in fresh for each in found)
        ]
        for name in rebuilt:
            plan.synapses[name] = [
                cast(n.Synapses, plan.nodes[s.name]) for s in self.synapses[name]
            ]
            if isinstance(node := plan.nodes[name], Neurons):
                plan.neurons[name] = node
        plan.populations = dict(self.populations)
        plan._build_populations(rebuilt)
        plan.graded = self.graded | plan._graded_synapses(fresh.keys() & self.graded.keys())
        plan._of_spikes = {}
        behind = downstream(self.nodes, fresh)
        plan.schedule = [names for names in self.schedule if not behind.isdisjoint(names)]
        return plan

    def bytes_of_a_tile(self, inputs: Sequence[object]) -> int:
        """The size of its signals, given which of these inputs come without their zeros."""
        pairs = zip(self.inputs, inputs, strict=True)
        spared = [
            x.size for x, given in pairs if isinstance(given, SparseSteps) and x.name in self.listed
        ]
        return self.tile_bytes - self.fused_bytes - sum(spared) * TILE * 4

    def samples_at_once(self, steps: int, feed: Feed) -> int:
        """Python's cost for a step of a loop is the same for any batch, so loops take more."""
        samples = self.batch_slots // steps
        if self.listed and feed.samples > 1:
            tile_bytes = self.bytes_of_a_tile(next(feed.sparse_batches(1)))
            samples = _batch_slots(tile_bytes) // steps
        if self.in_turns:
            room = _LOOP_BYTES * TILE // (self.tile_bytes * steps)
            samples = max(samples, min(_LOOP_SAMPLES, room))
        return samples

    @cached_property
    def workload(self) -> list[tuple[float, int]]:
        """For each layer, a guess at its cycles for a slot, and the most shares it can have."""
        found = [(each.cycles / TILE, each.most_shares) for each in self.populations.values()]
        return found + [(x.cycles, TILE if x.can_be_shared else 1) for x in self.graded.values()]

    def listing(self, node: n.Node) -> GradedSynapses | None:
        """What sums the values that reach these synapses one by one, if anything can."""
        if isinstance(node, n.Synapses) and suits(node) and node.name not in self.graded:
            if node.name not in self._of_spikes:
                self._of_spikes |= self._graded_synapses([node.name])
            return self._of_spikes[node.name]
        return self.graded.get(node.name)

    def _find_memories(self, network: Network) -> None:
        delays = [node.name for node in network.nodes if isinstance(node, n.Delay)]
        self.value_delays = [name for name in delays if name not in self.spiking]
        windows = [node for node in network.nodes if isinstance(node, OverTime)]
        self.over_time = downstream(self.nodes, [node.name for node in windows])
        """The nodes that reduce over time, and all that follows from them."""
        is_nested = any(node.sources[0] in self.over_time for node in windows)
        self.can_be_cut = not windows or (
            all(map(can_run_on, windows))
            and not is_nested
            and self.over_time <= computed_once(network)
        )

    def _size_batches(self, network: Network) -> None:
        windows = [node.name for node in network.nodes if isinstance(node, OverTime)]
        still = [n for n in network.nodes if n.sources and not _varies(n)]
        in_each_slot = set(self.nodes) - self.spiking - self.tabled - made_only_of(windows, still)
        self.tile_bytes = self.row + sum(self.nodes[name].size for name in in_each_slot) * TILE * 4
        self.fused_bytes = self._fused_size(network, in_each_slot) * TILE * 4
        self.batch_slots = _batch_slots(self.tile_bytes - self.fused_bytes)
        others = [x for x in network.nodes if not (isinstance(x, n.Synapses) and suits(x))]
        self.listed = {node.name for node in self.inputs if not (node.spiking or node.offset)}
        """The inputs of values that are read entry by entry, if they come so."""
        self.listed -= {source for node in others for source in node.sources}

    def _reads_values(self, name: str) -> bool:
        node = self.nodes[name]
        return isinstance(node, n.Synapses) and node.sources[0] not in self.spiking and suits(node)

    def _fused_size(self, network: Network, in_each_slot: set[str]) -> int:
        """How many sums of values only their neurons read. They never exist for a whole batch."""
        readers = Counter(source for node in network.nodes for source in node.sources)
        alone = [x.sources[0] for x in self.neurons.values() if len(x.sources) == 1]
        found = {name for name in alone if readers[name] == 1 and self._reads_values(name)}
        return sum(
            self.nodes[name].size for name in found & in_each_slot - {*self.loops, self.output}
        )

    def _graded_synapses(self, names: Iterable[str]) -> dict[str, GradedSynapses]:
        found = [cast(n.Synapses, self.nodes[name]) for name in names]
        limits = {node.name: node.limit for node in self.inputs}
        return {
            s.name: GradedSynapses(s, self.nodes[s.sources[0]].shape, limits.get(s.sources[0]))
            for s in found
        }

    def _find_populations(self, network: Network) -> None:
        """Decide which synapses go through tables, and on which neurons they end."""
        from_spikes = {
            node.name: node
            for node in network.nodes
            if isinstance(node, n.Synapses) and node.sources[0] in self.spiking and not node.shift
        }
        self.synapses: dict[str, list[n.Synapses]] = {}
        self.neurons: dict[str, Neurons] = {}
        as_values = {network.output}
        for node in network.nodes:
            found = [from_spikes[name] for name in node.sources if name in from_spikes]
            if isinstance(node, Neurons) and (isinstance(node, LIF) or has_code(node)):
                self.neurons[node.name] = node
                # On a map, Dense and Conv need different layouts, so only one kind uses tables.
                is_flat = node.size == node.shape[0]
                self.synapses[node.name] = [
                    s for s in found if is_flat or type(s) is type(found[-1])
                ]
                found = [s for s in found if s not in self.synapses[node.name]]
            elif isinstance(node, Neurons):
                found = []  # they add up their own synapses, step by step
            as_values |= {each.name for each in found}
        self.tabled = from_spikes.keys() - as_values
        for name in from_spikes.keys() & as_values:
            # In an integer network they are evaluated as on Lava's host, which is exact.
            if not self.integer:
                # Neurons without memory or spikes: their current is the weighted sum.
                node, nothing = from_spikes[name], np.zeros(())
                self.synapses[name] = [node]
                self.neurons[name] = LIF(
                    name=name,
                    shape=node.shape,
                    sources=(name,),
                    beta=nothing,
                    threshold=nothing + np.inf,
                )
        self.lanes = {}
        for name, found in self.synapses.items():
            node = self.neurons[name]
            others = [] if found else map(self.nodes.get, node.sources)
            is_flat = not any(isinstance(each, n.Conv) for each in (*found, *others))
            self.lanes[name] = Lanes.of(node.shape, is_flat)

    def _find_addresses(self, network: Network, watched: Iterable[str]) -> None:
        """Give each spike an address in a tile's row. Routes and delays only rename addresses."""
        self.owners: dict[str, range] = {}
        self.addresses: dict[str, np.ndarray] = {}
        self.row = WORD  # the first addresses stay silent, and stand for padding
        for node in network.nodes:
            start, size = self.row, node.size
            if node.name in self.lanes:
                size = self.lanes[node.name].size
                addresses = self.lanes[node.name].to_neurons(np.arange(start, start + size)[None])[
                    0
                ]
            elif isinstance(node, n.Route | n.Delay) or not (
                node.name in self.spiking or isinstance(node, n.Input)
            ):
                continue
            elif isinstance(node, n.Pool | n.Combine):
                addresses, size = gate_addresses(node, start), size + LANES
            else:
                addresses = np.arange(start, start + size).reshape(node.shape)
            self.row += round_up(size, WORD)
            self.owners[node.name] = range(start, self.row)
            self.addresses[node.name] = addresses
        self.activity: dict[str, int] = {}
        for name in watched:
            self.activity[name] = self.row
            self.row += len(self.owners[name])
        self.row += WORD  # runs are read past the last address
        self.starts = {name: region.start for name, region in self.owners.items()}
        self.sending: dict[str, np.ndarray] = {}
        """For inputs and neurons that send values: the bits that show which are not zero."""
        for name in self.owners.keys() - self.spiking:
            if not isinstance(self.nodes[name], n.Synapses):
                self.sending[name] = self.addresses[name]
            del self.owners[name], self.addresses[name]

        while pending := [n for n in network.nodes if n.name in self.spiking - set(self.addresses)]:
            for node in pending:
                if all(source in self.addresses for source in node.sources):
                    self.addresses[node.name] = self._renamed(node)
        lowest = min((int(addresses.min()) for addresses in self.addresses.values()), default=0)
        # Kernels on a loop take one step at a time, for which samples must lie side by side.
        self.lead = max(int(not self.loops.keys().isdisjoint(self.starts)), -(lowest // self.row))
        if self.row * (self.lead + 1) >= 1 << 31:
            raise NeurosarError(
                f"The network's {self.row:,} neurons times its longest delay pass 2^31, the limit."
            )

    def _renamed(self, node: n.Node) -> np.ndarray:
        sources = [self.addresses[name] for name in node.sources]
        if isinstance(node, n.Delay):
            return sources[0] - node.steps.astype(np.int64) * self.row
        return evaluate(node, [source[None] for source in sources])[0]

    def _build_populations(self, names: Iterable[str]) -> None:
        shared: SharedTables = {}
        for name in names:
            node = self.neurons[name]
            lanes, synapses = self.lanes[name], self.synapses[name]
            wired = [(each, self.addresses[each.sources[0]]) for each in synapses]
            dtype = np.int16 if node.is_integer else np.float32
            methods = methods_of(wired, lanes, self.batch_slots, name in self.loops, dtype, shared)
            places = self.starts[name], self.activity.get(name, 0)
            self.populations[name] = Population(
                node, lanes, *places, wired, methods, feeds_itself=name in self.loops
            )

    def _build_stages(self, network: Network) -> None:
        self.populations: dict[str, Population] = {}
        self.gates: dict[str, Gate] = {}
        self._of_spikes: dict[str, GradedSynapses] = {}
        self._build_populations(self.neurons)
        self.graded = self._graded_synapses(filter(self._reads_values, self.nodes))
        for name in self.owners:
            if isinstance(fused := self.nodes[name], n.Pool | n.Combine):
                sources = [self.addresses[source] for source in fused.sources]
                self.gates[name] = Gate(fused, sources, self.starts[name])

        idle = (self.spiking | self.tabled) - self.owners.keys()
        self.schedule = scheduled(self.nodes, self.loops, idle)
        self.last_read = last_read(self.nodes, self.schedule)
        self.in_turns = {
            name
            for stages in self.schedule
            if stages[0] in self.loops and not self._closes_its_loop(stages)
            for name in stages
        }
        """The nodes that run one step at a time, in turn with the others on their loop."""

    def _closes_its_loop(self, stages: list[str]) -> bool:
        """Whether a loop is one population, which reads its own spikes only through its tables."""
        population = self.populations.get(stages[0]) if len(stages) == 1 else None
        return bool(population and set(population.extra_sources).isdisjoint(self.loops[stages[0]]))


def _batch_slots(tile_bytes: int) -> int:
    tiles = int(np.clip(_BATCH_BYTES // tile_bytes, 2, _MAX_BATCH_TILES))
    return TILE * (tiles - tiles % CHUNK or tiles)


def _varies(node: n.Node) -> bool:
    """Whether a node can change from step to step while its sources do not."""
    return isinstance(node, n.Delay | Neurons) or follows_steps(node)
