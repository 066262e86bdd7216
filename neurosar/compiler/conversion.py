"""`neurosar.convert`: import a model, prove the import, and compile it for a target."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from neurosar.compiler.compiling import Compilation, check_options, compile_network
from neurosar.compiler.given_data import GivenData
from neurosar.compiler.measuring.calibration import CALIBRATION_SAMPLES, calibration_input
from neurosar.compiler.measuring.fidelity import Behaviour
from neurosar.compiler.measuring.running import takes_backend
from neurosar.compiler.remapping import MappingChoice, MappingPlan
from neurosar.compiler.repair.lessons import REPAIR_SAMPLES
from neurosar.compiler.rewriting import rewrites_of
from neurosar.compiler.stock_step import as_stock
from neurosar.data.events import check_step_time
from neurosar.data.gathering import Reading, is_data
from neurosar.data.matching import described_by
from neurosar.data.meaning import with_meanings_of
from neurosar.data.sources import make_feed
from neurosar.errors import NeurosarError, NoNeurons, UnsupportedError, whole_number
from neurosar.findings import warns_of_findings
from neurosar.network.graph import Network
from neurosar.network.readout_choice import Asked, check_readout, needs_voltages, with_readout
from neurosar.network.validate import MAX_NODE_SIZE, check_steps
from neurosar.passes.fold import fold
from neurosar.passes.stock_forms import Stock, check_stock_target
from neurosar.support.files import is_onnx
from neurosar.support.overwriting import remembers_inputs
from neurosar.targets import Hardware, load_target

if TYPE_CHECKING:
    from nir import NIRGraph
    from torch import nn

_log = logging.getLogger(__name__)


@warns_of_findings
@remembers_inputs
@takes_backend
def convert(
    model: "nn.Module | NIRGraph | str | Path",
    example: object = None,
    target: str | Path | Hardware = "loihi2",
    *,
    steps: int | None = None,
    step_time: float | None = None,
    data: object = None,
    part: str | None = None,
    batch_first: bool | None = None,
    checkpoint: str | Path | Mapping[str, Any] | None = None,
    checkpoint_key: str | None = None,
    snntorch_version: str | None = None,
    input_shape: Sequence[int] | Sequence[Sequence[int]] | None = None,
    input_kind: Literal["spikes", "values"] | None = None,
    example_batch: int = 1,
    output: int | str | Sequence[int | str] = 0,
    readout: Asked = None,
    weight_bits: int | None = None,
    per_channel: bool | None = None,
    rewrite: str | list[str] | None = None,
    stock: Stock = False,
    repair: bool = False,
    mapping: MappingChoice = "auto",
    dt: float | None = None,
    reset: str | None = None,
    exporter: str | None = None,
    neuron: Mapping[str, Any] | None = None,
    max_changed: float | None = None,
    backend: Literal["engine", "cuda"] = "engine",
    progress: Callable[[int, int], None] | None = None,
) -> Network:
    """Convert a torch module, a checkpoint from `train`, a NIR graph or file, or a netx file.

    The import is checked against the model itself. The network is then quantised for the target
    and put on its cores. An ordinary ReLU CNN or MLP becomes a sigma-delta network.

    Args:
        model: A torch module, a NIR graph, or the path of a checkpoint, .nir, .net or .onnx file.
            A spiking module's method stands in for its forward.
        example: What the module's forward takes: a tensor, a tuple of its arguments, or a dict,
            which may be its keyword arguments. If it holds only 0 and 1, the input is spikes.
            Events, a data set or a loader in this place are taken as `data`.
        target: "float", the name of a built-in chip, or the path of a hardware file.
        steps: How many steps make an inference. It is needed if forward takes one step at a time.
        step_time: The seconds in a step, by which events are binned. The network remembers it.
        data: Input to check and calibrate on, in any form that `simulate` takes. The default is
            random input. Samples or events also show the input's shape and kind, and the steps.
        part: "train", "test" or "all", if `data` has parts. The default is "train".
        batch_first: Whether `data` is an array [batch, steps, ...].
        checkpoint: Weights to load into the module first, as a path or a state dict. The module
            keeps them.
        checkpoint_key: Where the weights lie in a checkpoint that holds several sets.
        snntorch_version: The release of snnTorch that trained the module, such as "0.7.0". Its
            neurons then have that release's dynamics. The default is the installed one.
        input_shape: The shape of one step of one sample, in place of an example.
        input_kind: Whether the input is "spikes" or "values", where no example shows it.
        example_batch: The batch size for `input_shape`, if the module insists on one.
        output: Which of the things that forward returns is the network's output: a place or a key,
            a path such as "0.2", a list of these, or "all". Predictions follow the first.
        readout: What the output means: words such as "count", "population", "first-spike", "max",
            "last", "each-step", "regression" and "map", or a function of what forward returns. By
            default it is the model's own, and gives a class unless the labels of `data` cannot be.
        weight_bits: The width of the weights, by default the widest that the chip has.
        per_channel: Whether each channel has a scale of its own. By default it does where the chip
            allows it and one scale for the layer is too coarse.
        rewrite: "pool-after-neuron", "split-fan-in" or both. They change the network's function,
            and their effect goes into `Network.notes`.
        stock: Whether to build the network from Lava's stock processes, within every rule of the
            real chip that is known. "netx" also keeps to the coarser numbers of a netx file.
        repair: Whether to change what the target cannot take, and then fit the weights to the
            model's own outputs on `data`, which needs no labels. It takes up to a few minutes. The
            finding "repaired" gives the effect, on samples that were held out.
        mapping: "energy" or "auto" for the least estimated energy, "latency" or "fast" for the
            least time, "fewest-cores", "in-order" or "none". To pin layers to cores, give a YAML
            file's path, a dict {layer: {"split": ..., "cores": ...}} or another network's
            `mapping`.
        dt: The length of a step in seconds, for NIR. The default is the exporter's.
        reset: For NIR, how the model's neurons reset: "subtract", "zero" or "none".
            "snntorch-subtract", "snntorch-zero" and "as-written" name the exporter too.
        exporter: The tool that wrote a NIR graph, whose dynamics are then restored: "snntorch",
            "spikingjelly", "sinabs", "norse", "rockpool", "neurosar" or "as-written".
        neuron: Settings of the neurons that a NIR graph lacks, such as `{"min_v_mem": -1}`. A key
            such as "lif1.reset" applies to one node.
        max_changed: For a CNN, the share of its answers on `data` that the thresholds may change.
            The default is 0.005 on a chip, and 0 on "float" or without data.
        backend: What runs the network during calibration: "engine", or "cuda" for an NVIDIA GPU.
            Their floats round differently, so the two networks can differ slightly.
        progress: It is called during a repair, with the updates made so far and their total.

    Returns:
        The network, which `simulate` runs and `Network.save` stores.

    Raises:
        UnsupportedError: If the model does something that a network or the target cannot.
        DoesNotFitError: If the target's cores cannot hold the network.
        BadFileError: If a checkpoint, model, data or hardware file cannot be read.
        NeurosarError: If an argument is wrong, or the meaning of the input is ambiguous.

    Example:
        ```python
        network = neurosar.convert(model, example, "loihi2", data="train.npz")
        ```
    """
    hardware = load_target(target)
    check_options(hardware, weight_bits, per_channel)
    check_stock_target(stock, hardware)
    check_readout(readout)
    rewrites, plan = rewrites_of(rewrite), MappingPlan.of(mapping, hardware)
    if steps is not None:
        check_steps(steps)
    if input_kind not in (None, "spikes", "values"):
        raise NeurosarError(f"input_kind is 'spikes' or 'values', not '{input_kind}'.")

    if is_data(example):
        example, data = None, example if data is None else data
    if repair and data is None:
        raise NeurosarError(
            "A repair fits the network to the model's outputs on real input, so it needs data "
            "(--data), best the training set. It needs no labels."
        )

    check_step_time(step_time)
    reading = Reading(
        step_time=step_time,
        batch_first=batch_first,
        part=part,
        usual_part="train",
        usual_steps=steps,
        spread=REPAIR_SAMPLES if repair else CALIBRATION_SAMPLES,
    )
    given = GivenData(data, reading)

    seen: Sequence[np.ndarray] = ()
    is_still = False
    for_modules = {
        "example": example,
        "checkpoint": checkpoint,
        "checkpoint_key": checkpoint_key,
        "snntorch_version": snntorch_version,
    }
    for_nir = {"dt": dt, "reset": reset, "exporter": exporter, "neuron": neuron}
    if isinstance(model, str | Path) and Path(model).suffix.lower() == ".net":
        _refuse(
            "A netx file",
            **for_modules,
            max_changed=max_changed,
            weight_bits=weight_bits,
            per_channel=per_channel,
            rewrite=rewrite,
            repair=repair or None,
            **for_nir,
            output=output or None,
        )
        read = partial(_from_netx, Path(model), hardware, steps, input_shape, input_kind)
        network = as_stock(read(), stock)
        if (data := given.opened(network)) is not None:
            whole = make_feed(network, data, readout=readout, batch_first=batch_first)
            samples, readout = calibration_input(network, whole), whole.readout
            if input_kind == "values":
                network = as_stock(read(next(iter(samples.batches(samples.samples)))[0]), stock)
            network = replace(network, firing_rates=Behaviour.of(network, samples).firing_rates)
        return plan.apply(given.noted_in(with_readout(network, readout)))
    is_nir_file = isinstance(model, str | Path) and Path(model).suffix.lower() == ".nir"
    if is_nir_file or type(model).__name__ == "NIRGraph":
        imported = _from_nir(model, steps, input_kind != "values", output, for_nir)
        _refuse("A NIR graph", **for_modules, input_shape=input_shape)
        data = given.opened(imported)
        if input_kind is None and given.kind(hardware, imported.model_inputs) == "values":
            imported = _from_nir(model, steps, False, output, for_nir)
        imported = with_readout(imported, readout)
        feed = None if data is None else make_feed(imported, data, batch_first=batch_first)
    else:
        from neurosar.compiler.measuring.proof import proven
        from neurosar.importers.pytorch.model import import_model, with_voltages
        from neurosar.models.borrowing import ONE_AT_A_TIME
        from neurosar.models.old_snntorch import as_in_release
        from neurosar.models.trained import description_of

        _refuse("A torch module", **for_nir)

        def imported_as(shape: Any, kind: str | None, steps: int | None) -> Any:
            loaded = model, example, checkpoint, checkpoint_key, shape, kind, example_batch, steps
            read = partial(import_model, *loaded, snntorch_version=snntorch_version)
            is_open = not output and needs_voltages(readout)
            return with_voltages(read(output), read) if is_open else read(output)

        saved = model if isinstance(model, str | Path) else checkpoint
        described = None if saved is None or is_onnx(model) else description_of(saved)
        is_described = isinstance(model, str | Path) or described
        given.reading = replace(reading, usual_step_time=described.step_time if described else None)
        try:
            if is_onnx(model):
                raise NoNeurons("ONNX has no spiking neurons.")
            with ONE_AT_A_TIME, as_in_release(getattr(model, "__self__", model), snntorch_version):
                if example is None and not is_described:
                    trace = given.imported(imported_as, input_shape, input_kind, steps, hardware)
                elif steps is None:
                    trace = given.imported_with_steps(partial(imported_as, input_shape, input_kind))
                else:
                    trace = imported_as(input_shape, input_kind, steps)
                trace.network = with_readout(trace.network, readout)
                data = given.opened(trace.network)
                _log.info("Checking the import against the model")
                imported, feed = proven(trace, data, batch_first)
        except NoNeurons:
            from neurosar.compiler.cnn.conversion import convert_cnn

            spikes = None if input_kind == "values" else input_kind
            _refuse("A CNN", rewrite=rewrite or None, input_kind=spikes, output=output or None)
            _refuse("A CNN", snntorch_version=snntorch_version, stock=stock or None)
            _refuse("A CNN", repair=repair or None)
            if described:
                readout = readout or described.asked_readout()
                input_shape = input_shape or described.input_shape
            cnn = convert_cnn(
                model,
                example,
                hardware,
                steps=steps,
                data=given,
                batch_first=batch_first,
                checkpoint=checkpoint,
                checkpoint_key=checkpoint_key,
                input_shape=given.shapes or input_shape,
                readout=readout,
                max_changed=max_changed,
                weight_bits=weight_bits,
                per_channel=per_channel,
                plan=plan,
            )
            return given.noted_in(replace(cnn, step_time=given.reading.usual_step_time))
        seen = trace.style.inputs if example is not None else ()
        is_still = trace.is_still
        del trace

    _refuse("A spiking network", max_changed=max_changed)
    samples = calibration_input(imported, feed, seen, is_still)
    imported = with_readout(imported, feed.readout if feed else readout, samples.steps)
    imported = given.noted_in(described_by(imported, data))
    imported = imported if feed is None else with_meanings_of(samples, imported)
    if repair and feed is not None:
        from neurosar.compiler.repair.repairing import repaired

        job = Compilation(imported, hardware, True, weight_bits, per_channel, plan, stock)
        return repaired(job, feed, rewrites, progress)
    return compile_network(
        imported,
        fold(imported),
        hardware,
        samples,
        data is not None,
        weight_bits,
        per_channel,
        rewrites,
        plan,
        stock,
    )


def _refuse(what: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise NeurosarError(f"{what} takes no {' or '.join(given)}. Leave it out.")


def _from_netx(
    path: Path,
    hardware: Hardware | None,
    steps: int | None,
    input_shape: Any,
    input_kind: str | None,
    seen: np.ndarray | None = None,
) -> Network:
    from neurosar.importers.netx import read_netx

    if hardware is None:
        raise NeurosarError("A netx file holds a chip's integers. Choose a chip as its target.")
    if not hardware.features.per_layer_parameters.value:
        raise UnsupportedError(
            f"The layers of a netx file have scales of their own, and those on {hardware.name} "
            "share one. Convert the float model, or export it as NIR."
        )
    sides = () if input_shape is None else np.array(input_shape, object).ravel()
    shape = tuple(whole_number("input_shape", side, 1, MAX_NODE_SIZE) for side in sides)
    network = read_netx(path, hardware, shape or None, input_kind, seen)
    return replace(network, steps=steps or network.steps)


def _from_nir(
    source: "NIRGraph | str | Path",
    steps: int | None,
    spiking: bool,
    output: object,
    options: Mapping[str, Any],
) -> Network:
    from neurosar.importers.nir_graph import read_nir

    if isinstance(source, str | Path):
        source = Path(source)
    chosen = str(output) if output else None
    network = read_nir(source, spiking_input=spiking, output=chosen, **options)
    return replace(network, steps=steps or network.steps)
