"""Integer neurons in 16 bits, for runs of up to TILE steps in which v halves at each.

Inputs, biases and thresholds are whole multiples of 64, so the spikes depend only on the level
ceil(v / 64) - 1, and halving v shifts that level right by one. Rounding v changes nothing until the
eighth step, when a bit of the first input falls off the end.
"""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from neurosar.engine.neuron_kernels import NeuronLanes, State, parameter_row
from neurosar.engine.simd import LANES, as_bits, call, convert, load, settled, store, where, zeros
from neurosar.engine.slots import TILE
from neurosar.network.nodes import INPUT_SHIFT
from neurosar.support.jit import inlined

LARGEST_DRIVE = (1 << 14) - 2
"""The most that a step's input and bias may be together. The level stays within twice that."""
_RESTING = np.repeat(np.array([0, -1], np.int16), LANES)
"""Masks in place of a branch, which would make LLVM spill."""


@intrinsic
def _less(typing: Any, a: Any, b: Any) -> Any:
    """a - b, clipped to 16 bits."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, f"llvm.ssub.sat.v{a.lanes}i16", args[0].type, list(args))

    return a(a, b), lower


@inlined
def fits(sums: np.ndarray, first: int, units: int, largest_sum: int) -> bool:
    """Whether no sum of one block of these units is larger than allowed."""
    largest = zeros(np.int16, LANES)
    for at in range(first, first + units * TILE * LANES, LANES):
        x = convert(load(sums, at, LANES), np.int16)
        x = where(x < 0, x * -1, x)
        largest = where(x > largest, x, largest)
    return as_bits(largest > largest_sum) == 0


@inlined
def update_narrow(
    neurons: NeuronLanes,
    state: State,
    sums: np.ndarray,
    first: int,
    block: int,
    unit: int,
    restarts: int,
    trains: np.ndarray,
    address: int,
    subtracts: bool,
) -> None:
    """Advance neurons whose sums fit 16 bits, as `update` does, and store their spikes."""
    table, row = neurons.narrow_parameters, parameter_row(neurons, block, unit)
    threshold, bias = load(table, row + 2 * LANES, LANES), load(table, row + 3 * LANES, LANES)
    held, shift = (block * neurons.units + unit) * LANES, neurons.sum_shift - INPUT_SHIFT
    spikes = level = zeros(np.int16, LANES)
    rest, below = spikes - 1, settled(threshold - 1)
    odd = load(_RESTING, (restarts > 1) * LANES, LANES)
    half = rest if restarts & 1 else convert(load(state.held, held, LANES), np.int16)
    for bit in range(TILE):
        drive = (convert(load(sums, first + bit * LANES, LANES), np.int16) << shift) + bias
        if bit == TILE - 1:
            # After seven even levels, a positive v is 128 n + 1, and rounds down a level.
            drive -= where(level < 0, 0, (odd + 1) & 1)
        # Each step waits for the one before. A sign, found beside the level, comes sooner than a
        # comparison's mask.
        level = half + drive
        spiked = settled(settled(_less(_less(below, drive), half)) >> 15)
        spikes = settled(spikes | spiked & (1 << bit))
        odd = settled(odd | level if subtracts else odd | level | spiked)
        half = (level >> 1) - (spiked & threshold) if subtracts else level >> 1 | spiked
        half |= load(_RESTING, (restarts >> bit + 1 & 1) * LANES, LANES)
    store(trains, address, convert(spikes, trains))
    if state.held.size:
        store(state.held, held, convert(half, state.held))
