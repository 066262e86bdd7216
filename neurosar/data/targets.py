"""Labels for any readout: classes, classes for each step, maps and a regression's targets."""

import math
from collections.abc import Sequence
from dataclasses import replace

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

Given = np.ndarray | list[np.ndarray]
"""One array, or one for each sample."""


def labelled(
    outlet: Outlet,
    feed: Feed,
    labels: object,
    classes: Classes | None,
    asked: Asked = None,
    samples_first: bool | None = True,
) -> Feed:
    """Give a feed its readout, and its labels in the form of that readout's answers.

    `samples_first` is True for the labels that come with a data set, which have their samples
    first. Others are laid out as the model's result is. It is None if both are likely.
    """
    readout = outlet.readout(asked, feed.steps)
    if not readout.population and (count := _class_count(labels, classes or outlet.classes)):
        readout = outlet.readout(f"{readout.words} classes={count}")
        text = (
            f"Each of the {count} classes is taken to have {readout.population} outputs in a row."
        )
        feed = replace(feed, notes=(*feed.notes, text))
    if labels is None:
        return replace(feed, readout=readout, classes=outlet.classes)
    readout.require_function()
    given, shape = _as_given(labels, feed), readout.shape(outlet.shape)
    if (shown := _shown_by(given, readout, outlet, feed)) is not readout:
        readout, text = shown, f"Going by the labels, the readout gives {shown.described()}."
        feed = replace(feed, notes=(*feed.notes, text))
    if readout.task == "classes" and not readout.is_per_step:
        if readout.is_decided:
            shape = (max(_class_count(given, classes or outlet.classes), 2),)
        found, classes = matched_labels(shape, outlet.classes, given, classes, feed.samples)
        return replace(feed, readout=readout, labels=found, classes=classes)
    readout.require_answers(outlet.shape)
    if readout.task == "regression":
        found = _arranged(given, shape, readout, outlet, feed, samples_first)
        return replace(feed, readout=readout, labels=_targets(found, readout, outlet, feed))
    each = shape if readout.is_decided else shape[1:] if readout.task == "map" else ()
    found = _arranged(given, each, readout, outlet, feed, samples_first)
    count = readout.classes(outlet.shape)
    names = next((x for x in (outlet.classes, classes) if x and len(x) == (count or len(x))), None)
    return _with_classes(replace(feed, readout=readout, classes=names), found, count)


def _as_given(labels: object, feed: Feed) -> Given:
    is_listed = isinstance(labels, list | tuple) or getattr(labels, "dtype", None) == np.dtype("O")
    if is_listed and len(labels) == feed.samples:  # type: ignore[arg-type]
        items: list[object] = list(labels)  # type: ignore[call-overload]
        is_nested = isinstance(items[0], list | tuple)
        if getattr(items[0], "ndim", 0) or (is_nested and len({*map(np.shape, items)}) > 1):
            return [as_array(each) for each in items]
    return as_labels(labels)


def _class_count(labels: object, classes: Classes | None) -> int:
    if classes or labels is None:
        return len(classes or ())
    found = as_labels(labels)
    if found.dtype.kind not in "buif":
        return len(np.unique(found))
    is_one_hot = (
        found.ndim == 2 and ((found == 0) | (found == 1)).all() and (found.sum(1) == 1).all()
    )
    return found.shape[1] if is_one_hot else int(np.nan_to_num(found).max(initial=0)) + 1


def _shown_by(given: Given, readout: Readout, outlet: Outlet, feed: Feed) -> Readout:
    """Another readout, if the user has left it open and the labels can only be meant for that."""
    named, shape = parsed(str(readout)) if readout.words else {}, readout.shape(outlet.shape)
    parts = given if isinstance(given, list) else [given]
    if named.get("task") == "regression" or parts[0].dtype.kind not in "buif":
        return readout
    size, is_open = sum(part.size for part in parts), "task" not in named and not readout.is_decided
    rows = {
        feed.samples * feed.steps,
        feed.samples * feed.steps if feed.lengths is None else feed.lengths.sum(),
    }
    words = []
    is_whole = all(part.dtype.kind != "f" or not np.nan_to_num(part % 1).any() for part in parts)
    fits_values = size in {count * math.prod(shape) for count in (feed.samples, *rows)}
    is_for_classes = size == feed.samples and has_classes(shape)
    if is_open and not is_whole and fits_values and not is_for_classes:
        is_soft = all((x >= 0).all() and np.allclose(x.sum(-1), 1, atol=1e-3) for x in parts)
        if is_soft and has_classes(shape):
            return readout
        words = ["regression"]
    elif is_whole and not readout.is_function:
        is_map = len(shape) > 1 and shape[0] > 1 and not has_classes(shape)
        each = math.prod(shape[1:]) if is_map else 1
        has_steps = size != feed.samples * each and size in {count * each for count in rows}
        is_one_hot = size == feed.samples * math.prod(shape) and _class_count(
            np.concatenate([x.ravel() for x in parts]).reshape(feed.samples, -1), None
        ) == math.prod(shape)
        if is_open and is_map and (has_steps or size == feed.samples * each):
            words = ["map"]
        can_have_steps = "over" not in named and outlet.keeps_steps and not is_one_hot
        if has_steps and can_have_steps and (is_map or has_classes(shape)):
            words.append("each-step")
    if not words or (readout.is_function and readout.task == "regression"):
        return readout
    if readout.is_function:
        return replace(readout, task="regression")
    return outlet.readout(" ".join([readout.words, *words]).strip())


def _arranged(
    given: Given,
    each: Shape,
    readout: Readout,
    outlet: Outlet,
    feed: Feed,
    samples_first: bool | None,
) -> np.ndarray:
    """The labels as [samples, *each] or [samples, steps, *each]. Sides of 1 may be left out."""
    if not isinstance(given, list):
        given = as_array(given)
    rows = (feed.samples, feed.steps) if readout.is_per_step else (feed.samples,)
    places = _places_in_result(readout, outlet, len(each))
    if isinstance(given, list):
        if readout.is_per_step:
            return _padded(given, each, places, feed)
        if len({part.shape for part in given}) > 1:
            raise _misfit(given[0].shape, rows + each, readout, "each sample's labels differ, as")
        given, samples_first = np.stack(given), True
    layouts = [places, tuple(range(len(rows)))][:: -1 if samples_first else 1]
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
    return fits[0]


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


def _padded(given: list[np.ndarray], each: Shape, places: Sequence[int], feed: Feed) -> np.ndarray:
    found = np.zeros((feed.samples, feed.steps, *each), np.result_type(*{x.dtype for x in given}))
    for sample, part in enumerate(given):
        steps = feed.steps if feed.lengths is None else int(feed.lengths[sample])
        layouts = [
            (count, at) for count in (steps, feed.steps) for at in (0, max(places[1] - 1, 0))
        ]
        fits = (x for count, at in layouts if (x := _moved(part, (count,), each, [at])) is not None)
        if (fitting := next(fits, None)) is None:
            raise NeurosarError(
                f"Sample {sample} has {steps} steps, so its labels must have the shape "
                f"{[steps, *each]}, not {list(part.shape)}. For one label a sample, say how the "
                "steps are read, as in readout='last regression' or 'mean regression'."
            )
        found[sample, :steps] = fitting[:steps]
    return found


def _misfit(shape: Shape, wanted: Shape, readout: Readout, what: str) -> NeurosarError:
    other = (
        "For one label a sample, say how the steps are read, as in readout='last regression' or "
        "'mean regression'."
        if readout.is_per_step
        else "For labels in each step, add each-step to the readout."
    )
    return NeurosarError(
        f"The readout gives {readout.described()}, of shape {list(wanted)}, but {what} the shape "
        f"{list(shape)}. {other}"
    )


def _within(feed: Feed, readout: Readout, labels: np.ndarray) -> np.ndarray:
    """Which of the labels lie before their sample's end."""
    found = np.ones(labels.shape, bool)
    if readout.is_per_step and feed.lengths is not None:
        found[np.arange(feed.steps) >= feed.lengths[:, None]] = False
    return found


def _targets(given: np.ndarray, readout: Readout, outlet: Outlet, feed: Feed) -> np.ndarray:
    if not readout.is_per_step:
        for steps in {feed.steps} if feed.lengths is None else set(feed.lengths.tolist()):
            outlet.signature.require_known_at(steps)
    found = np.where(_within(feed, readout, given), given, 0)
    if not (is_finite := np.isfinite(found)).all():
        raise NeurosarError(
            f"The targets of sample {np.argwhere(~is_finite)[0, 0]} are not all finite. Fill them "
            "in, or leave that sample out."
        )
    return np.ascontiguousarray(found, found.dtype if found.dtype == np.float32 else np.float64)


def _with_classes(feed: Feed, given: np.ndarray, count: int | None) -> Feed:
    readout, within = feed.readout, _within(feed, feed.readout, given)
    marks = [label for label in USUALLY_IGNORED if not 0 <= label < (count or 255)]
    is_ignored = np.isin(given, marks if readout.ignored is None else readout.ignored) & within
    is_scored = within & ~is_ignored
    is_wrong = is_scored & ~((given >= 0) & (given < (count or np.inf)) & (given % 1 == 0))
    if is_wrong.any():
        raise NeurosarError(
            f"Sample {np.argwhere(is_wrong)[0, 0]} has the label {given[is_wrong][0]}, but labels "
            f"must be whole numbers from 0 {f'to {count - 1}' if count else 'on'}. To leave one "
            "out of the scores, add ignore=N to the readout."
        )
    if not is_scored.any():
        raise NeurosarError("All labels are ignored, so there is nothing to score.")
    notes = feed.notes
    if is_ignored.any():
        which = " or ".join(str(int(label)) for label in np.unique(given[is_ignored]))
        notes += (f"{is_ignored.sum():,} of {within.sum():,} labels are {which}, and not scored.",)
    labels = np.where(is_scored, given, 0).astype(np.int64, order="C")
    labels[~is_scored] = NO_CLASS
    return replace(feed, labels=labels, notes=notes)
