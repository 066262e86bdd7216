"""The whole engine: its ports, and its stages wired together."""

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from neurosar.fpga.design import FftEngine, Words
from neurosar.rtl.circuit import forward, inverse, loaders, multiply, output
from neurosar.rtl.circuit.logic import wire
from neurosar.rtl.circuit.parts import Parts
from neurosar.rtl.circuit.ports import read_port, write_port
from neurosar.rtl.registers import REGISTER_ADDRESS_BITS, REGISTER_BITS


class Engine(wiring.Component):
    """To run a layer, write its registers, pulse `start`, and wait for `busy` to fall."""

    def __init__(self, engine: FftEngine, words: Words) -> None:
        self._engine, self._words = engine, words
        tile_bits = engine.in_lanes * max(words.activation, words.transformed)
        super().__init__(
            {
                "register_write": In(1),
                "register_address": In(REGISTER_ADDRESS_BITS),
                "register_data": In(REGISTER_BITS),
                "start": In(1),
                "busy": Out(1),
                "inputs": Out(read_port(tile_bits, kernel=1)),
                "weights": Out(
                    read_port(engine.weight_rows * engine.out_lanes * words.transformed)
                ),
                "biases": Out(read_port(engine.out_lanes * words.spectrum)),
                "outputs": Out(write_port(engine.out_lanes * words.activation)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        start = wire(m, self.start & ~self.busy, "starts")
        parts = Parts(m, self._engine, self._words, start)
        for address, register in enumerate(parts.registers.values()):
            with m.If(self.register_write & ~self.busy & (self.register_address == address)):
                m.d.sync += register.eq(self.register_data)

        def stage(name: str) -> Module:
            m.submodules[name] = module = Module()
            return module

        loaders.load_inputs(stage("load_inputs"), parts, self.inputs)
        forward.row_fft(stage("row_fft"), parts)
        on_chip = forward.column_fft(stage("column_fft"), parts)
        stored = loaders.load_spectra(stage("load_weights"), parts, self.weights)
        multiply.write_weights(stage("weights_ports"), parts, stored, on_chip)
        adding = multiply.multiply(stage("multiply"), parts)
        inverting = inverse.column_ifft(stage("column_ifft"), parts)
        multiply.read_sums(stage("sums_ports"), parts, adding, inverting)
        inverse.row_ifft(stage("row_ifft"), parts)
        biases = loaders.load_biases(stage("load_biases"), parts, self.biases)
        output.overlap_add(stage("overlap_add"), parts, biases)
        ends = output.store(stage("store"), parts, self.outputs)
        m.d.sync += self.busy.eq(start | self.busy & ~ends)
        return m
