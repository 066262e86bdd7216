"""Recordings in files: one file, a folder or zip of them with their labels, or SHD's HDF5 file."""

import csv
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from unicodedata import normalize

import h5py
import numpy as np

from neurosar.data.dataset import as_text
from neurosar.data.event_formats import READERS, read_events
from neurosar.data.files import ARRAY_SUFFIXES, part_named
from neurosar.data.labels import in_class_order
from neurosar.errors import BadFileError, NeurosarError, some_names
from neurosar.support import hdf5

MAX_FILES = 2_000_000
MAX_MEMBER_BYTES = 16 << 30
MAX_COMPRESSION = 200
"""This limits how far a zip may shrink all that is read of it. Real events shrink a few times."""
MAX_LABEL_BYTES = 64 << 20

_SMALL_BYTES = 16 << 20
_PART = re.compile(r"(?<![a-z])(train|test|val)(?:ing|id|idation|set)?(?![a-z])", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_LABEL_COLUMNS = ("label", "class", "target")

Name = PurePosixPath


class Tree:
    """The files of a folder or of a zip, or one file, by their paths inside it."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path = path
        self._zip: zipfile.ZipFile | None = None
        self._members: dict[Name, zipfile.ZipInfo] = {}
        if path.suffix.lower() == ".zip" and not path.is_dir():
            with self._unzipping():
                self._zip = stack.enter_context(zipfile.ZipFile(path))
            members = [each for each in self._zip.infolist() if not each.is_dir()]
            self._members = {Name(each.filename.replace("\\", "/")): each for each in members}
            if len(self._members) < len(members):
                raise BadFileError(f"{path} holds two files of one name. Pack it again.")
            self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._room = max(_SMALL_BYTES, MAX_COMPRESSION * path.stat().st_size)
        self._root = path if path.is_dir() else path.parent
        found = self._members if self._zip else self._walk(path, frozenset())
        self.names: list[Name] = []
        for name in found:
            if not (self._zip and any(x.startswith((".", "__MACOSX")) for x in name.parts)):
                self.names.append(name)
            if len(self.names) > MAX_FILES:
                raise BadFileError(f"{path} holds over {MAX_FILES:,} files, which is the limit.")
        self.names.sort()

    def _walk(self, path: Path, above: frozenset[Path]) -> Iterator[Name]:
        if not path.is_dir():
            yield Name(path.relative_to(self._root).as_posix())
        elif (real := path.resolve()) not in above:  # a link may lead back up
            for each in path.iterdir():
                yield from () if each.name.startswith(".") else self._walk(each, above | {real})

    @contextmanager
    def _unzipping(self) -> Iterator[None]:
        try:
            yield
        except NeurosarError:
            raise
        except Exception as error:  # zip and each of its compressions have errors of their own
            raise BadFileError(f"{self.path} cannot be unpacked ({error}).") from error

    def on_disk(self, name: Name) -> Path:
        """A member of a zip is unpacked, and lasts until the next one is."""
        if self._zip is None:
            return self._root / name
        member = self._members[name]
        self._room -= member.file_size
        if member.file_size > MAX_MEMBER_BYTES or self._room < 0:
            raise BadFileError(
                f"{self.path} unpacks to over {MAX_COMPRESSION} times its size, or to a file of "
                f"over {MAX_MEMBER_BYTES >> 30} GiB, which are the limits. Unpack it yourself."
            )
        path = self._scratch / f"member{name.suffix.lower()}"
        with self._unzipping(), self._zip.open(member) as packed, path.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
        return path


class EventFiles:
    """A data set of (events, label), whose files are read when they are asked for."""

    def __init__(self, tree: Tree, part: str | None, usual_part: str) -> None:
        self.tree, self.sensor_size = tree, None
        every = [name for name in tree.names if name.suffix.lower() in READERS]
        if not every:
            raise BadFileError(f"{tree.path} holds no files of events ({', '.join(READERS)}).")
        labels, parts = _listed(tree, every)
        parts = {name: _part_of(name.parts[:-1]) or parts.get(name) for name in every}
        self.parts = sorted(set(filter(None, parts.values())))
        if part not in (None, "all", *self.parts):
            raise NeurosarError(f"{tree.path} has no {part} part. Leave out part (--part).")
        part = part or (usual_part if usual_part in self.parts else None)
        part = part or (self.parts[0] if len(self.parts) == 1 else "all")
        self.files = [name for name in every if part in ("all", parts[name])]
        self.name = tree.path.resolve().name + f", {part} part" * (part != "all")
        self.labels: dict[Name, Any] = labels or _folders(every)
        if self.labels and (lacking := [str(x) for x in self.files if x not in self.labels]):
            raise BadFileError(
                f"{tree.path}: {some_names(lacking)} have no label, while others have one. Put "
                "each in its class's folder, or list it in the file of labels."
            )
        self.classes = None
        if all(re.fullmatch(r"-?\d{1,18}", label) for label in self.labels.values()):
            self.labels = {name: int(label) for name, label in self.labels.items()}
        elif labels and all(map(_NUMBER.fullmatch, labels.values())):
            self.labels = {name: float(label) for name, label in labels.items()}
        else:
            spelt = {label.casefold(): label for label in self.labels.values()}
            self.classes = in_class_order(spelt.values())
        self.is_in_microseconds = all(name.suffix.lower() != ".npy" for name in self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> tuple[Any, Any]:
        name = self.files[number]
        events, sensor = read_events(self.tree.on_disk(name), str(name))
        self.sensor_size = sensor or self.sensor_size  # type: ignore[assignment]
        return events, self.labels.get(name)


class Heidelberg:
    """The layout of SHD and SSC: spikes/times in seconds, spikes/units, and labels."""

    parts, classes, sensor_size, is_in_microseconds = (), None, None, True

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.name, self.times, self.units = path.name, file["spikes/times"], file["spikes/units"]
        self.labels = hdf5.read_array(file["labels"]) if "labels" in file else None
        for each in (self.times, self.units):
            hdf5.require_stored(each)
        others = [self.units] if self.labels is None else [self.units, self.labels]
        if any(len(each) != len(self.times) for each in others):
            raise BadFileError("spikes/times, spikes/units and labels differ in length.")
        if self.labels is not None and self.labels.dtype.kind in "SO":
            self.labels = np.array(as_text(self.labels))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, number: int) -> tuple[Any, Any]:
        times = np.rint(self.times[number].astype(np.float64) * 1e6)
        label = None if self.labels is None else self.labels[number]
        return {"t": times, "x": self.units[number]}, label


def holds_events(path: Path) -> bool:
    """Whether this is a file of events, or a folder or zip with any."""
    if path.suffix.lower() in ARRAY_SUFFIXES[1:] and not path.is_dir():
        with hdf5.reading(path, "an HDF5 file") as file:
            return isinstance(file.get("spikes"), h5py.Group) and "spikes/times" in file
    if not path.exists() or (path.is_file() and path.suffix.lower() not in (".zip", *READERS)):
        return False
    if path.suffix.lower() == ".npy" and path.is_file():
        return b"'descr': [" in _start_of(path, 64)
    with ExitStack() as stack:
        return any(name.suffix.lower() in READERS for name in Tree(path, stack).names)


@contextmanager
def open_recordings(
    path: Path, part: str | None = None, usual_part: str = "all"
) -> Iterator[EventFiles | Heidelberg]:
    """Open what `holds_events`. It gives its `usual_part`, if it has one and `part` is None."""
    part = part_named(part)
    if path.suffix.lower() in ARRAY_SUFFIXES[1:] and path.is_file():
        if part not in (None, "all"):
            raise NeurosarError(f"{path} has no {part} part. Leave out part (--part).")
        with hdf5.reading(path, "an HDF5 file of spikes") as file:
            yield Heidelberg(path, file)
    else:
        with ExitStack() as stack:
            yield EventFiles(Tree(path, stack), part, usual_part)


def _start_of(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _part_of(names: tuple[str, ...]) -> str | None:
    """The first folder that is named for a part gives it. One inside it may be a class."""
    found = filter(None, (_PART.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", x)) for x in names))
    return next((each[1].lower() for each in found), None)


def _folders(files: list[Name]) -> dict[Name, str]:
    """Take each file's folder for its class, unless that is a part or holds all files."""
    found = {
        name: normalize("NFKC", name.parent.name)
        for name in files
        if name.parent.name and _part_of(name.parts[:-1]) == _part_of(name.parts[:-2])
    }
    names = set(found.values())
    return found if len(names) > 1 or "".join(names).isdecimal() else {}


def _listed(tree: Tree, files: list[Name]) -> tuple[dict[Name, str], dict[Name, str | None]]:
    """Read labels from text files whose rows name recordings, and parts from their names."""
    tables = [name for name in tree.names if name.suffix.lower() in (".txt", ".csv", ".tsv")]
    by_key: dict[str, list[Name]] = {}
    for name in files if tables else ():
        for first in range(len(name.parts)):
            by_key.setdefault(_key("/".join(name.parts[first:])), []).append(name)
    labels: dict[Name, str] = {}
    parts: dict[Name, str | None] = {}
    for table in tables:
        rows, part = _rows(tree.on_disk(table), table), _part_of(table.parts)
        heads = [cell.lower().lstrip("# ") for cell in rows[0]] if rows else []
        column = next((heads.index(name) for name in _LABEL_COLUMNS if name in heads), None)
        for row in rows:
            cells = [cell for place, cell in enumerate(row) if place != column]
            found = by_key.get(_key(cells[0]), []) if cells else []
            found = [x for x in found if _part_of(x.parts[:-1]) in (None, part) or not part]
            if not found or (column is None and len(row) != 2) or len(row) <= (column or 1):
                continue
            label = row[1 if column is None else column]
            if len(found) > 1 or labels.setdefault(found[0], label) != label:
                raise BadFileError(
                    f"{tree.path}: '{cells[0]}' in {table} names several recordings, or has two "
                    "labels. List each once, by its path."
                )
            parts[found[0]] = part
    return labels, parts


def _key(name: str) -> str:
    """A row may leave out a file's suffix, and a spreadsheet drops the zeros before a number."""
    path = Name(normalize("NFKC", name).replace("\\", "/").casefold())
    stem = str(path.with_suffix("") if path.suffix in READERS else path)
    return stem.lstrip("0") if stem.isdecimal() else stem


def _rows(path: Path, name: Name) -> list[list[str]]:
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise BadFileError(f"{name} has over {MAX_LABEL_BYTES >> 20} MiB, the limit for labels.")
    raw = path.read_bytes()
    try:
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    lines = [line.strip() for line in normalize("NFKC", text.replace("\0", "")).splitlines()]
    mark = max("\t;, ", key=lambda mark: sum(mark in line for line in lines) - (mark == " ") * 2)
    try:
        rows = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        found = [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise BadFileError(f"{name} is no table of labels ({error}).") from error
    for row in found:
        while row and not row[-1]:
            row.pop()
    return list(filter(None, found))
