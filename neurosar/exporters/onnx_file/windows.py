"""Pools, moves and resizing as ONNX, in the plainest operators that express their indices."""

from typing import Any, NamedTuple

import numpy as np

from neurosar.exporters.onnx_file.nodes import Nodes
from neurosar.fpga.graph import Gather, Pool, Resize, Shape

_LOWEST = float(np.finfo(np.float32).min)


class _Sliding(NamedTuple):
    kernel: int
    stride: int
    before: int
    after: int


def _sliding(windows: np.ndarray, length: int) -> _Sliding | None:
    """Finds the settings of a pool with these windows along one axis, if there is one."""
    outputs, kernel = windows.shape
    taps = (windows >= 0).argmax(1)
    starts = windows[np.arange(outputs), taps] - taps
    stride, before = int(starts[1] - starts[0]) if outputs > 1 else 1, -int(starts[0])
    places = np.arange(outputs)[:, None] * stride + np.arange(kernel) - before
    after = max(int(places.max()) + 1 - length, 0)
    is_same = np.array_equal(np.where((places >= 0) & (places < length), places, -1), windows)
    is_whole = stride > 0 and (length + before + after - kernel) // stride + 1 == outputs
    return _Sliding(kernel, stride, before, after) if is_same and is_whole and before >= 0 else None


def pool(nodes: Nodes, x: str, windows: Pool, shape: Shape) -> str:
    axes, divisors = (windows.rows, windows.columns), windows.divisors
    rows, columns = map(_sliding, axes, shape[1:])
    counts = np.outer(*((each >= 0).sum(1) for each in axes))
    if not (rows and columns):  # The windows are laid side by side first.
        spread = Gather(np.arange(shape[0]), *(each.ravel() for each in axes))
        x = gather(nodes, x, spread, shape, _LOWEST if divisors is None else 0.0)
        rows, columns = (_Sliding(each.shape[1], each.shape[1], 0, 0) for each in axes)
    settings = {
        "kernel_shape": [rows.kernel, columns.kernel],
        "strides": [rows.stride, columns.stride],
        "pads": [rows.before, columns.before, rows.after, columns.after],
    }
    if divisors is None:
        return nodes.add("MaxPool", x, is_main=True, **settings)
    area = rows.kernel * columns.kernel
    if divisors.size == 1 and counts.item() == area == divisors.item() == shape[1] * shape[2]:
        return nodes.add("GlobalAveragePool", x, is_main=True)
    if any(settings["pads"]) and np.array_equal(divisors, counts):
        return nodes.add("AveragePool", x, is_main=True, **settings)
    x = nodes.add("AveragePool", x, is_main=True, count_include_pad=1, **settings)
    return x if (divisors == area).all() else nodes.add("Mul", x, area / divisors)


def gather(nodes: Nodes, x: str, move: Gather, shape: Shape, missing: float = 0.0) -> str:
    pads, scales = np.zeros((2, 4), np.int64), np.ones(4)
    for axis, sources in enumerate((move.channels, move.rows, move.columns), 1):
        length, kept = shape[axis - 1], np.flatnonzero(sources >= 0)
        inner = sources[kept[0] : kept[-1] + 1]
        pads[:, axis] = kept[0], len(sources) - 1 - kept[-1]
        step = int(inner[1] - inner[0]) if len(inner) > 1 else 1
        if axis > 1 and np.array_equal(inner, np.arange(length).repeat(len(inner) // length)):
            scales[axis] = len(inner) // length
        elif step > 0 and (np.diff(inner) == step).all():
            if len(inner) < length:
                x = nodes.add("Slice", x, inner[:1], inner[-1:] + 1, [axis], [step])
        else:
            if (inner < 0).any():
                x = nodes.add("Pad", x, np.eye(8, dtype=np.int64)[4 + axis], missing)
            x = nodes.add("Gather", x, np.where(inner < 0, length, inner), axis=axis)
    if (scales > 1).any():
        how: dict[str, Any] = {"mode": "nearest", "nearest_mode": "floor"}
        x = nodes.add("Resize", x, "", scales, coordinate_transformation_mode="asymmetric", **how)
    return nodes.add("Pad", x, pads.ravel(), missing) if pads.any() else x


def resize(nodes: Nodes, x: str, how: Resize, shape: Shape, made: Shape) -> str:
    """The importer makes two kinds: with the corners aligned, and with the pixels' centres."""
    steps, sizes = np.array(how.steps), np.array(made[1:])
    is_centred = np.allclose(how.starts, (steps - 1) / 2)
    rule = "half_pixel" if is_centred else "align_corners"
    scales = (1 / steps if is_centred else sizes / shape[1:]).astype(np.float32)
    # A scale that float32 has rounded down would lose the last output.
    scales = np.where(scales * np.array(shape[1:], float) < sizes, scales * (1 + 2e-7), scales)
    settings = {"mode": "linear", "coordinate_transformation_mode": rule}
    return nodes.add("Resize", x, "", [1, 1, *scales], is_main=True, **settings)
