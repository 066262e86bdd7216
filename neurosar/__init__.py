"""Does a trained network fit a chip or an FPGA, is it still right, and what does it cost?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neurosar.errors import BadFileError, DoesNotFitError, NeurosarError, UnsupportedError
from neurosar.findings import Finding, NeurosarWarning
from neurosar.models.catalogue import add_models
from neurosar.sar.catalogue import BASELINE_MODELS, SPIKING_MODELS
from neurosar.support.installation import __version__ as __version__

if TYPE_CHECKING:
    from neurosar import fpga, rtl
    from neurosar.calibrating.calibration import calibrate
    from neurosar.calibrating.result import Calibration
    from neurosar.compiler.conversion import convert
    from neurosar.compiler.remapping import remap
    from neurosar.data.dataset import Dataset
    from neurosar.data.events import Events
    from neurosar.data.poisson import poisson
    from neurosar.exporters.exporting import export
    from neurosar.lava import to_lava
    from neurosar.loading import load
    from neurosar.network.graph import Network
    from neurosar.reporting.report import report
    from neurosar.reporting.results import Comparison, FpgaReport, Report
    from neurosar.runs.run import Run
    from neurosar.sar.new_images import read_chips
    from neurosar.sar.preparing.prepare import prepare
    from neurosar.sar.training import train
    from neurosar.simulator.benchmarking import neurobench
    from neurosar.simulator.operations import effective_operations
    from neurosar.simulator.simulation import simulate
    from neurosar.simulator.stream import Stream
    from neurosar.sweeps.sweeping import sweep

__all__ = [
    "BadFileError",
    "Calibration",
    "Comparison",
    "Dataset",
    "DoesNotFitError",
    "Events",
    "Finding",
    "FpgaReport",
    "Network",
    "NeurosarError",
    "NeurosarWarning",
    "Report",
    "Run",
    "Stream",
    "UnsupportedError",
    "calibrate",
    "convert",
    "effective_operations",
    "export",
    "fpga",
    "load",
    "neurobench",
    "poisson",
    "prepare",
    "read_chips",
    "remap",
    "report",
    "rtl",
    "simulate",
    "sweep",
    "to_lava",
    "train",
]

# The packages that read checkpoints lie below `sar`, and so cannot ask it for its models.
add_models(SPIKING_MODELS, BASELINE_MODELS)

# Imported on first use, so that the command starts at once and `simulate` never loads torch.
_HOMES = {
    "Calibration": "calibrating.result",
    "Comparison": "reporting.results",
    "Dataset": "data.dataset",
    "Events": "data.events",
    "FpgaReport": "reporting.results",
    "Network": "network.graph",
    "Report": "reporting.results",
    "Run": "runs.run",
    "Stream": "simulator.stream",
    "calibrate": "calibrating.calibration",
    "convert": "compiler.conversion",
    "effective_operations": "simulator.operations",
    "export": "exporters.exporting",
    "load": "loading",
    "neurobench": "simulator.benchmarking",
    "poisson": "data.poisson",
    "prepare": "sar.preparing.prepare",
    "read_chips": "sar.new_images",
    "remap": "compiler.remapping",
    "report": "reporting.report",
    "simulate": "simulator.simulation",
    "sweep": "sweeps.sweeping",
    "to_lava": "lava",
    "train": "sar.training",
}


def __getattr__(name: str) -> Any:
    if name in ("fpga", "rtl"):
        return import_module(f"neurosar.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'neurosar' has no attribute '{name}'")
    return getattr(import_module(f"neurosar.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
