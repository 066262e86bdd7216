"""The nodes and edges of a NIR graph with a float network's dynamics."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import nir
import numpy as np

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.exporters.nir_neurons import nir_neurons, resets
from neurosar.exporters.nir_weights import is_matrix, nir_sum_pool, nir_weights
from neurosar.importers.nir_subtraction import subtracting, voltage_of
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.lif import LIF, only_lif
from neurosar.network.shapes import per_channel
from neurosar.network.walks import free_name, upstream
from neurosar.passes.compose import MAX_WEIGHTS
from neurosar.passes.fold import behind_route

Terms = list[str]
"""A signal, as the NIR nodes whose sum it is."""

_COUNTS_DIFFER = (
    "NIR has no max-pooling, fusion or slicing, and its type check takes no groups. They are "
    "written as thresholds and zero weights: the same spikes, but other counts of operations."
)
_SUBTRACTS = (
    "NIR has no subtractive reset, so each spike is fed back to its neuron with the weight of "
    "minus the threshold, one step later. Other tools count those as synapses."
)


@contextmanager
def _writing(name: str) -> Iterator[None]:
    """Turn a bare reason for refusing into an UnsupportedError that names the innermost layer."""
    try:
        yield
    except UnsupportedError:
        raise
    except NeurosarError as error:
        raise UnsupportedError(f"Cannot write NIR: layer '{name}' {error}.") from error


class NirWiring:
    """Translates a float network, and keeps notes on what NIR says differently."""

    def __init__(self, network: Network, dt: float) -> None:
        self.network, self.dt = network, dt
        self.nodes: dict[str, nir.NIRNode] = {}
        self.edges: list[tuple[str, str]] = []
        self.notes: dict[str, None] = {}
        self.signals: dict[str, Terms] = {}
        self.neurons: dict[str, str] = {}
        self.entries: dict[str, str] = {}
        """For each layer, the node that takes its input."""

        needed = upstream(network.by_name, [network.output])
        for node in (*network.inputs, *network.populations):
            if node.name not in needed:
                self.notes[f"'{node.name}' does not affect the output, and is left out."] = None
            elif isinstance(node, n.Input):
                self.signals[node.name] = self._add(node.name, nir.Input(np.array(node.shape)), [])
        # All neurons exist before any is wired, so that loops can refer to them.
        populations = [node for node in only_lif(network.populations, "NIR") if node.name in needed]
        biases = [self._add_neurons(node) for node in populations]
        for node, bias in zip(populations, biases, strict=True):
            self._wire(node, bias)
        shape = np.array(network[network.output].shape)
        with _writing(network.output):
            self._add("output", nir.Output(shape), self._signal(network.output))

    def _add(self, wanted: str, node: nir.NIRNode, terms: Terms) -> Terms:
        name = free_name(wanted.replace("/", "."), self.nodes)  # HDF5 takes a slash for a group
        self.nodes[name] = node
        self._connect(terms, name)
        return [name]

    def _connect(self, terms: Terms, target: str) -> None:
        for term, count in Counter(terms).items():
            if count > 1:
                raise NeurosarError(f"adds '{term}' to itself. Multiply it by {count} instead")
            self.edges.append((term, target))

    def _add_neurons(self, node: LIF) -> np.ndarray:
        """Add the neurons. Return the bias left to the weights, where other tools expect one."""
        with _writing(node.name):
            unfiltered = node.alpha == 0
            bias = per_channel(node.current_bias + node.bias * unfiltered, node.shape)
            if bias is not None:
                node = replace(node, bias=node.bias * ~unfiltered)
            elif (node.current_bias * ~unfiltered).any():
                raise NeurosarError("has a bias into its current that differs within a channel")
            else:
                node, bias = replace(node, bias=node.bias + node.current_bias), np.zeros(())
            [name] = self._add(node.name, nir_neurons(node, self.dt), [])
            self.neurons[node.name] = self.entries[node.name] = name
            if resets(node) and node.reset == "subtract":
                self._subtract(node, name)
        return bias

    def _subtract(self, node: LIF, name: str) -> None:
        layer = {key: each for key, each in self.nodes[name].to_dict().items() if key != "metadata"}
        layer |= {"is_late": node.reset_delay, "gives_voltage": node.name in self.network.read_out}
        circuit = subtracting(name, layer, self.dt)
        for part, fields in circuit.nodes.items():
            if part != name and part in self.network.by_name:
                raise NeurosarError(f"needs the name '{part}' for its reset. Rename that layer")
            self.nodes[part] = nir.dict2NIRNode(dict(fields))
        self.nodes[name].metadata = {"subtracts": layer}
        self.edges += circuit.edges
        self.entries[node.name] = circuit.entry
        self.notes[_SUBTRACTS] = None

    def _wire(self, node: LIF, bias: np.ndarray) -> None:
        first, *others = (self.network[name] for name in node.sources)
        with _writing(node.name):
            if not bias.any():
                terms = self._signal(first.name)
            elif isinstance(first, n.Synapses):
                terms = self._weighted(first, bias)
            else:
                terms = self._scaled(f"{node.name}/bias", first, np.ones(()), bias)
            terms = [*terms, *(term for other in others for term in self._signal(other.name))]
            self._connect(terms, self.entries[node.name])

    def _signal(self, name: str) -> Terms:
        if name not in self.signals:
            with _writing(name):
                self.signals[name] = self._translate(self.network[name])
        return self.signals[name]

    def _translate(self, node: n.Node) -> Terms:
        source = self.network[node.sources[0]]
        match node:
            case LIF() if resets(node):
                return [self.neurons[node.name]]
            case LIF():
                return self._threshold(node, node.threshold, [self.neurons[node.name]])
            case n.Membrane() if isinstance(source, LIF) and not resets(source):
                return [self.neurons[source.name]]
            case n.Membrane() if isinstance(source, LIF) and source.reset == "subtract":
                return [voltage_of(self.neurons[source.name])]
            case n.Membrane():
                raise NeurosarError(
                    "is the voltage of neurons that reset to zero; NIR gives only their spikes. "
                    "Return the spikes, or use reset_mechanism='none'"
                )
            case n.Synapses():
                return self._weighted(node, np.zeros(len(node.weight)))
            case n.Scale() if node.offset.any():
                return self._scaled(node.name, source, node.gain, _by_channel(node.offset, node))
            case n.Scale():
                scale = nir.Scale(_each(node.gain, node))
                return self._add(node.name, scale, self._signal(source.name))
            case n.Delay():
                return self._delayed(node)
            case n.Route():
                return self._routed(node, source)
        assert isinstance(node, n.Pool | n.Combine)
        terms = [term for name in node.sources for term in self._signal(name)]
        if isinstance(node, n.Pool):
            terms = self._add(f"{node.name}/sum", nir_sum_pool(node, source.shape), terms)
        if node.operation in ("add", "sum"):
            return terms
        if node.name not in self.network.spiking:
            raise NeurosarError(
                f"takes the {node.operation} of real values, which NIR cannot. Apply it to spikes"
            )
        self.notes[_COUNTS_DIFFER] = None
        enough = 1 if node.operation == "max" else len(node.sources)
        return self._threshold(node, np.array(enough - 0.5), terms)

    def _threshold(self, node: n.Node, threshold: np.ndarray, terms: Terms) -> Terms:
        return self._add(node.name, nir.Threshold(_each(threshold, node)), terms)

    def _delayed(self, node: n.Delay) -> Terms:
        if node.name in upstream(self.network.by_name, node.sources, ends=self.neurons):
            raise NeurosarError(
                "closes a loop without neurons. Use neurons that never fire, and their voltage"
            )
        terms = self._signal(node.sources[0])
        if node.name in upstream(self.network.by_name, node.sources):
            if (node.steps == 1).all() and self._receivers(node) == set(node.sources):
                self.notes["A layer's feedback to itself is meant to take one step."] = None
                return terms
            self.notes[f"The Delay '{node.name}' is all the time that its loop takes."] = None
        return self._add(node.name, nir.Delay(_each(node.steps * self.dt, node)), terms)

    def _receivers(self, node: n.Node) -> set[str]:
        """Find the neurons and delays that a node's signal reaches first; "" is the output."""
        found = {""} if node.name == self.network.output else set()
        for each in self.network.nodes:
            if node.name in each.sources:
                passes_on = len(each.sources) == 1 and isinstance(
                    each, n.Synapses | n.Scale | n.Route
                )
                found |= self._receivers(each) if passes_on else {each.name}
        return found

    def _routed(self, node: n.Route, source: n.Node) -> Terms:
        in_place = np.array_equal(node.index.ravel(), np.arange(source.size))
        if in_place and node.shape == source.shape:
            return self._signal(source.name)
        if in_place and len(node.shape) == 1:
            return self._flat(source)
        return self._scaled(node.name, node, np.ones(()), np.zeros(node.shape[0]))

    def _flat(self, node: n.Node) -> Terms:
        terms = self._signal(node.name)
        if len(node.shape) == 1:
            return terms
        return self._add(f"{node.name}/flat", nir.Flatten(np.array(node.shape), 0), terms)

    def _scaled(self, name: str, source: n.Node, gain: np.ndarray, bias: np.ndarray) -> Terms:
        """Write gain * source + bias as weights, since only those have a bias in NIR."""
        if source.shape[0] ** 2 > MAX_WEIGHTS:
            raise NeurosarError(f"needs over {MAX_WEIGHTS:,} weights to pass its input on")
        weight = np.diag(_by_channel(gain, source))
        kind, taps = (n.Dense, ()) if len(source.shape) == 1 else (n.Conv, (1, 1))
        weight = weight.reshape(*weight.shape, *taps)
        node = kind(name=name, shape=source.shape, sources=(source.name,), weight=weight)
        return self._weighted(node, bias)

    def _weighted(self, node: n.Synapses, bias: np.ndarray) -> Terms:
        source = self.network[node.sources[0]]
        if isinstance(source, n.Route):
            return self._through_route(node, source, bias)
        if isinstance(node, n.Conv) and node.groups > 1:
            self.notes[_COUNTS_DIFFER] = None
        terms = self._flat(source) if is_matrix(node, source.shape) else self._signal(source.name)
        return self._add(node.name, nir_weights(node, source.shape, bias), terms)

    def _through_route(self, node: n.Synapses, route: n.Route, bias: np.ndarray) -> Terms:
        """NIR cannot slice or join, so each of the route's sources gets weights of its own."""
        sources = [self.network[name] for name in route.sources]
        parts = behind_route(route, sources, node, np.zeros(route.shape))
        if parts is None:
            raise NeurosarError(
                f"reads '{route.name}', which crops, reorders or unflattens a map. NIR can only "
                "flatten a map or pick its channels"
            )
        if route.size < sum(source.size for source in sources):
            self.notes[_COUNTS_DIFFER] = None
        terms: Terms = []
        for source, part, _ in parts:
            assert isinstance(part, n.Synapses)
            terms += self._weighted(replace(part, sources=(source.name,)), bias * (not terms))
        return terms


def _each(values: np.ndarray, node: n.Node) -> np.ndarray:
    return np.broadcast_to(values, node.shape).astype(np.float64)


def _by_channel(values: np.ndarray, node: n.Node) -> np.ndarray:
    found = per_channel(values, node.shape)
    if found is None:
        raise NeurosarError(
            "has a gain or bias that differs within a channel; NIR's weights cannot"
        )
    return found
