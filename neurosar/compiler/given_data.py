"""The data of `convert`: read once, and asked for the input's shape and kind and for the steps."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neurosar.data.binning import own_shape
from neurosar.data.dataset import Dataset
from neurosar.data.event_files import holds_events
from neurosar.data.events import Recordings
from neurosar.data.fitting import Gathered, fitted
from neurosar.data.gathering import Reading, gathered
from neurosar.errors import NeurosarError, NoNeurons, lightened
from neurosar.network.graph import Network
from neurosar.network.nodes import Input, Shape
from neurosar.targets import Hardware

if TYPE_CHECKING:
    from neurosar.importers.pytorch.trace import Trace

_TRACED_VALUES = 1 << 21
_TRACED_STEPS = 4, 100
"""A model is followed on dense input of about so many values, within these numbers of steps."""
_COUNTED = (
    "The input takes counts, as some bins of the data hold several events. If the model was "
    "trained on one spike a bin, convert it with input_kind='spikes' (--input-kind spikes)."
)


@dataclass(eq=False)
class GivenData:
    data: Any
    reading: Reading
    shapes: list[Shape] | None = None
    """The inputs' shapes, if they were taken from the data."""
    _is_counted: bool = False

    def opened(self, network: Network) -> Any:
        shapes = {node.name: node.shape for node in network.model_inputs}
        if network.step_time:
            self.reading = replace(self.reading, usual_step_time=network.step_time)
        return self._gathered(shapes, network.steps)

    def noted_in(self, network: Network) -> Network:
        step_time = self.reading.step_time or getattr(self.data, "step_time", None)
        notes = *network.notes, *[_COUNTED] * self._is_counted
        return replace(network, step_time=step_time or network.step_time, notes=notes)

    def kind(self, hardware: Hardware | None, inputs: Sequence[Input]) -> str | None:
        """Give "spikes" or "values", or None if the data does not say.

        Events are counted if any share a bin, as Tonic counts them for training, unless the chip
        cannot send a count.
        """
        if not isinstance(self.data, Gathered):
            return None
        dataset = fitted(self.data, [replace(node, spiking=False) for node in inputs])
        if dataset.images is not None:
            return None
        every = [kept.values for kept in dataset.arrays if kept.values is not None]
        has_values = any(((values != 0) & (values != 1)).any() for values in every)
        if not self.data.has_events:
            return "values" if has_values else "spikes"
        can_count = hardware is None or hardware.ranges.graded_spike_bits.value
        self._is_counted = bool(has_values and can_count)
        return "values" if self._is_counted else "spikes"

    def imported(
        self,
        attempt: Callable[[Any, str | None, int | None], "Trace"],
        shape: Any,
        kind: str | None,
        steps: int | None,
        hardware: Hardware | None,
    ) -> "Trace":
        """Import a model without an example. `attempt` takes shapes, a kind and the steps."""
        given = [] if shape is None else [shape] if not hasattr(shape[0], "__len__") else shape
        is_one = len(given) == 1  # the names of several inputs are not known yet
        data = self._gathered({"input": tuple(given[0])} if is_one else {}, steps, is_early=True)
        if not isinstance(data, Dataset) or (given and not isinstance(data, Gathered)):
            return attempt(shape, kind, steps)
        errors = []
        for shapes in [[tuple(each) for each in given]] if given else _shapes(data):
            self.shapes = shapes
            inputs = [Input(name="input", shape=each) for each in shapes]
            try:
                chosen = kind or self.kind(hardware, inputs)
                counts = [steps] if steps else _steps(fitted(data, inputs))
            except NeurosarError as error:
                errors.append(error)
                continue
            for count in counts:
                try:
                    trace = attempt(shapes, chosen, count)
                    if not steps and 1 < (own := trace.steps_run) < trace.steps:
                        # It may always run so many, and never read the rest.
                        with suppress(NeurosarError):
                            if (shorter := attempt(shapes, chosen, own)).steps_run == own:
                                return shorter
                    return trace
                except NoNeurons:
                    raise
                except NeurosarError as error:
                    errors.append(lightened(error))
        if not given:
            taken = " and ".join(str(list(each)) for each in _shapes(data)[0])
            errors[0].args = (
                f"{errors[0]} The input's shape, {taken}, was taken from the data. If the model "
                "takes another, give an example or input_shape (--input-shape), and steps.",
            )
        raise errors[0]

    def imported_with_steps(self, attempt: Callable[[int | None], "Trace"]) -> "Trace":
        """Import a model by its example. If that is one step, the data may show the steps."""
        from neurosar.importers.pytorch.trace import NeedsSteps

        try:
            return attempt(None)
        except NeedsSteps:
            if self.data is None:
                raise
            inputs = attempt(_TRACED_STEPS[0]).network.model_inputs
            data = self._gathered({node.name: node.shape for node in inputs}, None)
            if not isinstance(data, Dataset) or not (steps := _steps(fitted(data, inputs))[0]):
                raise
        return attempt(steps)

    def _gathered(self, shapes: dict[str, Shape], steps: int | None, is_early: bool = False) -> Any:
        if isinstance(self.data, Gathered) or (is_early and shapes and _is_array_file(self.data)):
            return self.data
        found = gathered(self.data, shapes, replace(self.reading, usual_steps=steps))
        if isinstance(found, Gathered):
            self.data = found
        return found


def _is_array_file(data: object) -> bool:
    """Such a file may hold its arrays by the names of the model's inputs."""
    return isinstance(data, str | Path) and not holds_events(Path(data))


def _shapes(data: Dataset) -> list[list[Shape]]:
    """List the shapes that the inputs may have. Events also feed one channel or a flat input."""
    columns: Sequence[Any] = data.arrays
    if isinstance(columns[0], Recordings):
        own = [own_shape(each) for each in columns]
    else:
        dataset = fitted(data, ())
        own = [tuple(x.shape[1 + (dataset.images is None) :]) or (1,) for x in dataset.arrays]
    ways = [[shape[1:] if len(shape) == 2 and shape[0] == 1 else shape for shape in own], own]
    if isinstance(columns[0], Recordings):
        ways.append([(1, *shape[1:]) if len(shape) == 3 else shape for shape in own])
    if isinstance(data, Gathered) and data.has_events:
        ways += [[(math.prod(shape),) for shape in way] for way in ways]
    return [list(way) for way in dict.fromkeys(map(tuple, ways))]


def _steps(dataset: Dataset) -> list[int | None]:
    """List the steps to follow a model for: a cheap number, all of the data's, and its own."""
    if dataset.images is not None:
        return [None]
    size = sum(math.prod(array.shape[2:]) for array in dataset.arrays)
    (fewest, most), longest = _TRACED_STEPS, dataset.arrays[0].shape[1]
    cheap = min(longest, most, max(fewest, _TRACED_VALUES // size))
    is_affordable = cheap < longest <= min(10 * most, _TRACED_VALUES // size)
    return [cheap, *[longest] * is_affordable, None]
