"""Rounding weights to a few levels so that their sums change little."""

import numpy as np

from neurosar.passes.activity import BLOCK, Moments

_DAMPING = 0.1
_CLIP_RATIOS = np.linspace(1, 0.2, 17)
_MAX_SAMPLED = 1 << 18
_STRIDE = 32
"""So many inputs get the errors of all earlier ones in one product of matrices."""


def best_range(rows: np.ndarray, levels: int) -> np.ndarray:
    """For each row, the weight that the top level should stand for.

    With few levels, clipping the largest weights costs less than coarse steps for all the others.
    """
    largest = np.abs(rows).max(1, keepdims=True)
    if levels >= 127:
        return largest[:, 0]
    sampled = rows[:, :: (rows.shape[1] // _MAX_SAMPLED) | 1]
    errors = []
    for ratio in _CLIP_RATIOS:
        step = np.where(largest > 0, largest * ratio / levels, 1)
        errors.append(
            ((np.clip(np.rint(sampled / step), -levels, levels) * step - sampled) ** 2).sum(1)
        )
    return largest[:, 0] * _CLIP_RATIOS[np.argmin(errors, axis=0)]


def round_weights(rows: np.ndarray, levels: int, moments: Moments | None) -> np.ndarray:
    """Rows [outputs, fan-in], given in steps, as whole numbers within +-levels.

    With moments, each input's rounding error is handed on to the inputs that fire with it, as in
    GPTQ (Frantar et al. 2022, arXiv:2210.17323). Weights of zero stay zero.
    """
    if moments is None:
        return np.clip(np.rint(rows), -levels, levels)
    groups = len(moments.total)
    pending = (
        rows.reshape(groups, -1, rows.shape[1]).swapaxes(1, 2).copy()
    )  # [groups, inputs, outputs]
    present = pending != 0
    for first, products in zip(range(0, rows.shape[1], BLOCK), moments.products(), strict=True):
        block, kept = pending[:, first : first + BLOCK], present[:, first : first + BLOCK]
        size = block.shape[1]
        ridge = _DAMPING * np.trace(products, axis1=1, axis2=2, dtype=np.float64) / size + 1e-9
        damped = products + ridge[:, None, None] * np.eye(size)
        # Factored from the last input backward, row i says how earlier errors shift input i.
        factor = np.linalg.cholesky(damped[:, ::-1, ::-1])[:, ::-1, ::-1].swapaxes(1, 2)
        factor = np.ascontiguousarray(factor / factor.diagonal(axis1=1, axis2=2)[:, :, None])
        errors = np.zeros(block.shape)
        for i in range(size):
            start = i - i % _STRIDE
            if i == start:
                carried = factor[:, i : i + _STRIDE, :i] @ errors[:, :i]
            recent = factor[:, i, None, start:i] @ errors[:, start:i]
            wanted = block[:, i] + carried[:, i - start] + recent[:, 0]
            rounded = np.minimum(np.maximum(np.rint(wanted), -levels), levels) * kept[:, i]
            errors[:, i], block[:, i] = block[:, i] - rounded, rounded
    return pending.swapaxes(1, 2).reshape(rows.shape)
