"""Plain convolution in floats, and how far rounding may take the engine's outputs from it.

The circuit and the emulator could share a fault, such as a wrong twiddle table. So nothing here
uses the arithmetic of either: the bound follows from the word widths and the layer's scales.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from neurosar.fpga.axes import ceil_div
from neurosar.fpga.graph import Conv, ConvShape
from neurosar.rtl.cases import Case

_ROUNDING = sqrt(0.5)
"""Rounding both parts of a complex number moves it by at most so many steps."""


@dataclass(frozen=True)
class Deviation:
    """How far one output channel is from plain convolution.

    Each figure is a root mean square, in steps of the output's last bit.

    Attributes:
        error: The difference from plain convolution.
        bound: The largest difference that rounding can explain.
        signal: Plain convolution itself, without the bias.
    """

    error: float
    bound: float
    signal: float


def deviation(case: Case) -> Deviation | None:
    """Finds the channel that comes nearest to its bound, unless the case is made to saturate."""
    if (conv := case.conv) is None:
        return None
    layer = case.layer
    sums = _convolved(case.inputs, conv, layer.layout.shape)
    exact = (sums + conv.bias[:, None, None]).clip(layer.limits.low, layer.limits.high)
    errors, signals = (
        np.sqrt(np.square(each).mean(axis=(0, 2, 3))) for each in (case.outputs - exact, sums)
    )
    bounds = _transform_error(case, conv) / sqrt(exact[:, 0].size)
    # The output and the bias are each rounded once.
    bounds += 0.5 + 0.5 * 2.0**-layer.output_shift
    worst = (errors / bounds).argmax()
    return Deviation(float(errors[worst]), float(bounds[worst]), float(signals[worst]))


def _convolved(inputs: np.ndarray, conv: Conv, shape: ConvShape) -> np.ndarray:
    rows, columns = shape.rows, shape.columns
    margins = (0, 0), (0, 0), (rows.before, rows.after), (columns.before, columns.after)
    padded = np.pad(inputs.astype(float), margins)
    weight = conv.weight.reshape(shape.groups, -1, *conv.weight.shape[1:]).astype(float)
    sums = np.zeros((len(inputs), *weight.shape[:2], rows.outputs * columns.outputs))
    for row, column in np.ndindex(rows.kernel, columns.kernel):
        top, left = row * rows.dilation, column * columns.dilation
        seen = padded[..., top :: rows.stride, left :: columns.stride]
        seen = seen[..., : rows.outputs, : columns.outputs]
        seen = seen.reshape(len(inputs), shape.groups, -1, sums.shape[3])
        sums += weight[..., row, column] @ seen
    return sums.reshape(len(inputs), shape.outputs, rows.outputs, columns.outputs)


def _transform_error(case: Case, conv: Conv) -> np.ndarray:
    """Bounds the norm of the error in each output channel's sums, in steps of the output.

    Each rounding counts at its worst, and reaches the pixels by Parseval's theorem. A kernel's
    gain, the sum of its magnitudes, bounds every bin of its spectrum.
    """
    layer, layout, words = case.layer, case.layer.layout, case.layer.words
    shape, size = layout.shape, layout.size
    stages = 2 * (size.bit_length() - 1)
    block_step = 2.0 ** (words.activation + 2 - words.spectrum)
    total_step = 2.0**-layer.output_shift
    kernel_step = total_step / 2.0**layer.sum_shift / block_step
    # The last two stages of each pass turn by right angles, which is exact.
    twiddles = (1 + _ROUNDING * 2.0 ** (2 - words.twiddle)) ** (stages - 4) - 1

    gains = np.abs(conv.weight).sum(axis=(2, 3), dtype=float)
    kernel_errors = np.full_like(gains, _ROUNDING * kernel_step)
    if layout.plan.spectra == "on-chip":
        inner_step = kernel_step / 2.0**layer.kernel_shift
        tap_step = inner_step * 2.0 ** (words.spectrum - words.transformed - 1 - stages)
        taps = shape.rows.phase_taps * shape.columns.phase_taps
        kernel_errors += taps * tap_step / 2 + 2 * stages * _ROUNDING * inner_step
    # A stride splits each channel into so many, each with a kernel of its own.
    phases = shape.rows.tap_phases * shape.columns.tap_phases
    transforms = 3 if layout.plan.spectra == "on-chip" else 2
    relative = sqrt(phases) * kernel_errors + transforms * twiddles * gains
    norms = np.sqrt(np.square(case.inputs, dtype=float).sum(axis=(0, 2, 3)))
    norms = norms.reshape(shape.groups, -1).repeat(shape.outputs // shape.groups, axis=0)

    # A forward stage rounds twice and an inverse one once. Each stage nearer to the spectrum's
    # end of the transform counts root 2 times as much, so the series has a limit.
    series = _ROUNDING / (1 - sqrt(0.5))
    forward = 2 * series * block_step * (gains + phases * kernel_errors).sum(axis=1)
    of_a_block = size**2 * (forward + series * total_step)
    of_blocks = (relative * norms).sum(axis=1) + sqrt(layout.nest.blocks) * of_a_block
    down, across = (
        min(ceil_div(axis.period, axis.side), axis.tiles) for axis in (layout.rows, layout.columns)
    )
    return sqrt(down * across) * of_blocks
