"""The data of a training, split and suited to its model: a file of ships, or any other."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from neurosar.data.dataset import Dataset
from neurosar.data.event_files import holds_events
from neurosar.data.files import contents
from neurosar.data.gathering import Reading
from neurosar.data.matching import check_preprocessing
from neurosar.errors import NeurosarError
from neurosar.findings import LEAKY, Finding, findings_in
from neurosar.models.trained import Description
from neurosar.network.nodes import Shape
from neurosar.network.readout import Readout
from neurosar.network.readout_choice import Asked, parsed
from neurosar.sar.dataset import Ships, open_ships
from neurosar.sar.overlap import as_record, marks_in, marks_of, require_apart
from neurosar.sar.splitting import split_by_vessel
from neurosar.training.forward import Forward, checked_forward
from neurosar.training.reading import Reader, parts_of, sample_digests, with_labels
from neurosar.training.samples import some_of
from neurosar.training.settings import Settings
from neurosar.training.suiting import (
    classes_of,
    for_images,
    own_step_shape,
    suited,
    with_answers,
    without_stale_classes,
)

_NORMS = nn.modules.batchnorm._BatchNorm


@dataclass(frozen=True, kw_only=True)
class Suited:
    forward: Forward
    readout: Readout
    settings: Settings
    training: Dataset
    unsplit: Dataset
    validation: Dataset | None
    test: Dataset | None
    redraw: Callable[[int], Dataset] | None = None
    notes: list[str] = field(default_factory=list)


def are_ships(data: object, readout: Asked) -> bool:
    """Whether this is a file of images with a class each, which is split by vessel."""
    if not isinstance(data, str | Path) or holds_events(Path(data)):
        return False
    arrays = contents(Path(data))
    if "images" not in arrays or "labels" not in arrays:
        return not arrays.keys() & {"sequences", "spikes"}
    labels = arrays["labels"]
    if callable(readout):
        return len(labels.shape) == 1 and labels.dtype.kind != "f"
    words = parsed(str(readout)) if readout else {}
    is_other = words.get("task", "classes") != "classes" or words.get("over") == "each-step"
    return not is_other and sum(side > 1 for side in labels.shape[1:]) <= 1


class ShipData:
    def __init__(self, data: Any, test: Any, start: Description | None, weights: Any) -> None:
        ships = open_ships(data)
        self.ships = ships = _numbered_for(start, ships, weights) if start else ships
        self.name, self.classes, self.shape = Path(data).name, ships.classes, ships.images.shape[1:]
        self.test = ships.test if test is None else _held_out(ships, test)
        self.leaky = ships.leaky and not test
        seen, seen_before = marks_of(ships.train), marks_in(start.training if start else {})
        if test is not None:
            require_apart(seen, self.test, test)
        if not self.leaky:
            require_apart(seen_before, self.test, test or data, weights)
        if not ships.leaky:  # two vessels can share an image, which must not bar the file's split
            seen -= marks_of(ships.test)
        self.unlisted = as_record(seen | seen_before)

    def suited(
        self, model: nn.Module, settings: Settings, asked: set[str], output: int | str, named: Asked
    ) -> Suited:
        settings, classes = for_images(model, settings, asked), len(self.classes)
        training, validation = _split(self.ships.train, settings)
        forward = checked_forward(model, self.shape, settings, output)
        if not (readout := forward.outlet.readout(named, settings.steps)).population:
            readout = forward.outlet.readout(f"{readout.words} classes={classes}")
        if (
            not readout.is_decided
            and math.prod(shape := readout.shape(forward.outlet.shape)) != classes
        ):
            raise NeurosarError(
                f"The data has {classes} classes, but {type(model).__name__} gives {list(shape)} "
                "values a sample. Check its constructor's arguments (--arg)."
            )
        return Suited(
            forward=forward,
            readout=readout,
            settings=settings,
            training=training,
            unsplit=self.ships.train,
            validation=validation or None,
            test=self.test or None,
        )


class AnyData:
    """Data in any form that `simulate` takes. Samples are held out one by one."""

    def __init__(
        self, data: Any, validation: Any, test: Any, reading: Reading, input_shape: Shape | None
    ) -> None:
        parts, self.input_shape = parts_of(data), input_shape
        if parts and "train" not in parts:
            raise NeurosarError(f"The data has only the parts {', '.join(parts)}, and no train.")
        self.reader = Reader(data, replace(reading, usual_part="train"))
        self.given, self.numbers = self.reader.read()
        reading = replace(reading, step_time=self.given.step_time)
        self.held = {
            part: Reader(
                data if given is None else with_labels(given, None, reading.batch_first),
                replace(reading, usual_part=part),
            )
            for part, given in (("val", validation), ("test", test))
            if given is not None or part in parts
        }
        self.has_own_validation = validation is not None
        self.name, self.leaky, self.unlisted = self.given.name, self.given.leaky, dict[str, str]()

    @property
    def shape(self) -> Shape:
        return self.input_shape or own_step_shape(self.given)

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes for a built-in model, which is made to suit them."""
        labels = self.given.labels
        is_numbers = isinstance(labels, np.ndarray) and labels.dtype.kind in "iub"
        count = int(np.max(labels)) + 1 if is_numbers else 0  # type: ignore[arg-type]
        if labels is None or not (found := classes_of(self.given) or (*map(str, range(count)),)):
            raise NeurosarError(
                f"A built-in model needs a class for each sample, which {self.name} lacks. Give "
                "labels that are classes, or a model of your own (--model)."
            )
        return found

    def suited(
        self, model: nn.Module, settings: Settings, asked: set[str], output: int | str, named: Asked
    ) -> Suited:
        found = suited(model, self.given, settings, asked, self.input_shape, output)
        data, inlet, forward, settings = found
        outlet, outputs = forward.outlet, math.prod(forward.outlet.shape)
        data = replace(data, classes=without_stale_classes(self.given, outputs).classes)
        data, readout = with_answers(data, outlet, named, settings.steps)
        outlet = replace(outlet, classes=data.class_names)

        def read(reader: Reader, *how: Any) -> Dataset:
            given = inlet.fitted(without_stale_classes(reader.read(*how)[0], outputs))
            if (given.images is None) != (data.images is None):
                raise NeurosarError(f"Of {data.name} and {given.name}, only one has steps.")
            return with_answers(given, outlet, readout, settings.steps)[0]

        if "validation" in asked and not self.has_own_validation:
            self.held.pop("val", None)
        held = {part: read(reader) for part, reader in self.held.items()}
        notes = list(data.notes)
        for part, each in held.items():
            name = {"val": "validation"}.get(part, part)
            notes += [Finding(x.code, f"In the {name} data: {x}") for x in findings_in(each.notes)]
            notes += _on_overlap(data, each, name)
        if "val" in held:
            settings = replace(settings, validation=0)
        numbers = np.arange(data.arrays[0].shape[0]) if self.numbers is None else self.numbers
        is_held = self._held_out(data, readout.has_classes(outlet.shape), numbers, settings)
        training = data
        if is_held.any():
            training, held["val"] = (some_of(data, np.flatnonzero(x)) for x in (~is_held, is_held))
        without = set(numbers[is_held].tolist())
        can_redraw = self.reader.is_live and (self.numbers is not None or not without)
        if self.reader.is_live and not can_redraw:
            notes.append(
                "The samples have no numbers by which to hold the same ones out, so they were read "
                "once. To draw an augmentation afresh in each epoch, give validation its own data."
            )
        if data.lengths is not None and any(isinstance(x, _NORMS) for x in model.modules()):
            notes.append("Batch normalisation took padding into its statistics.")
        return Suited(
            forward=forward,
            readout=readout,
            settings=settings,
            training=training,
            unsplit=data,
            validation=held.get("val"),
            test=held.get("test"),
            redraw=(lambda seed: read(self.reader, seed, without)) if can_redraw else None,
            notes=notes,
        )

    def _held_out(
        self, data: Dataset, has_classes: bool, numbers: np.ndarray, settings: Settings
    ) -> np.ndarray:
        """Hold out a share of each class. A sample that a loader draws twice stays on one side."""
        labels = np.asarray(data.labels) if has_classes else np.zeros(len(numbers))
        if has_classes and len(np.unique(labels)) < 2:
            raise NeurosarError(f"Training needs at least two classes, which {self.name} lacks.")
        found = split_by_vessel(labels, numbers, settings.validation, settings.validation_seed)
        if settings.validation and not found.any():
            raise NeurosarError(
                f"{self.name} has too few samples to hold any out. Train with --validation 0."
            )
        return found


def _on_overlap(training: Dataset, held: Dataset, name: str) -> list[str]:
    seen, digests = set(sample_digests(training)), sample_digests(held)
    count = sum(each in seen for each in digests)
    text = (
        f"{count:,} of the {len(digests):,} {name} samples are also among the training data, "
        "which flatters their scores."
    )
    return [Finding(LEAKY.code, text)] * bool(count)


def _split(part: Ships, settings: Settings) -> tuple[Ships, Ships]:
    if len(set(part.labels.tolist())) < 2:
        raise NeurosarError(
            f"Training needs images of at least two classes, which {part.name} lacks."
        )
    training, validation = part.split(settings.validation, settings.validation_seed)
    if settings.validation and not len(validation):
        raise NeurosarError(
            f"{part.name} has too few vessels to hold any out. Train with --validation 0."
        )
    return training, validation


def _numbered_for(start: Description, ships: Ships, weights: object) -> Ships:
    """Number the data by the checkpoint's classes. Failing that, it must have as many new ones."""
    known = ships.among(start.classes)
    if known is None and len(start.classes) != len(ships.classes):
        raise NeurosarError(
            f"{weights} has the classes {', '.join(start.classes)}; the data has "
            f"{', '.join(ships.classes)}. Give data with those classes, or with as many others."
        )
    return known or ships


def _held_out(ships: Ships, path: str | Path) -> Ships:
    """Open a separate test file, which may lack classes or list them in another order."""
    given = open_ships(path)
    if (other := given.among(ships.classes)) is None:
        raise NeurosarError(
            f"{path} has the classes {given.classes}, and the training data only {ships.classes}. "
            "Name them alike, and leave out images of other classes."
        )
    for what, theirs, ours in (
        ("image shape", other.images.shape[1:], ships.images.shape[1:]),
        ("form", *("prepared" if each.preprocessing else "plain" for each in (other, ships))),
    ):
        if theirs != ours:
            raise NeurosarError(
                f"{path} has the {what} {theirs}, and the training data {ours}. They must agree."
            )
    check_preprocessing(ships.preprocessing, other)
    return other.scored
