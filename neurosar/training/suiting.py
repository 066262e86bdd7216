"""Suiting any data to a model that has no network yet: its input's shape and kind, and labels."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from torch import nn

from neurosar.data.binning import own_shape
from neurosar.data.dataset import Dataset, slices
from neurosar.data.events import Recordings
from neurosar.data.feed import Feed
from neurosar.data.fitting import Gathered, fits, fitted
from neurosar.data.kept import Kept
from neurosar.data.labels import as_labels, own_labels
from neurosar.data.targets import labelled
from neurosar.errors import NeurosarError
from neurosar.network.nodes import Input, Shape
from neurosar.network.readout import Readout
from neurosar.network.readout_choice import Asked, Outlet
from neurosar.training.forward import Forward, checked_forward, is_spiking
from neurosar.training.settings import Settings


@dataclass(frozen=True)
class Inlet:
    """How a model takes the data."""

    shape: Shape
    spiking: bool
    steps: int | None
    """The steps to which the user cuts or pads every sample."""

    def fitted(self, given: Dataset) -> Dataset:
        if len(given.arrays) > 1:
            raise NeurosarError(f"train takes one input, but a sample has {len(given.arrays)}.")
        node = Input(name="input", shape=self.shape, spiking=self.spiking)
        data: Dataset = fitted(given, [node], self.steps)
        if not data.arrays[0].shape[0]:
            raise NeurosarError(f"{data.name} holds no samples.")
        if not fits(found := _step_shape(data), self.shape):
            raise NeurosarError(
                f"The model takes {list(self.shape)} a step, but {data.name} has {list(found)}."
            )
        if data.images is None and self.steps not in (None, steps := data.arrays[0].shape[1]):
            raise NeurosarError(
                f"{data.name} has {steps} steps, not {self.steps}. Leave out steps."
            )
        return data


def own_step_shape(given: Dataset) -> Shape:
    array = given.arrays[0]
    return own_shape(array) if isinstance(array, Recordings) else _step_shape(fitted(given, ()))


def _step_shape(data: Dataset) -> Shape:
    return tuple(data.arrays[0].shape[1 + (data.images is None) :]) or (1,)


def suited(
    model: nn.Module,
    given: Dataset,
    settings: Settings,
    asked: set[str],
    shape: Shape | None,
    output: int | str,
) -> tuple[Dataset, Inlet, Forward, Settings]:
    """Find the form in which the model takes the data. The settings in `asked` are fixed."""
    failures, has_events = [], isinstance(given, Gathered) and given.has_events
    for each in [shape] if shape else _likely_shapes(model, given):
        steps = settings.steps if "steps" in asked else None
        inlet = Inlet(each, settings.input_kind == "spikes", steps)
        try:
            data = inlet.fitted(given)
            chosen = _for(data, model, settings, asked)
            forward = checked_forward(model, each, chosen, output, data.images is None)
        except NeurosarError as error:
            failures.append(error)
            continue
        if has_events and not forward.has_neurons and "input_kind" not in asked:
            chosen, inlet = replace(chosen, input_kind="values"), replace(inlet, spiking=False)
            data = inlet.fitted(given)
        return data, replace(inlet, spiking=chosen.input_kind == "spikes"), forward, chosen
    if has_events and not shape:
        failures[0].args = (
            f"{failures[0]} The events were given the shape {list(own_step_shape(given))}. If the "
            "model takes another, name it with input_shape (--input-shape).",
        )
    raise failures[0]


def _likely_shapes(model: nn.Module, given: Dataset) -> list[Shape]:
    """The data's own shape comes first. A model may also take it flat, or read it otherwise."""
    found, array = [own_step_shape(given)], given.arrays[0]
    layers = (x for x in model.modules() if isinstance(x, nn.Linear | nn.modules.conv._ConvNd))
    if isinstance(first := next(layers, None), nn.Linear) and first.in_features:
        found.append((first.in_features,))
    if isinstance(array, Kept):
        found += [array.step_shape or (1,), (1, *array.step_shape), (1, *array.shape[1:])]
    elif isinstance(array, Recordings) and len(found[0]) == 3:
        found.append((1, *found[0][1:]))
    return list(dict.fromkeys(found))


def _for(data: Dataset, model: nn.Module, settings: Settings, asked: set[str]) -> Settings:
    """Let the data set the steps, and the kind of input if it cannot be spikes."""
    if data.images is None:
        settings = replace(settings, steps=data.arrays[0].shape[1])
    else:
        settings = for_images(model, settings, asked)
    if settings.input_kind == "values" or _can_be_spikes(data):
        return settings
    if "input_kind" in asked:
        raise NeurosarError(
            f"{data.name} holds values that are no spikes. Use --input-kind values."
        )
    return replace(settings, input_kind="values")


def for_images(model: nn.Module, settings: Settings, asked: set[str]) -> Settings:
    """A model without spiking neurons gets the pixels' values for one step."""
    usual: dict[str, Any] = {"loss": "cross-entropy", "input_kind": "values", "steps": 1}
    changes = {name: value for name, value in usual.items() if name not in asked}
    return settings if is_spiking(model) else replace(settings, **changes)


def _can_be_spikes(data: Dataset) -> bool:
    [array] = data.arrays
    if isinstance(array, Kept):
        parts = [] if array.values is None else np.array_split(array.values, len(array))
    else:
        parts = slices(array, 16)  # type: ignore[assignment]
    if data.images is None:
        return all(((part == 0) | (part == 1)).all() for part in parts)
    is_pixels = getattr(array, "dtype", None) == np.uint8
    return is_pixels or all(x.dtype == np.uint8 or ((x >= 0) & (x <= 1)).all() for x in parts)


def without_stale_classes(given: Dataset, outputs: int) -> Dataset:
    """A data set may list more classes than its labels use, as one that was filtered does."""
    is_listed = isinstance(given, Gathered) and not given.has_firm_classes
    return (
        replace(given, classes=None) if is_listed and len(given.classes or ()) != outputs else given
    )


def classes_of(data: Dataset) -> tuple[str, ...]:
    """Name the classes of data that has one label for each sample, or else give none."""
    count = data.arrays[0].shape[0]
    if data.class_names or isinstance(data.labels, list) and np.ndim(data.labels[0]):  # noqa: RUF021
        return data.class_names or ()
    labels = as_labels(data.labels)
    if labels.dtype.kind in "SUO" and labels.size == count:
        return own_labels(labels, None, count)[1]
    return ()


def with_answers(
    data: Dataset, outlet: Outlet, asked: Asked, steps: int
) -> tuple[Dataset, Readout]:
    """Bring the labels into the form of the readout's answers, which they may also choose."""
    if data.labels is None:
        raise NeurosarError(
            f"{data.name} has no labels. Let it yield (sample, label), or pass labels."
        )
    array, classes = data.arrays[0], classes_of(data)
    steps = array.shape[1] if data.images is None else steps
    lengths = None if data.lengths is None else np.asarray(data.lengths)
    feed = Feed(array.shape[0], steps, lambda _: iter(()), lengths=lengths, notes=data.notes)
    feed = labelled(outlet, feed, data.labels, classes or None, asked, defines_classes=True)
    plain = {each.name: getattr(data, each.name) for each in fields(Dataset)}
    found: dict[str, Any] = {
        "labels": feed.padded_labels,
        "classes": feed.classes,
        "notes": feed.notes,
    }
    return Dataset(**plain | found), feed.readout
