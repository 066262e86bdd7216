"""Gradient descent towards what the original network does on the same input."""

import math
from collections.abc import Callable, Iterator
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosar.compiler.repair.lessons import arrays_of
from neurosar.compiler.repair.running import TorchRun, over_steps, tensors_of
from neurosar.compiler.repair.tuning import Tuning
from neurosar.data.feed import Feed
from neurosar.data.front import through_front
from neurosar.network.graph import Network
from neurosar.network.lif import LIF
from neurosar.network.nodes import Node
from neurosar.network.readout_choice import gives_spikes, readout_of

_WINDOW = 4
"""Spikes drift in phase, so they are compared as counts over this many steps."""
_CURRENT = 3.0
"""The weight of the error in a layer's current, where that in spikes or in the output has 1."""
_TEMPERATURE = 0.5
"""The unit of class scores in their cross-entropy, as a share of their spread."""


def fit(
    network: Network,
    fine: Network,
    original: Network,
    feeds: Iterator[Feed],
    updates: int,
    advance: Callable[[], None],
    moves_decays: bool = False,
) -> Network:
    """The network after one update on each of the next so many feeds.

    `fine` is the float network that it was rounded from, or itself. `original` is folded.
    With `moves_decays`, those of the layers that differ from the original's are fitted too.
    """
    pairs, first = dict(_counterparts(network, original)), next(feeds)
    kept = [name for name in pairs.values() if _are_alike(fine[name], original[name])]
    free = set(pairs.values()).difference(kept) if moves_decays else ()
    with torch.inference_mode(False), torch.enable_grad():
        batch, own = arrays_of(through_front(network, first)), tensors_of(original)
        tuning = Tuning(network, fine, free, batch, first.steps)
        if not tuning.knobs:
            return network
        parameters = list(tuning.parameters())
        optimiser = torch.optim.Adam(parameters, betas=(0.8, 0.98), eps=1e-12)
        for index, feed in enumerate(islice(chain([first], feeds), updates)):
            wanted, run = (
                TorchRun(each, tensors, arrays_of(through_front(each, feed)), feed.steps)
                for each, tensors in ((original, own), (network, tuning.tensors()))
            )
            outputs = run.sequence(network.output), wanted.sequence(original.output)
            loss = _output_loss(network, *outputs)
            for mine, its in pairs.items():
                if its in kept:  # a current says more than its spikes, but only to the same neurons
                    found = run.current(its), wanted.current(its)
                else:
                    found = run.sequence(mine), wanted.sequence(its)
                loss = loss + (_CURRENT if its in kept else 1) * _error(*map(_counts, found))
            if loss.requires_grad:
                optimiser.zero_grad()
                loss.backward()
                # A loop can blow gradients up.
                if torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
                    share = (index + 0.5) / updates
                    falling = math.cos(share * math.pi / 2) ** 2
                    optimiser.param_groups[0]["lr"] = min(10 * share, falling)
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


def _are_alike(mine: Node, its: Node) -> bool:
    """Whether these are LIF neurons that do the same with the same current."""
    if not (isinstance(mine, LIF) and isinstance(its, LIF) and mine.sources and its.sources):
        return False
    fields = "shape", "alpha", "beta", "threshold", "reset", "reset_delay"
    return all(np.array_equal(getattr(mine, name), getattr(its, name)) for name in fields)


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
        loss = loss + functional.cross_entropy(mine / heat, (its / heat).softmax(1))
    return loss
