"""Weighted sums as matrix products. A dense layer is a convolution of one pixel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from neurosar.cuda.kernels.tiles import LARGEST_OFFSET, UNFUSED, Tile, blank, located, places, wide
from neurosar.cuda.kernels.weights import Digits, as_digits
from neurosar.cuda.layout import Layout
from neurosar.cuda.offers import Inflow
from neurosar.network.nodes import Conv, Dense
from neurosar.network.windows import regroup

_MOST_ZEROS = 1 << 22
"""How many zeros may fill the weights of a grouped convolution."""
_MOST_TERMS = 1 << 24
"""So many digits of weights add up within 32 bits. Times digits of values, a 128th of them do."""
_BLOCK_BYTES = 1 << 15
"""The most weights that a program holds in shared memory at once."""


@dataclass(frozen=True)
class Axis:
    size: int = 1
    taps: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1


@dataclass(frozen=True)
class Form:
    """What is compiled into a product."""

    down: Axis
    along: Axis
    channels: int
    """Those of the source, as stored."""
    width: int
    """That of the output."""
    terms: int
    """The weights in a row, padded to a multiple of `depth`, which are multiplied at once."""
    depth: int
    planes: int
    unit: int
    shift: int
    is_integer: bool
    is_spiking: bool


@triton.jit
def _product(
    x: tl.tensor,
    weights: tl.tensor,
    where: tl.tuple,
    digit: tl.tensor,
    mask: tl.tensor,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """The windows of `x` times one plane of weights. Whole values give `x >> digit & mask`."""
    DEPTH: tl.constexpr = FORM.depth
    image, pixel, channel, is_row = where
    top = (pixel // FORM.width * FORM.down.stride - FORM.down.padding)[:, None]
    left = (wide(pixel % FORM.width) * FORM.along.stride - FORM.along.padding)[:, None]
    sums = blank(tl.int32 if FORM.is_spiking or FORM.is_integer else tl.float32, TILE)
    for start in range(0, FORM.terms, DEPTH):
        term = tl.multiple_of(start, DEPTH) + tl.arange(0, DEPTH)
        # In the first two cases a block has one tap, so each row is one vector load.
        if FORM.channels % DEPTH == 0:
            tap = start // FORM.channels
            inner = tl.multiple_of(start % FORM.channels, DEPTH) + tl.arange(0, DEPTH)
            inside = is_row[:, None]
        elif FORM.down.taps * FORM.along.taps == 1:
            tap, inner = 0, term
            inside = is_row[:, None] & (term < FORM.channels)[None, :]
        else:
            tap, inner = (wide(term) // FORM.channels)[None, :], wide(term) % FORM.channels
            inside = is_row[:, None] & (tap < FORM.down.taps * FORM.along.taps)
        i = top + tap // FORM.along.taps * FORM.down.dilation
        j = left + tap % FORM.along.taps * FORM.along.dilation
        inside = inside & (i >= 0) & (i < FORM.down.size) & (j >= 0) & (j < FORM.along.size)
        at = ((image[:, None] * FORM.down.size + i) * FORM.along.size + j) * FORM.channels
        seen = tl.load(x + at + inner[None, :], inside, 0)
        block = tl.load(weights + channel[None, :] * FORM.terms + term[:, None])
        if FORM.is_spiking:
            sums = tl.dot(seen, block, sums, out_dtype=tl.int32)
        elif FORM.is_integer:
            sums = tl.dot((seen >> digit & mask).to(tl.int8), block, sums, out_dtype=tl.int32)
        else:
            sums = tl.dot(seen, block, sums, input_precision="ieee")
    return sums


@triton.jit
def _over_planes(
    x: tl.tensor,
    weights: tl.tensor,
    where: tl.tuple,
    digit: tl.tensor,
    mask: tl.tensor,
    TYPE: tl.constexpr,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    sums = blank(TYPE, TILE)
    for plane in range(FORM.planes):
        digits = weights + plane * (TILE.across * TILE.columns * FORM.terms)
        sums = sums * 256 + _product(x, digits, where, digit, mask, FORM, TILE).to(TYPE)
    return sums


@triton.jit
def spike_sums(
    x: tl.tensor,
    weights: tl.tensor,
    units: tl.tensor,
    where: tl.tuple,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """The tile's weighted sums of the spikes that start at `x`."""
    if FORM.is_integer:
        sums = _over_planes(x, weights, where, 0, 0, tl.int32, FORM, TILE) * FORM.unit >> FORM.shift
    else:
        sums = _over_planes(x, weights, where, 0, 0, tl.float32, FORM, TILE)
        sums *= tl.load(units + where[2])[None, :]
    return sums


@triton.jit
def _whole_sums(
    x: tl.tensor,
    weights: tl.tensor,
    extremes: tl.tensor,
    where: tl.tuple,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Whole values go in as many digits of 7 bits as they need. Only the highest has a sign."""
    size = tl.maximum(~tl.load(extremes), tl.load(extremes + 1))
    highest = 0
    for bits in tl.static_range(7, 32, 7):
        highest += (size >> bits != 0).to(tl.int32)
    sums = blank(tl.int64, TILE)
    for done in range(highest + 1):
        digit, mask = 7 * (highest - done), tl.where(done == 0, -1, 127)
        sums = sums * 128 + _over_planes(x, weights, where, digit, mask, tl.int64, FORM, TILE)
    return (sums * FORM.unit >> FORM.shift).to(tl.int32)


@triton.jit(do_not_specialize=["slots"])
def weigh(
    x: tl.tensor,
    weights: tl.tensor,
    units: tl.tensor,
    extremes: tl.tensor,
    out: tl.tensor,
    slots: tl.tensor,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    first, image, pixel, channel, is_row = located(slots, TILE)
    where = image, pixel, channel, is_row
    x += first * (FORM.down.size * FORM.along.size * FORM.channels)
    if FORM.is_spiking:
        sums = spike_sums(x, weights, units, where, FORM, TILE)
    elif FORM.is_integer:
        sums = _whole_sums(x, weights, extremes, where, FORM, TILE)
    else:
        sums = _product(x, weights, where, 0, 0, FORM, TILE)
    at, exists = places(image, pixel, channel, is_row, TILE)
    tl.store(out + first * (TILE.pixels * TILE.stored) + at, sums, exists)


class Matrix(NamedTuple):
    """Synapses as rows of weights, in the order in which their source is stored."""

    inflow: Inflow
    digits: Digits
    axes: tuple[Axis, Axis]
    channels: int


def matrix_of(inflow: Inflow, layer: Layout, is_integer: bool) -> Matrix | None:
    """It takes dense synapses of a flat layer, and convolutions that are not transposed.

    Left out are groups that need too many zeros between them, sums of spikes that could pass 32
    bits, and the floats that `as_digits` leaves out.
    """
    node, source = inflow.synapses, inflow.source
    if node.shape != layer.shape or (node.weight.dtype.kind != "f") != is_integer:
        return None
    if isinstance(node, Dense) and layer.channels == node.size:
        rows = np.zeros((node.size, source.row), node.weight.dtype)
        rows[:, source.places().ravel()] = node.weight
        axes, channels = (Axis(), Axis()), source.row
    elif (
        isinstance(node, Conv)
        and not node.spacing
        and node.weight.size * (node.groups - 1) <= _MOST_ZEROS
    ):
        taps = regroup(node.weight, node.groups).transpose(0, 2, 3, 1)
        rows = np.pad(taps, [*[(0, 0)] * 3, (0, source.stored - source.channels)])
        sides = source.sides[:2], taps.shape[1:3], node.stride, node.padding, node.dilation
        down, along = (Axis(*map(int, side)) for side in zip(*sides, strict=True))
        rows, axes, channels = rows.reshape(len(rows), -1), (down, along), source.stored
    else:
        return None
    is_real = not (inflow.is_spiking or is_integer)
    digits = Digits(rows[None].astype(np.float32), np.array(1)) if is_real else as_digits(rows)
    most_terms = _MOST_TERMS if inflow.is_spiking else _MOST_TERMS >> 7
    if digits is None or rows.shape[1] >= most_terms:
        return None
    if is_integer and (node.shift > 31 or np.abs(rows, dtype=np.int64).sum(1).max() >> 31):
        return None
    # This leaves room for the padding of the weights, and for the images that a tile spans.
    planes, outputs, terms = digits.planes.shape
    spanned = Tile.of(layer.height * layer.width, layer.stored, 128, 32)
    fits = planes * (2 * outputs + 32) * (terms + 128) < LARGEST_OFFSET
    return Matrix(inflow, digits, axes, channels) if fits and spanned.reaches(source.row) else None


def tile_of(layer: Layout, is_light: bool) -> Tile:
    """A thread has registers for two numbers of each element of a light tile, or else four."""
    columns = 32 if layer.stored % 64 else 64
    rows = 128 if layer.stored >= columns and (is_light or columns == 32) else 64
    return Tile.of(layer.height * layer.width, layer.stored, rows, columns)


class Product:
    """A matrix on the device, padded for its tiles."""

    def __init__(
        self, matrix: Matrix, layer: Layout, tile: Tile | None, device: torch.device
    ) -> None:
        (planes, unit), inflow, channels = matrix.digits, matrix.inflow, matrix.channels
        is_integer = inflow.synapses.weight.dtype.kind != "f"
        if tile is None and inflow.is_spiking:
            tile = tile_of(layer, len(planes) == 1)
        self.tile = tile or Tile.of(layer.height * layer.width, layer.stored, 64, 32)
        self.inflow, self.sides = inflow, layer.sides
        self.dtype = torch.int32 if is_integer else torch.float32
        _, outputs, terms = planes.shape
        deepest = min(128 if inflow.is_spiking else 32, _BLOCK_BYTES // self.tile.columns)
        is_long = terms == channels > 64
        depths = (d for d in (128, 64) if d <= deepest and (is_long or channels % d == 0))
        depth = next(depths, 32)
        spare = self.tile.across * self.tile.columns - outputs
        padded = np.pad(planes, [(0, 0), (0, spare), (0, -terms % depth)])
        self.weights = torch.tensor(np.ascontiguousarray(padded), device=device)
        units = np.pad(unit, (0, spare)) if unit.ndim else None
        self.units = None if units is None else torch.tensor(units, dtype=self.dtype, device=device)
        self.form = Form(
            *matrix.axes,
            channels=int(channels),
            width=int(layer.width),
            terms=padded.shape[2],
            depth=depth,
            planes=len(planes),
            unit=1 if unit.ndim else int(unit),
            shift=int(inflow.synapses.shift),
            is_integer=is_integer,
            is_spiking=bool(inflow.is_spiking),
        )

    def __call__(self, source: Tensor) -> Tensor:
        """The stored sums of all steps at once."""
        extremes = None
        if not self.inflow.is_spiking:
            source = self.inflow.source.store(source, self.dtype)
            extremes = torch.stack(source.aminmax()) if self.form.is_integer else None
        out = source.new_empty((*source.shape[:2], *self.sides), dtype=self.dtype)
        slots = source.shape[0] * source.shape[1]
        given = source.contiguous(), self.weights, self.units, extremes
        weigh[self.tile.grid(slots)](*given, out, slots, self.form, self.tile, **UNFUSED)
        return out


def synapses(inflow: Inflow, device: torch.device) -> Callable[[Tensor], Tensor] | None:
    """The stored sums of synapses that `matrix_of` takes, from what a `Call` holds as a source."""
    layout = Layout.of(inflow.synapses.shape)
    matrix = matrix_of(inflow, layout, inflow.synapses.weight.dtype.kind != "f")
    return Product(matrix, layout, None, device) if matrix else None
