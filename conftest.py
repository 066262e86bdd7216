import importlib.util
import os
import shlex
import sys
from pathlib import Path

import pytest

BASELINES = ("torchvision", "timm", "pytorch_optimizer")
FRAMEWORKS = ("brevitas", "norse", "spikingjelly")
NO_SHARED_DATA = "NEUROSAR_TEST_DATA is not set"

# Each core has a worker of its own. BLAS and torch read this as they load, in the workers too.
os.environ["OMP_NUM_THREADS"] = "1"
# Triton reads this as it loads. With TRITON_INTERPRET=0, the same tests run on a GPU.
os.environ.setdefault("TRITON_INTERPRET", "1")


def folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def shared():
    """The reference checkpoint, the real ship images and the NIR paper's networks."""
    return folder_from("NEUROSAR_TEST_DATA")


@pytest.fixture(scope="session")
def netx_data():
    """tests/lava/lib/dl/netx from lava-dl's wheel."""
    return folder_from("NEUROSAR_NETX_DATA")


@pytest.fixture
def command(monkeypatch, capsys):
    """Gives what the command printed. An error becomes a SystemExit."""
    from neurosar.cli import main

    def run(line):
        monkeypatch.setattr(sys, "argv", ["neurosar", *shlex.split(line)])
        with pytest.raises(SystemExit) as end:
            main()
        if end.value.code:
            raise end.value
        return capsys.readouterr().out

    return run


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips",
        action="store_true",
        help=f"fail a test instead of skipping it, unless {NO_SHARED_DATA}",
    )


def pytest_xdist_auto_num_workers(config):
    """Starts no more workers than there are files to run, or cores that this process may use."""
    from joblib import cpu_count  # unlike xdist, it heeds a container's quota

    workers = cpu_count()
    paths = {Path(argument.partition("::")[0]) for argument in config.args}
    if all(path.is_file() for path in paths):
        workers = min(workers, len(paths))
    return workers if workers > 1 else 0


def pytest_itemcollected(item):
    if item.get_closest_marker("in_lava"):
        item.add_marker(pytest.mark.lava)
    if item.get_closest_marker("lava") or item.get_closest_marker("baselines"):
        item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    from neurosar.lava.install import SETUP, has_lava

    if item.get_closest_marker("in_lava") and importlib.util.find_spec("lava") is None:
        pytest.skip("This Python does not have Lava itself")
    if item.get_closest_marker("lava") and not has_lava():
        pytest.skip(f"Lava's environment is not there; run {SETUP}")
    if "cuda" in item.nodeid and importlib.util.find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    for name in FRAMEWORKS:
        if item.get_closest_marker(name) and importlib.util.find_spec(name) is None:
            pytest.skip(f"{name} is not installed; CONTRIBUTING.md says how to add it")
    if item.get_closest_marker("baselines") and not all(map(importlib.util.find_spec, BASELINES)):
        pytest.skip("The extra 'baselines' is not installed")
    if "cuda" in item.nodeid:
        importlib.import_module("quick_interpreter")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    is_excused = NO_SHARED_DATA in str(report.longrepr)  # that data may not be handed on
    if report.skipped and item.config.getoption("--no-skips") and not is_excused:
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
