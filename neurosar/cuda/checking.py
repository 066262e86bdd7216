"""Comparing what a device gave with what the engine gives."""

from collections.abc import Sequence

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.graph import Network
from neurosar.network.host_nodes import HOST_ONLY
from neurosar.network.lif import LIF
from neurosar.network.neurons import Neurons
from neurosar.runs.collecting import by_step
from neurosar.runs.results import Results, Trace

_ROUNDING = 1e-3
"""Floats agree if they differ by less than this share of the largest among them."""
_LAST_BITS = 1e-6
"""The same for the floats that the host's nodes make of a chip's integers."""
_WHAT = {"output": "the output", "tallies": "the layers' counts", "cores": "the cores' counts"}


def require_same(found: Results, samples: Sequence[int], wanted: Results) -> None:
    """`wanted` has these samples of a network for a chip. Counts that were left out are skipped."""
    ours = by_step(found)
    for key, theirs in by_step(wanted).items():
        if ours[key].size and not _is_close(ours[key][:, samples], theirs, _LAST_BITS).all():
            raise _differs(_WHAT.get(key) or f"the recording of '{key[0]}'")
    assert found.overflows is not None
    if not np.array_equal(found.overflows[:, samples], np.asarray(wanted.overflows)):
        raise _differs("the overflows")


def require_close(network: Network, found: Results, wanted: Results) -> None:
    """Compare the runs of a network in floats, with all its neurons recorded.

    Rounding can tip a neuron at its threshold, after which that sample may take any course. So each
    is followed up to its first difference, which must be of that kind.
    """
    outputs, counts, wrong = [], [], []
    for sample in range(found.output.shape[1]):
        firsts = []
        for order, node in enumerate(network.populations):
            ours, theirs = (_of_sample(each.traces[node.name], sample) for each in (found, wanted))
            is_close = np.all([_is_close(*pair) for pair in zip(ours, theirs, strict=True)], 0)
            if not (by_steps := is_close.reshape(len(is_close), -1).all(1)).all():
                step = int(by_steps.argmin())
                firsts.append((step, order, _was_tipped(node, ours, theirs, step, ~is_close[step])))
        if firsts and not (first := min(firsts))[2]:
            wrong.append(network.populations[first[1]].name)
        if not firsts:
            outputs.append(_is_close(found.output[:, sample], wanted.output[:, sample]).all())
            ours_counted, theirs_counted = found.tallies[..., sample], wanted.tallies[..., sample]
            is_counted = ours_counted.size and not network.graded - network.graded_inputs
            counts.append(not is_counted or _is_close(1.0 * ours_counted, theirs_counted).all())
    # Programs and the host's nodes have thresholds that go unseen, but those tip only now and then.
    is_seen = all(isinstance(node, LIF) for node in network.populations) and not any(
        isinstance(node, HOST_ONLY) for node in network.nodes
    )
    if wrong and (is_seen or len(wrong) == found.output.shape[1]):
        raise _differs(f"the layer '{wrong[0]}'")
    for key, agreed in (("output", outputs), ("tallies", counts)):
        if agreed and not (all(agreed) if is_seen else any(agreed)):
            raise _differs(_WHAT[key])


def _of_sample(trace: Trace, sample: int) -> list[np.ndarray]:
    assert trace.u is not None
    assert trace.v is not None
    return [each[:, sample] for each in (trace.u, trace.v, trace.signal)]


def _was_tipped(
    node: Neurons, ours: list[np.ndarray], theirs: list[np.ndarray], step: int, apart: np.ndarray
) -> bool:
    """Whether the neurons got the same input, and those that came `apart` stood at a threshold."""
    if not _is_close(ours[0], theirs[0])[step].all():
        return False
    if not isinstance(node, LIF):  # its thresholds are unknown
        return True
    unreset = np.where(ours[2][step], theirs[1][step], ours[1][step])
    margin = _ROUNDING * _largest(theirs[1])
    # A reset by subtraction tests the voltage before, and can give back the threshold that it took.
    tested = unreset, unreset - node.threshold, theirs[1][max(step - 1, 0)]
    is_near = [np.abs(each - node.threshold) <= margin for each in tested]
    return bool(np.any(is_near, 0)[apart].all())


def _largest(values: np.ndarray) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _is_close(ours: np.ndarray, theirs: np.ndarray, share: float = _ROUNDING) -> np.ndarray:
    if ours.dtype.kind != "f":
        return ours == theirs
    return np.isclose(ours, theirs, 0, share * _largest(theirs), equal_nan=True)


def _differs(what: str) -> NeurosarError:
    return NeurosarError(
        f"The back end cuda and the engine differ in {what}, on the samples that are checked when "
        "a network first runs on a device. Use the default back end, 'engine', and please report "
        "this with the GPU's name and the versions of torch and Triton."
    )
