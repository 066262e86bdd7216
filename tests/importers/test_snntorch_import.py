import numpy as np
import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from user_models import ALL, STEPS, Loop, Sequence, build, in_a_row, leaky

import neurosar
from neurosar import NeurosarError
from neurosar.compiler.measuring.import_check import check_import
from neurosar.errors import UnsupportedError
from neurosar.importers.pytorch.model import import_model
from neurosar.importers.pytorch.replay import observe
from neurosar.passes.fold import fold


def converted(case, target, **options):
    example = case.arguments(case.inputs(2, seed=7))
    return neurosar.convert(case.model, example, target, **case.convert_options(), **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_float_equals_snntorch(name, tmp_path):
    case = build(name)
    converted(case, "float").save(tmp_path / "net.h5")
    inputs = case.inputs(10)
    expected = case.expected(inputs)
    run = neurosar.simulate(neurosar.load(tmp_path / "net.h5"), inputs)
    assert np.ptp(expected) > 0
    assert_allclose(case.as_returned(run.output), expected, atol=1e-4)
    layout = (1, 0, 2) if case.returns == "batch-first" else range(expected.ndim)
    assert_allclose(run.result, expected.transpose(*layout), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_loihi2_is_close_or_refuses_by_name(name):
    case = build(name)
    if case.refused:
        with pytest.raises(NeurosarError, match=f"loihi2 cannot run layer .*{case.refused}"):
            converted(case, "loihi2")
        return
    inputs = case.inputs(40)
    expected = case.expected(inputs)
    network = converted(case, "loihi2")
    run = neurosar.simulate(network, inputs)
    assert not any(layer.overflows.any() for layer in run.layers.values())
    agreements = [layer.own_spike_agreement for layer in network.fidelity]
    assert min(each for each in agreements if each is not None) > 0.8
    if name.isdecimal():  # deep random networks are chaotic, so only their start can be compared
        assert network.fidelity[0].spike_agreement > 0.95
        return
    found = case.as_returned(run.output)
    if found.ndim == run.output.ndim:
        found, expected = found.sum(0), expected.sum(0)
    assert np.abs(found - expected).mean() < 0.1 * np.abs(expected).mean() + 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "still_image",
        "batch_first",
        "sequential_with_hidden_state",
        "one_step_with_explicit_state",
        "two_inputs",
    ],
)
def test_a_shape_serves_in_place_of_an_example(name):
    case = build(name)
    network = neurosar.convert(case.model, target="float", input_shape=case.shapes, steps=STEPS)
    inputs = case.inputs(4)
    assert_array_equal(neurosar.simulate(network, inputs).output, case.expected(inputs))


@pytest.mark.parametrize("batch", [1, 5])
def test_a_model_that_insists_on_its_batch_size(batch):
    model = Loop(
        lambda m, x: m.lif(m.fc(x.view(batch, 12))), fc=nn.Linear(12, 4), lif=leaky(threshold=0.1)
    )
    spikes = (torch.rand(6, batch, 3, 4) < 0.5).float()
    network = neurosar.convert(model, spikes, "float")
    assert_array_equal(neurosar.simulate(network, spikes).output, model(spikes).detach())


@pytest.mark.parametrize(("steps", "batch"), [(1, 1), (1, 4), (3, 3), (2, 1)])
def test_examples_whose_axes_look_alike(steps, batch):
    case = build("batch_first")
    network = neurosar.convert(case.model, torch.zeros(batch, steps, 14), "float", steps=steps)
    inputs = case.inputs(4)
    assert_array_equal(
        neurosar.simulate(network, inputs, batch_first=False).output, case.expected(inputs)
    )


def test_the_model_is_left_as_it_was():
    case = build("one_dimensional")
    case.model.train()(*case.inputs(2))
    before = {name: tensor.clone() for name, tensor in case.model.named_buffers()}
    converted(case, "float")
    assert all(module.training and not module._forward_hooks for module in case.model.modules())
    assert all(torch.equal(tensor, before[name]) for name, tensor in case.model.named_buffers())


def test_operations_count_the_models_own_synapses():
    """One spike in a corner, through padding, an average pool and a weight of zero."""
    conv = nn.Conv2d(1, 2, 3, padding=1, bias=False)
    nn.init.zeros_(conv.weight)
    model = in_a_row(conv, nn.AvgPool2d(2), leaky(), nn.MaxPool2d(2))
    spikes = np.zeros((1, 2, 1, 4, 4), np.float32)
    spikes[0, 0, 0, 0, 0] = spikes[0, 1, 0, 1, 1] = 1
    run = neurosar.simulate(neurosar.convert(model, spikes, "float", steps=1), spikes)
    assert run.synaptic_ops.tolist() == [2 * 4, 2 * 9]
    assert run.layers["layers.2"].synaptic_events.ravel().tolist() == [2 * 1, 2 * 4]
    assert run.neuron_updates.tolist() == [8, 8]


@pytest.mark.parametrize(
    "step", [lambda x, t: x[t], lambda x, t: x[t : t + 1][0], lambda x, t: x[None][0][t][...]]
)
def test_plain_indexing(step):
    class Indexed(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.lif = nn.Linear(6, 4), snn.Leaky(0.9, threshold=0.1)

        def forward(self, x):
            mem, found = self.lif.reset_mem(), torch.zeros(2, len(x), x.shape[1], 4)
            for t in range(len(x)):
                found[0][t], mem = self.lif(self.fc(step(x, t)), mem)
            return found[0]

    model, spikes = Indexed(), (torch.rand(5, 2, 6) < 0.5).float()
    run = neurosar.simulate(neurosar.convert(model, spikes, "float"), spikes)
    assert_array_equal(run.output, model(spikes).detach())


def summed_in_parts(x):
    first, second = torch.zeros(2, *x.shape)
    first += x
    second += x.flip(1)
    return first + second


def scattered(x):
    found = torch.zeros(x.shape)
    found[:, [5, 3, 1]] = x[:, :3]
    found[:, ::2].copy_(x[:, 3:])
    found[:, :2].mul_(2)
    return found


def with_new_data(x):
    x.data = x.data * 3
    return x


def with_unused_results(x):
    x.unfold(1, 2, 2), x.hsplit(2), x[x > 0].mean(), x.max(1), x.to_sparse(), str(x)
    return x


MOVES = {
    "sums that start as parts of one tensor": summed_in_parts,
    "writes into parts": scattered,
    "refused results that nothing uses": with_unused_results,
    "copies": lambda x: x.T.contiguous().T.double().roll(1, 1)[:, [0, 0, 1, 2, 4, 5]].float(),
    "data that is replaced": with_new_data,
    "an expanded constant": lambda x: x + torch.linspace(0, 0.1, 6).expand_as(x),
    "circular padding": lambda x: F.pad(x[:, None, :4], (1, 1), mode="circular")[:, 0],
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("is_inferring", [False, True])
def test_values_are_followed_through_memory(name, is_inferring):
    torch.manual_seed(0)
    model = Loop(
        lambda m, x: m.lif(MOVES[name](m.fc(x))), fc=nn.Linear(6, 6), lif=leaky(threshold=0.2)
    )
    spikes = (torch.rand(5, 2, 6) < 0.5).float()
    with torch.inference_mode(is_inferring):
        network = neurosar.convert(model, spikes, "float")
    with torch.no_grad():
        expected = model(spikes)
    assert expected.any()
    assert_array_equal(neurosar.simulate(network, spikes).output, expected)


def test_an_unsupported_operation_differs_in_kind_from_a_wrong_example():
    model = with_step(lambda m, x: m.lif(m.fc(x).lgamma()))
    with pytest.raises(UnsupportedError, match="'lgamma'"):
        neurosar.convert(model, torch.zeros(5, 2, 6), "float")
    with pytest.raises(NeurosarError, match="fails on input") as caught:
        neurosar.convert(model, torch.zeros(5, 2, 7), "float")
    assert not isinstance(caught.value, UnsupportedError)


def test_an_unused_head_is_named():
    model = Sequence(0, lambda m, spikes, _: (torch.stack(spikes), m.head(spikes[-1])))
    network = neurosar.convert(model, torch.zeros(4, 2, 14), "float")
    assert network.notes == (
        "'head' is left out: no neuron and no part of the chosen output depends on it.",
    )


class Quirky(snn.Leaky):
    def forward(self, x):
        return super().forward(x * 1.01)


def with_step(step, **layers):
    return Loop(step, fc=nn.Linear(6, 6), lif=leaky(), **layers)


def hidden_change(m, x):
    current = m.fc(x)
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        current.mul_(0.9)
    return m.lif(current)


def changed_by_an_operator(m, x):
    with torch._C.DisableTorchFunction():
        scaled = x * 0.9
    return m.lif(m.fc(scaled))


def forgetful(m, x):
    m.lif.reset_mem()
    return m.lif(m.fc(x))


def clamped(m, x):
    m.lif.mem = m.lif.mem.clamp(min=0)
    return m.lif(m.fc(x))


def leaky_readout(m, spikes, _):
    found = [m.head(spikes[0])]
    for each in spikes[1:]:
        found.append(0.9 * found[-1] + m.head(each))
    return torch.stack(found), found[-1], torch.stack(spikes)[2:].sum(0)


@pytest.mark.parametrize("output", range(3))
def test_a_readout_by_hand_holds_for_any_length(output):
    torch.manual_seed(0)
    model = Sequence(0, leaky_readout)
    network = neurosar.convert(model, torch.zeros(7, 2, 14), "float", output=output)
    for steps in (7, 20):
        x = (torch.rand(steps, 5, 14) < 0.5).float()
        wanted = model(x)[output].detach()
        assert wanted.any()
        assert_allclose(neurosar.simulate(network, x).result, wanted, atol=1e-5)


def test_a_bias_on_a_sum_fixes_the_steps():
    network = converted(build("linear_head_on_counts"), "float")
    with pytest.raises(NeurosarError, match="holds for 9 steps only"):
        neurosar.simulate(network, np.zeros((5, 1, 14)))


def remembering(decay):
    def step(m, x):
        now = m.fc(x)
        current = now + 0.5 * now + (0 if m.before is None else 0.5 * m.before)
        m.before = current if decay else now
        return m.lif(current)

    return Loop(step, fc=nn.Linear(6, 4, bias=False), lif=leaky(), before=None)


def test_a_synapse_counts_once_however_often_its_result_is_used():
    spikes, model = torch.ones(8, 1, 6), remembering(decay=False)
    run = neurosar.simulate(neurosar.convert(model, spikes, "float"), spikes)
    assert model.before is None
    assert_array_equal(run.output, model(spikes).detach())
    assert run.synaptic_ops.tolist() == [8 * 6 * 4]


def test_a_whole_sequence_as_the_example_of_a_one_step_model():
    model = nn.Sequential(nn.Linear(6, 4), leaky())
    network = neurosar.convert(model, torch.zeros(5, 2, 6, dtype=torch.bool), "float", steps=5)
    assert network.inputs[0].shape == (6,)


UNUSUAL = {
    "a current that the model keeps by hand": lambda: remembering(decay=True),
    "a ReLU before neurons": lambda: with_step(lambda m, x: m.lif(m.fc(x).relu())),
    "LayerNorm": lambda: with_step(lambda m, x: m.lif(m.norm(m.fc(x))), norm=nn.LayerNorm(6)),
    "a softmax of spikes": lambda: with_step(lambda m, x: m.lif(m.fc(x)).softmax(1)),
    "Alpha": lambda: in_a_row(snn.Alpha(0.9, 0.8, init_hidden=True)),
    "state_quant": lambda: in_a_row(nn.Linear(6, 6), leaky(state_quant=torch.round)),
    "a subclass": lambda: in_a_row(nn.Linear(6, 6), Quirky(0.9, init_hidden=True)),
    "neurons that are reset in each step": lambda: with_step(forgetful),
    "a membrane that is changed between steps": lambda: with_step(clamped),
    "addmm": lambda: with_step(lambda m, x: m.lif(torch.addmm(m.fc.bias, x, m.fc.weight.T))),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_what_is_no_plain_stack_of_layers_equals_the_model(name):
    torch.manual_seed(0)
    model = UNUSUAL[name]()
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.data *= 4
    network = neurosar.convert(model, torch.zeros(5, 2, 6), "float")
    for steps in (5, 23):
        x, model.before = (torch.rand(steps, 7, 6) < 0.5).float(), None
        wanted = model(x).detach().numpy()
        assert np.ptp(wanted)
        assert_allclose(neurosar.simulate(network, x).result, wanted, atol=1e-5)


@pytest.mark.parametrize("noisy", [torch.bernoulli, lambda x: 0.3 * torch.randn_like(x) + x])
def test_noise_gives_the_models_rates(noisy):
    torch.manual_seed(0)
    model = Loop(lambda m, x: m.lif(noisy(x)), lif=leaky(0.5))
    x = torch.linspace(0.1, 0.9, 6).expand(40, 200, 6)
    found = neurosar.simulate(neurosar.convert(model, x[:5, :2], "float"), x).result
    assert found[:, 0].tolist() != found[:, 1].tolist()
    assert_allclose(found.mean((0, 1)), model(x).mean((0, 1)), atol=0.02)


REFUSALS = {
    r"'lgamma' in layer 'act' \(Loop\) \(test_snntorch_import.py, line \d+\)": lambda: with_step(
        lambda m, x: m.lif(m.act(m.fc(x)[None])[0]), act=Loop(lambda m, x: x.lgamma())
    ),
    "needs running statistics": lambda: with_step(
        lambda m, x: m.lif(m.norm(x)), norm=nn.BatchNorm1d(6, track_running_stats=False)
    ),
    "pass training=self.training": lambda: with_step(lambda m, x: m.lif(F.dropout(m.fc(x)))),
    r"value of a tensor is read .* line \d+\) with 'bool'": lambda: with_step(
        lambda m, x: m.lif(m.fc(x) if x.sum() > 3 else x)
    ),
    "over the samples of a batch": lambda: with_step(lambda m, x: m.lif(m.fc(x - x.mean(0)))),
    "differs from the model in layer 'lif'": lambda: with_step(hidden_change),
    r"'mul' in Loop.forward \(test_snntorch_import.py": lambda: with_step(changed_by_an_operator),
    "'sort' in": lambda: with_step(lambda m, x: m.lif(m.fc(x).sort().values)),
    "index that depends on the input": lambda: with_step(lambda m, x: m.lif(x[:, x[0].argsort()])),
    "has no spiking neurons": lambda: nn.GRU(6, 6),
    r"fails on input of shape \[5, \d, 6\]": lambda: in_a_row(nn.Linear(7, 6), leaky()),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_convert_is_refused_by_name(message):
    with pytest.raises(NeurosarError, match=message):
        neurosar.convert(REFUSALS[message](), torch.zeros(5, 2, 6), "float")


def test_a_one_step_model_asks_for_steps():
    with pytest.raises(NeurosarError, match="steps=N"):
        neurosar.convert(build("sequential_with_hidden_state").model, torch.zeros(2, 3, 4, 4))


def test_steps_must_be_those_of_a_loop_inside():
    with pytest.raises(NeurosarError, match="runs 9 steps by itself, but steps is 4"):
        neurosar.convert(build("still_image").model, torch.rand(2, 36), steps=4)


def test_the_check_reaches_the_last_sample_when_it_takes_one_at_a_time(monkeypatch):
    monkeypatch.setattr("neurosar.engine.backend._RECORDED_BYTES", 1)
    model = in_a_row(nn.Linear(6, 6), leaky())
    trace = import_model(model, None, None, None, (6,), None, 1, 5, 0)
    observed = observe(trace, trace.probes(3))
    check_import(fold(trace.network), [observed], "probes")
    observed.voltages["layers.1"][0, -1] += 0.01
    with pytest.raises(NeurosarError, match=r"in layer 'layers\.1', on probes: in step 0"):
        check_import(fold(trace.network), [observed], "probes")


@pytest.mark.parametrize("register", ["register_forward_pre_hook", "register_forward_hook"])
def test_a_hook_on_the_model_itself_is_followed(register):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 4), snn.Leaky(0.9, 0.3, init_hidden=True))
    getattr(model, register)(lambda _, given, *result: (result or given)[0] * 2)
    x = (torch.rand(5, 3, 6) < 0.5).float()
    run = neurosar.simulate(neurosar.convert(model, x[0], "float", steps=5), x)
    assert run.result.any()
    assert_array_equal(run.result, torch.stack([model(step) for step in x]).detach())


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda layer, x: torch.sparse.mm(x.to_sparse(), layer.weight.T), "'to_sparse'"),
        (lambda layer, x: layer(x.to_sparse().to_dense()), "'to_sparse'"),
    ],
)
def test_weights_that_are_applied_in_another_way_are_refused_by_name(apply, message):
    class Other(nn.Module):
        def forward(self, x):
            return apply(self.plain, x)

    layer = Other()
    layer.plain = nn.Linear(6, 4)
    model = nn.Sequential(layer, snn.Leaky(0.9, init_hidden=True))
    with pytest.raises(UnsupportedError, match=message):
        neurosar.convert(model, torch.eye(6), "float", steps=4)
