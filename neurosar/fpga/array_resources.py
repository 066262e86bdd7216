"""The multipliers, logic and memories of the array. It has no RTL, so these are unchecked."""

import numpy as np

from neurosar.fpga.axes import ceil_div
from neurosar.fpga.design import MULTIPLIER_BITS, PAIRED_BITS, Array, Store, Words, factor_bits
from neurosar.fpga.fft_resources import CONTROL_BITS, SCALING, Memory, product_dsps
from neurosar.fpga.schedule.array_layout import WINOGRAD_ADDITIONS

VECTOR_ADDERS = 4
"""Each output lane has so many adders, to pool and add maps and to steer their operands."""


def paired_sums(multiplier_bits: tuple[int, int]) -> int:
    """Counts the pairs of products that one DSP chain can sum before the two run into each other.

    Two inputs lie side by side in the wide operand, a product apart (AMD's white paper WP486). It
    is 0 for a multiplier that is too narrow for that.
    """
    spare = max(multiplier_bits) - 3 * PAIRED_BITS
    return max(2**spare - 1, 1) if spare >= 0 else 0


def array_dsps(array: Array, words: Words, multiplier_bits: tuple[int, int]) -> int:
    """Counts the multipliers of the grid, of the requantisers and of the window lanes."""
    each = product_dsps(multiplier_bits, *factor_bits(words, array.winograd))
    if array.paired and not paired_sums(multiplier_bits):
        each = max(each, 2)
    narrow, wide = sorted(multiplier_bits)
    requantiser = ceil_div(MULTIPLIER_BITS, wide) * ceil_div(words.accumulator - 1, narrow - 1)
    of_a_channel = array.pixel_lanes * (array.in_lanes * each + requantiser) + array.window_lanes
    return ceil_div(array.out_lanes * of_a_channel, 1 + array.double_rate)


def array_memories(array: Array, words: Words) -> list[Memory]:
    inputs, outputs = array.in_lanes, array.out_lanes
    port, beats = array.weight_rows * outputs * words.weight, inputs // array.weight_rows
    input_bits, kernel_bits = factor_bits(words, array.winograd)
    tile_lanes = np.maximum(inputs, outputs) if array.winograd else outputs
    rows, pixel = array.pixel_lanes * (1 + array.paired), array.pixel_lanes * words.activation
    tiles, sums = (ceil_div(each, rows) for each in (array.input_depth, array.accumulator_depth))
    waiting = ceil_div(2 * array.tile_depth, array.pixel_lanes)
    memories = [
        # Lanes may read different taps, so each has its own address.
        Memory("inputs", inputs, rows * input_bits, 2 * tiles),
        Memory(
            "weights", 1, array.weight_rows * outputs * kernel_bits, 2 * array.weight_depth * beats
        ),
        # One half is read and written while the other is read, so each is a memory.
        Memory("sums", 2, rows * outputs * words.accumulator, sums),
        Memory("tiles", 1, tile_lanes * pixel, waiting),
        Memory("outputs and addends", 2, outputs * pixel, waiting),
    ]
    if array.winograd:
        points = (array.winograd + 2) ** 2
        memories += [
            Memory("kernels", 1, port, 2 * 9 * beats),
            Memory("input transposition", 1, inputs * words.spectrum, points),
            Memory("output transposition", 1, outputs * words.accumulator, points),
        ]
    return memories


def store_memories(store: Store, array: Array, words: Words) -> list[Memory]:
    """Lists the store's memories, each as wide as the widest of the array's ports on it."""
    of_maps = max(array.in_lanes, array.out_lanes) * array.pixel_lanes * words.activation
    ports = {"maps": of_maps, "weights": array.weight_rows * array.out_lanes * words.weight}
    return [Memory(name, 1, ports[name], ceil_div(8 * size, ports[name])) for name, size in store]


def array_logic_bits(array: Array, words: Words, multiplier_bits: tuple[int, int]) -> int:
    """Estimates the bits of the array's adders and multiplexers.

    Products are summed inside the DSP blocks, and the array has about half as many stages to
    control as the FFT engine.
    """
    inputs, outputs = array.in_lanes * array.pixel_lanes, array.out_lanes * array.pixel_lanes
    of_an_output = (SCALING + VECTOR_ADDERS) * words.accumulator
    # An input lane picks its tap, and passes it on or not.
    input_bits, _ = factor_bits(words, array.winograd)
    bits = CONTROL_BITS // 2 + outputs * of_an_output + inputs * 2 * input_bits
    if array.paired and (chain := paired_sums(multiplier_bits)):
        # Each short chain hands both of its sums to adders in the fabric.
        bits = bits + outputs * ceil_div(array.in_lanes, chain) * 2 * (2 * PAIRED_BITS + 4)
    if not array.winograd:
        return bits
    # A transform makes a point a cycle. Each adder has as much logic again to steer its operands.
    of_input, of_kernel, of_output = (
        2 * ceil_div(additions, (array.winograd + 2) ** 2)
        for additions in WINOGRAD_ADDITIONS[array.winograd]
    )
    transforms = inputs * of_input + array.weight_rows * outputs * of_kernel
    return bits + transforms * input_bits + outputs * of_output * words.accumulator
