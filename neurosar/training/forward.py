"""One way to call any model: input [steps, batch, ...] to output [steps, batch, values]."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import snntorch as snn
import torch
from torch import nn

from neurosar.errors import NeurosarError, NoNeurons
from neurosar.importers.pytorch.call import Call, find_call
from neurosar.models.borrowing import rest_neurons
from neurosar.network.nodes import Shape
from neurosar.network.readout import Readout
from neurosar.network.readout_choice import Outlet
from neurosar.network.signature import Signature
from neurosar.training.settings import Settings

_TRIAL_STEPS = 11
"""A model is followed for so many steps of a sequence, unless it insists on the data's."""


@dataclass(frozen=True)
class Forward:
    """A function that runs a model from rest, with what is known of its input and output."""

    run: Callable[[torch.Tensor], torch.Tensor]
    shape: Shape
    """That of one step of one sample of the input."""
    outlet: Outlet = Outlet(())  # noqa: RUF009
    """`checked_forward` fills it in where the model was not followed."""
    fixed_steps: int | None = None
    """The length that every sequence must have, if the model takes no other."""
    has_neurons: bool = True

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.run(inputs)


def is_spiking(model: nn.Module) -> bool:
    return any(isinstance(module, snn.SpikingNeuron) for module in model.modules())


def forward_of(
    model: nn.Module,
    shape: Shape,
    settings: Settings,
    output: int | str = 0,
    sequences: bool = False,
) -> Forward:
    """Without `sequences`, an input of one step stands for all the steps of the settings."""
    if not (sequences or is_spiking(model)):
        return Forward(lambda inputs: model(inputs[0])[None], shape, has_neurons=False)
    call, fixed_steps = None, None
    # A model that declares the plain form is spared the search.
    if not getattr(model, "takes_sequences", False):
        find = partial(find_call, model, shape, kind=settings.input_kind, output=output)
        try:
            call, fixed_steps = (
                _of_sequences(find, settings.steps) if sequences else (find(settings.steps), None)
            )
        except NoNeurons:
            if is_spiking(model):
                raise
            return Forward(partial(_frame_by_frame, model), shape, has_neurons=False)

    def run(inputs: torch.Tensor) -> torch.Tensor:
        inputs = inputs if sequences else inputs.expand(settings.steps, *inputs.shape[1:])
        try:
            rest_neurons(model)
            if call:
                return call(model, inputs)
            return model.fast_forward(inputs) if _may_hurry(model) else model(inputs)  # type: ignore[operator]
        finally:
            rest_neurons(model)  # or they would keep the whole batch alive

    return Forward(run, shape, call.outlet if call else Outlet(()), fixed_steps)


def _of_sequences(find: Callable[[int], Call], steps: int) -> tuple[Call, int | None]:
    """Find how a model takes sequences, and whether only those of all the `steps`."""
    other = _TRIAL_STEPS + (steps == _TRIAL_STEPS)
    with suppress(NeurosarError):
        if (call := find(other)).steps_read == other:
            return call, None
    call = find(steps)
    if call.steps_read != steps:
        takes = f"reads {call.steps_read} steps" if call.steps_read else "takes a still image"
        raise NeurosarError(
            f"The data has sequences of up to {steps:,} steps, but the model {takes}. Let it run "
            "a step for each of its input's, or cut the data with steps (--steps)."
        )
    return call, steps


def _frame_by_frame(model: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    return model(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])


def checked_forward(
    model: nn.Module,
    shape: Shape,
    settings: Settings,
    output: int | str = 0,
    sequences: bool = False,
) -> Forward:
    """Try the model on blank input, so that one that does not suit the data fails at once."""
    name = type(model).__name__
    if not any(each.requires_grad for each in model.parameters()):
        raise NeurosarError(f"{name} has no parameters to train.")
    if not (sequences or is_spiking(model)) and settings.input_kind == "spikes":  # noqa: SIM102
        if settings.steps > 1:
            raise NeurosarError(
                f"{name} has no spiking neurons, so it would see only the first of the "
                f"{settings.steps} steps of spikes. Use --input-kind values."
            )
    forward = forward_of(model.eval(), shape, settings, output, sequences)
    steps = forward.fixed_steps or min(settings.steps, _TRIAL_STEPS) if sequences else 1
    try:
        with torch.no_grad():
            found = forward(torch.zeros(steps, 2, *shape))
        if found.shape[1:2] != (2,):
            raise ValueError(f"it gives the shape {list(found.shape[1:])}")
    except Exception as error:  # the user's code
        raise NeurosarError(
            f"{name} fails on a batch of 2 {'sequences with steps' if sequences else 'images'} of "
            f"shape {list(shape)}: {error}. It must take batches of any size."
        ) from error
    if forward.outlet.shape:
        return forward
    has_steps = len(found) > 1 or (sequences and steps == 1)
    axes = (*["steps"] * has_steps, "batch", *["value"] * (found.ndim - 2))
    signature = Signature(result_axes=axes, is_summed=forward.has_neurons and not has_steps)
    usual = Readout("sum" if forward.has_neurons or has_steps else "last")
    return replace(forward, outlet=Outlet(tuple(found.shape[2:]) or (1,), signature, usual=usual))


def _may_hurry(model: nn.Module) -> bool:
    """A `fast_forward` does not call the layers, so it would pass by whatever watches them."""
    return hasattr(model, "fast_forward") and not any(
        module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
        for module in model.modules()
    )
