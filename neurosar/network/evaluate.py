"""What the nodes without state compute, in NumPy, on arrays [n, *shape]."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.host_nodes import Function, OverTime, Product, Reduce, StepRoute
from neurosar.network.nodes import (
    Combine,
    Conv,
    Delay,
    Dense,
    Node,
    Pool,
    Route,
    Scale,
    Synapses,
    chw,
)
from neurosar.network.windows import on_map, take, windows
from neurosar.support.tensors import spread

_OPERATIONS = {
    "add": np.add,
    "sum": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
}


def evaluate(node: Node, sources: Sequence[np.ndarray], step: int | np.ndarray = 0) -> np.ndarray:
    """The node's output. Sources may have a first axis of 1, which broadcasts.

    `step` is that of all rows or of each. It matters only to a node that `follows_steps`.
    """
    match node:
        case Function(program=program):
            found = program.run(dict(zip(program.inputs, sources, strict=True)), step)
            rows = max(np.size(step) if program.schedules else 1, *map(len, sources))
            return spread(found[program.output], (rows, *node.shape))
        case StepRoute():
            index = node.index[np.ravel(step)].reshape(np.size(step), -1)
            whole = sources[0].reshape(len(sources[0]), -1)
            return np.take_along_axis(whole, index, 1).reshape(-1, *node.shape)
        case Reduce():
            return _reduced(node.operation, sources[0], -1).reshape(-1, *node.shape)
        case Product():
            return np.matmul(*sources, dtype=np.float64).astype(np.float32)
        case Route():
            rows = max(len(source) for source in sources)
            flat = [spread(s.reshape(len(s), -1), (rows, s[0].size)) for s in sources]
            return np.concatenate(flat, axis=1)[:, node.index]
        case Scale():
            return sources[0] * node.gain.astype(np.float32) + node.offset.astype(np.float32)
        case Combine():
            return reduce(_OPERATIONS[node.operation], sources)
        case Pool():
            return _pool(node, sources[0])
        case Synapses():
            total = weighted_sum(node, sources[0])
            if node.weight.dtype.kind == "f":
                return total.astype(np.float32)
            return (total.astype(np.int64) >> node.shift).astype(np.int32)
    raise TypeError(f"{type(node).__name__} has state")


def follows_steps(node: Node) -> bool:
    """Whether the node computes something else in each step, even from the same input."""
    return isinstance(node, StepRoute) or (
        isinstance(node, Function) and bool(node.program.schedules)
    )


def over_time(node: OverTime, source: np.ndarray) -> np.ndarray:
    """The output [samples, *shape] for a whole sequence [steps, samples, ...]."""
    window = source[node.start : node.stop]
    if not len(window) or (node.operation == "stack" and len(window) != node.shape[0]):
        raise NeurosarError(f"{len(source)} steps are too few or too many for '{node.name}'.")
    if node.operation == "stack":
        return window.swapaxes(0, 1).astype(np.float32)
    if node.operation == "last":
        return window[-1].astype(np.float32)
    return _reduced(node.operation, window, 0)


def _reduced(operation: str, values: np.ndarray, axis: int) -> np.ndarray:
    # In float64, so that the order of a sum, which follows the size of the batch, is not seen.
    options = {"dtype": np.float64} if operation in ("sum", "mean") else {}
    return getattr(np, operation)(values, axis, **options).astype(np.float32)


def delayed(node: Delay, source: np.ndarray) -> np.ndarray:
    """The output of a Delay for a whole sequence [steps, samples, *shape]."""
    steps = spread(node.steps, node.shape)
    result = np.zeros(source.shape, source.dtype)
    if node.steps.size == 1:
        result[node.steps.item() :] = source[: max(0, len(source) - node.steps.item())]
        return result
    for delay in np.unique(steps[steps < len(source)]):
        result[delay:, :, steps == delay] = source[: len(source) - delay, :, steps == delay]
    return result


def weighted_sum(node: Synapses, source: np.ndarray) -> np.ndarray:
    """Apply weights in float64, so that integers are exact and the batch size changes nothing."""
    weight = node.weight.astype(np.float64)
    groups = node.groups if isinstance(node, Conv) else 1
    if isinstance(node, Dense):
        total = source.reshape(len(source), -1) @ weight.T
    else:
        seen = synapse_inputs(node, source.astype(np.float64))
        total = weight.reshape(groups, len(weight) // groups, -1) @ seen
    return total.reshape(len(source), *node.shape)


def synapse_inputs(node: Synapses, source: np.ndarray) -> np.ndarray:
    """What each row of weights is multiplied with: [n, groups, fan-in, positions]."""
    if not isinstance(node, Conv):
        return source.reshape(len(source), 1, -1, 1)
    _, height, width = chw(source.shape[1:])
    rows, columns = map(on_map, windows(node), (height, width))
    # What lies off the map reads a margin of zeros, so one pass picks all in the order needed.
    maps = np.pad(_maps(source), [(0, 0), (0, 0), (0, 1), (0, 1)])
    places = rows.T[:, None, :, None] * (width + 1) + columns.T[:, None, :]
    seen = maps.reshape(*maps.shape[:2], -1).take(places, 2)
    return seen.reshape(len(source), node.groups, node.weight[0].size, -1)


def _maps(source: np.ndarray) -> np.ndarray:
    return source.reshape(len(source), *chw(source.shape[1:]))


def _pool(node: Pool, source: np.ndarray) -> np.ndarray:
    maps = _maps(source)
    fill = maps.min() if node.operation == "max" else 0
    for axis, found in ((2, node.rows), (3, node.columns)):
        taps = (_tap(maps, indices, axis, fill) for indices in found.T)
        maps = reduce(_OPERATIONS[node.operation], taps)
    return maps.reshape(len(source), *node.shape)


def _tap(maps: np.ndarray, indices: np.ndarray, axis: int, fill: float) -> np.ndarray:
    """Pick along an axis as `take` does, but as a view where the indices are evenly spaced."""
    side, step = maps.shape[axis], max(1, indices[-1] - indices[0]) // max(1, len(indices) - 1)
    even = slice(indices[0], indices[-1] + 1, max(1, step))
    if np.array_equal(np.arange(side)[even], on_map(indices, side)):
        return maps[(slice(None),) * axis + (even,)]
    return take(maps, indices, axis, fill)
