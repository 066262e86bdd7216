"""Energy estimates: counts per inference, times prices from a hardware file."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurosar.costs.port import DIRECTIONS, Transfers
from neurosar.costs.timing import Times
from neurosar.runs.cores import COUNTERS, HOPS, CoreCounts
from neurosar.runs.run import Run
from neurosar.runs.steps import held
from neurosar.runs.timeline import Timeline
from neurosar.targets import Hardware, paper_accounting
from neurosar.targets.figures import Basis, Price, weakest

EVENT_NAMES = {
    "conv_event": "convolution events",
    "dense_event": "dense events",
    "sparse_event": "sparse events",
    "neuron_update": "active neuron updates",
    "idle_update": "idle neuron updates",
    "instruction": "instructions beyond LIF's",
    "spike": "spikes",
    "message_out": "messages sent",
    "message_in": "messages received",
    "hop_east_west": "hops east or west",
    "hop_north_south": "hops north or south",
    "chip_hop": "hops between chips",
}
STATIC = "static power"
_COMPONENTS = (
    ("dense_event", "sparse_event", "conv_event"),
    ("neuron_update", "idle_update", "instruction", "spike"),
    ("message_out", "message_in", *HOPS),
)
_WITHOUT_CORES = {
    "conv_event": "conv_events",
    "dense_event": "dense_events",
    "neuron_update": "neuron_updates",
    "instruction": "extra_instructions",
    "spike": "spikes",
}
_IN_EVERY_STEP = ("neuron_updates", "extra_instructions")


@dataclass(frozen=True)
class Item:
    what: str
    count: float
    """The count in a mean inference. For static power it is the seconds times the chips."""
    joules_each: float
    joules: float
    is_assumption: bool
    source: str
    basis: Basis

    @classmethod
    def priced(cls, what: str, count: float, price: Price) -> "Item":
        origin = bool(price.assumption), price.origin, price.basis
        return cls(what, float(count), price.si, float(count) * price.si, *origin)

    def timed_by(self, basis: Basis) -> "Item":
        """Static energy is known no better than the figures behind its time."""
        if weakest([self.basis, basis]) == self.basis:
            return self
        source = f"its time rests on {basis} figures; the power is {self.basis}: {self.source}"
        return replace(self, is_assumption=basis == "assumed", source=source, basis=basis)


@dataclass(frozen=True)
class LayerEnergy:
    """The dynamic energy of one layer, in joules."""

    name: str
    synapses: float
    neurons: float
    routing: float


@dataclass(frozen=True)
class Bill:
    items: dict[str, Item]
    """Each item stands under the name of its price."""
    layers: tuple[LayerEnergy, ...]
    dynamic: np.ndarray
    """The dynamic joules of each step, laid out as `timeline` says."""
    timeline: Timeline
    spent: np.ndarray
    """Their sum for each sample, which is exact even if not all steps are held."""
    afterwards: np.ndarray
    """The dynamic joules of the steps behind each sample's end."""
    times: Times | None = None
    watts: float = 0.0
    """The static power of all the chips."""

    @property
    def by_sample(self) -> np.ndarray:
        dynamic = self.spent + self.afterwards
        if not (times := self.times):
            return dynamic
        if times.point.rate:
            return dynamic + self.watts * times.period
        own = self.timeline.lengths / self.timeline.mean_length
        seconds = times.period * own if times.point.step_time else times.pace.by_sample
        return dynamic + self.watts * seconds

    @cached_property
    def _so_far(self) -> np.ndarray:
        return self.timeline.running(self.dynamic)

    def cut_short(self, steps: np.ndarray) -> float | None:
        """The joules of a mean inference if each sample runs so many steps of its mean length.

        It is None if the chip cannot keep up with the operating point even then.
        """
        lengths = self.timeline.lengths
        steps = np.minimum(steps, lengths)
        is_whole = steps == lengths
        dynamic = float(
            (self.timeline.at(self._so_far, steps - 1) + self.afterwards * is_whole).mean()
        )
        if not (times := self.times):
            return dynamic
        step = self.timeline.sums(times.pace.seconds) / lengths
        needs = float((step * steps + times.pace.padding * is_whole).mean()), float(steps.mean())
        if not times.point.allows(*needs):
            return None
        return dynamic + self.watts * times.point.period(*needs)

    def joules(self) -> float:
        return sum(item.joules for item in self.items.values())


def paper_energy(run: Run) -> tuple[Item, Item]:
    """The spiking network, and a conventional one with its weights, as the paper prices them."""
    prices = paper_accounting()
    return (
        Item.priced("synaptic operations", run.synaptic_ops.mean(), prices.synaptic_op),
        Item.priced("FLOPs of a conventional network", run.multiply_accumulates, prices.flop),
    )


def port_items(transfers: Transfers | None) -> dict[str, Item]:
    if transfers is None:
        return {}
    return {
        f"port_{way}": Item.priced(f"bits {way} through the port", bits, transfers.port.bit_energy)
        for way, bits in zip(DIRECTIONS, transfers.in_all.bits.sum(2).mean(1), strict=True)
    }


def event_prices(hardware: Hardware) -> np.ndarray:
    """Give the joules of each kind of event, in the order of COUNTERS."""
    return np.array([hardware.energy.si(name) for name in COUNTERS])


def full_bill(cores: CoreCounts, hardware: Hardware, times: Times, empty_steps: float = 0) -> Bill:
    """Each inference also pays for what the cores do in `empty_steps` steps without spikes."""
    meters, power = cores.meters, hardware.energy.static_power
    assert power is not None
    # The partial sums of a layer make one row.
    names = [re.sub(r"/sum\d+$", "/sums", name) for name in cores.mapping.layers]
    counts = {name: np.zeros(len(COUNTERS)) for name in names}
    by_layer = np.zeros((len(names), len(COUNTERS)))
    np.add.at(by_layer, (meters.layer, meters.counter), cores.means + empty_steps * meters.offset)
    for name, row in zip(names, by_layer, strict=True):
        counts[name] += row
    items, layers = _itemised(counts, hardware)
    prices = event_prices(hardware)[meters.counter]
    weighted = cores.weighted(prices)
    dynamic, spent = held(weighted), weighted.sum(1)
    afterwards = empty_steps * (prices @ meters.offset)
    afterwards += cores.padding_steps * (prices @ cores.padding_events)
    bases = [times.basis]
    if transfers := times.transfers:
        items |= port_items(transfers)
        joules = transfers.in_all.joules.sum((0, 2))
        layers += (LayerEnergy("the port", 0.0, 0.0, float(joules.mean())),)
        dynamic += transfers.joules.sum(0)
        spent = dynamic.sum(1) if dynamic is weighted else spent + joules
        bases += [transfers.port.bandwidth.basis] * bool((times.port > times.steps).any())
    static = Item.priced(STATIC, times.period * cores.mapping.chips, power)
    items["static_power"] = static if times.point.is_paced else static.timed_by(weakest(bases))
    watts = cores.mapping.chips * power.si
    return Bill(items, layers, dynamic, cores.timeline, spent, afterwards, times, watts)


def bill_without_cores(run: Run, hardware: Hardware) -> Bill:
    """Price only synaptic events, spikes and updates, and take every update to be active."""
    counts, dynamic, (spent, afterwards) = (
        {},
        np.zeros(run.timeline.shape),
        np.zeros((2, run.samples)),
    )
    padding = run.timeline.steps_to(run.interval)
    for name, layer in run.layers.items():
        if layer.kind not in ("input", "host"):
            counts[name] = np.zeros(len(COUNTERS))
            for price, counter in _WITHOUT_CORES.items():
                events, joules = getattr(layer, counter), hardware.energy.si(price)
                later = padding * (held(events)[0, 0] if counter in _IN_EVERY_STEP else 0)
                counts[name][COUNTERS.index(price)] = (events.sum() + later.sum()) / run.samples
                dynamic += held(events).T * joules
                spent += events.sum(0) * joules
                afterwards += later * joules
    spent = run.timeline.sums(dynamic) if run.holds_all_steps else spent
    return Bill(*_itemised(counts, hardware), dynamic, run.timeline, spent, afterwards)


def _itemised(
    counts: dict[str, np.ndarray], hardware: Hardware
) -> tuple[dict[str, Item], tuple[LayerEnergy, ...]]:
    totals = dict(zip(COUNTERS, np.sum(list(counts.values()), axis=0), strict=True))
    items = {
        name: Item.priced(what, totals[name], price)
        for name, what in EVENT_NAMES.items()
        if totals[name] > 0 and (price := hardware.energy.price(name))
    }
    parts = np.array([np.isin(COUNTERS, names) for names in _COMPONENTS]) * event_prices(hardware)
    return items, tuple(LayerEnergy(name, *(parts @ row).tolist()) for name, row in counts.items())
