"""Neurons that follow a stored program, in floats and in a chip's integers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from neurosar.network.neurons import Neurons, State, Step
from neurosar.network.nodes import STATE_LIMIT, Node, zero
from neurosar.network.program import FOR_INTEGERS, JUMPS, Program
from neurosar.network.program_size import ProgramSize
from neurosar.network.simplifying import simplified
from neurosar.targets import Hardware
from neurosar.targets.schema import UNSTATED_PROGRAMS

STEP = "step"
"""The state variable that counts the steps, for a program with schedules."""
_SPELLED_OUT = {
    "div": "a division by their state or input (div)",
    "pow": "a power other than a small whole one (pow)",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Programmed(Neurons):
    """Neurons whose step is a `program`. Its one input is sum(sources) + bias.

    Its state variable `v` is the voltage, whether or not the program reads it. They send spikes if
    the program's output can only be 0 or 1, and values otherwise. `threshold` takes no part in the
    step. It tells about which voltage they fire, and is infinite where that is unknown.
    """

    program: Program
    threshold: np.ndarray = field(default_factory=lambda: np.array(np.inf, np.float32))
    bias: np.ndarray = field(default_factory=zero)

    is_circuit = False
    """Whether the program only describes a circuit, so that its length costs nothing."""

    @property
    def state(self) -> tuple[str, ...]:  # type: ignore[override]
        return *self.program.initial, *[STEP] * bool(self.program.schedules)

    @property
    def is_graded(self) -> bool:  # type: ignore[override]
        return self.program.output not in self.program.binary

    def at_rest(self, samples: int) -> State:
        zeros = super().at_rest(samples)
        return {name: each + self.program.initial.get(name, 0) for name, each in zeros.items()}

    def step(self, state: State, arriving: np.ndarray) -> Step:
        program, dtype = self.program, np.int64 if self.is_integer else np.float32
        given = {**state, program.inputs[0]: arriving.astype(dtype) + self.bias.astype(dtype)}
        now = int(state[STEP].flat[0]) if program.schedules else 0
        values = program.run(given, now, dtype)
        output, *exact = (
            np.broadcast_to(values[name], arriving.shape)
            for name in (program.output, *program.updates.values())
        )
        kept, overflowed = exact, np.zeros((), bool)
        if self.is_integer:
            kept = [np.clip(each, 1 - STATE_LIMIT, STATE_LIMIT - 1) for each in exact]
            overflowed = reduce(np.logical_or, map(np.not_equal, kept, exact))
        after = dict(zip(program.updates, kept, strict=True))
        if program.schedules:
            after[STEP] = state[STEP] + 1
        return Step(output if self.is_graded else output != 0, after, overflowed)

    @property
    def on_chip(self) -> Program:
        """The program as a chip would be given it, less what only counts overflows."""
        return self.program.pruned(["v"]) if self.is_integer else simplified(self.program)

    @property
    def beyond_chips(self) -> list[str]:
        """The operations in its program that no chip has an instruction for."""
        used = {each.operation for each in self.on_chip.instructions}
        return [_SPELLED_OUT.get(name, name) for name in sorted(used - FOR_INTEGERS - JUMPS)]

    @property
    def sums_input(self) -> bool:
        program = self.on_chip
        sums = {
            each.result: {*each.operands}
            for each in program.instructions
            if each.operation == "add"
        }
        return any(
            sums.get(new) == {name, *program.inputs} for name, new in program.updates.items()
        )

    def peaks(
        self, u: np.ndarray, v: np.ndarray, largest: Callable[[np.ndarray], np.ndarray]
    ) -> Sequence[np.ndarray]:
        """Only the input limits the scale of the weights, as each state has a scale of its own.

        But a sum that is kept for good must have room for every bit of its input.
        """
        return largest(u), largest(u), 2 * largest(v) if self.sums_input else largest(u)

    def refusal(self, hardware: Hardware, is_read_out: bool) -> str | None:
        if problem := super().refusal(hardware, is_read_out):
            return problem
        if missing := ", ".join(self.beyond_chips):
            return f"its neurons compute {missing}, for which the chip has no instruction."
        size, most = ProgramSize.of(self.on_chip, self.size), hardware.programs or UNSTATED_PROGRAMS
        if size.instructions > most.instructions.value:
            return (
                f"its neurons' program has {size.instructions} instructions, and the limit is "
                f"{most.instructions.value}."
            )
        bits = 8 * size.extra_bytes + (hardware.cores.neuron_state.bits if hardware.cores else 0)
        if bits > most.memory.bits:
            return (
                f"each neuron needs {bits // 8:,} bytes for its state and parameters, and the "
                f"limit is {most.memory}."
            )
        return None

    def problem(self) -> str | None:
        if len(self.program.inputs) != 1 or STEP in self.program.initial:
            return f"needs a program with one input, and no state called {STEP}"
        return self.program.problem(self.is_integer)


@dataclass(frozen=True, eq=False, kw_only=True)
class IntegerProgrammed(Programmed):
    """A program in integers. Its state is held within +-(2^23 - 1), which counts as an overflow.

    v / scale is the voltage in the units of the user's model.
    """

    scale: np.ndarray = field(default_factory=lambda: np.ones((), np.float32))

    is_integer = True

    def voltage(self, v: np.ndarray) -> np.ndarray:
        return (v / self.scale).astype(np.float32)


def program_size(node: Node) -> ProgramSize | None:
    """The size of a node's program, if it is a layer of programmed neurons."""
    if not isinstance(node, Programmed) or node.is_circuit:
        return None
    return ProgramSize.of(node.on_chip, node.size)
