"""What a tuned kernel for a layer is offered, is called with, and gives back.

Every tensor is contiguous and on the device, and is never changed by who is given it. "Stored"
means [..., height, width, stored channels], as `Layout.of` the node's shape says, with zeros in the
padding. Numbers are int32 for integer neurons, and float32 for others.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from torch import Tensor

from neurosar.cuda.layout import Layout
from neurosar.network.neurons import Neurons
from neurosar.network.nodes import Synapses


class Inflow(NamedTuple):
    """Synapses that end on a layer, and what they read."""

    synapses: Synapses
    source: Layout
    is_spiking: bool
    """Spikes come as stored int8 [steps, samples, ...], and values as [steps, samples, *shape]."""


class Layer(NamedTuple):
    """A layer of neurons as it is offered, once for each network and device."""

    neurons: Neurons
    inflows: tuple[Inflow, ...]
    feedback: Synapses | None
    """Synapses that read the layer's own spikes of the step before. If a layer with them is
    declined, it is offered again with them among the `inflows`, and runs one step at a time."""


class Call(NamedTuple):
    """Some steps of some samples."""

    steps: int
    samples: int
    sources: Mapping[str, Tensor]
    """What each inflow that was `taken` reads, by the name of its synapses. The first axis of
    values can be 1, and then holds for every step."""
    extra: Tensor | None
    """The sum of all other input, stored, as [steps or 1, samples, ...]."""
    state: Mapping[str, Tensor] | None
    """The `Fired.state` of the steps before, or None at rest."""
    keeps_state: bool
    keeps_activity: bool
    keeps_traces: bool


class Fired(NamedTuple):
    """What a layer did. All but `overflows` and `state` is stored, as [steps, samples, ...]."""

    output: Tensor
    """Spikes as int8, or the values of graded neurons."""
    overflows: Tensor | None = None
    """The `Step.overflowed` of each sample, summed as integers [samples]. None stands for 0."""
    active: Tensor | None = None
    """`Step.active` as int8, if the call `keeps_activity`. Its padding may hold 0 or 1."""
    u: Tensor | None = None
    v: Tensor | None = None
    """They are as in `Trace`, if the call `keeps_traces`."""
    state: Mapping[str, Tensor] | None = None
    """If the call `keeps_state`: new tensors [samples, ...], in any form that suits the kernel."""


class LayerKernel(Protocol):
    taken: frozenset[str]
    """The names of the inflows' synapses that it sums by itself. It always sums the feedback."""

    def __call__(self, call: Call) -> Fired: ...
