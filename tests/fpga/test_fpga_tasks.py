"""Maps, regressions and the host's layers, from `emulate` to the report."""

import numpy as np
import pytest
import torch
from onnx_graphs import Builder
from sklearn.metrics import jaccard_score, r2_score
from torch import nn
from torch.nn import functional as F

import neurosar
from neurosar.errors import NeurosarError
from neurosar.fpga.choosing.changes import measured_change
from neurosar.fpga.design import Words
from neurosar.fpga.task import Task

pytestmark = pytest.mark.filterwarnings("ignore::neurosar.NeurosarWarning")
IMAGES = torch.rand(12, 2, 8, 8, generator=torch.Generator().manual_seed(0))


class UNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        torch.manual_seed(0)
        self.down = nn.Sequential(nn.Conv2d(2, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.ReLU())
        self.norm, self.up = nn.LayerNorm(8), nn.ConvTranspose2d(8, 4, 4, 2, 1)
        self.head = nn.Conv2d(12, classes, 1, bias=False)

    def forward(self, x):
        low = self.norm(self.down(x).movedim(1, 3)).movedim(3, 1)
        resized = F.interpolate(low, scale_factor=2, mode="bilinear")
        return self.head(torch.cat([F.gelu(self.up(low)), resized], 1))


class Ending(nn.Conv2d):
    def __init__(self, ending, channels=3):
        torch.manual_seed(0)
        super().__init__(2, channels, 1)
        self.ending = ending

    def forward(self, x):
        return self.ending(super().forward(x - 0.5))


def emulate(model, data=IMAGES, **options):
    return neurosar.fpga.emulate(model, data, method="direct", target="zynq7020", **options)


def test_a_map_gets_the_iou_of_scikit_learn_and_keeps_it_in_its_file(tmp_path):
    model = UNet(3)
    exact = model(IMAGES).argmax(1).numpy()
    labels = np.where(np.arange(8) < 2, np.roll(exact, 1, 0), exact).astype(np.uint8)
    labels[:, 0] = 255
    np.savez(tmp_path / "maps.npz", images=IMAGES, labels=labels, classes=["sea", "land", "ship"])
    emulate(model, tmp_path / "maps.npz", bits=8, limit=10).save(tmp_path / "run.h5")
    run = neurosar.load(tmp_path / "run.h5")
    report, true = neurosar.report(run), labels[:10, 1:].ravel()
    assert np.array_equal(run.float_predictions, exact[:10])
    for metrics, answers in (
        (report.metrics, run.predictions),
        (report.original_metrics, exact[:10]),
    ):
        answers = answers[:, 1:].ravel()
        assert metrics["iou"] == pytest.approx(jaccard_score(true, answers, average="macro"))
        assert metrics["accuracy"] == (true == answers).mean()
    assert report.same_predictions == (run.predictions == exact[:10]).mean()
    assert [each.name for each in report.overlaps] == ["sea", "land", "ship"]
    assert all(words in str(report) for words in ("IoU", "group_norm", "the host's computing"))
    assert "step" not in str(report)

    (host,) = (layer for layer in report.layers if layer.unit == "host")
    assert (host.name, host.operators, host.multiplies) == ("down.1", ("group_norm",), 0)
    assert host.words["dram"]["activations"] == {"read": 8 * 4 * 4, "write": 8 * 4 * 4}


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()], ids=str)
def test_one_channel_stands_for_two_classes(last):
    model = nn.Sequential(nn.Conv2d(2, 1, 1), last)
    model[0].weight.data, model[0].bias.data = torch.ones(1, 2, 1, 1), -torch.ones(1)
    masks = (IMAGES.sum(1, keepdim=True) > 1).float()
    assert neurosar.report(emulate(model, labels=masks)).original_metrics["iou"] == 1


def test_a_regression_gets_the_r2_of_scikit_learn():
    model = nn.Sequential(nn.Flatten(), nn.Linear(128, 3))
    targets = (model(IMAGES) + 0.05 * IMAGES[:, 0, 0, :3]).detach().numpy()
    run = emulate(model, labels=targets, bits=6)
    report = neurosar.report(run)
    assert (report.task, report.same_predictions) == ("regression", None)
    assert report.metrics["r2"] == pytest.approx(r2_score(targets, run.output), abs=1e-5)
    kept = r2_score(run.float_output, run.output)
    assert report.agreement["r2"] == pytest.approx(kept, abs=1e-5)


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(1), nn.Softmax(2)], ids=str)
def test_a_regression_is_scored_after_the_final_softmax(last):
    model = Ending(last)
    report = neurosar.report(emulate(model, labels=model(IMAGES).detach(), bits=16))
    assert report.original_metrics["rmse"] < 1e-6
    assert report.metrics["r2"] > 0.999


def test_a_final_argmax_gives_a_map_of_classes_and_no_regression():
    model = Ending(lambda x: x.softmax(1).argmax(1).int())
    run = emulate(model, bits=16)
    assert np.array_equal(run.float_predictions, model(IMAGES))
    assert not run.findings
    with pytest.raises(NeurosarError, match="ends in an argmax"):
        emulate(model, readout="regression")


def test_the_largest_probability_gives_class_1_above_a_half():
    model = Ending(lambda x: x.sigmoid().amax((2, 3)), 1)
    model.bias.data -= model(IMAGES).logit().quantile(0.5).item()
    labels = (model(IMAGES)[:, 0] > 0.5).long()
    assert labels.sum() == 6
    assert np.array_equal(emulate(model, labels=labels, bits=16).float_predictions, labels)


@pytest.mark.parametrize(("size", "codes"), [(640, ["precision"]), (1, [])])
def test_scores_that_are_lost_beside_large_boxes_are_a_finding(size, codes):
    model = Ending(lambda x: torch.cat([size * x.tanh(), x.sigmoid()], 1).flatten(2).mT)
    run = emulate(model, bits=8)
    assert run.output_error < 0.05
    assert [each.code for each in run.findings] == codes
    assert all("'sigmoid'" in each for each in run.findings)


def test_labels_that_do_not_fit_are_refused_in_a_cnns_words():
    masks = 255 * (IMAGES[:, 0] > 0.5).byte()
    with pytest.raises(NeurosarError, match="divide them by 255"):
        emulate(nn.Conv2d(2, 1, 1), labels=masks, readout="map")
    with pytest.raises(NeurosarError, match=r"map of classes, of shape .*\[12, 4, 8\]\.$"):
        emulate(nn.Conv2d(2, 3, 1), labels=masks[:, :4], readout="map")


def test_the_port_carries_every_output_at_its_width_and_a_final_host_layer_takes_no_call():
    model = Ending(lambda x: (x.exp()[:, :2], x.sin()))
    design = {"array": {"in_lanes": 2, "out_lanes": 2}, "words": Words.of(8)}
    for widths, bits in ({}, 8), ({"convolution": 16}, 16):
        run = emulate(model, None, input_shape=(2, 8, 8), design=design | {"widths": widths})
        report = neurosar.report(run)
        assert report.port_time == pytest.approx((2 + 3) * 64 * bits / 1e9)
        assert report.host_time == pytest.approx(run.hardware.host.call.si)


def test_a_sweep_scores_a_map_by_its_readout_and_the_users_metrics(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b, labels = Builder(), IMAGES.argmax(1).numpy()
    path = b.save("m.onnx", ["n", 2, 8, 8], b.Conv("x", np.eye(2)[:, :, None, None]))
    np.savez("maps.npz", images=IMAGES, labels=labels)
    grid = {"checkpoint": path, "test": "maps.npz", "target": "zynq7020"}
    grid |= {"method": "direct", "bits": 4, "readout": "map"}
    own = {"wrong": lambda true, found: (true != found).sum()}
    [row] = neurosar.sweep({"grid": grid}, workers=0, metrics=own).rows
    found = neurosar.load(row.points[0].files["emulate"]).predictions
    iou = jaccard_score(labels.ravel(), found.ravel(), average="macro")
    assert (row.mean("iou"), row.mean("float_iou")) == pytest.approx((iou, 1))
    assert row.mean("wrong") == (labels != found).sum() > 0


def test_the_loss_of_a_rare_class_is_no_small_change():
    exact = np.zeros((10, 2, 100, 100))
    exact[:, 1, 0, :30] = 1
    assert measured_change(Task("map"), exact, np.zeros_like(exact)) == 0.5


def test_an_image_is_no_map_of_classes_unless_something_says_so():
    exact = np.zeros((4, 3, 5, 5))
    with pytest.raises(NeurosarError, match="readout='map'"):
        Task().answers(exact)
    with pytest.raises(NeurosarError, match="readout is words"):
        emulate(nn.Conv2d(2, 3, 1), readout=np.argmax)
