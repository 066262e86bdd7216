"""Every command that writes, on a full disk and under Ctrl-C. `damage.py` runs it."""

import re
import resource
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import numpy as np
from forked import command, outcomes

CNN = "fpga cnn.py:net --input-shape 1,6,6 --method direct"
WRITERS = {
    "convert": "convert netx-v1.net -o out/a.h5 --save-mapping out/a.yaml",
    "simulate": "simulate network-v2.h5 --chips 0 --threads 2 --data data.npz -o out/a.h5",
    "report": "report run-v2.h5 -o out/a.json -o out/a.csv",
    "netx": "export net.h5 -o out/a.net",
    "nir": "export net.h5 --dt 1 -o out/a.nir",
    "onnx": "export fpga-run-v3.h5 -o out/a.onnx",
    "prepare": "data prepare scenes.zip --size 8 -o out/a.h5",
    "train": "train --data data.npz --epochs 1 --steps 2 --arg widths=2, --arg hidden=400 "
    "--arg fusion=none -o out/a.pt --curves out/a.csv",
    "targets": "targets loihi2 -o out/new.yaml",
    "calibrate": "calibrate measured.csv -o out/a.yaml",
    "fpga": f"{CNN} --design design-v1.yaml -o out/a.h5 --save-design out/a.yaml",
}


def written(line, room=None, seconds=0):
    """How the command ends in a folder of old files, and what the folder then holds."""
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    for name in re.findall(r"out/a\.\w+", line):
        Path(name).write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limits[0] if room is None else room, limits[1]))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGVTALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        end = command(line)[0]
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except KeyboardInterrupt:  # just before or after the command
        end = 130
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    # Ctrl-C can also hit the removal of a partial file, which loses nothing.
    passed_over = (".resume", ".part") if seconds else (".resume",)
    kept = (path for path in Path("out").iterdir() if path.suffix not in passed_over)
    return end, {path.name: path.is_file() and path.read_bytes() for path in kept}


def interrupted(name, tries):
    """(what was done, how it ended). Each file must be the old one or the whole new one."""
    line = WRITERS[name]
    assert written(line)[0] == 0, written(line)[0]
    start = time.process_time()
    _, whole = written(line)
    seconds, largest = time.process_time() - start, max(map(len, whole.values()))
    shares = np.random.default_rng(tries).uniform(0.05, 0.95, tries)
    cases = [{"room": int(share * largest)} for share in shares]
    cases += [{"seconds": share * seconds} for share in shares]
    ends = outcomes(partial(written, line, **case) for case in cases)
    for outcome, case in zip(ends, cases, strict=True):
        if isinstance(outcome, str):
            yield case, outcome
            continue
        end, files = outcome
        is_told = str(end).endswith("File too large.") if "room" in case else end in (0, 130)
        spoilt = [key for key, data in files.items() if data not in (b"old", whole.get(key))]
        spoilt += set(re.findall(r"a\.\w+", " ".join(whole))) - files.keys()
        yield case, "kept" if is_told and not spoilt else f"FAULT: {end}, spoiling {spoilt}"
