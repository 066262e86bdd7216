"""A layer's neurons in the form that the kernel takes: LIF, or a compiled program."""

from collections.abc import Sequence

import numpy as np

from neurosar.engine import neuron_kernels as nk
from neurosar.engine.lanes import Lanes
from neurosar.engine.narrow import LARGEST_DRIVE
from neurosar.engine.program_code import ProgramCode, has_code
from neurosar.engine.walks import Lookups
from neurosar.network.lif import LIF, LIF_PARAMETERS
from neurosar.network.neurons import Neurons, largest_input
from neurosar.network.nodes import DECAY_BITS, DECAY_ONE, INPUT_SHIFT, STATE_LIMIT, Synapses
from neurosar.network.programmed import Programmed

_RESETS = {
    ("zero", False): nk.ZERO,
    ("zero", True): nk.ZERO_LATE,
    ("blank", True): nk.BLANK,
    ("subtract", False): nk.SUBTRACT,
    ("subtract", True): nk.SUBTRACT_LATE,
}


def neuron_lanes(
    node: Neurons,
    lanes: Lanes,
    start: int,
    activity: int,
    synapses: Sequence[Synapses],
    lookups: Lookups,
) -> nk.NeuronLanes:
    """`synapses` are the sources that go through `lookups`."""
    is_bounded = node.is_integer and len(synapses) == len(node.sources)
    arriving = largest_input(node, synapses) if is_bounded else np.array(np.inf)
    place = nk.NeuronLanes(start, lanes.units, lanes.columns, lanes.unit_width, activity)
    if isinstance(node, LIF):
        return _of_lif(node, lanes, place, arriving, lookups)
    assert isinstance(node, Programmed)
    assert has_code(node)
    code = ProgramCode(node, int(min(arriving.max(), 1 << 31)))
    parameters, rows = lanes.table(code.rows, np.int32 if node.is_integer else np.float32)
    return place._replace(
        parameters=parameters,
        parameter_rows=rows,
        sum_shift=int(lookups.halved),
        code=code.address,
        states=len(node.program.initial),
    )


def _of_lif(
    node: LIF, lanes: Lanes, place: nk.NeuronLanes, weights: np.ndarray, lookups: Lookups
) -> nk.NeuronLanes:
    integer, arriving = node.is_integer, float(weights.max())
    reach = _reach(node, weights) if arriving < np.inf else np.inf
    short_decay = _short_decay(node, reach) if integer else 0
    parameters, parameter_rows = _parameters(node, lanes, short_decay)
    reset = _RESETS.get((node.reset, node.reset_delay), nk.NO_RESET)
    has_current = bool(node.alpha.any() or node.current_bias.any())
    is_plain = reset in (nk.ZERO, nk.ZERO_LATE, nk.SUBTRACT_LATE) and not has_current
    room = LARGEST_DRIVE - int(np.abs(node.bias).max()) if integer else 0
    is_narrow = (
        is_plain
        and room > 1
        and arriving < 1 << 15 + lookups.halved
        and (node.beta == DECAY_ONE // 2).all()
        and 0 <= node.threshold.min() <= node.threshold.max() < 1 << 15
        and not place.activity
    )
    safe_current = getattr(node, "safe_current", None) or STATE_LIMIT
    narrow = parameters >> INPUT_SHIFT if is_narrow else np.zeros((0, 0))
    return place._replace(
        parameters=parameters,
        parameter_rows=parameter_rows,
        sum_shift=INPUT_SHIFT + lookups.halved,
        reset=reset,
        has_current=has_current,
        may_overflow=integer and reach >= safe_current,
        safe_current=safe_current,
        short_decay=short_decay,
        narrow_parameters=np.minimum(narrow, np.iinfo(np.int16).max).astype(np.int16),
        largest_sum=room >> lookups.halved if arriving > room else 0,
    )


def _parameters(node: LIF, lanes: Lanes, short_decay: int) -> tuple[np.ndarray, np.ndarray]:
    arrays = {name: getattr(node, name) for name in LIF_PARAMETERS}
    for name in arrays.keys() - {"alpha", "beta"} if node.is_integer else ():
        arrays[name] = arrays[name].astype(np.int32) << INPUT_SHIFT
    if short_decay > 0:
        arrays["beta"] = node.beta >> DECAY_BITS - short_decay
    dtype, never = (np.int32, nk.NEVER) if node.is_integer else (np.float32, np.inf)
    # Lanes without a neuron must decay as safely as the others.
    spare = {"threshold": never, "beta": arrays["beta"].min() * (short_decay > 0)}
    fills = {LIF_PARAMETERS.index(name): value for name, value in spare.items()}
    return lanes.table(list(arrays.values()), dtype, fills)


def _reach(node: LIF, arriving: np.ndarray) -> float:
    """A value that no spikes could take u or v beyond."""
    current, voltage = node.bounds(arriving, node.threshold * (node.reset == "subtract"))
    return float(max(current.max(), voltage.max()) + 1) * (1 << INPUT_SHIFT)


def _short_decay(node: LIF, reach: float) -> int:
    """The fewest bits that express every beta, if v * (1 - beta) then fits 32; else 0."""
    if (node.beta == DECAY_ONE // 2).all():
        return nk.HALVING
    # After v is clipped, a reset may still move it by the threshold.
    moves = node.reset == "subtract" and not node.reset_delay
    clipped = STATE_LIMIT + (int(np.abs(node.threshold).max()) << INPUT_SHIFT) * moves
    bits = next(b for b in range(1, DECAY_BITS + 1) if not (node.beta % (DECAY_ONE >> b)).any())
    lost = int(np.abs(DECAY_ONE - node.beta).max()) >> DECAY_BITS - bits
    largest = reach if reach < STATE_LIMIT else clipped
    return bits if largest * lost + DECAY_ONE < 1 << 31 else 0
