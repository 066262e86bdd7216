"""The design `b4096` against times measured on a ZCU102. No figure here is a timing of ours.

Usage: python benchmarks/boards.py [--fit]

The measurements are those of README.md in Xilinx/AI-Model-Zoo for Vitis AI 1.1, on the board
0432055-05 with one thread. `--fit` looks only at the two networks that set the two fitted figures.
"""

import sys
from functools import partial

import numpy as np
from board_networks import (
    inception_v1,
    inception_v3,
    mobilenet_v1,
    mobilenet_v2,
    resnet,
    squeezenet,
    vgg,
)
from timing import header, row

import neurosar
from neurosar.targets.fpga import Fpga, load_fpga

# Each network has its builder, and the zoo's GOP and milliseconds.
FITTED = {
    "ResNet18": (partial(resnet, (2, 2, 2, 2)), 3.65, 5.72),
    "VGG16": (partial(vgg, 3), 30.96, 50.43),
}
PREDICTED = {
    "ResNet50": (partial(resnet, (3, 4, 6, 3)), 7.7, 13.74),
    "ResNet101 v1": (partial(resnet, (3, 4, 23, 3), True), 14.4, 23.00),
    "ResNet152 v1": (partial(resnet, (3, 8, 36, 3), True), 21.83, 33.43),
    "VGG19": (partial(vgg, 4), 39.28, 58.35),
    "Inception v1": (inception_v1, 3.16, 6.00),
    "Inception v3": (inception_v3, 11.4, 17.84),
    "MobileNet v1": (mobilenet_v1, 1.14, 3.83),
    "MobileNet v2": (mobilenet_v2, 0.59, 4.66),
    "SqueezeNet": (squeezenet, 0.76, 3.71),
}
VARIANTS = {
    "ResNet50 v1": (partial(resnet, (3, 4, 6, 3), True), 6.97, 12.76),
    "MobileNet v1 0.25, 128": (partial(mobilenet_v1, 0.25, 128), 0.02715, 1.18),
    "MobileNet v1 0.5, 160": (partial(mobilenet_v1, 0.5, 160), 0.15007, 1.73),
    "MobileNet v2 1.4": (
        partial(mobilenet_v2, (48, 24, 32, 48, 88, 136, 224, 448, 1792)),
        1.16,
        6.15,
    ),
}


def emulated(build, target="zcu102"):
    run = neurosar.fpga.emulate(build(), target=target, design="b4096")
    return neurosar.report(run, port=False)


def fit():
    """For each gap between bursts, finds the host's time with the least relative errors."""
    header("burst gap", "host, ms", *FITTED)
    measured, content = (
        np.array([ms for *_, ms in FITTED.values()]),
        load_fpga("zcu102").model_dump(),
    )
    for gap in range(4, 12):
        content["dram"]["burst_gap"]["value"] = gap
        reports = [emulated(build, Fpga.model_validate(content)) for build, *_ in FITTED.values()]
        ours = np.array([1e3 * each.cycles / each.clock for each in reports])
        host = np.average(measured - ours, weights=measured**-2)
        row(gap, f"{host:.2f}", *(f"{each:+.1%}" for each in (ours + host) / measured - 1))


def table(networks):
    header("network", "GOP, zoo", "GOP, ours", "board, ms", "estimate, ms", "error")
    ratios = []
    for name, (build, gop, measured) in networks.items():
        report = emulated(build)
        ours, operations = (
            1e3 * report.latency,
            sum(x.direct_multiplies for x in report.layers) / 5e8,
        )
        ratios.append(ours / measured)
        row(
            name,
            gop,
            f"{operations:.4g}",
            f"{measured:.2f}",
            f"{ours:.2f}",
            f"{ratios[-1] - 1:+.1%}",
        )
    print(f"\nThe median error is {np.median(np.abs(np.array(ratios) - 1)):.1%}.\n")
    return ratios


if __name__ == "__main__":
    if "--fit" in sys.argv:
        fit()
    else:
        table(FITTED)
        ratios = table(PREDICTED) + table(VARIANTS)
        print(f"The board takes {1 / max(ratios):.3f} to {1 / min(ratios):.3f} times the estimate.")
