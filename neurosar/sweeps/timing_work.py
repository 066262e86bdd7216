"""The step that times a CNN on this machine, and scores it under the same method."""

import platform
from typing import Any

import numpy as np
import torch
from torch import nn

from neurosar.errors import NeurosarError
from neurosar.findings import Finding
from neurosar.fpga import samples
from neurosar.fpga.convs.timing import Infer, running, timed
from neurosar.fpga.importing.sources import import_model
from neurosar.fpga.methods import TENSORRT, Method
from neurosar.fpga.subject import ShapeRefused, Subject
from neurosar.support.files import is_onnx
from neurosar.sweeps.fpga_work import REFUSED, model_from
from neurosar.sweeps.steps import Outcome
from neurosar.sweeps.torch_threads import torch_threads
from neurosar.sweeps.work import SCORES, scored_part, shape_of
from neurosar.training.loop import find_device
from neurosar.training.seeding import seeded

_FIGURES = ("measured_time", "time_deviation", "torch_accuracy")
_NOT_MEASURED = "not measured"
_BATCH = 16


def time(
    product: None,
    method: str,
    repeats: int,
    threads: int,
    device: str,
    has_tensorrt: bool,
    data: str | None = None,
    limit: int | None = None,
    input_shape: str | None = None,
    fft_size: int | None = None,
    p: int | None = None,
    **model: Any,
) -> Outcome:
    """`has_tensorrt` is an argument so that installing it makes the step stale."""
    figures: dict[str, Any] = {} if data else dict.fromkeys(SCORES, _NOT_MEASURED)
    figures |= dict.fromkeys(_FIGURES, _NOT_MEASURED)
    if method == "auto":
        return Outcome(figures, ("auto chooses for an FPGA, so it is not timed.",))
    notes, place = list[str](), find_device(device)
    if method == TENSORRT:
        figures |= dict.fromkeys(("cycles", "latency", *SCORES), "no FPGA")
        if not has_tensorrt:
            return Outcome(figures, ("TensorRT is not installed.",))
        if place.type == "cpu" and torch.cuda.is_available():
            place = find_device("cuda")
            text = "Only TensorRT ran on the GPU. Set device=cuda to compare."
            notes.append(Finding("other-device", text))
    elif fft_size and not Method.named(method).splits:
        fft_size = None  # torch's transform holds the whole map
    dataset = samples.open_images(data, scored_part(data)) if data else None
    shape: Any = shape_of(input_shape)
    with torch_threads(threads), seeded(0):
        source, options = model_from(shape, **model)
        if is_onnx(source):
            return Outcome(figures, ("Not timed: only a torch model's convolutions are replaced.",))
        try:
            data_shape = samples.shape_of(dataset, shape) if dataset else None
            subject = import_model(source, shape, data_shape=data_shape, **options)
        except ShapeRefused as reason:
            return Outcome(figures | dict.fromkeys(_FIGURES, REFUSED), (str(reason),))
        images = dataset and samples.Samples.of(dataset, subject, None, limit)
        labels = images.labelled(subject, None)[0]["labels"] if images else None
        cnn = _for_inference(subject, is_trained="checkpoint" in model)
        example = torch.rand(1, *subject.cnn.input_shape).to(place)
        try:
            with running(cnn, method, example, fft_size=fft_size, p=p) as infer:
                timing = timed(infer, example, repeats)
                if images and labels is not None and labels.shape == (images.count,):
                    figures["torch_accuracy"] = np.mean(_answers(infer, images, place) == labels)
        except (NeurosarError, torch.cuda.OutOfMemoryError) as reason:
            return Outcome(figures, (f"Not timed: {reason}",))
    figures |= {"measured_time": timing.mean, "time_deviation": timing.deviation}
    notes.append(f"Timed {repeats} times on {_machine(place, threads)}, torch {torch.__version__}.")
    return Outcome(figures, tuple(notes))


def _for_inference(subject: Subject, is_trained: bool) -> nn.Module:
    cnn = subject.module
    if not is_trained:
        # Without statistics, activations can fade to subnormal numbers, which are far slower.
        torch.optim.swa_utils.update_bn([torch.rand(8, *subject.cnn.input_shape)], cnn)
    for block in list(cnn.eval().modules()):
        # MobileOne and GhostNetV3 train with branches that merge into one convolution.
        if type(block).__module__.startswith("timm.") and hasattr(block, "reparameterize"):
            block.reparameterize()
    return cnn


def _answers(infer: Infer, images: samples.Samples, place: torch.device) -> np.ndarray:
    outputs = (infer(torch.tensor(batch, device=place)) for batch in images.batches(_BATCH))
    return np.concatenate([output.flatten(1).argmax(1).cpu().numpy() for output in outputs])


def _machine(place: torch.device, threads: int) -> str:
    if place.type == "cuda":
        return torch.cuda.get_device_name(place)
    kind = f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"
    return f"{threads} thread(s) of a CPU ({kind})"
