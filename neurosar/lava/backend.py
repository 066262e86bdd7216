"""Lava as a back end: all samples go through one run, in a worker process."""

import tempfile
from collections.abc import Callable, Iterator

from neurosar.data.feed import Feed
from neurosar.errors import NeurosarError
from neurosar.lava.host import Readout
from neurosar.lava.install import lava_python
from neurosar.lava.job import LavaJob
from neurosar.lava.order import input_rows
from neurosar.lava.stock import lower
from neurosar.lava.supervisor import supervise
from neurosar.lava.tape import Reel
from neurosar.mapping.traffic import Traffic
from neurosar.network.graph import Network
from neurosar.runs.provenance import as_hashed
from neurosar.runs.results import Results

_BATCH_VALUES = 1 << 20


def run_lava(
    network: Network,
    feed: Feed,
    record: frozenset[str] = frozenset(),
    progress: Callable[[int, int], None] | None = None,
    traffic: Traffic | None = None,
) -> Iterator[Results]:
    """Results for one batch after another, once Lava has run them all."""
    circuit = lower(network)
    python = lava_python()
    size = max(1, _BATCH_VALUES // (feed.steps * sum(node.size for node in network.nodes)))
    # The file has no name, so it cannot outlive the processes that hold it, however they end.
    with tempfile.TemporaryFile() as file:
        job = LavaJob(circuit, feed.samples, feed.steps, record, Reel(file.fileno()), traffic)
        for index, inputs in enumerate(feed.batches(size)):
            rows = input_rows(network, inputs, feed.steps)
            try:
                job.input.write(index * size * feed.steps, rows)
            except OSError as error:
                raise NeurosarError(
                    f"Cannot keep Lava's input in {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a folder with more room."
                ) from error
        supervise(job, lambda done: progress and progress(done, feed.samples), python)
        for first, inputs in zip(range(0, feed.samples, size), feed.batches(size), strict=False):
            hashed = list(map(as_hashed, network.inputs, inputs))
            yield Readout(job, first, inputs[0].shape[1]).results(record, traffic, hashed)
