"""The GPU as a back end: one batch is queued while the one before it is fetched."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from neurosar.cuda.arrays import DeviceArray
from neurosar.cuda.batch import Job
from neurosar.cuda.checking import require_close, require_same
from neurosar.cuda.device import chosen_device, fetching, free_bytes, working_on
from neurosar.cuda.feeding import Fed, on_device, on_host
from neurosar.cuda.hashing import DeviceHash, Digested
from neurosar.cuda.plan import counting_for, plan_for
from neurosar.data.feed import Batch, Feed
from neurosar.data.sparse import SparseSteps
from neurosar.engine import backend as engine
from neurosar.engine.events import Hashed
from neurosar.engine.execute import execute
from neurosar.errors import NeurosarError
from neurosar.mapping.traffic import Traffic
from neurosar.network.graph import Network
from neurosar.network.host_nodes import OverTime
from neurosar.network.inputs import input_values
from neurosar.network.past import Past
from neurosar.runs.collecting import by_step, from_steps
from neurosar.runs.raster import RASTER_STEPS
from neurosar.runs.results import Results

_BATCH_BYTES = 24 << 30
"""A batch takes half of the free memory, up to this. It then hides the time of the launches."""
_PINNED_BYTES = 256 << 20
"""A batch's input and results wait in pinned memory, which the system cannot page out."""
_DEVICE = ""
"""No node has this name, under which a past keeps the device that holds it."""
_CHECKED_STEPS = 32
_CHECKED_STREAM_STEPS = 8


def run_cuda(
    network: Network,
    feed: Feed,
    record: frozenset[str] = frozenset(),
    batch_size: int | None = None,
    traffic: Traffic | None = None,
    states: bool = True,
    is_counted: bool = True,
) -> Iterator[Results]:
    """Results for one batch after another, as `run_engine` gives them."""
    first: Sequence[Any] = next(feed.read(1))
    held = [x.tensor.device for x in first if isinstance(x, DeviceArray)]
    device = chosen_device(held[0] if held else None)
    job = _job(network, device, record, traffic, states, is_counted)
    size, slots = _room(job, feed.steps, is_held=bool(held))
    if slots < feed.steps and engine.plan_for(network, traffic).can_be_cut:
        for index, batch in enumerate(feed.read(1)):
            inputs = feed.encode(on_host(batch), feed.start + index)
            yield _in_pieces(network, job, inputs, feed.steps)
        return
    size = batch_size or -(-feed.samples // -(-feed.samples // size))
    run = _Pass(network, job, feed, bool(held) and is_counted)
    waiting: list[Callable[[], Results]] = []
    for index, batch in enumerate(feed.read(size)):
        for fetch in run.queued(batch, index * size):
            yield from (each() for each in waiting)
            waiting = [fetch]
    yield waiting[0]()


def resume_cuda(
    network: Network, feed: Feed, record: frozenset[str], traffic: Traffic | None, past: Past
) -> Iterator[Results]:
    """The results of the steps that follow `past`, stretch by stretch. It advances with each."""
    device = past.before.get(_DEVICE) or past.after.setdefault(_DEVICE, chosen_device())
    inputs = next(feed.sparse_batches(feed.samples))
    return _pieces(network, _job(network, device, record, traffic), inputs, feed.steps, past)


def _job(
    network: Network,
    device: torch.device,
    record: frozenset[str],
    traffic: Traffic | None,
    states: bool = True,
    is_counted: bool = True,
) -> Job:
    with working_on(device):
        plan = plan_for(network, device)
        counting = counting_for(network, plan, traffic) if is_counted else None
    return Job(plan, counting, traffic if is_counted else None, record, states)


def _room(job: Job, steps: int, is_held: bool = False) -> tuple[int, int]:
    """The samples of so many steps that make a batch, and the slots that the device can hold."""
    plan, counted = job.plan, job.counting.slot_bytes if job.counting else 0
    slot, sample = plan.bytes_taken(job.needed, job.record)
    free = min(free_bytes(plan.device) // 2, _BATCH_BYTES)
    kept = 8 * job.counting.tallies if job.counting else 0
    kept += sum(12 * plan.nodes[name].size for name in {plan.output, *job.record})
    kept += job.traffic.matrix.shape[0] * job.traffic.dtype.itemsize if job.traffic else 0
    kept += 0 if is_held else sum(4 * node.size for node in plan.inputs)
    fitting = free // (steps * (slot + counted) + sample)
    return max(1, min(fitting, _PINNED_BYTES // (kept * steps))), free // (slot + counted)


class _Pass:
    """The batches of one feed. Input that lies on the device is hashed there."""

    def __init__(self, network: Network, job: Job, feed: Feed, is_held: bool) -> None:
        self.network, self.job, self.feed = network, job, feed
        self.hashes = [DeviceHash(job.plan.device) for _ in network.inputs] if is_held else []

    def queued(self, batch: Batch, first: int) -> Iterator[Callable[[], Results]]:
        """Queue a batch, in halves if the memory runs out. Each function waits for its results."""
        device, samples = self.job.plan.device, batch[0].shape[1]
        is_last = first + samples == self.feed.samples
        with working_on(device):
            try:
                tensors, hashed = self._computed(batch, first)
            except torch.OutOfMemoryError:
                tensors = None  # its traceback holds the tensors, so the halves wait until it ends
            if tensors is not None:
                for index, each in enumerate(self.hashes):
                    data = hashed[index].reshape(-1).view(torch.uint8)
                    tensors["hashed", index] = each.summed(data, is_last)
                held = hashed if self.hashes else []
                fetch = partial(
                    self._fetched, fetching(tensors, device), batch, first, held, is_last
                )
        if tensors is not None:
            del tensors, hashed
            yield fetch
        elif half := samples // 2:
            yield from self.queued([each[:, :half] for each in batch], first)
            yield from self.queued([each[:, half:] for each in batch], first + half)
        else:
            raise NeurosarError(
                f"One sample of {self.feed.steps:,} steps does not fit the "
                f"{free_bytes(device) / 2**30:.1f} GiB that are free on {device}. Record fewer "
                "layers, free the GPU of other work, or use the default back end, 'engine'."
            )

    def _computed(self, batch: Batch, first: int) -> tuple[Any, dict[int, torch.Tensor]]:
        plan, feed = self.job.plan, self.feed
        there: Any = [on_device(each, plan.device) for each in batch]
        encoded = feed.encode(there, feed.start + first, draw=Fed.drawn)
        inputs = list(
            map(partial(Fed.of, steps=feed.steps, integer=plan.integer), plan.inputs, encoded)
        )
        tensors = self.job.queued(inputs, feed.steps, with_raster=first == 0)
        hashed = {
            index: inputs[index].as_hashed(node)
            for index, node in enumerate(plan.inputs)
            if self.job.counting and (self.hashes or not isinstance(batch[index], SparseSteps))
        }
        tensors |= {("hashed", index): each for index, each in hashed.items()}
        # These copies can be large, so they are made where running out of memory is caught.
        return {key: each.contiguous() for key, each in tensors.items()}, hashed

    def _fetched(
        self, fetch: Callable[[], Any], batch: Batch, first: int, held: Any, is_last: bool
    ) -> Results:
        network, job, feed, found = self.network, self.job, self.feed, fetch()
        if not found["is valid"]:
            _refuse(network, feed.encode(on_host(batch), feed.start + first))
        inputs: list[Any] = [
            found.get(("hashed", index), Hashed(node, batch[index]))
            for index, node in enumerate(network.inputs)
        ]
        for index, each in enumerate(self.hashes):
            sums, inputs[index] = inputs[index], Digested(held[index])
            inputs[index].digest = each.mixed(sums, is_last)
        results = job.results(found, feed.steps, inputs)
        if (kind := job.kind(batch, resumes=False)) not in job.plan.checked:
            self._check(results, batch, first)
            job.plan.checked.add(kind)
        return results

    def _check(self, results: Results, batch: Batch, first: int) -> None:
        """Check the first, the middle and the last sample, as kernels take a batch in tiles."""
        network, job, feed, count = self.network, self.job, self.feed, batch[0].shape[1]
        samples = sorted({0, count // 2, count - 1})
        parts = [
            feed.encode(on_host([each[:, at : at + 1] for each in batch]), feed.start + first + at)
            for at in samples
        ]
        inputs = [np.concatenate([*map(np.asarray, each)], 1) for each in zip(*parts, strict=True)]
        if not network.is_integer:
            needs_all = any(isinstance(node, OverTime) for node in network.nodes)
            steps = feed.steps if needs_all else min(feed.steps, _CHECKED_STEPS)
            found, wanted = _both(network, _traced(network, job), inputs, [0, steps])
            # The traces show where rounding tips a neuron, but other kernels gave the results.
            output, tallies = (
                results.output[:steps, samples],
                results.tallies[:, :, :steps, samples],
            )
            require_close(network, replace(found, output=output, tallies=tallies), wanted)
            return
        given = Feed.of(inputs, feed.steps)
        [wanted] = engine.run_engine(
            network, given, job.record, 1, len(samples), job.states, job.traffic
        )
        require_same(results, samples, wanted)


def _refuse(network: Network, inputs: Batch) -> None:
    """Raise the host's error for input that the device found wrong."""
    for node, given in zip(network.inputs, inputs, strict=True):
        input_values(node, np.asarray(given), network.is_integer and not node.spiking)
    raise NeurosarError("The input changed while it was being simulated.")


def _at_once(network: Network, job: Job, inputs: Batch, steps: int, past: Past | None) -> Results:
    """Run input that lies on the host, and wait for it."""
    plan, with_raster = job.plan, not past or past.steps < RASTER_STEPS
    with working_on(plan.device):
        fed = [
            Fed.of(node, on_device(given, plan.device), steps, plan.integer)
            for node, given in zip(plan.inputs, inputs, strict=True)
        ]
        found = fetching(job.queued(fed, steps, with_raster, past), plan.device)()
    if not found["is valid"]:
        _refuse(network, inputs)
    if past:
        past.advance(steps)
    return job.results(found, steps, list(map(Hashed, plan.inputs, inputs)))


def _traced(network: Network, job: Job) -> Job:
    return replace(job, record=frozenset(node.name for node in network.populations), states=True)


def _both(network: Network, job: Job, inputs: Batch, cuts: list[int]) -> tuple[Results, Results]:
    """What the device and the engine give for the steps between the `cuts`, joined."""
    plan, ours, theirs = engine.plan_for(network, job.traffic), [], []
    pasts = [Past() if len(cuts) > 2 else None for _ in range(2)]
    for start, stop in pairwise(cuts):
        part, steps = _stretch(inputs, start, stop), stop - start
        ours.append(_at_once(network, job, part, steps, pasts[0]))
        theirs.append(execute(plan, part, steps, job.record, job.states, False, pasts[1]))
    return _joined(ours), _joined(theirs)


def _check_resumed(network: Network, job: Job, inputs: Batch, steps: int) -> None:
    """Check a run of its own, cut in two. A chunk may be a single step, which shows too little."""
    count = min(max(steps, _CHECKED_STREAM_STEPS), network.steps or _CHECKED_STEPS, _CHECKED_STEPS)
    starts = [np.asarray(each[:count, :3]) for each in inputs]
    repeated, cuts = [x[np.arange(count) % len(x)] for x in starts], sorted({0, count // 2, count})
    if network.is_integer:
        found, wanted = _both(network, job, repeated, cuts)
        require_same(found, range(found.output.shape[1]), wanted)
    else:
        require_close(network, *_both(network, _traced(network, job), repeated, cuts))


def _stretch(inputs: Batch, start: int, stop: int) -> Batch:
    return [each if len(each) == 1 else each[start:stop] for each in inputs]


def _pieces(network: Network, job: Job, inputs: Batch, steps: int, past: Past) -> Iterator[Results]:
    if (kind := job.kind((), resumes=True)) not in job.plan.checked:
        _check_resumed(network, job, inputs, steps)
        job.plan.checked.add(kind)
    most = max(1, _room(job, 1)[0] // inputs[0].shape[1])
    for start in range(0, steps, most):
        part = _stretch(inputs, start, start + most)
        yield _at_once(network, job, part, min(most, steps - start), past)


def _in_pieces(network: Network, job: Job, inputs: Batch, steps: int) -> Results:
    """Run a sample that the device cannot hold at once."""
    whole = _joined(list(_pieces(network, job, inputs, steps, Past())))
    final = engine.plan_for(network, job.traffic).over_time
    for key, each in by_step(whole).items():  # each step has what was found so far
        if (network.output if key == "output" else isinstance(key, tuple) and key[0]) in final:
            each[:] = each[-1]
    return replace(whole, inputs=[*map(Hashed, network.inputs, inputs)])  # type: ignore[list-item]


def _joined(parts: Sequence[Results]) -> Results:
    """The results of consecutive stretches of steps as one."""
    arrays = list(map(by_step, parts))
    whole = from_steps({key: np.concatenate([each[key] for each in arrays]) for key in arrays[0]})
    rasters = [each.raster for each in parts if each.raster is not None]
    return replace(
        whole,
        overflows=np.sum([np.asarray(each.overflows) for each in parts], 0),
        raster=np.concatenate(rasters)[:RASTER_STEPS] if rasters else None,
    )
