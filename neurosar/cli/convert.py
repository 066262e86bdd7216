"""The command that makes a network file."""

import re
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import neurosar
from neurosar.cli.common import (
    Arguments,
    AsJson,
    Crop,
    Dt,
    Key,
    Readout,
    StepTime,
    TimeUnit,
    as_events,
    passed_on,
    show,
    working,
)
from neurosar.errors import NeurosarError
from neurosar.findings import plain_notes
from neurosar.models.catalogue import literal
from neurosar.support.overwriting import check_output
from neurosar.support.text import bullets, paragraphs, table

if TYPE_CHECKING:
    from neurosar.network.graph import Network


def convert(
    context: Context,
    source: Annotated[Path, Argument(help="A checkpoint, or a .nir, .onnx or netx .net file.")],
    output: Annotated[Path, Option("--output", "-o", help="The network file to write.")],
    model: Annotated[
        str | None, Option(help="FILE.py:CLASS or MODULE:CLASS. Its code is run.")
    ] = None,
    arg: Arguments = None,
    input_shape: Annotated[
        list[str] | None, Option(help="One step of one sample, as 2,64,64. Once for each input.")
    ] = None,
    steps: Annotated[int | None, Option(help="Steps in an inference.")] = None,
    target: Annotated[str, Option(help="float, a built-in chip or a hardware file.")] = "loihi2",
    data: Annotated[
        Path | None, Option(help="An .npz or HDF5 file, or events, to calibrate on.")
    ] = None,
    part: Annotated[
        str | None, Option(help="The part of the data: train (default), test or all.")
    ] = None,
    step_time: StepTime = None,
    time_unit: TimeUnit = None,
    crop: Crop = False,
    input_kind: Annotated[str | None, Option(help="spikes or values, as in training.")] = None,
    weight_bits: Annotated[int | None, Option(help="From 2 to the chip's widest.")] = None,
    per_channel: Annotated[
        bool | None,
        Option("--per-channel/--per-layer", help="How to scale. By default each layer chooses."),
    ] = None,
    rewrite: Annotated[
        list[str] | None,
        Option(help="pool-after-neuron or split-fan-in; they change the function."),
    ] = None,
    repair: Annotated[
        bool,
        Option("--repair", help="Change what the target cannot take, and fit it again on --data."),
    ] = False,
    stock: Annotated[
        bool, Option("--stock", help="Use only Lava's stock processes, within the chip's rules.")
    ] = False,
    for_netx: Annotated[
        bool, Option("--for-netx", help="As --stock, in the coarser numbers of a netx file.")
    ] = False,
    mapping: Annotated[
        str, Option(help="energy (auto), latency, fewest-cores, in-order, none or a file.")
    ] = "auto",
    save_mapping: Annotated[Path | None, Option(help="Write the mapping as YAML, to edit.")] = None,
    model_output: Annotated[
        str, Option(help="Which of forward's results to use: indices or keys with commas, or all.")
    ] = "0",
    readout: Readout = None,
    key: Key = None,
    snntorch_version: Annotated[
        str | None, Option(help="The snnTorch that trained it, if its neurons differed: 0.7.0.")
    ] = None,
    example_batch: Annotated[int, Option(help="The batch size, if the model insists on one.")] = 1,
    dt: Dt = None,
    reset: Annotated[
        str | None, Option(help="For NIR, how the model resets: subtract, zero or none.")
    ] = None,
    exporter: Annotated[
        str | None,
        Option(
            help="What wrote the NIR file: snntorch, spikingjelly, sinabs, norse, "
            "rockpool, neurosar or as-written."
        ),
    ] = None,
    neuron: Annotated[
        list[str] | None, Option(help="NAME=VALUE: a setting that the NIR file lacks.")
    ] = None,
    max_changed: Annotated[
        float | None, Option(help="For a CNN: the share of answers that thresholds may change.")
    ] = None,
    backend: Annotated[str, Option(help="What calibrates: engine or cuda.")] = "engine",
    as_json: AsJson = False,
) -> None:
    """Convert a trained model for a target."""
    inputs = source, data, target, model
    check_output(output, *inputs, mapping)
    check_output(save_mapping, *inputs)
    outputs = [int(each) if each.isdecimal() else each for each in model_output.split(",")]
    if save_mapping and save_mapping.resolve() == output.resolve():
        raise NeurosarError(f"{output} cannot hold both the network and its mapping.")
    options = passed_on(
        context,
        "source",
        "model",
        "arg",
        "key",
        "model_output",
        "example_batch",
        "save_mapping",
        "time_unit",
        "crop",
    )
    options |= {
        "data": data and as_events(data, time_unit, crop),
        "rewrite": rewrite,
        "backend": backend.lower(),
        "stock": "netx" if options.pop("for_netx") else stock,
        "neuron": model_arguments(neuron, "--neuron") or None,
        "checkpoint_key": key,
        "input_shape": [shape_from(text) for text in input_shape] if input_shape else None,
        "output": outputs if len(outputs) > 1 else outputs[0],
    }
    with working("Converting") as advance:
        options["progress"] = partial(advance, step="Repairing")
        if model is None:
            if arg:
                raise NeurosarError("--arg goes with --model.")
            network = neurosar.convert(source, **options)
        else:
            from neurosar.models.model_code import build_model
            from neurosar.models.trained import stored_arguments

            network = neurosar.convert(
                build_model(model, stored_arguments(source, model) | model_arguments(arg)),
                checkpoint=source,
                example_batch=example_batch,
                **options,
            )
        if save_mapping and network.mapping is None:
            raise NeurosarError("The network is not on cores, so it has no mapping to save.")
        network.save(output)
        if save_mapping and network.mapping:
            network.mapping.save(save_mapping)
    show(as_json, *describe(network, output))


def model_arguments(texts: list[str] | None, option: str = "--arg") -> dict[str, Any]:
    return dict(_argument(text, option) for text in texts or [])


def _argument(text: str, option: str) -> tuple[str, object]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise NeurosarError(f"{option} takes NAME=VALUE, not '{text}'.")
    return name, literal(value)


def shape_from(text: str) -> tuple[int, ...]:
    sides = re.split(r"\s*[,;xX\s]\s*", text.strip("()[], "))
    if not all(side.isdecimal() for side in sides):
        raise NeurosarError(f"--input-shape takes whole numbers such as 2,64,64, not '{text}'.")
    return tuple(map(int, sides))


def _fidelity_table(network: "Network") -> str:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    rows = [
        {
            "Layer": layer.layer,
            "scale": "channel" if layer.per_channel else "layer",
            "weight error": percent(layer.weight_error),
            "clipped": f"{layer.clipped_weights:,}",
            "overflows": f"{layer.overflows:,}",
            "same spikes": percent(layer.spike_agreement),
            "alone": percent(layer.own_spike_agreement),
            "output moves": percent(layer.output_error),
        }
        for layer in network.fidelity
    ]
    return table(list(rows[0]), [list(row.values()) for row in rows]) if rows else ""


def describe(network: "Network", path: Path) -> tuple[dict[str, Any], str]:
    """Describe a converted network, as JSON and as text."""
    from neurosar.lava.stock import broken_rules, custom_needs, verdict

    neurons = sum(node.size for node in network.populations)
    needs = custom_needs(network) if network.hardware else None
    mapping = network.mapping
    notes = plain_notes(network.all_notes)
    if network.costliest_layer:
        moved = any(layer.output_error for layer in network.fidelity)
        measure = "the output" if moved else "its own spikes, as no single layer moves the output"
        notes.append(
            f"Quantisation costs most in '{network.costliest_layer}', judged by {measure}."
        )
    notes += verdict(network) if network.hardware else []
    takes = " and ".join(
        f"{'spikes' if i.spiking else 'values'} {list(i.shape)}" for i in network.model_inputs
    )
    content = {
        "path": str(path),
        "target": network.target,
        "steps": network.steps,
        "inputs": [
            {"name": i.name, "shape": i.shape, "spiking": i.spiking} for i in network.model_inputs
        ],
        "neurons": neurons,
        "cores": mapping and mapping.cores,
        "chips": mapping and mapping.chips,
        "tightest_limit": mapping and asdict(mapping.tightest),
        "fidelity": [asdict(layer) for layer in network.fidelity],
        "costliest_layer": network.costliest_layer,
        "lava_custom_needs": needs,
        "broken_rules": broken_rules(network) if network.hardware else None,
        "front": [node.name for node in network.front if node not in network.model_inputs],
        "notes": network.notes,
        "findings": [finding.as_json() for finding in network.findings],
    }
    summary = (
        f"Wrote {path} for {network.target}: {neurons:,} neurons in {len(network.populations)} "
        f"layers, taking {takes}."
    )
    if network.hardware:
        summary += f"\nIt takes {mapping}" if mapping else "\nIt is not mapped onto cores."
    return content, paragraphs(
        bullets(network.findings), summary, _fidelity_table(network), bullets(notes)
    )
