"""A step of a sweep, known by the content of all that it reads."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from neurosar.data.event_files import Tree, holds_events
from neurosar.errors import NeurosarError
from neurosar.runs.provenance import file_hash
from neurosar.support.files import is_onnx, require_file, stamp
from neurosar.support.installation import require_onnx
from neurosar.sweeps.held import Held
from neurosar.sweeps.model_imports import imported_by


@dataclass(frozen=True)
class Source:
    """A file or folder of the user's, or a model's code with the user's modules that it imports."""

    given: str
    """The path, or the FILE.py:CLASS, that the step's function gets."""
    digest: str
    stamps: dict[Path, tuple[int, int]]
    """By these a worker sees that the files are still those that were hashed."""
    modules: tuple[str, ...]

    @classmethod
    def of(cls, given: str, is_code: bool = False) -> "Source":
        name, _, attribute = given.rpartition(":") if is_code else (given, "", "")
        if is_code and not name.endswith(".py"):
            raise NeurosarError(
                "Name the model as FILE.py:CLASS, so that a change to the file is noticed."
            )
        path = Path(name)
        if not is_code and path.is_dir() and holds_events(path):
            with ExitStack() as stack:
                names = Tree(path, stack).names
            listing = json.dumps([[str(each), file_hash(path / each)] for each in names])
            stamps = {path / each: stamp(path / each) for each in names}
            return cls(given, hashlib.sha256(listing.encode()).hexdigest(), stamps, ())
        require_file(path, may_be_onnx=True)
        modules = imported_by(path) if is_code else {}
        stamps = {each: stamp(each) for each in (path, *modules.values(), *_weights_beside(path))}
        digest = " ".join([*map(file_hash, stamps), attribute]).strip()
        return cls(given, digest, stamps, tuple(modules))


def _weights_beside(path: Path) -> list[Path]:
    """An ONNX file may stay the same while the weights that it points to change."""
    if not is_onnx(path):
        return []
    require_onnx()
    from neurosar.fpga.importing.onnx_files.reading import external_files

    return external_files(path)


@dataclass(frozen=True)
class Outcome:
    """What a step's function returns."""

    figures: Mapping[str, float | str] = field(default_factory=dict)
    """The keys are those of `MEASURES`. Text, such as "not measured", stands for no number."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Step:
    kind: str
    work: Callable[..., Outcome]
    """It is called in a worker with the path of the product, and the arguments as keywords."""
    arguments: Mapping[str, Any]
    """Plain values, Sources, Held objects, and Steps for their products. None is left out."""
    product: str | None = None
    """The name of the file that it writes, if any."""
    alone: bool = False
    """Whether nothing else of the sweep may run beside it, because it measures time."""

    @property
    def threads(self) -> int:
        """Sums of floats depend on how many threads share them, so this is an argument."""
        return self.arguments.get("threads") or 1

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if value is not None}

    @property
    def needs(self) -> list["Step"]:
        return [value for value in self.arguments.values() if isinstance(value, Step)]

    @property
    def sources(self) -> list[Source]:
        return [value for value in self.arguments.values() if isinstance(value, Source)]

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """All that decides the result."""

        def known_by(value: object) -> object:
            if isinstance(value, Step):
                return {"step": value.key}
            return {"sha256": value.digest} if isinstance(value, Source | Held) else value

        return {name: known_by(value) for name, value in self.given.items()}

    @cached_property
    def key(self) -> str:
        digest = hashlib.sha256(json.dumps(self.inputs, sort_keys=True).encode()).hexdigest()
        return f"{self.kind}-{digest[:20]}"
