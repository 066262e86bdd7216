"""Making, checking and removing the environment in which Lava runs apart from neurosar's own."""

import json
import logging
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from neurosar.errors import NeurosarError
from neurosar.lava.install import (
    HOME_VARIABLE,
    PYTHON_VARIABLE,
    RELEASES,
    SETUP,
    environment_link,
    python_in,
    require_forks,
)
from neurosar.lava.trial import try_lava
from neurosar.support.installation import SAFE_TORCH

TOOLS = ("micromamba", "mamba", "conda", "uv")
"""In the order of preference. conda-forge has a torch for the CPU, which is far smaller."""
Versions = dict[str, str]
Say = Callable[[str], object]

_FOR_THE_WORKER = ("numpy<2", "scipy>=1.11", "h5py>=3.11", "pydantic>=2.7", "pyyaml>=6", "asteval")
_FROM_CONDA = ("python=3.10", "pip", f"lava-dl={RELEASES['lava-dl']}", f"pytorch>={SAFE_TORCH}")
# Lava's wheels demand torch 2.3, so they are installed without their dependencies, which are these.
_FROM_PYPI = (
    *(f"torch>={SAFE_TORCH}", "torchvision", "matplotlib", "networkx", "ninja"),
    *("opencv-python-headless", "pillow"),
)
_GIGABYTES = {"uv": 8, "conda": 4}
_LOG_TAIL = 1500
_VERSIONS = f"""
import json, platform, numpy, torch
from importlib.metadata import version
import lava.lib.dl.netx
found = dict(python=platform.python_version(), numpy=numpy.__version__, torch=torch.__version__)
print(json.dumps(found | {{name: version(name) for name in {list(RELEASES)}}}))
"""
_ELSEWHERE = (
    f"A machine without a network can use a copy made elsewhere, or any Python with Lava that "
    f"{PYTHON_VARIABLE} names."
)

_log = logging.getLogger(__name__)


def set_up(tool: str | None = None, anew: bool = False, say: Say = _log.info) -> Versions:
    """Make the environment, unless a sound one is there. If this fails, the old one stays."""
    require_forks()
    if tool not in (None, *TOOLS):
        raise NeurosarError(f"Unknown tool '{tool}'. Use one of {', '.join(TOOLS)}.")
    link = environment_link()
    with _alone(link, say):
        if link.is_symlink() and not anew:
            say("Checking the environment that is there.")
            try:
                return checked(python_in(link))
            except NeurosarError as error:
                say(f"It is made again, as it fails its check. {error}")
        # An environment cannot be moved, so it is made in its place, and then the link is turned.
        new = link.with_name(f"{link.name}-{secrets.token_hex(4)}")
        _install(new, tool or next(filter(_program, TOOLS), "uv"), say)
        say("Checking it with a small run.")
        versions = checked(python_in(new))
        (turned := new / link.name).symlink_to(new.name)
        turned.replace(link)
        return versions


def remove(say: Say = _log.info) -> bool:
    """Delete the environment and nothing else. Return whether there was one."""
    link = environment_link()
    if not link.parent.is_dir():
        return False
    with _alone(link, say):
        was_there = link.is_symlink()
        link.unlink(missing_ok=True)
    return was_there


def checked(python: Path) -> Versions:
    """The versions in a Python that runs Lava correctly, and whose torch is safe."""
    versions = json.loads(_run([python, "-I", "-c", _VERSIONS]).splitlines()[-1])
    if _release(versions["torch"]) < _release(SAFE_TORCH):
        raise NeurosarError(
            f"{python} has torch {versions['torch']}, on which a checkpoint can run code. "
            f"It needs {SAFE_TORCH} or later."
        )
    try_lava(python)
    return versions


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


@contextmanager
def _alone(link: Path, say: Say) -> Iterator[None]:
    """Keep other processes out, and clear away what is not the current environment."""
    if link.exists() and not link.is_symlink():
        raise NeurosarError(
            f"{link} was not made by `{SETUP}`. Move it, or set {HOME_VARIABLE} to another folder."
        )
    lock = FileLock(link.with_suffix(".lock"))
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            say("Waiting for another process that is working on Lava's environment.")
            lock.acquire()
    except OSError as error:
        raise NeurosarError(
            f"Cannot write in {link.parent}: {error.strerror}. Set {HOME_VARIABLE} to a folder "
            "of your own, and keep it set."
        ) from error
    try:
        _clear_beside(link)
        yield
    finally:
        _clear_beside(link)
        lock.release()


def _clear_beside(link: Path) -> None:
    for folder in link.parent.glob(f"{link.name}-{'[0-9a-f]' * 8}*"):
        if folder.suffix in ("", ".uv") and folder.resolve() != link.resolve():
            shutil.rmtree(folder, ignore_errors=True)


def _program(tool: str) -> str | None:
    # A shell that conda or mamba has set up may know them only as functions.
    known = [os.environ.get(variable, "") for variable in ("MAMBA_EXE", "CONDA_EXE")]
    beside = Path(sys.executable).with_name(tool)
    places = tool, str(beside), *(each for each in known if Path(each).name == tool)
    found = next(filter(None, map(shutil.which, places)), None)
    return found and str(Path(found).absolute())


def _install(folder: Path, tool: str, say: Say) -> None:
    if not (program := _program(tool)) and tool != "uv":
        raise NeurosarError(f"{tool} is not on the PATH. Install it, or leave out --tool.")
    needed = _GIGABYTES.get(tool, _GIGABYTES["conda"])
    if (free := shutil.disk_usage(folder.parent).free / 1e9) < needed:
        raise NeurosarError(
            f"Lava's environment needs {needed} GB, and {folder.parent} has {free:.1f} GB free. "
            f"Make room, or set {HOME_VARIABLE} to a folder on a larger disk, and keep it set."
        )
    program = program or _fetch_uv(folder.with_suffix(".uv"), say)
    say(f"Installing Python 3.10, Lava and torch with {tool}. This takes some minutes.")
    commands: list[list[Any]]
    if tool == "uv":
        install = [program, "pip", "install", "--python", python_in(folder)]
        commands = [
            [program, "venv", "--no-project", "--seed", "--python", "3.10", folder],
            [*install, *_FROM_PYPI, *_FOR_THE_WORKER],
            [*install, "--no-deps", *map("==".join, RELEASES.items())],
        ]
        source = "PyPI, and GitHub unless a python3.10 is on the PATH"
    else:
        create = [program, "create", "--yes", "--quiet", "--prefix", folder]
        channel = ["--override-channels", "--channel", "conda-forge"]
        commands, source = [[*create, *channel, *_FROM_CONDA, *_FOR_THE_WORKER]], "conda-forge"
    advice = (
        f"{tool} must reach {source}; it heeds HTTPS_PROXY and its own settings for mirrors. If "
        f"the disk is full, make room there and in its cache. Then run `{SETUP}` again, or try "
        f"--tool {'micromamba' if tool == 'uv' else 'uv'}. {_ELSEWHERE}"
    )
    for command in commands:
        _run(command, advice, folder.parent)


def _fetch_uv(folder: Path, say: Say) -> str:
    """Get uv for this one job, leaving the user's own environment as it is."""
    say("Fetching uv with pip.")
    advice = (
        f"Install micromamba (https://mamba.readthedocs.io) or uv (https://docs.astral.sh/uv), "
        f"and run `{SETUP}` again. {_ELSEWHERE}"
    )
    pip = [sys.executable, "-m", "pip", "install", "--only-binary", ":all:"]
    _run([*pip, "--target", folder, "uv"], advice, folder.parent)
    return str(folder / "bin" / "uv")


def _run(command: list[str | Path], advice: str = "", folder: Path | None = None) -> str:
    """Run a program in a folder in which it finds no project's settings, and give its output."""
    _log.info("Running %s", shlex.join(map(str, command)))
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise NeurosarError(f"Cannot run {command[0]}: {error.strerror}. {advice}") from error
    if done.returncode:
        said = (done.stdout + done.stderr)[-_LOG_TAIL:].strip()
        raise NeurosarError(f"{Path(command[0]).name} failed:\n{said}\n\n{advice}".strip())
    return done.stdout
