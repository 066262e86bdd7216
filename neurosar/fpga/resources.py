"""Estimates how much of a device a design's multipliers, memories and logic take."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from neurosar.errors import DoesNotFitError
from neurosar.fpga.array_resources import (
    array_dsps,
    array_logic_bits,
    array_memories,
    store_memories,
)
from neurosar.fpga.axes import ceil_div
from neurosar.fpga.design import Array, Design, Dram, FftEngine, Words
from neurosar.fpga.fft_resources import Memory, fft_dsps, fft_logic_bits, fft_memories
from neurosar.targets.fpga import Fpga, Shapes
from neurosar.targets.reading import validated


class Usage(NamedTuple):
    """An amount of each resource of an FPGA."""

    dsps: int
    ram_blocks: int
    cells: int
    """Logic cells are LUTs or ALMs, and include those that serve as RAM."""


@dataclass(frozen=True)
class Resources:
    """What each unit of a design uses."""

    by_unit: dict[str, Usage]

    @property
    def total(self) -> Usage:
        return Usage(*map(sum, zip(*self.by_unit.values(), strict=True)))

    @property
    def dsps(self) -> int:
        return self.total.dsps

    @property
    def ram_blocks(self) -> int:
        return self.total.ram_blocks


def dram_of(fpga: Fpga) -> Dram:
    return Dram(fpga.dram_bits_per_cycle, fpga.dram.burst.value, fpga.dram.burst_gap.value)


def as_built(fpga: Fpga, design: Design | None) -> Fpga:
    """Returns the FPGA with the clock, the ports and the host's time that a design brings."""
    if design is None:
        return fpga
    content = fpga.model_dump()
    if design.clock:
        content["logic"]["clock"] = design.clock
    if design.bandwidth and design.bandwidth.si < fpga.dram.bandwidth.si:
        content["dram"]["bandwidth"] = design.bandwidth
    if design.host_call:
        content["host"] = {"call": design.host_call}
    return validated(content, Fpga, f"The design does not suit {fpga.name}")


def available(fpga: Fpga) -> Usage:
    return Usage(fpga.dsps, fpga.ram_blocks, fpga.cells)


def names(fpga: Fpga) -> tuple[str, ...]:
    """Names the members of a `Usage` in this FPGA's terms."""
    return "DSP blocks", "RAM blocks", f"usable {fpga.logic.cells.unit}"


def resources(design: Design, fpga: Fpga) -> Resources:
    by_unit = {"array": array_usage(design.array, design.words, fpga)}
    if design.fft:
        by_unit["FFT engine"] = engine_usage(design.fft, design.words, fpga)
    if design.store.maps or design.store.weights:
        by_unit["store"] = pack(fpga, store_memories(design.store, design.array, design.words))
    return Resources({name: Usage(*map(int, used)) for name, used in by_unit.items()})


def excess(used: Usage, fpga: Fpga) -> str:
    """Says in words what the device has too little of, or returns "" if all fits."""
    return "; ".join(
        f"{needed:,} {name}, and {fpga.name} has {limit:,}"
        for name, needed, limit in zip(names(fpga), used, available(fpga), strict=True)
        if needed > limit
    )


def check_fits(design: Design, fpga: Fpga) -> None:
    if over := excess(resources(design, fpga).total, fpga):
        raise DoesNotFitError(
            f"The design needs {over}. Give it fewer lanes or shallower buffers, "
            "or leave the design out to have one chosen."
        )


def array_usage(array: Array, words: Words, fpga: Fpga) -> Usage:
    multipliers = array_dsps(array, words, fpga.multiplier_bits)
    logic_bits = array_logic_bits(array, words, fpga.multiplier_bits)
    return pack(fpga, array_memories(array, words), multipliers, logic_bits)


def engine_usage(engine: FftEngine, words: Words, fpga: Fpga) -> Usage:
    multipliers = fft_dsps(engine, words, fpga.multiplier_bits)
    return pack(fpga, fft_memories(engine, words), multipliers, fft_logic_bits(engine, words))


def pack(
    fpga: Fpga, memories: Iterable[Memory], multipliers: int = 0, logic_bits: int = 0
) -> Usage:
    """Fits memories, multipliers and logic into the device's blocks and cells.

    The search passes arrays in place of lanes and depths, and gets arrays back.
    """
    logic = fpga.logic
    blocks, cells = 0, ceil_div(logic_bits, logic.adder_bits.value)
    for memory in memories:
        distributed = _pieces(memory, logic.ram_shapes) * logic.ram_group.value
        blocks = blocks + memory.count * memory.block * _pieces(memory, fpga.ram.shapes)
        cells = cells + memory.count * (1 - memory.block) * distributed
    return Usage(ceil_div(multipliers, fpga.dsp.multipliers.value), blocks, cells)


def _pieces(memory: Memory, shapes: Shapes) -> int:
    """Counts the RAM primitives that a memory takes, in the shape that needs the fewest."""
    pieces = (
        ceil_div(memory.depth, depth) * ceil_div(memory.width, width)
        for depth, width in shapes.value.items()
    )
    return reduce(np.minimum, pieces)
