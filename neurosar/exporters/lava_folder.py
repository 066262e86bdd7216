"""A folder with all that Lava alone needs to run a network, and to check that it does."""

import json
import textwrap
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from scipy import sparse

from neurosar.data.feed import Feed
from neurosar.data.front import through_front
from neurosar.data.sources import make_feed
from neurosar.engine.backend import run_engine
from neurosar.errors import UnsupportedError, some_names, whole_number
from neurosar.exporters.lava_head import head_of
from neurosar.lava.graph import Graph
from neurosar.lava.parts import stock_parts
from neurosar.lava.stock import stock_graph, verdict
from neurosar.network.graph import Network
from neurosar.network.inputs import formula, probe
from neurosar.network.nodes import Input, Membrane
from neurosar.network.padding import TIMERS, role_of
from neurosar.support.folders import replacing_folder
from neurosar.support.installation import PACKAGE, __version__
from neurosar.support.text import bullets, printable

DEFAULT_SAMPLES = 8
MAX_RECORDED = 1 << 28
"""The most values of input and recordings, which are all in memory at once."""
_TAKEAWAY = PACKAGE / "lava" / "takeaway"
_SCRIPTS = ("run.py", "stock_graph.py", "host_side.py")
_FILES = (*_SCRIPTS, "README.md", "graph.json", "weights.npz", "samples.npz", "expected.npz")
_MODEST = 127
_LARGEST = int(np.iinfo(np.int32).max)


def write_folder(
    network: Network, path: Path, data: object, samples: int | None, steps: int | None
) -> list[str]:
    """Write the folder, and return what its user must know."""
    most = DEFAULT_SAMPLES if samples is None else whole_number("samples", samples, 1)
    graph = stock_graph(network)
    with replacing_folder(path, _FILES, network, data) as folder:
        feed, notes = _samples(network, data, most, steps)
        content = _content(graph, feed, notes)
        inputs = next(feed.batches(feed.samples))
        whole = [np.broadcast_to(each, (feed.steps, *each.shape[1:])) for each in inputs]
        expected = _expected(network, graph, content, feed, notes)
        arrays: dict[str, Any] = {}
        text = json.dumps(_without_arrays(content, "", arrays), indent=1)
        (folder / "graph.json").write_text(text + "\n", "utf-8")
        given: Any = {node.name: each for node, each in zip(network.inputs, whole, strict=True)}
        for name, named in (("weights", arrays), ("samples", given), ("expected", expected)):
            np.savez_compressed(folder / f"{name}.npz", **named)
        for name in _SCRIPTS:
            (folder / name).write_bytes((_TAKEAWAY / name).read_bytes())
        notes[:0] = _timing(network, content), *verdict(replace(network, steps=feed.steps))
        readme = Template((_TAKEAWAY / "README.md").read_text("utf-8")).substitute(
            version=__version__,
            notes=_as_text([*notes, *network.findings]),
            inputs=_as_text(_input_line(node, feed.steps) for node in network.inputs),
        )
        (folder / "README.md").write_text(readme, "utf-8")
    check = "run.py checks the folder on Lava's simulation. Its --hardware has never been tested."
    return [*notes, check]


def _samples(
    network: Network, data: object, most: int, steps: int | None
) -> tuple[Feed, list[str]]:
    """The samples as the chip gets them, and notes on where they come from."""
    notes = []
    if data is None:
        steps = network.steps_to_run(steps)
        _require_room(network, steps, most)
        arrays = [
            probe(node.shape, steps, most, _spread(network, node), seed)
            for seed, node in enumerate(network.inputs)
        ]
        feed = Feed.of(arrays, steps)
        notes.append(
            f"The {most} samples are synthetic: random input, whose answers mean nothing. "
            "Export with data (--data) for real ones."
        )
    else:
        given = make_feed(network, data, steps=steps).first(most)
        _require_room(network, given.steps, given.samples)
        feed = through_front(network, given)
        kind = "synthetic samples" if given.synthetic else "samples"
        notes.append(f"It holds the first {given.samples} {kind} of the data.")
        if given.lengths is not None:
            notes.append(f"They are padded to {given.steps} steps, which the answers include.")
    if front := [repr(node.name) for node in network.front if not isinstance(node, Input)]:
        notes.append(
            f"The model's front end ({some_names(front)}) is not in the folder. The graph's input, "
            "and the samples, are what that part gives; compute it yourself for other data."
        )
    return feed, notes


def _require_room(network: Network, steps: int, samples: int) -> None:
    each = steps * sum(node.size for node in (*network.inputs, *network.populations))
    if samples * each > MAX_RECORDED and samples > 1:
        raise UnsupportedError(
            f"{samples:,} samples of this network are too many to record. Give samples "
            f"(--samples) of at most {max(1, MAX_RECORDED // each):,}."
        )


def _spread(network: Network, node: Input) -> tuple[float, float] | None:
    """A modest range of values, as the input's integers have room for far more than is usual."""
    if node.spiking:
        return None
    limit = min(node.limit or _LARGEST, _MODEST)
    low, high = sorted((side - node.offset) / node.gain for side in (-limit, limit))
    is_signed = network.front or network.signature.meanings.get(node.name) == "scaled"
    return (low if is_signed or high <= 0 else max(low, 0)), high


def _content(graph: Graph, feed: Feed, notes: list[str]) -> dict[str, Any]:
    """What graph.json holds. It adds to the notes."""
    network, wiring = graph.wiring.network, graph.wiring
    parts, connections = stock_parts(graph, feed.steps)
    latencies = {
        name: int(graph.latency[stage]) for stage in wiring.layers for name in stage.places
    }
    recorded = [(name, "spikes") for name in graph.output.places]
    recorded += [
        (node.name, "last voltages") for node in network.populations if role_of(node) not in TIMERS
    ]
    head: dict[str, Any] | None = None
    readout = None
    try:
        found = head_of(network, set(latencies))
    except UnsupportedError as error:
        notes.append(
            f"The model's head is not in the folder, as {error}. run.py gives the spikes of "
            f"{graph.output.label}, from which you must compute the output."
        )
    else:
        reads = [
            (node.sources[0], "voltages") if isinstance(node, Membrane) else (node.name, "spikes")
            for node in found.read
        ]
        recorded += reads
        head = {"reads": [_key(*each) for each in reads], "shape": network[network.output].shape}
        head |= {"weights": found.weights, "offset": found.offset}
        readout = _readout(network, notes)
    return {
        "steps": feed.steps,
        "interval": graph.interval(feed.steps),
        "inputs": [
            {
                key: getattr(node, key)
                for key in ("name", "shape", "spiking", "gain", "offset", "step")
            }
            | {"limit": node.limit or _LARGEST}
            for node in network.inputs
        ],
        "input_shape": wiring.input.shape[::-1],
        "parts": parts,
        "connections": connections,
        "latencies": latencies,
        "recorded": {_key(*each): each for each in recorded},
        "head": head,
        "readout": readout,
        "classes": network.classes,
    }


def _key(layer: str, what: str) -> str:
    return f"{what} of {layer}"


def _readout(network: Network, notes: list[str]) -> dict[str, Any] | None:
    readout = network.readout
    is_plain = not (readout.is_function or network.signature.outputs)
    if is_plain and readout.has_answers(network.output_shape):
        notes.append(f"The readout gives {readout.described()}.")
        settings = "over", "task", "population", "gain", "least_wins"
        return {name: getattr(readout, name) for name in settings}
    joined = ", with the model's outputs flat and in a row" * bool(network.signature.outputs)
    notes.append(f"run.py gives the output of each step{joined}, and no readout of it.")
    return None


def _expected(
    network: Network, graph: Graph, content: dict[str, Any], feed: Feed, notes: list[str]
) -> dict[str, Any]:
    """What the engine gives. The output is that of the network as the user has it."""
    layers = frozenset(layer for layer, _ in content["recorded"].values())
    [built] = run_engine(graph.wiring.network, feed, layers, batch_size=feed.samples)
    expected = {}
    for key, (layer, what) in content["recorded"].items():
        values: Any = built.traces[layer].spikes if what == "spikes" else built.traces[layer].v
        values = values[-1:] if what == "last voltages" else values
        expected[key] = values.reshape(*values.shape[:2], -1).astype(np.int32)
    if not any(map(np.any, expected.values())):
        notes.append("The neurons stay at rest on these samples, so the check shows little.")
    if built.overflows is not None and built.overflows.any():
        notes.append(
            "On these samples the neurons' state leaves its safe range. Spikes may then reach the "
            "next sample and fail the check. Convert with data like them, or export other data."
        )
    if content["head"]:
        [results] = run_engine(network, feed, batch_size=feed.samples)
        expected["output"] = results.output
        if content["readout"]:
            expected["values"] = network.readout.values(results.output)
    return expected


def _without_arrays(given: Any, place: str, arrays: dict[str, np.ndarray]) -> Any:
    """Move arrays into `arrays`, and leave their names in their places."""
    if sparse.issparse(given):
        listed = given.tocoo()
        given = {"values": listed.data, "rows": listed.row, "columns": listed.col}
        given["size"] = listed.shape
    if isinstance(given, dict):
        return {key: _without_arrays(each, f"{place}.{key}", arrays) for key, each in given.items()}
    if isinstance(given, list | tuple):
        return [_without_arrays(each, f"{place}.{at}", arrays) for at, each in enumerate(given)]
    if isinstance(given, np.ndarray) and given.ndim:
        arrays[name := place[1:].removeprefix("parts.")] = given
        return {"array": name}
    return given.item() if isinstance(given, np.ndarray | np.generic) else given


def _timing(network: Network, content: dict[str, Any]) -> str:
    return (
        f"The network was converted for {network.target}. A sample has {content['steps']} steps. "
        f"The last neurons lag {max(content['latencies'].values())} step(s) behind the input."
    )


def _input_line(node: Input, steps: int) -> str:
    takes = "spikes" if node.spiking else f"values x, which are sent as {formula(node)}"
    return f"'{node.name}' is [{steps}, samples, {', '.join(map(str, node.shape))}] of {takes}."


def _as_text(lines: Iterable[str]) -> str:
    """An indented block, in which no name of the user's can act as Markdown."""
    return textwrap.indent(printable(bullets(lines)), "    ")
