"""Adds overlapping tiles, and stores each pixel when it is complete."""

from types import SimpleNamespace
from typing import NamedTuple

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib.wiring import PureInterface

from neurosar.fpga.fft_resources import ADDRESS_BITS
from neurosar.rtl.circuit.logic import (
    Counter,
    accumulator,
    delayed,
    nested,
    rounded_to_even,
    saturated,
    wire,
    words_of,
    wrapped,
)
from neurosar.rtl.circuit.loops import Passes, TileWalk, map_address
from neurosar.rtl.circuit.parts import Parts


class _Position(NamedTuple):
    """Where a tile's sample lies along one axis of the full convolution."""

    at: Value
    is_first: Value
    is_last: Value
    in_window: Value

    @classmethod
    def of(cls, axis: SimpleNamespace, origin: Value, on_edge: Value, sample: Value) -> "_Position":
        at = origin + sample
        is_first = (origin == 0) | (sample >= axis.last_tap)
        is_last = on_edge | (sample <= axis.last_pixel)
        return cls(at, is_first, is_last, (at >= axis.window_start) & (at < axis.window_stop))


def overlap_add(m: Module, parts: Parts, bias_halves: list[Signal]) -> None:
    blocks, biases, outputs = (parts.halves[name] for name in ("blocks", "biases", "outputs"))
    layer, pitches, passes = parts.layer, parts.outputs, Passes(m, parts)
    working = wire(m, blocks.has_fill & biases.has_fill & outputs.has_room, "working")
    x, y = Counter(m, "x", parts.last_of_period), Counter(m, "y", parts.last_of_period)
    walk, group = TileWalk(m, parts, pitches, passes), passes.groups()

    row_ends = nested(m, working, x)
    tile_ends = nested(m, row_ends, y)
    job_ends = tile_ends & walk.ends_block
    group_ends = walk.advance(tile_ends, again=~group.is_last)
    pass_ends = nested(m, group_ends, group)
    layer_ends = passes.advance(pass_ends)
    blocks.finish_reading(m, job_ends)
    biases.finish_reading(m, group_ends)

    row = _Position.of(parts.rows, walk.top, walk.in_last_row, y.value)
    column = _Position.of(parts.columns, walk.left, walk.in_last_column, x.value)
    is_last = row.is_last & column.is_last
    leaves = wire(m, working & is_last & row.in_window & column.in_window, "leaves")
    # A block that completes no pixel leaves its half to the next block.
    count = accumulator(m, "count", 2 * parts.side_bits, working, leaves, job_ends)
    m.d.comb += [
        outputs.claim.eq(job_ends & (leaves | count.any())),
        outputs.note.last_pixel.eq(count + leaves - 1),
        outputs.note.ends_layer.eq(layer_ends),
    ]

    overlap, bits = parts.ram("overlap"), parts.words.spectrum
    strip = accumulator(m, "strip", overlap.address_bits, group_ends, layer.strip, group.is_last)
    slot = strip + (column.at << layer.period_log | row.at & parts.last_of_period)
    slot = delayed(m, slot[: overlap.address_bits], "slot")
    adds = delayed(m, working & ~(row.is_first & column.is_first), "adds", reset=True)
    earlier = Mux(delayed(m, adds, "added"), overlap.read(m, adds, slot), 0)
    reads = delayed(m, working, "reads", reset=True)
    in_block = delayed(m, Cat(blocks.reading, walk.in_block(y.value, x.value)), "address")
    samples = parts.ram("blocks").read(m, reads, in_block)
    pairs = zip(words_of(wire(m, earlier, "earlier"), bits), words_of(samples, bits), strict=True)
    totals = [delayed(m, saturated(m, old + new, bits), "total") for old, new in pairs]
    waits = delayed(m, working & ~is_last, "waits", 3, reset=True)
    overlap.write(m, waits, delayed(m, slot, "slot", 2), Cat(*totals))

    bias = Mux(delayed(m, biases.reading, "bias_half", 2), bias_halves[1], bias_halves[0])
    pixels = _activated(m, parts, totals, words_of(delayed(m, bias, "bias"), bits))
    again = ~passes.block_set.is_last
    of_map = map_address(m, parts, pitches, passes, group_ends, pass_ends, again)
    of_row = accumulator(m, "of_row", ADDRESS_BITS, row_ends, pitches.row_pitch, y.is_last)
    address = delayed(m, of_map + walk.address, "of_tile") + delayed(m, of_row + x.value, "in_tile")
    address = delayed(m, (address - pitches.cropped)[:ADDRESS_BITS], "pixel_address", 4)
    leaving = delayed(m, leaves, "leaving", 5, reset=True)
    place = delayed(m, Cat(outputs.writing, count), "place", 5)
    parts.ram("outputs").write(m, leaving, place, Cat(address, *pixels))
    m.d.comb += outputs.land.eq(delayed(m, outputs.claim, "lands", 5, reset=True))


def _activated(m: Module, parts: Parts, totals: list[Value], biases: list[Value]) -> list[Value]:
    """Adds the biases, then rounds, limits and adds the zero point, in two cycles."""
    layer, bits, pixels = parts.layer, parts.words.activation, []
    lowest, highest = wrapped(layer.lowest, bits + 1), wrapped(layer.highest, bits + 1)
    for total, bias in zip(totals, biases, strict=True):
        biased = delayed(m, total + bias, "biased").shift_left(bits)
        scaled = wire(m, rounded_to_even(m, biased, layer.output_shift), "scaled")
        limited = Mux(scaled < lowest, lowest, Mux(scaled > highest, highest, scaled))
        pixels.append(delayed(m, wrapped(limited + layer.output_zero, bits), "pixel"))
    return pixels


def store(m: Module, parts: Parts, port: PureInterface) -> Value:
    """Streams outputs from their buffer's read register. The result is high as the last leaves."""
    outputs = parts.halves["outputs"]
    moves = ~port.valid | port.ready
    fetches = wire(m, outputs.has_fill & moves, "fetches")
    pixel, ends_layer = Counter(m, "pixel", outputs.noted.last_pixel), Signal(name="ends_layer")
    word = parts.ram("outputs").read(m, fetches, Cat(outputs.reading, pixel.value))
    with m.If(moves):
        m.d.sync += [
            port.valid.eq(fetches),
            port.last.eq(pixel.is_last),
            ends_layer.eq(outputs.noted.ends_layer),
        ]
    m.d.comb += [
        Cat(port.address, port.data).eq(word),
        outputs.consume.eq(nested(m, fetches, pixel)),
        outputs.release.eq(port.valid & port.ready & port.last),
    ]
    return outputs.release & ends_layer
