"""Networks of every kind, and a comparison of all that two runs of them hold."""

from dataclasses import fields, is_dataclass
from functools import partial

import numpy as np
from integer_networks import FAMILIES, chain
from numpy.testing import assert_array_equal
from program_networks import random_loop, random_programs

from neurosar.data.sparse import SparseSteps

MOST_STEPS = 80
KINDS = {family.__name__: partial(family, stock=False) for family in FAMILIES} | {
    "overflowing": partial(chain, stock=False, saturate=True),
    "float loop": partial(random_loop, integer=False, steps=MOST_STEPS),
    "integer loop": partial(random_loop, integer=True, steps=MOST_STEPS),
    "float programs": partial(random_programs, integer=False),
    "integer programs": partial(random_programs, integer=True),
}


def as_sparse(dense):
    rows = dense.swapaxes(0, 1).reshape(dense.shape[1] * len(dense), -1)
    row, places = np.nonzero(rows)
    ends = np.searchsorted(row, np.arange(len(rows) + 1))
    bounds = ends[np.arange(dense.shape[1])[:, None] * len(dense) + np.arange(len(dense) + 1)]
    values = rows[row, places].astype(np.float32)
    return SparseSteps(
        dense.shape, bounds, places.astype(np.int32), None if (values == 1).all() else values
    )


def assert_same(found, wanted, where=""):
    if found is wanted:
        return
    if is_dataclass(wanted):
        for member in fields(wanted):
            assert_same(
                *(getattr(x, member.name) for x in (found, wanted)), f"{where}.{member.name}"
            )
    elif isinstance(wanted, dict):
        assert found.keys() == wanted.keys(), where
        for key, each in wanted.items():
            assert_same(found[key], each, f"{where}[{key}]")
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair, where)
    else:
        assert_array_equal(found, wanted, where)


def assert_same_runs(found, wanted):
    members = "output", "other_outputs", "layers", "traces", "cores", "port", "raster"
    for name in members:
        assert_same(getattr(found, name), getattr(wanted, name), name)
    assert found.provenance.hashes == wanted.provenance.hashes
