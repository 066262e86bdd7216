"""Measures each map in floating point, from which its grid and the weights' rounding follow."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from neurosar.data.dataset import as_array, checked_pixels, unit_range
from neurosar.errors import NeurosarError
from neurosar.fpga.datapath.equalising import equalised, scalable_groups
from neurosar.fpga.datapath.ranges import Histogram, Spread
from neurosar.fpga.datapath.requantiser import activated, gains_of
from neurosar.fpga.evaluate import activate, operate, walk
from neurosar.fpga.graph import INPUT, Cnn, CnnLayer, Conv, ConvShape
from neurosar.passes.activity import Moments

_WORDS_AT_ONCE = 1 << 22
"""Images go through a network together while their largest maps hold no more than this."""
_MOST_IMAGES = 256
_WINDOWS = 4096
"""About so many of a convolution's windows are sampled, to see how its inputs go together."""


class Images(Protocol):
    """Anything with a length and slices of images: an array, a tensor or an HDF5 data set."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> ArrayLike: ...


def chunks(cnn: Cnn, images: Images, multiple: int = 1) -> Iterator[np.ndarray]:
    """Yields checked float32 pieces of the images, each a `multiple` of images but the last."""
    if not len(images):
        raise NeurosarError("There are no images. Give at least one.")
    fitting = _WORDS_AT_ONCE // max(map(math.prod, cnn.shapes.values()))
    step = max(min(fitting, _MOST_IMAGES) // multiple, 1) * multiple
    firsts = range(0, len(images), step)
    parts = checked_pixels(as_array(images[first : first + step]) for first in firsts)
    for part, first in zip(parts, firsts, strict=True):
        chunk = unit_range(part)
        if chunk.shape[1:] != cnn.input_shape:
            raise NeurosarError(
                f"The images have the shape {list(chunk.shape[1:])}, and {cnn.name} takes "
                f"{list(cnn.input_shape)}: channels, rows and columns."
            )
        finite = np.isfinite(chunk).all(axis=(1, 2, 3))
        if not finite.all():
            raise NeurosarError(
                f"Image {first + finite.argmin()} holds NaN or infinity, which fixed point cannot. "
                "Replace those values, or leave the image out."
            )
        yield chunk


@dataclass(eq=False)
class Calibration:
    """What `calibrate` saw. It serves any design, plan and word width.

    Attributes:
        cnn: The network that was given.
        equalised: The same function with evener channels. All else is measured on this.
        spreads: The values of the input, and of each layer before its activation.
        gained: The values of each layer after an activation that has gains.
        sums: For each convolution, the largest magnitude in each output channel without its bias.
        samples: For each convolution, the input at which it had its largest sum.
        moments: For each convolution, the sums and the products of the inputs in its windows.
        rounded: The convolutions that have been rounded so far, by their settings.
        units: Each layer as a `Datapath` last prepared it, with its settings.
    """

    cnn: Cnn
    equalised: Cnn
    spreads: dict[str, Spread] = field(default_factory=dict)
    gained: dict[str, Spread] = field(default_factory=dict)
    sums: dict[str, np.ndarray] = field(default_factory=dict)
    samples: dict[str, np.ndarray] = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)
    rounded: dict[tuple, Conv] = field(default_factory=dict)
    units: dict[str, tuple[tuple, Any]] = field(default_factory=dict)

    def _measure(self, images: Images) -> None:
        cnn, random = self.equalised, np.random.default_rng(0)
        histograms: dict[str, Histogram] = defaultdict(Histogram)
        gained: dict[str, Histogram] = defaultdict(Histogram)

        def observe(layer: CnnLayer, x: np.ndarray, made: np.ndarray) -> None:
            name, conv = layer.name, layer.operation
            histograms[name].add(made)
            if gains_of(layer):
                gained[name].add(activate(layer, made))
            if not isinstance(conv, Conv):
                return
            sums, earlier = np.abs(_ends(made) - conv.bias).max(axis=0), self.sums.get(name, -1)
            if sums.max() > np.max(earlier):
                self.samples[name] = x[[sums.max(axis=1).argmax()]]
            self.sums[name] = np.maximum(earlier, sums.max(axis=0), dtype=np.float64)
            count = math.ceil(_WINDOWS * len(x) / len(images))
            found = Moments.of(_windows(x, cnn.conv_shape(layer), count, random))
            self.moments[name] = self.moments[name] + found if name in self.moments else found

        for chunk in chunks(cnn, images):
            histograms[INPUT].add(chunk)
            _observed(cnn, chunk, observe)
        self.spreads = {name: each.spread() for name, each in histograms.items()}
        self.gained = {name: each.spread() for name, each in gained.items()}


def _observed(
    cnn: Cnn, images: np.ndarray, observe: Callable[[CnnLayer, np.ndarray, np.ndarray], None]
) -> None:
    """Shows `observe` each layer with its first input, and its output before the activation."""

    def step(layer: CnnLayer, inputs: list[np.ndarray]) -> np.ndarray:
        made = operate(cnn, layer, inputs)
        if not np.isfinite([made.min(), made.max()]).all():
            raise NeurosarError(
                f"Layer '{layer.name}' gives NaN or infinity in floating point, so it has no "
                "fixed-point scale. Check the model's weights, and that the images are scaled as "
                "in training."
            )
        observe(layer, inputs[0], made)
        return activate(layer, made)

    with np.errstate(all="ignore"):
        walk(cnn, images, step)


def _ends(maps: np.ndarray) -> np.ndarray:
    """Returns the least and the largest values as [2, images, channels]."""
    return np.stack([maps.min(axis=2).min(axis=2), maps.max(axis=2).max(axis=2)])


def _windows(
    x: np.ndarray, shape: ConvShape, count: int, random: np.random.Generator
) -> np.ndarray:
    """Draws at most `count` of a convolution's windows, as [groups, weights of a kernel, count]."""
    places = len(x), shape.rows.outputs, shape.columns.outputs
    drawn = random.choice(math.prod(places), min(count, math.prod(places)), replace=False)
    image, *outputs = np.unravel_index(drawn, places)
    rows, columns = (
        at * axis.stride - axis.before + np.arange(axis.kernel)[:, None] * axis.dilation
        for at, axis in zip(outputs, (shape.rows, shape.columns), strict=True)
    )
    row, column = rows.clip(0, x.shape[2] - 1), columns.clip(0, x.shape[3] - 1)
    windows = x[image, :, row[:, None], column]  # [tap row, tap column, window, channel]
    windows[(row != rows)[:, None] | (column != columns)] = 0
    return windows.transpose(3, 0, 1, 2).reshape(shape.groups, -1, len(drawn))


def _channel_sizes(cnn: Cnn, images: Images) -> dict[str, np.ndarray]:
    """Finds how large each channel gets. One that ReLU kept quiet is taken to wake up."""
    ends: dict[str, list[np.ndarray]] = defaultdict(list)
    for chunk in chunks(cnn, images):
        _observed(cnn, chunk, lambda layer, _, made: ends[layer.name].append(_ends(made)))
    sizes = {}
    for layer in cnn.layers:
        seen = np.concatenate(ends[layer.name], axis=1)
        low, high = seen[0].min(axis=0), seen[1].max(axis=0)
        sizes[layer.name] = np.abs([*activated(layer, [low, high]), (high - low) / 4]).max(axis=0)
    return sizes


def calibrate(cnn: Cnn, images: Images) -> Calibration:
    """Runs images through a CNN in floating point, equalises it, and measures each map.

    Args:
        cnn: The network, from `neurosar.fpga.importing.import_cnn`.
        images: Images like those to be run, in any form that `Datapath.run` takes.

    Returns:
        The measurements, which any number of `Datapath`s for this network can share.

    Raises:
        NeurosarError: The images have the wrong shape or are all zero, or they or a layer's outputs
            hold NaN or infinity.

    Example:
        ```python
        import torch

        from neurosar.fpga.datapath import calibrate
        from neurosar.fpga.importing import import_cnn

        cnn = import_cnn(torch.nn.Conv2d(1, 4, 3), (1, 8, 8))
        print(calibrate(cnn, torch.rand(4, 1, 8, 8).numpy()).sums)
        ```
    """
    can_scale = any(scalable_groups(cnn))
    found = Calibration(cnn, equalised(cnn, _channel_sizes(cnn, images)) if can_scale else cnn)
    found._measure(images)
    if not found.spreads[INPUT].values.any():
        raise NeurosarError(
            "The calibration images are all zero, so they give no scale. "
            "Calibrate on images like those to be run."
        )
    return found
