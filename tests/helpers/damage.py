"""Every reader on damaged copies of a small good file, through the command line.

    python tests/helpers/damage.py FOLDER FLIPS [SAMPLE or WRITER ...]

prints each fault: a crash, a traceback, too much time or memory, or another result without a word.
FOLDER/ends.txt gets every message.
"""

import hashlib
import json
import os
import re
import shutil
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import torch
from forked import command, outcomes
from interruption import CNN, WRITERS, interrupted
from PIL import Image
from places import STORED
from safetensors.torch import save_file
from scene_archives import amplitudes, chip_files, scene_name, ship_list, tiff, zipped

import neurosar

SIMULATE = "simulate network-v2.h5 --chips 0 --threads 1 --data {}"
CONVERT = "convert {} --target float -o out.h5"
WEIGHTS = (
    f"{CONVERT} --model neurosar.sar.siamese:SiamSpikingShipCLSNet --input-shape 2,16,16 --steps 4 "
    "--arg classes=3 --arg shape=2,16,16 --arg fusion=mean-max --arg widths=4,4 --arg hidden=12"
)


class Sample(NamedTuple):
    line: str
    has_checksums: bool
    """Without them, a flipped bit can make another good file."""


SAMPLES = {
    "network-v2.h5": Sample("simulate {} --chips 0 --threads 1 --data data.npz", True),
    "run-v2.h5": Sample("report {}", True),
    "ships.h5": Sample(f"{SIMULATE} --part all", True),
    "data.npz": Sample(SIMULATE, True),
    "packed.npz": Sample(f"{SIMULATE} --limit 2", True),
    "data.h5": Sample(SIMULATE, False),
    "model.nir": Sample(f"{CONVERT} --dt 1e-4 --steps 6", False),
    "netx-v1.net": Sample("convert {} --mapping none -o out.h5", False),
    "model-v1.pt": Sample(CONVERT, True),
    "legacy.pt": Sample(WEIGHTS, False),
    "weights.safetensors": Sample(WEIGHTS, False),
    "hardware-v2.yaml": Sample("report run-v2.h5 --target {}", False),
    "measured.csv": Sample("calibrate {}", False),
    "mapping.yaml": Sample("convert netx-v1.net --mapping {} -o out.h5", False),
    "fpga-run.h5": Sample("report {}", True),
    "cnn.onnx": Sample("fpga {} --method direct --design design-v1.yaml", False),
    "fpga.yaml": Sample("report fpga-run.h5 --target {}", False),
    "design-v1.yaml": Sample(f"{CNN} --design {{}}", False),
    "sweep-v1.yaml": Sample("sweep {} --data dataset-v1.h5 --dry-run", False),
    "scenes.zip": Sample("data prepare {} --size 8 -o out.h5", True),
    "chip.tif": Sample(SIMULATE, False),
    "packed.tif": Sample(SIMULATE, False),
    "chip.png": Sample(SIMULATE, True),
    "chip.jpg": Sample(SIMULATE, False),
}


def write_samples():
    Path("fpga.yaml").unlink(missing_ok=True)
    Path("cnn.py").write_text(
        "import torch\ntorch.manual_seed(0)\nnet = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3))"
    )
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    Path("measured.csv").write_text(f"run,time (ms),energy (uJ)\n{Path.cwd()}/run-v2.h5,0.01,2\n")
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (150, 1, 6, 6), np.uint8)
    arrays = {
        "images": images,
        "labels": np.arange(150) % 3,
        "classes": np.array([b"c", b"a", b"b"]),
    }
    np.savez("data", **{key: array[:9] for key, array in arrays.items()})
    np.savez_compressed("packed", **arrays)
    with h5py.File("data.h5", "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array[:9], compression="gzip")
    neurosar.prepare("data.npz", "ships.h5", size=6)
    for line in (
        "convert netx-v1.net -o net.h5 --save-mapping mapping.yaml",
        "export net.h5 --dt 1e-4 -o model.nir",
        f"{CNN} --design design-v1.yaml -o fpga-run.h5",
        "export fpga-run-v3.h5 -o cnn.onnx",
        "targets zcu102 -o fpga.yaml",
    ):
        assert not (error := command(line)[0]), error
    weights = torch.load("model-v1.pt", weights_only=True)["state_dict"]
    torch.save(weights, "legacy.pt", _use_new_zipfile_serialization=False)
    save_file({name: tensor.clone() for name, tensor in weights.items()}, "weights.safetensors")
    scene = {"Ship.xml": ship_list(range(211000000, 211000006))}
    for index in range(6):
        files = chip_files(index, ["Cargo", "Tanker", "Fishing"][index % 3], amplitudes(8, rng))
        scene |= {name: data for name, data in files.items() if name.startswith("Patch/")}
    Path("scenes.zip").write_bytes(zipped({f"{scene_name(1)}.zip": zipped(scene)}))
    Path("chip.tif").write_bytes(tiff(images[0, 0]))
    Path("packed.tif").write_bytes(tiff(images[0, 0], compression="lzw", tile=(16, 16)))
    for name in ("chip.png", "chip.jpg"):
        Image.fromarray(images[0, 0]).save(name)


def damaged(name, flips):
    """(what was done, the bytes, whether they may be another good file)."""
    whole, rng = Path(name).read_bytes(), np.random.default_rng(flips)
    is_unchecked, is_text = not SAMPLES[name].has_checksums, name.endswith((".yaml", ".csv"))
    yield "empty", b"", False
    if flips > 1:
        yield "zeros", bytes(len(whole)), False
        yield "a web page", b"<!DOCTYPE html>\n<title>Sign in</title>", False
    for other in rng.permutation(list(SAMPLES))[: 1 + flips // 8]:
        yield f"holding {other}", Path(other).read_bytes(), True
    for at in rng.integers(1, len(whole), 1 + flips // 8):
        yield f"cut at {at}", whole[:at], is_text
        yield f"zeros from {at}", whole[:at].ljust(len(whole), b"\0"), is_unchecked
    # Most of a small HDF5 file is padding, so the bytes near others that are set are chosen.
    used = np.flatnonzero(np.convolve(np.frombuffer(whole, np.uint8) > 0, np.ones(5), "same"))
    for at, bit in zip(rng.choice(used, flips), rng.integers(0, 8, flips), strict=True):
        flipped = whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :]
        yield f"bit {bit} of byte {at}", flipped, is_unchecked


def result(name, content):
    """A message, or a digest of all that the command printed and wrote."""
    path, output = Path("given", name), Path("out.h5")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    output.unlink(missing_ok=True)
    Path("out.h5.resume").unlink(missing_ok=True)
    error, printed = command(f"{SAMPLES[name].line.format(path)} --json")
    if error:
        return f"FAULT: {error}" if output.exists() or "out of memory" in str(error) else error
    if faults := [each for each in json.loads(printed).get("skipped", ()) if each["is_fault"]]:
        return f"Error: {faults}"
    printed = re.sub(r'"SHA-256 of the data file.*', "", printed).encode()
    return hashlib.sha256(printed + (output.read_bytes() if output.exists() else b"")).hexdigest()


def campaign(name, flips):
    """(what was done, how it ended) for each damaged copy."""
    clean = result(name, Path(name).read_bytes())
    assert clean.isalnum(), clean
    cases = list(damaged(name, flips))
    ends = outcomes(partial(result, name, content) for _, content, _ in cases)
    for end, (how, _, may_differ) in zip(ends, cases, strict=True):
        if end == clean:
            end = "same"
        elif end.isalnum():
            end = "another" if may_differ else "FAULT: another result"
        yield how, end


if __name__ == "__main__":
    _, folder, flips, *names = sys.argv
    os.chdir(folder)
    torch.set_num_threads(1)  # threads do not survive a fork
    write_samples()
    with Path("ends.txt").open("w", errors="replace") as log:
        for name in names or [*SAMPLES, *WRITERS]:
            tally = Counter()
            for how, end in (campaign if name in SAMPLES else interrupted)(name, int(flips)):
                tally[end.partition(":")[0]] += 1
                line = f"{name}, {how}: {end}"
                print(repr(line), file=log, flush=True)
                if end.startswith("FAULT"):
                    print(line, flush=True)
            print(name, dict(tally), flush=True)
