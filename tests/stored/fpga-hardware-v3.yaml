format_version: 3
kind: fpga
name: my-board
description: AMD Zynq 7020 with 32-bit DDR3, as on the ZedBoard.

logic:
  clock:
    value: 150
    unit: MHz
    assumption: a clock that a large design should reach; timing closure is not modelled
  cells:
    value: 53200
    unit: LUTs
    source: fpgaconvnet-optimiser, examples/platforms/zedboard.toml
  share:
    value: 85
    unit: "%"
    assumption: what a design may take; the rest is left to a bus adapter and to routing
  adder_bits:
    value: 1
    unit: bits
    assumption: one LUT for each bit of a carry chain
  ram_group:
    value: 4
    unit: LUTs
    source: Yosys 0.23, xilinx/lutrams_xc5v.txt (one read and one write port)
  ram_shapes:
    value: {32: 6, 64: 3}
    unit: bits
    source: Yosys 0.23, xilinx/lutrams_xc5v.txt (one read and one write port)

dsp:
  blocks:
    value: 220
    unit: blocks
    source: fpgaconvnet-optimiser, examples/platforms/zedboard.toml
  multipliers:
    value: 1
    unit: multipliers
    source: Yosys 0.23, xilinx/xc7_dsp_map.v
  wide_operand:
    value: 25
    unit: bits
    source: Yosys 0.23, xilinx/xc7_dsp_map.v
  narrow_operand:
    value: 18
    unit: bits
    source: Yosys 0.23, xilinx/xc7_dsp_map.v

ram:
  blocks:
    value: 280
    unit: blocks
    source: fpgaconvnet-optimiser, examples/platforms/zedboard.toml
  shapes:
    value: {512: 36, 1024: 18, 2048: 9, 4096: 4, 8192: 2, 16384: 1}
    unit: bits
    source: Yosys 0.23, xilinx/brams_xc4v.txt (one read and one write port)

dram:
  bandwidth:
    value: 34.1
    unit: Gb/s
    assumption: the peak of 32 bits at 1066 MT/s
  burst:
    value: 16
    unit: beats
    assumption: the longest burst of AXI3, which the ports to the processing system's DRAM speak
  burst_gap:
    value: 8
    unit: cycles
    assumption: addressing and opening a row, with requests sent ahead

port:
  bandwidth:
    value: 1
    unit: Gb/s
    assumption: the peak of the board's gigabit Ethernet
  bit_energy:
    value: 75
    unit: pJ
    assumption: an access to the DRAM, and 5 pJ for the pins

host:
  call:
    value: 100
    unit: us
    assumption: a driver that flushes the caches, starts the accelerator and takes its interrupt

energy:
  dram_bit:
    value: 70
    unit: pJ
    source: Accelergy's CACTI plug-in (DDR3)
  ram_bit:
    value: 0.4
    unit: pJ
    assumption: an order of magnitude for 28 nm; no published figure was found
  multiply:
    value: 8
    unit: pJ
    assumption: an order of magnitude for 28 nm; no published figure was found
  addition:
    value: 2
    unit: pJ
    assumption: an order of magnitude for 28 nm; no published figure was found
  static_power:
    value: 2
    unit: W
    covers: board
    assumption: the whole board, idle

uncertainty:
  time:
    value: [0.68, 1.52]
    unit: times
    assumption: as zcu102
