"""From whatever the user passes as a model to an imported CNN."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from neurosar.errors import BadFileError, NeurosarError
from neurosar.findings import Finding
from neurosar.fpga.graph import Shape, has_channels_last, image_shape
from neurosar.fpga.importing import zoo
from neurosar.fpga.importing.model import import_cnn, plain_model
from neurosar.fpga.subject import Subject
from neurosar.models.borrowing import ONE_AT_A_TIME
from neurosar.models.catalogue import BASELINES
from neurosar.models.checkpoint import load_checkpoint
from neurosar.models.model_code import build_model
from neurosar.models.trained import Description, built_in, description_of
from neurosar.support.files import is_onnx
from neurosar.support.installation import require_onnx

_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar")
_NO_MODELS = {
    ".py": "Name the class in it too, as FILE.py:CLASS.",
    **dict.fromkeys((".tflite", ".keras", ".pb"), "Convert it to ONNX, as tf2onnx does."),
    ".nir": "It holds a spiking network: use neurosar convert.",
    **dict.fromkeys(
        (".h5", ".hdf5", ".npz"), "Data go with --data, and a run with --design or neurosar report."
    ),
}


def _is_checkpoint(model: object) -> bool:
    """Tell a file from a model's name. A library's name wins over a file without a suffix."""
    if isinstance(model, Path):
        return True
    if not isinstance(model, str):
        return False
    suffix = Path(model).suffix.lower()
    return suffix in _SUFFIXES or (Path(model).is_file() and (bool(suffix) or "/" in model))


def import_model(
    model: Any,
    input_shape: Shape | None = None,
    *,
    data_shape: Shape | None = None,
    checkpoint: str | Path | Mapping[str, Any] | None = None,
    checkpoint_key: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    pretrained: bool | None = None,
) -> Subject:
    """The input shape is the one asked for, or else the checkpoint's, the data's or the model's."""
    if isinstance(model, str | Path) and (advice := _NO_MODELS.get(Path(model).suffix.lower())):
        raise BadFileError(f"{model} is no model that can be emulated. {advice}")
    if is_onnx(model):
        if checkpoint is not None or checkpoint_key or arguments or pretrained:
            raise NeurosarError(
                f"{model} holds its own layers and weights. Leave out the checkpoint, its key, "
                "the arguments and pretrained."
            )
        require_onnx()
        from neurosar.fpga.importing.onnx_files.importing import import_onnx

        return import_onnx(Path(model), input_shape, data_shape)
    if _is_checkpoint(model):
        if checkpoint is not None:
            raise NeurosarError(f"{model} is a file of weights. Name the model in its place.")
        model, checkpoint = None, Path(model)
    if checkpoint is None and checkpoint_key is not None:
        raise NeurosarError("checkpoint_key (--key) goes with a checkpoint.")
    described = None if checkpoint is None else description_of(checkpoint)
    is_flat = described and input_shape and len(described.input_shape) < 3  # an MLP for a chip
    trained_shape = image_shape(described.input_shape) if described and not is_flat else None
    shape = input_shape or trained_shape or data_shape
    listed = zoo.look_up(model) if isinstance(model, str) and ":" not in _bare(model) else None
    if pretrained and (not listed or checkpoint is not None):
        raise NeurosarError("pretrained goes with a torchvision or timm name, and no checkpoint.")

    with ONE_AT_A_TIME, torch.random.fork_rng(devices=()):
        torch.default_generator.manual_seed(0)
        if listed:
            shape = shape or listed.input_shape
            if has_channels_last(shape):
                raise NeurosarError(
                    f"The input shape {list(shape)} would have {shape[0]} channels. Give channels, "
                    f"rows and columns: {shape[2]},{shape[0]},{shape[1]}."
                )
            if pretrained is None:
                pretrained = listed.names_weights and checkpoint is None and data_shape is not None
            module, name = listed.build(shape[0], pretrained, dict(arguments or {})), listed.name
        else:
            module, name = _own(model, checkpoint, described, dict(arguments or {}))
        is_untrained = isinstance(model, str) and checkpoint is None and not pretrained
        is_random = is_untrained and bool(
            listed or (data_shape and _differ(module, build_model(model, dict(arguments or {}))))
        )
        if checkpoint is not None:
            load_checkpoint(module, checkpoint, checkpoint_key)
    shape = shape or getattr(module, "pretrained_cfg", {}).get("input_size")
    if shape is None:
        raise NeurosarError(
            f"{name} does not say what it takes. Give input_shape (--input-shape), such as "
            "3,224,224, or data."
        )
    subject = Subject(import_cnn(module, shape, name, checkpoint is not None), module=module)

    if described:
        notes = _other_size(name, trained_shape, shape, data_shape)
        classes, preprocessing = tuple(described.classes), described.preprocessing
        return replace(subject, classes=classes, preprocessing=preprocessing, notes=notes)
    if listed and pretrained:
        notes = _other_size(name, listed.input_shape, shape, data_shape)
        return replace(subject, normalisation=listed.normalisation, notes=notes)
    if is_random:
        return replace(subject, is_random=True)
    if is_untrained:
        notes = (f"No checkpoint was loaded: the weights are those that {model} starts with.",)
        subject = replace(subject, notes=notes if data_shape else ())
    is_usual = any(
        type(each).__module__.split(".")[0] in zoo.LIBRARIES for each in module.modules()
    )
    return replace(subject, is_usually_normalised=is_usual)


def _differ(first: nn.Module, second: nn.Module) -> bool:
    """Whether two builds of one model have other weights, which were then drawn at random."""
    pairs = zip(first.parameters(), second.parameters(), strict=False)
    return any(is_lazy(one) or not torch.equal(one, other) for one, other in pairs)


def _bare(name: str) -> str:
    return name.removeprefix("hf_hub:").removeprefix("hf-hub:")


def _own(
    model: Any, checkpoint: object, described: Description | None, arguments: dict[str, Any]
) -> tuple[nn.Module, str]:
    """Build a model that no library lists, before any checkpoint is loaded into it."""
    if isinstance(model, str):
        name = model.rpartition(":")[2]
        stored = described.arguments if described and described.own_model == name else {}
        # The name may be that of a model which the caller's program holds too.
        module = build_model(model, stored | arguments)
        return module if checkpoint is None else plain_model(module), name
    if arguments:
        raise NeurosarError("arguments (--arg) go with the name of a model.")
    if model is not None or checkpoint is None:
        # The checkpoint must not overwrite the caller's weights.
        module = plain_model(model) if checkpoint is not None else model
        config = getattr(module, "pretrained_cfg", {})
        return module, config.get("architecture") or type(module).__name__
    if described is None or described.model is None:
        raise NeurosarError(
            f"{checkpoint} does not name its model. Add --model FILE.py:CLASS or --model NAME; "
            "in Python, emulate(model, checkpoint=path)."
        )
    if described.model not in BASELINES:
        raise BadFileError(
            f"{checkpoint} holds {described.model}, a spiking network. Use neurosar convert."
        )
    classes, shape = len(described.classes), tuple(described.input_shape)
    return built_in(described.model, classes, shape, described.arguments), described.model


def _other_size(
    name: str, trained: Shape | None, shape: Shape, data_shape: Shape | None
) -> tuple[str, ...]:
    if data_shape is None or trained is None or trained == shape:
        return ()
    return (
        Finding("resized", f"{name} was trained on images of {list(trained)}, not {list(shape)}."),
    )
