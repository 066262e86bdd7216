"""Rate coding whose result depends only on the seed and on each sample's place in the data."""

from typing import overload

import numpy as np

from neurosar.data.dataset import Shaped, as_array, check_seed, pixels_of
from neurosar.errors import NeurosarError
from neurosar.network.noise import fill_with_spikes
from neurosar.network.validate import check_steps


def draw_spikes(
    rates: np.ndarray, steps: int, seed: int, first: int, stream: int = 0, first_step: int = 0
) -> np.ndarray:
    """Draw uint8 spikes [steps, *rates.shape] for the samples from number `first` on.

    Each input of a network has its own `stream`, so that equal images give independent spikes.
    """
    if not (rates.min() >= 0 and rates.max() <= 1):
        raise NeurosarError(
            f"Poisson encoding needs pixels from 0 to 1, but they span {rates.min():g} to "
            f"{rates.max():g}. Scale them as in training, or store them as uint8."
        )
    spikes = np.empty((steps, len(rates), rates[0].size), np.uint8)
    flat = np.array(rates.reshape(len(rates), -1), np.float32, order="C")
    fill_with_spikes(flat, np.uint64(seed), stream, first, spikes, first_step)
    return spikes.reshape(steps, *rates.shape)


@overload
def poisson(images: Shaped, steps: int, seed: int = 0) -> np.ndarray: ...
@overload
def poisson(images: tuple[Shaped, ...], steps: int, seed: int = 0) -> tuple[np.ndarray, ...]: ...
def poisson(
    images: Shaped | tuple[Shaped, ...], steps: int, seed: int = 0
) -> np.ndarray | tuple[np.ndarray, ...]:
    """Encode images as Poisson spikes.

    Each pixel fires in each step with its own value as the probability. These are the spikes that
    `simulate` draws for a `Dataset` or a data file with the same seed.

    Args:
        images: An array or tensor [samples, ...], either uint8, which is read as pixel / 255, or
            floats from 0 to 1. For a network with several inputs, give a tuple of them.
        steps: The number of steps to draw spikes for.
        seed: The seed. A sample's spikes depend only on it and on the sample's place in `images`.

    Returns:
        The spikes as uint8 [steps, samples, ...], or a tuple of them if `images` is a tuple.

    Raises:
        NeurosarError: There are no images, floats lie outside 0 to 1, integers are not uint8, or
            uint8 images hold only 0 and 1.

    Example:
        ```python
        spikes = neurosar.poisson(numpy.full((4, 1, 8, 8), 0.5), steps=6)
        assert spikes.shape == (6, 4, 1, 8, 8)
        ```
    """
    check_steps(steps)
    check_seed(seed)
    if not isinstance(images, tuple):
        return poisson((images,), steps, seed)[0]
    spikes = []
    for stream, array in enumerate(map(as_array, images)):
        if array.ndim < 1 or array.size == 0:
            raise NeurosarError("There are no images to encode.")
        [pixels] = pixels_of([array])
        spikes.append(draw_spikes(pixels, steps, seed, 0, stream))
    return tuple(spikes)
