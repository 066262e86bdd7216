"""Notes that qualify a result, each with a code that programs can test and a severity."""

import warnings
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeVar

Severity = Literal["serious", "caution"]
Given = ParamSpec("Given")
Made = TypeVar("Made")

SEVERITIES: dict[str, Severity] = {
    # The figures are probably not the ones that the user is after.
    "cannot-keep-up": "serious",
    "clock-restarts": "serious",
    "constant-output": "serious",
    "different-samples": "serious",
    "failed": "serious",
    "labels-mismatch": "serious",
    "leaky-split": "serious",
    "missed-deadline": "serious",
    "overflow": "serious",
    "padded-batches": "serious",
    "point-ignored": "serious",
    "precision": "serious",
    "ruined-layer": "serious",
    "time-unit": "serious",
    "uncounted-neurons": "serious",
    "underestimated-time": "serious",
    "unknown-exporter": "serious",
    "unknown-reset": "serious",
    # The figures hold, but only under a condition that must be quoted with them.
    "assumed-neurons": "caution",
    "changed-function": "caution",
    "constant-target": "caution",
    "different-rates": "caution",
    "empty-recordings": "caution",
    "events-dropped": "caution",
    "events-merged": "caution",
    "host-work": "caution",
    "ideal-chip": "caution",
    "mismatched-chip": "caution",
    "narrow-words": "caution",
    "other-device": "caution",
    "other-release": "caution",
    "output-error": "caution",
    "partial-energy": "caution",
    "port-left-out": "caution",
    "priced-as-lif": "caution",
    "beyond-chips": "caution",
    "quick-run": "caution",
    "random-weights": "caution",
    "repaired": "caution",
    "repriced": "caution",
    "resized": "caution",
    "retuned": "caution",
    "sampled-steps": "caution",
    "sigma-delta": "caution",
    "size-follows-class": "caution",
    "synthetic-data": "caution",
    "unchecked-length": "caution",
    "unconfirmed-samples": "caution",
    "unsaved-readout": "caution",
}

_OPENINGS = {
    "DIFFERENT SAMPLES": "different-samples",
    "IDEAL CHIP": "ideal-chip",
    "LEAKY SPLIT": "leaky-split",
    "MISMATCHED CHIP": "mismatched-chip",
    "NARROW WORDS": "narrow-words",
    "OTHER DEVICE": "other-device",
    "OVERFLOW": "overflow",
    "PARTIAL ENERGY": "partial-energy",
    "PRECISION": "precision",
    "QUANTISATION RUINS": "ruined-layer",
    "RANDOM weights": "random-weights",
    "REPRICED": "repriced",
    "RESIZED": "resized",
    "SYNTHETIC DATA": "synthetic-data",
    "UNDERESTIMATED TIME": "underestimated-time",
}
"""Files from release 0.2.0 mark a finding by the capitals that its text opens with."""


class NeurosarWarning(UserWarning):
    """The warning through which a serious finding reaches a Python caller.

    Attributes:
        finding: The `Finding`, whose `code` says what is wrong.

    Example:
        ```python
        import warnings

        warnings.simplefilter("error", neurosar.NeurosarWarning)  # stop at the first one
        ```
    """

    @property
    def finding(self) -> "Finding":
        """The finding that caused the warning, with its `code`."""
        return self.args[0]


class Finding(str):
    """A note that qualifies a result, and heads every report on it.

    A finding is a `str` that holds its text. Networks, runs, reports and comparisons list theirs
    as `findings`.

    Attributes:
        code: A fixed name that programs can test, such as `"overflow"`.
        severity: `"serious"` if the figures are probably not the ones that you are after, or
            `"caution"` if they hold under a condition that must be quoted with them.

    Example:
        ```python
        for finding in neurosar.report(run).findings:
            print(finding.severity, finding.code, finding)
        ```
    """

    code: str

    def __new__(cls, code: str, text: str) -> "Finding":
        finding = super().__new__(cls, text)
        finding.code = code
        return finding

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, str(self)

    @property
    def severity(self) -> Severity:
        """Either `"serious"` or `"caution"`."""
        return SEVERITIES[self.code]

    @property
    def labelled(self) -> str:
        """The text with its severity and code before it, as a report shows it."""
        return f"{self.severity.capitalize()} ({self.code}): {self}"

    def as_json(self) -> dict[str, str]:
        """Return the code, the severity and the text, as a JSON report lists them."""
        return {"code": self.code, "severity": self.severity, "text": str(self)}


LEAKY = Finding(
    "leaky-split",
    "The split is leaky: test images show objects that were trained on, which flatters the scores.",
)


def findings_in(notes: Iterable[str]) -> tuple[Finding, ...]:
    """Pick the findings among these notes, the serious ones first."""
    found = dict.fromkeys(note for note in notes if isinstance(note, Finding))
    return tuple(sorted(found, key=lambda finding: finding.severity != "serious"))


def plain_notes(notes: Iterable[str]) -> list[str]:
    return [note for note in notes if not isinstance(note, Finding)]


def as_shown(notes: Iterable[str]) -> list[str]:
    """List the findings with their labels, and then the other notes."""
    notes = list(notes)
    return [*(finding.labelled for finding in findings_in(notes)), *plain_notes(notes)]


def warns_of_findings(make: Callable[Given, Made]) -> Callable[Given, Made]:
    """Decorate a public function, so that its caller is warned of its result's serious findings."""

    @wraps(make)
    def warning(*arguments: Given.args, **keywords: Given.kwargs) -> Made:
        made = make(*arguments, **keywords)
        for finding in made.findings:  # type: ignore[attr-defined]
            if finding.severity == "serious":
                warnings.warn(NeurosarWarning(finding), stacklevel=2)
        return made

    return warning


def notes_to_store(notes: Iterable[str]) -> list[Any]:
    return [[note.code, str(note)] if isinstance(note, Finding) else note for note in notes]


def stored_notes(stored: Iterable[Any], data: str = "") -> tuple[str, ...]:
    """Read a file's notes. Release 0.2.0 marked a leaky split in `data`, the name of the data."""
    return *map(_stored_note, stored), *[LEAKY] * (" of a LEAKY split" in data)


def _stored_note(stored: Any) -> str:
    if not isinstance(stored, str):
        code, text = stored
        return Finding(code, text) if code in SEVERITIES else text
    codes = (code for opening, code in _OPENINGS.items() if stored.startswith(opening))
    return Finding(code, stored) if (code := next(codes, None)) else stored
