"""All that the worker needs for one run: the circuit, what to count and record, and where."""

from dataclasses import dataclass

import numpy as np

from neurosar.lava.chain import Chain
from neurosar.lava.graph import Graph
from neurosar.lava.recording import CoreCounter, RasterTape
from neurosar.lava.tape import Reel, Tape
from neurosar.lava.wiring import LavaStage
from neurosar.mapping.traffic import Traffic
from neurosar.network.layers import TALLIES, layers
from neurosar.network.neurons import Neurons
from neurosar.network.nodes import Membrane
from neurosar.runs.raster import raster_picks

Counter = tuple[int, int]
"""A counter is named by a layer's index and an index into TALLIES."""
Term = tuple[Counter, int, np.ndarray]
"""A counter, the steps until a message reaches it, and what each element's message adds."""


@dataclass(frozen=True)
class Watch:
    """The work of one stage's probe. Each term is a weighted count of its messages."""

    stage: LavaStage
    counters: list[Counter]
    """For each term, the counter it adds to."""
    delays: np.ndarray
    weights: np.ndarray
    """What a message of each element adds to each term, as [terms, the stage's elements]."""
    counts: Tape
    tapes: dict[str, dict[str, Tape]]
    """Under "messages", "u" and "v", a tape for each node that is recorded."""
    core_counter: CoreCounter | None
    raster: RasterTape

    @property
    def states(self) -> list[str]:
        """The variables of the stage's process that the probe reads."""
        counted = self.core_counter.states if self.core_counter else ()
        return sorted({*counted, *(state for state in "uv" if self.tapes[state])})


class LavaJob:
    """One run on Lava, with the tapes through which its input and results pass.

    Every tape but the clock has one row for each step of each sample, sample after sample.
    """

    def __init__(
        self,
        circuit: Chain | Graph,
        samples: int,
        steps: int,
        record: frozenset[str],
        reel: Reel,
        traffic: Traffic | None,
    ) -> None:
        self.circuit, self.steps, self.rows = circuit, steps, samples * steps
        self.latency = max(circuit.latency.values())
        wiring, network = circuit.wiring, circuit.wiring.network
        self.interval = circuit.interval(steps)
        self.length = samples * self.interval + self.latency
        """The steps of Lava's run, in which each sample takes `interval`."""
        self.clock = reel.tape(1, 1, np.int64)
        """The step that Lava is at."""
        self.input = reel.tape(self.rows, wiring.input.size, _message_type(wiring.input))
        self.layers = layers(network)
        self.host_tallies: list[tuple[Counter, str, np.ndarray]] = []
        """The counts of events among values that exist only on the host."""
        terms = self._terms()

        self.signals = {network.output, *record, *(each[1] for each in self.host_tallies)}
        """The nodes whose values the host needs."""
        needed = circuit.read_by(self.signals)
        membranes = [network[name] for name in needed if isinstance(network[name], Membrane)]
        traced = {name for name in record if isinstance(network[name], Neurons)}
        wanted = {"messages": needed, "u": traced, "v": traced | {m.sources[0] for m in membranes}}
        self.picks = raster_picks(network)
        self.watches: dict[LavaStage, Watch] = {}
        for stage, found in terms.items():
            types = {"messages": _message_type(stage), "u": np.int32, "v": np.int32}
            tapes = {
                what: {
                    node.name: reel.tape(self.rows, node.size, types[what])
                    for node in stage.members
                    if node.name in names
                }
                for what, names in wanted.items()
            }
            counters, delays, weights = zip(*found, strict=True)
            counts = reel.tape(self.rows, len(found), np.int64)
            self.watches[stage] = Watch(
                stage,
                list(counters),
                np.array(delays),
                np.stack(weights),
                counts,
                tapes,
                CoreCounter(stage, traffic, reel, self.rows) if traffic else None,
                RasterTape(stage, self.picks, reel, steps),
            )

    def row_at(self, step: int) -> int | None:
        """The row of a stage's step, or None in a sample's padding and outside the run."""
        sample, within = divmod(step, self.interval)
        row = sample * self.steps + within
        return row if within < self.steps and 0 <= row < self.rows else None

    def _terms(self) -> dict[LavaStage, list[Term]]:
        """Trace each tally back, through routes and delays, to the stages that cause it."""
        wiring = self.circuit.wiring
        terms: dict[LavaStage, list[Term]] = {stage: [] for stage in wiring.stage_of.values()}
        for index, layer in enumerate(self.layers):
            for tally, source, weights in layer.tallies():
                counter = index, TALLIES.index(tally)
                if not wiring.carries(source):
                    self.host_tallies.append((counter, source, weights.ravel()))
                    continue
                for share in wiring.shares(source):
                    mine = share.picks >= 0
                    summed = np.zeros(share.stage.size, np.int64)
                    np.add.at(summed, share.picks[mine], weights[mine])
                    terms[share.stage] += [
                        (counter, delay, summed * (share.delays == delay))
                        for delay in share.distinct_delays
                    ]
        return terms


def _message_type(stage: LavaStage) -> type:
    return np.int32 if stage.is_graded else np.uint8
