"""Writing a whole folder atomically."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from neurosar.errors import NeurosarError
from neurosar.support.overwriting import is_input


@contextmanager
def replacing_folder(path: Path, files: Collection[str], *inputs: object) -> Iterator[Path]:
    """Give a new folder that becomes `path` on success. Otherwise `path` stays as it was.

    Only an empty folder is replaced, or one with just these `files`, none of them an input.
    """
    final = path.resolve()
    _require_replaceable(path, files, inputs)
    partial, old = (final.with_name(f".{secrets.token_hex(8)}.part") for _ in range(2))
    try:
        partial.mkdir()
        yield partial
        for name in files:
            with (partial / name).open("r+b") as written:
                os.fsync(written.fileno())
        if final.exists():
            shutil.copymode(final, partial)
            final.rename(old)
        partial.rename(final)
    except OSError as error:
        raise NeurosarError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if old.exists() and not final.exists():
            old.rename(final)
        for each in (partial, old):
            shutil.rmtree(each, ignore_errors=True)


def _require_replaceable(path: Path, files: Collection[str], inputs: tuple[object, ...]) -> None:
    if not path.exists():
        problem = "" if path.parent.is_dir() else f"the folder {path.parent} does not exist"
    elif not path.is_dir():
        problem = "it is a file"
    elif path.samefile(Path.cwd()):
        problem = "it is the working folder"
    elif (held := {each.name for each in path.iterdir()} - {"__pycache__"}) not in (
        set(),
        set(files),
    ):
        problem = f"it holds {min(held - set(files) or held)}, and is not just an earlier export"
    else:
        problem = "it holds an input" * any(is_input(path / name, *inputs) for name in files)
    if problem:
        raise NeurosarError(f"Cannot write {path}: {problem}. Name a new folder.")
