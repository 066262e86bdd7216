"""Making a Run of the results of a simulation or of a stream."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from neurosar.mapping.traffic import traffic_of
from neurosar.network.graph import Network
from neurosar.network.host_work import HostLayer, HostWork, computed_once, host_work, looks_ahead
from neurosar.network.layers import TALLIES, CountedLayer, front_layers, layers
from neurosar.network.padding import interval_of
from neurosar.runs.answers import notes_under
from neurosar.runs.cores import CoreCounts
from neurosar.runs.layer_counts import LayerCounts
from neurosar.runs.port import PortCounts
from neurosar.runs.raster import Raster
from neurosar.runs.results import Results, Trace
from neurosar.runs.run import Run
from neurosar.runs.steps import Axes, Steps
from neurosar.runs.timeline import Ragged, Timeline
from neurosar.simulator.stock_runs import as_modelled, padding_counts


def run_of(
    network: Network,
    results: Results,
    timeline: Timeline,
    *,
    totals: Results | None = None,
    shown: Network | None = None,
    still: Iterable[str] = (),
    notes: Iterable[str] = (),
    **members: Any,
) -> Run:
    """The run of some results, whose tallies it takes over.

    Args:
        network: What was run.
        results: Its results, laid out as `timeline` says.
        timeline: Which steps they hold.
        totals: If they are only some, the sums over all steps, as results of one step.
        shown: The draw of mismatch that gave the results, if it was not the ideal chip.
        still: The names of the inputs that got one image for all steps.
        notes: The notes on the data.
        **members: The members of the run that the network and the results do not give. Answers for
            each step are laid out as `timeline` says too.
    """
    counted = [*front_layers(network), *layers(shown or network)]
    once = computed_once(network) if any(layer.kind == "host" for layer in counted) else ()
    for index, layer in enumerate(counted):
        if layer.kind == "host" and layer.name in once:  # it counts in a sample's last step
            tallies, ends = results.tallies[index].swapaxes(1, 2), (slice(None), *timeline.ends)
            last = tallies[ends].copy()
            tallies[:] = 0
            tallies[ends] = last
            if totals:
                totals.tallies[index, :, 0] = last

    def whole(kept: Any, total: Any = None, axes: Axes = (0, 1)) -> Any:
        is_plain = kept is None or type(timeline) is Timeline
        return kept if is_plain else Steps(kept, timeline, axes, total)

    def counts(index: int, layer: CountedLayer) -> LayerCounts:
        found = dict(zip(TALLIES[:-1], results.tallies[index], strict=False))
        for row, name in enumerate(() if type(timeline) is Timeline else found):
            found[name] = whole(found[name], totals and totals.tallies[index, row])
        return LayerCounts(
            kind=layer.kind,
            shape=layer.shape,
            neurons=layer.neurons,
            program=layer.program,
            overflows=None if results.overflows is None else results.overflows[index],
            **found,
        )

    cores = port = None
    usual = interval_of(network, timeline.longest) if network.stock else None
    interval = members.setdefault("interval", usual)
    if network.mapping and (traffic := traffic_of(network)) and results.cores is not None:
        on_cores = whole(results.cores, totals and totals.cores, (2, 1))
        padding = padding_counts(network, traffic) if interval else None
        cores = CoreCounts(network.mapping, traffic.meters, on_cores, interval, padding)
        crossed = crossings(network, counted, results, 1)
        in_all = crossings(network, counted, totals, timeline.longest) if totals else [None] * 2
        port = PortCounts(*(whole(*each, (1, 2)) for each in zip(crossed, in_all, strict=True)))
    notes = *notes_under(members["readout"], network), *notes
    if interval and timeline.steps_to(interval).any():
        notes = *notes, f"The chip pads each sample to {interval} steps, and the estimates do too."
    if host := _mean_host_work(network, timeline, list(still)):
        notes = host.noted_in(notes, is_priced=network.hardware is not None)
    outputs = network.signature.apart(results.output)
    sums = network.signature.apart(totals.output) if totals else [None] * len(outputs)
    output, *others = map(whole, outputs, sums)
    assert results.raster is not None
    run = Run(
        output=output,
        other_outputs=tuple(others),
        layers={layer.name: counts(index, layer) for index, layer in enumerate(counted)},
        traces={
            name: Trace(*map(whole, vars(trace).values()))
            for name, trace in as_modelled(network, results.traces, timeline).items()
        },
        hardware=network.hardware,
        weight_bits=network.weight_bits,
        host=host,
        notes=notes,
        cores=cores,
        port=port,
        fixed_steps=network.fixed_steps or looks_ahead(network),
        raster=Raster.of(network, results.raster),
        signature=network.signature,
        lengths=timeline.lengths if isinstance(timeline, Ragged) else None,
        **members,
    ).with_answers_as_steps()
    return replace(run, kept_values=run.values) if run.readout.function and not totals else run


def crossings(
    network: Network, counted: list[CountedLayer], results: Results, steps: int
) -> np.ndarray:
    """The members of `PortCounts`, for results in which one step stands for so many."""
    spikes, values = found = np.zeros((2, 2, *results.tallies.shape[2:]), np.int64)
    for layer, crossed in zip(counted, results.tallies[:, -1], strict=True):
        if layer.crossing is not None:
            events = spikes if layer.name in network.spiking else values
            events[int(layer.kind != "input")] += crossed
    values[1] += steps * sum(network[name].size for name in network.read_out)
    if results.writes is not None:
        values[0] += results.writes
    return found


def _mean_host_work(network: Network, timeline: Timeline, still: list[str]) -> HostWork | None:
    longest = host_work(network, timeline.longest, still)
    if longest is None or timeline.mean_length == timeline.longest:
        return longest
    lengths, samples = np.unique(timeline.lengths, return_counts=True)
    means: dict[HostLayer, float] = {}
    model = 0.0
    for steps, share in zip(lengths.tolist(), (samples / timeline.samples).tolist(), strict=True):
        if work := host_work(network, steps, still):
            model += share * work.model_operations
            for layer in work.layers:
                key = replace(layer, operations=0)
                means[key] = means.get(key, 0) + share * layer.operations
    own = sum(means.values())
    found = tuple(replace(layer, operations=round(count)) for layer, count in means.items())
    return HostWork(found, round(own), round(model), own / model)
