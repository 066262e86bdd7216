"""The circuit against the emulator. Each build takes seconds, so two serve all tests here."""

import json
import re
import resource
import shutil
import subprocess
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import places
import pytest
from circuits import design_of, overdriven, random_case, synthesise
from manual import run_python_of

from neurosar import NeurosarError, rtl
from neurosar.errors import DoesNotFitError, UnsupportedError
from neurosar.fpga import emulate
from neurosar.fpga.design import Design, Dram, Plan, Words
from neurosar.fpga.design_file import save_design
from neurosar.fpga.graph import INPUT, Activation, Cnn, CnnLayer, Conv
from neurosar.fpga.resources import engine_usage
from neurosar.fpga.schedule import fft_jobs
from neurosar.rtl import samples, sources, verilator
from neurosar.rtl.registers import register_widths
from neurosar.rtl.samples import square
from neurosar.targets.fpga import load_fpga

DESIGN = design_of(16, 3, 2)
NARROW = Words(activation=6, weight=7, spectrum=10, twiddle=8, accumulator=16)
SMALL = design_of(8, 2, 1, NARROW, weight_rows=2, input_depth=80, accumulator_depth=160)
DRAM = Dram(64, 16, 3)
STORED = places.STORED / "rtl-v2"


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    if not shutil.which("verilator"):
        pytest.skip("Verilator is not installed")
    project = rtl.Project(tmp_path_factory.mktemp("rtl"), DESIGN, [])
    project.write_sources()
    with verilator.built(project.folder, jobs=1, optimisation=0) as program:
        yield program


@pytest.fixture
def checks(bench, tmp_path):
    def run(cases, edit=lambda folder: None):
        project = rtl.Project(tmp_path, DESIGN, cases)
        project.write_vectors()
        edit(tmp_path / "vectors/0")
        return project.run(bench)

    return run


def small_case(**settings):
    plan = Plan("split-composite", 8, 2, blocks=2, output_groups=2)
    return rtl.Case.of("small", square(4, 3, 5), DESIGN, plan, DRAM, **settings)


def tiny_cnn():
    rng, padding = np.random.default_rng(0), ((1, 1), (1, 1))
    first = Conv(rng.normal(size=(3, 2, 3, 3)), np.zeros(3), (2, 2), padding)
    second = Conv(rng.normal(size=(3, 3, 3, 3)), np.zeros(3), padding=padding)
    layers = (
        CnnLayer("strided", first, (INPUT,), (3, 7, 7), Activation("relu")),
        CnnLayer("plain", second, ("strided",), (3, 7, 7)),
        CnnLayer("again", second, ("plain",), (3, 7, 7)),
    )
    return Cnn("tiny", (2, 14, 14), layers)


def tiny_run(method):
    design = Design(array=SMALL.array, fft=SMALL.fft, words=NARROW)
    return emulate(tiny_cnn(), target="zynq7020", method=method, design=design, batch=2)


@pytest.mark.slow
def test_random_layers_equal_the_emulator(checks):
    rng = np.random.default_rng(0)
    cases = [random_case(rng, DESIGN, 4000) for _ in range(24)]
    cases += [overdriven(case, bits) for bits, case in zip((4, 6, 8, 10), cases, strict=False)]
    found = checks(cases)
    assert [check.differences for check in found] == [[]] * len(cases)

    plans = [case.layer.layout.plan for case in cases]
    assert {plan.fft_size for plan in plans} == {4, 8, 16}
    assert {plan.p for plan in plans} == {1, 2, 4}
    assert {plan.spectra for plan in plans} == {"stored", "on-chip"}
    saturated = {place for case in cases for place in case.layer.run(case.inputs)[1]}
    assert saturated >= {"spectrum", "inverse FFT", "overlap-add", "output"}
    slowed = [check.under_back_pressure["cycles"] > check.circuit["cycles"] for check in found]
    assert sum(slowed) > len(cases) / 2


@pytest.mark.slow
def test_the_bench_counts_what_a_hand_calculation_gives(checks):
    """12 x 12 pixels are 4 tiles of 6 x 6, of 34 kept bins. 6 x 4 channels fill the lanes."""
    plan = Plan("overlap-add", 8, blocks=4, output_groups=2)
    [check] = checks([rtl.Case.of("by hand", square(6, 4, 12), DESIGN, plan, DRAM)])
    assert check.passed
    assert check.circuit["dram reads of activations"] == 6 * 144
    assert check.circuit["dram reads of weights"] == 6 * 4 * 64 + 4
    assert check.circuit["compared outputs"] == 4 * 144
    assert check.circuit["weights reads"] == 6 * 4 * 64
    assert check.circuit["multiply cycles"] == 2 * 2 * 4 * 34
    assert check.circuit["overlap writes"] == 4 * (4 * 64 - 14 * 14)


@pytest.mark.slow
def test_blocks_that_complete_no_pixel_send_nothing(checks):
    """Without padding, a 4 x 4 kernel's first outputs come from the fourth tile."""
    shape = square(1, 1, 6, 4)
    unpadded = replace(shape.rows, before=0, after=0)
    shape = replace(shape, rows=unpadded, columns=unpadded)
    case = rtl.Case.of("empty", shape, DESIGN, Plan("overlap-add", 4, blocks=5), DRAM)
    assert [stage.jobs for stage in case.counts.stages[-2:]] == [36, 9]
    assert checks([case])[0].differences == []


def change_line(path, line, change):
    lines = path.read_text().split()
    lines[line] = f"{change(int(lines[line], 16)):x}"
    path.write_text("\n".join(lines) + "\n")


@pytest.mark.slow
def test_a_wrong_weight_fails(checks):
    [check] = checks(
        [small_case()], lambda at: change_line(at / "kernels.hex", 7, lambda x: x ^ 64)
    )
    assert [each.split(":")[0] for each in check.differences] == [
        "wrong outputs",
        "wrong outputs under back-pressure",
    ]


@pytest.mark.slow
def test_the_benchs_exit_status_is_its_verdict(bench, tmp_path):
    """The vectors are those of project format 1, as it was released."""

    def verdict():
        result = subprocess.run([bench], cwd=tmp_path, capture_output=True, text=True)
        return re.search("PASSED|FAILED", result.stdout)[0], result.returncode

    assert verdict() == ("FAILED", 1)
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    assert verdict() == ("PASSED", 0)
    change_line(tmp_path / "vectors/0/outputs.hex", 0, lambda x: x ^ 1)
    assert verdict() == ("FAILED", 1)


@pytest.mark.parametrize("stored", ["rtl-v1", "rtl-v2"])
def test_a_stored_project_can_be_written_again(tmp_path, no_verilog, stored):
    shutil.copytree(places.STORED / stored, tmp_path, dirs_exist_ok=True)
    case = rtl.Case.of("stored", square(2, 2, 2), DESIGN, Plan("overlap-add", 4), DRAM)
    rtl.write(tmp_path, DESIGN, layers=[case])
    assert files_in(tmp_path) == files_in(STORED)


@pytest.mark.slow
def test_a_latency_that_is_one_cycle_off_fails(checks, monkeypatch):
    latency = fft_jobs._multiply_latency
    monkeypatch.setattr(fft_jobs, "_multiply_latency", lambda lanes: latency(lanes) + 1)
    [check] = checks([small_case()])
    [difference] = check.differences
    assert re.fullmatch(r"cycles: [\d,]+ in the circuit, [\d,]+ emulated", difference)


@pytest.mark.slow
def test_a_wrong_register_fails_and_ends_the_run(checks):
    address = list(register_widths(DESIGN.fft)).index("last_input_group")
    first, second = checks(
        [small_case(), small_case()],
        lambda at: change_line(at / "registers.hex", address, lambda x: x + 1),
    )
    assert first.circuit["stray beats"]
    assert "the circuit did not finish an earlier layer" in second.differences[0]


@pytest.mark.slow
@pytest.mark.parametrize("file", ["../layers.hex", "dram.hex", "outputs.hex"])
def test_the_bench_does_not_pass_without_its_vectors(checks, file):
    with pytest.raises(NeurosarError, match="FAILED: a file is missing"):
        checks([small_case()], lambda at: (at / file).unlink())


@pytest.mark.slow
def test_a_counter_that_the_bench_lacks_fails(checks):
    [check] = checks([small_case()])
    del check.circuit["wrong outputs"]
    assert check.differences == ["wrong outputs: not counted by the bench"]


@pytest.fixture(scope="module")
def run_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "run.h5"
    tiny_run("split-composite").save(path)
    return path


@pytest.mark.slow
def test_the_command_verifies_a_run_and_yosys_agrees(command, run_file, tmp_path, monkeypatch):
    if not (shutil.which("verilator") and shutil.which("yosys")):
        pytest.skip("Verilator or Yosys is not installed")
    built = verilator.built
    monkeypatch.setattr(verilator, "built", lambda folder, _: built(folder, 1, optimisation=0))
    folder = tmp_path / "my rtl"
    result = json.loads(command(f"rtl {run_file} -o '{folder}' --verify --json"))
    assert result["passed"]
    assert "modelled only" in result["notes"][-1]
    assert "initial" not in (folder / "fft_engine.v").read_text()
    cycles = {check["name"]: check["circuit"]["cycles"] for check in result["checks"]}
    counts = tiny_run("split-composite").counts
    assert list(cycles.items())[:2] == [
        (name, counts[name].cycles) for name in ("strided", "plain")
    ]
    assert [layer["registers"]["lowest"] == 0 for layer in result["layers"][:2]] == [True, False]
    assert "saturating kernels" in cycles
    assert json.loads((folder / "engine.json").read_text())["layers"] == result["layers"]

    found = synthesise(folder, whole=False)
    estimate = engine_usage(SMALL.fft, NARROW, load_fpga("zynq7020"))
    assert (found["dsps"], found["ram_blocks"]) == (estimate.dsps, estimate.ram_blocks)


@pytest.fixture
def no_verilog(monkeypatch):
    monkeypatch.setattr(rtl.Project, "write_sources", lambda project: None)


@pytest.mark.slow
def test_the_manuals_example_runs(bench, tmp_path, monkeypatch, capsys, no_verilog):
    """Its design is the one that `bench` has built."""
    monkeypatch.setattr(verilator, "built", lambda *_: nullcontext(bench))
    monkeypatch.chdir(tmp_path)
    run_python_of("docs/rtl.md")
    assert re.fullmatch(r"True \[\] (\d+) \1\n", capsys.readouterr().out)


def test_a_difference_is_shown_and_fails_the_command(
    command, run_file, tmp_path, monkeypatch, capsys, no_verilog
):
    check = rtl.Check("plain", {"cycles": 1000}, {"cycles": 1001}, {"cycles": 2000})
    monkeypatch.setattr(verilator, "require_verilator", lambda: None)
    monkeypatch.setattr(rtl.Project, "verify", lambda project, _: [check] * len(project.cases))
    with pytest.raises(SystemExit, match="1"):
        command(f"rtl {run_file} --layer plain -o {tmp_path} --verify")
    assert "plain: cycles: 1,001 in the circuit, 1,000 emulated" in capsys.readouterr().out


def test_a_design_file_gets_the_layers_that_it_can_run(command, tmp_path, no_verilog):
    save_design(SMALL, tmp_path / "design.yaml")
    text = command(f"rtl {tmp_path}/design.yaml -o {tmp_path}/rtl")
    assert "2 x 1 lanes" in text
    assert "on-chip spectra" in text
    assert "Left out, as too large for this engine: ResNet18 layer1.0.conv1.\n" in text
    assert "not checked" not in text


def test_the_largest_fft_runs_or_a_note_says_so(tmp_path, no_verilog):
    project = rtl.write(tmp_path, design_of(16, 1, 1, overlap_depth=1, input_depth=130))
    assert max(case.layer.layout.size for case in project.cases) == 16
    assert "not exercised" not in str(project.notes)
    project = rtl.write(tmp_path, design_of(16, 1, 1, overlap_depth=1, input_depth=129))
    assert "sizes up to 16 are not exercised" in str(project.notes)


def test_notes_say_what_a_pass_would_not_show(tmp_path, no_verilog):
    blank = Conv(np.zeros((3, 4, 3, 3)), np.zeros(3))
    notes = rtl.write(tmp_path, DESIGN, layers=[small_case(conv=blank)]).notes
    assert "say little of the arithmetic: small." in str(notes)
    assert "not checked: kernel transform, spectrum, inverse FFT, overlap-add, output." in str(
        notes
    )
    assert "shows little" in str(rtl.write(tmp_path, design_of(8, 1, 1, Words.of(4))).notes)
    assert "shows little" not in str(rtl.write(tmp_path, design_of(8, 1, 1, Words.of(8))).notes)
    run = tiny_run("overlap-add")
    assert "other cycles" not in str(rtl.write(tmp_path, run).notes)
    counts = run.counts | {"plain": replace(run.counts["plain"], cycles=1)}
    run = replace(run, schedule=replace(run.schedule, counts=counts))
    assert "other cycles for plain" in str(rtl.write(tmp_path, run).notes)


def files_in(folder):
    paths = folder.rglob("*")
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in paths}


def test_writing_again_removes_old_vectors_and_nothing_else(tmp_path, no_verilog):
    used, fresh = tmp_path / "used", tmp_path / "a/b c"
    rtl.write(used, DESIGN, layers=[small_case(seed=seed) for seed in (1, 2, 3)])
    own = {"top.v": b"mine", "vectors/2": False, "vectors/2/mine.hex": b"mine"}
    for name in ("top.v", "vectors/2/mine.hex"):
        (used / name).write_bytes(b"mine")
    for folder in (used, fresh):
        rtl.write(folder, DESIGN, layers=[small_case()])
    assert files_in(used) == files_in(fresh) | own


@pytest.mark.parametrize("name", ["bench.sv", "engine.json", "vectors/0/inputs.hex"])
def test_the_users_own_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text('{"layers": ["mine"]}')
    before = files_in(tmp_path)
    with pytest.raises(NeurosarError, match="may be your own"):
        rtl.write(tmp_path, DESIGN, layers=[small_case()])
    assert files_in(tmp_path) == before


def test_a_full_disk_or_ctrl_c_never_leaves_a_mixture_to_run(tmp_path, monkeypatch, no_verilog):
    rtl.write(tmp_path, DESIGN, layers=[small_case()])
    before, limits = files_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    cases = [small_case(seed=1)]
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(NeurosarError, match="File too large"):
            rtl.write(tmp_path, DESIGN, layers=cases)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files_in(tmp_path) == before

    def move(path, to, moved=Path.replace):
        if to == tmp_path / "vectors/0/kernels.hex":
            raise KeyboardInterrupt
        return moved(path, to)

    monkeypatch.setattr(Path, "replace", move)
    with pytest.raises(KeyboardInterrupt):
        rtl.write(tmp_path, DESIGN, layers=cases)
    assert files_in(tmp_path).keys() == before.keys() - {"vectors/layers.hex"}


@pytest.mark.parametrize("target", ["zynq7020", "zcu102"])
def test_the_default_design_runs_resnet18s_layer(target):
    fpga = load_fpga(target)
    design = samples.default_design(fpga)
    assert engine_usage(design.fft, design.words, fpga).dsps <= fpga.dsps
    assert samples.sample_cases(design, DRAM)[0].name.startswith("ResNet18")


def test_a_missing_verilator_gives_the_install_command(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="sudo apt-get install verilator"):
        command(f"rtl -o {tmp_path}/rtl --verify")
    assert not (tmp_path / "rtl").exists()


def test_a_missing_amaranth_gives_the_install_command(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match=r"pip install .*\[rtl\]"):
        command(f"rtl -o {tmp_path}/rtl")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"design": tiny_run("direct")}, "again with --method split-composite"),
        (lambda: {"design": Design(array=SMALL.array)}, "The design has no FFT engine"),
        (lambda: {"design": tiny_run("overlap-add"), "layers": ["fc"]}, "are: strided, plain"),
        (lambda: {"design": SMALL, "layers": ["plain"]}, "only with a run"),
        (lambda: {"design": SMALL, "layers": [small_case()]}, "is for another design"),
        (lambda: {"design": design_of(4, 1, 1, input_depth=9)}, "input depth of 10.*deeper"),
        (lambda: {"design": design_of(4, 1, 1, input_depth=1 << 26)}, "bits of memory"),
        (lambda: {"layers": [small_case(inputs=np.ones((1, 4, 5, 5)))]}, "must be integers"),
        (lambda: {"layers": [small_case(inputs=np.ones((4, 5, 5), int))]}, r"\(1, 4, 5, 5\)"),
    ],
)
def test_what_cannot_be_written_leaves_nothing(tmp_path, arguments, message):
    with pytest.raises(NeurosarError, match=message):
        rtl.write(tmp_path / "rtl", **arguments())
    assert not (tmp_path / "rtl").exists()


def test_callers_can_tell_a_small_engine_from_none(tmp_path):
    with pytest.raises(DoesNotFitError):
        rtl.write(tmp_path, design_of(4, 1, 1, input_depth=9))
    with pytest.raises(UnsupportedError):
        rtl.write(tmp_path, Design(array=SMALL.array))


def test_a_failure_of_yosys_is_explained_and_keeps_the_old_files(tmp_path, monkeypatch):
    verilog = pytest.importorskip("amaranth.back.verilog")

    def fail(*_, **__):
        raise verilog.YosysError("Traceback ...\nmmap failed")

    monkeypatch.setattr(verilog, "convert_fragment", fail)
    rtl.Project(tmp_path, DESIGN, [small_case(seed=1)]).write_vectors()
    before = files_in(tmp_path)
    with pytest.raises(NeurosarError, match="ulimit -v.*mmap failed"):
        rtl.write(tmp_path, DESIGN, layers=[small_case()])
    assert files_in(tmp_path) == before


def test_a_layer_that_overflows_a_register_is_refused(tmp_path):
    shape = square(1, 1, 1, 1)
    shape = replace(shape, rows=replace(shape.rows, length=70_000))
    case = rtl.Case.of("tall", shape, DESIGN, Plan("overlap-add", 4), DRAM)
    with pytest.raises(DoesNotFitError, match="rows_last_origin, which holds at most 65,535"):
        rtl.write(tmp_path, DESIGN, layers=[case])
