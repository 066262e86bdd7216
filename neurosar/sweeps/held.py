"""Data and functions that a sweep is given as Python objects, and not as files."""

import hashlib
import inspect
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from joblib import wrap_non_picklable_objects

from neurosar.data.dataset import Dataset
from neurosar.data.events import Events, Recordings, is_events
from neurosar.data.gathering import Reading
from neurosar.data.items import as_sample
from neurosar.errors import NeurosarError
from neurosar.models.catalogue import spelt
from neurosar.training.reading import Reader, content_digest, with_labels

_DATA, _FUNCTIONS = ("data", "test"), ("readout", "loss")
_FINEST_STEPS = (1e-6, 1e-4, 1e-2)
"""Events are hashed in the first of these steps that their length allows."""


@dataclass(frozen=True, eq=False)
class Held:
    """An object of the user's, known by its content."""

    given: Any
    digest: str
    has_events: bool = False
    has_labels: bool = False

    @classmethod
    def of_data(cls, given: Any, batch_first: bool | None) -> "Held":
        """Read the data once. Its augmentation is drawn from a fixed seed, and so counts too."""
        given = with_labels(given, None, batch_first)
        is_bare = hasattr(given, "shape") and not is_events(given)
        reader = Reader([(as_sample(given),)] if is_bare else given, Reading())
        errors = []
        for step_time in _FINEST_STEPS:
            reading = Reading(usual_step_time=step_time, batch_first=batch_first, usual_part="all")
            try:
                data, _ = replace(reader, reading=reading).read()
            except NeurosarError as error:
                errors.append(error)
                continue
            has_events = any(isinstance(each, Recordings) for each in data.arrays)
            return cls(given, content_digest(data), has_events, data.labels is not None)
        raise errors[-1]

    @classmethod
    def of_code(cls, given: Any) -> "Held":
        """A function of a module is pickled by its name alone, so its source is hashed too."""
        digest = hashlib.sha256(_pickled(given))
        for each in given.values() if isinstance(given, Mapping) else [given]:
            with suppress(OSError, TypeError):
                code = each if inspect.isfunction(each) else type(each)
                digest.update(inspect.getsource(code).encode())
        return cls(given, digest.hexdigest())

    def __reduce__(self) -> tuple[Any, ...]:
        """Plain pickle could not take what a script or a notebook defines to a worker."""
        return _unpickled, (_pickled(self.given), self.digest, self.has_events, self.has_labels)


def _pickled(given: object) -> bytes:
    try:
        return pickle.dumps(wrap_non_picklable_objects([given], keep_wrapper=False))
    except Exception as error:  # the user's objects
        raise NeurosarError(
            f"This {type(given).__name__} cannot be pickled ({error}). Data that cannot go to "
            "another process needs workers=0."
        ) from error


def _unpickled(content: bytes, *rest: Any) -> Held:
    return Held(pickle.loads(content)[0], *rest)


@dataclass
class Names:
    """The objects among a sweep's settings. In its points they stand as names, such as <data>."""

    objects: dict[str, Any] = field(default_factory=dict)
    _by_id: dict[int, str] = field(default_factory=dict)

    def replaced(self, content: Any) -> Any:
        """Copy a sweep's content, or some settings, with names in place of the objects."""
        if isinstance(content, list):
            return [self.replaced(each) for each in content]
        if not isinstance(content, Mapping):
            return content
        return {key: self._value(spelt(str(key)), value) for key, value in content.items()}

    def _value(self, key: str, value: Any) -> Any:
        is_table = isinstance(value, Mapping) and not is_events(value)
        if key not in (*_DATA, *_FUNCTIONS) or is_table:
            return value if key in ("arguments", "neuron") else self.replaced(value)
        is_listed = isinstance(value, list | tuple)
        if is_listed and (key in _FUNCTIONS or all(map(_is_whole, value))):
            return [self._name(key, each) for each in value]
        return self._name(key, value)

    def _name(self, key: str, value: Any) -> Any:
        if isinstance(value, str | Path | int | float | None):
            return value
        if id(value) not in self._by_id:
            count = sum(name.startswith(f"<{key}") for name in self.objects)
            name = self._by_id[id(value)] = f"<{key}{count + 1 if count else ''}>"
            self.objects[name] = list(value) if isinstance(value, Iterator) else value
        return self._by_id[id(value)]


def _is_whole(given: Any) -> bool:
    """Whether an item of a list is data of its own, and not one sample or the labels."""
    if isinstance(given, list):
        return bool(given) and isinstance(given[0], tuple)
    if isinstance(given, str | Path | Dataset | Events | None):
        return True
    is_part = hasattr(given, "shape") or isinstance(given, tuple | Mapping | range)
    return not is_part and (hasattr(given, "__getitem__") or hasattr(given, "__iter__"))
