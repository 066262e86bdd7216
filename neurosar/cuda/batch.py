"""One batch from its input to its `Results`: all work is queued first, and fetched later."""

from collections.abc import Hashable, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosar.cuda.counting import Counting
from neurosar.cuda.execute import Execution
from neurosar.cuda.feeding import Fed
from neurosar.cuda.plan import Plan
from neurosar.mapping.traffic import Traffic
from neurosar.network.layers import TALLIES
from neurosar.network.past import Past
from neurosar.runs.raster import RASTER_STEPS
from neurosar.runs.results import Results, Trace

_BY_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
"""torch can do little with wider unsigned types, so their bits cross as signed ones."""


@dataclass(frozen=True, eq=False)
class Job:
    """What is wanted of a network. Without `counting`, all counts are left out."""

    plan: Plan
    counting: Counting | None
    traffic: Traffic | None
    record: frozenset[str]
    states: bool = True

    @property
    def needed(self) -> set[str]:
        return self.plan.needed([*self.record, *(self.counting.sent if self.counting else ())])

    def kind(self, inputs: Sequence[Sized], resumes: bool) -> Hashable:
        """What decides the kernels that run. An input of one step is drawn, or is summed once."""
        return self.counting, self.record, self.states, resumes, *(len(x) == 1 for x in inputs)

    def queued(
        self, inputs: Sequence[Fed], steps: int, with_raster: bool, past: Past | None = None
    ) -> dict[Any, Tensor]:
        """All that `results` needs, as it will be once the device has done its work."""
        plan, counting = self.plan, self.counting
        given = {node.name: fed.signal for node, fed in zip(plan.inputs, inputs, strict=True)}
        traced, watched = self.record if self.states else (), counting.watched if counting else ()
        execution = Execution(plan, given, steps, traced, watched, past)
        signals = execution.run(self.needed)
        sent, found = signals.sent, dict[Any, Tensor]()
        found["is valid"] = torch.stack([each.is_valid for each in inputs]).all()
        for name in {plan.output, *self.record}:
            load = plan.layouts[name].load
            found[name, "sent"] = load(sent[name]) if name in plan.spiking else sent[name]
            if name in traced and name in signals.v:
                found[name, "u"], found[name, "v"] = load(signals.u[name]), load(signals.v[name])
        none = torch.zeros(execution.samples, dtype=torch.int64, device=plan.device)
        found["overflows"] = torch.stack(
            [execution.overflows.get(layer.name, none) for layer in plan.layers]
        )
        if with_raster:
            shown = [sent[x][:RASTER_STEPS, 0].flatten(1)[:, at] for x, at in plan.raster.items()]
            nothing = none.new_zeros(min(steps, RASTER_STEPS), 0, dtype=torch.int8)
            found["raster"] = torch.cat([nothing, *shown], 1)
        if counting:
            flags = {
                x: sent[x] if x in plan.spiking else plan.layouts[x].store(sent[x] != 0, torch.int8)
                for x in counting.sent
            }
            counts = counting(flags, signals.active, steps)
            found["tallies"] = counts[: counting.tallies]
            if self.traffic:
                narrow = _BY_WIDTH[self.traffic.dtype.itemsize]
                found["cores"] = counts[counting.tallies :].to(narrow)
        return found

    def results(self, found: dict[Any, np.ndarray], steps: int, inputs: list[Any]) -> Results:
        plan, samples = self.plan, found["overflows"].shape[1]

        def signal(name: str) -> np.ndarray:
            sent = found[name, "sent"]
            if name in plan.spiking:
                return sent.view(np.uint8)
            return sent if len(sent) == steps else np.repeat(sent, steps, 0)

        def trace(name: str) -> Trace:
            u, v = found.get((name, "u")), found.get((name, "v"))
            if name in plan.spiking:
                return Trace(signal(name).view(bool), u, v)
            return Trace(None, u, v, signal(name))

        tallies = found.get("tallies", np.zeros(0, np.int64))
        return Results(
            output=signal(plan.output),
            tallies=tallies.reshape(-1, len(TALLIES), samples, steps).swapaxes(2, 3),
            overflows=found["overflows"],
            traces={name: trace(name) for name in self.record},
            cores=found["cores"].view(self.traffic.dtype) if self.traffic else None,
            inputs=inputs,
            raster=found["raster"].view(np.uint8) if "raster" in found else None,
        )
