"""The choice of each layer's width and method on images."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from manual import run_python_of
from torch import nn

import neurosar
from neurosar import NeurosarError
from neurosar.fpga import emulate
from neurosar.fpga.choosing.changes import expected_change
from neurosar.fpga.design import Array, Design, Words
from neurosar.fpga.design_file import save_design
from neurosar.fpga.task import Task

SHAPE = (4, 8, 8)
ON_ZYNQ = {"target": "zynq7020", "compare": False}


def cnn(offset=0.0):
    """The offset, which layer 5 takes away again, leaves the signal few levels of the map 4."""
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(4, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 4, 1), nn.Conv2d(4, 4, 1), nn.Flatten(), nn.Linear(256, 3)),
    ).requires_grad_(False)
    model[4].bias += offset
    model[5].bias -= offset * model[5].weight.sum((1, 2, 3))
    model[7].bias -= model(images(64, seed=1)).mean(0)
    return model


def images(count, seed=0):
    return torch.randn(count, *SHAPE, generator=torch.Generator().manual_seed(seed))


def widths(run):
    return {name: plan.bits or run.design.words.weight for name, plan in run.plans.items()}


@pytest.fixture(scope="module")
def mixed():
    return emulate(cnn(100), images(400), max_changed=0.1, method="direct", **ON_ZYNQ)


def test_only_the_layers_at_a_sensitive_map_get_16_bits(mixed):
    narrow, wide = (
        emulate(cnn(100), images(400), bits=bits, method="direct", **ON_ZYNQ) for bits in (8, 16)
    )
    assert set(widths(narrow).values()) == {8}
    assert [widths(mixed)[name] for name in "0245"] == [8, 8, 16, 16]
    assert narrow.same_predictions < 0.7 < 0.9 < mixed.same_predictions
    assert narrow.cycles < mixed.cycles < wide.cycles
    assert "On the 272 images that had no part" in mixed.notes[-1]


def test_the_widths_are_stored_reported_and_pinned_with_the_design(mixed, tmp_path):
    mixed.save(tmp_path / "run.h5")
    save_design(mixed.design, tmp_path / "design.yaml")
    assert neurosar.load(tmp_path / "run.h5").plans == mixed.plans
    assert " layers at 8 bits and " in " ".join(str(neurosar.report(mixed)).split())
    pinned = {"design": tmp_path / "design.yaml", "method": "direct", **ON_ZYNQ}
    again = emulate(cnn(100), images(400), **pinned)
    assert (again.plans, again.cycles) == (mixed.plans, mixed.cycles)
    assert np.array_equal(again.output, mixed.output)
    assert set(widths(emulate(cnn(), input_shape=SHAPE, bits=8, **pinned)).values()) == {8}
    other = emulate(cnn()[:1], input_shape=SHAPE, **pinned)
    assert any("Those were left out" in note for note in other.notes)


def test_close_calls_keep_16_bits_by_default_as_does_a_run_without_data():
    for data in images(200), None:
        run = emulate(cnn(), data, input_shape=SHAPE, method="direct", **ON_ZYNQ)
        assert set(widths(run).values()) == {16}


def test_the_choice_sees_only_the_calibration_images_and_a_miss_is_a_finding():
    options = {"calibration": images(128, seed=2), "max_changed": 0.1, "method": "direct"}
    with pytest.warns(neurosar.NeurosarWarning, match="over the limit of 10%|changes"):
        run = emulate(cnn(), 20 * images(200), **options, **ON_ZYNQ)
    assert set(widths(run).values()) == {8}
    assert any("over the limit of 10%" in finding for finding in run.findings)


def test_a_transform_that_loses_answers_gives_way_to_direct():
    words = Words(activation=12, weight=12, spectrum=13)
    design = Design(array=Array(in_lanes=4, out_lanes=4, winograd=4), words=words)

    def run(data, **options):
        return emulate(cnn(), data, input_shape=SHAPE, design=design, **options, **ON_ZYNQ)

    loose, strict = run(images(200), max_changed=1), run(images(200))
    assert loose.plans["2"].method == "winograd-4" != strict.plans["2"].method
    assert strict.output_error < loose.output_error / 3
    assert {plan.method for plan in run(None).plans.values()} == {"direct"}


def test_a_wide_layer_on_a_narrow_array_takes_four_multipliers_for_a_product():
    design = Design(array=Array(in_lanes=4, out_lanes=4), words=Words.of(8))
    options = {"input_shape": (16, 32, 32), "method": "direct", **ON_ZYNQ}
    narrow, wide = (
        emulate(nn.Sequential(nn.Conv2d(16, 16, 3)), design=dict(design) | {"widths": x}, **options)
        for x in ({}, {"0": 16})
    )
    assert replace(wide.plans["0"], bits=16) == wide.plans["0"]
    assert wide.cycles == pytest.approx(4 * narrow.cycles, rel=0.05)
    assert neurosar.report(wide).layers[0].utilisation > 0.9


def test_the_manuals_example_runs():
    assert run_python_of("docs/fpga-widths.md")["run"].samples == 200


@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_64_images_foretell_the_share_of_changes_with_some_caution(classes):
    random = np.random.default_rng(classes)
    exact = random.standard_normal((64 * 100, classes), np.float32)
    fixed = exact + 0.02 * random.standard_normal(exact.shape, np.float32)
    true = (exact.argmax(1) != fixed.argmax(1)).mean()
    pairs = zip(np.split(exact, 100), np.split(fixed, 100), strict=True)
    guesses = [expected_change(Task(), *pair) for pair in pairs]
    assert true < np.quantile(guesses, 0.2)
    assert np.median(guesses) < 3 * true


@pytest.mark.parametrize("limit", [-0.1, 2, "1%", True, float("nan")])
def test_a_limit_that_is_no_share_is_refused(limit):
    with pytest.raises(NeurosarError, match="max_changed is a share"):
        emulate(cnn(), images(2), max_changed=limit)
