import json
from pathlib import Path

import pytest
import sweeping
import torch

import neurosar
from neurosar.fpga.importing.sources import import_model
from neurosar.sweeps import timing_work
from neurosar.sweeps.fpga_work import model_from
from neurosar.sweeps.sweeping import Study

PAPER = "split-composite-paper"
OWN = {"model": "m.py:Cnn", "target": "zynq7020", "repeats": 2}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweeping.fill(tmp_path)


def rows(**grid):
    result = neurosar.sweep({"grid": OWN | grid}, workers=0)
    assert not result.failures
    return result.rows, " ".join(str(result).split())


def test_each_method_is_timed_and_scored_on_one_training(monkeypatch):
    monkeypatch.setattr("neurosar.sweeps.plan.find_spec", lambda name: None)
    methods = ["direct", "winograd-2", "tensorrt", "auto"]
    found, text = rows(data="ships.npz", test="test.npz", epochs=8, method=methods)
    direct, winograd, tensorrt, auto = found
    [checkpoint] = {row.points[0].files["train"] for row in found}
    trained = torch.load(checkpoint, weights_only=True)["neurosar"]["training"]["test"]["accuracy"]
    for row in (direct, winograd):
        assert row.mean("torch_accuracy") == pytest.approx(trained)
        assert min(row.mean("measured_time"), row.mean("cycles")) > 0
    assert tensorrt.ours["accuracy"] == tensorrt.ours["cycles"] == "no FPGA"
    assert tensorrt.ours["measured_time"] == auto.ours["measured_time"] == "not measured"
    assert "TensorRT is not installed" in text


def test_an_fpga_gets_a_training_for_each_width_and_a_limit_on_changed_answers():
    data = {"data": "ships.npz", "test": "test.npz", "repeats": None, "method": "direct"}
    [row], _ = rows(**data, epochs=2, bits=5, train_for_target=True)
    record = torch.load(row.points[0].files["train"], weights_only=True)["neurosar"]["training"]
    assert record["hooks"][-1]["ForFpga"]["bits"] == 5
    assert row.mean("accuracy") == pytest.approx(record["test"]["accuracy"])
    (strict, loose), _ = rows(**data, epochs=1, max_changed=[0, 1])
    assert loose.mean("cycles") < strict.mean("cycles")


def test_a_shape_that_the_model_cannot_take_is_shown_and_is_no_failure():
    (small, right), text = rows(input_shape=["2x2x2", "2x8x8"], method="direct")
    assert small.ours["cycles"] == small.ours["measured_time"] == "shape refused"
    assert "Cnn does not run on an image of [2, 2, 2]" in text
    assert right.mean("measured_time") > 0
    assert right.ours["accuracy"] == right.ours["torch_accuracy"] == "not measured"


def test_spectra_beyond_the_limit_are_not_timed(monkeypatch):
    monkeypatch.setattr("neurosar.fpga.convs.fft._MOST_SPECTRUM_BYTES", 1)
    [row], text = rows(input_shape="2x8x8", method="overlap-add")
    assert row.ours["measured_time"] == "not measured"
    assert "Not timed: The kernel spectra" in text


def test_with_data_the_papers_tables_train_each_network_once_and_the_sizes_none():
    study = Study.of(PAPER, None, (), (), False, {"data": "ships.npz", "test": "test.npz"})
    steps = study.missing_steps().values()
    trained = [step.arguments for step in steps if step.kind == "train"]
    models = ["alexnet", "resnet18", "mobileone", "ghostnetv3"]
    assert [each["model"] for each in trained] == [*models, *models, "resnet18"]
    assert [each["arguments"].get("p") for each in trained] == [None] * 4 + [2] * 4 + [4]
    assert all(step.alone for step in steps if step.kind == "time")
    published = [sum(bool(row.published) for row in each.rows) for each in study.tables]
    assert published == [12, 12, 12, 8, 0, 0]
    shapes = {row.settings["input_shape"] for row in study.tables[-1].rows}
    assert shapes == {f"1x{2**power}x{2**power}" for power in range(2, 9)}


@pytest.mark.baselines
def test_the_quick_tables_need_no_data(command):
    text = " ".join(command(f"sweep {PAPER} --quick --workers 0 -o out").split())
    assert "published 93.37% 136 ms" in text
    assert "a Jetson Nano's, not an FPGA's" in text
    assert "resnet18-tensorrt ours not measured not measured" in text
    ours = json.loads(Path("out/results.json").read_text())["tables"][0]["rows"][0]["ours"]
    assert ours["accuracy"] == ours["torch_accuracy"] == "not measured"
    # 566.5 M multiplies, on at most 2520 multipliers.
    assert ours["cycles"]["mean"] > 566.5e6 / 2520
    tables = json.loads(Path("out/results.json").read_text())["tables"]
    [dilated] = next(table["rows"] for table in tables if table["key"] == "dilated")
    assert dilated["ours"]["cycles"] != ours["cycles"]


@pytest.mark.baselines
def test_mobileone_is_timed_with_its_branches_merged_and_the_same_function():
    shape, arguments = (1, 16, 16), {"three_channels": False}
    subject = import_model(model_from(shape, "mobileone", None, 4, arguments)[0], shape)
    images = torch.rand(2, *shape)
    before = subject.module.eval()(images)
    merged = timing_work._for_inference(subject, is_trained=True)
    assert sum(isinstance(layer, torch.nn.Conv2d) for layer in merged.modules()) == 43
    assert (merged(images) - before).abs().max() < 1e-4 * before.abs().max()
