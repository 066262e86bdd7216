"""A CNN as plain data. Every value is a map [channels, rows, columns]; a vector is [n, 1, 1]."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral

import numpy as np

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.fpga.axes import Axis

INPUT = "input"
"""The name by which layers read the image."""

Shape = tuple[int, int, int]

MOST_IMAGE_VALUES = 1 << 26


def image_shape(sizes: object) -> Shape:
    """Checks the shape of one image as a user gave it, and returns it as a tuple."""
    given = tuple(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, str) else ()
    if len(given) != 3 or not all(isinstance(size, Integral) and int(size) > 0 for size in given):
        raise NeurosarError(
            f"The input shape is {sizes!r}. It must be one image's channels, rows and columns, "
            "without the batch, such as 3,224,224."
        )
    channels, rows, columns = map(int, given)
    if channels * rows * columns > MOST_IMAGE_VALUES:
        raise UnsupportedError(
            f"An image of {channels} x {rows} x {columns} has over {MOST_IMAGE_VALUES:,} values, "
            "the limit. Emulate one tile of it."
        )
    return channels, rows, columns


def has_channels_last(shape: Shape) -> bool:
    """Says whether a shape looks like the rows, columns and colours of a picture."""
    return shape[2] <= 4 < min(shape[:2])


@dataclass(frozen=True)
class Grid:
    """A signed word i from `low` to `high` stands for scale (i - zero), as in ONNX.

    The scale is a float32.
    """

    scale: float
    zero: int
    low: int
    high: int

    @classmethod
    def spanning(cls, least: float, most: float, bits: int) -> "Grid":
        """Returns the finest grid that holds `least` and `most`, which lie on either side of 0."""
        steps, half = 2**bits - 1 - bool(least and most), 2**bits // 2  # 0 must fall on a word
        scale = float(np.float32(max((most - least) / steps, 2.0**-60)))
        return cls(scale, min(math.ceil(-least / scale), 2**bits - 1) - half, -half, half - 1)

    @property
    def bits(self) -> int:
        return max(~self.low, self.high).bit_length() + 1

    @property
    def ends(self) -> tuple[int, int]:
        """The lowest and the highest word, less the zero point."""
        return self.low - self.zero, self.high - self.zero

    def steps(self, values: np.ndarray) -> np.ndarray:
        """Rounds real values to whole steps from 0, with ties to even. They may pass `ends`."""
        with np.errstate(over="ignore"):
            steps = np.rint(values / np.float32(self.scale))
        return steps.clip(-(2**30), 2**30).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution with any BatchNorm folded in. A linear layer is a convolution of 1 x 1.

    Attributes:
        weight: The kernels, as [outputs, inputs of a group, rows, columns].
        bias: One value for each output channel.
        stride: The strides along the rows and along the columns.
        padding: The zeros above and below, and those to the left and right.
        dilation: The dilations along the rows and along the columns.
        groups: The number of groups that the channels are divided into.
        weight_scale: If the layer is quantised, a float32 for each output channel, of which its
            weights are whole multiples.

    Example:
        ```python
        import numpy as np

        from neurosar.fpga.graph import Conv

        blur = Conv(weight=np.full((1, 1, 3, 3), 1 / 9), bias=np.zeros(1))
        ```
    """

    weight: np.ndarray
    bias: np.ndarray
    stride: tuple[int, int] = (1, 1)
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    weight_scale: np.ndarray | None = field(default=None, metadata={"added_later": True})


@dataclass(frozen=True, eq=False)
class Pool:
    """Takes the largest value or the mean of each window."""

    rows: np.ndarray
    """The input rows of each window as [output rows, taps], with -1 where a window is short."""
    columns: np.ndarray
    divisors: np.ndarray | None = None
    """Each window's divisor as [output rows, output columns], or None to take the largest."""


@dataclass(frozen=True, eq=False)
class Gather:
    """Copies values, for a slice, a shuffle, padding or nearest resizing.

    Along each axis it has the index of each output's source, or -1 for a zero.
    """

    channels: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


@dataclass(frozen=True, eq=False)
class Affine:
    """Computes scale x + shift, with a scale and a shift for each channel."""

    scale: np.ndarray
    shift: np.ndarray


@dataclass(frozen=True)
class Add:
    """Adds two maps. An axis of length 1 is repeated."""


@dataclass(frozen=True)
class Multiply:
    """Multiplies two maps, value by value. An axis of length 1 is repeated."""


@dataclass(frozen=True)
class Concat:
    """Joins maps along their channels."""


@dataclass(frozen=True)
class Reshape:
    """Gives the same values, in the same order, the layer's shape."""


@dataclass(frozen=True)
class Resize:
    """Interpolates bilinearly. Output n of an axis lies at start + n step among the inputs.

    A place beyond the first or the last input takes that input's value.
    """

    starts: tuple[float, float]
    steps: tuple[float, float]

    def neighbours(self, axis: int, inputs: int, outputs: int) -> tuple[np.ndarray, ...]:
        """Gives the inputs before and after each output of an axis, and the latter's weight."""
        places = np.clip(self.starts[axis] + self.steps[axis] * np.arange(outputs), 0, inputs - 1)
        before = places.astype(np.int64)
        return before, np.minimum(before + 1, inputs - 1), places - before


@dataclass(frozen=True, eq=False)
class LayerNorm:
    """Computes scale (x - mean) / sqrt(variance + epsilon) + shift, over each place's channels."""

    scale: np.ndarray
    shift: np.ndarray
    epsilon: float


@dataclass(frozen=True, eq=False)
class Host:
    """What the accelerator lacks. The host reads the inputs, and computes it in floating point."""

    operators: tuple[str, ...]
    """Their names, for the report."""
    compute: Callable[..., np.ndarray]
    """It takes each input as [images, channels, rows, columns]. No file ever holds it."""
    digest: str = ""
    """A hash of the settings and weights that `compute` holds."""


Operation = (
    Conv | Pool | Gather | Affine | Add | Multiply | Concat | Reshape | Resize | LayerNorm | Host
)


@dataclass(frozen=True)
class Activation:
    """A function of `activations.FUNCTIONS` by its name, with its further arguments."""

    function: str
    parameters: tuple[float, ...] = ()
    gains: tuple[float, ...] = field(default=(), repr=False)
    """If equalising gave it any, each channel of the function's result is multiplied by its own."""


@dataclass(frozen=True, eq=False)
class CnnLayer:
    """One operation, with the names of the layers that it reads and the shape that it makes."""

    name: str
    operation: Operation
    inputs: tuple[str, ...]
    shape: Shape
    activation: Activation | None = None
    """It is applied as the layer's output is written. Concat and Reshape have none."""
    grid: Grid | None = None
    """The words of the output, if the layer is quantised."""
    inner_grid: Grid | None = None
    """The words before the activation, if that is looked up in a table."""


@dataclass(frozen=True)
class ConvShape:
    """A convolution without its weights, which is all that its cost depends on.

    Attributes:
        inputs: The number of input channels, in all groups together.
        outputs: The number of output channels, in all groups together.
        groups: The number of groups that the channels are divided into.
        rows: The map, the kernel and the padding from top to bottom.
        columns: The same from left to right.

    Example:
        ```python
        from neurosar.fpga.axes import Axis
        from neurosar.fpga.graph import ConvShape

        axis = Axis(length=14, kernel=3, stride=1, dilation=1, before=1, after=1)
        print(ConvShape(inputs=2, outputs=4, groups=1, rows=axis, columns=axis).weights)  # 72
        ```
    """

    inputs: int
    outputs: int
    groups: int
    rows: Axis
    columns: Axis

    @property
    def taps(self) -> int:
        """The number of weights in one kernel."""
        return self.rows.kernel * self.columns.kernel

    @property
    def weights(self) -> int:
        """The number of weights in all kernels."""
        return self.outputs * self.inputs // self.groups * self.taps

    @property
    def multiply_accumulates(self) -> int:
        """The number of products that the direct method takes for one image."""
        return self.weights * self.rows.outputs * self.columns.outputs


@dataclass(frozen=True, eq=False)
class Cnn:
    """A CNN as plain data, which `neurosar.fpga.importing.import_cnn` makes of a torch module.

    Attributes:
        name: The name that reports show.
        input_shape: One image's channels, rows and columns.
        layers: Each layer comes after those that it reads, and the last one is the output.
        notes: What importing did that the reader of a report should know.
        softmax: "softmax" or "log_softmax", if the model ends in one over its channels. The layers
            leave it out.
        other_outputs: The layers that give the model's further results, if it returns several.
        input_grid: The words of the image, if the network is quantised.
        argmax: Whether the model ends in an argmax over its channels, which they leave out too.
    """

    name: str
    input_shape: Shape
    layers: tuple[CnnLayer, ...]
    notes: tuple[str, ...] = ()
    softmax: str | None = None
    other_outputs: tuple[str, ...] = ()
    input_grid: Grid | None = None
    argmax: bool = False

    @property
    def left_off(self) -> str:
        """What the model does after the last layer, in words. It is empty if that is nothing."""
        steps = filter(None, (self.softmax, "argmax" * self.argmax))
        return " with its ".join(steps).replace("_", "-")

    @cached_property
    def grids(self) -> dict[str, Grid]:
        """The grid of the input and of each layer's output that has one, by name."""
        grids = {INPUT: self.input_grid} | {layer.name: layer.grid for layer in self.layers}
        return {name: grid for name, grid in grids.items() if grid}

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shape of the input and of each layer's output, by name."""
        return {INPUT: self.input_shape} | {layer.name: layer.shape for layer in self.layers}

    def joined(self, sources: Callable[[CnnLayer], Iterable[str]]) -> dict[str, frozenset[str]]:
        """Returns each map's group, if each layer's output is in one group with its `sources`."""
        groups = {INPUT: frozenset([INPUT])}
        for layer in self.layers:
            together = frozenset([layer.name]).union(*(groups[name] for name in sources(layer)))
            groups |= dict.fromkeys(together, together)
        return groups

    def conv_shape(self, layer: CnnLayer) -> ConvShape:
        """Returns the sizes of a layer that is a convolution."""
        conv = layer.operation
        assert isinstance(conv, Conv)
        channels, *lengths = self.shapes[layer.inputs[0]]
        kernel = conv.weight.shape[2:]
        rows, columns = (
            Axis(lengths[n], kernel[n], conv.stride[n], conv.dilation[n], *conv.padding[n])
            for n in range(2)
        )
        return ConvShape(channels, len(conv.weight), conv.groups, rows, columns)
