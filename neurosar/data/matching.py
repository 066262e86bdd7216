"""Whether images were made in the same way as those that a network was trained on."""

from dataclasses import replace
from typing import Any

from neurosar.data.dataset import Dataset
from neurosar.errors import NeurosarError
from neurosar.findings import LEAKY
from neurosar.network.graph import Network

_ABOUT_FILES = ("version", "bands")
"""These entries of a preprocessing say how files were read, and do not change the images."""


def notes_on(dataset: Dataset, own_preprocessing: dict[str, Any] | None) -> tuple[str, ...]:
    on_images = check_preprocessing(own_preprocessing, dataset)
    return *[LEAKY] * dataset.leaky, *on_images, *dataset.notes


def check_preprocessing(own: dict[str, Any] | None, dataset: Dataset) -> tuple[str, ...]:
    """Refuse another preprocessing than the network's, and give a note for an unknown one."""
    given = dataset.preprocessing
    if own is None:
        return ()
    if given is None:
        return (
            "The data does not say how its images were made. The results hold only if they were "
            "made as the network's training data was.",
        )
    stated = [key for key in own if None not in (own[key], given.get(key))]
    keys = [key for key in stated if key not in _ABOUT_FILES]
    if different := [key for key in keys if own[key] != given[key]]:
        details = "; ".join(f"{key} {given[key]}, not {own[key]}" for key in different)
        raise NeurosarError(
            f"The data ({dataset.name}) was prepared unlike the network's training data: "
            f"{details}. Prepare it again with the same options, from images that are cut alike."
        )
    return ()


def described_by(network: Network, data: object) -> Network:
    """Give a network without classes those of its prepared data, and that data's preprocessing."""
    if network.classes or not isinstance(data, Dataset) or data.preprocessing is None:
        return network
    note = (
        f"The classes and the preprocessing are those of the calibration data ({data.name}), which "
        "holds if the model was trained on it."
    )
    return replace(
        network,
        classes=data.class_names,
        preprocessing=data.preprocessing,
        notes=(*network.notes, note),
    )
