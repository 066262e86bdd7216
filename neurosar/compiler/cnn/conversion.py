"""The way of `neurosar.convert` for a module without spiking neurons."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neurosar.compiler.cnn.changes import Thresholds, sending_changes
from neurosar.compiler.cnn.layers import network_of
from neurosar.compiler.cnn.thresholds import Outcome, choose_thresholds
from neurosar.compiler.compiling import compile_network, runs_sigma_delta
from neurosar.compiler.given_data import GivenData
from neurosar.compiler.measuring.calibration import calibration_input
from neurosar.compiler.measuring.fidelity import LARGE_CHANGE
from neurosar.compiler.remapping import MappingPlan
from neurosar.data.dataset import as_array
from neurosar.data.feed import Feed
from neurosar.data.matching import described_by
from neurosar.data.meaning import with_meanings_of
from neurosar.data.sources import make_feed
from neurosar.engine.backend import run_engine
from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.findings import Finding
from neurosar.fpga.importing.for_chips import import_for_chip, outputs_of
from neurosar.fpga.subject import Subject
from neurosar.network.graph import Network
from neurosar.network.nodes import Shape
from neurosar.network.readout_choice import Asked, with_readout
from neurosar.network.signature import meaning_of
from neurosar.passes.fold import fold
from neurosar.passes.gains import ten_bits
from neurosar.targets import Hardware

MAX_CHANGED = 0.005
_TOLERANCE = 1e-3
_CHECKED_SAMPLES = 8

_log = logging.getLogger(__name__)


def convert_cnn(
    model: object,
    example: object,
    hardware: Hardware | None,
    *,
    steps: int | None,
    data: GivenData,
    batch_first: bool | None,
    checkpoint: str | Path | Mapping[str, Any] | None,
    checkpoint_key: str | None,
    input_shape: Sequence[Any] | None,
    readout: Asked,
    max_changed: float | None,
    weight_bits: int | None,
    per_channel: bool | None,
    plan: MappingPlan,
) -> Network:
    """Convert a CNN as a sigma-delta network. The arguments are those of `neurosar.convert`."""
    _check(hardware, max_changed, data.data)
    seen = [] if example is None else [_only(example)]
    asked = _shape_of(seen[0].shape) if seen else _asked(input_shape)
    subject, shapes = import_for_chip(model, asked, checkpoint, checkpoint_key)
    cnn = _described(network_of(subject.cnn, *shapes), subject, seen, steps)
    given = data.opened(cnn)
    feed = (
        None if given is None else make_feed(cnn, given, readout=readout, batch_first=batch_first)
    )
    cnn = with_readout(cnn, feed.readout if feed else readout)
    samples = calibration_input(cnn, feed, seen, is_still=True)
    cnn = described_by(cnn, given)
    cnn = cnn if feed is None else with_meanings_of(samples, cnn)
    folded = fold(cnn)
    _prove(folded, subject, samples.spread(_CHECKED_SAMPLES))

    # A change is at most the span of the frames, and its gain will be a multiple of this grid.
    [[frames]] = samples.batches(samples.samples)
    span = float(max(frames.max(), 0) - min(frames.min(), 0))
    build = partial(sending_changes, folded, grid=ten_bits(1.01 * span) if hardware else None)
    if max_changed is None:
        max_changed = MAX_CHANGED if hardware and feed else 0
    _log.info("Choosing thresholds on %d samples of %s", samples.samples, samples.origin)
    unchanged = Outcome.of(build({}, grid=None), samples)
    rounded = Outcome.of(build({}), samples) if hardware else unchanged
    thresholds = choose_thresholds(build, samples, rounded, max_changed) if max_changed else {}
    chosen = build(thresholds)
    options = feed is not None, weight_bits, per_channel
    network = compile_network(chosen, chosen, hardware, samples, *options, [], plan)

    where = f"{samples.samples} samples of {samples.origin}"
    final = Outcome.of(network, samples)
    if thresholds:
        note = _on_thresholds(thresholds, where, rounded, Outcome.of(chosen, samples))
    else:
        more = "A higher" if max_changed else "Given data,"
        note = f"All thresholds are zero. {more} max_changed (--max-changed) may raise them."
    note += f" Against the unchanged CNN, {unchanged.compared_with(final)} on {where}."
    findings = _sigma_delta(subject.cnn.name), *_on_rounding(where, unchanged, rounded)
    return replace(network, original=cnn, notes=(*findings, note, *network.notes))


def _check(hardware: Hardware | None, max_changed: float | None, data: object) -> None:
    if max_changed is not None and not 0 <= max_changed <= 1:
        raise NeurosarError(f"max_changed is a share from 0 to 1, such as 0.01, not {max_changed}.")
    if max_changed and data is None:
        raise NeurosarError("Thresholds are chosen on data, so max_changed needs data (--data).")
    if hardware and not runs_sigma_delta(hardware):
        raise UnsupportedError(
            f"The model has no spiking neurons, so it would become a sigma-delta network, and "
            f"{hardware.name} lacks the graded spikes or programmable neurons for that. Choose a "
            "chip such as loihi2, or emulate the model on an FPGA."
        )


def _only(example: object) -> np.ndarray:
    given = example if isinstance(example, tuple) else (example,)
    if len(given) != 1:
        raise UnsupportedError("A model without spiking neurons must take one tensor.")
    return as_array(given[0])


def _shape_of(batch: Shape) -> Shape:
    """One sample's shape in a batch. With five axes, the first two are frames and the batch."""
    if not 2 <= len(batch) <= 5:
        raise NeurosarError(
            f"A model without spiking neurons takes [batch, channels, rows, columns] or [batch, "
            f"features], but the example has shape {list(batch)}."
        )
    return tuple(batch[1:][-3:])


def _asked(input_shape: Sequence[Any] | None) -> Shape | None:
    if input_shape and isinstance(input_shape[0], Sequence):
        if len(input_shape) > 1:
            raise UnsupportedError("A model without spiking neurons must take one tensor.")
        input_shape = input_shape[0]
    return None if input_shape is None else tuple(input_shape)


def _described(
    cnn: Network, subject: Subject, seen: list[np.ndarray], steps: int | None
) -> Network:
    meaning = meaning_of(seen[0]) if seen else None
    has_classes = subject.classes and len(subject.classes) == cnn[cnn.output].size
    return replace(
        cnn,
        steps=steps or 1,
        signature=replace(cnn.signature, meanings={cnn.inputs[0].name: meaning} if meaning else {}),
        classes=subject.classes if has_classes else None,
        preprocessing=subject.preprocessing,
        # Its last note would say that the softmax is left out, and here the host computes it.
        notes=(*subject.cnn.notes[: -1 if subject.cnn.softmax else None], *subject.notes),
    )


def _prove(folded: Network, subject: Subject, samples: Feed) -> None:
    [[given]] = samples.batches(samples.samples)
    wanted = outputs_of(subject, given[0])
    found = np.concatenate([each.output[0] for each in run_engine(folded, Feed.of([given[:1]], 1))])
    error = np.abs(found.reshape(wanted.shape) - wanted).max()
    if not error <= _TOLERANCE * np.abs(wanted).max() + 1e-6:
        raise UnsupportedError(
            f"As a network, {subject.cnn.name} differs from its forward by {error:.2g} on "
            f"{samples.origin}. No branch may depend on the input."
        )


def _sigma_delta(name: str) -> Finding:
    return Finding(
        "sigma-delta",
        f"{name} has no spiking neurons, so it was converted as a sigma-delta network. Each step "
        "takes one frame and gives its result, and each sample starts from rest. A still image is "
        "one step. Only within a sequence of frames does it save by sending changes.",
    )


def _on_thresholds(thresholds: Thresholds, where: str, before: Outcome, after: Outcome) -> str:
    listed = ", ".join(f"{each.value:.3g} for '{layer}'" for layer, each in thresholds.items())
    return (
        f"The thresholds were chosen on {where}: {listed}. There they save "
        f"{1 - after.events / before.events:.0%} of {before.events:,.0f} synaptic events a frame, "
        f"and by them alone {before.compared_with(after)}."
    )


def _on_rounding(where: str, cnn: Outcome, rounded: Outcome) -> list[Finding]:
    """The quantiser cannot see this loss, as it is given frames that are already rounded."""
    if cnn.error_in(rounded) <= LARGE_CHANGE:
        return []
    text = (
        f"Rounding the input to about ten bits changes the result: on {where}, "
        f"{cnn.compared_with(rounded)}. Bring all inputs to a like range around zero before the "
        "model, and not inside it."
    )
    changes_answers = cnn.changed_in(rounded) > LARGE_CHANGE * len(cnn.scores)
    return [Finding("precision" if changes_answers else "output-error", text)]
