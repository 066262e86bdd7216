"""Finding the Python that has Lava, and importing Lava safely."""

import importlib
import multiprocessing
import os
import shlex
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np

from neurosar.errors import NeurosarError

RELEASES = {"lava-nc": "0.10.0", "lava-dl": "0.6.0"}
HOME_VARIABLE = "NEUROSAR_LAVA_HOME"
PYTHON_VARIABLE = "NEUROSAR_LAVA_PYTHON"
SETUP = "neurosar lava setup"


def environment_link() -> Path:
    """The link to Lava's environment. It is made last, so it never leads to half of one."""
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    home = os.environ.get(HOME_VARIABLE) or Path(data, "neurosar")
    return Path(home).expanduser().absolute() / "lava-env"


def python_in(environment: Path) -> Path:
    return environment / "bin" / "python"


def require_forks() -> None:
    if os.name != "posix":
        raise NeurosarError(
            "Lava's runs need Linux or macOS. On Windows, run `wsl --install`, install neurosar "
            f"in that Linux, and run `{SETUP}` there. The engine gives the same results here."
        )


def lava_python() -> Path:
    """The Python that runs Lava: the one that the user names, this one, or the environment's."""
    require_forks()
    if named := os.environ.get(PYTHON_VARIABLE):
        if not ((python := Path(named).expanduser().absolute()).is_file()):
            raise NeurosarError(
                f"{PYTHON_VARIABLE} names {named}, which is not a file. Name the Python of an "
                f"environment that has Lava, or unset it and run `{SETUP}`."
            )
        return python
    if not (problem := _problem()):
        return Path(sys.executable)
    if (python := python_in(link := environment_link())).is_file():
        return python
    state = "is damaged" if link.is_symlink() else "has not been made"
    raise NeurosarError(
        f"Lava cannot run in this Python ({problem}), and its own environment, {link}, {state}. "
        f"Make it once with: {SETUP}"
    )


def has_lava() -> bool:
    """Whether there is a Python for the Lava back end."""
    try:
        lava_python()
    except NeurosarError:
        return False
    return True


def _problem() -> str | None:
    if sys.version_info[:2] != (3, 10):
        return f"this is Python {sys.version_info[0]}.{sys.version_info[1]}, not 3.10"
    for package, wanted in RELEASES.items():
        try:
            if (found := version(package)) != wanted:
                return f"{package} is at {found}, not {wanted}"
        except PackageNotFoundError:
            return f"{package} is not installed"
    return None if np.__version__.startswith("1.") else f"NumPy is at {np.__version__}, not 1.x"


def require_lava_here() -> None:
    """Raise unless this Python can import Lava, without importing it."""
    require_forks()
    if problem := _problem():
        python = shlex.quote(str(python_in(environment_link())))
        raise NeurosarError(
            f"A Lava Process exists only in a Python that has Lava, and {problem}. Run `{SETUP}`. "
            "Then backend='lava' works from here. For a graph of your own, run "
            f"`{python} -m pip install . 'numpy<2'` in a clone of neurosar, and your script with "
            "that Python."
        )


def import_lava() -> None:
    """Import Lava, which sets the start method to fork, and fails if it has been set before."""
    if problem := _problem():
        raise NeurosarError(f"{sys.executable} cannot run Lava: {problem}. Run `{SETUP}`.")
    multiprocessing.set_start_method(None, force=True)
    importlib.import_module("lava.magma.runtime.runtime")
    multiprocessing.set_start_method("fork", force=True)
