"""Gradient descent towards what the original network does on the same input."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosar.compiler.repair.lessons import Lessons
from neurosar.compiler.repair.operations import as_tensor
from neurosar.compiler.repair.running import TorchRun, over_steps
from neurosar.compiler.repair.tuning import Tuning
from neurosar.engine.backend import run_engine
from neurosar.network.graph import Network
from neurosar.network.lif import LIF
from neurosar.network.readout_choice import gives_spikes, readout_of

_WINDOW = 4
"""Spikes drift in phase, so they are compared as counts over this many steps."""
_HIDDEN = 1.0
_CLASSES = 1.0
_TEMPERATURE = 0.5


@dataclass(frozen=True)
class Teacher:
    """The original network, folded, and its input for the samples that are fitted."""

    network: Network
    lessons: Lessons


def fit(
    network: Network,
    fine: Network,
    lessons: Lessons,
    teacher: Teacher,
    batches: list[np.ndarray],
    steps: int,
    advance: Callable[[], None],
) -> Network:
    """The network after one update on the first `steps` of each of these batches of samples.

    `fine` is the float network that it was rounded from, or itself.
    """
    pairs = dict(_counterparts(network, teacher.network))
    with torch.inference_mode(False), torch.enable_grad():
        tuning = Tuning(network, fine, lessons.batch(batches[0], steps), steps)
        if not tuning.knobs:
            return network
        parameters = list(tuning.parameters())
        optimiser = torch.optim.Adam(parameters, betas=(0.8, 0.98), eps=1e-12)
        for index, samples in enumerate(batches):
            given, size = teacher.lessons.feed(samples, steps), len(samples)
            [wanted] = run_engine(teacher.network, given, frozenset(pairs.values()), 1, size, False)
            run = TorchRun(network, tuning.tensors(), lessons.batch(samples, steps), steps)
            hidden = [
                _error(_counts(run.sequence(mine)), _counts(as_tensor(wanted.traces[its].signal)))
                for mine, its in pairs.items()
            ]
            loss = _output_loss(network, run.sequence(network.output), as_tensor(wanted.output))
            loss = loss + _HIDDEN * sum(hidden)
            if loss.requires_grad:
                optimiser.zero_grad()
                loss.backward()
                # A loop can blow gradients up.
                if torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
                    share = (index + 0.5) / len(batches)
                    optimiser.param_groups[0]["lr"] = min(
                        10 * share, math.cos(share * math.pi / 2) ** 2
                    )
                    optimiser.step()
            advance()
        return tuning.tuned()


def _counterparts(network: Network, original: Network) -> Iterator[tuple[str, str]]:
    """For each layer of the original, the node that now sends its spikes, and the layer."""
    for layer in original.populations:
        if isinstance(network.by_name.get(layer.name), LIF):
            names = [layer.name, f"{layer.name}/route", f"{layer.name}/max_pool"]
            found = [x for x in names if x in network.spiking and network[x].shape == layer.shape]
            yield from ((name, layer.name) for name in found[:1])


def _counts(sequence: Tensor) -> Tensor:
    return torch.stack([window.sum(0) for window in sequence.split(_WINDOW)])


def _error(found: Tensor, wanted: Tensor) -> Tensor:
    """The mean squared error, over the variance of what is wanted."""
    spread = float(wanted.var(correction=0) + 1e-3 * wanted.square().mean())
    return functional.mse_loss(found, wanted) / (spread or 1)


def _output_loss(network: Network, found: Tensor, wanted: Tensor) -> Tensor:
    """The error of the output, in the form in which the readout takes it."""
    readout, are_spikes = readout_of(network), gives_spikes(network, network.output)
    if readout.over == "first-spike":  # the steps in which a neuron has not fired yet
        return _error(*(torch.exp(-2 * each.cumsum(0)) for each in (found, wanted)))
    if readout.is_per_step or readout.is_function:
        return _error(found, wanted) + _error(_counts(found), _counts(wanted))
    mine, its = (over_steps(readout.over, each).flatten(1) for each in (found, wanted))
    loss = _error(mine, its)
    if not (are_spikes or readout.words or network.signature.is_summed or readout.over == "last"):
        loss = loss + _error(found, wanted)  # the model returns each step's values
    if readout.has_classes(network.output_shape):
        size = math.prod(network.output_shape)
        mine, its = (x[:, :size].unflatten(1, (-1, readout.population)).sum(2) for x in (mine, its))
        heat = (_TEMPERATURE * float(its.std(1).mean()) or 1) * (-1 if readout.least_wins else 1)
        loss = loss + _CLASSES * functional.cross_entropy(mine / heat, (its / heat).softmax(1))
    return loss
