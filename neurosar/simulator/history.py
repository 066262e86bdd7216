"""The results of consecutive steps of the same samples, gathered into a Run in bounded memory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.graph import Network
from neurosar.network.layers import multiply_accumulates
from neurosar.network.readout import Readout
from neurosar.network.readout_choice import readout_of
from neurosar.runs.collecting import StreamHashes, by_step, from_steps
from neurosar.runs.port import bias_writes
from neurosar.runs.provenance import Provenance
from neurosar.runs.raster import RASTER_STEPS
from neurosar.runs.results import Results
from neurosar.runs.run import Run
from neurosar.runs.timeline import Timeline
from neurosar.simulator.backends import BACKENDS, Backend
from neurosar.simulator.building import run_of
from neurosar.simulator.thinning import COUNTS, Thinning

WHOLE_BYTES = 16 << 20
WHOLE_STEPS = 1024
"""Every step is kept until there are so many, and each sample's results take so many bytes."""

_MOST_BUDGETS = 16
"""More samples than this share the bytes of so many."""
_FIRST_ROOM = 64


class History:
    """What a network has done so far. How its steps were cut into blocks makes no difference.

    Up to a budget its run is the one that `simulate` gives for the unbroken input. Beyond that it
    keeps exact totals and a sample of the steps.
    """

    def __init__(
        self,
        network: Network,
        samples: int,
        *,
        seed: int = 0,
        step_time: float | None = None,
        backend: Backend = BACKENDS["engine"],
        origin: str = "a stream",
        notes: Sequence[str] = (),
        chip: int | None = None,
        readout: Readout | None = None,
        budget: int | None = None,
    ) -> None:
        self.network, self.samples, self.seed, self.backend = network, samples, seed, backend
        self.readout = readout or readout_of(network)
        self.members: dict[str, Any] = {
            "step_time": step_time,
            "data": origin,
            "notes": notes,
            "chip": chip,
        }
        self.budget = WHOLE_BYTES * min(samples, _MOST_BUDGETS) if budget is None else budget
        self.steps = 0
        self.hashes = StreamHashes(samples)
        self._buffers: dict[Any, np.ndarray] = {}
        self._filled = self._room = self._most = 0
        self._rasters: list[np.ndarray] = []
        self._overflows: np.ndarray | None = None
        self._biases: dict[int, np.ndarray] = {}
        self._thinning: Thinning | None = None

    def add(self, results: Results, handed: Sequence[np.ndarray] | None = None) -> None:
        """Take a copy of the next steps. Behind a front, `handed` is the back end's `inputs`."""
        if not (steps := len(results.output)):
            return
        arrays = by_step(results)
        if results.cores is not None:
            given = results.inputs if handed is None else handed
            if (writes := bias_writes(self.network, given, steps, self._biases)) is not None:
                arrays["writes"] = writes
        self.hashes.add(results.inputs, steps)
        if self.steps < RASTER_STEPS:
            assert results.raster is not None
            self._rasters.append(results.raster[: min(steps, RASTER_STEPS - self.steps)].copy())
        if results.overflows is not None:
            self._overflows = results.overflows + (self._overflows if self.steps else 0)
        done = 0
        while done < steps:
            if self._filled == self._room:
                self._make_room(arrays, steps - done)
            some = min(steps - done, self._room - self._filled)
            for key, buffer in self._buffers.items():
                if key != "output" and not np.can_cast(arrays[key].dtype, buffer.dtype):
                    wider = np.result_type(buffer, arrays[key])  # as values on a loop become
                    buffer = self._buffers[key] = buffer.astype(wider)
                buffer[self._filled : self._filled + some] = arrays[key][done : done + some]
            done, self._filled, self.steps = done + some, self._filled + some, self.steps + some

    def _make_room(self, arrays: dict[Any, np.ndarray], wanted: int) -> None:
        if not self._buffers:
            arrays = arrays | {"output": arrays["output"][:1].astype(np.float32)}
            self._buffers = {key: each[:0] for key, each in arrays.items()}
            self._most = max(self.budget // sum(x[0].nbytes for x in arrays.values()), WHOLE_STEPS)
        if self._thinning is None and self._room < self._most:
            self._room = min(self._most, max(8 * self._room, self._room + wanted, _FIRST_ROOM))
            for key, old in self._buffers.items():
                self._buffers[key] = np.empty((self._room, *old.shape[1:]), old.dtype)
                self._buffers[key][: len(old)] = old
            return
        is_first, buffers = self._thinning is None, self._buffers
        thinning = self._thinning or Thinning.of(self.network, self.readout, buffers, self.budget)
        block = min(self._room, max(self._most // 8, WHOLE_STEPS))
        for first in range(0, self._room, block):
            thinning = thinning.after({key: x[first : first + block] for key, x in buffers.items()})
        if is_first:  # recordings end here
            kept = {key: each for key, each in buffers.items() if key in (*COUNTS, "output")}
            self._buffers = {key: np.empty_like(each[:block]) for key, each in kept.items()}
        self._thinning, self._filled, self._room = thinning, 0, block

    def run(self, data_file: Path | None = None, **members: Any) -> Run:
        """The run of all steps so far, of which there must be some. `members` go into it."""
        network, readout, totals = self.network, members.get("readout", self.readout), None
        arrays = {key: each[: self._filled] for key, each in self._buffers.items()}
        if self._thinning is None:
            arrays = {key: each.copy() for key, each in arrays.items()}
            timeline, values = Timeline.of(self.samples, self.steps), None
        else:
            thinned = self._thinning.after(arrays)
            arrays, timeline, values = thinned.kept, thinned.timeline, thinned.values(readout)
            if values is None and members.get("labels") is not None:
                raise NeurosarError(
                    f"After {self.steps:,} steps the output is no longer held, and the readout "
                    f"needs it to give {readout.described()}. Leave out the labels, and score "
                    "what each chunk returned."
                )
            totals = from_steps(thinned.totals)
        raster = np.concatenate(self._rasters)
        results = replace(from_steps(arrays), overflows=self._overflows, raster=raster)
        made = (
            network,
            self.backend.packages,
            self.seed,
            self.hashes.digests(),
            data_file,
            members.get("labels"),
        )
        known: dict[str, Any] = self.members | {
            "readout": readout,
            "interval": None,  # a stream is never reset, so nothing pads it
            "classes": network.classes,
            "kept_values": values,
            "backend": self.backend.name,
            "multiply_accumulates": multiply_accumulates(network.original or network),
            "provenance": Provenance.of(*made),
        }
        return run_of(network, results, timeline, totals=totals, **known | members)
