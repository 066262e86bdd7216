"""Joining the results of a back end, over samples or over steps."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_128

from neurosar.runs.results import Results, Trace
from neurosar.support.tensors import is_on_device

_HASHED_AT_ONCE = 16 << 20
_LARGE_PAGE = 2 << 20


def collect(
    batches: Iterator[Results], samples: int, progress: Callable[[int, int], None] | None
) -> tuple[Results, list[str]]:
    """Join the batches, and hash each input with XXH3, as SHA-256 would slow a run by 10%."""
    arrays: dict[object, np.ndarray] = {}
    done = 0

    def keep(key: object, part: np.ndarray | None, axis: int, dtype: type | None = None) -> Any:
        if part is None:
            return None
        if part.shape[axis] == samples:
            return np.array(part, dtype, order="C") if dtype else np.ascontiguousarray(part)
        if key not in arrays:
            shape = (*part.shape[:axis], samples, *part.shape[axis + 1 :])
            arrays[key] = _in_large_pages(shape, np.dtype(dtype or part.dtype), key == "tallies")
        place = arrays[key][(slice(None),) * axis + (slice(done, done + part.shape[axis]),)]
        # Half of the counters stay 0, and zeros that are never written take no memory.
        is_sparse = key == "tallies" and arrays[key].nbytes > _LARGE_PAGE
        for index in zip(*np.nonzero(part.max((2, 3))), strict=True) if is_sparse else [()]:
            place[index] = part[index]
        return arrays[key]

    for batch in batches:
        if not done:
            raster, digests = batch.raster, [xxh3_128() for _ in batch.inputs]
        for digest, given in zip(digests, batch.inputs, strict=True):
            for part in () if is_on_device(given) else _stretches(given):
                digest.update(np.ascontiguousarray(part).data)
        whole = Results(
            keep("output", batch.output, 1, np.float32),
            # In memory a sample's steps lie together, as they do in a batch.
            keep("tallies", batch.tallies.swapaxes(2, 3), 2).swapaxes(2, 3),
            keep("overflows", batch.overflows, 1),
            {
                name: Trace(
                    **{key: keep((name, key), part, 1) for key, part in vars(trace).items()}
                )
                for name, trace in batch.traces.items()
            },
            keep("cores", batch.cores, 1),
            [],
            raster,
            keep("writes", batch.writes, 1),
        )
        done += batch.output.shape[1]
        if progress:
            progress(done, samples)
    last: Sequence[Any] = batch.inputs  # what stayed on a device was hashed there
    pairs = zip(digests, last, strict=True)
    return whole, [x.digest if is_on_device(x) else digest.hexdigest() for digest, x in pairs]


def _in_large_pages(shape: tuple[int, ...], dtype: np.dtype, is_zeroed: bool) -> np.ndarray:
    """A new array. Touching small pages for the first time can take a sixth of a whole run."""
    make, size = np.zeros if is_zeroed else np.empty, math.prod(shape) * dtype.itemsize
    if size < _LARGE_PAGE // 2:
        return make(shape, dtype)
    # From 4 MB on NumPy asks for large pages, but gets only those that lie wholly in the array.
    raw = make(size + -size % _LARGE_PAGE + _LARGE_PAGE, np.uint8)
    return raw[-raw.ctypes.data % _LARGE_PAGE :][:size].view(dtype).reshape(shape)


def by_step(results: Results) -> dict[Any, np.ndarray]:
    """Views of all its arrays that have steps, each as [steps, samples, ...]."""
    found: dict[Any, np.ndarray] = {
        "output": results.output,
        "tallies": results.tallies.transpose(2, 3, 0, 1),
    }
    if results.cores is not None:
        found["cores"] = results.cores.T
    if results.writes is not None:
        found["writes"] = results.writes
    for name, trace in results.traces.items():
        found |= {(name, key): each for key, each in vars(trace).items() if each is not None}
    return found


def from_steps(arrays: dict[Any, np.ndarray]) -> Results:
    """Undo `by_step`. The counts on the cores lie in memory as a back end has them."""
    traces: dict[str, dict[str, np.ndarray]] = {}
    for key, each in arrays.items():
        if isinstance(key, tuple):
            traces.setdefault(key[0], {})[key[1]] = each
    return Results(
        output=arrays["output"],
        tallies=arrays["tallies"].transpose(2, 3, 0, 1),
        overflows=None,
        traces={name: Trace(**each) for name, each in traces.items()},
        cores=np.ascontiguousarray(arrays["cores"].T) if "cores" in arrays else None,
        inputs=[],
        raster=None,
        writes=arrays.get("writes"),
    )


def _stretches(given: Any) -> Iterable[np.ndarray]:
    """An input as it is hashed. The engine gives a large one in parts, sample after sample."""
    return [given] if isinstance(given, np.ndarray) else given


def sample_hash(given: np.ndarray, sample: int, steps: int) -> bytes:
    """The hash of the first so many steps of one sample of a batch's input."""
    digest = xxh3_128()
    for part in _stretches(given[sample : sample + 1]):
        rows = part.reshape(-1, part.shape[-1])[:steps]
        digest.update(np.ascontiguousarray(rows).data)
        if not (steps := steps - len(rows)):
            break
    return digest.digest()


def hash_of_hashes(digests: Sequence[bytes]) -> str:
    """The hash of an input whose samples were hashed one by one. One sample keeps its own."""
    return digests[0].hex() if len(digests) == 1 else xxh3_128(b"".join(digests)).hexdigest()


class StreamHashes:
    """The hashes of inputs that come some steps at a time, wherever those are cut.

    They are those of `collect` for one sample, and for several while the input is small enough to
    be kept. After that they are hashes of the samples' hashes.
    """

    def __init__(self, samples: int) -> None:
        self.samples = samples
        self._waiting: list[bytearray] = []
        self._widths: list[int] = []
        self._digests: list[list[xxh3_128]] = []

    def add(self, inputs: Sequence[np.ndarray], steps: int) -> None:
        if not self._waiting:
            self._waiting = [bytearray() for _ in inputs]
            firsts = (next(iter(_stretches(each))) for each in inputs)
            self._widths = [each.shape[-1] * each.itemsize for each in firsts]
            self._digests = [[] for _ in inputs]
        for index, given in enumerate(inputs):
            size = len(self._waiting[index]) + steps * self.samples * self._widths[index]
            if size <= _HASHED_AT_ONCE // (16 if self._digests[index] or self.samples == 1 else 1):
                self._waiting[index] += np.asarray(given).swapaxes(0, 1).tobytes()
                continue
            self._digests[index], self._waiting[index] = self._continued(index), bytearray()
            for sample, digest in enumerate(self._digests[index]):
                for part in _stretches(given[sample : sample + 1]):
                    digest.update(np.ascontiguousarray(part).data)

    def digests(self) -> list[str]:
        return [
            hash_of_hashes([each.digest() for each in self._continued(index)])
            if digests
            else xxh3_128(self._by_sample(index).data).hexdigest()
            for index, digests in enumerate(self._digests)
        ]

    def _by_sample(self, index: int) -> np.ndarray:
        waiting = np.frombuffer(self._waiting[index], np.uint8)
        return waiting.reshape(-1, self.samples, self._widths[index]).swapaxes(0, 1).copy()

    def _continued(self, index: int) -> list[xxh3_128]:
        digests = [x.copy() for x in self._digests[index] or [xxh3_128()] * self.samples]
        for digest, given in zip(digests, self._by_sample(index), strict=True):
            digest.update(given.tobytes())
        return digests
