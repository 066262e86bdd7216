"""Counting the events of every layer, core and link on the device, by the engine's classes."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_array, hstack, vstack
from torch import Tensor

from neurosar.cuda import kernels
from neurosar.cuda.layout import Layout
from neurosar.engine.counters import Counters
from neurosar.mapping.traffic import Traffic
from neurosar.network.evaluate import evaluate
from neurosar.network.graph import Network
from neurosar.network.layers import layers
from neurosar.network.nodes import Route

SCRATCH_BYTES = 256 << 20
"""Plain torch takes so many rows at once that its widest intermediate has about this size."""
_DENSE_ENTRIES = 1 << 22


class Counting:
    """The weighted sums of one network.

    Attributes:
        sent: The signals whose elements count where they are not zero.
        watched: The layers whose active neurons count.
        tallies: The number of counters that belong to layers. Those of the cores follow.
    """

    def __init__(self, network: Network, traffic: Traffic | None, device: torch.device) -> None:
        self.watched = list(traffic.watched) if traffic else []
        places = {node.name: Layout.of(node.shape) for node in network.nodes}
        regions, addresses, end = _addresses(network, traffic)
        starts = [int(each.min()) for each in regions.values()]
        activity = {}
        for name in self.watched:
            starts.append(end)
            activity[name], end = end + places[name].places(), end + places[name].row
        plain = traffic and replace(traffic, zeros={})
        found = Counters(layers(network), addresses, regions, activity, end, plain)
        self.sent, self.tallies = list(regions), found.tallies

        shape = len(found.counter_terms) - 1, len(found.class_runs) - 1
        counter, number, factor, _ = found.terms.T
        terms = csr_array((factor, (counter, number)), shape=shape).tocsc()
        order = np.argsort(found.runs[:, 0])
        class_of_run = np.repeat(np.arange(shape[1]), np.diff(found.class_runs))[order]
        self._tallies, columns = [], []
        for index, (name, region) in enumerate([*regions.items(), *activity.items()]):
            runs = np.searchsorted(found.runs[order, 0], region.ravel(), "right") - 1
            classes, rows = np.unique(class_of_run[runs], return_inverse=True)
            at, row = region.ravel() - starts[index], places[name].row
            members = csr_array((np.ones(len(at), np.int64), (rows, at)), (len(classes), row))
            columns.append(terms[:, classes])
            if traffic and name in traffic.zeros and index < len(regions):
                groups = np.flatnonzero(np.diff(traffic.zeros[name].indptr))
                saved = traffic.zeros[name][groups].tocoo()
                stored = csr_array((saved.data, (saved.row, at[saved.col])), (len(groups), row))
                members = csr_array(vstack([members, stored]))
                no_layers = csr_array((self.tallies, len(groups)), dtype=np.int64)
                columns.append(vstack([no_layers, traffic.matrix[:, groups]]))
            self._tallies.append(kernels.tally(members, device) or product(members, device))
        whole = csr_array(hstack(columns), dtype=np.int64)
        self._combine = kernels.combine(whole, device) or product(whole, device)
        self.slot_bytes = 16 * whole.shape[1] + 24 * whole.shape[0]

    def __call__(
        self, sent: Mapping[str, Tensor], active: Mapping[str, Tensor], steps: int
    ) -> Tensor:
        """The counts as int64 [counters, samples, steps], from stored flags."""
        flags = [*(sent[name] for name in self.sent), *(active[name] for name in self.watched)]
        samples, totals = flags[0].shape[1], []
        for tally, each in zip(self._tallies, flags, strict=True):
            found = tally(each.reshape(len(each) * samples, -1)).to(torch.int32)
            totals.append(found.reshape(len(each), samples, -1).expand(steps, -1, -1))
        counts = self._combine(torch.cat(totals, 2).reshape(steps * samples, -1))
        return counts.reshape(steps, samples, -1).permute(2, 1, 0)


def _addresses(
    network: Network, traffic: Traffic | None
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], int]:
    """Lay the counted signals end to end. Give those, all with routes renamed, and the end."""
    regions: dict[str, np.ndarray] = {}
    addresses: dict[str, np.ndarray] = {}
    end = 0

    def of(name: str) -> np.ndarray:
        nonlocal end
        node = network[name]
        if name in addresses:
            return addresses[name]
        if isinstance(node, Route) and not (traffic and name in traffic.senders):
            addresses[name] = evaluate(node, [of(source)[None] for source in node.sources])[0]
        else:
            layout = Layout.of(node.shape)
            addresses[name] = regions[name] = end + layout.places()
            end += layout.row
        return addresses[name]

    wanted = [s for layer in layers(network) for _, s, weights in layer.tallies() if weights.any()]
    read = [of(name) for name in dict.fromkeys([*wanted, *(traffic.senders if traffic else ())])]
    is_read = np.zeros(end, bool)
    for each in read:
        is_read[each] = True
    return {name: each for name, each in regions.items() if is_read[each].any()}, addresses, end


def product(matrix: csr_array, device: torch.device) -> Callable[[Tensor], Tensor]:
    """`x @ matrix.T` for integers. CUDA has no such product, but float64 is exact for counts."""
    if matrix.shape[0] * matrix.shape[1] <= _DENSE_ENTRIES:
        dense = torch.tensor(matrix.toarray().T, dtype=torch.float64, device=device)
        return in_parts(lambda x: (x.double() @ dense).long(), 8 * max(matrix.shape))
    columns, factors, bounds = (
        torch.tensor(each, dtype=torch.int64, device=device)
        for each in (matrix.indices, matrix.data, matrix.indptr)
    )

    def sparse(x: Tensor) -> Tensor:
        running = (x.index_select(1, columns) * factors).cumsum(1)
        return torch.nn.functional.pad(running, (1, 0)).index_select(1, bounds).diff(dim=1)

    return in_parts(sparse, 24 * matrix.nnz)


def in_parts(compute: Callable[[Tensor], Tensor], row_bytes: int) -> Callable[[Tensor], Tensor]:
    """Compute on as many rows at a time as fit `SCRATCH_BYTES`."""

    def run(rows: Tensor) -> Tensor:
        parts = list(map(compute, rows.split(max(1, SCRATCH_BYTES // max(row_bytes, 1)))))
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    return run
