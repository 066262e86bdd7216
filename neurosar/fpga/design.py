"""What is built on the FPGA, and how each layer uses it.

Buffers have two halves, so that one is filled while the other is read. A buffer's depth is the
number of entries that one half holds for each lane.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from neurosar.errors import DoesNotFitError
from neurosar.fpga.axes import ceil_div
from neurosar.targets.figures import Section, Time
from neurosar.targets.rates import Bandwidth, Clock

Lanes = Annotated[int, Field(ge=1, le=1024)]
Depth = Annotated[int, Field(ge=1, le=1 << 26)]
Bytes = Annotated[int, Field(ge=0, le=1 << 40)]
Spectra = Literal["stored", "on-chip"]
Bits = Annotated[int, Field(ge=4, le=20)]
Widths = Annotated[
    tuple[tuple[str, Bits], ...],
    BeforeValidator(lambda given: tuple(given.items()) if isinstance(given, dict) else given),
    PlainSerializer(dict),
]
"""A dict from layers to bits, which is held as pairs so that a design can be hashed."""

PLANNED_DEPTHS = "accumulator_depth", "input_depth", "overlap_depth"
"""These depths decide which plans a unit can run, but change the counts of none."""

PAIRED_BITS = 8
"""Two products of factors up to this wide can share a multiplier."""
MULTIPLIER_BITS = 24
"""An output channel's sums are brought to their scale by a factor of this width and a shift."""
CHANNEL_BITS = 32 + MULTIPLIER_BITS + 6
"""An output channel of the array has a bias, that factor and that shift."""


class Words(Section):
    """The widths of a design's fixed-point words, in bits with the sign.

    Attributes:
        activation: The width of the maps in DRAM, from 4 to 20.
        weight: The width of kernels, from 4 to 20.
        kernel: The width of the FFT engine's kernels, and the most for Winograd's transformed ones,
            from `weight` to 20. By default it is `weight`.
        spectrum: The width of a real or an imaginary part inside a transform. It must exceed
            `activation` and `kernel`, and is at most 30.
        twiddle: The width of the FFT's constant factors, from 4 to 24.
        accumulator: The width of sums over input channels, from `spectrum` to 60.

    Example:
        ```python
        from neurosar.fpga.design import Words

        print(Words.of(8), Words(activation=12, weight=8))
        ```
    """

    activation: Bits = 16
    weight: Bits = 16
    kernel: Bits | None = None
    spectrum: Annotated[int, Field(ge=6, le=30)] = 24
    twiddle: Annotated[int, Field(ge=4, le=24)] = 16
    accumulator: Annotated[int, Field(ge=8, le=60)] = 48

    @classmethod
    def of(cls, bits: int) -> "Words":
        """Returns the usual widths for activations and weights of `bits`.

        Transforms of narrow words get enough guard bits to lose nothing, as far as one hardware
        multiplier of 24 x 16 bits holds them.
        """
        kernel = max(bits, min(bits + 6, 16))
        return cls(
            activation=bits,
            weight=bits,
            kernel=kernel if kernel > bits else None,
            spectrum=max(bits + 8, min(bits + 12, 24)),
            twiddle=kernel,
            accumulator=max(2 * bits + 16, min(2 * bits + 20, 48)),
        )

    @property
    def transformed(self) -> int:
        """The width of transformed kernels."""
        return self.kernel or self.weight

    def winograd(self, tile: int) -> tuple[int, int]:
        """Returns the widths of the inputs and the kernels that F(tile, 3) multiplies."""
        inputs, kernels = {2: (3, 4), 4: (8, 6)}[tile]  # what the transforms add
        inputs = min(self.activation + inputs, self.spectrum)
        return inputs, min(self.weight + kernels, self.transformed)

    @model_validator(mode="after")
    def _widens(self) -> "Words":
        if self.transformed < self.weight:
            raise ValueError("kernel must be at least weight")
        if not max(self.activation, self.transformed) < self.spectrum <= self.accumulator:
            raise ValueError(
                "spectrum must exceed activation and weight and kernel, and fit the accumulator"
            )
        return self


class Unit(Section):
    """A grid of multipliers with its buffers, where each input lane meets each output lane.

    Attributes:
        in_lanes: The number of input channels that are worked on at once.
        out_lanes: The number of output channels that are worked on at once.
        weight_rows: The number of input lanes whose weights are loaded in one cycle. It must divide
            `in_lanes`.
        input_depth: The depth of the buffer that the multipliers read, in pixels or complex bins.
        accumulator_depth: The depth of the buffer of sums.
    """

    in_lanes: Lanes
    out_lanes: Lanes
    weight_rows: Lanes = 1
    input_depth: Depth = 512
    accumulator_depth: Depth = 512

    @model_validator(mode="after")
    def _has_whole_beats(self) -> "Unit":
        if self.in_lanes % self.weight_rows:
            raise ValueError("weight_rows must divide in_lanes")
        return self


class FftEngine(Unit):
    """The unit that runs the FFT methods.

    It has an FFT for each input lane, complex multipliers, and an inverse FFT for each output lane.
    Its lanes and its other depths are those of any `Unit`.

    Attributes:
        size: The side of the largest transform, a power of two from 4 to 512. Smaller transforms
            bypass the first stages.
        overlap_depth: The number of pixels that can wait for a neighbouring tile. This buffer has
            no second half.

    Example:
        ```python
        from neurosar.fpga.design import FftEngine

        engine = FftEngine(size=16, in_lanes=3, out_lanes=2)
        ```
    """

    size: Literal[4, 8, 16, 32, 64, 128, 256, 512]
    overlap_depth: Depth = 1024


class Array(Unit):
    """The unit of real multipliers, which runs direct and Winograd convolutions.

    Its output lanes also run pooling and every other layer without a kernel. Its lanes and its
    other depths are those of any `Unit`.

    Attributes:
        winograd: The largest m for which it has the transforms of Winograd's F(m, 3): 2, 4, or 0
            for none.
        weight_depth: The depth of each multiplier's buffer of weights.
        tile_depth: The depth of the buffers for pixels on their way in and out.
        pixel_lanes: The number of a tile's rows that are worked on at once, each by its own grid of
            multipliers, with the same weights. It must be 1 with `winograd`.
        paired: Whether each multiplier takes two rows at once in direct layers of up to 8 bits.
        double_rate: Whether the DSP blocks run at twice the clock, so that half as many serve.
        window_lanes: If not 0, pools and depthwise layers run beside the multipliers, on so many
            pixels of `out_lanes` channels at once, with one tap in a cycle.

    Example:
        ```python
        from neurosar.fpga.design import Array

        array = Array(in_lanes=16, out_lanes=8, winograd=2)
        ```
    """

    winograd: Literal[0, 2, 4] = 0
    weight_depth: Depth = 64
    tile_depth: Depth = 512
    pixel_lanes: Lanes = 1
    paired: bool = False
    double_rate: bool = False
    window_lanes: Annotated[int, Field(ge=0, le=1024)] = 0

    @model_validator(mode="after")
    def _transforms_one_pixel(self) -> "Array":
        if self.winograd and self.pixel_lanes > 1:
            raise ValueError("an array with winograd must have one pixel lane")
        return self

    def rows_at_once(self, words: Words) -> int:
        """Returns how many rows of a direct layer with these `words` it multiplies at once."""
        return self.pixel_lanes * (1 + (self.paired and can_pair(words)))


def factor_bits(words: Words, winograd: int) -> tuple[int, int]:
    """Returns the widths of the inputs and the weights that the array multiplies."""
    return words.winograd(winograd) if winograd else (words.activation, words.weight)


def can_pair(words: Words) -> bool:
    return max(words.activation, words.weight) <= PAIRED_BITS


class Store(Section):
    """The on-chip memory that keeps data from one layer, or one image, to the next.

    Attributes:
        maps: The bytes for maps between layers.
        weights: The bytes for weights, which are loaded once, before the first image.

    Example:
        ```python
        from neurosar.fpga.design import Store

        store = Store(maps=512 * 1024)
        ```
    """

    maps: Bytes = 0
    weights: Bytes = 0


class Design(Section):
    """The accelerator that is built on an FPGA. All layers take turns on it.

    `emulate` searches for a design, unless it is given one as `design`.

    Attributes:
        array: The multiplier array, which every design has.
        fft: The FFT engine, or None for a design that runs no FFT method.
        words: The widths of the fixed-point words.
        store: The memory for whole maps and weights. Without it, all lie in DRAM.
        clock: The clock at which the design runs, if it is not the hardware file's. Like the next
            two, it is a figure with a value, a unit and a source, as in that file.
        bandwidth: What its ports to the DRAM can move, if they may be the limit.
        host_call: The host's time for a call of its runtime, if it is not the hardware file's.
        widths: The layers whose bits are not those of `words`, given as a dict by their names.

    Example:
        ```python
        from neurosar.fpga.design import Array, Design, FftEngine, Words

        engine = FftEngine(size=16, in_lanes=3, out_lanes=2)
        design = Design(array=Array(in_lanes=4, out_lanes=4), fft=engine, words=Words.of(12))
        ```
    """

    array: Array
    fft: FftEngine | None = None
    words: Words = Words()
    store: Store = Store()
    clock: Clock | None = None
    bandwidth: Bandwidth | None = None
    host_call: Time | None = None
    widths: Widths = ()

    def at(self, bits: int | None) -> "Design":
        """Returns the design as a layer of another width uses it, which is on the array alone.

        A narrower layer keeps all lanes, and moves fewer bits. A wider one joins neighbouring input
        lanes and output lanes, so that four 8-bit multipliers make one product of 16 bits.

        Args:
            bits: The layer's width, or None for the design's own.

        Raises:
            DoesNotFitError: The array has too few lanes to join.
        """
        if bits in (None, self.words.activation):
            return self
        joined, array = ceil_div(bits, min(self.words.activation, self.words.weight)), self.array
        if (fewest := min(array.in_lanes, array.out_lanes)) < joined:
            raise DoesNotFitError(f"{bits} bits take {joined} lanes, and the array has {fewest}")
        lanes = {"in_lanes": array.in_lanes // joined, "out_lanes": array.out_lanes // joined}
        lanes["weight_rows"] = math.gcd(array.weight_rows, lanes["in_lanes"])
        used = {"array": array.model_copy(update=lanes), "fft": None, "words": Words.of(bits)}
        return self.model_copy(update=used)


@dataclass(frozen=True)
class Plan:
    """How one convolution runs on a design.

    A layer's maps are cut into blocks. A block is the input of one transform on the FFT engine, or
    one tile on the array.

    Attributes:
        method: One of `neurosar.fpga.METHODS`.
        fft_size: The side of a transform, or None for a method that runs on the array.
        p: The composite methods interleave p x p tiles in one transform. It is 1 for the others.
        tile: The side of a tile of outputs on the array, or None for an FFT method.
        blocks: The number of blocks, of one image or of several, that share a fetch of weights.
        output_groups: The number of groups of `out_lanes` output channels that share a fetch and a
            transform of inputs.
        spectra: "stored" fetches kernels that are transformed already. "on-chip" fetches plain
            kernels and transforms them after each fetch.
        bits: The width of the layer's weights and multipliers, or None for the design's. A map is
            as wide as the narrowest layer that writes or reads it.

    Example:
        ```python
        from neurosar.fpga.design import Plan

        plan = Plan("split-composite", fft_size=16, p=2)
        ```
    """

    method: str = "direct"
    fft_size: int | None = None
    p: int = 1
    tile: int | None = None
    blocks: int = 1
    output_groups: int = 1
    spectra: Spectra = "stored"
    bits: Bits | None = None

    @property
    def uses_fft(self) -> bool:
        """Whether the layer runs on the FFT engine, and not on the array."""
        return self.fft_size is not None


@dataclass(frozen=True)
class Dram:
    """The timing of the off-chip memory, which serves one transfer at a time.

    Attributes:
        bits_per_cycle: The bandwidth, in bits for each cycle of the accelerator's clock.
        burst_beats: The most beats in one burst. A beat is what a port takes in one cycle.
        burst_gap: The idle cycles before each burst.

    Example:
        ```python
        from neurosar.fpga.design import Dram

        dram = Dram(bits_per_cycle=64)
        ```
    """

    bits_per_cycle: int
    burst_beats: int = 256
    burst_gap: int = 8

    def cycles(self, beats: np.ndarray, beat_bits: int) -> np.ndarray:
        """Returns the cycles of transfers of so many beats, each of `beat_bits`."""
        flowing = np.maximum(beats, ceil_div(beats * beat_bits, self.bits_per_cycle))
        return flowing + self.burst_gap * ceil_div(beats, self.burst_beats)

    def cycles_of_bits(self, bits: np.ndarray, port_bits: int) -> np.ndarray:
        """Returns the cycles of transfers whose bits are packed densely into the DRAM's beats.

        A narrower port has a queue, which hides all gaps but the first.
        """
        packed = self.cycles(ceil_div(bits, self.bits_per_cycle), self.bits_per_cycle)
        return np.maximum(packed, ceil_div(bits, port_bits) + self.burst_gap * (bits > 0))

    def cycles_in_stream(self, bits: np.ndarray) -> np.ndarray:
        """Returns the DRAM's cycles for transfers that lie end to end, and so share bursts."""
        beats = ceil_div(bits, self.bits_per_cycle)
        return beats + ceil_div(beats * self.burst_gap, self.burst_beats)


ON_CHIP = Dram(1 << 24, burst_gap=0)
"""The timing of the store, which keeps up with any port."""
