"""Suiting samples that were gathered to a network's inputs: as images, sequences or events."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from neurosar.data.binning import binned, merged, own_shape
from neurosar.data.dataset import Dataset
from neurosar.data.events import Recordings
from neurosar.data.kept import Keeper, Kept
from neurosar.errors import NeurosarError
from neurosar.findings import Finding
from neurosar.network.nodes import Input, Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Gathered(Dataset):
    """Samples as they were read. Its `sequences` are `Kept` or `Recordings`."""

    may_be_images: bool
    are_counts: bool
    """Whether they are frames that count events, and so can be treated as events are."""
    has_firm_classes: bool
    """Whether the classes must match the network's. Those that a data set lists may be stale."""

    @property
    def has_events(self) -> bool:
        return self.are_counts or any(isinstance(each, Recordings) for each in self.arrays)


def fits(sample: Shape, wanted: Shape) -> bool:
    """A lone channel may be left out, and images may feed a flat input."""
    sides, wanted_sides = ([side for side in each if side != 1] for each in (sample, wanted))
    # With a third side there could be channels, whose place in a flat input is a guess.
    return sides == wanted_sides or (len(sides) == 2 and wanted == (sides[0] * sides[1],))


def fitted(
    given: Any, inputs: Sequence[Input], steps: int | None = None, usual_steps: int | None = None
) -> Any:
    """Bin events, and tell images from sequences. `steps` cuts or pads samples of any lengths.

    Without inputs, the data keeps its own shape, and events are counted.
    """
    if not isinstance(given, Gathered):
        return given
    columns: Sequence[Any] = given.arrays
    if inputs and len(columns) != len(inputs):
        raise NeurosarError(
            f"The network takes {len(inputs)} input(s) ({', '.join(x.name for x in inputs)}), but "
            f"a sample has {len(columns)}."
        )
    nodes: Sequence[Input | None] = inputs or [None] * len(columns)
    plain = Dataset(**{each.name: getattr(given, each.name) for each in fields(Dataset)})
    are_images = [
        given.may_be_images and _are_images(column, node)
        for column, node in zip(columns, nodes, strict=True)
    ]
    if all(are_images):
        return replace(plain, images=tuple(columns), sequences=None)
    found, notes = [], list(given.notes)
    for column, node in zip(columns, nodes, strict=True):
        if isinstance(column, Recordings):
            shape, spiking = (node.shape, node.spiking) if node else (own_shape(column), False)
            column, said = binned(column, shape, spiking, steps, usual_steps)
        else:
            column, said = _as_steps(column, node, given.are_counts, steps)
        found.append(column)
        notes += said
    lengths = _common_lengths([each for each, x in zip(found, are_images, strict=True) if not x])
    found = [_repeated(x, lengths) if is_image else x for x, is_image in zip(found, are_images)]  # noqa: B905
    unequal = lengths if np.ptp(lengths) else None
    return replace(plain, sequences=tuple(found), notes=tuple(notes), lengths=unequal)


def _are_images(column: Any, node: Input | None) -> bool:
    if not isinstance(column, Kept) or column.unequal_lengths is not None:
        return False
    sample = column.shape[1:]
    if node is None:
        return len(sample) == 1 or (len(sample) == 3 and sample[0] <= 4)
    is_one_step = sample == (1, *node.shape) and len(sample) != 3  # or else it is a grey image
    return fits(sample, node.shape) and not is_one_step


def _as_steps(
    kept: Kept, node: Input | None, are_counts: bool, steps: int | None
) -> tuple[Kept, tuple[str, ...]]:
    notes: list[str] = []
    if node and (are_counts or not kept.step_shape) and node.shape == (math.prod(kept.step_shape),):
        kept = replace(kept, step_shape=node.shape)
    if are_counts and kept.dtype == np.uint8 and kept.bounds is not None:
        kept = replace(kept, dtype=np.dtype(np.float32))  # they are no pixels
    values = kept.values
    if node and node.spiking and are_counts and values is not None and values.max() > 1:
        events, bins = int(values.sum(dtype=np.float64)), int(np.count_nonzero(values))
        notes.append(merged(events - bins, events))
        kept = replace(kept, values=np.minimum(values, 1) if kept.bounds is None else None)
    if steps and (kept.unequal_lengths is not None or are_counts):
        if cut := int(np.maximum(kept.lengths - steps, 0).sum()):
            text = (
                f"{cut:,} of the samples' {kept.lengths.sum():,} steps were dropped, as they came "
                f"after the {steps:,} that were run."
            )
            notes.append(Finding("events-dropped", text))
        if added := int(np.maximum(steps - kept.lengths, 0).sum()):
            notes.append(f"{added:,} steps of zeros were added, to give each sample {steps:,}.")
        kept = kept.with_steps(steps)
    return kept, tuple(notes)


def _common_lengths(columns: Sequence[Kept]) -> np.ndarray:
    first, *others = (np.maximum(each.lengths, each.padded_to or 0) for each in columns)
    for other in others:
        if (differs := first != other).any():
            sample = differs.argmax()
            raise NeurosarError(
                f"The inputs of sample {sample} have {first[sample]:,} and {other[sample]:,} "
                "steps. Make them equal, or give steps (--steps)."
            )
    return first


def _repeated(images: Kept, lengths: np.ndarray) -> Kept:
    """An input without steps, beside one that has them, gets its value in each of them."""
    keeper = Keeper(images.shape[1:], images.dtype, is_sparse=False)
    for number, length in enumerate(lengths.tolist()):
        keeper.add(np.broadcast_to(images[number], (length, *keeper.step_shape)))
    return keeper.kept()
