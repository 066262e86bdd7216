"""All that a run holds for each step, by name."""

import numpy as np

_OF_LAYERS = ("spikes", "synaptic_ops", "dense_events", "conv_events", "synaptic_events")
_OF_CORES = ("synaptic_events", "active_updates", "idle_updates", "spikes", "messages_in", "hops")


def counts_of(run):
    """Each is [steps, samples, ...], but for the port's, which have the direction first."""
    found = {
        (name, key): getattr(layer, key)
        for name, layer in run.layers.items()
        for key in (*_OF_LAYERS, "neuron_updates", "extra_instructions")
    }
    return found | {("cores", key): getattr(run.cores, key) for key in _OF_CORES if run.cores}


def arrays_of(run):
    """Each is [steps, samples, ...]."""
    found = {"output": run.output} | counts_of(run)
    for name, trace in run.traces.items():
        found |= {("trace", name, key): x for key, x in vars(trace).items() if x is not None}
    for key, each in vars(run.port).items() if run.port else ():
        found["port", key] = np.moveaxis(np.asarray(each), 0, -1)
    return {key: np.asarray(each) for key, each in found.items()}


def overflows_of(run):
    return np.array([layer.overflows for layer in run.layers.values()])
