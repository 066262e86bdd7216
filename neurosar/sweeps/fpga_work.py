"""The step that emulates a CNN on an FPGA."""

from pathlib import Path
from typing import Any

from neurosar.errors import DoesNotFitError
from neurosar.fpga.emulation import emulate as emulated
from neurosar.fpga.subject import ShapeRefused
from neurosar.reporting.report import report
from neurosar.runs.task_metrics import OwnMetrics
from neurosar.sweeps import work
from neurosar.sweeps.steps import Outcome

REFUSED = "shape refused"


def model_from(
    shape: Any,
    model: str | None = None,
    checkpoint: str | None = None,
    classes: int | None = None,
    arguments: dict[str, Any] | None = None,
) -> tuple[Any, dict[str, Any]]:
    """What `emulate` takes as its model, and the keywords that go with that."""
    if model and classes:
        from neurosar.models.trained import built_in
        from neurosar.training.seeding import seeded

        with seeded(0):
            return built_in(model, classes, shape, arguments or {}), {}
    if model:
        return model, {"checkpoint": checkpoint, "arguments": arguments}
    return Path(checkpoint or ""), {"arguments": arguments}


def emulate(
    product: Path,
    model: str | None = None,
    checkpoint: str | None = None,
    classes: int | None = None,
    arguments: dict[str, Any] | None = None,
    data: str | None = None,
    input_shape: str | None = None,
    metrics: OwnMetrics | None = None,
    **options: Any,
) -> Outcome:
    from neurosar.sweeps.torch_threads import torch_threads

    shape = work.shape_of(input_shape)
    options["compare"] = False
    options |= {"part": work.scored_part(data)} if data else {}
    try:
        with torch_threads():
            source, naming = model_from(shape, model, checkpoint, classes, arguments)
            run = emulated(source, data, input_shape=shape, **naming, **options)
    except (DoesNotFitError, ShapeRefused) as reason:
        lacking = ("cycles", "dsps", "ram_blocks", *work.COSTS, *(work.SCORES if data else ()))
        text = "does not fit" if isinstance(reason, DoesNotFitError) else REFUSED
        return Outcome(dict.fromkeys(lacking, text), (str(reason),))
    run.save(product)
    found = report(run, metrics=metrics)
    figures = work.costs_of(found) | {"cycles": run.cycles / run.batch}
    figures |= {"dsps": found.dsps, "ram_blocks": found.ram_blocks}
    if run.labels is not None:
        figures |= work.with_float_metrics(found.metrics, found) | {"samples": run.samples}
    if found.accuracy and run.labels is not None:
        figures |= work.scores_of(run.labels, [run.predictions], found.accuracy)
    notes, widths = [*work.warnings_of(found)], [*found.layer_bits.values()]
    if data and not (options.get("bits") or options.get("design")):
        notes.append(f"Without bits, {widths.count(8)} of the {len(widths)} layers got 8 bits.")
    return Outcome(figures, tuple(notes))
