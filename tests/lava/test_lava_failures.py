"""A failure in Lava is an error, never a hang, and leaves nothing behind."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from integer_networks import chain, graded, random_input, residual
from places import HELPERS

import neurosar
from neurosar.lava import backend
from neurosar.lava.graph import Graph

pytestmark = [
    pytest.mark.lava,
    pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc"),
]

LONG_RUN = """
import neurosar, integer_networks as nets
network = nets.graded(0)
inputs = nets.random_input(network, 8, 5000)
neurosar.simulate(network, inputs, backend="lava", progress=lambda *_: print(flush=True))
"""


def started_here(folder):
    """The live processes that inherited this test's own TMPDIR."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if f"TMPDIR={folder}\0".encode() in (entry / "environ").read_bytes():
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def note_segments(folder, segments, is_over):
    """Collect the files in /dev/shm that this test's own processes have mapped."""
    while not is_over.wait(0.1):
        for process in started_here(folder):
            with suppress(OSError):
                maps = Path(f"/proc/{process}/maps").read_text()
                segments.update(re.findall(r"/dev/shm/\S+", maps))


@pytest.fixture(autouse=True)
def _leaves_nothing(tmp_path, monkeypatch, request):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    segments, is_over = set(), threading.Event()
    watcher = threading.Thread(target=note_segments, args=(tmp_path, segments, is_over))
    watcher.start()
    yield
    is_over.set()
    watcher.join()
    deadline = time.monotonic() + 5
    while started_here(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not started_here(tmp_path)
    assert not list(tmp_path.iterdir())
    # A caller that is killed keeps its own OpenMP file; that one is not the back end's doing.
    left = [name for name in segments if Path(name).exists()]
    assert len(left) <= ("ends_with_its_caller" in request.node.name)


def disturb(folder, number, worker=False):
    """Start a long run, and signal one of its processes once it is under way."""
    network, sent = graded(0), []

    def progress(*_):
        if not sent:
            sent.append(next(p for p in started_here(folder) if (os.getpgid(p) == p) == worker))
            os.kill(sent[0], number)

    neurosar.simulate(network, random_input(network, 8, 5000), backend="lava", progress=progress)


@pytest.mark.parametrize("family", [chain, graded])
def test_a_good_run_leaves_nothing_either(family):
    network = family(0)
    neurosar.simulate(network, random_input(network, 2, 2), backend="lava")


def test_an_exception_in_a_lava_process_is_reported(monkeypatch):
    network = residual(0)
    graph = Graph(network)
    link, conv = next(iter(graph.synapses.items()))
    graph.synapses[link] = replace(conv, weight=conv.weight[:, :0])
    graph.wiring.network = replace(network, hardware=None)
    monkeypatch.setattr(backend, "lower", lambda _: graph)
    with pytest.raises(neurosar.NeurosarError, match="its process 'conv1' raised IndexError"):
        neurosar.simulate(network, random_input(network, 2, 2), backend="lava")


def test_an_exception_while_building_is_reported(monkeypatch):
    network = residual(0)
    graph = Graph(replace(network, hardware=None))
    link, conv = next(iter(graph.synapses.items()))
    graph.synapses[link] = replace(conv, groups=97)
    monkeypatch.setattr(backend, "lower", lambda _: graph)
    with pytest.raises(neurosar.NeurosarError, match="Lava failed: ValueError.*groups"):
        neurosar.simulate(network, random_input(network, 2, 2), backend="lava")


@pytest.mark.parametrize("worker", [False, True])
def test_a_killed_process_is_reported(tmp_path, worker):
    with pytest.raises(neurosar.NeurosarError, match="was killed by signal 9"):
        disturb(tmp_path, signal.SIGKILL, worker)


def test_a_stall_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("NEUROSAR_LAVA_TIMEOUT", "6")
    with pytest.raises(neurosar.NeurosarError, match="Lava stalled: it stayed at step [1-9]"):
        disturb(tmp_path, signal.SIGSTOP)


def test_a_senseless_timeout_is_refused(monkeypatch):
    monkeypatch.setenv("NEUROSAR_LAVA_TIMEOUT", "soon")
    network = graded(0)
    with pytest.raises(neurosar.NeurosarError, match="seconds above 0, not 'soon'"):
        neurosar.simulate(network, random_input(network, 2, 2), backend="lava")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_run_ends_with_its_caller(tmp_path, number):
    with subprocess.Popen(
        [sys.executable, "-c", LONG_RUN],
        cwd=HELPERS,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # A shell's background jobs ignore Ctrl-C, and so would their children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as caller:
        assert caller.stdout.readline()
        assert len(started_here(tmp_path)) > 5
        caller.send_signal(number)
        assert caller.wait(10) == -number
