"""Random layers for the circuit, and its synthesis. The RTL benchmarks use them too."""

import json
import subprocess
from collections import Counter
from dataclasses import replace

from neurosar.errors import DoesNotFitError
from neurosar.fpga.axes import Axis
from neurosar.fpga.design import Array, Design, Dram, FftEngine, Plan, Words
from neurosar.fpga.graph import ConvShape
from neurosar.rtl import Case


def design_of(size, in_lanes, out_lanes, words=None, **more):
    engine = FftEngine(size=size, in_lanes=in_lanes, out_lanes=out_lanes, **more)
    return Design(array=Array(in_lanes=1, out_lanes=1), fft=engine, words=words or Words())


def random_case(rng, design, most_cycles):
    while True:
        try:
            case = _any_case(rng, design)
        except DoesNotFitError:
            continue
        if case.counts.cycles <= most_cycles:
            return case


def _any_case(rng, design):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    engine = design.fft
    size = max(engine.size >> pick(0, 0, 1, 2), 4)
    p = min(pick(1, 1, 2, 2, 4), size // 4)

    def axis():
        kernel, stride, dilation = pick(1, 2, 3, 3, 3, 5, 7), pick(1, 1, 1, 2, 3), pick(1, 1, 1, 2)
        before, after = rng.integers(0, kernel + 1, 2).tolist()
        shortest = max(dilation * (kernel - 1) + 1 - before - after, 1)
        length = shortest + int(rng.integers(3 * stride * size // p))
        return Axis(length, kernel, stride, dilation, before, after)

    groups = pick(1, 1, 1, 2, 5)
    inputs, outputs = (int(rng.integers(1, 3 * n + 2)) for n in (engine.in_lanes, engine.out_lanes))
    if groups == 5:
        inputs = outputs = 1
    shape = ConvShape(groups * inputs, groups * outputs, groups, axis(), axis())
    held = {"blocks": pick(1, 2, 3, 5), "output_groups": pick(1, 2, 3)}
    plan = Plan("split-composite", size, p, **held, spectra=pick("stored", "stored", "on-chip"))
    dram = Dram(pick(7, 24, 64, 227, 1024), pick(1, 16, 256), pick(0, 3, 8))
    settings = {"batch": pick(1, 1, 2, 3), "relu": pick(False, True), "seed": rng.integers(1 << 32)}
    half = 1 << design.words.activation - 1
    zeros = tuple(rng.integers(-half, half, 2).tolist())
    return Case.of("random", shape, design, plan, dram, zeros=zeros, **settings)


def overdriven(case, bits):
    """With shifts too small, so that words saturate."""
    names = "kernel_shift", "sum_shift", "output_shift"
    shifts = {name: max(getattr(case.layer, name) - bits, 0) for name in names}
    return replace(case.overdriven(**shifts), name="overdriven")


def synthesise(folder, whole=True):
    """Yosys's cells for a Xilinx 7-series part. DSPs and RAM are placed before logic is mapped."""
    steps = "-run :check" if whole else "-run :map_ffram"
    script = (
        "read_verilog fft_engine.v; "
        f"synth_xilinx -family xc7 -flatten -noiopad -top fft_engine {steps}; "
        "tee -o cells.json stat -json"
    )
    subprocess.run(["nice", "-n", "3", "yosys", "-q", "-p", script], cwd=folder, check=True)
    cells = Counter(json.loads((folder / "cells.json").read_text())["design"]["num_cells_by_type"])
    luts = {f"LUT{n}": 1 for n in range(1, 7)} | {"INV": 1, "SRL16E": 1, "SRLC32E": 1}
    luts |= {"RAM32M": 4, "RAM64M": 4, "RAM32X1D": 2, "RAM64X1D": 2, "RAM128X1D": 4}
    return {
        "dsps": cells["DSP48E1"],
        "ram_blocks": cells["RAMB18E1"] + 2 * cells["RAMB36E1"],
        "luts": sum(cells[name] * count for name, count in luts.items()),
        "flip_flops": sum(count for name, count in cells.items() if name.startswith("FD")),
    }
