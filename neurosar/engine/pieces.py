"""Running long samples one stretch of steps after another, so that memory stays bounded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from neurosar.engine.events import Hashed
from neurosar.engine.execute import execute
from neurosar.engine.plan import Plan
from neurosar.engine.slots import TILE
from neurosar.network.past import Past
from neurosar.runs.raster import RASTER_STEPS
from neurosar.runs.results import Results, Trace

_WHOLE_BYTES = 64 << 20
"""A sample whose signals take more than this is cut."""
_PIECE_BYTES = 16 << 20


def _bytes_a_step(plan: Plan, samples: int, inputs: Sequence[object]) -> float:
    tile_bytes = plan.bytes_of_a_tile(inputs) if inputs else plan.tile_bytes
    return tile_bytes * (-(-samples // TILE) if plan.lead else samples / TILE)


def is_long(plan: Plan, steps: int, inputs: Sequence[object] = ()) -> bool:
    return (
        plan.can_be_cut and steps > TILE and steps * _bytes_a_step(plan, 1, inputs) > _WHOLE_BYTES
    )


def pieces(
    plan: Plan,
    inputs: Sequence[np.ndarray],
    steps: int,
    past: Past,
    record: frozenset[str] = frozenset(),
    states: bool = True,
    threads: int = 1,
) -> Iterator[Results]:
    """The results of the steps that follow `past`, stretch by stretch. It advances with each.

    A node that reduces over time gives in each step what it has found so far.
    """
    most = int(max(_PIECE_BYTES / _bytes_a_step(plan, inputs[0].shape[1], inputs), TILE, plan.lead))
    done = 0
    while count := min(most, steps - done):
        if count > TILE and not plan.lead:  # whole tiles are quicker
            count -= count % TILE
        mine = [each if len(each) == 1 else each[done : done + count] for each in inputs]
        yield execute(plan, mine, count, record, states, past.steps < RASTER_STEPS, past, threads)
        done += count


def execute_in_pieces(
    plan: Plan,
    inputs: Sequence[np.ndarray],
    steps: int,
    record: frozenset[str],
    states: bool,
    threads: int,
) -> Results:
    """Do as `execute` does. Only what the results hold exists for all steps at once."""
    arrays: dict[object, np.ndarray] = {}
    done, overflows, rasters = 0, np.zeros((), np.int64), []

    def keep(key: object, part: np.ndarray | None, axis: int = 0, name: str = "") -> Any:
        if part is None:
            return None
        if key not in arrays:
            arrays[key] = np.zeros((*part.shape[:axis], steps, *part.shape[axis + 1 :]), part.dtype)
        # On a loop, values widen as the need arises.
        whole = arrays[key] = arrays[key].astype(np.result_type(arrays[key], part), copy=False)
        whole[(slice(None),) * axis + (slice(done, done + part.shape[axis]),)] = part
        if name in plan.over_time and done + len(part) == steps:
            whole[:] = part[-1]
        return whole

    for piece in pieces(plan, inputs, steps, Past(), record, states, threads):
        whole = replace(
            piece,
            output=keep("output", piece.output, name=plan.output),
            tallies=keep("tallies", piece.tallies, 2),
            cores=keep("cores", piece.cores, 2),
            traces={
                name: Trace(
                    **{k: keep((name, k), part, 0, name) for k, part in vars(trace).items()}
                )
                for name, trace in piece.traces.items()
            },
        )
        assert piece.overflows is not None
        overflows = overflows + piece.overflows
        rasters += [] if piece.raster is None else [piece.raster]
        done += len(piece.output)
    hashed: list[Any] = list(map(Hashed, plan.inputs, inputs))
    raster = np.concatenate(rasters)[:RASTER_STEPS]
    return replace(whole, overflows=overflows, inputs=hashed, raster=raster)
