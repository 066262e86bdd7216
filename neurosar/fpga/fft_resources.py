"""The multipliers, logic and memories of the FFT engine, as `neurosar.rtl` builds it."""

from dataclasses import dataclass
from functools import partial

from neurosar.fpga.axes import ceil_div
from neurosar.fpga.design import FftEngine, Words
from neurosar.fpga.schedule.fft_layout import SMALLEST_PERIOD

ADDRESS_BITS = 32
DISTRIBUTED_DEPTH = 64
"""One LUT holds so many entries. Deeper memories are block RAM."""
CONTROL_BITS = 3600
"""The engine's loop counters and address generators take so many bits of logic."""
SCALING = 6
"""To add up, shift, round and saturate a word takes so many bits of logic for each of its own."""


@dataclass(frozen=True)
class Memory:
    """A set of `count` equal memories, each with one write port and one read port."""

    name: str
    count: int
    width: int
    depth: int

    @property
    def block(self) -> bool:
        """Whether it is block RAM, and not distributed RAM."""
        return self.depth > DISTRIBUTED_DEPTH


def twiddled_stages(size: int) -> list[int]:
    """Lists the sizes of those stages of a transform that need multipliers."""
    return [1 << bits for bits in range(3, size.bit_length())]


def product_dsps(multiplier_bits: tuple[int, int], *factors: int) -> int:
    """Counts the hardware multipliers that a product of factors of these widths takes.

    A factor that is too wide for a port is cut into unsigned slices, each one bit narrower than the
    short port.
    """
    short, long = (
        1 + max(ceil_div(bits - port, min(multiplier_bits) - 1), 0)
        for bits, port in zip(sorted(factors), sorted(multiplier_bits), strict=True)
    )
    return long * short


def fft_dsps(engine: FftEngine, words: Words, multiplier_bits: tuple[int, int]) -> int:
    """Counts the engine's hardware multipliers.

    A complex product takes three real ones, each with a sum of two parts as one factor.
    """
    dsps = partial(product_dsps, multiplier_bits)
    spectrum = words.spectrum
    product = dsps(spectrum, words.transformed + 1) + 2 * dsps(spectrum + 1, words.transformed)
    # The sum of a twiddle's parts is below 2, so it needs no further bit.
    twiddle = dsps(spectrum + 1, words.twiddle) + 2 * dsps(spectrum, words.twiddle)
    passes = 2 * (engine.in_lanes + engine.out_lanes)
    twiddles = passes * len(twiddled_stages(engine.size))
    return engine.in_lanes * engine.out_lanes * product + twiddles * twiddle


def fft_logic_bits(engine: FftEngine, words: Words) -> int:
    """Estimates the bits of the engine's adders and multiplexers.

    `CONTROL_BITS` and `SCALING` are fitted to the LUTs that Yosys uses.
    """
    spectrum, weight = words.spectrum, words.transformed
    # A butterfly has four adders, and as much logic again to steer its operands.
    butterflies = (engine.size.bit_length() - 1) * 8 * spectrum
    # A twiddle adds its input's parts and its products, and then rounds, saturates and bypasses.
    twiddles = len(twiddled_stages(engine.size)) * (5 * spectrum + 2 * (spectrum + words.twiddle))
    # A pair adds three products into trees, and steers and adds the parts of its weight.
    pair = 3 * (spectrum + weight) + 5 * weight
    return (
        CONTROL_BITS
        + 2 * (engine.in_lanes + engine.out_lanes) * (butterflies + twiddles)
        + 2 * SCALING * (engine.in_lanes * spectrum + engine.out_lanes * words.accumulator)
        + engine.in_lanes * engine.out_lanes * pair
    )


def fft_memories(engine: FftEngine, words: Words) -> list[Memory]:
    """Lists the buffers. Lanes share addresses, so most are one wide memory for both halves."""
    inputs, outputs, rows = engine.in_lanes, engine.out_lanes, engine.weight_rows
    samples, complex_ = engine.size**2, 2 * words.spectrum
    return [
        Memory("tiles", 1, inputs * max(words.activation, words.transformed), 2 * samples),
        Memory("tile edges", 1, 2, 2 * samples // SMALLEST_PERIOD**2),
        Memory("rows", 1, inputs * complex_, 2 * samples),
        Memory("spectra", 1, inputs * complex_, 2 * engine.input_depth),
        # Two real bins share an entry, so a kernel has samples / 2 of them.
        Memory("weights", inputs // rows * outputs, rows * 2 * words.transformed, samples),
        # One half is read and written while the other is read, so each is a memory.
        Memory("sums", 2, outputs * 2 * words.accumulator, engine.accumulator_depth),
        Memory("columns", 1, outputs * complex_, 2 * samples),
        Memory("blocks", 1, outputs * words.spectrum, 2 * samples),
        Memory("overlap", 1, outputs * words.spectrum, engine.overlap_depth),
        Memory("outputs", 1, outputs * words.activation + ADDRESS_BITS, 2 * samples),
        *(
            Memory(f"{direction} delay {size // 2}", 2, lanes * complex_, size // 2)
            for direction, lanes in (("forward", inputs), ("inverse", outputs))
            for size in twiddled_stages(engine.size)
        ),
    ]
