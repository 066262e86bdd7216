"""`LIF.step` and `IntegerLIF.step` for a tile of neurons in registers."""

from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from neurosar.cuda.layout import Layout
from neurosar.network import nodes
from neurosar.network.lif import LIF, LIF_PARAMETERS, IntegerLIF
from neurosar.network.shapes import compact, per_channel

_DECAY_BITS = tl.constexpr(nodes.DECAY_BITS)
_SHIFT = tl.constexpr(nodes.INPUT_SHIFT)
_LIMIT = tl.constexpr(nodes.STATE_LIMIT)


@dataclass(frozen=True)
class Parameter:
    start: int
    """Its place in the layer's table."""
    count: int
    """There is one in all, or one for each stored channel or neuron, or none if all are 0."""


@dataclass(frozen=True)
class Model:
    """What is compiled into a layer's step."""

    alpha: Parameter
    beta: Parameter
    threshold: Parameter
    bias: Parameter
    current_bias: Parameter
    reset: str
    reset_delay: bool
    is_integer: bool
    may_wrap: bool
    may_clip: bool
    safe_current: int
    """As in `IntegerLIF`, or -1 for no limit."""

    @property
    def may_overflow(self) -> bool:
        return self.may_clip or self.safe_current >= 0


def model_of(node: LIF, arriving: np.ndarray | None, device: torch.device) -> tuple[Model, Tensor]:
    """The model and its table of parameters. `arriving` bounds a step's input, if anything does."""
    layout, found = Layout.of(node.shape), []
    table: list[np.ndarray] = []
    dtype = np.int32 if node.is_integer else np.float32
    for name in LIF_PARAMETERS:
        value = compact(np.asarray(getattr(node, name), dtype))
        # The padding must stay silent, so it shares no bias and no negative threshold.
        if not value.any() or (not value.ndim and "bias" not in name and value > 0):
            row = value[value != 0]
        elif (shared := per_channel(value, node.shape)) is not None:
            row = np.pad(shared, (0, layout.stored - layout.channels))
        else:
            row = np.zeros(layout.row, dtype)
            row[layout.places()] = value
        found.append(Parameter(sum(map(len, table)), len(row)))
        table.append(np.pad(row, (0, 32 - len(row) % 32)))
    may_wrap = may_clip = node.is_integer
    if node.is_integer and arriving is not None:
        taken = 2 * node.threshold.astype(float) * (node.reset == "subtract")
        may_wrap, may_clip = (
            not bound.max() < nodes.LARGEST_THRESHOLD for bound in node.bounds(arriving, taken)
        )
    alpha, beta, threshold, bias, current_bias = found
    kind = str(node.reset), bool(node.reset_delay), node.is_integer, may_wrap, may_wrap or may_clip
    safe = node.safe_current if isinstance(node, IntegerLIF) else None
    limit = -1 if safe is None else min(int(safe), np.iinfo(np.int32).max)
    model = Model(alpha, beta, threshold, bias, current_bias, *kind, limit)
    return model, torch.tensor(np.concatenate(table), device=device)


@triton.jit
def _loaded(
    table: tl.tensor, pixel: tl.tensor, channel: tl.tensor, COUNT: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    is_stored = (channel < TILE.stored)[None, :]
    if COUNT == 0:
        found = tl.zeros((1, 1), table.dtype.element_ty)
    elif COUNT == 1:
        found = tl.load(table)
    elif TILE.stored == COUNT:
        found = tl.load(table + channel[None, :], is_stored, 0)
    else:
        at = pixel[:, None] * TILE.stored + channel[None, :]
        found = tl.load(table + at, is_stored, 0)
    return found


@triton.jit
def parameters(
    table: tl.tensor, pixel: tl.tensor, channel: tl.tensor, MODEL: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    alpha = _loaded(table + MODEL.alpha.start, pixel, channel, MODEL.alpha.count, TILE)
    beta = _loaded(table + MODEL.beta.start, pixel, channel, MODEL.beta.count, TILE)
    threshold = _loaded(table + MODEL.threshold.start, pixel, channel, MODEL.threshold.count, TILE)
    bias = _loaded(table + MODEL.bias.start, pixel, channel, MODEL.bias.count, TILE)
    current_bias = _loaded(
        table + MODEL.current_bias.start, pixel, channel, MODEL.current_bias.count, TILE
    )
    return alpha, beta, _shifted(threshold, MODEL), _shifted(bias, MODEL), current_bias


@triton.jit
def _shifted(x: tl.tensor, MODEL: tl.constexpr) -> tl.tensor:
    if MODEL.is_integer:
        x = x << _SHIFT
    return x


@triton.jit
def _decayed(x: tl.tensor, keep: tl.tensor, MODEL: tl.constexpr) -> tl.tensor:
    if MODEL.is_integer:
        # The high word of this product is |x| * keep >> 12, and both factors fit 32 bits.
        size = tl.abs(x).to(tl.uint32) << 1
        kept = tl.umulhi(size, keep.to(tl.uint32) << 31 - _DECAY_BITS).to(tl.int32)
        x = tl.where(x < 0, -kept, kept)
    else:
        x = x * keep
    return x


@triton.jit
def step(
    u: tl.tensor, v: tl.tensor, arriving: tl.tensor, given: tl.tuple, MODEL: tl.constexpr
) -> tl.tuple:
    """Gives the spikes, u, v, and where the neurons overflowed and were active."""
    alpha, beta, threshold, bias, current_bias = given
    above = v > threshold
    arriving += current_bias
    if MODEL.alpha.count == 0:
        u = _shifted(arriving, MODEL)
    else:
        u = _decayed(u, alpha, MODEL) + _shifted(arriving, MODEL)
    overflowed = tl.full(v.shape, 0, tl.int1)
    if MODEL.may_wrap:
        turn = tl.where(u > _LIMIT, -2 * _LIMIT, tl.where(u <= -_LIMIT, 2 * _LIMIT, 0))
        overflowed = (turn != 0) | (arriving << _SHIFT >> _SHIFT != arriving)
        u += turn
    if MODEL.safe_current >= 0:
        overflowed |= tl.abs(u) > MODEL.safe_current
    if MODEL.reset == "zero" and MODEL.reset_delay:
        v = tl.where(above, 0, v)
    active = (u != 0) | (v != 0) | (bias != 0)
    drive = u + bias
    if MODEL.reset == "subtract":
        drive -= tl.where(above, threshold, 0)
    v = _decayed(v, beta, MODEL) + drive
    if MODEL.may_clip:
        clipped = tl.minimum(tl.maximum(v, 1 - _LIMIT), _LIMIT - 1)
        overflowed |= clipped != v
        v = clipped
    if MODEL.reset == "blank":
        v = tl.where(above, 0, v)
    spikes = v > threshold
    if MODEL.reset == "zero" and not MODEL.reset_delay:
        v = tl.where(spikes, 0, v)
    if MODEL.reset == "subtract" and not MODEL.reset_delay:
        v -= tl.where(spikes == above, 0, tl.where(spikes, threshold, -threshold))
    return spikes, u, v, overflowed, active
