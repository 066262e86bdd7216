"""What a CNN's outputs mean. The readouts, labels and metrics are those of spiking networks."""

import re
from dataclasses import dataclass

import numpy as np

from neurosar.data.feed import Feed
from neurosar.data.labels import Classes, as_labels
from neurosar.data.targets import USUALLY_IGNORED, labelled
from neurosar.errors import NeurosarError
from neurosar.fpga.graph import Cnn, Gather, Host, Pool, Reshape, Resize
from neurosar.network.readout import Readout
from neurosar.network.readout_choice import Outlet, parsed
from neurosar.network.signature import Signature


@dataclass(frozen=True)
class Task:
    """How outputs [samples, ...] become answers.

    Attributes:
        words: The readout, such as "map" or "regression". Without any, a vector gives a class.
        threshold: If one channel stands for two classes, the value above which it gives class 1.
        softmax: The final "softmax" or "log_softmax", if its result is a regression's values.

    Example:
        ```python
        import numpy as np

        from neurosar.fpga.task import Task

        print(Task("map").answers(np.random.rand(4, 3, 8, 8)).shape)  # (4, 8, 8)
        ```
    """

    words: str = ""
    threshold: float | None = None
    softmax: str | None = None

    def readout(self, outputs: np.ndarray) -> Readout:
        """Returns the readout of outputs with this shape."""
        return _outlet(self.shape(outputs.shape[1:])).readout(self.words or None)

    def described(self, outputs: np.ndarray) -> str:
        """Says in words what such outputs give."""
        return _without_steps(self.readout(outputs).described())

    def shape(self, output: tuple[int, ...]) -> tuple[int, ...]:
        """Returns the shape that the readout takes, given that of one output."""
        return output if self.threshold is None else (2, *output[1:])

    def has_answers(self, outputs: np.ndarray) -> bool:
        """Says whether such outputs give classes, maps of classes or a regression's values."""
        return self.readout(outputs).has_answers(self.shape(outputs.shape[1:]))

    def values(self, outputs: np.ndarray) -> np.ndarray:
        """Returns the scores of the classes, or a regression's values."""
        readout = self.readout(outputs)
        if self.threshold is not None:
            outputs = np.concatenate([np.full_like(outputs, self.threshold), outputs], 1)
        if self.softmax:
            logs = outputs - np.logaddexp.reduce(outputs, 1, keepdims=True)
            outputs = np.exp(logs) if self.softmax == "softmax" else logs
        return readout.finished(outputs, np.ones(len(outputs)))

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        """Returns each sample's class, its map of classes, or its values."""
        readout = self.readout(outputs)
        readout.require_answers(self.shape(outputs.shape[1:]))
        return readout.answers(self.values(outputs))

    def has_classes(self, outputs: np.ndarray) -> bool:
        """Says whether such outputs give a class for each sample or for each of its places."""
        return self.has_answers(outputs) and self.readout(outputs).task != "regression"


def labelled_task(
    cnn: Cnn,
    samples: int,
    labels: object,
    asked: object,
    own_classes: Classes | None,
    data_classes: Classes | None,
) -> tuple[Task, np.ndarray | None, Classes | None, list[str]]:
    """Returns the task that is asked for or shown by the labels, with labels, classes and notes."""
    if not (asked is None or isinstance(asked, str)):
        raise NeurosarError(
            "A CNN's readout is words, such as 'map' or 'regression'. Apply a function to "
            "run.output yourself."
        )
    shape, last = cnn.layers[-1].shape, cnn.layers[-1].operation
    is_decided = isinstance(last, Host) and last.operators[-1] in ("argmax", "argmin")
    if is_decided and (labels is not None or asked):
        raise _needs_scores(cnn)
    output = shape[:1] if shape[1:] == (1, 1) else shape
    if cnn.left_off and len(output) > 1 and labels is None:
        asked = asked or "map"
    threshold = _threshold(cnn) if shape[0] == 1 and _is_binary(output, labels, asked) else None
    outlet = _outlet(Task(threshold=threshold).shape(output), own_classes)
    try:
        feed = labelled(outlet, Feed(samples, 1, lambda _: iter(())), labels, data_classes, asked)
    except NeurosarError as error:
        raise type(error)(_without_steps(str(error))) from None
    is_regression = feed.readout.task == "regression"
    if is_regression and cnn.argmax:
        raise _needs_scores(cnn)
    notes = list(map(_without_steps, feed.notes))
    if threshold is not None:
        notes.append(f"The output has one channel, which gives class 1 above {threshold:g}.")
    task = Task(feed.readout.words, threshold, cnn.softmax if is_regression else None)
    return task, feed.labels, feed.classes, notes


def _needs_scores(cnn: Cnn) -> NeurosarError:
    return NeurosarError(
        f"{cnn.name} ends in an argmax, and these metrics need the scores. Return those instead."
    )


def _without_steps(text: str) -> str:
    """A CNN is read as a network of one step, which its users need not hear of."""
    return re.sub(r", from the last step| For labels in each step.*", "", text)


def _outlet(shape: tuple[int, ...], classes: Classes | None = None) -> Outlet:
    signature = Signature(result_axes=("batch", *["value"] * len(shape)))
    return Outlet(shape, signature, classes, Readout("last"), is_read_out=True)


def _is_binary(output: tuple[int, ...], labels: object, asked: str | None) -> bool:
    """Says whether an output of one channel stands for two classes."""
    named = parsed(asked) if asked else {}
    is_map = sum(side > 1 for side in output) > 1
    found = np.zeros(0) if labels is None else as_labels(labels)
    is_picture = found.dtype.kind in "uif" and np.array_equal(np.unique(found), [0, 255])
    if is_map and is_picture and named.get("task") != "regression" and "ignore" not in named:
        raise NeurosarError(
            "The labels hold only 0 and 255, and 255 marks places that are not scored. If they are "
            "masks of two classes, divide them by 255."
        )
    if "task" in named:
        return named["task"] == "map" or (named["task"] == "classes" and output == (1,))
    if not (is_map or output == (1,)):
        return False
    ignored = [named["ignore"]] if "ignore" in named else USUALLY_IGNORED
    is_mask = found.dtype.kind in "buif" and np.isin(found, [0, 1, *ignored]).all()
    return bool(is_mask and (found == 1).any())


def _threshold(cnn: Cnn) -> float:
    """Returns 0.5 for a probability, and 0 for a score that has been through no sigmoid."""
    layers = {layer.name: layer for layer in cnn.layers}
    last = cnn.layers[-1]
    while not last.activation and isinstance(last.operation, Reshape | Gather | Resize | Pool):
        if last.inputs[0] not in layers:
            break
        last = layers[last.inputs[0]]
    return 0.5 if last.activation and "sigmoid" in last.activation.function else 0.0
