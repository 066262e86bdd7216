"""From an imported network to one for a target: the passes, and the measurements between them."""

import logging
from dataclasses import replace

from neurosar.compiler.measuring.activity import measure_activity
from neurosar.compiler.measuring.fidelity import measure_fidelity
from neurosar.compiler.remapping import MappingPlan
from neurosar.compiler.rewriting import rewrite
from neurosar.compiler.stock_step import as_stock
from neurosar.data.feed import Feed
from neurosar.data.front import still_inputs, through_front
from neurosar.engine.backend import plan_for
from neurosar.errors import NeurosarError, some_names
from neurosar.findings import Finding
from neurosar.mapping.mapper import wired
from neurosar.mapping.misfit import check_neurons
from neurosar.network.graph import Network
from neurosar.network.host_work import host_work
from neurosar.network.lif import LIF
from neurosar.network.programmed import Programmed
from neurosar.passes.chip_rules import check_chip_rules
from neurosar.passes.circuits import on_circuits
from neurosar.passes.fold import fold
from neurosar.passes.front_end import cut, for_the_host, stuck_nodes
from neurosar.passes.pool_after_neuron import pool_after_neuron
from neurosar.passes.quantise import quantise
from neurosar.passes.stock_forms import Stock
from neurosar.targets import Hardware

_log = logging.getLogger(__name__)


def check_options(
    hardware: Hardware | None, weight_bits: int | None, per_channel: bool | None
) -> None:
    if hardware is None:
        if weight_bits is not None or per_channel is not None:
            raise NeurosarError(
                "Target float has no quantisation. Choose a chip, or drop the options for it."
            )
        return
    widest = hardware.ranges.weight_bits.value
    if weight_bits is not None and weight_bits not in range(2, widest + 1):
        raise NeurosarError(
            f"{hardware.name} takes weights of 2 to {widest} bits, not {weight_bits}."
        )
    if per_channel and not hardware.features.per_neuron_parameters.value:
        raise NeurosarError(
            f"{hardware.name} has one threshold for a layer, so its channels share one scale."
        )


def runs_sigma_delta(hardware: Hardware | None) -> bool:
    """Whether a CNN can go onto this target as a sigma-delta network."""
    return hardware is None or bool(
        hardware.ranges.graded_spike_bits.value and hardware.features.programmable_neurons.value
    )


def compile_network(
    imported: Network,
    folded: Network,
    hardware: Hardware | None,
    samples: Feed,
    from_data: bool,
    weight_bits: int | None,
    per_channel: bool | None,
    rewrites: list[str],
    plan: MappingPlan,
    stock: Stock = False,
) -> Network:
    """Cut, rewrite, quantise and map. `samples` calibrate, and measure every change."""
    bits = weight_bits or (hardware.ranges.weight_bits.value if hardware else 0)
    # A pool that the user has moved behind its neurons stays on the chip.
    judged = pool_after_neuron(imported)[0] if "pool-after-neuron" in rewrites else imported
    unsuited = for_the_host(judged, folded if judged is imported else fold(judged), hardware)
    if (rest := on_circuits(cut(imported, unsuited, hardware), hardware)) is not imported:
        folded = fold(rest)
    if hardware and stuck_nodes(rest, folded, hardware):
        folded = fold(rest, may_write_out=True)
    still, samples = still_inputs(rest, samples), through_front(rest, samples)
    for name in rewrites:
        folded = rewrite(name, rest, folded, hardware, bits, samples)
    folded = replace(folded, notes=(*folded.notes, *_priced_as_lif(folded), *_beyond_chips(folded)))
    if hardware is None:
        network = _with_host_note(replace(folded, original=imported), samples.steps, still)
        plan_for(network)  # what the engine cannot run is refused now, not at the first simulation
        return network

    if plan.pins is not None:
        check_neurons(folded, hardware)
    check_chip_rules(folded, hardware, stock)
    _log.info("Quantising to %d bits on %d samples of %s", bits, samples.samples, samples.origin)
    activity = measure_activity(folded, samples, from_data)
    integer, groups = quantise(folded, hardware, activity, bits, per_channel, stock)
    integer = as_stock(replace(integer, weight_bits=int(bits)), stock)
    if plan.pins is not None:
        wired(integer, plan.pins)  # no sooner: rounding to zero can lower a fan-in
    fidelity, change, findings, rates = measure_fidelity(folded, integer, groups, samples)
    note = (
        f"Quantised to {bits}-bit weights on {samples.samples} samples of {samples.origin}, where "
        f"{change}."
    )
    if not from_data:
        note += (
            " Real input (data, or --data) calibrates better, and makes these figures mean more."
        )
    notes = (*integer.notes, note, *findings)
    integer = replace(
        integer, original=imported, fidelity=fidelity, firing_rates=rates, notes=notes
    )
    return plan.apply(_with_host_note(integer, samples.steps, still))


def _with_host_note(network: Network, steps: int, still: list[str]) -> Network:
    if (work := host_work(network, steps, still)) is None:
        return network
    return replace(network, notes=work.noted_in(network.notes, network.hardware is not None))


def _priced_as_lif(network: Network) -> list[Finding]:
    """This holds on `float` too, as a report can price that run for any chip."""
    others = [node for node in network.populations if not isinstance(node, LIF | Programmed)]
    text = (
        f"The neurons of {some_names([node.name for node in others])} are not LIF, but any "
        "estimate gives them the memory, time and energy of LIF neurons. A longer program or more "
        "state would take more of each."
    )
    if any(node.is_graded for node in others):
        text += " Each value that they send is priced as one plain spike."
    return [Finding("priced-as-lif", text)] if others else []


def _beyond_chips(network: Network) -> list[Finding]:
    layers = [x for x in network.populations if isinstance(x, Programmed) and x.beyond_chips]
    operations = ", ".join(sorted({name for node in layers for name in node.beyond_chips}))
    text = (
        f"No chip can run the neurons of {some_names([node.name for node in layers])}, as they "
        f"compute {operations}. An estimate for a chip counts each of these as one instruction."
    )
    return [Finding("beyond-chips", text)] if layers else []
