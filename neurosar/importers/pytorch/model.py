"""The way into the importer of spiking torch models."""

import gc
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from neurosar.errors import NeurosarError, NoNeurons, UnsupportedError, lightened
from neurosar.importers.pytorch.caller import ModelFails
from neurosar.importers.pytorch.calling import (
    Style,
    styles_of_example,
    styles_of_shapes,
    with_each_start,
)
from neurosar.importers.pytorch.handing import UnplacedState
from neurosar.importers.pytorch.neurons import OtherReset, can_be_opened
from neurosar.importers.pytorch.outputs import Choice
from neurosar.importers.pytorch.steering import Steered
from neurosar.importers.pytorch.tape import CannotConvert, TooLarge, WrongLayout
from neurosar.importers.pytorch.trace import NeedsSteps, Trace
from neurosar.models.checkpoint import load_checkpoint
from neurosar.models.old_snntorch import ask_for_release
from neurosar.models.trained import Description, description_of, model_from
from neurosar.models.unsaved import unloaded_tensors
from neurosar.network.graph import Network
from neurosar.network.nodes import Membrane
from neurosar.network.readout_choice import with_readout

_log = logging.getLogger(__name__)
_LARGE_PROBE = 1 << 22


def import_model(
    model: Any,
    example: object,
    checkpoint: str | Path | Mapping[str, Any] | None,
    checkpoint_key: str | None,
    input_shape: Sequence[int] | Sequence[Sequence[int]] | None,
    input_kind: str | None,
    example_batch: int,
    steps: int | None,
    output: Choice,
    snntorch_version: str | None = None,
) -> Trace:
    """Load and trace a model. The arguments are those of `neurosar.convert`."""
    if isinstance(model, str | Path):
        if checkpoint is not None:
            raise NeurosarError(f"{model} is a checkpoint itself. Leave the other one out.")
        with torch.random.fork_rng([]):
            checkpoint, model = model, model_from(Path(model))
    method = model if inspect.ismethod(model) else None
    model = method.__self__ if method else model
    if not isinstance(model, nn.Module):
        raise NeurosarError(
            f"convert takes a torch module, a NIR graph or a file, not {type(model).__name__}. "
            "For a state dict, pass the model too: convert(model, example, checkpoint=state)."
        )
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(
        model, "_orig_mod"
    ):
        model = getattr(model, "_orig_mod", None) or model.module
    if checkpoint is not None:
        saved = load_checkpoint(model, checkpoint, checkpoint_key)
        if snntorch_version is None:
            ask_for_release(model, saved)
    _check_model(model)
    model = _entered_by(model, method)
    if described := checkpoint is not None and description_of(checkpoint):
        output = output or described.output
        if example is None:
            input_shape = described.input_shape if input_shape is None else input_shape
            input_kind, steps = input_kind or described.input_kind, steps or described.steps
    if (example is None) == (input_shape is None):
        raise NeurosarError(
            "Give either an example of what forward takes, or input_shape (--input-shape): one "
            "step of one sample, such as 2,64,64."
        )
    if input_shape is None:
        styles = styles_of_example(model, example, steps, input_kind, output)
    else:
        styles = styles_of_shapes(input_shape, steps, example_batch, input_kind)
    unloaded = {} if checkpoint is None else unloaded_tensors(model)
    _log.info("Following the forward pass of %s", type(model).__name__)
    trace = first_that_works(model, styles, steps, output, unloaded)
    if described:
        trace.network = as_trained(trace.network, described, output == described.output)
    return trace


def with_voltages(trace: Trace, imported: Callable[[int], Trace]) -> Trace:
    """If the output is some neurons' spikes and forward also returns their voltage, take that."""
    spikes = trace.network.output
    if spikes not in trace.network.spiking:
        return trace
    for place in range(1, 4):  # snnTorch's neurons return their voltage as the fourth at the latest
        with suppress(CannotConvert):
            other = imported(place)
            node = other.network[other.network.output]
            if not (isinstance(node, Membrane) and node.sources == (spikes,)):
                continue
            # A current comes as the voltage of other neurons, which may have the same name.
            settings = (vars(each.network[spikes]).values() for each in (trace, other))
            if all(map(np.array_equal, *settings)):
                note = f"The readout reads the voltage of '{spikes}', which is output {place}."
                other.network = replace(other.network, notes=(*other.network.notes, note))
                return other
    return trace


def as_trained(network: Network, described: Description, has_its_output: bool = True) -> Network:
    """Give a network what its checkpoint knows. The readout is for the output that was trained."""
    network = with_readout(network, described.asked_readout()) if has_its_output else network
    readout, classes = network.readout, tuple(described.classes)
    has_classes = bool(readout.population) and readout.classes(network.output_shape) == len(classes)
    return replace(
        network,
        classes=classes if has_classes else None,
        preprocessing=described.preprocessing,
        step_time=described.step_time,
    )


def _entered_by(model: nn.Module, method: Any) -> nn.Module:
    """Return a module whose forward is this method of the model, or else its own."""
    if method and method != model.forward:
        outer = nn.ModuleDict({"model": model})
        outer.forward = method  # type: ignore[method-assign]
        return outer
    if "forward" not in vars(model) and type(model).forward is nn.Module.forward:
        raise NeurosarError(
            f"{type(model).__name__} has no forward. In Python, give convert the method that runs "
            "it, as in convert(model.run, example)."
        )
    return model


def first_that_works(
    model: nn.Module,
    styles: Iterable[Style],
    steps: int | None,
    output: Choice,
    unloaded: Mapping[int, str] | None = None,
) -> Trace:
    """Try each way of calling the model, until one makes sense of what it does."""
    failures: list[tuple[tuple[bool, bool, int], NeurosarError]] = []
    if not (styles := list(with_each_start(model, styles))):
        raise NeurosarError(
            "The example's inputs must all be sequences of one length, or all have no time axis. "
            "Repeat a still one for each step."
        )
    probe_size = max(style.inputs[0].size for style in styles)
    for is_opened, style in product([False, True] if can_be_opened(model) else [False], styles):
        for samples in style.batch_sizes():
            trace = Trace(model, style, samples, output, unloaded, is_opened)
            if failures and probe_size > _LARGE_PROBE:
                gc.collect()  # A failed trace refers to itself, and holds its probes.
            try:
                return trace.run(steps)
            except NeurosarError as error:
                if type(error) in (TooLarge, NoNeurons, OtherReset, Steered, UnplacedState):
                    raise
                # Opened neurons go along with a layout that they would refuse if taken whole.
                is_doubtful = is_opened and any(type(x) is NeedsSteps for _, x in failures)
                is_layout = is_doubtful or isinstance(error, WrongLayout)
                is_real = isinstance(error, CannotConvert) and not is_layout
                rank = is_real, isinstance(error, NeedsSteps), trace.watcher.operations
                failures.append((rank, lightened(error)))
                # It ran, so only a batch size that the user chose can be what it lacked.
                if isinstance(error, CannotConvert) and style.inputs[0].shape[1] == 1:
                    break
    # The attempt that got furthest was most likely the right way to call it.
    raise _with_step_mode(max(failures, key=lambda failure: failure[0])[1], model)


def _with_step_mode(error: NeurosarError, model: nn.Module) -> NeurosarError:
    """SpikingJelly's layers take a step or a sequence, by a setting that no checkpoint holds."""
    modes = {str(getattr(module, "step_mode", "")) for module in model.modules()} & {"s", "m"}
    if modes and isinstance(error, ModelFails | WrongLayout):
        takes = {
            "m": "'m' takes whole sequences, [steps, batch, ...]",
            "s": "'s' takes one step, [batch, ...], and needs steps=N (--steps)",
        }
        said = "; ".join(takes[mode] for mode in sorted(modes))
        error.args = (f"{error} Mind the step_mode of its layers: {said}.",)
    return error


def _check_model(model: nn.Module) -> None:
    for name, tensor in model.state_dict().items():
        if not isinstance(tensor, torch.Tensor):
            continue
        if tensor.isnan().any() or (tensor.isinf().any() and not name.endswith("threshold")):
            raise NeurosarError(f"'{name}' holds NaN or infinity. Use an earlier checkpoint.")
        if tensor.dtype in (torch.float16, torch.bfloat16):
            raise UnsupportedError(f"'{name}' is {tensor.dtype}. Convert model.float() instead.")
