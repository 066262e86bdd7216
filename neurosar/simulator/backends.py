"""What a back end is, and those that are built in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from neurosar.data.feed import Feed
from neurosar.engine.backend import plan_for, run_engine
from neurosar.engine.pieces import pieces
from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.lava.install import RELEASES
from neurosar.mapping.traffic import Traffic
from neurosar.network.graph import Network
from neurosar.network.past import Past
from neurosar.runs.results import Results

Progress = Callable[[int, int], None]


@dataclass(frozen=True, eq=False)
class Request:
    """One pass of a network over some samples.

    Attributes:
        network: The network to run.
        feed: Its input. `feed.batches(size)` gives, batch by batch, an array
            [steps, samples, ...] for each input. A first axis of 1 holds for all `feed.steps`.
        record: The names of the layers whose traces are wanted.
        traffic: What each spike causes on the cores, if they are to be counted.
        threads: The most threads to use, or None to leave it to the back end.
        batch_size: The samples to run at once, or None likewise.
        progress: Given only to a back end that `reports_progress`.
        is_counted: Whether the counts are wanted. If not, only the output is read.
    """

    network: Network
    feed: Feed
    record: frozenset[str] = frozenset()
    traffic: Traffic | None = None
    threads: int | None = None
    batch_size: int | None = None
    progress: Progress | None = None
    is_counted: bool = True


class Backend(ABC):
    """A way to run networks. Pass an instance to `neurosar.simulate` as `backend`.

    On a network for a chip, every back end gives the same outputs and counts, bit for bit.

    Attributes:
        name: What runs and reports call it.
        packages: The installed packages whose versions a run records. One that is installed
            elsewhere is given as NAME==VERSION.
        is_fast: Whether it draws chips with mismatch unasked, which takes a pass for each.
        runs_on_cluster: Whether Dask's threads may each run it on some of the samples.
        reports_progress: Whether it calls `Request.progress`. Otherwise its batches are counted.

    Example:
        ```python
        class Mine(Backend):
            name = "mine"

            def run(self, request):
                for inputs in request.feed.batches(16):
                    yield results_of(request, inputs, *my_simulation(request.network, inputs))
        ```
    """

    name: str
    packages: tuple[str, ...] = ("numpy",)
    is_fast = False
    runs_on_cluster = False
    reports_progress = False

    @abstractmethod
    def run(self, request: Request) -> Iterator[Results]:
        """The results of all samples, batch by batch and in order.

        It raises `UnsupportedError` for a network that it cannot run exactly.
        """

    def accepted(self, inputs: object) -> object:
        """What `simulate` was given, in the form in which it is checked and read."""
        return inputs

    def run_float(self, request: Request) -> Iterator[Results]:
        """Run the model as it was before conversion, for comparison."""
        return Engine().run(request)

    def resumed(self, request: Request, past: Past) -> Iterator[Results]:
        """For a `Stream`: the steps that follow `past`, stretch by stretch. It advances by each."""
        raise NotImplementedError


class Engine(Backend):
    """neurosar's own event-driven simulator, compiled by Numba."""

    name = "engine"
    packages = ("numpy", "numba")
    is_fast = runs_on_cluster = True

    def run(self, request: Request) -> Iterator[Results]:
        work = request.network, request.feed, request.record, request.threads, request.batch_size
        return run_engine(*work, traffic=request.traffic, is_counted=request.is_counted)

    def resumed(self, request: Request, past: Past) -> Iterator[Results]:
        plan, feed = plan_for(request.network, request.traffic), request.feed
        inputs = next(feed.sparse_batches(feed.samples))
        return pieces(plan, inputs, feed.steps, past, request.record)


class Lava(Backend):
    """Lava's fixed-point process models, in a worker process."""

    name = "lava"
    packages = ("numpy", *map("==".join, RELEASES.items()))  # which the worker checks
    reports_progress = True

    def run(self, request: Request) -> Iterator[Results]:
        from neurosar.lava.backend import run_lava

        work = request.network, request.feed, request.record
        return run_lava(*work, request.progress, request.traffic)


class Cuda(Backend):
    """An NVIDIA GPU, through Triton and torch."""

    name = "cuda"
    is_fast = True

    @property
    def packages(self) -> tuple[str, ...]:  # type: ignore[override]
        import triton  # some builds of torch install it under another name

        return "numpy", "numba", "torch", f"triton=={triton.__version__}"

    def accepted(self, inputs: object) -> object:
        from neurosar.cuda.device import chosen_device

        chosen_device()  # it says what is missing, before the kernels are imported
        from neurosar.cuda.feeding import left_on_device

        return left_on_device(inputs)

    def run(self, request: Request) -> Iterator[Results]:
        self.accepted(None)
        from neurosar.cuda.backend import run_cuda

        work = request.network, request.feed, request.record, request.batch_size
        return run_cuda(*work, request.traffic, is_counted=request.is_counted)

    def run_float(self, request: Request) -> Iterator[Results]:
        return self.run(request)

    def resumed(self, request: Request, past: Past) -> Iterator[Results]:
        from neurosar.cuda.backend import resume_cuda

        return resume_cuda(request.network, request.feed, request.record, request.traffic, past)


def checked_batches(backend: Backend, request: Request) -> Iterator[Results]:
    """Run a back end, and refuse results that do not cover each step and sample exactly once."""
    network, steps, left = request.network, request.feed.steps, request.feed.samples
    shape = network[network.output].shape
    for batch in backend.run(request):
        found = batch.output.shape
        if (found[0], *found[2:]) != (steps, *shape) or not 0 < found[1] <= left:
            raise NeurosarError(
                f"The back end {backend.name} gave an output of shape {list(found)}, where "
                f"{steps} steps of up to {left} more samples of shape {list(shape)} were due."
            )
        left -= found[1]
        yield batch
    if left:
        raise NeurosarError(f"The back end {backend.name} left out the last {left} samples.")


BACKENDS: dict[str, Backend] = {each.name: each for each in (Engine(), Cuda(), Lava())}


def backend_of(given: str | Backend) -> Backend:
    if isinstance(given, Backend):
        if not isinstance(getattr(given, "name", None), str):
            raise NeurosarError(f"The back end {type(given).__name__} needs a name.")
        return given
    if given not in BACKENDS:
        *others, last = map(repr, BACKENDS)
        raise NeurosarError(f"Unknown back end '{given}'. Use {', '.join(others)} or {last}.")
    return BACKENDS[given]


def backend_for_streams(given: str | Backend) -> Backend:
    backend = backend_of(given)
    if type(backend).resumed is Backend.resumed:
        raise UnsupportedError(
            f"The back end {backend.name} keeps no state between calls. Stream on 'engine' or "
            "'cuda'."
        )
    backend.accepted(None)
    return backend
