"""The command that trains a model."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

import neurosar
from neurosar.cli.common import (
    Arguments,
    AsJson,
    Crop,
    Key,
    Readout,
    StepTime,
    TimeUnit,
    as_events,
    passed_on,
    show,
    tell,
    working,
)
from neurosar.cli.convert import model_arguments, shape_from
from neurosar.models.catalogue import MODELS
from neurosar.sar.catalogue import DEFAULT_PRESET, PRESETS
from neurosar.support.overwriting import check_output
from neurosar.support.text import paragraphs

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Epochs = Annotated[int | None, Option(help="Passes through the training data.")]
Test = Annotated[Path | None, Option(help="Score on this file, not on the data's test part.")]


def train(
    context: Context,
    data: Annotated[Path, Option(help="An .npz or HDF5 file, or a folder or zip of events.")],
    output: Annotated[Path, Option("--output", "-o", help="The checkpoint to write.")],
    preset: Annotated[
        str | None,
        Option(help=f"{', '.join(PRESETS)}. By default {DEFAULT_PRESET}, unless a model is given."),
    ] = None,
    model: Annotated[
        str | None, Option(help=f"FILE.py:CLASS, whose code is run, or {', '.join(MODELS)}.")
    ] = None,
    arg: Arguments = None,
    weights: Annotated[Path | None, Option(help="A checkpoint to start from.")] = None,
    key: Key = None,
    model_output: Annotated[
        str | None, Option(help="Which of forward's results to use: index or key.")
    ] = None,
    readout: Readout = None,
    step_time: StepTime = None,
    time_unit: TimeUnit = None,
    crop: Crop = False,
    input_shape: Annotated[
        str | None, Option(help="One step of one sample, such as 2,34,34, if not the data's own.")
    ] = None,
    test: Test = None,
    epochs: Epochs = None,
    batch_size: Annotated[int | None, Option(help="Samples in a batch.")] = None,
    steps: Annotated[int | None, Option(help="Steps in an inference.")] = None,
    input_kind: Annotated[str | None, Option(help="spikes (Poisson) or values.")] = None,
    loss: Annotated[
        str | None, Option(help="cross-entropy, smoothed or rate-mse; mse, l1 or huber.")
    ] = None,
    optimiser: Annotated[str | None, Option(help="adam, adamw, ranger or sgd.")] = None,
    schedule: Annotated[
        str | None, Option(help="constant, cosine, one-cycle or warm-up-cosine.")
    ] = None,
    learning_rate: Annotated[float | None, Option(help="The schedule's highest.")] = None,
    weight_decay: Annotated[float | None, Option(help="As the optimiser defines it.")] = None,
    class_weights: Annotated[
        bool | None, Option(help="Give each class the same share of the loss.")
    ] = None,
    validation: Annotated[
        float | None, Option(help="The share held out, by vessel, to choose the epoch.")
    ] = None,
    validation_seed: Annotated[int | None, Option(help="For the choice of those vessels.")] = None,
    best_by: Annotated[str | None, Option(help="A metric, loss or last.")] = None,
    seed: Annotated[int | None, Option(help="For the weights, the order and the spikes.")] = None,
    target: Annotated[
        str | None,
        Option(help="Train on this chip's weight levels, or in this FPGA's fixed point."),
    ] = None,
    bits: Annotated[
        int | None, Option(help="An FPGA's activation and weight width. [default: 8]")
    ] = None,
    weight_bits: Annotated[int | None, Option(help="A chip's. By default its widest.")] = None,
    energy_weight: Annotated[
        float | None, Option(help="The weight in the loss of the target's energy; try 0.1.")
    ] = None,
    mismatch: Annotated[bool | None, Option(help="By default, if the target has any.")] = None,
    device: Device = "auto",
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
    curves: Annotated[
        Path | None, Option(help="Write the curves here: .png, .svg, .pdf or .csv.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model. Options override the preset's settings."""
    from neurosar.training.curves import check_curves_path

    if curves:
        check_curves_path(curves)
        check_output(curves, data, test, weights, model, target)
        if curves.resolve() == output.resolve():
            raise neurosar.NeurosarError(f"{output} cannot hold both the model and the curves.")
    options = passed_on(context, "arg", "key", "curves", "time_unit", "crop")
    options |= {"arguments": model_arguments(arg), "weights_key": key}
    options["input_shape"] = input_shape and shape_from(input_shape)
    options["data"], options["test"] = (x and as_events(x, time_unit, crop) for x in (data, test))
    if model_output and model_output.isdecimal():
        options["model_output"] = int(model_output)
    with working("Training") as progress:
        result = neurosar.train(**options, progress=progress, on_epoch=tell)
    if curves:
        result.save_curves(curves)
    resumed = f"Resumed after epoch {result.resumed_after}. " * bool(result.resumed_after)
    wrote = f"{resumed}Wrote {output}{f' and {curves}' if curves else ''}."
    show(as_json, {"path": str(output), **result.as_json()}, paragraphs(str(result), wrote))
