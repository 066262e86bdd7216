format_version: 3
kind: fpga
name: stratix10
description: Intel Stratix 10 2800 with four channels of DDR4.

logic:
  clock:
    value: 300
    unit: MHz
    assumption: a clock that a large design should reach; timing closure is not modelled
  cells:
    value: 933120
    unit: ALMs
    source: a public report of the Quartus Prime 19.2 fitter for the 1SG280
  share:
    value: 85
    unit: "%"
    assumption: what a design may take; the rest is left to a bus adapter and to routing
  adder_bits:
    value: 2
    unit: bits
    source: Intel, Stratix 10 device overview 683729, section 1.13 (two adders in an ALM)
  ram_group:
    value: 10
    unit: ALMs
    assumption: an MLAB
  ram_shapes:
    value: {32: 20}
    unit: bits
    assumption: an MLAB

dsp:
  blocks:
    value: 5760
    unit: blocks
    source: a public report of the Quartus Prime 19.2 fitter for the 1SG280
  multipliers:
    value: 2
    unit: multipliers
    assumption: the mode with two 18 x 19 multipliers in a block
  wide_operand:
    value: 19
    unit: bits
    assumption: the mode with two 18 x 19 multipliers in a block
  narrow_operand:
    value: 18
    unit: bits
    assumption: the mode with two 18 x 19 multipliers in a block

ram:
  blocks:
    value: 11721
    unit: blocks
    source: a public report of the Quartus Prime 19.2 fitter for the 1SG280
  shapes:
    value: {512: 40, 1024: 20, 2048: 10}
    unit: bits
    assumption: an M20K block, in its three widest shapes

dram:
  bandwidth:
    value: 614.4
    unit: Gb/s
    assumption: the peak of four channels of 64 bits at 2400 MT/s
  burst:
    value: 256
    unit: beats
    assumption: the longest burst of AXI4
  burst_gap:
    value: 8
    unit: cycles
    assumption: addressing and opening a row, with requests sent ahead

port:
  bandwidth:
    value: 6
    unit: GB/s
    assumption: DMA over PCI Express, at what Intel's user guide 683425 gives for the Arria 10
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
    assumption: an order of magnitude for 14 nm; no published figure was found
  multiply:
    value: 4
    unit: pJ
    assumption: an order of magnitude for 14 nm; no published figure was found
  addition:
    value: 1
    unit: pJ
    assumption: an order of magnitude for 14 nm; no published figure was found
  static_power:
    value: 15
    unit: W
    covers: chip
    assumption: leakage, clocks and idle DRAM, without processors or the rest of the board

uncertainty:
  time:
    value: [0.68, 1.52]
    unit: times
    assumption: as zcu102
