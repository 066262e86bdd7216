"""The ways in which a model's forward can take its input, and the input to try them with."""

import inspect
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from neurosar.errors import NeurosarError
from neurosar.importers.pytorch.entries import Entries, entries_of
from neurosar.importers.pytorch.handing import Places, handed
from neurosar.importers.pytorch.outputs import Choice, chosen, selected
from neurosar.importers.pytorch.tape import MAX_SAMPLES
from neurosar.importers.pytorch.watcher import as_numpy
from neurosar.network.inputs import is_binary, probe
from neurosar.network.signature import Meaning, meaning_of

PROBE_SAMPLES = 3
MAX_PROBE_SIZE = 1 << 28
_SEQUENCE_AXES = [(0, 1), (1, 0), (-1, 0), (2, 0)]
_EMPTY = torch.zeros(0)
_STEP_COUNTS = ("num_steps", "n_steps", "steps", "timesteps", "time_steps", "T")


@dataclass(frozen=True)
class Style:
    """One way to read the example: which axes are time and batch, and what else forward takes."""

    inputs: list[np.ndarray]
    """Each is [steps, samples, ...], with one step if forward has no time axis."""
    axes: tuple[int, int] | None
    """Where forward has time and batch, if it takes a whole sequence."""
    rest: tuple[Any, ...] = ()
    """The arguments after the inputs: options, or the state before the first step."""
    is_example: bool = True
    """Whether the user gave these inputs, or else only their shapes."""
    kind: str | None = None
    """It is spikes or values, if the user said which."""
    states: int = 0
    """How many of `rest` must be state that forward hands back, for this reading to hold."""
    entries: Entries | None = None
    """The dict that holds the inputs, if forward takes one or its keyword arguments."""

    no_state: object = _EMPTY
    """What stands for the state before the first step, if forward needs one and none is given."""
    tokens: frozenset[int] = frozenset()
    """The inputs that forward takes as whole numbers, to look them up."""
    scalars: frozenset[int] = frozenset()
    """The inputs with one number for each sample. Here they have an axis of length one."""
    places: Places = ()
    """Where forward returns its state, if that is not last and in the order of its arguments."""

    def rest_for(self, samples: int) -> tuple[Any, ...]:
        """Return a copy of `rest`, in which state that is zero has so many samples."""

        def fitted(tensor: torch.Tensor) -> torch.Tensor:
            is_state = not self.axes and tensor.ndim > 1 and len(tensor) == self.inputs[0].shape[1]
            if is_state and not tensor.any():
                return tensor.new_zeros(samples, *tensor.shape[1:])
            return tensor.detach().clone()

        return tree_map_only(torch.Tensor, fitted, self.rest)

    @property
    def arguments(self) -> int:
        """How many of forward's positional parameters the inputs take up."""
        return self.entries.arguments if self.entries else len(self.inputs)

    def probed(self, samples: int, steps: int | None) -> list[np.ndarray]:
        """Make random input in the example's range. Without steps, it is a still image."""
        found = []
        for seed, example in enumerate(self.inputs):
            low, high = (0.0, 1.0) if np.ptp(example) == 0 else (example.min(), example.max())
            spread = None if self.is_spiking(example, steps) else (float(low), float(high))
            values = probe(example.shape[2:], steps or 1, samples, spread, seed)
            found.append(values.round() if seed in self.tokens else values)
        return found

    def is_spiking(self, example: np.ndarray, steps: int | None) -> bool:
        return bool(steps) and self.kind != "values" and is_binary(example)

    def meaning(self, example: np.ndarray, is_one_step: bool) -> Meaning | None:
        if not is_binary(example):
            return meaning_of(example)
        # Written for one step, a model is as often fed the same image again as it is fed spikes.
        shows_nothing = not self.is_example or np.ptp(example) == 0
        is_open = is_one_step and self.kind is None
        return "unknown" if is_open and shows_nothing else None

    def batch_sizes(self) -> list[int]:
        """A few samples are quick to follow, but a model may insist on the example's number."""
        return list(dict.fromkeys([PROBE_SAMPLES, min(self.inputs[0].shape[1], MAX_SAMPLES)]))


def _positional(model: nn.Module) -> list[inspect.Parameter]:
    parameters = inspect.signature(model.forward).parameters.values()
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def parameter_names(model: nn.Module) -> list[str]:
    return [parameter.name for parameter in _positional(model)]


def styles_of_example(
    model: nn.Module, example: object, steps: int | None, kind: str | None, output: Choice
) -> Iterator[Style]:
    looks_up = any(isinstance(module, nn.Embedding) for module in model.modules())
    first, *rest = example if isinstance(example, tuple | list) and example else (example,)
    if not isinstance(first, Mapping):
        yield from _styles_of_arguments((first, *rest), steps, kind, looks_up)
        return
    entries = entries_of(
        model,
        first,
        lambda count: first_state(model, count, tuple(rest), steps),
        lambda result: [
            selected(result, x, steps or len(result), 1)
            for x in chosen(result, output, steps or len(result), 1)
        ],
    )
    inputs = tuple(entries.tensors[name] for name in entries.inputs)
    for style in _styles_of_arguments(inputs, steps, kind, looks_up):
        if not style.rest:
            yield replace(style, rest=tuple(rest), entries=entries)


def _styles_of_arguments(
    arguments: tuple[Any, ...], steps: int | None, kind: str | None, looks_up: bool
) -> Iterator[Style]:
    tensors, tokens = list[np.ndarray](), set[int]()
    for argument in arguments:
        if not isinstance(argument, torch.Tensor | np.ndarray) or 0 in argument.shape:
            break
        array = as_numpy(torch.as_tensor(argument))
        if array.dtype == np.uint8 and not is_binary(array):
            raise NeurosarError(
                "The example is uint8, which does not show what forward takes. Give example / 255 "
                "if that is pixels from 0 to 1, or the same numbers as floats if it is those."
            )
        if looks_up and array.dtype in (np.int32, np.int64):
            tokens.add(len(tensors))
        tensors.append(array.astype(np.float32))
    if not tensors or tensors[0].ndim < 2:
        raise NeurosarError(
            "example must be what the model's forward takes: a tensor with a batch axis, or a "
            "tuple or a dict of them."
        )
    if not all(np.isfinite(tensor).all() for tensor in tensors):
        raise NeurosarError("The example holds NaN or infinity.")
    if kind == "spikes" and not is_binary(tensors[0]):
        raise NeurosarError("input_kind is 'spikes', but the example holds more than 0 and 1.")
    scalars = frozenset(at for at, tensor in enumerate(tensors) if tensor.ndim == 1)
    tensors = [tensor[:, None] if tensor.ndim == 1 else tensor for tensor in tensors]
    style = partial(Style, kind=kind, tokens=frozenset(tokens), scalars=scalars)
    for axes in _SEQUENCE_AXES:
        if min(tensor.ndim for tensor in tensors) > 2:
            moved = [np.moveaxis(tensor, axes, (0, 1)) for tensor in tensors]
            if len({each.shape[:2] for each in moved}) == 1 and steps in (None, len(moved[0])):
                yield style(moved, axes, arguments[len(tensors) :])
    # Later tensors may be state, which starts at zero.
    nonzero = max((index + 1 for index, tensor in enumerate(tensors) if tensor.any()), default=1)
    for count in range(nonzero, len(tensors)):
        if len({tensor.shape[:1] for tensor in tensors}) == 1:
            inputs = [tensor[None] for tensor in tensors[:count]]
            yield style(inputs, None, arguments[count:], states=len(tensors) - count)
    for count in range(len(tensors), 0, -1):
        if len({tensor.shape[:1] for tensor in tensors[:count]}) == 1:
            yield style([tensor[None] for tensor in tensors[:count]], None, arguments[count:])
    if all(len(tensor) == steps and tensor.ndim > 2 for tensor in tensors):
        yield style(tensors, None, arguments[len(tensors) :])


def styles_of_shapes(
    given: Any, steps: int | None, samples: int, kind: str | None
) -> Iterator[Style]:
    """Yield the ways to call a model, given only the shape of each input in one step."""
    shapes = [tuple(each) for each in given] if np.ndim(given[0]) else [tuple(given)]
    for shape in shapes:
        if (
            min(shape) < 1
            or math.prod(shape) * (steps or 1) * max(samples, PROBE_SAMPLES) > MAX_PROBE_SIZE
        ):
            raise NeurosarError(
                f"An input of shape {list(shape)} is empty or too large: with its steps and a few "
                f"samples it must hold from 1 to {MAX_PROBE_SIZE:,} values."
            )
    if not 1 <= samples <= MAX_SAMPLES:
        raise NeurosarError(f"The example's batch must be from 1 to {MAX_SAMPLES}, not {samples}.")
    spread = (0.0, 1.0) if kind == "values" else None
    style = partial(Style, is_example=False, kind=kind)
    if steps:
        sequences = [probe(shape, steps, samples, spread) for shape in shapes]
        yield from (style(sequences, axes) for axes in _SEQUENCE_AXES)
    yield style([probe(shape, 1, samples, spread) for shape in shapes], None)


def state_arguments(model: nn.Module, inputs: int, given: tuple[Any, ...]) -> dict[str, Any]:
    """Return the arguments behind the inputs that may be state, by their names."""
    values = [*given, *(p.default for p in _positional(model)[inputs + len(given) :])]
    names = [*parameter_names(model)[inputs:], *map(str, range(len(values)))]
    state = takewhile(lambda value: not isinstance(value, bool | int | float | str), values)
    return dict(zip(names, state, strict=False))


def next_state(
    model: nn.Module, inputs: int, result: object, before: tuple[Any, ...], places: Places = ()
) -> tuple[Any, ...]:
    """Return the arguments that hand a one-step model the state that it has returned."""
    state = state_arguments(model, inputs, before)
    if isinstance(result, Mapping):  # Its keys say which parameter takes what.
        return (*(result.get(*each) for each in state.items()), *before[len(state) :])
    if not state or not isinstance(result, tuple | list):
        return before
    return (*handed(result, [*state.values()], places), *before[len(state) :])


def first_state(
    model: nn.Module,
    inputs: int,
    given: tuple[Any, ...],
    steps: int | None,
    no_state: object = _EMPTY,
) -> tuple[Any, ...]:
    """Fill in missing arguments with the steps, or with an empty state, which means rest."""
    missing = [p.name for p in _positional(model)[inputs + len(given) :] if p.default is p.empty]
    return (*given, *(steps if name in _STEP_COUNTS else no_state for name in missing))


def with_each_start(model: nn.Module, styles: Iterable[Style]) -> Iterator[Style]:
    """Where forward needs a state that is not given, None may stand for rest as well."""
    for style in styles:
        yield style
        if any(each is _EMPTY for each in first_state(model, style.arguments, style.rest, 1)):
            yield replace(style, no_state=None)
