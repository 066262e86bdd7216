"""The NIR neurons that forward Euler turns into a given LIF."""

import nir
import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.lif import LIF

_NO_LEAK = 2.0**-60
"""Only IF and I do not leak. For the others this leak is lost even in double precision."""


def nir_neurons(node: LIF, dt: float) -> nir.NIRNode:
    """Translate all but the current_bias and the kind of reset.

    Neurons that never reset then give their voltage.
    """
    alpha, beta, threshold, bias = (
        np.broadcast_to(values, node.shape).astype(np.float64)
        for values in (node.alpha, node.beta, node.threshold, node.bias)
    )
    if min(alpha.min(), beta.min()) < 0 or max(alpha.max(), beta.max()) > 1:
        raise NeurosarError("has a decay outside 0 to 1, which no time constant gives")
    if resets(node) and node.reset == "blank":
        raise NeurosarError(
            "has a 'blank' reset, and NIR's neurons cannot be held at zero for a step. "
            "Train it with reset_mechanism='zero' and reset_delay=False"
        )
    firing = {"v_threshold": threshold} if resets(node) else {}
    if (beta == 1).all() and not alpha.any() and not bias.any():
        return (nir.IF if firing else nir.I)(r=np.full(node.shape, 1 / dt), **firing)
    current_steps, voltage_steps = (1 / np.maximum(1 - keep, _NO_LEAK) for keep in (alpha, beta))
    common = {"r": voltage_steps, "v_leak": bias * voltage_steps, **firing}
    if not alpha.any():
        return (nir.LIF if firing else nir.LI)(tau=dt * voltage_steps, **common)
    return (nir.CubaLIF if firing else nir.CubaLI)(
        tau_syn=dt * current_steps, tau_mem=dt * voltage_steps, w_in=current_steps, **common
    )


def resets(node: LIF) -> bool:
    return node.reset != "none" and bool(np.isfinite(node.threshold).any())
