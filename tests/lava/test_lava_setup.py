"""Making Lava's environment, with stand-ins for the tools, and finding it."""

import io
import json
import os
import pickletools
import shutil
import sys
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from integer_networks import chain, graded, random_input

import neurosar
from neurosar import NeurosarError
from neurosar.lava import environment, install
from neurosar.lava.crossing import Packer
from neurosar.lava.stock import lower
from neurosar.network.readout import Readout

TOOL = """#!/bin/sh
PATH=/usr/bin:/bin
echo "$(basename "$0") $*" >> "$CALLS"
for word; do case $word in */lava-env-????????) folder=$word;; esac; done
[ -z "$folder" ] || { mkdir -p "$folder/bin"; cat > "$folder/bin/python"; } <<END
#!/bin/sh
echo '{"torch": "$TORCH"}'
END
[ -z "$folder" ] || chmod +x "$folder/bin/python"
[ -z "$OFFLINE" ] || { echo "could not resolve the host" >&2; exit 1; }
"""
PIP = """#!/bin/sh
PATH=/usr/bin:/bin
[ -z "$OFFLINE" ] && mkdir -p "$7/bin" && cp "$CALLS.tool" "$7/bin/uv"
"""


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """It has pip and no Lava. `has` gives it a tool, and `calls` tells what those were asked."""
    for name in ("NEUROSAR_LAVA_PYTHON", "MAMBA_EXE", "CONDA_EXE"):
        monkeypatch.delenv(name, raising=False)
    home, calls = tmp_path / "my data", tmp_path / "calls"
    settings = {"NEUROSAR_LAVA_HOME": home, "PATH": tmp_path / "bin", "CALLS": calls}
    for name, value in (settings | {"TORCH": "2.10.0+cpu"}).items():
        monkeypatch.setenv(name, str(value))
    program(tmp_path / "calls.tool", TOOL)
    monkeypatch.setattr(sys, "executable", str(program(tmp_path / "own" / "python", PIP)))
    monkeypatch.setattr(install, "_problem", lambda: "this is Python 3.12")
    monkeypatch.setattr(environment, "try_lava", lambda python: None)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e11))
    return SimpleNamespace(
        home=home,
        has=lambda tool: program(tmp_path / "bin" / tool, TOOL),
        calls=lambda: calls.read_text().splitlines(),
        made=lambda: sorted(home.glob("lava-env-*")),
    )


def test_it_is_made_once_shown_and_removed(machine, command):
    machine.has("micromamba"), machine.has("uv")
    assert "Lava is ready" in command("lava setup")
    command("lava setup")
    [call], [first] = machine.calls(), machine.made()
    assert call.startswith("micromamba create")
    assert "--override-channels --channel conda-forge" in call
    assert " pytorch>=2.10 " in call
    python = json.loads(command("lava status --json"))["python"]
    assert Path(python).resolve() == first / "bin/python"

    command("lava setup --force")
    assert len(machine.made()) == 1
    assert not first.exists()
    (machine.home / "lava-env-notes").mkdir()
    assert "Removed" in command("lava remove")
    assert machine.made() == [machine.home / "lava-env-notes"]
    assert "There is no environment" in command("lava remove")
    with pytest.raises(
        SystemExit, match="has not been made. Make it once with: neurosar lava setup"
    ):
        command("lava status")


def test_with_pip_alone_uv_is_fetched_and_lavas_torch_is_not(machine):
    environment.set_up()
    _, others, lava = machine.calls()
    assert " torch>=2.10 " in others
    assert "lava-dl" not in others
    assert lava.endswith("--no-deps lava-nc==0.10.0 lava-dl==0.6.0")
    assert len(machine.made()) == 1


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("OFFLINE", "1", "(?s)could not resolve the host.*must reach conda-forge"),
        ("TORCH", "2.9.1", "torch 2.9.1, on which a checkpoint can run code"),
    ],
)
def test_a_failure_keeps_the_old_environment(machine, monkeypatch, variable, value, message):
    machine.has("conda")
    environment.set_up()
    old = machine.made()
    monkeypatch.setenv(variable, value)
    with pytest.raises(NeurosarError, match=message):
        environment.set_up(anew=True)
    assert machine.made() == old == [install.lava_python().resolve().parents[1]]


def test_a_damaged_environment_is_named_and_made_again(machine):
    environment.set_up()
    install.lava_python().unlink()
    with pytest.raises(NeurosarError, match="is damaged"):
        install.lava_python()
    environment.set_up()
    assert install.has_lava()


def test_a_second_setup_waits_for_the_first(machine):
    machine.home.mkdir()
    is_waiting = threading.Event()
    second = threading.Thread(
        target=environment.set_up, args=(None, False, lambda _: is_waiting.set())
    )
    with FileLock(machine.home / "lava-env.lock"):
        second.start()
        assert is_waiting.wait(10)
        assert not machine.made()
    second.join()
    assert install.has_lava()


def test_where_it_cannot_be_made_the_way_out_is_named(machine, monkeypatch):
    def refused(message, tool=None):
        with pytest.raises(NeurosarError, match=message):
            environment.set_up(tool)
        assert not machine.made()

    refused("Unknown tool 'apt'", "apt")
    refused("mamba is not on the PATH", "mamba")
    monkeypatch.setenv("OFFLINE", "1")
    refused("Install micromamba .* or uv")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2e9))
    refused("needs 8 GB, .* has 2.0 GB free. Make room, or set NEUROSAR_LAVA_HOME")
    (machine.home / "lava-env").mkdir()
    refused("was not made by")
    monkeypatch.setenv("NEUROSAR_LAVA_HOME", f"{sys.executable}/below")
    refused("Cannot write in .* Set NEUROSAR_LAVA_HOME")
    monkeypatch.setattr(install, "os", SimpleNamespace(name="nt"))
    refused("On Windows, run `wsl --install`")


def test_without_lava_each_use_says_what_to_do(machine, monkeypatch):
    network = chain(0)
    with pytest.raises(NeurosarError, match="3.12.* `neurosar lava setup`.*python' -m pip install"):
        neurosar.to_lava(network, steps=2)
    with pytest.raises(NeurosarError, match="Make it once with: neurosar lava setup"):
        neurosar.simulate(network, random_input(network, 2, 2), backend="lava")
    monkeypatch.setenv("NEUROSAR_LAVA_PYTHON", "nowhere")
    with pytest.raises(NeurosarError, match="NEUROSAR_LAVA_PYTHON names nowhere, which is not"):
        install.lava_python()


def test_a_job_names_nothing_of_numpy_or_of_the_user():
    network = replace(graded(0), readout=Readout(function=lambda x: x, function_shape=(2,)))
    Packer(file := io.BytesIO()).dump([lower(network), np.float32(2), np.dtype("u1")])
    words = {word for _, word, _ in pickletools.genops(file.getvalue()) if isinstance(word, str)}
    assert "neurosar.lava.wiring" in words
    assert not [word for word in words if word.startswith(("numpy", "scipy", "test_", "pydantic"))]
    with pytest.raises(NeurosarError, match="PosixPath cannot be sent"):
        Packer(io.BytesIO()).dump(Path())


@pytest.mark.lava
def test_the_worker_sees_nothing_of_the_callers_path(tmp_path, monkeypatch):
    if install.lava_python() == Path(sys.executable):
        pytest.skip("This Python has Lava itself")
    for name in ("neurosar", "numpy"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('a stale copy')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    monkeypatch.chdir(tmp_path)
    network = chain(0)
    run = neurosar.simulate(network, spikes := random_input(network, 6, 2), backend="lava")
    assert (run.output == neurosar.simulate(network, spikes).output).all()
    assert run.provenance.versions["lava-nc"] == "0.10.0"
