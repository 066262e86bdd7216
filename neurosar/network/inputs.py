"""What an input node accepts."""

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.nodes import Input, Shape


def is_binary(array: np.ndarray) -> bool:
    return bool(((array == 0) | (array == 1)).all())


def probe(
    shape: Shape, steps: int, samples: int, spread: tuple[float, float] | None, seed: int = 0
) -> np.ndarray:
    """Random float32 input [steps, samples, *shape]: values within `spread`, or else spikes.

    Its samples range from quiet to busy.
    """
    uniform = np.random.default_rng(seed).random((steps, samples, *shape), np.float32)
    levels = np.linspace(0.6, 0.05, samples, dtype=np.float32).reshape(-1, *[1] * len(shape))
    if spread is None:
        return (uniform < levels).astype(np.float32)
    uniform **= 1 / levels - 1
    uniform *= spread[1] - spread[0]
    uniform += spread[0]
    return uniform


def not_spikes(node: Input, given: np.ndarray) -> NeurosarError:
    """The error for something other than 0 and 1 at a spiking input."""
    return NeurosarError(
        f"'{node.name}' takes spikes (0 or 1) but got {given[(given != 0) & (given != 1)][0]}. "
        "Encode images with neurosar.poisson, or convert the model again with a real-valued "
        "example (--input-kind values)."
    )


def formula(node: Input) -> str:
    """How an integer network takes real input, for a message."""
    x = f"round(x / {node.step:g}) * {node.step:g}" if node.step else "x"
    return f"round({node.gain:g} * {x} + {node.offset:g})"


def check_input(node: Input, given: np.ndarray) -> None:
    if node.spiking and not is_binary(given):
        raise not_spikes(node, given)
    if not np.isfinite(given).all():
        raise NeurosarError(f"The values for '{node.name}' hold NaN or infinity.")


def whole_values(node: Input, given: np.ndarray) -> np.ndarray:
    """Real input in the integers of a network, as float64 and unchecked."""
    x = given.astype(np.float64)
    x = np.rint(x / node.step) * node.step if node.step else x
    return np.rint(x * node.gain + node.offset)


def input_limit(node: Input) -> int:
    return node.limit or np.iinfo(np.int32).max


def input_values(node: Input, given: np.ndarray, integer: bool) -> np.ndarray:
    """Real input as the network takes it: float32, or int32 in an integer network."""
    check_input(node, given)
    if not integer:
        return given.astype(np.float32, copy=False)
    whole, limit = whole_values(node, given), input_limit(node)
    if np.abs(whole).max() > limit:
        low, high = sorted((side - node.offset) / node.gain for side in (-limit, limit))
        raise NeurosarError(
            f"'{node.name}' got {given.flat[np.abs(whole).argmax()]:g}, but its integers hold "
            f"only {low:g} to {high:g}. Scale the input as in training, or convert the model "
            "again with data that spans this range."
        )
    return whole.astype(np.int32)
