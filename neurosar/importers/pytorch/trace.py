"""Running a model under the watcher, and turning what was seen into a network."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from neurosar.errors import NeurosarError, NoNeurons
from neurosar.findings import Finding
from neurosar.importers.pytorch.building import build, has_memory, jumps, sees_all_steps_at_once
from neurosar.importers.pytorch.caller import Caller
from neurosar.importers.pytorch.calling import Style, next_state, parameter_names
from neurosar.importers.pytorch.neurons import NeuronHooks, declared_layers
from neurosar.importers.pytorch.outputs import Choice, chosen, find_output, is_several, selected
from neurosar.importers.pytorch.reads import Lies, Reads, Runaway
from neurosar.importers.pytorch.steering import fingerprint, require_no_steering
from neurosar.importers.pytorch.tape import CannotConvert, Signal, Value, WrongLayout
from neurosar.importers.pytorch.tokens import tokens_on
from neurosar.importers.pytorch.twins import repeats
from neurosar.importers.pytorch.updates import Updates
from neurosar.importers.pytorch.watcher import Watcher
from neurosar.models.borrowing import around_neurons
from neurosar.models.sizing import size_of
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.neurons import Neurons
from neurosar.network.readout import Readout
from neurosar.network.signature import ROWS, Output, Signature
from neurosar.network.walks import depths, free_name

_PADDED_AT_THE_END = (
    " If a convolution along time is padded at its end, the layers behind it run more steps than "
    "those before it. Pad only the start of time, and add the silent steps to the input."
)


class NeedsSteps(WrongLayout):
    """The model took the example as one step, and nothing says how many there are."""


class NothingFires(WrongLayout, NoNeurons):
    """The model has thresholds, but called in this way its output depends on none."""


class Trace(Caller):
    """One way of calling a model, followed for one number of steps and samples."""

    network: Network
    is_stateless = False
    """Whether the model clears its neurons on every call, though a call is one step."""
    _steps_run: int | None = None
    _harmless: frozenset[Hashable] = frozenset()
    """The sites that read values, and that nothing was found to depend on."""

    def __init__(
        self,
        model: nn.Module,
        style: Style,
        samples: int,
        output: Choice,
        unloaded: Mapping[int, str] | None = None,
        is_opened: bool = False,
    ) -> None:
        """With `is_opened`, snnTorch's plain neurons too are recovered from their arithmetic."""
        super().__init__(model, style, samples, output)
        self.unloaded, self.is_opened = unloaded, is_opened
        self.watcher = Watcher(samples)

    def run(self, steps: int | None) -> "Trace":
        """Trace the model. `steps` is the number that the user gave, if any."""
        self.rest = self.find_rest(steps)
        if self.style.axes:
            length = len(self.style.inputs[0])
            self.follow(length)
            if self.style.is_example and not self.reads_example_alike():
                raise WrongLayout("The model takes the example's axes in another order.")
            if length == 1:
                self._require_time_axis(steps)
            return self
        # Without a time axis, forward either loops over a still input or takes a single step.
        self.is_still = True
        results = self._watch(steps)
        if self.steps_run <= 1:
            self.style = replace(self.style, places=self.find_places(steps))
        self._require_state(results[0])
        if (inside := self.steps_run) > 1:
            if steps not in (None, inside):
                raise CannotConvert(
                    f"The model runs {inside} steps by itself, but steps is {steps}."
                )
            self.steps = inside
            return self._finish(results)
        if self._is_stateless():
            return self._as_stateless(steps)
        if steps is None:
            raise NeedsSteps(
                "The model's forward takes one step at a time. Say how many steps make an "
                "inference with steps=N (--steps), and give an example of one step: [batch, ...]."
            )
        self.is_still, self.is_one_step = False, True
        self.follow(steps)
        self._require_one_step()
        return self

    def _is_stateless(self) -> bool:
        """Whether a second call starts the neurons anew, and so needs nothing from the first."""
        twice = self.another(self.samples)
        twice.is_one_step = True
        try:
            results = twice._watch(2)
            last = twice.returned(results[1:], twice.watcher.tags_of)
        except NeurosarError:
            return False
        if populations := twice.neurons.populations.values():
            return all(each.steps == 1 for each in populations) and self.steps_run == 1
        tape = twice.watcher.tape
        values = {tape.owner(tag)[0].value for tags in last for tag in tags[tags > 0][-1:]}
        return {each.step for each in depths(values, lambda each: each.args)} - {None} == {1}

    def _as_stateless(self, steps: int | None) -> "Trace":
        if (steps or 1) > 1 and self.neurons.populations:
            raise CannotConvert(
                "The model clears its neurons on every call, so one call is a whole inference, "
                f"and not one of {steps} steps. Leave out steps, or take the reset out of forward "
                "if the neurons are to keep their state."
            )
        self.is_one_step = steps is not None or self.style.kind == "spikes"
        self.is_still, steps = not self.is_one_step, steps or 1
        self.is_stateless = True
        self.follow(steps)
        if self.is_one_step:
            self._require_one_step()
        return self

    def follow(self, steps: int) -> "Trace":
        return self._finish(self._watch(steps))

    def opened(self) -> "Trace":
        """Trace the model in the same way again, and recover all its neurons."""
        trace = copy(self)
        trace.is_opened, trace._harmless = True, frozenset()
        about = {key: getattr(self.network, key) for key in ("classes", "preprocessing")}
        trace.network = replace(trace.follow(self.steps).network, **about)
        return trace

    def another(self, samples: int) -> "Trace":
        """Make a trace that calls the model in the same way, for another number of steps."""
        trace = copy(self)
        trace.samples, trace.unloaded, trace.is_still = samples, None, False
        return trace

    @property
    def steps_run(self) -> int:
        """How many steps the neurons took in the last run."""
        if self._steps_run is None:
            declared = [each.steps for each in self.neurons.populations.values()]
            self._steps_run = max(declared or [self.watcher.timeline.steps_of_thresholds()])
        return self._steps_run

    def _require_state(self, result: object) -> None:
        style, given = self.style, self.style.rest[: self.style.states]
        after = next_state(self.model, style.arguments, result, style.rest, style.places)
        if any(
            new is old or getattr(new, "shape", ())[1:] != old.shape[1:] or self.steps_run > 1
            for old, new in zip(given, after, strict=False)
        ):
            self.watcher.operations = 0
            raise WrongLayout("forward does not hand back the state that it is given.")

    def _require_time_axis(self, steps: int | None) -> None:
        """Any axis of length 1 passes for time, a lone channel too, until it is made longer."""
        try:
            self.another(self.samples).follow(2)
        except NeurosarError as error:
            self.watcher.operations = 0
            raise WrongLayout(f"The model takes no sequence of two steps. {error}") from error
        if steps is None:
            raise CannotConvert(
                "The example is only one step long. Give an example as long as an inference, or "
                "confirm with steps=1 (--steps 1) that an inference is a single step."
            )

    def _require_one_step(self) -> None:
        """Linear and the neurons would take the second axis of a sequence for a row of neurons."""
        example, shape = self.style.inputs[0][0], self.network.output_shape
        if example.ndim < 3 or len(shape) < 2 or not shape[0] == example.shape[1] > 1:
            return
        has_maps = any(isinstance(node, n.Conv | n.Pool) for node in self.network.nodes)
        is_batch_first = self.style.is_example and shape[0] == self.steps and not has_maps
        if len(example) == self.steps or is_batch_first:
            raise WrongLayout(
                f"The example has an axis as long as steps ({self.steps}), but forward takes one "
                "step. Give an example of one step, with another batch size, or input_shape."
            )

    def _watch(self, steps: Any) -> list[Any]:
        """Follow the model, and list what each call returned. A still input needs no `steps`."""
        try:
            results = self._watched(steps, Lies())
        except NeurosarError:
            raise
        except Exception as error:
            with self.at_rest(self.samples):
                self.call(self.probes(self.samples))  # If it fails unwatched too, it is its fault.
            raise self.watcher.cannot_follow(error) from error
        if not (self.neurons.populations or self.watcher.has_thresholds):
            raise NoNeurons(self._no_neurons())
        return results

    def _watched(self, steps: Any, lies: Lies) -> list[Any]:
        self.steps, self._steps_run = steps, None
        self.watcher = Watcher(self.samples, self.unloaded, lies)
        self.neurons = NeuronHooks(self.watcher, self.samples)
        inputs = self.probes(self.samples)
        names = self.style.entries.inputs if self.style.entries else parameter_names(self.model)
        names = [*names, *["input"] * len(inputs)]
        self._inputs: list[Value] = []
        tags = [self._input_tags(*each) for each in zip(names, self.style.inputs, strict=False)]
        layers = declared_layers(self.model, self.is_opened)
        neurons_hooked = around_neurons(self.model, layers, self.neurons.before, self.neurons.after)
        self.updates = Updates()
        try:
            with (
                self.at_rest(self.samples),
                self.watcher.hooked(self.model),
                neurons_hooked,
                self.updates.counted(self.model),
            ):
                for tensor, refusal in self.rest.refusals(self.model):
                    self.watcher.refuse_use(tensor, refusal)
                return self.results(inputs, self.watcher, tags)
        finally:
            self.watcher.reads.is_over = True

    def _fingerprint(self, results: list[Any]) -> Hashable:
        tags = self.returned(results, self.watcher.tags_of)
        return fingerprint(self.watcher.tape, self.neurons, tags)

    def _require_no_steering(self, results: list[Any]) -> None:
        def rerun(lies: Lies) -> tuple[Reads, Hashable | BaseException]:
            other = copy(self)
            try:
                found = other._fingerprint(other._watched(steps, lies))
            except NeurosarError:  # It ran, but did what it did not do before.
                found = None
            except (Exception, Runaway) as error:
                return other.watcher.reads, error
            return other.watcher.reads, found

        reads, steps = self.watcher.reads, self.steps
        if reads.refusals.keys() - self._harmless:
            require_no_steering(reads, self._fingerprint(results), rerun)
            self._harmless = frozenset(reads.refusals)

    def _no_neurons(self) -> str:
        return f"No spiking neuron runs in the forward of {type(self.model).__name__}."

    def _input_tags(self, name: str, example: np.ndarray) -> np.ndarray:
        steps = None if self.is_still else self.steps
        spiking = self.style.is_spiking(example, steps)
        name = free_name(name, [each.node.name for each in self._inputs])
        node, tape = n.Input(name=name, shape=example.shape[2:], spiking=spiking), self.watcher.tape
        values = [tape.new(node, step=step) for step in (range(steps) if steps else [None])]
        self._inputs.append(values[0])
        signals = [Signal(value, sample) for value in values for sample in range(self.samples)]
        tags = tape.tags_in_rows(signals, node.size)
        return tags.reshape(len(values), self.samples, *node.shape)

    def _finish(self, results: list[Any]) -> "Trace":
        self._require_no_steering(results)
        steps, timeline = self.steps, self.watcher.timeline
        declared = [*self.neurons.populations.values()]
        for population in declared:
            population.series(steps)
        tags, keys = (
            self.returned(results, self.watcher.tags_of),
            chosen(results[0], self.output, self.steps, len(results)),
        )
        parts = selected(results[0], keys[0], steps, len(results))
        self.is_stacked = self.is_one_step or len(parts) > 1
        known = {0: "steps"} if self.is_one_step else {}
        found = [find_output(timeline, each, steps, known, self._single_axes()) for each in tags]
        axes, several = found[0][1], is_several(results[0], self.output, self.steps, len(results))
        values = [each for each, _ in found]
        try:
            built = self.built = build(timeline, steps, self._inputs, declared, values, several)
        except CannotConvert as error:
            error.args = (f"{error}{_PADDED_AT_THE_END * timeline.tape.runs_on}",)
            raise
        outputs = [
            Output(key, (value if isinstance(value, Value) else value[-1]).node.shape, its_axes)
            for key, (value, its_axes) in zip(keys, found, strict=True)
        ]
        if not any(isinstance(node, Neurons) for node in built.nodes):
            if tested := [node.name for node in built.nodes if jumps(node)]:
                raise WrongLayout(
                    f"{self._no_neurons()} The threshold '{tested[0]}' is not tested in one step "
                    "after another, on a current from weights or on a state of its own."
                )
            raise NothingFires(self._no_neurons())
        if self.style.axes and steps > 1 and not has_memory(built.nodes):
            self._require_a_loop()
        if self.style.axes and steps > 1 and sees_all_steps_at_once(built.nodes):
            self.watcher.operations = 0
            raise WrongLayout("The neurons get the whole input in each step, as they do an image.")
        if not self.is_still and self.steps_run > steps:
            raise CannotConvert(
                f"The neurons take {self.steps_run} steps for {steps} of the input. Let them take "
                "one for each, and repeat the input's steps outside the model."
            )
        meanings = {
            value.node.name: meaning
            for value, example in zip(self._inputs, self.style.inputs, strict=True)
            if (meaning := self.style.meaning(example, self.is_one_step))
        }
        self.network = Network(
            nodes=built.nodes,
            output=built.output,
            steps=steps,
            fixed_steps=built.is_of_one_length or (self.is_stateless and steps == 1),
            readout=Readout("sum" if "steps" in " ".join(axes) or built.is_summed else "last"),
            signature=Signature(
                input_axes=self.style.axes,
                meanings=meanings,
                tokens=tokens_on(timeline.tape),
                result_axes=axes,
                is_summed=built.is_summed,
                mean_over=steps if built.averaged else None,
                outputs=tuple(outputs) if several else (),
                returns_dict=several and isinstance(results[0], dict),
            ),
            model_size=size_of(self.model),
            notes=(
                *self._left_out(built.nodes),
                *self._how_it_was_read(),
                *self.updates.missing_from(built.nodes, steps, self.samples),
            ),
        )
        return self

    def _require_a_loop(self) -> None:
        """Neurons that take one step at a time would see a whole sequence as one wide layer."""
        places = [x.made_at for x, _ in self.watcher.timeline.last_firings() if x.made_at]
        calls = [self.watcher.tape.calls[site][call] for site, call, _ in places]
        if all(each and len(each.values) >= self.steps for each in calls):
            raise WrongLayout(
                "The neurons get all steps at once, and carry nothing from one to the next. If "
                "forward takes one step, give an example of one step, [batch, ...], and steps."
            )

    def _how_it_was_read(self) -> Iterator[str]:
        yield from self.rest.notes
        if self.is_stateless:
            whole = ", so a call is read as a whole inference of one step" * (self.steps == 1)
            yield f"The model keeps nothing from one call to the next{whole}."
        for node in self.built.nodes if self.steps == 1 else ():
            _, sent = self.built.taps.get((node.name, None), ((), ()))
            if isinstance(node, Neurons) and (count := repeats(self.watcher.timeline, sent)) > 1:
                yield Finding(
                    "uncounted-neurons",
                    f"The model runs '{node.name}' {count} times from rest on the same input. The "
                    "network runs it once, so its spikes count once. If these are meant as steps, "
                    "take the reset out of the loop.",
                )

    def _left_out(self, nodes: Sequence[n.Node]) -> tuple[str, ...]:
        used = {id(each.weight) for each in nodes if isinstance(each, n.Synapses)}
        traced = dict.fromkeys(value.node for value in self.watcher.tape.values)
        names = [x.name for x in traced if isinstance(x, n.Synapses) and id(x.weight) not in used]
        return tuple(
            f"'{name}' is left out: no neuron and no part of the chosen output depends on it."
            for name in dict.fromkeys(names)
        )

    def _single_axes(self) -> list[str]:
        """Name the axes of time and batch that have length one, in the input's order."""
        is_single = {"steps": self.steps == 1, "batch": self.samples == 1}
        order = ROWS if self.is_one_step or self.style.axes == (0, 1) else ROWS[::-1]
        return [name for name in order if is_single[name]]
