"""Kernels that only move and count spikes. `trains` is [tiles, addresses], one byte a neuron."""

import numpy as np

from neurosar.engine.simd import (
    LANES,
    WORD,
    Vec,
    as_bits,
    as_fields,
    as_words,
    convert,
    load,
    ones,
    peek,
    per_line,
    prefetch,
    settled,
    store,
    total,
    transposed,
    where,
    zeros,
)
from neurosar.engine.slots import TILE
from neurosar.support.jit import inlined, kernel

CHUNK_LANES = LANES // 2
_FETCHED_AHEAD = 1 << 17
_COMBINED_SQUARES = 8
"""Enough for the processor to fetch each row ahead, and few enough for all to stay in the cache."""
_FIRST_BYTES = np.repeat(np.array([255, 0], np.uint8), WORD)


@kernel
def pack(
    trains: np.ndarray,
    tiles: np.ndarray,
    start: int,
    spikes: np.ndarray,
    step: np.ndarray,
    sample: np.ndarray,
) -> bool:
    """Store spikes [steps, samples, n], contiguous in n. False if any is neither 0 nor 1."""
    size, others = spikes.shape[2], 0
    step_stride = spikes.strides[0] // spikes.itemsize
    sample_stride = spikes.strides[1] // spikes.itemsize
    # Long rows are fetched some way along, and short ones a tile ahead if a tile's lie together.
    second = tiles[0] * TILE + 1
    apart = step[second] * step_stride + sample[second] * sample_stride
    ahead = 1024 if size >= 4096 else TILE * apart * (apart <= min(step_stride, sample_stride))
    end = max(0, (len(spikes) - 1) * step_stride) + max(0, (spikes.shape[1] - 1) * sample_stride)
    is_input = load(_FIRST_BYTES, WORD - min(size, LANES), LANES) != 0
    for tile in tiles:
        is_inside = True  # a short row is read with what follows it, if the array goes on that far
        for slot in range(tile * TILE, tile * TILE + TILE * (size < LANES)):
            row = peek(step, slot) * step_stride + peek(sample, slot) * sample_stride
            is_inside &= row + LANES <= end + size
        for first in range(0, size * is_inside, LANES):
            i = max(0, min(first, size - LANES))  # the last run overlaps the one before
            packed = wrong = nothing = zeros(spikes, LANES)  # narrowing each mask would be slow
            # Eight streams at once keep more of the memory busy than one after another.
            for slot in range(tile * TILE + TILE - 1, tile * TILE - 1, -1):
                row = peek(step, slot) * step_stride + peek(sample, slot) * sample_stride
                x = load(spikes, row + i, LANES)
                for line in range(0, LANES, per_line(spikes)):
                    prefetch(spikes, row + i + line + ahead)
                spike = settled(where(x != 0, 1, nothing))
                packed, wrong = packed + packed + spike, settled(where(x != spike, 1, wrong))
            others |= as_bits((wrong != 0) & is_input)
            bits = where(is_input, convert(convert(packed, np.int32), trains), 0)
            store(trains, tile * trains.shape[1] + start + i, bits)
        for bit in range(0 if is_inside else TILE):
            given = spikes[step[tile * TILE + bit], sample[tile * TILE + bit]]
            for i in range(size):
                others |= given[i] != 0 and given[i] != 1
                trains[tile, start + i] |= (given[i] != 0) << bit
    return others == 0


@kernel
def unpack(
    trains: np.ndarray,
    addresses: np.ndarray,
    tiles: np.ndarray,
    slots: np.ndarray,
    picked: np.ndarray,
    spikes: np.ndarray,
) -> None:
    """Read spikes [slots, addresses], by way of `picked` [tiles, addresses]."""
    for place, tile in enumerate(tiles):
        for i in range(len(addresses)):
            # A delayed address lies in an earlier row; before the first is the silent address 0.
            picked[place, i] = peek(trains, max(tile * trains.shape[1] + addresses[i], 0))
    for row in range(len(slots)):
        source, bit = picked[slots[row] // TILE], np.uint8(slots[row] % TILE)
        for i in range(len(addresses)):
            spikes[row, i] = source[i] >> bit & 1


@kernel
def spiking_share(trains: np.ndarray, tiles: np.ndarray, addresses: np.ndarray) -> float:
    """The share of these addresses that spike in a slot, as four tiles have it."""
    spikes = 0
    for fifth in range(1, 5):
        row = tiles[len(tiles) * fifth // 5] * trains.shape[1]
        for address in addresses:
            spikes += ones(peek(trains, max(row + address, 0)))
    return spikes / (4 * TILE * len(addresses))


@kernel
def gate(
    trains: np.ndarray,
    tiles: np.ndarray,
    members: np.ndarray,
    targets: np.ndarray,
    needs_all: bool,
    wide: bool,
    end: int,
) -> None:
    """OR, or AND, each row of `members` into its target: single bytes, or runs of LANES.

    Each run is overwritten from its last channel on by the next, and the last by zeros from `end`.
    """
    width = members.shape[1]
    for tile in tiles:
        row = tile * trains.shape[1]
        for i in range(len(targets)):
            first = i * width
            if wide:
                run = load(trains, row + peek(members, first), LANES)
                for j in range(first + 1, first + width):
                    other = load(trains, row + peek(members, j), LANES)
                    run = run & other if needs_all else run | other
                store(trains, row + peek(targets, i), run)
            else:
                byte = peek(trains, row + peek(members, first))
                for j in range(first + 1, first + width):
                    single = peek(trains, row + peek(members, j))
                    byte = byte & single if needs_all else byte | single
                trains[tile, targets[i]] = byte
        store(trains, row + end, zeros(trains, LANES))


@inlined
def _four_sums(a: Vec, b: Vec, c: Vec, d: Vec) -> int:
    """The sums of four vectors of bytes below 16, in the four 16-bit fields of one number."""
    # Eight such bytes add up within a byte, so 64-bit lanes can do most of the work.
    return total(_by_eights(a) | _by_eights(b) << 16 | _by_eights(c) << 32 | _by_eights(d) << 48)


@inlined
def _by_eights(x: Vec) -> Vec:
    return as_words(x) * 0x0101010101010101 >> 56


@inlined
def _by_slot(a: Vec, b: Vec, c: Vec, d: Vec) -> Vec:
    """The eight counts in four vectors whose bytes each count two slots."""
    low = _four_sums(a & 15, b & 15, c & 15, d & 15)
    high = _four_sums(a >> 4, b >> 4, c >> 4, d >> 4)
    return convert(as_fields(low, high), np.int64)


@kernel
def tally(
    trains: np.ndarray,
    tiles: np.ndarray,
    classes: np.ndarray,
    runs: np.ndarray,
    totals: np.ndarray,
) -> None:
    """The spikes of each class, into [classes, slots].

    A class is (number, first run, stop), and a run is (start, stop).
    """
    for tile in tiles:
        row = tile * trains.shape[1]
        # Runs hop about a layer, which hides them from the processor's own prefetching.
        ahead = row + _FETCHED_AHEAD
        for index in range(len(classes)):
            a = b = c = d = nothing = zeros(trains, WORD)
            sums, words = zeros(totals, TILE), 0
            for run in range(peek(classes, 3 * index + 1), peek(classes, 3 * index + 2)):
                start, stop = row + peek(runs, 2 * run), row + peek(runs, 2 * run + 1)
                for word in range(start, stop, WORD):
                    x = load(trains, word, WORD)
                    prefetch(trains, ahead)
                    ahead += WORD
                    if stop - word < WORD:
                        x = x & load(_FIRST_BYTES, WORD - (stop - word), WORD)
                    # Each byte counts two slots, one in each half, for up to 15 words.
                    a, b = a + (x & 0x11), b + (x >> 1 & 0x11)
                    c, d = c + (x >> 2 & 0x11), d + (x >> 3 & 0x11)
                    words += 1
                    if words == 15:
                        sums += convert(_by_slot(a, b, c, d), totals)
                        a = b = c = d = nothing
                        words = 0
            if words:
                sums += convert(_by_slot(a, b, c, d), totals)
            store(totals, peek(classes, 3 * index) * totals.shape[1] + tile * TILE, sums)


@kernel
def weigh(
    trains: np.ndarray,
    tiles: np.ndarray,
    classes: np.ndarray,
    chunks: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Like `tally`, for classes in which each address has a weight of its own.

    A class is (number, first chunk, stop), and a chunk (address, offset into `weights`) for
    CHUNK_LANES addresses. A class's weights may add up to an eighth of what their type holds.
    """
    for tile in tiles:
        row = tile * trains.shape[1]
        for index in range(len(classes)):
            a = b = c = d = e = f = g = h = zeros(weights, CHUNK_LANES)
            for chunk in range(classes[index, 1], classes[index, 2]):
                x = convert(load(trains, row + peek(chunks, 2 * chunk), CHUNK_LANES), weights)
                w = load(weights, peek(chunks, 2 * chunk + 1), CHUNK_LANES)
                a, b, c, d = a + (x & 1) * w, b + (x & 2) * w, c + (x & 4) * w, d + (x & 8) * w
                x = x >> 4
                e, f, g, h = e + (x & 1) * w, f + (x & 2) * w, g + (x & 4) * w, h + (x & 8) * w
            sums = totals[classes[index, 0], tile * TILE :]
            sums[0], sums[1], sums[2], sums[3] = (
                total(a),
                total(b) >> 1,
                total(c) >> 2,
                total(d) >> 3,
            )
            sums[4], sums[5], sums[6], sums[7] = (
                total(e),
                total(f) >> 1,
                total(g) >> 2,
                total(h) >> 3,
            )


@kernel
def combine(
    totals: np.ndarray,
    counter_terms: np.ndarray,
    terms: np.ndarray,
    squares: np.ndarray,
    apart: int,
    room: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Each row of `counts` as the sum of its terms (offset into totals, factor).

    `squares` are those of the slots. Where samples lie side by side, those in a row of `counts` lie
    so far `apart`. Sums have the type of `room`, and may wrap around as long as the counts fit it.
    """
    for start in range(0, len(squares), _COMBINED_SQUARES):
        for counter in range(len(counts)):
            for square in range(start, min(start + _COMBINED_SQUARES, len(squares))):
                first, sums = peek(squares, 2 * square), zeros(room, WORD)
                for term in range(peek(counter_terms, counter), peek(counter_terms, counter + 1)):
                    spikes = load(totals, first + peek(terms, 2 * term), WORD)
                    sums += convert(spikes, room) * peek(terms, 2 * term + 1)
                place = counter * counts.shape[1] + peek(squares, 2 * square + 1)
                if not apart:
                    store(counts, place, convert(sums, counts))
                    continue
                store(room, 0, transposed(sums))
                for sample in range(TILE):
                    steps = load(room, sample * TILE, TILE)
                    store(counts, place + sample * apart, convert(steps, counts))


@kernel
def bitmaps(trains: np.ndarray, tiles: np.ndarray, start: int, words: np.ndarray) -> None:
    """The spikes from an address on as [slots, words], one bit each."""
    for tile in tiles:
        for word in range(words.shape[1]):
            x = load(trains, tile * trains.shape[1] + start + word * WORD, WORD)
            for bit in range(TILE):
                words[np.uint64(tile * TILE + bit), np.uint64(word)] = as_bits(
                    (x & (1 << bit)) != 0
                )
