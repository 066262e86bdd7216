"""The two sparse products that count events. They add integers, so their order changes nothing."""

from collections.abc import Callable

import numpy as np
import torch
import triton
import triton.language as tl
from scipy.sparse import csr_array
from torch import Tensor

from neurosar.cuda.kernels.tiles import LARGEST_OFFSET, UNFUSED

_SLOTS = tl.constexpr(64)
_PLACES = tl.constexpr(128)
_CLASSES = tl.constexpr(16)
"""`tally` cuts its matrix into blocks of so many places and classes, and keeps those in use."""
_MOST_BLOCKS = 1 << 17
_LONGEST_RUN = 32
"""The blocks that one program takes."""
_PIECES = tl.constexpr(32)
_TERMS = tl.constexpr(8)
"""`combine` cuts the rows of its matrix into pieces of so many terms."""


@triton.jit(do_not_specialize=["slots", "run_count", "width"])
def tally_blocks(
    flags: tl.tensor,
    runs: tl.tensor,
    starts: tl.tensor,
    blocks: tl.tensor,
    classes: tl.tensor,
    totals: tl.tensor,
    slots: tl.tensor,
    run_count: tl.tensor,
    row: tl.tensor,
    width: tl.tensor,
) -> None:
    """A run is its first block, its stop, the first of its `classes`, and its weights' shift."""
    run = runs + tl.program_id(0) % run_count * 4
    first = (tl.program_id(0) // run_count).to(tl.int64) * _SLOTS
    slot, place, member = tl.arange(0, _SLOTS), tl.arange(0, _PLACES), tl.arange(0, _CLASSES)
    is_slot = (first + slot < slots)[:, None]
    sums = tl.zeros((_SLOTS, _CLASSES), tl.int32)
    for block in range(tl.load(run), tl.load(run + 1)):
        at = (tl.load(starts + block) * _PLACES + place)[None, :]
        seen = tl.load(flags + first * row + (slot[:, None] * row + at), is_slot & (at < row), 0)
        weights = tl.load(blocks + (block * _CLASSES + member[None, :]) * _PLACES + place[:, None])
        sums = tl.dot(seen, weights, sums, out_dtype=tl.int32)
    number = tl.load(classes + tl.load(run + 2) + member)[None, :]
    target = totals + (first + slot)[:, None] * width + number
    tl.atomic_add(target, sums << tl.load(run + 3), is_slot & (sums != 0), sem="relaxed")


def tally(matrix: csr_array, device: torch.device) -> Callable[[Tensor], Tensor] | None:
    """The product `flags @ matrix.T`, from int8 0 or 1 [slots, row] to int32 [slots, classes].

    It takes matrices without negative entries whose blocks fit 256 MB.
    """
    (width, row), entries = map(int, matrix.shape), matrix.tocoo()
    entries.sum_duplicates()
    places, members = _PLACES.value, _CLASSES.value
    if not entries.data.any() or entries.data.min() < 0 or row * _SLOTS.value >= LARGEST_OFFSET:
        return None
    # Classes that begin near each other share blocks, so most spikes are read only once.
    begins = np.full(width, row)
    np.minimum.at(begins, entries.row, entries.col)
    order = np.argsort(begins, kind="stable")
    shifts = np.arange(0, int(entries.data.max()).bit_length(), 7)
    digits = entries.data.astype(np.int64) >> shifts[:, None] & 127
    plane, entry = np.nonzero(digits)
    group, member = np.divmod(np.argsort(order)[entries.row[entry]], members)
    start, place = np.divmod(entries.col[entry], places)
    keys, block = np.unique((group * len(shifts) + plane) << 32 | start, return_inverse=True)
    if len(keys) > _MOST_BLOCKS:
        return None
    blocks = np.zeros((len(keys), members, places), np.int8)
    blocks[block, member, place] = digits[plane, entry]
    kinds = keys >> 32
    firsts = np.flatnonzero(_ranks(kinds) % _LONGEST_RUN == 0)
    group, plane = np.divmod(kinds[firsts], len(shifts))
    runs = np.column_stack([firsts, [*firsts[1:], len(keys)], group * members, shifts[plane]])
    run_table, starts, classes = (
        torch.tensor(each.ravel(), dtype=torch.int32, device=device)
        for each in (runs, keys & 0xFFFFFFFF, np.pad(order, (0, -width % members)))
    )
    tables = run_table, starts, torch.tensor(blocks, device=device), classes

    def tallied(flags: Tensor) -> Tensor:
        totals = flags.new_zeros((len(flags), width), dtype=torch.int32)
        grid = (triton.cdiv(len(flags), _SLOTS.value) * len(runs),)
        sizes = len(flags), len(runs), row, width
        tally_blocks[grid](flags.contiguous(), *tables, totals, *sizes, **UNFUSED)
        return totals

    return tallied


@triton.jit(do_not_specialize=["slots", "groups"])
def combine_pieces(
    totals: tl.tensor,
    classes: tl.tensor,
    factors: tl.tensor,
    counters: tl.tensor,
    counts: tl.tensor,
    slots: tl.tensor,
    groups: tl.tensor,
) -> None:
    """Slots are the last axis of `totals` and `counts`, so neighbouring threads read together."""
    piece = (tl.program_id(0) % groups * _PIECES + tl.arange(0, _PIECES))[:, None]
    slot = (tl.program_id(0) // groups * _SLOTS + tl.arange(0, _SLOTS))[None, :]
    sums = tl.zeros((_PIECES, _SLOTS), tl.int64)
    for term in range(_TERMS):
        factor = tl.load(factors + piece * _TERMS + term)
        at = tl.load(classes + piece * _TERMS + term) * slots + slot
        sums += factor * tl.load(totals + at, (slot < slots) & (factor != 0), 0)
    tl.atomic_add(counts + tl.load(counters + piece) * slots + slot, sums, sums != 0, sem="relaxed")


def combine(matrix: csr_array, device: torch.device) -> Callable[[Tensor], Tensor] | None:
    """The product `totals @ matrix.T`, from int32 [slots, classes] to int64 [slots, counters]."""
    if not 0 < matrix.nnz * _TERMS.value < LARGEST_OFFSET // 2:
        return None
    entries = matrix.tocoo()
    term = _ranks(entries.row) % _TERMS.value
    piece = np.cumsum(term == 0) - 1
    groups = triton.cdiv(int(piece[-1]) + 1, _PIECES.value)
    classes, factors = np.zeros((2, groups * _PIECES.value, _TERMS.value), np.int64)
    counters = np.zeros(len(classes), np.int64)
    classes[piece, term], factors[piece, term] = entries.col, entries.data
    counters[piece] = entries.row
    tables = [torch.tensor(each, device=device) for each in (classes, factors, counters)]
    height = matrix.shape[0]

    def combined(totals: Tensor) -> Tensor:
        counts = totals.new_zeros((height, len(totals)), dtype=torch.int64)
        grid = (triton.cdiv(len(totals), _SLOTS.value) * groups,)
        combine_pieces[grid](totals.T.contiguous(), *tables, counts, len(totals), groups, **UNFUSED)
        return counts.T

    return combined


def _ranks(ordered: np.ndarray) -> np.ndarray:
    """How many equal numbers come before each one."""
    return np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
