"""NeuroBench's whole set of figures (Yik et al. 2025, doi:10.1038/s41467-025-56739-4)."""

from typing import Any

import numpy as np

from neurosar.data.feed import Feed
from neurosar.data.sources import make_feed
from neurosar.network.graph import Network, require_network
from neurosar.network.layers import models_synapses
from neurosar.network.readout import NO_CLASS
from neurosar.network.readout_choice import Asked
from neurosar.runs.results import Results
from neurosar.runs.task_metrics import r2_by_output
from neurosar.simulator.operations import OperationCounter, as_trained

_OPERATIONS_AN_UPDATE = {
    ("Leaky", "subtract"): 4,
    ("Leaky", "zero"): 4,
    ("Synaptic", "subtract"): 6,
    ("Synaptic", "zero"): 8,
    ("Lapicque", "subtract"): 11,
    ("Lapicque", "zero"): 11,
    ("Alpha", "subtract"): 18,
    ("Alpha", "zero"): 24,
}
"""These are all that NeuroBench 2.3.0 defines, in its `NeuronOperations`."""


def neurobench(
    network: Network,
    inputs: object,
    *,
    labels: object = None,
    readout: Asked = None,
    steps: int | None = None,
    batch_first: bool | None = None,
    step_time: float | None = None,
    seed: int = 0,
    part: str | None = None,
    limit: int | None = None,
) -> dict[str, Any]:
    """Work out NeuroBench's figures for a model, as its `Benchmark` does at a batch size of 1.

    They describe the model as it was trained, so they are the same for every target.

    Args:
        network: What `convert` or `load` returned.
        inputs: The input, in any form that `simulate` takes.
        labels: The classes or the targets, if `inputs` do not hold them.
        readout: What the output means, as in `simulate`. It stands for NeuroBench's postprocessor.
        steps: How many steps an image is shown for. The default is the network's own number.
        batch_first: Whether an array is [batch, steps, ...].
        step_time: The seconds of one step, by which events are binned.
        seed: The seed of the Poisson spikes, and of the model's own random numbers.
        part: "train", "test" or "all", of data that has such parts. The default is "test".
        limit: Use only the first so many samples.

    Returns:
        A dict with NeuroBench's own keys: "Footprint" in bytes, "ParameterCount",
        "ConnectionSparsity", "ActivationSparsity", "ActivationSparsityByLayer",
        "SynapticOperations", "MembraneUpdates" and "NeuronOperations". Counts are means over the
        samples. Labels add "ClassificationAccuracy", or "MSE", "R2" and "SMAPE". A figure is None
        where NeuroBench does not define it: the first two without a spiking torch module, and
        "NeuronOperations" for neurons other than snnTorch's Leaky, Synaptic, Lapicque and Alpha.

    Raises:
        NeurosarError: If the input does not suit the network, or its meaning is ambiguous.

    Example:
        ```python
        figures = neurosar.neurobench(network, "test.npz")
        print(figures["SynapticOperations"]["Effective_ACs"], figures["ActivationSparsity"])
        ```
    """
    require_network(network, "neurobench")
    model = as_trained(network)
    feed = make_feed(
        model,
        inputs,
        labels=labels,
        readout=network.readout if readout is None else readout,
        steps=steps,
        seed=seed,
        part=part,
        batch_first=batch_first,
        step_time=step_time,
        limit=limit,
    )
    counter = OperationCounter(model, feed.samples)
    updates = {node.name: 0 for node in model.populations}
    answers: dict[int, np.ndarray] = {}
    for samples, batch in counter.batches(feed, seed, states=True):
        counter.add(samples, batch)
        for name in updates:
            updates[name] += _updates(batch.traces[name].v)
        if feed.labels is not None:
            answers.update(zip(samples.tolist(), _answers(model, feed, batch), strict=True))
    found, size = counter.operations(), model.model_size
    outputs = {name: int(every.sum()) for name, (_, every) in counter.outputs.items()}
    by_module: dict[str, np.ndarray] = {}
    for name, module in counter.activations.items():
        by_module[module] = by_module.get(module, 0) + counter.outputs[name].sum(1)
    return {
        "Footprint": size and size.stored_bytes,
        "ParameterCount": size and size.parameters,
        "ConnectionSparsity": _connection_sparsity(model),
        "ActivationSparsity": float(found.activation_sparsity.mean()),
        "ActivationSparsityByLayer": {name: float(1 - a / b) for name, (a, b) in by_module.items()},
        "SynapticOperations": {
            "Effective_MACs": float(found.multiply_accumulates.mean()),
            "Effective_ACs": float(found.accumulates.mean()),
            "Dense": float(found.dense.mean()),
        },
        "MembraneUpdates": sum(updates.values()) / feed.samples,
        "NeuronOperations": _neuron_operations(model, updates, outputs, feed.samples),
    } | _correctness(feed, answers)


def _updates(voltages: np.ndarray | None) -> int:
    """Every neuron counts in the first step, and later whenever its voltage changes."""
    assert voltages is not None
    return voltages[0].size + int(np.count_nonzero(voltages[1:] != voltages[:-1]))


def _answers(model: Network, feed: Feed, batch: Results) -> np.ndarray:
    feed.readout.require_answers(model.output_shape)
    output = model.signature.apart(batch.output)[0]
    return feed.readout.answers(feed.readout.values(output, None, model.signature))


def _connection_sparsity(model: Network) -> float | None:
    if size := model.model_size:
        zeros, weights = size.zero_connections, size.connections
    else:
        arrays = {id(node.weight): node.weight for node in models_synapses(model)}.values()
        zeros, weights = sum(int((x == 0).sum()) for x in arrays), sum(x.size for x in arrays)
    return round(zeros / weights, 4) if weights else None


def _neuron_operations(
    model: Network, updates: dict[str, int], outputs: dict[str, int], samples: int
) -> dict[str, float] | None:
    modules = model.model_size.neurons if model.model_size else ()
    costs = {name: _OPERATIONS_AN_UPDATE.get((kind, reset)) for name, kind, reset in modules}
    effective = dense = 0
    for name in updates:
        if (cost := costs.get(name.partition("#")[0])) is None:
            return None
        effective, dense = effective + cost * updates[name], dense + cost * outputs[name]
    return {"Effective Neuron Ops": effective / samples, "Neuron Dense Ops": dense / samples}


def _correctness(feed: Feed, answers: dict[int, np.ndarray]) -> dict[str, float]:
    """All but R2 are means of each sample's own figure, so a long sample counts as a short one."""
    if feed.labels is None:
        return {}
    labels = feed.labels if (ends := feed.label_ends) is None else np.split(feed.labels, ends[:-1])
    pairs = [
        (labels[sample], given) if feed.readout.is_per_step else (labels[sample][None], given[None])
        for sample, given in answers.items()
    ]
    if feed.readout.task != "regression":
        right = [(true == given)[true != NO_CLASS] for true, given in pairs]
        return {"ClassificationAccuracy": float(np.mean([x.mean() for x in right if x.size]))}
    pairs = [(true.astype(float), given.astype(float).reshape(true.shape)) for true, given in pairs]
    with np.errstate(invalid="ignore"):
        shares = [np.mean(abs(a - b) / (abs(a) + abs(b))) for a, b in pairs]
    targets, found = (np.concatenate(each) for each in zip(*pairs, strict=True))
    return {
        "MSE": float(np.mean([np.mean((true - given) ** 2) for true, given in pairs])),
        "R2": float(r2_by_output(targets, found).mean()),
        "SMAPE": 200 * float(np.nan_to_num(shares, nan=1).mean()),
    }
