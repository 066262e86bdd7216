"""How the kernels divide their work among programs."""

from dataclasses import dataclass

import triton
import triton.language as tl

LARGEST_OFFSET = (1 << 31) - 1
UNFUSED: dict[str, int] = {"enable_fp_fusion": False}
"""Floats then round as they do in NumPy. Every launch says so, or Triton 3.9 would warn."""


@dataclass(frozen=True)
class Tile:
    """What one program computes of an output [images, pixels, stored channels]."""

    pixels: int
    stored: int
    rows: int
    """A row is one pixel of one image."""
    columns: int
    across: int
    """The tiles that lie side by side."""

    @classmethod
    def of(cls, pixels: int, stored: int, rows: int, columns: int) -> "Tile":
        return cls(*map(int, (pixels, stored, rows, columns, -(-stored // columns))))

    def grid(self, images: int) -> tuple[int]:
        """It has one axis, since the others end at 65,535."""
        return (-(-images * self.pixels // self.rows) * self.across,)

    def reaches(self, row: int) -> bool:
        """Whether offsets from a program's first image fit 32 bits, for images of this size."""
        return (self.rows // self.pixels + 2) * max(row, self.pixels * self.stored) < LARGEST_OFFSET


@triton.jit
def wide(index: tl.tensor) -> tl.tensor:
    """Add a zero that the compiler cannot see, so that it keeps this index in 32 bits.

    It would pack small ones in pairs, and ptxas 12.8 and 12.9 can add such pairs wrongly for an
    H100 (github.com/triton-lang/triton/issues/11581). The factor keeps what is known of alignment.
    """
    return index + tl.program_id(1) * 1024


@triton.jit
def located(images: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """This program's first image, each row's image from there on and pixel, and its channels.

    The last result says which rows exist. Only the first has 64 bits: it moves the pointers.
    """
    start = (tl.program_id(0) // TILE.across).to(tl.int64) * TILE.rows
    first = start // TILE.pixels
    row = wide((start % TILE.pixels).to(tl.int32)) + tl.arange(0, TILE.rows)
    image = row // TILE.pixels
    channel = tl.program_id(0) % TILE.across * TILE.columns + tl.arange(0, TILE.columns)
    return first, image, wide(row % TILE.pixels), channel, first + image < images


@triton.jit
def places(
    image: tl.tensor, pixel: tl.tensor, channel: tl.tensor, is_row: tl.tensor, TILE: tl.constexpr
) -> tl.tuple:
    """The offsets of the tile's elements from its first image, and which of them exist."""
    at = (image * TILE.pixels + pixel)[:, None] * TILE.stored + channel[None, :]
    exists = is_row[:, None]
    if TILE.stored % TILE.columns != 0:
        exists = exists & (channel < TILE.stored)[None, :]
    return at, exists


@triton.jit
def blank(TYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """A tile of zeros. Triton 3.6 takes no bare attributes as a shape."""
    ROWS: tl.constexpr = TILE.rows
    COLUMNS: tl.constexpr = TILE.columns
    return tl.full((ROWS, COLUMNS), 0, TYPE)
