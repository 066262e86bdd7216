"""Kernels for the values of one step. Arrays are [slots, elements], and `now` has its slots."""

import numpy as np

from neurosar.engine.simd import peek
from neurosar.engine.slots import TILE
from neurosar.network.inputs import input_limit
from neurosar.network.nodes import Input
from neurosar.support.jit import inlined, kernel


@kernel
def take_spikes(given: np.ndarray, now: np.ndarray, trains: np.ndarray, start: int) -> bool:
    """Store the spikes [samples, elements] of an input. False if any is neither 0 nor 1."""
    is_right = True
    for sample in range(len(now)):
        row, bit = trains[now[sample] // TILE, start:], np.uint8(now[sample] % TILE)
        others = np.uint8((1 << bit) - 1)
        for i in range(given.shape[1]):
            x = given[sample, i]
            is_right &= (x == 0) | (x == 1)
            row[i] = row[i] & others | np.uint8(x != 0) << bit
    return is_right


def rounding_of(node: Input, integer: bool) -> tuple[float, ...]:
    """What `take_values` needs to know of an input."""
    return tuple(map(float, (node.step or 0, node.gain, node.offset, input_limit(node) * integer)))


@inlined
def _round_row(given: np.ndarray, values: np.ndarray, rounding: tuple[float, ...]) -> int:
    """It gives 1 if a value is refused, and otherwise 0."""
    (step, gain, offset, limit), wrong = rounding, 0
    for i in range(len(given)):
        x = np.float64(given[i])
        if limit:
            x = np.rint((np.rint(x / step) * step if step else x) * gain + offset)
        fits = abs(x) <= limit if limit else abs(x) < np.inf
        wrong |= not fits
        values[i] = x if fits else 0.0
    return wrong


@kernel
def take_values(
    given: np.ndarray,
    now: np.ndarray,
    trains: np.ndarray,
    start: int,
    rows: np.ndarray,
    rounding: tuple[float, float, float, float],
) -> bool:
    """Store what `input_values` gives, and which of it is not zero. False where that refuses.

    `rounding` is the input's step, gain, offset and limit. The limit is 0 for floats.
    """
    (step, gain, offset, limit), wrong = rounding, 0
    for sample in range(len(now)):
        row, bit = trains[now[sample] // TILE, start:], np.uint8(1 << now[sample] % TILE)
        others, values = np.uint8(bit - 1), rows[now[sample]]
        if step:
            wrong |= _round_row(given[sample], values, rounding)
        else:  # given the constant, this loop has no division
            wrong |= _round_row(given[sample], values, (0.0, gain, offset, limit))
        for i in range(len(values)):
            row[i] = np.uint8(row[i] & others) | (bit if values[i] != 0 else np.uint8(0))
    return wrong == 0


@kernel
def read_spikes(
    trains: np.ndarray, addresses: np.ndarray, now: np.ndarray, rows: np.ndarray
) -> None:
    for slot in now:
        row, bit = slot // TILE * trains.shape[1], slot % TILE
        for i in range(len(addresses)):
            rows[slot, i] = peek(trains, row + addresses[i]) >> bit & 1


@kernel
def move(
    source: np.ndarray, index: np.ndarray, now: np.ndarray, rows: np.ndarray, adds: bool
) -> None:
    """rows[:, i] becomes, or gains, source[:, index[i]], unless that index is negative."""
    for slot in now:
        for i in range(len(index)):
            if index[i] >= 0:
                value = peek(source, slot * source.shape[1] + index[i])
                rows[slot, i] = rows[slot, i] + value if adds else value


@kernel
def scale(
    source: np.ndarray, gain: np.ndarray, offset: np.ndarray, now: np.ndarray, rows: np.ndarray
) -> None:
    for slot in now:
        for i in range(len(gain)):
            rows[slot, i] = source[slot, i] * gain[i] + offset[i]
