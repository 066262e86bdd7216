"""Putting an import to the test against the user's module, on all that could tell them apart."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from neurosar.compiler.measuring.calibration import some_of
from neurosar.compiler.measuring.import_check import Differs, OtherShape, check_import
from neurosar.data.feed import Feed
from neurosar.data.sources import make_feed
from neurosar.errors import NeurosarError
from neurosar.importers.observed import Observed
from neurosar.importers.pytorch.caller import ModelFails
from neurosar.importers.pytorch.calling import PROBE_SAMPLES
from neurosar.importers.pytorch.driving import PATTERNS, Drive
from neurosar.importers.pytorch.neurons import can_be_opened
from neurosar.importers.pytorch.readout import divides_by
from neurosar.importers.pytorch.replay import observe
from neurosar.importers.pytorch.tape import CannotConvert, WrongLayout
from neurosar.importers.pytorch.trace import Trace
from neurosar.network.evaluate import follows_steps
from neurosar.network.graph import Network
from neurosar.network.host_nodes import Function, OverTime
from neurosar.network.inputs import check_input
from neurosar.network.nodes import Delay, Pool, Scale
from neurosar.network.walks import downstream, upstream
from neurosar.passes.fold import fold
from neurosar.passes.recognise import recognise

_UPDATES_AT_ONCE = 1 << 23
"""The model's spikes and voltages are kept for about this many neuron updates at a time."""
_UPDATES_ON_DATA = 1 << 24
_FEWEST_OF_DATA = 4
_LONGEST_OF_DATA = 1000
"""Recordings and listed samples are checked in windows of at most this many steps."""
_FEW_LAYERS = 32
_LONG = 40
"""Small networks are followed for at least this many steps, to bring out slow rules."""
_LONGEST_WINDOW = 5000
"""A slice up to this long is followed past its end, as it may be a window of time."""
_OTHER_BATCH = (ModelFails, WrongLayout, OtherShape)
_DRIVEN = "currents that drive its neurons"


def proven(trace: Trace, data: object, batch_first: bool | None) -> tuple[Network, Feed | None]:
    """The trace's network, once it has passed every check, and `data` as its input."""
    can_open = not trace.is_opened and can_be_opened(trace.model)
    try:
        network, feed = _proven(
            _with_least_between(trace) if can_open else trace, data, batch_first
        )
    except (Differs, CannotConvert):
        if not can_open:
            raise
        network, feed = _proven(trace.opened(), data, batch_first)
    return recognise(network), feed


def _with_least_between(trace: Trace) -> Trace:
    """Opened neurons take in the arithmetic before them, which a chip could not do otherwise."""
    if _has_terms_between(trace.network):
        with suppress(NeurosarError):
            if not _has_terms_between((opened := trace.opened()).network):
                return opened
    return trace


def _has_terms_between(network: Network) -> bool:
    """Whether functions or loops of real values lie between layers of neurons.

    A function that changes with the step, as one BatchNorm for each does, counts before them too.
    """
    by_name, layers = network.by_name, {node.name for node in network.populations}
    between = map(by_name.__getitem__, upstream(by_name, layers) & downstream(by_name, layers))
    entering = (by_name[name] for node in network.populations for name in node.sources)
    return any(isinstance(node, Function) and follows_steps(node) for node in entering) or any(
        isinstance(node, Function)
        or (isinstance(node, Delay) and node.name in upstream(by_name, node.sources, layers))
        for node in between
    )


def _proven(trace: Trace, data: object, batch_first: bool | None) -> tuple[Network, Feed | None]:
    network, any_batch = _checked_when_driven(trace)
    folded = fold(network)

    def check(trace: Trace, inputs: Sequence[np.ndarray], on: str) -> None:
        check_import(folded, _observations(trace, inputs, any_batch), on)

    if trace.style.is_example:
        check(trace, example := trace.style.inputs, "the example")
        if any_batch and example[0].shape[1] == 1:
            with suppress(*_OTHER_BATCH):  # such as a squeeze() that takes the batch axis too
                alone = _observations(trace, example, any_batch, fewest=1)
                check_import(folded, alone, "the example alone, in a batch of one")
    if data is None:
        return network, None
    # Data of any length can calibrate, though the model may only run on its start.
    any_length = replace(network.signature, has_own_steps=False)
    feed = make_feed(replace(network, signature=any_length), data, batch_first=batch_first)
    most = max(_FEWEST_OF_DATA, feed.samples)
    some = some_of(network, feed, _UPDATES_ON_DATA, _FEWEST_OF_DATA, most, _LONGEST_OF_DATA)
    [inputs] = some.batches(some.samples)
    for node, given in zip(network.inputs, inputs, strict=True):
        check_input(node, given)
    if some.steps != trace.steps and not (trace.is_still or network.signature.has_own_steps):
        trace = trace.another(trace.samples).follow(some.steps)
    check(trace, inputs, "the data")
    if checked := network.signature.checked_steps:
        longest = replace(network.signature, checked_steps=max(checked, trace.steps))
        network = replace(network, signature=longest)
    return network, feed


def _checked_when_driven(trace: Trace) -> tuple[Network, bool]:
    """The network, and whether the model takes batches of any size."""
    if trace.samples == PROBE_SAMPLES and not trace.is_still:
        # Most models take any length and batch, and then one trial at others shows it all.
        with suppress(*_OTHER_BATCH):
            if (network := _for_any_length(trace, any_batch=True)).signature.checked_steps:
                return network, True
    any_batch = check_driven(fold(trace.network), trace)
    return _for_any_length(trace, any_batch), any_batch


def check_driven(folded: Network, trace: Trace) -> bool:
    """Check with driven neurons, and say whether the model takes batches of any size."""
    if trace.samples == PROBE_SAMPLES:  # or else it has failed on that many already
        with suppress(*_OTHER_BATCH):
            check_import(folded, _driven(trace, any_batch=True), _DRIVEN)
            return True
    check_import(folded, _driven(trace, any_batch=False), _DRIVEN)
    return False


def _of_one_length(trace: Trace) -> Network:
    """The network of a model that cannot be run for longer, so any factor may follow its steps."""
    network, signature = trace.network, trace.network.signature
    head = network.by_name.keys() - upstream(network.by_name, [x.name for x in network.populations])
    factors = [
        node
        for node in network.nodes
        if isinstance(node, Scale)
        and node.gain.size == 1
        and node.gain != 1
        and node.name not in trace.built.averaged
        and not isinstance(network[node.sources[0]], Pool)
    ]
    is_open = signature.is_summed and any(node.name in head for node in factors)
    follows = any(node.name not in head and divides_by(node, trace.steps) for node in factors)
    follows |= any(isinstance(node, OverTime | Delay) for node in map(network.__getitem__, head))
    signature = replace(
        signature, has_own_steps=not trace.is_still, result_steps=trace.steps if is_open else None
    )
    return replace(network, signature=signature, fixed_steps=network.fixed_steps or follows)


def _for_any_length(trace: Trace, any_batch: bool) -> Network:
    """The network that also does what the model does on a longer input, or else a fixed one."""
    network, signature = trace.network, trace.network.signature
    if trace.is_still:
        return _of_one_length(trace)
    steps = trace.steps + max(3, trace.steps // 4)
    is_small = _updates(network, _LONG) * PATTERNS <= _UPDATES_AT_ONCE
    if is_small and len(network.populations) <= _FEW_LAYERS:
        steps = max(steps, _LONG)
    if (longest := trace.watcher.tape.longest_slice) <= _LONGEST_WINDOW:
        steps = max(steps, longest + 3)
    longer = trace.another(2 if any_batch else trace.samples)
    try:
        longer.follow(steps)
    except NeurosarError as error:
        if isinstance(error, ModelFails) or longer.steps_run == trace.steps > 1:
            return _of_one_length(trace)
        return replace(network, fixed_steps=True)
    readings = [(network, longer)]
    if signature.is_summed:
        # A factor of 1 / steps shows only now whether it follows the number of steps.
        other = replace(signature, mean_over=None if signature.mean_over else trace.steps)
        readings.append((replace(network, signature=other), longer))
    if windows := [x for x in network.nodes if isinstance(x, OverTime) and x.start < 0]:
        # The last few steps are also all those after the first few.
        later = {x.name: replace(x, start=trace.steps + x.start) for x in windows}
        readings.append((network.with_nodes((network.by_name | later).values()), longer))
    # An example can be too short to show a delay or a loop.
    about = {key: getattr(network, key) for key in ("steps", "classes", "preprocessing")}
    readings.append((replace(longer.network, **about), trace))
    for candidate, judge in readings:
        if candidate.fixed_steps and not candidate.signature.mean_over and trace.steps > 1:
            continue
        with suppress(Differs):
            folded = fold(candidate)
            check_import(folded, _driven(judge, any_batch), _DRIVEN)
            if judge is trace:
                check_import(folded, _driven(longer, any_batch), _DRIVEN)
            is_fixed = candidate.fixed_steps and not candidate.signature.mean_over
            checked = replace(candidate.signature, checked_steps=steps)
            return replace(candidate, fixed_steps=is_fixed, signature=checked)
    return replace(network, fixed_steps=True)


def _updates(network: Network, steps: int) -> int:
    return steps * sum(node.size for node in (*network.inputs, *network.populations))


def _batch_size(trace: Trace, any_batch: bool) -> int:
    if not any_batch:
        return trace.samples
    return max(2, _UPDATES_AT_ONCE // _updates(trace.network, trace.steps))


def _driven(trace: Trace, any_batch: bool) -> Iterator[Observed]:
    """A sample for each pattern, or two with mixed patterns if the network is large."""
    is_large = _updates(trace.network, trace.steps) * PATTERNS > _UPDATES_AT_ONCE
    size = min(_batch_size(trace, any_batch), PATTERNS) if any_batch else trace.samples
    for first in range(0, 2 if is_large else PATTERNS, size):
        yield observe(trace, trace.probes(size), Drive(first, is_mixed=is_large))


def _observations(
    trace: Trace, inputs: Sequence[np.ndarray], any_batch: bool, fewest: int = 2
) -> Iterator[Observed]:
    """Inputs are repeated to fill the trace's steps, and a batch that the model insists on."""
    size, samples = _batch_size(trace, any_batch), inputs[0].shape[1]
    steps = np.arange(1 if trace.is_still else trace.steps)
    for first in range(0, samples, size):
        count = max(fewest, min(size, samples - first)) if any_batch else size
        picked = np.arange(first, first + count) % samples
        yield observe(trace, [each[:, picked][steps % len(each)] for each in inputs])
