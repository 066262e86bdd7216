"""Rounds a convolution's weights, and reads the integers of one that is quantised."""

from dataclasses import dataclass, replace

import numpy as np

from neurosar.fpga.datapath.integers import largest, word_type
from neurosar.fpga.datapath.requantiser import first_grid, multipliers
from neurosar.fpga.design import Words
from neurosar.fpga.graph import Cnn, CnnLayer, Conv, Grid
from neurosar.passes.activity import Moments
from neurosar.passes.rounding import best_range, round_weights

_FINE_BITS = 8
"""A weight's step times the largest input is never finer than 2^-8 of an output's step."""
_CANCELLING_BITS, _CANCELLING_INPUTS = 12, 1 << 15
"""Beyond these, cancelling errors gains too little for its time. Weights go to the nearest."""
_TRIES = 8


@dataclass(frozen=True, eq=False)
class Weights:
    """The integers of a quantised convolution, as ONNX's QLinearConv has them.

    An output word is its zero point plus (sum + bias) multiplier / 2^shift, rounded with ties to
    even. The sum is that of each weight times its input word less that word's zero point.

    Attributes:
        weight: The words, as [outputs, inputs of a group, rows, columns]. Their zero point is 0.
        scales: What a weight of 1 stands for in each output channel, as float32.
        bias: Each channel's bias, in steps of its scale times the input's. With words of 8 bits it
            fits 32.
        multiplier: Each channel's multiplier, of at most 24 bits.
        shift: Each channel's right shift.
        bits: The width that the weights need.
    """

    weight: np.ndarray
    scales: np.ndarray
    bias: np.ndarray
    multiplier: np.ndarray
    shift: np.ndarray
    bits: int

    @classmethod
    def of(cls, cnn: Cnn, layer: CnnLayer) -> "Weights":
        """Reads them from a layer of a network that `quantise` made."""
        conv, given = layer.operation, cnn.grids[layer.inputs[0]]
        assert isinstance(conv, Conv)
        assert conv.weight_scale is not None
        scales = conv.weight_scale.astype(np.float32)
        weight = np.rint(conv.weight / scales[:, None, None, None])
        bits = _width(weight)
        bias = np.rint(conv.bias / (scales.astype(np.float64) * given.scale)).clip(-(2**61), 2**61)
        ratios = _ratios(scales, given, first_grid(layer))
        whole = weight.astype(word_type(bits))
        return cls(whole, scales, bias.astype(np.int64), *multipliers(ratios), bits)


def weight_bits(cnn: Cnn) -> int:
    """Returns the width of the widest weights that are quantised already, or 0 if none are."""
    convs = (each.operation for each in cnn.layers if isinstance(each.operation, Conv))
    ends = (
        np.rint(
            [extreme(conv.weight, (1, 2, 3)) / conv.weight_scale for extreme in (np.min, np.max)]
        )
        for conv in convs
        if conv.weight_scale is not None
    )
    return max(map(_width, ends), default=0)


def _width(whole: np.ndarray) -> int:
    return int(max(whole.max(), -1 - whole.min())).bit_length() + 1


def _ratios(scales: np.ndarray, given: Grid, made: Grid) -> np.ndarray:
    """Returns each channel's output steps for one step of its sum, in ONNX Runtime's float32."""
    return np.float32(given.scale) * scales / np.float32(made.scale)


def rounded(
    conv: Conv, given: Grid, made: Grid, words: Words, moments: Moments, sums: np.ndarray
) -> Conv:
    """Rounds the weights so that their errors cancel, and takes the mean error off the bias.

    `sums` is the largest magnitude that each channel's accumulator must hold.
    """
    rows, levels = conv.weight.reshape(len(conv.weight), -1), largest(words.weight)
    bias_bits = min(given.bits + words.weight + 16, 60)
    wide = np.maximum(sums / largest(words.accumulator), np.abs(conv.bias) / largest(bias_bits - 1))
    least = np.maximum(best_range(rows, levels) / np.float64(levels), wide / given.scale)
    scales = _short_scales(least, given, made)[:, None]
    cancels = words.weight <= _CANCELLING_BITS and rows.shape[1] <= _CANCELLING_INPUTS
    weight = round_weights(rows / scales, levels, moments if cancels else None) * scales
    errors = (rows - weight).reshape(conv.groups, -1, rows.shape[1])
    means = (moments.total / moments.count).astype(errors.dtype)
    step = scales[:, 0].astype(np.float64) * given.scale
    bias = np.rint((conv.bias + (errors @ means[:, :, None]).ravel()) / step) * step
    return replace(
        conv, weight=weight.reshape(conv.weight.shape), bias=bias, weight_scale=scales[:, 0]
    )


def _short_scales(least: np.ndarray, given: Grid, made: Grid) -> np.ndarray:
    """Raises scales a little, until each channel's ratio is a whole multiple of one small step.

    At 8 bits that step is 2^-16. Multipliers are then short, and every product that does not
    saturate fits a float32, so a runtime that requantises in floats gives the same words.
    """
    step = 2.0 ** -(given.bits + _FINE_BITS)
    counts = np.maximum(np.ceil(least * given.scale / made.scale / step), 1)
    ratios = (counts + np.arange(_TRIES)[:, None]) * step
    near = (ratios * made.scale / given.scale).astype(np.float32)
    tried = np.stack([near, np.nextafter(near, 0), np.nextafter(near, np.inf)], axis=1)
    exact = (_ratios(tried, given, made) == ratios[:, None]).reshape(-1, len(least))
    return tried.reshape(exact.shape)[exact.argmax(axis=0), np.arange(len(least))]
