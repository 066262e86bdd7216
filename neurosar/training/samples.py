"""Taking some of a Dataset's samples, whose labels have the form of the readout's answers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from neurosar.data.dataset import Dataset, Shaped, as_array, pixels_of, slices, unit_range
from neurosar.data.kept import Kept
from neurosar.data.poisson import draw_spikes
from neurosar.errors import NeurosarError
from neurosar.network.nodes import Shape
from neurosar.network.readout import NO_CLASS
from neurosar.training.settings import Settings

MAX_BATCH_VALUES = 1 << 32


class Encoded(NamedTuple):
    """A batch as a model takes it."""

    inputs: torch.Tensor
    """[steps, batch, ...]. Images that are values have one step, which stands for all."""
    labels: torch.Tensor
    lengths: torch.Tensor | None = None
    """The steps of each sample, if any is padded."""

    def to(self, device: torch.device) -> "Encoded":
        lengths = None if self.lengths is None else self.lengths.to(device)
        return Encoded(self.inputs.to(device).float(), self.labels.to(device), lengths)


@dataclass(frozen=True)
class Batches:
    """The batches of one Dataset. Sequences become dense only here, a batch at a time."""

    data: Dataset
    settings: Settings
    shape: Shape
    has_step_labels: bool
    padded_to: int = 0

    def __len__(self) -> int:
        return self.data.arrays[0].shape[0]

    def of(
        self, rows: np.ndarray, seed: int, augment: Callable[[torch.Tensor], torch.Tensor]
    ) -> Encoded:
        if self.data.images is None:
            batch = self._sequences(rows)
            return batch._replace(inputs=augment(batch.inputs.transpose(0, 1)).transpose(0, 1))
        images = torch.tensor(unit_range(_rows(self.data.arrays[0], rows)))
        return self._images(augment(images).numpy(), rows, seed)

    def in_order(self) -> Iterator[Encoded]:
        """Images get the spikes that `simulate` draws with seed 0."""
        size, every = self.settings.batch_size, np.arange(len(self))
        batches = np.split(every, range(size, len(every), size))
        if self.data.images is None:
            return map(self._sequences, batches)
        pairs = zip(pixels_of(slices(self.data.arrays[0], size)), batches, strict=True)
        return (self._images(images, rows, 0, int(rows[0])) for images, rows in pairs)

    def _images(self, images: np.ndarray, rows: np.ndarray, seed: int, first: int = 0) -> Encoded:
        if images[0].size == math.prod(self.shape):  # unless a hook has resized them
            images = images.reshape(-1, *self.shape)
        labels = torch.as_tensor(np.asarray(self.data.labels)[rows])
        if self.settings.input_kind == "values":
            return Encoded(torch.tensor(images[None]), labels)
        spikes = draw_spikes(images, self.settings.steps, seed, first)
        return Encoded(torch.from_numpy(spikes), labels)

    def _sequences(self, rows: np.ndarray) -> Encoded:
        array, labels = self.data.arrays[0], np.asarray(self.data.labels)[rows]
        given = self.data.lengths
        lengths = np.full(len(rows), array.shape[1]) if given is None else np.asarray(given)[rows]
        steps = max(int(lengths.max()), self.padded_to)
        if (size := steps * len(rows) * math.prod(self.shape)) > MAX_BATCH_VALUES:
            raise NeurosarError(
                f"A batch of {len(rows)} samples of {steps:,} steps has {size:,} values; the limit "
                f"is {MAX_BATCH_VALUES:,}. Lower batch_size, or raise step_time."
            )
        if isinstance(array, Kept):
            inputs = np.asarray(array.pick(rows, steps), np.float32)
        else:
            inputs = _resized(_rows(array, rows), steps, 0).swapaxes(0, 1).astype(np.float32, "C")
        labels = _resized(labels, steps, NO_CLASS) if self.has_step_labels else labels
        return Encoded(
            torch.from_numpy(inputs.reshape(steps, len(rows), *self.shape)),
            torch.as_tensor(labels),
            torch.as_tensor(lengths) if lengths.min() < steps else None,
        )


def _resized(array: np.ndarray, steps: int, fill: int) -> np.ndarray:
    """Cut or pad [batch, steps, ...] to so many steps."""
    if array.shape[1] >= steps:
        return array[:, :steps]
    widths = [(0, 0), (0, steps - array.shape[1]), *[(0, 0)] * (array.ndim - 2)]
    return np.pad(array, widths, constant_values=fill)


def _rows(array: Shaped, rows: np.ndarray) -> np.ndarray:
    """h5py reads only rising rows."""
    rising, places = np.unique(rows, return_inverse=True)
    return as_array(array[rising])[places]


@dataclass(frozen=True, eq=False)
class _Some:
    array: Shaped
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.array.shape[1:]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return _rows(self.array, self.rows[rows])


def some_of(data: Dataset, rows: np.ndarray) -> Dataset:
    """Choose samples without reading them."""
    [array] = data.arrays
    some: Shaped = _Some(array, rows)
    if isinstance(array, Kept):
        some = replace(array, starts=array.starts[rows], lengths=array.lengths[rows])
    return replace(
        data,
        images=None if data.images is None else some,
        sequences=some if data.images is None else None,
        labels=np.asarray(data.labels)[rows],
        lengths=None if data.lengths is None else np.asarray(data.lengths)[rows],
    )
