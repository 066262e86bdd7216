"""Counting the events that one stage causes, and recording what is wanted of it."""

import numpy as np
from lava.magma.core.decorator import implements
from lava.magma.core.process.ports.ports import InPort, RefPort
from lava.magma.core.process.process import AbstractProcess, ProcessParameters

from neurosar.errors import NeurosarError
from neurosar.lava.job import LavaJob, Watch
from neurosar.lava.order import from_port
from neurosar.lava.process_model import IN_PORT, REF_PORT, FixedPointModel
from neurosar.network.nodes import Shape
from neurosar.network.padding import late_senders, role_of


class Probe(AbstractProcess):
    """Listens to one stage. Of its RefPorts, only the watch's `states` need connecting."""

    def __init__(self, job: LavaJob, watch: Watch, shape: Shape) -> None:
        super().__init__(name=f"probe of {watch.stage.label}", job=job, watch=watch)
        self.s_in = InPort(shape=shape)
        self.u, self.v, self.active = (RefPort(shape=shape) for _ in range(3))


@implements(proc=Probe)
class ProbeModel(FixedPointModel):
    s_in = IN_PORT
    u = v = active = REF_PORT

    def __init__(self, proc_params: ProcessParameters) -> None:
        super().__init__(proc_params)
        self.job: LavaJob = proc_params["job"]
        self.watch: Watch = proc_params["watch"]
        circuit, stage = self.job.circuit, self.watch.stage
        self.step, self.row, self.is_in_sample = -1 - circuit.latency[stage], 0, False
        late = late_senders(circuit.wiring.network) if circuit.wiring.network.stock else {}
        self.silent_from = self.job.interval - late.get(stage.members[0].name, 0)
        # What times the padding belongs to it, and so to no step of a sample.
        self.is_shown = role_of(stage.members[0]) != "end"
        # An event counts in the step in which it arrives: [step of the sample, term].
        self.due = np.zeros((self.job.steps, len(self.watch.counters)), np.int64)

    def run_spk(self) -> None:
        messages = from_port(self.s_in.recv()) * self.is_shown
        self.step += 1
        row = self.job.row_at(self.step)
        self.is_in_sample = row is not None
        if row is None:
            if self.step % self.job.interval >= self.silent_from and messages.any():
                raise NeurosarError(
                    f"The state of {self.watch.stage.label} is so large that the padding cannot "
                    "keep its spikes from the next sample. Convert with data like this input."
                )
            return
        self.row = row
        watch, step = self.watch, self.row % self.job.steps
        terms = np.flatnonzero(step + watch.delays < self.job.steps)
        counts = watch.weights[:, messages != 0].sum(1)
        self.due[step + watch.delays[terms], terms] = counts[terms]
        watch.counts.write(self.row, self.due[step])
        self._record("messages", messages)
        watch.raster.keep(self.row, messages)
        self.messages = messages
        if not watch.states:
            self._count_for_cores({})

    def post_guard(self) -> bool:
        return self.is_in_sample and bool(self.watch.states)

    def run_post_mgmt(self) -> None:
        states = {
            state: from_port(getattr(self, state).read()) * self.is_shown
            for state in self.watch.states
        }
        for state, values in states.items():
            self._record(state, values)
        self._count_for_cores(states)

    def _count_for_cores(self, states: dict[str, np.ndarray]) -> None:
        if core_counter := self.watch.core_counter:
            core_counter.count(self.row, self.row % self.job.steps == 0, self.messages, states)

    def _record(self, what: str, values: np.ndarray) -> None:
        for name, tape in self.watch.tapes.get(what, {}).items():
            tape.write(self.row, values[self.watch.stage.places[name]])
