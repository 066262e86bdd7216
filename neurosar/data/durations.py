"""Whole numbers do not show their unit of time, but a thousandfold error shows in the lengths."""

from collections.abc import Iterator

from neurosar.data.events import Recordings, name_the_unit
from neurosar.errors import NeurosarError
from neurosar.findings import Finding
from neurosar.support.text import si

_FEW_EVENTS = 20
"""So many may well fall into one step, which is then only a finding."""
_FEW_STEPS = 2
_FAR_SHORTER = 30
_BRIEF_SECONDS, _HECTIC_EVENTS_A_SECOND = 0.03, 5e6
_LONG_STEPS, _QUIET_EVENTS_A_STEP = 10_000, 0.05
_ABOUT_A_THOUSAND = range(300, 2000)
_MOST_DOUBTFUL_STEPS = 20_000_000
"""More would run for a long time before the user saw the finding."""


def check_duration(recordings: Recordings, steps: int | None, usual_steps: int | None) -> None:
    """Refuse recordings that have no length, or one that is plainly a mistake."""
    longest, total, tally = recordings.lengths.max(), recordings.lengths.sum(), recordings.tally
    if not longest and not steps:
        why = "ends before the given start" if tally["events"] else "is empty"
        raise NeurosarError(
            f"Every recording {why}, so it has no events and no length. To run it as silence, "
            "give steps (--steps)."
        )
    if recordings.options.time_unit or not tally["lasting"]:
        return
    if longest == 1 != (steps or usual_steps) and tally["events"] > _FEW_EVENTS:
        raise NeurosarError(_too_short(recordings))
    if not steps and total > _MOST_DOUBTFUL_STEPS and _seem_too_long(recordings, None):
        raise NeurosarError(_too_long(recordings))


def doubts(recordings: Recordings, usual_steps: int | None) -> Iterator[Finding]:
    if not recordings.tally["lasting"]:
        return
    if recordings.options.time_unit:
        if recordings.lengths.max() == 1 != usual_steps:
            yield Finding("time-unit", _too_short(recordings))
    elif _seem_too_long(recordings, usual_steps):
        yield Finding("time-unit", _too_long(recordings))
    elif _seem_too_short(recordings, usual_steps):
        yield Finding("time-unit", _too_short(recordings))


def _seem_too_long(recordings: Recordings, usual_steps: int | None) -> bool:
    longest = int(recordings.lengths.max())
    busy = recordings.tally["events"] / max(1, int(recordings.lengths.sum()))
    if usual_steps and longest // usual_steps in _ABOUT_A_THOUSAND and busy < 1:
        return True
    return longest > _LONG_STEPS and busy < _QUIET_EVENTS_A_STEP


def _seem_too_short(recordings: Recordings, usual_steps: int | None) -> bool:
    longest, seconds = int(recordings.lengths.max()), recordings.lengths * recordings.step_time
    is_hectic = recordings.tally["events"] > _HECTIC_EVENTS_A_SECOND * seconds.sum()
    return (
        (longest <= _FEW_STEPS and (usual_steps is None or longest < usual_steps))
        or longest * _FAR_SHORTER <= (usual_steps or 0)
        or (is_hectic and seconds.max() <= _BRIEF_SECONDS)
    )


def _too_long(recordings: Recordings) -> str:
    return (
        f"With t read as microseconds, the recordings have up to {recordings.lengths.max():,} "
        "steps, most without events, as if t were in nanoseconds. "
        f"{name_the_unit('ns')} If it is microseconds, name 'us'."
    )


def _too_short(recordings: Recordings) -> str:
    text = (
        f"Every recording fits into {recordings.lengths.max():,} step(s) of "
        f"{si(recordings.step_time, 's')}. Check that step_time (--step-time) is in seconds."
    )
    if recordings.options.time_unit:
        return text
    return (
        f"{text} t was read as microseconds, but may be in another unit, such as milliseconds. "
        f"{name_the_unit('ms')}"
    )
