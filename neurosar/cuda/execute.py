"""Running one batch through a plan. Nothing here waits for the device."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from neurosar.cuda.neurons import number_type
from neurosar.cuda.offers import Call
from neurosar.cuda.plan import Plan
from neurosar.cuda.stages import as_values
from neurosar.network import nodes as n
from neurosar.network.neurons import Neurons
from neurosar.network.past import Past, check_length


@dataclass
class Signals:
    """What some steps left, by the name of the node."""

    sent: dict[str, Tensor]
    """Stored spikes, or values."""
    u: dict[str, Tensor] = field(default_factory=dict)
    v: dict[str, Tensor] = field(default_factory=dict)
    active: dict[str, Tensor] = field(default_factory=dict)


class Execution:
    """Some steps of some samples. With a `past` they follow it, and leave their state in it."""

    def __init__(
        self,
        plan: Plan,
        inputs: Mapping[str, Tensor],
        steps: int,
        traced: Collection[str],
        watched: Collection[str],
        past: Past | None,
    ) -> None:
        check_length(plan.nodes.values(), steps + (past.steps if past else 0))
        self.plan, self.steps, self.past = plan, steps, past
        self.traced, self.watched = {*traced, *plan.read_out}, watched
        self.samples = next(iter(inputs.values())).shape[1]
        self.signals = Signals(dict(inputs))
        self.overflows: dict[str, Any] = defaultdict(int)

    def run(self, needed: Collection[str]) -> Signals:
        plan, sent = self.plan, self.signals.sent
        for group in plan.groups:
            names = [name for name in group if name in needed and name not in sent]
            if names and names[0] in plan.loops:
                self._in_turns(names)
            elif names and (line := plan.delays.get(names[0])):
                source = sent[plan.reads[line.name][0]]
                room = line.opened(self.steps, self.samples, self.past, source.dtype)
                room[-self.steps :] = source
                sent[line.name] = line.read(room, len(room) - self.steps, self.steps)
                line.close(room, self.past)
            elif names:
                self._compute(names[0], self.signals, self.steps, self.past)
        for name, limit in plan.message_limits.items():
            self.overflows[name] += (sent[name].abs() > limit).flatten(2).sum((0, 2))
        return self.signals

    def _compute(self, name: str, signals: Signals, steps: int, past: Past | None) -> None:
        plan, node, sent = self.plan, self.plan.nodes[name], signals.sent
        if isinstance(node, Neurons):
            self._fire(node, signals, steps, past)
        elif isinstance(node, n.Membrane):
            sent[name] = plan.plain[node.sources[0]].voltage(signals.v[node.sources[0]])
        else:
            sent[name] = plan.stages[name]([sent[each] for each in plan.reads[name]], steps, past)

    def _fire(self, node: Neurons, signals: Signals, steps: int, past: Past | None) -> None:
        plan, name, sent = self.plan, node.name, signals.sent
        kernel, layout, dtype = plan.kernels[name], plan.layouts[name], number_type(node)
        extras = [
            as_values(sent[each], plan.layouts[each], each in plan.spiking).to(dtype)
            for each in plan.extras[name]
        ]
        if not node.sources:
            extras = [torch.zeros(1, self.samples, *node.shape, dtype=dtype, device=plan.device)]
        summed = {each: plan.reads[each][0] for each in kernel.taken}
        call = Call(
            steps,
            self.samples,
            {key: sent[each].contiguous() for key, each in summed.items() if each in sent},
            layout.store(reduce(torch.add, extras), dtype) if extras else None,
            past.latest(name) if past else None,
            keeps_state=past is not None,
            keeps_activity=name in self.watched,
            keeps_traces=name in self.traced,
        )
        fired = kernel(call)
        sent[name] = layout.load(fired.output) if node.is_graded else fired.output
        for part in ("u", "v", "active"):
            if (found := getattr(fired, part)) is not None:
                getattr(signals, part)[name] = found
        if fired.overflows is not None:
            self.overflows[name] += fired.overflows.long()
        if past:
            past.after[name] = fired.state

    def _in_turns(self, loop: Sequence[str]) -> None:
        """Run the nodes of a recurrent loop one step at a time."""
        plan, outside, past = self.plan, self.signals.sent, self.past or Past()
        lines = {name: plan.delays[name] for name in loop if name in plan.delays}
        # A loop starts from zeros whose type is not known yet, so they widen as the need arises.
        rooms = {
            name: line.opened(self.steps, self.samples, self.past, torch.int8)
            for name, line in lines.items()
        }
        read = {each for name in loop for each in plan.reads[name]} - set(loop)
        turns, turn_past = [], Past(past.steps, past.before, past.after)
        for step in range(self.steps):
            now = Signals({x: outside[x][min(step, len(outside[x]) - 1)][None] for x in read})
            for name in loop:
                if name in lines:
                    found = lines[name].read(rooms[name], len(rooms[name]) - self.steps + step, 1)
                    is_plain = plan.integer or name in plan.spiking
                    now.sent[name] = found if is_plain else found.float()
                else:
                    self._compute(name, now, 1, turn_past)
                for delay in (each for each in lines if plan.reads[each] == (name,)):
                    dtype = torch.promote_types(rooms[delay].dtype, now.sent[name].dtype)
                    rooms[delay] = rooms[delay].to(dtype)
                    rooms[delay][step - self.steps] = now.sent[name][0]
            turn_past.steps += 1
            turns.append(now)
        for name, line in lines.items():
            line.close(rooms[name], self.past)
        for part, whole in vars(self.signals).items():
            for name in getattr(turns[0], part).keys() - read:
                whole[name] = torch.cat([getattr(each, part)[name] for each in turns])
