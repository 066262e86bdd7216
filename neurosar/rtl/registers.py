"""The registers that describe a layer. They hold sizes and pitches, and no schedule.

A register named `last_...` holds a count less one. `final_...` applies to the last set or tile,
which may be smaller. Pitches and steps count beats. The zero points, and the `lowest` and `highest`
output less its zero point, are in two's complement. `output_shift` is raised by an activation's
width, so that it can go left.
"""

from neurosar.errors import DoesNotFitError
from neurosar.fpga.datapath.fft_layer import FftLayer
from neurosar.fpga.design import FftEngine
from neurosar.fpga.fft_resources import ADDRESS_BITS
from neurosar.fpga.schedule.fft_layout import SMALLEST_PERIOD, TiledAxis, kept_bins
from neurosar.fpga.schedule.nest import parts

REGISTER_BITS = 32
REGISTER_ADDRESS_BITS = 6
_COUNT_BITS = 16
_SET_BITS = 24
_SIGNED, _SIGNED_BITS = ("input_zero", "output_zero", "lowest", "highest"), 21


def register_widths(engine: FftEngine) -> dict[str, int]:
    """Returns the bits of each register, in the order of their addresses."""
    side_bits = engine.size.bit_length() - 1
    blocks, groups = (
        (depth // kept_bins(SMALLEST_PERIOD)).bit_length() or 1
        for depth in (engine.input_depth, engine.accumulator_depth)
    )
    widths = dict.fromkeys(("size_log", "p_log", "period_log"), side_bits.bit_length())
    widths |= {"on_chip": 1, "kernel_shift": 5, "sum_shift": 6, "output_shift": 6}
    widths |= dict.fromkeys(_SIGNED, _SIGNED_BITS)
    widths |= {"bins": 2 * side_bits, "strip": engine.overlap_depth.bit_length()}
    widths |= {"last_block": blocks, "final_last_block": blocks}
    widths |= {"last_group": groups, "final_last_group": groups}
    widths |= dict.fromkeys(("last_input_group", "last_group_set", "last_repeat"), _COUNT_BITS)
    widths |= dict.fromkeys(("last_block_set", "last_image"), _SET_BITS)
    for axis in ("rows", "columns"):
        for name in ("last_tap", "last_pixel", "final_last_pixel", "window_start"):
            widths[f"{axis}_{name}"] = side_bits
        widths[f"{axis}_side"] = side_bits + 1
        widths[f"{axis}_last_origin"] = widths[f"{axis}_window_stop"] = _COUNT_BITS
    for maps in ("inputs", "outputs"):
        for name in ("row_pitch", "tile_pitch", "image_step", "map_pitch", "repeat_step"):
            widths[f"{maps}_{name}"] = ADDRESS_BITS
    return widths | {"outputs_cropped": ADDRESS_BITS}


def register_values(layer: FftLayer) -> dict[str, int]:
    layout, widths = layer.layout, register_widths(layer.layout.engine)
    nest, channels, rows, columns = layout.nest, layout.nest.channels, layout.rows, layout.columns
    blocks = parts(nest.blocks, nest.blocks_held)
    groups = parts(channels.output_groups, nest.groups_held)
    values = {
        "size_log": layout.size.bit_length() - 1,
        "p_log": layout.plan.p.bit_length() - 1,
        "period_log": layout.period.bit_length() - 1,
        "on_chip": layout.plan.spectra == "on-chip",
        "kernel_shift": layer.kernel_shift,
        "sum_shift": layer.sum_shift,
        "output_shift": max(layer.output_shift + layer.words.activation, 0),
        "bins": layout.bins,
        "strip": layout.strip,
        "last_block": blocks[0] - 1,
        "final_last_block": blocks[-1] - 1,
        "last_block_set": len(blocks) - 1,
        "last_group": groups[0] - 1,
        "final_last_group": groups[-1] - 1,
        "last_group_set": len(groups) - 1,
        "last_input_group": channels.input_groups - 1,
        "last_repeat": channels.repeats - 1,
        "last_image": layout.images - 1,
    }
    for shift in ("kernel_shift", "sum_shift", "output_shift"):
        # The largest shift that a register holds leaves 0 of any word, as all larger ones would.
        values[shift] = min(values[shift], (1 << widths[shift]) - 1)
    for name, value in zip(_SIGNED, (*layer.zeros, *layer.limits[:2]), strict=True):
        values[name] = value % (1 << _SIGNED_BITS)
    values |= _of_axis("rows", rows) | _of_axis("columns", columns)
    for maps, maps_per_image, height, width in (
        ("inputs", channels.input_groups, rows.axis.phase_length, columns.axis.phase_length),
        ("outputs", channels.output_groups, rows.axis.phase_outputs, columns.axis.phase_outputs),
    ):
        image = maps_per_image * height * width
        values |= {
            f"{maps}_row_pitch": width,
            f"{maps}_tile_pitch": rows.side * width,
            f"{maps}_image_step": (image - values["rows_last_origin"] * width) % 2**ADDRESS_BITS,
            f"{maps}_map_pitch": height * width,
            f"{maps}_repeat_step": (layout.images - 1) * image + height * width,
        }
    cropped_rows = values["rows_window_start"] * values["outputs_row_pitch"]
    values["outputs_cropped"] = cropped_rows + values["columns_window_start"]
    for name, bits in widths.items():
        if values[name] >> bits:
            raise DoesNotFitError(
                f"The layer needs {values[name]:,} in the register {name}, which holds at most "
                f"{(1 << bits) - 1:,}. Use smaller maps, a smaller batch or more lanes."
            )
    return {name: int(values[name]) for name in widths}


def _of_axis(name: str, tiled: TiledAxis) -> dict[str, int]:
    return {
        f"{name}_last_tap": tiled.axis.phase_taps - 1,
        f"{name}_side": tiled.side,
        f"{name}_last_pixel": tiled.side - 1,
        f"{name}_final_last_pixel": tiled.inputs[-1] - 1,
        f"{name}_last_origin": (tiled.tiles - 1) * tiled.side,
        f"{name}_window_start": tiled.axis.phase_window.start,
        f"{name}_window_stop": tiled.axis.phase_window.stop,
    }
