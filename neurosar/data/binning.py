"""Giving events their places in an input, and saying what became of each of them."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from neurosar.data.durations import check_duration, doubts
from neurosar.data.events import ON_BIT, ROW_BIT, STEP_BIT, Recordings, off_sensor
from neurosar.data.kept import Keeper, Kept
from neurosar.errors import NeurosarError
from neurosar.findings import Finding
from neurosar.network.nodes import Shape
from neurosar.network.validate import MAX_NODE_SIZE
from neurosar.support.jit import kernel
from neurosar.support.text import si

_SIDE = (1 << ROW_BIT) - 1
_PLACE = (1 << STEP_BIT) - 1


class Layout(NamedTuple):
    channels: int
    """With two, OFF events go to the first and ON events to the second."""
    height: int
    width: int
    channels_last: bool = False

    def holds(self, events: np.ndarray) -> np.ndarray:
        return (events & _SIDE < self.width) & (events >> ROW_BIT & _SIDE < self.height)


def own_shape(recordings: Recordings) -> Shape:
    """The shape of a step where no network sets it: that of Tonic's frames, or audio channels."""
    sensor = recordings.options.sensor or recordings.sensor or recordings.extent
    width, height = max(1, sensor[0]), max(1, sensor[1])
    if not recordings.has_rows:
        return (2, width) if len(recordings.polarities) > 1 else (width,)
    if 2 * height * width > MAX_NODE_SIZE:
        raise NeurosarError(f"The events span {width:,} x {height:,} pixels, which no sensor has.")
    return (*sensor, 2)[2], height, width


def layout_of(recordings: Recordings, shape: Shape) -> Layout:
    if len(shape) == 3 and min(shape[0], shape[2]) <= 2:
        return Layout(*shape) if shape[0] <= 2 else Layout(shape[2], shape[0], shape[1], True)
    if len(shape) == 2:
        is_line = not recordings.has_rows and shape[0] <= 2
        return Layout(shape[0], 1, shape[1]) if is_line else Layout(1, *shape)
    if len(shape) != 1:
        raise NeurosarError(
            f"Events fill an input [2, rows, columns], [1, rows, columns] or a flat one, but this "
            f"one is {list(shape)}. Make the frames as in training, and give those."
        )
    return _flat_layout(recordings, shape[0])


def _flat_layout(recordings: Recordings, size: int) -> Layout:
    """A flat input is a flattened frame, whose sides must be known or follow from its size."""
    named, (width, height) = recordings.options.sensor, recordings.extent
    for sensor in filter(None, [named or recordings.sensor]):
        if size / (sensor[0] * sensor[1]) in (1, 2):
            return Layout(size // (sensor[0] * sensor[1]), sensor[1], sensor[0])
        if named:
            raise NeurosarError(
                f"The input has {size:,} elements, which is not one or two for each pixel of a "
                f"{sensor[0]} x {sensor[1]} sensor."
            )
    has_square = any(math.isqrt(size // count) ** 2 * count == size for count in (1, 2))
    if not recordings.has_rows or (height <= 1 and not has_square):
        is_two = len(recordings.polarities) > 1 and size % 2 == 0 and width <= size // 2
        return Layout(2, 1, size // 2) if is_two else Layout(1, 1, size)
    lows = [low for low in range(1, math.isqrt(size) + 1) if size % low == 0]
    every = [
        Layout(channels, rows, size // channels // rows)
        for channels in (1, 2)
        for rows in {*lows, *(size // low for low in lows)}
        if size % (channels * rows) == 0
    ]
    fitting = [each for each in every if each.height >= height and each.width >= width]
    both = [each for each in fitting if each.channels == len(recordings.polarities)]
    exact = [each for each in fitting if each[1:3] == (height, width)]
    square = [each for each in fitting or every if each.height == each.width]
    square = [
        each
        for each in square
        if each.channels >= len(recordings.polarities) or each.width <= 1.25 * max(height, width)
    ]
    for found in (exact, square, fitting, both):
        if len(found) == 1:
            return found[0]
    raise NeurosarError(
        f"The input is flat, with {size:,} elements, and events that span {width} x {height} "
        "pixels do not show its rows. Pass neurosar.Events(data, sensor=(width, height))."
    )


@kernel
def _placed(
    events: np.ndarray,
    steps: int,
    height: int,
    width: int,
    strides: tuple[int, int, int],
    found: np.ndarray,
) -> tuple[int, int]:
    """Swap each event's pixel for its place in the input, and count those with and without."""
    count, off = 0, 0
    for event in events:
        step, y, x = event >> STEP_BIT, event >> ROW_BIT & _SIDE, event & _SIDE
        if x >= width or y >= height:
            off += 1
        elif step < steps:
            place = (event >> ON_BIT & 1) * strides[0] + y * strides[1] + x * strides[2]
            found[count] = step << STEP_BIT | place
            count += 1
    return count, off


@kernel
def _counted(placed: np.ndarray, ends: np.ndarray, places: np.ndarray, counts: np.ndarray) -> int:
    """Turn sorted events into the end of each step, and the place and the count of each bin."""
    bins, before = 0, -1
    for event in placed:
        if event != before:
            places[bins] = event & _PLACE
            ends[event >> STEP_BIT] += 1
            bins, before = bins + 1, event
        counts[bins - 1] += 1
    for step in range(1, len(ends)):
        ends[step] += ends[step - 1]
    return bins


def binned(
    recordings: Recordings, shape: Shape, spiking: bool, steps: int | None, usual_steps: int | None
) -> tuple[Kept, tuple[str, ...]]:
    """Bin events for an input, into `steps` steps if given. The notes account for every event."""
    check_duration(recordings, steps, usual_steps)
    layout = layout_of(recordings, shape)
    kept, tally = placed_in(recordings, layout, shape, spiking, steps)
    notes = account(tally, recordings, layout, spiking, steps)
    return kept, (*notes, *doubts(recordings, steps or usual_steps))


def placed_in(
    recordings: Recordings, layout: Layout, shape: Shape, spiking: bool, steps: int | None
) -> tuple[Kept, Counter[str]]:
    """Bin events, and tally those that share a bin, are off the sensor or come too late."""
    channels, height, width, channels_last = layout
    strides = (channels - 1) * height * width, width, 1
    if channels_last:
        strides = channels - 1, width * channels, channels
    keeper, tally = Keeper(shape, np.float32, is_sparse=True), recordings.tally.copy()
    for number, own_length in enumerate(recordings.lengths.tolist()):
        events, length = recordings[number], max(own_length, 1) if steps is None else steps
        placed = np.empty_like(events)
        count, off = _placed(events, length, height, width, strides, placed)
        if off and not recordings.options.crop:
            outside = events[~layout.holds(events)]
            x, y = outside & _SIDE, outside >> ROW_BIT & _SIDE
            inside = f"the {width} x {height} (width x height) of the input {list(shape)}"
            raise NeurosarError(f"Recording {number} {off_sensor(x, y, inside)}")
        (placed := placed[:count]).sort()
        ends = np.zeros(length, np.int64)
        places, counts = np.empty(count, np.int32), np.zeros(count, np.float32)
        bins = _counted(placed, ends, places, counts)
        keeper.add_entries(ends, places[:bins], None if spiking else counts[:bins])
        tally["off"] += off
        tally["late"] += len(events) - off - count
        tally["shared"] += count - bins
    return keeper.kept(), tally


def merged(count: int, events: int) -> Finding:
    return Finding(
        "events-merged",
        f"{count:,} of {events:,} events ({100 * count / events:.2g}%) were merged into another "
        "in the same bin, as the input takes one spike a step. If the model was trained on counts, "
        "convert it with input_kind='values' (--input-kind values).",
    )


def account(
    tally: Counter[str], recordings: Recordings, layout: Layout, spiking: bool, steps: int | None
) -> Iterator[str]:
    events, lengths, step_time = tally["events"], recordings.lengths, recordings.step_time
    is_pooled = layout.channels == 1 and len(recordings.polarities) > 1
    yield (
        f"{events:,} events of {len(lengths):,} recording(s), the longest of "
        f"{si(lengths.max() * step_time, 's')}, were binned into steps of {si(step_time, 's')} "
        f"and {layout.channels} x {layout.height} x {layout.width} inputs"
        f"{', with ON and OFF together' * is_pooled}. A bin gives "
        + ("one spike" if spiking else "the count of its events")
        + f"; {tally['shared']:,} events shared one with an earlier event."
    )
    if spiking and tally["shared"]:
        yield merged(tally["shared"], events)
    reasons = {
        "late": f"came after the {steps} steps that were run",
        "early": "came before the given start",
        "off": "were off the sensor",
    }
    if dropped := [f"{tally[key]:,} {why}" for key, why in reasons.items() if tally[key]]:
        count = sum(tally[key] for key in reasons)
        text = f"{count:,} of {events:,} events were dropped: {', and '.join(dropped)}."
        yield Finding("events-dropped", text)
    if len(empty := np.flatnonzero(lengths == 0)):
        yield Finding(
            "empty-recordings",
            f"{len(empty):,} recording(s) are empty, the first being number {empty[0]}. Each is "
            f"run as {steps or 1} step(s) without events, and counts in every mean.",
        )
    if tally["wrapped"]:
        yield f"The timestamps of {tally['wrapped']:,} recording(s) wrapped, and were unwrapped."
    if tally["disordered"]:
        yield f"{tally['disordered']:,} events were out of order. Each went where its time says."
    if tally["restarted"]:
        yield Finding(
            "clock-restarts",
            f"In {tally['restarted']:,} recording(s), time jumps back by most of the recording. "
            "The parts were laid over each other, as their timestamps say. If the clock was reset "
            "or has wrapped, mend t first.",
        )
