"""The changes of a network's function that a user can ask for. Each one's effect is measured."""

import math
from dataclasses import replace

import numpy as np

from neurosar.compiler.measuring.fidelity import Behaviour
from neurosar.data.feed import Feed
from neurosar.engine.backend import run_engine
from neurosar.errors import NeurosarError
from neurosar.findings import Finding
from neurosar.mapping.fan_in import overfull
from neurosar.mapping.wiring import CoreWiring
from neurosar.network.coremap import limits_of
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.passes.fold import fold
from neurosar.passes.pool_after_neuron import pool_after_neuron
from neurosar.passes.split_fan_in import split_fan_in
from neurosar.targets import Hardware

REWRITES = ("pool-after-neuron", "split-fan-in")

_TYPICAL_STEPS = 512


def rewrites_of(given: str | list[str] | tuple[str, ...] | None) -> list[str]:
    """The rewrites that the user named, in the order in which they apply."""
    wanted = {given} if isinstance(given, str) else set(given or ())
    if unknown := wanted.difference(REWRITES):
        raise NeurosarError(f"Unknown rewrite '{min(unknown)}'. There are: {', '.join(REWRITES)}.")
    return [name for name in REWRITES if name in wanted]


def rewrite(
    name: str,
    imported: Network,
    folded: Network,
    hardware: Hardware | None,
    bits: int,
    samples: Feed,
) -> Network:
    if name == "pool-after-neuron":
        moved, changed = pool_after_neuron(imported)
        after = fold(moved) if changed else folded
    else:
        after, changed = split(folded, hardware, bits, samples)
    note = f"The rewrite {name} found nothing to change."
    if changed:
        effect = Behaviour.of(folded, samples).compared_with(Behaviour.of(after, samples))
        note = Finding(
            "changed-function",
            f"The rewrite {name} changed the function of {', '.join(changed)}. On "
            f"{samples.samples} samples of {samples.origin}, {effect}. With repair=True and "
            "data (--repair --data), a fit to the model's own outputs takes back much of that.",
        )
    return replace(after, notes=(*after.notes, note))


def split(
    network: Network, hardware: Hardware | None, bits: int, samples: Feed
) -> tuple[Network, list[str]]:
    """The network with each fan-in split that no core holds, and the layers that had one."""
    if hardware is None or hardware.cores is None or hardware.cores.partial_sums.value:
        return network, []  # no fan-in is too large, or the mapper splits it exactly
    limits = np.maximum(limits_of(hardware), 1)
    # Twice as many as needed, to leave room for several neurons on a core.
    pieces = {
        sheet.name: math.ceil(2 * (needs / limits).max())
        for sheet, needs in overfull(CoreWiring(network, hardware, {}, bits)).items()
        if sheet.kind == "neurons"
    }
    layers = [node for node in network.populations if node.name in pieces]
    read = frozenset(each.sources[0] for node in layers for each in synapses_of(network, node))
    some = samples.spread(max(8, _TYPICAL_STEPS // samples.steps))
    batches = list(run_engine(network, some, read, states=False))
    seen = {
        name: np.concatenate(
            [batch.traces[name].signal.reshape(-1, *network[name].shape) for batch in batches]
        )
        for name in read
    }
    return split_fan_in(network, pieces, seen), list(pieces)
