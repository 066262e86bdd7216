"""Makes the spectra of a layer's kernels.

Kernels come flipped, as [tap row, groups, tap column, inputs, outputs]. Spectra are [kept bin,
groups, (real, imaginary), inputs, outputs].
"""

from collections.abc import Iterator

import numpy as np

from neurosar.fpga.datapath.integers import Overflows, peak, word_type
from neurosar.fpga.datapath.transform import along, kept
from neurosar.fpga.design import Words
from neurosar.fpga.schedule.fft_layout import FftLayout

_CACHED_WORDS = 1 << 16


def _dft(period: int, kernels: np.ndarray) -> np.ndarray:
    """Returns the matrix of the Fourier transform, as [kept bin and part, tap]."""
    u, v = (each[:, None] for each in kept(period))
    row, column = np.indices((len(kernels), kernels.shape[2])).reshape(2, -1)
    angles = -2 * np.pi * ((u * row + v * column) % period) / period
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(-1, len(row))


def _columns(kernels: np.ndarray) -> np.ndarray:
    """Lays the kernels out as a matrix [tap, kernel]."""
    return kernels.swapaxes(1, 2).reshape(len(kernels) * kernels.shape[2], -1)


def _pieces(kernels: np.ndarray, period: int) -> Iterator[slice]:
    step = max(_CACHED_WORDS // period**2, 64)
    return (slice(first, first + step) for first in range(0, kernels.shape[1], step))


def _by_group(spectra: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    spectra = spectra.reshape(-1, 2, kernels.shape[1], *kernels.shape[3:])
    return np.ascontiguousarray(spectra.swapaxes(1, 2))


def spectrum_peak(kernels: np.ndarray, period: int) -> float:
    """Returns the largest real or imaginary part in any kernel's spectrum.

    None exceeds the sum of its kernel's magnitudes, so few kernels need a transform.
    """
    dft, taps = _dft(period, kernels), _columns(kernels)
    bounds = np.abs(taps).sum(axis=0, dtype=np.float64)
    found = peak(dft @ taps[:, bounds.argmax()])
    taps = taps[:, bounds > found]
    return max([found, *(peak(dft @ taps[:, piece]) for piece in _pieces(taps, period))])


def stored_spectra(kernels: np.ndarray, period: int, exponent: int, bits: int) -> np.ndarray:
    """Transforms float kernels exactly, and rounds at an exponent that holds their peak."""
    dft, taps = np.ldexp(_dft(period, kernels), -exponent), _columns(kernels)
    spectra = np.empty((len(dft), taps.shape[1]), word_type(bits))
    for piece in _pieces(taps, period):
        exact = dft @ taps[:, piece]
        spectra[:, piece] = np.rint(exact, out=exact)
    return _by_group(spectra, kernels)


def on_chip_spectra(
    kernels: np.ndarray, layout: FftLayout, words: Words, shift: int, overflows: Overflows
) -> np.ndarray:
    """Transforms integer kernels with the roundings of the engine's forward FFT.

    A kernel stuffed with zeros meets only zeros in the last log2(p) stages of a pass. For the bins
    that are kept, the pass is therefore one of size `period`, and that many halvings.
    """
    period, halvings, taps = layout.period, layout.plan.p.bit_length() - 1, _columns(kernels)
    high, wide = len(kernels), kernels.shape[2]
    u, v = kept(period)
    real = np.flatnonzero((u % (period // 2) == 0) & (v % (period // 2) == 0))
    spectra = np.empty((len(u), 2, taps.shape[1]), word_type(words.transformed))
    for piece in _pieces(taps, period):
        samples = taps[:, piece].reshape(high, wide, -1)
        data = np.zeros((2, period, period, samples.shape[2]))
        data[0, :high, :wide] = samples * 2.0 ** (words.spectrum - words.transformed - 1)
        along("rows", data, np.arange(high), words, halvings=halvings)
        along("columns", data, np.arange(period // 2 + 1), words, halvings=halvings)
        bins = data.transpose(1, 2, 0, 3)[u, v]
        bins[real, 1] = 0
        if shift:
            bins = np.rint(bins * 2.0**-shift)
        spectra[..., piece] = overflows.saturate(bins, words.transformed, "kernel transform")
    return _by_group(spectra, kernels)
