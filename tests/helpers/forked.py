"""Running many commands in a forked child, under a cap on time and memory."""

import io
import multiprocessing
import os
import resource
import shlex
import signal
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path

import typer.main
from numba.core import event

from neurosar.cli import main

SECONDS, MEGABYTES = 15, 300
"""Of CPU time and of further resident memory, for one job. A sound conversion can take 5 s."""

typer.main.get_command = cache(typer.main.get_command)  # which takes longer than most jobs


def command(line):
    """The exit status or the error's message, and what was printed."""
    sys.argv, printed = ["neurosar", *shlex.split(line)], io.StringIO()
    with redirect_stdout(printed), redirect_stderr(io.StringIO()):
        try:
            main()
        except SystemExit as end:
            return end.code, printed.getvalue()


def outcomes(jobs):
    """What each job returns, or why it did not. A child that dies is replaced."""
    left = list(jobs)
    while left:
        receiver, sender = multiprocessing.Pipe(False)
        if not (child := os.fork()):
            try:
                _work(left, sender)
            finally:
                os._exit(0)
        sender.close()
        try:
            while True:
                yield receiver.recv()
                left.pop(0)
        except EOFError:
            status = os.waitpid(child, 0)[1]
        if os.WIFSIGNALED(status):
            yield f"FAULT: ended by {signal.Signals(os.WTERMSIG(status)).name}"
            left.pop(0)


def _work(jobs, sender):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (2 << 30),) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    start = _peak()
    event.register("numba:compile", _NotWhileCompiling())
    for job in jobs:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        signal.alarm(20 * SECONDS)  # for a wait that takes no CPU time
        try:
            outcome = job()
        except BaseException:
            outcome = f"FAULT: {traceback.format_exc(-2)}"
        if _peak() - start > MEGABYTES:
            sender.send(f"FAULT: took {_peak() - start} MB for {outcome}")
            return
        sender.send(outcome)


class _NotWhileCompiling(event.Listener):
    """A kernel that no earlier test has cached takes seconds, which are not the job's."""

    def __init__(self):
        self.left = []

    def on_start(self, _):
        self.left.append(signal.setitimer(signal.ITIMER_PROF, 0)[0])

    def on_end(self, _):
        signal.setitimer(signal.ITIMER_PROF, self.left.pop())


def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
