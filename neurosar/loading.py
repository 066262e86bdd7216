"""Opening what neurosar stored."""

import logging
from pathlib import Path
from typing import Any

from neurosar.fpga import run as fpga_runs
from neurosar.network import graph as networks
from neurosar.network.graph import Network
from neurosar.runs import run as runs
from neurosar.runs.run import Run
from neurosar.support import container
from neurosar.support.overwriting import remembers_inputs

_FORMATS = {
    "network": (networks.VERSION, Network.from_content),
    "run": (runs.VERSION, Run.from_content),
    fpga_runs.KIND: (fpga_runs.VERSION, fpga_runs.fpga_run_from),
}


@remembers_inputs
def load(path: str | Path) -> Network | Run | fpga_runs.FpgaRun:
    """Open a network or a run that neurosar has saved.

    Args:
        path: A file that `Network.save`, `Run.save` or `FpgaRun.save` wrote, or one of the
            commands `convert`, `simulate` and `fpga`. Files of earlier releases open too.

    Returns:
        The `Network`, `Run` or `FpgaRun` that the file holds.

    Raises:
        BadFileError: The file is missing, damaged, of another kind or from a newer release.

    Example:
        ```python
        print(neurosar.report(neurosar.load("run.h5")))
        ```
    """
    return _load(Path(path), *_FORMATS)


def load_network(path: Path) -> Network:
    return _load(path, "network")


def load_exportable(path: Path) -> Network | fpga_runs.FpgaRun:
    return _load(path, "network", fpga_runs.KIND)


def load_any_run(path: Path) -> Run | fpga_runs.FpgaRun:
    return _load(path, "run", fpga_runs.KIND)


def _load(path: Path, *kinds: str) -> Any:
    logging.getLogger(__name__).info("Reading %s", path)
    with container.stored(path, {kind: _FORMATS[kind][0] for kind in kinds}) as (kind, content):
        return _FORMATS[kind][1](content)
