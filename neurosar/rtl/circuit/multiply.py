"""Multiplies a bin of each input lane by each kernel's, and sums over the input channels."""

from collections.abc import Callable
from typing import NamedTuple

from amaranth.hdl import Cat, Module, Mux, Value

from neurosar.rtl.circuit.bins import block_offset
from neurosar.rtl.circuit.logic import (
    Complex,
    Counter,
    accumulator,
    delayed,
    joined,
    lanes_of,
    latched,
    nested,
    wire,
    wrapped,
)
from neurosar.rtl.circuit.loops import Passes
from neurosar.rtl.circuit.parts import Parts


class KernelWrite(NamedTuple):
    """The signals with which stored spectra, or those made on chip, are written to the banks."""

    claim: Value
    land: Value
    entry: Value
    enable: Callable[[int, int], Value]
    """Gives the write enable of the bank in a given row and output lane."""
    words: Callable[[int, int], Complex]
    """Gives the entry for a given input lane and output lane."""


class SumsRead(NamedTuple):
    enable: Value
    half: Value
    address: Value


def write_weights(m: Module, parts: Parts, stored: KernelWrite, on_chip: KernelWrite) -> None:
    weights, rows, chosen = parts.halves["weights"], parts.engine.weight_rows, parts.layer.on_chip
    m.d.comb += [
        weights.claim.eq(stored.claim | on_chip.claim),
        weights.land.eq(stored.land | on_chip.land),
    ]
    address = wire(m, Cat(weights.landing, Mux(chosen, on_chip.entry, stored.entry)), "address")
    for index, bank in enumerate(parts.rams["weights"]):
        row, output = divmod(index, parts.engine.out_lanes)
        computed, fetched = (
            joined([source.words(lane, output) for lane in range(row * rows, (row + 1) * rows)])
            for source in (on_chip, stored)
        )
        enable = stored.enable(row, output) | on_chip.enable(row, output)
        bank.write(m, enable, address, Mux(chosen, computed, fetched))


def read_sums(m: Module, parts: Parts, adding: SumsRead, inverting: SumsRead) -> None:
    """Lets the multipliers and the inverse FFT read the sums. They never want the same half."""
    for half, ram in enumerate(parts.rams["sums"]):
        adds, inverts = (each.enable & (each.half == half) for each in (adding, inverting))
        ram.read(m, adds | inverts, Mux(adds, adding.address, inverting.address))


def sums_of(m: Module, parts: Parts, read: SumsRead) -> Value:
    """Returns the sums that a read gives, one cycle after it."""
    first, second = (ram.read_data for ram in parts.rams["sums"])
    return wire(m, Mux(delayed(m, read.half, "half_read"), second, first), "sums")


def multiply(m: Module, parts: Parts) -> SumsRead:
    """Builds the stage. A kernel's entry is read once, for every alias in every block of a pass."""
    spectra, weights, sums = (parts.halves[name] for name in ("spectra", "weights", "sums"))
    layer, passes = parts.layer, Passes(m, parts)
    working = wire(m, spectra.has_fill & weights.has_fill & sums.has_room, "working")
    alias = Counter(m, "alias_index", parts.last_alias)
    entry = Counter(m, "entry", parts.last_entry)
    is_real = (entry.value == 0) | (entry.value == (parts.last_of_period >> 1) + 1)
    block, second, group = passes.blocks(), Counter(m, "second", is_real), passes.groups()
    input_group = Counter(m, "input_group", layer.last_input_group)

    block_ends = nested(m, working, alias)
    job_ends = nested(m, block_ends, block, second, entry)
    step_ends = nested(m, job_ends, group)
    pass_ends = nested(m, step_ends, input_group)
    passes.advance(pass_ends)
    weights.finish_reading(m, job_ends)
    spectra.finish_reading(m, step_ends)
    m.d.comb += sums.claim.eq(pass_ends)

    bits = parts.rams["sums"][0].address_bits
    of_block = accumulator(m, "of_block", bits, block_ends, layer.bins, block.is_last)
    of_group = accumulator(m, "of_group", bits, job_ends, of_block + layer.bins, group.is_last)
    offset = block_offset(parts, entry.value, second.value, alias.value)
    offset = wire(m, of_block + offset, "offset", bits)

    valid = delayed(m, working, "valid", reset=True)
    address = delayed(m, Cat(spectra.reading, offset), "spectra_address")
    inputs = lanes_of(parts.ram("spectra").read(m, valid, address), parts.words.spectrum)
    new_entry = working & ~Cat(alias.value, block.value, second.value).any()
    new_entry = delayed(m, new_entry, "new_entry", reset=True)
    address = delayed(m, Cat(weights.reading, entry.value), "weights_address")
    banks = [bank.read(m, new_entry, address) for bank in parts.rams["weights"]]
    kinds = delayed(m, Cat(is_real, second.value), "kinds", 2)
    products = _products(m, parts, inputs, banks, *kinds)

    # The sums are read as the adder trees end.
    lag = 4 + (parts.engine.in_lanes - 1).bit_length()
    steering = Cat(working, input_group.value.any(), sums.writing, pass_ends)
    steering = delayed(m, steering, "steering", lag, reset=True)
    address = delayed(m, (of_group + offset)[:bits], "sums_address", lag)
    read = SumsRead(steering[0] & steering[1], steering[2], address)
    earlier = Mux(delayed(m, read.enable, "adds"), sums_of(m, parts, read), 0)
    width = parts.words.accumulator
    totals = [
        Complex(*(wrapped(a + b, width) for a, b in zip(old, new, strict=True)))
        for old, new in zip(lanes_of(wire(m, earlier, "earlier"), width), products, strict=True)
    ]
    total, address = joined(latched(m, totals, "total")), delayed(m, address, "total_address", 2)
    writes, _, written_half, lands = delayed(m, steering, "steering", 2, reset=True)
    for half, ram in enumerate(parts.rams["sums"]):
        ram.write(m, writes & (written_half == half), address, total)
    m.d.comb += sums.land.eq(lands)
    return read


def _products(
    m: Module, parts: Parts, inputs: list[Complex], banks: list[Value], real: Value, second: Value
) -> list[Complex]:
    """Multiplies with three real products, and sums over the input lanes.

    (a + ib)(c + id) = a(c + d) - d(a + b) + i(a(c + d) + c(b - a))
    """
    factors = [
        (delayed(m, a, "a"), delayed(m, a + b, "a_plus_b"), delayed(m, b - a, "b_minus_a"))
        for a, b in inputs
    ]
    results, lanes, bits = [], parts.engine.out_lanes, parts.words.transformed
    for output in range(lanes):
        m.submodules[f"output_lane{output}"] = lane = Module()
        terms = []
        entries = [entry for bank in banks[output::lanes] for entry in lanes_of(bank, bits)]
        for (a, a_plus_b, b_minus_a), entry in zip(factors, entries, strict=True):
            c = wire(lane, Mux(second, entry.imag, entry.real), "c")
            d = wire(lane, Mux(real, 0, entry.imag), "d")
            pairs = (a, c + d), (a_plus_b, d), (b_minus_a, c)
            products = (factor * delayed(lane, weight, "weight") for factor, weight in pairs)
            terms.append([delayed(lane, product, "product") for product in products])
        both, of_d, of_c = (_tree(lane, list(each)) for each in zip(*terms, strict=True))
        results += latched(lane, [Complex(both - of_d, both + of_c)], "sum")
    return results


def _tree(m: Module, terms: list[Value]) -> Value:
    """Adds terms in a tree, with one cycle for each level."""
    while len(terms) > 1:
        pairs = (terms[start : start + 2] for start in range(0, len(terms), 2))
        terms = [delayed(m, sum(pair[1:], pair[0]), "partial") for pair in pairs]
    return terms[0]
