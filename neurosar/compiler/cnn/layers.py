"""An imported CNN as a network that computes the same, with neurons that have no state."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from neurosar.compiler.cnn.draft import NO_SYNAPSES, Draft, node_shape, places
from neurosar.compiler.cnn.pools import average_pool, max_pool
from neurosar.errors import UnsupportedError
from neurosar.fpga import graph as cnn
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.host_nodes import Function, Reduce
from neurosar.network.program import Instruction, Program
from neurosar.network.readout import Readout
from neurosar.network.signature import Signature
from neurosar.network.walks import in_order

_ON_THE_HOST = ("sigmoid", "tanh")
"""The activations that may end a network."""
_UNBOUNDED = 1e38


def network_of(model: cnn.Cnn, input_shape: n.Shape, output_shape: n.Shape) -> Network:
    """The shapes are those of one sample, as the torch module takes and returns it."""
    given = n.Input(name=cnn.INPUT, shape=input_shape, spiking=False)
    draft, layers = Draft(given), _activated_before_pools(model.layers)
    while isinstance(layers[-1].operation, cnn.Reshape):
        layers.pop()
    last = layers[-1].activation
    if ending := last and last.function in _ON_THE_HOST and last.function:
        layers[-1] = replace(layers[-1], activation=None)
    readers = _readers(layers)
    values = {cnn.INPUT: _reshaped(draft, given, node_shape(model.input_shape))}
    for layer in layers:
        draft.layer = layer.name
        value = _linear(draft, layer, [values[name] for name in layer.inputs], readers[layer.name])
        if layer.activation:
            value = _activated(draft, layer.activation, value)
        elif layer is layers[-1] or _needs_neurons(draft, value, readers[layer.name]):
            is_weighted = isinstance(layer.operation, cnn.Conv | cnn.Add)
            value = draft.neurons(value, activation="unit", added=not is_weighted)
        values[layer.name] = value
    if ending:
        value = _function(draft, [value], (ending, "a"))
    if model.softmax:
        value = _softmax(draft, value, is_log=model.softmax == "log_softmax")
    value = _reshaped(draft, value, output_shape or (1,))
    return Network(
        nodes=in_order(list(draft.nodes.values()), value.name),
        output=value.name,
        steps=1,
        readout=Readout("last"),
        signature=Signature(result_axes=("frames", "batch", *["value"] * len(output_shape))),
    )


def _readers(layers: list[cnn.CnnLayer]) -> dict[str, list[cnn.CnnLayer]]:
    found = defaultdict(list)
    for layer in layers:
        for name in layer.inputs:
            found[name].append(layer)
    return found


def _activated_before_pools(given: tuple[cnn.CnnLayer, ...]) -> list[cnn.CnnLayer]:
    """A ReLU commutes with a maximum, and makes most messages before the pool zero."""
    layers, readers = {layer.name: layer for layer in given}, _readers(list(given))
    for layer in given:
        is_max = isinstance(layer.operation, cnn.Pool) and layer.operation.divisors is None
        source = layers.get(layer.inputs[0])
        rises = layer.activation and layer.activation.function in ("relu", "clamp")
        is_open = source and not source.activation and len(readers[source.name]) == 1
        if (
            is_max
            and rises
            and source
            and is_open
            and not isinstance(source.operation, cnn.Reshape)
        ):
            layers[source.name] = replace(source, activation=layer.activation)
            layers[layer.name] = replace(layer, activation=None)
    return list(layers.values())


def _needs_neurons(draft: Draft, value: n.Node, readers: list[cnn.CnnLayer]) -> bool:
    """A sum waits for later neurons only if that neither repeats its synapses nor widens them."""
    form, operations = draft.forms[value.name], [layer.operation for layer in readers]
    takers = cnn.Add | cnn.Affine
    if form == "summed":
        return len(operations) > 1 or not isinstance(operations[0], takers)
    return form == "scaled" and len(operations) > 1


def _linear(
    draft: Draft, layer: cnn.CnnLayer, sources: list[n.Node], readers: list[cnn.CnnLayer]
) -> n.Node:
    source, shape = sources[0], node_shape(layer.shape)
    match operation := layer.operation:
        case cnn.Conv():
            total = _weighted(draft, operation, draft.unsummed(source), shape)
            return draft.scaled(total, offset=operation.bias)
        case cnn.Affine():
            return draft.scaled(source, operation.scale, operation.shift)
        case cnn.Pool(divisors=None):
            return max_pool(draft, operation, source)
        case cnn.Pool():
            return average_pool(draft, operation, source, shape)
        case cnn.Add():
            spread = [np.broadcast_to(places(each), layer.shape).reshape(shape) for each in sources]
            return draft.total(*map(draft.picked, sources, spread))
        case cnn.Concat():
            index = np.arange(sum(each.size for each in sources)).reshape(shape)
            sent = [draft.sent(each) for each in sources]
            return draft.add(n.Route, "route", "sent", *sent, shape=shape, index=index)
        case cnn.Reshape():
            # A dense layer takes in the gains behind a flattening, so they need no neurons.
            is_dense = len(shape) == len(readers) == 1 and _is_dense(readers[0].operation, shape)
            return _reshaped(draft, source if is_dense else draft.sent(source), shape)
        case cnn.Gather():
            return _gathered(draft, operation, source, shape)
        case cnn.Resize() | cnn.LayerNorm() | cnn.Host():
            lacking = getattr(operation, "operators", [type(operation).__name__])
            raise UnsupportedError(
                f"'{layer.name}' computes {', '.join(lacking)}, which sigma-delta neurons cannot. "
                "Take it out and train again, or emulate the model on an FPGA."
            )
    raise UnsupportedError(
        f"'{layer.name}' multiplies two maps, as a gate or attention does, and sigma-delta neurons "
        "can only add theirs. Take it out and train again, or emulate the model on an FPGA."
    )


def _reshaped(draft: Draft, value: n.Node, shape: n.Shape) -> n.Node:
    if value.shape == shape:
        return value
    index = places(value).reshape(shape)
    return draft.add(n.Route, "route", draft.forms[value.name], value, shape=shape, index=index)


def _is_dense(conv: cnn.Operation, source: n.Shape) -> bool:
    is_plain = isinstance(conv, cnn.Conv) and conv.groups == 1 and not np.any(conv.padding)
    return is_plain and len(source) == 1


def _weighted(draft: Draft, conv: cnn.Conv, source: n.Node, shape: n.Shape) -> n.Node:
    weight = conv.weight.astype(np.float32)
    if _is_dense(conv, source.shape):
        return draft.add(
            n.Dense, "weights", "summed", source, shape=shape, weight=weight[..., 0, 0]
        )
    padding = conv.padding[0][0], conv.padding[1][0]
    geometry = {"stride": conv.stride, "dilation": conv.dilation, "groups": conv.groups}
    return draft.add(
        n.Conv, "weights", "summed", source, shape=shape, weight=weight, padding=padding, **geometry
    )


def _gathered(draft: Draft, gather: cnn.Gather, value: n.Node, shape: n.Shape) -> n.Node:
    axes = gather.channels, gather.rows, gather.columns
    if any(lacks := [bool((each < 0).any()) for each in axes]):
        # A copy with one more channel, row or column of zeros, which the index -1 then finds.
        channels = value.shape[0]
        wider = tuple(side + more for side, more in zip(n.chw(value.shape), lacks, strict=True))
        weight = np.eye(channels + 1, channels) if lacks[0] else np.ones((channels, 1))
        value = draft.add(
            n.Conv,
            "padding",
            "summed",
            draft.unsummed(value),
            shape=wider,
            weight=weight.astype(np.float32)[:, :, None, None],
            groups=1 if lacks[0] else channels,
            reach=NO_SYNAPSES,
        )
    return draft.picked(value, places(value)[np.ix_(*axes)].reshape(shape))


def _activated(draft: Draft, activation: cnn.Activation, value: n.Node) -> n.Node:
    if activation.function == "relu":
        return draft.neurons(value)
    if activation.function != "clamp":
        raise UnsupportedError(
            f"'{draft.layer}' ends in {activation.function}, and sigma-delta neurons have only "
            "ReLU, ReLU6 and other clamps. Train with those, or emulate the model on an FPGA."
        )
    low, high = activation.parameters
    kind, low = ("relu", min(low, high)) if low > -_UNBOUNDED else ("unit", 0.0)
    ceiling = np.float32(high - low) if high < _UNBOUNDED else None
    above = draft.neurons(draft.scaled(value, offset=-low), activation=kind, ceiling=ceiling)
    return draft.scaled(above, offset=low)


def _function(draft: Draft, sources: list[n.Node], *lines: tuple[str, ...]) -> n.Node:
    """A function on the host of a and b. Line i gives the value that is called i."""
    instructions = tuple(Instruction(str(i), line[0], line[1:]) for i, line in enumerate(lines))
    inputs = ("a", "b")[: len(sources)]
    program = Program(instructions=instructions, output=instructions[-1].result, inputs=inputs)
    return draft.add(Function, lines[-1][0], "sent", *sources, program=program)


def _softmax(draft: Draft, scores: n.Node, is_log: bool) -> n.Node:
    """The softmax over the channels, on the host."""
    by_pixel = places(scores).reshape(scores.shape[0], -1).T
    pixel = (places(scores) % len(by_pixel)).reshape(scores.shape)

    def over_channels(value: n.Node, operation: str) -> n.Node:
        rows = draft.add(n.Route, "route", "sent", value, shape=by_pixel.shape, index=by_pixel)
        found = draft.add(
            Reduce, operation, "sent", rows, shape=rows.shape[:1], operation=operation
        )
        return draft.add(n.Route, "route", "sent", found, shape=pixel.shape, index=pixel)

    lowered = _function(draft, [scores, over_channels(scores, "max")], ("sub", "a", "b"))
    powers = _function(draft, [lowered], ("exp", "a"))
    total = over_channels(powers, "sum")
    if is_log:
        return _function(draft, [lowered, total], ("log", "b"), ("sub", "a", "0"))
    return _function(draft, [powers, total], ("div", "a", "b"))
