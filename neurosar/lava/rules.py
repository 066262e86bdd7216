"""The rules of the real chip that we know, each with its source.

Lava's CPU models enforce few of them, and Intel's compiler, which is not public, may have more.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from neurosar.errors import some_names
from neurosar.lava import weights
from neurosar.lava.chain import Chain
from neurosar.lava.graph import Custom, Graph, Weights
from neurosar.network.lif import IntegerLIF
from neurosar.network.nodes import DECAY_ONE, LARGEST_THRESHOLD, Conv
from neurosar.network.padding import fires_early
from neurosar.passes.stock_forms import LOWEST_EXPONENT

Breaches = Iterator[tuple[str, str]]
"""Each is a reason, and the layer that it concerns."""

_STAYS = "Lava's sigma-delta neurons keep their state into the next sample"
_LEAKS = "Lava's synapses carry delayed or recurrent spikes into the next sample"
_LIF = "lava-nc 0.10.0, proc/lif/models.py (PyLifResetModelBitAcc)"
_BIAS_LIMIT = 1 << 12
_HIGHEST_EXPONENT = 7


@dataclass(frozen=True)
class Rule:
    text: str
    source: str
    breaches: Callable[[Chain | Graph], Breaches]

    def broken_by(self, circuit: Chain | Graph) -> list[str]:
        """One sentence for each way in which a circuit breaks it."""
        layers: dict[str, dict[str, None]] = {}
        for reason, name in self.breaches(circuit):
            layers.setdefault(reason, {})[name] = None
        return [f"{reason} ({some_names(list(names))})." for reason, names in layers.items()]


def _processes(circuit: Chain | Graph) -> Breaches:
    for stage in circuit.wiring.layers:
        node = stage.neurons[0]
        for reason in circuit.beyond_stock(stage) or [_STAYS] * stage.is_graded:
            yield reason, node.name
        is_low = circuit.starts_low(stage)
        if is_low and isinstance(node, IntegerLIF) and fires_early(node, circuit.latency[stage]):
            yield "A bias fires neurons before the first sample reaches them", node.name
    for link in circuit.wiring.links:
        if isinstance(circuit, Graph) and isinstance(held := circuit.synapses[link], Custom):
            yield held.reason, link.name
        if circuit.leaks(link):
            yield _LEAKS, link.name


def _layers(circuit: Chain | Graph) -> list[IntegerLIF]:
    """The layers on stock LIF processes. The registers of any others are their own affair."""
    stages = [stage for stage in circuit.wiring.layers if not circuit.beyond_stock(stage)]
    return [node for stage in stages for node in stage.neurons if isinstance(node, IntegerLIF)]


def _interval(circuit: Chain | Graph) -> Breaches:
    interval = circuit.interval(circuit.wiring.network.steps or 1)
    for node in _layers(circuit) if interval & interval - 1 else ():
        yield f"A reset every {interval} steps is not one at a power of two", node.name


def _decays(circuit: Chain | Graph) -> Breaches:
    for node in _layers(circuit):
        if node.alpha.max() == DECAY_ONE:
            yield "A current that never decays needs du = -1, and the least is 0", node.name
        if node.beta.min() == 0:
            yield (
                "A voltage that is gone in a step needs dv = 4096, and the most is 4095",
                node.name,
            )


def _thresholds(circuit: Chain | Graph) -> Breaches:
    for node in _layers(circuit):
        if not 0 <= node.threshold.min() <= node.threshold.max() <= LARGEST_THRESHOLD:
            yield "A threshold needs more than 17 bits", node.name


def _biases(circuit: Chain | Graph) -> Breaches:
    for node in _layers(circuit):
        if not -_BIAS_LIMIT <= node.bias.min() <= node.bias.max() < _BIAS_LIMIT:
            yield "A bias needs more than 13 bits", node.name


def _weights(circuit: Chain | Graph) -> Breaches:
    # Dense and Sparse would change such weights on the CPU too, so they are never given any.
    for held in circuit.synapses.values():
        if isinstance(held, Conv) and not weights.dense_keeps(np.asarray(held.weight)):
            yield "A convolution's weights need more than 8 bits", held.name.strip("'")


def _exponents(circuit: Chain | Graph) -> Breaches:
    for link, held in circuit.synapses.items() if isinstance(circuit, Graph) else ():
        if isinstance(held, Weights) and not LOWEST_EXPONENT <= held.exponent <= _HIGHEST_EXPONENT:
            yield f"A weight exponent of {held.exponent} is outside -8 to 7", link.name


def _delays(circuit: Chain | Graph) -> Breaches:
    for link in circuit.wiring.links:
        lag = circuit.latency[link.target] - circuit.latency[link.source]
        if lag + link.longest_delay - 1 > weights.MAX_DELAY:
            yield f"A delay is over {weights.MAX_DELAY} steps", link.name


PROCESSES = Rule(
    "Every process is one of Lava's own, with one threshold and one pair of decays.",
    "lava-nc 0.10.0, proc/lif/process.py; a process of our own has only a model for the CPU",
    _processes,
)
RULES = (
    PROCESSES,
    Rule(
        "The reset interval is a power of two.",
        "lava-dl, tutorials/lava/lib/dl/netx/mnist/run.ipynb",
        _interval,
    ),
    Rule("The decays du and dv lie from 0 to 4095.", _LIF, _decays),
    Rule("A threshold has 17 bits.", _LIF, _thresholds),
    Rule("A bias has 13 bits.", _LIF, _biases),
    Rule(
        "A weight has 8 bits, and is even among weights of both signs. A convolution has no "
        "exponent.",
        "lava-nc 0.10.0, utils/weightutils.py; lava-nc/lava, issue 803",
        _weights,
    ),
    Rule(
        "A weight exponent lies from -8 to 7.",
        "brian2_loihi, loihi_synapses.py, for Loihi 1; Loihi 2 is assumed to be alike",
        _exponents,
    ),
    Rule("A delay is at most 62 steps.", "lava-dl 0.6.0, netx/hdf5.py", _delays),
)
