"""What is kept of a run that is too long to keep whole: totals, and a sample of its steps.

The sample has the heaviest steps, by spikes and by energy and time on the network's own chip, and
others that are drawn at random. Since it holds counts, any hardware file can price it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurosar.costs.energy import event_prices
from neurosar.costs.port import Transfers
from neurosar.costs.timing import Clock
from neurosar.mapping.traffic import traffic_of
from neurosar.network.graph import Network
from neurosar.network.layers import TALLIES, front_layers, layers
from neurosar.network.readout import Readout
from neurosar.runs.collecting import from_steps
from neurosar.runs.cores import CoreCounts
from neurosar.runs.port import PortCounts
from neurosar.runs.timeline import Thinned
from neurosar.simulator.building import crossings

COUNTS = ("tallies", "cores", "writes")
MOST_DRAWN = 1 << 13
HEAVIEST = 64
_FEWEST_DRAWN = 2048
"""So many steps of all samples together may be drawn, however wide their counts are."""

Arrays = dict[Any, np.ndarray]
"""Results as `by_step` gives them."""


@dataclass(frozen=True, eq=False)
class Thinning:
    network: Network
    readout: Readout
    depth: int
    """The steps before a step that are in the chip's pipeline with it."""
    most_drawn: int
    steps: int
    numbers: np.ndarray
    """The number of each step that is kept."""
    kept: Arrays
    """The counts of those steps, and the output of the last alone."""
    totals: Arrays
    read: np.ndarray | None = None
    """What the readout has made of the output, if it reduces the steps."""
    loads: np.ndarray | None = None
    """[measures, kept steps]: how heavy each is in the sample where it is heaviest."""
    certain: np.ndarray | None = None
    drawn: np.ndarray | None = None

    @classmethod
    def of(cls, network: Network, readout: Readout, like: Arrays, budget: int) -> "Thinning":
        traffic = traffic_of(network) if "cores" in like else None
        depth = int(traffic.meters.lag.max()) if traffic else 0
        kept = {key: like[key][:0].copy() for key in COUNTS if key in like}
        totals = {key: np.zeros_like(like[key][:1], np.int64) for key in kept}
        totals["output"] = np.zeros_like(like["output"][:1], np.float64)
        fitting = budget // ((depth + 1) * sum(like[key][0].nbytes for key in kept))
        fewest = max(_FEWEST_DRAWN // like["output"].shape[1], HEAVIEST)
        most = min(max(fitting, fewest), MOST_DRAWN)
        return cls(network, readout, depth, most, 0, np.zeros(0, np.int64), kept, totals)

    @property
    def timeline(self) -> Thinned:
        assert self.certain is not None
        assert self.drawn is not None
        lengths = np.full(self.totals["output"].shape[1], self.steps)
        return Thinned(lengths, self.certain, self.drawn)

    def values(self, readout: Readout) -> np.ndarray | None:
        """The values of a readout, if it reduces the steps as this one's has."""
        if self.read is None or readout.is_function or readout.over != self.readout.over:
            return None
        return readout.finished(self.read, self.timeline.lengths)

    def after(self, block: Arrays) -> "Thinning":
        """What is kept once these steps have followed. It shares no array with this one."""
        steps, keys = self.steps + len(block["output"]), [key for key in COUNTS if key in block]
        if steps == self.steps:
            return replace(
                self,
                kept={key: each.copy() for key, each in self.kept.items()},
                totals={key: each.copy() for key, each in self.totals.items()},
            )
        numbers, old = (
            np.concatenate([self.numbers, np.arange(self.steps, steps)]),
            len(self.numbers),
        )
        lead = min(self.depth, old)
        led = {key: np.concatenate([self.kept[key][old - lead :], block[key]]) for key in keys}
        loads = np.array([each.max(0)[lead:] for each in self._loads(led)], np.float64)
        loads = loads if self.loads is None else np.hstack([self.loads, loads])
        # The first steps are timed with the last, which are not known until the run ends.
        loads[:, numbers < self.depth] = -np.inf
        certain = (numbers < self.depth) | (numbers == steps - 1)
        for load in loads:
            certain[_highest(load)] = True
        drawn = _is_drawn(numbers, steps, self.most_drawn) & ~certain
        counts = certain | drawn
        needed = np.any([np.roll(counts, -lag) for lag in range(self.depth + 1)], axis=0)
        kept = {key: _rows_of(self.kept[key], block[key], needed) for key in keys}
        return replace(
            self,
            steps=steps,
            numbers=numbers[needed],
            kept=kept | {"output": block["output"][-1:].copy()},
            totals={key: x + block[key].sum(0, x.dtype) for key, x in self.totals.items()},
            read=self._read(block["output"]),
            loads=loads[:, needed],
            certain=certain[needed],
            drawn=drawn[needed],
        )

    def _read(self, output: np.ndarray) -> np.ndarray | None:
        readout = self.readout
        if readout.is_per_step or readout.is_function:
            return self.read
        output = self.network.signature.apart(output)[0]
        found = readout.over_steps(output, np.full(output.shape[1], len(output)))
        return found if self.read is None else readout.joined(self.read, self.steps, found)

    def _loads(self, counts: Arrays) -> list[np.ndarray]:
        """Each measure by which a step may be the worst, as [samples, steps]."""
        network, results = self.network, from_steps(counts | {"output": self.totals["output"]})
        counted = [*front_layers(network), *layers(network)]
        own = [index for index, layer in enumerate(counted) if layer.kind == "neurons"]
        found = [results.tallies[own, TALLIES.index("spikes")].sum(0).T]
        hardware, traffic = network.hardware, traffic_of(network)
        if not (hardware and traffic and network.mapping) or results.cores is None:
            return found
        cores = CoreCounts(network.mapping, traffic.meters, np.ascontiguousarray(results.cores))
        joules = cores.weighted(event_prices(hardware)[traffic.meters.counter])
        times = Clock(cores, hardware).times()
        found += [joules, times.steps]
        if hardware.port:
            port = Transfers.of(PortCounts(*crossings(network, counted, results, 1)), hardware.port)
            found += [joules + port.joules.sum(0), replace(times, transfers=port).pace.seconds]
        return found


def _rows_of(first: np.ndarray, second: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The wanted rows of two arrays, one behind the other, with no copy in between."""
    rows = [np.flatnonzero(each) for each in np.split(wanted, [len(first)])]
    found = np.empty((wanted.sum(), *first.shape[1:]), first.dtype)
    for given, own, place in zip(
        (first, second), rows, np.split(found, [len(rows[0])]), strict=True
    ):
        given.take(own, 0, place, "clip")
    return found


def _highest(values: np.ndarray) -> np.ndarray:
    """The places of the highest finite values. Of equal ones, the first win."""
    least = np.partition(values, max(len(values) - HEAVIEST, 0))[-HEAVIEST:][0]
    above, level = np.flatnonzero(values > least), np.flatnonzero(values == least)
    return above if np.isinf(least) else np.concatenate([above, level])[:HEAVIEST]


def _is_drawn(numbers: np.ndarray, steps: int, most: int) -> np.ndarray:
    """Draw about `most` of all the steps. A step that is not drawn now is never drawn later."""
    mixed = (numbers + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # as in SplitMix64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed >> np.uint64(11)) < 2.0**53 * most / steps
