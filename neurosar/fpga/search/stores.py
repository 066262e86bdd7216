"""Divides a device's RAM between the units' buffers and the store."""

from bisect import bisect_right
from collections.abc import Mapping

import numpy as np

from neurosar.fpga.array_resources import store_memories
from neurosar.fpga.design import Design, Store
from neurosar.fpga.energy import Amounts
from neurosar.fpga.graph import Cnn
from neurosar.fpga.resources import available, pack, resources
from neurosar.fpga.schedule.routes import Routing, route
from neurosar.fpga.search.array_work import traits
from neurosar.fpga.search.estimate import cost_of, packed_transfer
from neurosar.fpga.search.request import Request
from neurosar.targets.fpga import Fpga

_FOR_MAPS, _FOR_BOTH = 0.5, 0.7
"""Designs are ranked as if maps had up to this share of the RAM, and weights the rest of that."""
_SPILLING = 1.25
"""A design that leaves no room for a network that could fit the chip ranks this much worse."""


class Expected:
    """The routes with which designs are ranked, and what it costs to take their RAM away."""

    def __init__(self, cnn: Cnn, batch: int, request: Request) -> None:
        self.request, self.block_bits = request, _block_bits(request.fpga)
        ram = request.fpga.ram_blocks * self.block_bits / 8
        design = Design(array=traits(request), words=request.words)

        def routed(maps: int, weights: int = 0) -> Routing:
            return route(cnn, _with(design, maps=maps, weights=weights), {}, batch)

        maps = routed(int(_FOR_MAPS * ram)).used.maps
        self.routing = routed(maps, int(_FOR_BOTH * ram) - maps)

    def rent(self, ram_blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the cost of the traffic that each unit drives to the DRAM, and a penalty."""
        request, routing = self.request, self.routing
        left = (request.fpga.ram_blocks - ram_blocks).astype(np.float32) * self.block_bits
        maps = 8 * routing.used.maps
        lost = 2 * routing.spared_bits * (1 - left / max(maps, 1)).clip(0)
        wanted = min(routing.weight_bits, request.fpga.ram_blocks * self.block_bits - maps)
        weights = (wanted - (left - maps).clip(0)).clip(0)
        bits, port = lost + weights, request.dram.bits_per_cycle
        rent = cost_of(request, packed_transfer(request.dram, bits, port), Amounts(bits, 0))
        spills = routing.has_all_weights & (bits > 0)
        return rent - np.min(rent, initial=np.max(rent, initial=0)), np.where(
            spills, np.float32(_SPILLING), np.float32(1)
        )


def with_store(cnn: Cnn, design: Design, batch: int, fpga: Fpga) -> Design:
    """Gives the RAM that a design's units leave to maps first, and then to weights."""
    design = _with(design, maps=0, weights=0)
    left = np.subtract(available(fpga), resources(design, fpga).total)
    sizes = range(fpga.ram_blocks * _block_bits(fpga) // 8 + 1)
    for kind in Store.model_fields:

        def is_too_large(size: int, kind: str = kind, design: Design = design) -> bool:
            store = design.store.model_copy(update={kind: size})
            used = pack(fpga, store_memories(store, design.array, design.words))
            return bool((used > left).any())

        most = max(bisect_right(sizes, False, key=is_too_large) - 1, 0)
        design = _with(design, **dict(route(cnn, _with(design, **{kind: most}), {}, batch).used))
    return design


def with_less_room(cnn: Cnn, design: Design, batch: int, needs: Mapping[str, int]) -> Design:
    """Takes back the room for transformed kernels that the layers do not need, given their bits."""
    while design.store.weights:
        less = route(cnn, _with(design, weights=design.store.weights - 1), {}, batch)
        holds = all(less.routes[name].weight_room >= bits for name, bits in needs.items())
        if not (holds and less.has_all_weights):
            break
        design = _with(design, weights=less.used.weights)
    return design


def _with(design: Design, **sizes: int) -> Design:
    return design.model_copy(update={"store": design.store.model_copy(update=sizes)})


def _block_bits(fpga: Fpga) -> int:
    return max(depth * width for depth, width in fpga.ram.shapes.value.items())
