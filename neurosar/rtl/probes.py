"""Layers that reach what a network's own layers seldom do: the largest FFT, and the saturators."""

from contextlib import suppress
from math import log2, sqrt

import numpy as np

from neurosar.errors import DoesNotFitError
from neurosar.fpga.axes import Axis, ceil_div
from neurosar.fpga.datapath.integers import largest
from neurosar.fpga.design import Design, Dram, Plan
from neurosar.fpga.graph import Conv, ConvShape
from neurosar.fpga.schedule.fft_layout import SMALLEST_PERIOD
from neurosar.rtl.cases import Case, fft_layout, vector_words
from neurosar.rtl.samples import USUAL_WORDS, square

SATURATING = "kernel transform", "spectrum", "inverse FFT", "overlap-add", "output"
"""The places where the engine saturates, by the names under which the emulator counts them."""

_SAMPLES = 1024
"""So many samples in each lane take every saturator to both of its limits."""
_MOST_CHANNELS = 64


def probe_cases(design: Design, dram: Dram) -> list[Case]:
    """Makes each probe at the largest FFT size that fits, and leaves out one that never does."""
    assert design.fft
    halvings = (design.fft.size // SMALLEST_PERIOD).bit_length()
    sizes = [design.fft.size >> count for count in range(halvings)]
    makers = [
        (_one_channel, sizes),
        (_saturating_transforms, sizes),
        (_saturating_pixels, [SMALLEST_PERIOD]),
        (_saturating_kernels, [SMALLEST_PERIOD]),
    ]
    cases = []
    for make, tried in makers:
        for size in tried:
            with suppress(DoesNotFitError):
                cases.append(make(design, dram, size))
                break
    return cases


def _plan(name: str, shape: ConvShape, design: Design, size: int, batch: int) -> Plan:
    """Plans with stored spectra, which use no twiddle table, so a wrong table cannot cancel out."""
    plan = Plan("overlap-add", size)
    words = vector_words(fft_layout(name, shape, design, plan, batch))
    if size > SMALLEST_PERIOD and words > USUAL_WORDS:
        raise DoesNotFitError(f"The vectors of '{name}' would be too large.")
    return plan


def _one_channel(design: Design, dram: Dram, size: int) -> Case:
    """Makes one full tile of one channel, for which the bound on rounding is tightest."""
    name, shape = "largest FFT, one channel", square(1, 1, size - 2)
    return Case.of(name, shape, design, _plan(name, shape, design, size, 1), dram)


def _saturating_transforms(design: Design, dram: Dram, size: int) -> Case:
    """Makes random bins about as large as their word, so that each inverse stage overflows."""
    assert design.fft
    name, words, random = "saturating transforms", design.words, np.random.default_rng(0)
    # With full inputs and weights, one channel's bins are about so many times their word.
    level = 2.0 ** (words.transformed - 3) / size
    channels = min(ceil_div(size, 1 << words.transformed - 3), _MOST_CHANNELS)
    shape, batch = square(channels, design.fft.out_lanes, size, 1), ceil_div(_SAMPLES, size**2)
    plan = _plan(name, shape, design, size, batch)
    weight = np.full((shape.outputs, channels, 1, 1), float(largest(words.transformed)))
    weight[1::2] *= -1
    inputs = random.choice([-1, 1], (batch, 1, size, size)) * largest(words.activation)
    conv, inputs = Conv(weight, np.zeros(shape.outputs)), inputs.repeat(channels, 1)
    case = Case.of(name, shape, design, plan, dram, batch=batch, inputs=inputs, conv=conv)
    return case.overdriven(
        sum_shift=max(int(log2(level * channels / sqrt(2))), 0),
        output_shift=words.spectrum - words.activation,
    )


def _saturating_pixels(design: Design, dram: Dram, size: int) -> Case:
    """Makes tiles whose sums overflow where they overlap, and outputs that hold half a sum."""
    assert design.fft
    words, shape = design.words, square(1, design.fft.out_lanes, size)
    plan, batch = Plan("overlap-add", size), _SAMPLES // 4 // size**2
    weight = np.random.default_rng(0).choice([-1.0, 1.0], (shape.outputs, 1, 3, 3))
    conv = Conv(weight, np.zeros(shape.outputs))
    name, zeros = "saturating pixels", (3, -2)
    case = Case.of(name, shape, design, plan, dram, batch=batch, conv=conv, zeros=zeros)
    return case.overdriven(
        sum_shift=max(case.layer.sum_shift - 4, 0),
        output_shift=words.spectrum - words.activation - 1,
    )


def _saturating_kernels(design: Design, dram: Dram, size: int) -> Case:
    """Makes constant kernels for the largest real bin, and sines for the largest imaginary one."""
    assert design.fft
    axis, lanes = Axis(1, size, 1, 1, size - 1, size - 1), design.fft.in_lanes
    sine = np.sin(2 * np.pi * np.arange(size) / size)
    lines = np.array([np.ones(size), sine[::-1]])  # The engine gets its kernels flipped.
    lines = np.concatenate([lines, -lines]) * largest(design.words.transformed)
    weight = np.broadcast_to(lines[:, None, None], (len(lines), lanes, size, size))
    shape, conv = ConvShape(lanes, len(lines), 1, axis, axis), Conv(weight, np.zeros(len(lines)))
    plan = Plan("overlap-add", size, spectra="on-chip")
    case = Case.of("saturating kernels", shape, design, plan, dram, batch=4, conv=conv)
    return case.overdriven(kernel_shift=max(case.layer.kernel_shift - 2, 0))
