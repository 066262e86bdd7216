"""Samples that stay where they are until a batch of them is needed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from neurosar.errors import NeurosarError
from neurosar.support.tensors import from_torch


class Shaped(Protocol):
    """An array of any library, in memory or in a file, with one sample in each row."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice | np.ndarray, /) -> object: ...


def as_array(given: object) -> np.ndarray:
    """Make a NumPy array of numbers from an array, a list or a tensor, without loading torch."""
    if isinstance(given, list) and given and hasattr(given[0], "detach"):
        given = [as_array(each) for each in given]
    if hasattr(given, "detach"):
        given = from_torch(given)
    try:
        array = np.asarray(given)
        require_numbers(array.dtype, "It")
    except (ValueError, RuntimeError):
        raise NeurosarError(
            f"This {type(given).__name__} is no array of numbers. Pass an array or a tensor, a "
            "list of samples or of event arrays, a Dataset, a DataLoader, or the path of a file."
        ) from None
    return array


def require_numbers(dtype: np.dtype, what: str, error: type[Exception] = NeurosarError) -> None:
    if dtype.kind not in "buif":
        raise error(f"{what} must be an array of numbers, not of {dtype}.")


def check_seed(seed: int) -> None:
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 1 << 64):
        raise NeurosarError(f"The seed must be a whole number from 0 to 2^64 - 1, not {seed}.")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples with their labels, which are read one batch at a time.

    Give either `images` or `sequences`. Each is anything that has a `shape` and can be sliced,
    such as an array, a tensor, a memory map or an h5py dataset. A network with several inputs
    takes a tuple of them.

    Attributes:
        images: Images [samples, ...], either uint8, which is read as pixel / 255, or floats. A
            spiking input gets them as Poisson spikes, and any other input as they are in every
            step.
        labels: The class of each sample, as a number, a one-hot row or a name from `classes`.
        classes: The names of the classes. They are matched by name to those of a network that has
            any, and are otherwise taken to be in the order of its outputs.
        sequences: Sequences [samples, steps, ...], which are used as they are, or a list of
            samples [steps, ...] or of event arrays.
        name: What reports and messages call the data.
        synthetic: Whether the data is made up, which a report then says.
        preprocessing: The record of how `neurosar.prepare` made the images. A network that was
            trained on images made in another way refuses them.
        leaky: Whether the samples were split off at random from training data that can show the
            same objects, which a report then says.
        lengths: The steps of each sequence, if they are padded. The padding is never run.
        step_time: The seconds that a step of the sequences stands for.
        notes: What a run on this data says about it.

    Raises:
        NeurosarError: Both or neither of `images` and `sequences` are given.

    Example:
        ```python
        images = numpy.load("images.npy", mmap_mode="r")
        data = neurosar.Dataset(images, labels, classes=["cat", "dog"])
        run = neurosar.simulate(net, data, steps=8)
        ```
    """

    images: Shaped | tuple[Shaped, ...] | None = None
    labels: ArrayLike | None = None
    classes: Sequence[str] | None = None
    sequences: Shaped | tuple[Shaped, ...] | None = None
    name: str = "arrays"
    synthetic: bool = False
    preprocessing: dict[str, Any] | None = None
    leaky: bool = False
    lengths: ArrayLike | None = field(default=None, kw_only=True)
    step_time: float | None = field(default=None, kw_only=True)
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if (self.images is None) == (self.sequences is None):
            raise NeurosarError("A Dataset needs either images or sequences.")
        if self.images is not None and self.lengths is not None:
            raise NeurosarError("Images have no lengths. Give them as sequences, or leave it out.")

    @property
    def arrays(self) -> tuple[Shaped, ...]:
        """The images or the sequences, as one array for each input of a network."""
        given = self.sequences if self.images is None else self.images
        assert given is not None
        arrays = given if isinstance(given, tuple) else (given,)
        return tuple(array if hasattr(array, "shape") else as_array(array) for array in arrays)

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The classes as plain strings, whether they were given as text, bytes or numbers."""
        return None if self.classes is None else as_text(self.classes)


def slices(array: Shaped, size: int) -> Iterator[np.ndarray]:
    """Read `size` samples at a time. An array in a file has its own way to do that."""
    if hasattr(array, "slices"):
        return array.slices(size)
    return (as_array(array[first : first + size]) for first in range(0, array.shape[0], size))


def checked_pixels(parts: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Pass images on, and fail after the last if they were all 0s and 1s stored as uint8."""
    brightest = 0
    for part in parts:
        if brightest <= 1:  # reading it waits for a GPU, so stop once the answer is known
            brightest = max(brightest, int(part.max()) if part.dtype == np.uint8 else 255)
        yield part
    if brightest == 1:
        raise NeurosarError(
            "The images are uint8, which is read as pixel / 255, but hold only 0 and 1. If 1 means "
            "full brightness, store them as bool or as floats."
        )


def pixels_of(parts: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Check batches of images, and give them as the float32 that a model takes."""
    return map(unit_range, checked_pixels(parts))


def unit_range(images: np.ndarray) -> np.ndarray:
    """Give images as float32, with uint8 scaled to between 0 and 1."""
    if images.dtype == np.uint8:
        return images / np.float32(255)
    if images.dtype.kind in "iu":
        raise NeurosarError(
            f"The images are {images.dtype}, so their full scale is unknown. Store them as uint8 "
            "(read as pixel / 255), or as floats scaled as in training."
        )
    return images.astype(np.float32, copy=False)


def as_text(names: ArrayLike) -> tuple[str, ...]:
    return tuple(
        name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)
        for name in np.ravel(names)
    )
