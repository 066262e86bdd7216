"""Compiling Numba kernels: once per machine, with a message, and never from a stale cache."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import binding
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from neurosar.support.installation import PACKAGE

# Numba only notices changes to a kernel's own file, not to what it calls or to its constants.
_SOURCES = [
    *sorted(PACKAGE.glob("engine/*.py")),
    PACKAGE / "data/events.py",
    PACKAGE / "fpga/datapath/requantiser.py",
    PACKAGE / "network/nodes.py",
    PACKAGE / "network/lif.py",
    PACKAGE / "network/noise.py",
]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]

# Kernels allocate nothing, so they can do without reference counting. None is passed around as a
# value, and the wrapper for that would be compiled with a second copy of the body.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _QuickCache(FunctionCache):
    """Loads a kernel without first importing all of Numba's compiler, which takes far longer."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function called from Python. It releases the GIL, and is cached on disk if it can be."""
    function.__qualname__ += f"_{_DIGEST}"
    compiled = numba.njit(**_OPTIONS)(function)
    try:
        compiled._cache = _QuickCache(function)
    except RuntimeError:  # Numba found no folder that it may write to
        _Announcer.how_often = "in each run, unless NUMBA_CACHE_DIR names a writable folder"
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


@cache
@global_compiler_lock
def machine_code(assembly: str, name: str) -> int:
    """The address of a function in LLVM's language, compiled as Numba compiles its own."""
    # All libraries share one table of symbols, and their code stays until the process ends.
    unique = f"neurosar_{hashlib.sha256(assembly.encode()).hexdigest()[:32]}"
    library = cpu_target.target_context.codegen().create_library(unique)
    module, wanted = binding.parse_assembly(assembly), library.create_ir_module(unique)
    module.triple, module.data_layout = wanted.triple, wanted.data_layout
    module.get_function(name).name = unique
    library.add_llvm_module(module)
    return library.get_pointer_to_function(unique)


class _Announcer(event.Listener):
    announced = False
    how_often = "once"

    def on_start(self, started: event.Event) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("neurosar.") and not self.announced:
            self.announced = True
            logging.getLogger("neurosar").warning(
                "Compiling kernels for this processor. This takes some seconds, %s.", self.how_often
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
