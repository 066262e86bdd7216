"""Ordinary CNNs as sigma-delta networks."""

from pathlib import Path

import numpy as np
import pytest
import torch
from cnn_shapes import SHAPES, Wired, built, conv, head
from manual import commands_of, run_python_of
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import neurosar
from neurosar.cli import main
from neurosar.lava.netx_file import write_netx
from neurosar.models.model_code import build_model


def error(found, wanted):
    return np.abs(found - wanted.numpy()).max() / wanted.abs().max()


def video(samples, frames=12):
    """Each sample fades into the next."""
    share = torch.linspace(0, 0.3, frames).reshape(-1, *[1] * samples.dim())
    return (1 - share) * samples[:-1] + share * samples[1:]


@pytest.mark.parametrize("name", SHAPES)
def test_on_float_it_equals_the_cnn_for_images_and_for_frames(name):
    model, x = built(name)
    network = neurosar.convert(model, x[:1], "float")
    assert "sigma-delta" in [finding.code for finding in network.findings]
    assert_allclose(neurosar.simulate(network, x).result, model(x), atol=2e-5)
    frames = x[:6, None]
    wanted = torch.stack([model(frame) for frame in frames])
    assert_allclose(neurosar.simulate(network, frames).result, wanted, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_on_a_chip_it_stays_close_and_a_frame_does_not_depend_on_earlier_ones(name):
    model, x = built(name)
    network = neurosar.convert(model, x, "loihi2", data=x, max_changed=0, mapping="fewest-cores")
    stills = neurosar.simulate(network, x)
    assert error(stills.result, model(x)) < 0.03
    assert not any(layer.overflows.any() for layer in stills.layers.values())
    assert_array_equal(neurosar.simulate(network, x[:, None]).result[:, 0], stills.result)
    assert stills.cores.synaptic_events.sum() > 0


@pytest.fixture(scope="module")
def on_chip():
    model, x = built("lenet")
    return neurosar.convert(model, x, data=video(x[::4]), max_changed=0.02, mapping="fewest-cores")


def test_a_frame_that_repeats_costs_no_events(on_chip):
    run = neurosar.simulate(on_chip, built("lenet")[1][:4], steps=3)
    events = sum(layer.synaptic_events for layer in run.layers.values())
    assert events[0].all()
    assert not events[1:].any()
    assert not run.port.values[0, 1:].any()


def test_thresholds_save_events_within_the_limit(on_chip, tmp_path):
    model, x = built("lenet")
    frames = video(x[::4])
    on_chip.save(tmp_path / "net.h5")
    run = neurosar.simulate(neurosar.load(tmp_path / "net.h5"), frames)
    exact = neurosar.simulate(neurosar.convert(model, x, "float", data=frames), frames)
    assert run.synaptic_ops.sum() < 0.6 * exact.synaptic_ops.sum()
    changed = (run.result.argmax(2) != exact.result.argmax(2)).sum()
    assert changed <= 0.02 * 132 + 1  # one is for rounding
    assert f"Against the unchanged CNN, {changed} of 132 answers change" in " ".join(run.notes)


def test_an_error_that_all_outputs_share_is_counted():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 2)), torch.rand(64, 6)
    model.requires_grad_(False)
    model[2].weight[1], model[2].bias[:] = model[2].weight[0], torch.tensor([0, 0.2])
    network = neurosar.convert(model, x, data=x, max_changed=0.002, mapping="none")
    moved = (
        np.linalg.norm(neurosar.simulate(network, x).result - model(x).numpy()) / model(x).norm()
    )
    assert moved < 0.03
    assert f"answers change and the output moves by {moved:.1%} on 64" in " ".join(network.notes)


def test_what_rounding_the_input_loses_is_a_finding():
    torch.manual_seed(0)
    model = nn.Sequential(nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 4)).eval()
    model[0].running_mean += 1000
    x = 1000 + torch.randn(64, 6)
    network = neurosar.convert(model, x, data=x, max_changed=0, mapping="none")
    assert any(each.startswith("Rounding the input") for each in network.findings)


def test_any_number_of_frames_is_usual_and_no_export_is(on_chip, tmp_path):
    run = neurosar.simulate(on_chip, video(built("lenet")[1][:3]))
    assert not any("converted with" in note for note in run.notes)
    with pytest.raises(neurosar.UnsupportedError, match="cannot hold a CNN's encoder"):
        write_netx(on_chip, tmp_path / "cnn.net")


def test_synaptic_operations_are_those_of_the_values_that_are_not_zero():
    model, x = built("mlp")
    x = x * (x > 0.3)
    run = neurosar.simulate(neurosar.convert(model, x, "float"), x)
    assert_array_equal(run.synaptic_ops, 16 * (x > 0).sum(1) + 5 * (model[:2](x) > 0).sum(1))
    assert run.multiply_accumulates == 20 * 16 + 16 * 5


def test_at_a_rate_the_steps_that_empty_the_pipeline_are_paid_for(on_chip):
    run = neurosar.simulate(on_chip, built("lenet")[1][:4])
    flat_out, paced = neurosar.report(run), neurosar.report(run, rate=10)
    neurons = sum(node.size for node in on_chip.populations)
    for report, steps in ((flat_out, 1), (paced, 1 + paced.pipeline_depth)):
        counts = {item.what: item.count for item in report.energy_items}
        assert counts["active neuron updates"] == steps * neurons
    assert paced.pipeline_depth == 9
    assert paced.energy_spread.mean == pytest.approx(paced.energy)


@pytest.mark.slow
def test_the_manuals_cnn_stands_in_one_report_with_itself_on_an_fpga():
    torch.manual_seed(0)
    cnn, x = nn.Sequential(conv(2, 4), nn.ReLU(), head(4)).eval(), built("lenet")[1]
    names = {"neurosar": neurosar, "cnn": cnn, "images": x, "frames": video(x[:3])}
    names = run_python_of("docs/sigma-delta.md", **names)
    assert all(report.energy for report in names["both"].reports)
    assert "The runs were made on the same samples." in names["both"].notes
    unlike = neurosar.report([names["clips"], neurosar.fpga.emulate(cnn, x[:2], bits=8)])
    assert any("is 12 frames, and one on an FPGA is one" in each for each in unlike.findings)


@pytest.mark.slow
def test_a_checkpoint_goes_both_ways_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    layers = "nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(400, 5)"
    Path("models.py").write_text(f"from torch import nn\ndef Cnn(): return nn.Sequential({layers})")
    torch.manual_seed(0)
    cnn, x = build_model("models.py:Cnn", {}), built("lenet")[1]
    torch.save(cnn.state_dict(), "cnn.pt")
    for part in ("train", "test"):
        np.savez(part, images=x, labels=cnn(x).argmax(1))
    for arguments in commands_of("docs/sigma-delta.md"):
        monkeypatch.setattr("sys.argv", ["neurosar", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        assert not ended.value.code
    assert "converted as a sigma-delta network" in " ".join(capsys.readouterr().out.split())
    run = neurosar.load("loihi.h5")
    assert_array_equal(run.original_predictions, run.labels)
    assert (run.predictions == run.labels).mean() > 0.95
    assert "made on the same samples" in Path("both.html").read_text()


@pytest.mark.lava
def test_lava_gives_the_same_integers(on_chip):
    frames = video(built("lenet")[1][:3], 4)
    ours, theirs = (neurosar.simulate(on_chip, frames, backend=b) for b in ("engine", "lava"))
    assert_array_equal(ours.output, theirs.output)
    assert_array_equal(ours.cores.counts, theirs.cores.counts)


@pytest.mark.parametrize(
    ("wiring", "message"),
    [
        (lambda x, a, b: b(nn.functional.gelu(a(x))), "'layers.0.0' ends in gelu"),
        (lambda x, a, b: a(x).relu() * b(x).relu(), "multiplies two maps"),
        (lambda x, a, b: b(a(x).sort(1)[0]), "computes sort, which sigma-delta neurons cannot"),
        (lambda x, a, b: b(a(x).relu()).softmax(-1), "computes softmax, which"),
        (lambda x, a, b: b(a(x).relu()).argmax(1), "ends in an argmax"),
    ],
)
def test_what_sigma_delta_neurons_cannot_do_is_refused(wiring, message):
    with pytest.raises(neurosar.UnsupportedError, match=message):
        neurosar.convert(Wired(wiring, conv(2, 2), conv(2, 2)), torch.rand(1, 2, 6, 6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "loihi1"}, "loihi1 lacks the graded spikes"),
        ({"max_changed": 0.01}, "max_changed needs data"),
        ({"max_changed": 5}, "a share from 0 to 1"),
        ({"rewrite": "split-fan-in"}, "A CNN takes no rewrite"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(neurosar.NeurosarError, match=message):
        neurosar.convert(*built("mlp"), **options)
