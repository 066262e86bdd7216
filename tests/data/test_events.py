"""Event arrays: how they are binned, and what happens to odd ones."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from manual import run_python_of
from recordings import (
    EVENT,
    SHAPE,
    assert_same,
    codes,
    frames_of,
    inputs_of,
    model,
    network,
    recording,
)
from torch.utils.data import DataLoader

import neurosar
from neurosar import Events, NeurosarError
from neurosar.compiler.measuring.calibration import calibration_input
from neurosar.data import kept
from neurosar.data.chunks import ChunkBinner
from neurosar.data.gathering import as_dataset
from neurosar.data.sources import make_feed
from neurosar.data.sparse import SparseSteps
from neurosar.network.nodes import Input

RECORDINGS = [recording(seed, steps) for seed, steps in enumerate([12, 7, 20])]
FRAMES = [frames_of(each) for each in RECORDINGS]
FIRST = RECORDINGS[0]


def feed_of(data, kind="values", **options):
    return make_feed(network(kind), data, **{"step_time": 1e-3} | options)


def changed(events=FIRST, **fields):
    columns = {name: events[name] for name in "xytp"} | fields
    return np.rec.fromarrays(columns.values(), names=list(columns))


def binned(data, shape):
    dataset = as_dataset(data, [Input(name="input", shape=shape, spiking=False)], step_time=1e-3)
    return dataset.arrays[0][0]


def test_values_get_counts_and_spikes_are_merged_and_counted():
    counts, spikes = feed_of(RECORDINGS), feed_of(RECORDINGS, "spikes")
    assert_same(inputs_of(counts), FRAMES)
    assert_same(inputs_of(spikes), [each > 0 for each in FRAMES])
    assert (codes(counts), codes(spikes)) == (set(), {"events-merged"})
    merged = sum(int(np.maximum(each - 1, 0).sum()) for each in FRAMES)
    assert any(note.startswith(f"{merged} of 450 events") for note in spikes.notes)


def test_a_run_on_events_is_the_run_on_each_of_their_frames():
    run = neurosar.simulate(network(), RECORDINGS, step_time=1e-3)
    assert (run.lengths.tolist(), run.step_time) == ([12, 7, 20], 1e-3)
    for sample, frames in enumerate(FRAMES):
        alone = neurosar.simulate(network(), frames[:, None] > 0, batch_first=False)
        np.testing.assert_array_equal(run.output[: len(frames), sample], alone.output[:, 0])
        assert alone.output.any()


def test_steps_cuts_and_pads_and_counts_what_is_dropped():
    feed = feed_of(RECORDINGS, steps=10)
    padded = [np.concatenate([each, np.zeros((3, *SHAPE))])[:10] for each in FRAMES]
    assert_same(inputs_of(feed), padded)
    dropped = sum(each[10:].sum() for each in FRAMES)
    assert any(note.startswith(f"{dropped} of 450 events were dropped") for note in feed.notes)
    fixed = make_feed(replace(network("values"), fixed_steps=True), RECORDINGS, step_time=1e-3)
    assert (fixed.steps, fixed.lengths, codes(fixed)) == (12, None, {"events-dropped"})


@pytest.mark.parametrize(
    "data",
    [
        np.random.default_rng(0).permutation(FIRST),
        changed(p=FIRST["p"].astype(bool)),
        changed(p=2 * FIRST["p"] - 1, x=FIRST["x"].astype(np.uint8)),
        changed(t=FIRST["t"] + 1_700_000_000_000_123),
        changed(t=FIRST["t"].astype(np.float32)),
        changed(t=(FIRST["t"] + 2**32 - 5000).astype(np.uint32)),
        changed(t=(FIRST["t"] + 2**31 - 5000).astype(np.int32)),
        changed(t=(FIRST["t"] - 5000) % 2**24),
        {name: FIRST[name] for name in "txyp"},
        DataLoader([FIRST], batch_size=None),
        Events(changed(t=FIRST["t"] / 1e6 + 1.7e9), time_unit="s"),
        Events(changed(t=(FIRST["t"] / 1e3).astype(np.float32)), time_unit="ms"),
        Events(changed(t=FIRST["t"] // 1000), time_unit="ms"),
        Events(changed(t=FIRST["t"] * 1000 + 1_700_000_000_000_000_001), time_unit="ns"),
    ],
)
def test_other_forms_of_a_recording_give_the_same_frames(data):
    feed = feed_of(data)
    assert_same(inputs_of(feed), FRAMES[:1])
    assert not codes(feed)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (changed(t=FIRST["t"] / 1e6), "look like seconds"),
        (changed(t=FIRST["t"] // 1000), "another unit"),
        (changed(t=FIRST["t"] * 1000 + 1_700_000_000 * 10**9), "nanoseconds"),
        ([changed(t=FIRST["t"] * 100_000)] * 20, "nanoseconds.*time_unit='ns'"),
        (changed(t=np.r_[0, FIRST["t"][1:] + 1_700_000_000 * 10**6]), "stray timestamps"),
        (changed(t=np.r_[np.nan, FIRST["t"][1:]]), "NaN"),
        ([FIRST, changed(x=FIRST["x"] + 1)], "Recording 1 has .* off the sensor: x=6"),
        (changed(y=FIRST["y"] - 1), "off the sensor.*y=-1"),
        (changed(x=FIRST["x"] / 2), "no pixel"),
        (changed(p=FIRST["p"] + 1), "polarities"),
        (FIRST[["x", "y"]], "fields x and t"),
        (FIRST[:0], "empty"),
        ([FIRST, FRAMES[0]], "same kind"),
    ],
)
def test_what_cannot_be_binned_is_refused_by_its_cause(data, cause):
    with pytest.raises(NeurosarError, match=cause):
        feed_of(data)


@pytest.mark.parametrize("step_time", [None, 0, -1, float("nan"), "1ms", 1000])
def test_events_need_a_step_time_in_seconds(step_time):
    with pytest.raises(NeurosarError, match="step_time"):
        feed_of(FIRST, step_time=step_time)


@pytest.mark.parametrize(
    ("events", "factor", "said"),
    [
        (FIRST, 1000, "nanoseconds"),
        (recording(0, count=3000), 1000, "nanoseconds"),
        (recording(0, 1500), 1e-3, "milliseconds"),
        (recording(0, 6000, 50_000), 1e-3, "milliseconds"),
    ],
)
def test_whole_times_in_another_unit_are_a_finding_that_names_it(events, factor, said):
    other = {name: events[name] for name in "xyp"} | {"t": (events["t"] * factor).astype(int)}
    [doubt] = [note for note in feed_of(other).notes if getattr(note, "code", "") == "time-unit"]
    assert said in doubt
    assert not codes(feed_of(Events(other, time_unit="ns" if factor > 1 else "ms")))


def test_a_step_time_in_microseconds_is_a_finding_even_if_the_unit_of_t_is_known():
    assert codes(feed_of(Events(FIRST, time_unit="us"), step_time=1000)) == {"time-unit"}


def test_a_dict_of_columns_keeps_its_label():
    columns = {name: FIRST[name] for name in "xytp"}
    assert feed_of([columns | {"label": 3}, columns | {"label": 1}]).labels.tolist() == [3, 1]


def test_doubtful_clocks_and_empty_recordings_are_findings():
    assert codes(feed_of(FIRST[:3])) == {"time-unit"}
    assert codes(feed_of(np.concatenate([FIRST, FIRST]))) == {"clock-restarts"}
    feed = feed_of([FIRST, FIRST[:0]])
    assert codes(feed) == {"empty-recordings"}
    assert_same(inputs_of(feed), [FRAMES[0], np.zeros((1, *SHAPE))])
    assert_same(inputs_of(feed_of(FIRST[:0], steps=3)), [np.zeros((3, *SHAPE))])


def test_a_start_and_cropping_drop_events_and_count_them():
    feed = feed_of(Events(changed(x=FIRST["x"] + 1), start=2000, crop=True))
    wanted = np.pad(FRAMES[0][2:, ..., :-1], [(0, 0)] * 3 + [(1, 0)])
    assert_same(inputs_of(feed), [wanted])
    assert any(note.startswith(f"{150 - wanted.sum()} of 150 events were") for note in feed.notes)


def test_layouts():
    frames, square = FRAMES[0], recording(1, count=6, shape=(2, 3, 3))
    audio = np.rec.fromarrays([FIRST["t"], FIRST["x"]], names=["t", "x"])
    wanted = [
        (FIRST, frames.sum(1, keepdims=True)),
        (FIRST, frames.sum(1)),
        (FIRST, frames.transpose(0, 2, 3, 1)),
        (FIRST, frames.reshape(12, 60)),
        (FIRST, frames.sum(1).reshape(12, 30)),
        (square, frames_of(square, (2, 4, 4)).reshape(12, 32)),
        (Events(FIRST, sensor=(7, 9)), frames_of(FIRST, (2, 9, 7)).reshape(12, -1)),
        (audio, frames.sum((1, 2))),
        (changed(p=np.ones(150, int))[["t", "x", "p"]], frames.sum((1, 2))[:, None]),
    ]
    assert_same([binned(data, x.shape[1:]) for data, x in wanted], [x for _, x in wanted])
    with pytest.raises(NeurosarError, match="sensor="):
        binned(FIRST, (2 * 9 * 8,))


def test_a_minute_of_a_large_sensor_stays_sparse_and_can_spill(monkeypatch):
    shape, events = (2, 720, 1280), recording(0, 60_000, 200_000, (2, 720, 1280))
    monkeypatch.setattr(kept, "IN_MEMORY_BYTES", 1 << 16)
    tracemalloc.start()
    dataset = as_dataset([FIRST, events], [Input(name="input", shape=shape)], step_time=1e-3)
    steps = dataset.arrays[0].pick(np.array([1]), 60_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    last = events[events["t"] >= 59_999_000]
    found = np.argwhere(np.asarray(steps[59_999:])[0, 0])
    assert found.tolist() == sorted(map(list, last[["p", "y", "x"]].tolist()))


def test_calibration_sees_no_padding_and_finds_the_events_of_a_long_recording():
    samples = calibration_input(network("values"), feed_of(RECORDINGS))
    assert_same(inputs_of(samples), [each[np.arange(20) % len(each)] for each in FRAMES])
    late = changed(t=FIRST["t"] + 900_000_000)
    long = feed_of(Events(late, start=0, time_unit="us"))
    [window] = inputs_of(calibration_input(network("values"), long))
    assert (len(window) < long.steps, window.sum()) == (True, 150)


@pytest.mark.parametrize("flat", [False, True])
def test_convert_takes_the_shape_the_kind_and_the_steps_from_events(flat, tmp_path):
    converted = neurosar.convert(
        model(flatten=not flat), None, "float", data=RECORDINGS, step_time=1e-3
    )
    [node] = converted.model_inputs
    assert (node.shape, node.spiking) == ((60,) if flat else SHAPE, False)
    converted.save(tmp_path / "net.h5")
    run = neurosar.simulate(neurosar.load(tmp_path / "net.h5"), RECORDINGS)
    wanted = neurosar.simulate(network("values"), FRAMES)
    np.testing.assert_array_equal(run.output, wanted.output)
    assert run.step_time == 1e-3


def test_convert_takes_events_as_the_example_and_their_steps_beside_one():
    wanted = neurosar.simulate(network("values"), FRAMES).output
    for example, data in ((RECORDINGS, None), (torch.tensor(FRAMES[0][:3]).float(), RECORDINGS)):
        converted = neurosar.convert(model(), example, "float", data=data, step_time=1e-3)
        assert converted.steps == 20
        np.testing.assert_array_equal(neurosar.simulate(converted, RECORDINGS).output, wanted)


@pytest.mark.slow
def test_a_model_that_always_runs_the_same_steps_gets_those_of_each_recording():
    class Fixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = model()

        def forward(self, x):
            self.layers[-1].reset_mem()
            return torch.stack([self.layers(x[step]) for step in range(6)])

    converted = neurosar.convert(Fixed(), None, "float", data=RECORDINGS, step_time=1e-3)
    run = neurosar.simulate(converted, RECORDINGS)
    frames = torch.tensor(np.stack([each[:6] for each in FRAMES], 1)).float()
    np.testing.assert_array_equal(run.result, Fixed()(frames).detach())
    assert (len(run.output), codes(run)) == (6, {"events-dropped"})


@pytest.mark.parametrize("seed", range(4))
def test_chunks_give_the_steps_of_the_whole(seed):
    rng, binner, parts = np.random.default_rng(seed), ChunkBinner(network("values"), 1e-3), []
    wrapping = [changed(x, t=(x["t"] - 3000 * seed).astype(np.uint32)) for x in RECORDINGS]
    cut = [np.split(each, np.sort(rng.integers(0, 151, 9))) for each in wrapping]
    for number, chunk in enumerate(zip(*cut, strict=True)):
        binner, steps = binner.after(list(chunk), ends=number == 9)
        parts.append(np.asarray(steps))
    whole = feed_of(RECORDINGS)
    np.testing.assert_array_equal(np.concatenate(parts), next(whole.batches(3))[0])
    assert binner.notes[0] == whole.notes[0]
    with pytest.raises(NeurosarError, match="order of time"):
        binner.after([each[-1:] for each in wrapping])


def test_silence_passes_in_a_stream_until_a_given_time():
    binner, steps = ChunkBinner(network(), 1e-3).after(Events(np.zeros(0, EVENT), start=0), 2500)
    assert steps.shape == (2, 1, *SHAPE)
    later = FIRST[FIRST["t"] >= 2500]
    assert np.asarray(binner.after(later, 15_000)[1]).sum((1, 2, 3, 4))[10:].tolist() == [0, 0, 0]


def test_sparse_steps_stand_for_their_array():
    dense = np.stack([each[:7] for each in FRAMES], axis=1)
    np.testing.assert_array_equal(SparseSteps.of(dense), dense)


@pytest.mark.slow
def test_the_example_in_the_manual_runs():
    assert run_python_of("docs/events.md")["run"].lengths.tolist() == [20, 30]
