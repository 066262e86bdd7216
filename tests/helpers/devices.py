"""Standing in for a GPU: input that lies on the device, and networks with a part on the host."""

import numpy as np
import torch
from host_networks import behind, dense, function, lif, network_of

from neurosar.cuda import kernels
from neurosar.cuda.arrays import DeviceArray
from neurosar.cuda.device import chosen_device
from neurosar.network import nodes as n
from neurosar.network.host_nodes import OverTime, Product, Reduce, StepRoute

SPIKES = n.Input(name="input", shape=(12,))


def decline_kernels(monkeypatch):
    """Leave everything to plain torch, which is far quicker than Triton's interpreter."""
    for name in kernels.__all__:
        monkeypatch.setattr(kernels, name, lambda *_, **__: None)


def held(array):
    """What `simulate` makes of a CUDA tensor."""
    return DeviceArray(torch.tensor(array, device=chosen_device()))


def with_a_head(steps, operation="mean", lines=("y exp a",)):
    """Each of the host's nodes, behind a layer of neurons."""
    first = dense("fc", SPIKES, 4, gain=3, mean=0.3)
    read = behind(n.Membrane, "read", cells := lif("cells", first))
    index = np.random.default_rng(0).integers(0, 4, (steps, 2, 2))
    dealt = behind(StepRoute, "dealt", read, shape=(2, 2), index=index)
    square = behind(Product, "square", dealt, dealt)
    scaled = function("scaled", [square], "y mul a gain", schedules={"gain": [0.5, 0.25, 0.1]})
    curved = function("curved", [scaled], *lines)
    most = behind(Reduce, "most", curved, shape=(2,), operation="max")
    reduced = behind(OverTime, "reduced", most, operation=operation, start=1)
    nodes = SPIKES, first, cells, read, dealt, square, scaled, curved, most, reduced
    return network_of(*nodes, dense("head", reduced, 3), steps=steps, readout="last")
