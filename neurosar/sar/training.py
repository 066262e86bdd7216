"""`neurosar.train`, which makes a checkpoint from a model and labelled data."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Real
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from torch import nn

from neurosar.data.events import Events, check_step_time
from neurosar.data.gathering import Reading
from neurosar.errors import BadFileError, NeurosarError, whole_number
from neurosar.findings import warns_of_findings
from neurosar.models.catalogue import fetch, spelt
from neurosar.models.checkpoint import load_checkpoint
from neurosar.models.model_code import build_model
from neurosar.models.trained import Description, built_in, description_of
from neurosar.network.readout_choice import Asked, check_readout
from neurosar.runs.task_metrics import OwnMetrics, check_own_metrics
from neurosar.sar.augmenting import Augment
from neurosar.sar.catalogue import DEFAULT_PRESET, PRESETS
from neurosar.sar.presets import Preset
from neurosar.sar.training_data import AnyData, ShipData, are_ships
from neurosar.support.overwriting import made_from
from neurosar.targets import Hardware
from neurosar.targets.fpga import Fpga
from neurosar.targets.reading import validated
from neurosar.training.epoch import Epoch
from neurosar.training.hooks import Hook
from neurosar.training.loop import find_device, fit
from neurosar.training.methods import LOSSES
from neurosar.training.reading import with_labels
from neurosar.training.result import Training
from neurosar.training.resuming import claimed
from neurosar.training.seeding import seeded
from neurosar.training.settings import Settings, plain
from neurosar.training.targeting import with_target
from neurosar.training.task import Task

_DILATED = "Its kernels are dilated, as Split_Composite is published. It is not the plain {}."


class _KeptSettings(BaseModel):
    """The settings of a checkpoint's training that further training takes over."""

    validation: float | None = Field(None, ge=0, lt=1)
    validation_seed: int | None = Field(None, ge=0)
    loss: str | dict[str, Any] | None = None


@warns_of_findings
def train(
    data: object,
    output: str | Path | None = None,
    *,
    labels: object = None,
    batch_first: bool | None = None,
    step_time: float | None = None,
    input_shape: Sequence[int] | None = None,
    readout: Asked = None,
    metrics: OwnMetrics | None = None,
    preset: str | Preset | None = None,
    model: str | nn.Module | None = None,
    arguments: Mapping[str, Any] | None = None,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    model_output: int | str | None = None,
    test: object = None,
    target: str | Path | Hardware | Fpga | None = None,
    bits: int | None = None,
    weight_bits: int | None = None,
    energy_weight: float | None = None,
    mismatch: bool | None = None,
    hooks: Sequence[Hook] = (),
    device: str = "auto",
    resume: bool = False,
    progress: Callable[[int, int], None] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
    **settings: object,
) -> Training:
    """Train a model on labelled data, and write a checkpoint that `convert` takes.

    Some samples are held out for validation, whole vessels if a file names them, and the weights of
    the best epoch on them are kept. Padding takes no part in the loss, the metrics or the energy.

    Args:
        data: Anything that `simulate` takes, with labels, or a pair of samples and labels. A data
            set or a loader is read again in each epoch, so its augmentation is drawn afresh. A file
            of `images` and `labels` may also have `classes` and `vessel`.
        output: The checkpoint to write. Without it nothing is written.
        labels: The classes or the targets of `data`, if that is an array or a list.
        batch_first: Whether an array is [batch, steps, ...], if its labels do not show that.
        step_time: The seconds that a step stands for, by which events are binned.
        input_shape: The shape of one step of one sample, if the model does not take the data's own.
        readout: What the output means, as for `convert`. The loss and the metrics follow it. By
            default it is the model's own, and gives a class unless the labels cannot be.
        metrics: Further metrics, as a dict from a name to a function of labels and predictions.
        preset: A model with its settings: "paper", "compact", "split-composite" or a `Preset`. The
            default is "paper", unless `model` or `weights` gives a model.
        model: The name of a built-in model, "FILE.py:CLASS", whose code is run, or a module, which
            is trained in place.
        arguments: The keywords for the constructor of a model that is given by name.
        weights: A checkpoint to start from. One that `train` wrote also brings its built-in model
            and, without `preset`, its steps, input kind, loss and validation split. Its readout and
            step time hold unless others are given.
        weights_key: Which state dict to take, if several in `weights` fit the model.
        model_output: The index or key of the output among the things that `forward` returns.
        test: Data to score the result on, in place of the test part of `data`. Its classes are
            matched by name.
        target: A built-in chip or FPGA, or a hardware file. The model trains on a chip's weight
            levels, or through an FPGA's fixed point, whose emulator then gives the scores. For
            fresh weights, the first half of the epochs passes in floating point.
        bits: The width of an FPGA's activations and weights. The default is 8.
        weight_bits: The width of a chip's weights. The default is its widest.
        energy_weight: The loss grows by this much times the logarithm of the target's energy.
        mismatch: Whether to train under the target's mismatch. The default is yes, if it has any.
        hooks: Extensions of the loop. They follow the preset's, and replace those of their class.
        device: "auto", "cpu", "cuda" or "cuda:N".
        resume: Go on from what a stopped run with the same options left beside `output`.
        progress: A function that is called with the samples done and the samples in all.
        on_epoch: A function that is called with the figures of each `Epoch`.
        **settings: Fields of `Settings`, such as `epochs`, `steps`, `learning_rate` and `seed`.
            They override the preset's. `validation` can also be data of its own.

    Returns:
        The trained model with its curves and scores. Print it for a summary.

    Raises:
        BadFileError: A data file or checkpoint is missing, damaged or of another kind.
        UnsupportedError: The target cannot run the model.
        DoesNotFitError: The model needs more than the target has.
        NeurosarError: An option is invalid, the model does not suit the data, the test has a vessel
            or an image that is trained on, or the loss becomes NaN.

    Example:
        ```python
        result = neurosar.train("ships.h5", "model.pt", preset="compact", epochs=20)
        print(result.test.accuracy)
        net = neurosar.convert("model.pt")
        ```
    """
    if unknown := settings.keys() - {each.name for each in fields(Settings)}:
        raise NeurosarError(f"train has no option '{min(unknown)}'. See docs/train.md.")
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    find_device(device)
    check_step_time(step_time)
    check_readout(readout)
    check_own_metrics(metrics)
    held = None if isinstance(given.get("validation", 0), Real) else given.pop("validation")
    if isinstance(by := given.get("best_by"), str) and by in (metrics or ()):
        given["best_by"] = f"+{by}"
    is_fresh = weights is None and not isinstance(model, nn.Module)
    of_chip = {"weight_bits": weight_bits, "energy_weight": energy_weight, "mismatch": mismatch}
    hooks = with_target(hooks, target, is_fresh, bits, of_chip)
    inputs = *(x.data if isinstance(x, Events) else x for x in (data, test, held)), weights
    inputs += model, target
    start = None if weights is None else description_of(weights)
    if start:
        if model is None and start.model is None:
            raise NeurosarError(f"{weights} holds a model of your own. Name it with --model.")
        model = start.model if model is None else model
        readout = start.asked_readout() if readout is None else readout
    trained_step = start.step_time if start else None
    source: ShipData | AnyData
    is_in_files = labels is None and held is None and isinstance(test, str | Path | None)
    if is_in_files and input_shape is None and are_ships(data, readout):
        source = ShipData(data, test, start, weights)
    else:
        reading = Reading(
            step_time=step_time, batch_first=batch_first, usual_step_time=trained_step
        )
        sides = input_shape or (start and start.input_shape) or ()
        shape = tuple(whole_number("input_shape", side, 1) for side in sides) or None
        source = AnyData(with_labels(data, labels, batch_first), held, test, reading, shape)

    recipe = _preset(preset, model, start)
    own_batches = getattr(data, "batch_size", None)
    chosen = replace(
        recipe.settings, **({"batch_size": own_batches} if own_batches else {}) | given
    )
    model = recipe.model if model is None else model
    name = spelt(model) if isinstance(model, str) and ":" not in model else None
    own_name = model.rpartition(":")[2] if isinstance(model, str) else type(model).__name__
    if start and (start.model == name if name else start.own_model == own_name):
        options = {**start.arguments, **(arguments or {})}
    else:
        is_presets = name in (recipe.model, *recipe.also_for)
        options = {**(recipe.arguments if is_presets else {}), **(arguments or {})}
    with seeded(chosen.seed):
        if name:
            model = built_in(name, len(source.classes), source.shape, options)
        elif isinstance(model, str):
            model = build_model(model, options)
        elif arguments:
            raise NeurosarError("arguments go with a model's name, not with a module.")
    if weights is not None:
        load_checkpoint(model, weights, weights_key)
    if model_output is None:
        model_output = start.output if start else 0
    with seeded(chosen.seed):
        suited = source.suited(model.cpu(), chosen, set(given), model_output, readout)
    task, training = Task(suited.forward, suited.readout, metrics), suited.training
    chosen = task.suited(suited.settings, set(given))
    replaced = {type(hook) for hook in hooks} | ({Augment} if training.images is None else set())
    hooks = [*(copy.deepcopy(h) for h in recipe.hooks if type(h) not in replaced), *hooks]

    record = {"settings": plain(chosen), "hooks": plain(hooks), "data": source.name}
    record |= {"leaky": source.leaky, "samples": training.arrays[0].shape[0]}
    description = Description(
        model=name,
        own_model=None if name else own_name,
        arguments=plain(options),
        steps=chosen.steps,
        input_shape=list(suited.forward.shape),
        input_kind=chosen.input_kind,  # type: ignore[arg-type]
        output=model_output,
        classes=task.class_names(training),
        readout=plain(task.readout.to_content())
        if task.readout.is_function
        else task.readout.words,
        step_time=training.step_time or step_time or trained_step,
        preprocessing=training.preprocessing,
        training={**record, "synthetic": training.synthetic},
    )
    with claimed(output, resume, *inputs) as journal:
        fitted = fit(
            model,
            training,
            suited.validation,
            chosen,
            hooks,
            task=task,
            redraw=suited.redraw,
            test=suited.test,
            unsplit=suited.unsplit,
            device=device,
            output=model_output,
            journal=journal,
            progress=progress,
            on_epoch=on_epoch,
        )
        notes = [*suited.notes, *fitted.notes]
        notes += [_DILATED.format(name)] * bool(name and options.get("dilated"))
        result = Training(
            **vars(replace(fitted, notes=notes)),
            description=description,
            readout=task.readout,
            unlisted=source.unlisted,
        )
        made_from(result, *inputs)
        if output is not None and journal is not None:
            result.save(output)
            journal.unlink()
    return result


def _preset(preset: str | Preset | None, model: object, start: Description | None) -> Preset:
    if isinstance(preset, Preset):
        return preset
    if preset is not None or model is None:
        return fetch(PRESETS, preset or DEFAULT_PRESET, "preset")
    kept: dict[str, Any] = {}
    if start:
        kept = {"steps": start.steps, "input_kind": start.input_kind}
        complaint = "The checkpoint's record of its training settings is damaged"
        before = validated(
            start.training.get("settings", {}), _KeptSettings, complaint, BadFileError
        )
        # The same split keeps what the weights have seen out of the validation data.
        kept |= before.model_dump(exclude_none=True, exclude={"loss"})
        kept |= {"loss": before.loss} if before.loss in [*LOSSES] else {}
    return Preset(model="", settings=Settings(**kept))
