"""A layer of LIF neurons. Each program takes a tile of them through all steps."""

from functools import reduce

import torch
import triton
import triton.language as tl
from torch import Tensor

from neurosar.cuda.kernels.neuron import model_of, parameters, step
from neurosar.cuda.kernels.products import Matrix, Product, matrix_of, spike_sums, tile_of
from neurosar.cuda.kernels.tiles import UNFUSED, Tile, blank, located, places
from neurosar.cuda.layout import Layout
from neurosar.cuda.offers import Call, Fired, Inflow, Layer, LayerKernel
from neurosar.network.lif import LIF, LIF_PARAMETERS
from neurosar.network.neurons import largest_input
from neurosar.network.nodes import Dense
from neurosar.network.shapes import per_channel

_WIDEST_LOOP = 1024
"""One program holds all neurons of a recurrent layer, for 16 samples."""
_NARROWING = 8
"""The bytes that it takes to store and load a sum. If a layer has so many inputs for each neuron,
that costs less than reading them, and summing all steps at once gives more programs to run."""


@triton.jit(do_not_specialize=["steps", "samples", "extra_samples"])
def fire(
    x: tl.tensor,
    weights: tl.tensor,
    units: tl.tensor,
    extra: tl.tensor,
    table: tl.tensor,
    first_u: tl.tensor,
    first_v: tl.tensor,
    out: tl.tensor,
    overflows: tl.tensor,
    activity: tl.tensor,
    all_u: tl.tensor,
    all_v: tl.tensor,
    last_u: tl.tensor,
    last_v: tl.tensor,
    steps: tl.tensor,
    samples: tl.tensor,
    extra_samples: tl.tensor,
    FORM: tl.constexpr,
    MODEL: tl.constexpr,
    TILE: tl.constexpr,
    IS_LOOP: tl.constexpr,
) -> None:
    """What is None is left out. In a loop, `x` lies one step before `out` in the same tensor."""
    first, image, pixel, channel, is_row = located(samples, TILE)
    at, exists = places(image, pixel, channel, is_row, TILE)
    ROW: tl.constexpr = TILE.pixels * TILE.stored
    given = parameters(table, pixel, channel, MODEL, TILE)
    u = blank(table.dtype.element_ty, TILE)
    v = blank(table.dtype.element_ty, TILE)
    if first_v is not None:
        u = tl.load(first_u + first * ROW + at, exists, 0)
        v = tl.load(first_v + first * ROW + at, exists, 0)
    lost = tl.zeros(image.shape, tl.int64)
    slot, extra_slot = first, first
    for _ in range(steps):
        arriving = blank(table.dtype.element_ty, TILE)
        if x is not None:
            source = x + slot * (FORM.down.size * FORM.along.size * FORM.channels)
            where = image, pixel, channel, is_row
            arriving = spike_sums(source, weights, units, where, FORM, TILE)
        if extra is not None:
            arriving += tl.load(extra + extra_slot * ROW + at, exists, 0)
        spikes, u, v, overflowed, active = step(u, v, arriving, given, MODEL)
        tl.store(out + slot * ROW + at, spikes.to(tl.int8), exists)
        if overflows is not None:
            lost += tl.sum((overflowed & exists).to(tl.int32), 1)
        if activity is not None:
            tl.store(activity + slot * ROW + at, active.to(tl.int8), exists)
        if all_v is not None:
            tl.store(all_u + slot * ROW + at, u, exists)
            tl.store(all_v + slot * ROW + at, v, exists)
        if IS_LOOP:
            tl.debug_barrier()  # other threads read these spikes in the next step
        slot += samples
        extra_slot += extra_samples
    if overflows is not None:
        tl.atomic_add(overflows + first + image, lost, lost != 0, sem="relaxed")
    if last_v is not None:
        tl.store(last_u + first * ROW + at, u, exists)
        tl.store(last_v + first * ROW + at, v, exists)


def layer(offer: Layer, device: torch.device) -> LayerKernel | None:
    """It takes LIF neurons, with the synapses that `matrix_of` takes.

    Feedback must be dense, in a flat layer of at most `_WIDEST_LOOP` neurons.
    """
    node, layout = offer.neurons, Layout.of(offer.neurons.shape)
    if not isinstance(node, LIF) or not tile_of(layout, True).reaches(
        len(LIF_PARAMETERS) * layout.row
    ):
        return None
    back = None
    if offer.feedback:
        if isinstance(offer.feedback, Dense) and layout.row <= _WIDEST_LOOP:
            back = matrix_of(Inflow(offer.feedback, layout, True), layout, node.is_integer)
        if back is None:
            return None
    found = (matrix_of(inflow, layout, node.is_integer) for inflow in offer.inflows)
    return _Layer(node, [each for each in found if each], back, device)


def _is_hopper() -> bool:
    """Its tensor cores read shared memory. Others hold operands in registers."""
    is_gpu = not triton.knobs.runtime.interpret
    return is_gpu and triton.runtime.driver.active.get_current_target().arch // 10 == 9


class _Layer:
    """One product is fused with the neurons: the feedback, or else the largest one of spikes."""

    def __init__(
        self, node: LIF, ahead: list[Matrix], back: Matrix | None, device: torch.device
    ) -> None:
        self.layout = layout = Layout.of(node.shape)
        self.taken = frozenset(each.inflow.synapses.name for each in ahead)
        self.is_loop = back is not None
        spiking = [each for each in ahead if each.inflow.is_spiking]
        wide = [each for each in spiking if each.inflow.source.row < _NARROWING * layout.row]
        fused = back or max(wide, key=lambda each: each.digits.planes.size, default=None)

        known = [each.inflow.synapses for each in (*spiking, back) if each]
        is_bounded = node.is_integer and sorted(s.name for s in known) == sorted(node.sources)
        arriving = largest_input(node, known) if is_bounded else None
        self.model, self.table = model_of(node, arriving, device)

        self.options = dict(UNFUSED)
        if back:
            columns = triton.next_power_of_2(layout.stored)
            self.tile = Tile.of(1, layout.stored, 16, columns)
            # With more stages, spikes could be fetched before they have been stored.
            self.options |= {"num_warps": min(16, max(4, columns // 32)), "num_stages": 1}
        else:
            shared = (per_channel(getattr(node, name), node.shape) for name in LIF_PARAMETERS)
            is_plain = not node.alpha.any() and all(each is not None for each in shared)
            is_alone = fused is not None and len(node.sources) == len(fused.digits.planes) == 1
            self.tile = tile_of(layout, is_plain and is_alone)
            if self.tile.rows * self.tile.columns > 4096 and not _is_hopper():
                self.options["num_warps"] = 8
        self.fused = Product(fused, layout, self.tile, device) if fused else None
        self.others = [Product(each, layout, None, device) for each in ahead if each is not fused]

    def __call__(self, call: Call) -> Fired:
        steps, samples = int(call.steps), int(call.samples)  # Triton takes no NumPy numbers
        state, fused = call.state or {}, self.fused

        def room(is_wanted: bool, *first: int, dtype: torch.dtype | None = None) -> Tensor | None:
            shape = *first, samples, *self.layout.sides
            return self.table.new_empty(shape, dtype=dtype) if is_wanted else None

        sums = [each(call.sources[each.inflow.synapses.name]) for each in self.others]
        sums += [] if call.extra is None else [call.extra]
        extra = reduce(torch.add, sums).contiguous() if sums else None
        x = out = self.table.new_empty(
            (steps + self.is_loop, samples, *self.layout.sides), dtype=torch.int8
        )
        if self.is_loop:
            x[0], out = state.get("spikes", 0), x[1:]
        elif fused:
            x = call.sources[fused.inflow.synapses.name].contiguous()
        overflows = out.new_zeros(samples, dtype=torch.int64) if self.model.may_overflow else None
        active = room(call.keeps_activity, steps, dtype=torch.int8)
        traces = [room(call.keeps_traces, steps) for _ in "uv"]
        last = {name: room(call.keeps_state) for name in "uv"}
        fire[self.tile.grid(samples)](
            *((x, fused.weights, fused.units) if fused else (None, None, None)),
            *(extra, self.table, state.get("u"), state.get("v")),
            *(out, overflows, active, *traces, *last.values()),
            *(steps, samples, samples if extra is not None and len(extra) > 1 else 0),
            *(fused and fused.form, self.model, self.tile, self.is_loop),
            **self.options,
        )
        kept = {name: each for name, each in last.items() if each is not None}
        if kept and self.is_loop:
            kept["spikes"] = out[-1].clone()
        return Fired(out, overflows, active, traces[0], traces[1], kept or None)
