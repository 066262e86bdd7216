"""A report's four answers in words."""

from typing import Literal

from neurosar.costs.constants import BOARD, MEASURED
from neurosar.reporting.figures import Figures
from neurosar.support.text import si

QUESTIONS = ("Does it fit?", "How accurate?", "How much energy?", "How fast?")

Words = tuple[str, list[str]]
"""An answer in short, and its details."""

MISMATCHED: Words = ("Not scored", ["The outputs do not match the labels."])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def samples(report: Figures) -> str:
    return counted(report.samples, f"{'synthetic ' * report.synthetic}sample")


def accuracy_interval(report: Figures) -> str:
    low, high = report.accuracy_interval or (0, 1)
    return f"{low:.1%} to {high:.1%}"


def confidence(report: Figures) -> list[str]:
    return [f"95% interval: {accuracy_interval(report)}."] * bool(report.accuracy_interval)


def energy(report: Figures) -> Words:
    dynamic = si(report.dynamic_energy or 0, "J")
    if report.keeps_up is False:
        return "None given", [
            f"It cannot run {report.operating_point}.",
            f"At any rate, an estimated {dynamic} of an inference is dynamic.",
        ]
    if report.energy is None:
        return "No costs", ["Name a chip as the target to price the counts."]
    parts = ["An estimate for one inference, without routing and static power."]
    if report.static_energy is not None:
        power = f" Mean power: {si(report.power, 'W')}." if report.power is not None else ""
        if report.power and report.throughput and report.point.step_time and not report.point.rate:
            events = si((report.dynamic_energy or 0) * report.throughput, "W")
            power = f" Real-time power: {si(report.power, 'W')}, of which {events} is dynamic."
        parts = [
            f"An estimate for one inference, {report.operating_point}: {dynamic} dynamic and "
            f"{si(report.static_energy, 'J')} static.{power}"
        ]
    return si(report.energy, "J"), [*parts, *_doubt(report, "energy")]


def speed(report: Figures, bottleneck: str, latency_of: str = "") -> Words:
    most = f"{si(report.max_throughput)} inferences a second" if report.max_throughput else ""
    rest = [str(report.deadlines)] * bool(report.deadlines) + [f"The bottleneck: {bottleneck}."]
    if report.latency is None:
        return "Cannot keep up", [f"Flat out it does an estimated {most}."] * bool(most) + rest
    pace = f", at {most}" * bool(most)
    if report.point.is_paced and report.duty:
        pace = f". Duty: {100 * report.duty:.3g}%; flat out it does {most}"
    return si(report.latency, "s"), [
        f"An estimate of the latency{latency_of}{pace}.",
        *_doubt(report, "latency"),
        *rest,
    ]


def _doubt(report: Figures, total: Literal["energy", "latency"]) -> list[str]:
    found, unit = (report.energy_range, "J") if total == "energy" else (report.latency_range, "s")
    if found is None:
        return []
    caveat = "" if {MEASURED, BOARD} & {*found.going_by} else ", which is not evidence"
    high = "too slow to keep up" if found.high is None else si(found.high, unit)
    grounds = ", ".join([*found.going_by[:-2], " and ".join(found.going_by[-2:])])
    return [f"{si(found.low, unit)} to {high}, going by {grounds}{caveat}."]
