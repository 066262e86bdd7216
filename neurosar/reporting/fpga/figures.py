"""The figures of a CNN on an FPGA."""

from dataclasses import dataclass
from typing import Any, Literal

from neurosar.fpga.graph import Shape
from neurosar.reporting.figures import Figures
from neurosar.reporting.fpga.checks import RtlCheck
from neurosar.reporting.fpga.layers import LayerFigures
from neurosar.reporting.fpga.methods import MethodFigures


@dataclass(frozen=True)
class Resource:
    """An estimate of how much of one resource the design takes, in all and in each unit."""

    name: str
    used: int
    available: int
    by_unit: dict[str, int]


@dataclass(frozen=True, kw_only=True, repr=False)
class FpgaFigures(Figures):
    """The members of an `FpgaReport`, which says what each means."""

    kind: Literal["fpga"] = "fpga"
    network: str
    input_shape: Shape
    method: str
    objective: str
    batch: int
    activation_bits: int
    cycles: int
    clock: float
    host_time: float
    static_power_covers: str | None
    dram_bytes_per_cycle: float
    design: dict[str, Any]
    multipliers: dict[str, int]
    resources: tuple[Resource, ...]
    output_error: float | None
    overflows: int | None
    layer_overflows: dict[str, int]
    layers: tuple[LayerFigures, ...]
    methods: tuple[MethodFigures, ...]
    rtl: RtlCheck

    @property
    def layer_bits(self) -> dict[str, int]:
        """The width of the weights of each convolution and each linear layer, by its name."""
        usual = self.design["words"]["weight"]
        return {layer.name: layer.plan.bits or usual for layer in self.layers if layer.plan}

    @property
    def dsps(self) -> int:
        """An estimate of the DSP blocks that the design takes."""
        return self.resources[0].used

    @property
    def ram_blocks(self) -> int:
        """An estimate of the RAM blocks that the design takes."""
        return self.resources[1].used
