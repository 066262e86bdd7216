"""What crosses the port between the hardware and its host, and how long that takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from neurosar.findings import Finding
from neurosar.runs.port import PortCounts
from neurosar.runs.steps import Steps, held
from neurosar.targets.rates import Port
from neurosar.targets.schema import EventPort

DIRECTIONS = ("in", "out")


@dataclass(frozen=True, eq=False)
class Transfers:
    port: Port
    parts: dict[str, np.ndarray]
    """Bits [DIRECTIONS, samples, steps], by the name of the figure that gives their size."""
    factors: Mapping[str, float] = field(default_factory=dict)
    totals: dict[str, np.ndarray] | None = None
    """Their sums over each sample's steps, unless the parts hold all steps as [samples, steps]."""

    @classmethod
    def of(cls, counts: PortCounts, port: EventPort) -> "Transfers":
        events = {"spike_bits": counts.spikes, "value_bits": counts.values}
        sizes = {name: getattr(port, name).value for name in events}
        parts = {name: held(x).swapaxes(1, 2) * sizes[name] for name, x in events.items()}
        if not isinstance(counts.spikes, Steps):
            return cls(port, parts)
        totals = {name: x.sum(1)[:, :, None] * sizes[name] for name, x in events.items()}
        return cls(port, parts, totals=totals)

    @property
    def in_all(self) -> "Transfers":
        """Transfers whose sums over the last axis are those of each sample."""
        return self if self.totals is None else replace(self, parts=self.totals, totals=None)

    def scaled(self, factors: Mapping[str, float]) -> "Transfers":
        """Give these transfers as they would be if some of the port's figures were multiplied."""
        return replace(self, factors=factors)

    @property
    def bits(self) -> np.ndarray:
        return np.sum([x * self.factors.get(name, 1) for name, x in self.parts.items()], axis=0)

    @property
    def seconds(self) -> np.ndarray:
        return self.bits / (self.port.bandwidth.si * self.factors.get("bandwidth", 1))

    @property
    def joules(self) -> np.ndarray:
        return self.bits * (self.port.bit_energy.si * self.factors.get("bit_energy", 1))


def left_out(is_wanted: bool, port: Port | None) -> Finding:
    why = "The run is older than its counts; simulate again"
    if not is_wanted:
        why = "That was asked for"
    elif port is None:
        why = "The hardware file has no section 'port'"
    return Finding(
        "port-left-out",
        f"The port is left out, so input and results cost no energy and no time. {why}.",
    )
