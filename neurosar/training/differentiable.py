"""What `Readout.values` gives, in torch, so that gradients pass through it."""

import torch

from neurosar.network.readout import Readout
from neurosar.network.signature import ROWS, Signature


def within(steps: int, lengths: torch.Tensor) -> torch.Tensor:
    """Mark the steps [steps, batch] that come before their sample's end."""
    return torch.arange(steps, device=lengths.device)[:, None] < lengths


def unpadded(array: torch.Tensor, lengths: torch.Tensor | None, fill: float = 0) -> torch.Tensor:
    """Replace what [steps, batch, ...] holds behind each sample's end."""
    if lengths is None:
        return array
    return array.where(_widened(within(len(array), lengths), array), fill)


def alike(lengths: torch.Tensor | None) -> list[tuple[int | None, torch.Tensor | slice]]:
    """Group a batch by length, as the steps and the samples to take."""
    if lengths is None:
        return [(None, slice(None))]
    return [(steps, lengths == steps) for steps in lengths.unique().tolist()]


def values_of(
    readout: Readout, output: torch.Tensor, lengths: torch.Tensor | None, signature: Signature
) -> torch.Tensor:
    """Give the values [batch, ...], or [batch, steps, ...], of an output [steps, batch, ...]."""
    if readout.is_function:
        return _of_function(readout, output, lengths, signature)
    found = _over_steps(readout, output, lengths)
    if readout.population > 1:
        groups = found.reshape(*found.shape[: 1 + readout.is_per_step], -1, readout.population)
        return groups.amin(-1) if readout.over == "first-spike" else groups.sum(-1)
    return found


def _over_steps(
    readout: Readout, output: torch.Tensor, lengths: torch.Tensor | None
) -> torch.Tensor:
    match readout.over:
        case "each-step":
            return output.transpose(0, 1)
        case "last":
            return output[-1] if lengths is None else output[lengths - 1, range(len(lengths))]
        case "max":
            return unpadded(output, lengths, -torch.inf).amax(0)
        case "first-spike":  # the number of steps until which the neuron has been silent
            silent = (output == 0).to(output) - (output - output.detach())
            return unpadded(silent.cumprod(0), lengths).sum(0)
        case "mean" if lengths is None:
            return output.mean(0)
    total = unpadded(output, lengths).sum(0)
    return total if readout.over == "sum" or lengths is None else total / _widened(lengths, total)


def _of_function(
    readout: Readout, output: torch.Tensor, lengths: torch.Tensor | None, signature: Signature
) -> torch.Tensor:
    assert readout.function is not None
    assert readout.function_shape is not None
    axes, own_axes = signature.result_axes or (*ROWS, "value"), readout.function_axes
    places = [axes.index(word) for word in ROWS if word in axes]
    steps = [len(output)] * readout.is_per_step
    found = output.new_zeros(output.shape[1], *steps, *readout.function_shape)
    for end, samples in alike(lengths):
        result = output[:end, samples] if "steps" in axes else output[-1, samples]
        result = result if "value" in axes else result[..., 0]
        given = readout.function(result.movedim([*range(len(places))], places))
        given = given.movedim(own_axes, [*range(len(own_axes))])
        found[(samples, slice(end)) if steps else samples] = given.to(found)
    return found


def _widened(array: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return array.reshape(*array.shape, *[1] * (like.ndim - array.ndim))
