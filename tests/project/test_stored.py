"""Files that earlier releases wrote. Other formats are opened beside the tests of their subject."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import snntorch
import torch
from places import ROOT, STORED

import neurosar
from neurosar.fpga.design_file import load_design
from neurosar.fpga.resources import dram_of
from neurosar.lava.stock import broken_rules
from neurosar.rtl.samples import cases_of_run
from neurosar.sweeps.store import read_record
from neurosar.targets import load_target
from neurosar.targets.fpga import load_fpga


def test_each_stored_file_is_opened_by_a_test():
    code = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    stored = list(STORED.iterdir())
    assert stored
    for path in stored:
        kind, rest = re.fullmatch(r"(.*?)(-v\d.*|)", path.name).groups()
        assert path.name in code or (f'"{kind}"' in code and f"{{kind}}{rest}" in code)


def test_a_netx_file():
    network = neurosar.convert(STORED / "netx-v1.net")
    run = neurosar.simulate(network, neurosar.Dataset(np.load(STORED / "images.npy")))
    assert run.output.sum(0).tolist() == [[6, 3, 6], [5, 2, 6], [6, 3, 6], [4, 2, 5]]
    assert (network.steps, run.synaptic_ops.tolist()) == (6, [1075, 1205, 1307, 1170])


def test_a_hardware_file_with_calibrated_prices_ranges_and_a_port():
    chip = load_target(STORED / "hardware-v3.yaml")
    assert (chip.energy.conv_event.value, chip.energy.conv_event.basis) == (22.2, "calibrated")
    assert (chip.uncertainty.time.value, chip.cores.has("skips_zeros")) == ((0.76, 1.69), True)
    assert (chip.port.bandwidth.si, chip.port.spike_bits.value) == (10e9, 64)


def test_an_fpga_hardware_file_with_a_port():
    fpga = load_fpga(STORED / "fpga-hardware-v2.yaml")
    assert (fpga.name, fpga.port.bandwidth.si, fpga.port.bit_energy.value) == ("my-board", 1e9, 75)


def test_an_fpga_hardware_file_with_a_host_and_a_range():
    fpga = load_fpga(STORED / "fpga-hardware-v3.yaml")
    assert (fpga.host.call.value, fpga.energy.static_power.covers) == (100, "board")
    assert fpga.uncertainty.time.value == (0.68, 1.52)


def test_a_design_with_a_store_a_clock_and_a_wider_layer():
    design = load_design(STORED / "design-v2.yaml")
    assert (design.array.paired, design.store.maps, design.clock.si) == (True, 524_288, 281e6)
    assert dict(design.widths) == {"conv": 16}


def codes(result):
    return [finding.code for finding in result.findings]


def test_a_network_with_findings_firing_rates_and_an_uneven_cut():
    network = neurosar.load(STORED / "network-v3.h5")
    assert (codes(network), network.weight_bits) == (["precision"], 3)
    rates = {name: each.mean() for name, each in network.firing_rates.items()}
    assert rates == pytest.approx({"x": 0.528, "a": 0.2245, "b": 0.389}, abs=1e-3)
    assert network.firing_rates["a"].shape == (2, 6, 6)
    assert network.mapping.layers["a"].split == (1, 1, (3, 2, 1))


def test_a_mapping_with_an_uneven_cut():
    bare = neurosar.remap(neurosar.load(STORED / "network-v3.h5"), "none")
    layers = neurosar.remap(bare, STORED / "mapping-v2.yaml").mapping.layers
    assert (layers["a"].core_of.reshape(2, 6, 6) == [0, 0, 0, 1, 1, 2]).all()
    assert layers["b"].cores == (3,)


def test_a_run_with_its_result_and_the_counts_of_its_port():
    """The model returns its mean over six steps. The stored network must give the same run."""
    network, old = (neurosar.load(STORED / name) for name in ("network-v3.h5", "run-v3.h5"))
    data = neurosar.Dataset(np.load(STORED / "images.npy"), old.labels, old.classes, synthetic=True)
    for run in old, neurosar.simulate(network, data):
        assert run.result == pytest.approx(
            np.array([[0, 1, 2], [2, 1, 4], [4, 1, 4], [4, 3, 2]]) / 6
        )
        assert run.port.spikes.sum(1).tolist() == [[104, 110, 130, 112], [3, 7, 9, 9]]
        assert not run.port.values.any()
        assert run.cores.mapping.layers == network.mapping.layers
        assert codes(run) == ["precision"]


def test_a_hardware_file_with_analogue_circuits():
    chip = load_target(STORED / "hardware-v4.yaml")
    assert (chip.circuits.longest_refractory.value, chip.mismatch.floor.value) == (100, 9.4)


def test_a_network_and_a_run_with_a_program_an_encoder_and_a_head():
    """The model draws its own spikes, adapts, and returns the softmax of a maximum over time."""
    network, old = (neurosar.load(STORED / name) for name in ("network-v4.h5", "run-v4.h5"))
    rates = np.arange(72, dtype=np.float32).reshape(6, 3, 4) % 7 / 7
    for run in old, neurosar.simulate(network, rates, seed=3):
        assert run.result[:, 0] == pytest.approx([0.545, 0.5396, 0.5097], abs=1e-4)
        assert run.spikes.tolist() == [7, 5, 5]
        assert run.layers["neurons"].program.variables == 3
        assert {layer.place for layer in run.host.layers} == {"before", "behind"}


def test_a_sigma_delta_network():
    images = np.arange(288, dtype=np.float32).reshape(4, 2, 6, 6) % 11 / 11
    run = neurosar.simulate(neurosar.load(STORED / "sigma-delta-v4.h5"), images)
    assert run.result[0] == pytest.approx([-0.1970588, 0.1534314, 0.1436275])
    assert run.synaptic_ops.tolist() == [137, 134, 136, 134]


THREE_SAMPLES = (np.arange(72).reshape(6, 3, 4) % 5 < 2).astype(np.float32)


def test_a_stock_regression_network_and_its_run_of_unequal_lengths():
    network, old = (neurosar.load(STORED / name) for name in ("network-v5.h5", "run-v5.h5"))
    samples = [THREE_SAMPLES[:length, index] for index, length in enumerate((6, 3, 5))]
    ramps = [np.arange(len(sample)).repeat(2).reshape(-1, 2) / 4 for sample in samples]
    assert not broken_rules(network)
    for run in old, neurosar.simulate(network, samples, labels=ramps, step_time=1e-3):
        assert (run.readout, run.step_time, run.lengths.tolist()) == ("regression", 1e-3, [6, 3, 5])
        assert (run.spikes.tolist(), run.synaptic_ops.tolist()) == ([5, 1, 4], [70, 32, 56])
        assert neurosar.report(run).metrics["rmse"] == pytest.approx(1.1852)


def test_a_run_that_holds_only_some_of_its_steps():
    old = neurosar.load(STORED / "long-run-v5.h5")
    stream = neurosar.Stream(neurosar.load(STORED / "network-v5.h5"), step_time=1e-3)
    stream(np.tile(THREE_SAMPLES[:, :1], (500, 1, 1)))
    whole = stream.run()
    assert not old.holds_all_steps
    for run in old, whole:
        assert (run.spikes.tolist(), run.synaptic_ops.tolist()) == ([3108], [36216])
    assert (old.output[-1] == whole.output[-1]).all()
    assert neurosar.report(old).energy == pytest.approx(neurosar.report(whole).energy, rel=1e-9)


def test_a_checkpoint_with_a_readout_and_a_step_time():
    model = torch.nn.Sequential(torch.nn.Linear(4, 2), snntorch.Leaky(0.5, init_hidden=True))
    network = neurosar.convert(model, checkpoint=STORED / "model-v2.pt")
    assert (network.readout, network.step_time, network.steps) == ("first-spike", 2e-3, 6)


def test_an_fpga_run_with_findings_and_a_port():
    run = neurosar.load(STORED / "fpga-run-v2.h5")
    assert codes(run) == ["precision", "narrow-words"]
    assert (run.cycles, run.predictions.tolist()) == (130, [2, 2, 2, 1])
    assert "may no longer fit" in run.notes[-1]
    pixels, bits = 36, 5
    assert neurosar.report(run).port_time == pytest.approx(pixels * bits / 1e9, rel=1e-9, abs=0)


def test_a_sweep_folder_with_findings(tmp_path):
    folder = Path(shutil.copytree(STORED / "sweep-v2", tmp_path / "out"))
    records = [read_record(step) for step in folder.glob("steps/*/simulate-*")]
    assert sorted(record.figures["operations"] for record in records) == [5440, 6752]
    for record in records:
        assert [code for code, _ in record.notes] == ["synthetic-data", "constant-output"]
    [checkpoint] = folder.glob("steps/*/train-*/model.pt")
    result = neurosar.sweep(STORED / "sweep-v1.yaml", folder, workers=0, keep_trainings=True)
    assert [row.ours["operations"].mean for row in result.rows] == [5440, 6752]
    assert checkpoint.samefile(result.rows[0].points[0].files["train"])
    assert {"synthetic-data", "constant-output"} <= set(codes(result))


def test_a_run_keeps_the_prices_that_it_holds_and_gains_no_evidence():
    report = neurosar.report(neurosar.load(STORED / "run-v2.h5"))
    assert report.energy_items[0].joules_each == pytest.approx(24e-12, rel=1e-9, abs=0)
    assert report.energy_range.going_by == ("a factor of two on assumed figures",)


def leaves(content, place=()):
    if not isinstance(content, dict | list):
        return {place: content}
    items = content.items() if isinstance(content, dict) else enumerate(content)
    return {k: v for key, each in items for k, v in leaves(each, (*place, key)).items()}


@pytest.mark.parametrize(
    ("run", "hardware", "stored"),
    [
        ("run-v2.h5", STORED / "hardware-v2.yaml", "report-v2.json"),
        ("run-v5.h5", None, "report-v5.json"),
    ],
)
def test_a_json_report_keeps_its_keys_and_figures(run, hardware, stored, tmp_path):
    """Only users' programs read reports."""
    report = neurosar.report(neurosar.load(STORED / run), hardware)
    report.save(tmp_path / "report.json")
    old, new = (
        leaves(json.loads(path.read_text())) for path in (STORED / stored, tmp_path / "report.json")
    )
    figures = {place: value for place, value in old.items() if isinstance(value, int | float)}
    del figures[("version",)]
    assert len(figures) > 20
    assert {place: new.get(place) for place in figures} == pytest.approx(figures, rel=1e-9, abs=0)
    assert {place for place in old if "notes" not in place} <= new.keys()


def test_an_fpga_run_and_its_json_report(tmp_path):
    """A later release may estimate the resources differently."""
    report = neurosar.report(neurosar.load(STORED / "fpga-run-v1.h5"))
    report.save(tmp_path / "report.json")
    old, new = (
        leaves(json.loads(path.read_text())["runs"])
        for path in (STORED / "report-v3.json", tmp_path / "report.json")
    )
    figures = {
        place: value
        for place, value in old.items()
        if isinstance(value, int | float) and not {"resources", "dsps", "ram_blocks"} & set(place)
    }
    assert len(figures) > 20
    assert {place: new.get(place) for place in figures} == pytest.approx(figures, rel=1e-9, abs=0)
    assert {place for place in old if "notes" not in place} <= new.keys()
    assert report.accuracy.after.accuracy == 0.75


def test_a_json_comparison_with_findings_at_a_rate(tmp_path):
    runs = {name: neurosar.load(STORED / name) for name in ("run-v3.h5", "fpga-run-v2.h5")}
    neurosar.report(runs, rate=100).save(tmp_path / "report.json")
    old, new = (
        leaves(json.loads(path.read_text()))
        for path in (STORED / "report-v4.json", tmp_path / "report.json")
    )
    figures = {
        place: value
        for place, value in old.items()
        if isinstance(value, int | float) and not {"version", "resources"} & set(place)
    }
    assert len(figures) > 20
    assert {place: new.get(place) for place in figures} == pytest.approx(figures, rel=1e-9, abs=0)
    assert {place for place in old if "notes" not in place} <= new.keys()
    found = {place: value for place, value in old.items() if place[-1] == "code"}
    assert found.items() <= new.items()
    assert [*found.values()] == ["unconfirmed-samples", "precision", "precision", "narrow-words"]


def trained(output, **options):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(128, 4, bias=False))
    model[1].weight.data = (torch.arange(512.0).reshape(4, 128) % 7 - 3) / 64
    data = STORED / "dataset-v1.h5"
    return neurosar.train(data, output, model=model, epochs=2, validation=0, **options)


def test_an_unfinished_training_run_resumes(tmp_path):
    shutil.copy(STORED / "training-v1.resume", tmp_path / "model.pt.resume")
    resumed, whole = trained(tmp_path / "model.pt", resume=True), trained(None)
    assert resumed.resumed_after == 1
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())


def test_an_fpga_run_with_its_quantised_network():
    """Its one FFT layer gives the stored outputs from the stored weights and inputs."""
    run = neurosar.load(STORED / "fpga-run-v3.h5")
    [case], notes = cases_of_run(run, (), dram_of(run.hardware))
    assert "its own weights" in notes[0]
    scale = np.float32(run.deployment.cnn.layers[-1].grid.scale)
    assert case.outputs.shape == (2, 2, 4, 4)
    assert case.outputs.std() > 10
    np.testing.assert_array_equal(case.outputs.astype(np.float32) * scale, run.output[:2])
