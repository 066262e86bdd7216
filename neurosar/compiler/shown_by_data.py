"""What `convert` takes from the data where the user has left it open: shape, kind and steps."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from neurosar.compiler.measuring.calibration import affordable_steps
from neurosar.data.dataset import Dataset
from neurosar.data.fitting import Gathered, fitted
from neurosar.errors import NeurosarError, NoNeurons
from neurosar.network.nodes import Input, Shape
from neurosar.targets import Hardware

Imported = TypeVar("Imported")

_TRACED_VALUES = 1 << 24
_TRACED_STEPS = 100


def kind_shown(data: object, hardware: Hardware | None, inputs: Sequence[Input] = ()) -> Any:
    """Give "spikes" or "values", or None if the data does not say.

    Events are counted if any share a bin, as Tonic counts them for training, unless the chip
    cannot send a count.
    """
    if not isinstance(data, Gathered):
        return None
    counting = [Input(name=node.name, shape=node.shape, spiking=False) for node in inputs]
    dataset = fitted(data, counting)
    if dataset.images is not None:
        return None
    every = [kept.values for kept in dataset.arrays if kept.values is not None]
    has_values = any(((values != 0) & (values != 1)).any() for values in every)
    can_count = hardware is None or hardware.ranges.graded_spike_bits.value
    return "values" if has_values and (can_count or not data.has_events) else "spikes"


def with_shapes_shown(
    data: Dataset, steps: int | None, attempt: Callable[[list[Shape], int | None], Imported]
) -> Imported:
    """Try the shapes that a step of the data can have, and give the first import that works."""
    dataset = fitted(data, ())
    are_images = dataset.images is not None
    own = [tuple(array.shape[1 if are_images else 2 :]) or (1,) for array in dataset.arrays]
    ways = [own]
    if isinstance(data, Gathered) and data.has_events:
        ways += [[(1, *shape[1:]) if len(shape) == 3 else shape for shape in own]]
        ways += [[(math.prod(shape),) for shape in way] for way in ways]
    counts = [steps]
    if steps is None and not are_images:  # a model may also count its steps by itself
        counts.insert(0, steps_shown(dataset))
    errors = []
    for way in dict.fromkeys(map(tuple, ways)):
        for count in counts:
            try:
                return attempt(list(way), count)
            except NoNeurons:
                raise
            except NeurosarError as error:
                errors.append(error)
    shapes = " and ".join(str(list(shape)) for shape in own)
    errors[0].args = (
        f"{errors[0]} The input's shape, {shapes}, was taken from the data. If the model takes "
        "another, give an example or input_shape (--input-shape).",
    )
    raise errors[0]


def steps_shown(dataset: Dataset) -> int:
    """The steps for which to follow a model: those of the data, as far as that is cheap."""
    size = sum(math.prod(array.shape[2:]) for array in dataset.arrays)
    longest = dataset.arrays[0].shape[1]
    return min(longest, _TRACED_STEPS, affordable_steps(size, _TRACED_VALUES, 1))
