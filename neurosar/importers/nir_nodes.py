"""Each NIR node as nodes of ours. The last of them takes its name."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from neurosar.errors import BadFileError, NeurosarError, UnsupportedError
from neurosar.importers.nir_description import Description, Edge
from neurosar.importers.nir_neurons import NEURONS, ROUNDING, SPIKING, discretise
from neurosar.network import nodes as n
from neurosar.network.lif import LIF
from neurosar.network.shapes import channel_shaped, compact
from neurosar.network.validate import MAX_DELAY, MAX_NODE_SIZE
from neurosar.network.windows import axis_windows, window_counts

RANKS = {
    "Affine": 1,
    "Linear": 1,
    "Conv1d": 2,
    "Conv2d": 3,
    "SumPool2d": 3,
    "AvgPool2d": 3,
    "Flatten": 3,
}
"""The axes of a node's input, or for Flatten the most that it is likely to have."""


class Translator:
    def __init__(self, graph: Description, dt: float) -> None:
        self.graph, self.dt = graph, dt
        self.nodes: dict[str, n.Node] = {}
        self.notes: dict[str, None] = {}

    @contextmanager
    def _at(self, name: str) -> Iterator[None]:
        """Work on one NIR node, and name it in whatever goes wrong."""
        self.name, self.settings = name, self.graph.nodes[name]
        culprit = f"Node '{name}' ({self.settings['type']})"
        try:
            with np.errstate(all="ignore"):  # validation refuses what is not finite
                yield
        except NeurosarError as error:
            raise type(error)(f"{culprit} {error}.") from error
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise BadFileError(
                f"{culprit} has a missing or malformed field ({error}). Export the model again."
            ) from error

    def delaying(self) -> set[str]:
        """Find the Delay nodes that hold everything back by a step or more."""
        found = set()
        for name in self.graph.of_type("Delay"):
            with self._at(name):
                if self._array("delay").min() > self.dt / 2:
                    found.add(name)
        return found

    def add_input(self, name: str, rank: int, spiking: bool) -> None:
        with self._at(name):
            shape = _without_batch(tuple(self._whole("shape", 1).ravel().tolist()), rank)
            self._add(n.Input, "", shape, (), spiking=spiking)
            if self.graph.sources(name):
                raise BadFileError("is fed by another node. Remove that edge")

    def translate(self, name: str, late: Collection[Edge]) -> None:
        """One source must be translated already. The others close loops, and may follow."""
        sources = self.graph.sources(name)
        shape = next(self.nodes[source].shape for source in sources if source in self.nodes)
        with self._at(name):
            for index, each in enumerate(sources):
                if (each, name) in late:
                    step = np.ones((), np.int64)
                    sources[index] = self._add(n.Delay, f"/late{index}", shape, [each], steps=step)
            kind = self.settings["type"]
            if len(sources) > 1 or kind == "Output":
                part = "" if kind == "Output" else "/sum"
                sources = [self._add(n.Combine, part, shape, sources, operation="add")]
            self.last, self.shape = sources[0], shape
            match kind:
                case "Affine" | "Linear":
                    self._dense()
                case "Conv1d" | "Conv2d":
                    self._conv(RANKS[kind])
                case "SumPool2d" | "AvgPool2d":
                    self._pool(average=kind == "AvgPool2d")
                case "Flatten":
                    self._flatten()
                case "Scale":
                    self._then(n.Scale, "", gain=self._parameter("scale").astype(np.float32))
                case "Membrane":  # `join_circuits` puts these in
                    self._then(n.Membrane, "")
                case "Delay":
                    self._delay()
                case _ if kind in NEURONS:
                    self._neurons(spiking=kind in SPIKING)
                case _ if kind != "Output":
                    known = ", ".join(sorted([*RANKS, *NEURONS, "Delay", "Scale"]))
                    raise UnsupportedError(f"is of an unknown type. Build it from these: {known}")

    def _add(
        self, kind: type[n.Node], part: str, shape: n.Shape, sources: Collection[str], **rest: Any
    ) -> str:
        if min(shape) < 1 or math.prod(shape) > MAX_NODE_SIZE:
            raise UnsupportedError(
                f"has shape {shape}; it must hold 1 to {MAX_NODE_SIZE:,} elements"
            )
        name = self.name + part
        self.nodes[name] = kind(name=name, shape=shape, sources=tuple(sources), **rest)
        return name

    def _then(self, kind: type[n.Node], part: str, shape: n.Shape = (), **rest: Any) -> None:
        self.shape = shape or self.shape
        self.last = self._add(kind, part, self.shape, [self.last], **rest)

    def _array(self, key: str) -> np.ndarray:
        return np.asarray(self.settings[key]).astype(np.float64, casting="same_kind")

    def _whole(self, key: str, low: int) -> np.ndarray:
        values = self._array(key)
        if not ((values == np.rint(values)) & (values >= low) & (values <= MAX_NODE_SIZE)).all():
            raise BadFileError(f"needs whole numbers from {low} to {MAX_NODE_SIZE:,} as its {key}")
        return values.astype(np.int64)

    def _per_axis(self, key: str, low: int, axes: int = 2) -> np.ndarray:
        return np.broadcast_to(self._whole(key, low), axes)

    def _parameter(self, key: str) -> np.ndarray:
        """Read a setting that has a value for each element, in its smallest form."""
        values = self._array(key)
        values = values.reshape(_without_batch(values.shape, len(self.shape)))
        if values.squeeze().shape == (math.prod(self.shape),):
            values = values.reshape(self.shape)
        try:
            np.broadcast_to(values, self.shape)
        except ValueError:
            raise self._misfit(key, values.shape) from None
        return compact(values)

    def _misfit(self, key: str, shape: n.Shape) -> BadFileError:
        return BadFileError(
            f"has a {key} of shape {shape}, which does not fit its input {self.shape}. Check the "
            "Input node's shape, which must have no time axis"
        )

    def _reshape(self, part: str, shape: n.Shape) -> None:
        self._then(n.Route, part, shape, index=np.arange(math.prod(self.shape)).reshape(shape))

    def _require_rank(self, rank: int) -> None:
        shape = _without_batch((1,) * rank + self.shape, rank)
        if len(shape) != rank:
            raise UnsupportedError(f"takes {rank} axes, but gets {self.shape}. Export a batch of 1")
        if shape != self.shape:
            self._reshape("/axes", shape)

    def _synapses(
        self, kind: type[n.Node], shape: n.Shape, weight: np.ndarray, **rest: Any
    ) -> None:
        biased = self.settings.get("bias") is not None
        weight = weight.astype(np.float32)
        self._then(kind, "/weights" if biased else "", shape, weight=weight, **rest)
        if biased:
            offset = channel_shaped(self._array("bias").astype(np.float32), shape)
            self._then(n.Scale, "", gain=np.ones((), np.float32), offset=offset)

    def _dense(self) -> None:
        weight = self._array("weight")
        weight = weight.reshape(_without_batch(weight.shape, 2))
        if weight.shape[1:] != (math.prod(self.shape),):
            raise self._misfit("weight", weight.shape)
        self._synapses(n.Dense, weight.shape[:1], weight)

    def _conv(self, rank: int) -> None:
        self._require_rank(rank)
        weight, groups, axes = self._array("weight"), self._whole("groups", 1).item(), rank - 1
        if weight.ndim != rank + 1 or weight.shape[1] * groups != self.shape[0]:
            raise self._misfit("weight", weight.shape)
        stride, dilation = (self._per_axis(key, 1, axes) for key in ("stride", "dilation"))
        overhang = dilation * (np.array(weight.shape[2:]) - 1)
        word = self.settings["padding"]
        if not isinstance(word, str):
            padded = 2 * self._per_axis("padding", 0, axes)
        elif word == "valid" or (word == "same" and (stride == 1).all()):
            padded = overhang * (word == "same")
        else:
            raise UnsupportedError(f"has padding '{word}' with stride {stride}. Give it as numbers")
        sides = window_counts(self.shape[1:] + padded, overhang + 1, stride)
        self._synapses(
            n.Conv,
            (len(weight), *sides.tolist()),
            weight.reshape(*weight.shape[:2], -1, weight.shape[-1]),
            stride=(1, *stride.tolist())[-2:],
            padding=(0, *(padded // 2).tolist())[-2:],
            dilation=(1, *dilation.tolist())[-2:],
            groups=groups,
        )

    def _pool(self, average: bool) -> None:
        self._require_rank(3)
        kernel, stride = self._per_axis("kernel_size", 1), self._per_axis("stride", 1)
        padding = self._per_axis("padding", 0)
        sides = window_counts(self.shape[1:] + 2 * padding, kernel, stride)
        if sides.min() < 1 or (sides * kernel).max() > MAX_NODE_SIZE:
            raise self._misfit("kernel", tuple(kernel.tolist()))
        rows, columns = map(axis_windows, sides, kernel, stride, padding, (1, 1))
        shape = (self.shape[0], *sides.tolist())
        part = "/total" if average else ""
        self._then(n.Pool, part, shape, operation="sum", rows=rows, columns=columns)
        if average:
            self._then(n.Scale, "", gain=np.array(1 / kernel.prod(), np.float32))

    def _flatten(self) -> None:
        shape = self.shape
        if self.settings.get("input_type") is not None:
            # The exporter counted the axes of this shape, which may have a batch axis.
            declared = tuple(self._whole("input_type", 1).tolist())
            shape = declared if _without_batch(declared, 1) == _without_batch(shape, 1) else shape
        first, last = (self._whole(key, -len(shape)).item() for key in ("start_dim", "end_dim"))
        first, stop = first + len(shape) * (first < 0), last + len(shape) * (last < 0) + 1
        flat = (*shape[:first], math.prod(shape[first:stop]), *shape[max(first, stop) :])
        self._reshape("", _without_batch(flat, 1))

    def _delay(self) -> None:
        exact = self._parameter("delay") / self.dt
        steps = np.rint(exact)
        fits = np.isclose(exact, steps, ROUNDING, ROUNDING) & (steps >= 0) & (steps <= MAX_DELAY)
        if not fits.all():
            raise UnsupportedError(
                f"delays by {np.asarray(exact)[~fits][0]:g} steps of dt = {self.dt:g}; only whole "
                f"steps from 0 to {MAX_DELAY} are simulated. Pass a dt that divides the delays"
            )
        self._then(n.Delay, "", steps=steps.astype(np.int64))

    def _neurons(self, spiking: bool) -> None:
        gain, model, fields = discretise(
            self.settings, self._parameter, self.dt, self.notes.setdefault
        )
        self._then(n.Scale, "/gain", gain=gain.astype(np.float32))
        if spiking or model is not LIF:
            self._then(model, "", **fields)
        else:
            self._then(LIF, "/neurons", **fields)
            self._then(n.Membrane, "")


def _without_batch(shape: n.Shape, rank: int) -> n.Shape:
    """Drop leading axes of 1, as long as the shape keeps `rank` axes."""
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return shape
