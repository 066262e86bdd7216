"""Putting a folded network into a chip's integers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.lif import LIF
from neurosar.network.neurons import Neurons, blaming
from neurosar.network.port import kept_by_host
from neurosar.network.programmed import Programmed
from neurosar.network.shapes import channel_shaped, compact, per_output
from neurosar.passes.activity import Activity
from neurosar.passes.gains import message_gains, read_by_host
from neurosar.passes.levels import keeping_common_levels, keeping_levels
from neurosar.passes.programs import free_of_threshold, quantise_program
from neurosar.passes.rounding import round_weights
from neurosar.passes.scales import Scales, SharedLayer, common_scales, rows_of
from neurosar.passes.stock_forms import Stock, without_idle_spikes
from neurosar.passes.stock_scales import StockLayer, fitting_gains
from neurosar.targets import Hardware


@dataclass(frozen=True)
class Quantised:
    """Populations that share their weights, and what rounding did to them."""

    populations: tuple[str, ...]
    weight_error: float
    clipped_weights: int
    per_channel: bool
    as_float: tuple[n.Node, ...]
    """The rounded weights and neurons, in the float network's units."""


def quantise(
    network: Network,
    hardware: Hardware,
    activity: Activity,
    bits: int,
    per_channel: bool | None,
    stock: Stock = False,
) -> tuple[Network, list[Quantised]]:
    """The network in integers, and what rounding did to each group of its layers.

    With `stock`, its numbers suit `from_stock_parts`.
    """
    network = without_idle_spikes(network) if stock else network
    nodes = dict(network.by_name)
    gains = message_gains(network, activity)
    choose = partial(choose_scales, network, hardware, activity, bits, per_channel, stock)
    if stock:
        gains = fitting_gains(network, gains, partial(choose, only_graded=True))
    found, notes = [], list(network.notes)
    for layer, scales in choose(gains):
        integer, quantised = _quantise_layer(network, layer, scales, activity, gains)
        nodes |= {node.name: node for node in integer}
        found.append(quantised)
        wanted = layer.node.threshold[np.isfinite(layer.node.threshold)].max(initial=0)
        if layer.never_fires and wanted * scales.channels.max() > layer.largest_threshold:
            notes.append(
                f"The threshold of '{layer.node.name}' is far above any voltage it reaches, and "
                "is set to the chip's largest. A run counts it as an overflow if v gets there."
            )
    for given in network.inputs:
        if not given.spiking:
            is_sent = given.name not in kept_by_host(network)
            usual = int(2 * activity.peaks[given.name] * gains[given.name]) if stock else None
            limit = _input_limit(network, nodes, hardware, usual) if is_sent else None
            nodes[given.name] = replace(given, gain=gains[given.name], limit=limit)
    integers = network.with_nodes(nodes.values(), hardware=hardware, notes=tuple(notes))
    return read_by_host(integers, gains), found


def choose_scales(
    network: Network,
    hardware: Hardware,
    activity: Activity,
    bits: int,
    per_channel: bool | None,
    stock: Stock = False,
    gains: dict[str, float] | None = None,
    only_graded: bool = False,
) -> list[tuple[SharedLayer, Scales]]:
    gains = gains or message_gains(network, activity)
    groups: dict[tuple[object, ...], list[Neurons]] = {}
    for node in map(free_of_threshold, network.populations):
        weights = [(id(s.weight), gains.get(s.sources[0])) for s in synapses_of(network, node)]
        settings = [
            value.tobytes() if isinstance(value, np.ndarray) else repr(value)
            for key, value in vars(node).items()
            if key not in ("name", "sources")
        ]
        groups.setdefault((type(node), *weights, *settings), []).append(node)

    kind = partial(StockLayer, stock=stock) if stock else SharedLayer
    layers = [
        kind(network, members, hardware, activity, bits, gains) for members in groups.values()
    ]
    layers = [layer for layer in layers if layer.has_graded or not only_graded]
    if hardware.features.per_layer_parameters.value:
        chosen = []
        for layer in layers:
            kept = keeping_levels(layer, usual := layer.scales(per_channel), per_channel)
            chosen.append(kept if layer.allows(kept) else usual)
    else:
        chosen = keeping_common_levels(layers, common_scales(layers))
    return list(zip(layers, chosen, strict=True))


def _input_limit(
    network: Network, nodes: dict[str, n.Node], hardware: Hardware, usual: int | None
) -> int:
    """The largest input that a graded spike can carry, and that cannot overflow a 32-bit sum.

    Lava's Conv sums in 24 bits. The limit keeps to those too, if it then allows the `usual` input.
    """
    limit = (1 << hardware.ranges.graded_spike_bits.value - 1) - 1
    for node in nodes.values():
        if isinstance(node, n.Synapses) and node.sources[0] in network.graded_inputs:
            largest = np.abs(rows_of(node)).sum(1).max()
            wide, narrow = (int((2**bits - 1) // max(largest, 1)) for bits in (31, 23))
            suits_conv = isinstance(node, n.Conv) and not node.shift and narrow >= (usual or wide)
            limit = min(limit, narrow if suits_conv else wide)
    return limit


def _quantise_layer(
    network: Network,
    layer: SharedLayer,
    scales: Scales,
    activity: Activity,
    gains: dict[str, float],
) -> tuple[list[n.Node], Quantised]:
    integer: list[n.Node] = []
    as_float: list[n.Node] = []
    scale = compact(channel_shaped(scales.channels, layer.node.shape))
    error, power, clipped, lost = 0.0, 0.0, 0, np.zeros(())
    sets = zip(*(synapses_of(network, member) for member in layer.members), strict=True)
    for copies, rows, size, exponent in zip(
        sets, layer.rows, scales.sizes, scales.exponents, strict=True
    ):
        step, shift = scales.step << max(exponent, 0), max(-exponent, 0)
        moments = reduce(add, (activity.moments[each.name] for each in copies))
        whole = round_weights(rows / size, layer.levels, moments)
        clipped += int((np.abs(rows / size) > layer.levels + 0.5).sum())
        error, power = error + ((rows - whole * size) ** 2).sum(), power + (rows**2).sum()
        if activity.from_data:
            errors = (rows - whole * size).reshape(len(moments.total), -1, rows.shape[1])
            mean = (errors @ moments.total[:, :, None]).ravel() / moments.count
            lost = lost + per_output(mean, copies[0]) * scale
        lost = lost + 0.5 - 0.5 / 2**shift  # a shift rounds down
        shape = copies[0].weight.shape
        first = replace(copies[0], weight=(whole * step).astype(np.int16).reshape(shape))
        integer += [replace(each, weight=first.weight, shift=shift) for each in copies]
        first = replace(copies[0], weight=(whole * size).astype(np.float32).reshape(shape))
        as_float += [replace(each, weight=first.weight) for each in copies]

    for member in layer.members:
        graded = {"gain": gains[member.name]} if member.is_graded else {}
        with blaming(type(member), "quantised"):
            quantised: Callable[..., tuple[Neurons, Neurons]] = member.quantised
            if type(member) is Programmed:  # a subclass has its own form in integers
                quantised = partial(quantise_program, member, layer, activity)
            on_chip, rounded = quantised(scale, lost, layer.hardware, **graded)
            _check_integers(on_chip, layer)
        # The chip's own reset serves wherever nobody could tell it from the model's.
        if isinstance(member, LIF) and member.may_reset_at_once(member.name in network.read_out):
            on_chip = on_chip.changed(reset="zero", reset_delay=False)
        integer.append(layer.finished(on_chip))
        as_float.append(rounded)
    names = tuple(member.name for member in layer.members)
    return integer, Quantised(
        names, math.sqrt(error / (power or 1)), clipped, scales.per_channel, tuple(as_float)
    )


def _check_integers(node: Neurons, layer: SharedLayer) -> None:
    if not node.is_integer or any(
        each.dtype.kind != "i" for each in (node.threshold, *node.biases)
    ):
        raise TypeError(
            "its first result must set is_integer, and have an integer threshold and bias"
        )
    biases = max(np.abs(each.astype(np.int64)).max() for each in node.biases)
    highest = layer.hardware.ranges.largest_threshold
    if (
        not 0 <= node.threshold.min() <= node.threshold.max() <= highest
        or biases > layer.largest_bias
    ):
        raise ValueError(
            f"the chip holds thresholds of 0 to {highest}, and biases to {layer.largest_bias}"
        )
