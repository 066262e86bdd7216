"""The changes without which a target cannot take a network."""

from neurosar.compiler.compiling import Compilation
from neurosar.compiler.repair.lessons import arrays_of
from neurosar.compiler.rewriting import split
from neurosar.data.feed import Feed
from neurosar.data.front import through_front
from neurosar.errors import some_names
from neurosar.network.graph import Network
from neurosar.passes.chip_rules import neurons_problem
from neurosar.passes.fold import fold
from neurosar.passes.plain_neurons import plain_neurons
from neurosar.passes.pool_after_neuron import pool_after_neuron
from neurosar.passes.spike_input import spike_input


def changed_for_target(
    job: Compilation, samples: Feed, moves_pools: bool
) -> tuple[Network, list[str]]:
    """The folded network that the target has neurons and input for, and its changes in words."""
    hardware, words = job.hardware, []
    folded = fold(job.imported)
    rest, network = job.cut(folded, moves_pools)
    if (moves_pools or hardware) and pool_after_neuron(rest)[1]:
        rest, _ = job.cut(folded, moves_pools=True)
        moved, names = pool_after_neuron(rest)
        network = job.folded(moved)
        words.append(f"the max-pool behind the neurons of {some_names(names)}")
    if hardware is None:
        return network, words
    if not hardware.ranges.graded_spike_bits.value:
        arrays = arrays_of(through_front(network, samples))
        seen = {node.name: array for node, array in zip(network.inputs, arrays, strict=True)}
        network, coded = spike_input(network, hardware, seen)
        words += [
            f"spikes at {levels} levels within the data's range for the values of {name}"
            for name, levels in coded.items()
        ]
    network, changes = plain_neurons(
        network, hardware, lambda within, layer: neurons_problem(within, layer, hardware, job.stock)
    )
    return network, words + [f"{what} for {some_names(names)}" for what, names in changes.items()]


def with_split_fan_in(
    job: Compilation, network: Network, samples: Feed, is_asked: bool
) -> tuple[Network, list[str]]:
    """The network with the fan-ins split that no core holds. `samples` are behind its front."""
    can_split = job.hardware and job.hardware.features.per_layer_parameters.value
    if not (is_asked or (can_split and job.plan.pins is not None)):
        return network, []
    network, names = split(network, job.hardware, job.bits, samples)
    return network, [f"a split fan-in for {some_names(names)}"] * bool(names)
