"""Writing files atomically, and opening them with errors that a user can act on."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from neurosar.errors import BadFileError, NeurosarError


def is_onnx(given: object) -> bool:
    return isinstance(given, str | Path) and Path(given).suffix.lower() == ".onnx"


def require_file(path: Path, may_be_onnx: bool = False) -> None:
    if not path.is_file():
        raise BadFileError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    if path.stat().st_size == 0:
        raise BadFileError(f"{path} is empty.")
    if is_onnx(path) and not may_be_onnx:
        raise BadFileError(
            f"{path} is an ONNX model, which does not belong here. Give it by itself to neurosar "
            "fpga for an FPGA, or to neurosar convert for a spiking chip."
        )


def stamp(path: Path) -> tuple[int, int]:
    """Return a file's size and time of change, to notice later that it has changed."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def require_writable(path: Path) -> None:
    """Refuse a path that cannot be written, before any long work is spent on its content."""
    if path.exists() and not path.is_file():
        raise NeurosarError(f"Cannot write {path}: it is not a regular file. Name a file.")
    if not path.parent.is_dir():
        raise NeurosarError(f"Cannot write {path}: the folder {path.parent} does not exist.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path that becomes `path` on success. Otherwise `path` stays as it was."""
    require_writable(path)
    final = path.resolve()
    partial = final.with_name(f".{secrets.token_hex(8)}.part")
    try:
        yield partial
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        if final.exists():
            shutil.copymode(final, partial)
        partial.replace(final)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise NeurosarError(f"Cannot write {path}: {reason}.") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
