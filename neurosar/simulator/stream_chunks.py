"""Checking what a stream is given, and whether its network can be streamed at all."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from neurosar.data.dataset import as_array, pixels_of
from neurosar.data.events import Events, is_events
from neurosar.data.meaning import as_values, require_known_coding, require_known_tokens
from neurosar.data.poisson import draw_spikes
from neurosar.data.sparse import Entries, SparseSteps, is_sparse
from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.network.graph import Network
from neurosar.network.host_nodes import OverTime, StepRoute
from neurosar.network.host_work import computed_once
from neurosar.network.inputs import input_values
from neurosar.network.nodes import Input, Route, Scale
from neurosar.network.past import can_run_on
from neurosar.network.walks import downstream, upstream
from neurosar.support.named import picked

_CHECKED_AT_ONCE = 1 << 20


def require_streamable(network: Network) -> None:
    """Refuse a network in which a step needs later steps for anything but a final result."""
    nodes, once = network.by_name | {x.name: x for x in network.front}, computed_once(network)
    feeding = upstream(nodes, [node.name for node in network.populations])
    for node in (each for each in nodes.values() if isinstance(each, OverTime)):
        behind = [nodes[name] for name in downstream(nodes, [node.name]) - {node.name}]
        joining = (Route, Scale) if network.signature.outputs else ()
        if not (can_run_on(node) or node.stop is None):
            why = "takes a window of steps that is known only when they have ended"
        elif node.name in feeding or any(
            isinstance(each, OverTime) or not (each.name in once or isinstance(each, joining))
            for each in behind
        ):
            why = "reduces all steps, and earlier steps depend on the result"
        else:
            continue
        raise UnsupportedError(
            f"This network cannot be streamed: '{node.name}' {why}. Give whole samples to "
            "neurosar.simulate, or write the model with a running sum or maximum in its place."
        )


def most_steps(network: Network) -> float:
    """How many steps the network holds for. For most there is no end."""
    limits = [network.steps] * network.fixed_steps
    for node in (*network.front, *network.nodes):
        if isinstance(node, StepRoute):
            limits.append(len(node.index))
        elif isinstance(node, OverTime) and node.operation == "stack" and node.start >= 0:
            limits.append(node.start + node.shape[0])
    return min(filter(None, limits), default=np.inf)


def final_outputs(network: Network) -> list[bool]:
    """For each output, whether it is one result for all steps, such as a head on their sum."""
    model = network.original or network
    names = model[model.output].sources if network.signature.outputs else [model.output]
    once = computed_once(model)
    return [name in once for name in names]


def holds_events(given: Any) -> bool:
    """Whether this is an event array, a list with one for each sample, or `Events` of either."""
    is_list = isinstance(given, list | tuple) and len(given) > 0
    return isinstance(given, Events) or is_events(given[0] if is_list else given)


def _paired(network: Network, given: object) -> list[tuple[Input, Any]]:
    nodes = network.model_inputs
    if isinstance(given, Mapping):
        given = picked(given, [node.name for node in nodes])
    is_several = isinstance(given, tuple) or (isinstance(given, list) and len(nodes) > 1)
    parts: Any = given if is_several else [given]
    if len(parts) != len(nodes):
        names = ", ".join(node.name for node in nodes)
        raise NeurosarError(
            f"The network takes {len(nodes)} input(s) ({names}), but got {len(parts)}."
        )
    return [
        (node, np.asarray(Entries.of(x)) if is_sparse(x) else as_array(x))
        for node, x in zip(nodes, parts, strict=True)
    ]


def _wrong_shape(
    node: Input, array: np.ndarray, leading: list[str], hint: str = ""
) -> NeurosarError:
    wanted = ", ".join([*leading, *map(str, node.shape)])
    return NeurosarError(f"'{node.name}' takes [{wanted}], but got {list(array.shape)}.{hint}")


def _agreeing(network: Network, arrays: list[np.ndarray]) -> list[np.ndarray]:
    for axis, what in enumerate(("steps", "samples")):
        if len({each.shape[axis] for each in arrays}) > 1:
            found = [each.shape[axis] for each in arrays]
            raise NeurosarError(f"The inputs have different numbers of {what}: {found}.")
    if not arrays[0].shape[1]:
        raise NeurosarError("The input holds no samples.")
    if len(arrays[0]):
        require_known_tokens(network, arrays)
    return arrays


def _values(network: Network, node: Input, array: np.ndarray, is_image: bool = False) -> np.ndarray:
    meaning = network.signature.meanings.get(node.name)
    return array if node.spiking or not array.size else as_values(node, meaning, array, is_image)


def as_steps(network: Network, given: Any) -> list[Any]:
    """A chunk as an array [steps, batch, ...] for each input. Values among them may be still."""
    [first, *others] = network.model_inputs
    if is_sparse(given) and not (others or network.signature.tokens):
        entries = Entries.of(given)
        if entries.shape[2:] == first.shape and entries.ndim > 2 and entries.shape[1]:
            _values(network, first, entries.values)
            return [SparseSteps.of(entries)]
    paired = _paired(network, given)
    lengths = [len(x) for node, x in paired if x.ndim > 1 and x.shape[2:] == node.shape]
    arrays = []
    for node, array in paired:
        if array.ndim == 1 and node.shape == (1,) and lengths:
            array = array[:, None]  # a number for each sample
        is_still = array.ndim > 0 and array.shape[1:] == node.shape
        if is_still and lengths and not node.spiking:
            array = np.broadcast_to(_values(network, node, array, True), (lengths[0], *array.shape))
        elif array.ndim < 2 or array.shape[2:] != node.shape:
            hint = " For one step call stream.step, and for images stream.show." * is_still
            raise _wrong_shape(node, array, ["steps", "batch"], hint)
        arrays.append(_values(network, node, array))
    return _agreeing(network, arrays)


def as_one_step(network: Network, given: object) -> list[np.ndarray]:
    arrays = []
    for node, array in _paired(network, given):
        if not array.ndim or array.shape[1:] != node.shape:
            raise _wrong_shape(node, array, ["batch"])
        arrays.append(_values(network, node, array[None]))
    return _agreeing(network, arrays)


def as_shown(
    network: Network, given: object, steps: int, seed: int, first: int
) -> list[np.ndarray]:
    """Images as `simulate` encodes those of a `Dataset`, for the steps from number `first` on."""
    require_known_coding(network)
    arrays = []
    for stream, (node, array) in enumerate(_paired(network, given)):
        if not array.ndim or array.shape[1:] != node.shape or not array.size:
            raise _wrong_shape(node, array, ["batch"])
        if network.signature.meanings.get(node.name) != "whole":
            _values(network, node, array, True)  # it refuses uint8 of another scale
            [array] = pixels_of([array])
        arrays.append(
            draw_spikes(array, steps, seed, 0, stream, first)
            if node.spiking
            else np.broadcast_to(array, (steps, *array.shape))
        )
    return _agreeing(network, arrays)


def check_values(network: Network, inputs: list[Any]) -> None:
    """Refuse what the engine would refuse in any step, before it runs the first."""
    for node, given in zip(network.inputs, inputs, strict=True):
        integer = network.is_integer and not node.spiking
        if isinstance(given, SparseSteps):
            entries = () if given.values is None else given.bounds[:, [0, -1]]
            parts = (given.values[first:stop] for first, stop in entries if stop > first)  # type: ignore[index]
        else:
            size = max(1, _CHECKED_AT_ONCE // given[0].size)
            parts = (given[first : first + size] for first in range(0, len(given), size))
        for part in parts:
            input_values(node, part, integer)
