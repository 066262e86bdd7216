"""Starting the worker, waiting for it, and making sure that nothing of it stays behind."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from neurosar.errors import NeurosarError
from neurosar.lava.crossing import Packer
from neurosar.lava.install import SETUP
from neurosar.lava.job import LavaJob
from neurosar.support.installation import PACKAGE

FINISHED = "finished"
"""The worker's verdict on success. Any other is the cause of a failure."""
POLL_SECONDS = 0.05
_TIMEOUT_VARIABLE = "NEUROSAR_LAVA_TIMEOUT"
_TIMEOUT_SECONDS = 300
_EXIT_SECONDS = 5
_LOG_TAIL = 2000
# Of all that the caller has installed, the worker gets this one package, whichever it has itself.
_START = """
import gc, importlib.util as util, sys
gc.disable()  # until all is imported, which leaves no garbage
sys.path[:] = sys.argv[5:] or sys.path
spec = util.spec_from_file_location("neurosar", sys.argv[4])
sys.modules["neurosar"] = package = util.module_from_spec(spec)
spec.loader.exec_module(package)
from neurosar.lava.worker import main
main()
"""


def supervise(job: LavaJob, progress: Callable[[int], object], python: Path) -> None:
    """Run the job to its end in this Python, or raise. `progress` is told the samples done."""
    timeout = _timeout()
    logging.getLogger(__name__).info("Starting Lava for %d steps", job.length)
    with (
        tempfile.TemporaryFile() as order,
        tempfile.TemporaryFile() as verdict,
        tempfile.TemporaryFile() as log,
    ):
        shared = order.fileno(), verdict.fileno()
        arguments = list(map(str, (os.getpid(), *shared, PACKAGE / "__init__.py")))
        # A Python that has Lava itself may have found it on a path of its own.
        is_own = python == Path(sys.executable)
        start = (
            ["-c", _START, *arguments, *sys.path] if is_own else ["-I", "-c", _START, *arguments]
        )
        with ExitStack() as lines:
            (packer := Packer(order, lines)).dump(job)
            order.seek(0)
            try:
                worker = subprocess.Popen(
                    [python, *start],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=(*shared, job.input.descriptor, *(n.fileno() for n in packer.lines)),
                    start_new_session=True,
                )
            except OSError as error:
                raise NeurosarError(f"Cannot start {python}: {error.strerror}.") from error
        try:
            _follow(worker, job, progress, timeout)
        finally:
            _end(worker)
        if (outcome := _text(verdict)) != FINISHED:
            last_words = f"its worker {ending(worker.returncode)}.\n{_text(log)[-_LOG_TAIL:]}"
            if worker.returncode > 0:  # it never got as far as its watchdog
                last_words += f"\n{python} may lack a package. `{SETUP}` mends its own environment."
            raise NeurosarError(f"Lava failed: {outcome or last_words}".strip())
    progress(job.rows // job.steps)


def ending(exit_code: int) -> str:
    """Say how a process ended, in words that follow its name."""
    if exit_code >= 0:
        return f"ended with status {exit_code}"
    hint = ", which often means that memory ran out" if exit_code == -signal.SIGKILL else ""
    return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)}){hint}"


def _timeout() -> float:
    given = os.environ.get(_TIMEOUT_VARIABLE, str(_TIMEOUT_SECONDS))
    with suppress(ValueError):
        if float(given) > 0:
            return float(given)
    raise NeurosarError(f"{_TIMEOUT_VARIABLE} must be a number of seconds above 0, not '{given}'.")


def _follow(
    worker: subprocess.Popen, job: LavaJob, progress: Callable[[int], object], timeout: float
) -> None:
    step, done, moved = 0, 0, time.monotonic()
    while worker.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(POLL_SECONDS)
        if (now := job.clock.read(0, 1).item()) != step:
            step, moved = now, time.monotonic()
        elif time.monotonic() - moved > timeout:
            raise NeurosarError(
                f"Lava stalled: it stayed at step {step} of {job.length} for "
                f"{timeout:g} s. If one step can take that long, set {_TIMEOUT_VARIABLE} to "
                "more seconds."
            )
        if (samples := (step - 1 - job.latency) // job.interval) > done:
            progress(done := samples)


def _end(worker: subprocess.Popen) -> None:
    try:
        # This closes the worker's input, which asks it to stop. It alone can reap its children.
        with suppress(subprocess.TimeoutExpired):
            worker.communicate(timeout=_EXIT_SECONDS)
    finally:
        with suppress(ProcessLookupError, PermissionError):  # macOS denies signals to zombies
            os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
