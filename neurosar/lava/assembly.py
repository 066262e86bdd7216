"""Building the Lava processes of a circuit, and connecting them."""

import io
from contextlib import redirect_stdout

import numpy as np
from lava.magma.core.process.process import AbstractProcess
from lava.proc.sdn.process import ActivationMode, Delta, Sigma, SigmaDelta

from neurosar.lava.chain import Chain, Matrices
from neurosar.lava.graph import Custom, Graph
from neurosar.lava.netx_file import load_arguments, write_chain
from neurosar.lava.order import to_port
from neurosar.lava.parts import neuron_part, synapse_part
from neurosar.lava.processes.eraser import Eraser
from neurosar.lava.processes.keeper import Keeper
from neurosar.lava.processes.network import LavaNetwork
from neurosar.lava.processes.neurons import ProgrammedNeurons
from neurosar.lava.processes.synapses import ExactSynapses
from neurosar.lava.sigma_delta import StockSigmaDelta
from neurosar.lava.takeaway.stock_graph import join, make
from neurosar.lava.wiring import LavaStage
from neurosar.network.nodes import Conv, Shape
from neurosar.network.sigma_delta import IntegerSigmaDelta


def assemble(circuit: Chain | Graph, steps: int, may_raise: bool = False) -> LavaNetwork:
    """Its processes raise errors only if they `may_raise`, as Lava hangs unless it is watched."""
    if isinstance(circuit, Chain):
        return _through_netx(circuit, steps)
    return _by_hand(circuit, steps, may_raise)


def _through_netx(chain: Chain, steps: int) -> LavaNetwork:
    # Imported here because it loads torch, which takes seconds.
    with redirect_stdout(None):  # lava-dl warns of a toolbox that only one of its demos needs
        from lava.lib.dl.netx.hdf5 import Network as NetxNetwork

    file = io.BytesIO()
    write_chain(chain, file)
    # netx divides by the largest weight, which may be 0, and takes the infinity in its stride.
    with np.errstate(divide="ignore"):
        netx = NetxNetwork(file, reset_interval=steps, **load_arguments(chain))
    netx.net_config.f.close()  # left open, a file in memory crashes Python as it exits
    blocks = dict(zip(chain.wiring.layers, netx.layers, strict=True))
    neurons = {stage: block.neuron for stage, block in blocks.items()}
    process = LavaNetwork(chain, steps, netx.inp.shape, neurons)
    process.inp.connect(netx.inp)
    if chain.has_input_neurons:
        # netx leaves this port open, and expects the same numbers to be written into the bias.
        netx.in_layer.inp.connect(netx.in_layer.neuron.a_in)
    for stage, synapses in chain.synapses.items():
        latency = chain.latency[stage]
        if isinstance(synapses, Matrices) and synapses.delay is not None:
            Eraser(blocks[stage].synapse.a_buff, steps, latency - 1, latency)
        if isinstance(synapses, Matrices) and synapses.recurrent is not None:
            Eraser(blocks[stage].synapse_rec.a_buff, steps, latency, latency)
    return process


def _by_hand(graph: Graph, steps: int, may_raise: bool) -> LavaNetwork:
    wiring, latency = graph.wiring, graph.latency
    neurons = {stage: _neurons(graph, stage, steps) for stage in wiring.layers}
    process = LavaNetwork(graph, steps, wiring.input.shape[::-1], neurons)
    for stage, made in neurons.items():
        (node,) = stage.neurons
        if isinstance(node, IntegerSigmaDelta) and not isinstance(made, ProgrammedNeurons):
            process.states[node.name] = Keeper(made, node, steps, latency[stage], may_raise)
    for link, held in graph.synapses.items():
        lag = graph.lag(link)
        if isinstance(held, Custom):
            synapses = ExactSynapses(link, lag)
        else:
            synapses = make(synapse_part(link, held, lag))
        sender = process.inp if link.source is wiring.input else neurons[link.source].s_out
        join(sender, synapses.s_in)
        join(synapses.a_out, neurons[link.target].a_in)
        if graph.leaks(link):
            buffer = synapses.a_buf if isinstance(held, Conv) else synapses.a_buff
            Eraser(buffer, steps, latency[link.source], latency[link.target])
    return process


def _neurons(graph: Graph, stage: LavaStage, steps: int) -> AbstractProcess:
    (node,), latency = stage.neurons, graph.latency[stage]
    if graph.beyond_stock(stage):
        return ProgrammedNeurons(stage, steps, latency)
    shape = stage.shape[::-1]
    if isinstance(node, IntegerSigmaDelta):
        return _sigma_delta(StockSigmaDelta(node), shape)
    return make(neuron_part(graph, stage, steps))


def _sigma_delta(stock: StockSigmaDelta, shape: Shape) -> AbstractProcess:
    node, whole = stock.node, stock.in_units(stock.exponent)
    assert whole is not None
    if stock.process == "Sigma":
        return Sigma(shape=shape)
    common = {
        "shape": shape,
        "vth": whole[0],
        "cum_error": node.cumulative_error,
        "spike_exp": stock.exponent - node.message_shift,
        "state_exp": node.message_shift,
    }
    if stock.process == "Delta":
        return Delta(**common)
    mode = ActivationMode[node.activation.upper()]
    return SigmaDelta(bias=to_port(whole[1], shape), act_mode=mode, name=node.name, **common)
