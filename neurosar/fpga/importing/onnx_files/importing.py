"""Imports an ONNX file, and settles what its input means."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.fpga.datapath.weights import weight_bits
from neurosar.fpga.graph import Shape, image_shape
from neurosar.fpga.importing.checks import TOLERANCE
from neurosar.fpga.importing.grids import with_weight_scales
from neurosar.fpga.importing.model import import_cnn, inferring
from neurosar.fpga.importing.onnx_files import axes, lowering, runtime
from neurosar.fpga.importing.onnx_files.graph import Graph
from neurosar.fpga.importing.onnx_files.module import OnnxModule, require_same_tensors
from neurosar.fpga.importing.onnx_files.reading import blaming, read_model
from neurosar.fpga.subject import Normalisation, ShapeRefused, Subject


def import_onnx(path: Path, asked: Shape | None, data_shape: Shape | None) -> Subject:
    """The input shape is the file's. Open sizes are those asked for, or else the data's."""
    model, notes = read_model(path), []
    with blaming(path), inferring():
        if lowering.to_float32(model):
            notes.append("The file's floats are computed as float32.")
        lowering.to_qdq(model)
        lowering.end_unrounded(model)
        kind = model.graph.input[0].type.tensor_type
        declared = [max(size.dim_value, 0) for size in kind.shape.dim] or [0] * 4
        is_last = axes.takes_channels_last(model, declared)
        shape, sizes = _input_shape(declared[1:], is_last, asked, data_shape)
        image = _test_image(sizes, helper.tensor_dtype_to_np_dtype(kind.elem_type))
        if declared[0] > 1:
            _take_one_image(model, image, declared[0])
        graph = Graph(model, image)
        module = OnnxModule(graph, is_last, axes.follow_axes(graph, is_last))
        require_same_tensors(module, graph)
    normalisation, weights = _pixels_as_words(graph), graph.weights
    del model, graph
    cnn = with_weight_scales(import_cnn(module, shape, path.stem), weights)
    if cnn.grids:
        notes.append(
            "The file is quantised already, and its scales and integers are kept. The figures for "
            "float are the file's own answers, and not those of the model that it was made from."
        )
    if weight_bits(cnn) == 9:
        notes.append("The file's weights take 9 bits, as the accelerator's have no zero point.")
    if is_last or any(module.turned):
        notes.append("The file has its channels last. Shapes and outputs here have them first.")
    cnn = replace(cnn, notes=(*notes, *cnn.notes))
    return Subject(cnn, normalisation=normalisation, module=module, takes_channels_last=is_last)


def _input_shape(
    declared: list[int], is_last: bool, asked: Shape | None, data_shape: Shape | None
) -> tuple[Shape, tuple[int, ...]]:
    """Returns one image's shape here, and as the file takes it. An open size is declared as 0."""
    if not 1 <= len(declared) <= 3:
        raise UnsupportedError(
            f"its input has {len(declared) + 1} axes. The emulator takes batches of images, of "
            "rows and of vectors."
        )
    first = declared[-1:] + declared[:-1] if is_last else declared
    wanted = [first[0], *[1] * (3 - len(first)), *first[1:]]
    given = asked or data_shape
    if given and len(first) < 3 and not is_last and math.prod(given) == math.prod(first):
        return given, (1, *declared)
    if given and not asked and is_last and given[0] != wanted[0] == given[2]:
        given = given[2], given[0], given[1]
    shown = ", ".join(str(size or "any") for size in wanted)
    if not (given or all(wanted)):
        raise NeurosarError(
            f"it takes images of [{shown}]. Give input_shape (--input-shape), such as 3,224,224, "
            "or data."
        )
    shape = image_shape([own or other for own, other in zip(wanted, given or wanted, strict=True)])
    if asked and asked != shape:
        raise ShapeRefused(
            f"it takes images of [{shown}] (channels, rows, columns), and not of {list(asked)}."
        )
    places = shape[4 - len(first) :]
    return shape, (1, *places, shape[0]) if is_last else (1, shape[0], *places)


def _test_image(sizes: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    random = np.random.default_rng(0)
    if dtype in (np.uint8, np.int8):
        return random.integers(0, 256, sizes).astype(dtype)
    if dtype != np.float32:
        raise UnsupportedError(f"its input is {dtype}, and must be floats, uint8 or int8.")
    return random.uniform(-1, 2, sizes).astype(dtype)


def _take_one_image(model: ModelProto, image: np.ndarray, batch: int) -> None:
    """Frees a model of its fixed batch, and checks that it then gives the same."""
    name, others = model.graph.output[0].name, np.flip(image).repeat(batch - 1, 0)
    together = runtime.run(model, np.concatenate([image, others]), [name])[name]
    runtime.free_batch(model, (batch, *image.shape[1:]))
    with suppress(ShapeRefused):
        alone = runtime.run(model, image, [name])[name].astype(float)
        allowed = TOLERANCE * np.abs(alone).max()
        if alone.shape == together[:1].shape and np.allclose(alone, together[:1], 0, allowed):
            return
    raise UnsupportedError(
        f"it does not give an image the same output alone as in its fixed batch of {batch}. "
        "Export it with a batch of 1 or an open one."
    )


def _pixels_as_words(graph: Graph) -> Normalisation | None:
    """An input of integers gets the pixels from 0 to 255, less 128 if it is signed."""
    if graph.input not in graph.integers:
        return None
    grid, _ = graph.integers[graph.input]
    return ((grid.zero - grid.low) / 255,), (1 / (255 * grid.scale),)
