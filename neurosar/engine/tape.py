"""Kernel calls whose arguments are laid down once, so that many are made in one call from Python.

Numba takes longer to unpack a layer's arguments than the layer takes for a step. A tape holds them
as the words that the compiled function receives. From step to step, each word grows evenly.
"""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from neurosar.engine import simd
from neurosar.engine.dealing import helpers
from neurosar.engine.simd import address, call_at
from neurosar.support.jit import kernel, machine_code

_WORD = ir.IntType(64)
_CALLER, _FUNCTION, _START, _IS_CHECK, _AFTER = range(5)
_TAKEN, _DONE, _RESULTS = 0, 16, 32
"""The places on a board, each in cache lines of its own."""
_SPINS = 20_000
"""A thread that has waited so long lets others run, in case there are too few cores."""


class Call(NamedTuple):
    kernel: Any
    arguments: Callable[[int], tuple[Any, ...]]
    """It gives them for a step. They may differ only in where their arrays start."""

    @staticmethod
    def of(kernel: Any, arguments: tuple[Any, ...]) -> "Call":
        return Call(kernel, lambda _: arguments)


class Tape:
    def __init__(self, *rounds: Sequence[Call]) -> None:
        """Threads that `share` it make the calls of a round at the same time."""
        self._kept: list[object] = []
        rows: list[tuple[int, ...]] = []
        starts, growths = [0], [0]
        for calls in rounds:
            after = len(rows)
            for call in calls:
                first, second = call.arguments(0), call.arguments(1)
                self._kept.append((first, second))
                types = tuple(map(numba.typeof, first))
                caller, function, is_check = _compiled(call.kernel, types)
                rows.append((caller, function, len(starts), is_check, after))
                starts += (own := _words(first))
                growths += own if second is first else _words(second)
        self._calls, self._widest = np.array(rows, np.int64), max(map(len, rounds))
        self._words = np.array([starts, np.subtract(growths, starts)], np.int64).T.copy()

    def share(self, threads: int) -> bool:
        """Make all calls of step 0 in up to so many threads. False if any returned False."""
        if threads == 1 or self._widest == 1:
            return self(0, 1)
        board = np.zeros(_RESULTS + len(self._calls), np.int64)
        for _ in range(min(threads, self._widest) - 1):
            helpers().submit(self._work, board, _TAKEN)
        self._work(board, _DONE)
        return bool((board[_RESULTS:] & 1 >= self._calls[:, _IS_CHECK]).all())

    def _work(self, board: np.ndarray, until: int) -> None:
        while not _take_calls(self._calls, self._words, board, until):
            time.sleep(0)

    def __call__(self, first: int, stop: int) -> bool:
        """Make the calls for these steps, unless one of them returns False."""
        return _replay(self._calls, self._words, first, stop)


@kernel
def _replay(calls: np.ndarray, words: np.ndarray, first: int, stop: int) -> bool:
    for step in range(first, stop):
        for call in calls:
            own, result = address(words, 2 * call[_START]), address(words, 0)
            call_at(call[_CALLER], (call[_FUNCTION], own, step, result))
            if call[_IS_CHECK] and not words[0, 0] & 1:
                return False
    return True


def _place(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(
        context.make_array(signature.args[0])(context, builder, args[0]).data, args[1:2]
    )


@intrinsic
def _count(typing: Any, board: Any, place: Any) -> Any:
    """Read a count that other threads raise, after a short rest."""

    def lower(context: Any, b: Any, signature: Any, args: Any) -> Any:
        if "+sse2" in simd.FEATURES:
            simd.call(b, "llvm.x86.sse2.pause", ir.VoidType(), [])
        return b.load_atomic(_place(context, b, signature, args), "acquire", 8)

    return numba.int64(board, numba.int64), lower


@intrinsic
def _raise(typing: Any, board: Any, place: Any, known: Any) -> Any:
    """Add 1 to a count, unless it is no longer the one known. It says whether it did."""

    def lower(context: Any, b: Any, signature: Any, args: Any) -> Any:
        change = _place(context, b, signature, args), args[2], b.add(args[2], _WORD(1))
        return b.extract_value(b.cmpxchg(*change, "acq_rel", "acquire"), 1)

    return numba.boolean(board, numba.int64, numba.int64), lower


@kernel
def _take_calls(calls: np.ndarray, words: np.ndarray, board: np.ndarray, until: int) -> bool:
    """Make the next call whenever it is ready, until all are taken or done. False after a wait.

    No thread holds a call while it waits, so none depends on another being awake.
    """
    spins = 0
    while _count(board, until) < len(calls):
        index = _count(board, _TAKEN)
        is_ready = index < len(calls) and _count(board, _DONE) >= calls[index, _AFTER]
        if is_ready and _raise(board, _TAKEN, index):
            own, result = address(words, 2 * calls[index, _START]), address(board, _RESULTS + index)
            call_at(calls[index, _CALLER], (calls[index, _FUNCTION], own, np.int64(0), result))
            while not _raise(board, _DONE, _count(board, _DONE)):
                pass
            spins = 0
        spins += 1
        if spins > _SPINS:
            return False
    return True


def _words(arguments: tuple[Any, ...]) -> list[int]:
    """As Numba passes them on: tuples and arrays member by member."""
    found = []
    for value in arguments:
        if isinstance(value, tuple):
            found += _words(value)
        elif isinstance(value, np.ndarray):
            data = value.__array_interface__["data"][0]
            found += 0, 0, value.size, value.itemsize, data, *value.shape, *value.strides
        else:
            is_real = isinstance(value, float)
            found.append(int(np.float64(value).view(np.int64) if is_real else value or 0))
    return found


@cache
def _compiled(function: Any, types: tuple[Any, ...]) -> tuple[int, int, bool]:
    """The code that calls a kernel with a tape's words, the kernel's own, and if it can fail."""
    function.compile(types)
    found = function.overloads[types]
    returned = found.signature.return_type
    kind = found.target_context.call_conv.get_function_type(returned, types)
    module = ir.Module()
    caller = ir.Function(module, ir.FunctionType(ir.VoidType(), [_WORD] * 4), "f")
    # Optimising its hundreds of arguments would take longer than a small run.
    caller.attributes.add("noinline")
    caller.attributes.add("optnone")
    b, (code, words, step, result) = ir.IRBuilder(caller.append_basic_block()), caller.args
    words = b.inttoptr(words, _WORD.as_pointer())
    arguments = [b.inttoptr(result, kind.args[0]), b.alloca(kind.args[1].pointee)]
    for place, wanted in enumerate(kind.args[2:]):
        start, growth = (b.load(b.gep(words, [_WORD(2 * place + half)])) for half in (0, 1))
        word = b.add(start, b.mul(growth, step))
        cast = {ir.IntType: b.trunc, ir.DoubleType: b.bitcast}.get(type(wanted), b.inttoptr)
        arguments.append(cast(word, wanted))
    b.call(b.inttoptr(code, kind.as_pointer()), arguments)
    b.ret_void()
    own = found.library.get_pointer_to_function(found.fndesc.llvm_func_name)
    return machine_code(str(module), caller.name), own, returned == numba.boolean
