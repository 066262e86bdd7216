"""The energy of an inference on a chip, as a function that torch can differentiate."""

import numpy as np
import torch

from neurosar.costs.energy import event_prices, full_bill
from neurosar.costs.timing import Clock, places_of
from neurosar.mapping.traffic import Traffic, traffic_of
from neurosar.network.graph import Network
from neurosar.network.layers import layers
from neurosar.runs.cores import COUNTERS, CoreCounts
from neurosar.training.chip.signals import Signals
from neurosar.training.differentiable import alike, unpadded


def energy(
    network: Network,
    inputs: torch.Tensor,
    spikes: dict[str, torch.Tensor],
    lengths: torch.Tensor | None = None,
) -> torch.Tensor:
    """The joules of a mean inference, from the input and each layer's spikes [steps, batch, ...].

    It is the report's figure, flat out and without the port, but no neuron is taken to be idle.
    Samples of unequal `lengths` are priced each for its own steps.
    """
    given = {network.inputs[0].name: (inputs != 0).float(), **spikes}
    signals = Signals(network, {name: each.flatten(2) for name, each in given.items()})
    if (traffic := traffic_of(network)) is None:
        return _without_cores(network, signals, lengths)
    counts = _sent(network, traffic, signals)
    if lengths is None:
        return _on_cores(network, traffic, counts)
    groups = [counts[:steps, samples] for steps, samples in alike(lengths)]
    joules = [_on_cores(network, traffic, each) * each.shape[1] for each in groups]
    return torch.stack(joules).sum() / len(lengths)


def _sent(network: Network, traffic: Traffic, signals: Signals) -> torch.Tensor:
    """Count the events [steps, batch, groups] of each group of senders."""
    first = signals[network.inputs[0].name]
    counts = first.new_zeros(*first.shape[:2], traffic.matrix.shape[1])
    for name, group_of in traffic.senders.items():
        counts = counts.index_add(2, torch.tensor(group_of).to(first.device), signals[name])
    for name, zeros in traffic.zeros.items():
        entries = zeros.tocoo()
        where = torch.tensor(np.stack([entries.row, entries.col])).long()
        saved = torch.sparse_coo_tensor(where, entries.data, zeros.shape, check_invariants=False)
        counts = counts + (saved.to(first) @ signals[name].flatten(0, 1).T).T.reshape(counts.shape)
    return counts


def _on_cores(network: Network, traffic: Traffic, counts: torch.Tensor) -> torch.Tensor:
    hardware, mapping, meters = network.hardware, network.mapping, traffic.meters
    assert hardware is not None
    assert mapping is not None
    groups = counts.shape[2]
    seen = counts.detach().cpu().numpy().T.round().astype(np.int64)
    seen += traffic.all_active()[:, None, None]
    rows = (traffic.matrix @ seen.reshape(groups, -1)).reshape(-1, *seen.shape[1:])
    cores = CoreCounts(mapping, meters, rows)
    times = Clock(cores, hardware).times()
    bill = full_bill(cores, hardware, times)

    # An event costs its own energy, and static power while the whole chip waits for its core.
    assert hardware.timing is not None
    seconds = np.array([hardware.timing.si(name) for name in COUNTERS])[meters.counter]
    waiting = times.decisive[places_of(cores)] / (times.steps.sum() or 1)
    watts = bill.items["static_power"].joules_each * mapping.chips
    prices = event_prices(hardware)[meters.counter] + watts * seconds * waiting
    by_group = np.bincount(meters.row, prices * meters.factor, len(rows)) @ traffic.matrix
    slope = counts.sum(0).mean(0) @ torch.tensor(by_group).to(counts)
    return slope - slope.detach() + bill.joules()


def _without_cores(
    network: Network, signals: Signals, lengths: torch.Tensor | None
) -> torch.Tensor:
    assert network.hardware is not None
    costs, first = network.hardware.energy, signals[network.inputs[0].name]
    prices = {
        "spikes": costs.spike,
        "dense_events": costs.dense_event,
        "conv_events": costs.conv_event,
    }
    total = first.new_zeros(())
    steps = len(first) if lengths is None else float(lengths.double().mean())
    for layer in layers(network):
        if layer.kind in ("input", "host"):
            continue
        longer = layer.program.extra_instructions if layer.program else 0
        update = costs.neuron_update.si + longer * costs.si("instruction")
        total = total + steps * layer.neurons * update
        for counter, source, each in layer.tallies():
            if counter in prices:
                joules = torch.tensor(each.ravel() * prices[counter].si).to(first)
                total = total + unpadded(signals[source], lengths).sum(0).mean(0) @ joules
    return total
