"""What a stream holds between two resets: the engine's state, the front's, and the history."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from neurosar.data.feed import Feed
from neurosar.engine.backend import plan_for
from neurosar.engine.stepper import Stepper
from neurosar.mapping.traffic import traffic_of
from neurosar.network.graph import Network
from neurosar.network.past import Past
from neurosar.runs.collecting import by_step, from_steps
from neurosar.runs.results import Results
from neurosar.simulator.backends import Engine, Request
from neurosar.simulator.front_pass import run_front, with_the_front
from neurosar.simulator.history import History
from neurosar.simulator.stream_chunks import check_values

_DENSE_VALUES = 1 << 16
"""Events are made dense for the stepper only if a step has no more inputs than this."""


class StreamState:
    """The state of some samples. Short chunks go through a `Stepper`, and long ones in pieces.

    Attributes:
        steps: The steps that have run.
        is_sound: False if a chunk was left half done.
    """

    def __init__(
        self, shown: Network, history: History, record: frozenset[str], old: "StreamState | None"
    ) -> None:
        """`shown` is the history's network, or a draw of its mismatch. `old` lends its memory."""
        self.network, self.history, self.record = history.network, history, record
        self.shown, self._steps_itself = shown, type(history.backend) is Engine
        self.plan = plan_for(shown, traffic_of(self.network))
        self.own_record = record.intersection(self.network.by_name)
        self.steps, self.is_sound, self.samples = 0, True, history.samples
        self._stepper: Stepper | None = (
            old._stepper if old and old.samples == self.samples else None
        )
        if self._stepper:
            self._stepper.resume(Past())
        self._past, self._front_past = Past(), Past()
        self._fronts: list[dict[Any, np.ndarray]] = []
        """What the front did in the steps that the history has not taken yet."""
        self._takes_events = self.samples * sum(x.size for x in self.plan.inputs) <= _DENSE_VALUES
        self._read: tuple[int, Any] = 0, None
        self._last = np.empty(0)

    def advance(self, inputs: Sequence[Any], steps: int) -> np.ndarray:
        """Run checked chunks [steps, samples, ...]. If a value is refused, nothing changes."""
        front = None
        if self.network.front:
            inputs, *front = self._through_front(inputs, steps)
        stepper = self._stepper
        is_dense = self._takes_events or type(inputs[0]) is np.ndarray
        if stepper is None and self._steps_itself and is_dense and steps <= Stepper.LONGEST:
            stepper = self._stepper = Stepper(self.plan, self.samples, self.own_record)
            stepper.resume(self._past)
        if is_short := stepper is not None and is_dense and steps <= stepper.most:
            assert stepper is not None
            if stepper.used + steps > stepper.room:
                self.flush()
            stepper.take(inputs, steps)
        else:
            check_values(self.network, list(inputs))
            self.flush()
        self.is_sound = False
        if front:
            self._front_past = front[0]
            self._fronts.append(front[1])
        output = stepper.run(steps) if stepper and is_short else self._in_pieces(inputs, steps)
        self.steps += steps
        self.is_sound = True
        return output

    def flush(self) -> None:
        """Give the history all steps that have run."""
        if self._stepper and self._stepper.used:
            self.is_sound = False
            self._keep(self._stepper.flush())
            self._past, self.is_sound = self._stepper.past.copy(), True

    def last_output(self) -> np.ndarray:
        """The output [1, samples, ...] of the latest step."""
        stepper = self._stepper
        return (
            stepper.output(stepper.used - 1, stepper.used)
            if stepper and stepper.used
            else self._last
        )

    def read(self) -> np.ndarray:
        """What the readout's `over_steps` gives for all steps so far, found without counting."""
        if not (self._stepper and self._stepper.used):
            return self._read[1]
        return self._read_on(self._stepper.output(0, self._stepper.used))[1]

    def _read_on(self, output: np.ndarray) -> tuple[int, Any]:
        readout, (steps, before) = self.history.readout, self._read
        first = self.network.signature.apart(output.astype(np.float32, copy=False))[0]
        found = readout.over_steps(first, np.full(self.samples, len(first)))
        return steps + len(first), readout.joined(before, steps, found) if steps else found

    def _in_pieces(self, inputs: Sequence[Any], steps: int) -> np.ndarray:
        outputs = []
        request = Request(
            self.shown, Feed.of(inputs, steps), self.own_record, traffic_of(self.network)
        )
        for results in self.history.backend.resumed(request, self._past):
            self._keep(results)
            outputs.append(results.output)
        if self._stepper:
            self._stepper.resume(self._past)
        return np.concatenate(outputs)

    def _through_front(self, inputs: Sequence[Any], steps: int) -> tuple[Any, Any, Any]:
        past, record = self._front_past.copy(), self.record - self.own_record
        feed = Feed.of(inputs, steps)
        handed, done = run_front(self.network, feed, self.history.seed, record, 1, past)
        arrays = by_step(done) | {
            index: np.asarray(each).swapaxes(0, 1) for index, each in enumerate(done.inputs)
        }
        return next(handed.sparse_batches(self.samples)), past, arrays

    def _keep(self, results: Results) -> None:
        steps, handed = len(results.output), results.inputs
        if self.network.front:
            results = next(with_the_front(iter([results]), self._front_of(steps)))
            self.history.add(results, handed)
        else:
            self.history.add(results)
        self._last = results.output[-1:].copy()
        if not (self.history.readout.is_per_step or self.history.readout.is_function):
            self._read = self._read_on(results.output)

    def _front_of(self, steps: int) -> Results:
        """Take the front's results for so many steps from those that wait."""
        waiting = self._fronts[0]
        if len(self._fronts) > 1:
            waiting = {key: np.concatenate([x[key] for x in self._fronts]) for key in waiting}
        self._fronts = [{key: each[steps:] for key, each in waiting.items()}]
        mine = {key: each[:steps] for key, each in waiting.items()}
        inputs = [each.swapaxes(0, 1) for key, each in mine.items() if isinstance(key, int)]
        overflows = np.zeros((mine["tallies"].shape[2], self.samples), np.int64)
        return replace(from_steps(mine), inputs=inputs, overflows=overflows)
