"""The tuned kernels. Each function builds one for a device, or declines by giving None.

A kernel runs on torch's current stream, and never waits for the device or reads from it.
"""

from collections.abc import Callable

import torch
from scipy.sparse import csr_array
from torch import Tensor

from neurosar.cuda.layout import Layout
from neurosar.cuda.offers import Layer, LayerKernel
from neurosar.network.nodes import Pool


def layer(offer: Layer, device: torch.device) -> LayerKernel | None:
    """Neurons, with any of their synapses."""
    return None


def pool(node: Pool, source: Layout, device: torch.device) -> Callable[[Tensor], Tensor] | None:
    """A max pool, from stored spikes [steps, samples, ...] to stored spikes."""
    return None


def tally(matrix: csr_array, device: torch.device) -> Callable[[Tensor], Tensor] | None:
    """The product `flags @ matrix.T`, from int8 0 or 1 [slots, row] to integers [slots, classes]."""
    return None


def combine(matrix: csr_array, device: torch.device) -> Callable[[Tensor], Tensor] | None:
    """The product `totals @ matrix.T`, from int32 [slots, classes] to int64 [slots, counters]."""
    return None


def poisson(
    rates: Tensor, steps: int, seed: int, first: int, stream: int, first_step: int
) -> Tensor | None:
    """What `draw_spikes` gives for float32 rates [samples, *shape], as stored spikes."""
    return None
