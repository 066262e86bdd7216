"""The command that emulates a CNN on an FPGA."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import neurosar
from neurosar.cli import image_files
from neurosar.cli.common import Arguments, AsJson, Key, Part, passed_on, show, working
from neurosar.cli.convert import model_arguments, shape_from
from neurosar.errors import NeurosarError
from neurosar.fpga.methods import METHODS
from neurosar.support.overwriting import check_output
from neurosar.support.text import paragraphs


def fpga(
    context: Context,
    source: Annotated[
        str, Argument(help="A torchvision or timm name, FILE.py:CLASS, or a checkpoint.")
    ],
    output: Annotated[Path | None, Option("--output", "-o", help="The run file to write.")] = None,
    target: Annotated[str, Option(help="A built-in FPGA or a hardware file.")] = "zcu102",
    method: Annotated[str, Option(help=f"auto, {', '.join(METHODS)}.")] = "auto",
    objective: Annotated[str, Option(help="What to minimise: latency or energy.")] = "latency",
    batch: Annotated[str, Option(help="Images that go through a layer together, or auto.")] = "1",
    bits: Annotated[
        int | None, Option(help="All layers' width. By default 16, or with data 8 or 16 for each.")
    ] = None,
    max_changed: Annotated[
        float | None,
        Option(
            help="The share of the answers that widths and methods may change. [default: 0.005]"
        ),
    ] = None,
    compare: Annotated[
        bool | None,
        Option(help="Also search each method's own best design. By default, for plain auto."),
    ] = None,
    input_shape: Annotated[
        str | None, Option(help="One image's, as 1,128,128. By default the data's or the model's.")
    ] = None,
    model: Annotated[
        str | None, Option(help="For a checkpoint: a name, or FILE.py:CLASS, whose code is run.")
    ] = None,
    arg: Arguments = None,
    key: Key = None,
    pretrained: Annotated[
        bool | None,
        Option(help="Download a name's weights. By default, given a timm tag and data."),
    ] = None,
    data: Annotated[
        list[Path] | None,
        Option(help="Images to run: an .npz or HDF5 file. Repeat for image files."),
    ] = None,
    readout: Annotated[
        str | None,
        Option(help="What the output means: classes, map or regression. By default as the labels."),
    ] = None,
    part: Part = None,
    limit: Annotated[int | None, Option(help="Use only the first so many images.")] = None,
    mean: Annotated[
        str | None, Option(help="Subtract this after uint8 / 255, such as 0.485,0.456,0.406.")
    ] = None,
    std: Annotated[str | None, Option(help="Then divide by this: 0.229,0.224,0.225.")] = None,
    calibration: Annotated[
        Path | None, Option(help="Separate images on which to set each layer's range.")
    ] = None,
    headroom: Annotated[
        int | None,
        Option(help="Bits left free above each calibrated range.", show_default="by the width"),
    ] = None,
    fft_size: Annotated[int | None, Option(help="Pin the side of a transform.")] = None,
    p: Annotated[int | None, Option("--p", help="Pin p: p x p tiles share a transform.")] = None,
    spectra: Annotated[str | None, Option(help="Pin kernel spectra: stored or on-chip.")] = None,
    design: Annotated[
        Path | None, Option(help="Pin the design: b4096, a YAML file, or an earlier run.")
    ] = None,
    save_design: Annotated[Path | None, Option(help="Write the design as YAML, to edit.")] = None,
    as_json: AsJson = False,
) -> None:
    """Emulate a CNN on an FPGA. Choose a design, count its cycles, and run it in fixed point."""
    from neurosar.fpga import design_file
    from neurosar.reporting import saving

    inputs = source, model, target, data, calibration, design
    check_output(output, *inputs)
    check_output(save_design, *inputs)
    if output and save_design and output.resolve() == save_design.resolve():
        raise NeurosarError(f"{output} cannot hold both the run and its design.")
    options = passed_on(context, "source", "model", "arg", "key", "data", "output", "save_design")
    with working("Starting") as progress:
        images = image_files.inputs_from(Path(source), data) if data else None
        options |= {
            "checkpoint": Path(source) if model else None,
            "checkpoint_key": key,
            "arguments": model_arguments(arg),
            "input_shape": None if input_shape is None else shape_from(input_shape),
            "mean": _numbers("--mean", mean),
            "std": _numbers("--std", std),
            "batch": int(batch) if batch.strip().isdecimal() else batch.strip().lower(),
        }
        run = neurosar.fpga.emulate(
            model or source,
            images,
            **options,
            progress=progress,
            on_step=lambda step: progress(0, 0, step),
        )
    if output:
        run.save(output)
    if save_design:
        design_file.save_design(run.design, save_design)
    figures = neurosar.report(run)
    saved = f"Wrote {output}." if output else "Not saved; pass -o run.h5 to keep the run."
    saved += f" Wrote {save_design}." if save_design else ""
    text = paragraphs(image_files.answers_text(images, run), str(figures), saved)
    show(as_json, saving.as_json([figures]) | image_files.answers(images, run), text)


def _numbers(option: str, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        return [float(each) for each in re.split(r"\s*[,;\s]\s*", text.strip("()[], "))]
    except ValueError:
        raise NeurosarError(f"{option} takes numbers such as 0.5,0.4,0.3, not '{text}'.") from None
