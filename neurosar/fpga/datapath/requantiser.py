"""Turns a layer's wide sums into words, with an integer multiplier and a shift for each channel.

The datapath holds each map as its words less their zero point, so that 0 stands for 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurosar.fpga import graph
from neurosar.fpga.activations import FUNCTIONS
from neurosar.fpga.datapath.integers import Overflows
from neurosar.fpga.graph import CnnLayer, Grid
from neurosar.support.jit import kernel

MULTIPLIER_BITS = 24
"""A multiplier holds any float32 exactly, which is what ONNX gives scales in."""
WIDEST_WORD, _LONGEST_SHIFT = 21, 40
"""A product of 62 bits, after the longest shift, still saturates the widest word."""


def is_free(layer: CnnLayer) -> bool:
    """Says whether a layer only changes addresses, and so takes no cycle and no arithmetic."""
    return isinstance(layer.operation, graph.Concat | graph.Reshape)


def has_table(layer: CnnLayer) -> bool:
    """Says whether a layer's activation is looked up. ReLU and clamps only limit its words."""
    return layer.activation is not None and layer.activation.function not in ("relu", "clamp")


def gains_of(layer: CnnLayer) -> tuple[float, ...]:
    return layer.activation.gains if layer.activation else ()


def activated(layer: CnnLayer, values: ArrayLike) -> np.ndarray:
    """Applies a layer's activation in float64, without its gains."""
    values = np.asarray(values, np.float64)
    if layer.activation is None:
        return values
    with np.errstate(over="ignore"):
        return FUNCTIONS[layer.activation.function](values, *layer.activation.parameters)


def first_grid(layer: CnnLayer) -> Grid:
    """Returns the grid to which a layer rounds its sums: its table's, or else its output's."""
    grid = layer.inner_grid if has_table(layer) else layer.grid
    assert grid
    return grid


class Limits(NamedTuple):
    """The least and the most that a layer gives, and whether passing each is an overflow."""

    low: int
    high: int
    counts_low: bool = True
    counts_high: bool = True

    @classmethod
    def of(cls, layer: CnnLayer) -> "Limits":
        """Finds them. Saturating where the activation is nearly flat is no overflow.

        Ranges cut such tails on purpose. All beyond the limit must then lie within 1/64 of the
        output's range at 8 bits, and within 1/1024 at 16.
        """
        assert layer.grid
        grid = first_grid(layer)
        ends, far = np.array(grid.ends), np.array([-1, 1]) * grid.scale * 2.0**28
        if has_table(layer):  # A leaky tail never gets flat, and calibration allows for twice.
            far = np.maximum(2 * np.abs(ends), np.ptp(ends) / 2) * np.sign(far) * grid.scale
        beyond = activated(layer, far)
        if not has_table(layer):
            ends = grid.steps(beyond).clip(*ends)
        lost = np.abs(activated(layer, ends * grid.scale) - beyond)
        harmless = layer.grid.scale * 2 ** (layer.grid.bits / 2 - 2)
        lost = lost * max(gains_of(layer), default=1) > harmless
        return cls(*ends.tolist(), *lost.tolist())


def multipliers(ratios: ArrayLike, top: ArrayLike | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Writes ratios as multiplier / 2^shift. The shifts suit `top`, or else each ratio itself."""
    ratios = np.asarray(ratios, np.float64)
    _, exponents = np.frexp(ratios if top is None else np.asarray(top, np.float64))
    shifts, most = np.clip(MULTIPLIER_BITS - exponents, 1, _LONGEST_SHIFT), 2**MULTIPLIER_BITS - 1
    whole = np.rint(np.ldexp(ratios, shifts)).clip(-most, most)
    return whole.astype(np.int64), shifts.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Requantiser:
    """Computes (sum + bias) multiplier / 2^shift, rounds with ties to even, and saturates.

    Each of the three is one number, or one for each channel. The shifts are at least 1.
    """

    bias: ArrayLike
    multiplier: ArrayLike
    shift: ArrayLike
    limits: Limits

    def run(self, sums: np.ndarray, overflows: Overflows) -> np.ndarray:
        """Requantises whole numbers [images, channels, rows, columns]."""
        sums = np.moveaxis(sums, 1, 3)
        sums = np.ascontiguousarray(sums, None if sums.dtype.kind == "f" else np.int64)
        constants = np.empty((4, sums.shape[3]), np.int64)
        constants[0], constants[1], constants[2] = self.bias, self.multiplier, self.shift
        constants[3] = (1 << 62) // np.maximum(constants[1], 1)
        words, flat, limits = np.empty(sums.shape, np.int32), (-1, sums.shape[3]), self.limits
        under, over = _requantise(sums.reshape(flat), *constants, *limits[:2], words.reshape(flat))
        overflows.note("output", under * limits.counts_low + over * limits.counts_high)
        return np.moveaxis(words, 3, 1)


@kernel
def _requantise(
    sums: np.ndarray,
    bias: np.ndarray,
    multiplier: np.ndarray,
    shift: np.ndarray,
    cap: np.ndarray,
    low: int,
    high: int,
    words: np.ndarray,
) -> tuple[int, int]:
    under = over = 0
    for pixel in range(len(sums)):
        for c in range(sums.shape[1]):
            wide = min(max(np.int64(sums[pixel, c]) + bias[c], -cap[c]), cap[c]) * multiplier[c]
            word = wide + (1 << shift[c] - 1) - 1 + (wide >> shift[c] & 1) >> shift[c]
            under += word < low
            over += word > high
            words[pixel, c] = min(max(word, low), high)
    return under, over
