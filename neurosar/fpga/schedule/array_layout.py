"""How a direct or a Winograd convolution is cut into tiles for the multiplier array.

A block is one square tile of one image's outputs, with the inputs that it reads.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from neurosar.errors import DoesNotFitError
from neurosar.fpga.axes import Axis, ceil_div
from neurosar.fpga.design import Array, Plan
from neurosar.fpga.graph import ConvShape
from neurosar.fpga.methods import WINOGRAD_TILES
from neurosar.fpga.schedule.nest import Channels, Nest, parts, require
from neurosar.fpga.schedule.routes import Windows

WINOGRAD_ADDITIONS = {2: (32, 28, 24), 4: (144, 72, 100)}
"""The additions that transform a tile's inputs, a kernel and a tile's outputs.

Constant factors are shifts, and are not counted.
"""


def suits_winograd(shape: ConvShape) -> bool:
    """Says whether a layer is 3 x 3, without stride or dilation, and not depthwise."""
    plain = all((axis.kernel, axis.step) == (3, 1) for axis in (shape.rows, shape.columns))
    return plain and not is_depthwise(shape)


def is_depthwise(shape: ConvShape) -> bool:
    return shape.inputs == shape.groups > 1


@lru_cache(maxsize=4096)
def _inputs_read(axis: Axis, side: int) -> np.ndarray:
    """Counts the inputs that each tile fetches, which omit padding and what a stride skips."""
    outputs = np.arange(axis.outputs)[:, None]
    places = outputs * axis.stride + np.arange(axis.kernel) * axis.dilation - axis.before
    inside = (places >= 0) & (places < axis.length)
    read = np.unique((outputs // side * axis.length + places)[inside])
    return np.bincount(read // axis.length, minlength=ceil_div(axis.outputs, side))


@dataclass(frozen=True, eq=False)
class Tiling:
    """The sizes of one image's tiles, in raster order."""

    shape: ConvShape
    side: int
    winograd: int
    """The m of Winograd's F(m, 3), or 0 for the direct method."""

    @property
    def kernel_words(self) -> int:
        """The words of one kernel, as the multipliers read it."""
        return (self.winograd + 2) ** 2 if self.winograd else self.shape.taps

    @cached_property
    def inputs(self) -> np.ndarray:
        """The pixels that each tile reads."""
        axes = self.shape.rows, self.shape.columns
        return np.outer(*(_inputs_read(axis, self.side) for axis in axes)).ravel()

    @cached_property
    def outputs(self) -> np.ndarray:
        return self._per_tile(1)

    @cached_property
    def points(self) -> np.ndarray:
        """The sums that each tile has for an output channel."""
        return self._per_tile(self.winograd) * self.kernel_words if self.winograd else self.outputs

    def beats(self, rows_at_once: int) -> np.ndarray:
        """Counts the cycles in which each tile streams past one round of weights."""
        if self.winograd:
            return self.points // self.kernel_words
        rows, columns = (parts(x.outputs, self.side) for x in (self.shape.rows, self.shape.columns))
        return np.outer(ceil_div(rows, rows_at_once), columns).ravel()

    def pooled(self, pool: tuple[Windows, Windows]) -> tuple[np.ndarray, np.ndarray]:
        """Counts the windows that each tile completes, and the operands that it gives to any."""
        starts = [np.arange(0, len(axis.uses), self.side) for axis in pool]
        ends = (
            np.bincount(np.array(axis.ends) // self.side, minlength=len(tiles))
            for axis, tiles in zip(pool, starts, strict=True)
        )
        uses = map(np.add.reduceat, (axis.uses for axis in pool), starts)
        return np.outer(*ends).ravel(), np.outer(*uses).ravel()

    @property
    def held(self) -> int:
        """The most words of one channel that a tile takes of the input buffer."""
        return int((self.points if self.winograd else self.inputs).max())

    @property
    def tile_depth(self) -> int:
        return int(max(self.outputs.max(), self.inputs.max() if self.winograd else 0))

    def _per_tile(self, unit: int) -> np.ndarray:
        axes = self.shape.rows, self.shape.columns
        return np.outer(*(ceil_div(parts(axis.outputs, self.side), unit) for axis in axes)).ravel()


tiling_of = lru_cache(maxsize=1024)(Tiling)


@dataclass(frozen=True, eq=False)
class ArrayLayout:
    """A convolution on the array, by one plan. It cannot be made if it does not fit."""

    shape: ConvShape
    array: Array
    plan: Plan
    batch: int

    def __post_init__(self) -> None:
        if self.winograd and (not suits_winograd(self.shape) or self.tiling.side % self.winograd):
            raise DoesNotFitError(
                f"{self.plan.method} takes 3 x 3 kernels without stride or dilation, not "
                f"depthwise, in tiles that are multiples of {self.winograd}"
            )
        require(self.needs, self.array)

    @property
    def needs(self) -> dict[str, int]:
        """The least value that each of the array's settings must have."""
        nest, lanes = self.nest, self.array.in_lanes
        summed = min(nest.channels.inputs, nest.channels.in_lanes)
        # A layer with few channels spreads its pixels over all lanes' memory.
        held = self.tiling.held * nest.blocks_held * summed * nest.channels.packed
        sums = int(self.tiling.points.max()) * nest.blocks_held * nest.groups_held
        return {
            "winograd": self.winograd,
            "tile_depth": self.tiling.tile_depth,
            "input_depth": ceil_div(held, lanes),
            "accumulator_depth": sums,
            "weight_depth": ceil_div(summed * self.tiling.kernel_words, lanes),
        }

    @property
    def winograd(self) -> int:
        """The m of Winograd's F(m, 3), or 0 for the direct method."""
        return WINOGRAD_TILES.get(self.plan.method, 0)

    @property
    def tiling(self) -> Tiling:
        assert self.plan.tile
        return tiling_of(self.shape, self.plan.tile, self.winograd)

    @cached_property
    def nest(self) -> Nest:
        """The order of the work. A step leaves lanes idle if their weights would not fit."""
        channels, lanes = Channels.of(self.shape, self.array), self.array.in_lanes
        room = max(lanes * self.array.weight_depth // self.tiling.kernel_words, 1)
        if not self.winograd and room < min(channels.inputs, lanes):
            channels = replace(channels, in_lanes=room)
        return Nest(channels, self.batch * len(self.tiling.outputs), self.plan)
