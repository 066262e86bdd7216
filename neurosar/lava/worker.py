"""The process that runs Lava for the back end. It leads a process group of its own.

Lava waits for ever if one of its processes dies, so a thread watches them, and the caller too.
"""

import gc
import mmap
import os
import pickle
import resource
import select
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from neurosar.lava.chain import Chain
from neurosar.lava.install import import_lava
from neurosar.lava.job import LavaJob
from neurosar.lava.supervisor import FINISHED, POLL_SECONDS, ending

_DESCRIPTORS = 1 << 14
_CHANNEL_SLOTS = 4
"""Processes move in lockstep, so Lava's default of 64 messages a channel only takes memory."""


def main() -> None:
    caller, order, verdict = map(int, sys.argv[1:4])
    watchdog = _Watchdog(caller, verdict)
    threading.Thread(target=watchdog.watch, daemon=True).start()
    try:
        with os.fdopen(order, "rb") as file:
            job = pickle.load(file)
        _allow_descriptors()
        if isinstance(job.circuit, Chain):
            _do_without_torch()
        # Lava convolves with scipy.signal, whose peak finder would load all of scipy.stats.
        sys.modules["scipy.signal._peak_finding"] = ModuleType("_peak_finding")
        import_lava()
        _search_once()
        _adapt_runtime(watchdog.actors)
        _run(job)
    except Exception as error:
        watchdog.finish(f"{error!r}\n{traceback.format_exc()}")
    watchdog.finish(FINISHED)


class _Watchdog:
    """Ends the run when one of Lava's processes fails, or when the caller is gone."""

    def __init__(self, caller: int, verdict: int) -> None:
        self.caller, self.verdict = caller, verdict
        self.actors: list[Any] = []
        self._busy = threading.RLock()

    def watch(self) -> None:
        # The caller's forks may hold our input open after it has died, so ask for the parent too.
        while not select.select([0], [], [], POLL_SECONDS)[0] and os.getppid() == self.caller:
            with self._busy:
                self._unregister()
                for actor in list(self.actors):
                    if actor.exception:
                        error, trace = actor.exception
                        self.finish(f"{actor.name} raised {error!r}\n{trace}")
                    # Status 0 is no cause: Lava stops the others once one has raised.
                    if actor.exitcode:
                        self.finish(f"{actor.name} {ending(actor.exitcode)}.")
        self.finish("it was told to stop.")

    def finish(self, verdict: str) -> None:
        """End every process of the group, this one included."""
        with self._busy:
            try:
                for actor in list(self.actors):
                    actor.kill()
                for actor in list(self.actors):
                    with suppress(ChildProcessError):
                        os.waitpid(actor.pid, 0)
                os.write(self.verdict, verdict.encode())
                self._unregister()
            finally:
                os.killpg(0, signal.SIGKILL)

    def _unregister(self) -> None:
        """Delete the file that LLVM's OpenMP, under torch or NumPy, makes for each process.

        It serves only to detect a second copy of OpenMP, so it can go before the process does.
        """
        for pid in (os.getpid(), *(actor.pid for actor in self.actors)):
            with suppress(OSError):
                Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}").unlink()


def _allow_descriptors() -> None:
    """Raise the limit on open files, which can be 256. Lava takes several for each process."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower ceiling than it admits
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _do_without_torch() -> None:
    """Leave out the two parts of netx that load torch, which would take most of a short run."""
    for name in ("slayer.neuron.rf", "netx.sequential_modules"):
        empty = sys.modules[f"lava.lib.dl.{name}"] = ModuleType(name)
        # Lava's compiler executes all files beside a module's own, and passes over those that fail.
        vars(empty).update(neuron_params=None, __file__=f"{os.devnull}/{name}.py")
    sys.meta_path.insert(0, SimpleNamespace(find_spec=_refuse_torch))


def _refuse_torch(name: str, *_: object) -> None:
    if name == "torch":
        raise ModuleNotFoundError(name)


def _search_once() -> None:
    """Lava executes a folder of files to find each process's models. Once for a class will do."""
    from lava.magma.compiler.compiler_graphs import ProcGroupDiGraphs

    search, found = ProcGroupDiGraphs._find_proc_models, {}

    def remembered(proc: object) -> list[type]:
        if type(proc) not in found:
            found[type(proc)] = search(proc)
        return found[type(proc)]

    ProcGroupDiGraphs._find_proc_models = staticmethod(remembered)


class _UnnamedMemory:
    """Stands in for Lava's manager of named segments, which would outlive a killed run."""

    def start(self) -> None:
        """Forks inherit the mappings, so there is no server to start."""

    def create_shared_memory(self, size: int) -> SimpleNamespace:
        return SimpleNamespace(buf=memoryview(mmap.mmap(-1, size)))


def _adapt_runtime(actors: list[Any]) -> None:
    """Make Lava list each process that it starts, and share memory that needs no cleaning up."""
    from lava.magma.runtime.message_infrastructure import multiprocessing as infrastructure

    class Actor(infrastructure.SystemProcess):
        def __init__(self, kwargs: dict[str, Any], **settings: Any) -> None:
            name = getattr(kwargs["builder"], "proc_params", {}).get("name")
            label = f"its process '{name}'" if name else "one of its processes"
            super().__init__(name=label, kwargs=kwargs, **settings)

        def start(self) -> None:
            super().start()
            actors.append(self)

        def join(self) -> None:
            # Lava joins only after an exception, and would hide it. The watchdog reports it.
            threading.Event().wait()

    infrastructure.SystemProcess = Actor
    infrastructure.SharedMemoryManager = _UnnamedMemory


def _run(job: LavaJob) -> None:
    from lava.magma.core.run_conditions import RunSteps

    from neurosar.lava.assembly import assemble
    from neurosar.lava.processes.feeder import Feeder
    from neurosar.lava.processes.probe import Probe

    network = assemble(job.circuit, job.steps, may_raise=True)
    feeder = Feeder(job, network.inp.shape)
    feeder.s_out.connect(network.inp)
    for stage, watch in job.watches.items():
        name = stage.members[0].name
        sender = network.neurons.get(name, feeder)
        probe = Probe(job, watch, sender.s_out.shape)
        sender.s_out.connect(probe.s_in)
        for state in watch.states:
            getattr(probe, state).connect_var(getattr(network.states[name], state))
    steps = RunSteps(job.length)
    gc.freeze()  # or each fork would copy all that a collection looks at
    gc.enable()
    feeder.run(steps, network.run_config, {"pypy_channel_size": _CHANNEL_SLOTS})
