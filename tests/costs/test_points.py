"""Operating points and the port, against figures worked out by hand."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from chips import edited, on, tiny_chip
from fpga_runs import fpga_run
from integer_networks import random_input, siamese
from manual import run_python_of
from places import STORED
from torch import nn
from user_models import in_a_row, leaky

import neurosar
from neurosar.cli import app
from neurosar.network import nodes as n
from neurosar.network.lif import IntegerLIF
from neurosar.runs.cores import COUNTERS
from neurosar.targets.fpga import load_fpga

WATTS, BIT = 0.1, 1e-12
SPIKES = np.array([[1, 4, 0, 1], [1, 1, 1, 1]])
"""Of two samples, in each of four steps."""
EVENTS = (SPIKES.sum() / 2) * 2
"""Of a mean inference. Each spike reaches two neurons."""


def near(expected):
    return pytest.approx(expected, rel=1e-9, abs=0)


def chip(**values):
    """A step takes 1 us, and 1 us for each synaptic event. Only those cost energy: 1 nJ."""
    free = {f"{section}__{name}": 0 for section in ("energy", "timing") for name in COUNTERS}
    events = {
        f"{section}__{kind}_event": (1, unit)
        for section, unit in (("energy", "nJ"), ("timing", "us"))
        for kind in ("dense", "sparse")
    }
    rest = {
        "timing__barrier": ({1: 1}, "us"),
        "timing__shortest_step": 0,
        "energy__static_power": (WATTS, "W"),
        "port__bandwidth": (1000, "Gb/s"),
        "port__bit_energy": (1, "pJ"),
        "port__spike_bits": 10,
        "port__value_bits": 30,
    }
    return edited(**free | events | rest | values)


@pytest.fixture(scope="module")
def run():
    """The first neuron fires whenever there is input, and the second never."""
    model = in_a_row(nn.Linear(4, 2, bias=False), leaky(0.0, reset_mechanism="zero"))
    model.layers[0].weight.data = torch.tensor([[2.0] * 4, [-1.0] * 4])
    spikes = torch.tensor(np.arange(4) < SPIKES.T[..., None]).float()
    network = neurosar.convert(model, spikes, chip(), weight_bits=5, mapping="fewest-cores")
    return neurosar.simulate(network, spikes, labels=[0, 1])


# The steps take 3, 9, 1 and 3 us in the first sample, and 3 us each in the second.
def test_flat_out(run):
    report = neurosar.report(run, port=False)
    assert (report.throughput, report.max_throughput, report.duty) == near((1 / 14e-6,) * 2 + (1,))
    assert (report.dynamic_energy, report.static_energy) == near((EVENTS * 1e-9, WATTS * 14e-6))
    assert (report.latency, report.deadlines, report.keeps_up) == (near(17e-6), None, True)
    assert (report.weight_bits, report.operating_point) == (5, "flat out")
    assert (report.mapping, report.cores) == ("fewest-cores", 1)


def test_a_rate_pays_for_the_idle_time(run):
    report = neurosar.report(run, rate=100, port=False, stop_margins=[1])
    energy = EVENTS * 1e-9 + WATTS / 100
    assert (report.energy, report.power, report.duty) == near((energy, 100 * energy, 14e-4))
    assert (report.latency, report.throughput) == near((17e-6, 100))
    assert sum(item.joules for item in report.energy_items) == near(energy)
    spread = report.energy_spread
    assert (spread.lowest, spread.highest) == near((8e-9 + WATTS / 100, 12e-9 + WATTS / 100))
    # Neither fewer steps nor an early answer saves static energy.
    assert report.against_steps[0].energy == near(2e-9 + WATTS / 100)
    assert report.early_stop[0].energy == near(7e-9 + WATTS / 100)
    deadlines = report.deadlines
    assert (deadlines.of, deadlines.missed, deadlines.checked) == ("inference", 0, 2)
    assert (deadlines.allowed, deadlines.worst) == near((0.01, 16e-6))
    assert "at 100 inferences a second: 10 nJ dynamic and 1 mJ static" in " ".join(
        str(report).split()
    )


def test_a_sensor_sets_the_length_of_each_step(run):
    report = neurosar.report(run, step_time=1e-3, port=False, stop_margins=[1])
    assert (report.static_energy, report.throughput) == near((WATTS * 4e-3, 250))
    assert (report.latency, report.duty) == near((5e-3, 14e-6 / 4e-3))
    assert (report.deadlines.missed, report.deadlines.checked) == (0, 8)
    assert report.against_steps[0].energy == near(2e-9 + WATTS * 1e-3)
    stop = report.early_stop[0]
    assert (stop.energy, stop.latency) == near((7e-9 + WATTS * 2e-3, 2e-3))

    both = neurosar.report(run, step_time=1e-3, rate=10, port=False)
    assert (both.static_energy, both.latency, both.duty) == near((WATTS / 10, 5e-3, 14e-5))
    assert both.deadlines == report.deadlines


def test_a_late_step_holds_up_those_behind_it(run):
    report = neurosar.report(run, step_time=4e-6, port=False)
    assert (report.deadlines.missed, report.deadlines.worst) == (1, near(9e-6))
    # Input comes at 0, 4, 8, 12 and 16 us. The first sample's steps end at 3, 13, 14, 17 and 20.
    assert (report.latency, report.static_energy) == near((20e-6, WATTS * 16e-6))
    # At 3.5 us they end at 3, 12.5, 13.5, 16.5 and 19.5, and the second sample is on time.
    assert neurosar.report(run, step_time=3.5e-6, port=False).latency == near(18.5e-6)
    assert "1 of 8 steps miss" in report.findings[0]
    assert report.findings[0].code == "missed-deadline"


@pytest.mark.slow
@pytest.mark.parametrize(
    "point", [{"rate": 1 / 13e-6}, {"step_time": 3.4e-6}, {"rate": 300, "step_time": 1e-3}]
)
def test_a_point_that_cannot_be_sustained_has_no_figures(run, point, tmp_path):
    with pytest.warns(neurosar.NeurosarWarning, match="cannot run at"):
        report = neurosar.report(run, **point, stop_margins=[99])
    for name in ("energy", "static_energy", "power", "latency", "throughput", "duty"):
        assert getattr(report, name) is None
    assert (report.keeps_up, report.energy_items, report.energy_spread) == (False, (), None)
    assert (report.early_stop[0].energy, report.early_stop[0].latency) == (None, None)
    assert (report.against_steps[-1].energy, report.doubt("energy")) == (None, None)
    # Fewer steps meet a rate, but not a step that is too short.
    assert (report.against_steps[0].energy is None) == ("rate" not in point)
    assert report.max_throughput == near(1 / 14e-6)
    for suffix in ("html", "json", "csv", "md", "tex"):
        report.save(tmp_path / f"r.{suffix}")
        assert "cannot-keep-up" in (tmp_path / f"r.{suffix}").read_text(encoding="utf-8")


def test_a_range_at_a_rate_has_the_static_energy_of_that_rate(run):
    """Times then move no energy, and a cheap bill leaves the static power's own range."""
    low, high = run.hardware.uncertainty.static_power.value
    report = neurosar.report(run, rate=1)
    assert report.doubt("energy") == pytest.approx((WATTS * low, WATTS * high), rel=1e-5)


def test_the_highest_rate_is_flat_out(run):
    for each in (run, fpga_run(batch=4)):
        flat = neurosar.report(each)
        paced = neurosar.report(each, rate=flat.max_throughput)
        assert (paced.energy, paced.duty) == near((flat.energy, 1))
        assert "too slow to keep up" in " ".join(str(paced).split())
        assert (paced.doubt("energy"), paced.energy_range.high) == (None, None)


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf"), "10", True])
def test_a_point_is_a_positive_number(run, value):
    for name in ("rate", "step_time"):
        with pytest.raises(neurosar.NeurosarError, match=f"{name} is in"):
            neurosar.report(run, **{name: value})


def test_a_chip_that_runs_in_real_time(run):
    real = chip(timing__shortest_step=(1, "ms"))
    flat, same, slow, fast = (
        neurosar.report(run, real, step_time=each) for each in (None, 1e-3, 2e-3, 0.9e-3)
    )
    assert (same.energy, same.latency, same.duty) == near((flat.energy, 5e-3, 1))
    assert ["retuned" in str(each) for each in (same, slow)] == [False, True]
    assert (slow.static_energy, fast.energy) == (near(WATTS * 8e-3), None)


def test_without_cores_a_point_is_not_passed_off_as_met(run):
    report = neurosar.report(replace(run, cores=None), rate=1e9)
    assert (report.keeps_up, report.power, report.duty, report.deadlines) == (None,) * 4
    assert report.findings[0].code == "point-ignored"


def test_the_port_costs_energy_and_limits_the_rate(run):
    assert run.port.spikes.tolist() == [SPIKES.T.tolist(), (SPIKES.T > 0).tolist()]
    report = neurosar.report(run, chip(port__bandwidth=(1, "Mb/s")))
    items = {item.what: item for item in report.energy_items}
    bits = [items[f"bits {way} through the port"].count for way in ("in", "out")]
    assert (bits, report.dynamic_energy) == ([50, 35], near(EVENTS * 1e-9 + 85 * BIT))
    # A spike takes 10 us. Results leave a step later, so the step without input sends one.
    steps = (10 + 40 + 10 + 10 + 4 * 10) / 2
    assert (1 / report.throughput, report.port_time) == near((steps * 1e-6, 50e-6))
    assert report.mesh.bottleneck.startswith("the port, taking in the input")
    assert not neurosar.report(run, chip(port__bandwidth=(1, "Mb/s")), rate=20_000).keeps_up


def test_no_input_crosses_the_port_while_an_inference_drains_at_a_rate(run):
    slow = chip(port__bandwidth=(1, "Mb/s"))
    # The first sample now opens with 4 spikes. They take 40 us, and the last result only 10.
    late = replace(run, port=replace(run.port, spikes=np.roll(run.port.spikes, -1, axis=1)))
    flat, paced = (neurosar.report(late, slow, rate=rate).latency for rate in (None, 100))
    assert flat - paced == near((40 - 10) / 2 * 1e-6)


def test_the_power_line_ends_where_the_sensor_does(run):
    ends = [neurosar.report(run, step_time=t, port=False).power_line.end for t in (None, 1e-3)]
    assert ends == near([1 / 14e-6, 250])


def test_only_what_the_other_side_reads_crosses_the_port():
    """Half of a real-valued input feeds synapses, and another input the neurons themselves."""
    whole = {"beta": np.array(0), "threshold": np.array(1)}
    nodes = [
        n.Input(name="x", shape=(4,), spiking=False),
        n.Input(name="held", shape=(3,), spiking=False),
        n.Route(name="half", shape=(3,), sources=("x",), index=np.array([0, 1, 1])),
        n.Dense(name="w", shape=(3,), sources=("half",), weight=2 * np.eye(3, dtype=np.int16)),
        IntegerLIF(name="cells", shape=(3,), sources=("w", "held"), **whole),
        n.Membrane(name="v", shape=(3,), sources=("cells",)),
        n.Route(name="two", shape=(2,), sources=("cells",), index=np.array([0, 1])),
        n.Dense(name="host", shape=(2,), sources=("two",), weight=np.eye(2, dtype=np.float32)),
    ]
    x = np.array([[[5, 0, 5, 5]], [[5, 5, 5, 5]], [[0.1, 0, 5, 5]]], np.float32)
    held = np.array([[[0, 0, 9]], [[0, 0, 9]], [[1, 0, 9]]], np.float32)

    def counts(output):
        network = neurosar.Network(nodes=tuple(nodes[:5]), output="cells")
        port = neurosar.simulate(
            on(chip(), network.with_nodes(nodes, output=output)), (x, held)
        ).port
        return port.spikes[..., 0].tolist(), port.values[..., 0].tolist()

    inward = [1 + 3, 2 + 0, 0 + 1]  # 0.1 is rounded to 0, and a bias is written when it changes
    assert counts("v") == ([[0] * 3] * 2, [inward, [3, 3, 3]])
    assert counts("host") == ([[0] * 3, [1, 2, 0]], [inward, [0] * 3])


def test_the_port_can_be_left_out_and_older_files_have_none(run, tmp_path):
    run.save(tmp_path / "run.h5")
    assert neurosar.report(neurosar.load(tmp_path / "run.h5")) == neurosar.report(run)
    asked = neurosar.report(run, port=False)
    bare = neurosar.report(run, chip().model_copy(update={"port": None}))
    uncounted = neurosar.report(replace(run, port=None))
    assert asked.energy == bare.energy == uncounted.energy < neurosar.report(run).energy
    older = [neurosar.load(STORED / name) for name in ("run-v2.h5", "fpga-run-v1.h5")]
    for report in (asked, bare, uncounted, *map(neurosar.report, older)):
        assert "port-left-out" in [finding.code for finding in report.findings]
        assert not any(each.name.startswith("port") for each in report.constants)
    assert "port-left-out" not in str(neurosar.report(run))


@pytest.mark.slow
@pytest.mark.parametrize("pace", [None, "rate", "step_time"])
def test_the_change_shown_for_a_figure_is_that_of_editing_it_at_the_same_point(pace):
    slow = {"port__bandwidth": (0.5, "Gb/s")}
    network = on(tiny_chip(**slow), siamese(1))
    run = neurosar.simulate(network, random_input(network, 5, 3))
    period = 1.1 / neurosar.report(run).throughput
    point = {None: {}, "rate": {"rate": 1 / period}, "step_time": {"step_time": period / 5}}[pace]
    report, seen = neurosar.report(run, **point), set()
    for each in report.constants:
        if each.change and each.name != "timing.barrier":
            value = 2 * dict(network.hardware.entries())[each.name].value
            other = tiny_chip(**slow | {each.name.replace(".", "__"): value})
            if each.name == "port.bandwidth":
                other = tiny_chip(port__bandwidth=(value, "Gb/s"))
            then = neurosar.report(run, other, **point)
            shown = each.change.energy_if_double, each.change.latency_if_double
            seen.add(then.keeps_up)
            if then.keeps_up:
                moved = then.energy / report.energy - 1, then.latency / report.latency - 1
            assert shown == (pytest.approx(moved, abs=1e-9) if then.keeps_up else (None, None))
    assert seen == {True, pace is None}


def linked(bandwidth):
    fpga = load_fpga("zynq7020")
    speed = fpga.port.bandwidth.model_copy(update={"value": bandwidth, "unit": "Mb/s"})
    return fpga.model_copy(update={"port": fpga.port.model_copy(update={"bandwidth": speed})})


def test_an_fpgas_batch_waits_for_its_frames():
    run = fpga_run(batch=4)
    alone, fpga = neurosar.report(run, port=False), run.hardware
    computing, watts = run.cycles / fpga.clock_hz, fpga.energy.static_power.si
    inward, outward = 144 * 16 / 1e9, 3 * 16 / 1e9
    dynamic = alone.dynamic_energy + 147 * 16 * fpga.port.bit_energy.si
    flat = neurosar.report(run)
    assert (flat.latency, flat.throughput) == near(
        (100e-6 + computing + 4 * (inward + outward), 4 / computing)
    )
    for point in ({"rate": 50}, {"step_time": 0.02}):
        report = neurosar.report(run, **point)
        assert (report.energy, report.duty) == near((dynamic + watts / 50, computing / 0.08))
        assert report.latency == near(0.06 + inward + 100e-6 + computing + 4 * outward)
        assert (report.deadlines.of, report.deadlines.allowed) == ("batch", near(0.08))
        assert (report.methods[0].energy, report.methods[0].latency) == near(
            (report.energy, report.latency)
        )
        changes = {each.name: each.change for each in report.constants}
        assert changes["logic.clock"].energy_if_half == 0
        assert changes["energy.static_power"].energy_if_double == near(watts / 50 / report.energy)


@pytest.mark.slow
def test_an_fpga_that_is_too_slow_or_waits_for_its_link(tmp_path):
    run = fpga_run()
    computing = run.cycles / run.hardware.clock_hz
    bound = neurosar.report(run, linked(1))
    assert (bound.throughput, bound.static_energy) == near((1e6 / 2304, 0.3 * 2304e-6))
    assert "The bottleneck: the port" in " ".join(str(bound).split())
    late = neurosar.report(run, step_time=computing / 2, rate=1)
    assert (late.deadlines.missed, late.findings[0].code) == (1, "missed-deadline")
    slow = neurosar.report(run, step_time=computing / 2)
    assert (slow.energy, slow.latency, slow.methods[0].energy) == (None,) * 3
    slow.save(tmp_path / "slow.html")


def test_the_winner_changes_with_the_rate(run, tmp_path):
    runs = {
        "frugal": replace(run, hardware=chip(energy__static_power=(1, "mW"), **costing(100))),
        "middle": replace(run, hardware=chip(energy__static_power=(10, "mW"))),
        "fast": replace(run, hardware=chip(timing__barrier=({1: 0}, "us"))),
    }
    both = neurosar.report(runs, port=False)
    crossing = (10e-3 - 1e-3) / (EVENTS * 99e-9)
    assert [lead.name for lead in both.lowest_power] == list(runs)
    assert [lead.highest for lead in both.lowest_power] == near([crossing, 1 / 14e-6, 1 / 10e-6])
    frugal, middle, _ = neurosar.report(runs, port=False, rate=crossing).reports
    assert frugal.power == near(middle.power)
    both.save(tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["lowest_power"][1]["name"] == "middle"


def costing(nanojoules):
    return {f"energy__{kind}_event": (nanojoules, "nJ") for kind in ("dense", "sparse")}


def test_one_step_time_gives_a_cnn_and_a_spiking_network_different_rates(run):
    def codes(**point):
        return {each.code for each in neurosar.report([run, fpga_run()], **point).findings}

    assert codes(step_time=1e-3) - codes(step_time=1e-3, rate=10) == {"different-rates"}


@pytest.mark.slow
def test_the_command_and_the_manual(run, tmp_path, monkeypatch):
    def command(line):
        app(line.split(), standalone_mode=False)

    monkeypatch.chdir(tmp_path)
    run.save("run.h5")
    fpga_run().save("cnn.h5")
    command("report run.h5 --rate 10 --step-time 1e-3 --no-port -o r.json -o p.png --chart power")
    saved = json.loads(Path("r.json").read_text())["runs"][0]
    assert (saved["point"], saved["port_time"]) == ({"rate": 10, "step_time": 1e-3}, None)
    assert saved["energy"] == near(EVENTS * 1e-9 + WATTS / 10)
    assert Path("p.png").exists()
    with pytest.raises(neurosar.NeurosarError, match="no chart"):
        command("report run.h5 -o new.md -o new.svg --chart none")
    assert not list(tmp_path.glob("new.*"))
    assert run_python_of("docs/report.md")["report"].throughput == near(10)
