"""Lists, sparse tensors, data sets and loaders give the samples that their owner means."""

from itertools import count

import numpy as np
import pytest
import snntorch as snn
import torch
from recordings import SHAPE, assert_same, codes, frames_of, inputs_of, network, recording
from scipy import sparse
from torch import nn
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import neurosar
from neurosar import Dataset, NeurosarError
from neurosar.data.gathering import as_dataset
from neurosar.data.sources import make_feed
from neurosar.network.nodes import Input

LENGTHS, LABELS = [9, 4, 7, 12, 5], [1, 0, 3, 2, 1]
SAMPLES = [torch.tensor(frames_of(recording(n, n, 4 * n))).float() for n in LENGTHS]
PAIRS = list(zip(SAMPLES, LABELS, strict=True))
PADDED = pad_sequence(SAMPLES, batch_first=True)


class Counting(torch.utils.data.Dataset):
    def __init__(self, items):
        self.items, self.read = items, []

    def __len__(self):
        return len(self.items)

    def __getitem__(self, number):
        self.read.append(number)
        return self.items[number]


class Endless(IterableDataset):
    def __iter__(self):
        return (PAIRS[number % 5] for number in count())


def loader(collate, items=PAIRS, size=2, **options):
    def collated(batch):
        samples, labels = zip(*batch, strict=True)
        return collate(list(samples), torch.tensor(labels), torch.tensor([*map(len, samples)]))

    return DataLoader(items, size, collate_fn=collated, **options)


def feed_of(data, **options):
    return make_feed(network("values"), data, **options)


@pytest.mark.parametrize(
    "data",
    [
        PAIRS,
        Counting(PAIRS),
        [{"x": x, "label": y, "id": "a"} for x, y in PAIRS],
        [(x.to_sparse(), y) for x, y in PAIRS],
        [(x.to(torch.int16).numpy(), y) for x, y in PAIRS],
        Dataset(sequences=SAMPLES, labels=LABELS),
        Dataset(sequences=PADDED, labels=LABELS, lengths=LENGTHS),
        TensorDataset(PADDED, torch.tensor(LABELS), torch.tensor(LENGTHS)),
        DataLoader(TensorDataset(PADDED, torch.tensor(LABELS), torch.tensor(LENGTHS)), 2),
        DataLoader(PAIRS, None),
        DataLoader(PAIRS, 2, collate_fn=list),
        loader(lambda x, y, n: (x, y)),
        DataLoader(PAIRS, 2, num_workers=1),
        loader(lambda x, y, n: (pad_sequence(x), y)),
        loader(lambda x, y, n: (pad_sequence(x), y), size=9),
        loader(lambda x, y, n: (pad_sequence(x, True, -1), y)),
        loader(lambda x, y, n: (pad_sequence(x), y, n)),
        loader(lambda x, y, n: (pad_sequence(x, True), n, y)),
        loader(lambda x, y, n: {"input": pad_sequence(x, True), "target": y, "lengths": n}),
        loader(lambda x, y, n: (pack_sequence(x, enforce_sorted=False), y)),
        loader(lambda x, y, n: (pad_sequence(x, True).to_sparse(), y)),
    ],
)
def test_each_sample_keeps_its_length_and_its_label(data):
    feed = feed_of(data)
    assert_same(inputs_of(feed), SAMPLES)
    assert (feed.labels.tolist(), codes(feed)) == (LABELS, set())


def test_what_a_collate_function_changes_is_kept():
    feed = feed_of(loader(lambda x, y, n: (2 * pad_sequence(x), 3 - y)))
    assert_same(inputs_of(feed), [2 * each for each in SAMPLES])
    assert feed.labels.tolist() == [3 - each for each in LABELS]


def test_padding_that_cannot_be_told_from_silence_is_a_finding():
    feed = feed_of(loader(lambda x, y, n: (pad_sequence(x, True).flip(-1), y)))
    assert (feed.lengths.tolist(), codes(feed)) == ([9, 9, 12, 12, 5], {"padded-batches"})


def test_targets_of_each_step_lose_their_padding():
    targets = [torch.rand(length, 4) for length in LENGTHS]
    items = list(zip(SAMPLES, targets, strict=True))
    padded = DataLoader(items, 2, collate_fn=lambda b: [*map(pad_sequence, zip(*b, strict=True))])
    for data in (items, padded):
        assert_same(as_dataset(data).labels, targets)


def test_a_loader_is_read_once_in_its_own_order_and_no_further_than_the_limit():
    items = Counting(PAIRS)
    shuffled = DataLoader(items, 2, shuffle=True, drop_last=True, collate_fn=list)
    run = neurosar.simulate(network("values"), shuffled)
    assert len(items.read) == len(set(items.read)) == 4
    assert run.labels.tolist() == [LABELS[number] for number in items.read]
    for wrap in (lambda items: items, lambda items: DataLoader(items, 2)):
        items = Counting(PAIRS)
        assert feed_of(wrap(items), limit=3).samples == 3
        assert items.read == [0, 1, 2]
    assert feed_of(Endless(), limit=7).lengths.tolist() == [*LENGTHS, 9, 4]
    assert feed_of(SAMPLES, labels=LABELS, limit=2).labels.tolist() == LABELS[:2]


def test_images_of_a_loader_are_images():
    images = torch.randint(0, 256, (5, *SHAPE), dtype=torch.uint8)
    for kind, pixels in (("spikes", images), ("values", images), ("spikes", images / 255)):
        found = make_feed(network(kind), DataLoader(TensorDataset(pixels), 2))
        assert_same(inputs_of(found), inputs_of(make_feed(network(kind), Dataset(pixels))))


def test_a_list_of_equal_arrays_holds_samples_unless_it_could_be_the_networks_steps():
    for samples in (PADDED, PADDED[:, :8], PADDED[:1, :1], PADDED[torch.arange(12) % 5]):
        assert_same(inputs_of(feed_of(list(samples))), samples)
    doubtful = list(PADDED.swapaxes(0, 1))
    with pytest.raises(NeurosarError, match="12 samples of 5 steps, or the network's 12 steps"):
        feed_of(doubtful)
    assert_same(inputs_of(feed_of(doubtful, batch_first=True)), doubtful)
    assert_same(inputs_of(feed_of(doubtful, batch_first=False)), PADDED)


def test_a_nested_tensor_holds_samples():
    assert_same(inputs_of(feed_of(torch.nested.nested_tensor(SAMPLES))), SAMPLES)


def test_sparse_tensors():
    for dims in (2, 5):
        assert_same(inputs_of(feed_of(PADDED.swapaxes(0, 1).to_sparse(dims))), PADDED)
    assert_same(inputs_of(feed_of(PADDED.to_sparse(), batch_first=True)), PADDED)
    with pytest.raises(NeurosarError, match="batch_first"):
        feed_of(PADDED.to_sparse())
    flat = [each.flatten(1) for each in SAMPLES]
    for make in (sparse.csc_matrix, sparse.coo_array, torch.Tensor.to_sparse_csr):
        [found] = as_dataset([*map(make, flat)], [Input(name="input", shape=(60,))]).arrays
        np.testing.assert_array_equal(found[:], PADDED.flatten(2))


class Two(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(60, 3), nn.Linear(2, 3)
        self.lif = snn.Leaky(0.5, init_hidden=True)

    def forward(self, seen, mood):
        return self.lif(self.a(seen.flatten(1)) + self.b(mood))


def test_several_inputs():
    two = neurosar.convert(Two(), (torch.rand(2, *SHAPE), torch.rand(2, 2)), "float", steps=12)
    moods = [torch.rand(length, 2) for length in LENGTHS]
    rows = list(zip(SAMPLES, moods, strict=True))
    forms = [
        (SAMPLES, moods),
        {"mood": moods, "seen": SAMPLES},
        rows,
        [(row, 0) for row in rows],
        [{"mood": mood, "seen": seen, "label": 0} for seen, mood in rows],
    ]
    for data in forms:
        [[seen, mood]] = make_feed(two, data).batches(5)
        assert_same([seen, mood], [pad_sequence(SAMPLES), pad_sequence(moods)])
    [[_, still]] = make_feed(two, [(x, mood[0]) for x, mood in rows]).batches(5)
    assert_same([still[:4, 1]], [moods[1][0].expand(4, 2)])
    with pytest.raises(NeurosarError, match="sample 0 have 9 and 5 steps"):
        make_feed(two, (SAMPLES, moods[::-1]))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([SAMPLES[0], SAMPLES[1][:, :1]], "Sample 1 has shape"),
        ([SAMPLES[0], SAMPLES[1][:0]], "Sample 1 is empty"),
        ([each[:, :1] for each in SAMPLES], "takes"),
        ([(x, y, "name") for x, y in PAIRS], "not its length"),
        ([{"a": x, "b": x} for x in SAMPLES], "keys a, b"),
        ([], "no samples"),
        ([PADDED[:2], PADDED[2:]], "are batches"),
        ([np.ones((7, 4)), np.ones((9, 4))], "name their columns"),
        ((PADDED, LABELS), "their labels as labels"),
        (DataLoader(PAIRS, 9, drop_last=True), "drop_last"),
        (Dataset(sequences=PADDED, lengths=[13] * 5), "from 1 to 12"),
    ],
)
def test_what_is_no_data_is_refused(data, cause):
    with pytest.raises(NeurosarError, match=cause):
        feed_of(data)
