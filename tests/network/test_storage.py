import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
from integer_networks import FAMILIES, random_input, siamese
from numpy.testing import assert_equal
from places import STORED

import neurosar
from neurosar import NeurosarError
from neurosar.support.files import replacing


@pytest.mark.parametrize("family", FAMILIES)
def test_a_network_comes_back_whole(family, tmp_path):
    network = family(1, stock=False)
    network.save(tmp_path / "net.h5")
    loaded = neurosar.load(tmp_path / "net.h5")
    assert_equal([vars(node) for node in loaded.nodes], [vars(node) for node in network.nodes])
    assert (loaded.hardware, loaded.output) == (network.hardware, network.output)


def test_a_network_can_be_sent_to_another_process():
    network = pickle.loads(pickle.dumps(siamese(0)))
    assert network.hardware.model_dump() == siamese(0).hardware.model_dump()


def test_shared_weights_stay_shared(tmp_path):
    siamese(0).save(tmp_path / "net.h5")
    loaded = neurosar.load(tmp_path / "net.h5")
    assert loaded["conv3"].weight is loaded["conv3_twin"].weight


def test_a_run_comes_back_whole(tmp_path):
    network = neurosar.remap(siamese(0))
    name = network.populations[0].name
    run = neurosar.simulate(network, random_input(network, 5, 3), labels=[0, 1, 2], record=name)
    run.save(tmp_path / "run.h5")
    loaded = neurosar.load(tmp_path / "run.h5")
    assert neurosar.report(loaded) == neurosar.report(run)
    assert_equal(vars(loaded.traces[name]), vars(run.traces[name]))
    assert_equal(
        [vars(layer) for layer in loaded.layers.values()],
        [vars(layer) for layer in run.layers.values()],
    )


@pytest.mark.slow
def test_a_damaged_file_is_refused_or_still_right(tmp_path):
    network, path = siamese(0), tmp_path / "net.h5"
    network.save(path)
    whole, refused = path.read_bytes(), 0
    for at in np.random.default_rng(0).integers(0, len(whole), 150):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            loaded = neurosar.load(path)
        except NeurosarError:
            refused += 1
        else:
            assert_equal(
                [vars(node) for node in loaded.nodes], [vars(node) for node in network.nodes]
            )
    assert refused > 20


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    siamese(0).save(tmp_path / "net.h5")
    with h5py.File(tmp_path / "net.h5", "r+") as file:
        file.attrs["version"] = 99
    with pytest.raises(NeurosarError, match="format version 99 is newer .* Upgrade neurosar"):
        neurosar.load(tmp_path / "net.h5")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_keeps_the_old_file(failure, tmp_path):
    def write():
        with replacing(tmp_path / "kept") as partial:
            partial.write_text("new")
            raise failure

    (tmp_path / "kept").write_text("old")
    with pytest.raises((KeyboardInterrupt, NeurosarError)):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_files_of_every_released_format_still_open():
    """The stored network must give the stored run, spike for spike."""
    stored = STORED
    network, old = (neurosar.load(stored / f"{kind}-v1.h5") for kind in ("network", "run"))
    data = neurosar.Dataset(np.load(stored / "images.npy"), old.labels, old.classes, synthetic=True)
    run = neurosar.simulate(network, data, record=["b"])
    assert_equal(vars(run.traces["b"]), vars(old.traces["b"]))
    assert_equal(run.output, old.output)
    hardware = stored / "hardware-v1.yaml"
    run = replace(run, raster=None, provenance=None, original_scores=None)
    assert neurosar.report(run, hardware) == neurosar.report(old, hardware)
    assert neurosar.report(old).energy == pytest.approx(1.130534e-07, rel=1e-9, abs=0)


def test_files_with_cores_still_open():
    stored = STORED
    network, old = (neurosar.load(stored / f"{kind}-v2.h5") for kind in ("network", "run"))
    data = neurosar.Dataset(np.load(stored / "images.npy"), old.labels, old.classes, synthetic=True)
    run = neurosar.simulate(network, data, chips=2)
    assert_equal(run.output, old.output)
    assert_equal(run.chip_predictions, old.chip_predictions)
    for counter in ("synaptic_events", "idle_updates", "messages_in", "hops"):
        assert_equal(getattr(run.cores, counter), getattr(old.cores, counter))
    assert run.provenance.hashes == old.provenance.hashes
    report = neurosar.report(old, stored / "hardware-v2.yaml")
    assert (report.energy, report.latency) == pytest.approx(
        (2.162069e-06, 1.60289e-05), rel=1e-6, abs=0
    )
    again = neurosar.remap(network, stored / "mapping-v1.yaml")
    assert again.mapping.layers == network.mapping.layers == old.cores.mapping.layers
