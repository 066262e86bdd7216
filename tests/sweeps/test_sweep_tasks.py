"""Sweeps of events and of Python objects, whose figures follow the readout."""

import shutil

import numpy as np
import pytest
import small_tasks
from small_tasks import recordings, targets
from torch.utils.data import DataLoader

import neurosar
from neurosar.sweeps.front import pareto_front
from neurosar.sweeps.rows import OverSeeds, Row
from neurosar.sweeps.sweeping import Study

GRID = {"model": "models.py:Net", "model_output": 1, "epochs": 2, "step_time": 1e-3}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(small_tasks.__file__, "models.py")


def keys(**settings):
    return set(Study.of({"grid": GRID}, None, (), (), False, settings).labelled_steps())


@pytest.mark.slow
def test_a_regression_is_swept_against_its_own_metrics(tmp_path):
    def pairs(count, seed):
        events, samples, _ = recordings(count, seed)
        return list(zip(events, targets(samples), strict=True))

    def swept(**options):
        grid = GRID | {"data": DataLoader(pairs(16, 0), 4, shuffle=True), "test": pairs(6, 1)}
        grid |= {"arguments": {"outputs": 1}, "readout": "regression", "learning_rate": 0.02}
        grid |= {"target": ["float", "loihi2"], "weight_bits": [2, 8]}
        return neurosar.sweep({"grid": grid}, workers=0, metrics=own, **options)

    own = {"worst": lambda y, found: np.abs(y - found).max()}
    result = swept()
    assert not result.failures
    exact, narrow, wide = result.rows
    events, labels = zip(*pairs(6, 1), strict=True)
    network = neurosar.load(narrow.points[0].files["convert"])
    report = neurosar.report(
        neurosar.simulate(network, list(events), labels=list(labels)), metrics=own
    )
    assert [narrow.mean(name) for name in ("r2", "rmse", "worst", "power")] == pytest.approx(
        [*map(report.metrics.get, ("r2", "rmse", "worst")), report.power]
    )
    assert narrow.mean("r2") != wide.mean("r2")
    assert wide.mean("float_r2") == pytest.approx(exact.mean("r2"))
    for name in ("sweep.html", "sweep.csv", "front.svg"):
        result.save(name)
        assert "ccuracy" not in (tmp_path / name).read_text()
    assert "R2" in str(result)
    again = swept(front_by="-worst")
    assert again.computed == 0
    assert again.front[0].mean("worst") == min(narrow.mean("worst"), wide.mean("worst"))


@pytest.mark.slow
def test_objects_and_functions_reach_another_process():
    given = {"data": recordings()[::2], "test": recordings(seed=1)[::2], "target": "float"}
    readouts = ["last", lambda output: output[-1]]
    result = neurosar.sweep({"grid": GRID}, workers=1, readout=readouts, **given)
    assert not result.failures
    named, own = (row.mean("accuracy") for row in result.rows)
    assert named == own > 0


def test_steps_are_known_by_the_content_of_objects_and_folders(tmp_path):
    (events, _, labels), (others, _, _) = recordings(), recordings()
    test = recordings(seed=1)[::2]
    first = keys(data=(events, labels), test=test)
    assert first == keys(data=(others, labels.copy()), test=test)
    assert first != keys(data=(events, 1 - labels), test=test)
    assert first != keys(data=(events, labels), test=test, step_time=2e-3)
    assert first != keys(data=(events, labels), test=test, readout="max")
    others[3]["t"][-1] += 1
    assert first != keys(data=(others, labels), test=test)
    for part in ("train/0", "train/1", "test/0"):
        (tmp_path / "set" / part).mkdir(parents=True)
        np.save(f"set/{part}/a.npy", events[3])
    first = keys(data="set")
    np.save("set/train/1/a.npy", others[3])
    assert first != keys(data="set")


@pytest.mark.parametrize(
    ("by", "expected"), [("", "ba"), ("rmse", "a"), ("-own", "a"), ("own", "ba")]
)
def test_the_front_knows_which_way_is_better(by, expected):
    def row(name, size):
        figures = dict.fromkeys(("r2", "rmse", "own", "energy", "latency"), OverSeeds.of([size]))
        return Row(name, {}, figures, {}, ())

    assert "".join(x.name for x in pareto_front([row("a", 0.1), row("b", 0.2)], by)) == expected


def test_objects_need_a_test_of_their_own():
    with pytest.raises(neurosar.NeurosarError, match="has no test part"):
        keys(data=recordings()[::2])


@pytest.mark.slow
def test_a_class_for_each_step_is_scored_on_each_sample_s_own_steps():
    samples = small_tasks.sequences(6)[0]
    labels = [np.arange(len(each)) % 2 for each in samples]
    grid = GRID | {"data": (samples, labels), "test": (samples, labels), "epochs": 1}
    grid |= {"readout": "each-step", "step_time": None, "target": "float"}
    result = neurosar.sweep({"grid": {k: x for k, x in grid.items() if x}}, workers=0)
    assert not result.failures
    [row] = result.rows
    found = neurosar.simulate(neurosar.load(row.points[0].files["convert"]), samples).result
    right = np.concatenate(found).argmax(1) == np.concatenate(labels)
    assert row.mean("accuracy") == pytest.approx(right.mean())
