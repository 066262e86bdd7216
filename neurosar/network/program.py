"""Small programs of element-wise arithmetic. They are data: a list of named operations."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from neurosar.support.tensors import as_typed

MAX_INSTRUCTIONS = 4096


class Operation(NamedTuple):
    operands: int
    compute: Callable[..., Any]


def _erf(x: np.ndarray) -> np.ndarray:
    from scipy.special import erf

    return erf(x)


OPERATIONS: dict[str, Operation] = {
    "add": Operation(2, np.add),
    "sub": Operation(2, np.subtract),
    "mul": Operation(2, np.multiply),
    "div": Operation(2, np.divide),
    "max": Operation(2, np.maximum),
    "min": Operation(2, np.minimum),
    "abs": Operation(1, np.abs),
    "gt": Operation(2, np.greater),
    "ge": Operation(2, np.greater_equal),
    "eq": Operation(2, np.equal),
    "where": Operation(3, lambda test, yes, no: np.where(test != 0, yes, no)),
    "sign": Operation(1, np.sign),
    "floor": Operation(1, np.floor),
    "ceil": Operation(1, np.ceil),
    "trunc": Operation(1, np.trunc),
    "round": Operation(1, np.rint),
    "pow": Operation(2, np.power),
    "sqrt": Operation(1, np.sqrt),
    "exp": Operation(1, np.exp),
    "log": Operation(1, np.log),
    "tanh": Operation(1, np.tanh),
    "sigmoid": Operation(1, lambda x: np.float32(1) / (np.float32(1) + np.exp(-x))),
    "erf": Operation(1, _erf),
    "sin": Operation(1, np.sin),
    "cos": Operation(1, np.cos),
    "atan": Operation(1, np.arctan),
    "shift_left": Operation(2, np.left_shift),
    "shift_right": Operation(2, np.right_shift),
    "shift_toward_zero": Operation(2, lambda x, bits: np.sign(x) * (np.abs(x) >> bits)),
}
"""A comparison gives 0 or 1. `round` goes to the even neighbour, and `shift_right` downwards."""

COMPARISONS = frozenset({"gt", "ge", "eq"})
JUMPS = COMPARISONS | {"sign", "floor", "ceil", "trunc", "round"}
"""The operations whose result is a whole number, which the least change of an operand can move."""
SHIFTS = frozenset({"shift_left", "shift_right", "shift_toward_zero"})
"""Only programs in integers have these."""
FOR_INTEGERS = COMPARISONS | SHIFTS | {"add", "sub", "mul", "max", "min", "abs", "where", "sign"}


class Instruction(NamedTuple):
    """result = operation(*operands). Each result has a name of its own."""

    result: str
    operation: str
    operands: tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Program:
    """What each element of a layer computes in one step, all in float32 or all in int64.

    An operand names an input, a constant, a schedule, a state variable or an earlier result.
    Arrays broadcast against the layer's shape.

    Attributes:
        instructions: The operations, in their order.
        output: The name of the value that it gives.
        inputs: The names of the values that it is given.
        constants: Its parameters.
        schedules: Parameters with a first axis of steps. The last entry holds from then on.
        initial: The value of each state variable before the first step.
        updates: For each state variable, the name of the value that it has in the next step.
    """

    instructions: tuple[Instruction, ...]
    output: str
    inputs: tuple[str, ...] = ("x",)
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)
    schedules: Mapping[str, np.ndarray] = field(default_factory=dict)
    initial: Mapping[str, np.ndarray] = field(default_factory=dict)
    updates: Mapping[str, str] = field(default_factory=dict)

    def run(
        self, given: Mapping[str, np.ndarray], step: int | np.ndarray, dtype: type = np.float32
    ) -> dict[str, np.ndarray]:
        """Every value of one step, by name. `given` has the inputs and state as [rows, *shape].

        `step` is one number, or one for each row.
        """
        values: dict[str, np.ndarray] = {
            name: as_typed(each, dtype) for name, each in {**self.constants, **given}.items()
        }
        axes = max(each.ndim for each in given.values())
        for name, schedule in self.schedules.items():
            now = schedule[np.minimum(np.ravel(step), len(schedule) - 1)].astype(dtype)
            values[name] = now.reshape(len(now), *[1] * (axes - now.ndim), *now.shape[1:])
        with np.errstate(all="ignore"):  # the side of a `where` that is not taken may be NaN
            for result, operation, operands in self.instructions:
                found = OPERATIONS[operation].compute(*(values[name] for name in operands))
                values[result] = as_typed(found, dtype)
        return values

    def steps(self, given: np.ndarray, dtype: type = np.float32) -> Iterator[dict[str, np.ndarray]]:
        """Every value of each step, from the start, for its one input [steps, rows, *shape]."""
        state = dict(self.initial)
        for step, now in enumerate(given):
            yield (values := self.run({**state, self.inputs[0]: now}, step, dtype))
            state = {name: values[new] for name, new in self.updates.items()}

    @property
    def arrays(self) -> list[np.ndarray]:
        """All its numbers, as arrays that broadcast against the layer."""
        steps = [np.asarray(each) for schedule in self.schedules.values() for each in schedule]
        return [*self.constants.values(), *self.initial.values(), *steps]

    def holding_only(self, is_allowed: Callable[[np.ndarray], Any], closed: set[str]) -> set[str]:
        """The values that `closed` operations make of allowed numbers and of comparisons alone."""
        arrays = {**self.constants, **self.schedules, **self.initial}
        assumed = {name for name, array in arrays.items() if np.all(is_allowed(array))}
        while True:
            found = set(assumed)
            for result, operation, operands in self.instructions:
                taken = operands[1:] if operation == "where" else operands
                is_fresh = operation in COMPARISONS or operation in JUMPS & closed
                if (
                    is_fresh
                    or (operation in closed and found.issuperset(taken))
                    or (operation == "sub" and operands[1] in found and self._is_one(operands[0]))
                ):
                    found.add(result)
            lost = {name for name, new in self.updates.items() if new not in found} & assumed
            if not lost:
                return found
            assumed -= lost

    def _is_one(self, name: str) -> bool:
        return name in self.constants and bool((self.constants[name] == 1).all())

    @cached_property
    def binary(self) -> set[str]:
        """The values that are sure to be 0 or 1."""
        return self.holding_only(lambda x: (x == 0) | (x == 1), {"mul", "max", "min", "where"})

    @cached_property
    def whole(self) -> set[str]:
        """The values that are sure to be whole numbers."""
        return self.holding_only(lambda x: x == np.floor(x), {*FOR_INTEGERS, *JUMPS})

    @cached_property
    def readers(self) -> Counter[str]:
        """How often each value is read. Being sent or stored counts as once."""
        found = Counter(name for each in self.instructions for name in each.operands)
        return found + Counter({self.output, *self.updates.values()})

    def pruned(self, kept: Iterable[str] = ()) -> "Program":
        """The program without what neither its output nor the `kept` values need."""
        reads = {each.result: each.operands for each in self.instructions}
        reads |= {name: (new,) for name, new in self.updates.items()}
        needed = {self.output, *kept}
        for name in (queue := list(needed)):
            queue += (fresh := set(reads.get(name, ())) - needed)
            needed |= fresh
        parts: dict[str, Any] = {
            part: {name: each for name, each in getattr(self, part).items() if name in needed}
            for part in ("constants", "schedules", "initial", "updates")
        }
        instructions = tuple(each for each in self.instructions if each.result in needed)
        return replace(self, instructions=instructions, **parts)

    def problem(self, is_integer: bool) -> str | None:
        """Why this is no valid program, if it is none."""
        if len(self.instructions) > MAX_INSTRUCTIONS:
            return f"has a program of more than {MAX_INSTRUCTIONS} instructions"
        if any(each.ndim < 1 or not len(each) for each in self.schedules.values()):
            return "has a schedule without steps"
        if any(a.dtype.kind != "if"[not is_integer] or np.isnan(a).any() for a in self.arrays):
            return "has a program with NaN, or with numbers of another type than its own"
        names = [*self.inputs, *self.constants, *self.schedules, *self.initial]
        known = set(names)
        allowed = FOR_INTEGERS if is_integer else OPERATIONS.keys() - SHIFTS
        for result, operation, operands in self.instructions:
            if operation not in allowed or len(operands) != OPERATIONS[operation].operands:
                return f"has a program with the unknown operation {operation!r}"
            if not known.issuperset(operands):
                return f"has a program that reads a value before it is made, for {result!r}"
            if operation in SHIFTS and not self._is_shift(operands[1]):
                return "has a program that shifts by something other than a constant of 0 to 62"
            known.add(result)
        is_whole = known >= {self.output, *self.updates.values()}
        if len(known) < len(names) + len(self.instructions) or not is_whole:
            return "has a program whose names are not distinct, or whose results are missing"
        return None if self.updates.keys() == self.initial.keys() else "has state without a start"

    def _is_shift(self, name: str) -> bool:
        bits = self.constants.get(name)
        return bits is not None and 0 <= bits.min() <= bits.max() <= 62

    @cached_property
    def digest(self) -> str:
        """A text that is the same for programs that are the same."""
        names = self.instructions, self.output, self.inputs, dict(self.updates)
        found = hashlib.sha256(repr(names).encode())
        for arrays in (self.constants, self.schedules, self.initial):
            for name, array in arrays.items():
                found.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
        return found.hexdigest()

    def __repr__(self) -> str:
        return f"<Program {self.digest[:16]} of {len(self.instructions)} instructions>"

    def to_content(self) -> dict[str, Any]:
        """What a file holds of it."""
        parts = "constants", "schedules", "initial", "updates"
        content = {part: list(getattr(self, part).items()) for part in parts}
        return content | {key: getattr(self, key) for key in ("instructions", "output", "inputs")}

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "Program":
        """The program that a file holds."""
        arrays: dict[str, Any] = {
            part: {name: np.asarray(array) for name, array in content[part]}
            for part in ("constants", "schedules", "initial")
        }
        return cls(
            instructions=tuple(
                Instruction(i[0], i[1], tuple(i[2])) for i in content["instructions"]
            ),
            output=content["output"],
            inputs=tuple(content["inputs"]),
            updates=dict(content["updates"]),
            **arrays,
        )
