"""Putting a layer of programmed neurons into a chip's integers."""

from dataclasses import replace

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.network.drafting import Draft, numbers_of
from neurosar.network.neurons import Neurons
from neurosar.network.nodes import STATE_LIMIT
from neurosar.network.program import COMPARISONS, SHIFTS, Instruction, Program
from neurosar.network.programmed import IntegerProgrammed, Programmed
from neurosar.network.shapes import channel_shaped, compact
from neurosar.passes.activity import Activity
from neurosar.passes.fixed_point import FixedPoint
from neurosar.passes.scales import SharedLayer
from neurosar.passes.timers import with_settled_timers
from neurosar.passes.value_scales import ValueScales
from neurosar.targets import Hardware

_STRONG_SPIKE = 256
"""About the largest weight, in the integers of the input."""
_TRIED_STEPS = 4
_GUESSED = 8
"""How much more room a value gets if the calibration never moved it."""
_SHIFTS_IN_FLOATS = {
    "shift_left": (1, None),
    "shift_right": (-1, "floor"),
    "shift_toward_zero": (-1, "trunc"),
}


def largest_values(program: Program, given: np.ndarray) -> dict[str, np.ndarray]:
    """The largest size of each value in each channel, on input [steps, samples, *shape]."""
    peaks: dict[str, np.ndarray] = {}
    for values in program.steps(given):
        for name, value in values.items():
            peaks[name] = np.maximum(peaks.get(name, np.float32(0)), np.abs(value))
    for name, peak in peaks.items():
        rows = np.broadcast_to(peak, given.shape[1:]).reshape(*given.shape[1:3], -1)
        peaks[name] = rows.max((0, 2)).astype(np.float64)
    return peaks


def free_of_threshold(node: Neurons) -> Neurons:
    """A program holds its threshold at a scale of its own, so that is no limit to the weights'."""
    is_programmed = type(node) is Programmed
    return node.changed(threshold=np.array(np.inf, np.float32)) if is_programmed else node


def quantise_program(
    node: Programmed,
    layer: SharedLayer,
    activity: Activity,
    scale: np.ndarray,
    lost: np.ndarray,
    hardware: Hardware,
    gain: float = 1.0,
) -> tuple[IntegerProgrammed, Programmed]:
    """As `Neurons.quantised`, going by the values that were seen in all of `layer`."""
    program, ranges = node.on_chip, hardware.ranges
    seen = {
        name: np.max([activity.values[twin.name][name] for twin in layer.members], axis=0)
        for name in activity.values[node.name]
    }
    strong = np.broadcast_to(_STRONG_SPIKE / scale, (_TRIED_STEPS, 1, *node.shape))
    tried = [largest_values(_with_tests(program, passed), strong) for passed in (True, False)]
    peaks = {}
    for name, peak in seen.items():
        if not peak.any():
            peak = _GUESSED * np.nan_to_num(np.maximum(*(each[name] for each in tried)), posinf=0)
        peaks[name] = channel_shaped(peak * (1 if activity.from_data else 2), node.shape)
    computed = peaks.keys() - program.constants.keys() - program.schedules.keys()
    if not all(np.isfinite(peaks[name]).all() for name in computed | {*program.updates.values()}):
        raise _refused(node, hardware, "its values become infinite or NaN, which no integer holds")
    if node.name in activity.currents:
        program = with_settled_timers(program, node.program, activity.currents[node.name])
    scales = ValueScales(program, peaks, scale, gain)
    fan_in = sum(rows.shape[1] for rows in layer.rows)
    heaviest = _STRONG_SPIKE << ranges.max_weight_exponent.value
    largest_sum = 2.0**31 if layer.has_graded else fan_in * heaviest
    writer = FixedPoint(scales, largest_sum + ranges.largest_bias)
    in_integers = writer.program(ranges.graded_spike_bits.value if node.is_graded else None)
    if not writer.is_safe:
        raise _refused(node, hardware, "its values differ too much in size to be held in integers")
    # In a sum that is kept for good, a correction would grow with every step.
    bias = np.rint(node.bias * scale + (0 if node.sums_input else lost))
    bias = compact(np.asarray(bias.clip(-ranges.largest_bias, ranges.largest_bias), np.int32))
    integer = IntegerProgrammed(
        name=node.name,
        shape=node.shape,
        sources=node.sources,
        program=in_integers,
        threshold=np.array(ranges.largest_threshold, np.int32),
        bias=bias,
        scale=compact(np.asarray(scales.of_state["v"][0], np.float32)),
    )
    if problem := integer.refusal(hardware, is_read_out=False):  # it can be a little longer
        raise _refused(node, hardware, problem.removesuffix("."))
    program = _in_floats(integer, scale, gain)
    return integer, replace(node, program=program, bias=np.asarray(bias / scale, np.float32))


def _in_floats(node: IntegerProgrammed, scale: np.ndarray, gain: float) -> Program:
    """A float program that rounds as the integer one does, but takes and gives the model's units.

    In a float network, it shows what quantising this layer alone costs.
    """
    program = node.on_chip
    names = {name: f"whole {name}" for name in program.initial}
    draft, numbers = Draft(program.inputs, ["v", *names.values()]), numbers_of(program)

    def number(array: np.ndarray | float) -> str:
        return draft.number(np.asarray(array, np.float32)[None])

    names |= {name: draft.number(each.astype(np.float32)) for name, each in numbers.items()}
    names |= {x: draft.emit("round", draft.emit("mul", x, number(scale))) for x in program.inputs}
    for result, operation, operands in program.instructions:
        if operation in SHIFTS:
            sign, rounding = _SHIFTS_IN_FLOATS[operation]
            factor = number(2.0 ** (sign * program.constants[operands[1]]))
            shifted = draft.emit("mul", names[operands[0]], factor)
            names[result] = draft.emit(rounding, shifted) if rounding else shifted
        else:
            names[result] = draft.emit(operation, *(names[name] for name in operands))
    initial = {names[name]: start.astype(np.float32) for name, start in program.initial.items()}
    updates = {}
    for name, new in program.updates.items():
        held = draft.emit("max", names[new], number(1 - STATE_LIMIT))
        updates[names[name]] = draft.emit("min", held, number(STATE_LIMIT - 1))
    initial["v"] = np.zeros((), np.float32)
    updates["v"] = draft.emit("div", updates[names["v"]], number(node.scale))
    output = names[program.output]
    if node.is_graded:
        output = draft.emit("div", output, number(gain))
    elif output not in draft.program(output, initial, updates).binary:
        output = draft.emit("gt", output, number(0))
    return draft.program(output, initial, updates).pruned(["v"])


def _with_tests(program: Program, passed: bool) -> Program:
    """The program in which every comparison has this outcome."""
    always = "ge" if passed else "gt", program.inputs * 2
    instructions = tuple(
        Instruction(each.result, *always) if each.operation in COMPARISONS else each
        for each in program.instructions
    )
    return replace(program, instructions=instructions)


def _refused(node: Programmed, hardware: Hardware, why: str) -> UnsupportedError:
    return UnsupportedError(
        f"{hardware.name} cannot run layer '{node.name}': {why}. Target float runs it as it is."
    )
