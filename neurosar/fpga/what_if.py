"""Makes variants of an FPGA whose figures are off by a factor of two, for a report's ranges."""

from collections.abc import Mapping

from neurosar.fpga.design import Dram
from neurosar.fpga.resources import dram_of
from neurosar.targets.fpga import Fpga

ASSUMPTIONS = "assumptions"

_MORE_IS_BETTER = ("logic.clock", "dram.bandwidth", "dram.burst", "port.bandwidth")


def what_ifs(fpga: Fpga) -> dict[str, tuple[Fpga, Fpga]]:
    """Returns the FPGA with half and with twice each figure that sets an energy or a time.

    Under the key `ASSUMPTIONS`, all assumed figures are twice as good, and then twice as bad.
    """
    figures = {
        name: entry
        for name, entry in fpga.entries()
        if name.startswith(("energy.", "dram.", "port.", "host.")) or name in _MORE_IS_BETTER
    }
    groups = {name: {name: 1} for name in figures}
    groups[ASSUMPTIONS] = {
        name: -1 if name in _MORE_IS_BETTER else 1
        for name, entry in figures.items()
        if entry.assumption
    }
    return {
        key: (_scaled(fpga, powers, 0.5), _scaled(fpga, powers, 2.0))
        for key, powers in groups.items()
    }


def what_if_drams(fpga: Fpga) -> list[Dram]:
    """Lists the variants' other DRAM timings, since only those change a count of cycles."""
    drams = dict.fromkeys(dram_of(each) for pair in what_ifs(fpga).values() for each in pair)
    return [dram for dram in drams if dram.bits_per_cycle and dram != dram_of(fpga)]


def _scaled(fpga: Fpga, powers: Mapping[str, int], factor: float) -> Fpga:
    """Multiplies each named figure by `factor` to its power."""
    for name, power in powers.items():
        section_name, key = name.split(".")
        section = getattr(fpga, section_name)
        entry = getattr(section, key)
        value = entry.value * factor**power
        value = int(value + 0.5) if isinstance(entry.value, int) else value
        section = section.model_copy(update={key: entry.model_copy(update={"value": value})})
        fpga = fpga.model_copy(update={section_name: section})
    return fpga
