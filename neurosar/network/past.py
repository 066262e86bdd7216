"""What a network remembers from one stretch of steps to the next, and how far it can go on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.evaluate import over_time
from neurosar.network.host_nodes import OverTime, StepRoute
from neurosar.network.nodes import Delay, Node

_RUNNING = {"max": np.maximum, "min": np.minimum, "argmax": np.maximum, "argmin": np.minimum}


@dataclass
class Past:
    """The steps that some samples have taken, and what each node keeps of them, by its name.

    Nothing that is kept is changed in place, so a `copy` is enough to go back to.
    """

    steps: int = 0
    before: dict[str, Any] = field(default_factory=dict)
    after: dict[str, Any] = field(default_factory=dict)
    """What is kept of the steps under way. It takes the place of `before` when they end."""

    def copy(self) -> "Past":
        return Past(self.steps, self.before)

    def latest(self, name: str) -> Any:
        return self.after.get(name, self.before.get(name))

    def advance(self, steps: int) -> None:
        self.steps, self.before, self.after = self.steps + steps, self.before | self.after, {}

    def extended(self, node: Delay, source: np.ndarray) -> np.ndarray:
        """A delay's source behind the earlier steps that it can reach. The last steps are kept."""
        if node.name in self.before:
            source = np.concatenate([self.before[node.name], source])
        self.after[node.name] = source[max(0, len(source) - int(node.steps.max())) :].copy()
        return source


def check_length(nodes: Iterable[Node], steps: int) -> None:
    """Refuse more steps than a node holds values for."""
    for node in nodes:
        if isinstance(node, StepRoute) and steps > len(node.index):
            raise NeurosarError(
                f"'{node.name}' holds values for {len(node.index)} steps, not for {steps}. Convert "
                "the model again with that many."
            )


def can_run_on(node: OverTime) -> bool:
    """Whether it reduces a window that starts at a fixed step, or slides along."""
    return node.operation != "stack" and (node.stop is None or (node.start < 0) == (node.stop < 0))


def so_far(node: OverTime, source: np.ndarray, past: Past, first: int) -> np.ndarray:
    """For each step from number `first` on, what the node gives if the sample ends with that step.

    It is 0 while the window is still empty, or for a stack until that is full.
    """
    found, kept = np.zeros((*source.shape[:2], *node.shape), np.float32), past.latest(node.name)
    if node.start < 0 or node.operation == "stack":
        whole = source if kept is None else np.concatenate([kept, source])
        fewest = node.shape[0] if node.operation == "stack" else 1
        for step, end in enumerate(range(len(whole) - len(source) + 1, len(whole) + 1)):
            if len(range(end)[node.start : node.stop]) >= fewest:
                found[step] = over_time(node, whole[:end])
        past.after[node.name] = whole[min(node.start, 0) :].copy()
        return found
    begin = min(max(node.start - first, 0), len(source))
    end = len(source) if node.stop is None else min(max(node.stop - first, begin), len(source))
    shown = None if kept is None else kept[1]
    if end > begin:
        seen = (
            first
            + begin
            - node.start
            + np.arange(end - begin).reshape(-1, 1, *[1] * len(node.shape))
        )
        totals, found[begin:end] = _running(node.operation, source[begin:end], seen, kept)
        shown = found[end - 1].copy()
        past.after[node.name] = totals[-1].copy(), shown
    if shown is not None:
        found[end:] = shown
    return found


def _running(
    operation: str, window: np.ndarray, places: np.ndarray, kept: tuple[np.ndarray, ...] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The running sum or extreme of these steps of a window, and the node's value at each."""
    if operation == "last":
        return window, window
    ufunc = _RUNNING.get(operation, np.add)
    start = kept[0] if kept else window[0] if operation in _RUNNING else np.zeros(window.shape[1:])
    totals = ufunc.accumulate(np.concatenate([start[None], window]), 0)
    if operation.startswith("arg"):
        records = np.where(totals[1:] != totals[:-1], places, kept[1] if kept else 0)
        return totals, np.maximum.accumulate(records, 0)
    return totals, totals[1:] / (places + 1) if operation == "mean" else totals[1:]
