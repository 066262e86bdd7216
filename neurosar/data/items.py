"""Taking apart what a data set or a loader yields: inputs, a label, and perhaps a length."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from neurosar.data.dataset import as_array
from neurosar.data.events import is_events
from neurosar.data.sparse import Entries, is_sparse
from neurosar.errors import NeurosarError
from neurosar.findings import Finding
from neurosar.support.named import picked
from neurosar.support.tensors import from_torch

_LABEL_KEYS = ("label", "labels", "target", "targets")
_LENGTH_KEYS = ("length", "lengths")
_INPUT_KEYS = ("x", "input", "inputs", "events", "spikes", "frames", "image", "data", "sample")
_ONLY_STACK = ("torch.default_collate", "torch.default_convert", "tonic.PadTensors")
"""These collate functions at most stack and pad samples, so they can be passed over."""
_MOST_INDICES = 1 << 20
"""A sampler may have no end."""

PADDED = Finding(
    "padded-batches",
    "The loader's batches differ in length, so they seem padded, and padding cannot be told from "
    "silence. It was run, and counts in outputs, energy and time. Give the data set itself, or "
    "let the loader yield (samples, labels, lengths).",
)


class Item(NamedTuple):
    """One sample, or before it is split, one batch."""

    inputs: list[Any]
    label: Any = None
    length: Any = None


def is_loader(given: object) -> bool:
    return hasattr(given, "collate_fn") and hasattr(given, "batch_sampler")


def is_indexed(given: object) -> bool:
    """Whether samples are asked for by number. Torch's iterable data sets only seem to allow it."""
    is_iterable = any(kind.__name__ == "IterableDataset" for kind in type(given).__mro__)
    return hasattr(given, "__getitem__") and hasattr(given, "__len__") and not is_iterable


def _is_packed(given: object) -> bool:
    return hasattr(given, "batch_sizes") and hasattr(given, "unsorted_indices")


def _is_several(given: object) -> bool:
    """A list of numbers, or of lists of them, is one array."""
    if isinstance(given, list) and given:
        first = given[0]
        return hasattr(first, "ndim") or _is_several(first) or is_events(first)
    return isinstance(given, tuple | Mapping) and not _is_packed(given) and not is_events(given)


def as_sample(given: Any) -> Any:
    """Give events as they are, and all else as an array or as `Entries`."""
    if is_events(given):
        return given
    sample = Entries.of(given) if is_sparse(given) else as_array(given)
    return sample if sample.ndim else np.reshape(sample, 1)


def _as_label(given: Any) -> Any:
    return from_torch(given).copy() if hasattr(given, "detach") else copy.copy(given)


def _parts(given: Any, names: Sequence[str], is_one: bool = False) -> Item:
    """Tell the inputs from the rest. Without `names`, only nesting shows several inputs.

    In a batch of what `is_one` input, a list holds that input's samples.
    """
    count = max(1, len(names))
    if isinstance(given, Mapping) and is_events(given):
        return Item([given], next((given[key] for key in _LABEL_KEYS if key in given), None))
    if not _is_several(given):
        return Item([given])
    if isinstance(given, Mapping):
        rest = {key: value for key, value in given.items() if key not in names}
        label, length = (
            next((rest.pop(key) for key in keys if key in rest), None)
            for keys in ((*_LABEL_KEYS, "y"), _LENGTH_KEYS)
        )
        if count > 1 or (names and names[0] in given):
            return Item(list(picked(given, names)), label, length)
        known = [key for key in _INPUT_KEYS if key in rest and names] or list(rest)
        if len(known) != 1 and (names or not known):
            raise NeurosarError(
                f"A sample has the keys {', '.join(map(str, given))}, which do not show its input. "
                "Call that 'x', and its label 'label'."
            )
        return Item([rest[key] for key in known], label, length)
    is_nested = given and _is_several(given[0]) and (len(names) != 1 or len(given[0]) == 1)
    if is_nested and not is_one:
        first = given[0]
        inputs = _parts(first, names).inputs if isinstance(first, Mapping) else list(first)
        rest = given[1:]
    else:
        inputs, rest = list(given[:count]), given[count:]
    if len(rest) > 2 or len(inputs) < count:
        raise NeurosarError(
            f"A sample has {len(given)} parts, for {count} input(s). It must be the input(s), then "
            "perhaps a label, and then perhaps a length."
        )
    return Item(inputs, *rest)


@dataclass
class _WithSamples:
    """A collate function that also hands over what it was given. Workers can pickle it."""

    collate: Callable[[Any], Any]

    def __call__(self, samples: list[Any]) -> tuple[Any, list[Any]]:
        return self.collate(list(samples)), samples


@dataclass
class Items:
    """The samples of a data set, of a loader or of any iterable, without their padding."""

    names: Sequence[str]
    batch_first: bool | None = None
    _padded_lengths: set[int] = field(default_factory=set)
    _has_length_first: bool | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        return (PADDED,) if len(self._padded_lengths) > 1 else ()

    def of(self, samples: Any) -> Iterator[Item]:
        for sample in samples:
            yield self._unpadded(_parts(sample, self.names))

    def of_loader(self, loader: Any, limit: int | None, spread: int | None) -> Iterator[Item]:
        """The user's loader stays as it is. A copy keeps its order, its workers and drop_last."""
        collate, loader = loader.collate_fn, copy.copy(loader)
        kind = collate if hasattr(collate, "__name__") else type(collate)
        only_stacks = f"{kind.__module__.partition('.')[0]}.{kind.__name__}" in _ONLY_STACK
        # An iterator with the other collate function may be alive, and pinning needs a GPU.
        vars(loader).update(_iterator=None, persistent_workers=False, pin_memory=False)
        if loader.batch_sampler is None:
            loader.collate_fn = copy.copy if only_stacks else collate
            yield from self.of(loader)
            return
        loader.collate_fn = list if only_stacks else _WithSamples(collate)
        if (limit or spread) and is_indexed(loader.dataset):
            batches = loader.batch_sampler
            vars(loader)["batch_sampler"] = _needed(batches, limit, spread, may_cut=only_stacks)
        for batch in loader:
            yield from self.of(batch) if only_stacks else self._of_batch(*batch)

    def _of_batch(self, batch: Any, samples: list[Any]) -> Iterator[Item]:
        if isinstance(batch, list) and len(batch) == len(samples) and _are_alike(batch, samples):
            yield from self.of(batch)
            return
        try:
            own = [_parts(sample, self.names) for sample in samples]
            own = [Item([*map(as_sample, each.inputs)], _as_label(each.label)) for each in own]
        except NeurosarError:  # the collate function may be what makes arrays of them
            own = []
        whole = _parts(batch, self.names, len(self.names or (own and own[0].inputs)) == 1)
        first = whole.inputs[0]
        is_stacked = not (isinstance(first, list | tuple) or _is_packed(first))
        axis = self._batch_axis(as_sample(first), own, len(samples)) if is_stacked else 0
        columns = [_rows(each, axis) for each in whole.inputs]
        count, steps = len(columns[0]), len(columns[0][0])
        labels, lengths = (_each(each, count, steps, axis) for each in whole[1:])
        if whole.length is None and is_stacked:
            if _are_padded(columns[0], own):
                lengths = [len(each.inputs[0]) for each in own]
            elif count > 1:
                self._padded_lengths.add(steps)
        elif whole.length is None and _is_packed(first):
            lengths = [len(row) for row in columns[0]]
        for row, (*inputs, label, length) in enumerate(zip(*columns, labels, lengths, strict=True)):
            is_whole = len(own) == count and np.shape(own[row].label) == np.shape(label)
            padded = None if is_whole else max(map(len, columns[0]))
            yield self._unpadded(Item(inputs, label, length), padded or 0)

    def _batch_axis(self, batch: Any, own: list[Item], count: int) -> int:
        if self.batch_first is not None:
            return int(not self.batch_first)
        if is_events(batch) or batch.ndim < 3 or batch.shape[1] != count:
            return 0
        return int(len(batch) != count or _are_padded(_rows(batch, 1), own))

    def _unpadded(self, item: Item, label_steps: int | None = None) -> Item:
        """A label with `label_steps` steps, by default the input's, loses its padding too."""
        inputs, label = [as_sample(each) for each in item.inputs], _as_label(item.label)
        if item.length is None:
            return Item(inputs, label)
        length = _as_label(item.length)
        if self._has_length_first is None:
            self._has_length_first = not _ends_at(inputs[0], length) and _ends_at(inputs[0], label)
        if self._has_length_first:
            label, length = length, label
        if not _ends_at(inputs[0], length):
            raise NeurosarError(
                f"A sample has {str(length)[:40]} beside its label, which is not its length: "
                "a number of steps, behind which there is only padding. Yield (sample, label) or "
                "(sample, label, length)."
            )
        steps, length = len(inputs[0]), np.asarray(length).item()
        if np.shape(label)[:1] == (steps if label_steps is None else label_steps,):
            label = label[:length]
        return Item([each[:length] if len(each) == steps else each for each in inputs], label)


def evenly(count: int, most: int) -> list[int]:
    """Choose at most so many of `count` numbers, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64).tolist()


def _needed(batches: Any, limit: int | None, spread: int | None, may_cut: bool) -> list[list[Any]]:
    """List the indices to load. Batches stay whole if the collate function may depend on them."""
    found, count = [], 0
    for indices in batches:
        found.append(list(indices)[: limit - count if limit and may_cut else None])
        if (count := count + len(indices)) >= (limit or _MOST_INDICES):
            break
    if limit or not spread or count <= spread:
        return found
    if may_cut:
        found = [[index] for indices in found for index in indices]
    return [found[place] for place in evenly(len(found), -(-spread * len(found) // count))]


def _are_alike(batch: list[Any], samples: list[Any]) -> bool:
    """Whether a collate function has left a list of samples, and not [inputs, labels]."""
    return all(type(a) is type(b) for a, b in zip(batch, samples, strict=True)) and (
        isinstance(batch[0], tuple | Mapping) or np.ndim(batch[0]) == np.ndim(samples[0])
    )


def _rows(batch: Any, axis: int) -> list[Any]:
    if _is_packed(batch):
        data, sizes = as_array(batch.data), as_array(batch.batch_sizes)
        starts, order = np.cumsum(sizes) - sizes, batch.unsorted_indices
        order = range(sizes[0]) if order is None else as_array(order)
        return [data[starts[sizes > row] + row] for row in order]
    if not isinstance(batch, list | tuple):
        batch = as_sample(batch)
        batch = batch.swapaxes(0, 1) if axis and batch.ndim > 2 else batch
    return [as_sample(row) for row in batch]


def _each(given: Any, count: int, steps: int, axis: int) -> Sequence[Any]:
    """Split the labels or the lengths of a batch. Those of each step are laid out as its input."""
    if given is None:
        return [None] * count
    if _is_packed(given):
        return _rows(given, 0)
    given = _as_label(given)
    if axis and getattr(given, "shape", ())[:2] == (steps, count):
        given = given.swapaxes(0, 1)
    if isinstance(given, Mapping) or not hasattr(given, "__len__") or len(given) != count:
        raise NeurosarError(
            f"A batch of {count} samples does not come with one label or length for each. If its "
            "steps come first, pass batch_first=False."
        )
    return [_as_label(each) for each in given]


def _ends_at(sample: Any, length: Any) -> bool:
    length = np.asarray(length)
    if is_events(sample) or length.size != 1 or length.dtype.kind not in "iu":
        return False
    if not 0 < length.item() <= len(sample):
        return False
    rest = sample[length.item() :]
    if isinstance(rest, Entries):
        return not rest.values.size
    return np.array_equal(rest[1:], rest[:-1], equal_nan=rest.dtype.kind == "f")


def _are_padded(rows: list[Any], own: list[Item]) -> bool:
    """Whether the rows of a batch are the data set's own samples, with padding and no more."""

    def is_padded(row: Any, sample: Any) -> bool:
        if is_events(sample) or not _ends_at(row, len(sample)):
            return False
        mine, theirs = Entries.of(row[: len(sample)]), Entries.of(sample)
        return np.array_equal(mine.flat, theirs.flat)

    return len(rows) == len(own) and all(map(is_padded, rows, (each.inputs[0] for each in own)))
