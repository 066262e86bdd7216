"""The state of an unfinished run."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from torch import nn

from neurosar.data.dataset import Dataset, as_array, slices
from neurosar.data.kept import Kept
from neurosar.errors import BadFileError, NeurosarError
from neurosar.models.checkpoint import read_checkpoint
from neurosar.support.overwriting import check_output
from neurosar.training.hooks import Hook
from neurosar.training.model_file import write_torch
from neurosar.training.reading import content_digest
from neurosar.training.settings import Settings, plain
from neurosar.training.task import Task

VERSION = 1


@contextmanager
def claimed(output: str | Path | None, resume: bool, *inputs: object) -> Iterator[Path | None]:
    """Keep other runs from a training's files, and give the path of its journal."""
    if output is None:
        if resume:
            raise NeurosarError("To resume, give the output of the run that was stopped.")
        yield None
        return
    journal, real = Path(f"{output}.resume"), Path(output).resolve()
    for path in (Path(output), journal):
        check_output(path, *inputs)
    lock = FileLock(real.with_name(f".{real.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise NeurosarError(
            f"Another run is training {output}. Wait for it, or choose another output."
        ) from None
    except OSError as error:
        raise NeurosarError(f"Cannot write {output}: {error.strerror or error}.") from error
    try:
        if journal.exists() and not resume:
            raise NeurosarError(
                f"{journal} holds an unfinished run. Go on with --resume, or delete it to start "
                "afresh."
            )
        yield journal
    finally:
        with suppress(OSError):  # Windows removes it on release, and not before
            Path(lock.lock_file).unlink()
        lock.release()


class Journal:
    """The file that keeps a run's state after each epoch."""

    def __init__(
        self,
        path: Path,
        model: nn.Module,
        data: Sequence[Dataset | None],
        settings: Settings,
        hooks: Sequence[Hook],
        output: int | str,
        task: Task,
    ) -> None:
        self.path = path
        parts = [part for part in data if part]
        self.run = {
            **plain(settings),
            "hooks": plain(hooks),
            "model": hashlib.sha256(f"{model}{_options(model)}".encode()).hexdigest(),
            "model output": output,
            "starting weights": _digest(map(as_array, model.state_dict().values())),
            "images": list(map(_of_samples, parts)),
            "readout": task.readout.words or None,
            "metrics": list(task.own_metrics or ()) or None,
            "labels": _digest(part.labels for part in parts),
        }

    def read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        content = read_checkpoint(self.path)
        if not isinstance(content, dict) or content.get("journal") != VERSION:
            raise BadFileError(
                f"{self.path} is not from a run that this release can resume. Delete it to start "
                "afresh."
            )
        if other := [name for name in self.run if content["run"].get(name) != self.run[name]]:
            raise NeurosarError(
                f"{self.path} is from a run that differs in: {', '.join(other)}. Repeat that run's "
                "options, or delete the file to start afresh."
            )
        return content["state"]

    def write(self, state: dict[str, Any]) -> None:
        write_torch({"journal": VERSION, "run": self.run, "state": state}, self.path)


def _options(model: nn.Module) -> list[tuple[str, object]]:
    """List the plain attributes, in which a model keeps what its weights do not show."""
    return [
        (name, value)
        for module in model.modules()
        for name, value in vars(module).items()
        if isinstance(value, str | int | float) and name != "training"
    ]


def _of_samples(data: Dataset) -> str:
    [array] = data.arrays
    return content_digest(data) if isinstance(array, Kept) else _digest(slices(array, 256))


def _digest(arrays: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
