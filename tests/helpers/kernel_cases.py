"""Random layers for the GPU's kernels, and a way to compile those without a GPU.

Usage: TRITON_INTERPRET=0 python kernel_cases.py CAPABILITY...
"""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
import triton
from integer_networks import RESETS, Builder
from scipy.sparse import csr_array
from triton.backends.compiler import GPUTarget

from neurosar.cuda import kernels
from neurosar.cuda.layout import Layout
from neurosar.cuda.offers import Call, Inflow, Layer
from neurosar.network import nodes as n
from neurosar.network.lif import LIF


def offer_of(build, neurons, feedback=None):
    nodes = {node.name: node for node in build.nodes}
    ahead = [nodes[name] for name in neurons.sources if not feedback or name != feedback.name]
    read = [nodes[each.sources[0]] for each in ahead]
    inflows = (Inflow(s, Layout.of(x.shape), x.spiking) for s, x in zip(ahead, read, strict=True))
    return Layer(neurons, tuple(inflows), feedback)


def in_floats(offer):
    """Weights with all 24 bits in use, and neurons that behave about as the integer ones do."""

    def real(synapses):
        return replace(synapses, weight=(synapses.weight / 700).astype(np.float32), shift=0)

    node = offer.neurons
    units = {"alpha": 4096, "beta": 4096, "threshold": 700, "bias": 700, "current_bias": 700}
    fields = {key: np.float32(getattr(node, key) / unit) for key, unit in units.items()}
    kept = ("name", "shape", "sources", "reset", "reset_delay")
    return Layer(
        LIF(**fields, **{key: getattr(node, key) for key in kept}),
        tuple(each._replace(synapses=real(each.synapses)) for each in offer.inflows),
        offer.feedback and real(offer.feedback),
    )


def random_layer(seed, kind, saturate=False):
    """Of the kinds "conv", "dense", "narrowing", "values", "several" and "loop"."""
    build = Builder(seed, stock=False, saturate=saturate)

    def source(shape, spiking=True):
        return build.add(n.Input, shape, spiking=spiking)

    def varied(synapses, shift):
        """Even weights, odd ones of 9 bits, or those of 16."""
        odd = build.rng.integers(0, 2, synapses.weight.shape, np.int16)
        weight = build.pick(
            *[synapses.weight] * 2, synapses.weight + odd, synapses.weight * 99 + odd
        )
        shift += 7 * (np.abs(weight).max() > 255)
        build.nodes[-1] = replace(synapses, weight=weight, shift=int(shift))
        return build.nodes[-1]

    image = build.pick(1, 3, 8, 9, 33, 64), build.pick(3, 5), build.pick(4, 7)
    if kind == "conv":
        ahead = [varied(build.conv(source(image)), 0)]
    elif kind == "values":
        given = source(build.pick((3, 5, 4), (10, 3, 4)), spiking=False)
        ahead = [varied(build.pick(build.conv, build.dense)(given), build.pick(0, 10))]
    elif kind == "several":
        sources = source((2, 3, 5)), source((12, 3, 5)), source((1, 3, 5), spiking=False)
        ahead = [varied(build.conv(each, 7, same=True), 0) for each in sources]
    elif kind == "narrowing":
        ahead = [varied(build.dense(source(build.pick((300,), (3, 11, 9), (17, 3, 3))), 10), 0)]
    else:
        ahead = [varied(build.dense(source(build.pick((5,), (70,), (2, 5, 7)))), 0)]
    back = varied(build.dense(ahead[0], ahead[0].size), 0) if kind == "loop" else None
    reset, reset_delay = RESETS[seed % len(RESETS)]
    neurons = build.lif(*ahead, *[back] * (kind == "loop"))
    return offer_of(build, replace(neurons, reset=reset, reset_delay=reset_delay), back)


def _launch_each_kernel():
    """With the largest tiles, and with everything that a call can ask for."""
    device, build = torch.device("cpu"), Builder(0)

    def run(offer, asks_all=False):
        kernel, sources = kernels.layer(offer, device), {}
        for synapses, source, is_spiking in offer.inflows:
            values = torch.zeros(2, 3, *source.shape)
            sources[synapses.name] = source.store(values, torch.int8) if is_spiking else values
        call = Call(2, 3, sources, None, None, *[asks_all] * 3)
        state = dict.fromkeys("uv", torch.zeros(3, *kernel.layout.sides, dtype=torch.int32))
        kernel(call._replace(state=state) if asks_all else call)

    def convolution(channels, outputs, spiking=True):
        image = build.add(n.Input, (channels, 34, 34), spiking=spiking)
        weight = build.weights(outputs, channels, 3, 3)
        conv = build.add(n.Conv, (outputs, 34, 34), [image], weight=weight, padding=(1, 1))
        return offer_of(build, replace(build.lif(conv), alpha=n.zero(), bias=n.zero()))

    run(convolution(128, 128))
    run(convolution(2, 32))
    run(convolution(2, 32, spiking=False), asks_all=True)
    ahead = build.dense(build.add(n.Input, (80,), spiking=False), 256)
    back = build.dense(ahead, 256)
    run(in_floats(offer_of(build, build.lif(ahead, back), back)))
    maps = Layout.of((64, 8, 8))
    spikes = torch.zeros(2, 3, *maps.sides, dtype=torch.int8)
    kernels.pool(build.pool(build.add(n.Input, maps.shape)), maps, device)(spikes)
    matrix = csr_array(np.ones((3, maps.row), np.int64))
    kernels.tally(matrix, device)(spikes.reshape(6, -1))
    kernels.combine(matrix, device)(spikes.reshape(6, -1).int())
    kernels.poisson(torch.zeros(3, 2, 9, 9), 2, 1 << 63, 0, 0)


def compiled_for(capability, work):
    """What Triton builds for such a GPU in place of each launch. It replaces Triton's driver."""
    built, launch = [], triton.JITFunction.run
    gpu = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(gpu)
    triton.JITFunction.run = lambda *given, warmup, **options: built.append(
        launch(*given, warmup=True, **options)
    )
    work()
    triton.JITFunction.run = launch
    return built


if __name__ == "__main__":
    found = {}
    for capability in sys.argv[1:]:
        built = compiled_for(int(capability), _launch_each_kernel)
        found[capability] = [(each.name, each.metadata.shared, each.asm["ptx"]) for each in built]
    print(json.dumps(found))
