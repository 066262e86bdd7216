"""The tuned kernels. Each function builds one for a device, or declines by giving None.

A kernel runs on torch's current stream, and never waits for the device or reads from it. Which one
runs does not depend on the number of samples, so checking a few checks the code that runs for all.
Names in capitals are compiled into a kernel.
"""

from neurosar.cuda.kernels.counts import combine, tally
from neurosar.cuda.kernels.draws import poisson
from neurosar.cuda.kernels.layers import layer
from neurosar.cuda.kernels.pools import pool

__all__ = ["combine", "layer", "poisson", "pool", "tally"]
