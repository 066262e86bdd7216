"""Reading a netx file, as SLAYER writes it, into an integer network."""

import math
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from neurosar.errors import BadFileError, NeurosarError, UnsupportedError
from neurosar.importers.netx_layer import SLAYER_SCALE, NetxLayer
from neurosar.importers.netx_neurons import NeuronChain
from neurosar.importers.netx_real_input import input_exponent
from neurosar.importers.netx_sigma_delta import (
    LARGEST_SETTING,
    MESSAGE_SCALE,
    started_as_in_netx,
)
from neurosar.network import nodes as n
from neurosar.network.graph import Network
from neurosar.network.inputs import formula
from neurosar.network.lif import IntegerLIF
from neurosar.network.readout import Readout
from neurosar.network.shapes import channel_shaped, compact
from neurosar.network.signature import Signature
from neurosar.network.validate import MAX_NODES
from neurosar.network.walks import in_order
from neurosar.network.windows import window_counts
from neurosar.support import container, hdf5
from neurosar.targets import Hardware

VERSION = 1
"""The version of the attributes that `export` adds to a netx file."""
_SLAYER_STEPS = SLAYER_SCALE // 2
"""SLAYER's Input block rounds x to one of so many steps for each 1.0, before its weight."""
_LAVAS_LARGEST_BIAS = (1 << 15) - 1


def read_netx(
    path: Path,
    hardware: Hardware,
    input_shape: n.Shape | None = None,
    input_kind: str | None = None,
    seen: np.ndarray | None = None,
) -> Network:
    """Read the network that netx computes when each layer is reset as the sample reaches it.

    `seen` is some input, whose range decides how finely a first layer takes real values.
    """
    with hdf5.reading(path, "a netx file") as file:
        if container.is_ours(file):
            container.kind_of(file, {"netx": VERSION})
        if "layer" not in file or not 0 < len(file["layer"]) <= MAX_NODES:
            raise BadFileError(
                f"a netx file has a group 'layer' with 1 to {MAX_NODES:,} layers, and this has "
                "not. Write it with SLAYER's export_hdf5."
            )
        layers = [NetxLayer(file[f"layer/{i}"], i, hardware) for i in range(len(file["layer"]))]
        chain = _Chain(hardware, file, input_shape, input_kind, seen)
        chain.read(layers)
        return Network(
            nodes=in_order(list(chain.nodes.values()), chain.last.name),
            output=chain.last.name,
            steps=_steps(file),
            readout=Readout(chain.readout),
            signature=Signature(meanings=chain.meanings),
            hardware=hardware,
            notes=tuple(chain.notes),
        )


def _steps(file: h5py.File) -> int | None:
    if "simulation/tSample" not in file:
        return None
    step, length = (hdf5.read_array(file[f"simulation/{key}"]).item() for key in ("Ts", "tSample"))
    if step != 1 or length % 1:
        raise UnsupportedError(
            f"Ts is {step} and tSample {length}. Export whole steps, with Ts = 1."
        )
    return int(length)


class _Chain(NeuronChain):
    """Reads each layer's input or synapses, and then its neurons."""

    def __init__(
        self,
        hardware: Hardware,
        file: h5py.File,
        input_shape: n.Shape | None,
        input_kind: str | None,
        seen: np.ndarray | None,
    ) -> None:
        super().__init__(hardware)
        self.input_shape, self.input_kind, self.seen = input_shape, input_kind, seen
        # Only our own files record the width of graded spikes, and how the input is rounded.
        self.attributes = file.attrs
        self.is_ours = container.is_ours(file)
        self.input_bits = int(file.attrs.get("input_message_bits", 0))

    def read(self, layers: list[NetxLayer]) -> None:
        self.is_sigma_delta = any(layer.is_sigma_delta for layer in layers)
        for layer in layers:
            self._extend(layer, is_last=layer is layers[-1])
        if self.is_sigma_delta and self.readout == "sum":
            unit = np.array(1 / MESSAGE_SCALE, np.float32)
            self._add(n.Scale, "output", self.last.shape, gain=unit)
            self.notes.append(f"The output is changes: netx's messages over {MESSAGE_SCALE}.")
        nodes = list(self.nodes.values())
        port = self.nodes["input"]
        assert isinstance(port, n.Input)
        if self.input_shape not in (None, port.shape):
            raise NeurosarError(f"The file's input has shape {port.shape}. Leave out input_shape.")
        if self.input_kind not in (None, kind := "spikes" if port.spiking else "values"):
            raise NeurosarError(f"The file's input takes {kind}. Leave out input_kind.")
        if self.input_exponent:
            self._keep_fractions(next(node for node in nodes if isinstance(node, IntegerLIF)))
        if self.is_sigma_delta and not any(isinstance(node, n.Delay) for node in nodes):
            self.nodes |= {node.name: node for node in started_as_in_netx(nodes)}
        elif self.is_sigma_delta and any(np.any(getattr(node, "offset", 0)) for node in nodes[1:]):
            self.notes.append(
                "All layers start with the first input, as in SLAYER. In netx their biases act "
                "before it arrives, which moves the output by what thresholds hold back."
            )

    def _extend(self, layer: NetxLayer, is_last: bool) -> None:
        self.layer, self.is_last = layer, is_last
        if "neuron" in layer:
            layer.check_neurons()
        match layer.kind:
            case "input" if not self.nodes:
                self._input()
            case "conv":
                self._conv()
            case "dense" | "dense_rec":
                self._dense()
            case "flatten":
                self._start_with(math.prod(layer.shape()))
                self._reshape(layer.name, (self.last.size,))
            case "average" if self.nodes and is_last:
                self._average()
            case _:
                raise layer.error(
                    "cannot be read. A file holds an input layer (which is optional), "
                    "then conv, flatten, dense and dense_rec layers, and at most a final average"
                )

    def _start_with(self, size: int) -> None:
        if not self.nodes:
            given = self.input_shape
            self._port(given if given and math.prod(given) == size else (size,))

    def _reshape(self, name: str, shape: n.Shape) -> None:
        self._add(n.Route, name, shape, index=np.arange(self.last.size).reshape(shape))

    def _port(self, shape: n.Shape) -> None:
        """Add an input that goes straight to the first layer's synapses."""
        if not (self.input_bits or self.is_sigma_delta or self.input_kind == "values"):
            self._add(n.Input, "input", shape)
            return
        bits = self.hardware.ranges.graded_spike_bits.value
        if not 0 < (needed := self.input_bits or bits) <= bits:
            raise self.layer.error(
                f"takes graded spikes{f' of {needed} bits' * bool(needed)}; those of "
                f"{self.hardware.name} have {bits}. Choose the target that the file was written for"
            )
        limit = (1 << needed - 1) - 1
        if self.is_sigma_delta and not self.input_bits:
            gain, what = MESSAGE_SCALE, "the change of x from step to step, as in SLAYER"
        else:
            self.input_exponent = 0 if self.input_bits else input_exponent(self.seen, limit)
            gain, what = 1 << self.input_exponent, "x as in training"
        if gain == 1:
            self.meanings["input"], what = "whole", "the whole numbers that netx takes"
        else:
            what += f". It is rounded to 1/{gain}, and must lie within +-{limit / gain:.4g}"
        self._add(n.Input, "input", shape, spiking=False, gain=float(gain), limit=limit)
        self.notes.append(f"The input is graded spikes. Give {what}.")

    def _input(self) -> None:
        layer, shape = self.layer, self.layer.shape()
        if "neuron" not in layer:
            self._port(shape)
            return
        gain, offset = (
            float(layer.whole(key).item() if key in layer else default)
            for key, default in (("weight", SLAYER_SCALE), ("bias", 0))
        )
        step, finer = float(self.attributes.get("input_step", 0)) or None, 1
        limit = int(self.attributes.get("input_limit", self.largest_bias))
        if not self.is_ours and layer.text("neuron/type") == "CUBA":
            # A step of x can drive the neurons by a fraction. A chip would lower the exponent of
            # their bias for that; here they count in finer units.
            step, finer = 1 / _SLAYER_STEPS, _SLAYER_STEPS // math.gcd(int(gain), _SLAYER_STEPS)
            limit = max(limit, min(limit * finer, _LAVAS_LARGEST_BIAS))
        elif layer.is_sigma_delta:
            limit = LARGEST_SETTING
        port = n.Input(
            name="input",
            shape=shape,
            spiking=False,
            gain=gain * finer,
            offset=offset * finer,
            limit=limit,
            step=step,
        )
        self.last = self.nodes[port.name] = port
        self.notes.append(
            f"The input neurons are driven by {formula(port)}. Give x as it was normalised in "
            "training."
        )
        if finer > 1:
            self._differs(
                f"counts in units {finer} times as fine as the file's, to keep the fractions that "
                "SLAYER drives it with; netx drops them"
            )
        neurons = self._neurons(shape, biased=False, finer=finer)
        if not isinstance(neurons, IntegerLIF):
            self._differs("takes x in steps of 1/64, as in netx; SLAYER rounds it to 1/32")
        elif neurons.alpha.any():
            if not self.hardware.features.programmable_neurons.value:
                raise layer.error(
                    f"filters its input, which a bias on {self.hardware.name} cannot do. Train it "
                    "with current_decay=1, or choose a target with programmable neurons"
                )
            self._differs("filters its input with iDecay, as in SLAYER; netx does not")

    def _conv(self) -> None:
        layer, shape = self.layer, self.layer.shape()
        if not self.nodes:
            if len(self.input_shape or ()) != 3:
                raise layer.error(
                    "comes first, and the file does not say what it takes. Give input_shape "
                    "(--input-shape) as channels, height and width",
                    NeurosarError,
                )
            self._port(self.input_shape or ())
        weight = layer.weights("weight")
        weight = weight.reshape(weight.shape[:4])  # the first SLAYER keeps a time axis of 1
        stride, padding = layer.pair("stride", 1), layer.pair("padding", 0)
        dilation = layer.pair("dilation", 1)
        overhang = dilation * (np.array(weight.shape[2:]) - 1)
        padded = n.chw(self.last.shape)[1:] + 2 * np.array(padding)
        sides = window_counts(padded, overhang + 1, stride).tolist()
        if shape != (len(weight), *sides):
            problem = f"has shape {shape}, but its kernel gives {(len(weight), *sides)}"
            raise layer.error(problem, BadFileError)
        self._add(
            n.Conv,
            f"{layer.name}/synapses",
            shape,
            weight=weight,
            stride=stride,
            padding=padding,
            dilation=dilation,
            groups=layer.whole("groups", 1).item(),
        )
        self._neurons(shape)
        self._delay_spikes("ignores the delay")

    def _dense(self) -> None:
        layer, size = self.layer, math.prod(self.layer.shape())
        weight = layer.weights("weight")
        weight = weight.reshape(size, -1) if weight.ndim == 1 else weight
        self._start_with(weight.shape[1])
        before, after = self._synaptic_delays(weight)
        if before.any():
            self._delay("late_input", before.reshape(self.last.shape))
        sums = self._add(n.Dense, f"{layer.name}/synapses", (size,), weight=weight)
        if after.any():
            sums = self._delay("late_sums", after)
        neurons = self._neurons((size,))
        if after.any() and "bias" in layer and layer.whole("bias").any():
            self._differs("has its bias act before its delay ends, as in netx; in SLAYER it waits")
        if layer.kind == "dense_rec":
            end, self.last = self.last, neurons
            self._delay("feedback", np.ones((), np.int64))
            weight = layer.weights("weight_rec").reshape(size, size)
            recurrent = self._add(n.Dense, f"{layer.name}/recurrent", (size,), weight=weight)
            self.nodes[neurons.name] = replace(neurons, sources=(sums.name, recurrent.name))
            self.last = end
            self._delay_spikes("delays the feedback too")

    def _delays(self) -> np.ndarray:
        if "delay" not in self.layer:
            return np.zeros((), np.int64)
        return self.layer.whole("delay", 0, self.hardware.ranges.max_delay.value)

    def _synaptic_delays(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the delays into a part for each input and a part for each output."""
        delays = self._delays() if self.layer.kind == "dense" else np.zeros((), np.int64)
        # Where a row of delays fits both sides, netx takes it for the outputs.
        delays = delays[:, None] if delays.shape == weight.shape[:1] else delays
        delays = np.broadcast_to(delays, weight.shape)
        after = delays.min(1)
        before = delays[0] - after[0]
        if (delays != after[:, None] + before).any():
            raise self.layer.error(
                "has a delay of its own for each synapse. Give one for each input or each output"
            )
        return before, after

    def _delay_spikes(self, in_netx: str) -> None:
        if (steps := self._delays()).any():
            self._delay("late_spikes", channel_shaped(steps, self.last.shape))
            self._differs(f"delays the spikes it sends on, as in SLAYER; netx {in_netx}")

    def _delay(self, part: str, steps: np.ndarray) -> n.Node:
        return self._add(
            n.Delay, f"{self.layer.name}/{part}", self.last.shape, steps=compact(steps)
        )

    def _average(self) -> None:
        name, outputs = self.layer.name, math.prod(self.layer.shape())
        members, rest = divmod(self.last.size, outputs)
        if rest:
            problem = f"cannot split {self.last.size} neurons into {outputs} groups"
            raise self.layer.error(problem, BadFileError)
        self._reshape(f"{name}/groups", (outputs, members))
        rows, columns = np.zeros((1, 1), np.int64), np.arange(members)[None]
        self._add(n.Pool, f"{name}/sum", (outputs,), operation="sum", rows=rows, columns=columns)
        self._add(n.Scale, name, (outputs,), gain=np.array(1 / members, np.float32))
