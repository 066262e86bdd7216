"""The report of a CNN on an FPGA, against hand calculations and against emulating again."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml
from fpga_runs import LABELS, PLANS, fpga_run, with_data
from places import STORED

import neurosar
from neurosar import DoesNotFitError, NeurosarError
from neurosar.fpga.design import Plan
from neurosar.reporting.views import answers, summary, tables
from neurosar.runs.provenance import Provenance
from neurosar.targets import target_path


@pytest.fixture(scope="module")
def run():
    return with_data()


def edited(folder, changes):
    content = yaml.safe_load(target_path("zynq7020").read_text())
    for name, factor in changes.items():
        section, key = name.split(".")
        entry = content[section][key]
        entry["value"] *= factor
        entry["value"] = int(entry["value"]) if entry["value"] % 1 == 0 else entry["value"]
    (folder / "mine.yaml").write_text(yaml.safe_dump(content))
    return folder / "mine.yaml"


def test_energy_is_an_images_and_latency_a_batchs():
    run = fpga_run(batch=3, repeats=2)
    report, prices = neurosar.report(run, port=False), run.hardware.energy
    stages = [stage for counts in run.counts.values() for stage in counts.stages]
    seconds = sum(counts.cycles for counts in run.counts.values()) / run.hardware.clock_hz
    joules = seconds * prices.static_power.si
    for stage in stages:
        joules += stage.multiplies * prices.multiply.si + stage.additions * prices.addition.si
        for memory, _, _, words, bits in stage.accesses:
            joules += words * bits * (prices.dram_bit if memory == "dram" else prices.ram_bit).si
    assert (report.energy, report.latency, report.throughput, report.power) == pytest.approx(
        (joules / 3, seconds + 100e-6, 3 / seconds, joules / seconds), rel=1e-9
    )
    by_layer = sum(sum(layer.energy.values()) for layer in report.layers)
    by_item = sum(item.count * item.joules_each for item in report.energy_items)
    assert (by_layer, by_item) == pytest.approx((joules / 3, joules / 3), rel=1e-9)
    assert "latency of a batch" in [row[0] for row in summary(report).rows]
    assert (report.accuracy, answers(report)[1].short) == (None, "Not measured")


def test_layers_by_hand(run):
    first, second, _ = layers = neurosar.report(run).layers
    names = [(layer.name, *layer.fused) for layer in layers]
    assert names == [("first",), ("second", "sum", "mean"), ("last",)]
    # 4 tiles of 34 bins for 2 groups of outputs, and only one of two input lanes has a channel.
    assert first.utilisation == pytest.approx(4 * 34 * 2 / 2 / first.cycles)
    # 36 tiles of 16 products for each of 16 pairs of channels, on 4 multipliers.
    assert second.utilisation == pytest.approx(36 * 16 * 16 / 4 / second.cycles)
    assert (second.bound_by, second.direct_multiplies) == ("multiply", 144 * 9 * 16)
    # Four tiles read 7 x 7 pixels of 4 channels, and the sum reads one map. Only means are left.
    assert second.words["dram"]["activations"] == {"read": 4 * 49 * 4 + 576, "write": 4}


def test_accuracy_and_overflows(run):
    report = neurosar.report(replace(run, overflows={"input": 1, "first": 0, "second": 5}))
    assert (report.accuracy.after.accuracy, report.accuracy.before.accuracy) == (6 / 8, 7 / 8)
    assert (report.same_predictions, report.output_error) == (7 / 8, 0.5)
    assert report.confusion == ((2, 1, 0), (1, 2, 0), (0, 0, 2))
    assert [row[0] for row in tables(report)["overflows"].rows] == ["input", "second"]
    assert report.findings[0].labelled.startswith("Serious (overflow): 6 values")
    maps = np.arange(96, dtype=np.float32).reshape(8, 3, 2, 2)
    report = neurosar.report(replace(run, output=maps, float_output=2 * maps, labels=None))
    assert (report.accuracy, report.same_predictions, report.output_error) == (None, None, 0.5)


def test_each_sensitivity_is_what_emulating_again_gives(run, tmp_path):
    def moved(changes):
        again = neurosar.report(fpga_run(edited(tmp_path, changes)))
        return pytest.approx((again.energy / report.energy - 1, again.latency / report.latency - 1))

    report = neurosar.report(run)
    priced = [each for each in report.constants if each.change]
    assert len(priced) == 12
    for each in priced:
        assert (each.change.energy_if_half, each.change.latency_if_half) == moved({each.name: 0.5})
    worse = {
        each.name: 0.5 if each.name.endswith(("clock", "bandwidth", "burst")) else 2
        for each in priced
        if each.is_assumption
    }
    change = report.all_assumptions
    assert (change.energy_if_double, change.latency_if_double) == moved(worse)


def test_a_run_is_priced_again_only_where_its_counts_hold(run, tmp_path):
    report = neurosar.report(run)
    rates = {"logic.clock": 2, "dram.bandwidth": 2, "port.bandwidth": 2, "host.call": 0.5}
    faster = neurosar.report(run, edited(tmp_path, rates))
    assert (faster.latency, faster.static_energy, faster.dynamic_energy) == pytest.approx(
        (report.latency / 2, report.static_energy / 2, report.dynamic_energy), rel=1e-9
    )
    assert "repriced" in [finding.code for finding in faster.findings]
    for changes, kind, reason in [
        ({"logic.clock": 2}, NeurosarError, "bits a cycle"),
        ({"dsp.blocks": 0.05}, DoesNotFitError, "DSP"),
    ]:
        with pytest.raises(kind, match=f"cannot be priced .*{reason}"):
            neurosar.report(run, edited(tmp_path, changes))
    with pytest.raises(NeurosarError, match="neuromorphic chip"):
        neurosar.report(run, "loihi2")
    both = neurosar.report([run, neurosar.load(STORED / "run-v2.h5")], "rolls")
    assert [each.priced_for for each in both.reports] == ["zynq7020", "rolls"]
    with pytest.raises(NeurosarError, match="cannot stop early"):
        neurosar.report(run, stop_margins=[1])


def test_methods_stand_side_by_side(run):
    own, direct, refused = neurosar.report(run).methods
    assert (own.method, own.cycles, own.energy) == ("auto", run.cycles, neurosar.report(run).energy)
    assert (direct.multiplies, direct.layers) == (144 * 9 * (4 + 16) + 4 + 12, 3)
    assert direct.dsps < own.dsps
    assert (refused.energy, refused.refusal) == (None, "Layer 'first' needs too much.")


def test_it_claims_no_more_than_the_rtl_checks(run):
    check = neurosar.report(run).rtl
    assert check.in_range == check.on_fft_engine == run.counts["first"].cycles / run.cycles
    for plan in (Plan("overlap-add", 128), Plan("split-composite", 64, p=16), Plan(tile=12)):
        schedule = replace(run.schedule, plans=PLANS | {"first": plan})
        check = neurosar.report(replace(run, schedule=schedule)).rtl
        assert (check.in_range, check.outside) == (0, ("first",) * plan.uses_fft)
        assert str(check).startswith("No figure of this run is checked")


def test_a_comparison_says_whether_the_samples_are_the_same(run, tmp_path):
    def note(first, second):
        return neurosar.report([first, second]).notes[0]

    spiking = neurosar.load(STORED / "run-v2.h5")
    assert note(run, spiking).code == "different-samples"
    assert note(run, with_data(labels=LABELS[::-1])).code == "different-samples"
    assert note(run, run).labelled.startswith(
        "Caution (unconfirmed-samples): The runs have the same labels"
    )
    assert "on the same samples." in note(*[with_data(images_hash="ab")] * 2)
    assert neurosar.report([run, fpga_run()]).notes == ()

    def on_prepared(size, seed):
        path = tmp_path / f"{size}-{seed}.h5"
        neurosar.prepare(tmp_path / "chips.npz", path, size=size, seed=seed)
        return replace(run, provenance=Provenance.from_hashes("", ("numpy",), 0, {}, path, LABELS))

    images = np.random.default_rng(0).integers(0, 256, (30, 2, 8, 8), np.uint8)
    np.savez(tmp_path / "chips.npz", images=images, labels=np.arange(30) % 3, vessel=np.arange(30))
    small = on_prepared(8, 0)
    assert "the same samples, prepared in different ways" in note(small, on_prepared(16, 0))
    assert note(small, on_prepared(8, 1)).code == "unconfirmed-samples"


def test_the_command_compares_both_kinds_without_torch_or_matplotlib(run, tmp_path):
    run.save(tmp_path / "cnn.h5")
    code = "import atexit, sys; from neurosar.cli import main\n"
    code += "slow = {'torch', 'numba', 'matplotlib'}\n"
    code += "atexit.register(lambda: print(slow & set(sys.modules))); main()"
    files = [tmp_path / "cnn.h5", STORED / "run-v2.h5", "-o", tmp_path / "both.json"]
    files += ["-o", tmp_path / "both.csv"]
    result = subprocess.run(
        [sys.executable, "-c", code, "report", *files], capture_output=True, text=True, check=True
    )
    assert result.stdout.endswith("set()\n")
    assert "different-samples" in result.stdout
    saved = json.loads((tmp_path / "both.json").read_text())
    assert (saved["version"], [each["kind"] for each in saved["runs"]]) == (5, ["fpga", "spiking"])
    assert saved["runs"][0]["energy"] == neurosar.report(run).energy
