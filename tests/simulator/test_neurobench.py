import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn
from user_models import STEPS, build

import neurosar


@pytest.mark.parametrize("name", ["sequential_with_hidden_state", "pooled_currents"])
def test_operation_counts_equal_neurobenchs(name):
    models = pytest.importorskip("neurobench.models")
    metrics = pytest.importorskip("neurobench.metrics.workload")
    case = build(name)
    for parameter in case.model.eval().parameters():
        parameter.data *= torch.rand_like(parameter) < 0.7
    [inputs] = case.inputs(5)
    network = neurosar.convert(case.model, inputs[0], "float", steps=STEPS)
    found = neurosar.effective_operations(network, inputs)

    model, data = models.SNNTorchModel(case.model), (inputs.transpose(0, 1), None)
    model.register_hooks()
    with torch.no_grad():
        output = model(data[0])
        assert metrics.SynapticOperations()(model, output, data) == {
            "Effective_ACs": found.accumulates.mean(),
            "Effective_MACs": found.multiply_accumulates.mean(),
            "Dense": found.dense.mean(),
        }
        sparsity = metrics.ActivationSparsity()(model, output, data)
    assert found.activation_sparsity.mean() == pytest.approx(sparsity)


def pruned_model():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(12, 20),
        nn.BatchNorm1d(20),
        snn.Synaptic(0.5, 0.75, init_hidden=True),
        nn.Linear(20, 2, bias=False),
        snn.Leaky(0.5, reset_mechanism="zero", init_hidden=True, output=True),
    )
    for layer in (model[0], model[3]):
        layer.weight.data = (torch.randn_like(layer.weight) * 3).round() / 4
    return model.eval()


def theirs(model, samples, labels, after, correctness):
    """What NeuroBench's own Benchmark gives, a sample at a time."""
    models = pytest.importorskip("neurobench.models")
    static = pytest.importorskip("neurobench.metrics.static")
    workload = pytest.importorskip("neurobench.metrics.workload")
    benchmarks = pytest.importorskip("neurobench.benchmarks")
    names = "ActivationSparsity", "ActivationSparsityByLayer", "SynapticOperations"
    names += "MembraneUpdates", "NeuronOperations", *correctness
    metrics = (
        [static.Footprint, static.ParameterCount, static.ConnectionSparsity],
        [getattr(workload, name) for name in names],
    )
    loader = torch.utils.data.DataLoader(list(zip(samples, labels, strict=True)))
    wrapped = models.SNNTorchModel(model)
    return benchmarks.Benchmark(wrapped, loader, [], [after], metrics).run(quiet=True)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["count", "regression sum"])
def test_the_whole_set_equals_neurobenchs_on_samples_of_unequal_lengths(task, tmp_path):
    model = pruned_model()
    samples = [(torch.rand(steps, 12) < 0.3).float() for steps in (9, 14, 9, 5, 20, 11)]
    if task == "count":
        labels, correctness = torch.tensor([0, 1, 1, 0, 1, 0]), ["ClassificationAccuracy"]
    else:
        labels, correctness = 1 + 4 * torch.rand(6, 2), ["MSE", "R2", "SMAPE"]

    def after(spikes):
        return spikes.sum(1).argmax(1) if task == "count" else spikes.sum(1)

    expected = theirs(model, samples, labels, after, correctness)
    # The state that this left in the neurons is no part of the footprint.
    neurosar.convert(model, samples[0][:2], steps=9).save(tmp_path / "net.h5")
    network = neurosar.load(tmp_path / "net.h5")
    found = neurosar.neurobench(network, samples, labels=labels, readout=task)
    assert found.keys() == expected.keys()
    assert 0 < found["ConnectionSparsity"] < 1
    assert 0 < found["ActivationSparsityByLayer"]["4"] < 1
    for name, figure in expected.items():
        assert found[name] == pytest.approx(figure, rel=1e-5), name


def test_relu_and_sigmoid_modules_count_as_activations(tmp_path):
    torch.manual_seed(0)
    relu, lif = nn.ReLU(), snn.Leaky(0.5, threshold=0.2, init_hidden=True)
    model = nn.Sequential(nn.Linear(4, 6), relu, nn.Linear(6, 5), nn.Sigmoid(), lif)
    given = torch.randn(7, 3, 4)
    neurosar.convert(model, given[0], "float", steps=7).save(tmp_path / "net.h5")
    found = neurosar.neurobench(neurosar.load(tmp_path / "net.h5"), given)
    silent = int((torch.stack([model(step) for step in given]) == 0).sum())
    zeros = int((model[:2](given) == 0).sum())
    assert zeros
    assert found["ActivationSparsity"] == pytest.approx((zeros + silent) / (21 * 16))
    by_layer = {"1": zeros / (21 * 6), "3": 0, "4": silent / (21 * 5)}
    assert found["ActivationSparsityByLayer"] == pytest.approx(by_layer)


def test_figures_that_need_a_torch_module_are_none_for_a_nir_file(tmp_path):
    model = pruned_model()
    model[4] = snn.Leaky(0.5, init_hidden=True, output=True)
    spikes = np.random.default_rng(0).random((7, 3, 12)) < 0.3
    network = neurosar.convert(model, torch.ones(2, 12), "float", steps=7)
    neurosar.export(network, tmp_path / "net.nir", dt=1.0)
    back = neurosar.convert(tmp_path / "net.nir", target="float")
    missing = dict.fromkeys(["Footprint", "ParameterCount", "NeuronOperations"])
    assert neurosar.neurobench(back, spikes) == neurosar.neurobench(network, spikes) | missing
