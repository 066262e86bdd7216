"""Whether a classifier's answers can be scored: they vary, and they mean what the labels mean."""

import math
import re
from collections.abc import Iterator

import numpy as np

from neurosar.findings import Finding
from neurosar.network.graph import Network
from neurosar.network.readout import NO_CLASS, Readout
from neurosar.network.readout_choice import readout_of
from neurosar.runs.task_metrics import main_metric, metric, metrics_of

LARGE_CHANGE = 0.1

_ANSWER_COUNTS = re.compile(r"\d+ (predictions stay the same|of \d+ answers change) and ")
_FEWEST_SAMPLES = 10
_MOST_CLASSES_TO_PAIR = 2000
_CHANCE = 1e-3
"""How often another reading of the outputs may fit the labels better by luck alone."""
_CLEAR_GAIN = 0.2
"""How much another reading must raise the mean recall of the classes that it concerns."""


def is_constant(output: np.ndarray) -> bool:
    """Whether an output [samples, ...] is the same for all of several samples, or is all zero."""
    return not output.any() or (len(output) > 1 and bool((output == output[0]).all()))


def kept_share(before: np.ndarray, after: np.ndarray, output: np.ndarray) -> float | None:
    """The share of answers that stay the same. None if there was never more than one to keep."""
    has_one_answer = is_constant(output) or len(before) >= _FEWEST_SAMPLES
    if has_one_answer and np.ptp(before) == 0 and np.array_equal(before, after):
        return None
    return float((before == after).mean())


def task_findings(
    readout: Readout, values: np.ndarray, labels: np.ndarray | None, before: np.ndarray | None
) -> list[Finding]:
    """The findings about a readout's values, given labels or the float model's answers."""
    if readout.task == "classes" and not (readout.is_per_step or readout.is_decided):
        return answer_findings(readout.scores(values), labels, before)
    answers = readout.rows(readout.answers(values))
    true = None if labels is None else readout.rows(labels)
    if readout.task != "regression" and true is not None:
        answers, true = answers[true != NO_CLASS], true[true != NO_CLASS]
    found = [] if before is None else _changed(readout, before, values)
    is_varied = true is not None and len(true) >= _FEWEST_SAMPLES and np.ptp(true, axis=0).any()
    if is_varied and not np.ptp(answers, axis=0).any():
        text = (
            "The network gives the same answer throughout, so its costs are not those of a working "
            "network. Check the weights, the number of steps and the scale of the input."
        )
        found.append(Finding("constant-output", text))
    if readout.task == "regression" and true is not None:
        is_flat = np.ptp(true, axis=0) == 0
        text = (
            f"The targets of {is_flat.sum():,} of the {is_flat.size:,} outputs never change, so "
            "those have no R2 and are left out of it. RMSE and MAE cover all outputs."
        )
        found += [Finding("constant-target", text)] * bool(is_flat.any())
    return found


def _changed(readout: Readout, before: np.ndarray, values: np.ndarray) -> list[Finding]:
    found = metrics_of(readout, before, readout.answers(values))
    if (name := main_metric(found)) not in ("r2", "iou") or not found[name] < 1 - LARGE_CHANGE:
        return []
    text = (
        f"Conversion changes the result: in this run, {metric(name).heading} against the float "
        f"model is {found[name]:.3f}. If need be, use more bits or train for the chip."
    )
    return [Finding("precision", text)]


def notes_under(readout: Readout, network: Network) -> tuple[str, ...]:
    """The network's notes, less its counts of answers if they were made with another readout."""
    if readout == readout_of(network):
        return network.all_notes
    found: list[str] = []
    for note in network.all_notes:
        text, count = _ANSWER_COUNTS.subn("", note)
        if count and isinstance(note, Finding):
            text = Finding("output-error" if note.code == "precision" else note.code, text)
        found.append(text if count else note)
    return tuple(found)


def answer_findings(
    scores: np.ndarray, labels: np.ndarray | None, before: np.ndarray | None
) -> list[Finding]:
    """The findings about class scores [samples, classes], given labels and earlier answers."""
    if labels is None and before is None:
        return []
    answers = scores.argmax(1)
    # A few samples, or those of one class, may rightly get one answer and even the same scores.
    is_many, is_varied = len(answers) >= _FEWEST_SAMPLES, labels is not None and np.ptp(labels) > 0
    is_same = is_constant(scores) and (is_varied or (labels is None and is_many))
    if not scores.any() or is_same or (is_many and is_varied and np.ptp(answers) == 0):
        return [
            Finding(
                "constant-output",
                f"The network gives the same answer, output {answers[0]}, for every sample. Its "
                "accuracy is only that class's share, and its costs are not those of a working "
                "network. Check the weights, the number of steps and the scale of the input.",
            )
        ]
    if labels is None or not (is_many and is_varied):
        return []
    # Of two outputs, the least is the other one, and that is more likely another order.
    how = _least_wins(scores, labels) if scores.shape[1] > 2 else None
    how = how or _other_reading(answers if before is None else before, labels, scores.shape[1])
    if how is None:
        return []
    return [
        Finding(
            "labels-mismatch",
            f"The outputs do not match the labels, so there is no accuracy. {how} If the labels "
            "are right as they are, compare them with run.predictions yourself.",
        )
    ]


def has_mismatch(findings: tuple[Finding, ...] | list[Finding]) -> bool:
    return any(finding.code == "labels-mismatch" for finding in findings)


def _least_wins(scores: np.ndarray, labels: np.ndarray) -> str | None:
    """Advice if the least output fits the labels far better, as that of a time or a distance."""
    plain, right = scores.argmax(1) == labels, scores.argmin(1) == labels
    won, lost = int((right & ~plain).sum()), int((plain & ~right).sum())
    is_clear = right.mean() >= _CLEAR_GAIN + max(
        plain.mean(), np.bincount(labels).max() / len(labels)
    )
    if not is_clear or _log_luck(won, lost) > math.log(_CHANCE):
        return None
    return (
        f"{right.mean():.0%} of the answers are right, and not {plain.mean():.0%}, if the least "
        "output wins. Pass readout='least'."
    )


def _other_reading(answers: np.ndarray, labels: np.ndarray, outputs: int) -> str | None:
    """How the outputs fit the labels far better than one for each class, in order, does."""
    plain = answers == labels
    for classes, log_rivals, how in _readings(answers, labels, outputs):
        right = classes[answers] == labels
        won, lost = int((right & ~plain).sum()), int((plain & ~right).sum())
        if won <= lost or _log_luck(won, lost) + log_rivals > math.log(_CHANCE):
            continue
        # Recall, or else a network that leans to a rare class would seem to mean the commonest.
        gains = np.bincount(labels, right.astype(float) - plain) / np.maximum(
            np.bincount(labels), 1
        )
        # One class that is mistaken for another is no other order of the classes.
        is_reordered = len(np.unique(classes)) == outputs
        if gains[gains != 0].mean() >= _CLEAR_GAIN and (gains >= _CLEAR_GAIN).sum() > is_reordered:
            return f"{right.mean():.0%} of the answers are right, and not {plain.mean():.0%}, {how}"
    if (answers > labels.max()).mean() > 0.5:
        return (
            f"Most answers lie beyond the highest label, {labels.max()}, of {outputs} outputs. For "
            "a population code, pass readout='population'."
        )
    return None


def _readings(
    answers: np.ndarray, labels: np.ndarray, outputs: int
) -> Iterator[tuple[np.ndarray, float, str]]:
    """Each output's class, the log of the number of such readings that were open, and advice."""
    places = np.arange(outputs)
    yield places + 1, 0.0, "if the labels count from 1. Number them from 0."
    sizes = [size for size in range(2, outputs // (labels.max() + 1) + 1) if outputs % size == 0]
    for size in sizes[::-1]:
        how = (
            f"if each class has {size} neurons. Add up each class's neurons in forward, or if they "
            f"lie in a row, pass readout='population size={size}'."
        )
        for classes in (places // size, places % (outputs // size)):
            yield classes, math.log(2 * len(sizes)), how
    reorder = "Give the labels in the order that the model was trained with."
    shift = int(np.bincount((labels - answers) % outputs).argmax())
    how = f"if output 0 is label {shift}, and the others follow in turn. {reorder}"
    yield (places + shift) % outputs, math.log(outputs), how
    if outputs <= _MOST_CLASSES_TO_PAIR:
        counts = np.bincount(answers * outputs + labels, minlength=outputs**2)
        counts = counts.reshape(outputs, outputs)
        # SciPy is slow to import, so first see whether any order could gain enough answers.
        most_gained = int(min(counts.max(0).sum(), counts.max(1).sum()) - counts.trace())
        if _log_luck(most_gained, 0) + math.log(outputs * (outputs - 1) or 1) <= math.log(_CHANCE):
            from scipy.optimize import linear_sum_assignment

            pairs = counts / np.maximum(np.bincount(labels, None, outputs), 1)
            classes = linear_sum_assignment(pairs + 1e-9 * np.eye(outputs), maximize=True)[1]
            moved = np.flatnonzero(classes != places)
            some = ", ".join(f"output {place} is label {classes[place]}" for place in moved[:3])
            how = f"if {some}{', and so on' * (len(moved) > 3)}. {reorder}"
            yield classes, math.lgamma(outputs + 1) - math.lgamma(outputs - len(moved) + 1), how


def _log_luck(won: int, lost: int) -> float:
    """The Chernoff bound on the chance of so many wins, if wins and losses were equally likely."""
    return -sum(count * math.log(2 * count / (won + lost)) for count in (won, lost) if count)
