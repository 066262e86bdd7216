"""The events on each core and each link of the mesh."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurosar.network.coremap import CoreMap
from neurosar.runs.steps import linear, timeline_of
from neurosar.runs.timeline import Timeline

RECEIVING = ("dense_event", "sparse_event", "conv_event", "message_in")
SENDING = ("neuron_update", "idle_update", "spike", "message_out", "instruction")
HOPS = ("hop_east_west", "hop_north_south", "chip_hop")
COUNTERS = (*RECEIVING, *SENDING[:-1], *HOPS, SENDING[-1])
"""The kinds of event that are counted, each named as its price is in a hardware file.

Run files hold positions in it, so a new kind goes last.
"""


@dataclass(frozen=True, eq=False)
class Meters:
    """A meter counts one kind of event of one layer at one place. Each array is [meters].

    It reads offset + factor * counts[row], so meters that move together share their storage.
    """

    counter: np.ndarray
    """An index into COUNTERS."""
    layer: np.ndarray
    """An index into the mapping's layers. Hops belong to the layer that sent the message."""
    place: np.ndarray
    """An index into the cores in use or, for hops, into `links`."""
    lag: np.ndarray
    """The steps by which these events come after the input that caused them."""
    row: np.ndarray
    factor: np.ndarray
    offset: np.ndarray
    links: np.ndarray
    """[links, (x, y, direction)]: the tile that each link in use leaves, and which way."""

    def of(self, *counters: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.counter, [COUNTERS.index(name) for name in counters]))


@dataclass(frozen=True, eq=False)
class CoreCounts:
    """Counts are int64 [steps, samples, cores], with cores in the order of `mapping.used`.

    As in the output, the pipeline's lag is removed. A spike's messages and synaptic events count
    in the step in which it is sent.
    """

    mapping: CoreMap
    meters: Meters
    counts: np.ndarray
    """The counts that the meters are multiples of: [rows, samples, steps]."""
    interval: int | None = None
    """The steps that each inference takes on the chip, if it is reset only so often."""
    padding: np.ndarray | None = None
    """[rows]: the counts of each of those steps that lie behind a sample's end."""

    @property
    def synaptic_events(self) -> np.ndarray:
        return self._by_place("dense_event", "sparse_event", "conv_event")

    @property
    def active_updates(self) -> np.ndarray:
        return self._by_place("neuron_update")

    @property
    def idle_updates(self) -> np.ndarray:
        return self._by_place("idle_update")

    @property
    def extra_instructions(self) -> np.ndarray:
        """The instructions by which the neurons' programs are longer than LIF."""
        return self._by_place("instruction")

    @property
    def spikes(self) -> np.ndarray:
        return self._by_place("spike")

    @property
    def messages_out(self) -> np.ndarray:
        return self._by_place("message_out")

    @property
    def messages_in(self) -> np.ndarray:
        return self._by_place("message_in")

    @property
    def links(self) -> np.ndarray:
        """The links in use, as [links, 3], in the order of the last axis of `hops`.

        The columns are the x and y of the tile that a link leaves, and its direction: 0 is east, 1
        is west, 2 is south and 3 is north. x runs east and y south, across the tiles of all chips.
        """
        return self.meters.links

    @property
    def hops(self) -> np.ndarray:
        """[steps, samples, links]: the messages over each link."""
        return self._by_place(*HOPS)

    @property
    def chip_hops(self) -> np.ndarray:
        """The messages over each link between two chips, with 0 for the links within a chip."""
        return self._by_place("chip_hop")

    @cached_property
    def timeline(self) -> Timeline:
        return timeline_of(self.counts, (2, 1))

    @cached_property
    def means(self) -> np.ndarray:
        """For each meter, the events of a mean inference."""
        meters, timeline = self.meters, self.timeline
        totals = self.counts.sum((1, 2), dtype=np.float64)[meters.row]
        own = meters.offset * timeline.mean_length + meters.factor * (totals / timeline.samples)
        return own + self.padding_steps.mean() * self.padding_events

    @property
    def padding_steps(self) -> np.ndarray:
        return self.timeline.steps_to(self.interval)

    @property
    def padding_events(self) -> np.ndarray:
        """For each meter, the events of a step behind a sample's end."""
        counts = 0 if self.padding is None else self.padding[self.meters.row]
        return self.meters.offset + self.meters.factor * counts

    def weighted(self, weights: np.ndarray) -> np.ndarray:
        """The sum over all meters of their counts times `weights`, as [samples, steps]."""
        meters = self.meters
        by_row = np.bincount(meters.row, weights * meters.factor, len(self.counts))

        def summed(steps: int, counts: np.ndarray) -> np.ndarray:
            return np.einsum("r,rst->st", by_row, counts) + steps * (weights @ meters.offset)

        return linear(summed, self.counts, axes=(1, 0))

    def _by_place(self, *counters: str) -> np.ndarray:
        meters = self.meters
        places = len(meters.links) if counters[0] in HOPS else self.mapping.cores

        def summed(steps: int, counts: np.ndarray) -> np.ndarray:
            found = np.zeros((places, *counts.shape[1:]), np.int64)
            for meter in meters.of(*counters):
                row = meters.factor[meter] * counts[meters.row[meter]].astype(np.int64)
                found[meters.place[meter]] += steps * meters.offset[meter] + row
            return found.T

        return linear(summed, self.counts, axes=(0, 1))
