"""Puts a schedule together from layers of different widths and methods."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from neurosar.fpga.design import Plan
from neurosar.fpga.graph import Cnn
from neurosar.fpga.methods import FFT_METHODS
from neurosar.fpga.schedule.counting import count_network
from neurosar.fpga.schedule.counts import Schedule
from neurosar.fpga.search.network import Search
from neurosar.fpga.search.plans import counted_cost
from neurosar.fpga.search.request import Request


class Mixer:
    """Plans layers anew, on the design and the batch of a schedule."""

    def __init__(self, cnn: Cnn, request: Request, base: Schedule) -> None:
        self.cnn, self.request, self.base = cnn, request, base
        self.uniform = cache(self._uniform)

    def _uniform(self, bits: int | None, method: str) -> Schedule:
        """Returns the best schedule on the design in which all layers have this width."""
        used = self.base.design.at(bits)
        method = "direct" if method in FFT_METHODS and not used.fft else method
        request = replace(self.request, design=used, words=used.words, batches=(self.base.batch,))
        return Search(self.cnn, request, [method]).choice(method)

    def mixed(self, widths: Mapping[str, int | None], method: str) -> Schedule:
        """Returns the schedule in which these layers have these widths and this method.

        Its design notes the widths, so that pinning the design repeats them.

        Raises:
            DoesNotFitError: The design cannot run the network at one of the widths.
        """
        design, batch = self.base.design, self.base.batch
        plans = self.base.plans | {name: self._plan(name, x, method) for name, x in widths.items()}
        counts = count_network(self.cnn, design, plans, batch, self.request.dram)
        own = tuple((name, plan.bits) for name, plan in plans.items() if plan.bits)
        return Schedule(design.model_copy(update={"widths": own}), batch, plans, counts)

    def _plan(self, name: str, bits: int | None, method: str) -> Plan:
        bits = None if bits == self.base.design.words.activation else bits
        return replace(self.uniform(bits, method).plans[name], bits=bits)

    def cheaper_at(self, bits: int, method: str) -> set[str]:
        """Returns the layers that gain by this width. A named FFT method keeps its layers."""
        before, after = (
            layer_costs(x, self.request) for x in (self.base, self.uniform(bits, method))
        )
        return {
            name
            for name, plan in self.base.plans.items()
            if after[name] < before[name] and not (plan.uses_fft and method in FFT_METHODS)
        }


def layer_costs(schedule: Schedule, request: Request) -> dict[str, float]:
    """Returns each layer's cycles or joules for one image."""
    return {name: counted_cost(x, request) / schedule.batch for name, x in schedule.counts.items()}
