"""What the host does, in NumPy: encoding the input, and reading the output."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def encode(graph: dict[str, Any], given: np.ndarray | Mapping[str, np.ndarray]) -> np.ndarray:
    """Turn an array for each input into the port's integers, [steps, samples, elements]."""
    names = [each["name"] for each in graph["inputs"]]
    arrays = given if isinstance(given, Mapping) else {names[0]: given}
    if not set(names) <= arrays.keys():
        raise ValueError(f"The input must be an .npz file with the arrays {names}.")
    random = np.random.default_rng(0)
    parts = [
        _encoded(each, arrays[each["name"]], graph["steps"], random) for each in graph["inputs"]
    ]
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], 2).astype(np.int32)


def _encoded(port: dict[str, Any], x: np.ndarray, steps: int, random: Any) -> np.ndarray:
    """`x` is [steps, samples, ...], or images [samples, ...], of which uint8 is pixel / 255."""
    name, shape = port["name"], tuple(port["shape"])
    if x.shape[1:] == shape and x.size:
        x = np.broadcast_to(x / 255 if x.dtype == np.uint8 else x, (steps, *x.shape))
        if port["spiking"]:
            if not 0 <= x.min() <= x.max() <= 1:
                raise ValueError(f"Images for {name!r} must lie from 0 to 1, as spike rates.")
            x = random.random(x.shape) < x
    if x.shape[:1] + x.shape[2:] != (steps, *shape) or not x.size:
        still = f"samples, {', '.join(map(str, shape))}"
        raise ValueError(f"{name!r} takes [{steps}, {still}] or [{still}], not {list(x.shape)}.")
    if port["spiking"]:
        if not np.isin(x, (0, 1)).all():
            raise ValueError(f"{name!r} takes spikes, which are 0 or 1.")
        return x
    x = x.astype(np.float32).astype(np.float64)
    x = np.rint(x / port["step"]) * port["step"] if port["step"] else x
    whole = np.rint(port["gain"] * x + port["offset"])
    if not np.abs(whole).max() <= port["limit"]:
        raise ValueError(f"{name!r} has values beyond its integers. Scale them as in training.")
    return whole


def output_of(head: dict[str, Any], recorded: Arrays) -> np.ndarray:
    """The model's output [steps, samples, ...], as a weighted sum of spikes and voltages."""
    read = np.concatenate([recorded[key] for key in head["reads"]], 2)
    rows = read.reshape(-1, read.shape[2]).astype(np.float64)
    return (rows @ head["weights"] + head["offset"]).reshape(*read.shape[:2], *head["shape"])


def answers(readout: dict[str, Any] | None, output: np.ndarray) -> Arrays:
    """Each sample's values, which are class scores if it also gets a class."""
    if not readout:
        return {}
    fired = output != 0
    values = {
        "sum": output.sum(0),
        "mean": output.mean(0),
        "last": output[-1],
        "max": output.max(0),
        "first-spike": np.where(fired.any(0), fired.argmax(0), len(output)),
        "each-step": output.swapaxes(0, 1),
    }[readout["over"]]
    rows = values.shape[: 2 if readout["over"] == "each-step" else 1]
    if readout["population"] > 1:
        groups = values.reshape(*rows, -1, readout["population"])
        values = groups.min(-1) if readout["over"] == "first-spike" else groups.sum(-1)
    values = values * float(readout["gain"])
    if readout["task"] == "regression":
        return {"values": values}
    scores = values if readout["task"] == "map" else values.reshape(*rows, -1)
    return {
        "values": values,
        "classes": (-scores if readout["least_wins"] else scores).argmax(len(rows)),
    }
