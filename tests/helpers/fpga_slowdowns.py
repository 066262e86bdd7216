"""Searches a random CNN with ever narrower words and on ever larger devices.

As a script, it measures how often that gives a slower design:

    python tests/helpers/fpga_slowdowns.py SEEDS
"""

import math
import sys
from itertools import combinations

import numpy as np
from fpga_networks import random_cnn

from neurosar.errors import NeurosarError
from neurosar.fpga.design import Words
from neurosar.fpga.search import compare
from neurosar.targets.fpga import Fpga, load_fpga

WIDTHS, SCALES = (20, 16, 12, 8, 5), (0.3, 0.5, 1, 4)


def scaled(fpga, scale):
    content = fpga.model_dump()
    for section, entry in ("dsp", "blocks"), ("ram", "blocks"), ("logic", "cells"):
        content[section][entry]["value"] = int(content[section][entry]["value"] * scale)
    return Fpga.model_validate(content)


def slowdowns(seed):
    """The cycles of each method over its cycles with wider words, or on a smaller device."""
    cnn = random_cnn(np.random.default_rng(seed))
    fpga = load_fpga(("zynq7020", "zcu102")[seed % 2])
    chains = [(bits, 1) for bits in WIDTHS], [(16, scale) for scale in SCALES]
    found = {
        (bits, scale): compare(cnn, scaled(fpga, scale), words=Words.of(bits))
        for bits, scale in {*chains[0], *chains[1]}
    }
    return {
        (method, before, after): cycles(found[after][method]) / cycles(choice)
        for chain in chains
        for before, after in combinations(chain, 2)
        for method, choice in found[before].items()
        if cycles(choice) < math.inf
    }


def cycles(choice):
    if isinstance(choice, NeurosarError):
        return math.inf
    return sum(each.cycles for each in choice.counts.values())


if __name__ == "__main__":
    ratios = {
        (seed, *pair): ratio
        for seed in range(int(sys.argv[1]))
        for pair, ratio in slowdowns(seed).items()
    }
    for limit in (1, 1.01, 1.05):
        print(f"Over {limit}: {sum(each > limit for each in ratios.values())} of {len(ratios):,}")
    for pair in sorted(ratios, key=ratios.get, reverse=True)[:30]:
        print(f"{ratios[pair]:.4f}", *pair)
