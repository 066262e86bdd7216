"""A network that keeps its state from one call to the next."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosar.data.chunks import ChunkBinner
from neurosar.data.dataset import check_seed
from neurosar.data.events import check_step_time
from neurosar.data.feed import Feed
from neurosar.data.sources import unchecked_length
from neurosar.data.targets import labelled
from neurosar.errors import NeurosarError, whole_number
from neurosar.findings import warns_of_findings
from neurosar.network.graph import Network, require_network
from neurosar.network.host_nodes import Noise
from neurosar.network.readout_choice import Asked, outlet_of, readout_of
from neurosar.passes.front_end import with_front
from neurosar.passes.mismatch import mismatched
from neurosar.runs.run import Run
from neurosar.simulator.backends import Backend, backend_for_streams
from neurosar.simulator.history import History
from neurosar.simulator.simulation import check_chip, recorded_layers
from neurosar.simulator.stream_chunks import (
    as_one_step,
    as_shown,
    as_steps,
    final_outputs,
    holds_events,
    most_steps,
    require_streamable,
)
from neurosar.simulator.stream_state import StreamState

_PLAIN = frozenset(map(np.dtype, (np.float32, np.float64, bool)))
"""Arrays of these types mean the same to every input."""
_NO_EVENTS = dict.fromkeys("xt", np.zeros(0, np.int64))


class Stream:
    """A network that keeps its currents, voltages and delays from one call to the next.

    However the input is cut into chunks, outputs and counts are those of one unbroken `simulate`.
    A chunk that is refused changes nothing. Memory stays bounded, however many steps it runs.

    Args:
        network: What `convert`, `remap` or `load` returned.
        backend: "engine", or "cuda" to keep the state on an NVIDIA GPU.
        step_time: The seconds that a step stands for. Events need it, unless the network has it.
        readout: How the output becomes answers, if not as the network says.
        seed: The seed of the Poisson spikes, of the model's own random numbers, and of mismatch.
        chip: On a target with mismatch, run this drawn chip and not the ideal one.
        record: The layers whose spikes, currents and voltages go into the run, while it is short.

    Raises:
        UnsupportedError: If a step of the network depends on later steps.

    Example:
        ```python
        stream = neurosar.Stream(net)
        for chunk in chunks:
            output = stream(chunk)
        print(stream.predictions, neurosar.report(stream.run()))
        ```
    """

    def __init__(
        self,
        network: Network,
        *,
        backend: str | Backend = "engine",
        step_time: float | None = None,
        readout: Asked = None,
        seed: int = 0,
        chip: int | None = None,
        record: str | Iterable[str] = (),
    ) -> None:
        require_network(network, "Stream")
        self._backend = backend_for_streams(backend)
        check_seed(seed)
        check_step_time(step_time)
        check_chip(network, None, chip)
        if any(isinstance(node, Noise) for node in network.nodes):  # the engine does not draw it
            network = with_front(network)
        require_streamable(network)
        self._network, self._seed, self._chip = network, seed, chip
        self._step_time, self._asked = step_time or network.step_time, readout
        self._readout, self._record = readout_of(network, readout), recorded_layers(network, record)
        self._shown = network if chip is None else mismatched(network, seed, chip)
        self._limit, self._are_final = most_steps(network), final_outputs(network)
        self._state: StreamState | None = None
        self._old: StreamState | None = None
        self.reset()

    def __reduce__(self) -> Any:
        raise NeurosarError(
            "A Stream cannot be copied or pickled, as compiled code holds the addresses of its "
            "state. Make another Stream of the same network."
        )

    def __repr__(self) -> str:
        return f"<Stream for {self._network.target}, after {self.steps:,} steps>"

    def reset(self) -> None:
        """Start again as a new stream would: at rest, with no counts, and with any batch size."""
        self._old, self._state = self._state or self._old, None
        self._binner, self._recordings = ChunkBinner(self._network, self._step_time), 0
        self._row: tuple[int, ...] | None = None
        """Once it is known, the shape of one step of a lone input."""

    @property
    def steps(self) -> int:
        """The number of steps since the last reset."""
        return self._state.steps if self._state else 0

    def __call__(self, chunk: object, *, until: float | None = None) -> Any:
        """Run the next steps.

        Args:
            chunk: An array or tensor [steps, batch, ...], or for several inputs a tuple of them or
                a dict by their names. Or events with x, y, t and p: one array, or a list with one
                for each sample. The step of the latest event stays open for the next chunk.
            until: With events, the time up to which all have been given, in the unit of t. The
                steps that end by then are run, even if they hold no event.

        Returns:
            The output of the same steps as float32 [steps, batch, ...], or a tuple or dict of
            them if the network has several. A head on a sum or maximum over time gives in each
            step its result for the steps so far.

        Raises:
            NeurosarError: If the chunk does not suit the network, or the batch size has changed.
        """
        array = _plain(chunk)
        if array is not None and array.shape[1:] == self._row and until is None:
            return self._apart(self._advance((array,)))
        if holds_events(chunk):
            return self._binned(chunk, until, False)
        if until is not None:
            raise NeurosarError("until is a time for chunks of events, but this chunk holds none.")
        return self._apart(self._advance(as_steps(self._network, chunk)))

    def finish(self) -> Any:
        """Run the steps whose events still wait for a later chunk, and return their output."""
        if not self._recordings:
            raise NeurosarError("finish ends a stream of events, but this stream has had none.")
        return self._binned([_NO_EVENTS] * self._recordings, None, True)

    def _binned(self, chunk: object, until: float | None, ends: bool) -> Any:
        if until is not None and not (isinstance(until, Real) and abs(until) < np.inf):
            raise NeurosarError(f"until is a time in the unit of t, not {until}.")
        binner, steps = self._binner.after(chunk, until, ends)
        output = self._advance([steps])
        self._binner, self._recordings = binner, steps.shape[1]
        return self._apart(output)

    def step(self, inputs: object) -> Any:
        """Run one step of input [batch, ...], and return its output [batch, ...]."""
        array = _plain(inputs)
        is_plain = array is not None and array.shape == self._row
        given = (
            (array[None],) if array is not None and is_plain else as_one_step(self._network, inputs)
        )
        return self._apart(self._advance(given), 0)

    def show(self, images: object, steps: int | None = None) -> Any:
        """Show images [batch, ...] for some steps, and return the output of those steps.

        They are encoded as `simulate` encodes those of a `Dataset`. Poisson spikes go on from where
        the stream is, so showing an image twice for 4 steps equals showing it once for 8.

        Args:
            images: uint8 pixels or floats, or for several inputs a tuple or dict of them.
            steps: How many steps to show them for. The default is the network's own number.
        """
        if (steps := self._network.steps if steps is None else steps) is None:
            raise NeurosarError("This network has no default number of steps. Pass steps.")
        whole_number("steps", steps, 1)
        return self._apart(
            self._advance(as_shown(self._network, images, steps, self._seed, self.steps))
        )

    @property
    def values(self) -> np.ndarray:
        """The readout's scores or values [batch, ...] for the steps so far.

        If each step has its own, they are those of the latest step.
        """
        state, readout, signature = self._started(), self._readout, self._network.signature
        if readout.is_function:
            found = self._run().values
            return found[:, -1] if readout.is_per_step else found
        ends = np.full(state.samples, state.steps)
        if not (readout.is_per_step or self._are_final[0]):
            return np.array(readout.finished(state.read(), ends))
        last = signature.apart(state.last_output().astype(np.float32))[0]
        if readout.is_per_step:
            return readout.values(last)[:, 0]
        return readout.values(np.broadcast_to(last, (state.steps, *last.shape[1:])))

    @property
    def predictions(self) -> np.ndarray:
        """The answer for each sample so far: its class, its map of classes, or its values."""
        readout = self._readout
        readout.require_answers(self._network.output_shape)
        if readout.is_per_step:
            return readout.answers(self.values[:, None])[:, 0]
        return readout.answers(self.values)

    @warns_of_findings
    def run(self, labels: ArrayLike | None = None) -> Run:
        """Give the run of all steps since the last reset, which `report` takes. The stream goes on.

        A short run is the one that `simulate` gives. A long one keeps exact totals, and a sample of
        its steps for percentiles.

        Args:
            labels: The right answers, as `simulate` takes them.

        Raises:
            NeurosarError: If no step has run, or the labels do not suit the readout.
        """
        state = self._started()
        feed = Feed(state.samples, state.steps, lambda size: iter(()))
        feed = labelled(outlet_of(self._network), feed, labels, None, self._asked, labels is None)
        known = {"readout": feed.readout, "labels": feed.labels, "classes": feed.classes}
        notes = *feed.notes, *self._binner.notes, *unchecked_length(self._network, state.steps)
        if self._recordings and len(
            self._binner.after([_NO_EVENTS] * self._recordings, ends=True)[1]
        ):
            notes += ("The latest events still wait for their step to end. Stream.finish runs it.",)
        if state.steps < self._limit < np.inf:
            notes += (
                f"The stream has run {state.steps} of the {self._limit} steps that the model was "
                "converted for, so its result may not be the model's yet.",
            )
        return self._run(notes=notes, **known)

    def _run(self, **members: Any) -> Run:
        state = self._started()
        state.flush()
        run = state.history.run(shown=self._shown, **members)
        if not any(self._are_final) or not isinstance(run.output, np.ndarray):
            return run
        output, *others = (
            np.repeat(each[-1:], len(each), 0) if is_final else each
            for each, is_final in zip(
                (run.output, *run.other_outputs), self._are_final, strict=True
            )
        )
        return replace(run, output=output, other_outputs=tuple(others))

    def _started(self) -> StreamState:
        if self._state is None:
            raise NeurosarError("The stream has run no step yet.")
        if not self._state.is_sound:
            raise NeurosarError("The stream was stopped in the middle of a chunk. Call reset().")
        return self._state

    def _advance(self, inputs: Sequence[Any]) -> np.ndarray:
        steps, samples = inputs[0].shape[:2]
        state = self._started() if self._state else self._new_state(samples)
        if samples != state.samples:
            raise NeurosarError(
                f"The stream holds the state of {state.samples} sample(s), but the chunk "
                f"[steps, batch, ...] has {samples}. Call reset() to start with another batch."
            )
        if state.steps + steps > self._limit:
            raise NeurosarError(
                f"What the model computes depends on its number of steps, so this network holds "
                f"for {self._limit} only, and the stream has run {state.steps}. Call reset() for "
                "the next sample, or convert the model again with more steps."
            )
        if not steps:
            return np.zeros((0, samples, *self._network[self._network.output].shape), np.float32)
        output = state.advance(inputs, steps)
        if self._state is None:
            nodes, self._state, self._old = self._network.model_inputs, state, None
            if len(nodes) == 1 and not self._network.signature.tokens:
                self._row = samples, *nodes[0].shape
        return output.astype(np.float32, copy=False)

    def _new_state(self, samples: int) -> StreamState:
        history = History(
            self._network,
            samples,
            seed=self._seed,
            step_time=self._step_time,
            backend=self._backend,
            chip=self._chip,
            readout=self._readout,
        )
        return StreamState(self._shown, history, self._record, self._old)

    def _apart(self, output: np.ndarray, step: int | None = None) -> Any:
        signature = self._network.signature
        if not signature.outputs:
            return output if step is None else output[step]
        parts = [each if step is None else each[step] for each in signature.apart(output)]
        keys = (each.key for each in signature.outputs)
        return dict(zip(keys, parts, strict=True)) if signature.returns_dict else tuple(parts)


def _plain(given: Any) -> np.ndarray | None:
    """An array that needs no more than a look at its shape, if that is what was given."""
    if type(given) is not np.ndarray:
        try:
            given = given.numpy()
        except (AttributeError, RuntimeError, TypeError):  # no tensor, or one that needs converting
            return None
    return given if given.dtype in _PLAIN else None
