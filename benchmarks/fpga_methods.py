"""FPGA tables of docs/results.md: emulated cycles and estimated energy, which are no timings.

Usage: python benchmarks/fpga_methods.py [TARGET] [--models [NAME ...]] [--bits 16 8]

`--models` compares FFT with the other methods on whole networks, which needs torchvision and timm.
"""

import argparse
import sys
from itertools import product
from pathlib import Path

from timing import header, row

from neurosar.errors import NeurosarError
from neurosar.fpga import graph
from neurosar.fpga.design import Words
from neurosar.fpga.energy import price
from neurosar.fpga.resources import resources
from neurosar.fpga.search import compare
from neurosar.fpga.search.request import AUTO, FFT_METHODS
from neurosar.targets.fpga import load_fpga

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
from fpga_networks import Builder, resnet18

PARSER = argparse.ArgumentParser()
PARSER.add_argument("target", nargs="?", default="zcu102")
PARSER.add_argument("--models", nargs="*")
PARSER.add_argument("--bits", nargs="+", type=int, default=[16, 8])
ARGUMENTS = PARSER.parse_args()
FPGA = load_fpga(ARGUMENTS.target)
BATCHES = (1, 32)
KERNELS = (3, 5, 7, 11, 15)


def cycles(choice):
    return sum(each.cycles for each in choice.counts.values()) / choice.batch


def joules(choice):
    seconds = cycles(choice) * choice.batch / FPGA.clock_hz
    return sum(price(choice.counts.values(), seconds, FPGA).values()) / choice.batch


def described(design):
    array, fft, used = design.array, design.fft, resources(design, FPGA)
    units = f"array {array.in_lanes} x {array.out_lanes}"
    if fft:
        units += f", FFT {fft.size} with {fft.in_lanes} x {fft.out_lanes}"
    return units, f"{used.dsps:,}", f"{used.ram_blocks:,}"


def methods(by_batch):
    columns = [f"{what}, batch {n}" for n in BATCHES for what in ("cycles", "mJ")]
    header("method", *columns, f"lanes, batch {BATCHES[0]}", "DSP", "RAM")
    for method in by_batch[0]:
        choices = [found[method] for found in by_batch]
        if refusal := next((each for each in choices if isinstance(each, NeurosarError)), None):
            row(method, refusal)
            continue
        figures = [(f"{cycles(each):,.0f}", f"{1e3 * joules(each):.1f}") for each in choices]
        row(f"`{method}`", *sum(figures, ()), *described(choices[0].design))


def layers(cnn, by_batch):
    header("layer", *(f"{what}, batch {n}" for n in BATCHES for what in ("`auto`", "ratio")))
    firsts = {}
    for layer in cnn.layers:
        if layer.name in by_batch[0][AUTO].plans:
            firsts.setdefault(cnn.conv_shape(layer), []).append(layer.name)
    for name, *others in firsts.values():
        cells = []
        for found in by_batch:
            ours, theirs = (found[each].counts[name].cycles for each in (AUTO, "split-composite"))
            method = found[AUTO].plans[name].method
            cells += [f"{ours / found[AUTO].batch:,.0f} {method}", f"{ours / theirs:.2f}"]
        row(name + (f" and {len(others)} more" if others else ""), *cells)


def crossover():
    header("channels", "batch", *(f"{kernel} x {kernel}" for kernel in KERNELS))
    for (channels, groups), batch in product(((4, 1), (64, 1), (256, 1), (64, 64)), BATCHES):
        cells = []
        for kernel in KERNELS:
            cnn = Builder((channels, 32, 32)).conv("conv", channels, kernel, groups=groups).cnn()
            ratios = []
            for objective, measure in (("latency", cycles), ("energy", joules)):
                costs = {True: [], False: []}
                for method, found in compare(cnn, FPGA, batch=batch, objective=objective).items():
                    if method != AUTO and not isinstance(found, NeurosarError):
                        costs[method in FFT_METHODS].append(measure(found))
                ratios.append(min(costs[True]) / min(costs[False]))
            cells.append(" / ".join(f"**{r:.2f}**" if r < 1 else f"{r:.2f}" for r in ratios))
        row(f"{channels}{', depthwise' * (groups > 1)}", batch, *cells)


def replknet():
    """The shapes of RepLKNet-31B as deployed (doi:10.1109/CVPR52688.2022.01166)."""
    net = Builder((3, 224, 224)).conv("stem", 128, 3, 2).conv("stem.1", 128, 3, groups=128)
    for width, depth, kernel in (128, 2, 31), (256, 2, 29), (512, 18, 27), (1024, 2, 13):
        net.conv(f"{width}.widen", width, 1).conv(f"{width}.halve", width, 3, 2, width)
        for block in range(depth):
            mixing, expanding = [(width, 1), (width, kernel, 1, width)], [(4 * width, 1)]
            for part, convs in enumerate((mixing, expanding)):
                name, skip = f"{width}.{block}.{part}", net.last
                for index, conv in enumerate([*convs, (width, 1)]):
                    net.conv(f"{name}.{index}", *conv)
                net.add(name, graph.Add(), net.shapes[skip], net.last, skip)
    return net.pool("pool", 7, 1).conv("head", 1000, 1).cnn()


def openpose():
    """The shapes of OpenPose, whose later stages are dense 7 x 7 (doi:10.1109/CVPR.2017.143)."""
    net = Builder((3, 368, 368))
    for stage, widths in enumerate(([64] * 2, [128] * 2, [256] * 4, [512, 512, 256, 128])):
        if stage:
            net.pool(f"pool{stage}", 2, 2)
        for index, width in enumerate(widths):
            net.conv(f"conv{stage}.{index}", width, 3)
    features = net.last
    for stage in range(6):
        source, convs = (
            net.last,
            [*[(128, 7)] * 5, (128, 1)] if stage else [*[(128, 3)] * 3, (512, 1)],
        )
        for maps in (38, 19):
            for index, conv in enumerate(convs):
                net.conv(f"{stage}.{maps}.{index}", *conv, source=None if index else source)
            net.conv(f"{stage}.{maps}", maps, 1)
        net.add(str(stage), graph.Concat(), (185, 46, 46), f"{stage}.38", net.last, features)
    return net.cnn()


BUILT = {"replknet": replknet, "openpose": openpose}
MODELS = "alexnet", "convnext_tiny", "convmixer_1024_20_ks9_p14", *BUILT


def whole_models(names):
    from neurosar.fpga.importing.sources import import_model

    columns = "without FFT", "FFT where it can run", "`auto`", "its FFT layers"
    header("network", "multiplies in 5 x 5 and up", "bits", *columns)
    for name in names:
        cnn = BUILT[name]() if name in BUILT else import_model(name).cnn
        shapes = [cnn.conv_shape(x) for x in cnn.layers if isinstance(x.operation, graph.Conv)]
        multiplies = [sum(x.multiply_accumulates for x in shapes if x.taps >= n) for n in (25, 1)]
        for bits in ARGUMENTS.bits:
            found = compare(cnn, FPGA, words=Words.of(bits))
            auto, times = found.pop(AUTO), {False: [], True: []}
            for method, each in found.items():
                if not isinstance(each, NeurosarError):
                    times[method in FFT_METHODS].append(cycles(each))
            best = *map(min, times.values()), cycles(auto)
            on_fft = f"{sum(plan.uses_fft for plan in auto.plans.values())} of {len(shapes)}"
            milliseconds = (f"{1e3 * each / FPGA.clock_hz:.1f} ms" for each in best)
            row(name, f"{multiplies[0] / multiplies[1]:.0%}", bits, *milliseconds, on_fft)


if __name__ == "__main__" and ARGUMENTS.models is not None:
    whole_models(ARGUMENTS.models or MODELS)
elif __name__ == "__main__":
    network = resnet18()
    compared = [compare(network, FPGA, batch=batch) for batch in BATCHES]
    print("ResNet18, an image\n")
    methods(compared)
    print("\nCycles of auto an image, and their ratio to those of split-composite\n")
    layers(network, compared)
    print("\nThe best FFT method over the best other one, on 32 x 32: cycles / energy\n")
    crossover()
