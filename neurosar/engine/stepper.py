"""Running a few steps at a time, with as little as can be between a call and its output."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from neurosar.engine.carry import carry_over, recall_spikes
from neurosar.engine.execute import count_large_messages, empty_batch, results_of
from neurosar.engine.plan import Plan
from neurosar.engine.slots import TILE
from neurosar.engine.tape import Call, Tape
from neurosar.engine.wiring import Wiring
from neurosar.network.inputs import input_values
from neurosar.network.past import Past
from neurosar.runs.raster import RASTER_STEPS
from neurosar.runs.results import Results, Trace

_BLOCK_BYTES = 4 << 20
_BLOCK_STEPS = 256
"""Counting a block takes one step in so many longer, which keeps it out of the 99th percentile."""
_STEPS_IN_NUMPY = 8
"""With a stage in NumPy, more steps than this are quicker all at once."""


class Stepper:
    """A batch whose memory is made once. It fills step by step, and is counted when it is full.

    Attributes:
        room: The steps that a block holds.
        used: Those that have run since the last `flush`.
        most: The most steps that are worth giving it at once.
    """

    LONGEST = _BLOCK_STEPS // 2

    def __init__(self, plan: Plan, samples: int, record: frozenset[str]) -> None:
        fitting = _BLOCK_BYTES // (plan.tile_bytes * -(-samples // TILE))
        # An odd number of steps makes the samples lie side by side.
        self.room, self.used = max(min(fitting, _BLOCK_STEPS) - 1, 2) | 1, 0
        self.plan, self.batch = plan, empty_batch(plan, self.room, samples, record, Past())
        self.wiring = wiring = Wiring(plan, self.batch)
        self._take_in, self._slots = Tape(wiring.checks), self.batch.slots.of
        self._stages: list[Callable[..., Any]] = []
        for are_calls, stages in groupby(wiring.stages, lambda stage: isinstance(stage, Call)):
            found: list[Any] = list(stages)
            self._stages += [Tape(found)] if are_calls else found
        self._tape = self._stages[0] if len(self._stages) == 1 else None
        self._tape = self._tape if isinstance(self._tape, Tape) else None
        self.most = self.room // 2 if self._tape else min(_STEPS_IN_NUMPY, self.room)

    @property
    def past(self) -> Past:
        """The state as of the last `flush`."""
        return self.batch.past

    def take(self, inputs: Sequence[np.ndarray], steps: int) -> None:
        """Check and store the input of the next steps, which must fit. No state changes."""
        first, stop = self.used, self.used + steps
        for buffer, given in zip(self.wiring.given, inputs, strict=True):
            buffer[first:stop] = given
        if not self._take_in(first, stop):
            for node, given in zip(self.plan.inputs, inputs, strict=True):
                input_values(node, np.asarray(given), self.plan.integer and not node.spiking)
            raise AssertionError("the kernel refused an input that is valid")

    def run(self, steps: int) -> np.ndarray:
        """Run the steps that were taken, and give their output."""
        first, stop = self.used, self.used + steps
        if self._tape:
            self._tape(first, stop)
        for step in () if self._tape else range(first, stop):
            for stage in self._stages:
                stage(step, step + 1) if type(stage) is Tape else stage(step)
        self.used = stop
        return self.output(first, stop)

    def output(self, first: int, stop: int) -> np.ndarray:
        """A copy of the output of these steps of the block."""
        return self.wiring.output.rows.take(self._slots[first:stop], 0)

    def flush(self) -> Results:
        """The results of the steps that have run, of which there must be some."""
        plan, batch, steps = self.plan, self.batch, self.used
        for name, limit in plan.message_limits.items():
            count_large_messages(batch, name, limit)
            batch.overflows[name][self._slots[steps:]] = 0
        whole = results_of(
            plan, batch, self.wiring.given, batch.recorded, batch.past.steps < RASTER_STEPS
        )
        found = replace(
            whole,
            output=whole.output[:steps],
            tallies=whole.tallies[:, :, :steps],
            cores=None if whole.cores is None else whole.cores[..., :steps],
            inputs=[each[:, :steps] for each in whole.inputs],
            raster=None if whole.raster is None else whole.raster[:steps],
            traces={
                name: Trace(*(x if x is None else x[:steps].copy() for x in vars(trace).values()))
                for name, trace in whole.traces.items()
            },
        )
        carry_over(plan, batch, steps)
        self._start_block()
        return found

    def resume(self, past: Past) -> None:
        """Go on from another state. Steps that were not flushed are lost."""
        vars(self.batch.past).update(vars(past.copy()))
        for name in self.batch.held:
            self.plan.populations[name].recall(self.batch)
        self._start_block()

    def _start_block(self) -> None:
        batch, self.used = self.batch, 0
        for each in (batch.trains, *batch.overflows.values()):
            each.fill(0)
        recall_spikes(self.plan, batch)
        for steps in self.wiring.steps:
            np.add(batch.slots.step, batch.past.steps, out=steps)
