"""Importing this spares Triton's interpreter two thirds of its work, none of which has a result."""

from dataclasses import replace

from triton.runtime import interpreter

_builder, _call = interpreter.interpreter_builder, interpreter.InterpretedFunction.__call__


def _called(function, *given, **named):
    """A launch has prepared `triton.language` already. Triton's own functions need more."""
    is_ours = function.fn.__module__.startswith("neurosar.")
    return function.rewrite()(*given, **named) if is_ours else _call(function, *given, **named)


interpreter.InterpretedFunction.__call__ = _called
# It repeats all arithmetic in 64 bits, for assertions that it then leaves out.
_builder.options = replace(_builder.options, sanitize_overflow=False)
