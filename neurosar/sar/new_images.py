"""Making input from image files, just as a network's training data was made."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurosar.data.dataset import Dataset
from neurosar.errors import BadFileError, NeurosarError
from neurosar.network.graph import Network, require_network
from neurosar.network.nodes import Shape
from neurosar.sar.pictures import OPENSARSHIP_NAME, SUFFIXES, File, polarisations_in, read_bands
from neurosar.sar.preprocessing import UNNAMED, Preprocessing
from neurosar.support.files import is_onnx, require_file
from neurosar.support.overwriting import made_from

_FOLDERS = 2
"""This many folders above a file can name its polarisation, as in VV/Cargo/ship.tif."""


@dataclass(frozen=True, eq=False)
class NamedImages(Dataset):
    """Images from files. `names` has the path of each, without its polarisation and suffix."""

    names: tuple[str, ...] = ()


def read_chips(
    network: Network | str | Path, files: str | Path | Sequence[str | Path]
) -> NamedImages:
    """Read image files of ships, and preprocess them just as a network's training data was.

    Files whose names differ only in the polarisation, as ship_vv.tif and ship_vh.tif do, make one
    image.

    Args:
        network: The converted network. For `fpga.emulate`, give the path of a checkpoint from
            `neurosar.train` in its place.
        files: One path or several, each a TIFF, PNG or JPEG file or a folder of them.

    Returns:
        A `Dataset` for `simulate` or `fpga.emulate`. Its `names` has the names of the images, in
        the order of the run's samples.

    Raises:
        BadFileError: A file is missing or damaged, lacks a polarisation, or cannot be scaled or
            fitted as the training images were.
        NeurosarError: The network does not take images of one or two polarisations.

    Example:
        ```python
        images = neurosar.read_chips(net, ["ship_vv.tif", "ship_vh.tif"])
        run = neurosar.simulate(net, images)
        answer = run.predictions[0]
        print(images.names[0], run.classes[answer] if run.classes else answer)
        ```
    """
    preprocessing, shapes = _trained_on(network)
    groups: dict[str, list[tuple[File, tuple[str, ...]]]] = {}
    paths = _pictures([files] if isinstance(files, str | Path) else files)
    for path in paths:
        stem, named = polarisations_in(path.stem, is_file=True)
        folders = list(path.parent.parts)
        for depth in range(1, min(len(folders), _FOLDERS) + 1):
            bare, of_folder = polarisations_in(folders[-depth])
            if len(of_folder) == 1:
                folders[-depth], named = bare, named or of_folder
        file = File(str(path), (path.name,), path.stat().st_size, path.read_bytes)
        groups.setdefault(str(Path(*folders, stem or "chip")), []).append((file, named))

    steps, images, units = _preprocessing(preprocessing, shapes), [], set()
    for members in groups.values():
        try:
            bands = read_bands(members, steps.polarisations, _order(*members[0], steps.bands))
            if preprocessing is None and (bands.dtype, bands.shape) != ("u1", steps.shape):
                raise NeurosarError(
                    f"the network does not say how its images were made, so it takes only uint8 "
                    f"{list(steps.shape)}, not {bands.dtype} {list(bands.shape)}. Train it on a "
                    "file from neurosar data prepare"
                )
            image, unit = steps.apply(bands)
        except NeurosarError as error:
            names = " and ".join(file.name for file, _ in members)
            raise BadFileError(f"Cannot use {names}: {error}.") from error
        images.append(image)
        units.add(unit)
    name = f"image files read as {' or '.join(sorted(units))}"
    if preprocessing is None:
        name += f" and taken unchanged, in the order {', '.join(steps.polarisations)}"
    found = NamedImages(
        np.stack(images), name=name, preprocessing=preprocessing, names=tuple(groups)
    )
    return made_from(found, paths)


def _order(
    file: File, named: tuple[str, ...], trained: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """Give the training files' band order, for a file whose name does not give its own."""
    if named:
        return None
    if trained == ("VV", "VH") and OPENSARSHIP_NAME.fullmatch(file.parts[-1]):
        raise NeurosarError(
            "it is named like OpenSARShip's images, which hold VH and then VV, but the training "
            "files held VV first. End its name in _vh_vv or _vv_vh"
        )
    return trained


def _trained_on(network: Network | str | Path) -> tuple[dict[str, Any] | None, list[Shape]]:
    """Give the preprocessing, and the shape of each input."""
    if not isinstance(network, str | Path):
        require_network(network, "read_chips")
        return network.preprocessing, [node.shape for node in network.model_inputs]
    from neurosar.models.trained import description_of  # which loads torch

    is_checkpoint = Path(network).is_file() and not is_onnx(network)
    described = description_of(network) if is_checkpoint else None
    if described is None:
        raise BadFileError(
            f"{network} is no checkpoint of neurosar train, so it does not say how image files "
            "become its input. Pass an .npz or HDF5 file."
        )
    return described.preprocessing, [tuple(described.input_shape)]


def _preprocessing(preprocessing: dict[str, Any] | None, shapes: list[Shape]) -> Preprocessing:
    if preprocessing is not None:
        return Preprocessing.of(preprocessing)
    shape = shapes[0]
    if len(shapes) > 1 or shape[:-2] not in ((), (1,), (2,)) or len(shape) < 2:
        raise NeurosarError(
            f"The network takes {list(shape)}, which is no image of one or two polarisations. "
            "Pass an .npz or HDF5 file."
        )
    polarisations = ("VV", "VH") if shape[:-2] == (2,) else (UNNAMED,)
    return Preprocessing(polarisations=polarisations, size=(shape[-2], shape[-1]), scale="none")


def _pictures(given: Sequence[str | Path]) -> list[Path]:
    found = []
    for path in map(Path, given):
        if path.is_dir():
            found += sorted(
                each
                for each in path.iterdir()
                if each.suffix.lower() in SUFFIXES and not each.name.startswith(".")
            )
            continue
        require_file(path)
        if path.suffix.lower() not in SUFFIXES:
            raise BadFileError(
                f"Cannot use {path}. Give one .npz or HDF5 file, or TIFF, PNG or JPEG files."
            )
        found.append(path)
    if not found:
        raise BadFileError(f"There is no TIFF, PNG or JPEG file in {', '.join(map(str, given))}.")
    return list(dict.fromkeys(found))
