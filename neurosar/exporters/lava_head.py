"""The nodes behind a network's last neurons, as one matrix that any program can apply."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import sparse

from neurosar.errors import UnsupportedError, some_names
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.neurons import Neurons
from neurosar.network.sequences import sequences
from neurosar.network.walks import upstream

MAX_VALUES = 1 << 30
"""The most values that are computed to find the matrix."""
_VALUES_AT_ONCE = 1 << 22
_PROBE = 1 << 10
"""Large, so that float32 keeps a weight's digits beside a bias."""


@dataclass(frozen=True)
class Head:
    """output = concatenate(what the nodes `read` hold) @ weights + offset, in each step.

    Of a Membrane, the integer voltages are taken.
    """

    read: list[n.Node]
    weights: sparse.csr_matrix
    offset: np.ndarray


def head_of(network: Network, sent: set[str]) -> Head:
    """`sent` names the nodes whose spikes can be had. Raises if the rest is no weighted sum."""
    ends = sent | {node.name for node in network.nodes if isinstance(node, n.Membrane)}
    names = upstream(network.by_name, [network.output], ends)
    read = [node for node in network.nodes if node.name in names & ends]
    between = [node for node in network.nodes if node.name in names - ends]
    if others := [repr(node.name) for node in between if not _is_affine(node)]:
        raise UnsupportedError(f"it is more than a weighted sum ({some_names(others)})")
    starts = np.cumsum([0, *(node.size for node in read)])
    size, width = int(starts[-1]), sum(network[name].size for name in names)

    def output(rows: np.ndarray) -> np.ndarray:
        known = {}
        for node, part in zip(read, np.split(rows, starts[1:-1], 1), strict=True):
            known[node.name] = part = part.reshape(1, len(rows), *node.shape)
            if isinstance(node, n.Membrane):
                known[node.name] = cast(Neurons, network[node.sources[0]]).voltage(part)
        found = sequences(network.by_name, known, [network.output], 1)[network.output]
        return found.reshape(len(rows), -1).astype(np.float64)

    offset = output(np.zeros((1, size), np.float32))
    if not between:  # each element stands for itself
        gains = (output(np.full((1, size), _PROBE, np.float32)) - offset) / _PROBE
        return Head(read, sparse.diags(gains[0], format="csr"), offset[0])
    if size * width > MAX_VALUES:
        raise UnsupportedError(f"it reads {size:,} neurons, which is too many for one matrix")
    rows = max(1, _VALUES_AT_ONCE // width)
    probes = (
        _PROBE * np.eye(min(rows, size - first), size, first, np.float32)
        for first in range(0, size, rows)
    )
    parts = [sparse.csr_matrix((output(probe) - offset) / _PROBE) for probe in probes]
    return Head(read, sparse.vstack(parts, "csr"), offset[0])


def _is_affine(node: n.Node) -> bool:
    if isinstance(node, n.Combine | n.Pool):
        return node.operation in ("add", "sum")
    return isinstance(node, n.Route | n.Scale) or (isinstance(node, n.Synapses) and not node.shift)
