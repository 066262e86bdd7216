"""What the two ways of laying a network out for Lava, `Chain` and `Graph`, have in common."""

from collections.abc import Iterable

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.lava.sigma_delta import LARGEST_INPUT, StockSigmaDelta
from neurosar.lava.wiring import LavaStage, LavaWiring, Link
from neurosar.network.lif import IntegerLIF
from neurosar.network.neurons import Neurons
from neurosar.network.padding import MOST_STEPS, has_timers, interval_of, role_of
from neurosar.network.sigma_delta import IntegerSigmaDelta
from neurosar.network.walks import upstream

_BIAS_LIMIT = 1 << 15
_RESETS = {
    "none": "cannot leave out its reset",
    "subtract": "has no subtractive reset",
    "blank": "has no reset that blanks the step after a spike",
    "zero": "cannot put off its reset to the next step",
}


class Circuit:
    """The stages and links of a network, with the step at which each stage runs."""

    def __init__(self, wiring: LavaWiring, latency: dict[LavaStage, int]) -> None:
        self.wiring = wiring
        self.latency = latency
        """For each stage: the Lava steps by which it lags behind the input."""

    @property
    def output(self) -> LavaStage:
        """The last neurons that the network's output depends on."""
        read = self.read_by([self.wiring.network.output])
        stages = [stage for stage in self.wiring.layers if read & stage.places.keys()]
        return max(stages or self.wiring.layers, key=self.latency.__getitem__)

    def interval(self, steps: int) -> int:
        """The Lava steps from the start of one sample to that of the next."""
        if steps > MOST_STEPS and has_timers(self.wiring.network):
            raise UnsupportedError(
                f"On Lava, this network takes samples of at most {MOST_STEPS:,} steps, not "
                f"{steps:,}. Cut them, or convert without stock=True."
            )
        return interval_of(self.wiring.network, steps)

    def leaks(self, link: Link) -> bool:
        """Whether a link's spikes can reach the next sample, unless something clears them."""
        return bool(link.longest_delay) and not self.wiring.network.stock

    def starts_low(self, stage: LavaStage) -> bool:
        """Whether a stage starts in its lowest state, so that no bias fires it before its input."""
        node, network = stage.neurons[0], self.wiring.network
        return has_timers(network) and not role_of(node) and bool((node.bias > 0).any())

    def read_by(self, names: Iterable[str]) -> set[str]:
        """Return these nodes and all that the host needs for them, back to the stages' members."""
        return upstream(self.wiring.network.by_name, names, self.wiring.stage_of)

    def beyond_stock(self, stage: LavaStage) -> list[str]:
        """List the reasons why the neurons of a stage need a process of our own."""
        node = stage.neurons[0]
        if node.name in self.wiring.relays:
            return ["Lava shifts the sum of each layer and delay apart"]
        reasons = beyond_stock_neurons(node)
        if not reasons and isinstance(node, IntegerSigmaDelta) and not node.has_sigma:
            links = [link for link in self.wiring.links if link.target is stage]
            if sum(map(_largest_sum, links)) * int(node.factor.max()) >= LARGEST_INPUT:
                return ["Lava's Delta scales its input in 32 bits, which could wrap"]
        return reasons

    def output_note(self, port: LavaStage) -> str | None:
        """Return a note for the user if the spikes of `port` are not the network's output."""
        output = self.wiring.network.output
        if list(port.places) == [output]:
            return None
        sent = "graded spikes" if port.is_graded else "spikes"
        return (
            f"The output port gives the {sent} of {port.label}. The network's output, "
            f"'{output}', is left for the host to work out."
        )


def _largest_sum(link: Link) -> int:
    rows = np.abs(link.synapses.weight).reshape(len(link.synapses.weight), -1)
    return int(rows.sum(1, np.int64).max()) * link.largest_message >> link.synapses.shift


def beyond_stock_neurons(node: Neurons) -> list[str]:
    """List the reasons why Lava's own processes cannot be these neurons."""
    if type(node) is IntegerSigmaDelta:  # a subclass may have a step of its own
        return StockSigmaDelta(node).lacks
    if not isinstance(node, IntegerLIF):
        return [f"Lava has no process for {type(node).__name__} neurons"]
    lacks = {
        _RESETS[node.reset]: node.reset != "zero" or node.reset_delay,
        "has one threshold for all its neurons": np.ptp(node.threshold),
        "has the same decays for all its neurons": np.ptp(node.alpha) or np.ptp(node.beta),
        "has no bias on its current": node.current_bias.any(),
        "wraps a bias beyond 16 bits": node.bias.min() < -_BIAS_LIMIT
        or node.bias.max() >= _BIAS_LIMIT,
    }
    return [f"Lava's LIF {what}" for what, applies in lacks.items() if applies]
