"""Reading data for training: with its labels, and again for each epoch if it is augmented."""

import copy
import hashlib
import random
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from neurosar.data.dataset import Dataset, as_array, slices
from neurosar.data.event_files import holds_events, open_recordings
from neurosar.data.events import Events, Recordings, is_events
from neurosar.data.gathering import MAX_SAMPLES, Reading, gathered
from neurosar.data.items import as_sample, is_loader
from neurosar.data.kept import Kept
from neurosar.data.sparse import Entries
from neurosar.errors import NeurosarError


def with_labels(given: Any, labels: Any = None, batch_first: bool | None = None) -> Any:
    """Pair the samples of an array or a list with `labels`. Both may come as a tuple."""
    if isinstance(given, Events):
        return replace(given, data=with_labels(given.data, labels, batch_first))
    if labels is None and isinstance(given, tuple) and len(given) == 2:
        given, labels = given
        return with_labels(given, labels, batch_first)
    if labels is None:
        return given
    if isinstance(given, Dataset):
        return replace(given, labels=labels)
    labels = as_array(labels) if hasattr(labels, "detach") else labels
    if hasattr(given, "shape") and getattr(given, "dtype", None) != np.dtype("O"):
        given = as_sample(given)
        if not is_events(given) and _has_steps_first(given.shape, labels, batch_first):
            is_per_step = getattr(labels, "shape", ())[:2] == given.shape[:2]
            given, labels = given.swapaxes(0, 1), labels.swapaxes(0, 1) if is_per_step else labels
    elif not isinstance(given, list | tuple | np.ndarray):
        raise NeurosarError("labels goes with arrays and lists. Other data brings its own.")
    if len(given) != len(labels):
        raise NeurosarError(f"There are {len(given):,} samples, but {len(labels):,} labels.")
    return [(as_sample(sample), label) for sample, label in zip(given, labels, strict=True)]


def _has_steps_first(shape: tuple[int, ...], labels: Any, batch_first: bool | None) -> bool:
    if len(shape) < 3 or batch_first is not None:
        return len(shape) > 1 and batch_first is False
    if getattr(labels, "shape", ())[:2] == shape[:2] or shape[0] == shape[1]:
        raise NeurosarError(
            f"The labels do not show where data of shape {list(shape)} has its samples. Pass "
            "batch_first=True if they come first, or batch_first=False if the steps do."
        )
    return len(labels) == shape[1]


def parts_of(given: object) -> Collection[str]:
    """Name the parts of a folder or a zip of recordings, such as "train" and "test"."""
    given = given.data if isinstance(given, Events) else given
    if not (isinstance(given, str | Path) and holds_events(Path(given))):
        return ()
    with open_recordings(Path(given)) as files:
        return files.parts


@dataclass(frozen=True)
class Reader:
    """Data as the user holds it, which can be read many times if it is a data set or a loader."""

    given: Any
    reading: Reading

    @property
    def source(self) -> Any:
        return self.given.data if isinstance(self.given, Events) else self.given

    @property
    def is_live(self) -> bool:
        """Whether another reading runs the user's code again, which may then give other samples."""
        is_fixed = isinstance(self.source, str | Path | list | tuple | Mapping | Dataset | Iterator)
        return not (is_fixed or hasattr(self.source, "shape"))

    def read(
        self, seed: int = 0, without: Collection[int] = ()
    ) -> tuple[Dataset, np.ndarray | None]:
        """Give the samples and, if the source numbers them, their numbers. Those can repeat."""
        with all_seeded(seed):
            given, numbers = (
                _numbered(self.source, without) if self.is_live else (self.source, None)
            )
            given = replace(self.given, data=given) if isinstance(self.given, Events) else given
            found = gathered(given, {}, self.reading)
        if not isinstance(found, Dataset):
            raise NeurosarError(
                f"This {type(given).__name__} is no data with labels. Give a file, a data set or a "
                "loader of (sample, label), or samples and their labels as a pair."
            )
        is_numbered = numbers is not None and len(numbers) == found.arrays[0].shape[0]
        return found, np.array(numbers) if is_numbered else None


@dataclass(frozen=True)
class _Subset:
    dataset: Any
    indices: list[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, place: int) -> Any:
        return self.dataset[self.indices[place]]


def _numbered(source: Any, without: Collection[int]) -> tuple[Any, list[int] | None]:
    """Fix the samples that a data set or a loader yields, which a shuffle would otherwise hide."""
    dataset = source.dataset if is_loader(source) else source
    kinds = [kind.__name__ for kind in type(dataset).__mro__]
    if "IterableDataset" in kinds or not all(
        hasattr(dataset, x) for x in ("__getitem__", "__len__")
    ):
        return source, None
    if dataset is source:
        numbers = [number for number in range(len(source)) if number not in without]
        return _Subset(source, numbers), numbers
    loader, batches = copy.copy(source), source.batch_sampler
    if batches is None:
        return source, None
    if type(batches).__name__ == "BatchSampler":
        drawn, size = sorted(islice(batches.sampler, MAX_SAMPLES + 1)), batches.batch_size
        batches = [drawn[first : first + size] for first in range(0, len(drawn), size)]
    kept = ([int(x) for x in batch if int(x) not in without] for batch in batches)
    batches = list(filter(None, islice(kept, MAX_SAMPLES + 1)))
    vars(loader).update(batch_sampler=batches, generator=None)
    return loader, [number for batch in batches for number in batch]


@contextmanager
def all_seeded(seed: int) -> Iterator[None]:
    """Augmentations draw from the generators of Python, NumPy and torch. All are restored."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % (1 << 32))
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.random.fork_rng([]))
            torch.default_generator.manual_seed(seed)
        yield


def content_digest(data: Dataset) -> str:
    """Hash the samples and labels without making events dense."""
    digest = hashlib.sha256(repr((data.class_names, data.step_time, data.synthetic)).encode())

    def add(value: Any) -> None:
        if isinstance(value, list):
            for each in value:
                add(each)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            digest.update(repr((value.shape, value.dtype)).encode())
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            digest.update(repr(value.tolist() if hasattr(value, "tolist") else value).encode())

    add([data.images is None, data.labels, data.lengths])
    for array in data.arrays:
        if isinstance(array, Recordings):
            array = replace(array, options=replace(array.options, data=None))
        for each in (
            vars(array).values() if isinstance(array, Kept | Recordings) else slices(array, 64)
        ):
            add(each)
    return digest.hexdigest()


def sample_digests(data: Dataset) -> list[bytes]:
    """Hash each sample without its padding."""
    [array], found = data.arrays, []
    if not isinstance(array, Kept):
        rows = (row for part in slices(array, 64) for row in part)
        return [_digest_of(Entries.of(row)) for row in rows]
    for number, length in enumerate(array.lengths.tolist()):
        sample = array.pick(np.array([number]), length)
        if isinstance(sample, np.ndarray):
            found.append(_digest_of(Entries.of(sample)))
            continue
        steps = np.repeat(np.arange(length), np.diff(sample.bounds[0]))
        flat = steps * int(np.prod(array.step_shape)) + sample.places
        values = np.ones(len(flat)) if sample.values is None else sample.values
        found.append(_digest_of(Entries(sample.shape, flat, values)))
    return found


def _digest_of(entries: Entries) -> bytes:
    content = entries.flat.astype(np.int64).tobytes() + entries.values.astype(np.float32).tobytes()
    return hashlib.sha256(content).digest()
