"""The FFT engine one word at a time, in Python's integers, on the data as they lie in DRAM."""

import cmath
from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np

from neurosar.fpga.datapath import lanes


def rounded(x, shift):
    return (x + (1 << shift >> 1)) >> shift


def to_even(x, shift):
    return round(Fraction(x, 1 << shift))


class PlainEngine:
    def __init__(self, layer):
        self.layer, self.layout, self.words = layer, layer.layout, layer.words
        self.n, self.m, self.p = layer.layout.size, layer.layout.period, layer.layout.plan.p
        self.overflows = Counter()

    def saturated(self, x, bits, place):
        clipped = min(max(x, -(1 << bits - 1)), (1 << bits - 1) - 1)
        if clipped != x:
            self.overflows[place] += 1
        return clipped

    def kept(self, u, v):
        u, v, half = u % self.m, v % self.m, self.m // 2
        return 0 < v < half or (v in (0, half) and u <= half)

    def fft(self, x, inverse):
        if len(x) == 1:
            return x
        half, bits, upper, lower = len(x) // 2, self.words.twiddle - 2, [], []

        def fit(value):
            return self.saturated(value, self.words.spectrum, "inverse FFT" if inverse else "FFT")

        step = fit if inverse else lambda value: to_even(value, 1)
        for k, ((ar, ai), (br, bi)) in enumerate(zip(x[:half], x[half:], strict=True)):
            turn = cmath.exp((1j if inverse else -1j) * cmath.pi * k / half) * 2**bits
            cos, sin, dr, di = round(turn.real), round(turn.imag), step(ar - br), step(ai - bi)
            upper.append((step(ar + br), step(ai + bi)))
            turned = dr * cos - di * sin, dr * sin + di * cos
            lower.append(tuple(fit(rounded(part, bits)) for part in turned))
        halves = zip(self.fft(upper, inverse), self.fft(lower, inverse), strict=True)
        return [value for pair in halves for value in pair]

    def forward(self, tiles, bits):
        block = [[(0, 0)] * self.n for _ in range(self.n)]
        for number, tile in enumerate(tiles):
            a, b = divmod(number, self.p)
            for (y, x), value in np.ndenumerate(tile):
                widened = int(value) << self.words.spectrum - bits - 1
                block[y * self.p + a][x * self.p + b] = widened, 0
        rows = [self.fft(row, False) for row in block]
        columns = [self.fft(column, False) for column in zip(*rows, strict=True)]
        return {(u, v): columns[v][u] for u, v in np.ndindex(self.n, self.n) if self.kept(u, v)}

    def kernel(self, words):
        bins = [each for each in np.ndindex(self.m, self.m) if self.kept(*each)]
        if self.layout.plan.spectra == "stored":
            found = dict(zip(bins, words.tolist(), strict=True))
        else:
            found = self.forward([words], self.words.transformed)
        spectrum = {}
        for u, v in bins:
            parts = found[u, v] if u % (self.m // 2) or v % (self.m // 2) else (found[u, v][0], 0)
            parts = [to_even(part, self.layer.kernel_shift) for part in parts]
            spectrum[u, v] = [
                self.saturated(x, self.words.transformed, "kernel transform") for x in parts
            ]
        return spectrum

    def narrowed(self, total):
        half = 1 << self.words.accumulator - 1
        wrapped = (total + half) % (2 * half) - half
        if wrapped != total:
            self.overflows["accumulator"] += 1
        return self.saturated(
            rounded(wrapped, self.layer.sum_shift), self.words.spectrum, "spectrum"
        )

    def block(self, spectra, kernels):
        n, m, bins = self.n, self.m, {}
        for u, v in spectra[0]:
            pairs = [(*x[u, v], *w[u % m, v % m]) for x, w in zip(spectra, kernels, strict=True)]
            real = sum(xr * wr - xi * wi for xr, xi, wr, wi in pairs)
            imaginary = sum(xr * wi + xi * wr for xr, xi, wr, wi in pairs)
            bins[u, v] = self.narrowed(real), self.narrowed(imaginary)
        for u, v in set(np.ndindex(n, n)) - set(bins):
            real, imaginary = bins[-u % n, -v % n]
            bins[u, v] = real, self.saturated(-imaginary, self.words.spectrum, "spectrum")
        columns = [self.fft([bins[u, v] for u in range(n)], True) for v in range(n)]
        return [[real for real, _ in self.fft(row, True)] for row in zip(*columns, strict=True)]

    def run(self, x):
        """One batch."""
        layer, layout, p = self.layer, self.layout, self.p
        rows, columns, channels = layout.rows, layout.columns, layout.nest.channels
        inputs = lanes.inputs_on_lanes(x, layout)
        kernels = lanes.kernels_on_lanes(layer.kernels, layout)
        biases = lanes.bias_on_lanes(layer.bias, layout)
        images = inputs.shape[1]
        tiles = [
            (image, row * rows.side, column * columns.side)
            for image, row, column in np.ndindex(images, rows.tiles, columns.tiles)
        ]
        blocks = [tiles[first : first + p * p] for first in range(0, len(tiles), p * p)]
        sources = list(np.ndindex(channels.input_groups, channels.in_lanes))
        sides = rows.axis.phase_outputs, columns.axis.phase_outputs
        outputs = np.zeros((len(inputs), images, biases.shape[1], *sides, channels.out_lanes), int)
        for repeat, maps in enumerate(inputs):
            cut = [
                [
                    [maps[i, g, y : y + rows.side, x : x + columns.side, lane] for i, y, x in block]
                    for g, lane in sources
                ]
                for block in blocks
            ]
            spectra = [[self.forward(t, self.words.activation + 1) for t in block] for block in cut]
            for group, lane in np.ndindex(biases.shape[1:]):
                own = [self.kernel(kernels[repeat, group, g, :, :, i, lane]) for g, i in sources]
                totals = np.zeros((images, rows.span, columns.span), object)
                for block, spectrum in zip(blocks, spectra, strict=True):
                    samples = self.block(spectrum, own)
                    for (tile, (i, top, left)), y, x in product(
                        enumerate(block), range(self.m), range(self.m)
                    ):
                        total = totals[i, top + y, left + x]
                        total += samples[y * p + tile // p][x * p + tile % p]
                        total = self.saturated(total, self.words.spectrum, "overlap-add")
                        totals[i, top + y, left + x] = total
                window = totals[:, rows.axis.phase_window, columns.axis.phase_window]
                biased = window + int(biases[repeat, group, lane])
                scaled = np.vectorize(round, otypes=[object])(
                    biased / Fraction(2) ** layer.output_shift
                )
                outputs[repeat, :, group, :, :, lane] = scaled
        outputs = lanes.outputs_from_lanes(outputs, layout)
        low, high, counts_low, _ = layer.limits
        self.overflows += {"output": (outputs > high).sum() + counts_low * (outputs < low).sum()}
        return outputs.clip(low, high)
