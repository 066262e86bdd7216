"""The course of a repair: change, fit in floats, round, fit on the chip's levels, and judge."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from neurosar.compiler.compiling import Compilation
from neurosar.compiler.measuring.calibration import calibration_input
from neurosar.compiler.measuring.fidelity import Behaviour
from neurosar.compiler.repair.changes import changed_for_target, with_split_fan_in
from neurosar.compiler.repair.effort import Effort
from neurosar.compiler.repair.fitting import fit
from neurosar.compiler.repair.lessons import read_samples
from neurosar.compiler.repair.scoring import Score, findings_of, spikes_of
from neurosar.data.feed import Feed
from neurosar.data.front import through_front
from neurosar.errors import DoesNotFitError, NeurosarError, UnsupportedError, some_names
from neurosar.network.graph import Network
from neurosar.network.lif import LIF
from neurosar.passes.fold import fold
from neurosar.passes.front_end import with_front
from neurosar.passes.quantise import Quantised

_log = logging.getLogger(__name__)

_UNSUITED = DoesNotFitError, UnsupportedError
"""A fit whose weights the target refuses is passed over, as the unfitted ones suit it."""


@dataclass(frozen=True)
class _Candidate:
    fine: Network
    """The float network that was rounded."""
    rounded: Network
    groups: Sequence[Quantised]


def repaired(
    job: Compilation, data: Feed, rewrites: list[str], progress: Callable[[int, int], None] | None
) -> Network:
    """Compile a network with the changes that its target needs, and fit it to the original."""
    given, (fitted, choosing, held_out) = read_samples(job.imported, data)
    calibration = calibration_input(job.imported, given.feed(fitted))
    changed, changes = changed_for_target(job, calibration, "pool-after-neuron" in rewrites)
    original = fold(with_front(job.imported))
    typical = through_front(changed, calibration)
    wanted, unseen = (
        Behaviour.of(original, through_front(original, given.feed(x))) for x in (choosing, held_out)
    )
    if unseen.is_constant:
        raise NeurosarError(
            f"The model's output is silent or the same on {len(held_out)} samples of "
            f"{given.origin}, so a repair has nothing to fit. Give data that it responds to, and "
            "check the weights, the number of steps and the scale of the input."
        )

    def rounded(network: Network) -> tuple[_Candidate, list[str]]:
        network, split = with_split_fan_in(job, network, typical, "split-fan-in" in rewrites)
        return _Candidate(network, *job.rounded(network, typical)), split

    def score(found: _Candidate, samples: np.ndarray, behaviour: Behaviour) -> Score:
        inputs = through_front(changed, given.feed(samples))
        return Score.of(job.built(found.rounded), inputs, behaviour)

    unfitted, split = rounded(changed)  # what the target cannot take is refused before any fit
    if not (changes or job.hardware):
        note = "The repair found nothing to change."
        return job.finished(replace(changed, notes=(*changed.notes, note)), calibration)
    effort = Effort.of(unfitted.fine, typical, len(fitted))
    feeds, total, done = effort.feeds(given, fitted), effort.updates, count(1)
    in_floats = total // 2 * bool(changes) if job.hardware else total

    def advance() -> None:
        if (updates := next(done)) % -(-total // 10) == 0:
            _log.info("Repairing: %d of %d updates", updates, total)
        if progress:
            progress(updates, total)

    best, least = unfitted, score(unfitted, choosing, wanted).error
    if in_floats:
        are_own = not job.hardware or bool(job.hardware.features.per_layer_parameters.value)
        network = fit(changed, changed, original, feeds, in_floats, advance, are_own)
        with suppress(*_UNSUITED):
            if (error := score(found := rounded(network)[0], choosing, wanted).error) < least:
                best, least = found, error
    if job.hardware:
        network = fit(best.rounded, best.fine, original, feeds, total - in_floats, advance)
        with suppress(*_UNSUITED):
            if score(found := replace(best, rounded=network), choosing, wanted).error < least:
                best = found

    before, now = (score(each, held_out, unseen) for each in (unfitted, best))
    if now.error >= before.error:
        best, now = unfitted, before
    samples = f"{len(held_out)} held-out samples of {given.origin}"
    spikes = spikes_of(unseen, given.steps)
    notes: list[str] = [*findings_of([*changes, *split], samples, before, now, spikes)]
    notes.append(
        f"The repair made {total} updates on {len(fitted)} samples, over their first "
        f"{effort.steps} steps, and chose among its results on {len(choosing)} others."
    )
    if others := [node.name for node in changed.populations if not isinstance(node, LIF)]:
        notes.append(f"It left {some_names(others)} unfitted, as it only fits LIF neurons.")
    network = job.measured(best.fine, best.rounded, best.groups, typical)[0]
    return job.finished(replace(network, notes=(*network.notes, *notes)), calibration)
