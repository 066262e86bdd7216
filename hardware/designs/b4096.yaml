# A model of one B4096 core of AMD's DPUCZDX8G, as Vitis AI 1.1 ran it on a ZCU102.
# The lanes and memories follow the product guide PG338, and the description of
# DPUCZDX8G_ISA0_B4096_MAX_BG2 in Vitis AI's target factory.
format_version: 2
array:
  in_lanes: 16
  out_lanes: 16
  pixel_lanes: 4  # paired, they are the DPU's 8 pixels
  paired: true
  double_rate: true
  window_lanes: 4
  weight_rows: 16  # a weight bank for each output channel, 16 bytes wide
  weight_depth: 64
  # The DPU holds 512 kB of weights while maps pass. This array holds sums in as much RAM.
  accumulator_depth: 4096
  input_depth: 4096
  tile_depth: 1024
words: {activation: 8, weight: 8, kernel: 14, spectrum: 20, twiddle: 14, accumulator: 32}
store:
  maps: 524288  # two groups of 8 banks, each 2,048 x 16 bytes
clock:
  value: 281
  unit: MHz
  source: Xilinx/AI-Model-Zoo, README.md (Vitis AI 1.1, ZCU102 0432055-05)
bandwidth:
  value: 71.936
  unit: Gb/s
  source: AMD PG338 (two data ports of 128 bits, at the core's clock)
host_call:
  value: 1.51
  unit: ms
  calibrated: fitted to the times of ResNet18 and VGG16, with the library's work on an image of 224 x 224 and 1,000 scores
