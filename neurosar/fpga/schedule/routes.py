"""Decides which layers are fused, and which maps and weights stay in the design's store."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from neurosar.fpga import graph
from neurosar.fpga.axes import ceil_div
from neurosar.fpga.design import CHANNEL_BITS, Design, Plan, Store
from neurosar.fpga.graph import INPUT, Cnn, CnnLayer
from neurosar.fpga.widths import layer_designs, map_widths

GROWTHS = (1, 2, 4, 8, 16, 32, 64)
"""Kernels get so many times their own size in a store with room to spare, for their transforms."""
_SMALL = 1 / 256
"""A layer with at most this share of all weights is small."""


class Windows(NamedTuple):
    """A pool along one axis."""

    ends: tuple[int, ...]
    """The input with which each window is complete."""
    uses: tuple[int, ...]
    """The number of windows that read each input."""

    @classmethod
    def of(cls, taps: np.ndarray, length: int) -> "Windows":
        uses = np.bincount(taps[taps >= 0], minlength=length)
        return cls(tuple(taps.max(1).clip(0).tolist()), tuple(uses.tolist()))


class Route(NamedTuple):
    """Where a layer's data lie, and what is fused into it. By default all lie in DRAM."""

    inputs: float = 0
    """The share of its inputs that are in the store."""
    outputs: bool = False
    """Whether its outputs go to the store, after all that is fused."""
    weight_room: int = 0
    """The bits that its weights may take of the store. The rest of them lie in DRAM."""
    held_inputs: int = 0
    """The words of the image that the store holds meanwhile, so that each is fetched once."""
    adds: bool = False
    addend: bool = False
    """Whether the map that a fused sum adds is in the store."""
    pool: tuple[Windows, Windows] | None = None
    averages: bool = False


IN_DRAM = Route()


class Routing(NamedTuple):
    routes: dict[str, Route]
    """Each layer's route. A layer that is fused into another has none."""
    used: Store
    """The least store that gives these routes."""
    spared_bits: int
    """The bits of maps in the store, which would else go to the DRAM and back."""
    weight_bits: int
    """The bits of all weights, wherever they lie."""

    @property
    def has_all_weights(self) -> bool:
        return 8 * self.used.weights >= self.weight_bits


def fused_chains(cnn: Cnn, alone: Collection[str]) -> dict[str, list[CnnLayer]]:
    """Lists for each convolution, unless it is `alone`, the sum and the pool that it also runs.

    Nothing else may read the maps between them, and a sum's other map must be there already.
    """
    readers = Counter([*cnn.other_outputs, *(x for layer in cnn.layers for x in layer.inputs)])
    chains: dict[str, list[CnnLayer]] = {}
    head_of, made_at = dict[str, str](), {INPUT: -1}
    for place, layer in enumerate(cnn.layers):
        made_at[layer.name] = place
        last = max(layer.inputs, key=made_at.__getitem__)
        if isinstance(layer.operation, graph.Conv) and layer.name not in alone:
            chains[layer.name], head_of[layer.name] = [], layer.name
        elif last in head_of and readers[last] == 1:
            chain = chains[head_of[last]]
            is_sum = isinstance(layer.operation, graph.Add) and not chain
            is_sum = is_sum and all(cnn.shapes[each] == layer.shape for each in layer.inputs)
            if is_sum:
                head_of[layer.name] = head_of[last]
            if is_sum or isinstance(layer.operation, graph.Pool):
                chain.append(layer)
                made_at[layer.name] = made_at[last]
    return chains


def route(cnn: Cnn, design: Design, plans: Mapping[str, Plan], batch: int) -> Routing:
    """Routes every layer. `plans` give the widths, and a layer on the FFT engine fuses nothing."""
    chains = fused_chains(cnn, [name for name, plan in plans.items() if plan.uses_fft])
    fused = {layer.name for chain in chains.values() for layer in chain}
    steps = [[x, *chains.get(x.name, ())] for x in cnn.layers if x.name not in fused]
    widths, designs = map_widths(cnn, design, plans), layer_designs(cnn, design, plans)
    sizes = {name: batch * math.prod(shape) * widths[name] for name, shape in cnn.shapes.items()}
    kept, taken, spared = _kept_maps(cnn, steps, sizes, 8 * design.store.maps)
    rooms, weight_bits = _weight_rooms(cnn, designs, design.store)
    routes = {}
    for place, (layer, *chain) in enumerate(steps):
        inside = sum(sizes[each] for each in layer.inputs if each in kept)
        found = Route(
            inputs=inside / sum(sizes[each] for each in layer.inputs),
            outputs=[layer, *chain][-1].name in kept,
            weight_room=rooms.get(layer.name, 0),
        )
        is_first = layer.inputs == (INPUT,) and isinstance(layer.operation, graph.Conv)
        if is_first and taken[place] + sizes[INPUT] <= 8 * design.store.maps:
            taken[place] += sizes[INPUT]
            found = found._replace(held_inputs=batch * math.prod(cnn.input_shape))
        for each in chain:
            if isinstance(pool := each.operation, graph.Pool):
                windows = map(Windows.of, (pool.rows, pool.columns), layer.shape[1:])
                found = found._replace(
                    pool=(next(windows), next(windows)), averages=pool.divisors is not None
                )
            else:
                found = found._replace(adds=True, addend=not kept.isdisjoint(each.inputs))
        routes[layer.name] = found
    used = Store(maps=ceil_div(max(taken, default=0), 8), weights=ceil_div(sum(rooms.values()), 8))
    return Routing(routes, used, spared, weight_bits)


def _kept_maps(
    cnn: Cnn, steps: list[list[CnnLayer]], sizes: Mapping[str, int], capacity: int
) -> tuple[set[str], list[int], int]:
    """Keeps each map that finds room when it is made, until its last reader is done.

    Maps that are joined or reshaped share one place. Returns the kept maps, the bits that they
    take in each step, and all their bits.
    """
    together = {name: frozenset([name]) for name in cnn.shapes}
    outside, views = {INPUT, cnn.layers[-1].name, *cnn.other_outputs}, set()
    for layer in cnn.layers:
        if isinstance(layer.operation, graph.Host):
            outside |= {layer.name, *layer.inputs}
        elif isinstance(layer.operation, graph.Concat | graph.Reshape):
            joined = frozenset([layer.name]).union(*(together[each] for each in layer.inputs))
            together |= dict.fromkeys(joined, joined)
            views.add(layer.name)
    last_read = {
        together[name]: place
        for place, step in enumerate(steps)
        for layer in step
        for name in layer.inputs
    }
    kept, live, seen, taken, spared = set[str](), dict[frozenset[str], int](), set(), [], 0
    for place, step in enumerate(steps):
        if (maps := together[step[-1].name]) not in seen and outside.isdisjoint(maps):
            size = sum(sizes[name] for name in maps - views)
            if sum(live.values()) + size <= capacity:
                live[maps], spared = size, spared + size
                kept |= maps
        seen.add(maps)
        taken.append(sum(live.values()))
        live = {each: size for each, size in live.items() if last_read.get(each, 0) > place}
    return kept, taken, spared


def _weight_rooms(
    cnn: Cnn, designs: Mapping[str, Design], store: Store
) -> tuple[dict[str, int], int]:
    """Shares the store out among the layers, and counts the bits of all weights.

    The smallest layers come first, which cost little and fetch their weights most often. Then come
    those with few pixels, which wait for their weights.
    """
    fixed, kernels = {}, {}
    for layer in cnn.layers:
        operation, name, bits = layer.operation, layer.name, designs[layer.name].words.weight
        if isinstance(operation, graph.Conv):
            size, grows = operation.weight.size * bits, operation.weight[0, 0].size > 1
            fixed[name] = layer.shape[0] * CHANNEL_BITS + size * (not grows)
            kernels[name] = size * grows
        elif isinstance(operation, graph.Affine | graph.LayerNorm):
            fixed[name], kernels[name] = 2 * layer.shape[0] * bits, 0
    left, rooms, total = 8 * store.weights, {}, sum(fixed.values()) + sum(kernels.values())
    for growth in reversed(GROWTHS):
        if sum(fixed.values()) + growth * sum(kernels.values()) <= left:
            return {name: fixed[name] + growth * kernels[name] for name in fixed}, total

    def urgency(name: str) -> tuple[bool, int, int]:
        size = fixed[name] + kernels[name]
        return size > _SMALL * total, math.prod(cnn.shapes[name][1:]), -size

    for name in sorted(fixed, key=urgency):
        rooms[name] = min(fixed[name] + kernels[name], left)
        left -= rooms[name]
    return rooms, total
