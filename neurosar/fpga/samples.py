"""Images as the CNN takes them. Every change to a pixel is made here, and said in a note."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128

from neurosar.data.dataset import Dataset, as_array, pixels_of, slices
from neurosar.data.files import DataFile, is_ours, open_dataset
from neurosar.data.matching import notes_on
from neurosar.errors import NeurosarError
from neurosar.fpga.graph import Shape, has_channels_last, image_shape
from neurosar.fpga.subject import Normalisation, Subject
from neurosar.fpga.task import labelled_task

CALIBRATION_IMAGES = 64
_READ_TOGETHER = 16
_MOST_UNIT_STD = 4
"""A larger std is meant for pixels from 0 to 255."""


def open_images(given: object, part: str | None = None, usual_part: str = "test") -> Dataset:
    """Open an array, a Dataset or a file, and check that it holds images."""
    given = open_dataset(given, part=part, usual_part=usual_part)
    dataset = given if isinstance(given, Dataset) else Dataset(as_array(given))
    if dataset.images is None or len(dataset.arrays) != 1:
        raise NeurosarError(
            f"A CNN takes one array of images, and {dataset.name} has another kind."
        )
    sizes = tuple(dataset.arrays[0].shape)
    if len(sizes) not in (3, 4) or 0 in sizes:
        raise NeurosarError(
            f"The images ({dataset.name}) have shape {list(sizes)}, and must be [samples, "
            "channels, rows, columns]."
        )
    return dataset


def shape_of(dataset: Dataset, asked: Shape | None = None) -> Shape:
    """Give the channels, rows and columns to import a model for. Data may lack a lone channel."""
    sizes = tuple(dataset.arrays[0].shape)
    shape = image_shape((1, *sizes[1:])[-3:])
    is_channels_last = len(sizes) == 4 and has_channels_last(shape)
    return asked or ((shape[2], shape[0], shape[1]) if is_channels_last else shape)


def _has_channels_last(dataset: Dataset, subject: Subject) -> bool:
    """Refuse images of another shape. Only a model with its channels last takes them so."""
    sizes, (channels, *places) = list(dataset.arrays[0].shape), subject.cnn.input_shape
    is_last = [1, *sizes[1:]][-3:] == [*places, channels]
    if is_last and subject.takes_channels_last:
        return True
    if [1, *sizes[1:]][-3:] == [channels, *places]:
        return False
    is_last = len(sizes) == 4 and (is_last or has_channels_last(image_shape(sizes[1:])))
    is_misplaced = is_last and not subject.takes_channels_last
    advice = "Move the channels first." if is_misplaced else "Images are never resized here."
    raise NeurosarError(
        f"The model takes [samples, {channels}, {places[0]}, {places[1]}], but the images "
        f"({dataset.name}) have shape {sizes}. {advice}"
    )


def calibration_set(given: object, data: object, part: str | None) -> Dataset | None:
    """Open the calibration images. By default they are the training part of a tested file."""
    if given is not None:
        return open_images(given, usual_part="train")
    if not isinstance(data, str | Path) or not is_ours(Path(data)):
        return None
    file = DataFile(Path(data))
    is_apart = (part or "test").strip().lower() == "test" and not file.is_test().all()
    return file.part("train") if is_apart else None


def normalisation_of(mean: object, std: object, channels: int) -> Normalisation | None:
    if mean is None and std is None:
        return None
    given = [as_array(each).astype(float).ravel() for each in (mean, std) if each is not None]
    fits = all(len(each) in (1, channels) and np.isfinite(each).all() for each in given)
    if len(given) < 2 or not fits or (given[1] <= 0).any():
        raise NeurosarError(
            f"Give both mean and std, each as one number or {channels}, with std above 0."
        )
    return tuple(given[0].tolist()), tuple(given[1].tolist())


class Survey(NamedTuple):
    ranging: np.ndarray
    """The images that set the ranges."""
    trial: np.ndarray
    """The images on which choices are tried. They are others, if there are enough."""
    used: np.ndarray
    """The numbers of all these images."""
    digest: str
    """The hash of all images."""


def _spread(numbers: np.ndarray) -> np.ndarray:
    places = np.linspace(0, len(numbers) - 1, min(len(numbers), CALIBRATION_IMAGES))
    return numbers[places.round().astype(int)]


@dataclass(frozen=True)
class Samples:
    """The first `count` images of a Dataset, with the way that the host normalises them."""

    dataset: Dataset
    shape: Shape
    count: int
    normalisation: Normalisation | None
    must_be_unit: bool
    """It is set if the normalisation is the weights' own, which floats may have had already."""
    is_uint8: bool
    has_channels_last: bool
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, dataset: Dataset, subject: Subject, asked: Normalisation | None, limit: int | None
    ) -> "Samples":
        shape, images = subject.cnn.input_shape, dataset.arrays[0]
        is_last = _has_channels_last(dataset, subject)
        count = min(images.shape[0], limit or images.shape[0])
        normalisation = asked or subject.normalisation
        is_uint8 = next(slices(images, 1)).dtype == np.uint8
        if is_uint8 and asked and (max(asked[0]) > 1 or max(asked[1]) > _MOST_UNIT_STD):
            raise NeurosarError(
                "uint8 images are read as pixel / 255, so mean and std must be on that scale. "
                "Divide them by 255."
            )
        notes = notes_on(dataset, subject.preprocessing)
        must_be_unit = normalisation is not asked
        return cls(dataset, shape, count, normalisation, must_be_unit, is_uint8, is_last, notes)

    @property
    def name(self) -> str:
        total = self.dataset.arrays[0].shape[0]
        return self.dataset.name + f", the first of {total:,}" * (self.count < total)

    def scaling(self, some: np.ndarray) -> str:
        """Say what happens to the pixels, given some images from `batches`."""
        read = "Pixels are read as uint8 / 255" if self.is_uint8 else "Pixels are read as they are"
        seen = f"The CNN gets values from about {some.min():.3g} to {some.max():.3g}."
        if self.normalisation is None:
            return f"{read}, and are not normalised. {seen}"
        mean, std = (", ".join(f"{x:g}" for x in each) for each in self.normalisation)
        whose = "the weights' own " * self.must_be_unit
        return f"{read}. The host normalises them with {whose}mean {mean} and std {std}. {seen}"

    def batches(self, size: int) -> Iterator[np.ndarray]:
        done = 0
        for part in pixels_of(self._first(size)):
            part = np.moveaxis(part, -1, 1) if self.has_channels_last else part
            images = part.reshape(len(part), *self.shape)
            self._check(images, done)
            if self.normalisation:
                mean, std = (np.array(x, np.float32)[:, None, None] for x in self.normalisation)
                images = (images - mean) / std
            yield np.ascontiguousarray(images)
            done += len(part)

    def _first(self, size: int) -> Iterator[np.ndarray]:
        parts = slices(self.dataset.arrays[0], size)
        for first, part in zip(range(0, self.count, size), parts, strict=False):
            yield part[: self.count - first]

    def _check(self, images: np.ndarray, first: int) -> None:
        low, high = images.min(axis=(1, 2, 3)), images.max(axis=(1, 2, 3))
        if (wrong := ~(np.isfinite(low) & np.isfinite(high))).any():
            raise NeurosarError(
                f"Image {first + wrong.argmax()} ({self.dataset.name}) holds NaN or infinity."
            )
        # Bicubic resizing overshoots a little.
        if self.must_be_unit and (wrong := (low < -0.25) | (high > 1.25)).any():
            index = wrong.argmax()
            raise NeurosarError(
                f"Image {first + index} ({self.dataset.name}) runs from {low[index]:.3g} to "
                f"{high[index]:.3g}, but the published weights take pixels from 0 to 1, which are "
                "then normalised. If they are normalised already, pass --mean 0 --std 1."
            )
        mean, std = self.normalisation or ((0,), (1,))
        is_for_unit = min(mean) > 0 and max(*mean, *std) < 1
        if is_for_unit and 16 < high.max() <= 255 and (images == images.round()).all():
            raise NeurosarError(
                f"The images ({self.dataset.name}) are floats with whole values up to "
                f"{high.max():g}, but mean and std suit pixels from 0 to 1. Store the images as "
                "uint8, which is read as pixel / 255, or pass them normalised already."
            )

    def survey(self) -> Survey:
        """Check every image, and keep some that are evenly spread."""
        ranging = _spread(np.arange(self.count))
        others = _spread(np.delete(np.arange(self.count), ranging))
        used, digest, kept, size = np.union1d(ranging, others), xxh3_128(), [], _READ_TOGETHER
        for index, images in enumerate(self.batches(size)):
            digest.update(images.data)
            kept.append(images[np.isin(index * size + np.arange(len(images)), used)])
        images, is_ranging = np.concatenate(kept), np.isin(used, ranging)
        trial = images[~is_ranging] if len(others) == CALIBRATION_IMAGES else images
        return Survey(images[is_ranging], trial, used, digest.hexdigest())

    def labelled(
        self, subject: Subject, labels: object, readout: object = None
    ) -> tuple[dict[str, Any], list[str]]:
        """Give a run's task, its labels in the form of the answers and its classes, and notes."""
        dataset = self.dataset
        labels = None if subject.is_random else dataset.labels if labels is None else labels
        channels, *places = subject.cnn.layers[-1].shape
        if subject.takes_channels_last and getattr(labels, "shape", ())[1:] == (*places, channels):
            labels = np.moveaxis(as_array(labels), -1, 1)
        is_unscaled = self.is_uint8 and not self.normalisation and dataset.preprocessing is None
        if labels is not None and subject.is_usually_normalised and is_unscaled:
            raise NeurosarError(
                f"The images ({dataset.name}) are uint8, and models of torchvision and timm are "
                "usually trained on normalised ones, so the accuracy could be wrong. Give mean and "
                "std as in training: --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 for "
                "ImageNet's, or --mean 0 --std 1 for pixel / 255 alone."
            )
        samples, names = dataset.arrays[0].shape[0], (subject.classes, dataset.class_names)
        task, found, classes, notes = labelled_task(subject.cnn, samples, labels, readout, *names)
        found = None if found is None else found[: self.count]
        return {"task": task, "labels": found, "classes": classes}, notes


class InOrder:
    """The images for one reader of consecutive slices. An .npz can only be read that way."""

    def __init__(self, samples: Samples) -> None:
        self._count = samples.count
        self._images = (image for part in samples.batches(_READ_TOGETHER) for image in part)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.stack(list(islice(self._images, rows.stop - rows.start)))
