"""A network: nodes in the order they are computed, and what is known about them."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.findings import Finding, NeurosarWarning, findings_in, notes_to_store, stored_notes
from neurosar.network import analogue, host_nodes, lif, sigma_delta  # noqa: F401  (for files)
from neurosar.network.coremap import CoreMap
from neurosar.network.model_size import ModelSize
from neurosar.network.neurons import Neurons
from neurosar.network.nodes import (
    Combine,
    Delay,
    Input,
    Membrane,
    Node,
    Pool,
    Route,
    Shape,
    node_from,
)
from neurosar.network.readout import Readout
from neurosar.network.signature import Signature
from neurosar.network.validate import check_steps, validate
from neurosar.network.walks import in_order, made_only_of
from neurosar.support import container
from neurosar.targets import Hardware

VERSION = 5
"""Version 4 has no task, 3 no programs or host nodes, 2 no signature, and 1 no mapping."""

Derived = TypeVar("Derived")


@dataclass(frozen=True)
class LayerFidelity:
    """What quantisation did to one layer, measured on the calibration or probe input.

    A figure is None where there was nothing to measure: no spike, or an output that never changes.
    """

    layer: str
    weight_error: float
    """Root mean square error of the weights, over their root mean square."""
    clipped_weights: int
    per_channel: bool
    overflows: int
    spike_agreement: float | None
    """Spikes in both networks over spikes in either, with every layer quantised."""
    own_spike_agreement: float | None
    """The same with this layer alone quantised."""
    output_error: float | None
    """Relative change of what the model returns, with this layer alone quantised."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Network:
    """A spiking network as plain data, which `convert` makes and `simulate` runs.

    It never changes, and it needs none of the model's code. `network[name]` gives one node.

    Attributes:
        nodes: Its inputs, weights and neurons, in the order in which they are computed.
        output: The name of the node that gives the output.
        readout: What the output means, and how it becomes answers. It equals the words for it.
        front: The nodes that the host computes from the model's inputs, before all `nodes`. If it
            has any, each input among `nodes` gets what the one of its name gives.
        hardware: The chip that it was converted for, or None for the target "float".
        notes: What conversion found worth saying. `findings` has those that qualify a result.
        fidelity: What quantisation did to each layer.
        mapping: The cores that it takes, or None if it was not mapped.

    Example:
        ```python
        network = neurosar.convert(model, example)
        print(network.mapping, network.costliest_layer)
        network.save("net.h5")
        ```
    """

    nodes: tuple[Node, ...]
    output: str
    front: tuple[Node, ...] = ()
    steps: int | None = None
    """The number of steps it was converted with, which is the default for simulation."""
    step_time: float | None = None
    """The seconds in a step, if it was converted with them, which is the default for simulation."""
    fixed_steps: bool = False
    """Whether it computes the model's function for that number of steps only."""
    readout: Readout = field(default_factory=Readout)
    signature: Signature = field(default_factory=Signature)
    classes: tuple[str, ...] | None = None
    """The names of the outputs, if known."""
    preprocessing: dict[str, Any] | None = None
    """How its training images were made from image files."""
    model_size: ModelSize | None = None
    """It is None unless a spiking torch module was converted."""
    hardware: Hardware | None = None
    weight_bits: int | None = None
    """The width that its weights were rounded to. None if they came as integers, or are floats."""
    stock: bool = False
    """Whether it came from `stock=True`, so that a chip pads each of its samples."""
    original: "Network | None" = None
    """The network as imported, before any pass."""
    notes: tuple[str, ...] = ()
    fidelity: tuple[LayerFidelity, ...] = ()
    firing_rates: dict[str, np.ndarray] = field(default_factory=dict)
    """The spikes a step of each input and neuron, or of its whole layer, during calibration."""
    mapping: CoreMap | None = None
    by_name: dict[str, Node] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "by_name", {node.name: node for node in self.nodes})
        object.__setattr__(self, "readout", Readout.from_content(self.readout))
        validate(self.nodes, self.output, self.steps, self.front)

    def __getitem__(self, name: str) -> Node:
        return self.by_name[name]

    def __repr__(self) -> str:
        neurons = sum(node.size for node in self.populations)
        return f"<Network for {self.target}: {neurons} neurons in {len(self.populations)} layers>"

    @property
    def target(self) -> str:
        """The name of the chip that it was converted for, or "float"."""
        return self.hardware.name if self.hardware else "float"

    @property
    def all_notes(self) -> tuple[str, ...]:
        """The network's own notes, and those of its mapping."""
        return *self.notes, *(self.mapping.notes if self.mapping else ())

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The notes that qualify its results, the serious ones first."""
        return findings_in(self.all_notes)

    @property
    def inputs(self) -> list[Input]:
        """The nodes that take its input, or what its `front` makes of that."""
        return [node for node in self.nodes if isinstance(node, Input)]

    @property
    def model_inputs(self) -> list[Input]:
        """The nodes that take what the user gives to `simulate`."""
        return [node for node in self.front or self.nodes if isinstance(node, Input)]

    @property
    def output_shape(self) -> Shape:
        """The shape of the output in one step, or of the first if it has several."""
        return (
            self.signature.outputs[0].shape if self.signature.outputs else self[self.output].shape
        )

    @property
    def populations(self) -> list[Neurons]:
        """Its layers of neurons."""
        return [node for node in self.nodes if isinstance(node, Neurons)]

    @property
    def is_integer(self) -> bool:
        """Whether it computes in a chip's integers."""
        return self.populations[0].is_integer

    @cached_property
    def spiking(self) -> frozenset[str]:
        """The names of the nodes that give spikes; all others give values."""
        names = {node.name for node in self.populations if not node.is_graded}
        names |= {node.name for node in self.inputs if node.spiking}
        keeps_spikes = [
            node
            for node in self.nodes
            if isinstance(node, Route | Delay)
            or (isinstance(node, Pool | Combine) and node.operation not in ("sum", "add"))
        ]
        return made_only_of(names, keeps_spikes)

    @cached_property
    def graded_inputs(self) -> frozenset[str]:
        """The names of the real-valued inputs, and of mere routes and delays of them."""
        return self._passed_on(node.name for node in self.inputs if not node.spiking)

    @cached_property
    def graded(self) -> frozenset[str]:
        """The names of all that send values: `graded_inputs`, graded neurons, routes and delays."""
        neurons = [node.name for node in self.populations if node.is_graded]
        return self._passed_on([*self.graded_inputs, *neurons])

    def _passed_on(self, names: Iterable[str]) -> frozenset[str]:
        return made_only_of(names, [node for node in self.nodes if isinstance(node, Route | Delay)])

    @cached_property
    def senders(self) -> frozenset[str]:
        """The names of the nodes that a chip's synapses can read: spiking or graded ones."""
        return self.spiking | self.graded

    @cached_property
    def read_out(self) -> frozenset[str]:
        """The names of the populations whose voltage is read."""
        return frozenset(node.sources[0] for node in self.nodes if isinstance(node, Membrane))

    @property
    def costliest_layer(self) -> str | None:
        """The layer whose quantisation alone moves the output most, or else its own spikes."""
        costs = {
            layer.layer: (layer.output_error, 1 - (layer.own_spike_agreement or 0))
            for layer in self.fidelity
            if layer.output_error or None not in (layer.output_error, layer.own_spike_agreement)
        }
        return max(costs, key=costs.__getitem__, default=None)

    def steps_to_run(self, asked: int | None) -> int:
        """The number of steps for a run, which is refused if the network does not hold for it."""
        steps = self.steps if asked is None else asked
        if steps is None:
            raise NeurosarError(
                "This network has no default number of steps. Pass steps (--steps)."
            )
        check_steps(steps)
        if self.fixed_steps and steps != self.steps:
            raise NeurosarError(
                "What the model computes depends on its number of steps, as with a bias on a sum "
                f"over time, so this network holds for {self.steps} steps only. Convert it again "
                f"with {steps} steps."
            )
        return steps

    def with_nodes(self, nodes: Iterable[Node], **changes: Any) -> "Network":
        """A copy with these nodes, put in order and rid of those that nothing needs."""
        output = changes.get("output", self.output)
        return replace(self, nodes=in_order(list(nodes), output), **changes)

    def save(self, path: str | Path) -> None:
        """Write one HDF5 file, which `neurosar.load` opens without the model's code."""
        if self.readout.function:
            text = (
                f"{path} will not hold the function that is the readout. After loading it, pass "
                "that function to simulate as readout."
            )
            warnings.warn(NeurosarWarning(Finding("unsaved-readout", text)), stacklevel=2)
        container.write(Path(path), "network", VERSION, self.to_content(), self)

    def to_content(self) -> dict[str, Any]:
        """What its file holds, as dicts, lists and arrays."""
        return {
            "nodes": [node.to_content() for node in self.nodes],
            "output": self.output,
            "front": [node.to_content() for node in self.front],
            "steps": self.steps,
            "step_time": self.step_time,
            "fixed_steps": self.fixed_steps,
            "readout": self.readout.to_content(),
            "signature": self.signature.to_content(),
            "classes": self.classes,
            "preprocessing": self.preprocessing,
            "model_size": self.model_size and asdict(self.model_size),
            "hardware": self.hardware and self.hardware.model_dump(),
            "weight_bits": self.weight_bits,
            "stock": self.stock,
            "original": self.original and self.original.to_content(),
            "notes": notes_to_store(self.notes),
            "fidelity": [asdict(layer) for layer in self.fidelity],
            "firing_rates": list(self.firing_rates.items()),
            "mapping": self.mapping and self.mapping.to_content(),
        }

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "Network":
        """The network that a file of any version holds."""
        signature = Signature.from_content(content.get("signature"))
        if any(note[:26] == "The input is graded spikes" for note in content["notes"]):
            signature = Signature(meanings={"input": "whole"})  # all that version 2 says of it
        return cls(
            nodes=tuple(node_from(**entry) for entry in content["nodes"]),
            output=content["output"],
            front=tuple(node_from(**entry) for entry in content.get("front", ())),
            steps=content["steps"],
            step_time=content.get("step_time"),
            fixed_steps=content["fixed_steps"],
            readout=content["readout"],
            signature=signature,
            classes=tuple(content.get("classes") or ()) or None,
            preprocessing=content.get("preprocessing"),
            model_size=ModelSize.from_content(size)
            if (size := content.get("model_size"))
            else None,
            hardware=content["hardware"] and Hardware.model_validate(content["hardware"]),
            weight_bits=content.get("weight_bits"),
            stock=bool(content.get("stock")),
            original=content["original"] and cls.from_content(content["original"]),
            notes=stored_notes(content["notes"]),
            fidelity=tuple(LayerFidelity(**layer) for layer in content["fidelity"]),
            firing_rates={
                name: np.asarray(rates) for name, rates in content.get("firing_rates", ())
            },
            mapping=CoreMap.from_content(content["mapping"]) if content.get("mapping") else None,
        )


def once_per_network(derive: Callable[[Network], Derived]) -> Callable[[Network], Derived]:
    """Keep a result for as long as its network lives. The result must not hold the network."""
    known: WeakKeyDictionary[Network, Derived] = WeakKeyDictionary()

    @wraps(derive)
    def cached(network: Network) -> Derived:
        if network not in known:
            known[network] = derive(network)
        return known[network]

    return cached


def require_network(given: object, taker: str) -> None:
    if not isinstance(given, Network):
        raise NeurosarError(
            f"{taker} takes a Network from neurosar.convert or load, not {type(given).__name__}."
        )
