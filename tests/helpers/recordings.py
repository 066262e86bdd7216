"""Synthetic recordings of events, their frames by a plain count, and a small network for them."""

from functools import cache

import numpy as np
import snntorch as snn
import torch
from torch import nn

import neurosar

EVENT = np.dtype([(name, np.int64) for name in "xytp"])
SHAPE = 2, 5, 6


def recording(seed, steps=12, count=150, shape=SHAPE):
    """Its first event is at time 0, and its last lies in the last of `steps` milliseconds."""
    rng, events = np.random.default_rng(seed), np.zeros(count, EVENT)
    for name, end in zip("pyxt", (*shape, steps * 1000), strict=True):
        events[name] = rng.integers(0, end, count)
    events["t"][:2] = 0, steps * 1000 - 1
    return np.sort(events, order="t")


def frames_of(events, shape=SHAPE):
    steps = (events["t"] - events["t"].min()) // 1000
    frames = np.zeros((steps.max() + 1, *shape), np.int16)
    np.add.at(frames, (steps, events["p"], events["y"], events["x"]), 1)
    return frames


def model(size=60, flatten=True):
    torch.manual_seed(0)
    layer = nn.Linear(size, 4, bias=False)
    layer.weight.data = torch.randint(-4, 9, (4, size)) / 32
    return nn.Sequential(*[nn.Flatten()] * flatten, layer, snn.Leaky(0.5, init_hidden=True))


@cache
def network(kind="spikes", steps=12):
    return neurosar.convert(model(), None, "float", input_shape=SHAPE, input_kind=kind, steps=steps)


def inputs_of(feed):
    """List the samples that a feed gives to the first input, without their padding."""
    [batch] = feed.batches(feed.samples)
    lengths = [feed.steps] * feed.samples if feed.lengths is None else feed.lengths
    return [batch[0][:length, sample] for sample, length in enumerate(lengths)]


def assert_same(found, wanted):
    assert len(found) == len(wanted) > 0
    for mine, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(mine, np.asarray(theirs))
        assert mine.shape == tuple(theirs.shape)


def codes(made):
    return {note.code for note in made.notes if hasattr(note, "code")} - {"unchecked-length"}
