"""Writes a folder with the engine's Verilog, a test bench and vectors."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path

import h5py

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.fpga.design import Design
from neurosar.fpga.design_file import load_design
from neurosar.fpga.resources import dram_of, excess, resources
from neurosar.fpga.run import FpgaRun, load_fpga_run
from neurosar.rtl import samples, sources, verilator
from neurosar.rtl.cases import Case
from neurosar.rtl.checks import Check, emulated_figures
from neurosar.rtl.folder import DESCRIPTION, LAYER_COUNT, filling, vectors_of
from neurosar.rtl.plain import deviation
from neurosar.rtl.probes import SATURATING, probe_cases
from neurosar.rtl.registers import register_values, register_widths
from neurosar.rtl.vectors import write_vectors
from neurosar.support.files import write_text
from neurosar.targets.fpga import load_fpga

DEFAULT_TARGET = "zynq7020"
VERSION = 2
"""The version of the format of engine.json."""

_LOOSE = 0.25
"""A bound on rounding shows little if it is over this share of the outputs."""

Progress = Callable[[int, int], None]

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Project:
    """A folder with the FFT engine's Verilog, a test bench and vectors. `write` makes one.

    Attributes:
        folder: Where the files are.
        design: The design whose FFT engine they describe.
        cases: The layers that have vectors, in the order in which the bench runs them.
        notes: What was left out, and what a pass with these vectors would not show.

    Example:
        ```python
        from neurosar import rtl

        project = rtl.write("rtl")
        print([case.name for case in project.cases], project.notes)
        ```
    """

    folder: Path
    design: Design
    cases: Sequence[Case]
    notes: Sequence[str] = ()

    def write_sources(self) -> None:
        """Writes fft_engine.v and bench.sv."""
        assert self.design.fft
        engine, words = self.design.fft, self.design.words
        self._write(f"{sources.TOP}.v", sources.engine_verilog(engine, words))
        self._write(f"{sources.BENCH}.sv", sources.bench_verilog(engine, words))

    def write_vectors(self) -> None:
        """Writes each layer's vectors, and engine.json."""
        for index, case in enumerate(self.cases):
            write_vectors(self.folder / vectors_of(index), case)
        self._write(LAYER_COUNT, f"{len(self.cases):x}\n")
        self._write(DESCRIPTION, json.dumps(self.description(), indent=2) + "\n")

    def description(self) -> dict[str, object]:
        """Returns the content of engine.json: the design, the register map and each layer."""
        assert self.design.fft
        widths = register_widths(self.design.fft)
        return {
            "version": VERSION,
            "engine": self.design.fft.model_dump(),
            "words": self.design.words.model_dump(),
            "registers": [
                {"address": address, "name": name, "bits": bits}
                for address, (name, bits) in enumerate(widths.items())
            ],
            "layers": [
                {
                    "name": case.name,
                    "vectors": vectors_of(index),
                    "shape": asdict(case.layer.layout.shape),
                    "plan": asdict(case.layer.layout.plan),
                    "batch": case.layer.layout.batch,
                    "dram": asdict(case.dram),
                    "registers": register_values(case.layer),
                    "emulated": emulated_figures(case),
                }
                for index, case in enumerate(self.cases)
            ],
        }

    def verify(self, progress: Progress | None = None, jobs: int | None = None) -> list[Check]:
        """Builds the folder's files with Verilator, and compares each layer with the emulator.

        Each layer runs twice: with the DRAM that the emulator assumes, and under back-pressure.

        Args:
            progress: Is called with the runs done and the runs in all.
            jobs: The number of cores to build on. By default it uses all.

        Returns:
            One check for each of `cases`. A difference fails its check, and raises nothing.

        Raises:
            NeurosarError: Verilator 5 is missing, the build fails, or the bench lacks a file.
        """
        _log.info("Building the test bench in %s with Verilator", self.folder)
        with verilator.built(self.folder, jobs) as program:
            return self.run(program, progress)

    def run(self, program: Path, progress: Progress | None = None) -> list[Check]:
        """Does what `verify` does, with a `program` that is built already for the same design."""
        _log.info("Running %d layers, without back-pressure and with it", len(self.cases))
        counted: tuple[list[dict[str, int]], list[dict[str, int]]] = [], []
        for back_pressure, layers in enumerate(counted):
            for figures in verilator.run(program, self.folder, bool(back_pressure)):
                layers.append(figures)
                if progress:
                    progress(sum(map(len, counted)), 2 * len(self.cases))
        return [
            Check(case.name, emulated_figures(case), plain or {}, pressed or {}, deviation(case))
            for case, plain, pressed in zip_longest(self.cases, *counted)
        ]

    def _write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_text(self.folder / name, text)


def write(
    folder: str | Path,
    design: Design | FpgaRun | str | Path | None = None,
    *,
    target: str | Path | None = None,
    layers: Sequence[str] | Sequence[Case] = (),
) -> Project:
    """Writes the FFT engine as Verilog, with a test bench and vectors.

    Writing again replaces these files, and leaves all others in the folder alone.

    Args:
        folder: The folder to write into. It is made if need be.
        design: A `Design` or its YAML file, or a run of `neurosar.fpga.emulate` or its file. By
            default it is the best on `target` for ResNet18's first 3 x 3 layer by Split_Composite.
        target: The FPGA whose DRAM the bench models, by its name or its hardware file. By default
            it is the run's, or else "zynq7020".
        layers: Names of the run's layers, or `Case`s of your own. By default they are a run's
            different FFT layers, or else a few samples. A run with data gives its own weights and
            inputs, and all others are random. Unless all are your own, small layers are added that
            reach the largest FFT size and the saturators.

    Returns:
        The project, whose `verify` runs it in Verilator.

    Raises:
        UnsupportedError: Nothing runs on an FFT engine, or the engine is too large to write.
        DoesNotFitError: The engine's buffers or registers are too small for the layers.
        BadFileError: The design's file is missing or damaged.
        NeurosarError: Amaranth is missing, a layer is unknown, or the folder has files of these
            names that neurosar did not write.

    Example:
        ```python
        from neurosar import rtl

        project = rtl.write("rtl", target="zynq7020")
        print(project.design.fft)
        ```
    """
    sources.require_amaranth()
    project = _project(Path(folder), design, target, layers)
    _log.info("Writing Verilog and the vectors of %d layers into %s", len(project.cases), folder)
    with filling(project.folder, len(project.cases), design, target) as aside:
        staged = replace(project, folder=aside)
        staged.write_vectors()
        staged.write_sources()
    return project


def _project(
    folder: Path,
    given: Design | FpgaRun | str | Path | None,
    target: str | Path | None,
    layers: Sequence[str] | Sequence[Case],
) -> Project:
    """Chooses the design and the layers to write, and notes what they leave unchecked."""
    if isinstance(given, str | Path) and h5py.is_hdf5(given):
        given = load_fpga_run(Path(given))
    run = given if isinstance(given, FpgaRun) else None
    fpga = run.hardware if run and target is None else load_fpga(target or DEFAULT_TARGET)
    design = samples.default_design(fpga) if given is None else load_design(given)

    cases = [layer for layer in layers if isinstance(layer, Case)]
    names = [layers] if isinstance(layers, str) else [x for x in layers if isinstance(x, str)]
    notes: list[str] = []
    are_own = bool(cases) and not names
    if run and not are_own:
        of_run, notes = samples.cases_of_run(run, names, dram_of(fpga))
        cases += of_run
    elif names:
        raise NeurosarError("Layers can be named only with a run of neurosar fpga. Give its file.")
    elif design.fft is None:
        raise UnsupportedError(
            "The design has no FFT engine, and only that engine has RTL. "
            "Give it an 'fft' section, or leave it out to get a default design."
        )
    elif not cases:
        cases = samples.sample_cases(design, dram_of(fpga))
        notes.append("The vectors have random weights and inputs.")
        notes += samples.left_out(design, cases)
    if not are_own:
        cases += probe_cases(design, dram_of(fpga))
    for case in cases:
        if (case.layer.layout.engine, case.layer.words) != (design.fft, design.words):
            raise NeurosarError(f"Case '{case.name}' is for another design. Make it with this one.")
    notes += _weaknesses(cases)

    used = resources(design, fpga)
    engine = used.by_unit["FFT engine"]
    notes.append(
        f"On {fpga.name}, the engine takes an estimated {engine.dsps:,} of {fpga.dsps:,} DSP "
        f"blocks and {engine.ram_blocks:,} of {fpga.ram_blocks:,} RAM blocks."
    )
    if over := excess(used.total, fpga):
        notes.append(f"The whole design does not fit. It needs {over}.")
    return Project(folder, design, cases, notes)


def _weaknesses(cases: list[Case]) -> Iterator[str]:
    """Yields a note on each thing that a pass with these vectors would not show."""
    layout = max((case.layer.layout for case in cases), key=lambda layout: layout.size)
    if layout.size < layout.engine.size:
        yield (
            f"No layer here has an FFT size over {layout.size}, so the engine's stages for sizes "
            f"up to {layout.engine.size} are not exercised."
        )
    if idle := [each for each in SATURATING if not any(c.overflows[each] for c in cases)]:
        yield f"No layer here reaches these saturators, so they are not checked: {', '.join(idle)}."
    bounded = filter(None, map(deviation, reversed(cases)))
    if not any(each.bound < _LOOSE * each.signal for each in bounded):
        yield (
            f"In no layer here is the bound on rounding under {_LOOSE:.0%} of the outputs, so the "
            "comparison with plain convolution shows little."
        )
    if flat := [case.name for case in cases if case.outputs.min() == case.outputs.max()]:
        yield f"All outputs have one value, and so say little of the arithmetic: {', '.join(flat)}."
