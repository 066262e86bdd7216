"""Does the circuit, in Verilator, equal the emulator?

python benchmarks/rtl_agreement.py [--seed N] [--designs 4] [--only SET]

Without a seed, the random designs and layers come from a fresh one, which is printed. `resnet`
needs timm and scikit-learn, and downloads timm/resnet18.a1_in1k. `extremes` runs only if named.
"""

import argparse
import secrets
import sys
from collections import Counter
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import header, row

from neurosar import rtl
from neurosar.fpga.design import Dram, Plan, Words
from neurosar.fpga.graph import Conv
from neurosar.fpga.resources import dram_of
from neurosar.fpga.search import choose
from neurosar.rtl.samples import default_design, resnet_layer, sample_cases, square
from neurosar.targets.fpga import load_fpga

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from circuits import design_of, overdriven, random_case

FAST, SLOW = Dram(1024), Dram(16)


def chosen():
    design = design_of(32, 2, 3, input_depth=2048, accumulator_depth=4096, overlap_depth=4096)
    cases = []
    for size, p, spectra, dram in (
        (8, 1, "stored", FAST),
        (8, 2, "on-chip", SLOW),
        (16, 1, "on-chip", FAST),
        (16, 2, "stored", SLOW),
        (32, 1, "stored", SLOW),
        (32, 2, "stored", FAST),
    ):
        plan = Plan("split-composite", size, p, blocks=3, output_groups=2, spectra=spectra)
        cases.append(rtl.Case.of("chosen", square(7, 8, 33), design, plan, dram))
    yield design, cases

    design = design_of(8, 8, 4, Words.of(8), weight_rows=4)
    yield design, sample_cases(design, dram_of(load_fpga("zcu102")))


def large():
    design = design_of(64, 1, 1, input_depth=8192, accumulator_depth=16384, overlap_depth=16384)
    cases = []
    for index, (size, p) in enumerate([(16, 4), (32, 4), (32, 8), *product([64], [1, 2, 4, 8])]):
        spectra = "on-chip" if index % 2 else "stored"
        plan = Plan("split-composite", size, p, blocks=2, output_groups=2, spectra=spectra)
        cases.append(rtl.Case.of("large", square(2, 3, size + 1), design, plan, FAST))
    yield design, cases


def extremes():
    design, rng = design_of(4, 22, 3, Words.of(6), weight_rows=11), np.random.default_rng(5)
    yield design, [random_case(rng, design, 3000) for _ in range(10)]

    depths = {"input_depth": 1 << 18, "accumulator_depth": 1 << 18, "overlap_depth": 1 << 17}
    design, cases = design_of(512, 1, 1, **depths), []
    for size, p, side, spectra in (
        (128, 1, 127, "on-chip"),
        (128, 32, 65, "stored"),
        (256, 4, 100, "stored"),
        (512, 1, 300, "stored"),
    ):
        plan = Plan("split-composite", size, p, spectra=spectra)
        cases.append(rtl.Case.of("extreme", square(1, 1, side), design, plan, Dram(256)))
    yield design, cases


def drawn(rng, count):
    for index in range(count):
        activation, weight = rng.integers(4, 21, 2).tolist()
        spectrum = max(activation, weight) + int(rng.integers(2, 11))
        words = Words(
            activation=activation,
            weight=weight,
            spectrum=spectrum,
            twiddle=int(rng.integers(8, 25)),
            accumulator=min(spectrum + weight + int(rng.integers(-2, 9)), 60),
        )
        size, in_lanes, out_lanes = (8, 16, 32)[index % 3], *rng.integers(1, 6, 2).tolist()
        rows = int(rng.choice([n for n in range(1, 6) if in_lanes % n == 0]))
        names = "input_depth", "accumulator_depth", "overlap_depth"
        depths = dict(zip(names, rng.integers(size**2, 8 * size**2, 3).tolist(), strict=True))
        design = design_of(size, in_lanes, out_lanes, words, weight_rows=rows, **depths)
        cases = [random_case(rng, design, 60_000) for _ in range(20)]
        yield design, cases + [overdriven(case, 4) for case in cases[:5]]


def resnet():
    """layer1.0.conv1, with what the layers before make of a photograph, as the search plans it."""
    import timm
    import torch
    from pretrained_cnn import crops

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    with torch.no_grad():
        x = model.maxpool(model.act1(model.bn1(model.conv1(crops(1, model.pretrained_cfg)))))
        folded = torch.nn.utils.fuse_conv_bn_eval(model.layer1[0].conv1, model.layer1[0].bn1)
        expected = folded(x).relu().numpy()
    scale = 32767 / float(x.max())
    conv = Conv(folded.weight.detach().numpy(), folded.bias.detach().numpy() * scale)
    inputs = np.rint(x.numpy() * scale).astype(int)

    fpga, cnn = load_fpga("zynq7020"), resnet_layer()
    design = default_design(fpga)
    [plan] = choose(cnn, fpga, method="split-composite", design=design).plans.values()
    settings = square(64, 64, 56), design, plan, dram_of(fpga)
    case = rtl.Case.of("ResNet18, pretrained", *settings, relu=True, conv=conv, inputs=inputs)
    step = np.abs(conv.weight).max() / np.abs(case.conv.weight).max()
    error = np.abs(case.outputs * step / scale - expected).max()
    print(f"ResNet18's layer differs from torch by {error / expected.max():.1e} of its peak.\n")
    yield design, [case, *sample_cases(design, dram_of(fpga))[1:]]


def bound(case):
    """By the DRAM if it is busy for longer than any stage that computes."""
    stages = case.counts.stages
    moving = [each for each in stages if each.name.startswith(("load", "store"))]
    computing = max(each.busy for each in stages if each not in moving)
    return "memory" if sum(each.busy for each in moving) > computing else "compute"


def features(case):
    layout = case.layer.layout
    axes = layout.rows, layout.columns
    yield from (f"FFT size {layout.size}", f"p = {layout.plan.p}", f"{bound(case)}-bound")
    yield f"{layout.plan.spectra} spectra"
    present = {
        "partial tiles": any(each.inputs[-1] < each.side for each in axes),
        "strides": any(each.axis.stride > 1 for each in axes),
        "dilation": any(each.axis.dilation > 1 for each in axes),
        "groups": layout.shape.groups > 1,
        "batches": layout.batch > 1,
        "saturation": bool(case.layer.run(case.inputs)[1]),
    }
    yield from (name for name, has in present.items() if has)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--designs", type=int, default=4)
    parser.add_argument("--only", choices=["resnet", "chosen", "large", "random", "extremes"])
    given = parser.parse_args()
    rng = np.random.default_rng(given.seed)
    sets = {"resnet": resnet(), "chosen": chosen(), "large": large()}
    sets["random"] = drawn(rng, given.designs)
    if given.only == "extremes":
        sets["extremes"] = extremes()
    work = [(name, *each) for name in sets if given.only in (None, name) for each in sets[name]]

    print(f"Seed {given.seed}\n")
    header(
        *("set", "FFT size", "lanes", "bits", "layers", "outputs"),
        *("cycles, emulated", "cycles, circuit", "layers that differ"),
    )
    seen, differences = Counter(), []
    for name, design, cases in work:
        with TemporaryDirectory() as folder:
            checks = rtl.write(folder, design, layers=cases).verify(jobs=1)
        row(
            name,
            design.fft.size,
            f"{design.fft.in_lanes} x {design.fft.out_lanes}",
            "/".join(map(str, design.words.model_dump().values())),
            len(cases),
            f"{sum(check.circuit.get('compared outputs', 0) for check in checks):,}",
            f"{sum(check.emulated['cycles'] for check in checks):,}",
            f"{sum(check.circuit.get('cycles', 0) for check in checks):,}",
            sum(not check.passed for check in checks),
        )
        if name == "resnet":
            print(f"  of which {checks[0].name}: {checks[0].circuit['cycles']:,}", file=sys.stderr)
        seen.update(feature for case in cases for feature in features(case))
        for case, check in zip(cases, checks, strict=True):
            differences += [f"{case.layer.layout}: {each}" for each in check.differences]
    print("\nLayers with: " + ", ".join(f"{name} ({seen[name]})" for name in sorted(seen)))
    sys.exit("\n".join(differences) or 0)


if __name__ == "__main__":
    main()
