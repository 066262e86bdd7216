"""A layer's working memory."""

from typing import NamedTuple

import numpy as np

from neurosar.engine.simd import LANES, Vec, convert, is_real, load, store
from neurosar.engine.slots import TILE
from neurosar.support.jit import inlined

CHUNK = 8
"""The number of units whose input is summed before their neurons are updated."""
BLOCK_SUMS = CHUNK * TILE * LANES


class Scratch(NamedTuple):
    lined_up: np.ndarray
    codes: np.ndarray
    """The input of the tiles under way, as bytes [tiles, TILE, codes]."""
    words: np.ndarray
    """The memory of `codes`, seen 64 bits at a time."""
    events: np.ndarray
    """[cells, TILE]: a bit for each code of the current cells that holds a spike."""
    listed: np.ndarray
    """The inputs that spiked, for each slot of a layer with lists."""
    list_starts: np.ndarray
    """Where the spikes of each of `words` start. A slot's last is -1 if it lists silent inputs."""
    carried: np.ndarray
    """[a block's segments, TILE, MAX_SPAN - 1, LANES]: sums under way for the next units."""
    sums: np.ndarray
    """The summed input of each neuron: [blocks of a bundle, CHUNK, TILE, LANES]."""
    narrow_sums: np.ndarray
    """The sums in the type of the tables, for a layer that runs in 16 bits, and otherwise empty."""
    shuffled: np.ndarray
    """The working memory of a layer with shuffles."""


@inlined
def _add(partial: Vec, sums: np.ndarray, at: int, rank: int) -> None:
    total = convert(partial, sums)
    if rank:
        total += load(sums, at, LANES)
    store(sums, at, total)


@inlined
def deliver(partial: Vec, scratch: Scratch, at: int, rank: int) -> None:
    """A block's first segment starts the total, and the others add to it."""
    if not is_real(scratch.sums) and scratch.narrow_sums.size:
        _add(partial, scratch.narrow_sums, at, rank)
    else:
        _add(partial, scratch.sums, at, rank)
