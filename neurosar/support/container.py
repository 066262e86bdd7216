"""The versioned container of our own file formats.

It is HDF5, with a JSON `header` that names each array in the group `arrays` as {"array": key}.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from neurosar.errors import BadFileError, NeurosarError
from neurosar.support.hdf5 import read_array, reading, save
from neurosar.support.installation import __version__
from neurosar.support.overwriting import check_output, is_input


def write(path: Path, kind: str, version: int, content: dict[str, Any], of: object) -> None:
    """Store nested dicts, lists and arrays. An array that appears twice is stored once.

    `of` is the object that they describe. Of its inputs, it may replace only one of its own kind.
    """
    if path.suffix.lower() in (".json", ".nir", ".net", ".npz", ".pt", ".html"):
        raise NeurosarError(f"Cannot write {path}: a {kind} is stored as HDF5. Name it .h5.")
    if not (is_input(path, of) and _holds(path, kind)):
        check_output(path, of)
    arrays: dict[int, tuple[str, np.ndarray]] = {}

    def refer(value: np.ndarray | np.generic) -> object:
        if isinstance(value, np.generic):
            return value.item()
        key, _ = arrays.setdefault(id(value), (str(len(arrays)), value))
        return {"array": key}

    header = np.frombuffer(json.dumps(content, default=refer).encode(), np.uint8)
    named = [("header", header), *((f"arrays/{key}", array) for key, array in arrays.values())]

    def build(raw: IO[bytes]) -> None:
        with h5py.File(raw, "w") as file:
            file.attrs.update(format=f"neurosar {kind}", version=version, written_by=__version__)
            for name, array in named:
                packed = array.size > 1024 and array.dtype.kind != "f"
                options = {"compression": "gzip", "compression_opts": 1} if packed else {}
                file.create_dataset(name, data=array, **options).attrs["crc32"] = _checksum(array)

    save(path, build)


def _holds(path: Path, kind: str) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with reading(path, "an HDF5 file", is_checked=True) as file:
        return str(file.attrs.get("format")) == f"neurosar {kind}"


def _checksum(array: np.ndarray) -> int:
    start = zlib.crc32(f"{array.dtype.str}{array.shape}".encode())
    return zlib.crc32(np.ascontiguousarray(array).data, start)


def kind_of(file: h5py.File, versions: dict[str, int]) -> str:
    """Return the file's kind, which must be in `versions` and no newer than it says."""
    kind = str(file.attrs.get("format", "")).removeprefix("neurosar ")
    if kind not in versions:
        found = f"a neurosar {kind}" if is_ours(file) else "another HDF5 file"
        raise BadFileError(f"this is {found}, where a neurosar {' or '.join(versions)} is needed.")
    if file.attrs["version"] > versions[kind]:
        raise BadFileError(
            f"format version {file.attrs['version']} is newer than this release reads "
            f"({versions[kind]}). Upgrade neurosar."
        )
    return kind


def is_ours(file: h5py.File) -> bool:
    return "written_by" in file.attrs and str(file.attrs.get("format")).startswith("neurosar ")


@contextmanager
def stored(path: Path, versions: dict[str, int]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Give the kind and content of one of our files. `versions` has the newest of each kind."""
    wanted = f"a neurosar {' or '.join(versions)}"
    with reading(path, wanted) as file:
        kind = kind_of(file, versions)
        arrays: dict[str, np.ndarray] = {}

        def checked(name: str) -> np.ndarray:
            if name not in arrays:
                arrays[name] = read_array(file[name])
                arrays[name].flags.writeable = False
                if _checksum(arrays[name]) != file[name].attrs["crc32"]:
                    raise ValueError(f"'{name}' fails its checksum")
            return arrays[name]

        def resolve(entry: dict[str, Any]) -> object:
            is_reference = entry.keys() == {"array"} and isinstance(entry["array"], str)
            return checked(f"arrays/{entry['array']}") if is_reference else entry

        try:
            yield kind, json.loads(checked("header").tobytes(), object_hook=resolve)
        except NeurosarError as error:  # we never write what we would refuse
            raise BadFileError(str(error)) from error
