"""The Process that stands for a whole network."""

import numpy as np
from lava.magma.core.decorator import implements
from lava.magma.core.model.sub.model import AbstractSubProcessModel
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from neurosar.errors import NeurosarError
from neurosar.lava.circuit import Circuit
from neurosar.lava.order import input_rows
from neurosar.lava.wiring import LavaStage
from neurosar.network.nodes import Shape


class LavaNetwork(AbstractProcess):
    """A whole network as one Lava Process. `neurosar.to_lava` makes it.

    It takes one sample after another at `inp`, and gives the spikes of its last neurons at `out`.
    A port with three axes is (W, H, C), the reverse of torch's order. A flat port is in torch's
    order. `pack` and `unpack` take care of that, and of the latency.

    Attributes:
        inp: The port for all inputs, joined along their channels. Real values come as
            `round(gain * x + offset)`.
        out: The port with the spikes of the last neurons.
        steps: The steps of a sample.
        interval: A new sample starts every so many steps, from the first step on. It is `steps`,
            unless the network is from `stock=True`. Then the rest is padding, with zeros as input.
        latency: The steps by which `out` lags behind `inp`.
        run_config: The configuration to run it with. Lava's default uses floats, and gives wrong
            spikes.
        neurons: The neuron process of each layer, by name. Layers of equal depth may share one.
        states: The process that has each layer's `u` and `v`, by name.
        latencies: The steps by which each layer lags behind `inp`, by name.

    Example:
        ```python
        process = neurosar.to_lava(network, steps=8)

        from lava.magma.core.run_conditions import RunSteps
        from lava.proc.io import sink, source

        data = process.pack(spikes)
        recorder = sink.RingBuffer(shape=process.out.shape, buffer=data.shape[-1])
        source.RingBuffer(data=data).s_out.connect(process.inp)
        process.out.connect(recorder.a_in)
        process.run(RunSteps(data.shape[-1]), process.run_config)
        output = process.unpack(recorder.data.get())
        process.stop()
        ```
    """

    def __init__(
        self, circuit: Circuit, steps: int, inp: Shape, neurons: dict[LavaStage, AbstractProcess]
    ) -> None:
        super().__init__()
        self.steps, self.latency = steps, circuit.latency[circuit.output]
        self.interval = circuit.interval(steps)
        self.run_config = Loihi2SimCfg(select_tag="fixed_pt")
        self.neurons = {name: neurons[stage] for stage in neurons for name in stage.places}
        self.states = dict(self.neurons)
        self.latencies = {name: circuit.latency[s] for s in neurons for name in s.places}
        self._circuit = circuit
        self.inp = InPort(shape=inp)
        self.out = OutPort(shape=neurons[circuit.output].s_out.shape)
        neurons[circuit.output].s_out.connect(self.out)

    def pack(self, inputs: object, seed: int = 0) -> np.ndarray:
        """Lay samples out one after another, to be played into `inp`.

        Args:
            inputs: The samples, in any form that `neurosar.simulate` takes. They are put through
                the network's `front`, if it has one.
            seed: The seed of Poisson spikes and of the model's own random numbers.

        Returns:
            Integers of shape `[*inp.shape, samples * interval + latency]`.

        Raises:
            NeurosarError: The samples do not suit the network's inputs.
        """
        # Imported here, or the back end's worker would load Numba for nothing.
        from neurosar.data.front import through_front
        from neurosar.data.sources import make_feed

        network = self._circuit.wiring.network
        feed = through_front(network, make_feed(network, inputs, steps=self.steps, seed=seed), seed)
        rows = input_rows(network, next(feed.batches(feed.samples)), self.steps)
        padding = (0, 0), (0, self.interval - self.steps), (0, 0)
        rows = np.pad(rows.reshape(feed.samples, self.steps, -1), padding).reshape(
            -1, rows.shape[1]
        )
        return np.pad(rows, ((0, self.latency), (0, 0))).reshape(-1, *self.inp.shape[::-1]).T

    def unpack(self, recorded: np.ndarray) -> np.ndarray:
        """Turn a recording of `out` back into samples.

        Args:
            recorded: All that `out` gave, as `[*out.shape, samples * interval + latency]`.

        Returns:
            The spikes as `[steps, samples, ...]`, in torch's order and without the latency.

        Raises:
            NeurosarError: The recording has another shape.
        """
        rows, stage = recorded.T[self.latency :], self._circuit.output
        if recorded.shape[:-1] != self.out.shape or len(rows) % self.interval:
            raise NeurosarError(
                f"unpack takes shape {self.out.shape} with a last axis of samples * "
                f"{self.interval} + {self.latency} steps, not {recorded.shape}."
            )
        shape = stage.members[0].shape if len(stage.members) == 1 else stage.shape
        return rows.reshape(-1, self.interval, *shape)[:, : self.steps].swapaxes(0, 1)


@implements(proc=LavaNetwork, protocol=LoihiProtocol)
class LavaNetworkModel(AbstractSubProcessModel):
    def __init__(self, proc: LavaNetwork) -> None:
        """The parts are connected already, and Lava finds them through the ports."""
