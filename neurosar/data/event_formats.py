"""Reading one file of events, with Tonic's readers and the packages that Tonic uses."""

import importlib
import importlib.util
import re
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from neurosar.errors import BadFileError, NeurosarError, how_to_install

Read = tuple[Any, tuple[int, int] | None]
"""The events, and the sensor's width and height if the file gives them."""

_HEADER_BYTES = 1 << 20
_PACKET = struct.Struct("<hhiiiiii")
_POLARITY_PACKET = 1
_DAVIS = {"240": (240, 180), "346": (346, 260), "640": (640, 480)}
_NO_EVENTS = np.zeros(0, [(name, np.int64) for name in "xytp"])


def read_events(path: Path, name: str) -> Read:
    """Read the file at `path`, which messages call `name`."""
    try:
        return READERS[path.suffix.lower()](path)
    except NeurosarError:
        raise
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # the decoder in Rust panics, which is no Exception
        raise BadFileError(
            f"{name} is truncated, damaged or no {path.suffix} file of events ({error})."
        ) from error


@cache
def _package(name: str) -> ModuleType:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise NeurosarError(f"Files of events are read with {name}. {how_to_install('events')}")
    if name != "tonic":
        return importlib.import_module(name)
    # Its readers need only NumPy, while the package would load torch and librosa.
    spec = importlib.util.spec_from_file_location("tonic_io", Path(spec.origin).with_name("io.py"))
    assert spec is not None
    assert spec.loader is not None
    spec.loader.exec_module(readers := importlib.util.module_from_spec(spec))
    return readers


def _require_whole(size: int, event_size: int) -> None:
    if size % event_size:
        raise ValueError(f"it ends inside an event of {event_size} bytes")


def _header(path: Path, line: bytes) -> bytes:
    with path.open("rb") as file:
        found = re.match(b"(?:%s)*" % line, file.read(_HEADER_BYTES))
    return found[0] if found else b""


def _nmnist(path: Path) -> Read:
    _require_whole(path.stat().st_size, 5)
    return _package("tonic").read_mnist_file(str(path), _NO_EVENTS.dtype), None


def _aedat(path: Path) -> Read:
    header = _header(path, rb"#[^\n\0]*\n")
    if not (version := re.match(rb"#!AER-DAT([234])\.\d", header)):
        raise ValueError("it does not begin with #!AER-DAT and a version from 2.0 to 4.0")
    return {b"2": _aedat2, b"3": _aedat3, b"4": _aedat4}[version[1]](path, header)


def _aedat2(path: Path, header: bytes) -> Read:
    """The axes are those of Tonic's read_dvs_128 and read_davis_346."""
    _require_whole(path.stat().st_size - len(header), 8)
    words = _package("tonic").get_aer_events_from_file(str(path), 2.0, len(header))
    address, t = words["address"].astype(np.int64), words["timeStamp"]
    chip = re.search(r"AEChip: *(.*)", header.decode("latin-1"))
    if davis := chip and re.search(rf"davis({'|'.join(_DAVIS)})", chip[1], re.IGNORECASE):
        width, height = _DAVIS[davis[1]]
        x, y = width - 1 - (address >> 12 & 0x3FF), height - 1 - (address >> 22 & 0x1FF)
        events = {"x": x, "y": y, "t": t, "p": address >> 11 & 1}
        is_pixel = address & (1 << 31 | 1 << 10) == 0  # the rest are frames, motion and triggers
    elif (chip and "128" not in chip[1]) or (address >> 16).any():
        raise ValueError("AEDAT 2 is read for the DVS128 and the DAVIS 240, 346 and 640 only")
    else:
        width = height = 128
        events = {"x": address >> 8 & 0x7F, "y": address >> 1 & 0x7F, "t": t, "p": address & 1}
        is_pixel = address >> 15 == 0
    return {key: each[is_pixel] for key, each in events.items()}, (width, height)


def _aedat3(path: Path, header: bytes) -> Read:
    """Tonic takes every packet for one of polarity events, so the packets are walked here."""
    words, times = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    with path.open("rb") as file:
        file.seek(len(header))
        while start := file.read(_PACKET.size):
            kind, _, size, _, overflows, capacity, count, _ = _PACKET.unpack(start)
            left = path.stat().st_size - file.tell()
            if not (size > 0 and 0 <= count <= capacity <= left // size):
                raise ValueError("a packet is longer than the rest of the file")
            body = file.read(size * capacity)
            if kind == _POLARITY_PACKET:
                word, time = np.frombuffer(body, "<u4").reshape(-1, 2)[:count].T.astype(np.int64)
                words.append(word[word & 1 == 1])
                times.append(time[word & 1 == 1] + (overflows << 31))
    word, t = np.concatenate(words), np.concatenate(times)
    events = {"x": word >> 17, "y": word >> 2 & 0x7FFF, "t": t, "p": word >> 1 & 1}
    return events, (128, 128) if b"DVS128" in header else None


def _aedat4(path: Path, header: bytes) -> Read:
    decoder = _package("aedat").Decoder(str(path))
    streams = {key: x for key, x in decoder.id_to_stream().items() if x["type"] == "events"}
    if len(streams) != 1:
        raise ValueError(f"it has {len(streams)} streams of events, and must have one")
    [(number, stream)] = streams.items()
    packets = [packet["events"] for packet in decoder if packet["stream_id"] == number]
    return np.concatenate(packets or [_NO_EVENTS]), (stream["width"], stream["height"])


def _prophesee(path: Path) -> Read:
    header = _header(path, rb"% [^\n\0]*\n")
    text, size = header.decode("latin-1").lower(), path.stat().st_size - len(header)
    if path.suffix.lower() == ".dat":
        with path.open("rb") as file:
            file.seek(len(header))
            if not header or file.read(2) not in (b"\x00\x08", b"\x0c\x08"):
                raise ValueError("it lacks the header of Prophesee's events")
        encoding = "dat"
        _require_whole(size - 2, 8)
    elif version := re.search(r"% (?:evt |format evt)([23])(?:\.0)?[;\s]", text):
        encoding = f"evt{version[1]}"
        _require_whole(size, 4 if encoding == "evt2" else 2)
    else:
        raise ValueError("its header names neither EVT 2.0 nor EVT 3.0")
    events = _package("expelliarmus").Wizard(encoding).read(path)
    sides = [re.search(rf"{side}[ =](\d+)", text) for side in ("width", "height")]
    geometry = re.search(r"geometry (\d+)x(\d+)", text)
    found = geometry.groups() if geometry else [side[1] for side in sides if side]
    sensor = (int(found[0]), int(found[1])) if len(found) == 2 else None
    return _NO_EVENTS if events is None else events, sensor


def _numpy(path: Path) -> Read:
    events = np.load(path, allow_pickle=False)
    if events.dtype.names is None:
        raise ValueError("its array has no fields x, y, t and p")
    return events, None


READERS: dict[str, Callable[[Path], Read]] = {
    ".bin": _nmnist,
    ".bs2": _nmnist,
    ".aedat": _aedat,
    ".aedat4": _aedat,
    ".dat": _prophesee,
    ".raw": _prophesee,
    ".npy": _numpy,
}
