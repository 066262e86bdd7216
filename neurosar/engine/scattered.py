"""Counting classes whose addresses lie scattered, or each have a weight of their own."""

import numpy as np

from neurosar.engine.simd import (
    WORD,
    Vec,
    as_bytes,
    as_mask,
    load,
    peek,
    store,
    where,
    zeros,
    zipped,
)
from neurosar.engine.slots import TILE
from neurosar.engine.tape import Call
from neurosar.support.jit import inlined, kernel

Reading = tuple[Call, int]
"""A call, and an address in the last layer that it reads."""


class Scattered:
    def __init__(self, entries: np.ndarray, starts: np.ndarray) -> None:
        """`entries` are (class, address, weight), class by class. No class reaches beyond the
        layer that it lies in, and the layers have these `starts`."""
        number, address, weight = entries.T
        firsts = np.flatnonzero(np.diff(number, prepend=-1))
        sizes = np.diff(firsts, append=len(number))
        is_read = np.bincount(address // WORD, minlength=starts.max(initial=0) // WORD + 1) > 0
        before = is_read.cumsum() - is_read
        self.words = np.flatnonzero(is_read) * WORD
        # One layer at a time, so that what is turned stays in the cache.
        layer = np.searchsorted(starts, address[firsts], "right") - 1
        order, first_words = np.argsort(layer, kind="stable"), before[starts // WORD]
        first_classes = np.searchsorted(layer[order], np.arange(len(starts) + 1))
        self.parts = np.column_stack([np.append(first_words, len(self.words)), first_classes])
        self.size = int(np.diff(self.parts[:, 0]).max(initial=0)) * 8 * WORD

        even = sizes + sizes % 2
        moved = even.cumsum() - even
        word = before[address // WORD] - np.repeat(first_words[layer], sizes)
        self.entries = np.zeros((even.sum(), 2), np.int32)
        places = np.arange(len(number)) + np.repeat(moved - firsts, sizes)
        self.entries[places, 0], self.entries[places, 1] = (
            (word * WORD + address % WORD) * 8,
            weight,
        )
        self.classes = np.column_stack([number[firsts], moved, moved + even])[order]

    def call(self, trains: np.ndarray, totals: np.ndarray) -> Reading:
        """It puts the weighted spikes of each class into `totals` [classes, slots]."""
        own = self.parts, self.words, self.classes, self.entries, np.empty(self.size, np.uint8)
        return Call.of(_weigh, (trains, *own, totals)), self.words[-1] if len(self.words) else 0


@inlined
def _tile(trains: np.ndarray, tile: int, address: int) -> Vec:
    """A WORD of a tile's addresses. Tiles past the last are silent, as the first addresses are."""
    return load(trains, tile * trains.shape[1] + address if tile < len(trains) else 0, WORD)


@inlined
def _four_tiles(trains: np.ndarray, tile: int, at: int) -> Vec:
    first = zipped(_tile(trains, tile, at), _tile(trains, tile + 1, at))
    return zipped(first, zipped(_tile(trains, tile + 2, at), _tile(trains, tile + 3, at)))


@inlined
def _weighed(sums: Vec, turned: np.ndarray, entries: np.ndarray, entry: int) -> Vec:
    spikes = as_mask(load(turned, peek(entries, 2 * entry), 8))
    return where(spikes, sums + peek(entries, 2 * entry + 1), sums)


@kernel
def _weigh(
    trains: np.ndarray,
    parts: np.ndarray,
    words: np.ndarray,
    classes: np.ndarray,
    entries: np.ndarray,
    turned: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Eight tiles are `turned`, so that an address has 64 slots in a row to mask its weight.

    A part is (first of the `words` that it turns, first class), and ends where the next starts.
    A class is (number, first entry, stop), and has an even number of (offset in `turned`, weight).
    """
    for tile in range(0, len(trains), 8):
        for part in range(len(parts) - 1):
            for place, at in enumerate(words[parts[part, 0] : parts[part + 1, 0]]):
                both = zipped(_four_tiles(trains, tile, at), _four_tiles(trains, tile + 4, at))
                store(turned, place * 8 * WORD, as_bytes(both))
            for index in range(3 * parts[part, 1], 3 * parts[part + 1, 1], 3):
                a = b = zeros(totals, WORD)
                for entry in range(peek(classes, index + 1), peek(classes, index + 2), 2):
                    a = _weighed(a, turned, entries, entry)
                    b = _weighed(b, turned, entries, entry + 1)
                store(totals, peek(classes, index) * totals.shape[1] + tile * TILE, a + b)
