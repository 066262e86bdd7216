"""The last step of `stock=True`: from integers that suit stock parts to those parts."""

from dataclasses import replace

from neurosar.errors import UnsupportedError
from neurosar.lava.stock import require_rules
from neurosar.network.graph import Network
from neurosar.passes.stock import from_stock_parts
from neurosar.passes.stock_forms import Stock, beyond_stock


def as_stock(network: Network, stock: Stock) -> Network:
    """An integer network that keeps the chip's rules if `stock` asks for it, or else a refusal."""
    if not stock:
        return network
    for node in network.populations:
        if problem := beyond_stock(node, network):
            raise UnsupportedError(f"stock=True cannot build layer '{node.name}': {problem}")
    built = require_rules(from_stock_parts(network))
    if added := sum(x.size for x in built.populations) - sum(x.size for x in network.populations):
        note = (
            f"Stock parts add {added:,} neuron(s), and synapses for resets and biases. They are in "
            "the estimates of energy and time, and not in `spikes` or `synaptic_ops`."
        )
        built = replace(built, notes=(*built.notes, note))
    return built
