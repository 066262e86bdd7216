"""Emulates a CNN on an FPGA: imports it, searches for a design, and runs images through it."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from neurosar.data.dataset import Dataset
from neurosar.errors import NeurosarError, UnsupportedError, whole_number
from neurosar.findings import Finding, warns_of_findings
from neurosar.fpga import samples as images
from neurosar.fpga.choosing.changes import as_results
from neurosar.fpga.choosing.wishes import Wishes
from neurosar.fpga.datapath import Datapath
from neurosar.fpga.datapath.calibration import chunks
from neurosar.fpga.datapath.quantiser import is_quantised
from neurosar.fpga.design import Design, Words
from neurosar.fpga.design_file import load_design
from neurosar.fpga.evaluate import evaluate
from neurosar.fpga.graph import Cnn, Shape, image_shape
from neurosar.fpga.resources import as_built
from neurosar.fpga.run import FpgaRun
from neurosar.fpga.subject import Subject
from neurosar.support.overwriting import remembers_inputs
from neurosar.targets.fpga import Fpga, load_fpga

if TYPE_CHECKING:
    from torch import nn

MAX_RESULT_BYTES = 8 << 30
_STORED_IMAGES = 2
"""A run keeps the maps of at most so many images, as vectors for the circuit."""

Progress = Callable[[int, int], None]
Step = Callable[[str], None]

_log = logging.getLogger(__name__)


@warns_of_findings
@remembers_inputs
def emulate(
    model: "nn.Module | str | Path | Cnn | Subject",
    data: ArrayLike | Dataset | str | Path | None = None,
    *,
    input_shape: Iterable[int] | None = None,
    checkpoint: str | Path | Mapping[str, object] | None = None,
    checkpoint_key: str | None = None,
    arguments: Mapping[str, object] | None = None,
    pretrained: bool | None = None,
    labels: ArrayLike | None = None,
    readout: str | None = None,
    part: str | None = None,
    limit: int | None = None,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    calibration: ArrayLike | Dataset | str | Path | None = None,
    headroom: int | None = None,
    target: str | Path | Fpga = "zcu102",
    method: str = "auto",
    objective: str = "latency",
    batch: int | str = 1,
    bits: int | Words | None = None,
    max_changed: float | None = None,
    fft_size: int | None = None,
    p: int | None = None,
    spectra: str | None = None,
    design: Design | Mapping[str, object] | FpgaRun | str | Path | None = None,
    compare: bool | None = None,
    progress: Progress | None = None,
    on_step: Step | None = None,
) -> FpgaRun:
    """Chooses an accelerator for a CNN, counts its cycles, and runs images through it.

    Cycles and memory traffic need no data. With data, the run also has the answers in the
    accelerator's fixed point and in floating point. `neurosar.report` gives its time and energy.

    Args:
        model: A torch module, a torchvision or timm name, "FILE.py:CLASS", or the path of an
            ONNX file or a checkpoint of `neurosar.train`. A module is left as it was.
        data: Images as [samples, channels, rows, columns], a `Dataset`, or the path of an .npz or
            HDF5 file. uint8 is read as pixel / 255, and images are never resized.
        input_shape: One image's channels, rows and columns. By default it is the checkpoint's, or
            else the data's, or else the model's own.
        checkpoint: The model's weights, as a file or a state dict.
        checkpoint_key: The entry of the checkpoint that holds the weights, if it has several.
        arguments: The keyword arguments with which a model that is given by name is built.
        pretrained: Whether to download the published weights of a named model. By default they are
            downloaded if the name has a timm tag and there are data.
        labels: Each image's class, map of classes or target values. By default they are the data's.
        readout: What the output means: "classes", "map" or "regression". By default the labels
            show it, and without them a vector gives a class.
        part: The part of a prepared file to run. By default it is "test".
        limit: Runs only the first so many images.
        mean: The host subtracts this from each pixel, after dividing uint8 by 255. It is one
            number, or one for each channel.
        std: The host then divides each pixel by this. Give both `mean` and `std`, or neither.
        calibration: Images in any form that `data` takes, of which up to 64 set each layer's range,
            and 64 others try the widths and methods. By default they are a prepared file's training
            part, or else the data themselves, which understates overflows.
        headroom: The bits left free above each calibrated range, up to `bits` less 2. By default
            there is up to one, as far as the width makes that worth while.
        target: "zynq7020", "zcu102", "stratix10" or the path of a hardware file.
        method: One of `METHODS`, for every layer that it can take, or "auto" for the best on each.
        objective: What the search minimises for one image: "latency" or "energy".
        batch: The number of images that go through a layer together, or "auto".
        bits: The width of activations and weights in all layers, from 4 to 20, or all widths as
            `Words`. By default the widths are those of `design` or of a quantised model. Otherwise
            each layer gets 8 or 16 bits within `max_changed`, and without data 16.
        max_changed: The share of the answers that the choice of widths and methods may change,
            0.005 by default. For a regression it limits the outputs' relative error.
        fft_size: Pins the side of every transform, a power of two from 4 to 512.
        p: Pins the composite methods to p x p tiles in one transform.
        spectra: Pins the kernels' transforms as "stored" in DRAM or computed "on-chip".
        design: Pins the accelerator, as "b4096", a `Design`, a dict, a YAML file, or a run or its
            file.
        compare: Whether to search the other methods too, each with its own best design and without
            the pins. By default that is done if the method is "auto" and nothing is pinned.
        progress: Is called with the images done and the images in all, in each step that runs them.
        on_step: Is called with the name of each step as it begins.

    Returns:
        The run, with the design, each layer's plan and counts, and any answers.

    Raises:
        DoesNotFitError: The design is too large for the device, or no design holds some layer.
        UnsupportedError: The model cannot be followed, or is too large to emulate.
        BadFileError: A file is missing or damaged.
        NeurosarError: An argument is wrong, or the images do not suit the model.

    Example:
        ```python
        import torch
        from torch import nn

        import neurosar

        model = nn.Sequential(nn.Conv2d(1, 8, 5), nn.ReLU(), nn.Flatten(), nn.Linear(1152, 4))
        run = neurosar.fpga.emulate(model, torch.rand(8, 1, 16, 16), target="zynq7020", bits=12)
        print(run.cycles, run.predictions, neurosar.report(run).energy)
        ```
    """

    def tell(step: str) -> None:
        _log.info(step)
        if on_step:
            on_step(step)

    pinned = None if design is None else load_design(design)
    fpga = as_built(load_fpga(target), pinned)
    goal = {"objective": objective, "batch": batch}
    pins = {"fft_size": fft_size, "p": p, "spectra": spectra}
    wishes = Wishes.of(fpga, method, bits, max_changed, headroom, compare, goal, pinned, **pins)
    if data is None:
        _refuse_without_data(
            labels=labels,
            readout=readout,
            part=part,
            limit=limit,
            mean=mean,
            std=std,
            calibration=calibration,
            max_changed=max_changed,
        )
    elif limit is not None:
        whole_number("limit", limit, 1)

    shape = None if input_shape is None else image_shape(input_shape)
    dataset = None if data is None else images.open_images(data, part)
    tell("Reading the model")
    subject = _subject(
        model,
        shape,
        data_shape=images.shape_of(dataset, shape) if dataset else None,
        checkpoint=checkpoint,
        checkpoint_key=checkpoint_key,
        arguments=arguments,
        pretrained=pretrained,
    )
    cnn, notes = subject.cnn, [*subject.cnn.notes, *subject.notes]
    members: dict[str, Any] = {}
    if subject.is_random:
        notes.append(_random_note(dataset is not None))
    if dataset:
        tell("Checking the data")
        normalisation = images.normalisation_of(mean, std, cnn.input_shape[0])
        samples = images.Samples.of(dataset, subject, normalisation, limit)
        _require_room(cnn, samples.count)
        members, of_labels = samples.labelled(subject, labels, readout)
        survey = samples.survey()
        notes += [*samples.notes, *of_labels, samples.scaling(survey.ranging)]
        members |= {"data": samples.name, "synthetic": dataset.synthetic}
        members["images_hash"], source = survey.digest, None
        members["data_file"] = Path(data) if isinstance(data, str | Path) and not limit else None
        if apart := images.calibration_set(calibration, data, part):
            survey = images.Samples.of(apart, subject, normalisation, None).survey()
            source = apart.name if survey.digest != members["images_hash"] else None
        notes += [] if is_quantised(cnn) else [_calibration_note(cnn, survey.ranging, source)]
        tell("Searching")
        task = members["task"]
        found, datapath = wishes.on_images(cnn, survey.ranging, survey.trial, task, tell)
        members |= _answers(datapath, samples, tell, progress or (lambda *_: None))
        first = next(samples.batches(min(found.schedule.batch, _STORED_IMAGES)))
        members["deployment"] = datapath.deployment(first, samples.normalisation)
        unseen = np.delete(np.arange(samples.count), [] if source else survey.used)
        outputs = (members[each][unseen] for each in ("float_output", "output"))
        found.notes.extend(wishes.verdict(cnn, task, *outputs))
    else:
        tell("Searching")
        found = wishes.without_images(cnn)
    _log.info("%s takes %d cycles a batch on %s", cnn.name, found.schedule.cycles, fpga.name)
    members |= {"method": wishes.method, "objective": wishes.request().objective}
    members |= {"other_methods": found.others, "notes": (*notes, *found.notes)}
    return FpgaRun.of(cnn, fpga, found.schedule, **members)


def _subject(
    model: object, shape: Shape | None, data_shape: Shape | None, **options: Any
) -> Subject:
    if not isinstance(model, Cnn | Subject):
        from neurosar.fpga.importing.sources import import_model  # which loads torch

        return import_model(model, shape, data_shape=data_shape, **options)
    subject = model if isinstance(model, Subject) else Subject(model)
    if shape not in (None, subject.cnn.input_shape) or any(options.values()):
        raise NeurosarError(
            f"{subject.cnn.name} is imported already, so its weights and its input shape "
            f"{list(subject.cnn.input_shape)} are fixed. Pass the model itself."
        )
    return subject


def _refuse_without_data(**options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise NeurosarError(f"{given[0]} goes with data (--data).")


def _require_room(cnn: Cnn, samples: int) -> None:
    if (needed := 8 * samples * int(np.prod(cnn.layers[-1].shape))) > MAX_RESULT_BYTES:
        raise UnsupportedError(
            f"The outputs for {samples:,} images would take {needed / 2**30:,.0f} GiB; the limit "
            f"is {MAX_RESULT_BYTES >> 30} GiB. Use fewer, with limit (--limit)."
        )


def _random_note(has_data: bool) -> str:
    if has_data:
        return Finding(
            "random-weights",
            "The weights are random, so there is no accuracy, and the agreement with float and the "
            "overflows are not those of a trained model. Pass --pretrained or a checkpoint.",
        )
    return "The weights are random. Cycles, traffic and energy do not depend on them."


def _calibration_note(cnn: Cnn, ranging: np.ndarray, source: str | None) -> str:
    count, which = len(ranging), "Each layer's range"
    if cnn.grids:
        which = "What the file leaves in floats is quantised here. Its range"
    if source:
        return (
            f"{which} was set on {count} images of {source}, with values from "
            f"{ranging.min():.3g} to {ranging.max():.3g}."
        )
    return (
        f"{which} was set on {count} of the measured images, so other images may "
        "overflow more. --calibration takes separate ones."
    )


def _answers(
    datapath: Datapath, samples: images.Samples, tell: Step, progress: Progress
) -> dict[str, Any]:
    """Runs the images in fixed and in floating point, and returns those members of the run."""
    tell("Running in fixed point")
    fixed, overflows = datapath.run(images.InOrder(samples), progress)
    tell("Running in floating point")
    exact, done = np.empty_like(fixed), 0
    for part in chunks(datapath.cnn, images.InOrder(samples)):
        exact[done : done + len(part)] = evaluate(datapath.cnn, part)
        done += len(part)
        progress(done, samples.count)
    return {
        "output": as_results(fixed),
        "float_output": as_results(exact),
        "overflows": {name: sum(overflows.get(name, {}).values()) for name in datapath.cnn.shapes},
    }
