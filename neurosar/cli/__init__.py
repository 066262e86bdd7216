"""The `neurosar` command. Each command imports what it needs only when it runs."""

import atexit
import gc
import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from neurosar import NeurosarError, NeurosarWarning, __version__
from neurosar.cli import data, lava
from neurosar.cli.calibrate import calibrate
from neurosar.cli.common import tell
from neurosar.cli.convert import convert
from neurosar.cli.demo import demo
from neurosar.cli.export import export
from neurosar.cli.fpga import fpga
from neurosar.cli.report import report
from neurosar.cli.rtl import rtl
from neurosar.cli.simulate import simulate
from neurosar.cli.sweep import sweep
from neurosar.cli.tables import tables
from neurosar.cli.targets import targets
from neurosar.cli.train import train
from neurosar.support.text import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, train, convert, simulate, fpga, report, export, rtl, targets, sweep, tables):
    app.command()(command)
app.command()(calibrate)
app.add_typer(data.app, name="data")
app.add_typer(lava.app, name="lava")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"neurosar {__version__}")
        raise typer.Exit


class _LogToStderr(logging.Handler):
    """Looks stderr up for each line, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        tell(f"[{record.relativeCreated / 1000:5.1f} s] {record.getMessage()}")


@app.callback()
def _overview(
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Say on stderr what the command is doing.")
    ] = False,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Put spiking networks on chips and CNNs on FPGAs, and estimate what they cost."""
    if verbose:
        logging.getLogger("neurosar").setLevel(logging.INFO)
        logging.getLogger("neurosar").addHandler(_LogToStderr())


@contextmanager
def _ending_on_ctrl_c() -> Iterator[None]:
    """End quietly on Ctrl-C, even if NumPy or h5py turn it into an error about a damaged file."""
    is_pressed = False

    def press(*_: object) -> None:
        nonlocal is_pressed
        is_pressed = True
        raise KeyboardInterrupt

    if (before := signal.getsignal(signal.SIGINT)) is signal.default_int_handler:
        signal.signal(signal.SIGINT, press)
    try:
        yield
    except (Exception, KeyboardInterrupt):
        if is_pressed:
            sys.exit(128 + signal.SIGINT)
        raise
    finally:
        signal.signal(signal.SIGINT, before)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which torch may load, and which would print it all as leaks
        gc.freeze()


def main() -> None:
    # Searching all that the libraries have loaded for garbage took a third of a short command.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(_skip_last_collection)
    # Unwinding on a kill removes partial files, as it does on Ctrl-C.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    warnings.simplefilter("ignore", NeurosarWarning)  # each command prints its findings itself
    try:
        with _ending_on_ctrl_c():
            app(prog_name="neurosar")
    except (NeurosarError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
    except MemoryError:
        sys.exit("Error: out of memory. Use fewer samples or steps, or record fewer layers.")
