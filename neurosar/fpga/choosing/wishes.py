"""What the user asked of the accelerator, and the schedule that follows with or without images."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from neurosar.errors import DoesNotFitError, NeurosarError, some_names, whole_number
from neurosar.findings import Finding
from neurosar.fpga import search
from neurosar.fpga.choosing.changes import measured_change
from neurosar.fpga.choosing.chooser import NARROW, WIDE, Chooser
from neurosar.fpga.choosing.mixing import Mixer
from neurosar.fpga.datapath import Datapath, calibrate
from neurosar.fpga.datapath.quantiser import check_headroom
from neurosar.fpga.datapath.weights import weight_bits
from neurosar.fpga.design import Design, Words
from neurosar.fpga.graph import Cnn
from neurosar.fpga.methods import METHODS
from neurosar.fpga.schedule.counts import Schedule
from neurosar.fpga.search.request import AUTO, Request, one_of
from neurosar.fpga.task import Task
from neurosar.targets.fpga import Fpga

MAX_CHANGED = 0.005
"""By default, the choice of widths and methods may change this share of the answers."""


class Found(NamedTuple):
    schedule: Schedule
    others: dict[str, Schedule | str]
    """The best schedule of each method that was compared, or the reason why it has none."""
    notes: list[str]


@dataclass(frozen=True)
class Wishes:
    """The checked options of `emulate` for the search. `words` is None if the widths are free."""

    fpga: Fpga
    method: str
    words: Words | None
    max_changed: float | None
    headroom: int | None
    compare: bool | None
    goal: dict[str, Any]
    pins: dict[str, Any]
    widths: dict[str, int]

    @classmethod
    def of(
        cls,
        fpga: Fpga,
        method: str,
        bits: int | Words | None,
        max_changed: float | None,
        headroom: int | None,
        compare: bool | None,
        goal: dict[str, Any],
        design: Design | None,
        **pins: Any,
    ) -> "Wishes":
        if bits is not None and not isinstance(bits, Words):
            bits = Words.of(whole_number("bits", bits, 4, 20))
        is_share = isinstance(max_changed, Real) and 0 <= max_changed <= 1
        if isinstance(max_changed, bool) or not (max_changed is None or is_share):
            raise NeurosarError(
                f"max_changed is a share from 0 to 1, such as 0.01, not {max_changed!r}."
            )
        words, widths = bits or (design.words if design else None), {}
        if design:
            widths = {} if bits else dict(design.widths)
            design = design.model_copy(update={"words": words, "widths": ()})
        method, pins = one_of("method", method, (AUTO, *METHODS)), pins | {"design": design}
        wishes = cls(fpga, method, words, max_changed, headroom, compare, goal, pins, widths)
        wishes.request().check_applies(method)
        check_headroom(headroom, words or Words.of(WIDE))
        return wishes

    @property
    def limit(self) -> float:
        return MAX_CHANGED if self.max_changed is None else float(self.max_changed)

    def request(self, words: Words | None = None) -> Request:
        return Request.of(self.fpga, words=words or self.words, **self.goal, **self.pins)

    def words_for(self, cnn: Cnn) -> Words | None:
        """A network that is quantised already brings its own width.

        Its weights take one more bit where they came with a zero point, which the array lacks.
        """
        own = max((grid.bits for grid in cnn.grids.values()), default=0)
        words = self.words or (Words.of(max(own, NARROW)) if own else None)
        if words and not self.pins["design"] and weight_bits(cnn) == words.weight + 1:
            kernel = max(words.transformed, words.weight + 1)
            return words.model_copy(update={"weight": words.weight + 1, "kernel": kernel})
        return words

    def without_images(self, cnn: Cnn) -> Found:
        words = self.words_for(cnn) or Words.of(WIDE)
        found = self._searched(cnn, words, is_checked=False)
        if self.method == AUTO and self.request(words).auto_methods != METHODS:
            text = (
                "These words are too narrow inside for transforms, so auto took only direct. With "
                "data it tries the other methods too."
            )
            found.notes.append(Finding("narrow-words", text))
        elif (bits := min([words.activation, words.weight, *self.widths.values()])) <= NARROW:
            text = f"At {bits} bits a network can lose answers, which only data show."
            found.notes.extend([Finding("narrow-words", text)] * (not cnn.grids))
        return found

    def on_images(
        self, cnn: Cnn, ranging: np.ndarray, trial: np.ndarray, task: Task, tell: Callable
    ) -> tuple[Found, Datapath]:
        """`ranging` sets the ranges, and the choices are tried on `trial`."""
        searched = cache(partial(self._searched, cnn, is_checked=True))
        if words := self.words_for(cnn):
            schedules = [searched(words).schedule]
        else:
            schedules = self._of_both_widths(lambda bits: searched(Words.of(bits)).schedule)
        tell("Calibrating")
        seen = calibrate(cnn, ranging)
        chooser = Chooser(self.request(words), seen, self.headroom, trial, task, self.limit)
        tell("Choosing widths and methods")
        first, *wider = schedules
        choice = chooser.widths(first, wider[0], self.method) if wider else chooser.unchecked(first)
        choice = chooser.methods(choice) if self.method == AUTO else choice
        plain, others, notes = searched(choice.schedule.design.words)
        if choice.changed is not None and (not words or choice.schedule is not first):
            notes.append(
                f"The {'methods' if words else 'widths and methods'} were chosen on {len(trial)} "
                f"calibration images, to change at most {100 * self.limit:.3g}% of the answers. "
                f"From those images, about {100 * min(choice.changed, 1):.2g}% are expected to."
            )
        if others and choice.schedule.plans != plain.plans:
            notes.append(
                f"The other methods have {plain.design.words.activation} bits in all layers, and "
                "their answers were not checked."
            )
        return Found(choice.schedule, others, notes), choice.datapath

    def verdict(self, cnn: Cnn, task: Task, exact: np.ndarray, fixed: np.ndarray) -> list[str]:
        """Holds the limit against the outputs for images that had no part in the choice."""
        if not len(exact) or (self.words_for(cnn) and self.max_changed is None):
            return []
        changed, limit = measured_change(task, exact, fixed), self.limit
        what = "answers changed by" if task.has_classes(exact) else "outputs have an error of"
        text = f"On the {len(exact):,} images that had no part in any choice, the {what} "
        text += f"{100 * changed:.2g}%."
        # Chance alone can add two standard errors, and one sample.
        if changed <= limit + 2 * np.sqrt(limit / len(exact)) + 1 / len(exact):
            return [text]
        advice = "Use more bits, or calibration images more like these."
        return [
            Finding("precision", f"{text} That is over the limit of {100 * limit:.3g}%. {advice}")
        ]

    def _of_both_widths(self, best: Callable[[int], Schedule]) -> list[Schedule]:
        """Returns the narrow and the wide schedule, less one that is impossible."""
        if self.headroom and self.headroom > NARROW - 2:
            return [best(WIDE)]
        schedules = [best(NARROW)]
        with suppress(DoesNotFitError):
            schedules.append(best(WIDE))
        return schedules

    def _searched(self, cnn: Cnn, words: Words, is_checked: bool) -> Found:
        """Returns the best schedule of the method, and those of the others without the pins."""
        method, goal = self.method, self.goal | {"words": words, "is_checked": is_checked}
        is_pinned = any(pin is not None for pin in self.pins.values())
        compare = method == AUTO and not is_pinned if self.compare is None else self.compare
        found = search.compare(cnn, self.fpga, **goal) if compare else {}
        choice = found.pop(method, None)
        if choice is None or is_pinned:
            choice = search.choose(cnn, self.fpga, method=method, **goal, **self.pins)
        if isinstance(choice, NeurosarError):
            raise choice
        others = {
            name: str(other) if isinstance(other, NeurosarError) else other.without_timeline()
            for name, other in found.items()
        }
        notes: list[str] = []
        if unknown := [name for name in self.widths if name not in choice.plans]:
            text = f"The design has widths for {some_names(unknown)}, which {cnn.name} lacks."
            notes.append(Finding("narrow-words", f"{text} Those were left out."))
        if widths := {name: x for name, x in self.widths.items() if name in choice.plans}:
            choice = Mixer(cnn, self.request(), choice).mixed(widths, method)
        return Found(choice, others, notes)
