"""Computing nodes without neurons over whole sequences, as a host does.

A sequence is an array [steps, samples, *shape]. A first axis of 1 holds for every step, and what
follows from such arrays alone is computed once.
"""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.network.evaluate import delayed, evaluate, follows_steps, over_time
from neurosar.network.host_nodes import Function, OverTime, StepRoute
from neurosar.network.nodes import Delay, Node
from neurosar.network.past import Past, check_length, so_far
from neurosar.network.walks import downstream, upstream
from neurosar.support.tensors import spread

Loops = dict[str, tuple[str, ...]]


def sequences(
    by_name: Mapping[str, Node],
    known: Mapping[str, np.ndarray],
    wanted: Iterable[str],
    steps: int,
    past: Past | None = None,
) -> dict[str, np.ndarray]:
    """The sequences of the `wanted` nodes and of all that leads to them, loops included.

    Args:
        by_name: The nodes, in a network's order.
        known: The sequences to start from. They must cover the inputs, noise, neurons and voltages
            that the wanted nodes depend on; `upstream` finds those.
        wanted: The names of the nodes to compute.
        steps: The length of a sequence. `in_full` gives it to one whose first axis is 1.
        past: The steps that came before, if the samples are cut. A node that reduces over time
            then gives in each step what it has found so far.
    """
    return Sequences(by_name, known, wanted)(known, steps, past)


class Sequences:
    """`sequences` for many calls. The order of its work is found once, from the `known` names."""

    def __init__(
        self, by_name: Mapping[str, Node], known: Collection[str], wanted: Iterable[str]
    ) -> None:
        needed = upstream(by_name, wanted, ends=known)
        self._read = [name for name in known if name in needed]
        needed -= (found := set(self._read))
        waiting = {name: node for name, node in by_name.items() if name in needed}
        loops, self._nodes = find_loops(waiting, found), list(waiting.values())
        self._turns: list[Node | list[Node]] = []
        """Each node that is computed at once, and each loop."""
        while waiting:
            before = len(waiting)
            for node in list(waiting.values()):
                if found.issuperset(node.sources):
                    self._turns.append(waiting.pop(node.name))
                    found.add(node.name)
            if len(waiting) == before:
                loop = next(
                    loop
                    for name, loop in loops.items()
                    if name in waiting and upstream(waiting, loop, found) <= {*loop, *found}
                )
                self._turns.append([waiting.pop(name) for name in loop])
                found.update(loop)

    def __call__(
        self, known: Mapping[str, np.ndarray], steps: int, past: Past | None = None
    ) -> dict[str, np.ndarray]:
        check_length(self._nodes, steps + (past.steps if past else 0))
        found = {name: known[name] for name in self._read}
        found |= {k: x.astype(np.float32) for k, x in found.items() if x.dtype in (bool, np.uint8)}
        samples = next(iter(known.values())).shape[1]
        for turn in self._turns:
            if isinstance(turn, list):
                found |= _in_turns(turn, found, steps, samples, past or Past())
            else:
                found[turn.name] = _at_once(turn, [found[x] for x in turn.sources], steps, past)
        return found


def in_full(sequence: np.ndarray, steps: int) -> np.ndarray:
    """A view of a sequence with an entry for each step."""
    return spread(sequence, (steps, *sequence.shape[1:]))


def _at_once(
    node: Node, sources: Sequence[np.ndarray], steps: int, past: Past | None
) -> np.ndarray:
    first = past.steps if past else 0
    if isinstance(node, Delay):
        source = in_full(sources[0], steps)
        return delayed(node, past.extended(node, source) if past else source)[-steps:]
    if isinstance(node, OverTime):
        source = in_full(sources[0], steps)
        return so_far(node, source, past, first) if past else over_time(node, source)[None]
    if steps == 1 and all(len(each) == 1 for each in sources):
        return evaluate(node, [each[0] for each in sources], first)[None]
    numbers = np.arange(first, first + steps)
    rows = steps if follows_steps(node) else max(map(len, sources)), sources[0].shape[1]
    if isinstance(node, Function):  # it broadcasts, so that its still parts are computed once
        program = node.program
        values = program.run(dict(zip(program.inputs, sources, strict=True)), numbers)
        return spread(values[program.output], (*rows, *node.shape))
    if isinstance(node, StepRoute) and len(sources[0]) == 1:
        return sources[0].reshape(rows[1], -1)[:, node.index[numbers]].swapaxes(0, 1)
    flat = [in_full(each, rows[0]).reshape(-1, *each.shape[2:]) for each in sources]
    return evaluate(node, flat, numbers[: rows[0]].repeat(rows[1])).reshape(*rows, *node.shape)


def find_loops(nodes: Mapping[str, Node], ends: Container[str] = ()) -> Loops:
    """For each node on a recurrent loop, all the nodes of that loop, in order. `ends` cut it."""
    loops: Loops = {}
    for node in nodes.values():
        if isinstance(node, Delay) and node.name not in loops:
            before = upstream(nodes, node.sources, ends)
            if node.name in before:
                members = before & downstream(nodes, [node.name])
                loop = tuple(name for name in nodes if name in members)
                loops |= dict.fromkeys(loop, loop)
    for name in loops:
        if isinstance(nodes[name], OverTime):
            raise UnsupportedError(
                f"'{name}' needs all steps at once, so it cannot lie on a recurrent loop. Keep a "
                "running sum or maximum in its place."
            )
    return loops


def step_by_step(
    node: Node, sources: Sequence[Callable[[int], np.ndarray]], past: Past
) -> Callable[[int], np.ndarray]:
    """A function that gives one step of a node, from those that give its sources'.

    All of them count the steps from the end of `past`.
    """
    if isinstance(node, OverTime):
        return lambda step: so_far(node, sources[0](step)[None], past, past.steps + step)[0]
    if not isinstance(node, Delay):
        return lambda step: evaluate(node, [read(step) for read in sources], past.steps + step)
    masks = {int(delay): node.steps == delay for delay in np.unique(node.steps)}

    def earlier(step: int) -> np.ndarray:
        found = np.zeros((), np.int8)
        for delay, mask in masks.items():
            if (at := step - delay) >= -past.steps:
                then = sources[0](at) if at >= 0 else past.before[node.name][at]
                found = then if len(masks) == 1 else np.where(mask, then, found)
        return found

    return earlier


def _in_turns(
    loop: Sequence[Node], outside: Mapping[str, np.ndarray], steps: int, samples: int, past: Past
) -> dict[str, np.ndarray]:
    found = {node.name: np.zeros((steps, samples, *node.shape), np.float32) for node in loop}
    every = {name: in_full(each, steps) for name, each in outside.items()} | found
    turns = {
        node.name: step_by_step(node, [every[name].__getitem__ for name in node.sources], past)
        for node in loop
    }
    for step in range(steps):
        for name, compute in turns.items():
            found[name][step] = compute(step)
    for node in loop:
        if isinstance(node, Delay):
            past.extended(node, every[node.sources[0]])
    return found
