# The experiments of doi:10.3390/s24144476. Figures under `published` are the paper's own.
format_version: 1
title: The tables of the Split_Composite paper
published_in: >-
  in doi:10.3390/s24144476. Its times are a Jetson Nano's, not an FPGA's. Its accuracies are of a
  training for each method, on OpenSARShip-4 with rotated copies of one ship on both sides of the split.
notes:
  - Cycles, latency and accuracy are emulated, in fixed point, with each row's own best design.
  - Latency includes the assumed port to the host, and cycles do not.
grid:
  preset: split-composite
  arguments: {three_channels: false}
  input_shape: 1x128x128  # with data, the data's shape and classes count
  classes: 4
  target: zcu102
  bits: 16
  repeats: 20
named_by: [model, dilation, method]
columns: [torch_accuracy, measured_time, time_deviation, cycles, latency, accuracy]

quick:
  grid: {epochs: 1, repeats: 2}
  only: [resnet18-direct, resnet18-dilation=2-direct, resnet18-tensorrt, resnet18-1x8x8-direct, resnet18-1x8x8-overlap-add]

tables:
  3:
    title: "Table 3: block decomposition"
    notes: The paper's SpaceConv is direct, its FFTConv is fft and its SplitConv is overlap-add.
    rows:
      - {model: alexnet, method: direct, published: {torch_accuracy: 0.9284, measured_time: 205.47e-3}}
      - {model: alexnet, method: fft, published: {torch_accuracy: 0.9289, measured_time: 84.72e-3}}
      - {model: alexnet, method: overlap-add, published: {torch_accuracy: 0.9277, measured_time: 51.84e-3}}
      - {model: resnet18, method: direct, published: {torch_accuracy: 0.9337, measured_time: 136.21e-3}}
      - {model: resnet18, method: fft, published: {torch_accuracy: 0.9332, measured_time: 47.34e-3}}
      - {model: resnet18, method: overlap-add, published: {torch_accuracy: 0.9345, measured_time: 35.88e-3}}
      - {model: mobileone, method: direct, published: {torch_accuracy: 0.8956, measured_time: 53.28e-3}}
      - {model: mobileone, method: fft, published: {torch_accuracy: 0.8937, measured_time: 28.29e-3}}
      - {model: mobileone, method: overlap-add, published: {torch_accuracy: 0.8904, measured_time: 17.36e-3}}
      - {model: ghostnetv3, method: direct, published: {torch_accuracy: 0.9127, measured_time: 45.85e-3}}
      - {model: ghostnetv3, method: fft, published: {torch_accuracy: 0.9108, measured_time: 21.99e-3}}
      - {model: ghostnetv3, method: overlap-add, published: {torch_accuracy: 0.9186, measured_time: 13.41e-3}}
  4:
    title: "Table 4: zero-padding"
    notes: Its Original is direct. Our composite is exact, and the published one is dilated.
    rows:
      - {model: alexnet, method: direct, published: {torch_accuracy: 0.9284, measured_time: 205.47e-3}}
      - {model: alexnet, method: fft, published: {torch_accuracy: 0.9265, measured_time: 79.87e-3}}
      - {model: alexnet, method: composite, p: 2, published: {torch_accuracy: 0.9278, measured_time: 49.58e-3}}
      - {model: resnet18, method: direct, published: {torch_accuracy: 0.9337, measured_time: 136.21e-3}}
      - {model: resnet18, method: fft, published: {torch_accuracy: 0.9340, measured_time: 44.36e-3}}
      - {model: resnet18, method: composite, p: 2, published: {torch_accuracy: 0.9320, measured_time: 33.74e-3}}
      - {model: mobileone, method: direct, published: {torch_accuracy: 0.8956, measured_time: 53.28e-3}}
      - {model: mobileone, method: fft, published: {torch_accuracy: 0.9025, measured_time: 31.27e-3}}
      - {model: mobileone, method: composite, p: 2, published: {torch_accuracy: 0.9002, measured_time: 20.53e-3}}
      - {model: ghostnetv3, method: direct, published: {torch_accuracy: 0.9127, measured_time: 45.85e-3}}
      - {model: ghostnetv3, method: fft, published: {torch_accuracy: 0.9143, measured_time: 19.34e-3}}
      - {model: ghostnetv3, method: composite, p: 2, published: {torch_accuracy: 0.9158, measured_time: 14.67e-3}}
  5:
    title: "Table 5: Winograd, TensorRT and Split_Composite"
    notes: The paper names no Winograd tile. Its figures stand beside F(2,3).
    rows:
      - {model: alexnet, method: winograd-2, published: {torch_accuracy: 0.9283, measured_time: 81.47e-3}}
      - {model: alexnet, method: winograd-4}
      - {model: alexnet, method: tensorrt, published: {torch_accuracy: 0.9271, measured_time: 39.71e-3}}
      - {model: alexnet, method: split-composite, p: 2, published: {torch_accuracy: 0.9266, measured_time: 27.84e-3}}
      - {model: alexnet, method: auto}
      - {model: resnet18, method: winograd-2, published: {torch_accuracy: 0.9330, measured_time: 62.16e-3}}
      - {model: resnet18, method: winograd-4}
      - {model: resnet18, method: tensorrt, published: {torch_accuracy: 0.9342, measured_time: 35.21e-3}}
      - {model: resnet18, method: split-composite, p: 2, published: {torch_accuracy: 0.9327, measured_time: 23.68e-3}}
      - {model: resnet18, method: auto}
      - {model: mobileone, method: winograd-2, published: {torch_accuracy: 0.8974, measured_time: 29.52e-3}}
      - {model: mobileone, method: winograd-4}
      - {model: mobileone, method: tensorrt, published: {torch_accuracy: 0.8941, measured_time: 19.83e-3}}
      - {model: mobileone, method: split-composite, p: 2, published: {torch_accuracy: 0.9059, measured_time: 12.71e-3}}
      - {model: mobileone, method: auto}
      - {model: ghostnetv3, method: winograd-2, published: {torch_accuracy: 0.9183, measured_time: 23.49e-3}}
      - {model: ghostnetv3, method: winograd-4}
      - {model: ghostnetv3, method: tensorrt, published: {torch_accuracy: 0.9108, measured_time: 16.37e-3}}
      - {model: ghostnetv3, method: split-composite, p: 2, published: {torch_accuracy: 0.9164, measured_time: 9.54e-3}}
      - {model: ghostnetv3, method: auto}
  dilated:
    title: "Tables 4 and 5: the paper's own dilated networks"
    notes: Zero-stuffing spreads a kernel's taps 2 apart, so these networks have their own training.
    grid: {dilation: 2}
    rows:
      - {model: alexnet, method: direct}
      - {model: alexnet, method: composite, p: 2, published: {torch_accuracy: 0.9278, measured_time: 49.58e-3}}
      - {model: alexnet, method: split-composite, p: 2, published: {torch_accuracy: 0.9266, measured_time: 27.84e-3}}
      - {model: resnet18, method: direct}
      - {model: resnet18, method: composite, p: 2, published: {torch_accuracy: 0.9320, measured_time: 33.74e-3}}
      - {model: resnet18, method: split-composite, p: 2, published: {torch_accuracy: 0.9327, measured_time: 23.68e-3}}
      - {model: mobileone, method: direct}
      - {model: mobileone, method: composite, p: 2, published: {torch_accuracy: 0.9002, measured_time: 20.53e-3}}
      - {model: mobileone, method: split-composite, p: 2, published: {torch_accuracy: 0.9059, measured_time: 12.71e-3}}
      - {model: ghostnetv3, method: direct}
      - {model: ghostnetv3, method: composite, p: 2, published: {torch_accuracy: 0.9158, measured_time: 14.67e-3}}
      - {model: ghostnetv3, method: split-composite, p: 2, published: {torch_accuracy: 0.9164, measured_time: 9.54e-3}}
  p:
    title: p against accuracy
    notes: >-
      The paper says that a larger p shares more weights and may cost accuracy, and tries only 2.
      The exact form keeps the network at any p, and the published form dilates it by p.
    grid: {model: resnet18, method: split-composite}
    rows:
      - {method: overlap-add}
      - {p: [2, 4]}
      - {p: 2, dilation: 2}
      - {p: 4, dilation: 4}
  sizes:
    title: "Figure 8: the input's size"
    notes: The paper draws these as a chart, and gives no figures. The model is untrained.
    columns: [measured_time, time_deviation, cycles, latency]
    grid:
      data: none
      model: resnet18
      input_shape: [1x4x4, 1x8x8, 1x16x16, 1x32x32, 1x64x64, 1x128x128, 1x256x256]
      method: [direct, fft, overlap-add, auto]
