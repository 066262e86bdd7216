"""A layer with its inputs, as the circuit and the emulator both run it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.fpga.datapath.fft_layer import FftLayer
from neurosar.fpga.datapath.integers import Overflows, largest
from neurosar.fpga.design import Design, Dram, Plan
from neurosar.fpga.graph import Conv, ConvShape
from neurosar.fpga.schedule import pipeline
from neurosar.fpga.schedule.counting import layout_of
from neurosar.fpga.schedule.counts import Counts
from neurosar.fpga.schedule.fft_jobs import fft_stages
from neurosar.fpga.schedule.fft_layout import FftLayout
from neurosar.fpga.schedule.nest import naming_layer

MAX_WORDS = 1 << 27
"""One layer's vectors may hold at most so many words."""


@dataclass(frozen=True, eq=False)
class Case:
    """One layer with its inputs, for the circuit and the emulator to run. `Case.of` makes one.

    Attributes:
        name: The name under which it is listed and checked.
        layer: The layer in fixed point.
        inputs: The words less their zero point, as [batch, channels, rows, columns].
        dram: The timing of the DRAM that the test bench models.
        conv: The convolution from steps of the inputs to steps of the outputs, or None if the layer
            is made to saturate.

    Example:
        ```python
        from neurosar import rtl
        from neurosar.fpga.axes import Axis
        from neurosar.fpga.design import Array, Design, Dram, FftEngine, Plan
        from neurosar.fpga.graph import ConvShape

        engine = FftEngine(size=8, in_lanes=2, out_lanes=2)
        design = Design(array=Array(in_lanes=1, out_lanes=1), fft=engine)
        axis = Axis(length=12, kernel=3, stride=1, dilation=1, before=1, after=1)
        shape = ConvShape(inputs=2, outputs=2, groups=1, rows=axis, columns=axis)
        case = rtl.Case.of("random", shape, design, Plan("overlap-add", fft_size=8), Dram(64))
        print(case.outputs.shape, case.counts.cycles)
        ```
    """

    name: str
    layer: FftLayer
    inputs: np.ndarray
    dram: Dram
    conv: Conv | None = None

    @classmethod
    def of(
        cls,
        name: str,
        shape: ConvShape,
        design: Design,
        plan: Plan,
        dram: Dram,
        *,
        batch: int = 1,
        relu: bool = False,
        conv: Conv | None = None,
        inputs: np.ndarray | None = None,
        zeros: tuple[int, int] = (0, 0),
        seed: int = 0,
    ) -> "Case":
        """Quantises a convolution for a design, with scales that suit its inputs.

        Args:
            name: The name under which it is listed and checked.
            shape: The convolution's channels, sizes, strides, dilations and padding.
            design: A design with an FFT engine.
            plan: How the layer runs. It must have an `fft_size`.
            dram: The timing of the DRAM that the test bench models.
            batch: The number of images.
            relu: Whether the engine applies ReLU to the outputs.
            conv: Float weights, and a bias in steps of `inputs`. By default both are random.
            inputs: Integers that fit the design's activations, as [batch, channels, rows, columns].
                By default they are random.
            zeros: The zero points of the inputs and of the outputs.
            seed: The seed of whatever is random.

        Returns:
            The case, to give to `write` among its `layers`.

        Raises:
            DoesNotFitError: The design cannot run the layer by this plan.
            UnsupportedError: The plan uses no FFT, or the vectors would have over 2^27 words.
            NeurosarError: The weights or the inputs have the wrong shape, or the inputs are not
                integers that fit.
        """
        layout = fft_layout(name, shape, design, plan, batch)
        require_few_words(name, layout)
        random, high = np.random.default_rng(seed), largest(design.words.activation)
        sizes = batch, shape.inputs, shape.rows.length, shape.columns.length
        if inputs is None:
            inputs = random.integers(~high, high, sizes, endpoint=True)
        kernel = shape.rows.kernel, shape.columns.kernel
        kernels = shape.outputs, shape.inputs // shape.groups, *kernel
        if conv is None:
            bias = random.normal(size=shape.outputs) * high
            conv = Conv(random.normal(size=kernels), bias, groups=shape.groups)
        if (inputs.shape, conv.weight.shape) != (sizes, kernels):
            raise NeurosarError(
                f"Layer '{name}' takes inputs of {sizes} and weights of {kernels}, "
                f"not {inputs.shape} and {conv.weight.shape}."
            )
        if inputs.dtype.kind not in "iu" or inputs.min() < ~high or inputs.max() > high:
            raise NeurosarError(
                f"The inputs of layer '{name}' must be integers from {~high:,} to {high:,}. "
                "Scale and round them."
            )
        if not all(~high <= zero <= high for zero in zeros):
            raise NeurosarError(f"The zero points of layer '{name}' must fit its activations.")
        inputs = inputs.astype(np.int64) - zeros[0]
        layer = FftLayer.for_samples(conv, layout, design.words, inputs, relu, zeros)
        return cls(name, layer, inputs, dram, layer.conv)

    def overdriven(self, **shifts: int) -> "Case":
        """Returns the same case with another `kernel_shift`, `sum_shift` or `output_shift`.

        Smaller shifts make its words saturate, so it is no longer held to plain convolution.
        """
        return replace(self, layer=replace(self.layer, **shifts), conv=None)  # type: ignore[arg-type]

    @cached_property
    def _emulated(self) -> tuple[np.ndarray, Overflows]:
        return self.layer.run(self.inputs)

    @property
    def outputs(self) -> np.ndarray:
        """The emulator's words less their zero point, as [batch, channels, rows, columns]."""
        return self._emulated[0]

    @property
    def overflows(self) -> Overflows:
        """How many words saturate or wrap in the emulator, by place."""
        return Overflows(self._emulated[1] + self.layer.spectra[1])

    @cached_property
    def counts(self) -> Counts:
        """The cycles and memory accesses that the emulator counts."""
        return pipeline.run(fft_stages(self.layer.layout, self.layer.words, self.dram))


def fft_layout(name: str, shape: ConvShape, design: Design, plan: Plan, batch: int) -> FftLayout:
    if not plan.uses_fft:
        raise UnsupportedError(
            f"Layer '{name}' runs by the {plan.method} method, and only the FFT engine has RTL. "
            "Choose a layer with an FFT method."
        )
    with naming_layer(name):
        layout = layout_of(shape, design, plan, batch)
    assert isinstance(layout, FftLayout)
    return layout


def require_few_words(name: str, layout: FftLayout) -> None:
    if (words := vector_words(layout)) > MAX_WORDS:
        raise UnsupportedError(
            f"The vectors of layer '{name}' would hold {words:,} words, and the limit is "
            f"{MAX_WORDS:,}. Choose a smaller layer."
        )


def vector_words(layout: FftLayout) -> int:
    """Estimates the words that a layer's kernels, inputs and outputs take in DRAM."""
    channels, rows, columns = layout.nest.channels, layout.rows.axis, layout.columns.axis
    inputs = channels.input_groups * channels.in_lanes
    outputs = channels.output_groups * channels.out_lanes
    stored = layout.plan.spectra == "stored"
    kernel = layout.period**2 if stored else rows.phase_taps * columns.phase_taps
    pixels = layout.images * rows.phase_length * columns.phase_length
    return channels.repeats * (inputs * outputs * kernel + (inputs + outputs) * pixels)
