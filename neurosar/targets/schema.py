"""What a hardware file holds."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from neurosar.targets.figures import (
    ANY_CASE,
    Barrier,
    Device,
    Energy,
    Factors,
    Feature,
    Figure,
    Memory,
    Power,
    Price,
    Section,
    Time,
)
from neurosar.targets.rates import Port

VERSION = 4
"""Version 3 has no `programs`, and no price of an instruction."""
Version = Annotated[int, Field(ge=1, le=VERSION)]
DESIGN = ("ranges", "features", "cores", "mesh")
"""A run's counts hold for every chip that agrees with its own in these sections."""
LIF_INSTRUCTIONS = 8
"""The length of the longest LIF neuron as a program, which the price of one update covers."""

Bits = Annotated[Literal["bits"], ANY_CASE]
Steps = Annotated[Literal["steps"], ANY_CASE]
Axons = Annotated[Literal["axons"], ANY_CASE]
Tiles = Annotated[Literal["tiles"], ANY_CASE]
Chips = Annotated[Literal["chips"], ANY_CASE]
Positive = Annotated[int, Field(ge=1, le=1 << 30)]
Small = Annotated[int, Field(ge=1, le=64)]
Side = Annotated[int, Field(ge=1, le=128)]
Spread = Figure[Annotated[float, Field(ge=0, le=50)], Literal["%"]]


class Ranges(Section):
    """The widths of a chip's numbers. All but the threshold's include the sign.

    The upper bounds are those of the arithmetic that the engine and Lava share.
    """

    weight_bits: Figure[Annotated[int, Field(ge=2, le=8)], Bits]
    max_weight_exponent: Figure[Annotated[int, Field(ge=0, le=3)], Bits]
    """How far one set of a layer's weights can be shifted left of another."""
    bias_bits: Figure[Annotated[int, Field(ge=2, le=16)], Bits]
    threshold_bits: Figure[Annotated[int, Field(ge=2, le=17)], Bits]
    accumulator_bits: Figure[Annotated[int, Field(ge=10, le=18)], Bits]
    """The width of the sum of one step's weights."""
    graded_spike_bits: Figure[Annotated[int, Field(ge=0, le=24)], Bits]
    """The width of the value that a spike carries, or 0 if it carries none."""
    max_delay: Figure[Annotated[int, Field(ge=0, le=62)], Steps]

    @property
    def largest_bias(self) -> int:
        return (1 << self.bias_bits.value - 1) - 1

    @property
    def largest_threshold(self) -> int:
        return (1 << self.threshold_bits.value) - 1


class Features(Section):
    programmable_neurons: Feature
    """Neurons can have any reset and a bias into the current. Otherwise they reset to 0 at once."""
    per_neuron_parameters: Feature
    """Thresholds and decays may differ within a layer."""
    per_layer_parameters: Feature = Feature(value=True, assumption="the file does not say")
    """Without it, all layers share one threshold, one set of decays and one step of weight."""

    @model_validator(mode="after")
    def _agree(self) -> "Features":
        if self.per_neuron_parameters.value and not self.per_layer_parameters.value:
            raise ValueError("per_neuron_parameters needs per_layer_parameters")
        return self


class Circuits(Section):
    """What an analogue neuron has beyond leak, threshold and a reset to zero."""

    refractory: Feature
    """The voltage is held at zero for some steps after a spike."""
    longest_refractory: Figure[Annotated[int, Field(ge=0, le=1024)], Steps]
    adaptive_current: Feature
    """Each spike adds to a trace that decays, and that is taken from the input."""
    adaptive_threshold: Feature
    """Such a trace is added to the threshold."""
    longest_adaptation: Figure[Annotated[int, Field(ge=1, le=10_000)], Steps]
    """The longest time constant of that trace."""
    floor: Feature
    """The voltage cannot fall below a level at or under zero."""


class Cores(Section):
    """What one core holds."""

    neurons: Figure[Positive, Annotated[Literal["neurons"], ANY_CASE]]
    memory: Memory
    neuron_state: Memory
    """What each neuron takes of `memory`; the rest holds synapses."""
    row_header: Figure[Annotated[int, Field(ge=0, le=1024)], Bits]
    word: Figure[Annotated[int, Field(ge=1, le=1024)], Bits]
    """A row of synapses is rounded up to whole words."""
    input_axons: Figure[Positive, Axons]
    binary_axons: Figure[Annotated[int, Field(ge=0, le=1 << 30)], Axons]
    """Further input axons, whose weights are either zero or one positive value."""
    output_axons: Figure[Positive, Axons]
    pixel_axon: Figure[Annotated[int, Field(ge=0, le=16)], Axons]
    """The output axons taken by one that all the channels of a pixel share; 0 if none can."""
    shared_kernels: Feature
    sparse_rows: Feature
    partial_sums: Feature
    """A neuron can pass its summed input on exactly, so that fan-in can be split."""
    synapse_memory: Memory | None = None
    """The most of `memory` that synapses can take, if that is not all of it."""
    row_block: Figure[Positive, Annotated[Literal["synapses"], ANY_CASE]] | None = None
    """A longer row is stored as blocks of this many, each with its own header and rounding."""
    shortest_index: Figure[Annotated[int, Field(ge=0, le=32)], Bits] | None = None
    """A stored index takes at least this, even on a core with few neurons."""
    indexed_kernels: Feature | None = None
    """Each weight of a shared kernel is stored with the index of its neuron."""
    skips_zeros: Feature | None = None
    """A weight of zero causes no synaptic event, however it is stored."""

    def has(self, feature: Literal["indexed_kernels", "skips_zeros"]) -> bool:
        given = getattr(self, feature)
        return given is not None and given.value


class Mesh(Section):
    cores_per_tile: Figure[Small, Annotated[Literal["cores"], ANY_CASE]]
    width: Figure[Side, Tiles]
    height: Figure[Side, Tiles]
    max_chips: Figure[Annotated[int, Field(ge=1, le=1 << 16)], Chips]
    chips_per_row: Figure[Side, Chips]

    @property
    def cores_per_chip(self) -> int:
        return self.cores_per_tile.value * self.width.value * self.height.value


class Programs(Section):
    """The largest program that a neuron can have."""

    instructions: Figure[Positive, Annotated[Literal["instructions"], ANY_CASE]]
    memory: Memory
    """The most that one neuron can take, for its state and its own parameters."""


UNSTATED_PROGRAMS = Programs.model_validate(
    {
        "instructions": {"value": 128, "unit": "instructions", "assumption": "as Loihi 2"},
        "memory": {"value": 4096, "unit": "bytes", "assumption": "as Loihi 2"},
    }
)


class Prices(Section):
    def price(self, event: str) -> Price | None:
        """The price of a kind of event. That of an instruction has a default."""
        given: Price | None = getattr(self, event)
        if given or event != "instruction":
            return given
        update = vars(self)["neuron_update"]
        why = f"the file does not say, so neuron_update over LIF's {LIF_INSTRUCTIONS} instructions"
        return Price(value=update.value / LIF_INSTRUCTIONS, unit=update.unit, assumption=why)

    def si(self, event: str) -> float:
        """The joules or seconds of one event, or 0 if the chip has none of this kind."""
        return price.si if (price := self.price(event)) else 0.0


class Costs(Prices):
    """The energy of each kind of event. A chip with cores needs all but `instruction`."""

    dense_event: Energy
    conv_event: Energy
    """A synaptic event through a shared kernel, which includes pooling and fusion."""
    neuron_update: Energy
    """The update of an active neuron in one step."""
    spike: Energy
    sparse_event: Energy | None = None
    idle_update: Energy | None = None
    message_out: Energy | None = None
    message_in: Energy | None = None
    hop_east_west: Energy | None = None
    hop_north_south: Energy | None = None
    chip_hop: Energy | None = None
    static_power: Power | None = None
    """The power that one chip draws whatever it does."""
    instruction: Energy | None = None
    """Each instruction by which a neuron's program is longer than LIF."""


class Timing(Prices):
    """How long each of the events in `Costs` keeps a core or a link busy."""

    dense_event: Time
    conv_event: Time
    neuron_update: Time
    spike: Time
    sparse_event: Time
    idle_update: Time
    message_out: Time
    message_in: Time
    hop_east_west: Time
    hop_north_south: Time
    chip_hop: Time
    barrier: Barrier
    shortest_step: Time
    """A chip that runs in real time takes this long for a step, however little it has to do."""
    instruction: Time | None = None


class EventPort(Port):
    """A chip's port, with the size of each event that crosses it, address included."""

    spike_bits: Figure[Annotated[int, Field(ge=1, le=1 << 16)], Bits]
    value_bits: Figure[Annotated[int, Field(ge=1, le=1 << 16)], Bits]


class Mismatch(Section):
    """Standard deviations over the mean, from one neuron or synapse to the next."""

    threshold: Spread
    time_constant: Spread
    weight: Spread
    refractory: Spread | None = None
    adaptation: Spread | None = None
    """That of the step by which a spike adapts a neuron. Its decay follows `time_constant`."""
    floor: Spread | None = None
    """That of the distance from the threshold down to the floor."""


class Uncertainty(Section):
    """How far measurements of the chip have lain from estimates that were made with this file."""

    time: Factors | None = None
    dynamic_energy: Factors | None = None
    static_power: Factors | None = None


def uncertainty_of(name: str) -> str | None:
    """Name the entry of `Uncertainty` that covers the figure at this place in the file."""
    if name == "energy.static_power":
        return "static_power"
    sections = {"timing": "time", "dram": "time", "energy": "dynamic_energy"}
    return sections.get(name.partition(".")[0])


class Hardware(Device):
    """The hardware file of a neuromorphic chip.

    `cores`, `mesh` and `timing` come together. Without them a network is not mapped.
    """

    format_version: Version
    ranges: Ranges
    features: Features
    energy: Costs
    circuits: Circuits | None = None
    programs: Programs | None = None
    cores: Cores | None = None
    mesh: Mesh | None = None
    timing: Timing | None = None
    port: EventPort | None = None
    mismatch: Mismatch | None = None
    uncertainty: Uncertainty = Uncertainty()

    @model_validator(mode="after")
    def _is_whole(self) -> "Hardware":
        sections = {"cores": self.cores, "mesh": self.mesh, "timing": self.timing}
        prices = {f"energy.{name}": price for name, price in self.energy}
        del prices["energy.instruction"]
        missing = [name for name, given in (sections | prices).items() if given is None]
        if missing and any(sections.values()):
            raise ValueError(f"a chip with cores also needs {', '.join(missing)}")
        if self.circuits and self.features.programmable_neurons.value:
            raise ValueError("circuits are for a chip without features.programmable_neurons")
        unstated = [f"mismatch.{name}" for name, given in self.mismatch or () if given is None]
        if self.circuits and unstated:
            raise ValueError(f"a chip with circuits also needs {', '.join(unstated)}")
        if self.cores and self.cores.partial_sums.value and not self.ranges.graded_spike_bits.value:
            raise ValueError("cores.partial_sums needs ranges.graded_spike_bits above 0")
        return self

    def same_values(self, other: "Hardware", *sections: str) -> bool:
        """Whether two chips agree in these sections, whatever their sources."""

        def values(hardware: Hardware) -> dict[str, object]:
            return {
                name: entry.amount
                for name, entry in hardware.entries()
                if name.partition(".")[0] in sections
            }

        return values(self) == values(other)


class PaperAccounting(Section):
    """Energy as one price per operation."""

    format_version: Version
    synaptic_op: Energy
    flop: Energy
