"""Where a changed network departs from the one it was made from."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from neurosar.compiler.measuring.running import run_network
from neurosar.data.feed import Feed
from neurosar.engine.backend import run_variants
from neurosar.findings import Finding
from neurosar.network.graph import LayerFidelity, Network
from neurosar.network.layers import layers
from neurosar.network.lif import LIF
from neurosar.network.nodes import Node
from neurosar.network.readout_choice import gives_spikes, readout_of
from neurosar.passes.quantise import Quantised
from neurosar.passes.stock_split import parts_of
from neurosar.runs.answers import LARGE_CHANGE, is_constant, kept_share
from neurosar.runs.task_metrics import main_metric, metric, metrics_of

_RUINED = 0.5
_REPAIR = "With repair=True and data (--repair --data), rounded weights are fitted to the model."


@dataclass(frozen=True)
class Behaviour:
    """What a network did on some input, in a form to compare with another's."""

    network: Network
    output: np.ndarray
    spikes: dict[str, np.ndarray]
    """The spikes of some layers, packed into bits."""
    overflows: dict[str, int] = field(default_factory=dict)
    firing_rates: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, network: Network, feed: Feed, names: Iterable[str] = ()) -> "Behaviour":
        found, overflows = [], np.zeros((), np.int64)
        spikes: dict[str, list[np.ndarray]] = {name: [] for name in names}
        counted = layers(network)
        fired = {
            layer.name: np.zeros(layer.shape, np.int64)
            for layer in counted
            if layer.name in network.senders
        }
        for batch in run_network(network, feed, frozenset([*fired, *spikes]), states=False):
            found.append(_kept(network, batch.output))
            assert batch.overflows is not None
            overflows = overflows + batch.overflows.sum(1)
            for name, trace in batch.traces.items():
                if name in fired:
                    fired[name] += trace.signal.astype(bool, copy=False).sum((0, 1), np.int32)
                if name in spikes:
                    spikes[name].append(_packed(trace.signal))
        slots = feed.samples * feed.steps
        return cls(
            network,
            np.hstack(found),
            {name: np.concatenate(parts, axis=1) for name, parts in spikes.items()},
            {layer.name: int(count) for layer, count in zip(counted, overflows, strict=True)},
            {name: (count / slots).astype(np.float16) for name, count in fired.items()},
        )

    @classmethod
    def of_variants(
        cls, network: Network, feed: Feed, variants: Sequence[tuple[Sequence[Node], Sequence[str]]]
    ) -> list["Behaviour"]:
        """The behaviour of each variant, which is nodes to swap in and the layers to watch."""
        output = network.output
        wanted = [(nodes, frozenset([*names, output])) for nodes, names in variants]
        batches = [
            [
                (_kept(network, signals[output]), [_packed(signals[n]) for n in names])
                for signals, (_, names) in zip(batch, variants, strict=True)
            ]
            for batch in run_variants(network, feed, wanted)
        ]
        found = []
        for parts, (_, names) in zip(zip(*batches, strict=True), variants, strict=True):
            scored, packed = zip(*parts, strict=True)
            spikes = dict(zip(names, map(np.hstack, zip(*packed, strict=True)), strict=True))
            found.append(cls(network, np.hstack(scored), spikes))
        return found

    def compared_with(self, other: "Behaviour") -> str:
        if (change := self.change(other)) is None:
            return "the output never changes, so there is nothing to compare"
        counts = _returns_spikes(self.network) and not self.network.readout.words
        what = "the output's spike counts move" if counts else "the output moves"
        moved = f"{what} by {change:.0%}"
        if (found := self.agreement(other)) is not None:
            return (
                f"{moved} and {metric(found[0]).heading} against the float model is {found[1]:.3f}"
            )
        if (kept := self.kept_answers(other)) is None:
            return moved
        return f"{round(kept * self.output.shape[1])} predictions stay the same and {moved}"

    @property
    def is_constant(self) -> bool:
        """Whether the output tells no sample from another."""
        return is_constant(self.output.swapaxes(0, 1))

    def kept_answers(self, other: "Behaviour") -> float | None:
        readout = readout_of(self.network)
        if not readout.has_classes(self.network.output_shape):
            return None
        mine, theirs = self._values, other._values
        return kept_share(readout.answers(mine), readout.answers(theirs), mine)

    def agreement(self, other: "Behaviour") -> tuple[str, float] | None:
        """Where samples have no single class: the task's metric, with these answers as labels."""
        readout, shape = readout_of(self.network), self.network.output_shape
        if readout.has_classes(shape) or not readout.has_answers(shape):
            return None
        found = metrics_of(readout, readout.answers(self._values), readout.answers(other._values))
        return None if (name := main_metric(found)) in (None, "rmse") else (name, found[name])

    @property
    def _values(self) -> np.ndarray:
        if self.network.readout.words:
            return self.output[0]
        return self.network.signature.apart(self.output)[0].sum(0, np.float64)

    def change(self, other: "Behaviour") -> float | None:
        """How far the other's output is from this one, as a share of its size."""
        if self.is_constant:
            return None
        error, size = (
            np.square(x, dtype=float).sum() for x in (other.output - self.output, self.output)
        )
        return math.sqrt(error / size)

    def spike_agreement(self, other: "Behaviour", name: str) -> float | None:
        mine, theirs = self.spikes[name], other.spikes[name]
        both, either = (
            int.from_bytes(x.data, "big").bit_count() for x in (mine & theirs, mine | theirs)
        )
        return float(both / either) if either else None

    def count_agreement(self, other: "Behaviour", name: str) -> float:
        """Like `spike_agreement`, but a spike may come in another step."""
        mine, theirs = (
            sum(np.unpackbits(step, axis=1).astype(np.int32) for step in each.spikes[name])
            for each in (self, other)
        )
        return float(np.minimum(mine, theirs).sum() / np.maximum(mine, theirs).sum())


def _returns_spikes(network: Network) -> bool:
    return network.readout.usual == "sum" and gives_spikes(network, network.output)


def _kept(network: Network, output: np.ndarray) -> np.ndarray:
    """What the model returns, with an axis of steps. Spikes drift in phase, so they are counted."""
    if network.readout.words:
        signature, output = network.signature, output.astype(np.float32, copy=False)
        return network.readout.values(signature.apart(output)[0], None, signature)[None]
    if _returns_spikes(network) or network.signature.is_summed:
        return output.sum(0, np.float64, keepdims=True)
    return output[-1:].astype(np.float32) if network.readout.usual == "last" else output


def _packed(spikes: np.ndarray) -> np.ndarray:
    return np.packbits(spikes.astype(bool, copy=False).reshape(*spikes.shape[:2], -1), axis=2)


def measure_fidelity(
    exact: Network, integer: Network, groups: Sequence[Quantised], feed: Feed
) -> tuple[tuple[LayerFidelity, ...], str, list[Finding], dict[str, np.ndarray]]:
    """Each layer's fidelity, the change of the whole in words, findings, and the firing rates."""
    names = [node.name for node in exact.populations]
    variants = [(group.as_float, group.populations) for group in groups]
    before, *each_alone = Behaviour.of_variants(exact, feed, [((), names), *variants])
    after, found = Behaviour.of(integer, feed, names), {}
    findings = _of_the_whole(before, after, f"{feed.samples} samples of {feed.origin}")
    for group, alone in zip(groups, each_alone, strict=True):
        for name in group.populations:
            found[name] = LayerFidelity(
                layer=name,
                weight_error=group.weight_error,
                clipped_weights=group.clipped_weights,
                per_channel=group.per_channel,
                overflows=sum(after.overflows[part] for part in parts_of(integer, name)),
                spike_agreement=before.spike_agreement(after, name),
                own_spike_agreement=before.spike_agreement(alone, name),
                output_error=before.change(alone),
            )
            own = found[name].own_spike_agreement
            is_shaken = own is not None and own < _RUINED
            if is_shaken and (kept := before.count_agreement(alone, name)) < _RUINED:
                text = (
                    f"Quantisation ruins '{name}': rounding it alone keeps {kept:.0%} of its "
                    "spikes, in whichever step. Use more bits or a chip with a scale for each "
                    "channel, or even out the scales of its inputs, weights and thresholds in "
                    "training."
                )
                findings.append(Finding("ruined-layer", text))
    if any(isinstance(node, LIF) for node in exact.populations):
        findings = [
            each if each.code == "constant-output" else Finding(each.code, f"{each} {_REPAIR}")
            for each in findings
        ]
    fidelity = tuple(found[name] for name in names)
    return fidelity, before.compared_with(after), findings, after.firing_rates


def _of_the_whole(before: Behaviour, after: Behaviour, samples: str) -> list[Finding]:
    change, kept = before.change(after), before.kept_answers(after)
    if change is None:
        text = (
            f"The model's output is silent or the same on all {samples}, so nothing shows what "
            "quantisation does to it. Calibrate on data that it responds to (data, or --data), and "
            "check the weights, the number of steps and the scale of the input."
        )
        return [Finding("constant-output", text)]
    if agreement := before.agreement(after):
        kept = agreement[1]
    if change <= LARGE_CHANGE and not (agreement and agreement[1] < 1 - LARGE_CHANGE):
        return []
    changes_answers = kept is not None and kept < 1 - LARGE_CHANGE
    text = (
        f"Quantisation changes the result: on {samples}, {before.compared_with(after)}. Check it "
        "on your task, and if need be use more bits or train for the chip."
    )
    return [Finding("precision" if changes_answers else "output-error", text)]
