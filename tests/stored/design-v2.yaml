format_version: 2
array:
  in_lanes: 16
  out_lanes: 16
  weight_rows: 16
  input_depth: 4096
  accumulator_depth: 4096
  winograd: 0
  weight_depth: 64
  tile_depth: 1024
  pixel_lanes: 4
  paired: true
  double_rate: true
  window_lanes: 4
words:
  activation: 8
  weight: 8
  spectrum: 16
  twiddle: 10
  accumulator: 32
store:
  maps: 524288
  weights: 0
clock:
  source: Xilinx/AI-Model-Zoo, README.md (Vitis AI 1.1, ZCU102 0432055-05)
  value: 281.0
  unit: MHz
bandwidth:
  source: AMD PG338 (two data ports of 128 bits, at the core's clock)
  value: 71.936
  unit: Gb/s
host_call:
  calibrated: fitted to the times of ResNet18 and VGG16, with the library's work on
    the image and the scores
  value: 1.51
  unit: ms
widths:
  conv: 16
