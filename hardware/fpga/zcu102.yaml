format_version: 3
kind: fpga
name: zcu102
description: AMD ZCU102 board, with a Zynq UltraScale+ ZU9EG and 64-bit DDR4.

logic:
  clock:
    value: 200
    unit: MHz
    assumption: a clock that a large design should reach; timing closure is not modelled
  cells:
    value: 274080
    unit: LUTs
    source: Spatial, targets/xilinx/ZCU.scala (34,260 slices of eight LUTs)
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
    value: 2520
    unit: blocks
    source: fpgaconvnet-optimiser, examples/platforms/zcu102.toml
  multipliers:
    value: 1
    unit: multipliers
    source: Yosys 0.23, xilinx/xcu_dsp_map.v
  wide_operand:
    value: 27
    unit: bits
    source: Yosys 0.23, xilinx/xcu_dsp_map.v
  narrow_operand:
    value: 18
    unit: bits
    source: Yosys 0.23, xilinx/xcu_dsp_map.v

ram:
  blocks:
    value: 1824
    unit: blocks
    source: fpgaconvnet-optimiser, examples/platforms/zcu102.toml
  shapes:
    value: {512: 36, 1024: 18, 2048: 9, 4096: 4, 8192: 2, 16384: 1}
    unit: bits
    source: Yosys 0.23, xilinx/brams_xc4v.txt (one read and one write port)

dram:
  bandwidth:
    value: 153.6
    unit: Gb/s
    assumption: the peak of 64 bits at 2400 MT/s
  burst:
    value: 16
    unit: beats
    source: AMD UG1085 (the processing system's interconnect is AXI3)
  burst_gap:
    value: 8
    unit: cycles
    calibrated: fitted to the times of ResNet18 and VGG16 on the design b4096

port:
  bandwidth:
    value: 1
    unit: Gb/s
    assumption: the peak of the board's gigabit Ethernet
  bit_energy:
    value: 25
    unit: pJ
    assumption: an access to the DRAM, and 5 pJ for the pins

host:
  call:
    value: 100
    unit: us
    assumption: a driver that flushes the caches, starts the accelerator and takes its interrupt

energy:
  dram_bit:
    value: 20
    unit: pJ
    assumption: DDR4, between the 70 pJ of DDR3 and the 8 pJ of LPDDR4 in Accelergy's CACTI plug-in
  ram_bit:
    value: 0.2
    unit: pJ
    assumption: an order of magnitude for 16 nm; no published figure was found
  multiply:
    value: 4
    unit: pJ
    assumption: an order of magnitude for 16 nm; no published figure was found
  addition:
    value: 1
    unit: pJ
    assumption: an order of magnitude for 16 nm; no published figure was found
  static_power:
    value: 1.5
    unit: W
    covers: chip
    assumption: leakage, clocks and idle DRAM, without processors or the rest of the board

uncertainty:
  time:
    value: [0.68, 1.52]
    unit: times
    calibrated: the design b4096 against 13 networks to which nothing was fitted
