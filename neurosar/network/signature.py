"""How a model's forward takes its input and returns its result, which its nodes do not say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from neurosar.errors import NeurosarError

Meaning = Literal["unknown", "whole", "scaled"]
"""What an input takes, where that is neither spikes nor values from 0 to 1.

unknown: nothing showed whether it takes spikes or values. It was converted for spikes.
whole: whole numbers, such as counts or pixels from 0 to 255.
scaled: other values, such as normalised pixels.
"""

ROWS = ("steps", "batch")


def meaning_of(values: np.ndarray) -> Meaning | None:
    if values.min() >= 0 and values.max() <= 1:
        return None
    return "whole" if values.min() >= 0 and not (values % 1).any() else "scaled"


class Output(NamedTuple):
    """One of several things that forward returns."""

    key: int | str
    shape: tuple[int, ...]
    """That of one step of one sample."""
    result_axes: tuple[str, ...]


class Tokens(NamedTuple):
    """A run of an input's elements that the model looks up, and the tokens that its table has."""

    input: str
    start: int
    stop: int
    least: int
    most: int


@dataclass(frozen=True, kw_only=True)
class Signature:
    input_axes: tuple[int, int] | None = None
    """Where forward has time and batch, if it takes a whole sequence."""
    has_own_steps: bool = False
    """Whether forward runs the same number of steps, however long its input is."""
    meanings: dict[str, Meaning] = field(default_factory=dict)
    tokens: tuple[Tokens, ...] = ()
    result_axes: tuple[str, ...] | None = ()
    """What each axis of the result runs over: steps, batch, both of them in some order, or value.

    "frames" are steps that each hold a result of their own. One frame alone has no such axis.
    It is empty if the result is the network's output as it is, and None if it was not recorded.
    """
    is_summed: bool = False
    """Whether a result without steps is the sum of the output over them, or else its last step."""
    mean_over: int | None = None
    """If that sum is a mean, the number of steps by which the nodes already divide."""

    outputs: tuple[Output, ...] = ()
    """If several outputs were chosen, these. The network's output then holds them end to end."""
    returns_dict: bool = False

    result_steps: int | None = None
    """The only length at which the result is known, if the model cannot be run at another."""
    checked_steps: int | None = None
    """The longest input on which the import was compared with a model that takes any."""

    @classmethod
    def from_content(cls, content: dict[str, Any] | None) -> "Signature":
        if content is None:
            return cls(result_axes=None)
        settings: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in content.items()
        }
        settings["meanings"] = dict(content["meanings"])
        outputs = content.get("outputs", ())
        settings["outputs"] = tuple(Output(key, (*a,), (*b,)) for key, a, b in outputs)
        settings["tokens"] = tuple(Tokens(*each) for each in content.get("tokens", ()))
        return cls(**settings)

    def to_content(self) -> dict[str, Any]:
        return vars(self) | {
            "meanings": list(self.meanings.items()),
            "tokens": [list(each) for each in self.tokens],
            "outputs": [list(each) for each in self.outputs],
        }

    def apart(self, output: np.ndarray) -> list[np.ndarray]:
        """Split the network's output [steps, batch, ...] into those that were chosen."""
        if not self.outputs:
            return [output]
        ends = np.cumsum([math.prod(each.shape) for each in self.outputs])
        parts = zip(np.split(output, ends[:-1], axis=2), self.outputs, strict=True)
        return [part.reshape(*output.shape[:2], *each.shape) for part, each in parts]

    def each(self) -> list["Signature"]:
        """Return the signature of each chosen output alone."""
        found = [replace(self, result_axes=x.result_axes, outputs=()) for x in self.outputs]
        return found or [self]

    def results(self, outputs: Sequence[np.ndarray | list[np.ndarray]]) -> Any:
        """What forward returns, from the outputs that `apart` gives.

        For samples of unequal lengths, each output is a list of their own steps.
        """
        found = [
            each._of_samples(output) if isinstance(output, list) else each.result(output)
            for each, output in zip(self.each(), outputs, strict=True)
        ]
        if self.returns_dict:
            return {each.key: result for each, result in zip(self.outputs, found, strict=True)}
        return tuple(found) if self.outputs else found[0]

    def _of_samples(self, outputs: list[np.ndarray]) -> np.ndarray | list[np.ndarray]:
        """A result with steps is a list with one for each sample, which has no axis of samples."""
        found = [self.result(each[:, None]) for each in outputs]
        axes = self.result_axes or ROWS
        if self.is_per_frame:
            return [each[:, 0] if "value" not in axes else each for each in outputs]
        batch = next(place for place, axis in enumerate(axes) if "batch" in axis)
        if "steps" not in " ".join(axes):
            return np.concatenate(found, batch)
        return [each.squeeze(batch) for each in found] if axes[batch] == "batch" else found

    @property
    def is_per_frame(self) -> bool:
        """Whether the model is a CNN, which takes each step as an image of its own."""
        return "frames" in (self.result_axes or ())

    def require_known_at(self, steps: int) -> None:
        if self.result_steps not in (None, steps):
            raise NeurosarError(
                f"The model always runs {self.result_steps} steps, and scales its sum by a factor "
                f"that may depend on that, so nothing shows its result for {steps}. "
                "Use run.output, or convert the model with that many steps."
            )

    def result(self, output: np.ndarray) -> np.ndarray:
        """What forward returns, from the network's output [steps, batch, ...]."""
        if self.result_axes is None:
            raise NeurosarError(
                "This network was converted by a release that did not record what its model "
                "returns. Convert it again, or use run.output."
            )
        self.require_known_at(len(output))
        if not self.result_axes:
            return np.asarray(output)
        if self.is_per_frame:
            frames = np.asarray(output) if "value" in self.result_axes else output[..., 0]
            return frames[0] if len(frames) == 1 else frames
        words = " ".join(self.result_axes).split()
        if "steps" not in words and self.is_summed:
            share = self.mean_over / len(output) if self.mean_over else 1
            output = (output.sum(0, np.float64) * share).astype(np.float32)
        elif "steps" not in words:
            output = output[-1]
        if "value" not in words:
            output = output[..., 0]
        places = [words.index(word) for word in ROWS if word in words]
        output = np.moveaxis(output, range(len(places)), places)
        sides = iter(output.shape)
        return output.reshape(
            [math.prod(next(sides) for _ in axis.split()) for axis in self.result_axes]
        )
