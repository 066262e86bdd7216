"""Which neurons Lava's stock LIF can stand for, and how."""

from dataclasses import replace
from typing import Literal

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.lif import LIF
from neurosar.network.neurons import Neurons
from neurosar.network.shapes import per_channel
from neurosar.targets import Hardware

Stock = bool | Literal["netx"]
"""Whether a network must keep the chip's rules, and perhaps the narrower ones of a netx file."""

LARGEST_WEIGHT = 255 << 3
"""A threshold or bias beyond this takes several synapses."""
LOWEST_EXPONENT = -8
MAX_UNROLLED = 1 << 22
"""The most weights that a convolution may become when it is written out synapse by synapse."""
MAX_PARTS = 32
"""The most processes that a layer is cut into. Each needs synapses to each of the next layer's."""


def suits_stock(hardware: Hardware) -> bool:
    """Whether a chip is digital, and each of its layers has parameters of its own."""
    is_analogue = hardware.mismatch or hardware.circuits
    return hardware.features.per_layer_parameters.value and not is_analogue


def check_stock_target(stock: Stock, hardware: Hardware | None) -> None:
    if stock not in (False, True, "netx"):
        raise UnsupportedError(f"stock is True, False or 'netx', not {stock!r}.")
    if stock and not (hardware and suits_stock(hardware)):
        raise UnsupportedError(
            f"stock=True keeps the rules of Lava and Loihi, and target "
            f"{hardware.name if hardware else 'float'} is no such chip. Choose loihi2 or loihi1."
        )


def keeps_membrane_in_current(node: Neurons) -> bool:
    """Whether the current must serve as the membrane, as a spike clears the stock voltage."""
    if not isinstance(node, LIF) or node.reset not in ("subtract", "none"):
        return False
    return bool((node.threshold < (n.LARGEST_THRESHOLD if node.is_integer else np.inf)).any())


def kinds_of(node: Neurons) -> np.ndarray:
    """For each channel, the number of the process that has its decays and its threshold."""
    assert isinstance(node, LIF)
    # A bias shifts the threshold of a membrane in the current, and floats are yet to be scaled.
    has_own = keeps_membrane_in_current(node) or not node.is_integer
    shared = [node.alpha, node.beta, node.threshold][: 2 if has_own else 3]
    settings = np.array([per_channel(each, node.shape) for each in shared]).T
    return np.unique(settings, axis=0, return_inverse=True)[1].ravel()


def beyond_stock(node: Neurons, network: Network) -> str | None:
    """Why no stock parts make these neurons, if none do."""
    if not isinstance(node, LIF):
        return "its neurons are not LIF, and no other stock process is reset between samples."
    is_read = node.name in network.read_out
    if keeps_membrane_in_current(node) and node.alpha.any() and not _only_read(node, network):
        reset = "a subtractive reset" if node.reset == "subtract" else "no reset"
        return (
            f"it has a synaptic current and {reset}, for which stock neurons would need a third "
            'state. Train with reset_mechanism="zero" and reset_delay=False.'
        )
    if node.reset == "blank" and not node.may_reset_at_once(is_read):
        return "its reset holds v at zero for a step. Train with reset_delay=False."
    if node.reset == "zero" and node.reset_delay and not node.may_reset_at_once(is_read):
        return "its voltage is read before the reset. Use reset_delay=False."
    if any(per_channel(x, node.shape) is None for x in (node.alpha, node.beta, node.threshold)):
        return "its decays or thresholds differ within a channel. Train with one for each channel."
    if (kinds := kinds_of(node).max() + 1) > MAX_PARTS:
        return (
            f"its neurons have {kinds} different settings, each of which takes a process, and the "
            f"limit is {MAX_PARTS}. Train with one decay for the layer."
        )
    return None


def _only_read(node: LIF, network: Network) -> bool:
    """Whether only the voltage of these neurons is used, and their spikes do not change it."""
    readers = [each for each in network.nodes if node.name in each.sources]
    is_sent = node.name == network.output or not all(isinstance(x, n.Membrane) for x in readers)
    return node.reset == "none" and not is_sent


def without_idle_spikes(network: Network) -> Network:
    """A float network whose second-order read-out neurons send no spikes, which none would use."""
    names = [
        node.name
        for node in network.populations
        if isinstance(node, LIF) and keeps_membrane_in_current(node) and node.alpha.any()
        if _only_read(node, network)
    ]
    never = np.array(np.inf, np.float32)
    nodes = [x.changed(threshold=never) for x in network.populations if x.name in names]
    notes = [f"Only the voltage of '{name}' is used, so it sends no spikes." for name in names]
    by_name = network.by_name | {node.name: node for node in nodes}
    return replace(network, nodes=tuple(by_name.values()), notes=(*network.notes, *notes))


def as_weights(values: np.ndarray, tolerance: int = 0) -> list[np.ndarray]:
    """Sets of weights, each of 8 bits and one exponent, that add up to these whole numbers."""
    rest, found = values.astype(np.int64), []
    while (np.abs(rest) > tolerance).any():
        is_mixed = rest.min() < 0 < rest.max()
        levels = 127 if is_mixed else 255
        unit = 1
        while np.abs(rest).max() > levels * unit and levels * unit * 2 <= LARGEST_WEIGHT:
            unit *= 2
        found.append((np.clip(np.rint(rest / unit), -levels, levels) * unit).astype(np.int16))
        rest = rest - found[-1]
    return found
