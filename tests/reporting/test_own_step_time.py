"""A run's step time is the operating point of its report, unless another is asked for."""

import json
from dataclasses import replace
from functools import cache

import pytest
from chips import on
from integer_networks import random_input, recurrent
from typer.testing import CliRunner

import neurosar
from neurosar.cli import app
from neurosar.targets import load_target


@cache
def runs():
    network = on(load_target("loihi2"), recurrent(3))
    given = random_input(network, 10, 3)
    return neurosar.simulate(network, given), neurosar.simulate(network, given, step_time=1e-3)


def test_it_is_the_default_and_gives_way_to_any_other():
    plain, paced = runs()
    found = neurosar.report(paced)
    assert found.energy == neurosar.report(plain, step_time=1e-3).energy
    assert found.power == pytest.approx(found.energy / 10e-3)
    for point in ({"rate": 3}, {"step_time": 0.5}):
        assert neurosar.report(paced, **point).energy == neurosar.report(plain, **point).energy
    assert neurosar.report(paced, flat_out=True).energy == neurosar.report(plain).energy
    with pytest.raises(neurosar.NeurosarError, match="neither a rate nor"):
        neurosar.report(paced, flat_out=True, rate=3)


@pytest.mark.slow
def test_real_time_power_is_on_the_first_screen_and_the_command_can_go_flat_out(tmp_path):
    runs()[1].save(path := tmp_path / "run.h5")
    shown = CliRunner().invoke(app, ["report", str(path), "-o", str(tmp_path / "report.html")])
    assert "Real-time power" in " ".join(" ".join(shown.output.splitlines()[:24]).split())
    assert "Real-time power" in (tmp_path / "report.html").read_text()
    flat = CliRunner().invoke(app, ["report", str(path), "--flat-out", "--json"])
    assert json.loads(flat.stdout)["runs"][0]["energy"] == neurosar.report(runs()[0]).energy


def test_a_comparison_says_when_its_runs_have_different_paces():
    def codes(both):
        return [each.code for each in both.findings]

    assert "different-rates" in codes(both := neurosar.report(list(runs())))
    assert "each at its own pace" in " ".join(str(both).split())
    assert "different-rates" not in codes(neurosar.report(list(runs()), flat_out=True))


def test_a_run_without_timing_is_not_warned_of_a_point_that_nobody_asked_for():
    found = neurosar.report(replace(runs()[1], cores=None))
    assert "point-ignored" not in [each.code for each in found.findings]
