"""Runs the network in this folder on Lava's stock processes. README.md describes the files.

Without --input it runs the samples, and exits with status 1 unless all results are as expected.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from host_side import Arrays, answers, encode, output_of
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2HwCfg, Loihi2SimCfg
from lava.proc.io import sink, source
from scipy.sparse import csr_matrix
from stock_graph import join, make

FOLDER = Path(__file__).resolve().parent


def load() -> dict[str, Any]:
    """graph.json, with the arrays of weights.npz in their places."""
    arrays = np.load(FOLDER / "weights.npz")

    def filled(entry: dict[str, Any]) -> Any:
        if entry.keys() == {"array"}:
            return arrays[entry["array"]]
        if entry.keys() == {"values", "rows", "columns", "size"}:
            return csr_matrix((entry["values"], (entry["rows"], entry["columns"])), entry["size"])
        return {key: tuple(each) if isinstance(each, list) else each for key, each in entry.items()}

    return json.loads((FOLDER / "graph.json").read_text("utf-8"), object_hook=filled)


def build(graph: dict[str, Any], input_port: Any) -> dict[str, Any]:
    """Make and connect the network's processes, and return them by name."""
    made = {name: make(part) for name, part in graph["parts"].items()}
    for sender, receiver in graph["connections"]:
        port = made[sender].out_ports.members[0] if sender in made else input_port
        join(port, made[receiver].in_ports.members[0])
    return made


def run(graph: dict[str, Any], rows: np.ndarray, on_hardware: bool = False) -> Arrays:
    """Play integers [steps, samples, elements] into the graph, sample after sample.

    It returns what the graph lists under "recorded", as [steps, samples, elements].
    """
    steps, interval, samples = graph["steps"], graph["interval"], rows.shape[1]
    length = samples * interval + max(graph["latencies"].values())
    played = np.pad(rows, ((0, interval - steps), (0, 0), (0, 0))).swapaxes(0, 1)
    played = np.pad(
        played.reshape(samples * interval, -1), ((0, length - samples * interval), (0, 0))
    )
    # Lava's axes are the reverse of torch's: (W, H, C, time).
    player = source.RingBuffer(data=played.reshape(length, *graph["input_shape"][::-1]).T)
    made = build(graph, onto_chip(player.s_out, graph) if on_hardware else player.s_out)

    recorders = {}
    for key, (layer, what) in graph["recorded"].items():
        neurons, lag = made[layer], graph["latencies"][layer]
        if what == "spikes":
            recorders[key] = recorder = sink.RingBuffer(shape=neurons.s_out.shape, buffer=length)
            (off_chip(neurons.s_out) if on_hardware else neurons.s_out).connect(recorder.a_in)
        elif not on_hardware:
            every, last = (1, 0) if what == "voltages" else (interval, lag + steps - 1)
            recorders[key] = sink.Read(buffer=length // every + 1, interval=every, offset=last)
            recorders[key].connect_var(neurons.v)

    # Without the tag, Lava would compute in floats and give other spikes.
    config = Loihi2HwCfg() if on_hardware else Loihi2SimCfg(select_tag="fixed_pt")
    player.run(RunSteps(length), config)
    try:
        tapes = {key: recorder.data.get().T for key, recorder in recorders.items()}
    finally:
        player.stop()

    found = {}
    for key, tape in tapes.items():
        layer, what = graph["recorded"][key]
        times = (
            graph["latencies"][layer] + np.arange(steps)[:, None] + interval * np.arange(samples)
        )
        times = times[-1:] // interval if what == "last voltages" else times
        found[key] = tape.reshape(len(tape), -1)[times].astype(np.int32)
    return found


# UNTESTED: the next two functions have never run. They need Intel's extension for Loihi 2.


def onto_chip(port: Any, graph: dict[str, Any]) -> Any:
    from lava.proc.embedded_io import spike

    first = next(graph["parts"][to] for by, to in graph["connections"] if by not in graph["parts"])
    kind = spike.PyToN3ConvAdapter if first["process"] == "Conv" else spike.PyToNxAdapter
    adapter = kind(shape=port.shape, num_message_bits=first["num_message_bits"])
    port.connect(adapter.inp)
    return adapter.out


def off_chip(port: Any) -> Any:
    from lava.proc.embedded_io import spike

    adapter = spike.NxToPyAdapter(shape=port.shape)
    port.connect(adapter.inp)
    return adapter.out


def check(found: Arrays, expected: Arrays) -> bool:
    """Integers must be equal. What the host computes from them may differ in its rounding."""
    is_right = True
    for key, values in found.items():
        room = 1e-4 * np.abs(expected[key]).max() * (values.dtype.kind == "f")
        wrong = np.count_nonzero(~np.isclose(values, expected[key], rtol=0, atol=room))
        print(f"{key!a}: {wrong} of {values.size} differ")
        is_right &= not wrong
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", help="Your own samples: an .npy, or an .npz by input name.")
    parser.add_argument("--output", help="An .npz file for all results.")
    parser.add_argument("--hardware", action="store_true", help="Run on Loihi 2. UNTESTED.")
    options = parser.parse_args()
    graph = load()
    try:
        rows = encode(graph, np.load(options.input or FOLDER / "samples.npz"))
    except (OSError, ValueError) as error:
        sys.exit(f"Error: {error}")
    try:
        found = run(graph, rows, options.hardware)
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}. --hardware needs Intel's extension of Lava for Loihi 2.")
    if graph["head"] and found.keys() >= set(graph["head"]["reads"]):
        found["output"] = output_of(graph["head"], found)
        found |= answers(graph["readout"], found["output"])
    if options.output:
        np.savez(options.output, **found)
    if "classes" in found and found["classes"].ndim == 1:
        print("Classes:", *found["classes"])
    if options.input:
        print(f"Ran {rows.shape[1]} samples.")
        return
    found.pop("classes", None)  # rounding may break a tie in the scores, which are checked
    if not check(found, np.load(FOLDER / "expected.npz")):
        sys.exit("FAILED: Lava's results differ from those in expected.npz.")
    print(f"Passed: {rows.shape[1]} samples gave the expected results.")


if __name__ == "__main__":
    main()
