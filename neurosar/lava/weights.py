"""The weights of links in the forms that stock synapses take: a kernel, a matrix or a list."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurosar.lava.wiring import Link
from neurosar.network.nodes import Conv, chw
from neurosar.network.validate import MAX_WEIGHT
from neurosar.network.windows import patches, regroup, windows
from neurosar.passes import stock_forms

MAX_UNROLLED = stock_forms.MAX_UNROLLED
MAX_DELAY = 62
_INT8_MAX = 127


@dataclass(frozen=True)
class Entries:
    """The weights of a matrix that are not zero."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def kernel(links: Sequence[Link], may_wrap: bool = False) -> Conv | None:
    """Merge these links between two stages into one stock Conv, if one can hold them.

    It cannot if some messages would make its 24-bit sum wrap, unless that `may_wrap`.
    """
    source, target = links[0].source, links[0].target
    convs = [link.synapses for link in links if isinstance(link.synapses, Conv)]
    channels = [picked for link in links if (picked := _channels(link)) is not None]
    if not len(links) == len(convs) == len(channels) or any(
        conv.shift
        or conv.spacing
        or conv.stride != convs[0].stride
        or chw(conv.shape)[1:] != chw(target.shape)[1:]
        for conv in convs
    ):
        return None
    offsets = [[found[0] for found in windows(conv)] for conv in convs]
    sides = zip(source.shape[1:], chw(target.shape)[1:], convs[0].stride, strict=True)
    padding, dilation, size = zip(
        *(
            _symmetric(np.concatenate([each[axis] for each in offsets]), *side)
            for axis, side in enumerate(sides)
        ),
        strict=True,
    )
    if max(*padding, *dilation, *size, *convs[0].stride) > _INT8_MAX:
        return None

    weight = np.zeros((target.shape[0], source.shape[0], *size), np.int32)
    for link, conv, picked, taps in zip(links, convs, channels, offsets, strict=True):
        first = target.places[link.name].start * len(weight) // target.size
        rows, columns = ((taps[axis] + padding[axis]) // dilation[axis] for axis in (0, 1))
        placed = _moved(regroup(conv.weight, conv.groups), picked, source.shape[0])
        weight[first : first + len(placed), :, rows[:, None], columns] += placed
    sums = np.abs(weight).reshape(len(weight), -1).sum(1)
    if np.abs(weight).max() > MAX_WEIGHT or not (may_wrap or sum_fits(sums, links, bits=24)):
        return None
    weight, groups = _grouped(weight)
    return Conv(
        name=target.label,
        shape=chw(target.shape),
        weight=weight,
        stride=convs[0].stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


def matrix(link: Link) -> np.ndarray:
    """Return the link's weights as [its neurons, the elements of its source]."""
    if not isinstance(link.synapses, Conv):
        return _moved(link.synapses.weight, link.share.picks.ravel(), link.source.size)
    found = entries(link, link.synapses)
    weight = np.zeros((link.synapses.size, link.source.size), np.int32)
    weight[found.rows, found.columns] = found.values
    return weight


def entries(link: Link, conv: Conv) -> Entries:
    """Write the link's convolution out synapse by synapse."""
    picks, groups = link.share.picks, conv.groups
    seen = patches(conv, picks.reshape(1, *chw(picks.shape)), -1)[0].transpose(0, 2, 4, 1, 3)
    rows, columns, values = np.broadcast_arrays(
        np.arange(conv.size).reshape(groups, len(conv.weight) // groups, 1, -1),
        seen.reshape(groups, 1, conv.weight[0].size, -1),
        conv.weight.reshape(groups, -1, conv.weight[0].size, 1),
    )
    real = (columns >= 0) & (values != 0)
    places, same = np.unique(rows[real] * link.source.size + columns[real], return_inverse=True)
    summed = np.bincount(same, values[real], len(places)).astype(np.int32)
    return Entries(places // link.source.size, places % link.source.size, summed)


def dense_keeps(mantissas: np.ndarray) -> bool:
    """Whether Dense and Sparse leave these as they are; they clip and truncate any others."""
    low, high = mantissas.min(initial=0), mantissas.max(initial=0)
    if low < 0 < high:
        return low >= -256 and high <= 254 and not (mantissas & 1).any()
    return max(-low, high) <= 255


def sum_fits(row_sums: np.ndarray, links: Sequence[Link], bits: int) -> bool:
    """Whether no message can make a signed sum wrap, given each neuron's sum of |weights|."""
    return int(row_sums.max()) * max(link.largest_message for link in links) < 1 << bits - 1


def _channels(link: Link) -> np.ndarray | None:
    """Return the source's channel, or -1, for each that the link reads, if it reads whole maps."""
    picks = link.share.picks
    if chw(picks.shape)[1:] != link.source.shape[1:]:
        return None
    maps = picks.reshape(len(picks), -1)
    channels = maps[:, :1] // maps.shape[1]
    whole = np.where(channels < 0, -1, channels * maps.shape[1] + np.arange(maps.shape[1]))
    return channels.ravel() if (maps == whole).all() else None


def _symmetric(offsets: np.ndarray, side: int, count: int, stride: int) -> tuple[int, int, int]:
    """Find the padding, dilation and size of a kernel with these taps and `count` outputs.

    Lava pads both ends alike, so the kernel grows by zeros where the network's padding is uneven.
    """
    first = min(offsets.min(), 0, side - 1 - offsets.max() - (count - 1) * stride)
    last = max(offsets.max(), side - first - count * stride)
    dilation = np.gcd.reduce(np.append(offsets, last) - first) or 1
    return int(-first), int(dilation), int((last - first) // dilation + 1)


def _moved(weight: np.ndarray, picks: np.ndarray, size: int) -> np.ndarray:
    """Move the weights of input i to picks[i]. Those that meet add up, and -1 drops them."""
    order = np.argsort(picks, kind="stable")[(picks < 0).sum() :]
    places, starts = np.unique(picks[order], return_index=True)
    moved = np.zeros((len(weight), size, *weight.shape[2:]), np.int32)
    moved[:, places] = np.add.reduceat(weight[:, order], starts, axis=1, dtype=np.int32)
    return moved


def _grouped(weight: np.ndarray) -> tuple[np.ndarray, int]:
    """Split the kernel into as many groups as its zeros and Lava's int8 allow."""
    outputs, inputs = weight.shape[:2]
    rows, columns = np.nonzero(weight.any((2, 3)))
    groups = next(
        groups
        for groups in range(_INT8_MAX, 0, -1)
        if outputs % groups == inputs % groups == 0
        and (rows * groups // outputs == columns * groups // inputs).all()
    )
    blocks = weight.reshape(outputs, groups, -1, *weight.shape[2:])
    return blocks[np.arange(outputs), np.arange(outputs) * groups // outputs], groups
