"""The event-driven simulator. Its files share these terms.

- A *slot* is one step of one sample, and a *tile* is eight slots. A neuron's spikes in a tile are
  one byte at a fixed *address*, so slices, concatenations and delays only rename addresses.
  Without delays a tile holds consecutive steps; with them it holds one step of eight samples.
- A *lane* is one element of a vector register, and holds one neuron. A *block* is the lanes that
  are computed at once. A *unit* is the channels of one pixel, and is made of whole blocks.
- A *code* is up to eight inputs read as a byte. It selects a row of a *table*, which holds the sum
  of their weights for a block. Codes without a spike are skipped, so work follows activity.
- A *cell* is the inputs that neighbouring units share, a *segment* is as many of its codes as 16
  bits can safely sum, and a *walk* is one pass over a segment's codes. A *bundle* is the blocks
  that share a walk.
- Every count is a weighted sum of spikes. Neurons whose spikes weigh the same in all counts form a
  *class*, which is counted once.

Threads take whole batches, or *shares* of a batch's layers, and kernels release the GIL.
 A neuron's program is compiled to machine
code, which the layer kernel calls. Synapses that read values have kernels too, which run piece by
piece, just ahead of their neurons. Other nodes of values run in NumPy, as do neuron models with a
`step` of their own.
"""
