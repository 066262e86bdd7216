"""Opening data files. Converting, simulating, training and emulating all do it here."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np

from neurosar.data.dataset import Dataset, as_text, require_numbers
from neurosar.data.stored import Hdf5Array, Rows, StoredArray, npz_arrays
from neurosar.errors import BadFileError, NeurosarError
from neurosar.support import container, hdf5
from neurosar.support.files import require_file

KIND, VERSION = "data set", 1
"""The format of the files that `neurosar data prepare` writes."""
ARRAY_SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf")
MAX_CLASS_NAMES = 1 << 20

InMemory = TypeVar("InMemory")
Shapes = Mapping[str, tuple[int, ...]]
"""One step of one sample, for each input by its name."""


def is_ours(path: Path) -> bool:
    """Whether neurosar wrote this file. In anyone else's, further keys can mean anything."""
    if path.suffix.lower() not in ARRAY_SUFFIXES[1:]:
        return False
    with hdf5.reading(path, "an HDF5 file") as file:
        return container.is_ours(file)


def contents(path: Path) -> Mapping[str, StoredArray]:
    """List a file's arrays by their keys in lower case, without reading them."""
    require_file(path)
    found: list[StoredArray] = []
    if path.suffix.lower() in ARRAY_SUFFIXES[1:]:
        with hdf5.reading(path, "an HDF5 file") as file:
            if container.is_ours(file):
                container.kind_of(file, {KIND: VERSION})
            for key in file:
                item = file[key]  # items() would pass over one that is damaged
                if isinstance(item, h5py.Dataset) and item.shape is not None:
                    found.append(Hdf5Array(path, key, item.shape, item.dtype))
    elif path.suffix.lower() == ".npz":
        found = npz_arrays(path)
    else:
        raise BadFileError(
            f"Cannot read {path}: data must be an .npz or an HDF5 (.h5) file. In Python, "
            "image files go through neurosar.read_chips."
        )
    by_key = {array.key.removesuffix(".npy").strip().lower(): array for array in found}
    if len(by_key) < len(found):
        raise BadFileError(f"{path} has arrays whose names differ only in case. Rename one.")
    return by_key


def part_named(part: str | None) -> str | None:
    part = part and part.strip().lower()
    if part not in (None, "train", "test", "all"):
        raise NeurosarError(f"part (--part) is train, test or all, not '{part}'.")
    return part


def open_dataset(
    given: str | Path | InMemory,
    inputs: Shapes | None = None,
    part: str | None = None,
    usual_part: str = "all",
) -> Dataset | InMemory:
    """Open a path for a model whose inputs have these shapes. Other data is passed through.

    Only a prepared file has parts. It gives its `usual_part` unless `part` asks for another.
    """
    if not isinstance(given, str | Path):
        if part is not None:
            raise NeurosarError("part (--part) goes with a file from neurosar data prepare.")
        return given
    part = part_named(part)
    file = DataFile(Path(given), inputs)
    if file.is_prepared:
        return file.part(part or usual_part)
    if part not in (None, "all"):
        raise NeurosarError(
            f"{file.path} has no {part} part. Leave out part (--part), or use neurosar data "
            "prepare."
        )
    return file.dataset


class DataFile:
    """A checked .npz or HDF5 file. `dataset` has all its samples, and `arrays` all its keys."""

    def __init__(self, path: Path, inputs: Shapes | None = None) -> None:
        self.path, self.arrays, self.is_prepared = path, contents(path), is_ours(path)
        self.dataset = _samples(path, self.arrays, inputs or {})
        self.count = next(iter(self.dataset.arrays[0].shape), 0)
        if self.is_prepared:
            self.dataset = self._as_prepared()

    def column(self, key: str) -> np.ndarray:
        """Read an array that must have one entry for each sample."""
        shape = self.arrays[key].shape if key in self.arrays else (0,)
        if math.prod(shape) != self.count:
            raise BadFileError(
                f"{self.path}: '{key}' {list(shape)} is not one for each image, of which it has "
                f"{self.count:,}.{' Prepare it again.' * self.is_prepared}"
            )
        return self.arrays[key].whole().ravel()

    def is_test(self) -> np.ndarray:
        """Tell for each sample whether it is in the test part, which only a prepared file has."""
        return self.column("is_test") == 1 if self.is_prepared else np.zeros(self.count, bool)

    def part(self, part: str) -> Dataset:
        """Choose the "train" or "test" part of a prepared file, or "all" of it."""
        rows = np.flatnonzero((self.is_test() == (part == "test")) | (part == "all"))
        if not len(rows):
            raise NeurosarError(
                f"The {part} part of {self.path} is empty. Choose another with --part."
            )
        name = f"{self.path.name}, {'train and test parts' if part == 'all' else f'{part} part'}"
        images, labels = Rows(self.arrays["images"], rows), self.column("labels")[rows]
        return replace(self.dataset, images=(images,), labels=labels, name=name)

    def _as_prepared(self) -> Dataset:
        path, arrays = self.path, self.arrays
        if missing := {"images", "labels", "is_test", "leaky", "preprocessing"} - arrays.keys():
            raise BadFileError(f"{path} is damaged: it lacks '{min(missing)}'. Prepare it again.")
        try:
            preprocessing = dict(json.loads(arrays["preprocessing"].whole().item()))
        except (ValueError, TypeError, RecursionError) as error:
            raise BadFileError(
                f"{path} is damaged at 'preprocessing' ({error}). Prepare it again."
            ) from error
        labels, leaky = self.column("labels"), bool(arrays["leaky"].whole().any())
        return replace(self.dataset, labels=labels, leaky=leaky, preprocessing=preprocessing)


def _inputs(
    path: Path, arrays: Mapping[str, StoredArray], inputs: Shapes
) -> tuple[tuple[StoredArray, ...], str]:
    """Find the array of each input. Their kind is "images" or that of a sequence."""
    suffixes = [f"_{name.lower()}" for name in inputs] if len(inputs) > 1 else [""]
    kinds = [k for k in ("images", "sequences", "spikes") if all(k + s in arrays for s in suffixes)]
    if not kinds and inputs and all(name.lower() in arrays for name in inputs):
        found = tuple(arrays[name.lower()] for name in inputs)
        are_images = found[0].shape[1:] == next(iter(inputs.values()))
        return found, "images" if are_images else "sequences"
    if len(kinds) != 1:
        images, spikes = (" and ".join(f"'{k}{s}'" for s in suffixes) for k in ("images", "spikes"))
        named = f", or the inputs by name ({', '.join(inputs)})" if inputs else ""
        raise BadFileError(
            f"{path} must hold either {images} [samples, ...] or {spikes} [samples, steps, ...]"
            f"{named}. It holds: {', '.join(arrays) or 'no arrays'}."
        )
    return tuple(arrays[kinds[0] + suffix] for suffix in suffixes), kinds[0]


def _samples(path: Path, arrays: Mapping[str, StoredArray], inputs: Shapes) -> Dataset:
    samples, kind = _inputs(path, arrays, inputs)
    for array in samples:
        require_numbers(array.dtype, f"{path}: '{array.key}'", BadFileError)
        array.require_intact()
    if "classes" in arrays and (count := math.prod(arrays["classes"].shape)) > MAX_CLASS_NAMES:
        raise BadFileError(f"{path} names {count:,} classes; the limit is {MAX_CLASS_NAMES:,}.")
    keys = "labels", "classes", "synthetic", *["lengths"] * (kind != "images")
    small = {key: arrays[key].whole() for key in keys if key in arrays}
    for key, values in small.items():
        if values.dtype.kind not in "SUO":
            require_numbers(values.dtype, f"{path}: '{key}', unless it is text,", BadFileError)
    # A file that has the keys of a model's dict may hold whatever else that dict does.
    is_by_name = samples[0] is arrays.get(next(iter(inputs), "").lower())
    meant = {"label", "y", "target", "targets"} & arrays.keys()
    if "labels" not in arrays and meant and not is_by_name:
        raise BadFileError(
            f"{path} has '{min(meant)}' and no 'labels'. Rename it to 'labels', or remove it."
        )
    marks = as_text(small.get("synthetic", False))
    return Dataset(
        images=samples if kind == "images" else None,
        sequences=None if kind == "images" else samples,
        labels=small.get("labels"),
        classes=as_text(small["classes"]) if "classes" in small else None,
        name=path.name,
        synthetic=any(mark.lower() not in ("false", "0", "0.0", "no") for mark in marks),
        lengths=small.get("lengths"),
    )
