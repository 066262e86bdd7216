"""Timing that is fair to both sides."""

import time

import torch


def best_seconds(work, at_least=1.5, repeats=3):
    """The fastest of several runs, after one that warms the caches and compiles."""
    work()
    found, end = [], time.perf_counter() + at_least
    while len(found) < repeats or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        found.append(time.perf_counter() - start)
    return min(found)


@torch.no_grad()
def peer_seconds(model, spikes, batch_sizes, at_least=0.7):
    """Seconds a sample at the model's best batch size, and that size."""
    found = []
    for size in batch_sizes:
        batch = spikes[:, :size].contiguous()
        seconds = best_seconds(lambda batch=batch: model(batch), at_least, repeats=2)
        found.append((seconds / batch.shape[1], size))
    return min(found)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))
