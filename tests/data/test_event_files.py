"""Files, folders and zips of events, Tonic's data sets, and N-MNIST from end to end."""

import os
import shutil
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from places import ROOT
from recordings import SHAPE, assert_same, codes, frames_of, inputs_of, network, recording
from torch.utils.data import DataLoader
from typer.testing import CliRunner

import neurosar
from neurosar import NeurosarError
from neurosar.cli import app
from neurosar.data import event_files
from neurosar.data.event_formats import read_events
from neurosar.data.gathering import as_dataset
from neurosar.data.sources import make_feed

tonic = pytest.importorskip("tonic")
expelliarmus = pytest.importorskip("expelliarmus")

RECORDINGS = [recording(seed, steps) for seed, steps in enumerate([12, 7, 20, 9])]
FRAMES = [frames_of(each) for each in RECORDINGS]
X, Y, T, P = (RECORDINGS[0][name] for name in "xytp")


def nmnist(events):
    x, y, t, p = (events[name] for name in "xytp")
    return np.stack([x, y, p << 7 | t >> 16, t >> 8 & 255, t & 255], 1).astype(np.uint8).tobytes()


def words(order, address, times=T):
    return np.stack([address, times], 1).astype(f"{order}u4").tobytes()


def packet(kind, body):
    return struct.pack("<hhiiiiii", kind, 1, 8, 4, 0, *[len(body) // 8] * 3) + body


FILES = {
    "a.bin": nmnist(RECORDINGS[0]),
    "dvs128.aedat": b"#!AER-DAT2.0\r\n" + words(">", X << 8 | Y << 1 | P),
    "davis.aedat": b"#!AER-DAT2.0\r\n# AEChip: eu.seebetter.ini.chips.davis.Davis346red\r\n"
    + words(">", 345 - X << 12 | 259 - Y << 22 | P << 11)
    + words(">", [1 << 31], [500]),
    "third.aedat": b"#!AER-DAT3.1\r\n#!END-HEADER\r\n"
    + packet(0, words("<", [3], [500]))
    + packet(1, words("<", X << 17 | Y << 2 | P << 1 | 1) + words("<", [2], [500])),
}


def folder(root, names, **texts):
    for name, events in zip(names, RECORDINGS, strict=False):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(nmnist(events))
    for name, text in texts.items():
        (root / f"{name}.txt").write_bytes(text)
    return root


def feed_of(data, **options):
    return make_feed(network("values"), data, **{"step_time": 1e-3} | options)


@pytest.mark.parametrize("name", FILES)
def test_formats_and_their_truncated_files(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    assert_same(inputs_of(feed_of(tmp_path / name)), FRAMES[:1])
    (tmp_path / name).write_bytes(FILES[name][:-3])
    with pytest.raises(neurosar.BadFileError, match=f"{name} is truncated"):
        feed_of(tmp_path / name)


def test_davis_files_have_tonics_axes(tmp_path):
    (path := tmp_path / "a.aedat").write_bytes(FILES["davis.aedat"][:-8])
    (mine, sensor), (shape, _, theirs) = read_events(path, ""), tonic.io.read_davis_346(str(path))
    assert_same([mine[name] for name in "xytp"], [theirs[name] for name in "xytp"])
    assert sensor == shape


def test_aedat4_as_inivations_library_writes_it():
    [frames] = inputs_of(feed_of(ROOT / "tests/helpers/four_events.aedat4"))
    assert np.argwhere(frames).tolist() == [[0, 1, 2, 1], [1, 0, 4, 5], [2, 1, 3, 0]]
    assert frames[frames > 0].tolist() == [2, 1, 1]


@pytest.mark.parametrize("name", ["dat.dat", "evt2.raw", "evt3.raw"])
def test_prophesee_files(name, tmp_path):
    expelliarmus.Wizard(name.partition(".")[0]).save(tmp_path / name, RECORDINGS[0])
    assert_same(inputs_of(feed_of(tmp_path / name)), FRAMES[:1])


@pytest.mark.parametrize("name", ["a.aedat", "a.aedat4", "a.dat", "a.raw", "a.zip"])
def test_other_files_are_refused(name, tmp_path):
    (tmp_path / name).write_bytes(b"#!AER-DAT4.0\r\n" * name.endswith("4") + b"something else")
    with pytest.raises(neurosar.BadFileError, match=name):
        feed_of(tmp_path / name)


def test_parts_and_class_folders_in_a_folder_and_in_a_zip(tmp_path):
    names = ["set/Test/0/a.bin", "set/Test/3/b.bin", "set/Train/1/c.bin", "set/Train/2/d.bin"]
    root = folder(tmp_path / "in", names, README=b"Events of digits\n\n1 2\n")
    for path in (root, shutil.make_archive(tmp_path / "in", "zip", root)):
        assert_same(inputs_of(feed_of(path)), FRAMES[:2])
        assert neurosar.simulate(network(), path, step_time=1e-3).labels.tolist() == [0, 3]
        assert feed_of(path, part="Train").labels.tolist() == [1, 2]
        assert feed_of(path, part="all").labels.tolist() == [0, 3, 1, 2]
    with pytest.raises(NeurosarError, match="no train part"):
        feed_of(root / "set/Test", part="train")


def test_named_classes_are_those_of_all_parts(tmp_path):
    root = folder(tmp_path, ["test/dog/a.bin", "train/cat/b.bin", "train/dog/c.bin"])
    dataset = as_dataset(root, step_time=1e-3)
    assert (dataset.class_names, dataset.labels.tolist()) == (("cat", "dog"), ["dog"])


@pytest.mark.parametrize(
    "text",
    [
        b"#sample\t#class\n1\t3\n2\t0\n",
        b"file,label\n00001.bin,3.0\n00002.bin,0.0\n",
        b"#sample #class\n00001  3\n00002  0\n",
        b'\xef\xbb\xbf"00001.bin",3\r\n"00002.BIN",0\r\n\r\n',
        "Label;File;Who\n3;00001;A B\n0;00002;C D\n".encode("utf-16"),
    ],
)
def test_files_of_labels(text, tmp_path):
    names = ["00001.bin", "00002.bin", "00003.bin"]
    root = folder(tmp_path, names, test100=text, train1K=b"3 2\n")
    assert feed_of(root).labels.tolist() == [3, 0]
    (root / "train1K.txt").unlink()
    with pytest.raises(NeurosarError, match="00003.bin.* no label"):
        feed_of(root, part="all")


def test_a_zip_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(event_files, "_SMALL_BYTES", 0)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.bin", bytes(1_000_000))
    with pytest.raises(NeurosarError, match="200 times its size"):
        feed_of(tmp_path / "a.zip")


def test_the_layout_of_shd(tmp_path):
    with h5py.File(tmp_path / "shd.h5", "w") as file:
        times = file.create_dataset("spikes/times", (4,), h5py.vlen_dtype(np.float32))
        units = file.create_dataset("spikes/units", (4,), h5py.vlen_dtype(np.uint16))
        file["labels"] = np.array([3, 1, 0, 2], np.uint16)
        for number, events in enumerate(RECORDINGS):
            times[number], units[number] = events["t"] / 1e6, events["x"]
    dataset = as_dataset(tmp_path / "shd.h5", step_time=1e-3)
    found = [x[:length] for x, length in zip(dataset.arrays[0][:], dataset.lengths, strict=True)]
    assert_same(found, [each.sum((1, 2)) for each in FRAMES])
    assert dataset.labels.tolist() == [3, 1, 0, 2]


class LocalNMNIST(tonic.datasets.NMNIST):
    def _check_exists(self):
        return True  # or else it would download all 70,000


@pytest.mark.parametrize("batch_first", [True, False])
def test_tonics_frames_are_ours_but_for_the_last(batch_first, tmp_path):
    folder(tmp_path / "LocalNMNIST/Test", [f"{number}/a.bin" for number in range(4)])
    framing = tonic.transforms.ToFrame(SHAPE[::-1], time_window=1000)
    framed = LocalNMNIST(str(tmp_path), train=False, transform=framing)
    loader = DataLoader(framed, 3, collate_fn=tonic.collation.PadTensors(batch_first))
    feed = feed_of(loader, step_time=None)
    assert_same(inputs_of(feed), [each[:-1] for each in FRAMES])
    assert (feed.step_time, feed.labels.tolist()) == (1e-3, [0, 1, 2, 3])
    spikes = make_feed(network(), loader)
    assert_same(inputs_of(spikes), [each[:-1] > 0 for each in FRAMES])
    assert codes(spikes) == {"events-merged"}
    assert_same(inputs_of(feed_of(DataLoader(LocalNMNIST(str(tmp_path), train=False)))), FRAMES)
    with pytest.raises(NeurosarError, match="steps of 0.001 s"):
        feed_of(loader, step_time=2e-3)


@pytest.mark.slow
@pytest.mark.skipif("NEUROSAR_TEST_DATA" not in os.environ, reason="needs N-MNIST's recordings")
def test_nmnist_in_three_commands_and_through_tonic(tmp_path):
    shared = Path(os.environ["NEUROSAR_TEST_DATA"])
    data, model = shared / "data/nmnist/nmnist.zip", shared / "checkpoints/nir/cnn_sinabs.nir"
    net, run, few = tmp_path / "net.h5", tmp_path / "run.h5", tmp_path / "few"
    with zipfile.ZipFile(data) as archive:  # calibrating on more would take most of the time
        trained_on = sorted(x for x in archive.namelist() if "Train" in x and x.endswith(".bin"))
        archive.extractall(few, trained_on[::50])
        archive.extractall(tmp_path / "LocalNMNIST", [x for x in archive.namelist() if "Test" in x])
    for command in (
        ["convert", model, "--dt", 1, "--data", few, "--step-time", 1e-3, "-o", net],
        ["simulate", net, "--data", data, "--no-compare", "-o", run],
        ["report", run],
    ):
        result = CliRunner().invoke(app, [*map(str, command)])
        assert result.exit_code == 0, result.output
    assert "Real-time power" in " ".join(" ".join(result.output.splitlines()[:24]).split())
    from_zip = neurosar.load(run)
    assert (from_zip.predictions == from_zip.labels).sum() >= 98

    framing = tonic.transforms.ToFrame(LocalNMNIST.sensor_size, time_window=1000)
    framed = LocalNMNIST(str(tmp_path), train=False, transform=framing)
    loader = DataLoader(framed, 32, collate_fn=tonic.collation.PadTensors(batch_first=False))
    from_tonic = neurosar.simulate(neurosar.load(net), loader, compare=False)
    assert (from_tonic.predictions == from_tonic.labels).sum() >= 98
    assert from_tonic.step_time == from_zip.step_time == 1e-3
    np.testing.assert_array_equal(from_tonic.output[:290], from_zip.output[:290])
