"""Kernel calls whose arguments are laid down once, so that many are made in one call from Python.

Numba takes longer to unpack a layer's arguments than the layer takes for a step. A tape holds them
as the words that the compiled function receives. From step to step, each word grows evenly.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

from neurosar.engine.simd import address, call_at
from neurosar.support.jit import kernel, machine_code

_WORD = ir.IntType(64)
_CALLER, _FUNCTION, _START, _IS_CHECK = range(4)


class Call(NamedTuple):
    kernel: Any
    arguments: Callable[[int], tuple[Any, ...]]
    """It gives them for a step. They may differ only in where their arrays start."""


class Tape:
    def __init__(self, calls: Sequence[Call]) -> None:
        self._kept, rows, words = [], [], [(0, 0)]
        for call in calls:
            first, second = call.arguments(0), call.arguments(1)
            self._kept.append((first, second))
            caller, function, is_check = _compiled(call.kernel, tuple(map(numba.typeof, first)))
            rows.append((caller, function, len(words), is_check))
            words += [(a, b - a) for a, b in zip(_words(first), _words(second), strict=True)]
        self._calls, self._words = np.array(rows, np.int64), np.array(words, np.int64)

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


def _words(value: Any) -> Iterator[int]:
    """An argument as Numba passes it on: tuples and arrays member by member."""
    if isinstance(value, tuple):
        for member in value:
            yield from _words(member)
    elif isinstance(value, np.ndarray):
        data = value.__array_interface__["data"][0]
        yield from (0, 0, value.size, value.itemsize, data, *value.shape, *value.strides)
    else:
        yield int(np.float64(value).view(np.int64) if isinstance(value, float) else value or 0)


@cache
def _compiled(function: Any, types: tuple[Any, ...]) -> tuple[int, int, bool]:
    """The code that calls a kernel with a tape's words, the kernel's own, and if it can fail."""
    function.compile(types)
    found = function.overloads[types]
    returned = found.signature.return_type
    kind = found.target_context.call_conv.get_function_type(returned, types)
    module = ir.Module()
    caller = ir.Function(module, ir.FunctionType(ir.VoidType(), [_WORD] * 4), "f")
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
