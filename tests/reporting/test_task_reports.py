"""A report's metrics are scikit-learn's, and it shows only what applies to its task."""

import json

import numpy as np
import pytest
import snntorch as snn
from manual import run_python_of
from sklearn import metrics as sk
from task_models import OUTPUTS, SAMPLES, SPIKES, STEPS, Decoder, converted

import neurosar
from neurosar import NeurosarError, report, simulate


def noisy_targets():
    result = converted("volts")[1]
    return result + np.random.default_rng(0).normal(0, 0.1, result.shape)


def regression():
    network = converted("volts", "loihi2")[0]
    return simulate(network, SPIKES, labels=noisy_targets(), readout="regression")


def test_a_regression_s_metrics():
    run, true = regression(), noisy_targets().reshape(-1, OUTPUTS)
    found = report(run, metrics={"median": sk.median_absolute_error})
    pairs = (found.metrics, run.result), (found.original_metrics, converted("volts")[1])
    for metrics, result in pairs:
        given = true, result.reshape(-1, OUTPUTS)
        wanted = {
            "r2": sk.r2_score(*given),
            "rmse": sk.root_mean_squared_error(*given),
            "mae": sk.mean_absolute_error(*given),
            "mse": sk.mean_squared_error(*given),
            "median": sk.median_absolute_error(*given),
        }
        assert metrics == pytest.approx(wanted, rel=1e-4)
    assert found.metrics != found.original_metrics
    assert (found.accuracy, found.confusion, found.same_predictions) == (None, None, None)
    with pytest.raises(NeurosarError, match="no class leads"):
        report(run, stop_margins=1)
    with pytest.raises(NeurosarError, match="must give one number"):
        report(run, metrics={"errors": np.subtract})


@pytest.mark.slow
def test_a_regression_is_shown_without_classes(tmp_path):
    found = report(regression())
    for suffix in ("html", "csv", "tex", "txt"):
        found.save(tmp_path / f"r.{suffix}")
        text = (tmp_path / f"r.{suffix}").read_text()
        assert "RMSE" in text
        assert not [x for x in ("true class", "commonest", "class leads", "majority") if x in text]
    assert 'data-chart="traces"' in (tmp_path / "r.html").read_text()
    both = report({"a": regression(), "b": regression()})
    assert f"{found.metrics['r2']:.3f}" in str(both)
    both.save(tmp_path / "both.svg")
    assert ">R2<" in (tmp_path / "both.svg").read_text()


def test_targets_that_never_change_have_no_r2(tmp_path):
    (network, result), targets = converted("volts"), noisy_targets()
    targets[..., 0] = 0.1
    found = report(simulate(network, SPIKES, labels=targets, readout="regression"))
    given = (each.reshape(-1, OUTPUTS)[:, 1:] for each in (targets, result))
    assert found.metrics["r2"] == pytest.approx(sk.r2_score(*given), rel=1e-4)
    assert "constant-target" in [finding.code for finding in found.findings]

    found = report(simulate(network, SPIKES, labels=targets * 0, readout="regression"))
    assert found.headline[0] == "rmse"
    found.save(tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["runs"][0]["metrics"]["r2"] is None


def test_the_manual_s_example():
    given = {"network": converted("volts")[0], "x": SPIKES, "targets": converted("volts")[1] + 0.5}
    found = run_python_of("docs/tasks.md", neurosar=neurosar, **given)["report"]
    assert found.metrics["worst"] == pytest.approx(0.5, abs=1e-5)


def test_top_k():
    network, result = converted("last")
    labels = np.random.default_rng(0).integers(0, OUTPUTS, SAMPLES)
    found = report(simulate(network, SPIKES, labels=labels))
    assert found.metrics["accuracy"] == found.accuracy.after.accuracy
    for k in (2, 3, 5):
        wanted = sk.top_k_accuracy_score(labels, result, k=k, labels=range(OUTPUTS))
        assert found.metrics[f"top{k}"] == found.original_metrics[f"top{k}"] == wanted


def test_a_class_for_each_step():
    network, result = converted("volts")
    labels = np.random.default_rng(0).integers(-1, OUTPUTS, (STEPS, SAMPLES))
    found = report(simulate(network, SPIKES, labels=labels))
    given = labels[labels >= 0], result.argmax(2)[labels >= 0]
    assert found.metrics["accuracy"] == sk.accuracy_score(*given)
    assert found.confusion == tuple(map(tuple, sk.confusion_matrix(*given)))
    assert (found.accuracy_interval, found.early_stop) == (None, ())


@pytest.mark.parametrize(("words", "ignored"), [(None, 255), ("segmentation ignore=0", 0)])
def test_a_map_s_iou(words, ignored):
    network, result = converted("map")
    labels = np.random.default_rng(0).integers(0, 3, (SAMPLES, 1, 2))
    labels[:3] = ignored
    found = report(simulate(network, SPIKES, labels=labels, readout=words))
    given = labels[labels != ignored], result.sum(0).argmax(1)[labels != ignored]
    assert found.metrics["iou"] == pytest.approx(sk.jaccard_score(*given, average="macro"))
    ious = [each.iou for each in found.overlaps if not np.isnan(each.iou)]
    assert ious == pytest.approx(sk.jaccard_score(*given, average=None))
    assert "IoU by class" in str(found)
    assert found.confusion is None


def test_conversion_measures_a_regression_by_its_r2():
    network = neurosar.convert(
        Decoder("volts"), SPIKES, data=SPIKES, readout="regression", weight_bits=2, mapping="none"
    )
    given = converted("volts")[1], simulate(network, SPIKES).result
    r2 = sk.r2_score(*(each.reshape(-1, OUTPUTS) for each in given))
    [finding] = [each for each in network.findings if each.code == "precision"]
    assert f"R2 against the float model is {r2:.3f}" in finding
    assert "predictions" not in finding


def test_a_regression_is_not_told_what_conversion_found_for_classes():
    network = neurosar.convert(Decoder("volts"), SPIKES, data=SPIKES, weight_bits=2, mapping="none")
    assert "predictions stay" in " ".join(network.notes)
    found = report(simulate(network, SPIKES, labels=noisy_targets(), readout="regression"))
    assert "predictions stay" not in str(found)
    [finding] = [each for each in found.findings if each.code == "precision"]
    assert f"{found.agreement['r2']:.3f}" in finding


def test_each_mismatched_chip_is_scored():
    model = Decoder("spikes")
    model.lif = snn.Leaky(0.9, reset_mechanism="zero", reset_delay=False)
    model.out = snn.Leaky(0.9, reset_mechanism="zero", reset_delay=False)
    network = neurosar.convert(model, SPIKES, "rolls", data=SPIKES)
    options = {"labels": converted("spikes")[1].mean(0), "readout": "mean regression"}
    found = report(simulate(network, SPIKES, chips=2, **options))
    alone = [report(simulate(network, SPIKES, chip=chip, **options)) for chip in range(2)]
    assert alone[0].metrics != alone[1].metrics
    assert found.headline == ("r2", pytest.approx(np.mean([x.metrics["r2"] for x in alone])))
    assert "2 mismatched chips" in str(found)


def test_ragged_targets_are_scored_up_to_each_sample_s_end():
    (network, result), targets = converted("volts"), noisy_targets()
    x, true, wanted = (
        [each[: 3 + i % 9, i] for i in range(SAMPLES)] for each in (SPIKES, targets, result)
    )
    r2 = sk.r2_score(np.concatenate(true), np.concatenate(wanted))
    for run in (simulate(network, x, labels=true), simulate(network, [*zip(x, true, strict=True)])):
        found = report(run)
        assert [found.metrics["r2"], found.original_metrics["r2"]] == pytest.approx([r2] * 2, 1e-4)
