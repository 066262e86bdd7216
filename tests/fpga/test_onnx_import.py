"""ONNX files of many kinds give what ONNX Runtime gives, or a clear error."""

import numpy as np
import onnx
import pytest
import torch
from onnx_graphs import Builder, answers, quantised_by_runtime
from torch import nn

import neurosar
from neurosar.errors import BadFileError, NeurosarError, UnsupportedError
from neurosar.fpga.evaluate import evaluate
from neurosar.fpga.graph import Conv
from neurosar.fpga.importing.sources import import_model
from neurosar.sweeps.steps import Source

IMAGES = np.random.default_rng(1).normal(size=(3, 4, 9, 8)).astype(np.float32)
SHAPE = ["n", 4, 9, 8]


def kinds(cnn):
    return [
        type(x.operation).__name__ + (f" {x.activation.function}" if x.activation else "")
        for x in cnn.layers
    ]


def assert_same(cnn, images, expected, steps=0):
    found = evaluate(cnn, images).reshape(expected.shape)
    allowed = steps * cnn.layers[-1].grid.scale if steps else 0
    np.testing.assert_allclose(found, expected, atol=allowed + 1e-4 * np.abs(expected).max())


def layer_norm(b, x):
    centred = b.Sub(x, b.ReduceMean(x, axes=[1]))
    return b.Div(centred, b.Sqrt(b.Add(b.ReduceMean(b.Pow(centred, 2.0), axes=[1]), 1e-6)))


def flattened_by_shape(b, x):
    batch = b.Unsqueeze(b.Gather(b.Shape(x), 0), [0])
    return b.Gemm(b.Reshape(x, b.Concat(batch, [-1], axis=0)), b.normal(288, 3), alpha=0.5)


def keras_layer_norm(b, x):
    x, axes = b.Reshape(b.Transpose(x, perm=[0, 2, 3, 1]), [1, -1, 4, 1]), [0, 2, 3]
    mean, ones = b.ReduceMean(x, axes=axes), b.Expand(1.0, b.Gather(b.Shape(x), [1]))
    variance = b.Div(b.ReduceSumSquare(b.Sub(x, mean), axes=axes, keepdims=0), 4.0)
    x = b.BatchNormalization(x, ones, b.Sub(ones, ones), b.Squeeze(mean, axes), variance)
    return b.Transpose(b.Reshape(x, [-1, 9, 8, 4]), perm=[0, 3, 1, 2])


def gelu(b, x):
    return b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)), 0.5)


def hard_swish(b, x):
    return b.Mul(x, b.Div(b.Min(b.Relu(b.Add(x, 3.0)), 6.0), 6.0))


def sliced(b, x):
    first, rest = b.Split(b.Slice(x, [-1], [-99], [3], [-2]), [1, 3], axis=1, outputs=2)
    return b.Concat(rest, first, axis=1)


def shuffled(b, x):
    return b.SpaceToDepth(b.Pad(b.DepthToSpace(x, blocksize=2), [0, 0, 0, 2] * 2), blocksize=2)


def halved_places(b, x):
    return b.Mul(x, b.Cast(b.Div(b.ArgMax(x, axis=3), 2), to=onnx.TensorProto.FLOAT))


def unpooled(b, x):
    window = {"kernel_shape": [3, 2], "strides": [3, 2]}
    return b.MaxUnpool(*b.MaxPool(x, outputs=2, **window), **window)


def node(kind, *inputs, **settings):
    """A tuple stands for random weights of that shape."""
    return lambda b, x: getattr(b, kind)(
        x, *(b.normal(*each) if isinstance(each, tuple) else each for each in inputs), **settings
    )


def resized(scale=2.0, rule="half_pixel", mode="linear", **settings):
    settings |= {"coordinate_transformation_mode": rule, "mode": mode}
    return node("Resize", "", [1, 1, scale, scale], **settings)


WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2]}
UNEVEN = {"pads": [1, 0, 0, 1], **WINDOW}
SAME = {"auto_pad": "SAME_UPPER", **WINDOW}
# The opset, the nodes after a convolution, and then their layers or that one's activation.
NODES = {
    "same": (13, node("Conv", (4, 2, 3, 2), group=2, auto_pad="SAME_LOWER", **WINDOW), ["Conv"]),
    "uneven": (7, node("Conv", (2, 4, 2, 2), pads=[0, 3, 2, 1], dilations=[2, 1]), ["Conv"]),
    "up": (13, node("ConvTranspose", (4, 2, 3, 2), (2,), output_padding=[1, 0], **UNEVEN), None),
    "up, same": (13, node("ConvTranspose", (4, 1, 3, 2), group=2, **SAME), None),
    "max pool": (13, node("MaxPool", ceil_mode=1, **UNEVEN), ["Pool"]),
    "mean pool": (13, node("AveragePool", pads=[1, 1, 1, 1], ceil_mode=1, **WINDOW), ["Pool"]),
    "mean pool, uneven": (13, node("AveragePool", **UNEVEN), None),
    "old clip": (9, node("Clip", min=-0.5, max=1.0), "clamp"),
    "gelu": (13, gelu, "gelu"),
    "hard swish": (13, hard_swish, "hard-swish"),
    "prelu": (13, node("PRelu", (4, 1, 1)), None),
    "layer norm": (13, layer_norm, ["LayerNorm"]),
    "layer norm of Keras": (13, keras_layer_norm, ["LayerNorm"]),
    "shapes": (13, flattened_by_shape, ["Reshape", "Conv"]),
    "upsample": (9, node("Upsample", [1, 1, 2.0, 3.0]), ["Gather"]),
    "nearest": (13, resized(1.5, mode="nearest", nearest_mode="round_prefer_ceil"), ["Gather"]),
    "bilinear": (13, resized(1.7), ["Resize"]),
    "corners": (13, resized(rule="align_corners"), ["Resize"]),
    "asymmetric": (13, resized(rule="asymmetric"), ["Gather", "Resize", "Gather"]),
    "slices": (13, sliced, ["Gather"]),
    "reflect": (18, node("Pad", [1, 2, 0, 1], "", [2, -1], mode="reflect"), ["Gather"]),
    "depth": (13, shuffled, None),
    "host": (13, node("InstanceNormalization", (4,), (4,)), ["Host"]),
    "lrn": (13, node("LRN", size=3), None),
    "old softmax": (11, lambda b, x: b.Mul(b.Softmax(x, axis=2), x), None),
    "softmax of the columns": (13, node("Softmax"), ["Host"]),
    "einsum": (13, node("Einsum", (9, 9), equation="nchw,gh->ncgw"), ["Host"]),
    "whole numbers": (13, halved_places, ["Host", "Multiply"]),
    "unpool": (13, unpooled, ["Host"]),
    "opset 6": (6, node("Relu"), "relu"),
}


@pytest.mark.parametrize("name", NODES)
def test_a_node_gives_what_the_runtime_gives(name, tmp_path):
    opset, make, layers = NODES[name]
    b = Builder(opset)
    path = b.save(tmp_path / "m.onnx", SHAPE, make(b, b.Conv("x", b.normal(4, 4, 1, 1))))
    cnn = import_model(path).cnn
    assert_same(cnn, IMAGES, answers(path, IMAGES))
    if isinstance(layers, str):
        assert kinds(cnn) == [f"Conv {layers}"]
    elif layers is not None:
        assert kinds(cnn)[1:] == layers


def keras_like(path, kind=onnx.TensorProto.FLOAT):
    """As tf2onnx writes a model when its optimiser leaves the transposes in."""
    b = Builder()
    x = b.Mul(b.Cast("x", to=onnx.TensorProto.FLOAT), 0.01)
    for inputs in 3, 6:
        x = b.Transpose(b.Pad(x, [0, 0, 0, 0, 0, 1, 1, 0]), perm=[0, 3, 1, 2])
        x = b.Conv(x, b.normal(6, inputs, 3, 3), strides=[2, 2])
        x = b.Relu(b.Add(b.Transpose(x, perm=[0, 2, 3, 1]), b.normal(6)))
    x = b.Add(b.MatMul(b.Reshape(x, [-1, 36]), b.normal(36, 5)), b.normal(5))
    return b.save(path, ["n", 12, 8, 3], b.Softmax(x), kind=kind)


@pytest.mark.parametrize("kind", [onnx.TensorProto.FLOAT, onnx.TensorProto.UINT8])
def test_channels_last_cost_no_layer_and_data_may_have_either_order(kind, tmp_path):
    path = keras_like(tmp_path / "keras.onnx", kind)
    images = np.random.default_rng(0).integers(0, 256, (4, 12, 8, 3), np.uint8)
    images = images.astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
    for given in images, images.transpose(0, 3, 1, 2):
        run = neurosar.fpga.emulate(path, given, method="direct", target="zynq7020")
        scores = torch.tensor(run.float_output).softmax(1)
        np.testing.assert_allclose(scores, answers(path, images), atol=1e-4)
    assert [x.kind for x in run.layers.values()] == ["conv", "conv", "reshape", "linear"]


@pytest.mark.parametrize("gives_last", [False, True])
@pytest.mark.parametrize("takes_last", [False, True])
def test_a_map_gets_its_channels_first_whatever_order_the_input_has(
    takes_last, gives_last, tmp_path
):
    b, images = Builder(), IMAGES[:, :, :4, :4]  # No size tells these axes apart.
    x = b.Conv(b.Transpose("x", perm=[0, 3, 1, 2]) if takes_last else "x", b.normal(4, 4, 1, 1))
    x = b.Relu(b.Transpose(x, perm=[0, 2, 3, 1]) if gives_last else x)
    path = b.save(tmp_path / "m.onnx", ["n", 4, 4, 4], x)
    cnn = import_model(path).cnn
    made = answers(path, np.moveaxis(images, 1, 3) if takes_last else images)
    assert_same(cnn, images, np.moveaxis(made, 3, 1) if gives_last else made)
    assert kinds(cnn) == ["Conv relu"]


def test_a_segmenter_that_returns_classes_is_scored_like_its_file(tmp_path):
    b, images = Builder(), np.moveaxis(IMAGES, 1, 3)
    x = b.Conv(b.Transpose("x", perm=[0, 3, 1, 2]), b.normal(3, 4, 1, 1))
    x = b.ArgMax(b.Softmax(b.Transpose(x, perm=[0, 2, 3, 1])), axis=3, keepdims=0)
    path = b.save(tmp_path / "m.onnx", ["n", 9, 8, 4], b.Cast(x, to=onnx.TensorProto.UINT8))
    run = neurosar.fpga.emulate(path, images, design="b4096", method="direct")
    np.testing.assert_array_equal(run.float_predictions, answers(path, images))
    assert [layer.kind for layer in run.layers.values()] == ["conv"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(4, 6, 3, padding=1), nn.Conv2d(6, 6, 3, padding=1)
        self.side, self.last = nn.Conv2d(6, 2, 1), nn.Linear(8, 5)

    def forward(self, x):
        x = self.first(x).relu()
        x = nn.functional.max_pool2d(x + nn.functional.leaky_relu(self.second(x)), 2)
        x = torch.cat([x, self.side(x).sigmoid()], 1)
        x = x.view(x.size(0), 2, 4, -1).transpose(1, 2).reshape(x.shape)
        return self.last(nn.functional.adaptive_avg_pool2d(x, 1).squeeze(3).squeeze(2))


def exported(path, batch=3, dtype=torch.float32, **options):
    torch.manual_seed(0)
    image = torch.tensor(IMAGES[:batch], dtype=dtype)
    torch.onnx.export(Block().to(dtype), (image,), path, input_names=["x"], dynamo=False, **options)
    return path


OPEN = {"dynamic_axes": {"x": {0: "n", 2: "rows", 3: "columns"}}}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize("options", [{"opset_version": 9}, OPEN, {"dtype": torch.float16}])
def test_torchs_files_with_a_fixed_batch_open_sizes_or_float16(options, tmp_path):
    cnn = import_model(exported(tmp_path / "m.onnx", **options), data_shape=(4, 9, 8)).cnn
    torch.manual_seed(0)
    model = Block().to(options.get("dtype", torch.float32)).float()
    assert_same(cnn, IMAGES, model(torch.tensor(IMAGES)).detach().numpy())
    assert cnn.layers[0].name == "first"


@pytest.mark.parametrize(
    "options",
    [
        {"per_channel": True},
        {"quant_format": "QOperator", "activation_type": "QUInt8", "per_channel": True},
        {"quant_format": "QOperator", "activation_type": "QUInt8", "weight_type": "QUInt8"},
        {"extra_options": {"ActivationSymmetric": True, "AddQDQPairToWeight": True}},
    ],
)
def test_a_quantised_file_keeps_its_integers(options, tmp_path):
    from onnxruntime.quantization import QuantFormat, QuantType

    names = QuantFormat.__members__ | QuantType.__members__
    options = {key: names[x] if isinstance(x, str) else x for key, x in options.items()}
    source = exported(tmp_path / "float.onnx", opset_version=13)
    path = quantised_by_runtime(source, tmp_path / "m.onnx", IMAGES, **options)
    cnn = import_model(path).cnn
    # Only the runtime's optimiser keeps its integer kernels from saturating.
    expected = answers(path, IMAGES, optimised="quant_format" in options)
    assert_same(cnn, IMAGES, expected, steps=1)
    assert cnn.grids.keys() == cnn.shapes.keys()
    stored = [onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer]
    scales = [x.operation.weight_scale for x in cnn.layers if isinstance(x.operation, Conv)]
    assert len(scales) == 4
    for scale in [*scales, *(grid.scale for grid in cnn.grids.values())]:
        assert any(set(np.ravel(scale)) == set(each.ravel()) for each in stored)
    run = neurosar.fpga.emulate(path, IMAGES, target="zynq7020", compare=False)
    words = run.design.words
    assert (words.activation, words.weight) == (8, 9 if "weight_type" in options else 8)
    step = cnn.layers[-1].grid.scale
    np.testing.assert_allclose(run.output, expected, atol=1.01 * step)


def test_narrow_words_by_a_clip_and_a_batch_norm_after_quantised_weights(tmp_path):
    """As Brevitas and quantisation-aware training write them."""
    b, whole = Builder(), np.random.default_rng(0).integers(-7, 8, (2, 4, 3, 3), np.int8)
    words = b.Clip(b.QuantizeLinear("x", 0.25, np.int8(0)), np.int8(-8), np.int8(7))
    weight = b.DequantizeLinear(whole, [0.5, 0.125], axis=0)
    x = b.Conv(b.DequantizeLinear(words, 0.25, np.int8(0)), weight)
    x = b.BatchNormalization(x, [0.3, -2.0], b.normal(2), b.normal(2), [1.0, 2.0])
    path = b.save(tmp_path / "m.onnx", SHAPE, b.rounded(b.Relu(x), 0.1))
    cnn = import_model(path).cnn
    assert_same(cnn, IMAGES, answers(path, IMAGES), steps=1)
    assert (kinds(cnn), cnn.input_grid.bits) == (["Conv relu"], 4)
    conv = cnn.layers[0].operation
    kept = conv.weight / conv.weight_scale[:, None, None, None]
    np.testing.assert_allclose(np.abs(kept), np.abs(whole), atol=1e-4)


def small(path, make=lambda b, x: x, shape=SHAPE, **options):
    b = Builder()
    return b.save(path, shape, make(b, b.Conv("x", b.normal(4, 4, 3, 3))), **options)


def test_external_data_are_read_only_from_beside_the_file(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path = small(folder / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert_same(import_model(path).cnn, IMAGES, answers(path, IMAGES))
    before = Source.of(str(path)).digest
    (folder / "w").write_bytes((folder / "w").read_bytes()[::-1])
    assert Source.of(str(path)).digest != before, "a sweep would keep its old results"
    (folder / "w").rename(tmp_path / "w")
    with pytest.raises(BadFileError, match="'w', which is not beside it"):
        import_model(path)
    (folder / "w").symlink_to(tmp_path / "w")
    model = onnx.load(path, load_external_data=False)
    for location in "w", "../w", str(tmp_path / "w"):
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(BadFileError, match="outside its folder"):
            import_model(path)


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda b, x: b.NonZero(x), UnsupportedError, "not supported: NonZero.*'NonZero1'"),
        (lambda b, x: b.DynamicQuantizeLinear(x, outputs=3)[0], UnsupportedError, "dynamically"),
        (lambda b, x: b.Tile(x, [1, 9999, 9999, 9]), UnsupportedError, "the limit is"),
        (lambda b, x: b.Mul(x, b.RandomUniformLike(x)), UnsupportedError, "differs from"),
        (lambda b, x: b.Add(x, "nothing"), BadFileError, "not valid ONNX"),
        (lambda b, x: b.Add(x, "Add1:0"), BadFileError, "cycle"),
        (node("QuantizeLinear", [0.1, 0.2] * 2), UnsupportedError, "several scales"),
        (resized(1.7, "asymmetric"), UnsupportedError, "'Resize1'.*differs from ONNX Runtime"),
    ],
)
def test_refusals_name_their_cause(make, error, text, tmp_path):
    with pytest.raises(error, match=text):
        import_model(small(tmp_path / "m.onnx", make))


def test_shapes_and_damage(tmp_path):
    path = small(tmp_path / "m.onnx", shape=["n", 4, "rows", "columns"])
    for shape, text in (None, r"\[4, any, any\]. Give"), ((3, 9, 9), "not of"), ((4, 1, 1), "run"):
        with pytest.raises(NeurosarError, match=text):
            import_model(path, shape)
    for content in path.read_bytes()[:300], b"version https://git-lfs":
        path.write_bytes(content)
        with pytest.raises(BadFileError, match="truncated, damaged or not valid ONNX"):
            import_model(path)


def test_other_readers_name_the_command_and_a_chip_takes_a_float_file(tmp_path):
    path = small(tmp_path / "m.onnx", lambda b, x: b.Gemm(b.Flatten(b.Relu(x)), b.normal(168, 3)))
    with pytest.raises(BadFileError, match="is an ONNX model.*neurosar fpga"):
        neurosar.load(path)
    network = neurosar.convert(path, target="float")
    run = neurosar.simulate(network, IMAGES)
    np.testing.assert_allclose(run.result, answers(path, IMAGES), atol=1e-3)
