"""Direct and Winograd layers on the multiplier array.

Their sums are exact, and their Winograd tiles lie on one grid, so the layout's tiles and lanes
leave the values as they are.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neurosar.fpga import winograd_matrices
from neurosar.fpga.axes import ceil_div
from neurosar.fpga.datapath.integers import (
    Overflows,
    exact_product,
    exponent_for,
    float_product,
    largest,
    peak,
    round_floats,
    word_type,
)
from neurosar.fpga.datapath.requantiser import Limits, Requantiser
from neurosar.fpga.datapath.weights import Weights
from neurosar.fpga.design import Words
from neurosar.fpga.evaluate import WORKING_WORDS, by_tap, convolve
from neurosar.fpga.graph import ConvShape, Grid
from neurosar.support.jit import kernel

_TERM_BITS, _UPPER_GUARD = 41, 8
"""The terms of Winograd's output transform cancel, so they have some bits above an output's."""
_WHOLE_KERNEL = {2: 2, 4: 24}
"""G times this is whole."""


@dataclass(frozen=True, eq=False)
class DirectLayer:
    """A convolution that multiplies each weight by each input."""

    shape: ConvShape
    words: Words
    kernels: np.ndarray
    most: float
    """No input can take any sum, or any part of one, beyond this."""
    output: Requantiser

    @classmethod
    def of(
        cls, weights: Weights, shape: ConvShape, words: Words, given: Grid, limits: Limits
    ) -> "DirectLayer":
        rows, (low, high) = weights.weight.reshape(shape.outputs, -1), given.ends
        up, down = rows.clip(min=0).sum(axis=1, dtype=float), rows.clip(max=0).sum(1, dtype=float)
        most = max(peak(up * high + down * low), peak(up * low + down * high))
        output = Requantiser(weights.bias, weights.multiplier, weights.shift, limits)
        return cls(shape, words, by_tap(weights.weight, shape.groups).copy(), most, output)

    def run(self, x: np.ndarray) -> tuple[np.ndarray, Overflows]:
        """Computes the layer's outputs from integer maps [images, channels, h, w]."""
        overflows, words = Overflows(), self.words
        if self.most < min(2**53, largest(words.accumulator)):
            exact = np.float32 if self.most < 2**24 else np.float64  # in any order of adding
            sums = convolve(x.astype(exact), self.kernels, self.shape, float_product)
        else:
            multiply = partial(exact_product, x_bits=words.activation + 1, weight_bits=words.weight)
            sums = convolve(x, self.kernels, self.shape, multiply)
            sums = overflows.accumulated(sums, words.accumulator)
        return self.output.run(sums, overflows), overflows


@cache
def _transforms(tile: int) -> tuple[np.ndarray, ...]:
    """Returns the whole transforms of inputs, kernels and outputs, on both axes at once.

    The kernels' fractions move to the outputs, which come out `_WHOLE_KERNEL` squared too large.
    """
    whole = np.rint(np.array(winograd_matrices.KERNEL[tile]) * _WHOLE_KERNEL[tile]).astype(int)
    common = np.gcd.reduce(whole, axis=1)
    output = np.array(winograd_matrices.OUTPUT[tile]) * common
    matrices = np.array(winograd_matrices.INPUT[tile]), whole // common[:, None], output
    return tuple(np.kron(each, each).astype(np.float64) for each in matrices)


@dataclass(frozen=True, eq=False)
class WinogradLayer:
    """A convolution by Winograd's method. Each of a tile's 16 or 36 points has its own shifts."""

    direct: DirectLayer
    tile: int
    kernels: np.ndarray
    """The transformed kernels, as [point, groups, inputs, outputs]."""
    input_shifts: list[int]
    sum_shifts: np.ndarray
    """The right shifts of the sums, as [point, groups, outputs]."""
    dropped: np.ndarray
    """The output transform lacks so many of the lowest bits of each channel's sums."""
    is_exact: bool
    """Whether no word rounds or overflows, so that the direct layer gives the same outputs."""

    @classmethod
    def of(cls, direct: DirectLayer, tile: int, given: Grid) -> "WinogradLayer":
        words, (inputs, transform, _) = direct.words, _transforms(tile)
        input_bits, kernel_bits = words.winograd(tile)
        spreads = np.abs(inputs).sum(axis=1) * max(map(abs, given.ends))
        input_shifts = [max(exponent_for(each, input_bits), 0) for each in spreads]
        output, groups = direct.output, direct.shape.groups
        _, multiplier_bits = np.frexp(np.maximum(output.multiplier, 1))
        sum_bits = np.subtract(output.shift, multiplier_bits) + words.activation + _UPPER_GUARD + 1
        sum_bits = sum_bits.reshape(groups, -1)
        dropped = np.maximum(sum_bits - _TERM_BITS, 0)

        taps = np.moveaxis(direct.kernels.reshape(groups, 9, *direct.kernels.shape[3:]), 1, 0)
        kernels = np.empty((len(transform), *taps.shape[1:]), word_type(kernel_bits))
        taps = taps.astype(np.float32 if words.weight <= 18 else np.float64, order="C")
        sum_shifts, most = [], 0.0
        for made, factors, shift, spread in zip(
            kernels, transform, input_shifts, spreads, strict=True
        ):
            point = np.tensordot(factors.astype(taps.dtype), taps, 1)
            least = max(exponent_for(peak(point), kernel_bits), 0)
            kernel_shifts = np.maximum(sum_bits - words.accumulator - shift, least)
            # Halves go to even. They are common, and a bias would add up over input channels.
            made[...] = np.rint(np.ldexp(point, -kernel_shifts[:, None].astype(np.int32)))
            sum_shifts.append(dropped - shift - kernel_shifts)
            most = max(most, spread * np.abs(point).sum(axis=1).max())
        fits = most < largest(min(words.accumulator, _TERM_BITS))
        is_exact = bool(fits and not dropped.any() and not np.any(sum_shifts))
        return cls(direct, tile, kernels, input_shifts, np.array(sum_shifts), dropped, is_exact)

    def run(self, x: np.ndarray) -> tuple[np.ndarray, Overflows]:
        """Computes the layer's outputs from integer maps [images, channels, h, w]."""
        if self.is_exact:
            return self.direct.run(x)
        overflows = Overflows()
        return self.direct.output.run(self.sums(x, overflows), overflows), overflows

    def sums(self, x: np.ndarray, overflows: Overflows) -> np.ndarray:
        shape, tile = self.direct.shape, self.tile
        margins = [
            (axis.before, axis.after + -axis.outputs % tile) for axis in (shape.rows, shape.columns)
        ]
        padded = np.pad(np.moveaxis(x, 1, 3), ((0, 0), *margins, (0, 0)))
        tiles = sliding_window_view(padded, (tile + 2, tile + 2), (1, 2))[:, ::tile, ::tile]
        images, down, across = tiles.shape[:3]
        sums = np.empty((images, down, tile, across, tile, shape.outputs))
        strips = ceil_div(tiles.size, max(WORKING_WORDS, self.kernels.size // 2))
        step = ceil_div(down, strips)
        for first in range(0, down, step):
            made = self._tiles(tiles[:, first : first + step], overflows)
            sums[:, first : first + step] = made.transpose(2, 3, 0, 4, 1, 5)
        maps = sums.reshape(images, down * tile, across * tile, -1)
        return np.moveaxis(maps[:, : shape.rows.outputs, : shape.columns.outputs], 3, 1)

    def _tiles(self, tiles: np.ndarray, overflows: Overflows) -> np.ndarray:
        """Convolves tiles [image, down, across, channel, row, column].

        The result is [row, column, image, down, across, channel].
        """
        words, tile = self.direct.words, self.tile
        (of_inputs, _, of_outputs), (points, groups, inputs, _) = (
            _transforms(tile),
            self.kernels.shape,
        )
        input_bits, kernel_bits = words.winograd(tile)
        exact: Any = np.float32 if words.activation <= 16 else float  # The transform adds 7 bits.
        pixels = tiles.transpose(4, 5, 0, 1, 2, 3).astype(exact, order="C").reshape(points, -1)
        spread = of_inputs.astype(exact) @ pixels
        for point in np.flatnonzero(self.input_shifts):
            spread[point] = round_floats(spread[point].astype(float), self.input_shifts[point])
        spread = spread.reshape(points, -1, groups, inputs).swapaxes(1, 2)
        sums = exact_product(spread, self.kernels, input_bits, kernel_bits)
        terms = np.empty((points, sums.shape[2], groups, sums.shape[3]))
        wrapped, saturated = _narrow(sums, self.sum_shifts, words.accumulator, terms)
        overflows.note("accumulator", wrapped)
        overflows.note("output transform", saturated)
        made = (of_outputs @ terms.reshape(points, -1)).reshape(tile, tile, *tiles.shape[:3], -1)
        made /= _WHOLE_KERNEL[tile] ** 2
        np.rint(made, out=made)
        made *= 2.0 ** self.dropped.ravel()
        return made


@kernel
def _narrow(sums: np.ndarray, shifts: np.ndarray, bits: int, terms: np.ndarray) -> tuple[int, int]:
    """Wraps sums [point, group, tile, output] to `bits`, and then shifts and saturates them."""
    wrapped = saturated = 0
    high = (1 << _TERM_BITS - 1) - 1
    for point in range(len(sums)):
        for group in range(sums.shape[1]):
            for tile in range(sums.shape[2]):
                source, target = sums[point, group, tile], terms[point, tile, group]
                for c in range(len(source)):
                    total, shift = np.int64(source[c]), shifts[point, group, c]
                    held = total << 64 - bits >> 64 - bits
                    left, right = min(max(-shift, 0), _TERM_BITS), max(shift, 0)
                    shifted = held + (1 << right >> 1) >> right
                    term: Any = min(max(shifted, ~high >> left), high >> left)
                    target[c] = term << left
                    wrapped += held != total
                    saturated += term != shifted
    return wrapped, saturated
