"""Reads and writes a design as a YAML file, which users can edit and pin."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import Field, field_validator

from neurosar.errors import BadFileError
from neurosar.fpga.design import Design
from neurosar.fpga.run import FpgaRun, load_fpga_run
from neurosar.support.files import write_text
from neurosar.support.installation import BUILT_IN_DESIGNS
from neurosar.targets.reading import read_yaml, validated

VERSION = 2
"""Version 1 has only lanes, depths and words."""
MAX_FILE_BYTES = 1 << 16


class _Stored(Design):
    format_version: Annotated[int, Field(ge=1, le=VERSION)] = VERSION

    @field_validator("array", "fft", mode="before")
    @classmethod
    def _numbers(cls, unit: object) -> object:
        """Turns the file's text into integers, since a choice among numbers takes no text."""
        if not isinstance(unit, dict):
            return None if unit in ("", "null", "~") else unit
        return {
            key: int(value) if isinstance(value, str) and value.isdecimal() else value
            for key, value in unit.items()
        }


def load_design(given: Design | Mapping[str, object] | FpgaRun | str | Path) -> Design:
    """Takes a design from a `Design`, a dict, a built-in name, a YAML file, a run or its file."""
    if isinstance(given, FpgaRun):
        return given.design
    if not isinstance(given, str | Path):
        return validated(given, Design, "This is not a valid design")
    path = BUILT_IN_DESIGNS.get(str(given).lower(), Path(given))
    if not path.suffix and not path.exists():
        raise BadFileError(
            f"Unknown design '{given}'. Use {', '.join(BUILT_IN_DESIGNS)}, or a file's path."
        )
    if path.suffix.lower() in (".h5", ".hdf5"):
        return load_fpga_run(path).design
    stored = read_yaml(path, _Stored, "design file", MAX_FILE_BYTES)
    return Design(**stored.model_dump(exclude={"format_version"}))


def save_design(design: Design, path: str | Path) -> None:
    content = {"format_version": VERSION} | design.model_dump(exclude_none=True)
    write_text(Path(path), yaml.safe_dump(content, sort_keys=False))
