"""Where each step of each sample lies in a batch.

A slot is one step of one sample. A neuron's spikes in the eight slots of a tile are one byte.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

TILE = 8


@dataclass(frozen=True, eq=False)
class Slots:
    of: np.ndarray
    """The slot of each [step, sample]."""
    step: np.ndarray
    """The step in each slot."""
    sample: np.ndarray
    """The sample in each slot. An unused slot repeats step 0 of sample 0."""
    tiles: np.ndarray
    """The tiles to compute, in order: side by side, step after step. The others stay silent."""
    restarts: np.ndarray
    """For each tile, one bit for each slot in which a sample starts."""
    groups: int
    """If samples lie side by side, how many tiles a step has; otherwise 0."""
    carries_state: bool
    """Whether some tile starts in the middle of a sample."""

    def tiles_of(self, step: int | None) -> np.ndarray:
        """The tiles of one step, if samples lie side by side; or, for None, all tiles."""
        if step is None:
            return self.tiles
        return self.tiles[step * self.groups : (step + 1) * self.groups]

    @cached_property
    def squares(self) -> np.ndarray:
        """Runs of TILE tiles that cover the slots, as (first slot, its place in [samples, steps]).

        Side by side, a run is TILE steps of TILE samples, and the last overlaps the one before.
        """
        steps = len(self.of)
        if not self.groups:
            return np.arange(0, len(self.step), TILE * TILE).repeat(2).reshape(-1, 2)
        step = np.arange(0, steps, TILE).clip(max=max(steps - TILE, 0))
        sample = np.arange(self.groups)[:, None] * TILE
        return np.column_stack([self.of[step, sample].ravel(), (sample * steps + step).ravel()])

    def by_sample(self, rows: np.ndarray) -> np.ndarray:
        """Turn [n, slots, ...] into [n, samples, steps, ...], without looking each slot up."""
        (steps, samples), (count, _, *rest) = self.of.shape, rows.shape
        if not self.groups:
            return rows[:, : samples * steps].reshape(count, samples, steps, *rest)
        tiles = rows.reshape(count, self.groups, -1, TILE, *rest)[:, :, -steps:]
        return tiles.swapaxes(2, 3).reshape(count, -1, steps, *rest)[:, :samples]


@lru_cache(maxsize=16)
def lay_out(steps: int, samples: int, lead: int, resumes: bool = False) -> Slots:
    """Slots for a batch of a network whose spikes are delayed by at most `lead` steps.

    Without delays, a sample's steps follow each other, so that its state stays in registers. With
    them, a tile is one step of eight samples: a delay then reads an earlier tile, and `lead`
    silent tiles come before each group of samples.

    A batch that `resumes` takes its state from earlier steps, and leaves it for later ones. Its
    samples also lie side by side if they would not end with a tile.
    """
    side_by_side = lead or (resumes and steps % TILE)
    step, sample = np.indices((steps, samples))
    if side_by_side:
        of = (sample // TILE * (lead + steps) + lead + step) * TILE + sample % TILE
    else:
        of = sample * steps + step
    total = of.max() // TILE + 1
    in_slot = np.zeros((2, total * TILE), np.int64)
    in_slot[:, of] = step, sample
    is_first = in_slot[0] == 0
    is_first[of[0]] = not resumes
    restarts = np.packbits(is_first, bitorder="little")
    groups = -(-samples // TILE) if side_by_side else 0
    tiles = (of[:, ::TILE] // TILE).ravel() if side_by_side else np.arange(total)
    return Slots(of, in_slot[0], in_slot[1], tiles, restarts, groups, not (restarts & 1).all())
