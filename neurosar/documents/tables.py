"""Tables whose numbers keep their units and full precision until a format writes them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from neurosar.support.text import si

PLAIN = "1"
"""The unit of a number that is written as it is, with no prefix."""


@dataclass(frozen=True)
class Number:
    value: float
    unit: str = ""
    """It is an SI unit, empty for a count, or "%" for a share."""
    is_change: bool = False

    def __str__(self) -> str:
        if self.unit == "%":
            if 0 < self.value < 0.001 and not self.is_change:
                return "<0.1%"
            # Adding 0 makes a rounded -0 plain.
            return f"{round(self.value, 3) + 0:+.1%}" if self.is_change else f"{self.value:.1%}"
        if self.unit == PLAIN:
            return f"{self.value:.3f}" if 0.1 <= abs(self.value) < 10 else f"{self.value:.3g}"
        exact = isinstance(self.value, int) and self.unit in ("", "bits")
        return f"{self.value:,} {self.unit}".strip() if exact else si(self.value, self.unit)


Cell = str | Number


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    """The first cell names the row."""
    notes: Sequence[str] = ()
    is_detail: bool = False
    """Whether it is too long to read. A page folds it up, and Markdown and LaTeX leave it out."""

    @property
    def text_columns(self) -> list[int]:
        columns = enumerate(zip(*self.rows, strict=True))
        return [i for i, column in columns if not any(isinstance(x, Number) for x in column)]


def cell(value: float | None, unit: str = "") -> Cell:
    """A number, or an empty cell for None."""
    return "" if value is None else Number(value, unit)


def cells(values: Iterable[float | None], unit: str = "") -> list[Cell]:
    return [cell(value, unit) for value in values]


def si_unit(unit: str) -> str:
    """Spell a `Number`'s unit as it applies to the bare value in a CSV or JSON file."""
    return {"%": "fraction", "/s": "1/s"}.get(unit, unit)
