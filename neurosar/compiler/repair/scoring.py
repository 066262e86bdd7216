"""How near a network comes to the original, measured by the engine, and the findings on that."""

from dataclasses import dataclass

from neurosar.compiler.measuring.fidelity import LARGE_CHANGE, Behaviour
from neurosar.data.feed import Feed
from neurosar.findings import Finding
from neurosar.network.graph import Network


@dataclass(frozen=True)
class Score:
    words: str
    change: float
    kept: float | None
    """The share of answers that stay, or else the task's metric against the original's answers."""
    spikes: float
    """The spikes of all neurons in one sample."""

    @classmethod
    def of(cls, network: Network, feed: Feed, original: Behaviour) -> "Score":
        found = Behaviour.of(network, feed)
        agreement = original.agreement(found)
        kept = agreement[1] if agreement else original.kept_answers(found)
        change = original.change(found) or 0
        return cls(original.compared_with(found), change, kept, spikes_of(found, feed.steps))

    @property
    def error(self) -> float:
        return self.change + (0 if self.kept is None else 1 - self.kept)


def spikes_of(found: Behaviour, steps: int) -> float:
    rates = (found.firing_rates[node.name] for node in found.network.populations)
    return steps * sum(float(each.sum(dtype=float)) for each in rates)


def findings_of(
    changes: list[str], samples: str, before: Score, after: Score, spikes: float
) -> list[Finding]:
    """What a repair did. `spikes` are those of the original in one sample."""
    text = f"For its target, the network got {'; '.join(changes)}. " if changes else ""
    if after is before:
        text += (
            "A fit brought the network no nearer to the model's own outputs, so it is left "
            f"unfitted. On {samples}, {before.words}. "
        )
    else:
        text += (
            f"The network's weights were fitted to the model's own outputs. On {samples}: before "
            f"the fit, {before.words}; after it, {after.words}. "
        )
    text += (
        f"Its neurons send {after.spikes:,.0f} spikes a sample, against {before.spikes:,.0f} "
        f"without the fit and {spikes:,.0f} in the model, and the energy follows them."
    )
    found = [Finding("repaired", text)]
    changes_answers = after.kept is not None and after.kept < 1 - LARGE_CHANGE
    if changes_answers or after.change > LARGE_CHANGE:
        text = (
            f"Even with the repair the result changes: {after.words}. Check it on your task, and "
            "if need be give more data, use more bits or train for the chip."
        )
        found.append(Finding("precision" if changes_answers else "output-error", text))
    return found
