"""The load on each core and link, and which of them holds the chip up."""

from dataclasses import dataclass

import numpy as np

from neurosar.costs.timing import Times
from neurosar.errors import some_names
from neurosar.network.coremap import LIMITS
from neurosar.runs.cores import HOPS, CoreCounts
from neurosar.support.text import si
from neurosar.targets.routes import DIRECTIONS, positions
from neurosar.targets.schema import Mesh


@dataclass(frozen=True)
class CoreLoad:
    core: int
    x: int
    y: int
    layers: tuple[str, ...]
    neurons: int
    synaptic_events: float
    active_updates: float
    idle_updates: float
    spikes: float
    messages_in: float
    messages_out: float
    receiving: float
    sending: float
    """Receiving and sending take so many seconds of a mean step."""


@dataclass(frozen=True)
class LinkLoad:
    x: int
    y: int
    direction: str
    messages: float
    busy: float
    """The seconds of a mean step in which it is busy."""


@dataclass(frozen=True)
class Limit:
    """The fullest core's use of one limit. Memory is in bits."""

    name: str
    used: int
    available: int


@dataclass(frozen=True)
class MeshLoad:
    width: int
    height: int
    """The width and the height are those of one chip, in tiles."""
    cores_per_tile: int
    tightest: str
    limits: tuple[Limit, ...]
    bottleneck: str
    bottleneck_core: int | None
    bottleneck_link: int | None
    """An index into `links`."""
    cores: tuple[CoreLoad, ...]
    links: tuple[LinkLoad, ...]

    @classmethod
    def of(cls, counts: CoreCounts, mesh: Mesh, times: Times) -> "MeshLoad":
        mapping, meters = counts.mapping, counts.meters
        used, count = mapping.used, mapping.cores

        def total(places: int, *counters: str) -> list[float]:
            mine = meters.of(*counters)
            sums = np.bincount(meters.place[mine], counts.means[mine], places)
            return sums.astype(float).tolist()

        layers: dict[int, list[str]] = {core: [] for core in used.tolist()}
        for name, placed in mapping.layers.items():
            for core in set(placed.cores):
                layers[core].append(name)
        columns = [
            used.tolist(),
            *positions(mesh, used).T.tolist(),
            map(tuple, layers.values()),
            mapping.usage[:, 0].tolist(),
            total(count, "dense_event", "sparse_event", "conv_event"),
            *(total(count, name) for name in _PLAIN_COUNTERS),
            *times.busy[: 2 * count].reshape(2, -1).tolist(),
        ]
        cores = tuple(map(CoreLoad, *columns))
        x, y, directions = meters.links.T.tolist()
        messages, busy = total(len(x), *HOPS), times.busy[2 * count :].tolist()
        links = tuple(map(LinkLoad, x, y, [DIRECTIONS[i] for i in directions], messages, busy))
        limits = map(Limit, LIMITS, mapping.usage.max(0).tolist(), mapping.limits.tolist())
        return cls(
            mesh.width.value,
            mesh.height.value,
            mesh.cores_per_tile.value,
            str(mapping.tightest),
            tuple(limits),
            *_bottleneck(cores, links, times),
            cores,
            links,
        )


_PLAIN_COUNTERS = ("neuron_update", "idle_update", "spike", "message_in", "message_out")


def _bottleneck(
    cores: tuple[CoreLoad, ...], links: tuple[LinkLoad, ...], times: Times
) -> tuple[str, int | None, int | None]:
    """Say what holds the chip up, and give its core's number or its link's index if it has one."""
    lengths, port = times.pace.seconds, times.port
    mean, weighted = times.timeline.mean, times.timeline.weighted
    step, place = float(mean(lengths)), int(times.decisive.argmax())
    of_a_step = f"of a mean step of {si(step, 's')}"
    if mean(lengths * (lengths > times.steps)) > step / 2:
        way = int(mean(port).argmax())
        work = ("taking in the input", "sending out the results")[way]
        return f"the port, {work} for {si(float(mean(port[way])), 's')} {of_a_step}", None, None
    if times.decisive.sum() <= weighted(times.steps).sum() / 2:
        return f"the chip runs in real time, at {si(step, 's')} a step", None, None
    if times.barrier > step / 2:
        return f"the barrier, at {si(times.barrier, 's')} {of_a_step}", None, None
    busy = f"{si(times.busy[place], 's')} {of_a_step}"
    if (index := place - 2 * len(cores)) >= 0:
        link = f"{links[index].direction} of tile ({links[index].x}, {links[index].y})"
        return f"the link {link}, busy for {busy}", None, index
    sends, index = divmod(place, len(cores))
    work = "updating neurons and sending" if sends else "receiving spikes"
    core = cores[index]
    return f"core {core.core} ({some_names(core.layers)}), {work} for {busy}", core.core, None
