"""Importing a model: a traced pass, the exact rewrites, and a second pass to check them."""

import logging
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from neurosar.errors import NeurosarError, UnsupportedError, some_names
from neurosar.findings import Finding
from neurosar.fpga.convs.replace import plain_copy
from neurosar.fpga.graph import Cnn, Conv, Host, Reshape, image_shape
from neurosar.fpga.importing import checks
from neurosar.fpga.importing.fusing import Fuser
from neurosar.fpga.importing.grids import with_grids
from neurosar.fpga.importing.host_runs import merge_host_layers
from neurosar.fpga.importing.operations import as_map
from neurosar.fpga.importing.tracing import CnnTracer, Ending
from neurosar.fpga.importing.written_out import recognise
from neurosar.fpga.subject import ShapeRefused
from neurosar.models.borrowing import ONE_AT_A_TIME
from neurosar.models.unsaved import unloaded_tensors
from neurosar.support.tensors import from_torch
from neurosar.tracing.tracer import Unsupported

_ABOUT_SIZES = re.compile(r"shape|size|dim|channel|height|width|\dD\b|unpack", re.IGNORECASE)
"""How torch's layers and the libraries' models word their refusal of an image."""

_log = logging.getLogger(__name__)


def import_cnn(
    model: nn.Module, input_shape: Sequence[int], name: str | None = None, is_loaded: bool = False
) -> Cnn:
    """Read what a model computes in eval mode as layers that the emulator runs.

    The model is left as it is. Each layer is checked against it on a second image.

    Args:
        model: A torch module that takes a batch of images. If it returns several tensors,
            all are computed, and the first is the output.
        input_shape: The channels, rows and columns of one image.
        name: What to call the network. The default is the name of the model's class.
        is_loaded: Whether the weights came from a checkpoint. The model is then refused if it
            computes with weights that no checkpoint can hold.

    Returns:
        The layers, with BatchNorms and activations fused and parallel branches merged. An operator
        that the accelerator lacks becomes a layer of the host.

    Raises:
        UnsupportedError: The model does something that the emulator cannot run.
        NeurosarError: The model does not run on images of this shape, or gives NaN.

    Example:
        ```python
        cnn = import_cnn(torch.nn.Conv2d(1, 8, 3), (1, 16, 16))
        print(cnn.layers[-1].shape)  # (8, 14, 14)
        ```
    """
    shape = image_shape(input_shape)
    with inferring():
        model = plain_model(model)
        name = name or type(model).__name__
        _log.info("Following %s on an image of %s", name, list(shape))
        seeded = torch.Generator().manual_seed(0)
        images = torch.rand(2, *shape, generator=seeded, dtype=torch.float32)
        images[1] = 4 * images[1] - 2
        signed = output_of(model, name, images[1:].clone()).clone()
        if not signed.isfinite().all():  # A logarithm or a root of the image takes no negative one.
            images[1] = 1 - images[0] / 2
            signed = output_of(model, name, images[1:].clone()).clone()
        if not signed.isfinite().all():
            raise NeurosarError(f"{name} gives NaN or infinity on a test image. Check its weights.")
        unloaded = unloaded_tensors(model) if is_loaded else {}
        tracer, output, (_, softmax, argmax) = _traced(model, images[:1], name, unloaded)
        draft, steps = tracer.draft, dict(tracer.draft.layers)
        recognise(draft)
        fuser = Fuser(draft)
        fuser.run()
        merge_host_layers(draft, tracer.whole_numbers)
        layers = draft.named()
        read = {source for layer in layers for source in layer.inputs}
        others = tuple(layer.name for layer in layers[:-1] if layer.name not in read)
        cnn = Cnn(name, shape, layers, softmax=softmax, argmax=argmax, other_outputs=others)
        cnn = replace(cnn, notes=_notes(cnn, fuser.merged_branches))
        if not any(isinstance(layer.operation, Conv) for layer in cnn.layers):
            raise UnsupportedError(f"{name} runs no convolution and no linear layer on the image.")

        names = dict(zip(draft.layers, cnn.shapes, strict=True))
        again, last, _ = _traced(model, images[1:], name, unloaded, names.keys() - fuser.altered)
        checks.require_same_steps(name, steps, again.draft)
        maps = {names[key]: values for key, values in again.maps.items()}
        maps |= {} if cnn.left_off else {cnn.layers[-1].name: from_torch(last)}
        checks.require_same_maps(cnn, images[1:].numpy(), maps)
        run = partial(output_of, model, name)
        checks.require_independent_images(name, run, images, [output, signed])
    return with_grids(cnn)


def _traced(
    model: nn.Module, image: Tensor, name: str, unloaded: dict[int, str], kept: Container[str] = ()
) -> tuple[CnnTracer, Tensor, Ending]:
    """Return the tracer, the model's output, and what was taken off its end."""
    followed = image.clone()
    tracer = CnnTracer(followed, unloaded, kept)
    try:
        with tracer.hooked(model):
            returned = tracer.run(model, followed)
    except (NeurosarError, MemoryError):
        raise
    except Exception as error:
        output_of(model, name, image.clone())  # If it fails unwatched too, the fault is its own.
        raise tracer.cannot_follow(error) from error
    output, *others = _tensors(returned, name)
    return tracer, output.clone(), _finish(tracer, output, others, name)


def _notes(cnn: Cnn, merged_branches: int) -> tuple[str, ...]:
    notes: list[str] = []
    hosts = {x.name: x.operation for x in cnn.layers if isinstance(x.operation, Host)}
    if operators := dict.fromkeys(name for each in hosts.values() for name in each.operators):
        text = (
            f"The accelerator lacks {', '.join(operators)}, so the host computes "
            f"{some_names(list(hosts))} in floating point. The transfers and the host's calls are "
            "counted. Its computing is left out, so the real time and energy are higher."
        )
        notes.append(Finding("host-work", text))
    if cnn.other_outputs:
        notes.append(
            f"The model returns {len(cnn.other_outputs) + 1} tensors. All are counted, and the "
            "outputs and metrics are those of the first."
        )
    if merged_branches:
        notes.append(
            f"{merged_branches} parallel branches were merged into the convolutions beside "
            "them, as for deployment. The function is the same."
        )
    if cnn.left_off:
        notes.append(
            f"The final {cnn.left_off} is left to the host and is not counted. "
            "The outputs are the scores before it."
        )
    return tuple(notes)


@contextmanager
def inferring() -> Iterator[None]:
    with (
        ONE_AT_A_TIME,
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=()),
    ):
        yield


def plain_model(model: Any) -> nn.Module:
    """Make a float32 copy of the model on the CPU, in eval mode."""
    if not isinstance(model, nn.Module):
        raise NeurosarError(
            f"The model must be a torch.nn.Module, and is a {type(model).__name__}. "
            "Build it and load its weights first."
        )
    while hasattr(model, "_orig_mod") or isinstance(model, nn.DataParallel):
        model = model.module if isinstance(model, nn.DataParallel) else model._orig_mod
    if any(tensor.is_meta for tensor in model.parameters()):
        raise NeurosarError("The model is on the meta device, so it has no weights. Load them.")
    if any(type(each).__module__.startswith("snntorch.") for each in model.modules()):
        raise UnsupportedError(f"{type(model).__name__} has spiking neurons. Use neurosar convert.")
    model = plain_copy(model).to("cpu", torch.float32)
    model.eval()  # whose overrides do not all return the model
    return model


def output_of(model: nn.Module, name: str, images: Tensor) -> Tensor:
    try:
        returned = model(images)
    except (NeurosarError, MemoryError):
        raise
    except Exception as error:
        said = f"{type(error).__name__}: {error}"
        is_refusal = isinstance(error, RuntimeError | ValueError | AssertionError | IndexError)
        if is_refusal and _ABOUT_SIZES.search(str(error)):
            raise ShapeRefused(
                f"{name} does not run on an image of {list(images.shape[1:])} (channels, rows, "
                f"columns). Check the input shape. {said}"
            ) from error
        raise NeurosarError(
            f"neurosar runs a copy of {name} on the CPU, in float32 and in eval mode, with images "
            f"of {list(images.shape[1:])}. That failed with {said}"
        ) from error
    return _tensors(returned, name)[0]


def _tensors(returned: object, name: str) -> list[Tensor]:
    if not (tensors := [leaf for leaf in tree_leaves(returned) if isinstance(leaf, Tensor)]):
        raise UnsupportedError(
            f"{name} returns no tensor in eval mode, alone or in a tuple, list or dict. "
            "Wrap it in a module that returns the one to emulate."
        )
    return tensors


def _finish(tracer: CnnTracer, output: Tensor, others: list[Tensor], name: str) -> Ending:
    """Keep only the layers that the outputs need, and return what was taken off."""
    draft, origins = tracer.draft, tracer.origins
    if not origins.follows(output):
        raise UnsupportedError(
            f"The output of {name} does not come from torch operations on the image."
        )
    draft.label = "output"
    ending = tracer.endings.get(origins.whole(output) or "", Ending(""))
    try:
        ends = [origins.read(x, as_map(x.shape)) for x in others if origins.follows(x)]
        ends.append(ending.scores or origins.read(output, as_map(output.shape)))
    except Unsupported as limit:
        raise UnsupportedError(f"The output of {name} is not supported {limit}.") from None
    if len(ends) > 1:  # Each gets a layer that nothing reads, and that no rewrite takes away.
        ends = [draft.add(Reshape(), (end,), draft.shape(end)) for end in ends]
    draft.keep_only_for(*ends)
    if refusals := [tracer.refusals[key] for key in draft.layers if key in tracer.refusals]:
        raise UnsupportedError(refusals[0])
    return ending
