"""What the reports of spiking networks and of CNNs have in common."""

from dataclasses import dataclass, field
from typing import Literal

from neurosar.costs.constants import Change, Constant, Range
from neurosar.costs.energy import Item
from neurosar.costs.point import Deadlines, OperatingPoint
from neurosar.costs.power import PowerLine
from neurosar.findings import Finding, findings_in
from neurosar.network.readout import Task
from neurosar.reporting.scoring import ClassOverlap, OutputTrace
from neurosar.runs.metrics import Accuracy, wilson_interval
from neurosar.runs.provenance import Provenance
from neurosar.runs.task_metrics import main_metric


@dataclass(frozen=True, kw_only=True, repr=False)
class Figures:
    """The members that every report has. `Report` says what each means."""

    kind: Literal["spiking", "fpga"]
    name: str
    target: str
    priced_for: str | None
    data: str
    synthetic: bool
    samples: int
    weight_bits: int | None
    point: OperatingPoint
    keeps_up: bool | None = None

    energy: float | None = None
    dynamic_energy: float | None = None
    static_energy: float | None = None
    latency: float | None = None
    throughput: float | None = None
    power: float | None = None
    energy_delay_product: float | None = None
    duty: float | None = None
    deadlines: Deadlines | None = None
    max_throughput: float | None = None
    static_power: float | None = None
    port_time: float | None = None

    task: Task | None = None
    readout: str | None = None
    is_per_step: bool = False
    metrics: dict[str, float] = field(default_factory=dict)
    original_metrics: dict[str, float] = field(default_factory=dict)
    agreement: dict[str, float] = field(default_factory=dict)
    classes: tuple[str, ...] | None
    accuracy: Accuracy | None
    accuracy_interval: tuple[float, float] | None = field(init=False)
    same_predictions: float | None
    confusion: tuple[tuple[int, ...], ...] | None
    traces: tuple[OutputTrace, ...] = ()
    overlaps: tuple[ClassOverlap, ...] = ()

    energy_items: tuple[Item, ...] = ()
    constants: tuple[Constant, ...] = ()
    all_assumptions: Change | None = None
    energy_range: Range | None = None
    latency_range: Range | None = None
    provenance: Provenance | None
    notes: tuple[str, ...]

    def __post_init__(self) -> None:
        right = self.headline_accuracy
        # The steps of one sample are not independent trials, so they get no interval.
        interval = (
            None if right is None or self.is_per_step else wilson_interval(right, self.samples)
        )
        object.__setattr__(self, "accuracy_interval", interval)

    @property
    def headline_accuracy(self) -> float | None:
        """The accuracy on the hardware, or None without labels."""
        return self.accuracy.after.accuracy if self.accuracy else None

    @property
    def headline(self) -> tuple[str, float] | None:
        """The name and the value of the metric that leads the report, or None without labels."""
        if (right := self.headline_accuracy) is not None:
            return "accuracy", right
        return (name, self.metrics[name]) if (name := main_metric(self.metrics)) else None

    @property
    def power_line(self) -> PowerLine | None:
        """The mean power at each rate of inferences, or None without timing."""
        watts, joules, end = self.static_power, self.dynamic_energy, self.max_throughput
        if watts is None or joules is None or end is None:
            return None
        if step_time := self.point.step_time:  # the sensor delivers no faster
            end = min(end, 1 / (step_time * getattr(self, "steps", 1)))
        return PowerLine(self.name, watts, joules, end)

    @property
    def step_name(self) -> str:
        """What `step_time` is the length of: a spiking network's step or a CNN's frame."""
        return "frame" if self.kind == "fpga" else "step"

    @property
    def stages(self) -> tuple[str, str]:
        """What the answers of the float model and those on the hardware are called."""
        is_fpga = self.kind == "fpga"
        return (
            ("in float", "in fixed point") if is_fpga else ("before conversion", "after conversion")
        )

    @property
    def operating_point(self) -> str:
        """The operating point in words."""
        return self.point.described(self.step_name)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The notes that qualify the figures, the serious ones first."""
        return findings_in(self.notes)

    @property
    def is_partial(self) -> bool:
        """Whether the energy lacks routing and static power."""
        return self.energy is not None and self.static_energy is None

    def doubt(self, total: Literal["energy", "latency"]) -> tuple[float, float] | None:
        """The ends of `energy_range` or `latency_range`, if it has both."""
        found = getattr(self, f"{total}_range")
        return None if found is None or found.high is None else (found.low, found.high)
