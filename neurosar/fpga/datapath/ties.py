"""Keeps the results of sums, products and means of maps away from the ties of their rounding.

Runtimes compute those in float32, so a result near a tie may round the other way. One such word
changes its neighbours in each later layer, and in the end some answers. With 8 bits there are few
enough pairs of words that a slightly larger scale leaves none near a tie.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from neurosar.fpga import graph
from neurosar.fpga.graph import CnnLayer, Grid

_FACTORS = 1 + 5e-6 * np.arange(512)
_MOST_BITS = 8

Term = tuple[float, int, int]
"""The value of one step, and the least and the most steps."""


def can_tie(layer: CnnLayer) -> bool:
    operation = layer.operation
    is_mean = isinstance(operation, graph.Pool) and operation.divisors is not None
    return is_mean or isinstance(operation, graph.Add | graph.Multiply)


def clear_of_ties(grid: Grid, layer: CnnLayer, inputs: list[Grid]) -> Grid:
    """Returns the grid with the scale, at most 0.3% larger, whose ties the layer avoids best."""
    if max(each.bits for each in (grid, *inputs)) > _MOST_BITS:
        return grid
    if isinstance(layer.operation, graph.Add):
        terms = [(each.scale, *each.ends) for each in inputs]
    else:  # The result is one whole number of steps, which is split into two digits.
        divisors = getattr(layer.operation, "divisors", 1)
        step = float(np.prod([each.scale for each in inputs]) / np.max(divisors))
        low, high = (int(np.clip(end * grid.scale / step // 256, -256, 256)) for end in grid.ends)
        terms = [(step, 0, 255), (256 * step, low, high)]
    return replace(grid, scale=_clearest(grid.scale, *terms))


@lru_cache(4096)
def _clearest(scale: float, first: Term, second: Term) -> float:
    """Two terms add up to a tie where the fraction of one meets a half less that of the other."""
    scales = (scale * _FACTORS).astype(np.float32).astype(float)[:, None]
    one, other = (step * np.arange(low, high + 1) / scales for step, low, high in (first, second))
    fractions = np.concatenate([one, 0.5 - other], axis=1) % 1
    order = fractions.argsort(axis=1)
    gaps = np.diff(np.take_along_axis(fractions, order, axis=1), axis=1, append=1)
    is_first = order < one.shape[1]
    gaps[is_first == np.roll(is_first, -1, axis=1)] = 1
    return float(scales[gaps.min(axis=1).argmax(), 0])
