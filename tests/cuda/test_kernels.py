"""The tuned kernels against the NumPy code that defines each node, in Triton's interpreter."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from integer_networks import Builder
from kernel_cases import in_floats, offer_of, random_layer
from scipy.sparse import csr_array

import neurosar
from neurosar.cuda import kernels
from neurosar.cuda.device import chosen_device
from neurosar.cuda.kernels.weights import as_digits
from neurosar.cuda.layout import Layout
from neurosar.cuda.offers import Call
from neurosar.data.poisson import draw_spikes
from neurosar.network import nodes as n
from neurosar.network.evaluate import evaluate

DEVICE = chosen_device()
KINDS = ["conv", "dense", "narrowing", "values", "several", "loop"]
STEPS = 4


def there(array):
    return torch.tensor(array, device=DEVICE)


def stored(array, shape, dtype=torch.int8):
    return Layout.of(shape).store(there(array), dtype)


def random_sources(offer, samples, rng, largest=3):
    found = {}
    for synapses, source, is_spiking in offer.inflows:
        size = STEPS if is_spiking or rng.random() < 0.6 else 1, samples, *source.shape
        if is_spiking:
            found[synapses.name] = (rng.random(size) < 0.4).astype(np.int8)
        elif offer.neurons.is_integer:
            most = min(largest << synapses.shift, 1 << 31)
            found[synapses.name] = rng.integers(-most, most, size, np.int32)
        else:
            found[synapses.name] = rng.standard_normal(size, np.float32)
    return found


def by_definition(offer, sources, samples, extra=0):
    node, steps = offer.neurons, []
    state, spikes = node.at_rest(samples), np.zeros((samples, *node.shape))
    for at in range(STEPS):
        seen = [(s, sources[s.name][at % len(sources[s.name])]) for s, *_ in offer.inflows]
        seen += [(offer.feedback, spikes)] if offer.feedback else []
        steps.append(node.step(state, sum(evaluate(s, [x]) for s, x in seen) + extra))
        state, spikes = steps[-1].state, steps[-1].output
    return {
        "output": np.stack([step.output for step in steps]),
        "active": np.stack([step.active for step in steps]),
        "overflows": sum(np.broadcast_to(step.overflowed, spikes.shape) * 1 for step in steps),
        **{key: np.stack([step.state[key] for step in steps]) for key in "uv"},
    }


def by_kernel(offer, sources, samples, extra=None):
    """In two calls, the second of which goes on from the state of the first."""
    kernel, layout, calls = kernels.layer(offer, DEVICE), Layout.of(offer.neurons.shape), []
    assert kernel.taken == sources.keys()
    for part in (range(1), range(1, STEPS)):
        given = {}
        for synapses, source, is_spiking in offer.inflows:
            x = sources[synapses.name]
            x = x[part.start : part.stop] if len(x) > 1 else x
            given[synapses.name] = stored(x, source.shape) if is_spiking else there(x)
        state = calls[-1].state if calls else None
        calls.append(kernel(Call(len(part), samples, given, extra, state, *[True] * 3)))
    assert not any(call.output[..., layout.channels :].any() for call in calls)
    found = {
        key: layout.load(torch.cat([getattr(call, key) for call in calls])).cpu().numpy()
        for key in ("output", "active", "u", "v")
    }
    counted = [call.overflows.cpu().numpy() for call in calls if call.overflows is not None]
    return found | {"overflows": sum(counted, np.zeros(samples, int))}


def compare(offer, seed, largest=3, extra=None):
    samples, node = 19 if offer.feedback else 3, offer.neurons
    sources = random_sources(offer, samples, np.random.default_rng(seed), largest)
    wanted = by_definition(offer, sources, samples, 0 if extra is None else extra)
    wanted["overflows"] = wanted["overflows"].reshape(samples, -1).sum(1)
    extra = None if extra is None else stored(extra[None], node.shape, torch.int32)
    for key, found in by_kernel(offer, sources, samples, extra).items():
        slack = 0 if node.is_integer or key not in "uv" else 1e-6 * np.abs(wanted[key]).max()
        np.testing.assert_allclose(found, wanted[key], rtol=0, atol=slack, err_msg=key)
    return wanted


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("in_form", [lambda offer: offer, in_floats], ids=["integers", "floats"])
def test_layers_follow_their_definition(kind, in_form):
    seeds = [KINDS.index(kind), 7 + KINDS.index(kind)][in_form is in_floats :]
    spikes = [compare(in_form(random_layer(seed, kind)), seed)["output"].mean() for seed in seeds]
    assert 0 < max(spikes) < 1


@pytest.mark.parametrize("seed", range(6))
def test_overflows_wrap_clip_and_count_under_each_reset(seed):
    offer = random_layer(seed, "narrowing", saturate=True)
    bias = np.resize([60_000, -60_000, 0], offer.neurons.shape)
    offer = offer._replace(neurons=replace(offer.neurons, current_bias=bias))
    assert compare(offer, seed)["overflows"].all()


@pytest.mark.parametrize("largest", [128, 129, 1 << 15, 1 << 31])
def test_values_of_any_size_are_summed_exactly(largest):
    build = Builder(largest)
    dense = build.dense(build.add(n.Input, (40,), spiking=False), 7)
    shift = max(0, largest.bit_length() - 18)
    build.nodes[-1] = replace(dense, shift=shift)
    assert compare(offer_of(build, build.lif(dense)), 0, largest >> shift)["u"].any()


def test_synapses_are_summed_without_neurons():
    offer = random_layer(3, "conv")
    [inflow] = offer.inflows
    [spikes] = random_sources(offer, 1, np.random.default_rng(0)).values()
    wanted = evaluate(inflow.synapses, [spikes[:, 0]])[:, None]
    found = kernels.synapses(inflow, DEVICE)(stored(spikes, inflow.source.shape))
    assert wanted.any()
    assert torch.equal(found, stored(wanted, inflow.synapses.shape, torch.int32))


def test_neurons_run_on_sums_that_they_are_given():
    offer = random_layer(0, "conv")._replace(inflows=())
    extra = np.random.default_rng(0).integers(-3000, 3000, (3, *offer.neurons.shape), np.int32)
    extra[1].flat[0] = 1 << 26  # which its shift turns into 0
    assert list(compare(offer, 0, extra=extra)["overflows"]) == [0, STEPS, 0]


def test_a_current_beyond_the_safe_one_is_an_overflow():
    offer = random_layer(1, "dense")
    counts = [
        compare(offer._replace(neurons=replace(offer.neurons, safe_current=safe)), 0)["overflows"]
        for safe in (None, 9000)
    ]
    assert (counts[0] < counts[1]).all()


def test_fractions_do_not_reach_a_kernel_of_whole_numbers():
    build = Builder(0)
    given = build.add(n.Input, (9,))
    halved = build.add(n.Scale, (9,), [given], gain=np.float32(0.5))
    layer = build.lif(build.dense(build.joined(halved, given), 7))
    network, spikes = build.network(layer), np.ones((2, 1, 9), np.float32)
    found, wanted = (
        neurosar.simulate(network, spikes, backend=backend, record=layer.name).traces[layer.name].u
        for backend in ("cuda", "engine")
    )
    assert wanted.any()
    assert np.array_equal(found, wanted)


def test_what_a_kernel_cannot_do_is_declined():
    offer = random_layer(0, "conv")
    [inflow] = offer.inflows
    huge = np.full(inflow.synapses.weight.shape, 1 << 31)
    for change in ({"spacing": (2, 2)}, {"weight": huge}):
        changed = inflow._replace(synapses=replace(inflow.synapses, **change))
        assert not kernels.layer(offer._replace(inflows=(changed,)), DEVICE).taken
    assert kernels.layer(offer._replace(feedback=inflow.synapses), DEVICE) is None
    assert as_digits(np.float32([[1, np.inf]])) is None
    assert as_digits(np.float32([[1e30, 0.1, 0.2, 0.3]])) is None


def test_float_weights_keep_their_precision_beside_a_large_one():
    rows = np.random.default_rng(0).standard_normal((3, 200), np.float32)
    rows[0, 0], rows[1] = 1e4, 0
    planes, unit = as_digits(rows)
    whole = np.tensordot(256.0 ** np.arange(len(planes))[::-1], planes, 1)
    assert np.abs(whole * unit[:, None] - rows).max() < 2.0**-24


@pytest.mark.parametrize("shape", [(1, 5, 7), (6, 4, 9), (8, 2, 2), (33, 7, 6), (600, 3, 3)])
def test_pools_follow_their_definition(shape):
    build = Builder(shape[0])
    pool = build.pool(build.add(n.Input, shape))
    spikes = build.rng.random((2, 3, *shape)) < 0.2
    wanted = evaluate(pool, [spikes.reshape(6, *shape)]).reshape(2, 3, *pool.shape)
    found = kernels.pool(pool, Layout.of(shape), DEVICE)(stored(spikes, shape))
    assert torch.equal(found, stored(wanted, pool.shape))


@pytest.mark.parametrize(
    ("slots", "shape", "largest"), [(1, (1, 5), 1), (70, (37, 300), 20_000), (3, (2, 4300), 1)]
)
def test_counts_are_sparse_products(slots, shape, largest):
    rng = np.random.default_rng(slots)
    matrix = rng.integers(1, largest + 1, shape) * (rng.random(shape) < 0.1)
    matrix[0, 1] = largest
    flags = (rng.random((slots, shape[1])) < 0.7).astype(np.int8)
    flags[0, 1] = 1
    found = kernels.tally(csr_array(matrix), DEVICE)(there(flags))
    assert found.any()
    assert np.array_equal(found.cpu(), flags @ matrix.T)

    factors = matrix * rng.integers(-1 << 16, 1 << 16, shape)
    totals = rng.integers(0, 1 << 24, flags.shape, np.int32)
    found = kernels.combine(csr_array(factors), DEVICE)(there(totals))
    assert np.array_equal(found.cpu(), totals @ factors.T)


@pytest.mark.parametrize(
    ("shape", "seed", "first"),
    [((3, 5, 7), 0, 0), ((70,), (1 << 64) - 1, 1 << 33), ((9, 2, 3), 1 << 31, 1)],
)
def test_poisson_spikes_have_the_engines_bits(shape, seed, first):
    rates = np.random.default_rng(0).random((5, *shape), np.float32)
    rates[0], rates[1] = 0, 1
    found = kernels.poisson(there(rates), 3, seed, first, 2)
    assert torch.equal(found, stored(draw_spikes(rates, 3, seed, first, 2), shape))
