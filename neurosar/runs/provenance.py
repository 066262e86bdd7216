"""What it takes to repeat a run: versions, seeds, and hashes of what went in."""

import hashlib
import json
import platform
from dataclasses import dataclass, fields
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from neurosar.network.graph import Network, once_per_network
from neurosar.network.lif import LIF
from neurosar.network.neurons import Neurons
from neurosar.network.nodes import Input
from neurosar.network.program import Program
from neurosar.support.hdf5 import read_array, reading
from neurosar.support.installation import __version__

INPUT_HASH = "XXH3-128 of input"
FILE_HASH = "SHA-256 of the data file"
ORIGINS_HASH = "SHA-256 of where its samples came from"
LABELS_HASH = "SHA-256 of the labels"

_NOT_ORIGINS = ("classes", "preprocessing", "summary")
"""The text that describes a whole prepared file. Its other text says where each sample is from."""


@dataclass(frozen=True)
class Provenance:
    versions: dict[str, str]
    seed: int | None
    """The seed of the run, or None if nothing is drawn at random."""
    hashes: dict[str, str]

    @classmethod
    def of(
        cls,
        network: Network,
        packages: tuple[str, ...],
        seed: int,
        input_hashes: list[str],
        data_file: Path | None,
        labels: np.ndarray | None,
    ) -> "Provenance":
        inputs = dict(zip((node.name for node in network.model_inputs), input_hashes, strict=True))
        found = _network_hash(network)
        return cls.from_hashes(found, packages, int(seed), inputs, data_file, labels)

    @classmethod
    def from_hashes(
        cls,
        network: str,
        packages: tuple[str, ...],
        seed: int | None,
        inputs: dict[str, str],
        data_file: Path | None,
        labels: np.ndarray | None,
    ) -> "Provenance":
        hashes = {"SHA-256 of the network": network}
        hashes |= {f"{INPUT_HASH} '{name}'": found for name, found in inputs.items()}
        if data_file and data_file.is_file():  # a folder is known by its samples' hashes
            hashes[FILE_HASH] = file_hash(data_file)
            hashes |= _origins_hash(data_file)
        if labels is not None:
            plain = np.ascontiguousarray(labels, "<f8" if labels.dtype.kind == "f" else "<i8")
            hashes[LABELS_HASH] = hashlib.sha256(plain.data).hexdigest()
        return cls(dict(_versions(packages)), seed, hashes)


@cache
def _versions(packages: tuple[str, ...]) -> dict[str, str]:
    found = {"neurosar": __version__, "python": platform.python_version()}
    pinned = (name.partition("==") for name in packages)  # NAME==VERSION is installed elsewhere
    return found | {name: release or version(name) for name, _, release in pinned}


def as_hashed(node: Input, given: np.ndarray) -> np.ndarray:
    """Turn [steps, samples, ...] into [samples, steps, bytes]: spikes as bits, values as
    float32."""
    rows = given.reshape(*given.shape[:2], -1).swapaxes(0, 1)
    if node.spiking:
        return np.packbits(rows != 0, axis=2, bitorder="little")
    return rows.astype("<f4", order="C")


@once_per_network
def _network_hash(network: Network) -> str:
    """A hash of all that the network computes with, but not of its mapping or its notes."""
    digest = hashlib.sha256()
    for node in (*network.front, *network.nodes):
        digest_members(digest, node)
        if isinstance(node, Neurons) and not isinstance(node, LIF):
            digest.update(type(node).__name__.encode())  # two models may have the same fields
    return digest.hexdigest()


def digest_members(digest: Any, node: Any) -> None:
    """Add all members of a dataclass to a hash."""
    for member in fields(node):
        value = getattr(node, member.name)
        if value is None and member.metadata.get("added_later"):  # older files keep their hash
            continue
        if isinstance(value, Program):
            value = value.digest
        if callable(value):  # a host's function, whose digest is another member
            continue
        if isinstance(value, np.ndarray):
            digest.update(np.ascontiguousarray(value).data)
            value = value.dtype.str, value.shape
        digest.update(json.dumps(value, default=np.generic.item).encode())


def _origins_hash(path: Path) -> dict[str, str]:
    """The same for all files that were prepared from the same samples, at whatever size."""
    if not h5py.is_hdf5(path):
        return {}
    with reading(path, "a data file", is_checked=True) as file:
        if str(file.attrs.get("format")) != "neurosar data set":
            return {}
        arrays = {key: each for key, each in file.items() if isinstance(each, h5py.Dataset)}
        texts = {key for key, each in arrays.items() if h5py.check_string_dtype(each.dtype)}
        keys = *sorted(texts.difference(_NOT_ORIGINS)), "rotation", "is_test"
        origins = [read_array(file[key]).tolist() for key in keys]
    return {ORIGINS_HASH: hashlib.sha256(repr(origins).encode()).hexdigest()}


def file_hash(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
