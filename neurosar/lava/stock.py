"""Choosing how Lava runs a network, and saying which of the real chip's rules that keeps."""

from contextlib import suppress

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.lava.chain import Chain
from neurosar.lava.graph import Graph
from neurosar.lava.rules import PROCESSES, RULES
from neurosar.network.graph import Network, once_per_network
from neurosar.network.lif import LIF
from neurosar.network.padding import interval_of
from neurosar.passes.stock import exact_stock_form

_WAY_OUT = "Convert with stock=True (--stock) for a network that keeps the chip's known rules."


def lower(network: Network) -> Chain | Graph:
    """Lay a network out for Lava: as a chain for netx if that is exact, or else as a graph."""
    if _is_all_lif(network) and not network.stock:  # netx resets no other neurons
        with suppress(UnsupportedError):
            return Chain(network)
    return Graph(network)


def handed_over(network: Network) -> Chain | Graph:
    """As `lower`, but built from stock parts if they alone give the same in the same steps."""
    circuit = lower(network)
    built = PROCESSES.broken_by(circuit) and exact_stock_form(network, provably=True)
    return graph if built and not PROCESSES.broken_by(graph := Graph(built)) else circuit


def stock_graph(network: Network) -> Graph:
    """The network as a graph of stock processes, or else an error that says what it lacks."""
    graph = Graph(handed_over(network).wiring.network)
    if lack := lack_of_stock(graph):
        raise UnsupportedError(lack)
    return graph


def lack_of_stock(circuit: Chain | Graph) -> str | None:
    """Why a circuit needs processes of our own, and what helps, if it needs any."""
    if not (needs := PROCESSES.broken_by(circuit)):
        return None
    said = ["The network needs more than Lava's stock processes:", *needs]
    return " ".join(said + _way_out(circuit.wiring.network))


def _way_out(network: Network) -> list[str]:
    return [_WAY_OUT] * _is_all_lif(network)


def _is_all_lif(network: Network) -> bool:
    return all(isinstance(node, LIF) for node in network.populations)


def custom_needs(network: Network) -> list[str]:
    """Say why a network needs more than Lava's stock processes. This needs no Lava.

    That is the first of the chip's rules. `broken_rules` checks all of them.

    Args:
        network: A network that was converted for a chip.

    Returns:
        One sentence for each reason, with the layers that it concerns, or an empty list if stock
        processes are enough. If Lava cannot run the network at all, the one sentence says why.

    Example:
        ```python
        from neurosar.lava.stock import custom_needs

        for reason in custom_needs(neurosar.load("net.h5")):
            print(reason)
        ```
    """
    return list(_broken(network)[0])


def broken_rules(network: Network) -> list[str]:
    """Say which known rules of the real chip a network's Lava graph breaks. This needs no Lava.

    Args:
        network: A network that was converted for a chip.

    Returns:
        One sentence for each breach, with the layers that it concerns. Those of `custom_needs` come
        first. The list is empty for a network from `stock=True`.

    Example:
        ```python
        from neurosar.lava.stock import broken_rules

        for reason in broken_rules(neurosar.load("net.h5")):
            print(reason)
        ```
    """
    return [sentence for sentences in _broken(network) for sentence in sentences]


@once_per_network
def _broken(network: Network) -> list[list[str]]:
    try:
        circuit = handed_over(network)
        return [rule.broken_by(circuit) for rule in RULES]
    except NeurosarError as error:
        return [[str(error)]]


def verdict(network: Network) -> list[str]:
    """What can be said of a network and the real chip, in sentences for its user."""
    if broken := broken_rules(network):
        needs = custom_needs(network)
        said = [f"Needs more than Lava's stock processes: {need}" for need in needs]
        said += [f"Breaks a rule of the real chip: {each}" for each in broken[len(needs) :]]
        return said + _way_out(network)
    said = [
        f"Runs on Lava's stock processes only, and keeps the {len(RULES)} rules of the real chip "
        "that neurosar knows. Neither Intel's compiler nor a chip has confirmed it."
    ]
    if network.steps is None and not network.stock:
        said.append("On the chip, its number of steps must be a power of two.")
    elif network.steps and (interval := interval_of(network, network.steps)) > network.steps:
        said.append(f"On the chip, a sample's {network.steps} steps are padded to {interval}.")
    return said


def require_rules(network: Network) -> Network:
    """Refuse a network from `stock=True` that still breaks a rule."""
    if broken := broken_rules(network):
        raise UnsupportedError(
            f"stock=True cannot make this network keep the chip's rules: {' '.join(broken)} Change "
            "these layers, or convert without stock=True for a graph with processes of our own."
        )
    return network
