"""Estimates from a few images what share of all answers a fixed point changes."""

import numpy as np

from neurosar.fpga.task import Task

_CLOSEST = 0.25
"""This share of the answers, those that win most narrowly, shows how common close calls are."""
_CAUTION = 1.5
"""With 64 images that is uncertain by about a quarter, so the estimate is raised by this factor."""
_FEWEST_PLACES = 200
"""A class of a map counts as having at least so many places, so that chance does not decide."""
_TINY = float(np.finfo(np.float32).tiny)


def as_results(outputs: np.ndarray) -> np.ndarray:
    """Takes the rows and columns off outputs that have only channels."""
    return outputs[:, :, 0, 0] if outputs.shape[2:] == (1, 1) else outputs


def measured_change(task: Task, exact: np.ndarray, fixed: np.ndarray) -> float:
    """Returns the share of the classes that differ, or for values the relative error.

    In a map each class counts alike, or else a rare one could be lost whole.
    """
    if not task.has_classes(exact):
        return relative_error(exact, fixed)
    before, after = task.answers(exact), task.answers(fixed)
    is_changed = before != after
    if task.readout(exact).task != "map":
        return float(is_changed.mean())
    places, lost = (np.bincount(before.ravel(), each) for each in (None, is_changed.ravel()))
    by_class = lost[places > 0] / np.maximum(places[places > 0], _FEWEST_PLACES)
    return float(max(by_class.mean(), is_changed.mean()))


def expected_change(task: Task, exact: np.ndarray, fixed: np.ndarray) -> float:
    """Estimates `measured_change` for other images like these.

    Counting cannot show a loss of 0.5% on 64 images. But a class changes where the error takes away
    its lead over the next, so the share that changes is the density of small leads times the mean
    error that shrinks a lead. That is proportional to the error, and so can pass 1. The result is
    at least the share that did change, and the share of the outputs' power that is error.
    """
    least = max(measured_change(task, exact, fixed), relative_error(exact, fixed) ** 2)
    if not task.has_classes(exact):
        return least
    is_map = task.readout(exact).task == "map"
    exact, fixed = (task.values(each) for each in (exact, fixed))
    if not is_map:
        exact, fixed = exact.reshape(len(exact), -1), fixed.reshape(len(exact), -1)
    best_two = np.argpartition(exact, -2, axis=1)[:, -2:]
    leads, after = (np.diff(np.take_along_axis(x, best_two, 1), axis=1) for x in (exact, fixed))
    density = _CLOSEST / max(float(np.quantile(leads, _CLOSEST)), _TINY)
    return max(_CAUTION * density * float(np.abs(after - leads).mean()) / 2, least)


def relative_error(exact: np.ndarray, fixed: np.ndarray, least: float = _TINY) -> float:
    """Returns the rms error over the rms of `exact`, whose squares count as at least `least`."""
    error, size = (np.square(each, dtype=np.float64).sum() for each in (fixed - exact, exact))
    return float(np.sqrt(error / max(size, least)))
