"""Running a network during calibration, on the back end that the conversion was given."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

from neurosar.data.feed import Feed
from neurosar.engine.backend import run_engine
from neurosar.errors import NeurosarError
from neurosar.network.graph import Network
from neurosar.runs.results import Results

Converter = TypeVar("Converter", bound=Callable[..., Network])

_ON_GPU = ContextVar("on_gpu", default=False)


def takes_backend(convert: Converter) -> Converter:
    """While this function runs, its keyword `backend` holds for `run_network`."""

    @wraps(convert)
    def converting(*given: Any, **options: Any) -> Network:
        if (backend := options.get("backend", "engine")) not in ("engine", "cuda"):
            raise NeurosarError(f"Calibration runs on 'engine' or 'cuda', not on '{backend}'.")
        if backend == "cuda":
            from neurosar.cuda.device import chosen_device

            chosen_device()  # it says what is missing, before any work is done
        token = _ON_GPU.set(backend == "cuda")
        try:
            return convert(*given, **options)
        finally:
            _ON_GPU.reset(token)

    return cast(Converter, converting)


def run_network(
    network: Network,
    feed: Feed,
    record: frozenset[str],
    threads: int | None = None,
    states: bool = True,
) -> Iterator[Results]:
    """Do as `run_engine` does."""
    if not _ON_GPU.get():
        return run_engine(network, feed, record, threads, states=states)
    from neurosar.cuda.backend import run_cuda

    return run_cuda(network, feed, record, states=states)
