"""Labels for any readout: classes, classes for each step, maps and a regression's targets."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from neurosar.data.dataset import as_array
from neurosar.data.feed import Feed
from neurosar.data.labels import Classes, as_labels, matched_labels
from neurosar.errors import NeurosarError
from neurosar.network.nodes import Shape
from neurosar.network.readout import NO_CLASS, Readout
from neurosar.network.readout_choice import Asked, Outlet, parsed
from neurosar.network.shapes import has_classes

USUALLY_IGNORED = (-100, -1, 255)
"""These labels of a map or a step mark what is not scored, unless there is such a class."""
MAX_CLASSES = 1_000_000
"""The limit where a function gives the classes, so that no output shows their number."""

_CHANCE = 0.01
"""How often the labels may lack their highest classes by chance, if they are to show the number."""

_ONE_A_SAMPLE = (
    "For one label a sample, say how the steps are read, as in readout='last regression' or "
    "'mean regression'."
)

Given = np.ndarray | list[np.ndarray]
"""One array, or one for each sample."""


def labelled(
    outlet: Outlet,
    feed: Feed,
    labels: object,
    classes: Classes | None,
    asked: Asked = None,
    samples_first: bool | None = True,
    defines_classes: bool = False,
) -> Feed:
    """Give a feed its readout, and its labels in the form of that readout's answers.

    `samples_first` is True for the labels that come with a data set, which have their samples
    first. Others are laid out as the model's result is. It is None if both are likely.
    With `defines_classes`, as in training, there is no class beyond those of the labels.
    """
    readout = outlet.readout(asked, feed.steps)
    given = None if labels is None else _as_given(labels, feed)
    if not readout.population and (count := _class_count(given, classes or outlet.classes)):
        if not (defines_classes or classes or outlet.classes):
            _require_all_classes(given, count, math.prod(outlet.shape))
        readout = outlet.readout(f"{readout.words} classes={count}")
        text = (
            f"Each of the {count} classes is taken to have {readout.population} outputs in a row."
        )
        feed = replace(feed, notes=(*feed.notes, text))
    if given is None:
        return replace(feed, readout=readout, classes=outlet.classes)
    readout.require_function()
    shape = readout.shape(outlet.shape)
    if (shown := _shown_by(given, readout, outlet, feed)) != readout:
        readout, text = shown, f"Going by the labels, the readout gives {shown.described()}."
        feed = replace(feed, notes=(*feed.notes, text))
    if readout.task == "classes" and not readout.is_per_step:
        if readout.is_decided:
            shape = (int(np.clip(_class_count(given, classes or outlet.classes), 2, MAX_CLASSES)),)
        found, classes = matched_labels(shape, outlet.classes, given, classes, feed.samples)
        return replace(feed, readout=readout, labels=found, classes=classes)
    readout.require_answers(outlet.shape)
    if readout.task == "regression":
        found = _arranged(given, shape, readout, outlet, feed, samples_first)
        return _with_targets(replace(feed, readout=readout), found, outlet)
    each = shape if readout.is_decided else shape[1:] if readout.task == "map" else ()
    found = _arranged(given, each, readout, outlet, feed, samples_first)
    known = readout.classes(outlet.shape)
    names = next((x for x in (outlet.classes, classes) if x and len(x) == (known or len(x))), None)
    limit = known or (len(names) if names else None)
    return _with_classes(replace(feed, readout=readout, classes=names), found, limit)


def _as_given(labels: Any, feed: Feed) -> Given:
    is_listed = isinstance(labels, list | tuple) or getattr(labels, "dtype", None) == np.dtype("O")
    if is_listed and len(labels) == feed.samples:
        items = list(labels)
        is_nested = isinstance(items[0], list | tuple)
        if getattr(items[0], "ndim", 0) or (is_nested and len({*map(np.shape, items)}) > 1):
            return [as_array(each) for each in items]
    return as_labels(labels)


def _class_count(labels: Given | None, classes: Classes | None) -> int:
    if classes or labels is None:
        return len(classes or ())
    if columns := _one_hot_columns(labels):
        return columns
    found = _flat(labels)
    if found.dtype.kind not in "buif":
        return len(np.unique(found))
    return int(np.nan_to_num(found).max(initial=0)) + 1


def _flat(labels: Given) -> np.ndarray:
    return np.concatenate(labels, None) if isinstance(labels, list) else labels.ravel()


def _one_hot_columns(labels: Given) -> int:
    is_table = len({*map(np.shape, labels)}) == 1 if isinstance(labels, list) else True
    found = np.asarray(labels if is_table else ())
    has_columns = found.ndim == 2 and found.shape[1] > 1 and found.dtype.kind in "buif"
    return found.shape[1] if has_columns and _is_shares(found, found.shape[1]) else 0


def _require_all_classes(labels: Given | None, count: int, outputs: int) -> None:
    """Refuse to go by labels that could well be those of more classes, with smaller populations."""
    if labels is None or _one_hot_columns(labels) or count >= outputs or outputs % count:
        return
    found, more = _flat(labels), next(x for x in range(count + 1, outputs + 1) if not outputs % x)
    if (count / more) ** len(found) > _CHANCE or len(np.unique(found)) <= max(count / 2, 1):
        raise NeurosarError(
            f"These labels do not show whether the {outputs} outputs stand for {count} classes or "
            f"for more. Say it, as in readout='population classes={count}'."
        )


def _shown_by(given: Given, readout: Readout, outlet: Outlet, feed: Feed) -> Readout:
    """Another readout, if the user has left it open and the labels can only be meant for that."""
    named = parsed(readout.words) if readout.words else {}
    parts, shape = given if isinstance(given, list) else [given], readout.shape(outlet.shape)
    if named.get("task") == "regression" or any(x.dtype.kind not in "buif" for x in parts):
        return readout
    size, values = sum(part.size for part in parts), math.prod(shape)
    padded = feed.samples * feed.steps
    steps = padded, padded if feed.lengths is None else int(feed.lengths.sum())

    def fits(each: int, rows: Sequence[int] = (feed.samples, *steps)) -> bool:
        return any(size == count * each for count in rows)

    is_whole = all(x.dtype.kind != "f" or not np.nan_to_num(x % 1).any() for x in parts)
    is_shares = has_classes(shape) and all(_is_shares(x, values) for x in parts)
    is_map = len(shape) > 1 and shape[0] > 1 and not has_classes(shape)
    places = math.prod(shape[1:]) if is_map else 1
    if readout.is_function:  # it has settled the steps
        rows = steps if readout.is_per_step else [feed.samples]
        if is_whole and is_map and not readout.is_decided and fits(places, rows):
            return replace(readout, task="map")
        is_values = fits(values, rows) and not is_shares and not (is_whole and readout.is_decided)
        return replace(readout, task="regression", is_decided=False) if is_values else readout
    words = []
    if "task" not in named and not is_whole and fits(values) and not is_shares:
        words.append("regression")
    if "task" not in named and is_whole and is_map and fits(places):
        words.append("map")
    has_steps = fits(places, steps) and not fits(places, [feed.samples]) and not is_shares
    is_open = "over" not in named and outlet.keeps_steps and (is_map or has_classes(shape))
    if is_whole and has_steps and is_open:
        words.append("each-step")
    return outlet.readout(" ".join([readout.words, *words]).strip()) if words else readout


def _is_shares(labels: np.ndarray, classes: int) -> bool:
    """Whether each row deals out 1 among the classes, as one-hot and smoothed labels do."""
    has_columns = labels.shape[-1:] == (classes,) and (labels >= 0).all()
    return bool(has_columns and np.allclose(labels.sum(-1), 1, atol=1e-3))


def _arranged(
    given: Given,
    each: Shape,
    readout: Readout,
    outlet: Outlet,
    feed: Feed,
    samples_first: bool | None,
) -> np.ndarray:
    """The labels as a `Feed` holds them. Sides of 1 may be left out."""
    if not isinstance(given, list):
        given = as_array(given)
    rows = (feed.samples, feed.steps) if readout.is_per_step else (feed.samples,)
    places = _places_in_result(readout, outlet, len(each))
    if isinstance(given, list):
        if readout.is_per_step:
            found = _end_to_end(given, each, places, feed)
            return found.reshape(rows + each) if feed.lengths is None else found
        if len({part.shape for part in given}) > 1:
            raise _misfit(given[0].shape, rows + each, readout, "each sample's labels differ, as")
        given, samples_first = np.stack(given), True
    layouts = [places, tuple(range(len(rows)))][:: -1 if samples_first and places[0] else 1]
    layouts.append(tuple(range(len(rows)))[::-1])
    fits = [x for layout in layouts if (x := _moved(given, rows, each, layout)) is not None]
    if not fits and _is_merged(outlet) and given.size == math.prod(rows + each):
        fits = [np.moveaxis(given.reshape(_laid_out(rows, each, places)), places, range(len(rows)))]
    if not fits:
        raise _misfit(given.shape, _laid_out(rows, each, layouts[0]), readout, "the labels have")
    if samples_first is None and places[0] and len(rows) > 1 and feed.samples == feed.steps > 1:
        raise NeurosarError(
            f"There are {feed.steps} samples of {feed.steps} steps, so the labels' shape does "
            "not show which comes first. Pass them as a list with an array for each sample."
        )
    return fits[0] if feed.lengths is None else readout.rows(fits[0], feed.lengths)


def _is_merged(outlet: Outlet) -> bool:
    return any(" " in axis for axis in outlet.signature.result_axes or ())


def _places_in_result(readout: Readout, outlet: Outlet, value_axes: int) -> tuple[int, ...]:
    """Where the model's result has its samples, and then its steps, among so many other axes."""
    places = readout.function_axes
    if not readout.is_function:
        axes = " ".join(outlet.signature.result_axes or ("steps", "batch"))
        words = axes.replace("frames", "steps").split()
        if not readout.is_per_step:
            words = [word for word in words if word != "steps"]
        elif "steps" not in words:
            words.insert(0, "steps")
        places = tuple(words.index(word) for word in ("batch", "steps") if word in words)
    is_in_order = readout.task == "regression" and max(places) < len(places) + value_axes
    return places if is_in_order else tuple(np.argsort(places).tolist())


def _laid_out(rows: Shape, each: Shape, places: Sequence[int]) -> Shape:
    sides = list(each)
    for place, side in sorted(zip(places, rows, strict=True)):
        sides.insert(place, side)
    return tuple(sides)


def _moved(given: np.ndarray, rows: Shape, each: Shape, places: Sequence[int]) -> np.ndarray | None:
    """The array with its rows first, if it has them at these places."""
    wanted = _laid_out(rows, each, places)
    if [side for side in given.shape if side != 1] != [side for side in wanted if side != 1]:
        return None
    return np.moveaxis(given.reshape(wanted), places, range(len(rows)))


def _end_to_end(
    given: list[np.ndarray], each: Shape, places: Sequence[int], feed: Feed
) -> np.ndarray:
    """Each sample's labels have their steps where the result has them, or else all first."""
    lengths = [feed.steps] * feed.samples if feed.lengths is None else feed.lengths.tolist()
    for place in (places[1] - (places[0] < places[1]), 0):
        found = []
        for part, steps in zip(given, lengths, strict=True):
            fits = (_moved(part, (count,), each, [place]) for count in (steps, feed.steps))
            if (fitting := next((x for x in fits if x is not None), None)) is None:
                break
            found.append(fitting[:steps])
        else:
            return np.concatenate(found)
    raise NeurosarError(
        f"Sample {len(found)} has {steps} steps, so its labels must have the shape "
        f"{[steps, *each]}, not {list(part.shape)}. {_ONE_A_SAMPLE}"
    )


def _misfit(shape: Shape, wanted: Shape, readout: Readout, what: str) -> NeurosarError:
    other = _ONE_A_SAMPLE if readout.is_per_step else "For labels in each step, add each-step."
    return NeurosarError(
        f"The readout gives {readout.described()}, of shape {list(wanted)}, but {what} the shape "
        f"{list(shape)}. {other}"
    )


def _first_sample(feed: Feed, marked: np.ndarray) -> int:
    """The first sample that has one of the marked labels."""
    row = int(np.argwhere(marked)[0, 0])
    return row if (ends := feed.label_ends) is None else int(np.searchsorted(ends, row, "right"))


def _with_targets(feed: Feed, found: np.ndarray, outlet: Outlet) -> Feed:
    if not feed.readout.is_per_step:
        for steps in {feed.steps} if feed.lengths is None else set(feed.lengths.tolist()):
            outlet.signature.require_known_at(steps)
    if not (is_finite := np.isfinite(found)).all():
        raise NeurosarError(
            f"The targets of sample {_first_sample(feed, ~is_finite)} are not all finite. Fill "
            "them in, or leave that sample out."
        )
    dtype = found.dtype if found.dtype == np.float32 else np.float64
    return replace(feed, labels=np.array(found, dtype, order="C"))


def _with_classes(feed: Feed, given: np.ndarray, count: int | None) -> Feed:
    ignored = feed.readout.ignored
    marks = [label for label in USUALLY_IGNORED if not 0 <= label < (count or 255)]
    is_ignored = np.isin(given, marks if ignored is None else ignored)
    is_scored = ~is_ignored
    is_wrong = is_scored & ~((given >= 0) & (given < (count or MAX_CLASSES)) & (given % 1 == 0))
    if is_wrong.any():
        raise NeurosarError(
            f"Sample {_first_sample(feed, is_wrong)} has the label {given[is_wrong][0]}, but "
            f"labels must be whole numbers from 0 to {(count or MAX_CLASSES) - 1}. To leave one "
            "out of the scores, add ignore=N to the readout."
        )
    if not is_scored.any():
        raise NeurosarError("All labels are ignored, so there is nothing to score.")
    notes = feed.notes
    if is_ignored.any():
        which = " or ".join(str(int(label)) for label in np.unique(given[is_ignored]))
        notes += (f"{is_ignored.sum():,} of {given.size:,} labels are {which}, and not scored.",)
    labels = np.where(is_scored, given, 0).astype(np.int64, order="C")
    labels[~is_scored] = NO_CLASS
    return replace(feed, labels=labels, notes=notes)
