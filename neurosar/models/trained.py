"""What a checkpoint from `neurosar train` says about its model."""

import json
import threading
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from neurosar.errors import BadFileError, NeurosarError, NoNeurons
from neurosar.models.catalogue import BASELINES, MODELS, choose, fetch
from neurosar.models.checkpoint import read_checkpoint
from neurosar.network.readout import Readout

VERSION = 2
"""Version 1 has no readout and no step time."""
MAX_HEADER_BYTES = 1 << 18
"""The largest description, measured as JSON and without the record of the training."""
_SPARE_PARAMETERS = 1 << 24
"""Up to here a model that its weights do not fit is built, so that the misfit can be named."""


class Description(BaseModel, frozen=True):
    model: str | None
    """A name in the catalogue, or None for a user's own model."""
    own_model: str | None = None
    """The name of the user's class. It is compared, never looked up."""
    arguments: dict[str, Any]
    steps: PositiveInt
    input_shape: list[PositiveInt]
    input_kind: Literal["spikes", "values"] = "spikes"
    output: int | str = 0
    classes: list[str]
    readout: str | dict[str, Any] = ""
    """Its words, if it has any, or what is known of a function."""
    step_time: float | None = Field(None, gt=0, allow_inf_nan=False)
    preprocessing: dict[str, Any] | None
    training: dict[str, Any] = {}
    """The settings, curves and scores, for the record."""

    def asked_readout(self) -> str | Readout | None:
        if isinstance(self.readout, str):
            return self.readout or None
        try:
            return Readout.from_content(self.readout | {"function": None})
        except KeyError as error:
            raise BadFileError(f"The checkpoint's readout lacks {error}. Save it again.") from None


def description_of(checkpoint: str | Path | Mapping[str, Any]) -> Description | None:
    """Read a checkpoint's description. One that another program wrote has none."""
    is_file = not isinstance(checkpoint, Mapping)
    content = checkpoint if isinstance(checkpoint, Mapping) else read_checkpoint(Path(checkpoint))
    label = checkpoint if is_file else "The checkpoint"
    if not isinstance(content, Mapping) or not isinstance(content.get("neurosar"), Mapping):
        return None
    header = content["neurosar"]
    _require_plain({key: value for key, value in header.items() if key != "training"}, label)
    if header.get("version") not in range(1, VERSION + 1):
        raise BadFileError(
            f"{label} has format version {header.get('version')}; this release reads up to "
            f"{VERSION}. Upgrade neurosar."
        )
    try:
        described = Description.model_validate(header)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadFileError(
            f"{label} is damaged at '{first['loc'][0]}': {first['msg']}. Copy or save it again."
        ) from None
    if described.model is not None:  # `train` would run a FILE.py:CLASS
        choose(MODELS, described.model, "built-in model")
    return described


def _require_plain(header: dict[str, Any], label: object) -> None:
    """A pickle can hold tensors anywhere, and lists that unfold without end."""
    try:
        sizes = accumulate(map(len, json.JSONEncoder().iterencode(header)))
        if any(size > MAX_HEADER_BYTES for size in sizes):
            raise ValueError(f"the limit is {MAX_HEADER_BYTES:,} bytes")
    except (TypeError, ValueError, RecursionError) as error:
        raise BadFileError(
            f"{label} has a damaged description of its model ({error}). Copy or save it again."
        ) from None


def built_in(
    name: str, classes: int, shape: tuple[int, ...], arguments: Mapping[str, Any]
) -> nn.Module:
    make = fetch(MODELS, name, "built-in model")
    try:
        return make(classes=classes, shape=shape, **arguments)
    except NeurosarError:
        raise
    except (TypeError, ValueError, RuntimeError, IndexError, AssertionError) as error:
        raise NeurosarError(
            f"Cannot build {name} with {dict(arguments)}: {error}. See docs/train.md for its "
            "arguments."
        ) from error


def model_from(path: Path) -> nn.Module:
    """Build the built-in model that a checkpoint names, without its weights."""
    described = description_of(path)
    if described is None or described.model is None:
        raise NeurosarError(
            f"{path} does not name a built-in model, so it needs its model too: "
            "convert(model, example, checkpoint=path), or --model FILE.py:CLASS."
        )
    if described.model in BASELINES:
        raise NoNeurons(f"{path} holds {described.model}, which has no spiking neurons.")
    shape = tuple(described.input_shape)
    room, thread = _SPARE_PARAMETERS + path.stat().st_size, threading.get_ident()

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        """This runs before the parameter is filled, and so before it takes memory."""
        nonlocal room
        if threading.get_ident() == thread and (room := room - parameter.numel()) < 0:
            raise BadFileError(
                f"{path} describes a model far larger than the weights in it. Save it again."
            )

    with register_module_parameter_registration_hook(count):
        return built_in(described.model, len(described.classes), shape, described.arguments)


def stored_arguments(path: Path, model: str) -> dict[str, Any]:
    """Return the constructor's arguments, if `model`, as FILE.py:CLASS, is what was trained."""
    described = description_of(path)
    is_same = described and described.own_model == model.rpartition(":")[2]
    return described.arguments if described and is_same else {}
