"""What a float network does on sample input: all that the quantiser knows about the data."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

BLOCK = 512
"""Inputs are correlated only within blocks of this many, to bound time and memory."""


@dataclass
class Moments:
    """Sums over the vectors that a set of synapses is multiplied with."""

    count: int
    total: np.ndarray
    """The sum of the vectors: [groups, fan-in]."""
    blocks: list[np.ndarray]
    """The products of each block, or its vectors as long as those are smaller."""
    are_products: bool = True

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Moments":
        """The moments of vectors [groups, fan-in, count]."""
        blocks = np.split(vectors, range(BLOCK, vectors.shape[1], BLOCK), axis=1)
        found = cls(vectors.shape[2], vectors.sum(2, dtype=np.float64), blocks, False)
        return found if found.count < BLOCK else cls(found.count, found.total, [*found.products()])

    def products(self) -> Iterator[np.ndarray]:
        """For each block, the sums of the products of its inputs: [groups, BLOCK, BLOCK]."""
        for block in self.blocks:
            values = block.astype(np.float32, copy=False)
            yield values if self.are_products else values @ values.swapaxes(1, 2)

    def mean_squares(self) -> np.ndarray:
        """Each input's mean square [groups, fan-in, 1], raised a little, as a silent one may
        fire."""
        squares = [block.diagonal(axis1=1, axis2=2).copy() for block in self.products()]
        found = np.hstack(squares) / self.count
        return (found + 0.1 * found.mean() + 1e-6)[:, :, None]

    def __add__(self, other: "Moments") -> "Moments":
        count, total = self.count + other.count, self.total + other.total
        if count < BLOCK and not (self.are_products or other.are_products):
            vectors = map(np.dstack, zip(self.blocks, other.blocks, strict=True))
            return Moments(count, total, [*vectors], False)
        products = [a + b for a, b in zip(self.products(), other.products(), strict=True)]
        return Moments(count, total, products)


@dataclass
class Activity:
    from_data: bool
    """False if the input was random, and so says less about the real one."""
    peaks: dict[str, np.ndarray] = field(default_factory=dict)
    """The largest size seen: one value for a real input, and [3, channels] for a population's
    input, u and v."""
    messages: dict[str, float] = field(default_factory=dict)
    """The largest size that each layer of graded neurons sent."""
    moments: dict[str, Moments] = field(default_factory=dict)
    values: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    """For each programmed layer, the largest size of each of its values in each channel."""
    currents: dict[str, np.ndarray] = field(default_factory=dict)
    """For each programmed layer with a timer, some of its input [steps, samples, *shape]."""
