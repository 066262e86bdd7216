"""Poisson spikes with the bits of `network.noise`, whose functions these follow."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from neurosar.cuda.kernels.tiles import UNFUSED, Tile, located, places
from neurosar.cuda.layout import Layout

_GOLDEN = tl.constexpr(0x9E3779B97F4A7C15)


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


@triton.jit(do_not_specialize=["steps", "samples", "seed", "stream", "first_sample"])
def draw(
    rates: tl.tensor,
    out: tl.tensor,
    steps: tl.tensor,
    samples: tl.tensor,
    seed: tl.tensor,
    stream: tl.tensor,
    first_sample: tl.tensor,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    slot, image, pixel, channel, is_row = located(samples, TILE)
    at, exists = places(image, pixel, channel, is_row, TILE)
    place = channel[None, :] * TILE.pixels + pixel[:, None]
    own = rates + (slot + image)[:, None] * (CHANNELS * TILE.pixels) + place
    levels = tl.load(own, is_row[:, None] & (channel < CHANNELS)[None, :], 0) * (1 << 24)
    key = _mix(_mix(seed.to(tl.uint64) + _GOLDEN) + stream.to(tl.uint64))
    keys = _mix(key + (first_sample + slot + image).to(tl.uint64))[:, None]
    for step in range(steps):
        now = _mix(keys + tl.cast(step + 1, tl.uint64) * _GOLDEN)
        level = (_mix(now + place.to(tl.uint64) * _GOLDEN) >> 40).to(tl.int32).to(tl.float32)
        tl.store(
            out + slot * (TILE.pixels * TILE.stored) + at, (level < levels).to(tl.int8), exists
        )
        slot += samples


def poisson(rates: Tensor, steps: int, seed: int, first: int, stream: int) -> Tensor | None:
    """What `draw_spikes` gives for float32 rates [samples, *shape], as stored spikes."""
    layout = Layout.of(tuple(rates.shape[1:]))
    columns = min(32, triton.next_power_of_2(layout.stored))
    tile = Tile.of(layout.height * layout.width, layout.stored, 512 // columns, columns)
    if not tile.reaches(layout.row):
        return None
    out = rates.new_empty((steps, len(rates), *layout.sides), dtype=torch.int8)
    numbers = map(int, (steps, len(rates), seed, stream, first))
    draw[tile.grid(len(rates))](rates.contiguous(), out, *numbers, layout.channels, tile, **UNFUSED)
    return out
