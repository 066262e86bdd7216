"""The engine's speed on every kind of network, beside its rivals, in under four minutes.

Usage: python benchmarks/speed.py [FOLDER] [--only PART OF A NAME] [--no-compile]

FOLDER is as for reference.py, and adds the reference network. The others are those of shapes.py.
neurosar runs `simulate` on loihi2 with all counters, and each rival runs at its best batch size.
torch.compile comes last, and is left out once the time is nearly up. It keeps what it has compiled,
so a second run gets further.
"""

import argparse
import time
import warnings
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import rivals
import torch
from reference import load_reference, raise_thresholds
from shapes import NETWORKS, batch_sizes, fixed, prepared
from timing import best_seconds, header, row

import neurosar

LAST_START = 215
"""No rival starts compiling after so many seconds."""
AT_LEAST = 0.25


class Work(NamedTuple):
    model: torch.nn.Module
    inputs: torch.Tensor
    sizes: list[int]
    ours: dict[str, float]
    """Seconds a sample, for each row that has these rivals."""


def seconds(network, inputs, **options):
    work = partial(neurosar.simulate, network, inputs, **options)
    return best_seconds(work, 3 * AT_LEAST) / inputs.shape[1]


def of_the_reference(folder):
    model, spikes, labels = load_reference(folder)
    network = neurosar.convert(model, spikes[:, :1])
    ours = {
        "the reference": seconds(network, spikes),
        "the same with labels": seconds(network, spikes, labels=labels),
    }
    one, two = (seconds(network, spikes[:, :1].contiguous(), threads=n) for n in (1, 2))
    print(
        f"One sample of the reference takes {one * 1e3:.2f} ms on one thread and {two * 1e3:.2f} "
        f"ms on two, which is {one / two:.2f} times as fast."
    )
    # The rivals' time does not depend on the activity.
    raise_thresholds(sparse := deepcopy(model), spikes)
    network = neurosar.convert(sparse, spikes[:, :1])
    events = neurosar.simulate(network, spikes).synaptic_ops.mean()
    ours[f"the same at {events / 1e6:.0f} M events"] = seconds(network, spikes)
    return Work(model, spikes, [1, 4, 16], ours)


def of_a_shape(name):
    inputs, network = prepared(case := fixed(name))
    inputs = inputs.contiguous()
    return Work(case.model, inputs, batch_sizes(case), {name: seconds(network, inputs)})


def print_table(works, times, names):
    print("\nMilliseconds a sample, and in brackets how many times neurosar's that is.\n")
    header("work", "neurosar", *names, "lead over the best")
    for work, theirs in zip(works, times, strict=True):
        for name, own in work.ours.items():
            cells = {key: f"{x * 1e3:.3g} ({x / own:.1f})" for key, (x, _) in theirs.items()}
            timed = (cells.get(key, "not timed") for key in names)
            row(name, f"{own * 1e3:.3g}", *timed, f"{min(theirs.values())[0] / own:.1f}")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--only", default="")
    parser.add_argument("--no-compile", action="store_true")
    asked, start = parser.parse_args(), time.monotonic()
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore", neurosar.NeurosarWarning)  # random weights round badly
    works = [of_the_reference(asked.folder)] if asked.folder else []
    works += [of_a_shape(name) for name in reversed(NETWORKS) if asked.only in name]
    times = [rivals.times_on_cpu(*work[:3], False, AT_LEAST) for work in works]
    chosen = rivals.available(with_compile=not asked.no_compile)
    for work, theirs in zip(works, times, strict=True):
        for name in chosen.keys() - theirs.keys() if time.monotonic() < start + LAST_START else ():
            theirs[name] = chosen[name].seconds(*work[:2], [theirs["snnTorch"][1]], AT_LEAST)
    print_table(works, times, list(chosen))
    print(f"\nThis took {time.monotonic() - start:.0f} s.")


if __name__ == "__main__":
    main()
