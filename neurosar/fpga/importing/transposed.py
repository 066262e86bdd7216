"""A transposed convolution as accelerators run it: one convolution, and then a shuffle.

With stride s, each output lies in one of s phases along an axis, and a phase is a plain convolution
with some of the taps. The convolution makes each phase as a channel, and the shuffle interleaves
them. No zero is put between the inputs, but a phase with fewer taps is filled up with zero weights.
"""

from typing import NamedTuple

import numpy as np

from neurosar.fpga.axes import ceil_div
from neurosar.fpga.graph import Conv, Gather, Shape
from neurosar.fpga.importing.draft import Draft


class _Phases(NamedTuple):
    """One axis of the convolution."""

    of_tap: np.ndarray
    taps: np.ndarray
    """Where each tap lies in its phase's kernel."""
    dilation: int
    padding: tuple[int, int]
    length: int
    places: np.ndarray
    """Where each output lies once the phases are interleaved."""

    @property
    def kernel(self) -> int:
        return int(self.taps.max()) + 1


def _phases(inputs: int, outputs: int, landings: np.ndarray, stride: int, skipped: int) -> _Phases:
    """Tap t takes input i to output i stride + landings[t]. `skipped` outputs come before those."""
    offsets = -((landings + skipped) // stride)
    first, last = int(offsets.min()), int(offsets.max())
    dilation = int(np.gcd.reduce(offsets - first)) or 1
    padding = max(-first, 0), max(ceil_div(outputs + skipped, stride) + last - inputs, 0)
    return _Phases(
        (landings + skipped) % stride,
        (offsets - first) // dilation,
        dilation,
        padding,
        inputs + sum(padding) - (last - first),
        np.arange(outputs) + skipped + stride * max(first, 0),
    )


def add_transposed(draft: Draft, source: str, given: Conv, shape: Shape) -> str:
    """Add the layers of a transposed convolution, whose weights and settings are as in torch."""
    axes = []
    for n, stride in enumerate(given.stride):
        landings = given.dilation[n] * np.arange(given.weight.shape[2 + n]) - given.padding[n][0]
        sizes = draft.shape(source)[1 + n], shape[1 + n]
        choices = (_phases(*sizes, landings, stride, skipped) for skipped in range(stride))
        axes.append(min(choices, key=lambda each: each.kernel * each.length))
    (rows, columns), (down, across), channels = axes, given.stride, shape[0]

    grouped = given.weight.reshape(given.groups, -1, *given.weight.shape[1:]).swapaxes(1, 2)
    kernels = grouped.reshape(channels, *grouped.shape[2:])
    weight = np.zeros((*kernels.shape[:2], down, across, rows.kernel, columns.kernel), np.float32)
    weight[:, :, rows.of_tap[:, None], columns.of_tap, rows.taps[:, None], columns.taps] = kernels
    conv = Conv(
        np.moveaxis(weight, 1, 3).reshape(-1, kernels.shape[1], rows.kernel, columns.kernel),
        np.repeat(given.bias, down * across),
        padding=(rows.padding, columns.padding),
        dilation=(rows.dilation, columns.dilation),
        groups=given.groups,
    )
    made = draft.add(conv, (source,), (len(conv.weight), rows.length, columns.length))
    if draft.shape(made) == shape and down == across == 1:
        return made

    plane = np.arange(draft.size(made) // channels).reshape(down, across, rows.length, -1)
    interleaved = plane.transpose(2, 0, 3, 1).reshape(rows.length * down, -1)
    places = interleaved[np.ix_(rows.places, columns.places)].ravel()
    shuffle = Gather(np.arange(channels), np.zeros(1, np.int64), places)
    flat = draft.reshaped(made, (channels, 1, plane.size))
    shuffled = draft.add(shuffle, (flat,), (channels, 1, len(places)), role="shuffle")
    return draft.reshaped(shuffled, shape)
