"""Does a CNN keep its answers in the FPGA's fixed point, and how many CPU seconds does that take?

python benchmarks/fixed_point.py answers [METHOD ...] [--model NAME] [--bits 16 8] [--crops 512]
python benchmarks/fixed_point.py seconds [METHOD ...] [--bits 16 8]
python benchmarks/fixed_point.py accuracy FOLDER [--bits 16 8]

`answers` and `seconds` need timm, scikit-learn and scikit-image, and download `--model`. Their
images are seeded crops of the right two thirds of nine photographs, and 64 crops of the left thirds
calibrate. Each row is a call of `emulate` for a ZCU102, at one of the `--bits`, or with the widths
that it chooses under one of the limits `--max-changed`. The methods
`ort-minmax`, `ort-entropy` and `ort-percentile` are ONNX Runtime's static quantiser at 8 bits, with
a scale for each channel of weights. `accuracy` trains a small CNN on the FOLDER's train.npz, and
scores it on test.npz.
"""

import argparse
import time
from collections import Counter
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
import timm
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from pretrained_cnn import logits
from sklearn.datasets import load_sample_images
from timing import header, row
from torch import nn
from torchvision import transforms

import neurosar
from neurosar.fpga.datapath import Datapath, calibrate
from neurosar.fpga.design import Words
from neurosar.fpga.importing import import_cnn
from neurosar.fpga.samples import CALIBRATION_IMAGES
from neurosar.fpga.search import choose
from neurosar.targets.fpga import load_fpga

PHOTOGRAPHS = "astronaut.png chelsea.png coffee.png ihc.png motorcycle_left.png rocket.jpg"
RANGES = {"ort-minmax": "MinMax", "ort-entropy": "Entropy", "ort-percentile": "Percentile"}


def crops(count, settings, side, left, right):
    folder = Path(find_spec("skimage").origin).with_name("data")
    files = [*(folder / name for name in PHOTOGRAPHS.split()), get_sample_data("grace_hopper.jpg")]
    whole = [*map(Image.open, files), *map(Image.fromarray, load_sample_images().images)]
    parts = [x.convert("RGB").crop((x.width * left, 0, x.width * right, x.height)) for x in whole]
    crop = transforms.Compose(
        [
            transforms.RandomResizedCrop(side, scale=(0.05, 1)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(settings["mean"], settings["std"]),
        ]
    )
    torch.manual_seed(0)
    return torch.stack([crop(parts[n % len(parts)]) for n in range(count)])


def chosen(cnn, method, bits, spectra=None):
    choice = choose(cnn, load_fpga("zcu102"), method=method, words=Words.of(bits), spectra=spectra)
    return choice.design, choice.plans, choice.batch


def by_onnx_runtime(model, ranging, images, method):
    from onnxruntime import InferenceSession, SessionOptions, quantization

    class Reader(quantization.CalibrationDataReader):
        def __len__(self):
            return len(ranging)

        def set_range(self, start_index, end_index):
            self.batches = iter(ranging[start_index:end_index].split(1))

        def get_next(self):
            return next(({"x": batch.numpy()} for batch in self.batches), None)

    with TemporaryDirectory() as folder:
        plain, ready, small = (f"{folder}/{name}.onnx" for name in ("plain", "ready", "small"))
        torch.onnx.export(model, ranging[:1], plain, input_names=["x"], dynamo=False)
        quantization.quant_pre_process(plain, ready, skip_symbolic_shape=True)
        quantization.quantize_static(
            ready,
            small,
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[RANGES[method]],
            extra_options={"CalibStridedMinMax": 8},  # or histograms keep all maps of all images
        )
        options = SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.x64quantprecision", "1")  # or AVX2 saturates
        session = InferenceSession(small, options)
        return np.concatenate([session.run(None, {"x": x.numpy()})[0] for x in images.split(1)])


def answers(model, ranging, images, arguments, labels=None):
    expected = logits(model, images).numpy()

    def score(method, bits, found, cycles=""):
        kept = (found.argmax(1) == expected.argmax(1)).sum()
        change = np.sqrt(np.mean((found - expected) ** 2))
        right = "" if labels is None else f"{np.mean(found.argmax(1) == labels):.1%}"
        row(method, bits, f"{kept} of {len(images)}", f"{change:.2g}", right, cycles)

    header("method", "bits", "top-1 answers kept", "rms change of a logit", "accuracy", "cycles")
    score("float", 32, expected)
    for method in arguments.methods:
        if method in RANGES:
            score(method, 8, by_onnx_runtime(model, ranging, images, method))
            continue
        options = {"method": method, "spectra": arguments.spectra, "compare": False}
        settings = [{"bits": each} for each in arguments.bits]
        for setting in settings + [{"max_changed": each} for each in arguments.max_changed]:
            run = neurosar.fpga.emulate(model, images, calibration=ranging, **options, **setting)
            widths = Counter(x.bits or run.design.words.activation for x in run.plans.values())
            bits = ", ".join(f"{bits} in {count} layers" for bits, count in widths.items())
            score(f"{method}, {setting}", bits, run.output, f"{run.cycles:,}")


def seconds(model, ranging, images, arguments):
    cnn, images = import_cnn(model, images.shape[1:]), images.numpy()
    Datapath(cnn, *chosen(cnn, "direct", 16), images[:1]).run(images[:1])
    start = time.process_time()
    seen = calibrate(cnn, ranging.numpy())
    print(f"Calibrating on {len(ranging)} images takes {time.process_time() - start:.1f} s.\n")
    header("method", "bits", "preparing and a first image", "one image", "an image, of 10")
    for method in (each for each in arguments.methods if each not in RANGES):
        for bits in arguments.bits:
            choice, start = chosen(cnn, method, bits, arguments.spectra), time.process_time()
            path = Datapath(cnn, *choice, seen)
            path.run(images[:1])
            found = [time.process_time() - start]
            for count in 1, 10:
                work = partial(path.run, images[:count])
                found.append(min(repeat(work, timer=time.process_time, repeat=3, number=1)) / count)
            row(method, bits, *(f"{each:.3f} s" for each in found))


def trained(images, labels, epochs=12):
    torch.manual_seed(0)
    widths, layers = (images.shape[1], 16, 32, 64, 64), []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 3), nn.BatchNorm2d(outputs), nn.ReLU()]
        layers.append(nn.MaxPool2d(2))
    model = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(int(labels.max()) + 1))
    model(images[:2])
    optimiser = torch.optim.AdamW(model.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, epochs * -(-len(images) // 32))
    for _ in range(epochs):
        for some in torch.randperm(len(images)).split(32):
            optimiser.zero_grad()
            moved = images[some].roll(torch.randint(-3, 4, (2,)).tolist(), (2, 3))
            nn.functional.cross_entropy(model(moved), labels[some]).backward()
            optimiser.step()
            rates.step()
    return model.eval()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["answers", "seconds", "accuracy"])
    parser.add_argument("methods", nargs="*", default=["auto", "ort-minmax"])
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--bits", type=int, nargs="*", default=[16, 8])
    parser.add_argument("--max-changed", type=float, nargs="+", default=[])
    parser.add_argument("--spectra", choices=["stored", "on-chip"])
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--crops", type=int, default=512)
    arguments = parser.parse_args()
    if arguments.table == "accuracy":
        folder, arguments.methods = Path(arguments.methods[0]), parser.get_default("methods")
        train, test = (np.load(folder / f"{part}.npz") for part in ("train", "test"))
        known, scored = (torch.tensor(part["images"]) / 255 for part in (train, test))
        model = trained(known, torch.tensor(train["labels"]).long())
        ranging = known[np.linspace(0, len(known) - 1, CALIBRATION_IMAGES).round()]
        answers(model, ranging, scored, arguments, test["labels"])
    else:
        model = timm.create_model(arguments.model, pretrained=True).eval()
        settings = model.pretrained_cfg, arguments.side
        ranging = crops(CALIBRATION_IMAGES, *settings, 0, 1 / 3)
        scored = crops(arguments.crops if arguments.table == "answers" else 10, *settings, 1 / 3, 1)
        {"answers": answers, "seconds": seconds}[arguments.table](model, ranging, scored, arguments)
