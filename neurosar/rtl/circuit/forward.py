"""The two passes of the forward transform, for blocks and for kernels."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed

from neurosar.rtl.circuit.bins import Bin
from neurosar.rtl.circuit.fft import Samples, Scan, Transformed, transform
from neurosar.rtl.circuit.loaders import last_in_tile
from neurosar.rtl.circuit.logic import (
    Complex,
    Counter,
    accumulator,
    delayed,
    joined,
    lanes_of,
    latched,
    nested,
    rounded_to_even,
    saturated,
    wire,
    words_of,
    wrapped,
)
from neurosar.rtl.circuit.multiply import KernelWrite
from neurosar.rtl.circuit.parts import Parts


def row_fft(m: Module, parts: Parts) -> None:
    """Builds the first pass. It reads only the samples that hold a pixel, as the rest are zeros."""
    tiles, rows, words = parts.halves["tiles"], parts.halves["rows"], parts.words
    working = wire(m, tiles.has_fill & rows.has_room, "working")
    scan = Scan(m, parts, working, "entering")
    tiles.finish_reading(m, scan.ends)
    m.d.comb += [
        rows.claim.eq(scan.ends),
        rows.note.kernel.eq(tiles.noted.kernel),
        rows.note.closes.eq(tiles.noted.closes),
    ]

    across, down = ((at & parts.last_of_p)[: parts.place_bits] for at in (scan.sample, scan.line))
    edges = parts.ram("tile edges").read(m, working, Cat(tiles.reading, across, down))
    has_pixel = delayed(m, working & (Cat(across, down) <= tiles.noted.last_tile), "has_tile")
    kernel = delayed(m, tiles.noted.kernel, "kernel")
    for axis, at, on_edge in (("columns", scan.sample, edges[0]), ("rows", scan.line, edges[1])):
        in_tile = delayed(m, at >> parts.layer.p_log, f"{axis}_in_tile")
        has_pixel &= in_tile <= last_in_tile(parts, axis, kernel, on_edge)
    has_pixel = wire(m, has_pixel, "has_pixel")
    address = delayed(m, Cat(tiles.reading, scan.sample, scan.line), "address")
    pixels = parts.ram("tiles").read(m, has_pixel, address)
    has_pixel, kernel = delayed(m, has_pixel, "has_pixel"), delayed(m, kernel, "kernel")

    zero, lanes = Const(0, signed(words.spectrum)), []
    for word in words_of(pixels, max(words.activation, words.transformed)):
        tap = wrapped(word, words.transformed).shift_left(words.spectrum - words.transformed - 1)
        pixel = wrapped(word, words.activation) - wrapped(parts.layer.input_zero, words.activation)
        sample = Mux(kernel, tap, pixel.shift_left(words.spectrum - words.activation - 2))
        lanes.append(Complex(wire(m, Mux(has_pixel, sample, zero), "sample"), zero))
    valid = delayed(m, working, "valid", 2, reset=True)
    result = transform(m, parts, Samples(valid, lanes), inverse=False)
    address = Cat(rows.landing, result.index, result.line)
    parts.ram("rows").write(m, result.tag[0], address, joined(result.lanes))
    m.d.comb += rows.land.eq(result.ends)


def column_fft(m: Module, parts: Parts) -> KernelWrite:
    """Builds the second pass, which writes blocks to `spectra` and returns kernels' bins."""
    rows, spectra, weights = (parts.halves[name] for name in ("rows", "spectra", "weights"))
    kernel, closes = rows.noted.kernel, rows.noted.closes
    working = wire(m, rows.has_fill & Mux(kernel, weights.has_room, spectra.has_room), "working")
    scan = Scan(m, parts, working, "entering")
    rows.finish_reading(m, scan.ends)
    m.d.comb += spectra.claim.eq(scan.ends & closes & ~kernel)

    tag = delayed(m, Cat(working, kernel, closes), "tag", reset=True)
    address = delayed(m, Cat(rows.reading, scan.line, scan.sample), "address")
    lanes = lanes_of(parts.ram("rows").read(m, tag[0], address), parts.words.spectrum)
    source = Samples(delayed(m, tag, "tag", reset=True), lanes)
    result = transform(m, parts, source, inverse=False)
    bin_ = Bin(m, parts, result.index, result.line)
    _keep_block(m, parts, result, bin_)
    return _keep_kernel(m, parts, result, bin_, claim=scan.ends & closes & kernel)


def _keep_block(m: Module, parts: Parts, result: Transformed, bin_: Bin) -> None:
    spectra, ram = parts.halves["spectra"], parts.ram("spectra")
    valid, kernel, closes = result.tag
    ends = result.ends & ~kernel
    base = accumulator(m, "base", ram.address_bits - 1, ends, parts.layer.bins, closes)
    keeps = delayed(m, valid & ~kernel & bin_.is_kept, "keeps_block", reset=True)
    address = Cat(spectra.landing, delayed(m, base + bin_.offset, "block_address"))
    ram.write(m, keeps, address, joined(latched(m, result.lanes, "block")))
    m.d.comb += spectra.land.eq(delayed(m, ends & closes, "block_lands", reset=True))


def _keep_kernel(
    m: Module, parts: Parts, result: Transformed, bin_: Bin, claim: Value
) -> KernelWrite:
    """Narrows a kernel's bins to weights. An entry's first real bin waits for its second."""
    valid, kernel, _ = result.tag
    bits, shift = parts.words.transformed, parts.layer.kernel_shift
    lane = Counter(m, "lane", parts.engine.out_lanes - 1)
    land = nested(m, result.ends & kernel, lane)
    waits = wire(m, bin_.is_real & ~bin_.is_second, "waits")
    of_kernel = wire(m, valid & kernel & bin_.is_kept & ~bin_.alias.any(), "of_kernel")
    entries = []
    for parts_of_lane in result.lanes:
        real, imag = (
            wire(m, saturated(m, rounded_to_even(m, part, shift), bits), "scaled")
            for part in parts_of_lane
        )
        first = Signal.like(real, name="first_real", reset_less=True)
        with m.If(of_kernel & waits):
            m.d.sync += first.eq(real)
        entries.append(Complex(Mux(bin_.is_second, first, real), Mux(bin_.is_second, real, imag)))
    entries = latched(m, entries, "entry")
    keeps = delayed(m, of_kernel & ~waits, "keeps_kernel", reset=True)
    output_lane = delayed(m, lane.value, "output_lane")
    return KernelWrite(
        claim=claim,
        land=delayed(m, land, "kernel_lands", reset=True),
        entry=delayed(m, bin_.entry, "kernel_entry"),
        enable=lambda _, output: keeps & (output_lane == output),
        words=lambda lane, _: entries[lane],
    )
