"""Faults planted in the circuit, and in both it and the emulator, which verifying must find."""

import shutil
from collections import Counter

import numpy as np
import pytest
from circuits import design_of, random_case
from mutants import plant, switch_on

from neurosar import rtl
from neurosar.fpga.datapath import transform
from neurosar.fpga.design import Dram, Words
from neurosar.rtl import verilator
from neurosar.rtl.checks import emulated_figures
from neurosar.rtl.plain import deviation
from neurosar.rtl.probes import probe_cases

pytestmark = pytest.mark.slow

DESIGN, DRAM = design_of(8, 2, 2), Dram(256)
HARMLESS = {
    # Negating overflows only upwards: in the mirrored bins, and in each pass's turn by i.
    ("column_ifft", "lower"): 1,
    ("column_ifft.stage_4", "lower"): 1,
    # The last pass drops its imaginary parts: one sum of this stage, and both results of the next.
    ("row_ifft.stage_4", "lower"): 1 + 1,
    ("row_ifft.stage_4", "upper"): 1,
    ("row_ifft.stage_2", "lower"): 2,
    ("row_ifft.stage_2", "upper"): 2,
}
"""The limits of one output lane that no output can show."""


@pytest.fixture
def project(tmp_path):
    if not shutil.which("verilator"):
        pytest.skip("Verilator is not installed")
    return lambda design: rtl.write(tmp_path, design, layers=probe_cases(design, DRAM))


def passes(project, program):
    """As `verify` judges, but only as far as the first layer that fails."""
    counted = verilator.run(program, project.folder)
    return all(
        rtl.Check(case.name, emulated_figures(case), figures, figures).passed
        for case, figures in zip(project.cases, counted, strict=True)
    )


def test_each_fault_in_the_verilog_that_changes_an_output_is_found(project):
    project = project(DESIGN)
    faults = plant(project.folder, ["multiply.output_lane1", "column_ifft.stage_8", "store"])
    kinds = Counter(fault.kind for fault in faults)
    assert kinds["lower"] == kinds["upper"] == 72
    assert kinds["sign"] > 15
    missed = Counter()
    with verilator.built(project.folder, jobs=1) as program:
        assert all(check.passed for check in project.run(program))
        for fault in faults:
            switch_on(project.folder, fault.number)
            missed[fault.module, fault.kind] += passes(project, program)
    assert +missed == {place: count * DESIGN.fft.out_lanes for place, count in HARMLESS.items()}


def with_twiddles(monkeypatch, change):
    """Changes the two factors at 45 and 135 degrees."""

    def wrong(size, bits, inverse=False, right=transform.twiddles):
        table = right(size, bits, inverse).copy()
        if size >= 8:
            table[size // 8 :: size // 4] = change(table[size // 8 :: size // 4])
        return table

    monkeypatch.setattr(transform, "twiddles", wrong)
    return wrong


def test_a_twiddle_table_that_both_sides_have_wrong_is_found(project, monkeypatch):
    fft = pytest.importorskip("neurosar.rtl.circuit.fft")
    monkeypatch.setattr(fft, "twiddles", with_twiddles(monkeypatch, lambda rows: rows + 64))
    project = project(design_of(8, 1, 1))
    with verilator.built(project.folder, jobs=1, optimisation=0) as program:
        checks = project.run(program)
    [difference] = [each for check in checks for each in check.differences]
    assert "from plain convolution" in difference


@pytest.mark.parametrize("size", [8, 64])
@pytest.mark.parametrize(
    ("bits", "change"),
    [(16, lambda x: x + 64), (12, lambda x: x * 15 // 16), (8, lambda x: x * [1, -1])],
)
def test_wrong_twiddles_break_the_bound(monkeypatch, size, bits, change):
    with_twiddles(monkeypatch, change)
    design = design_of(size, 1, 1, Words.of(bits), input_depth=4096, accumulator_depth=4096)
    found = deviation(probe_cases(design, DRAM)[0])
    assert found.error > found.bound


@pytest.mark.parametrize("seed", range(12))
def test_right_layers_keep_the_bound(seed):
    rng = np.random.default_rng(seed)
    activation, weight, twiddle = rng.integers(4, 21, 3).tolist()
    spectrum = max(activation, weight) + int(rng.integers(2, 11))
    widths = {"activation": activation, "weight": weight, "spectrum": spectrum, "twiddle": twiddle}
    design = design_of(16, 2, 3, Words(**widths, accumulator=spectrum + weight + 4))
    for _ in range(6):
        found = deviation(random_case(rng, design, 20_000))
        assert 0 <= found.error <= found.bound
