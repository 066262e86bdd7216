"""Playing the input of a run into the graph."""

import numpy as np
from lava.magma.core.decorator import implements
from lava.magma.core.process.ports.ports import OutPort
from lava.magma.core.process.process import AbstractProcess

from neurosar.lava.job import LavaJob
from neurosar.lava.order import to_port
from neurosar.lava.process_model import OUT_PORT, FixedPointModel
from neurosar.network.nodes import Shape


class Feeder(AbstractProcess):
    """Sends one row of the job's input in each step, then zeros, and reports how far it is."""

    def __init__(self, job: LavaJob, shape: Shape) -> None:
        super().__init__(name="input", job=job)
        self.s_out = OutPort(shape=shape)


@implements(proc=Feeder)
class FeederModel(FixedPointModel):
    s_out = OUT_PORT

    def run_spk(self) -> None:
        job: LavaJob = self.proc_params["job"]
        row = job.row_at(self.time_step - 1)
        job.clock.write(0, np.array(self.time_step))
        message = np.zeros(job.input.width) if row is None else job.input.read(row, 1)
        self.s_out.send(to_port(message, self.s_out.shape))
