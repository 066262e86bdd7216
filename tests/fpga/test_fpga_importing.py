"""Importing CNNs, against torch itself."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.fpga import DilatedCompositeConv2d, graph, replace_convs
from neurosar.fpga.evaluate import evaluate
from neurosar.fpga.importing import import_cnn
from neurosar.fpga.importing.operations import ACTIVATIONS, Operations
from neurosar.fpga.importing.sources import import_model
from neurosar.fpga.subject import ShapeRefused

SHAPE = (4, 9, 11)


class Net(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.run = forward
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.run(self, x)


def trained(model):
    """Fresh BatchNorms are the identity, which would hide a wrong fold."""
    torch.manual_seed(1)
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            for tensor in (layer.running_var, layer.weight):
                nn.init.uniform_(tensor, 0.5, 1.5)
            for tensor in (layer.running_mean, layer.bias):
                nn.init.normal_(tensor, std=0.3)
    return model


def imported(model, shape=SHAPE):
    cnn = import_cnn(trained(model), shape)
    images = torch.randn(3, *shape)
    with torch.no_grad():
        expected = model.eval()(images.clone()).numpy()
    found = evaluate(cnn, images.numpy())
    assert found.shape[1:] == cnn.layers[-1].shape
    gap = np.abs(found.reshape(expected.shape) - expected).max()
    assert gap <= 1e-4 * np.abs(expected).max()
    return cnn


def kinds(cnn):
    return [type(layer.operation).__name__ for layer in cnn.layers]


def written_in_place(m, x):
    y = m.conv(x)
    y[:, 1:3] += x[:, :2]
    y[:, 0].relu_()
    y[..., 0] = 0
    whole = torch.ones(len(x), 4, 9, 11)
    whole *= y
    return whole


def logged(m, x):
    y = m.conv(x)
    m.spread = y.std()
    return y


def remembering(m, x):
    m.memory = x + getattr(m, "memory", 0) / 2
    return 1 + 1e-6 * m.memory


MEAN = torch.tensor([0.1, 0.2, 0.3, 0.4])[:, None, None]
FORWARDS = {
    "in place": written_in_place,
    "unused statistics": logged,
    "normalised": lambda m, x: m.conv((x - MEAN) / (1 + MEAN)),
    "mean image": lambda m, x: m.conv(x - torch.linspace(0, 1, 99).view(9, 11)),
    "arithmetic": lambda m, x: (1 - m.conv(x)) ** 2 - 3 * x + torch.add(x, -x.tanh(), alpha=2),
    "shuffled": lambda m, x: F.channel_shuffle(torch.cat([x[:, :2], m.conv(x)], 1), 2),
    "channels last": lambda m, x: m.conv(x).permute(0, 2, 3, 1).flatten(1),
    "joined vectors": lambda m, x: torch.cat([m.conv(x).mean((2, 3)), x.flatten(1)], 1),
    "side by side": lambda m, x: torch.cat([m.conv(x), x[..., :3]], 3),
    "cropped": lambda m, x: m.conv(x).flip(3).roll(2, 2)[:, 1:, ::2, 1:-1],
    "pixel shuffle": lambda m, x: F.pixel_shuffle(m.conv(x), 2),
    "nearest": lambda m, x: F.interpolate(m.conv(x), (13, 7)),
    "gated": lambda m, x: x * m.conv(x).mean((2, 3), keepdim=True).sigmoid().expand_as(x),
    "across channels": lambda m, x: m.conv(x) * x.mean(1, keepdim=True) + x.max(1, True)[0],
    "sums": lambda m, x: m.conv(x).sum(2).amax(-1) + x.flatten(2).mean(-1),
    "same pooling": lambda m, x: F.max_pool2d(F.pad(m.conv(x), (0, 1, 1, 2), value=-np.inf), 3, 2),
    "inference mode": torch.inference_mode()(lambda m, x: F.max_pool2d(F.relu6(m.conv(x)), 2)),
    "1-d": lambda m, x: F.max_pool1d(
        F.conv1d(m.conv(x).flatten(2), m.conv.weight[:, :, 0], None, 2, 1), 3
    ),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_a_forward_pass_keeps_its_function(name):
    imported(Net(FORWARDS[name]))


@pytest.mark.parametrize(
    "activation",
    [
        *(nn.ReLU(True), nn.ReLU6(), nn.LeakyReLU(0.2, True), nn.PReLU(), nn.Sigmoid(), nn.Tanh()),
        *(nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.Hardsigmoid(), nn.Hardswish(True), nn.Mish()),
        *(nn.ELU(0.7), nn.SELU(), nn.CELU(2), nn.Softplus(2, 1), nn.Hardtanh(-0.2, 0.4)),
    ],
    ids=str,
)
def test_a_batch_norm_and_an_activation_join_their_convolution(activation):
    cnn = imported(nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), activation, nn.Dropout()))
    assert [layer.name for layer in cnn.layers] == ["0"]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(24))
def test_seeded_convolutions_and_pools(seed):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(map(int, rng.integers(low, high + 1, 2)))

    same = rng.random() < 0.3
    mode = str(rng.choice(["zeros", "zeros", "reflect", "replicate", "circular"]))
    conv = nn.Conv2d(
        *(4, 8, pair(1, 4), 1 if same else pair(1, 2), "same" if same else pair(0, 2), pair(1, 2)),
        groups=int(rng.choice([1, 2, 4])),
        padding_mode=mode,
    )
    window, ceil = (pair(2, 3), pair(1, 3), pair(0, 1)), bool(rng.integers(2))
    pool = [
        nn.MaxPool2d(*window, pair(1, 2), ceil_mode=ceil),
        nn.AvgPool2d(*window, ceil, bool(rng.integers(2)), [None, 5][rng.integers(2)]),
        nn.AdaptiveAvgPool2d(pair(1, 9)),
        nn.AdaptiveMaxPool2d(pair(1, 9)),
    ][seed % 4]
    model = nn.Sequential(nn.BatchNorm2d(4), conv, nn.PReLU(8), pool)
    nn.init.normal_(model[2].weight)
    found = kinds(imported(model, (4, 17, 20)))
    assert mode != "zeros" or "Gather" not in found


@pytest.mark.parametrize("seed", range(24))
def test_a_transposed_convolution_is_one_convolution_and_a_shuffle(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = (rng.integers(1, high, 2).tolist() for high in (6, 4, 3))
    padding, extra = rng.integers(0, 4, 2).tolist(), rng.integers(0, stride).tolist()
    groups = int(rng.choice([1, 2, 4]))
    layer = nn.ConvTranspose2d(4, 8, kernel, stride, padding, extra, groups, seed % 2, dilation)
    cnn = imported(nn.Sequential(layer, nn.BatchNorm2d(8), nn.SiLU()))
    assert kinds(cnn)[0] == "Conv"
    assert cnn.layers[0].activation == graph.Activation("silu")
    assert set(kinds(cnn)[1:]) <= {"Reshape", "Gather"}


@pytest.mark.parametrize(("kernel", "padding", "places"), [(2, 0, 9 * 11), (4, 1, 10 * 12)])
def test_a_transposed_convolution_multiplies_no_zeros_between_its_inputs(kernel, padding, places):
    cnn = imported(layer := nn.ConvTranspose2d(4, 6, kernel, 2, padding))
    assert cnn.conv_shape(cnn.layers[0]).multiply_accumulates == layer.weight.numel() * places


@pytest.mark.parametrize("at_corners", [False, True])
@pytest.mark.parametrize(
    "size", [{"scale_factor": 2}, {"scale_factor": (1.05, 0.7)}, {"size": (1, 30)}], ids=str
)
def test_bilinear_resizing_is_one_layer(size, at_corners):
    resize = nn.Upsample(**size, mode="bilinear", align_corners=at_corners)
    assert kinds(imported(nn.Sequential(nn.Conv2d(4, 4, 1), resize))) == ["Conv", "Resize"]


@pytest.mark.parametrize(
    "turn",
    [
        lambda x: x.permute(0, 2, 3, 1),
        lambda x: x.permute(0, 2, 3, 1).contiguous(),
        lambda x: x.flatten(2).transpose(1, 2),
    ],
    ids=["view", "copy", "tokens"],
)
def test_a_convnext_block_makes_no_layer_of_its_permutes(turn):
    def forward(m, x):
        y = turn(m.conv(x))
        y = m.block(y) * MEAN.ravel() + m.side(y) + turn(x)
        return m.last(y - y.mean(-1, keepdim=True) / 2).movedim(-1, 1)

    block = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 16), nn.GELU(), nn.Linear(16, 4))
    model = Net(forward, block=block, side=nn.Linear(4, 4), last=nn.LayerNorm(4))
    for parameter in (*block[0].parameters(), *model.last.parameters()):
        nn.init.normal_(parameter)
    found = [kind for kind in kinds(imported(model)) if kind != "Reshape"]
    assert found[:5] == ["Conv", "LayerNorm", "Conv", "Conv", "Conv"]
    assert found[-1] == "LayerNorm"
    assert not {"Gather", "Host"} & set(found)


def normalised(x, axis, epsilon=1e-6):
    centred = x - x.mean(axis, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(axis, keepdim=True) + epsilon)


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (normalised, "LayerNorm"),
        (lambda x, n: (x - x.mean(n, True)) * (x.var(n, False, True) + 0.1).rsqrt(), "LayerNorm"),
        (lambda x, n: (x - x.mean(n, True)) / (x.var(n, False, True).sqrt() + 1e-6), "Host"),
        (lambda x, _: x * (1 + torch.erf(x / 2**0.5)) * 0.5, "gelu"),
        (lambda x, _: 0.5 * x * (1 + torch.tanh(0.7978846 * (x + 0.044715 * x**3))), "gelu-tanh"),
        (lambda x, _: 0.5 * x * (1 + torch.erf(x / 1.41)), "Host"),
    ],
)
def test_gelu_and_layer_norm_are_recognised_when_written_out(written, expected, axis):
    cnn = imported(Net(lambda m, x: written(m.conv(x).movedim(1, axis), axis).movedim(axis, 1)))
    if "gelu" in expected:
        assert [layer.activation.function for layer in cnn.layers] == [expected]
    else:
        assert "Host" in kinds(cnn) if expected == "Host" else kinds(cnn) == ["Conv", expected]


def attention(m, x):
    q, k, v = x.flatten(2)[:, :, None].split([1, 1, 2], 1)
    weights = (q.mT @ k / 3).softmax(-1)
    return (v @ weights).reshape(len(x), 2, 9, 11).repeat(1, 2, 1, 1)


def unpooled(m, x):
    pooled, places = F.max_pool2d(x[..., 1:, 1:], 2, return_indices=True)
    return F.max_unpool2d(m.conv(pooled), places, 2) + F.max_unpool2d(pooled, places, 2)


@pytest.mark.parametrize(
    ("layer", "operators"),
    [
        (nn.GroupNorm(2, 4), [("group_norm",)]),
        (nn.InstanceNorm2d(4, affine=True), [("instance_norm",)]),
        (nn.LayerNorm([9, 11]), [("layer_norm",)]),
        (nn.Softmax(1), [("softmax",)]),
        (nn.ConstantPad2d(1, 2.0), [("fill",)]),
        (nn.Upsample(scale_factor=2, mode="bicubic"), [("upsample_bicubic2d",)]),
        (Net(attention), [("matmul", "softmax")]),
        (Net(lambda m, x: F.scaled_dot_product_attention(x, x, x)), [("attention",)]),
        (Net(lambda m, x: torch.where(x > 0, x.sin(), MEAN)), [("gt", "sin", "where")]),
        (Net(lambda m, x: x.clone().cos_().half().float()), [("cos", "to")]),
        (Net(lambda m, x: F.pad(x.flip(1), (1, 0), value=-np.inf).exp()), [("exp",)]),
        (Net(unpooled), [("max_pool2d_with_indices", "max_unpool2d")] * 2),
    ],
)
def test_the_host_computes_what_the_accelerator_lacks(layer, operators):
    cnn = imported(nn.Sequential(nn.Conv2d(4, 4, 1), layer, nn.ReLU(), nn.Conv2d(4, 4, 1)))
    hosts = [each.operation for each in cnn.layers if isinstance(each.operation, graph.Host)]
    assert [host.operators for host in hosts] == operators
    assert cnn.notes[0].code == "host-work"
    assert operators[0][0] in cnn.notes[0]


def test_a_logarithm_of_the_image_is_checked_on_positive_values():
    assert kinds(import_cnn(Net(lambda m, x: m.conv(x.log())), SHAPE)) == ["Host", "Conv"]


def test_constants_that_are_overwritten_in_place_keep_their_earlier_values():
    def forward(m, x):
        total = torch.full_like(x, 0.3)
        total[:, :2] += x[:, :2]
        total[:, 1:] *= m.conv(x)[:, 1:]
        return total

    imported(Net(forward))


def test_every_output_is_computed_and_the_first_is_the_result():
    model = Net(lambda m, x: {"out": (y := m.conv(x)), "aux": [m.conv(y.relu()), x]})
    cnn, images = import_cnn(model, SHAPE), torch.randn(2, *SHAPE)
    assert (kinds(cnn).count("Conv"), len(cnn.other_outputs)) == (2, 2)
    np.testing.assert_allclose(
        evaluate(cnn, images.numpy()), model.conv(images).detach(), atol=1e-5
    )


def random_graph(seed):
    """Each step reads any earlier maps, so the rewrites meet shared and overwritten ones."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    steps = [
        lambda m, a, b: m[0](a),
        lambda m, a, b: m[1](a),
        lambda m, a, b: m[2](a),
        lambda m, a, b: m[3](F.pad(a, (2, 0, 1, 1))),
        lambda m, a, b: m[0](a) + m[2](a),
        lambda m, a, b: m[1](a) + b,
        lambda m, a, b: a + b,
        lambda m, a, b: a - 2 * b + 1,
        lambda m, a, b: a * b.sigmoid(),
        lambda m, a, b: a.relu(),
        lambda m, a, b: a.relu_(),
        lambda m, a, b: a.add_(b.clone()),
        lambda m, a, b: (a[:, 1:3].mul_(-2), a)[1],
        lambda m, a, b: torch.cat([a[:, 1:], b[:, :1]], 1),
        lambda m, a, b: a.flip(1).clone(),
        lambda m, a, b: a.transpose(2, 3),
        lambda m, a, b: F.max_pool2d(a, 3, 1, 1),
        lambda m, a, b: a + b.mean((2, 3), keepdim=True),
        lambda m, a, b: F.layer_norm(a.movedim(1, 3), [4], eps=0.1).movedim(3, 1),
        lambda m, a, b: (a.movedim(1, 3) * MEAN.ravel() + b.movedim(1, 3)).movedim(3, 1),
        lambda m, a, b: F.conv_transpose2d(a, m[3].weight, None, 2)[..., 2:7, 3:8],
        lambda m, a, b: torch.maximum(a.sin(), b),
    ]
    plan = [(rng.choice(steps), *rng.integers(max(n - 3, 0), n + 1, 2)) for n in range(12)]

    def forward(net, x):
        maps = [net.conv(x)]
        for (step, a, b), layers in zip(plan, net.layers, strict=True):
            maps.append(step(layers, maps[a], maps[b]))
        return maps[-1] + maps[-2]

    def layers():
        convs = nn.Conv2d(4, 4, 3, padding=1, groups=2), nn.Conv2d(4, 4, 1, groups=2)
        return nn.ModuleList([*convs, nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3)])

    return Net(forward, layers=nn.ModuleList(layers() for _ in plan))


@pytest.mark.parametrize("seed", range(20))
def test_seeded_graphs(seed):
    imported(random_graph(seed), (4, 5, 5))


def test_layers_keep_their_names_and_padding_is_not_shifted():
    model = Net(
        lambda m, x: m.head(m.late(m.conv(m.conv(m.early(x)).relu()).relu()).flatten(1)),
        early=nn.BatchNorm2d(4),
        late=nn.Sequential(nn.BatchNorm2d(4), nn.Conv2d(4, 2, 3), nn.MaxPool2d(7)),
        head=nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5)),
    )
    names = [layer.name for layer in imported(model).layers]
    assert names == ["early", "conv", "conv@2", "late.1", "late.2", "head.0"]


@pytest.mark.parametrize("dilation", [1, 2])
def test_parallel_branches_become_one_convolution(dilation):
    def branch(kernel, spacing):
        conv = nn.Conv2d(4, 4, kernel, 1, spacing * (kernel // 2), spacing, groups=2)
        return nn.Sequential(conv, nn.BatchNorm2d(4))

    model = Net(
        lambda m, x: (0 + m.skip(x) + m.small(x) + m.large(x) + m.twin(x) + x).relu(),
        skip=nn.BatchNorm2d(4),
        small=branch(1, 1),
        large=branch(3, dilation),
        twin=branch(3, dilation),
    )
    cnn = imported(model)
    (layer,) = cnn.layers
    assert (layer.name, layer.operation.weight.shape) == ("large.0", (4, 2, 3, 3))
    assert "4 parallel branches" in cnn.notes[0]


def test_branches_stay_apart_where_one_kernel_would_cost_more():
    model = Net(
        lambda m, x: m.row(x) + m.column(x),
        row=nn.Conv2d(4, 4, (1, 7), padding=(0, 3)),
        column=nn.Conv2d(4, 4, (7, 1), padding=(3, 0)),
    )
    assert kinds(imported(model)) == ["Conv", "Conv", "Add"]


def test_an_activation_is_not_fused_into_a_map_that_another_layer_reads():
    cnn = imported(Net(lambda m, x: (y := m.conv(x)).relu() - y))
    assert cnn.layers[0].activation is None
    (layer,) = imported(Net(lambda m, x: (y := m.conv(x)) * y.sigmoid())).layers
    assert layer.activation == graph.Activation("silu")


def test_fft_layers_are_their_convolutions():
    model = replace_convs(nn.Sequential(nn.Conv2d(4, 4, 3, 2, 1)), "split-composite")
    model.append(DilatedCompositeConv2d(4, 3, 3, padding=2, p=2))
    assert [layer.operation.dilation for layer in imported(model).layers] == [(1, 1), (2, 2)]


@pytest.mark.filterwarnings("ignore")
def test_torchscript_and_autocast_change_nothing():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU()).eval()
    script = torch.jit.trace(model, torch.rand(1, *SHAPE))
    with torch.autocast("cpu"):
        (layer,) = import_cnn(script, SHAPE).layers
    assert np.array_equal(layer.operation.weight, model[0].weight.detach())


def test_the_model_and_the_random_state_are_left_alone():
    model = trained(nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Dropout())).half()
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    import_cnn(model.to(memory_format=torch.channels_last), SHAPE)
    assert all(layer.training for layer in model.modules())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(-1)], ids=str)
def test_a_final_softmax_is_left_to_the_host_with_a_note(last):
    model = nn.Sequential(nn.Conv2d(4, 2, 9), nn.Flatten(), last)
    cnn = import_cnn(model, SHAPE)
    images = torch.randn(2, *SHAPE)
    scores = model[:2](images).detach()
    np.testing.assert_allclose(evaluate(cnn, images.numpy()).reshape(2, 6), scores, atol=1e-5)
    assert "softmax is left to the host" in cnn.notes[0]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.BatchNorm2d(4, track_running_stats=False), "another output in a batch than alone"),
        (Net(lambda m, x: x if x.sum() > 0 else -x), "value of a tensor is read in layer '1'"),
        (Net(lambda m, x: torch.from_numpy(x.numpy())), "value of a tensor is read"),
        (Net(lambda m, x: x - x.mean(0)), "another output in a batch than alone"),
        (Net(lambda m, x: x * (2 if len(x[x > 100]) else 1)), "value of a tensor is read"),
        (Net(lambda m, x: x * (1 + len((x > 100).nonzero()))), "value of a tensor is read"),
        (Net(lambda m, x: x + 1e-6 * torch.randn(x.shape)), "other steps .* first at '1.add'"),
        (Net(lambda m, x: 1 + 1e-6 * F.dropout(x)), "training=self.training"),
        (Net(remembering), "state that it keeps"),
        (Net(lambda m, x: x / len(x)), "another output in a batch than alone"),
        (Net(lambda m, x: x + x.flip(0)), "another output in a batch than alone"),
        (Net(lambda m, x: torch.fft.fft(x).abs()), r"'fft_r2c' in layer '1' \(Net\) \(test_fpga"),
        (nn.Conv2d(3, 4, 1), r"does not run on an image of \[4, 9, 11\]"),
    ],
)
def test_what_the_emulator_cannot_run_is_refused(layer, message):
    with pytest.raises(ShapeRefused if "not run" in message else UnsupportedError, match=message):
        import_cnn(nn.Sequential(nn.Conv2d(4, 4, 1), layer, nn.Conv2d(4, 4, 1)), SHAPE)


def test_a_softmax_across_the_batch_is_refused_and_one_before_a_squeeze_is_not():
    with pytest.raises(NeurosarError, match="in a batch than alone"):
        import_cnn(Net(lambda m, x: m.conv(x).mean((2, 3)).softmax(0)), SHAPE)
    assert import_cnn(Net(lambda m, x: m.conv(x).mean((2, 3)).softmax(1).squeeze()), SHAPE).notes


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.conv(x).permute(3, 0, 1, 2).flatten(2),
        lambda m, x: m.conv(x).view(1, 396),
    ],
    ids=["batch second", "written for one image"],
)
def test_the_batch_need_not_come_first(forward):
    assert kinds(import_cnn(Net(forward), SHAPE))[0] == "Conv"


def test_a_misread_layer_is_found_where_the_output_hides_it(monkeypatch):
    model = Net(lambda m, x: 1 + 1e-9 * F.max_pool2d(m.conv(x).tanh(), 2))
    import_cnn(model, SHAPE)
    monkeypatch.setitem(ACTIVATIONS, "tanh", ACTIVATIONS["sigmoid"])
    with pytest.raises(NeurosarError, match="Layer 'conv' as it was read differs"):
        import_cnn(model, SHAPE)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.ELU, nn.GELU, nn.Softplus])
def test_a_signal_that_dies_out_is_no_fault(activation):
    layers = [each for _ in range(6) for each in (nn.Conv2d(4, 4, 1, bias=False), activation())]
    for conv in layers[::2]:
        conv.weight.data *= 1e-7
    assert len(import_cnn(nn.Sequential(*layers), SHAPE).layers) == 6


@pytest.mark.parametrize("shape", [(1, 4, 9, 11), (9, 11), (4, 0, 11), (4, 9.0, 11), None])
def test_a_wrong_input_shape_is_refused(shape):
    with pytest.raises(NeurosarError, match="channels, rows and columns"):
        import_cnn(nn.Conv2d(4, 4, 1), shape)


@pytest.mark.baselines
@pytest.mark.parametrize("name", ["resnet18", "shufflenet_v2_x0_5", "mobilenet_v3_small"])
def test_torchvision_models_keep_only_their_own_layers(name):
    from torchvision.models import get_model

    model = get_model(name, num_classes=5)
    cnn = imported(model, (3, 40, 40))
    own = [path for path, m in model.named_modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    convs = [layer.name for layer in cnn.layers if isinstance(layer.operation, graph.Conv)]
    assert sorted(convs) == sorted(own)
    assert "Affine" not in kinds(cnn)


@pytest.mark.baselines
@pytest.mark.parametrize("name", ["mobileone_s0", "ghostnetv3_100"])
def test_branches_merge_as_timm_deploys_them(name):
    import timm

    model = timm.create_model(name, num_classes=5)
    cnn = imported(model, (3, 64, 64))
    deployed = timm.utils.reparameterize_model(model, inplace=True)
    own = [m.weight.numel() for m in deployed.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    convs = [layer.operation for layer in cnn.layers if isinstance(layer.operation, graph.Conv)]
    assert sorted(conv.weight.size for conv in convs) == sorted(own)


def test_a_model_that_amplifies_rounding_only_on_bright_noise_is_imported():
    """As a GhostNetV3 does that was trained on dark chips. Above 1, two huge terms cancel."""
    model = nn.Sequential(
        nn.Conv2d(1, 3, 1), nn.BatchNorm2d(3), nn.ReLU(), nn.Conv2d(3, 1, 1, bias=False)
    ).eval()
    model[0].weight.data.fill_(1)
    model[0].bias.data = torch.tensor([-1.0, -1, 3])
    model[1].weight.data = torch.tensor([1.1e7, 0.7e7, 1])
    model[3].weight.data = torch.tensor([0.7, -1.1, 1]).view(1, 3, 1, 1)
    images = torch.rand(2, 1, 8, 8)
    found = evaluate(import_cnn(model, (1, 8, 8)), images.numpy())
    np.testing.assert_allclose(found, images + 3, rtol=1e-4)


class Closing(nn.Module):
    """Its function holds on to its layers, and deepcopy shares functions."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)
        self.run = lambda x: self.norm(self.conv(x))

    def forward(self, x):
        return self.run(x)


def test_a_function_that_closes_over_the_model_runs_the_copy():
    model, other, images = Closing(), trained(Closing()).eval(), torch.rand(2, *SHAPE)
    before = copy.deepcopy(model.state_dict())
    cnn = import_model(model, SHAPE, checkpoint=other.state_dict()).cnn
    assert np.allclose(evaluate(cnn, images.numpy()), other(images).detach(), atol=1e-5)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


SHARED = nn.Conv2d(4, 4, 3)


def test_a_checkpoint_leaves_a_model_alone_that_is_named_in_its_module():
    before = SHARED.weight.clone()
    import_model(f"{__name__}:SHARED", SHAPE, checkpoint=nn.Conv2d(4, 4, 3).state_dict())
    assert torch.equal(SHARED.weight, before)


def test_a_layer_that_no_checkpoint_can_hold_is_refused_only_with_a_checkpoint():
    model = Net(lambda m, x: m.hidden[0](m.conv(x)))
    model.hidden = [nn.Conv2d(4, 4, 1)]
    import_model(model, SHAPE)
    with pytest.raises(NeurosarError, match=r"'hidden\[0\].weight', which no checkpoint can hold"):
        import_model(model, SHAPE, checkpoint=model.state_dict())
    model.run = lambda m, x: m.conv(x)
    import_model(model, SHAPE, checkpoint=model.state_dict())


def test_threads_leave_the_model_and_torch_as_they_were():
    model = Closing()
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()

    def work(number):
        replace_convs(model, "fft")
        given = f"{__name__}:Closing" if number % 2 else model
        return import_model(given, SHAPE).cnn.layers[0].operation.weight

    with ThreadPoolExecutor(4) as pool:
        weights = list(pool.map(work, range(16)))
    assert all(np.array_equal(each, weights[n % 2]) for n, each in enumerate(weights))
    assert torch.equal(torch.get_rng_state(), state)
    assert not is_in_torch_dispatch_mode()
    assert model.training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_our_own_exception_is_not_blamed_on_the_model(monkeypatch):
    monkeypatch.setattr(Operations, "convolution", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(NeurosarError, match="layer 'conv'.* limit of neurosar") as caught:
        import_cnn(Net(lambda m, x: m.conv(x)), SHAPE)
    assert not isinstance(caught.value, ShapeRefused)


def test_only_a_wrong_shape_is_blamed_on_the_shape():
    with pytest.raises(ShapeRefused, match="Check the input shape"):
        import_cnn(nn.Conv2d(3, 4, 1), SHAPE)
    with pytest.raises(NeurosarError, match="neurosar runs a copy .* in float32") as caught:
        import_cnn(Net(lambda m, x: m.conv(x.double())).double(), SHAPE)
    assert not isinstance(caught.value, ShapeRefused)


def test_a_branch_through_a_sparse_tensor_is_refused_even_if_it_is_zero_on_the_probes():
    model = Net(lambda m, x: m.conv(x) + torch.relu(x - 1e4).to_sparse().to_dense())
    with pytest.raises(UnsupportedError, match="'to_sparse'"):
        import_cnn(model, SHAPE)
