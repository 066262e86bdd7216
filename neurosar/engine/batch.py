"""The signals of one batch while it runs through a network."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from neurosar.engine.slots import TILE, Slots
from neurosar.engine.train_kernels import unpack
from neurosar.network.past import Past

Stage = Callable[[int | None], None]
"""It runs a node: through one step, where nodes on a loop take turns, or else through all."""
Reader = Callable[[int], np.ndarray]
"""It gives one step of a signal, as [samples, ...]."""


@dataclass
class Values:
    """Real or integer values: one row per slot, or per sample if they are the same in each step."""

    rows: np.ndarray
    static: bool = False

    def per_slot(self, slots: Slots) -> np.ndarray:
        return self.rows[slots.sample] if self.static else self.rows

    def at(self, slots: Slots, step: int) -> np.ndarray:
        return self.rows if self.static else self.rows[slots.of[step]]

    def per_step(self, slots: Slots) -> np.ndarray:
        """The values as an array [steps, samples, ...]."""
        if self.static:
            return np.broadcast_to(self.rows, (len(slots.of), *self.rows.shape))
        return self.rows[slots.of]


class LateValues(Values):
    """Values whose rows are made only if a reader needs them."""

    _rows: np.ndarray | None = None

    # Before Python 3.12, a cached_property would let only one thread at a time make any rows.
    @property
    def rows(self) -> np.ndarray:  # type: ignore[override]
        if self._rows is None:
            self._rows = self._made()
        return self._rows

    def _made(self) -> np.ndarray:
        raise NotImplementedError


@dataclass
class Batch:
    slots: Slots
    trains: np.ndarray
    """Every spike of every layer, as bytes [tiles, addresses]."""
    recorded: frozenset[str]
    """The populations whose u and v are kept."""
    values: dict[str, Values] = field(default_factory=dict)
    currents: dict[str, np.ndarray] = field(default_factory=dict)
    voltages: dict[str, np.ndarray] = field(default_factory=dict)
    overflows: dict[str, np.ndarray] = field(default_factory=dict)
    past: Past = field(default_factory=Past)
    resumes: bool = False
    """Whether it starts from the state in `past`, and must leave its own there."""
    held: dict[str, np.ndarray] = field(default_factory=dict)
    """In a batch that resumes, the state of each population, as its kernel lays it out."""
    hashed: dict[str, np.ndarray] = field(default_factory=dict)
    """The inputs that were put in the form that is hashed on their way in."""
    threads: int = 1
    """So many may share each of its layers."""
    totals: np.ndarray | None = None
    """The spikes of each class, if a tape has counted them."""

    def spikes(self, addresses: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The spikes at these addresses in these slots: uint8 [*slots.shape, *addresses.shape]."""
        return self._unpacked(addresses, np.arange(slots.max() // TILE + 1), slots)

    def spikes_at(self, addresses: np.ndarray, step: int) -> np.ndarray:
        """The spikes at these addresses in one step: uint8 [samples, *addresses.shape]."""
        now = self.slots.of[step]
        if self.slots.groups:
            return self._unpacked(addresses, self.slots.tiles_of(step), np.arange(len(now)))
        return self._unpacked(addresses, now // TILE, np.arange(len(now)) * TILE + now % TILE)

    def _unpacked(self, addresses: np.ndarray, tiles: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """`slots` count through the given tiles."""
        found = np.empty((slots.size, addresses.size), np.uint8)
        picked = np.empty((len(tiles), addresses.size), np.uint8)
        flat = addresses.astype(np.int32, order="C").ravel()
        unpack(self.trains, flat, tiles, slots.ravel(), picked, found)
        return found.reshape(*slots.shape, *addresses.shape)
