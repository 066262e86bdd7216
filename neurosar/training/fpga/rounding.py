"""Carries the emulator's grids over to the tensors of the torch model that it was read from.

The emulator folds BatchNorms and equalises channels, so its maps and weights are the model's times
a factor for each channel. The factors are found by comparing the two on some images.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from neurosar.fpga.datapath.requantiser import first_grid
from neurosar.fpga.evaluate import activate, operate, walk
from neurosar.fpga.graph import Cnn, CnnLayer, Conv, Grid

_WEIGHTED = nn.Conv1d | nn.Conv2d | nn.Linear
_NORMS = nn.BatchNorm1d | nn.BatchNorm2d
_FITTING_ROUNDS = 8
_TOLERANCE = 0.02
"""Two things are proportional if they differ by less than this share of their size."""


class Rounder(NamedTuple):
    """Rounds a tensor onto a grid. Gradients pass straight through, except where it saturates."""

    scales: Tensor
    axis: int
    ends: tuple[int, int]

    def of_input(self, module: nn.Module, args: tuple) -> tuple:
        return self.of_output(module, args, args[0]), *args[1:]

    def of_output(self, module: nn.Module, args: tuple, x: Tensor) -> Tensor:
        scales = self.scales.to(x.device)
        zeros = torch.zeros_like(scales, dtype=torch.int32)
        return torch.fake_quantize_per_channel_affine(
            x, scales, zeros, self.axis % x.ndim, *self.ends
        )


@dataclass
class Roundings:
    inputs: dict[str, Rounder] = field(default_factory=dict)
    """What rounds the input of a module, by its name."""
    outputs: dict[str, Rounder] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)
    """Each weight's spacing and its rounded value, stacked, by the parameter's name."""
    unmatched: list[str] = field(default_factory=list)
    """The emulator's convolutions whose weights are no single parameter of the model."""

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        """Rounds the model's maps inside the block."""
        with ExitStack() as hooks:
            for name, rounder in self.inputs.items():
                module = model.get_submodule(name)
                hooks.enter_context(module.register_forward_pre_hook(rounder.of_input))
            for name, rounder in self.outputs.items():
                module = model.get_submodule(name)
                hooks.enter_context(module.register_forward_hook(rounder.of_output))
            yield


def roundings_of(model: nn.Module, exact: Cnn, quantised: Cnn, images: np.ndarray) -> Roundings:
    """`exact` is the equalised network that was quantised."""
    given, made, writers = _ends_in_model(model, images)
    found, modules = Roundings(), dict(model.named_modules())
    rounded = {layer.name: layer for layer in quantised.layers}

    def step(layer: CnnLayer, inputs: list[np.ndarray]) -> np.ndarray:
        name, result = layer.name, operate(exact, layer, inputs)
        if not isinstance(layer.operation, Conv):
            return activate(layer, result)
        if len(given[name]) != 1:
            found.unmatched.append(name)
            return activate(layer, result)
        axis, writer = _axis(modules[name]), writers[name]
        grid = quantised.grids[layer.inputs[0]]
        if rounder := _rounder(given[name][0], _ends(inputs[0], 1), grid, axis):
            found.inputs[name] = rounder
        if rounder := _rounder(made[writer], _ends(result, 1), first_grid(rounded[name]), axis):
            found.outputs[writer] = rounder
        weight = dict(modules[name].named_parameters(recurse=False)).get("weight")
        levels = (
            None if weight is None else _levels(weight, layer.operation, rounded[name].operation)
        )
        if levels is None:
            found.unmatched.append(name)
        else:
            found.weights[f"{name}.weight"] = levels
        return activate(layer, result)

    walk(exact, images, step)
    return found


def _ends_in_model(
    model: nn.Module, images: np.ndarray
) -> tuple[dict[str, list[np.ndarray]], dict[str, np.ndarray], dict[str, str]]:
    """Returns the ends of each module's inputs and output, and who writes each layer's output.

    That is the layer itself, or the BatchNorm that it feeds.
    """
    given, made, writers, results = defaultdict(list), {}, {}, {}

    def record(name: str, module: Any, args: tuple, result: Tensor) -> None:
        made[name] = _ends(result.cpu().numpy(), _axis(module))
        if isinstance(module, _WEIGHTED) and args:
            given[name].append(_ends(args[0].cpu().numpy(), _axis(module)))
            writers[name], results[name] = name, result
        elif args:
            writers.update({source: name for source, x in results.items() if x is args[0]})

    with ExitStack() as hooks, torch.no_grad():
        for name, module in model.named_modules():
            hooks.callback(setattr, module, "training", module.training)
            if isinstance(module, _WEIGHTED | _NORMS):
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
        model.eval()
        model(torch.tensor(images, device=next(model.parameters()).device))
    return given, made, writers


def _axis(module: nn.Module) -> int:
    return -1 if isinstance(module, nn.Linear) else 1


def _ends(x: np.ndarray, axis: int) -> np.ndarray:
    """Returns the least and the largest value of each channel, with 0 between them."""
    rows = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
    return np.stack([rows.min(axis=1, initial=0), rows.max(axis=1, initial=0)])


def _rounder(ours: np.ndarray, theirs: np.ndarray, grid: Grid, axis: int) -> Rounder | None:
    """Takes the ends of a tensor and of the emulator's map, which may not be the same thing."""
    if ours.shape != theirs.shape or not (is_awake := np.ptp(theirs, axis=0) > 0).any():
        return None
    factors = np.ptp(ours, axis=0) / np.where(is_awake, np.ptp(theirs, axis=0), 1)
    if not _are_close(ours, theirs * factors) or not factors.any():
        return None
    factors[factors == 0] = np.median(factors[factors > 0])
    return Rounder(torch.tensor(factors * grid.scale, dtype=torch.float32), axis, grid.ends)


def _levels(parameter: Tensor, exact: Conv, rounded: Any) -> Tensor | None:
    ours = parameter.detach().cpu().numpy()
    if ours.size != exact.weight.size or len(ours) != len(exact.weight):
        return None
    ours, theirs = ours.reshape(exact.weight.shape), exact.weight
    products, powers = ((each * theirs).sum(axis=(2, 3), keepdims=True) for each in (ours, theirs))
    factors = products / np.where(powers > 0, powers, 1)
    if not _are_close(ours, theirs * factors):
        return None
    sizes = _completed(np.abs(factors).reshape(exact.groups, -1, theirs.shape[1]))
    spacing = sizes.reshape(factors.shape) * rounded.weight_scale[:, None, None, None]
    spacing = np.broadcast_to(spacing, ours.shape)
    levels = np.stack([spacing, rounded.weight * factors])
    return torch.tensor(levels, dtype=torch.float32).reshape(2, *parameter.shape)


def _completed(factors: np.ndarray) -> np.ndarray:
    """Fills in what kernels of zeros leave open. A factor is its output's times its input's."""
    logs = np.ma.log(factors)  # which masks the zeros
    of_inputs = np.zeros(1)
    for _ in range(_FITTING_ROUNDS):
        of_outputs = (logs - of_inputs).mean(axis=2, keepdims=True).filled(0)
        of_inputs = (logs - of_outputs).mean(axis=1, keepdims=True).filled(0)
    return np.where(factors > 0, factors, np.exp(of_outputs + of_inputs))


def _are_close(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.linalg.norm(one - other) <= _TOLERANCE * np.linalg.norm(one))
