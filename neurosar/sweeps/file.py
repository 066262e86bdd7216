"""The sweep file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from neurosar.errors import BadFileError
from neurosar.sweeps.measures import MEASURES, measure_name
from neurosar.sweeps.settings import Grid, Text, checked_grid, listed, setting_name
from neurosar.targets.figures import Section
from neurosar.targets.reading import read_yaml, validated

VERSION = 1
MAX_FILE_BYTES = 1 << 20
PAPERS = Path(__file__).with_name("papers")

CheckedGrid = Annotated[Grid, BeforeValidator(checked_grid)]
MeasureName = Annotated[str, AfterValidator(measure_name)]
Columns = Annotated[list[MeasureName], BeforeValidator(listed)]
SettingNames = Annotated[
    list[Annotated[str, AfterValidator(setting_name)]], BeforeValidator(listed)
]
Texts = Annotated[list[Text], BeforeValidator(listed)]


class RowSpec(Section):
    """In the file, `published` stands among the row's settings."""

    grid: CheckedGrid = Field(default={})
    published: dict[MeasureName, FiniteFloat] = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _apart(cls, given: object) -> dict[str, object]:
        if not isinstance(given, Mapping):
            return {"grid": given}
        settings = {key: value for key, value in given.items() if key != "published"}
        return {"grid": settings, "published": given.get("published", {})}

    @model_validator(mode="after")
    def _shares(self) -> "RowSpec":
        for name, value in self.published.items():
            if value < 0 and not name.endswith("r2"):
                raise ValueError(f"the published {name} must be greater than or equal to 0")
            if MEASURES[name].unit == "%" and value > 1:
                raise ValueError(f"the published {name} is a share from 0 to 1, not {value:g}")
        return self


class TableSpec(Section):
    title: str = ""
    grid: CheckedGrid = Field(default={})
    rows: list[RowSpec] = Field(default=[], max_length=10_000)
    columns: Columns = Field(default=[])
    named_by: SettingNames = Field(default=[])
    notes: Texts = Field(default=[])


class Synthetic(Section):
    chips: int = Field(ge=12, le=100_000)
    size: int = Field(ge=8, le=256)


class Quick(Section):
    grid: CheckedGrid = Field(default={})
    only: Texts = Field(default=[])
    synthetic: Synthetic | None = None
    """What stands in where no data is given."""


class SweepFile(TableSpec):
    """Its grid, rows, columns and names serve each table that has none of its own."""

    format_version: int = Field(default=VERSION, ge=1, le=VERSION)
    published_in: str = ""
    front_by: str = ""
    tables: dict[Annotated[Text, BeforeValidator(str)], TableSpec] = Field(
        default={}, max_length=1000
    )
    quick: Quick | None = None

    @model_validator(mode="after")
    def _has_source(self) -> "SweepFile":
        rows = [row for table in (self, *self.tables.values()) for row in table.rows]
        if not self.published_in and any(row.published for row in rows):
            raise ValueError("rows have published figures, so say where under 'published_in'")
        return self


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PAPERS.glob("*.yaml"))}


def read_sweep(given: str | Path | Mapping[str, Any]) -> tuple[SweepFile, Path | None]:
    """Read the sweep with this path, name or content, and give its file too if it has one."""
    if isinstance(given, Mapping):
        return validated(given, SweepFile, "This is not a valid sweep"), None
    path = Path(given) if Path(given).is_file() else shipped().get(str(given).lower())
    if path is None:
        raise BadFileError(
            f"There is no sweep file {given}. Give a YAML file's path, or one of: "
            f"{', '.join(shipped())}."
        )
    return read_yaml(path, SweepFile, "sweep file", MAX_FILE_BYTES), path
