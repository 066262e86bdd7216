"""What of a network the host computes, and how much of the model's arithmetic that is."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from neurosar.errors import UnsupportedError, some_names
from neurosar.findings import Finding
from neurosar.network import host_nodes as host
from neurosar.network import nodes as n
from neurosar.network.evaluate import follows_steps
from neurosar.network.graph import Network, once_per_network
from neurosar.network.layers import models_synapses
from neurosar.network.neurons import Neurons
from neurosar.network.walks import made_only_of, upstream

Place = Literal["before", "between", "behind"]

SLIGHT = 0.01
LARGE = 0.1
"""From this share on, the chip's energy must not be quoted as that of the whole model."""

_SCALE = "scale or bias"
_OPENING = "The host computes "
_WORDS = {
    "add": "sum",
    "max": "maximum",
    "min": "minimum",
    "mul": "product",
    "argmax": "place of the maximum",
    "argmin": "place of the minimum",
    "last": "last value",
}


@dataclass(frozen=True)
class HostLayer:
    name: str
    place: Place
    """Where it lies: before the first neurons, between neurons, or behind the last."""
    does: str
    operations: int
    """Its multiply-accumulates and element-wise operations in one inference."""

    def __str__(self) -> str:
        is_named_by_it = self.does.startswith(self.name) or self.name.endswith(" over time")
        return self.does if is_named_by_it else f"{self.name} ({self.does})"


@dataclass(frozen=True)
class HostWork:
    """The host's layers, and their share of all operations, as if no value were zero."""

    layers: tuple[HostLayer, ...]
    operations: int
    model_operations: int
    """The host's operations, and the other layers' multiply-accumulates and neuron updates."""
    share: float

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "HostWork":
        layers: Any = tuple(HostLayer(**each) for each in content["layers"])
        return cls(**content | {"layers": layers})

    @property
    def percent(self) -> str:
        """The share in words. Rounding never makes it nothing or everything."""
        if self.share < SLIGHT:
            return "under 1%"
        return "over 99%" if self.share > 1 - SLIGHT else f"{self.share:.0%}"

    def noted_in(self, notes: Iterable[str], is_priced: bool) -> tuple[str, ...]:
        """The notes, with one on this work in place of any earlier one."""
        others = tuple(note for note in notes if not note.startswith(_OPENING))
        if not is_priced and all(layer.place == "behind" for layer in self.layers):
            return others
        parts, largest = [], sorted(self.layers, key=lambda layer: -layer.operations)
        for place in ("before", "between", "behind"):
            found = [str(layer) for layer in largest if layer.place == place]
            parts += [f"{place} the neurons, {some_names(found)}"] if found else []
        text = f"{_OPENING}{self.percent} of the model's arithmetic: {'; '.join(parts)}."
        if not is_priced:
            return *others, text
        text += " That work is not priced"
        if self.share < LARGE:
            return *others, f"{text}."
        return *others, Finding("host-work", f"{text}, so energy and time cover only the rest.")


def host_work(network: Network, steps: int, still: Iterable[str] = ()) -> HostWork | None:
    """The host's work in one inference, if it has any. `still` names the inputs that are images."""
    if not (placed := _placed(network)):
        return None
    by_name, once = _all_nodes(network), computed_once(network, still)
    words: dict[tuple[str, Place], dict[str, None]] = {}
    counts: dict[tuple[str, Place], int] = {}
    model = network.original or network
    for node, place in placed:
        sources = [by_name[name] for name in node.sources]
        does, count = _work(node, sources, steps)
        takes_gain_off = isinstance(node, n.Scale) and node.name not in model.by_name
        if count and not takes_gain_off:
            key = re.split("[/#]", node.name)[0], place  # one layer of the model may be many nodes
            words.setdefault(key, {})[does] = None
            counts[key] = counts.get(key, 0) + count * (1 if node.name in once else steps)
    if not counts:
        return None
    names = {node.name for node, _ in placed}
    fed = upstream(model.by_name, [node.name for node in model.populations]) - names
    rest = [node.size * node.weight[0].size for node in models_synapses(model) if node.name in fed]
    own = sum(counts.values())
    whole = own + steps * (sum(rest) + sum(node.size for node in model.populations))
    layers = tuple(
        HostLayer(*key, ", ".join(does for does in words[key] if does != _SCALE) or _SCALE, count)
        for key, count in counts.items()
    )
    return HostWork(layers, own, whole, own / whole)


def _all_nodes(network: Network) -> dict[str, n.Node]:
    """By name, with the front's nodes in place of the inputs that they feed."""
    return network.by_name | {node.name: node for node in network.front}


@once_per_network
def _placed(network: Network) -> list[tuple[n.Node, Place]]:
    found: list[tuple[n.Node, Place]] = [(node, "before") for node in network.front]
    feeding = upstream(network.by_name, [node.name for node in network.populations])
    for node in network.nodes:
        if node.name not in feeding and node.name not in network.senders:
            found.append((node, "behind"))
        elif isinstance(node, host.HOST_ONLY):
            found.append((node, "between"))
    return found


def _work(node: n.Node, sources: list[n.Node], steps: int) -> tuple[str, int]:
    """What a node does in words, and its operations each time that it is computed."""
    match node:
        case n.Synapses():
            words = "convolution" if isinstance(node, n.Conv) else "linear layer"
            return words, node.size * node.weight[0].size
        case n.Pool():
            return f"{node.operation}-pool", node.size * node.rows.shape[1] * node.columns.shape[1]
        case n.Scale():
            return _SCALE, node.size
        case n.Combine():
            return _WORDS[node.operation], node.size * (len(sources) - 1)
        case host.Function(program=program):
            used = [each.operation for each in program.instructions]
            words = "threshold" if program.output in program.binary else "element-wise arithmetic"
            is_relu = used == ["max"] and len(sources) == 1 and not any(map(np.any, program.arrays))
            return "ReLU" if is_relu else words, node.size * len(used)
        case host.Reduce():
            return _WORDS.get(node.operation, node.operation), sources[0].size
        case host.Product():
            return "matrix product", node.size * sources[0].shape[-1]
        case host.OverTime(operation=operation) if operation not in ("last", "stack"):
            window = len(range(steps)[node.start : node.stop])
            return f"{_WORDS.get(operation, operation)} over time", node.size * window
        case host.Noise():
            return "random numbers", node.size
    return "", 0


def computed_once(network: Network, still: Iterable[str] = ()) -> frozenset[str]:
    """The nodes that have one value for all steps of a sample, if the inputs `still` do."""
    nodes = _all_nodes(network).values()
    starts = [
        node.name
        for node in nodes
        if isinstance(node, host.OverTime) or (isinstance(node, host.Noise) and node.is_held)
    ]
    if not (starts := [*starts, *still]):
        return frozenset()
    has_memory = n.Delay | Neurons
    passing = [
        node
        for node in nodes
        if node.sources and not (isinstance(node, has_memory) or follows_steps(node))
    ]
    return made_only_of(starts, passing)


@once_per_network
def looks_ahead(network: Network) -> bool:
    """Whether its output in one step can depend on later steps."""
    return any(isinstance(node, host.OverTime) for node in (*network.front, *network.nodes))


def require_no_host_part(network: Network, holder: str, way_out: str) -> None:
    """Refuse a front, and the nodes that only a host computes, for a format that has neither."""
    found = [node for node in network.front if not isinstance(node, n.Input)]
    found += [node for node in network.nodes if isinstance(node, host.HOST_ONLY)]
    if found and network.signature.is_per_frame:
        raise UnsupportedError(f"{holder} cannot hold a CNN's encoder or its neurons. {way_out}")
    if found:
        raise UnsupportedError(
            f"{holder} cannot hold what the host computes: "
            f"{some_names([repr(node.name) for node in found])}. Convert the model without that "
            f"part to export the rest. {way_out}"
        )
