"""Runs a whole network in fixed point."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.fpga.datapath.array_layers import DirectLayer, WinogradLayer
from neurosar.fpga.datapath.calibration import Calibration, Images, calibrate, chunks
from neurosar.fpga.datapath.fft_layer import FftLayer
from neurosar.fpga.datapath.integers import Overflows, peak, word_type
from neurosar.fpga.datapath.quantiser import is_quantised, quantise
from neurosar.fpga.datapath.requantiser import Limits, activated, first_grid, has_table, is_free
from neurosar.fpga.datapath.tables import Table
from neurosar.fpga.datapath.vector_layers import VectorLayer
from neurosar.fpga.datapath.weights import Weights
from neurosar.fpga.deployment import Deployment
from neurosar.fpga.design import Design, Plan
from neurosar.fpga.evaluate import operate, walk
from neurosar.fpga.graph import INPUT, Cnn, CnnLayer, Conv, Grid, Host
from neurosar.fpga.schedule.counting import layout_of
from neurosar.fpga.schedule.fft_layout import FftLayout
from neurosar.fpga.schedule.nest import naming_layer
from neurosar.fpga.subject import Normalisation
from neurosar.fpga.widths import layer_designs, map_widths

MAX_SPECTRA_BYTES = 8 << 30

Unit = DirectLayer | WinogradLayer | FftLayer | VectorLayer


class Answers(NamedTuple):
    """What `Datapath.run` returns.

    Attributes:
        outputs: The last layer's words times their scale, as float32 [images, channels, rows,
            columns].
        overflows: How many values did not fit their word, as {layer: {place: count}}. It has only
            the layers with any, and the images themselves count as the layer "input".
    """

    outputs: np.ndarray
    overflows: dict[str, dict[str, int]]


class Datapath:
    """A CNN in the fixed-point arithmetic of one design and its plans.

    `emulate` makes one when it is given data. Make your own to run the arithmetic alone.

    Args:
        cnn: The network, from `neurosar.fpga.importing.import_cnn`.
        design: The accelerator, such as a run's `design`.
        plans: How each convolution and linear layer runs, such as a run's `plans`.
        batch: The number of images that go through a layer together.
        calibration: Some images like those to be run, or what `calibrate` found on them. A
            network that is quantised already needs none, unless a layer uses an FFT.
        headroom: The bits left free above each range, as in `quantise`.

    Attributes:
        quantised: The network as `quantise` made it, with the grid of each map.
        units: The arithmetic of each layer that has any, by name.

    Raises:
        DoesNotFitError: The design cannot run some layer by its plan.
        UnsupportedError: The kernels' spectra would take over 8 GiB, or the network came with
            wider words than the design has.
        NeurosarError: The headroom or the calibration images cannot be used.

    Example:
        ```python
        import torch

        from neurosar.fpga import emulate
        from neurosar.fpga.datapath import Datapath
        from neurosar.fpga.importing import import_cnn

        cnn = import_cnn(torch.nn.Conv2d(1, 4, 3), (1, 8, 8))
        run, images = emulate(cnn, method="direct"), torch.rand(4, 1, 8, 8).numpy()
        outputs, overflows = Datapath(cnn, run.design, run.plans, run.batch, images).run(images)
        ```
    """

    def __init__(
        self,
        cnn: Cnn,
        design: Design,
        plans: Mapping[str, Plan],
        batch: int,
        calibration: Images | Calibration | None = None,
        headroom: int | None = None,
    ) -> None:
        self.cnn, self.words, self._headroom = cnn, design.words, headroom
        designs, self._layouts = layer_designs(cnn, design, plans), {}
        for layer in cnn.layers:
            if isinstance(layer.operation, Conv):
                name, shape = layer.name, cnn.conv_shape(layer)
                with naming_layer(name):
                    self._layouts[name] = layout_of(shape, designs[name], plans[name], batch)
        self._check_memory()
        # Only the tiles of one block touch each other, and without them any images go together.
        self._together = batch if any(each.plan.p > 1 for each in self._layouts.values()) else 1
        self._words = {INPUT: design.words} | {name: each.words for name, each in designs.items()}
        self._seen = self._calibrated(calibration)
        bits = map_widths(cnn, design, plans)
        widths = {
            name: words.model_copy(update={"activation": bits[name]})
            for name, words in self._words.items()
        }
        self.quantised = quantise(self._seen, design.words, widths, headroom)
        for name, grid in self.quantised.grids.items():
            _check_width(f"The map '{name}'", grid.bits, bits[name])
        layers = [layer for layer in self.quantised.layers if not is_free(layer)]
        self.units = {layer.name: self._unit(layer) for layer in layers}
        self._tables = {layer.name: Table.of(layer) for layer in layers if has_table(layer)}

    def _calibrated(self, given: Images | Calibration | None) -> Calibration:
        if isinstance(given, Calibration):
            if given.cnn is not self.cnn:
                raise NeurosarError("That calibration is of another network. Calibrate this one.")
            return given
        if is_quantised(self.cnn) and not any(e.plan.uses_fft for e in self._layouts.values()):
            return Calibration(self.cnn, self.cnn)
        if given is None:
            raise NeurosarError(f"{self.cnn.name} needs calibration images to set its ranges.")
        return calibrate(self.cnn, given)

    def _check_memory(self) -> None:
        words = sum(
            layout.nest.channels.inputs * layout.shape.outputs * layout.period**2
            for layout in self._layouts.values()
            if isinstance(layout, FftLayout)
        )
        size = words * np.dtype(word_type(self.words.transformed)).itemsize
        if size > MAX_SPECTRA_BYTES:
            raise UnsupportedError(
                f"The kernels' spectra take {size / 2**30:.1f} GiB, and the limit for computing "
                f"answers is {MAX_SPECTRA_BYTES >> 30} GiB. Use a smaller fft_size or a larger p, "
                "or count without data."
            )

    def _unit(self, layer: CnnLayer) -> Unit:
        """Prepares a layer, unless the last `Datapath` of this calibration had the same."""
        name, words = layer.name, self._words[layer.name]
        if not isinstance(layer.operation, Conv):
            return VectorLayer(self.quantised, layer, words)
        given, layout = self.quantised.grids[layer.inputs[0]], self._layouts[name]
        method = layout if isinstance(layout, FftLayout) else layout.winograd
        made = first_grid(layer), Limits.of(layer)
        key = layer.operation, given, made, words, method, self._headroom
        if self._seen.units.get(name, (None,))[0] != key:
            self._seen.units[name] = key, self._convolution(layer, given)
        return self._seen.units[name][1]

    def _convolution(self, layer: CnnLayer, given: Grid) -> Unit:
        name, made = layer.name, first_grid(layer)
        weights, words = Weights.of(self.quantised, layer), self._words[name]
        _check_width(f"Layer '{name}'", weights.bits, words.weight)
        layout, limits = self._layouts[name], Limits.of(layer)
        if not isinstance(layout, FftLayout):
            direct = DirectLayer.of(weights, layout.shape, words, given, limits)
            return WinogradLayer.of(direct, layout.winograd, given) if layout.winograd else direct
        samples = self._seen.samples[name] / given.scale
        sums, room = peak(self._seen.sums[name]) / made.scale, 2 ** max(self._headroom or 0, 1)
        return FftLayer.in_network(self.quantised, layer, layout, words, samples, sums, room)

    def deployment(self, images: np.ndarray, normalisation: Normalisation | None) -> Deployment:
        """Returns the quantised network, with what each FFT layer reads for these few images."""
        units = {name: unit for name, unit in self.units.items() if isinstance(unit, FftLayer)}
        read = {}

        def step(layer: CnnLayer, inputs: list[np.ndarray]) -> np.ndarray:
            if layer.name in units:
                read[layer.name] = np.ascontiguousarray(inputs[0])
            return self.compute(layer, inputs)

        if units:
            walk(self.cnn, self.steps_of(images), step)
        reaches = {name: float(unit.reach) for name, unit in units.items()}
        return Deployment(self.quantised, normalisation, read, reaches)

    def steps_of(
        self, values: np.ndarray, name: str = INPUT, overflows: Overflows | None = None
    ) -> np.ndarray:
        """Rounds float maps to the grid of the image, or of the layer with this name.

        Like all integer maps here, the result is the words less their zero point.
        """
        grid, counted = self.quantised.grids[name], Overflows() if overflows is None else overflows
        return counted.clip(grid.steps(values), *grid.ends, "output")

    def compute(
        self, layer: CnnLayer, inputs: Sequence[np.ndarray], overflows: Overflows | None = None
    ) -> np.ndarray:
        """Computes one layer on integer maps. Times the scale of its grid, they are its values."""
        if is_free(layer):
            return operate(self.cnn, layer, inputs)
        made, found = self.units[layer.name].run(*inputs)
        if table := self._tables.get(layer.name):
            made = table.run(made, found)
        if overflows is not None:
            overflows.update(found)
        return made

    def layer(self, layer: CnnLayer, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Computes one layer in integers, from and to the float maps of the equalised network."""
        steps = [self.steps_of(x, name) for x, name in zip(inputs, layer.inputs, strict=True)]
        return self._values(layer, steps, Overflows())

    def _values(
        self, layer: CnnLayer, inputs: Sequence[np.ndarray], overflows: Overflows
    ) -> np.ndarray:
        unit = self.units.get(layer.name)
        if isinstance(layer.operation, Host) and isinstance(unit, VectorLayer):
            return activated(layer, unit.in_floats(inputs)).astype(np.float32)
        steps = self.compute(layer, inputs, overflows)
        return steps.astype(np.float32) * self.quantised.grids[layer.name].scale

    def run(self, images: Images, progress: Callable[[int, int], None] | None = None) -> Answers:
        """Computes the network's outputs as the hardware would.

        Args:
            images: [images, channels, rows, columns], as anything with a length and slices, such as
                an HDF5 data set. They are read in order, a few batches at a time. uint8 is read as
                pixel / 255, floats are read as they are, and nothing is normalised.
            progress: Is called with the images done and the images in all.

        Returns:
            The outputs, and each layer's overflows.

        Raises:
            NeurosarError: There are no images, their shape is wrong, or they hold NaN or infinity.
        """
        last = self.cnn.layers[-1]
        overflows: dict[str, Overflows] = defaultdict(Overflows)
        for name, unit in self.units.items():
            if isinstance(unit, FftLayer):
                overflows[name].update(unit.spectra[1])

        def step(layer: CnnLayer, inputs: list[np.ndarray]) -> np.ndarray:
            compute = self._values if layer is last else self.compute
            return compute(layer, inputs, overflows[layer.name])

        outputs, done = np.empty((len(images), *last.shape), np.float32), 0
        for chunk in chunks(self.cnn, images, self._together):
            x = self.steps_of(chunk, INPUT, overflows[INPUT])
            outputs[done : done + len(x)] = walk(self.cnn, x, step)
            done += len(x)
            if progress:
                progress(done, len(images))
        counts = {name: dict(overflows[name]) for name in self.cnn.shapes if overflows[name]}
        return Answers(outputs, counts)


def _check_width(what: str, bits: int, most: int) -> None:
    if bits > most:
        raise UnsupportedError(
            f"{what} is quantised to {bits} bits already, and the design has {most}. "
            f"Use {bits} bits, or the float model."
        )
