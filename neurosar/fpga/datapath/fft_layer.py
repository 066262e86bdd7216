"""One layer on the FFT engine, in the integers that the circuit computes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.fpga.axes import Axis, ceil_div
from neurosar.fpga.datapath import fft_kernels, transform
from neurosar.fpga.datapath.integers import (
    Overflows,
    aligned,
    constants,
    exact_product,
    exponent_for,
    largest,
    peak,
    shift_right,
)
from neurosar.fpga.datapath.phases import merge_output, split_input, split_kernel
from neurosar.fpga.datapath.requantiser import WIDEST_WORD, Limits, Requantiser, first_grid
from neurosar.fpga.design import Words
from neurosar.fpga.evaluate import WORKING_WORDS, by_tap, convolve
from neurosar.fpga.graph import Cnn, CnnLayer, Conv, ConvShape
from neurosar.fpga.schedule.fft_layout import FftLayout


def block_shift(words: Words) -> int:
    """Inputs less their zero point are shifted left by this, to fill half a transform's word."""
    return words.spectrum - words.activation - 2


@dataclass(frozen=True, eq=False)
class FftLayer:
    """A convolution by FFT, which the Verilog of `neurosar.rtl` must equal bit for bit.

    Each channel's multiplier is folded into its kernels, so that one shift requantises them all.
    """

    layout: FftLayout
    words: Words
    kernels: np.ndarray
    """Stored spectra, or else flipped kernels, in the shapes of `fft_kernels.py`."""
    kernel_shift: int
    sum_shift: int
    bias: np.ndarray
    """The biases have the same exponent as the result of `sums`."""
    output_shift: int
    """It goes left if it is negative."""
    limits: Limits
    zeros: tuple[int, int]
    """The zero points of the inputs and the outputs. The maps of `run` are words less these."""
    conv: Conv
    """The convolution that it stands for, from steps of the inputs to steps of the outputs."""
    reach: float
    """The largest sum, in steps of the outputs, that the shifts were chosen to hold."""

    @classmethod
    def in_network(
        cls,
        cnn: Cnn,
        layer: CnnLayer,
        layout: FftLayout,
        words: Words,
        samples: np.ndarray,
        sums: float,
        room: float,
    ) -> "FftLayer":
        """Does what `of` does, for a layer of a quantised network."""
        conv, given, made = layer.operation, cnn.grids[layer.inputs[0]], first_grid(layer)
        assert isinstance(conv, Conv)
        weight, bias = conv.weight * (given.scale / made.scale), conv.bias / made.scale
        conv = replace(conv, weight=weight, bias=bias, weight_scale=None)
        limits, zeros = Limits.of(layer), (given.zero, made.zero)
        return cls.of(conv, layout, words, samples, sums, room, limits, zeros)

    @classmethod
    def of(
        cls,
        conv: Conv,
        layout: FftLayout,
        words: Words,
        samples: np.ndarray,
        sums: float,
        room: float,
        limits: Limits,
        zeros: tuple[int, int],
    ) -> "FftLayer":
        """Chooses the shifts, for a convolution from steps of the inputs to steps of the outputs.

        They hold `room` times the sums of inputs like `samples`, of which `sums` is the largest.
        """
        if block_shift(words) < 0:
            raise UnsupportedError("For an FFT, spectrum must be 2 bits wider than activation.")
        taps, bits = split_kernel(conv.weight, layout.shape), words.transformed
        limit = reach = max(sums, _tile_peak(samples, taps, layout)) * room
        if layout.tiles_per_image > 1:
            # Overlap-add holds a pixel's sum less one tile's share, which may be twice either.
            limit *= 2
        flipped = np.ascontiguousarray(taps[:, ::-1, ::-1].swapaxes(0, 1))
        spectrum_peak = fft_kernels.spectrum_peak(flipped, layout.period)
        of_blocks = -block_shift(words)
        of_kernels = max(
            exponent_for(spectrum_peak, bits),
            exponent_for(limit, words.accumulator) - of_blocks,
        )
        if layout.plan.spectra == "stored":
            kernel_shift = 0
            kernels = fft_kernels.stored_spectra(flipped, layout.period, of_kernels, bits)
        else:
            of_taps = exponent_for(peak(flipped), bits)
            kernels = constants(flipped, of_taps, bits)
            stages = 2 * (layout.size.bit_length() - 1)
            transformed = of_taps - (words.spectrum - bits - 1) + stages
            kernel_shift = max(of_kernels - transformed, 0)
            of_kernels = transformed + kernel_shift
        of_sums = of_blocks + of_kernels
        of_totals = max(exponent_for(max(limit, peak(conv.bias)), words.spectrum), of_sums)
        bias = aligned(conv.bias, words.spectrum, of_totals)
        shifts = of_totals - of_sums, bias, max(-of_totals, -WIDEST_WORD)
        return cls(layout, words, kernels, kernel_shift, *shifts, limits, zeros, conv, reach)

    @classmethod
    def for_samples(
        cls,
        conv: Conv,
        layout: FftLayout,
        words: Words,
        samples: np.ndarray,
        relu: bool = False,
        zeros: tuple[int, int] = (0, 0),
    ) -> "FftLayer":
        """Makes a layer on its own, with an output step of 2^n that suits these integer inputs."""
        samples, high = samples.astype(np.float64), largest(words.activation)
        sums = convolve(samples, by_tap(conv.weight, conv.groups), layout.shape)
        step = 2.0 ** exponent_for(peak(sums + conv.bias[:, None, None]), words.activation)
        conv = replace(conv, weight=conv.weight / step, bias=conv.bias / step)
        limits = Limits(0 if relu else ~high - zeros[1], high - zeros[1], not relu)
        return cls.of(conv, layout, words, samples, peak(sums) / step, 1, limits, zeros)

    def run(self, x: np.ndarray) -> tuple[np.ndarray, Overflows]:
        """Computes the layer's outputs from integer maps [images, channels, h, w]."""
        overflows, shift = Overflows(), self.output_shift
        output = Requantiser(
            self.bias, 2 << max(-shift, 0), min(max(shift, 0), 39) + 1, self.limits
        )
        return output.run(self.sums(x, overflows), overflows), overflows

    @cached_property
    def spectra(self) -> tuple[np.ndarray, Overflows]:
        """The kernels as the multipliers read them, and the saturations in making them once."""
        overflows = Overflows()
        if self.layout.plan.spectra == "stored":
            return self.kernels, overflows
        settings = self.layout, self.words, self.kernel_shift
        return fft_kernels.on_chip_spectra(self.kernels, *settings, overflows), overflows

    def sums(self, x: np.ndarray, overflows: Overflows) -> np.ndarray:
        """Convolves the images, of which each `layout.batch` may share blocks."""
        layout, words, shape = self.layout, self.words, self.layout.shape
        phases = split_input(x, shape)
        tiles, places = _tiles(phases, layout), _places(layout, len(phases))
        totals = np.zeros((len(phases), layout.rows.span, layout.columns.span, shape.outputs), "i4")
        block_words = layout.size**2 * max(phases.shape[3], shape.outputs)
        step = max(max(WORKING_WORDS, self.spectra[0].size // 16) // block_words, 1)
        for first in range(0, len(places), step):
            some = places[first : first + step]
            blocks = self._inverse(self._multiply(self._forward(tiles, some), overflows), overflows)
            high = float(largest(words.spectrum))
            saturated = transform.overlap_add(blocks, layout.plan.p, some, totals, high)
            overflows.note("overlap-add", saturated)
        return merge_output(totals[:, shape.rows.phase_window, shape.columns.phase_window], shape)

    def _forward(self, tiles: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Transforms some blocks into [(real, imaginary), u, v, block, channel].

        Only the columns that have kept bins are finished.
        """
        layout, words, p, period = self.layout, self.words, self.layout.plan.p, self.layout.period
        image, row, column = places.transpose(2, 1, 0)
        picked = tiles[image, row // layout.rows.side, column // layout.columns.side]
        picked[image < 0] = 0
        picked <<= block_shift(words)
        _, blocks, high, wide, channels = picked.shape
        data = np.zeros((2, period, p, period, p, blocks, channels))
        by_place = picked.reshape(p, p, *picked.shape[1:])
        data[0, :high, :, :wide] = by_place.transpose(3, 0, 4, 1, 2, 5)
        data = data.reshape(2, layout.size, layout.size, blocks, channels)
        transform.along("rows", data, np.arange(high * p), words)
        transform.along("columns", data, np.unique(self._bins[1]), words)
        return data

    @cached_property
    def _bins(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the columns of a block's kept bins, as [kernel's bin, p x p]."""
        period, p = self.layout.period, self.layout.plan.p
        (u, v), (down, across) = transform.kept(period), np.indices((p, p)).reshape(2, -1) * period
        return u[:, None] + down, v[:, None] + across

    def _multiply(self, data: np.ndarray, overflows: Overflows) -> np.ndarray:
        """Multiplies by the kernels, sums over the inputs, and narrows the sums for the inverse.

        The result is [kernel's bin, (real, imaginary), p x p, block, channel].
        """
        words, (u, v), spectra = self.words, self._bins, self.spectra[0]
        bins, groups, _, inputs, outputs = spectra.shape
        real, imaginary = (
            part[u, v].reshape(bins, -1, groups, inputs).swapaxes(1, 2) for part in data
        )
        # As one real product: the rows (re, -im) and (im, re) meet the kernels' (re, im).
        rows = np.empty((bins, groups, 2, real.shape[2], 2, inputs))
        rows[:, :, 0, :, 0] = rows[:, :, 1, :, 1] = real
        rows[:, :, 1, :, 0] = imaginary
        np.negative(imaginary, out=rows[:, :, 0, :, 1])
        rows = rows.reshape(bins, groups, -1, 2 * inputs)
        kernels = spectra.reshape(bins, groups, 2 * inputs, outputs)
        sums = exact_product(rows, kernels, words.spectrum, words.transformed).astype(np.int64)
        sums = shift_right(overflows.accumulated(sums, words.accumulator), self.sum_shift)
        sums = overflows.saturate(sums, words.spectrum, "spectrum")
        return sums.swapaxes(1, 2).reshape(bins, 2, u.shape[1], -1, groups * outputs)

    def _inverse(self, sums: np.ndarray, overflows: Overflows) -> np.ndarray:
        """Transforms back, and returns the real parts as [row, column, block, channel]."""
        size, words, (u, v) = self.layout.size, self.words, self._bins
        data = np.empty((2, size, size, *sums.shape[3:]))
        data[0, u, v], data[1, u, v] = sums[:, 0], sums[:, 1]
        mirrored = ~transform.is_kept(-u[:, 0], -v[:, 0], self.layout.period)
        u, v = -u[mirrored] % size, -v[mirrored] % size
        data[0, u, v] = sums[mirrored, 0]
        data[1, u, v] = overflows.saturate(-sums[mirrored, 1], words.spectrum, "spectrum")
        for kind in "columns", "rows":
            saturated = transform.along(kind, data, np.arange(size), words, inverse=True)
            overflows.note("inverse FFT", saturated)
        return data[0]


def _tiles(phases: np.ndarray, layout: FftLayout) -> np.ndarray:
    """Cuts maps into [image, tile row, tile column, row, column, channel].

    A lone tile is only as large as its map.
    """
    sizes, margins = [], []
    for axis, length in zip((layout.rows, layout.columns), phases.shape[1:3], strict=True):
        side = min(axis.side, length)
        sizes += [axis.tiles, side]
        margins.append((0, axis.tiles * side - length))
    padded = np.pad(phases, ((0, 0), *margins, (0, 0)))
    padded = padded if padded.dtype.kind == "f" else padded.astype(np.int32, copy=False)
    return padded.reshape(len(phases), *sizes, -1).swapaxes(2, 3)


def _places(layout: FftLayout, images: int) -> np.ndarray:
    """Says where each block's tiles lie, as [block, tile, (image, first row, first column)].

    Each batch starts a block of its own, and an empty tile has the image -1.
    """
    per_block, batches = layout.plan.p**2, ceil_div(images, layout.images)
    batch, tile = np.indices((batches, layout.nest.blocks * per_block))
    image, place = np.divmod(tile, layout.tiles_per_image)
    image += batch * layout.images
    image[(tile >= layout.tiles) | (image >= images)] = -1
    row, column = np.divmod(place, layout.columns.tiles)
    places = np.stack([image, row * layout.rows.side, column * layout.columns.side], axis=2)
    places = places.reshape(-1, per_block, 3)
    return places[places[:, 0, 0] >= 0]


def _tile_peak(samples: np.ndarray, taps: np.ndarray, layout: FftLayout) -> float:
    """Returns the peak of any tile's full convolution, which bounds the inverse transform."""
    tiles = _tiles(split_input(samples, layout.shape), layout)
    tiles = np.moveaxis(tiles.reshape(-1, *tiles.shape[3:]), 3, 1)
    rows, columns = (
        Axis(side, kernel, 1, 1, kernel - 1, kernel - 1)
        for side, kernel in zip(tiles.shape[2:], taps.shape[1:3], strict=True)
    )
    shape = ConvShape(tiles.shape[1], layout.shape.outputs, layout.shape.groups, rows, columns)
    return peak(convolve(tiles, taps.astype(tiles.dtype, copy=False), shape))
