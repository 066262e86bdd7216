"""A run's arrays over steps and samples, where they are not held in full."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from neurosar.errors import NeurosarError
from neurosar.runs.timeline import Ragged, Thinned, Timeline

Axes = tuple[int, int]
"""The axis of the steps, and that of the samples."""

_MOST_SHOWN = 1 << 22
_IN_PLACE = ("fill", "partition", "put", "resize", "sort")
_UNCHANGEABLE = "This array of a run cannot be changed. Change the copy that numpy.array makes."


@dataclass(frozen=True, eq=False, repr=False)
class Steps(NDArrayOperatorsMixin):
    """It stands for an array over steps and samples, and is used as that array is.

    Samples of unequal lengths are held without padding. `numpy.asarray` pads them to the longest,
    and an index such as `[:, 3]` pads only what it picks. It cannot be changed.

    Of a very long run, only the `sum` over the steps and the last step `[-1]` are known. All
    else raises a `NeurosarError`.
    """

    held: np.ndarray
    """The array's axes, with the columns of `timeline` as steps and its rows as samples."""
    timeline: Timeline
    axes: Axes = (0, 1)
    totals: np.ndarray | None = None
    """Of a very long run, the sum over all steps, as an array of one step."""
    padding: int = 0
    """What it shows behind a sample's end."""

    @property
    def shape(self) -> tuple[int, ...]:
        sides = dict(zip(self.axes, (self.timeline.longest, self.timeline.samples), strict=True))
        return tuple(sides.get(axis, side) for axis, side in enumerate(self.held.shape))

    @property
    def ndim(self) -> int:
        return self.held.ndim

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def dtype(self) -> np.dtype:
        return self.held.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        name = f"{self.dtype} {list(self.shape)}"
        if self.totals is not None:
            return f"<{name}, only as totals>"
        values = f"\n{np.asarray(self)}" if self.size <= _MOST_SHOWN else ""
        return f"<{name}, with {self.padding} behind each sample's end>{values}"

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __contains__(self, value: object) -> bool:
        return value in np.asarray(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NeurosarError(_UNCHANGEABLE)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.padded(slice(None), self.timeline.longest), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        out = options.get("out", ())
        if out and out[0] is given[0] is self:  # total += counts makes a new array, as for a number
            del options["out"]
        elif (method == "at" and given[0] is self) or any(isinstance(each, Steps) for each in out):
            raise NeurosarError(_UNCHANGEABLE)
        dense = (np.asarray(each) if isinstance(each, Steps) else each for each in given)
        return getattr(ufunc, method)(*dense, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name in _IN_PLACE:
            raise NeurosarError(_UNCHANGEABLE)
        return getattr(np.asarray(self), name)

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __getitem__(self, key: Any) -> Any:
        keys = list(key) if isinstance(key, tuple) else [key]
        if not all(isinstance(each, slice | np.integer) or type(each) is int for each in keys):
            return np.asarray(self)[key]
        keys += [slice(None)] * (self.ndim - len(keys))
        steps, samples = (keys[axis] for axis in self.axes)
        if self.totals is not None and steps in (-1, self.timeline.longest - 1):
            keys[self.axes[0]] = -1
            return self.held[tuple(keys)]
        wanted = range(self.timeline.longest)[steps]
        ends = [wanted] if isinstance(wanted, int) else [*wanted[:1], *wanted[-1:], 0]
        if not isinstance(wanted, int):
            stop = None if wanted.stop < 0 else wanted.stop
            wanted = slice(wanted.start, stop, wanted.step) if wanted else slice(0)
        keys[self.axes[0]] = wanted
        keys[self.axes[1]] = slice(None) if isinstance(samples, slice) else 0
        picked = np.atleast_1d(np.arange(self.timeline.samples)[samples])
        return self.padded(picked, max(ends) + 1)[tuple(keys)]

    def padded(self, samples: slice | np.ndarray, steps: int) -> np.ndarray:
        """The array of these samples alone, padded or cut to so many steps."""
        if not isinstance(timeline := self.timeline, Ragged):
            raise NeurosarError(
                f"A run of {timeline.longest:,} steps no longer holds each of them, only totals, "
                "its last step and a sample for percentiles. For the output of each step, keep "
                "what a Stream returns for each chunk."
            )
        held = np.moveaxis(self.held, self.axes, (0, 1))[:, 0]
        lengths = np.minimum(timeline.lengths[samples], steps)
        owners, places = Ragged(lengths).places
        dense = np.full((steps, len(lengths), *held.shape[1:]), self.padding, self.dtype)
        dense[places, owners] = held[timeline.starts[samples][owners] + places]
        return np.moveaxis(dense, (0, 1), self.axes)

    def sum(self, axis: Any = None, dtype: Any = None, out: None = None, **options: Any) -> Any:
        """Sum as an array does. Over the steps, it needs no padding, and is exact in a long run."""
        axes = range(self.ndim) if axis is None else np.atleast_1d(axis) % self.ndim
        if self.axes[0] not in axes or self.padding:
            return np.asarray(self).sum(axis, dtype, out, **options)
        totals = self.totals
        if totals is None and self.dtype.kind == "f":  # to round as each sample's own sum does
            ends = self.timeline.lengths.cumsum()[:-1]
            own = np.split(self.held, ends, self.axes[0])
            totals = np.concatenate(
                [x.sum(self.axes[0], dtype, keepdims=True) for x in own], self.axes[1]
            )
        elif totals is None and self.axes[1] in axes:  # this needs no copy in a wider type
            totals = self.held
        elif totals is None:
            rows = np.moveaxis(self.held, self.axes, (-1, -2)).astype(
                dtype or self.dtype, copy=False
            )
            totals = np.moveaxis(self.timeline.sums(rows)[..., None], (-1, -2), self.axes)
        return totals.sum(axis, dtype, out, **options)

    def to_content(self) -> dict[str, Any]:
        return vars(self) | {"timeline": _members(self.timeline), "axes": list(self.axes)}

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "Steps":
        kind = Ragged if content["totals"] is None else Thinned
        rebuilt: Any = {"timeline": kind(**content["timeline"]), "axes": tuple(content["axes"])}
        return cls(**content | rebuilt)


def _members(timeline: Timeline) -> dict[str, np.ndarray]:
    return {name: getattr(timeline, name) for name in timeline.__dataclass_fields__}


def as_stored(content: Any) -> Any:
    """Put plain content in place of each `Steps` among nested dicts and lists."""
    if isinstance(content, Steps):
        return {"steps_in_part": content.to_content()}
    return _within(content, as_stored)


def as_loaded(content: Any) -> Any:
    """Undo `as_stored`."""
    if isinstance(content, dict) and content.keys() == {"steps_in_part"}:
        return Steps.from_content(content["steps_in_part"])
    return _within(content, as_loaded)


def _within(content: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(content, dict):
        return {key: change(value) for key, value in content.items()}
    return list(map(change, content)) if isinstance(content, list | tuple) else content


def timeline_of(array: np.ndarray, axes: Axes = (0, 1)) -> Timeline:
    if isinstance(array, Steps):
        return array.timeline
    return Timeline.of(array.shape[axes[1]], array.shape[axes[0]])


def held(array: np.ndarray) -> np.ndarray:
    """The steps that are held, laid out as the array's timeline says."""
    return array.held if isinstance(array, Steps) else array


def linear(function: Callable[..., np.ndarray], *arrays: Any, axes: Axes | None = None) -> Any:
    """Compute counts that are linear in others, for the steps that are held and for the totals.

    `function` takes the number of steps that an entry sums, and then the arrays. `axes` are those
    of its result, if they are not theirs.
    """
    found = function(1, *map(held, arrays))
    if not isinstance(first := arrays[0], Steps):
        return found
    totals = None
    if first.totals is not None:
        totals = function(first.timeline.longest, *(each.totals for each in arrays))
    return replace(first, held=found, axes=axes or first.axes, totals=totals)


def by_sample(
    function: Callable[[np.ndarray, np.ndarray | None], np.ndarray],
    array: np.ndarray,
    lengths: np.ndarray | None,
) -> np.ndarray:
    """Give `function(array, lengths)`, which is [samples, ...], without padding all samples."""
    if not (isinstance(array, Steps) and isinstance(array.timeline, Ragged)):
        return function(array, lengths)
    own, groups = array.timeline.lengths, list(array.timeline.groups())
    parts = [function(array.padded(each, own[each].max()), own[each]) for each in groups]
    return np.concatenate(parts)[np.argsort(np.concatenate(groups))]


def each_sample(array: np.ndarray, lengths: np.ndarray | None) -> list[np.ndarray]:
    """Split [steps, samples, ...] into the own steps of each sample."""
    if isinstance(array, Steps) and isinstance(array.timeline, Ragged):
        return np.split(array.held[:, 0], array.timeline.starts[1:])
    ends = [None] * array.shape[1] if lengths is None else lengths
    return [array[:end, sample] for sample, end in enumerate(ends)]
