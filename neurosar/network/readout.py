"""What a network's output means: how its steps become values, and those values an answer.

Values and answers have their samples first. If each step has its own, the steps come second.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network.nodes import Shape
from neurosar.network.shapes import has_classes, require_classes
from neurosar.network.signature import Signature
from neurosar.support.tensors import from_torch

Over = Literal["sum", "mean", "last", "max", "first-spike", "each-step"]
Task = Literal["classes", "map", "regression"]

NO_CLASS = -1
"""It stands for an ignored label, and for the labels and answers behind a sample's end."""

NOT_SCORES = (
    "The output is least for the neuron that fires first, as a time is, but no greater for one "
    "that never fires. So it is no class scores and has no predictions or accuracy. Return the "
    "spikes from forward and pass readout='first-spike', or pass readout='least' to let the least "
    "output win as it is."
)


@dataclass(frozen=True, eq=False, repr=False)
class Readout:
    """How the output [steps, samples, ...] becomes answers. It equals the words that name it.

    Of equal scores the first class wins, as with torch's argmax. So a sample without any output
    spike is answered with class 0.
    """

    usual: Literal["sum", "last"] = "sum"
    """How the model itself treats the steps."""
    words: str = ""
    """What the user asked for, if anything."""
    named_over: Over | None = None
    task: Task = "classes"
    least_wins: bool = False
    gives_scores: bool = True
    """False for times of first spikes among which a silent neuron would win."""
    population: int = 1
    """The number of neighbouring outputs that are added up, or 0 until labels show it."""
    gain: int = 1
    """It takes off the division of a model that returns a mean over so many steps."""
    ignored: int | None = None
    function: Callable[[Any], Any] | None = None
    function_shape: Shape | None = None
    """The shape of what a function gives for one sample or step. It outlives the function."""
    is_decided: bool = False
    """Whether the function gives the classes themselves, and not their scores."""
    function_axes: tuple[int, ...] = (0,)
    """Where the function's result has its samples, and its steps if it keeps them."""

    def __str__(self) -> str:
        return self.words or self.usual

    def __repr__(self) -> str:
        return f"<Readout: {self.described()}>"

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, Readout) else str(self) == other

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def over(self) -> Over:
        return self.named_over or self.usual

    @property
    def is_per_step(self) -> bool:
        return self.over == "each-step"

    @property
    def padding(self) -> int:
        """What the labels and answers for each step have behind a sample's end."""
        return 0 if self.task == "regression" else NO_CLASS

    @property
    def is_function(self) -> bool:
        return self.function_shape is not None

    @property
    def is_lost(self) -> bool:
        """Whether it was a function, and has come from a file."""
        return self.is_function and self.function is None

    def require_function(self) -> None:
        if self.is_lost:
            raise NeurosarError(
                "The readout was a function, which no file holds. Pass it to simulate again as "
                "readout, or name another."
            )

    def shape(self, output: Shape) -> Shape:
        """The shape of the values of one sample or step, given that of the output."""
        if self.function_shape is not None:
            return self.function_shape
        return (math.prod(output) // self.population,) if self.population > 1 else output

    def has_classes(self, output: Shape) -> bool:
        """Whether each sample gets one class."""
        return self.task == "classes" and not self.is_per_step and self.has_answers(output)

    def has_answers(self, output: Shape) -> bool:
        if self.task != "classes" or self.is_decided:
            return True
        return self.gives_scores and self.population > 0 and has_classes(self.shape(output))

    def require_answers(self, output: Shape) -> None:
        if self.has_answers(output):
            return
        require_classes(self.shape(output))
        raise NeurosarError(
            NOT_SCORES
            if self.population
            else "Nothing shows how many neurons each class has. Give labels, or say it as in "
            "readout='population size=10' or 'population classes=5'."
        )

    def classes(self, output: Shape) -> int | None:
        """The number of classes, if it has scores for them."""
        if self.task == "regression" or self.is_decided:
            return None
        return self.shape(output)[0] if self.task == "map" else math.prod(self.shape(output))

    def values(
        self,
        output: np.ndarray,
        lengths: np.ndarray | None = None,
        signature: Signature | None = None,
    ) -> np.ndarray:
        """The scores or the values of each sample, from its own steps alone.

        A function is given the output in the layout that `signature` has for forward's result.
        """
        if self.is_function:
            return self._of_function(output, lengths, signature or Signature())
        steps, samples = output.shape[:2]
        ends = np.full(samples, steps) if lengths is None else np.minimum(lengths, steps)
        if lengths is not None:
            within = _widened(np.arange(steps)[:, None] < ends, output.ndim)
            output = np.where(within, output, 0)
        return self.finished(self.over_steps(output, ends), ends)

    def over_steps(self, output: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Reduce the steps of an output that is 0 from each sample's end on. A mean stays a sum."""
        if self.over == "each-step":
            return output.swapaxes(0, 1)
        if self.over == "last":
            return output[ends - 1, np.arange(len(ends))]
        if self.over == "max":
            within = _widened(np.arange(len(output))[:, None] < ends, output.ndim)
            return output.max(0, where=within, initial=-np.inf)
        if self.over == "first-spike":  # a neuron that never fires comes after all others
            fired = output != 0
            return np.where(fired.any(0), fired.argmax(0), _widened(ends, output.ndim - 1))
        return output.sum(0, dtype=np.float64)

    def running(self, output: np.ndarray) -> np.ndarray:
        """What `over_steps` gives after each step, as [steps, samples, ...]."""
        if self.over == "last":
            return output
        if self.over == "max":
            return np.maximum.accumulate(output, 0)
        if self.over == "first-spike":
            return np.logical_and.accumulate(output == 0, 0).cumsum(0)
        return output.cumsum(0, dtype=np.float64)

    def joined(self, earlier: np.ndarray, steps: int, later: np.ndarray) -> np.ndarray:
        """What `over_steps` gives for two stretches in a row, of which the first has `steps`."""
        if self.over == "each-step":
            return np.concatenate([earlier, later], 1)
        if self.over == "first-spike":
            return np.where(earlier < steps, earlier, steps + later)
        if self.over == "max":
            return np.maximum(earlier, later)
        return later if self.over == "last" else earlier + later

    def finished(self, found: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The values, from what `over_steps` gives."""
        if self.over == "mean":
            found = found / _widened(ends, found.ndim)
        if self.population > 1:
            groups = found.reshape(*found.shape[: 1 + self.is_per_step], -1, self.population)
            found = groups.min(-1) if self.over == "first-spike" else groups.sum(-1)
        return found * self.gain if self.gain != 1 else found

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Class scores [samples, classes] or [samples, steps, classes]. The largest wins."""
        flat = values.reshape(*values.shape[: 1 + self.is_per_step], -1)
        return -flat if self.least_wins else flat

    def answers(self, values: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        """The classes that these scores stand for. A regression's values are its answers."""
        if self.task == "regression":
            return values
        if self.is_decided:
            found = values.astype(np.int64)
        elif self.task == "map":
            found = (-values if self.least_wins else values).argmax(1 + self.is_per_step)
        else:
            found = self.scores(values).argmax(-1)
        if self.is_per_step and lengths is not None:
            found[np.arange(found.shape[1]) >= lengths[:, None]] = NO_CLASS
        return found

    def rows(self, array: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        """Values, answers or labels with a row for each sample, or for each of its own steps."""
        if not self.is_per_step:
            return array
        if lengths is None:
            return array.reshape(-1, *array.shape[2:])
        return array[np.arange(array.shape[1]) < lengths[:, None]]

    def _of_function(
        self, output: np.ndarray, lengths: np.ndarray | None, signature: Signature
    ) -> np.ndarray:
        self.require_function()
        assert self.function is not None
        assert self.function_shape is not None
        steps, samples = output.shape[:2]
        ends = np.full(samples, steps) if lengths is None else np.minimum(lengths, steps)
        found = np.zeros((samples, *[steps] * self.is_per_step, *self.function_shape))
        for end in np.unique(ends).tolist():
            alike = np.flatnonzero(ends == end)
            given = called(self.function, signature.each()[0].result(output[:end, alike]))
            wanted = len(alike), *[end] * self.is_per_step, *self.function_shape
            if given.ndim == len(wanted):
                given = np.moveaxis(given, self.function_axes, range(len(self.function_axes)))
            if given.shape != wanted:
                raise NeurosarError(
                    f"For {len(alike)} samples of {end} steps the readout gave the shape "
                    f"{list(given.shape)}, not {list(wanted)}. It must keep the axis of samples."
                )
            found[(alike, slice(end)) if self.is_per_step else alike] = given
        return found

    def described(self) -> str:
        """What it gives and from what, for a report."""
        gives = {"classes": "a class", "map": "a map of classes", "regression": "values"}[self.task]
        source = {
            "sum": "the sum over the steps",
            "mean": "the mean over the steps",
            "last": "the last step",
            "max": "the maximum over the steps",
            "first-spike": "the first spike",
        }.get(self.over)
        found = gives + (" for each step" if self.is_per_step else "")
        if self.is_function or not self.is_per_step:
            found += f", from {'a function' if self.is_function else source}"
        if self.population != 1:
            found += f", in populations of {self.population or 'unknown size'}"
        return found + ", where the least wins" * (self.least_wins and self.over != "first-spike")

    def to_content(self) -> str | dict[str, Any]:
        """What a file holds of it. That is all but the function."""
        return self.usual if self == Readout(self.usual) else vars(replace(self, function=None))

    @classmethod
    def from_content(cls, content: Any) -> "Readout":
        """The readout that a file of any version holds."""
        if isinstance(content, Readout):
            return content
        if content in ("sum", "last"):
            return cls(content)
        if isinstance(content, str):
            raise NeurosarError(f"Pass the readout '{content}' to convert or simulate.")
        known: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in content.items()
        }
        return cls(**known)


def called(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """Call a user's function with arrays, or with tensors if it was written for torch."""
    try:
        found = function(*(array.copy() for array in arrays))
    except (TypeError, AttributeError, ValueError, IndexError) as error:
        try:
            found = with_tensors(function, *arrays)
        except Exception:
            raise error from None
    return np.asarray(from_torch(found) if hasattr(found, "detach") else found)


def with_tensors(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Only a program that has loaded torch can have a function that is written for it."""
    return function(*(sys.modules["torch"].from_numpy(array.copy()) for array in arrays))


def _widened(array: np.ndarray, axes: int) -> np.ndarray:
    return array.reshape(*array.shape, *[1] * (axes - array.ndim))
