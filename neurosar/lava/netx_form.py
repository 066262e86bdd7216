"""Stock parts as a netx file can hold them, where a layer reads only the one before and itself."""

from dataclasses import replace

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.lava.chain import Chain, by_depth
from neurosar.lava.wiring import LavaWiring
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.lif import only_lif
from neurosar.network.padding import TIMERS, role_of, sender_of
from neurosar.network.walks import upstream
from neurosar.passes.stock import exact_stock_form

CONSTANT = "stock/one"
"""The input that brings the layers their biases."""


def netx_chain(network: Network) -> Chain:
    """The network as it is, or else its exact form in stock parts, as a chain."""
    if network.stock:
        return Chain(_in_a_row(network))
    try:
        return Chain(network)
    except UnsupportedError as refusal:
        if not (built := exact_stock_form(network, provably=False)):
            raise
        try:
            return Chain(_in_a_row(built))
        except UnsupportedError:
            raise refusal from None


def _in_a_row(network: Network) -> Network:
    """Leave out the timers, and give each layer its bias from the layer before it."""
    nodes = dict(network.by_name)
    for layer in network.populations:
        timed = {
            x.name for x in synapses_of(network, layer) if role_of(sender_of(network, x)) in TIMERS
        }
        nodes[layer.name] = layer.changed(sources=tuple(x for x in layer.sources if x not in timed))
    needed = upstream(nodes, [network.output, *(node.name for node in network.inputs)])
    nodes = {name: node for name, node in nodes.items() if name in needed}
    wiring = LavaWiring(network.with_nodes(nodes.values()))
    levels = [list(wiring.input.places), *by_depth(wiring)]
    for depth, names in enumerate(levels[1:]):
        layers = [node for node in network.populations if node.name in names]
        for each in (x for layer in layers for x in synapses_of(network, layer)):
            if role_of(network[each.sources[0]]) == "bias":
                added = _always(wiring, levels, depth)
                nodes |= {node.name: node for node in added}
                nodes[each.name] = replace(each, sources=(added[-1].name,))
    return network.with_nodes(node for node in nodes.values() if role_of(node) != "bias")


def _always(wiring: LavaWiring, levels: list[list[str]], depth: int) -> list[n.Node]:
    """Nodes, of which the last fires throughout a sample and can join the layer at this depth."""
    if depth == 0:
        return [n.Input(name=CONSTANT, shape=(1,))]
    (peer,) = wiring.stage_of[levels[depth][0]].neurons
    settings = {key: np.array(each.flat[0]) for key, each in peer.parameters.items()}
    if role_of(peer):
        # It hands on the constant input, from just below its threshold, and so rests without it.
        before, weight, above = _always(wiring, levels, depth - 1), np.full((1, 1), 2), -1
    else:
        sender = wiring.network[levels[depth - 1][0]]
        before, weight, above = [sender], np.zeros((1, sender.size)), 1
    settings["bias"] = np.array(settings["threshold"] + above)
    name, sources = f"{peer.name}/always", (before[-1].name,)
    dense = n.Dense(name=f"{name}/input", shape=(1,), sources=sources, weight=weight.astype("i2"))
    neuron = peer.changed(name=name, shape=(1,), sources=(dense.name,), **settings)
    return [*before, dense, neuron]


def rests_without_input(chain: Chain) -> bool:
    """Whether no neuron fires between two resets without input, whatever came before them."""
    network = chain.wiring.network
    return all(
        (layer.bias < layer.threshold if role_of(layer) else layer.bias <= 0).all()
        for layer in only_lif(network.populations, "netx")
    ) and all(
        link.source is link.target and link.synapses.weight.max() <= 0
        for link in chain.wiring.links
        if link.longest_delay
    )
