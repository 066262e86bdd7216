"""Running a network on a back end, and collecting the results into a Run."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from neurosar.data.feed import Feed
from neurosar.data.front import still_inputs
from neurosar.data.sources import make_feed
from neurosar.errors import NeurosarError, whole_number
from neurosar.findings import Finding, warns_of_findings
from neurosar.mapping.traffic import traffic_of
from neurosar.network.graph import Network, require_network
from neurosar.network.host_nodes import Noise
from neurosar.network.layers import (
    layers,
    multiply_accumulates,
)
from neurosar.network.neurons import Neurons
from neurosar.network.nodes import Synapses
from neurosar.network.readout import NOT_SCORES
from neurosar.network.readout_choice import Asked
from neurosar.passes.front_end import with_front
from neurosar.runs.provenance import Provenance
from neurosar.runs.run import Run
from neurosar.runs.timeline import Ragged, Timeline
from neurosar.simulator.backends import Backend, Progress, backend_of
from neurosar.simulator.building import run_of
from neurosar.simulator.jobs import Simulation
from neurosar.simulator.long_input import is_streamed, streamed
from neurosar.simulator.sharing import run_here, sharded
from neurosar.simulator.stock_runs import needed_for
from neurosar.support.overwriting import remembers_inputs

MAX_RESULT_BYTES = 16 << 30
MAX_CHIPS = 100_000
DEFAULT_CHIPS = 30

_log = logging.getLogger(__name__)


@warns_of_findings
@remembers_inputs
def simulate(
    network: Network,
    inputs: object,
    *,
    backend: str | Backend = "engine",
    labels: object = None,
    readout: Asked = None,
    steps: int | None = None,
    step_time: float | None = None,
    batch_first: bool | None = None,
    seed: int = 0,
    part: str | None = None,
    limit: int | None = None,
    record: str | Iterable[str] = (),
    compare: bool | None = None,
    chips: int | None = None,
    chip: int | None = None,
    threads: int | None = None,
    batch_size: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Run:
    """Run a network, and count its events.

    Args:
        network: What `convert`, `remap` or `load` returned.
        inputs: An array or tensor [steps, batch, ...], or for several inputs a tuple of them or a
            dict by their names; a list of samples [steps, ...] of any lengths; event arrays; a
            `Dataset`; a data set or loader of torch or Tonic; or the path of an .npz or HDF5 file,
            or of a folder or zip of event files. Real values that are the same in every step can
            be given as [batch, ...].
        backend: "engine", "cuda" for an NVIDIA GPU, "lava", or a `Backend` of your own.
        labels: The class of each sample, if `inputs` do not hold it. Other targets are shaped like
            `Run.result`, or are a list with an array for each sample.
        readout: What the output means, in place of the network's own readout: words such as
            "count", "population", "first-spike", "max", "last", "each-step", "regression" and
            "map", or a function of `Run.result` that gives each sample's scores, class or values.
        steps: How many steps an image is shown for. The default is the network's own number.
            Recordings and samples of unequal lengths are cut or padded to it, if it is given.
        step_time: The seconds in a step, by which events are binned and a report is paced. The
            default is the network's.
        batch_first: Whether an array is [batch, steps, ...], or a list holds samples and not
            steps. By default an array is not, and what could well be either is refused.
        seed: The seed of the Poisson spikes, of the model's own random numbers, and of the chips
            that are drawn with mismatch.
        part: "train", "test" or "all", of a file from `prepare` or a folder of recordings. The
            default is "test".
        limit: Use only the first so many samples.
        record: The layers whose spikes, currents and voltages go into `Run.traces`.
        compare: Whether to run the model as it was before conversion too. The default is yes,
            given labels.
        chips: On a target with mismatch, how many chips to draw for `Run.chip_predictions`. The
            default is 30, given labels, except on Lava.
        chip: Give the output, counts and recordings of this drawn chip, not of the ideal one.
        threads: How many threads the engine uses, by default one for each core.
        batch_size: How many samples it takes at once. Neither changes a result.
        scheduler: The address of a Dask scheduler, whose workers then share the samples.
        progress: A function that is called with the samples done and the samples in all.

    Returns:
        The outputs and the counts of events, for every step and sample. Of more than 2**20 steps
        that are events or too large to hold, it keeps totals and percentiles, as a `Stream` does.

    Raises:
        NeurosarError: If the input does not suit the network, or its meaning is ambiguous.
        BadFileError: If a data file cannot be read.
        UnsupportedError: If the back end cannot run this network.

    Example:
        ```python
        run = neurosar.simulate(neurosar.load("net.h5"), "test.npz")
        print(run.predictions, run.synaptic_ops.mean())
        ```
    """
    require_network(network, "simulate")
    for name, value in (("limit", limit), ("threads", threads), ("batch_size", batch_size)):
        if value is not None:
            whole_number(name, value, 1)
    backend = backend_of(backend)
    if scheduler is not None and not backend.runs_on_cluster:
        raise NeurosarError(
            f"The back end {backend.name} does not run on a cluster. Leave out scheduler "
            "(--scheduler)."
        )
    macs = multiply_accumulates(network.original or network)
    if any(isinstance(node, Noise) for node in network.nodes):  # no back end draws it
        network = with_front(network)
    accepted = backend.accepted(inputs)
    feed = make_feed(
        network,
        inputs if network.front else accepted,  # a front runs on the host
        labels=labels,
        readout=readout,
        steps=steps,
        seed=seed,
        part=part,
        batch_first=batch_first,
        step_time=step_time,
        limit=limit,
    )
    feed = feed.first(limit) if limit else feed
    chips = _chips_to_draw(network, feed, backend, chips, chip)
    recorded = recorded_layers(network, record)
    compare = feed.labels is not None if compare is None else compare
    read = feed.readout
    compare = compare and read.has_answers(network.output_shape) and not read.is_lost
    job = Simulation(
        network, read, backend, seed, chip, chips, recorded, compare, threads, batch_size
    )
    _log.info("Simulating %d samples of %d steps on %s", feed.samples, feed.steps, backend.name)
    notes = feed.notes
    if feed.labels is not None and not read.gives_scores:
        notes = *notes, Finding("labels-mismatch", NOT_SCORES)
    whole_file = Path(inputs) if isinstance(inputs, str | Path) and not limit else None
    about: dict[str, Any] = {
        "shown": job.shown,
        "still": still_inputs(network, feed),
        "notes": notes,
        "classes": feed.classes,
        "data": feed.origin,
        "synthetic": feed.synthetic,
        "multiply_accumulates": macs,
        "chip": chip,
        "step_time": feed.step_time,
    }
    needed = _result_bytes(network, feed, recorded)
    if scheduler is None and is_streamed(job, feed, needed <= MAX_RESULT_BYTES):
        return streamed(job, feed, progress, data_file=whole_file, **about)
    if needed > MAX_RESULT_BYTES:
        raise NeurosarError(
            f"The output, the recordings and the cores' counts would take "
            f"{needed / 2**30:,.0f} GiB; the limit is {MAX_RESULT_BYTES >> 30} GiB. "
            "Use fewer samples or steps, or record fewer layers."
        )
    if scheduler is None:
        outcome = run_here(job, feed, progress)
    else:
        outcome = sharded(job, feed, scheduler, progress)
    before, labels, lengths = outcome.original_values, feed.labels, feed.lengths
    if labels is not None and feed.label_ends is not None:
        labels = labels[None]
    return run_of(
        network,
        outcome.results,
        Timeline.of(feed.samples, feed.steps) if lengths is None else Ragged(lengths),
        readout=read,
        labels=labels,
        original_predictions=None if before is None else read.answers(before),
        original_scores=before if read.task == "classes" else None,
        backend=backend.name,
        chip_predictions=outcome.chip_predictions,
        provenance=Provenance.of(
            network, backend.packages, seed, outcome.input_hashes, whole_file, feed.labels
        ),
        **about,
    )


def check_chip(network: Network, chips: int | None, chip: int | None) -> bool:
    """Refuse to draw chips that are all alike, and say whether the target has mismatch."""
    for name, value in (("chips", chips), ("chip", chip)):
        if value is not None:
            whole_number(name, value, 0, MAX_CHIPS)
    has_mismatch = network.hardware is not None and network.hardware.mismatch is not None
    if (chips or chip is not None) and not has_mismatch:
        raise NeurosarError(
            f"All chips of target {network.target} are alike: its file has no mismatch. Leave out "
            "chips and chip."
        )
    return has_mismatch


def _chips_to_draw(
    network: Network, feed: Feed, backend: Backend, chips: int | None, chip: int | None
) -> int:
    has_mismatch = check_chip(network, chips, chip)
    if chips is None:
        is_wanted = feed.labels is not None and backend.is_fast and chip is None
        is_wanted = is_wanted and feed.readout.has_answers(network.output_shape)
        return DEFAULT_CHIPS if has_mismatch and is_wanted else 0
    if chips:
        feed.readout.require_answers(network.output_shape)
    return chips


def recorded_layers(network: Network, record: str | Iterable[str]) -> frozenset[str]:
    recorded = frozenset([record] if isinstance(record, str) else record or ())
    # Synapses have no signal of their own: their sums go straight into the neurons.
    signals = {node.name for node in network.nodes if not isinstance(node, Synapses)}
    front = {node.name: node for node in network.front}
    if unknown := recorded - signals - front.keys() - {network.output}:
        names = ", ".join(dict.fromkeys([*front, *(layer.name for layer in layers(network))]))
        raise NeurosarError(f"There is no layer '{min(unknown)}' to record. The layers: {names}.")
    return needed_for(network, recorded)


def _result_bytes(network: Network, feed: Feed, recorded: frozenset[str]) -> int:
    """What the output, the recordings and the cores' counts take if every step is kept."""
    by_name, traffic = {node.name: node for node in network.front}, traffic_of(network)
    nodes = [(by_name | network.by_name)[name] for name in (network.output, *recorded)]
    per_slot = sum(node.size * (9 if isinstance(node, Neurons) else 4) for node in nodes)
    per_slot += traffic.matrix.shape[0] * traffic.dtype.itemsize if traffic else 0
    return per_slot * feed.total_steps
