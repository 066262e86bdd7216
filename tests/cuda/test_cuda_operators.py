"""What CUDA lacks although the CPU has it, and NumPy's rules on tensors.

Tensors on torch's meta device have no values, so reading one fails, as does mixing them with the
host's.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from chips import on, tiny_chip, with_idle_neurons
from devices import decline_kernels, held, with_a_head
from integer_networks import random_input, siamese
from numpy.testing import assert_allclose, assert_array_equal
from same_runs import KINDS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from neurosar.cuda import counting, device
from neurosar.cuda.batch import Job
from neurosar.cuda.feeding import Fed, on_device
from neurosar.cuda.hashing import DeviceHash
from neurosar.cuda.plan import counting_for, plan_for
from neurosar.mapping.traffic import traffic_of
from neurosar.network.program import FOR_INTEGERS, OPERATIONS, SHIFTS

META = torch.device("meta")
PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "baddbmm"}
"""CUDA has none for integers, and may round those of float32 to TF32."""
MOVING = """_to_copy _unsafe_view alias arange cat clone constant_pad_nd copy_ empty expand fill_
    flip gather index index_put_ index_select lift_fresh new_empty new_zeros permute select slice
    split stack t transpose unbind unsqueeze view zeros detach squeeze"""
ARITHMETIC = """__and__ __rshift__ abs add add_ all amax amin any argmax argmin bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil clamp cumsum div
    eq exp floor ge gt isfinite le logical_or maximum minimum mul ne neg remainder round sign sqrt
    sub sum trunc where"""
ON_CUDA = {*MOVING.split(), *ARITHMETIC.split(), *PRODUCTS}
"""Each is there for all the types below, and has a shape that is known without waiting."""
TYPES = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
TYPES |= {torch.float32, torch.float64}


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.used = set()

    def __torch_dispatch__(self, operator, types, given=(), named=None):
        name, found = operator.overloadpacket.__name__, operator(*given, **named or {})
        tensors = [each for each in tree_leaves((given, named)) if isinstance(each, torch.Tensor)]
        if any(each.is_meta for each in tensors):
            self.used.add(name)
            assert all(each.is_meta and each.dtype in TYPES for each in tensors), name
            assert name not in PRODUCTS or {each.dtype for each in tensors} == {torch.float64}
            assert not name.startswith("index") or torch.bool not in {x.dtype for x in tensors[1:]}
        return found


NETWORKS = KINDS | {
    "on cores": lambda seed: on(tiny_chip(), with_idle_neurons(siamese(seed, stock=False))),
    "head": lambda seed: with_a_head(2),
}


@pytest.mark.parametrize(
    "kind", ["graded", "recurrent", "integer loop", "float programs", "on cores", "head"]
)
def test_a_batch_is_queued_with_what_cuda_has_and_without_a_visit_to_the_host(kind, monkeypatch):
    decline_kernels(monkeypatch)
    monkeypatch.setattr(counting, "_DENSE_ENTRIES", 1 << 12)
    network = NETWORKS[kind](1)
    plan, traffic, [node] = plan_for(network, META), traffic_of(network), network.inputs
    record = frozenset(each.name for each in network.populations)
    job = Job(plan, counting_for(network, plan, traffic), traffic, record)
    given = on_device(random_input(network, 2, 3), META)
    with Watching() as watched:
        fed = Fed.of(node, given, 2, network.is_integer)
        found = job.queued([fed], 2, with_raster=True)
        DeviceHash(META).summed(fed.as_hashed(node).reshape(-1).view(torch.uint8), is_last=True)
    assert all(each.is_meta for each in found.values())
    assert watched.used & PRODUCTS
    assert watched.used - ON_CUDA == set()


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_of_a_program_gives_numpys_values_and_type(name):
    count, compute = OPERATIONS[name]
    rng = np.random.default_rng(0)
    for dtype in [np.float32] * (name not in SHIFTS) + [np.int64] * (name in FOR_INTEGERS):
        operands = list((rng.integers(-40, 40, (count, 200)) / 2).astype(dtype))
        operands[-1] = np.abs(operands[-1]) if name in SHIFTS else operands[-1]
        with np.errstate(all="ignore"):
            wanted = compute(*operands)
            found = compute(held(operands[0]), *operands[1:])
        assert found.dtype == wanted.dtype
        assert_allclose(np.asarray(found), wanted, 1e-5)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64, np.float32])
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x * np.arange(3, dtype=np.float32),
        lambda x: x / 3,
        lambda x: x > -1,
        lambda x: np.where(x, 0.5, x),
        lambda x: np.clip(x + np.int64(-3), -2, 1) // 2,
        lambda x: x.mean(0, np.float64),
        lambda x: x[:, np.array([True, False, True])].max(1),
    ],
)
def test_types_are_promoted_as_numpy_does(dtype, compute):
    given = np.arange(6).reshape(2, 3).astype(dtype)
    found, wanted = compute(held(given)), compute(given)
    assert found.dtype == wanted.dtype
    assert_array_equal(np.asarray(found), wanted)


def test_copies_are_pinned_on_streams_of_their_own_and_ordered_with_the_work(monkeypatch):
    log, empty, gpu = [], torch.empty, torch.device("cuda", 0)

    def stream(name):
        event = SimpleNamespace(synchronize=lambda: log.append(f"host waits for {name}"))
        return SimpleNamespace(
            name=name,
            wait_stream=lambda other: log.append(f"{name} waits for {other.name}"),
            record_event=lambda: event,
        )

    def pinned(*sides, pin_memory, **options):
        assert pin_memory
        return empty(*sides, **options)

    def to(self, _, non_blocking):
        assert non_blocking
        return self.clone()

    monkeypatch.setattr(device, "_stream", lambda _, direction: stream(direction))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream("work"))
    monkeypatch.setattr(torch.cuda, "stream", lambda on: nullcontext(log.append(f"on {on.name}")))
    monkeypatch.setattr(torch, "empty", pinned)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, on: log.append(f"{on.name} holds"))
    given = np.arange(6, dtype=np.float32).reshape(2, 3)
    fetch = device.fetching({"x": device.sent(given, gpu).T}, gpu)
    assert log == [
        *("on in", "work waits for in", "work holds"),
        *("out waits for work", "on out", "out holds"),
    ]
    assert_array_equal(fetch()["x"], given.T)
    assert log[-1] == "host waits for out"
