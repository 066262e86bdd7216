"""Writes a layer's registers and regions of DRAM for $readmemh. Word 0 is a beat's lowest."""

from pathlib import Path

import numpy as np

from neurosar.fpga.axes import ceil_div
from neurosar.fpga.datapath import lanes
from neurosar.fpga.datapath.fft_layer import FftLayer
from neurosar.fpga.datapath.transform import kept
from neurosar.rtl.cases import Case
from neurosar.rtl.registers import REGISTER_BITS, register_values
from neurosar.support.files import replacing

_CHUNK_WORDS = 1 << 16


def write_vectors(folder: Path, case: Case) -> None:
    layer, dram = case.layer, case.dram
    layout, words = layer.layout, layer.words
    registers = np.array(list(register_values(layer).values()))
    settings = np.array([dram.bits_per_cycle, dram.burst_beats, dram.burst_gap])
    regions = {
        "registers": (registers[:, None], REGISTER_BITS),
        "dram": (settings[:, None], REGISTER_BITS),
        "inputs": (lanes.inputs_on_lanes(case.inputs, layout) + layer.zeros[0], words.activation),
        "kernels": (kernel_beats(layer), words.transformed),
        "biases": (lanes.bias_on_lanes(layer.bias, layout), words.spectrum),
        "outputs": (_expected(case), words.activation + 1),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (beats, bits) in regions.items():
        _write_hex(folder / f"{name}.hex", beats.reshape(-1, beats.shape[-1]), bits)


def kernel_beats(layer: FftLayer) -> np.ndarray:
    """Lays the kernels out as [beat, word], in the order of their use."""
    layout, engine = layer.layout, layer.layout.engine
    kernels = lanes.kernels_on_lanes(layer.kernels, layout)
    jobs = kernels.shape[:3]
    if layout.plan.spectra == "on-chip":
        beats = np.moveaxis(kernels, 6, 3).reshape(*jobs, -1, engine.in_lanes)
    else:
        port = engine.weight_rows * engine.out_lanes
        entries = _by_entry(kernels, layout.period)
        entries = entries.reshape(*entries.shape[:5], -1, port).swapaxes(4, 5)
        beats = entries.reshape(*jobs, -1, port)
    held = layout.nest.groups_held
    return np.concatenate(
        [
            repeat[first : first + held].swapaxes(0, 1).reshape(-1, beats.shape[-1])
            for repeat in beats
            for first in range(0, len(repeat), held)
        ]
    )


def _by_entry(kernels: np.ndarray, period: int) -> np.ndarray:
    """Turns the axes (kept bin, part) into (entry, word), as `circuit/bins.py` describes them."""
    (u, v), half = kept(period), period // 2
    entry = np.where(v % half == 0, v + u % half, v * period + u)
    second = (v % half == 0) & (u == half)
    entries = np.empty_like(kernels[:, :, :, : period * half])
    entries[:, :, :, entry[~second]] = kernels[:, :, :, ~second]
    entries[:, :, :, entry[second], 1] = kernels[:, :, :, second, 0]
    return entries


def _expected(case: Case) -> np.ndarray:
    """Lays the outputs out, each with one more bit on top that is 0 in a lane without an output."""
    layout, bits = case.layer.layout, case.layer.words.activation
    channels, rows, columns = layout.nest.channels, layout.rows.axis, layout.columns.axis
    maps = channels.repeats, layout.images, channels.output_groups
    beats = np.zeros((*maps, rows.phase_outputs, columns.phase_outputs, channels.out_lanes), int)
    places = lanes.outputs_from_lanes(np.arange(beats.size).reshape(beats.shape), layout)
    beats.flat[places] = (case.outputs.astype(int) + case.layer.zeros[1]) % (1 << bits) | 1 << bits
    return beats


def _write_hex(path: Path, beats: np.ndarray, bits: int) -> None:
    step = max(_CHUNK_WORDS // beats.shape[1], 1)
    with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        for first in range(0, len(beats), step):
            words = beats[first : first + step, :, None].astype("<i8", order="C").view(np.uint8)
            digits = np.unpackbits(words, axis=2, count=bits, bitorder="little")
            rows = np.packbits(digits.reshape(len(words), -1), axis=1, bitorder="little")[:, ::-1]
            # A leading digit beyond the beat's width would make simulators warn.
            spare = 2 * rows.shape[1] - ceil_div(beats.shape[1] * bits, 4)
            lines = rows.tobytes().hex("\n", rows.shape[1]).split()
            file.writelines(f"{line[spare:]}\n" for line in lines)
