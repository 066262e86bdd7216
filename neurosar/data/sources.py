"""Checking whatever the user passes as input against a network, and making a feed of it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from neurosar.data.dataset import Dataset, as_array, check_seed, checked_pixels, slices, unit_range
from neurosar.data.feed import Batch, Feed
from neurosar.data.files import InMemory
from neurosar.data.fitting import Gathered, fits, fitted
from neurosar.data.gathering import Reading, gathered
from neurosar.data.kept import Kept
from neurosar.data.matching import notes_on
from neurosar.data.meaning import as_values, require_known_coding, require_known_tokens, time_first
from neurosar.data.poisson import draw_spikes
from neurosar.data.sparse import SparseSteps
from neurosar.data.targets import labelled
from neurosar.errors import NeurosarError
from neurosar.findings import Finding
from neurosar.network.graph import Network
from neurosar.network.nodes import Input, Shape
from neurosar.network.readout_choice import Asked, outlet_of
from neurosar.network.signature import Meaning
from neurosar.network.validate import check_steps
from neurosar.support.named import picked
from neurosar.support.tensors import is_on_device


def opened(network: Network, given: object, part: str | None, usual_part: str, **how: Any) -> Any:
    """Open or read data for this network. `how` has members of `Reading`."""
    shapes = {node.name: node.shape for node in network.model_inputs}
    usual: dict[str, Any] = {"usual_steps": network.steps, "usual_step_time": network.step_time}
    return gathered(given, shapes, Reading(part=part, usual_part=usual_part, **usual | how))


def make_feed(
    network: Network,
    given: object,
    *,
    labels: object = None,
    readout: Asked = None,
    steps: int | None = None,
    seed: int = 0,
    part: str | None = None,
    batch_first: bool | None = None,
    step_time: float | None = None,
    limit: int | None = None,
) -> Feed:
    """Check any data against a network. The arguments are `simulate`'s."""
    if steps is not None:
        check_steps(steps)
    check_seed(seed)
    is_one_each = getattr(labels, "ndim", 1) == 1  # other labels may have their steps first
    how = {"steps": steps, "step_time": step_time, "batch_first": batch_first}
    given = opened(network, given, part, "test", **how, limit=limit if is_one_each else None)
    classes = None
    notes: tuple[str, ...] = ()
    samples_first = True if labels is None else None if batch_first else False
    if isinstance(given, Gathered):
        if labels is not None:
            is_cut = is_one_each and given.arrays[0].shape[0] == limit
            labels, samples_first = labels[:limit] if is_cut else labels, None  # type: ignore[index]
        given, steps = _suited(network, given, steps)
    elif isinstance(given, Dataset) and batch_first is False:
        raise NeurosarError("A Dataset or a file has its samples first. Leave out batch_first.")
    if isinstance(given, Dataset):
        step_time = given.step_time or step_time
        notes = notes_on(given, network.preprocessing)
        feed = _from_dataset(network, given, steps, seed)
        labels, classes = given.labels if labels is None else labels, given.class_names
    else:
        feed = _from_arrays(network, given, steps, batch_first)
    if network.signature.tokens and feed.pick is None:
        read = feed.read
        feed = replace(
            feed, read=lambda size: (require_known_tokens(network, each) for each in read(size))
        )
    is_usual = network.steps in (None, feed.steps) or feed.lengths is not None
    if not (is_usual or network.signature.is_per_frame):
        notes += (
            f"This run has {feed.samples} samples of {feed.steps} steps; the network was "
            f"converted with {network.steps} steps.",
        )
    notes += unchecked_length(network, feed.steps)
    feed = replace(feed, notes=notes, step_time=step_time or network.step_time)
    return labelled(outlet_of(network), feed, labels, classes, readout, samples_first)


def unchecked_length(network: Network, steps: int) -> tuple[Finding, ...]:
    if steps <= (checked := network.signature.checked_steps or steps):
        return ()
    text = (
        f"The import was compared with the model for up to {checked:,} steps, so a window or "
        f"a delay of its own beyond that would go unseen. To check all {steps:,}, convert "
        "with an example or data that long."
    )
    return (Finding("unchecked-length", text),)


def _suited(network: Network, given: Gathered, steps: int | None) -> tuple[Dataset, int | None]:
    """Recordings are cut or padded for a model that holds for one number of steps only."""
    if given.has_events and (network.fixed_steps or network.signature.has_own_steps):
        steps = steps or network.steps
    dataset = fitted(given, network.model_inputs, steps, network.steps)
    is_stale = len(dataset.classes or ()) != math.prod(network.output_shape) and not network.classes
    return replace(
        dataset, classes=None
    ) if is_stale and not given.has_firm_classes else dataset, steps


def _from_kept(network: Network, dataset: Dataset, steps: int) -> Feed:
    """Make a feed whose samples can be picked in any order, and whose events stay sparse."""
    columns: Sequence[Any] = dataset.arrays
    samples, lengths = len(columns[0]), columns[0].unequal_lengths
    if lengths is not None and (network.fixed_steps or network.signature.has_own_steps):
        raise NeurosarError(
            f"The samples have {lengths.min():,} to {lengths.max():,} steps, but this network "
            f"holds for {network.steps} only. To cut or pad them, pass steps={network.steps}."
        )

    def pick(rows: np.ndarray, steps: int) -> Batch:
        batch: list[Any] = []
        for node, kept in zip(network.model_inputs, columns, strict=True):
            array = replace(kept, step_shape=node.shape).pick(rows, steps)
            if not node.spiking:
                is_plain = isinstance(array, SparseSteps) and kept.dtype != np.uint8
                meaning = network.signature.meanings.get(node.name)
                array = (
                    array
                    if is_plain
                    else as_values(node, meaning, np.asarray(array, kept.dtype), False)
                )
            batch.append(array)
        if network.signature.tokens:
            batch = [np.array(array) for array in batch]
            for row, length in enumerate(columns[0].lengths[rows]):
                for array in batch:  # a zero may be no token
                    array[length:, row] = array[0, row]
            require_known_tokens(network, batch)
        return batch

    def read(size: int) -> Iterator[Batch]:
        for first in range(0, samples, size):
            yield pick(np.arange(first, min(first + size, samples)), steps)

    about = {"origin": dataset.name, "synthetic": dataset.synthetic}
    return Feed(samples, steps, read, lengths=lengths, pick=pick, **about)  # type: ignore[arg-type]


def _from_arrays(
    network: Network, given: object, steps: int | None, batch_first: bool | None
) -> Feed:
    if isinstance(given, Mapping):
        given = picked(given, [node.name for node in network.model_inputs])
    if isinstance(given, list) and len(network.model_inputs) > 1:
        given = tuple(given)
    arrays, lengths, is_one_of_several = [], [], len(network.model_inputs) > 1
    for node, each in _paired(network, given if isinstance(given, tuple) else [given]):
        array: Any = each if is_on_device(each) else as_array(each)
        shape = array.shape
        if array.ndim == 1 and node.shape == (1,) and is_one_of_several:
            array = array[:, None]  # a number for each sample
        meaning = network.signature.meanings.get(node.name)
        if is_image := not node.spiking and array.shape[1:] == node.shape:
            array = array[None]
        else:
            array = time_first(network, node, array, steps, batch_first)
            leading = ["batch", "steps"] if batch_first else ["steps", "batch"]
            _check_shape(node, shape, leading, "the input")
            lengths.append(len(array))
        if array.size and not node.spiking:
            if is_image and meaning != "whole":
                [array] = checked_pixels([array])
            array = as_values(node, meaning, array, is_image)
        arrays.append(array)
    _samples([array.shape[1] for array in arrays])
    return Feed.of(arrays, _steps(network, lengths, steps))


def _from_dataset(network: Network, dataset: Dataset, steps: int | None, seed: int) -> Feed:
    paired, are_images = _paired(network, dataset.arrays), dataset.images is not None
    for node, array in paired:
        leading = ["samples"] if are_images else ["samples", "steps"]
        _check_shape(node, tuple(array.shape), leading, dataset.name, reshaped=True)
    samples = _samples([array.shape[0] for _, array in paired])
    is_kept = isinstance(paired[0][1], Kept) and not are_images
    if is_kept and dataset.lengths is not None:
        return _from_kept(network, dataset, paired[0][1].shape[1])
    count = _steps(network, [] if are_images else [array.shape[1] for _, array in paired], steps)
    if is_kept:
        return _from_kept(network, dataset, count)
    seems_swapped = count != network.steps == samples and not network.signature.is_per_frame
    if not are_images and steps is None and seems_swapped:
        raise NeurosarError(
            f"{dataset.name} must be [samples, steps, ...], but seems to have the network's "
            f"{samples} steps first. Swap its axes, or confirm its {count} steps with steps "
            "(--steps)."
        )

    if are_images:
        require_known_coding(network)
    meanings = [network.signature.meanings.get(node.name) for node in network.model_inputs]

    def read(size: int) -> Iterator[Batch]:
        readers = [
            checked_pixels(slices(array, size))
            if are_images and meaning != "whole"
            else slices(array, size)
            for (_, array), meaning in zip(paired, meanings, strict=True)
        ]
        for parts in zip(*readers, strict=True):
            yield [part[None] if are_images else part.swapaxes(0, 1) for part in parts]

    encode = partial(_encoded, network.model_inputs, meanings, are_images, count, seed)
    origin = dataset.name
    if are_images and any(node.spiking for node in network.model_inputs):
        origin += f", Poisson spikes with seed {seed}"
    return Feed(samples, count, read, encode, origin=origin, synthetic=dataset.synthetic)


def _encoded(
    nodes: Sequence[Input],
    meanings: Sequence[Meaning | None],
    are_images: bool,
    steps: int,
    seed: int,
    batch: Batch,
    first: int,
    draw: Callable[..., Any] = draw_spikes,
) -> Batch:
    found = []
    for stream, (node, meaning, array) in enumerate(zip(nodes, meanings, batch, strict=True)):
        array = array.reshape(*array.shape[:2], *node.shape)
        if not node.spiking:
            array = as_values(node, meaning, array, are_images)
        if are_images and meaning != "whole":
            array = unit_range(array)
        is_drawn = are_images and node.spiking
        found.append(draw(array[0], steps, seed, first, stream) if is_drawn else array)
    return found


def _paired(network: Network, arrays: Sequence[InMemory]) -> list[tuple[Input, InMemory]]:
    nodes = network.model_inputs
    if len(arrays) != len(nodes):
        names = ", ".join(node.name for node in nodes)
        raise NeurosarError(
            f"The network takes {len(nodes)} input(s) ({names}), but got {len(arrays)}. A tuple "
            "holds one array for each input. Give samples as a list, and their labels as labels."
        )
    return list(zip(nodes, arrays, strict=True))


def _check_shape(
    node: Input, shape: Shape, leading: list[str], what: str, reshaped: bool = False
) -> None:
    """With `reshaped`, a lone channel may be left out, and images may feed a flat input."""
    sample = shape[len(leading) :]
    if sample != node.shape and not (reshaped and sample and fits(sample, node.shape)):
        wanted = ", ".join([*leading, *map(str, node.shape)])
        text = f"'{node.name}' takes [{wanted}], but {what} has shape {list(shape)}."
        if sample[1:] == node.shape and leading == ["samples", "steps"]:
            text += " If its entries are batches, give the DataLoader itself, or single samples."
        elif shape[-1:] == (4,) and len(shape) - (leading[0] == "samples") == 2:
            text += " If these are events, name their columns: dict(zip('xytp', events.T))."
        raise NeurosarError(text)


def _samples(counts: list[int]) -> int:
    if len(set(counts)) > 1:
        raise NeurosarError(f"The inputs have different numbers of samples: {counts}.")
    if counts[0] == 0:
        raise NeurosarError("The input holds no samples.")
    return counts[0]


def _steps(network: Network, lengths: list[int], asked: int | None) -> int:
    found = {*lengths, asked} - {None}
    if len(found) > 1:
        raise NeurosarError(
            f"The input has {lengths} steps, and steps is {asked}. They must agree."
        )
    if asked is None and network.signature.has_own_steps and found - {network.steps}:
        raise NeurosarError(
            f"The input has {lengths[0]} steps, but the model always runs {network.steps}. Give "
            f"that many, or confirm with steps={lengths[0]} (--steps) that all of them are to run."
        )
    return network.steps_to_run(found.pop() if found else None)
