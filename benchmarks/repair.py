"""The tutorials' convolutional network on MSTAR, with and without a repair.

Usage: python benchmarks/repair.py FOLDER CHECKPOINT [CASE ...]
FOLDER holds data/mstar/train.npz and test.npz. The checkpoint is trained if it is not there.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from repair_model import Tutorial, train
from timing import header, row

import neurosar

CASES = {
    "loihi2": {"target": "loihi2"},
    "loihi1": {"target": "loihi1"},
    "3-bits": {"target": "loihi2", "weight_bits": 3},
}


def load(folder: str, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    arrays = np.load(Path(folder) / "data" / "mstar" / f"{part}.npz")
    return torch.tensor(arrays["images"]) / 255, torch.tensor(arrays["labels"]).long()


def main(folder: str, checkpoint: str, *cases: str) -> None:
    (images, labels), (test_images, test_labels) = load(folder, "train"), load(folder, "test")
    if not Path(checkpoint).exists():
        torch.save(train(images, labels).state_dict(), checkpoint)
    findings = []
    header("Case", "Model", "Repaired", "Same answer", "Seconds", "CPU seconds")
    for case in cases or CASES:
        model, start, cpu = Tutorial(images.shape[-1]), time.perf_counter(), time.process_time()
        network = neurosar.convert(
            model, images[:2], checkpoint=checkpoint, data=images, repair=True, **CASES[case]
        )
        seconds = time.perf_counter() - start, time.process_time() - cpu
        run = neurosar.simulate(network, test_images, compare=True)
        before, after, right = run.original_predictions, run.predictions, test_labels.numpy()
        shares = [(a == b).mean() for a, b in ((before, right), (after, right), (before, after))]
        row(case, *(f"{each:.1%}" for each in shares), *(f"{each:.0f}" for each in seconds))
        findings += [f"{case}: {each}" for each in network.findings if each.code == "repaired"]
    print("", *findings, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
