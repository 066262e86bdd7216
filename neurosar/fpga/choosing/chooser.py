"""Starts from the cheapest schedule, and mends the layers that change the most answers."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurosar.errors import DoesNotFitError
from neurosar.fpga.choosing.changes import as_results, expected_change
from neurosar.fpga.choosing.mixing import Mixer, layer_costs
from neurosar.fpga.choosing.sensitivity import Noises, method_noises, width_noises
from neurosar.fpga.datapath import Calibration, Datapath
from neurosar.fpga.datapath.array_layers import WinogradLayer
from neurosar.fpga.datapath.calibration import chunks
from neurosar.fpga.datapath.fft_layer import FftLayer
from neurosar.fpga.evaluate import evaluate
from neurosar.fpga.methods import FFT_METHODS
from neurosar.fpga.schedule.counts import Schedule
from neurosar.fpga.search.request import Request
from neurosar.fpga.task import Task

NARROW, WIDE = 8, 16
_WORTH_A_RISK = 1.02
"""Narrower words must be cheaper by this factor."""
_AS_GOOD = 1.1
"""Where `direct` is over the limit too, other methods may change so many times as many answers."""
_CHECKS = 3
"""At most so many mixed schedules are run, and then the safest is taken."""
_AIM = 0.8
"""Mending aims at this share of the limit, so that the first check mostly passes."""


class Choice(NamedTuple):
    schedule: Schedule
    datapath: Datapath
    changed: float | None = None
    """The share of the answers that it is expected to change, if it was checked."""


class Chooser:
    """Chooses for one network. `seen` sets the ranges, and each schedule is tried on `images`."""

    def __init__(
        self,
        request: Request,
        seen: Calibration,
        headroom: int | None,
        images: np.ndarray,
        task: Task,
        limit: float,
    ) -> None:
        self.cnn, self.request, self.images, self.limit = seen.cnn, request, images, limit
        self._seen, self._headroom, self._task = seen, headroom, task

    @cached_property
    def _exact(self) -> np.ndarray:
        parts = [evaluate(self.cnn, part) for part in chunks(self.cnn, self.images)]
        return as_results(np.concatenate(parts))

    def unchecked(self, schedule: Schedule) -> Choice:
        design, plans, batch = schedule.design, schedule.plans, schedule.batch
        return Choice(
            schedule, Datapath(self.cnn, design, plans, batch, self._seen, self._headroom)
        )

    def _checked(self, choice: Choice) -> tuple[Choice, float]:
        if (changed := choice.changed) is None:
            fixed = as_results(choice.datapath.run(self.images).outputs)
            changed = expected_change(self._task, self._exact, fixed)
        return choice._replace(changed=changed), changed

    def widths(self, narrow: Schedule, wide: Schedule, method: str) -> Choice:
        """Takes the best schedules of the two widths, and returns one of them or a mixture.

        A mixture runs on the narrow design or on the wide one, whichever is cheaper.
        """

        def pays(schedule: Schedule) -> bool:
            return _WORTH_A_RISK * self._cost(schedule) < self._cost(wide)

        on_narrow, on_wide = (Mixer(self.cnn, self.request, each) for each in (narrow, wide))

        def mixture(widened: set[str]) -> Schedule | None:
            found = []
            with suppress(DoesNotFitError):
                narrowed = on_wide.cheaper_at(NARROW, method) - widened
                found.append(on_wide.mixed(dict.fromkeys(narrowed, NARROW), method))
            if method not in FFT_METHODS:  # whose engine has only its own width
                with suppress(DoesNotFitError):
                    found.append(on_narrow.mixed(dict.fromkeys(widened, WIDE), method))
            return min(filter(pays, found), key=self._cost, default=None)

        if pays(narrow):
            first, changed = self._checked(self.unchecked(narrow))
            if changed <= self.limit:
                return first
            quantised = first.datapath.quantised
            noises = width_noises(self._seen.equalised, quantised, narrow.plans, self.images)
            if mended := self._mended(narrow, changed, wide, noises, mixture, self.limit):
                return mended
        return self._checked(self.unchecked(wide))[0]

    def methods(self, first: Choice) -> Choice:
        """Gives up the transforms that change too many answers, for `direct` at the same widths."""
        schedule, units = first.schedule, first.datapath.units
        widths = {name: x.bits for name, x in schedule.plans.items() if _rounds(units[name])}
        if not widths:
            return first
        first, changed = self._checked(first)
        if changed <= self.limit:
            return first
        mixer = Mixer(self.cnn, self.request, schedule)
        try:
            safest, least = self._checked(self.unchecked(mixer.mixed(widths, "direct")))
        except DoesNotFitError:
            return first
        if changed <= (limit := max(self.limit, _AS_GOOD * least)):
            return first

        def mixture(plain: set[str]) -> Schedule:
            return mixer.mixed({name: widths[name] for name in plain}, "direct")

        noises = method_noises(first.datapath, safest.datapath, widths, self.images)
        return self._mended(schedule, changed, safest.schedule, noises, mixture, limit) or safest

    def _mended(
        self,
        start: Schedule,
        changed: float,
        safest: Schedule,
        noises: Noises,
        mixture: Callable[[set[str]], Schedule | None],
        limit: float,
    ) -> Choice | None:
        """Mends the layers that remove the most noise for their cost, until a check passes.

        Noises add up as powers, and the answers that change follow the root of their sum.
        """
        before, after = (layer_costs(each, self.request) for each in (start, safest))
        extra = {name: after[name] - before[name] for layers in noises for name in layers}
        mended = {name for name, cost in extra.items() if cost <= 0}
        power = sum(noises.values())
        for _ in range(_CHECKS):
            aim = power * (_AIM * limit / changed) ** 2
            while (power := sum((left := _left(noises, mended)).values())) > aim:
                mended |= _best(left, mended, extra)
            if not power or not (schedule := mixture(mended)):
                return None
            choice, changed = self._checked(self.unchecked(schedule))
            if changed <= limit:
                return choice
        return None

    def _cost(self, schedule: Schedule) -> float:
        return sum(layer_costs(schedule, self.request).values())


def _rounds(unit: object) -> bool:
    """Says whether a layer's outputs can differ from those of `direct`."""
    return isinstance(unit, FftLayer) or (isinstance(unit, WinogradLayer) and not unit.is_exact)


def _left(noises: Noises, mended: set[str]) -> Noises:
    return {layers: power for layers, power in noises.items() if not layers <= mended}


def _best(noises: Noises, mended: set[str], extra: Mapping[str, float]) -> frozenset[str]:
    """Returns the layers that remove the most noise for what they add to the cost."""
    return max(
        noises, key=lambda convs: noises[convs] / math.fsum(extra[x] for x in convs - mended)
    )
