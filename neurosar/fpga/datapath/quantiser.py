"""Gives each map of a CNN its grid, and each convolution its integers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.fpga import graph
from neurosar.fpga.datapath.calibration import Calibration
from neurosar.fpga.datapath.integers import peak
from neurosar.fpga.datapath.ranges import Spread, best_ends
from neurosar.fpga.datapath.requantiser import (
    WIDEST_WORD,
    activated,
    first_grid,
    gains_of,
    has_table,
    is_free,
)
from neurosar.fpga.datapath.ties import can_tie, clear_of_ties
from neurosar.fpga.datapath.weights import rounded
from neurosar.fpga.design import Words
from neurosar.fpga.graph import INPUT, Cnn, CnnLayer, Conv, Grid


def check_headroom(headroom: int | None, words: Words) -> None:
    """Refuses a headroom that would not leave an activation its sign and one more bit."""
    if headroom is not None and headroom not in range(words.activation - 1):
        raise NeurosarError(
            f"headroom is {headroom!r}, and must be a whole number of bits from 0 to "
            f"{words.activation - 2}, since activations have {words.activation}."
        )


def is_quantised(cnn: Cnn) -> bool:
    """Says whether a network has every grid and every scale that the datapath needs."""
    return len(cnn.grids) == len(cnn.shapes) and all(
        (each.inner_grid or not has_table(each)) and not _has_float_weights(each)
        for each in cnn.layers
    )


def _has_float_weights(layer: CnnLayer) -> bool:
    return isinstance(layer.operation, Conv) and layer.operation.weight_scale is None


def quantise(
    calibration: Calibration,
    words: Words,
    widths: Mapping[str, Words] | None = None,
    headroom: int | None = None,
) -> Cnn:
    """Quantises a calibrated CNN. The grids and scales that it came with stay as they are.

    Args:
        calibration: What `calibrate` found. It keeps the rounded layers for further calls.
        words: The widths of maps, weights and accumulators.
        widths: Other widths for some layers by name, and for "input". `activation` is the width of
            the layer's output.
        headroom: The bits left free above each range. By default each range allows for values
            up to twice those of calibration, as far as its width makes that worth while.

    Returns:
        The network with a grid on each map, and weights that are whole multiples of their scales.

    Raises:
        NeurosarError: The headroom does not fit the words.
        UnsupportedError: Maps that are joined came with different grids.

    Example:
        ```python
        import torch

        from neurosar.fpga.datapath import calibrate, quantise
        from neurosar.fpga.design import Words
        from neurosar.fpga.importing import import_cnn

        cnn = import_cnn(torch.nn.Conv2d(1, 4, 3), (1, 8, 8))
        print(quantise(calibrate(cnn, torch.rand(4, 1, 8, 8).numpy()), Words.of(8)).grids)
        ```
    """
    check_headroom(headroom, words)
    cnn = calibration.equalised
    own = dict.fromkeys(cnn.shapes, words) | dict(widths or {})
    chooser = _Grids(calibration, {name: each.activation for name, each in own.items()}, headroom)
    layers = []
    for layer in cnn.layers:
        name, conv = layer.name, layer.operation
        done = replace(layer, grid=chooser.of_map(name), inner_grid=chooser.inner.get(name))
        if isinstance(conv, Conv) and conv.weight_scale is None:
            settings = chooser.of_map(layer.inputs[0]), first_grid(done), own[name]
            if (key := (name, *settings, headroom)) not in calibration.rounded:
                sums = calibration.sums[name] * 2 ** max(headroom or 0, 1)
                calibration.rounded[key] = rounded(conv, *settings, calibration.moments[name], sums)
            done = replace(done, operation=calibration.rounded[key])
        layers.append(done)
    return replace(cnn, layers=tuple(layers), input_grid=chooser.of_map(INPUT))


class _Grids:
    """Chooses grids. Maps that Concat or Reshape join share one, as nothing there could scale."""

    def __init__(self, seen: Calibration, bits: Mapping[str, int], headroom: int | None) -> None:
        self._seen, self._bits, self._headroom = seen, bits, headroom
        cnn = seen.equalised
        self._layers = {INPUT: CnnLayer(INPUT, graph.Add(), (), cnn.input_shape)}
        self._layers |= {layer.name: layer for layer in cnn.layers}
        self._results = {cnn.layers[-1].name, *cnn.other_outputs}
        self._chosen: dict[frozenset[str], Grid] = {}
        self._joined = cnn.joined(lambda layer: layer.inputs if is_free(layer) else ())
        self.inner = {
            layer.name: layer.inner_grid or self._of_table(layer)
            for layer in cnn.layers
            if has_table(layer)
        }

    def of_map(self, name: str) -> Grid:
        names = self._joined[name]
        if names not in self._chosen:
            self._chosen[names] = self._of_joined(names)
        return self._chosen[names]

    def _of_table(self, layer: CnnLayer) -> Grid:
        spread, bits = self._expected(self._seen.spreads[layer.name]), self._bits[layer.name]
        if gains_of(layer):  # Its small channels need a finer index too.
            bits = min(bits + 8, WIDEST_WORD)
        low, high = best_ends(spread, activated(layer, spread.values), bits)
        if low == high:  # The activation was flat in calibration, and may not stay so.
            low, high = spread.values[[0, -1]]
        return Grid.spanning(*self._widened(low, high, bits), bits)

    def _of_joined(self, names: frozenset[str]) -> Grid:
        given = {grid for name, grid in self._seen.equalised.grids.items() if name in names}
        if len(given) > 1:
            raise UnsupportedError(f"{', '.join(sorted(names))} are joined, and differ in scale.")
        if given:
            return given.pop()
        makers = [self._layers[name] for name in sorted(names) if not is_free(self._layers[name])]
        bits = min(self._bits[name] for name in names)
        copies = len(makers) == 1 and _only_copies(makers[0])
        if copies and (copied := self.of_map(makers[0].inputs[0])).bits == bits:
            return copied
        seen = Spread.joined([self._outputs(layer) for layer in makers])
        spread = self._expected(seen)
        low, high = best_ends(spread, spread.values, bits)
        if not self._results.isdisjoint(names):  # A result's largest values are the answers.
            low, high = min(low, seen.values[0]), max(high, seen.values[-1])
        if low == high:  # A layer that was silent in calibration may not stay so.
            high = max(peak(self._seen.spreads[layer.name].values) for layer in makers) or 1
        low, high = self._widened(low, high, bits)
        possible = np.concatenate([[0], *map(self._reach, makers)])
        if possible.any():
            low, high = max(low, possible.min()), min(high, possible.max())
        grid, maker = Grid.spanning(low, high, bits), makers[0]
        if len(makers) > 1 or not maker.inputs or has_table(maker) or not can_tie(maker):
            return grid
        return clear_of_ties(grid, maker, list(map(self.of_map, maker.inputs)))

    def _outputs(self, layer: CnnLayer) -> Spread:
        values, counts = self._seen.spreads[layer.name]
        return self._seen.gained.get(layer.name) or Spread(activated(layer, values), counts)

    def _expected(self, seen: Spread) -> Spread:
        return seen.with_unseen() if self._headroom is None else seen

    def _reach(self, layer: CnnLayer) -> np.ndarray:
        """Returns values between which all that a layer can give lies."""
        if grid := self.inner.get(layer.name):
            values = activated(layer, np.linspace(*grid.ends, 1 << 12) * grid.scale)
            return values * max(gains_of(layer), default=1)
        return activated(layer, [-np.inf, np.inf])

    def _widened(self, low: float, high: float, bits: int) -> tuple[float, float]:
        """Adds the headroom, with a little on a side on which calibration saw nothing."""
        room = 2.0 ** (self._headroom or 0)
        spare = np.clip((bits - 8) / 4, 0, 1) if self._headroom is None else room - 1
        little = spare * (high - low) / 8
        return min(low * room, -little), max(high * room, little)


def _only_copies(layer: CnnLayer) -> bool:
    operation = layer.operation
    largest_of_window = isinstance(operation, graph.Pool) and operation.divisors is None
    return (largest_of_window or isinstance(operation, graph.Gather)) and not layer.activation
