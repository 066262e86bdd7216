"""What an FPGA's hardware file holds."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, model_validator

from neurosar.targets.figures import (
    ANY_CASE,
    Device,
    Energy,
    Factors,
    Figure,
    Power,
    Section,
    Sourced,
    Time,
)
from neurosar.targets.files import HardwareFiles
from neurosar.targets.rates import Bandwidth, Clock, Port
from neurosar.targets.schema import Bits, Small

Count = Annotated[int, Field(ge=1, le=1 << 24)]
Operand = Figure[Annotated[int, Field(ge=4, le=64)], Bits]
Blocks = Figure[Count, Annotated[Literal["blocks"], ANY_CASE]]
Cells = Figure[Count, Literal["LUTs", "ALMs", "cells"]]

_BITS_A_CYCLE = range(1, 1 << 20)


class Shapes(Sourced):
    value: Annotated[dict[Count, Count], Field(min_length=1, max_length=32)]
    """The width of the RAM at each depth, with one read and one write port."""
    unit: Bits

    def __str__(self) -> str:
        return ", ".join(f"{depth} x {width}" for depth, width in self.value.items()) + " bits"


class Logic(Section):
    clock: Clock
    cells: Cells
    share: Figure[Annotated[float, Field(gt=0, le=100)], Literal["%"]]
    """The share of the cells that a design may take."""
    adder_bits: Figure[Small, Bits]
    """The bits that one cell adds or selects."""
    ram_group: Cells
    """So many cells make one distributed RAM, in any of `ram_shapes`."""
    ram_shapes: Shapes


class Dsp(Section):
    blocks: Blocks
    multipliers: Figure[Small, Annotated[Literal["multipliers"], ANY_CASE]]
    """The multipliers in one block."""
    wide_operand: Operand
    """The widths of a multiplier's two operands include the sign."""
    narrow_operand: Operand


class Ram(Section):
    blocks: Blocks
    shapes: Shapes


class OffChip(Section):
    bandwidth: Bandwidth
    burst: Figure[Count, Annotated[Literal["beats"], ANY_CASE]]
    burst_gap: Figure[
        Annotated[int, Field(ge=0, le=1 << 16)], Annotated[Literal["cycles"], ANY_CASE]
    ]


class Host(Section):
    call: Time
    """The host's time to start the accelerator on a batch and to collect its results."""


class StaticPower(Power):
    covers: Literal["chip", "board"] | None = None
    """Whether it is that of the FPGA with its DRAM, or of the whole board with its processors."""

    def __str__(self) -> str:
        return super().__str__() + f" for the {self.covers}" * bool(self.covers)


class Uncertainty(Section):
    time: Factors
    """How far times on a board have lain from the estimates."""


class Prices(Section):
    dram_bit: Energy
    ram_bit: Energy
    """The energy of one bit that is read or written, in any buffer."""
    multiply: Energy
    """The energy of a product of any width, with the addition that follows it."""
    addition: Energy
    static_power: StaticPower


class Fpga(Device):
    """The hardware file of an FPGA."""

    format_version: Annotated[int, Field(ge=1, le=3)]
    kind: Literal["fpga"] = "fpga"
    logic: Logic
    dsp: Dsp
    ram: Ram
    dram: OffChip
    energy: Prices
    port: Port | None = None
    host: Host | None = None
    uncertainty: Uncertainty | None = None

    @model_validator(mode="after")
    def _has_a_sensible_bandwidth(self) -> "Fpga":
        if self.dram_bits_per_cycle not in _BITS_A_CYCLE:
            raise ValueError(
                f"dram.bandwidth over logic.clock is {self.dram_bits_per_cycle:,} bits a cycle, "
                f"and must be from 1 to {_BITS_A_CYCLE[-1]:,}"
            )
        return self

    @property
    def clock_hz(self) -> float:
        return self.logic.clock.si

    @property
    def dsps(self) -> int:
        return self.dsp.blocks.value

    @property
    def multiplier_bits(self) -> tuple[int, int]:
        return self.dsp.wide_operand.value, self.dsp.narrow_operand.value

    @property
    def ram_blocks(self) -> int:
        return self.ram.blocks.value

    @property
    def cells(self) -> int:
        """The number of cells that a design may take."""
        return int(self.logic.cells.value * self.logic.share.value / 100)

    @property
    def dram_bits_per_cycle(self) -> int:
        return int(round(self.dram.bandwidth.si / self.clock_hz, 6))


_FPGAS = HardwareFiles("fpga", Fpga)


def load_fpga(target: str | Path | Fpga) -> Fpga:
    """Read the FPGA with this name or path."""
    return _FPGAS.load(target)
