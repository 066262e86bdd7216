"""Sending a job to another release of Python and NumPy, as plain data and without any code.

A user's own neuron model stays behind: Lava's process asks the caller to take each of its steps.
"""

import io
import pickle
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import fields
from functools import cache, partial
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

import numpy as np
from scipy import sparse

from neurosar.errors import NeurosarError
from neurosar.network.graph import Network
from neurosar.network.neurons import Neurons, State, Step, blaming, checked_step

_PROTOCOL = 5
"""The highest that Python 3.10 reads."""
_NOT_NEEDED = dict.fromkeys(("hardware", "original", "mapping", "preprocessing", "readout"))
_KNOWN_THERE = {"builtins", "collections", "copyreg"}


class Packer(pickle.Pickler):
    """Pickles with nothing but neurosar's own classes and the built-in ones.

    Attributes:
        lines: The worker's end of the line to each layer that stays behind.
    """

    def __init__(self, file: IO[bytes], cleanup: ExitStack | None = None) -> None:
        super().__init__(file, _PROTOCOL)
        self.lines: list[Connection] = []
        self._cleanup = cleanup

    def reducer_override(self, given: Any) -> Any:
        if isinstance(given, np.ndarray | np.generic) and not given.dtype.hasobject:
            is_scalar = isinstance(given, np.generic)
            return _array, (bytearray(given.tobytes()), given.dtype.str, given.shape, is_scalar)
        if isinstance(given, np.dtype):
            return _dtype, (given.str,)
        if sparse.issparse(given):
            rows = given.tocsr()
            return _sparse, (type(given).__name__, rows.data, rows.indices, rows.indptr, rows.shape)
        if isinstance(given, Network):
            return object.__new__, (Network,), vars(given) | _NOT_NEEDED
        if isinstance(given, Neurons) and not _is_ours(type(given)):
            return self._left_behind(given)
        if isinstance(given, type) and not (_is_ours(given) or given.__module__ in _KNOWN_THERE):
            raise NeurosarError(
                f"A {given.__module__}.{given.__qualname__} cannot be sent to Lava's Python. "
                "Give it as numbers, text or arrays."
            )
        return NotImplemented

    def _left_behind(self, node: Neurons) -> tuple[Any, ...]:
        assert self._cleanup is not None
        near, far = Pipe()
        self.lines.append(self._cleanup.enter_context(far))
        threading.Thread(target=_serve, args=(node, near), daemon=True).start()
        base = next(each for each in type(node).__mro__ if _is_ours(each))
        kept = ["threshold", "bias", "state", "is_graded", "is_integer"]
        values = {name: getattr(node, name) for name in kept + [f.name for f in fields(base)]}
        return _stand_in, (type(node).__name__, base), values | {"_descriptor": far.fileno()}


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("neurosar.")


def _array(data: bytearray, dtype: str, shape: tuple[int, ...], is_scalar: bool) -> Any:
    array = np.ndarray(shape, dtype, data)
    return array[()] if is_scalar else array


def _dtype(name: str) -> np.dtype:
    return np.dtype(name)


def _sparse(
    kind: str, data: np.ndarray, indices: np.ndarray, starts: np.ndarray, shape: tuple[int, int]
) -> Any:
    return getattr(sparse, kind)(sparse.csr_array((data, indices, starts), shape))


def _packed(message: object) -> bytes:
    Packer(file := io.BytesIO()).dump(message)
    return file.getvalue()


def _serve(node: Neurons, line: Connection) -> None:
    """Answer a stand-in's requests, until the worker is gone."""
    methods: dict[str, Callable[..., Any]] = {
        "at_rest": lambda samples: dict(node.at_rest(samples)),
        "step": partial(_plain_step, node),
    }
    with line, suppress(EOFError, OSError):
        while True:
            method, arguments = pickle.loads(line.recv_bytes())
            try:
                with blaming(type(node), method):
                    answer = _packed(methods[method](*arguments))
            except NeurosarError as error:
                answer = _packed(str(error))  # as Dask makes errors pickle through its own package
            line.send_bytes(answer)


def _plain_step(node: Neurons, state: State, arriving: np.ndarray) -> Step:
    step = checked_step(node, state, arriving)
    return step._replace(state=dict(step.state))


class _Remote:
    """Neurons whose code runs in the caller, with the caller's own modules and NumPy."""

    _descriptor: int

    def at_rest(self, samples: int) -> State:
        return self._ask("at_rest", samples)

    def step(self, state: State, arriving: np.ndarray) -> Step:
        return self._ask("step", state, arriving)

    def _ask(self, method: str, *arguments: object) -> Any:
        line = _line(self._descriptor)
        line.send_bytes(_packed((method, arguments)))
        if isinstance(answer := pickle.loads(line.recv_bytes()), str):
            raise NeurosarError(answer)
        return answer


@cache
def _line(descriptor: int) -> Connection:
    return Connection(descriptor)


def _stand_in(name: str, base: type) -> object:
    return object.__new__(type(name, (_Remote, base), {}))
