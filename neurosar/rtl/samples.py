"""Chooses the layers that go through the circuit, and a device's design when none is given."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from neurosar.errors import DoesNotFitError, NeurosarError, UnsupportedError, some_names
from neurosar.fpga.axes import Axis
from neurosar.fpga.datapath.fft_layer import FftLayer
from neurosar.fpga.deployment import Deployment
from neurosar.fpga.design import Design, Dram, Plan, Spectra
from neurosar.fpga.graph import INPUT, Cnn, CnnLayer, Conv, ConvShape, Grid
from neurosar.fpga.run import FpgaRun
from neurosar.fpga.schedule.fft_layout import SMALLEST_PERIOD, FftLayout
from neurosar.fpga.search import choose
from neurosar.rtl.cases import Case, fft_layout, require_few_words, vector_words
from neurosar.targets.fpga import Fpga

USUAL_WORDS = 1 << 22
"""Layers with larger vectors run only when they are asked for by name."""

_RESNET_LAYER = "ResNet18 layer1.0.conv1"
_MOST_PRODUCTS = 2_000_000
"""ResNet18's layer is left out if it takes the multipliers more cycles than this."""


def square(inputs: int, outputs: int, side: int, kernel: int = 3, stride: int = 1) -> ConvShape:
    axis = Axis(side, kernel, stride, 1, kernel // 2, kernel // 2)
    return ConvShape(inputs, outputs, 1, axis, axis)


def resnet_layer() -> Cnn:
    """Makes a network of one layer, with the shape of ResNet18's first 3 x 3 layer."""
    conv = Conv(np.zeros((64, 64, 3, 3), np.float32), np.zeros(64), padding=((1, 1), (1, 1)))
    return Cnn("ResNet18", (64, 56, 56), (CnnLayer(_RESNET_LAYER, conv, (INPUT,), (64, 56, 56)),))


def default_design(fpga: Fpga) -> Design:
    return choose(resnet_layer(), fpga, method="split-composite").design


def _samples(design: Design) -> list[tuple[str, ConvShape, int, int, int, Spectra]]:
    """Lists the name, shape, batch, FFT size, p and spectra of each sample layer."""
    assert design.fft
    size, lanes = design.fft.size, (design.fft.in_lanes + 1, 2 * design.fft.out_lanes + 1)
    half, p = max(size // 2, SMALLEST_PERIOD), min(size // SMALLEST_PERIOD, 2)
    grouped = replace(square(3 * lanes[0], 3, 2), groups=3)
    return [
        (_RESNET_LAYER, square(64, 64, 56), 1, size, p, "stored"),
        ("partial tiles, batch of 3", square(*lanes, size + 1), 3, size, 1, "stored"),
        ("7 x 7, stride 2", square(3, lanes[1], 2 * half + 3, 7, 2), 1, half, 1, "stored"),
        ("on-chip spectra", square(*lanes, size - 1), 2, size, p, "on-chip"),
        ("3 groups", grouped, 2, SMALLEST_PERIOD, 1, "stored"),
        ("one tile", square(*lanes, 2), 1, SMALLEST_PERIOD, 1, "stored"),
    ]


def sample_cases(design: Design, dram: Dram) -> list[Case]:
    """Makes layers that use all that the engine can do, as far as its buffers hold them."""
    cases: list[Case] = []
    reason = ""
    for name, shape, batch, size, p, spectra in _samples(design):
        for plan in _plans(size, p, spectra):
            try:
                layout = fft_layout(name, shape, design, plan, batch)
            except DoesNotFitError as error:
                reason = str(error)
                continue
            if vector_words(layout) > USUAL_WORDS and plan.fft_size != SMALLEST_PERIOD * plan.p:
                continue
            if name != _RESNET_LAYER or _products(layout) <= _MOST_PRODUCTS:
                cases.append(Case.of(name, shape, design, plan, dram, batch=batch, relu=plan.p > 1))
            break
    if not cases:
        raise DoesNotFitError(f"{reason} Give the FFT engine deeper buffers.")
    return cases


def left_out(design: Design, cases: list[Case]) -> list[str]:
    """Returns a note that names the layers which `sample_cases` could not make, if any."""
    made = {case.name for case in cases}
    names = "; ".join(name for name, *_ in _samples(design) if name not in made)
    return [f"Left out, as too large for this engine: {names}."] if names else []


def _plans(size: int, p: int, spectra: Spectra) -> Iterator[Plan]:
    """Yields plans for a sample layer, the most demanding first."""
    method = "split-composite" if p > 1 else "overlap-add"
    while size >= SMALLEST_PERIOD * p:
        for blocks, groups in product((3, 1), (2, 1)):
            yield Plan(method, size, p, blocks=blocks, output_groups=groups, spectra=spectra)
        size //= 2


def _products(layout: FftLayout) -> int:
    channels = layout.nest.channels
    return channels.input_groups * channels.output_groups * layout.nest.blocks * layout.bins


def _real_case(run: FpgaRun, deployment: Deployment, name: str, dram: Dram) -> Case:
    """Rebuilds a layer as the run computed it. The stored images are repeated to fill a batch."""
    cnn = deployment.cnn
    layer = next(each for each in cnn.layers if each.name == name)
    layout = fft_layout(name, cnn.conv_shape(layer), run.design, run.plans[name], run.batch)
    require_few_words(name, layout)
    stored, reach = deployment.fft_inputs[name], deployment.fft_reaches[name]
    if (grid := layer.inner_grid) and (extra := grid.bits - run.design.words.activation) > 0:
        # The circuit has no table, and gives only the upper bits of a wide index.
        upper = (word >> extra for word in (grid.zero, grid.low, grid.high))
        layer = replace(layer, inner_grid=Grid(grid.scale * 2**extra, *upper))
        reach /= 2**extra
    # The reach settles the shifts, so no sample adds to it.
    silent = np.zeros((1, *stored.shape[1:]), np.float32)
    unit = FftLayer.in_network(cnn, layer, layout, run.design.words, silent, reach, 1)
    inputs = stored[np.arange(run.batch) % len(stored)].astype(np.int64)
    return Case(name, unit, inputs, dram, unit.conv)


def cases_of_run(run: FpgaRun, names: Sequence[str], dram: Dram) -> tuple[list[Case], list[str]]:
    """Makes cases of a run's layers, and notes on what was left out.

    Without `names` it takes one of each different layer on the FFT engine.
    """
    shapes = {name: layer.conv for name, layer in run.layers.items() if layer.conv}
    on_engine = [name for name in shapes if run.plans[name].uses_fft]
    if not on_engine:
        raise UnsupportedError(
            f"The run's design computes no layer of {run.network} on an FFT engine, and only that "
            "engine has RTL. Run neurosar fpga again with --method split-composite, or leave the "
            "run out to get a default design."
        )
    if unknown := [name for name in names if name not in shapes]:
        raise NeurosarError(
            f"The run has no convolution '{unknown[0]}'. On its FFT engine are: "
            f"{some_names(on_engine)}."
        )
    settings = {name: (shapes[name], run.design, run.plans[name]) for name in shapes}
    notes = []
    if not names:
        different = {(shapes[name], run.plans[name]): name for name in reversed(on_engine)}
        words = {
            name: vector_words(fft_layout(name, *settings[name], run.batch))
            for name in on_engine
            if name in different.values()
        }
        most = max(USUAL_WORDS, min(words.values()))
        names = [name for name, size in words.items() if size <= most]
        if large := [name for name in words if name not in names]:
            notes.append(
                f"Left out, with over {most:,} words of vectors each: {', '.join(large)}. "
                "Name them with --layer to include them."
            )
        if same := len(on_engine) - len(words):
            notes.append(f"Layers left out because they repeat another's shape and plan: {same}.")
    if run.deployment:
        cases = [_real_case(run, run.deployment, name, dram) for name in dict.fromkeys(names)]
        notes.append("The run's layers have its own weights, and the maps of its first images.")
    else:
        relus = {name: run.layers[name].activation == "relu" for name in names}
        cases = [
            Case.of(name, *settings[name], dram, batch=run.batch, relu=relu)
            for name, relu in relus.items()
        ]
        notes.append(
            "The run holds no weights, so the vectors have random weights and inputs. Emulate "
            "with --data to get real ones."
        )
    if others := len(shapes) - len(on_engine):
        notes.append(f"Convolutions off the FFT engine, with no RTL: {others} of {len(shapes)}.")
    if changed := [c.name for c in cases if c.counts.cycles != run.counts[c.name].cycles]:
        notes.append(
            f"The run recorded other cycles for {some_names(changed)}, with another DRAM or "
            "another release. Those are not checked."
        )
    return cases, notes
