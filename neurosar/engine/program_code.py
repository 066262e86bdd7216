"""Machine code that takes a block of programmed neurons through the slots of one tile.

It is built as LLVM instructions, and holds none of the program's names. Parameters stay in a
table, so layers of the same structure share their code.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from neurosar.engine.simd import LANES, as_word
from neurosar.engine.vector_code import (
    NARROW,
    REAL,
    WIDTH,
    Bounds,
    Emitter,
    Value,
    bounds_of,
    filled,
    hull,
    is_narrow,
)
from neurosar.network.nodes import STATE_LIMIT
from neurosar.network.program import SHIFTS
from neurosar.network.programmed import Programmed
from neurosar.support.jit import machine_code

ARGUMENTS = (
    "arriving", "shift", "table", "restarts", "steps", "held", "held_stride",
    "voltages", "values", "stride", "overflows", "spikes", "used",
)  # fmt: skip
"""Addresses for the tile's first slot, of which those of `held` and `voltages` may be 0.
`shift` is the left shift of `arriving`.
`restarts` has a bit for each slot. The strides are the bytes from one slot to the next.
`used` is the number of slots to compute."""
_TRACES = "voltages", "values"
_ROW = 4 * LANES
_LONG = ir.IntType(64)
_STATE = 1 - STATE_LIMIT, STATE_LIMIT - 1
_ADDRESSES: dict[tuple[Any, ...], int] = {}
_MOST_ADDRESSES = 4096


def _extremes(array: np.ndarray) -> Bounds:
    return (int(array.min()), int(array.max())) if array.dtype.kind != "f" else (0, 0)


def has_code(node: object) -> bool:
    """Whether these neurons do nothing but follow a program, whose numbers fit 32 bits."""
    if not isinstance(node, Programmed):
        return False
    numbers = hull(*map(_extremes, [node.bias, *node.program.arrays]))
    is_plain = (type(node).step, type(node).at_rest) == (Programmed.step, Programmed.at_rest)
    return is_plain and max(map(abs, numbers)) < 1 << 31


class ProgramCode:
    """The code of one layer, at `address`, and the `rows` that each block's table must hold."""

    def __init__(self, node: Programmed, arriving: int) -> None:
        """`arriving` is the largest size of an integer layer's summed input."""
        self.node, self.program = node, node.program.pruned(node.program.initial)
        self.kind, self.arriving = NARROW if node.is_integer else REAL, (-arriving, arriving)
        program = self.program
        self.last_step = max(map(len, program.schedules.values()), default=1) - 1
        self.rows = [*program.initial.values(), np.ones(()), node.bias, *program.constants.values()]
        self.rows += [
            schedule[min(step, len(schedule) - 1)]
            for step in range(self.last_step + 1)
            for schedule in program.schedules.values()
        ]
        # Networks that differ in a few layers follow each other, and writing the code is slow.
        key = program.digest, node.is_graded, _extremes(node.bias), arriving
        if len(_ADDRESSES) > _MOST_ADDRESSES:
            _ADDRESSES.clear()
        self.address = _ADDRESSES[key] = _ADDRESSES.get(key) or self._compiled()

    def _compiled(self) -> int:
        module = ir.Module()
        function = ir.Function(
            module, ir.FunctionType(ir.VoidType(), [_LONG] * len(ARGUMENTS)), "f"
        )
        self.given = dict(zip(ARGUMENTS, function.args, strict=True))
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.emit = Emitter(self.builder)
        self.real_row = len(self.program.initial)
        self._write()
        return machine_code(str(module), function.name)

    def _state_bounds(self) -> dict[str, Bounds]:
        """Bounds that hold in every step. State that keeps growing has those of its register."""
        program = self.program
        state = {name: _extremes(each) for name, each in program.initial.items()}
        fixed = {n: _extremes(a) for n, a in {**program.constants, **program.schedules}.items()}
        fixed[program.inputs[0]] = bounds_of("add", [self.arriving, _extremes(self.node.bias)])
        grown: set[str] = set()
        while self.node.is_integer:
            known = fixed | state
            for result, operation, operands in program.instructions:
                known[result] = bounds_of(operation, [known[name] for name in operands])
            before = dict(state)
            for name, new in program.updates.items():
                low, high = (min(max(each, _STATE[0]), _STATE[1]) for each in known[new])
                if (wider := hull(state[name], (low, high))) != state[name]:
                    if name in grown:
                        sides = zip(state[name], wider, _STATE, strict=True)
                        wider = hull(wider, *[(end, end) for old, now, end in sides if now != old])
                    state[name] = wider
                    grown.add(name)
            if state == before:
                break
        return state

    def _offset(self, address: Any, index: Any, stride: Any) -> Any:
        index, stride = (_LONG(each) if isinstance(each, int) else each for each in (index, stride))
        return self.builder.add(address, self.builder.mul(index, stride))

    def _load(self, address: Any, kind: Any = None) -> Any:
        pointer = self.builder.inttoptr(address, (kind or self.kind).as_pointer())
        return self.builder.load(pointer, align=1)

    def _store(self, address: Any, value: Any) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def _row(self, row: Any) -> Any:
        return self._load(self._offset(self.at["table"], row, _ROW))

    def _is_set(self, number: Any) -> Any:
        return self.builder.icmp_signed("!=", number, _LONG(0))

    def _write(self) -> None:
        """State goes through memory, so that one register of neurons is computed after another.
        Side by side they would spill, and the processor overlaps them by itself."""
        b, given = self.builder, self.given
        flags = cgutils.alloca_once(b, ir.VectorType(NARROW.element, LANES))
        spare = cgutils.alloca_once(b, flags.type.pointee, len(self.program.initial))
        sizes = cgutils.alloca_once(b, NARROW)
        b.store(filled(flags.type.pointee, 0), flags)
        first_held = b.select(self._is_set(given["held"]), given["held"], b.ptrtoint(spare, _LONG))
        with cgutils.for_range(b, given["used"]) as slots:
            bit, place = slots.index, b.shl(_LONG(1), slots.index)
            mark = self._in_all_lanes(place)
            held = self._offset(first_held, bit, given["held_stride"])
            before = b.select(self._is_set(b.and_(given["restarts"], place)), given["table"], held)
            starts = {"held": held, "before": before}
            starts["arriving"] = self._offset(given["arriving"], bit, _ROW)
            starts |= {name: self._offset(given[name], bit, given["stride"]) for name in _TRACES}
            b.store(filled(NARROW, 0), sizes)
            with self._parts(**starts) as part:
                values = self._step(bit)
                output = self.emit.resized(values[self.program.output].lanes, self.kind)
                own = b.gep(b.bitcast(flags, NARROW.as_pointer()), [part])
                marked = b.select(self.emit.is_set(output), mark, filled(NARROW, 0))
                b.store(b.or_(b.load(own), marked), own)
                unbounded = self._keep(values, sizes)
                if self.node.is_graded:
                    self._store(self.at["values"], output)
            if unbounded:
                self._saturate(unbounded, b.load(sizes), held, bit)
            with b.if_then(self._is_set(given["voltages"])):
                voltages = self._load(self._held(held, "v"), flags.type.pointee)
                self._store(starts["voltages"], voltages)
        real = self._load(self._offset(given["table"], self.real_row, _ROW), flags.type.pointee)
        spikes = b.select(self.emit.is_set(real), b.load(flags), filled(real.type, 0))
        self._store(given["spikes"], b.trunc(spikes, ir.VectorType(ir.IntType(8), LANES)))
        b.ret_void()

    @contextmanager
    def _parts(self, **starts: Any) -> Iterator[Any]:
        """Loop over a block's registers, with `at` holding their places in these rows."""
        starts["table"] = self.given["table"]
        with cgutils.for_range(self.builder, _LONG(LANES // WIDTH)) as parts:
            self.at = {n: self._offset(at, parts.index, 4 * WIDTH) for n, at in starts.items()}
            yield parts.index

    def _in_all_lanes(self, number: Any) -> Any:
        b, zeros = self.builder, filled(NARROW, 0)
        first = b.insert_element(zeros, b.trunc(number, NARROW.element), _LONG(0))
        return b.shuffle_vector(first, zeros, zeros)

    def _held(self, address: Any, name: str) -> Any:
        return self._offset(address, list(self.program.initial).index(name), _ROW)

    def _step(self, bit: Any) -> dict[str, Value]:
        """Every value of one step."""
        b, program, bias_row = self.builder, self.program, self.real_row + 1
        values = {
            name: Value(self._load(self._held(self.at["before"], name)), bounds)
            for name, bounds in self._state_bounds().items()
        }
        summed = self._load(self.at["arriving"])
        if self.node.is_integer:
            summed = b.shl(summed, self._in_all_lanes(self.given["shift"]))
        arriving = Value(summed, self.arriving)
        bias = Value(self._row(bias_row), _extremes(self.node.bias))
        values[program.inputs[0]] = self.emit.apply("add", arriving, bias)
        shifts = {each.operands[1] for each in program.instructions if each.operation in SHIFTS}
        for row, (name, array) in enumerate(program.constants.items(), bias_row + 1):
            # LLVM can simplify what it knows, and these seldom differ from layer to layer.
            first, is_uniform = array.flat[0].item(), bool((array == array.flat[0]).all())
            is_known = is_uniform and (name in shifts or first in (0, 1, 2))
            is_known = is_known and not np.signbit(array).any()
            lanes = filled(self.kind, first) if is_known else self._row(row)
            values[name] = Value(lanes, _extremes(array), is_uniform=is_uniform)
        if program.schedules:
            step, last = (
                self._load(self._offset(self.given["steps"], bit, 8), _LONG),
                self.last_step,
            )
            step = b.select(b.icmp_signed("<", step, _LONG(last)), step, _LONG(last))
            first = bias_row + 1 + len(program.constants)
            for row, (name, array) in enumerate(program.schedules.items(), first):
                lanes = self._row(self._offset(_LONG(row), step, len(program.schedules)))
                values[name] = Value(lanes, _extremes(array))
        for result, operation, operands in program.instructions:
            values[result] = self.emit.apply(operation, *(values[name] for name in operands))
        return values

    def _keep(self, values: dict[str, Value], sizes: Any) -> list[str]:
        """Set the next state. Name the integers that can overflow, and OR their sizes together."""
        b, unbounded = self.builder, []
        for name, new in self.program.updates.items():
            value = values[new]
            if not is_narrow(value.bounds):  # an overflow is still one after this
                value = self._clipped(value, (-2 * STATE_LIMIT, 2 * STATE_LIMIT))
            self._store(self._held(self.at["held"], name), value.lanes)
            if hull(value.bounds, _STATE) != _STATE:
                unbounded.append(name)
                size = value if value.bounds[0] >= 0 else self.emit.apply("abs", value)
                b.store(b.or_(b.load(sizes), size.lanes), sizes)
        return unbounded

    def _saturate(self, names: list[str], sizes: Any, held: Any, bit: Any) -> None:
        """Hold these variables within their registers, and count the neurons that overflowed."""
        b, emit = self.builder, self.emit
        beyond = self._count(emit.is_set(b.and_(sizes, filled(NARROW, -STATE_LIMIT))))
        with b.if_then(self._is_set(beyond), False), self._parts(held=held):
            changes = []
            for at in [self._held(self.at["held"], name) for name in names]:
                exact = Value(self._load(at), (1 - (1 << 31), (1 << 31) - 1))
                self._store(at, kept := self._clipped(exact, _STATE).lanes)
                changes.append(emit.compared("!=", exact.lanes, kept))
            lost = b.and_(reduce(b.or_, changes), emit.is_set(self._row(self.real_row)))
            counter = self._offset(self.given["overflows"], bit, 8)
            self._store(counter, b.add(self._load(counter, _LONG), self._count(lost)))

    def _clipped(self, value: Value, bounds: Bounds) -> Value:
        low, high = (Value(filled(NARROW, each), (each, each)) for each in bounds)
        return self.emit.apply("min", self.emit.apply("max", value, low), high)

    def _count(self, mask: Any) -> Any:
        return self.builder.ctpop(as_word(self.builder, mask))
