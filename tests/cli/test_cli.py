import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from neurosar.cli import main
from neurosar.models.model_code import build_model

MODEL = """
import snntorch as snn
import torch
from torch import nn

print("a script's own chatter")

class Net(nn.Module):
    def __init__(self, hidden=5, squash=False):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(12, hidden), nn.Linear(hidden, 3)
        self.act = nn.Softmax(0) if squash else nn.Identity()
        self.lif1, self.lif2 = (snn.Leaky(0.9, 0.2, reset_mechanism="zero") for _ in range(2))

    def forward(self, x):
        mem1, mem2, out = self.lif1.init_leaky(), self.lif2.init_leaky(), []
        for step in x:
            spk, mem1 = self.lif1(self.act(self.fc1(step.flatten(1))), mem1)
            spk, mem2 = self.lif2(self.fc2(spk), mem2)
            out.append(spk)
        return torch.stack(out)
"""
CONVERT = "convert w.pt --model m.py:Net --arg hidden=7 --input-shape 3,4 --steps 6"


@pytest.fixture
def neurosar(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with a model, its weights and data. Gives (error, printed)."""
    monkeypatch.chdir(tmp_path)
    Path("m.py").write_text(MODEL)
    torch.manual_seed(0)
    torch.save(build_model("m.py:Net", {"hidden": 7}).state_dict(), "w.pt")
    images = np.random.default_rng(0).integers(0, 256, (9, 3, 4), np.uint8)
    np.savez("d.npz", images=images, labels=np.arange(9) % 3)

    def run(command):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["neurosar", *shlex.split(command)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().out

    return run


def test_the_main_job(neurosar):
    commands = [
        f"{CONVERT} --data d.npz -o net.h5",
        "simulate net.h5 --data d.npz -o run.h5",
        "report run.h5 run.h5 -o r.json",
        "export net.h5 -o net.net",
        "export net.h5 -o net.nir --dt 1e-4",
        "convert net.nir --dt 1e-4 -o again.h5",
        "convert net.net -o again.h5",
    ]
    for command in commands:
        error, printed = neurosar(command)
        assert (error, "Wrote" in printed) == (0, True)
        assert json.loads(neurosar(f"{command} --json")[1])
    [run, _] = json.loads(Path("r.json").read_text())["runs"]
    assert (run["samples"], run["steps"], run["target"]) == (9, 6, "loihi2")
    assert run["accuracy"]["before"]["accuracy"] == pytest.approx(
        run["accuracy"]["after"]["accuracy"], abs=0.12
    )


@pytest.mark.slow
def test_an_edited_chip_and_a_pinned_mapping_work_everywhere(neurosar):
    assert all(name in neurosar("targets")[1] for name in ("float", "loihi1", "loihi2", "rolls"))
    assert neurosar("targets LOIHI2 -o mine.yaml")[0] == 0
    assert "may hold your edits" in neurosar("targets loihi2 -o mine.yaml")[0]
    Path("mine.yaml").write_text(Path("mine.yaml").read_text().replace("value: 8192", "value: 2"))
    assert json.loads(neurosar("targets mine.yaml --json")[1])["cores"]["neurons"]["value"] == 2
    assert "ASSUMED: as Loihi 1" in neurosar("targets mine.yaml")[1]

    printed = neurosar(f"{CONVERT} --target mine.yaml --save-mapping map.yaml -o net.h5")[1]
    assert "It takes 6 cores on 1 chip. The tightest limit is neurons" in printed
    Path("map.yaml").write_text("layers:\n  lif2: {cores: [127, 128, 129]}\n")
    printed = neurosar(f"{CONVERT} --target mine.yaml --mapping map.yaml -o net.h5")[1]
    assert "It takes 7 cores on 2 chips" in printed
    neurosar("simulate net.h5 --data d.npz -o run.h5")
    assert "saved as .html" in neurosar("report run.h5 -o r.md -o r.jpg")[0]
    assert not Path("r.md").exists()
    assert neurosar("report run.h5 -o r.md -o r.html")[0] == 0
    assert "Yes, on 2 chips. 7 cores of loihi2 (mine.yaml)" in Path("r.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "value: 8192",
            "value: 0",
            "cores.neurons.value: Input should be greater than or equal to 1",
        ),
        ("unit: KB", "unit: kilos", "cores.memory.unit: Input should be 'bytes', 'kb' or 'mb'"),
        (
            "value: 16\n    unit: bits",
            "value: 0\n    unit: bits",
            "partial_sums needs ranges.graded",
        ),
        ("unit: mW", "unit: MW", "energy.static_power.unit"),
        ("  width:", "  wide:", "mesh.width: Field required; mesh.wide: Extra"),
        ("{1: ", "{one: ", "timing.barrier.value.one"),
        ("\nmesh:", "\nmash:", "mash: Extra"),
    ],
)
def test_a_mistake_in_a_chips_cores_names_the_field(neurosar, old, new, message):
    neurosar("targets loihi2 -o mine.yaml")
    Path("mine.yaml").write_text(Path("mine.yaml").read_text().replace(old, new))
    assert message in neurosar("targets mine.yaml")[0]


def with_nan():
    state = torch.load("w.pt", weights_only=True)
    state["fc2.weight"][0, 0] = torch.nan
    torch.save(state, "w.pt")


def truncated(name):
    return lambda: Path(name).write_bytes(Path(name).read_bytes()[:-200])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prepare", "command", "message"),
    [
        (
            None,
            CONVERT.replace("=7", "=6"),
            "'fc1.weight' is [7, 12] there and [6, 12] in the model",
        ),
        (
            None,
            CONVERT.replace("3,4", "3,5"),
            "fails on input of shape [6, 3, 3, 5] (m.py, line 18)",
        ),
        (None, CONVERT.replace("3,4", "three"), "whole numbers such as 2,64,64"),
        (None, CONVERT.replace(":Net", ":Nett"), "m.py has no 'Nett'. Its models: Net"),
        (
            None,
            f"{CONVERT} --arg squash=true",
            "'softmax' in layer 'act' (Softmax) (m.py, line 18)",
        ),
        (None, f"{CONVERT} --arg size=1", "Cannot build Net"),
        (None, f"{CONVERT} --target loihi9", "Unknown target 'loihi9'"),
        (None, "convert w.pt", "--model FILE.py:CLASS"),
        (with_nan, CONVERT, "'fc2.weight' holds NaN"),
        (truncated("w.pt"), CONVERT, "w.pt is truncated"),
        (truncated("net.h5"), "simulate net.h5 --data d.npz", "net.h5 is truncated"),
        (truncated("d.npz"), "simulate net.h5 --data d.npz", "d.npz is truncated"),
        (None, "simulate net.h5 --data none.npz", "none.npz does not exist"),
        (None, "simulate net.h5 --data d.npz --record lif9", "The layers: x, lif1, lif2"),
        (None, "simulate net.h5 --data d.npz --steps 0", "steps must be a whole number from 1"),
        (None, "report net.h5", "this is a neurosar network, where a neurosar run or FPGA run"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(neurosar, prepare, command, message):
    neurosar(f"{CONVERT} -o net.h5")
    Path("out.json").write_text("kept")
    if prepare:
        prepare()
    before = {path for path in Path().iterdir() if path.is_file()}
    error, _ = neurosar(f"{command} -o out.json")
    assert message in error
    assert Path("out.json").read_text() == "kept"
    assert {path for path in Path().iterdir() if path.is_file()} == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "export net.h5 --dt 1e-4 -o out.nir",
        "export net.h5 -o out.net",
        "simulate net.h5 --data d.npz -o out.h5",
    ],
)
def test_a_full_disk_keeps_the_old_file(neurosar, command):
    resource = pytest.importorskip("resource")
    neurosar(f"{CONVERT} -o net.h5")
    assert neurosar(command)[0] == 0
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    result = subprocess.run(
        [sys.executable, "-m", "neurosar", *command.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (
        1,
        f"Error: Cannot write {command.split()[-1]}: File too large.\n",
    )
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_verbose_shows_the_log_on_stderr_and_keeps_the_json_clean(neurosar):
    neurosar(f"{CONVERT} -o net.h5")
    neurosar("simulate net.h5 --data d.npz -o run.h5")
    quiet, verbose = (
        subprocess.run(
            [sys.executable, "-m", "neurosar", *options, "report", "run.h5", "--json"],
            capture_output=True,
            text=True,
            check=True,
        )
        for options in ([], ["--verbose"])
    )
    assert (quiet.stderr, "s] Reading run.h5\n" in verbose.stderr) == ("", True)
    assert json.loads(verbose.stdout) == json.loads(quiet.stdout)


def test_a_command_that_has_loaded_triton_ends_quietly():
    pytest.importorskip("triton")
    line = [sys.executable, "-c", "import triton, neurosar.cli; neurosar.cli.main()", "targets"]
    assert subprocess.run(line, capture_output=True, check=True).stderr == b""


def test_the_demo_leaves_a_users_files_alone(neurosar):
    Path("model.pt").write_text("mine")
    assert "would overwrite model.pt" in neurosar("demo -o .")[0]


def test_an_input_is_never_overwritten(neurosar):
    assert "w.pt is also an input" in neurosar(f"{CONVERT} -o w.pt")[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", ["numpy", "torch"]),
        ("simulate net.h5 --data d.npz", ["torch", "lava"]),
        ("report run.h5", ["torch", "numba"]),
    ],
)
def test_commands_load_only_what_they_need(neurosar, command, unwanted):
    neurosar(f"{CONVERT} -o net.h5")
    neurosar("simulate net.h5 --data d.npz -o run.h5")
    call = [sys.executable, "-X", "importtime", "-m", "neurosar", *command.split()]
    log = subprocess.run(call, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in loaded
    assert loaded.isdisjoint(unwanted)


@pytest.mark.slow
def test_the_demo_learns_says_synthetic_and_prints_commands_that_work(neurosar, monkeypatch):
    error, printed = neurosar("demo -o here")
    [run] = json.loads(Path("here/report.json").read_text())["runs"]
    assert (error, run["synthetic"], "synthetic samples" in printed) == (0, True, True)
    assert run["accuracy"]["after"]["accuracy"] > 0.85
    monkeypatch.chdir("here")
    commands = printed.replace("\\\n", "").split("\n  neurosar ")[1:]
    assert commands
    for command in commands:
        assert neurosar(command)[0] == 0
    assert json.loads(Path("report.json").read_text())["runs"][0]["accuracy"] == run["accuracy"]
