"""From an imported network to one for a target: the passes, and the measurements between them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from neurosar.passes.quantise import Quantised, quantise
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
    job = Compilation(imported, hardware, from_data, weight_bits, per_channel, plan, stock)
    rest, folded = job.cut(folded, "pool-after-neuron" in rewrites)
    inputs = through_front(rest, samples)
    for name in rewrites:
        folded = rewrite(name, rest, folded, hardware, job.bits, inputs)
    network, changes = job.measured(folded, *job.rounded(folded, inputs), inputs)
    return job.finished(replace(network, notes=(*network.notes, *changes)), samples)


@dataclass(frozen=True)
class Compilation:
    """The stages of compiling one network, which a repair goes through more than once.

    `inputs` are samples behind the network's front, and `samples` are as the user gave them.
    """

    imported: Network
    hardware: Hardware | None
    from_data: bool
    weight_bits: int | None
    per_channel: bool | None
    plan: MappingPlan
    stock: Stock

    @property
    def bits(self) -> int:
        return self.weight_bits or (self.hardware.ranges.weight_bits.value if self.hardware else 0)

    def cut(self, folded: Network, moves_pools: bool) -> tuple[Network, Network]:
        """The network with what the target cannot take as its front, and the same folded."""
        imported, hardware = self.imported, self.hardware
        # A pool that is moved behind its neurons stays on the chip.
        judged = pool_after_neuron(imported)[0] if moves_pools else imported
        unsuited = for_the_host(judged, folded if judged is imported else fold(judged), hardware)
        rest = on_circuits(cut(imported, unsuited, hardware), hardware)
        return rest, self.folded(rest, folded if rest is imported else None)

    def folded(self, network: Network, known: Network | None = None) -> Network:
        folded = known or fold(network)
        is_stuck = self.hardware and stuck_nodes(network, folded, self.hardware)
        return fold(network, may_write_out=True) if is_stuck else folded

    def rounded(self, folded: Network, inputs: Feed) -> tuple[Network, list[Quantised]]:
        """The network in the target's numbers, and what rounding did to its layers."""
        hardware, bits = self.hardware, self.bits
        notes = *folded.notes, *_priced_as_lif(folded), *_beyond_chips(folded)
        folded = replace(folded, notes=notes)
        if hardware is None:
            return folded, []
        if self.plan.pins is not None:
            check_neurons(folded, hardware)
        check_chip_rules(folded, hardware, self.stock)
        _log.info("Quantising to %d bits on %d samples of %s", bits, inputs.samples, inputs.origin)
        activity = measure_activity(folded, inputs, self.from_data)
        integer, groups = quantise(folded, hardware, activity, bits, self.per_channel, self.stock)
        return replace(integer, weight_bits=int(bits)), groups

    def built(self, rounded: Network) -> Network:
        """The network as the target runs it. It is refused if a layer fits no core."""
        network = as_stock(rounded, self.stock)
        if self.plan.pins is not None:
            wired(network, self.plan.pins)  # no sooner: rounding to zero can lower a fan-in
        return network

    def measured(
        self, folded: Network, rounded: Network, groups: Sequence[Quantised], inputs: Feed
    ) -> tuple[Network, list[str]]:
        """The built network with its fidelity, and the notes on what rounding has changed."""
        if self.hardware is None:
            return rounded, []
        network = self.built(rounded)
        fidelity, change, findings, rates = measure_fidelity(folded, network, groups, inputs)
        note = (
            f"Quantised to {self.bits}-bit weights on {inputs.samples} samples of {inputs.origin}, "
            f"where {change}."
        )
        if not self.from_data:
            note += (
                " Real input (data, or --data) calibrates better, and makes these figures mean "
                "more."
            )
        return replace(network, fidelity=fidelity, firing_rates=rates), [note, *findings]

    def finished(self, network: Network, samples: Feed) -> Network:
        """The network with its original, the note on the host's work, and its cores."""
        network = replace(network, original=self.imported)
        if work := host_work(network, samples.steps, still_inputs(network, samples)):
            notes = work.noted_in(network.notes, network.hardware is not None)
            network = replace(network, notes=notes)
        if self.hardware is None:
            plan_for(network)  # what the engine cannot run is refused now, and not in a simulation
            return network
        return self.plan.apply(network)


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
