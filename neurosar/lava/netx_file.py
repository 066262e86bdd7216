"""Writing a network as a netx file, which needs no Lava."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from neurosar.importers.netx import VERSION
from neurosar.lava.chain import Chain, Matrices
from neurosar.lava.netx_form import CONSTANT, netx_chain, rests_without_input
from neurosar.lava.rules import PROCESSES, RULES
from neurosar.lava.sigma_delta import NETX_EXPONENT
from neurosar.lava.wiring import LavaStage
from neurosar.network.graph import Network
from neurosar.network.host_work import require_no_host_part
from neurosar.network.inputs import formula
from neurosar.network.nodes import DECAY_ONE, Conv, Input, Shape
from neurosar.network.padding import role_of
from neurosar.network.shapes import per_channel
from neurosar.network.sigma_delta import IntegerSigmaDelta
from neurosar.support import hdf5
from neurosar.support.installation import __version__
from neurosar.support.overwriting import check_output

Entry = dict[str, Any]


def write_netx(network: Network, path: str | Path) -> list[str]:
    """Write a network as a netx file for lava-dl, under any name. This needs no Lava.

    Args:
        network: A network that was converted for a chip.
        path: The file to write. An existing one is replaced.

    Returns:
        Notes on what the file has no place for: the arguments to load it with, how to scale real
        input, and what is left for the host. The file's attribute `notes` holds them too.

    Raises:
        UnsupportedError: The network is in floats, has a part that only a host computes, or is not
            a chain of layers that netx can hold.
        NeurosarError: The file cannot be written, or the network was made from it.

    Example:
        ```python
        from neurosar.lava.netx_file import write_netx

        for note in write_netx(neurosar.load("net.h5"), "net.net"):
            print(note)
        ```
    """
    check_output(path, network)
    require_no_host_part(network, "A netx file", "neurosar.to_lava and the Lava back end run it.")
    chain = netx_chain(network)
    hdf5.save(Path(path), lambda raw: write_chain(chain, raw))
    return _notes(chain)


def write_chain(chain: Chain, raw: IO[bytes]) -> None:
    with h5py.File(raw, "w", libver=hdf5.WITH_CHECKSUMS) as file:
        file.attrs.update(format="neurosar netx", version=VERSION, written_by=__version__)
        file.attrs.update(load_arguments(chain), notes=_notes(chain))
        if chain.has_input_neurons and (node := chain.wiring.input.graded[0]).step:
            file.attrs.update(input_step=node.step, input_limit=node.limit)
        # A group that HDF5 makes on the way to another carries the time of day.
        if steps := chain.wiring.network.steps:
            file.create_group("simulation").update(Ts=1, tSample=steps)
        layers = file.create_group("layer")
        for index, layer in enumerate(_layers(chain)):
            group = layers.create_group(str(index))
            for key, value in layer.items():
                data = np.bytes_(value) if isinstance(value, str) else value
                # HDF5 has no checksum for a single value.
                group.create_dataset(key, data=data, fletcher32=np.ndim(data) > 0)


def load_arguments(chain: Chain) -> dict[str, int]:
    """Return the arguments of netx's Network that no file can hold, beside `reset_interval`."""
    source = chain.wiring.layers[0] if chain.is_sigma_delta else chain.wiring.input
    bits = max(source.message_bits, chain.wiring.input.message_bits)
    return {"reset_offset": chain.reset_offset, "input_message_bits": bits}


def _layers(chain: Chain) -> Iterator[Entry]:
    source = chain.wiring.input
    layer: Entry = {"type": "input", "shape": source.shape}
    if chain.has_input_neurons:
        gain, offset = _whole_transform(source.graded[0]) or (1, 0)
        layer |= {"weight": gain, "bias": offset} | _neurons(chain.wiring.layers[0], source.shape)
    yield layer
    for stage, synapses in chain.synapses.items():
        if isinstance(synapses, Conv):
            settings = ("shape", "weight", "stride", "padding", "dilation", "groups")
            layer = {"type": "conv"} | {key: getattr(synapses, key) for key in settings}
        else:
            if len(layer["shape"]) > 1:
                yield {"type": "flatten", "shape": (synapses.weight.shape[1],)}
            layer = {"shape": (stage.size,)} | _dense(synapses)
        yield layer | _neurons(stage, layer["shape"])


def _dense(synapses: Matrices) -> Entry:
    if synapses.recurrent is not None:
        return {"type": "dense_rec", "weight": synapses.weight, "weight_rec": synapses.recurrent}
    layer = {"type": "dense", "weight": synapses.weight}
    if (delay := synapses.delay) is None:
        return layer
    if (delay == delay[:, :1]).all():
        return layer | {"delay": delay[:, 0]}
    # netx takes a row of delays for the outputs whenever its length fits them.
    by_input = (delay == delay[0]).all() and len(delay) != delay.shape[1]
    return layer | {"delay": delay[0] if by_input else delay}


def _neurons(stage: LavaStage, shape: Shape) -> Entry:
    node, threshold = stage.neurons[0], stage.parameter("threshold")[0]
    if isinstance(node, IntegerSigmaDelta):
        entry: Entry = {"neuron/type": "SDNN"}
        entry |= {"neuron/activation": "relu"} if node.has_delta else {"neuron/sigma_output": True}
        threshold, bias = threshold >> NETX_EXPONENT, stage.parameter("offset") >> NETX_EXPONENT
    else:
        alpha, beta = (DECAY_ONE - stage.parameter(name)[0] for name in ("alpha", "beta"))
        entry = {"neuron/type": "CUBA", "neuron/iDecay": alpha, "neuron/vDecay": beta}
        bias = stage.parameter("bias")
    entry["neuron/vThMant"], bias = threshold, bias.reshape(shape)
    if bias.any():
        # Unlike weights and shapes, a bias for each neuron is read in Lava's order.
        shared = per_channel(bias, shape)
        entry["bias"] = bias.T if shared is None else shared
    return entry


def _whole_transform(node: Input) -> tuple[int, int] | None:
    return None if node.gain % 1 or node.offset % 1 else (int(node.gain), int(node.offset))


def _notes(chain: Chain) -> list[str]:
    wiring = chain.wiring
    steps = wiring.network.steps
    interval = chain.interval(steps) if steps else "<steps>"
    arguments = {"reset_interval": interval} | load_arguments(chain)
    if chain.is_sigma_delta:
        del arguments["reset_interval"], arguments["reset_offset"]
    listed = ", ".join(f"{key}={value}" for key, value in arguments.items())
    notes = [
        f"Load it with netx.hdf5.Network(path, {listed}) and run it with select_tag='fixed_pt'. "
        f"The output lags the input by {chain.latency[wiring.layers[-1]]} step(s)."
    ]
    if chain.is_sigma_delta:
        notes.append(
            "netx never resets sigma-delta neurons, so a run is one sample. It also lets their "
            "state pass 24 bits, and sums wrap there. neurosar.to_lava does neither."
        )
        notes += ["Connect the input to in_layer.neuron.a_in."] * chain.has_input_neurons
    if steps and interval != steps:
        notes.append(f"Follow a sample's {steps} steps with zeros, and ignore what they give.")
    if CONSTANT in wiring.input.places:
        notes.append(f"The last input, '{CONSTANT}', brings biases. It is 1 in a sample's steps.")
    if len(wiring.input.members) > 1:
        notes.append(f"The inputs {wiring.input.label} share one port, in this order.")
    notes += [f"Give '{node.name}' as {formula(node)}." for node in wiring.input.graded]
    notes += [
        f"The convolution or pooling of {stage.label} is written out as a dense layer."
        for stage in dict.fromkeys(
            link.target
            for link in wiring.links
            if isinstance(link.synapses, Conv) and len(link.synapses.shape) > 1
        )
        if isinstance(chain.synapses.get(stage), Matrices)
    ]
    if any(role_of(node) == "subtract" for node in wiring.network.populations):
        notes.append("A subtractive reset is a recurrent synapse here, and u is the membrane.")
    if any(link.longest_delay for link in wiring.links) and not chain.is_sigma_delta:
        notes.append(_leak_note(chain))
    broken = [each for rule in RULES if rule is not PROCESSES for each in rule.broken_by(chain)]
    notes += [f"Breaks a rule of the real chip: {each}" for each in broken]
    if note := chain.output_note(wiring.layers[-1]):
        notes.append(note)
    return notes


def _leak_note(chain: Chain) -> str:
    if rests_without_input(chain):
        return (
            "netx resets neurons but not synapses. To run many samples, leave every second reset "
            "interval blank, with all inputs 0. An exported folder needs no such gaps."
        )
    return (
        "netx resets neurons but not synapses, so delayed or recurrent spikes leak into the next "
        "sample, and those that a bias causes at the start leak into the first. neurosar.to_lava "
        "and an exported folder prevent both."
    )
