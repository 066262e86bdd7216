"""The figures that steps give, which are the columns of a sweep's tables."""

from collections.abc import Iterable
from dataclasses import dataclass

from neurosar.documents.tables import PLAIN
from neurosar.models.catalogue import spelt
from neurosar.runs.task_metrics import metric


@dataclass(frozen=True)
class Measure:
    heading: str
    unit: str = ""
    """The unit is written as in `documents.tables.Number`."""
    usual: bool = False
    """Whether a table without `columns` shows it."""
    meaning: str = ""
    """A note under the tables that show it."""
    varies: bool = True
    """Whether a seed could change it, so that a deviation of 0 is worth showing."""


def _of_metric(name: str, usual: bool = False, before: bool = False) -> Measure:
    heading, unit, _ = metric(name)
    return Measure(heading + " before conversion" * before, unit or PLAIN, usual)


_LEADING = ("iou", "r2", "rmse")
_OF_READOUTS = {
    **{name: _of_metric(name, True) for name in _LEADING},
    **{name: _of_metric(name) for name in ("mae", "mse", "top2", "top3", "top5", "top10")},
    **{f"float_{name}": _of_metric(name, before=True) for name in _LEADING},
}
MEASURES = {
    **_OF_READOUTS,
    "accuracy": Measure("accuracy", "%", True),
    "majority_baseline": Measure("majority class", "%", True, varies=False),
    "precision": Measure("precision", "%"),
    "recall": Measure(
        "recall",
        "%",
        meaning="Precision, recall and F1 are weighted by class size, so recall is accuracy.",
    ),
    "f1": Measure("F1", "%"),
    "macro_f1": Measure("macro F1", "%", True),
    "float_accuracy": Measure("before conversion", "%"),
    "chip_deviation": Measure("deviation over chips", "%", True),
    "samples": Measure("samples", varies=False),
    "time_bin": Measure("time bin", "s", varies=False),
    "parameters": Measure("parameters", varies=False),
    "operations": Measure(
        "operations",
        meaning="Operations are synaptic for spiking models, and multiply-accumulates for others.",
    ),
    "paper_energy": Measure(
        "operations alone",
        "J",
        meaning="Operations alone is an energy, estimated as in doi:10.3390/rs15204966: synaptic "
        "operations at 77 fJ or multiply-accumulates at 12.5 pJ, and nothing else.",
    ),
    "cores": Measure("cores", "", True, varies=False),
    "dsps": Measure("DSPs", "", True, varies=False),
    "ram_blocks": Measure("RAM blocks", "", True, varies=False),
    "cycles": Measure("cycles", "", True, "Cycles are emulated, for one image.", varies=False),
    "partial_energy": Measure("energy, no routing or static", "J", True),
    "energy": Measure(
        "energy",
        "J",
        True,
        "Energy is an estimate for one inference, flat out unless a rate is set, or a step time "
        "by the sweep, the checkpoint or the data.",
    ),
    "dynamic_energy": Measure("dynamic energy", "J"),
    "static_energy": Measure("static energy", "J"),
    "latency": Measure(
        "latency", "s", True, "Latency is an estimate. On an FPGA it is a whole batch's."
    ),
    "measured_time": Measure(
        "measured time",
        "s",
        True,
        "Measured time is the mean for one image in float32 on a CPU or GPU, not on the FPGA.",
    ),
    "time_deviation": Measure("its deviation", "s", True),
    "torch_accuracy": Measure("float32 accuracy", "%"),
    "throughput": Measure("throughput", "/s"),
    "max_throughput": Measure("highest throughput", "/s"),
    "power": Measure("power", "W"),
    "duty": Measure("duty", "%", True),
    "missed_deadlines": Measure("deadlines missed", "%", True),
}


def measure(name: str) -> Measure:
    """Any other name is that of one of the user's metrics."""
    return MEASURES.get(name) or _of_metric(name, True)


def in_order(names: Iterable[str]) -> list[str]:
    """Give each name once, with the user's own metrics first."""
    given = dict.fromkeys(names)
    return [x for x in given if x not in MEASURES] + [x for x in MEASURES if x in given]


def follows_readout(name: str) -> bool:
    """Whether this is a metric that only some steps can give."""
    return name in _OF_READOUTS or name not in MEASURES


def measure_name(given: str) -> str:
    name = spelt(given).replace("-", "_")
    if name not in MEASURES:
        raise ValueError(f"there is no figure '{given}'. They are: {', '.join(MEASURES)}")
    return name
