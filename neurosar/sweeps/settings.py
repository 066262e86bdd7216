"""What a sweep can vary. Each setting takes one value or a list; unset, it has its usual one."""

import json
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from neurosar.errors import NeurosarError
from neurosar.models.catalogue import literal, spelt
from neurosar.network.readout_choice import check_readout
from neurosar.support.installation import BUILT_IN_DESIGNS

MAX_VALUES = 10_000

Point = dict[str, Any]
"""One value for each setting that is set."""
Grid = dict[str, list[Any]]


def listed(given: Any) -> list[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(given) if isinstance(given, list | tuple | range) else [given]


def _one_text(given: Any) -> Any:
    if isinstance(given, str) and "," in given:
        raise ValueError("write several values as a list, in brackets: [a, b]")
    return given


def _name_or_file(given: str) -> str:
    return given if _is_file(given) else spelt(_one_text(given))


def _is_file(text: str) -> bool:
    return Path(text).suffix.lower() in (".yaml", ".yml") or Path(text).name != text


def _name_or_code(given: str) -> str:
    return given if _is_code(given) else spelt(_one_text(given))


def _is_code(text: str) -> bool:
    return ":" in text or text.endswith(".py")


def _shape(given: object) -> str:
    # Without an x, [2, 64, 64] would pass for three flat shapes.
    if not re.fullmatch(r"[1-9]\d*(x|(x[1-9]\d*)+)", text := str(given).lower().replace(" ", "")):
        raise ValueError("write a shape as 2x64x64, and a flat one as 784x")
    return text.removesuffix("x")


def _readout(given: str) -> str:
    try:
        check_readout(None if names_an_object(given) else _one_text(given))
    except NeurosarError as error:
        raise ValueError(str(error)) from None
    return given


def _lower(given: object) -> object:
    return spelt(given) if isinstance(given, str) else given


def _argument(given: object) -> object:
    if isinstance(given, list | tuple):
        return [_argument(each) for each in given]
    value = literal(given) if isinstance(given, str) else given
    try:
        json.dumps(value, allow_nan=False, sort_keys=True)
    except (TypeError, ValueError):
        raise ValueError(f"{given} is no finite number, text, truth value or list") from None
    return value


Text = Annotated[str, Field(min_length=1, max_length=4096)]
Name = Annotated[Text, BeforeValidator(_one_text), AfterValidator(spelt)]
File = Annotated[
    Text, BeforeValidator(lambda given: str(given) if isinstance(given, Path) else given)
]
NameOrFile = Annotated[File, AfterValidator(_name_or_file)]
Model = Annotated[Text, AfterValidator(_name_or_code)]
Seed = Annotated[int, Field(ge=0, lt=1 << 64)]
_Pace = Annotated[float, Field(ge=1e-12, le=1e12)]
_Scalar = str | bool | int | float | None

TRAINING: dict[str, Any] = {
    "epochs": PositiveInt,
    "batch_size": PositiveInt,
    "input_kind": Name,
    "loss": Name,
    "optimiser": Name,
    "schedule": Name,
    "learning_rate": PositiveFloat,
    "weight_decay": NonNegativeFloat,
    "class_weights": bool,
    "validation": Annotated[float, Field(ge=0, lt=1)],
    "validation_seed": Seed,
    "best_by": Name,
}
"""These settings go to `train` as they are."""
SETTINGS: dict[str, Any] = {
    "data": File,
    "test": File,
    "checkpoint": File,
    "preset": Name,
    "model": Model,
    "fusion": Name,
    "dilation": Annotated[int, Field(ge=1, le=64)],
    "arguments": dict[str, Annotated[_Scalar | list[_Scalar], AfterValidator(_argument)]],
    "weights": File,
    "model_output": Annotated[NonNegativeInt | Text, Field(union_mode="left_to_right")],
    "readout": Annotated[Text, AfterValidator(_readout)],
    "batch_first": bool,
    "steps": PositiveInt,
    **TRAINING,
    "train_for_target": bool,
    "energy_weight": NonNegativeFloat,
    "threads": Annotated[int, Field(ge=1, le=1024)],
    "device": Annotated[Name, Field(pattern=r"^(cpu|cuda(:\d+)?)$")],
    "input_shape": Annotated[str, BeforeValidator(_shape)],
    "classes": Annotated[int, Field(ge=2, le=100_000)],
    "dt": PositiveFloat,
    "reset": Name,
    "exporter": Name,
    "snntorch_version": Text,
    "neuron": dict[str, _Scalar],
    "target": NameOrFile,
    "weight_bits": PositiveInt,
    "per_channel": bool,
    "rewrite": Name,
    "max_changed": Annotated[float, Field(ge=0, le=1)],
    "mapping": NameOrFile,
    "mismatch": Annotated[float, Field(ge=0, le=50)],
    "mismatched_chips": NonNegativeInt,
    "backend": Annotated[Name, Field(pattern="^(engine|cuda)$")],
    "design": File,
    "method": Name,
    "objective": Annotated[Name, Field(pattern="^(latency|energy)$")],
    "batch": Annotated[PositiveInt | Literal["auto"], BeforeValidator(_lower)],
    "bits": Annotated[int, Field(ge=4, le=20)],
    "fft_size": PositiveInt,
    "p": PositiveInt,
    "spectra": Annotated[Name, Field(pattern="^(stored|on-chip)$")],
    "rate": _Pace,
    "step_time": _Pace,
    "port": bool,
    "repeats": Annotated[int, Field(ge=2, le=100_000)],
    "limit": PositiveInt,
    "seed": Seed,
}
"""The type of each setting, in the order in which they make up a row's name."""

_ADAPTERS = {
    name: TypeAdapter(kind, config={"allow_inf_nan": False}) for name, kind in SETTINGS.items()
}
_MEANT = {"chip": "target", "chips": "target", "lr": "learning_rate", "optimizer": "optimiser"}


def setting_name(given: str) -> str:
    name = spelt(given).replace("-", "_")
    if name not in SETTINGS:
        close = [_MEANT[name]] if name in _MEANT else get_close_matches(name, SETTINGS, 1)
        advice = f"Did you mean '{close[0]}'?" if close else f"They are: {', '.join(SETTINGS)}."
        raise ValueError(f"there is no setting '{given}'. {advice}")
    return name


def checked_grid(given: object) -> Grid:
    """Raises ValueError, which pydantic prefixes with the grid's place in the file."""
    if not isinstance(given, Mapping):
        raise ValueError("write one setting a line, such as 'steps: [4, 8]'")
    grid: Grid = {}
    for key, values in given.items():
        name, values = setting_name(key), values if isinstance(values, range) else listed(values)
        if name in grid:
            raise ValueError(f"'{name}' is repeated")
        if not 0 < len(values) <= MAX_VALUES:
            raise ValueError(f"'{name}' has {len(values):,} values; it takes 1 to {MAX_VALUES:,}")
        grid[name] = [_checked(name, value) for value in values]
    return grid


def _checked(name: str, value: object) -> object:
    unset = ("default", "null", "~", *["none"] * (SETTINGS[name] is File))
    if value is None or (isinstance(value, str) and spelt(value) in unset):
        return None
    if name == "design":
        value = BUILT_IN_DESIGNS.get(str(value).lower(), value)
    try:
        return _ADAPTERS[name].validate_python(value)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]["msg"].removeprefix("Value error, ")
        if not isinstance(value, str):
            raise ValueError(f"'{name}': {problem}") from None
        if "," in value and "brackets" not in problem:
            problem += " (a list goes in brackets, and decimals take a point)"
        raise ValueError(f"'{name}' is '{value[:60]}': {problem}") from None


def names_an_object(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"<[a-z]+\d*>", value))


def names_a_file(name: str, value: Any) -> bool:
    kind = SETTINGS[name]
    if names_an_object(value):
        return False
    if value is None or kind is File:
        return value is not None
    return _is_code(value) if kind is Model else kind is NameOrFile and _is_file(value)


def anchored(grid: Grid, folder: Path) -> Grid:
    """Make the grid's paths absolute, so that they mean the same to a worker in another folder."""
    return {
        name: [
            str((folder / Path(value).expanduser()).absolute())
            if names_a_file(name, value)
            else value
            for value in values
        ]
        for name, values in grid.items()
    }
