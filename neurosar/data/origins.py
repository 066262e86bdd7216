"""What a data set of torch, torchvision or Tonic says about itself, beside its samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_WRAPPERS_DEEP = 8


@dataclass(frozen=True)
class Origin:
    name: str = "arrays"
    classes: Sequence[str] | None = None
    sensor: tuple[int, ...] | None = None
    step_time: float | None = None
    has_events: bool = False
    """Whether its samples are events, or frames that count them."""

    @classmethod
    def of(cls, given: Any) -> "Origin":
        """Look through loaders, subsets and caches, each of which may have a transform."""
        chain = [given]
        while hasattr(chain[0], "dataset") and len(chain) < _WRAPPERS_DEEP:
            chain.insert(0, chain[0].dataset)
        source = chain[0]
        transforms = [step for each in chain for step in _steps(getattr(each, "transform", None))]
        classes = getattr(source, "classes", None)
        is_relabelled = any(getattr(each, "target_transform", None) for each in chain)
        sensor = getattr(source, "sensor_size", None)
        is_resized = any(type(step).__name__ not in _KEEP_PIXELS for step in transforms)
        framed = [type(step).__name__ for step in transforms[-1:]] == ["ToFrame"]
        return cls(
            name="arrays" if isinstance(source, list | tuple) else type(source).__name__,
            classes=classes if isinstance(classes, list | tuple) and not is_relabelled else None,
            sensor=sensor if isinstance(sensor, tuple) and not is_resized else None,
            step_time=_frame_time(transforms),
            has_events=framed or (sensor is not None and not transforms),
        )


_KEEP_PIXELS = ("Denoise", "DropEvent", "DropPixel", "CropTime", "RefractoryPeriod", "TimeJitter")


def _steps(transform: Any) -> list[Any]:
    """List a transform's steps, less those that only turn an array into a tensor."""
    if hasattr(transform, "transforms"):
        return [step for each in transform.transforms for step in _steps(each)]
    is_cast = getattr(transform, "__name__", "") in ("from_numpy", "tensor", "as_tensor")
    return [] if transform is None or is_cast else [transform]


def _frame_time(transforms: list[Any]) -> float | None:
    """The seconds from one frame of Tonic's ToFrame to the next, if nothing else changes time."""
    if not transforms or type(last := transforms[-1]).__name__ != "ToFrame":
        return None
    for step in transforms:
        is_tonics = type(step).__module__.startswith("tonic.")
        if not is_tonics or hasattr(step, "coefficient") or getattr(step, "time_factor", 1) != 1:
            return None
    return (last.time_window - last.overlap) / 1e6 if last.time_window else None
