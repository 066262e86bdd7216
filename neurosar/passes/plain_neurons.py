"""Giving LIF neurons the nearest form that a chip has. This changes what the network computes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.lif import LIF
from neurosar.network.shapes import channel_shaped, compact
from neurosar.targets import Hardware

Problem = Callable[[Network, LIF], str | None]

_LEAST_THRESHOLD = 1e-3
_LONGEST_MEMORY = 50


def plain_neurons(
    network: Network, hardware: Hardware, problem: Problem
) -> tuple[Network, dict[str, list[str]]]:
    """The folded network with as few changes as rid its layers of their `problem`.

    Also gives, for each change in words, its layers. One that no change helps is left as it is.
    """
    layers = [node for node in network.populations if isinstance(node, LIF)]
    nodes, changes = dict(network.by_name), dict[str, list[str]]()
    for layer in layers:
        tried: dict[str, dict[str, Any]] = {}
        if not hardware.features.per_layer_parameters.value:
            shared = {name: _mean(layers, name) for name in ("alpha", "beta")}
            if any(np.ptp(_values(layers, name)) for name in shared):
                layer = nodes[layer.name] = replace(layer, **shared)  # type: ignore[arg-type]
                changes.setdefault("the decays that all layers share", []).append(layer.name)
        if problem(network, layer):
            tried = dict(_changes(network, layer))
        if not tried or problem(network, _changed(layer, tried)):
            continue
        for words in list(tried):
            others = {key: each for key, each in tried.items() if key != words}
            tried = tried if problem(network, _changed(layer, others)) else others
        nodes[layer.name] = _changed(layer, tried)
        for words in tried:
            changes.setdefault(words, []).append(layer.name)
    return (replace(network, nodes=tuple(nodes.values())) if changes else network), changes


def _changes(network: Network, layer: LIF) -> Iterator[tuple[str, dict[str, Any]]]:
    """All that might be changed, with what is best avoided first."""
    readers = [node for node in network.nodes if layer.name in node.sources]
    is_only_read = layer.name != network.output and all(isinstance(x, n.Membrane) for x in readers)
    if layer.reset == "none" and is_only_read:
        yield "no spikes", {"threshold": np.array(np.inf, np.float32), "reset_delay": False}
    else:
        yield "a reset to zero at once", {"reset": "zero", "reset_delay": False}
        each = np.broadcast_to(layer.threshold, layer.shape).reshape(layer.shape[0], -1)
        means = channel_shaped(each.mean(1).clip(min=_LEAST_THRESHOLD), layer.shape)
        yield "one positive threshold for each channel", {"threshold": compact(means)}
    yield "one decay from 0 to 1", {name: _mean([layer], name) for name in ("alpha", "beta")}
    settled = layer.current_bias / np.maximum(1 - layer.alpha, 1 / _LONGEST_MEMORY)
    bias = compact(np.asarray(layer.bias + settled, np.float32))
    yield "a bias of the voltage for that of the current", {"bias": bias, "current_bias": n.zero()}


def _changed(layer: LIF, changes: dict[str, dict[str, Any]]) -> LIF:
    return replace(layer, **{key: x for each in changes.values() for key, x in each.items()})


def _values(layers: list[LIF], name: str) -> np.ndarray:
    return np.hstack([np.broadcast_to(getattr(x, name), x.shape).ravel() for x in layers])


def _mean(layers: list[LIF], name: str) -> np.ndarray:
    return np.array(_values(layers, name).clip(0, 1).mean(dtype=float), np.float32)
