"""Max pools of spikes, as the OR of words that hold up to eight channels."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from neurosar.cuda.kernels.tiles import UNFUSED, Tile, blank, located, places, wide
from neurosar.cuda.layout import Layout
from neurosar.network.nodes import Pool
from neurosar.network.windows import on_map

_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class _Form:
    height: int
    width: int
    words: int
    """These three are the source's."""
    out_width: int
    taps_down: int
    taps_along: int


@triton.jit(do_not_specialize=["slots"])
def any_in_window(
    x: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    out: tl.tensor,
    slots: tl.tensor,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    first, image, pixel, word, is_row = located(slots, TILE)
    x += first * (FORM.height * FORM.width * FORM.words)
    found = blank(out.dtype.element_ty, TILE)
    for down in range(FORM.taps_down):
        i = tl.load(rows + pixel // FORM.out_width * FORM.taps_down + down)
        for along in range(FORM.taps_along):
            j = tl.load(columns + wide(pixel % FORM.out_width) * FORM.taps_along + along)
            start = ((image * FORM.height + i) * FORM.width + j) * FORM.words
            inside = (is_row & (i < FORM.height) & (j < FORM.width))[:, None]
            found |= tl.load(x + start[:, None] + word[None, :], inside & (word < FORM.words), 0)
    at, exists = places(image, pixel, word, is_row, TILE)
    tl.store(out + first * (TILE.pixels * TILE.stored) + at, found, exists)


def pool(node: Pool, source: Layout, device: torch.device) -> Callable[[Tensor], Tensor] | None:
    """It takes max pools of stored spikes, unless a window lies wholly off the map."""
    layout = Layout.of(node.shape)
    windows = on_map(node.rows, source.height), on_map(node.columns, source.width)
    is_on_map = windows[0].min(1).max() < source.height and windows[1].min(1).max() < source.width
    size = math.gcd(8, source.stored, layout.stored)
    words = layout.stored // size
    across = min(64, triton.next_power_of_2(words))
    tile = Tile.of(layout.height * layout.width, words, 1024 // across, across)
    is_same = (len(node.rows), len(node.columns)) == layout.sides[:2]
    if not (node.operation == "max" and is_on_map and is_same and tile.reaches(2 * source.row)):
        return None
    taps = (each.shape[1] for each in windows)
    sides = source.height, source.width, source.stored // size, layout.width
    form = _Form(*map(int, (*sides, *taps)))
    rows, columns = (torch.tensor(each.astype(np.int32).ravel(), device=device) for each in windows)

    def pooled(spikes: Tensor) -> Tensor:
        out = spikes.new_empty((*spikes.shape[:2], *layout.sides))
        x, packed = (each.reshape(-1).view(_WORDS[size]) for each in (spikes, out))
        slots = spikes.shape[0] * spikes.shape[1]
        any_in_window[tile.grid(slots)](x, rows, columns, packed, slots, form, tile, **UNFUSED)
        return out

    return pooled
