"""The arrays and the FFT engines that the search considers: all settings crossed with all lanes."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, Generic, TypeVar

import numpy as np

from neurosar.fpga.axes import ceil_div
from neurosar.fpga.design import Array, FftEngine, Words
from neurosar.fpga.fft_resources import product_dsps
from neurosar.fpga.graph import ConvShape
from neurosar.fpga.resources import Usage, array_usage, available, engine_usage
from neurosar.fpga.schedule.fft_jobs import COMPLEX_PRODUCT
from neurosar.fpga.search.array_work import traits
from neurosar.fpga.search.estimate import Estimates, Holding, Lanes
from neurosar.fpga.search.request import FFT_SIZES, Request
from neurosar.targets.fpga import Fpga

Built = TypeVar("Built", Array, FftEngine)

LANES = (1, 2, 3, 4, 6, 8, 9, 10, 12, 16, 20, 22, 24, 32, 48, 64, 96, 128, 256, 512)
# Depths fill RAM blocks of 512 words. The odd ones just hold a spectrum of 64, 128, 256 or 512.
_ARRAY_SETTINGS = {
    "winograd": (0, 2, 4),
    "input_depth": (32, 256, 512, 1024, 2048, 4096, 16384),
    "accumulator_depth": (64, 512, 1024, 1536, 2048, 3072, 4096, 8192),
    "tile_depth": (32, 256, 512, 1024),
}
_ENGINE_SETTINGS = {
    "size": FFT_SIZES,
    "input_depth": (256, 512, 1024, 2304, 4096, 8448, 33024, 131328),
    "accumulator_depth": (512, 1024, 1536, 2560, 4096, 8704, 33280, 131584),
    "overlap_depth": (64, 512, 1024, 2048, 4096, 16384, 65536),
}
SETTINGS = {"fft": _ENGINE_SETTINGS, "array": _ARRAY_SETTINGS}
"""The values that are tried for each setting, by the unit's name in a design."""
_WINOGRAD_WORDS = {0: 1, 2: 16, 4: 36}


class Grid(Generic[Built]):
    """All arrays, or all engines, that fit the device. Each is known by its number."""

    def __init__(
        self,
        kind: type[Built],
        settings: dict[str, Sequence[int]],
        lanes: Lanes,
        usage: Callable[[Built, Words, Fpga], Usage],
        request: Request,
    ) -> None:
        self.kind: type[Built] = kind
        self.settings: dict[str, Sequence[int]] = settings
        self.lanes: Lanes = lanes
        self._paired: bool = traits(request).paired
        self.shape: tuple[int, ...] = (*map(len, settings.values()), len(lanes.in_lanes))
        used = np.empty((len(Usage._fields), *self.shape), np.int32)
        _, *others = np.ix_(*map(range, self.shape))
        for level in range(self.shape[0]):
            units = kind.model_construct(**self._fields(level, *others))
            for resource, amount in enumerate(usage(units, request.words, request.fpga)):
                used[resource, level] = np.minimum(amount, 1 << 30)
        used, limits = used.reshape(len(used), -1), np.array(available(request.fpga))[:, None]
        self.places = np.flatnonzero((used <= limits).all(axis=0))
        self.used = used.take(self.places, axis=1)
        """What each unit takes of the device, as [resource, unit]."""
        self.limits: np.ndarray = limits
        _, kinds = np.unique(lanes[:2], axis=1, return_inverse=True)
        self.lane_kinds = kinds.ravel().astype(np.int16)[self.places % self.shape[-1]]
        """Units with the same input and output lanes have the same number here."""
        self.share = (self.used / limits).mean(axis=0, dtype=np.float32)
        depths = settings["input_depth"], settings["accumulator_depth"]
        self.holding = Holding((1, 2, 4), (1, 2), *depths)

    def _fields(self, *place: int | np.integer | np.ndarray) -> dict[str, Any]:
        *levels, lane = place
        fields = {
            name: np.array(values)[level]
            for (name, values), level in zip(self.settings.items(), levels, strict=True)
        }
        fields |= {name: each[lane] for name, each in self.lanes._asdict().items()}
        if self.kind is Array:
            words = _WINOGRAD_WORDS[fields["winograd"]]
            depth = np.maximum(fields["weight_depth"], words)
            return fields | {"weight_depth": depth, "paired": self._paired}
        del fields["weight_depth"]
        return fields | {"size": int(fields["size"])}

    def unit(self, number: int) -> Built:
        fields = self._fields(*np.unravel_index(self.places[number], self.shape))
        return self.kind.model_validate({name: int(value) for name, value in fields.items()})

    def spread(self, costs: np.ndarray) -> np.ndarray:
        """Gives each unit its cost, where that depends only on the last setting and the lanes."""
        return costs.astype(np.float32).ravel()[self.places % costs.size]

    def best_costs(self, found: Estimates | None) -> np.ndarray:
        """Returns, for each unit, the cost of the best plan that it holds."""
        if found is None:
            return np.full(len(self.places), np.inf, np.float32)
        # A plan goes to the least unit that holds it, and from there to all larger ones.
        place, size, cost = np.zeros((), int), self.shape[-1], found.cost.astype(np.float32)
        for name, values in reversed(self.settings.items()):
            offsets = np.append(np.arange(len(values)) * size, 1 << 40)
            place = place + offsets[np.searchsorted(values, found.needs[name])]
            size *= len(values)
        table = np.full(size + 1, np.inf, np.float32)
        place = np.broadcast_to(np.minimum(place + np.arange(self.shape[-1]), size), cost.shape)
        np.minimum.at(table, place.ravel(), cost.ravel())
        return least_so_far(table[:size].reshape(self.shape), len(self.settings)).take(self.places)


def least_so_far(table: np.ndarray, axes: int) -> np.ndarray:
    """Takes a running minimum along each of the first `axes` axes, in place."""
    for axis in range(axes):
        slices = np.moveaxis(table, axis, 0)
        for level in range(1, len(slices)):
            np.minimum(slices[level], slices[level - 1], out=slices[level])
    return table


def array_grid(shapes: Sequence[ConvShape], request: Request) -> Grid[Array]:
    """Lists the arrays. Each holds a kernel for each multiplier, up to the size of Winograd's."""
    words = request.words
    each = product_dsps(request.fpga.multiplier_bits, words.activation, words.weight)
    in_lanes, out_lanes, rows = _lanes(request, each, (1, 4))
    depth = np.ones_like(in_lanes)
    for shape in shapes:
        whole = ceil_div(np.minimum(shape.inputs // shape.groups, in_lanes) * shape.taps, in_lanes)
        least = ceil_div(shape.taps, in_lanes)
        depth = np.maximum(depth, np.maximum(np.minimum(whole, _WINOGRAD_WORDS[4]), least))
    lanes = Lanes(in_lanes, out_lanes, rows, depth)
    return Grid(Array, dict(_ARRAY_SETTINGS), lanes, array_usage, request)


def engine_grid(largest: int, request: Request) -> Grid[FftEngine]:
    words = request.words
    each = product_dsps(request.fpga.multiplier_bits, words.spectrum, words.transformed)
    in_lanes, out_lanes, rows = _lanes(request, COMPLEX_PRODUCT * each, (1,))
    settings: dict[str, Sequence[int]] = dict(_ENGINE_SETTINGS)
    settings["size"] = [size for size in FFT_SIZES if size <= largest]
    lanes = Lanes(in_lanes, out_lanes, rows, np.ones_like(rows))
    return Grid(FftEngine, settings, lanes, engine_usage, request)


def _lanes(request: Request, each: int, speeds: Sequence[int]) -> np.ndarray:
    """Lists the input lanes, output lanes and weight rows to try, as [3, unit].

    A pair of lanes takes `each` multipliers, and weight ports are `speeds` times as fast as the
    DRAM. The device only caps the list, so a larger one is offered all that a smaller one is.
    """
    most = max(request.fpga.dsps * request.fpga.dsp.multipliers.value // each, 1)
    found = set()
    for inputs, outputs in product(LANES, repeat=2):
        pairs = inputs * outputs
        is_round = pairs & (pairs - 1) == 0
        is_squarish = max(inputs, outputs) <= 8 * min(inputs, outputs)
        if pairs > most or not (is_round or is_squarish or pairs <= 16):
            continue
        for speed in speeds:
            wanted = speed * request.dram.bits_per_cycle / (outputs * request.words.weight)
            rows = (n for n in range(1, inputs) if inputs % n == 0 and n >= wanted)
            found.add((inputs, outputs, next(rows, inputs)))
    return np.array(sorted(found)).T
