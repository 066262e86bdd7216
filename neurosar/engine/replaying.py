"""Running a batch in the memory of an earlier one, from tapes of the calls that it made.

Python then does nothing between the layers, so it holds the GIL for next to no time, and threads
can share a single sample.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from threading import Lock
from typing import Any

import numpy as np

from neurosar.engine.batch import Batch
from neurosar.engine.dealing import WORTH_A_SHARE, available_threads
from neurosar.engine.layer_kernels import advance
from neurosar.engine.plan import Plan
from neurosar.engine.tape import Call, Tape
from neurosar.engine.train_kernels import gate
from neurosar.network.neurons import Neurons
from neurosar.network.walks import upstream

_KEPT_BYTES = 32 << 20
"""The spikes of a larger batch are not kept. Python is no part of its time."""
_USES_BETWEEN_CHECKS = 8


def _is_replayable(plan: Plan, recorded: frozenset[str], name: str) -> bool:
    """Whether a node only turns spikes into spikes."""
    node, population = plan.nodes[name], plan.populations.get(name)
    if name in recorded or name in plan.read_out:
        return False
    if population and isinstance(node, Neurons):
        return not (population.extra_sources or node.is_graded)
    return name in plan.gates


class Replay:
    """A tape for a batch that has just run: of one loop, or of nodes that follow each other."""

    def __init__(self, plan: Plan, batch: Batch, names: Sequence[str], counts: bool) -> None:
        """If it `counts`, it ends with that."""
        self._plan, self._names, self._uses = plan, names, 0
        self._suited = {
            x: plan.populations[x].suited_to(batch) for x in names if x in plan.populations
        }
        self._overflows = np.zeros((len(names), batch.threads, len(batch.slots.step)), np.int64)
        self._is_loop = names[0] in plan.in_turns
        level: dict[str, int] = {}
        for name in names:  # nodes that do not feed each other run at the same time
            feeding = upstream(plan.nodes, [name]) if batch.threads > 1 else ()
            level[name] = 1 + max((level[x] for x in feeding if x in level), default=0)
        rounds, idle = [], []
        for _, group in groupby(sorted(names, key=level.__getitem__), level.get):
            own = list(group)
            cycles = sum(self._suited[x].cycles for x in own if x in self._suited)
            rounds.append([call for name in own for call in self._calls(batch, name, cycles)])
            idle.append(cycles * max(batch.threads - len(rounds[-1]), 0))
        self._totals = None
        if counts and not self._is_loop:
            counting, self._totals = plan.counters.calls(batch)
            rounds.append([])
            idle.append(1)
            for call, address in counting:  # it goes where threads would wait the longest
                first = max((level[x] for x in names if plan.starts[x] <= address), default=0)
                rounds[first + int(np.argmax(idle[first:]))].append(call)
        self._tape = Tape(*rounds)

    def _calls(self, batch: Batch, name: str, beside: float) -> list[Call]:
        """`beside` is the cycles of all populations that run at the same time."""
        if population := self._suited.get(name):
            threads = max(1, round(batch.threads * population.cycles / beside))
            overflows = self._overflows[self._names.index(name), :threads]
            state = population.state(batch, *population.extra(batch, []), False, False)
            calls = population.calls(batch, batch.slots.tiles, state, overflows, WORTH_A_SHARE)
        else:
            calls = [self._plan.gates[name].arguments(batch, None)]
        kernel, tiles_of = advance if population else gate, batch.slots.tiles_of
        if self._is_loop:
            [(trains, _, *rest)] = calls
            return [Call(kernel, lambda step: (trains, tiles_of(step), *rest))]
        return [Call.of(kernel, arguments) for arguments in calls]

    def __call__(self, batch: Batch) -> bool:
        """False if the nodes must run again in the usual way, and get a new tape."""
        self._uses += 1
        # The spikes of the last batch tell whether other methods would now be quicker.
        is_stale = self._uses % _USES_BETWEEN_CHECKS == 0 and any(
            self._plan.populations[name].suited_to(batch) is not population
            for name, population in self._suited.items()
        )
        if is_stale or not (
            self._tape(0, len(batch.slots.of)) if self._is_loop else self._tape.share(batch.threads)
        ):
            return False
        batch.totals = self._totals
        if self._overflows.any():
            batch.overflows |= zip(self._names, self._overflows.sum(1), strict=True)
            self._overflows.fill(0)
        return True


@dataclass(eq=False)
class Room:
    """What a batch leaves to the next of its kind."""

    kind: tuple[Any, ...]
    trains: np.ndarray | None = None
    replays: dict[str, Replay] = field(default_factory=dict)
    """By the name of their first node."""
    _stretches: list[tuple[list[list[str]], bool]] = field(default_factory=list)

    def stretches(self, plan: Plan, batch: Batch) -> list[tuple[list[list[str]], bool]]:
        """The schedule in parts, and whether each can be replayed."""

        def kind(names: list[str]) -> tuple[bool, str | None]:
            can = all(_is_replayable(plan, batch.recorded, name) for name in names)
            return can, names[0] if names[0] in plan.in_turns else None

        if not self._stretches:
            self._stretches = [(list(part), can) for (can, _), part in groupby(plan.schedule, kind)]
        return self._stretches


class Rooms:
    """Those of one plan that no thread is using."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._free: deque[Room] = deque(maxlen=available_threads() + 2)

    @contextmanager
    def taken(self, *kind: Any) -> Iterator[Room]:
        """The room is given back if all goes well."""
        with self._lock:
            if room := next((each for each in reversed(self._free) if each.kind == kind), None):
                self._free.remove(room)
        yield (room := room or Room(kind))
        if room.trains is not None and room.trains.nbytes <= _KEPT_BYTES:
            with self._lock:
                self._free.append(room)
