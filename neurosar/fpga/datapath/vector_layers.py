"""Computes the layers without a kernel. Each is exact up to its multipliers and one rounding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from neurosar.fpga import graph
from neurosar.fpga.datapath.integers import Overflows, shift_right
from neurosar.fpga.datapath.requantiser import (
    MULTIPLIER_BITS,
    Limits,
    Requantiser,
    first_grid,
    multipliers,
)
from neurosar.fpga.design import Words
from neurosar.fpga.evaluate import operate, pool, resize

_GUARD_BITS = 16
"""With these, a runtime that computes a layer in floats nearly always gives the same words."""


@dataclass(frozen=True, eq=False)
class VectorLayer:
    cnn: graph.Cnn
    layer: graph.CnnLayer
    words: Words

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, Overflows]:
        overflows, (wide, ratio) = Overflows(), self._exact(inputs)
        output = Requantiser(0, *multipliers(ratio), Limits.of(self.layer))
        return output.run(wide, overflows), overflows

    def in_floats(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Computes the layer without its activation, on the values that the integers stand for."""
        grids = (self.cnn.grids[name] for name in self.layer.inputs)
        floats = [x.astype(np.float32) * grid.scale for x, grid in zip(inputs, grids, strict=True)]
        return operate(self.cnn, self.layer, floats)

    def _exact(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
        """Returns the result as whole numbers, and the output's steps that one of them is worth."""
        layer, x, grid = self.layer, inputs[0], first_grid(self.layer)
        scales = np.array([self.cnn.grids[name].scale for name in layer.inputs])
        ratios = scales / grid.scale
        match layer.operation:
            case graph.Pool(divisors=np.ndarray() as divisors) as windows:
                factors, step = _factors(ratios[0] / divisors)
                return pool(x.astype(np.int64), windows) * factors, step
            case graph.Affine(scale, shift):
                return _affine(x, scale * ratios[0], shift.astype(np.float64) / grid.scale)
            case graph.Add():
                factors, step = _factors(ratios)
                return x * factors[:1] + inputs[1] * factors[1:], step
            case graph.Multiply():
                return x.astype(np.int64) * inputs[1], ratios[0] * scales[1]
            case graph.Resize() as how:
                bits = max(self.words.weight, _GUARD_BITS)
                wide = resize(x.astype(np.int64), how, layer.shape, bits)
                return shift_right(wide, 2 * bits - _GUARD_BITS), ratios[0] / 2**_GUARD_BITS
            case graph.LayerNorm(scale, shift, epsilon):
                bits = min(self.words.activation + _GUARD_BITS, 22)
                normalised = _normalised(x.astype(np.int64), epsilon / scales[0] ** 2, bits)
                return _affine(normalised, scale / grid.scale / 2**bits, shift / grid.scale)
            case graph.Host():
                made = self.in_floats(inputs)  # Rounding can give a NaN. It counts as an overflow.
                return grid.steps(np.where(np.isnan(made), np.inf, made)), 1
        return operate(self.cnn, layer, inputs), ratios[0]


def _affine(x: np.ndarray, ratios: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, float]:
    factors, step = _factors(ratios, np.abs(shifts).max() / 2**36)
    shifts = np.rint(shifts / step).astype(np.int64)
    return x * factors[:, None, None] + shifts[:, None, None], step


def _normalised(x: np.ndarray, epsilon: float, bits: int) -> np.ndarray:
    """Divides each place's channels, less their mean, by their deviation. 2^bits stands for 1.

    The sums are whole numbers. The inverse root is a multiplier and a shift, as a table gives it.
    """
    channels = x.shape[1]
    centred = channels * x - x.sum(1, keepdims=True)
    squares = np.square(centred, dtype=np.float64).mean(1, keepdims=True)
    inverse_root, exponent = np.frexp(np.maximum(squares + epsilon * channels**2, 2.0**-40) ** -0.5)
    width = min(MULTIPLIER_BITS, 41 - channels.bit_length())  # so that the products fit 63 bits
    multiplier = np.rint(np.ldexp(inverse_root, width)).astype(np.int64)
    return shift_right(centred * multiplier, width - bits - exponent.astype(np.int64))


def _factors(ratios: ArrayLike, least_top: float = 0) -> tuple[np.ndarray, float]:
    """Returns multipliers with one shift for all, and what a multiplier of 1 stands for."""
    factors, shift = multipliers(ratios, max(np.abs(ratios).max(), least_top))
    return factors, 2.0 ** -int(shift)
