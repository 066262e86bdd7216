"""Calling a model the way the importer found it to work, without watching."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from neurosar.importers.pytorch.calling import first_state, next_state, styles_of_shapes
from neurosar.importers.pytorch.handing import Places
from neurosar.importers.pytorch.model import first_that_works
from neurosar.importers.pytorch.outputs import selected
from neurosar.models.own_state import Rest
from neurosar.network.readout_choice import Outlet, outlet_of


@dataclass(frozen=True)
class Call:
    input_axes: tuple[int, int] | None
    """Where forward has time and batch, if it takes a whole sequence."""
    one_step: bool
    output: int | str
    time_axis: int | None
    """The output's axis of time, if it is one tensor for several steps."""
    batch_axis: int
    own_state: Rest
    no_state: object
    places: Places
    outlet: Outlet
    steps_read: int
    """How many steps of its input the model ran when it was followed, or 0 for a still image."""

    def __call__(self, model: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
        """Turn [steps, batch, ...] into [steps, batch, values], or into the one step returned."""
        steps = len(inputs)
        self.own_state.apply(model, inputs.shape[1])
        if self.input_axes:
            given: Any = [inputs.movedim((0, 1), self.input_axes).contiguous()]
        else:
            given = inputs if self.one_step else inputs[:1]
        rest, found = first_state(model, 1, (), steps, self.no_state), []
        for each in given:
            result = model(each, *rest)
            rest = next_state(model, 1, result, rest, self.places)
            found += selected(result, self.output, steps, len(given))
        if self.time_axis is None:
            whole = torch.stack([each.movedim(self.batch_axis, 0) for each in found])
        else:
            whole = found[0].movedim((self.time_axis, self.batch_axis), (0, 1))
        return whole.reshape(*whole.shape[:2], -1)


def find_call(
    model: nn.Module, shape: tuple[int, ...], steps: int, kind: str, output: int | str
) -> Call:
    """Find how to call a model. One that cannot be imported fails as in converting."""
    trace = first_that_works(model, styles_of_shapes(shape, steps, 1, kind), steps, output)
    # Steps that come apart, from several calls or in a list, are stacked in front.
    axes = (trace.network.signature.result_axes or ())[trace.is_stacked :]
    time_axis = axes.index("steps") if "steps" in axes else None
    batch_axis = axes.index("batch") if "batch" in axes else 0
    return Call(
        trace.style.axes,
        trace.is_one_step,
        output,
        time_axis,
        batch_axis,
        trace.rest,
        trace.style.no_state,
        trace.style.places,
        outlet_of(trace.network),
        0 if trace.is_still else trace.steps_run,
    )
