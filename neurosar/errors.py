"""The exceptions that users are meant to see."""

import traceback
from collections.abc import Sequence
from numbers import Integral

_MOST_NAMES = 3

REPAIR_HINT = (
    "Or convert with repair=True and data (--repair --data), which changes this and fits the "
    "network to the model's own outputs."
)


class NeurosarError(ValueError):
    """A problem that you can fix. The message names the cause and the way out.

    It is a `ValueError`. A wrong argument raises this class itself, and its subclasses
    `UnsupportedError`, `DoesNotFitError` and `BadFileError` tell the other causes apart.

    Example:
        ```python
        try:
            neurosar.remap(network, "quickest")
        except neurosar.NeurosarError as error:
            print(error)
        ```
    """


class UnsupportedError(NeurosarError):
    """The model is sound, but neurosar, the target or the file format cannot express it.

    Example:
        ```python
        try:
            neurosar.export(network, "net.net")
        except neurosar.UnsupportedError as error:
            print(error)  # names the layer that a netx file cannot hold
        ```
    """


class NoNeurons(UnsupportedError):
    """A module's forward has no spiking neurons, so that it is an ordinary network or none."""


class DoesNotFitError(NeurosarError):
    """The network needs more cores, memory or logic than the hardware has.

    Example:
        ```python
        try:
            network = neurosar.convert(model, example, "loihi1")
        except neurosar.DoesNotFitError:
            network = neurosar.convert(model, example, "loihi1", mapping="none")
        ```
    """


class BadFileError(NeurosarError):
    """An input file is missing, damaged, too large, too new or not of the kind that is needed.

    Example:
        ```python
        try:
            run = neurosar.load("run.h5")
        except neurosar.BadFileError:
            run = neurosar.simulate(network, "test.npz")
        ```
    """


def some_names(names: Sequence[str]) -> str:
    """Join the first few names for a message, and say how many more there are."""
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def whole_number(name: str, value: object, low: int, high: int | None = None) -> int:
    """Return the argument `name` as an int, or raise unless it is one from `low` to `high`."""
    if isinstance(value, Integral) and low <= int(value) and (high is None or int(value) <= high):
        return int(value)
    span = f"from {low} on" if high is None else f"from {low} to {high:,}"
    shown = repr(value) if isinstance(value, str) else value
    raise NeurosarError(f"{name} must be a whole number {span}, not {shown}.")


def how_to_install(extra: str) -> str:
    return f'In a clone of neurosar, install it with: pip install ".[{extra}]"'


def lightened(error: NeurosarError) -> NeurosarError:
    """Free the variables that an error's traceback holds, so that it can be kept for later."""
    link: BaseException | None = error
    while link:
        traceback.clear_frames(link.__traceback__)
        link = link.__context__
    return error
