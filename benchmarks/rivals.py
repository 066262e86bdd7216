"""The simulators that neurosar is timed against, for every network of peers.py."""

from collections.abc import Callable
from copy import deepcopy
from importlib.util import find_spec
from typing import NamedTuple

import peers
import torch
from timing import peer_seconds


def fused(model):
    if isinstance(model, peers.Stack):
        return peers.FusedStack(model)
    return torch.compile(peers.FusedSiamese(model), dynamic=False)


def jelly(model):
    is_stack = isinstance(model, peers.Stack)
    return peers.Jelly(model.layers) if is_stack else peers.Jelly(peers.siamese_layers(model), 2)


def compiled_jelly(model):
    return None if isinstance(model, peers.Stack) else torch.compile(jelly(model), dynamic=False)


class Rival(NamedTuple):
    make: Callable
    """It takes the snnTorch model, and gives the rival's own or None."""
    dtype: torch.dtype = torch.float32
    is_compiled: bool = False

    def seconds(self, model, inputs, sizes, at_least=0.7):
        """Seconds a sample at the best of these batch sizes, and that size."""
        torch.compiler.reset()
        if (own := self.make(deepcopy(model))) is None:
            return None
        inputs = inputs[:, : max(sizes)].to(self.dtype)
        own.eval().to(inputs)
        return peer_seconds(lambda batch: own(batch).sum().item(), inputs, sizes, at_least)


_PLAIN = {"snnTorch": Rival(lambda model: model), "SpikingJelly": Rival(jelly)}
ON_CPU = _PLAIN | {"torch.compile in bfloat16": Rival(fused, torch.bfloat16, True)}
ON_GPU = _PLAIN | {
    "SpikingJelly, compiled in float16": Rival(compiled_jelly, torch.float16, True),
    "torch.compile": Rival(fused, is_compiled=True),
}


def available(rivals=ON_CPU, with_compile=True):
    return {
        name: rival
        for name, rival in rivals.items()
        if (with_compile or not rival.is_compiled)
        and ("Jelly" not in name or find_spec("spikingjelly"))
    }


@torch.no_grad()
def times_on_cpu(model, inputs, sizes, with_compile=True, at_least=0.7):
    """By rival, seconds a sample and the batch size.

    Each size compiles anew, so a compiled rival takes only the one at which snnTorch was best.
    """
    found = {}
    for name, rival in available(ON_CPU, with_compile).items():
        tried = [found["snnTorch"][1]] if rival.is_compiled else sizes
        found[name] = rival.seconds(model, inputs, tried, at_least)
    return found
