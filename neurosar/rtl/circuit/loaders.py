"""The stages that fetch inputs, kernels and biases."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import PureInterface

from neurosar.fpga.fft_resources import ADDRESS_BITS
from neurosar.rtl.circuit.logic import Complex, Counter, accumulator, nested, words_of
from neurosar.rtl.circuit.loops import Passes, TileWalk, map_address, weight_address
from neurosar.rtl.circuit.multiply import KernelWrite
from neurosar.rtl.circuit.parts import Parts
from neurosar.rtl.circuit.ports import Reader


def last_in_tile(parts: Parts, axis: str, kernel: Value, on_edge: Value) -> Value:
    """Returns the last row or column of a tile that holds a pixel."""
    registers = getattr(parts, axis)
    pixel = Mux(on_edge, registers.final_last_pixel, registers.last_pixel)
    return Mux(kernel, registers.last_tap, pixel)


def load_inputs(m: Module, parts: Parts, port: PureInterface) -> None:
    """Fetches a step's blocks. For on-chip spectra its kernels follow, one output lane a job."""
    tiles, ram, layer = parts.halves["tiles"], parts.ram("tiles"), parts.layer
    reader = Reader(m, port, tiles.has_room, address=ram.address_bits, kernel=1)
    passes, kernel = Passes(m, parts), Signal(name="kernel")
    walk = TileWalk(m, parts, parts.inputs, passes)
    x = Counter(m, "x", last_in_tile(parts, "columns", kernel, walk.in_last_column))
    y = Counter(m, "y", last_in_tile(parts, "rows", kernel, walk.in_last_row))
    lane, group = Counter(m, "lane", parts.engine.out_lanes - 1), passes.groups()
    input_group = Counter(m, "input_group", layer.last_input_group)

    row_ends = nested(m, reader.asks, x)
    tile_ends = nested(m, row_ends, y)
    blocks_end = walk.advance(tile_ends & ~kernel, again=~input_group.is_last)
    kernels_end = nested(m, tile_ends & kernel, lane, group)
    m.d.sync += kernel.eq(blocks_end & layer.on_chip | kernel & ~kernels_end)
    step_ends = Mux(layer.on_chip, kernels_end, blocks_end)
    pass_ends = nested(m, step_ends, input_group)
    reader.run(parts.start, passes.advance(pass_ends))

    pitches = parts.inputs
    of_map = map_address(m, parts, pitches, passes, step_ends, pass_ends, ~passes.ends_repeat)
    of_row = accumulator(m, "of_row", ADDRESS_BITS, row_ends, pitches.row_pitch, y.is_last)
    of_kernel = weight_address(m, parts, passes, reader.asks & kernel, pass_ends)
    last = x.is_last & y.is_last & (kernel | walk.ends_block)
    reader.request(Mux(kernel, of_kernel, of_map + walk.address + of_row + x.value), last)
    edges = Cat(walk.in_last_column, walk.in_last_row)
    parts.ram("tile edges").write(m, tile_ends, Cat(tiles.writing, walk.place), edges)
    m.d.comb += [
        port.request.kernel.eq(kernel),
        reader.sent.kernel.eq(kernel),
        reader.sent.address.eq(Cat(tiles.writing, walk.in_block(y.value, x.value))),
        tiles.claim.eq(reader.asks & last),
        tiles.note.kernel.eq(kernel),
        tiles.note.closes.eq(Mux(kernel, lane.is_last, walk.block.is_last)),
        tiles.note.last_tile.eq(walk.place),
        tiles.land.eq(reader.arrives & reader.came.last),
    ]

    def widened(bits: int) -> Value:
        """Puts each word at the bottom of one of the buffer's."""
        zeros = Const(0, max(parts.words.activation, parts.words.transformed) - bits)
        words = words_of(reader.data[: parts.engine.in_lanes * bits], bits)
        return Cat(Cat(word, zeros) for word in words)

    words = Mux(
        reader.came.kernel, widened(parts.words.transformed), widened(parts.words.activation)
    )
    ram.write(m, reader.arrives, reader.came.address, words)


def load_spectra(m: Module, parts: Parts, port: PureInterface) -> KernelWrite:
    """Fetches stored spectra.

    For each entry and each `weight_rows` input lanes, one beat has the first words and the next has
    the second words.
    """
    engine, weights, passes = parts.engine, parts.halves["weights"], Passes(m, parts)
    word, entry = Counter(m, "word", 1), Counter(m, "entry", parts.last_entry)
    bank_row = Counter(m, "bank_row", engine.in_lanes // engine.weight_rows - 1)
    input_group = Counter(m, "input_group", parts.layer.last_input_group)
    tag = {"word": 1, "bank_row": len(bank_row.value), "entry": len(entry.value)}
    reader = Reader(m, port, weights.has_room, **tag)

    job_ends = nested(m, reader.asks, word, bank_row, entry)
    pass_ends = nested(m, job_ends, passes.groups(), input_group)
    reader.run(parts.start & ~parts.layer.on_chip, passes.advance(pass_ends))
    address = weight_address(m, parts, passes, reader.asks, pass_ends)
    reader.request(address, word.is_last & bank_row.is_last & entry.is_last)
    m.d.comb += [
        reader.sent.word.eq(word.value),
        reader.sent.bank_row.eq(bank_row.value),
        reader.sent.entry.eq(entry.value),
    ]

    before = Signal.like(reader.data, name="beat_before", reset_less=True)
    with m.If(reader.arrives):
        m.d.sync += before.eq(reader.data)
    bits, rows, came = parts.words.transformed, engine.weight_rows, reader.came
    entries = list(map(Complex, words_of(before, bits), words_of(reader.data, bits)))
    return KernelWrite(
        claim=job_ends,
        land=reader.arrives & came.last,
        entry=came.entry,
        enable=lambda row, _: reader.arrives & came.word & (came.bank_row == row),
        words=lambda lane, output: entries[lane % rows * engine.out_lanes + output],
    )


def load_biases(m: Module, parts: Parts, port: PureInterface) -> list[Signal]:
    """Fetches biases, and returns the two registers that are the halves of their buffer."""
    biases, passes = parts.halves["biases"], Passes(m, parts)
    reader = Reader(m, port, biases.has_room)
    pass_ends = nested(m, reader.asks, passes.groups())
    reader.run(parts.start, passes.advance(pass_ends))
    reader.request(weight_address(m, parts, passes, reader.asks, pass_ends), Const(1))
    m.d.comb += [biases.claim.eq(reader.asks), biases.land.eq(reader.arrives)]
    held = [Signal.like(reader.data, name=f"bias{half}", reset_less=True) for half in range(2)]
    for half, register in enumerate(held):
        with m.If(reader.arrives & (biases.landing == half)):
            m.d.sync += register.eq(reader.data)
    return held
