"""Random numbers that depend only on a seed, a stream, and their sample, step and place."""

import math

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.host_nodes import Noise
from neurosar.support.jit import inlined, kernel

_LEVELS = 1 << 24
"""The number of values that `_level` gives. float32 holds each of them exactly."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST_STREAM = 1 << 32
"""The streams below this one belong to the Poisson spikes of the inputs."""


@inlined
def _mix(x: np.uint64) -> np.uint64:
    """Mix bits as in SplitMix64 (Steele, Lea and Flood, doi:10.1145/2660193.2660195)."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inlined
def _key(seed: np.uint64, stream: int, sample: int, step: int) -> np.uint64:
    key = _mix(_mix(_mix(seed + _GOLDEN) + np.uint64(stream)) + np.uint64(sample))
    return _mix(key + np.uint64(step + 1) * _GOLDEN)


@inlined
def _level(key: np.uint64, place: int) -> np.float32:
    """A whole number below `_LEVELS`, each as likely as the others."""
    return np.float32(np.int32(_mix(key + np.uint64(place) * _GOLDEN) >> np.uint64(40)))


@kernel
def fill_with_spikes(
    rates: np.ndarray,
    seed: np.uint64,
    stream: int,
    first: int,
    spikes: np.ndarray,
    first_step: int,
) -> None:
    for sample in range(len(rates)):
        for step in range(len(spikes)):
            key = _key(seed, stream, first + sample, first_step + step)
            for i in range(rates.shape[1]):
                spikes[step, sample, i] = _level(key, i) < rates[sample, i] * np.float32(_LEVELS)


@kernel
def _fill(
    seed: np.uint64, stream: int, numbers: np.ndarray, first_step: int, found: np.ndarray
) -> None:
    for step in range(found.shape[0]):
        for sample in range(found.shape[1]):
            key = _key(seed, stream, numbers[sample], first_step + step)
            for place in range(found.shape[2]):
                found[step, sample, place] = _level(key, place) * np.float32(1 / _LEVELS)


@kernel
def _count(means: np.ndarray, found: np.ndarray) -> None:
    """Turn uniform numbers into Poisson counts, by inverting their distribution."""
    for place in range(len(found)):
        mean = np.float64(means[place])
        # No count further below the mean is as likely as one in `_LEVELS`.
        count = max(0.0, np.floor(mean - 10 * np.sqrt(mean)))
        chance = np.exp((count * np.log(mean) if count else 0.0) - mean - math.lgamma(count + 1))
        left = np.float64(found[place]) - chance
        while left > 0 and chance > 0:
            count += 1
            chance *= mean / count
            left -= chance
        found[place] = count


def draw_noise(
    node: Noise,
    steps: int,
    samples: int,
    seed: int,
    first: int | np.ndarray,
    means: np.ndarray | None = None,
    first_step: int = 0,
) -> np.ndarray:
    """Its float32 values [steps, samples, *shape], for the samples from number `first` on.

    `first` may instead hold the number of each sample. The first axis is 1 if it `is_held`.
    Poisson counts need their `means`.
    """
    is_normal = node.distribution == "normal"
    rows = 1 if node.is_held else steps, samples
    found = np.empty((*rows, node.size * (1 + is_normal)), np.float32)
    numbers = np.array(first if np.ndim(first) else first + np.arange(samples), np.int64)
    _fill(np.uint64(seed), _FIRST_STREAM + node.stream, numbers, first_step, found)
    if means is not None:
        if not 0 <= means.min() <= means.max() <= _LEVELS / 2:
            raise NeurosarError(
                f"'{node.name}' draws Poisson counts, whose means must be from 0 to "
                f"{_LEVELS // 2:,}, but they are from {means.min():.6g} to {means.max():.6g}."
            )
        _count(np.broadcast_to(means[: rows[0]], (*rows, *node.shape)).flatten(), found.ravel())
    if is_normal:  # by the method of Box and Muller
        radius, turn = np.split(found, 2, axis=2)
        found = np.sqrt(-2 * np.log(1 - radius)) * np.cos(np.float32(2 * np.pi) * turn)
    return found.reshape(*rows, *node.shape)
