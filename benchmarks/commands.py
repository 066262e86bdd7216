"""Every command and API call at its usual size and at ten times that: time and memory (Linux).

python benchmarks/commands.py FOLDER [--only PATTERN] [--work KEEP_THE_INPUTS_HERE]
FOLDER is as for reference.py, with train.npz too. The jobs are in command_jobs.py.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import prepare
from command_jobs import JOBS, LAVA_JOBS, SHOWN
from PIL import Image

_FILE = re.compile(r"[a-z]+-\d+\.\w+")
WARMING = ["samples-141.h5", "layers-10.h5"]
"""Making these fills Numba's cache."""
_TIMED_CALL = """
import time, numpy as np, neurosar
from neurosar import Dataset
{setup}
start = time.perf_counter(), time.process_time()
{call}
print(time.perf_counter() - start[0], time.process_time() - start[1])
"""


class Inputs:
    """Makes the files that jobs name, in the current folder. Each method makes one kind."""

    def __init__(self, folder):
        for name in ("siamese.py", "siamese.pt", "nir/cnn_sinabs.nir"):
            shutil.copyfile(folder / "checkpoints" / name, Path(name).name)
        self.nmnist = folder / "data/nmnist/nmnist.zip"
        shutil.copyfile(Path(__file__).with_name("command_models.py"), "models.py")
        self.ships = folder / "data/sentinel1-ships"
        with np.load(self.ships / "train.npz") as ships:
            self.images, self.labels = ships["images"], ships["labels"]
        self.writers = {job.output(size): (job, size) for job in JOBS for size in job.sizes}

    def provide(self, name):
        if Path(name).exists():
            return
        kind, size, suffix = re.split("[-.]", name)
        if suffix == "pt":
            subprocess.run([sys.executable, "models.py", kind, size, name], check=True)
        elif hasattr(self, kind):
            getattr(self, kind)(int(size), Path(name))
        else:
            measure(*self.writers[name], self)

    def chips(self, count, path):
        rows = np.random.default_rng(0).permutation(max(count, len(self.labels)))[:count]
        rows %= len(self.labels)
        np.savez(path, images=self.images[rows], labels=self.labels[rows])

    def unseen(self, count, path):
        with np.load(self.ships / "test.npz") as ships:
            rows = np.linspace(0, len(ships["labels"]) - 1, count).astype(int)
            np.savez(path, images=ships["images"][rows], labels=ships["labels"][rows])

    def sides(self, side, path):
        tiled = np.tile(self.images[:141], (4, 4))[..., :side, :side]
        np.savez(path, images=tiled, labels=self.labels[:141])

    def flat(self, count, path):
        rng = np.random.default_rng(0)
        np.savez(path, images=rng.random((count, 128)) / 2, labels=rng.integers(0, 3, count))

    def pictures(self, count, path):
        path.mkdir()
        for index in range(count):
            for band, pixels in zip(
                ("vv", "vh"), self.images[index % len(self.images)], strict=True
            ):
                Image.fromarray(pixels).save(path / f"ship{index}_{band}.tif")

    def events(self, count, path):
        with ZipFile(self.nmnist) as real, ZipFile(path, "w") as repeated:
            names = [name for name in real.namelist() if name.endswith(".bin")]
            for index in range(count):
                repeated.writestr(f"{index % 10}/{index}.bin", real.read(names[index % len(names)]))

    def archives(self, count, path):
        prepare.generate(path, count)

    def runs(self, count, path):
        self.provide("samples-141.h5")
        path.mkdir()
        for index in range(count):
            shutil.copyfile("samples-141.h5", path / f"run{index}.h5")

    def points(self, count, path):
        self.provide("deep-10.net")
        self.provide("flat-1000.npz")
        settings = "checkpoint: deep-10.net, data: flat-1000.npz, test: flat-1000.npz, steps: 25"
        path.write_text(f"grid: {{{settings}, target: loihi2, seed: {list(range(count))}}}")


def measure(job, size, inputs):
    """Seconds, CPU seconds of all processes, and the peak MB of the largest."""
    work, written = job.work.format(n=size), job.output(size)
    for name in _FILE.findall(work):
        if name != written:
            inputs.provide(name)
    if written and Path(written).is_dir():
        shutil.rmtree(written)
    if job.is_call:
        setup, _, call = work.rpartition("\n")
        command = ["-c", _TIMED_CALL.format(setup=setup, call=call)]
    else:
        command = ["-m", "neurosar"]
        for word in work.split():
            command += sorted(Path(word).iterdir()) if word.endswith(".each") else [word]
    with tempfile.TemporaryDirectory() as cache:
        # Through GNU time, as a child of our own would start with this process's peak memory.
        done = subprocess.run(
            ["/usr/bin/time", "-f", "%e %U %S %M", sys.executable, *command],
            capture_output=True,
            text=True,
            env=os.environ | ({"NUMBA_CACHE_DIR": cache} if job.is_cold else {}),
        )
    if done.returncode:
        sys.exit(f"{work}\n{done.stdout}{done.stderr}")
    seconds, user, system, kilobytes = map(float, done.stderr.split()[-4:])
    times = map(float, done.stdout.split()[-2:]) if job.is_call else (seconds, user + system)
    return *times, kilobytes / 1024


def title(job):
    if job.is_call:
        return f"`{job.name}()`"
    return re.sub(r"^[a-z -]+?(?=,| from| to| of|$)", r"`\g<0>`", job.name)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a pattern for rows, such as 'convert.*layers'")
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    folder = options.folder.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        (work := options.work or Path(scratch)).mkdir(exist_ok=True)
        os.chdir(work)
        inputs = Inputs(folder)
        for warming in WARMING * (not options.only):
            inputs.provide(warming)
        print("| job | sizes | seconds | CPU seconds | peak MB |\n" + "| --- " * 5 + "|")
        for job in JOBS + LAVA_JOBS * bool(find_spec("lava")):
            if re.search(options.only, f"{title(job)} {job.unit}".replace("`", "")):
                found = zip(*(measure(job, size, inputs) for size in job.sizes), strict=True)
                sizes = " / ".join(SHOWN.get((job.unit, n), f"{n:,}") for n in job.sizes)
                cells = [
                    " / ".join(f"{value:,.{places}f}" for value in values)
                    for values, places in zip(found, (2, 2, 0), strict=True)
                ]
                cells = [title(job), job.unit and f"{sizes} {job.unit}", *cells]
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
