"""The back end for NVIDIA GPUs.

- A *slot* is one step of one sample.
- Spikes lie on the device as int8 [steps, samples, height, width, stored channels]; see `Layout`.
  Values lie there as [steps, samples, *shape]. A first axis of 1 holds for every step.
- `kernels` has the tuned Triton kernels, and `offers` says what they are offered. What they decline
  runs in plain torch, through the same NumPy code that defines each node and neuron.
- Every count is a weighted sum of spikes, which is found as two products with sparse matrices:
  from spikes to classes, and from classes to counters.
"""
