"""Measuring a torch model, as NeuroBench's static metrics do."""

from collections.abc import Iterable

import snntorch as snn
import torch
from torch import nn

from neurosar.models.borrowing import at_rest
from neurosar.network.model_size import ModelSize


def size_of(model: nn.Module) -> ModelSize:
    with at_rest(model):  # or the state of the last batch would count
        parameters, buffers = _made(model.parameters()), _made(model.buffers())
        weights = _made(weight for module in model.modules() for weight in _connections(module))
        return ModelSize(
            parameters=sum(each.numel() for each in parameters),
            stored_bytes=sum(each.numel() * each.element_size() for each in parameters + buffers),
            connections=sum(each.numel() for each in weights),
            zero_connections=sum(int((each == 0).sum()) for each in weights),
            neurons=tuple(
                (name, type(module).__name__, module.reset_mechanism)
                for name, module in model.named_modules()
                if isinstance(module, snn.SpikingNeuron)
            ),
            activations=tuple(
                name for name, x in model.named_modules() if isinstance(x, nn.ReLU | nn.Sigmoid)
            ),
        )


def _made(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """A lazy layer that never runs has no size."""
    return [each for each in tensors if not nn.parameter.is_lazy(each)]


def _connections(module: nn.Module) -> list[torch.Tensor]:
    if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return [module.weight]
    return list(module.parameters()) if isinstance(module, nn.RNNBase | nn.RNNCellBase) else []
