"""Simulating, emulating and training read the same pixels and labels from the same data."""

import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from integer_networks import Builder
from numpy.testing import assert_array_equal
from places import STORED
from torch import nn

from neurosar import BadFileError, Dataset
from neurosar.data.sources import make_feed
from neurosar.fpga.importing.sources import import_model
from neurosar.fpga.samples import Samples, open_images
from neurosar.network import nodes as n
from neurosar.sar.dataset import open_ships

IMAGES = np.random.default_rng(0).integers(0, 256, (9, 2, 8, 8), np.uint8)
LABELS = np.arange(9) % 3
NAMES = np.array(["ant", "bee", "fly"])
NUMERALS = np.array(["1", "2", "3"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def by_simulate(data, classes):
    build = Builder(0)
    source = build.add(n.Input, (2, 8, 8), spiking=False)
    network = build.network(build.lif(build.dense(source, len(classes))))
    feed = make_feed(replace(network, classes=tuple(classes)), data, steps=1)
    return np.concatenate([batch[0] for [batch] in feed.batches(4)]), feed.labels


def by_emulate(data, classes):
    model = nn.Sequential(nn.Conv2d(2, len(classes), 8), nn.Flatten())
    subject = replace(import_model(model, (2, 8, 8)), classes=tuple(classes))
    samples = Samples.of(open_images(data), subject, None, None)
    return np.concatenate([*samples.batches(4)]), samples.labelled(subject, None)[0]["labels"]


def by_train(data, classes):
    ships = open_ships(data).among(classes).scored
    return np.asarray(ships.images) / np.float32(255), ships.labels


READERS = pytest.mark.parametrize("read", [by_simulate, by_emulate, by_train])


def assert_read(found, images=IMAGES, labels=LABELS):
    assert_array_equal(found[0], images / np.float32(255))
    assert_array_equal(found[1], labels)


@READERS
@pytest.mark.parametrize(
    ("classes", "arrays"),
    [
        (NAMES, {"labels": LABELS, "classes": NAMES}),
        (NAMES, {"LABELS": 2 - LABELS[:, None], "Classes": [" FLY", "Bee", "ant"]}),
        (NAMES, {"labels": np.eye(3)[2 - LABELS], "classes": NAMES[::-1].astype("S")}),
        (NAMES, {"labels": np.char.upper(NAMES[LABELS])}),
        (NUMERALS, {"labels": LABELS + 1.0}),
        (NUMERALS, {"labels": NUMERALS[LABELS]}),
        (NUMERALS, {"labels": 2 - LABELS, "classes": [3, 2, 1]}),
    ],
)
def test_each_form_of_labels(read, classes, arrays):
    np.savez("data", images=IMAGES, **arrays)
    assert_read(read("data.npz", classes))


@READERS
@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_the_test_part_of_a_prepared_file(read, dtype):
    with h5py.File(shutil.copy(STORED / "dataset-v1.h5", "data.h5"), "r+") as file:
        is_test = file["is_test"][:]
        images, labels = (file[key][:][is_test] for key in ("images", "labels"))
        classes = file["classes"].asstr()[:]
        del file["is_test"]
        file["is_test"] = is_test.astype(dtype)
    assert 0 < len(images) < len(is_test)
    assert_read(read("data.h5", classes), images, labels)


class Sliceable:
    """It has no more than a Dataset asks for."""

    shape = IMAGES.shape

    def __getitem__(self, rows):
        return IMAGES[rows]


@pytest.mark.parametrize("read", [by_simulate, by_emulate])
def test_a_dataset_of_any_sliceable_with_labels_as_objects(read):
    assert_read(read(Dataset(Sliceable(), (LABELS + 1).astype(object)), NUMERALS))


@READERS
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES}, "must hold either 'images'"),
        ({"images": IMAGES, "y": LABELS}, "has 'y' and no 'labels'"),
        ({"images": IMAGES.astype(str)}, "must be an array of numbers"),
        ({"images": IMAGES, "labels": LABELS.astype(object)}, "pickled Python objects"),
    ],
)
def test_each_refuses_a_bad_file_in_the_same_words(read, arrays, message):
    np.savez("data", **arrays)
    with pytest.raises(BadFileError, match=message):
        read("data.npz", NAMES)
