"""The one way in: whatever users hold becomes a `Dataset`, read once."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from neurosar.data.dataset import Dataset, as_array, slices
from neurosar.data.event_files import holds_events, open_recordings
from neurosar.data.events import Events, Recorder, Recordings, check_step_time, is_events
from neurosar.data.files import Shapes, open_dataset
from neurosar.data.fitting import Gathered, fitted
from neurosar.data.items import Item, Items, as_sample, evenly, is_indexed, is_loader
from neurosar.data.kept import Keeper, Kept
from neurosar.data.origins import Origin
from neurosar.data.sparse import is_sparse
from neurosar.errors import NeurosarError
from neurosar.network.nodes import Input
from neurosar.support.named import picked

MAX_SAMPLES = 10_000_000
_READ_FOR_EACH = 4
"""Where samples cannot be skipped, this many are read for each that `spread` asks for."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read data. What is not explained here is an argument of `simulate`."""

    steps: int | None = None
    step_time: float | None = None
    batch_first: bool | None = None
    part: str | None = None
    limit: int | None = None
    spread: int | None = None
    """So many samples are enough, if they are evenly spaced."""
    usual_part: str = "test"
    usual_steps: int | None = None
    usual_step_time: float | None = None
    """The network's, which holds unless the user or the data names another."""


def as_dataset(given: object, inputs: Sequence[Input] = (), **how: Any) -> Any:
    """Make a `Dataset` that suits these inputs, or without any, one in the data's own shape.

    `how` has members of `Reading`. Plain arrays, and tuples or dicts of them, are passed through.
    """
    reading = Reading(**how)
    found = gathered(given, {node.name: node.shape for node in inputs}, reading)
    return fitted(found, inputs, reading.steps, reading.usual_steps)


def gathered(given: Any, shapes: Shapes, reading: Reading) -> Any:
    """Read all that can be read only once. `fitted` can then suit it to any number of networks."""
    check_step_time(reading.step_time)
    options = given if isinstance(given, Events) else Events(None)
    given = given.data if isinstance(given, Events) else given
    if isinstance(given, str | Path):
        if holds_events(Path(given)):
            return _from_files(Path(given), shapes, reading, options)
        given = open_dataset(given, shapes, reading.part, reading.usual_part)
    elif reading.part is not None:
        open_dataset(given, shapes, reading.part)
    if isinstance(given, Dataset):
        return _with_lengths(given, shapes, reading, options)
    if (samples := _samples_of(given, shapes, reading)) is None:
        return given
    return _read(samples, Origin.of(samples), shapes, reading, options)


def is_data(given: Any) -> bool:
    """Whether this can only be data, and not what a model's forward takes."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    if isinstance(first, np.ndarray):
        return is_events(first)
    is_data_set = any(kind.__name__ == "Dataset" for kind in type(given).__mro__)
    return is_data_set or is_loader(given) or isinstance(given, Events)


def _from_files(path: Path, shapes: Shapes, reading: Reading, options: Events) -> Gathered:
    with open_recordings(path, reading.part, reading.usual_part) as files:
        if files.is_in_microseconds:
            if options.time_unit not in (None, "us"):
                raise NeurosarError(f"The format of {path} sets its unit. Leave out time_unit.")
            options = replace(options, time_unit="us")
        found = _read(files, Origin(files.name, files.classes), shapes, reading, options)
    [recordings] = found.arrays
    recordings = replace(recordings, sensor=files.sensor_size)  # type: ignore[type-var]
    return replace(found, sequences=(recordings,), has_firm_classes=True)


def _samples_of(given: Any, shapes: Shapes, reading: Reading) -> Any:
    """Give something that yields samples, or None for plain arrays."""
    is_by_name = isinstance(given, Mapping) and len(shapes) > 1 and shapes.keys() <= given.keys()
    if is_events(given) and not is_by_name:
        return [given] if np.ndim(given) < 2 or not isinstance(given, np.ndarray) else list(given)
    if isinstance(given, list | tuple) and given and is_events(given[0]):
        return given if len(shapes) < 2 or isinstance(given, list) else [given]
    if isinstance(given, Mapping):
        given = picked(given, list(shapes)) if shapes else tuple(given.values())
    if isinstance(given, tuple):
        return _zipped(given, shapes, reading)
    if isinstance(given, list):
        if len(shapes) > 1 and given and not isinstance(given[0], tuple | Mapping):
            return _zipped(given, shapes, reading)
        return given if _holds_samples(given, next(iter(shapes.values()), None), reading) else None
    if is_sparse(given):
        return _split(as_sample(given), reading)
    if getattr(given, "is_nested", False):
        return list(given.unbind())
    is_array = hasattr(given, "shape") or hasattr(given, "__array__")
    if isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1:
        return list(given)
    has_items = hasattr(given, "__iter__") or hasattr(given, "__getitem__")
    return given if has_items and not is_array and not isinstance(given, bytes | range) else None


def _zipped(columns: Sequence[Any], shapes: Shapes, reading: Reading) -> list[Any] | None:
    """Turn the samples of each input into the inputs of each sample."""
    if shapes and len(columns) != len(shapes):
        return None
    own = [{name: shape} for name, shape in shapes.items()] or [{}] * len(columns)
    found = [_samples_of(each, shape, reading) for each, shape in zip(columns, own, strict=True)]
    if all(each is None for each in found):
        return None
    found = [
        list(_split(as_array(column), reading) if each is None else each)
        for column, each in zip(columns, found, strict=True)
    ]
    if len(counts := {len(each) for each in found}) > 1:
        raise NeurosarError(f"The inputs have different numbers of samples: {sorted(counts)}.")
    return [(inputs,) for inputs in zip(*found, strict=True)]


def _split(array: Any, reading: Reading) -> list[Any]:
    """Take the samples of an array [steps, batch, ...]. One with two axes is a single sample."""
    if array.ndim < 3:
        return [array]
    steps, samples = array.shape[:2]
    if reading.batch_first is None and steps != samples == (reading.steps or reading.usual_steps):
        raise NeurosarError(
            f"The input of shape {list(array.shape)} would be read as {steps} steps of {samples} "
            f"samples, but the network has {samples} steps. Pass batch_first=True if it is "
            "[batch, steps, ...], or batch_first=False if it is [steps, batch, ...]."
        )
    return list(array if reading.batch_first else array.swapaxes(0, 1))


def _holds_samples(given: list[Any], shape: tuple[int, ...] | None, reading: Reading) -> bool:
    """A list holds samples, unless it is one array of numbers, of images or of a batch's steps."""
    if not given:
        return True
    first = given[0]
    if isinstance(first, Mapping) or is_sparse(first):
        return True
    if isinstance(first, tuple) and first and not np.isscalar(first[0]):
        return True
    if isinstance(first, list) and first and getattr(first[0], "ndim", False):
        return len({np.shape(each) for each in first}) > 1
    if not all(hasattr(each, "__len__") and getattr(each, "ndim", True) for each in given):
        return False
    if len({len(each) for each in given}) > 1:
        return True
    if not hasattr(first, "shape") or reading.batch_first is False:
        return False
    if tuple(first.shape) == shape:  # images
        return False
    count, length, wanted = len(given), len(first), reading.steps or reading.usual_steps
    if shape is not None and not reading.batch_first and count == wanted != length:
        raise NeurosarError(
            f"This list can be {count} samples of {length} steps, or the network's {count} steps "
            f"of {length} samples. Pass batch_first=True if it holds samples, or batch_first=False "
            "for steps."
        )
    return True


def _with_lengths(dataset: Dataset, shapes: Shapes, reading: Reading, options: Events) -> Dataset:
    """Keep the sequences of a Dataset that are padded or in a list. All others stay in place."""
    given = dataset.sequences
    columns = given if isinstance(given, tuple) else (given,)
    if isinstance(dataset, Gathered):
        return dataset
    step_time = _step_time(reading, dataset.step_time)
    is_listed = any(isinstance(each, list) or is_sparse(each) for each in columns)
    if isinstance(columns[0], Kept) or not (is_listed or dataset.lengths is not None):
        return dataset if step_time == dataset.step_time else replace(dataset, step_time=step_time)
    samples: Iterable[Any] = zip(*map(_rows, columns), strict=True)
    if dataset.lengths is not None:
        lengths, (count, steps) = np.ravel(as_array(dataset.lengths)), dataset.arrays[0].shape[:2]
        if len(lengths) != count or not np.isin(lengths, np.arange(1, steps + 1)).all():
            raise NeurosarError(
                f"{dataset.name} must have {count:,} lengths, each from 1 to {steps:,} whole steps."
            )
        pairs = zip(samples, lengths.astype(np.int64), strict=True)
        samples = (tuple(each[:length] for each in inputs) for inputs, length in pairs)
    whole = Reading(step_time=step_time, limit=reading.limit)
    found = _read(((inputs,) for inputs in samples), Origin(), shapes, whole, options)
    own = {key: getattr(dataset, key) for key in ("classes", "name", "synthetic", "leaky")}
    labels: Any = dataset.labels
    own["labels"] = labels if labels is None else labels[: reading.limit]
    notes = *dataset.notes, *found.notes
    return replace(found, **own, notes=notes, may_be_images=False, has_firm_classes=True)


def _rows(column: Any) -> Iterable[Any]:
    if isinstance(column, list):
        return column
    return as_sample(column) if is_sparse(column) else chain.from_iterable(slices(column, 16))


def _step_time(reading: Reading, own: float | None) -> float | None:
    check_step_time(own)
    if own and reading.step_time and not math.isclose(own, reading.step_time):
        raise NeurosarError(
            f"The data is in steps of {own:g} s, but step_time is {reading.step_time:g} s. Leave "
            "step_time out, or give the events themselves."
        )
    return reading.step_time or own or reading.usual_step_time


def _read(
    source: Any, origin: Origin, shapes: Shapes, reading: Reading, options: Events
) -> Gathered:
    step_time, items = _step_time(reading, origin.step_time), Items([*shapes], reading.batch_first)
    keepers: list[Any] = []
    labels: list[Any] = []
    for item in _chosen(source, items, reading):
        keepers = keepers or [
            Recorder(step_time, options) if is_events(each) else Keeper.like(each)
            for each in item.inputs
        ]
        kinds = [isinstance(keeper, Recorder) for keeper in keepers]
        if kinds != [is_events(each) for each in item.inputs]:
            raise NeurosarError(f"Sample {len(labels)} is not of the same kind as the first.")
        for keeper, each in zip(keepers, item.inputs, strict=True):
            keeper.add(each)
        labels.append(item.label)
        if len(labels) > MAX_SAMPLES:
            raise NeurosarError(f"The data has over {MAX_SAMPLES:,} samples. Pass limit (--limit).")
    if not labels:
        raise NeurosarError(
            "The input holds no samples. An iterator may be used up, and a loader with drop_last "
            "needs one whole batch."
        )
    kept = [keeper.kept() for keeper in keepers]
    kept = [replace(x, sensor=origin.sensor) if isinstance(x, Recordings) else x for x in kept]
    return Gathered(
        sequences=tuple(kept),
        labels=_together(labels),
        classes=origin.classes,
        name=origin.name,
        step_time=step_time,
        notes=items.notes,
        are_counts=origin.has_events,
        may_be_images=not origin.has_events,
        has_firm_classes=False,
    )


def _chosen(source: Any, items: Items, reading: Reading) -> Iterator[Item]:
    limit = reading.limit or (reading.spread and reading.spread * _READ_FOR_EACH)
    if is_loader(source):
        return islice(items.of_loader(source, reading.limit, reading.spread), limit)
    if not is_indexed(source):
        return islice(items.of(source), limit)
    count = min(len(source), reading.limit or len(source))
    return items.of(source[number] for number in evenly(count, reading.spread or count))


def _together(labels: list[Any]) -> Any:
    """Stack the samples' labels, unless their shapes differ."""
    if all(label is None for label in labels):
        return None
    if (missing := [label is None for label in labels]).count(True):
        raise NeurosarError(f"Sample {missing.index(True)} has no label, but others have one.")
    try:
        return np.array(labels)
    except ValueError:
        return labels
