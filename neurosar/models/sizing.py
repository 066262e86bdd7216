"""Measuring a torch model, as NeuroBench's static metrics do."""

import snntorch as snn
import torch
from torch import nn

from neurosar.network.model_size import ModelSize


def size_of(model: nn.Module) -> ModelSize:
    neurons = {name: x for name, x in model.named_modules() if isinstance(x, snn.SpikingNeuron)}
    # State is as large as the last batch was, and is the only thing that neurons do not save.
    state = {
        id(buffer)
        for module in neurons.values()
        for name, buffer in module.named_buffers(recurse=False)
        if name not in module.state_dict()
    }
    stored = [*model.parameters(), *(each for each in model.buffers() if id(each) not in state)]
    weights = [weight for module in model.modules() for weight in _connections(module)]
    return ModelSize(
        parameters=sum(each.numel() for each in model.parameters()),
        stored_bytes=sum(each.numel() * each.element_size() for each in stored),
        connections=sum(each.numel() for each in weights),
        zero_connections=sum(int((each == 0).sum()) for each in weights),
        neurons=tuple((name, type(x).__name__, x.reset_mechanism) for name, x in neurons.items()),
    )


def _connections(module: nn.Module) -> list[torch.Tensor]:
    if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return [module.weight]
    return list(module.parameters()) if isinstance(module, nn.RNNBase | nn.RNNCellBase) else []
