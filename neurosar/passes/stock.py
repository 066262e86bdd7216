"""Building an integer network's neurons from Lava's stock LIF, which only resets to zero.

The result is an ordinary network, so the engine runs it and the mapper and the bill see every part.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.lif import IntegerLIF, Role
from neurosar.network.neurons import largest_input
from neurosar.network.padding import (
    SAFE_CURRENT,
    TIMER_SHIFT,
    added_bias,
    depth_of,
    fires_early,
    late_senders,
)
from neurosar.network.shapes import compact, per_channel
from neurosar.network.walks import free_name, upstream
from neurosar.passes.stock_forms import (
    LARGEST_WEIGHT,
    as_weights,
    beyond_stock,
    keeps_membrane_in_current,
    kinds_of,
)
from neurosar.passes.stock_split import split_layers

ABOVE = "/above"
"""Ends the name of the neurons that tell where a voltage is above its threshold after a reset."""
MEMBRANE = "/membrane"
"""Ends the name of the neurons that hold a layer's voltage for the host."""
_FEW_PARTS = 8
"""Unasked, layers are cut into at most so many more processes."""
_LOWEST_BIAS = -4096
_PRECISION = 1024
"""A bias or a decayed threshold that becomes a weight may be off by a threshold over this."""


def from_stock_parts(network: Network, exactly: bool = False) -> Network:
    """Rebuild an integer network, none of whose neurons may be `beyond_stock`.

    The result is padded, and differs by the rounding that the chip's registers ask for. If it is to
    be built `exactly`, it has no padding and no rounding, and is equal until a state overflows.
    """
    parts = _Parts(split_layers(network), exactly)
    for layer in parts.network.populations:
        assert isinstance(layer, IntegerLIF)
        parts.rebuild(layer)
    built = parts.built()
    if exactly:
        return built
    parts = _Parts(built, exactly)
    parts.keep_samples_apart()
    return replace(parts.built(), stock=True)


def exact_stock_form(network: Network, provably: bool) -> Network | None:
    """The network from stock parts that gives the same bits, if there is one.

    A current wraps where a voltage is clipped. If it is wanted `provably`, no input may get there.
    """
    for layer in network.populations:
        if not isinstance(layer, IntegerLIF) or network.stock or beyond_stock(layer, network):
            return None
        if keeps_membrane_in_current(layer):
            if layer.alpha.any() or (layer.reset == "subtract" and not layer.reset_delay):
                return None
            if provably and _may_overflow(layer, network):
                return None
    more = sum(kinds_of(layer).max() for layer in network.populations)
    return from_stock_parts(network, exactly=True) if more <= _FEW_PARTS else None


def is_reset(synapses: n.Synapses, layer: n.Node) -> bool:
    """Whether some of a layer's synapses were added to subtract its threshold."""
    is_added = synapses.reach is not None and not synapses.reach.any()
    return is_added and synapses.name.startswith(f"{layer.name}/reset")


def _may_overflow(layer: IntegerLIF, network: Network) -> bool:
    synapses = synapses_of(network, layer)
    on_spikes = [each for each in synapses if each.sources[0] in network.spiking]
    bounds = layer.bounds(largest_input(layer, synapses), layer.threshold)
    return len(on_spikes) < len(layer.sources) or np.max(bounds[1]) >= n.LARGEST_THRESHOLD


class _Parts:
    """The nodes of a network, while parts are added to it."""

    def __init__(self, network: Network, exactly: bool) -> None:
        self.network, self.exactly, self.nodes = network, exactly, dict(network.by_name)
        self.forgets = np.array(0 if exactly else 1)
        """The least `beta`. The chip's register cannot hold the decay that leaves nothing."""

    def built(self) -> Network:
        return self.network.with_nodes(self.nodes.values(), mapping=None)

    def rebuild(self, layer: IntegerLIF) -> None:
        name, threshold = layer.name, layer.threshold.astype(np.int64)
        if not keeps_membrane_in_current(layer):
            self._change(name, reset="zero", reset_delay=False, current_bias=n.zero())
            self._add_bias(name, layer.current_bias, threshold)
            return
        readers = [
            x for x in self.nodes.values() if isinstance(x, n.Membrane) and name in x.sources
        ]
        is_at_once = layer.reset == "subtract" and not layer.reset_delay
        if readers:
            twin = self._twin(layer, MEMBRANE)
            never, bias = np.array(n.LARGEST_THRESHOLD), layer.bias + layer.current_bias
            self._change(twin, threshold=never, bias=bias, current_bias=n.zero(), reset="zero")
            self._change(twin, reset_delay=False)
            if layer.reset == "subtract":
                self._one_to_one(name, twin, -threshold, 0 if is_at_once else 1)
            self.nodes |= {x.name: replace(x, sources=(twin,)) for x in readers}
        self._move_membrane(name, layer, threshold, "at once" if is_at_once else layer.reset)
        if layer.reset == "subtract" and not is_at_once:
            self._one_to_one(name, name, -threshold, 1)
        if is_at_once:
            # A voltage that is still above the threshold after its reset counts one threshold less
            # in the next test, and only in that. Further neurons fire where that is so.
            above = self._twin(layer, ABOVE)
            self._move_membrane(above, layer, 2 * threshold, "above")
            decayed = np.rint(threshold * layer.beta / n.DECAY_ONE)
            for target, sign in ((name, -1), (above, 1)):
                self._one_to_one(name, target, -decayed, 1, self._tolerance(threshold))
                self._one_to_one(above, target, sign * threshold, 1)
                self._one_to_one(above, target, -sign * decayed, 2, self._tolerance(threshold))

    def keep_samples_apart(self) -> None:
        """Silence, in the padding, all neurons whose spikes could arrive in the next sample."""
        network, depth = self.network, depth_of(self.network)
        layers = {x.name: x for x in network.populations if isinstance(x, IntegerLIF)}
        late = upstream(network.by_name, late_senders(network), layers).intersection(layers)
        for name, layer in layers.items() if late else ():
            # Before its first input, only a low state keeps a layer's bias from firing it.
            if not (layer.role or layer.alpha.any()) and fires_early(layer, depth):
                self._change(name, bias=n.zero())
                self._add_bias(name, layer.bias, layer.threshold)
        for name in (each for each in layers if each in late):
            self._silence(layers[name])

    def _silence(self, layer: IntegerLIF) -> None:
        """Take the current down by half of its range in one step, and hold it there."""
        kept, (end, padding) = float(layer.alpha.flat[0]) / n.DECAY_ONE, self._timers
        first, held = kept * LARGEST_WEIGHT, (1 - kept) * LARGEST_WEIGHT
        for weight in as_weights(np.full((layer.size, 2), -int(first)))[:1]:
            self._connect(n.Dense, end, layer.name, "silence", weight)
        # The bias goes on, and in a long padding it would lift a slow current or make it wrap.
        bias = added_bias(self.network, layer).reshape(-1, 1) / (1 << TIMER_SHIFT)
        both = np.ceil(np.minimum(2 * held + bias, 2 * LARGEST_WEIGHT))
        for weight in as_weights((np.arange(2) - both) // 2, int(held) // 32):
            self._connect(n.Dense, padding, layer.name, "silence", weight)
        if kept:
            self._change(layer.name, safe_current=SAFE_CURRENT)

    def _move_membrane(
        self, name: str, layer: IntegerLIF, threshold: np.ndarray, role: str
    ) -> None:
        """Let the current be the membrane, and the voltage only compare it with the threshold."""
        shared = max(threshold.min(), threshold.max() + _LOWEST_BIAS)
        self._change(
            name,
            alpha=layer.beta,
            beta=self.forgets,
            threshold=np.array(shared, np.int32),
            bias=compact((shared - threshold).astype(np.int32)),
            current_bias=n.zero(),
            reset="zero",
            reset_delay=False,
            role=role,
        )
        self._add_bias(name, layer.bias + layer.current_bias, layer.threshold)

    def _tolerance(self, threshold: np.ndarray) -> int:
        return 0 if self.exactly else int(threshold.min()) // _PRECISION

    def _add_bias(self, name: str, bias: np.ndarray, threshold: np.ndarray) -> None:
        """Bring a bias into the current, from a neuron that always fires."""
        values = np.broadcast_to(bias, self.nodes[name].shape).reshape(-1, 1)
        for weight in as_weights(values, self._tolerance(threshold)):
            self._connect(n.Dense, self._always, name, "bias", weight)

    def _one_to_one(
        self, sender: str, name: str, values: np.ndarray, delay: int, tolerance: int = 0
    ) -> None:
        by_channel = per_channel(values, self.nodes[name].shape)
        assert by_channel is not None
        source = self._delayed(sender, delay) if delay else sender
        for weight in as_weights(by_channel.reshape(-1, 1, 1, 1), tolerance):
            self._connect(n.Conv, source, name, "reset", weight, groups=len(weight))

    def _twin(self, layer: IntegerLIF, suffix: str) -> str:
        """Add neurons that get the same input as a layer, through synapses of their own."""

        def copied(name: str) -> str:
            if name in self.network.senders:
                return name
            node = self.network[name]
            own: dict[str, Any] = {"reach": n.zero()}
            if isinstance(node, n.Delay):
                own = {"sources": (copied(node.sources[0]),)}
            return self._add(replace(node, name=name + suffix, **own))

        sources = tuple(map(copied, layer.sources))
        return self._add(layer.changed(name=layer.name + suffix, sources=sources, added=True))

    @cached_property
    def _always(self) -> str:
        if found := [x.name for x in self.nodes.values() if getattr(x, "role", "") == "bias"]:
            return found[0]
        name = self._helper("bias", 1, bias=np.array(1))
        # Every layer needs a source, and this one stands for no synapse.
        nothing = np.zeros((1, 1), np.int16)
        self._connect(n.Dense, self._delayed(name, 1), name, "nothing", nothing, is_sparse=True)
        return name

    @cached_property
    def _timers(self) -> tuple[str, str]:
        """What fires in the first step of the padding, and what fires in all of them.

        The engine runs no padding, so there they never fire. Lava's graph gives the first a bias
        that counts the sample's steps. Each is two neurons, as one weight would be too weak.
        """
        end = self._helper("end", 2, beta=np.array(n.DECAY_ONE))
        padding = self._helper("padding", 2, alpha=np.array(n.DECAY_ONE - 1))
        ended, weight = self._delayed(end, 1), np.eye(2, dtype=np.int16) * LARGEST_WEIGHT
        self._connect(n.Dense, ended, end, "once", -weight, is_sparse=True)
        self._connect(n.Dense, ended, padding, "start", weight, is_sparse=True)
        return ended, padding

    def _helper(self, role: Role, size: int, **settings: Any) -> str:
        plain = IntegerLIF(
            name=f"stock/{role}", shape=(size,), beta=self.forgets, threshold=n.zero()
        )
        return self._add(replace(plain, role=role, added=True, **settings))

    def _delayed(self, name: str, steps: int) -> str:
        shape, late = self.nodes[name].shape, np.array(steps)
        return self._add(n.Delay(name=f"{name}/late", shape=shape, sources=(name,), steps=late))

    def _connect(
        self, kind: type, source: str, name: str, what: str, weight: np.ndarray, **settings: Any
    ) -> None:
        """Add synapses that stand for none of the model's."""
        target = self.nodes[name]
        settings |= {"shape": target.shape, "sources": (source,), "reach": n.zero()}
        synapses = self._add(kind(name=f"{name}/{what}", weight=weight, **settings))
        self._change(name, sources=(*target.sources, synapses))

    def _add(self, node: n.Node) -> str:
        name = free_name(node.name, self.nodes)
        self.nodes[name] = replace(node, name=name)
        return name

    def _change(self, name: str, **settings: Any) -> None:
        self.nodes[name] = replace(self.nodes[name], **settings)
