"""Labels and class names: how data gives them, and how they become numbers of a model's outputs."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from neurosar.data.dataset import as_array, as_text
from neurosar.errors import NeurosarError
from neurosar.network.shapes import require_classes

MAX_IMPLIED_CLASSES = 1000

Classes = tuple[str, ...]


def places_among(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Find each name's place in `classes`, or -1. Case and surrounding spaces do not count."""
    places = {name.strip().casefold(): place for place, name in enumerate(classes)}
    return np.array([places.get(name.strip().casefold(), -1) for name in names], np.int64)


@cache
def spelling(name: str) -> str:
    """Reduce a class's name to what its spellings in file and folder names have in common."""
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def in_class_order(names: Iterable[str]) -> list[str]:
    """Sort names alphabetically, but numbers by their size, so that 10 comes after 9."""
    return sorted(names, key=lambda name: (len(name) * name.isdecimal(), spelling(name), name))


def own_labels(given: object, classes: Classes | None, samples: int) -> tuple[np.ndarray, Classes]:
    """Number labels by the data's own classes. If it lists none, each label names a class."""
    labels = as_labels(given)
    if not classes:
        labels, classes = _implied_classes(labels)
    return _class_numbers(labels, classes, samples, len(classes)), classes


def matched_labels(
    output: tuple[int, ...],
    own: Classes | None,
    given: object,
    classes: Classes | None,
    samples: int,
) -> tuple[np.ndarray, Classes | None]:
    """Number labels by a model's outputs, and give the names of those outputs.

    `output` is the shape of the model's output, `own` has its class names, and `classes` has
    the data's.
    """
    require_classes(output)
    labels, size = as_labels(given), math.prod(output)
    if _are_numerals(classes) and _are_numerals(own):
        # Classes 0, 1 and 2 are not those named 1, 2 and 3.
        places = _class_numbers(labels, classes, samples, len(classes or ()))
        labels, classes = np.array(classes, np.int64)[places], None
    if classes is None and own and _are_names(own) and _are_numerals(own):
        labels = _as_names(labels, own)
    if not (classes and own and _are_names(classes) and _are_names(own)):
        if classes is not None and len(classes) != size:
            raise NeurosarError(
                f"The data has {len(classes)} classes; the network has {size} outputs. Name "
                "one class for each output. For a population code, pass readout='population'."
            )
        numbers = _class_numbers(labels, classes or own, samples, size)
        return numbers, own if _are_names(own) else classes
    numbers, places = own_labels(labels, classes, samples)[0], places_among(classes, own)
    if unknown := [classes[number] for number in np.unique(numbers) if places[number] < 0]:
        raise NeurosarError(
            f"The data has samples of {', '.join(unknown)}, but the network knows only "
            f"{', '.join(own)}. Leave those samples out, or train on them."
        )
    return places[numbers], own


def as_labels(given: object) -> np.ndarray:
    try:
        labels = as_array(given) if hasattr(given, "detach") else np.asarray(given)
        return np.array(labels.tolist()) if labels.dtype == object else labels
    except ValueError:
        raise NeurosarError(
            "The labels differ in shape, so they are not one class a sample. Give an array for "
            "each sample, and a readout such as 'regression' or 'each-step'."
        ) from None


def _class_numbers(
    labels: np.ndarray, classes: Classes | None, samples: int, outputs: int
) -> np.ndarray:
    """Turn numbers, one-hot rows or the names in `classes` into int64 [samples]."""
    if labels.ndim == 2 and labels.shape[1] == outputs > 1 and labels.dtype.kind in "buif":
        if not (((labels == 1).sum(1) == 1) & ((labels == 0).sum(1) == outputs - 1)).all():
            raise NeurosarError(
                "Labels with one column per class must be one-hot. If they are values to predict, "
                "pass readout='regression'."
            )
        labels = labels.argmax(1)
    if labels.size != samples or labels.squeeze().ndim > 1:
        raise NeurosarError(
            f"There are {samples} samples, but the labels have shape {labels.shape}. If they are "
            "not one class a sample, pass a readout such as 'regression', 'each-step' or 'map'."
        )
    labels = labels.ravel()
    if labels.dtype.kind in "SUO":
        classes, names = classes or (), as_text(labels)
        if len(set(places_among(classes, classes))) < len(classes):
            raise NeurosarError(f"The classes {classes} are not distinct.")
        if -1 in (labels := places_among(names, classes)):
            raise NeurosarError(
                f"The label '{names[labels.argmin()]}' is a name that is not in `classes`. Give "
                "`classes` in the order of the network's outputs, or use numbers."
            )
    if (wrong := ~np.isin(labels, np.arange(outputs))).any():
        raise NeurosarError(
            f"Sample {wrong.argmax()} has label {labels[wrong][0]}, but the network has {outputs} "
            f"outputs: labels must be whole numbers from 0 to {outputs - 1}."
        )
    return labels.astype(np.int64)


def _implied_classes(labels: np.ndarray) -> tuple[np.ndarray, Classes]:
    if labels.dtype.kind in "SUO":
        spelt = {name.strip().casefold(): name.strip() for name in reversed(as_text(labels))}
        return labels, tuple(in_class_order(spelt.values()))
    if labels.ndim == 2 and labels.shape[1] > 1:  # one-hot
        values = np.arange(labels.shape[1])
    else:
        values = np.unique(labels)
        if odd := [value for value in values.tolist() if value < 0 or value % 1 != 0]:
            raise NeurosarError(
                f"It has the label {odd[0]}, but labels must be names, or whole numbers from 0 on. "
                "Leave out samples that have no class."
            )
        labels = np.searchsorted(values, labels)
    if len(values) > MAX_IMPLIED_CLASSES:
        raise NeurosarError(
            f"Its labels imply {len(values):,} classes; the limit is {MAX_IMPLIED_CLASSES}."
        )
    return labels, tuple(str(int(value)) for value in values)


def _as_names(labels: np.ndarray, own: Classes) -> np.ndarray:
    """A network trained on labels such as 30, 70 and 80 has those as the names of its classes."""
    if labels.dtype.kind not in "iuf" or labels.squeeze().ndim > 1:
        return labels
    names = {int(name): name for name in own}
    if unknown := set(np.unique(labels).tolist()) - names.keys():
        raise NeurosarError(
            f"The data has the label {min(unknown)}, but the network was trained on the labels "
            f"{', '.join(own)}. Use those, or give the data `classes` for labels that count from 0."
        )
    return np.array([names[label] for label in labels.ravel().tolist()])


def _are_numerals(classes: Classes | None) -> bool:
    return classes is not None and all(re.fullmatch(r"-?\d{1,18}", name) for name in classes)


def _are_names(classes: Classes | None) -> bool:
    """Classes called 0, 1, 2 and so on only stand in for the names that data lacks."""
    return classes is not None and classes != tuple(map(str, range(len(classes))))
