"""What the steps do. Each is one call of the public API; torch is loaded only where needed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neurosar.compiler import conversion
from neurosar.costs.energy import Item
from neurosar.data.event_files import holds_events
from neurosar.data.files import contents, is_ours
from neurosar.errors import BadFileError, NeurosarError
from neurosar.findings import LEAKY, Finding
from neurosar.loading import load_any_run, load_network
from neurosar.models.catalogue import BASELINES, choose, fetch
from neurosar.network.readout import NO_CLASS
from neurosar.reporting.figures import Figures
from neurosar.reporting.report import report
from neurosar.runs.metrics import Accuracy, Scores
from neurosar.runs.run import Run
from neurosar.runs.task_metrics import OwnMetrics, metrics_of
from neurosar.sar.catalogue import DEFAULT_PRESET, PRESETS
from neurosar.simulator import simulation
from neurosar.sweeps.held import Held
from neurosar.sweeps.measures import MEASURES
from neurosar.sweeps.steps import Outcome
from neurosar.targets import Hardware, load_target, paper_accounting
from neurosar.targets.files import kind_of
from neurosar.training.reading import all_seeded, parts_of

SCORES = ("accuracy", "precision", "recall", "f1", "macro_f1")
COSTS = (
    "energy",
    "dynamic_energy",
    "static_energy",
    "latency",
    "throughput",
    "max_throughput",
    "power",
)
TOO_SLOW = "cannot keep up"
_LATE = Finding(
    "missed-deadline", "Some deadlines are missed, so the figures need a buffer for the input."
)
SYNTHETIC = Finding(
    "synthetic-data", "The data is synthetic, so the figures say nothing of real data."
)


def synthetic(product: Path, chips: int, size: int) -> Outcome:
    from neurosar.sar.preparing.prepare import prepare
    from neurosar.sar.synthetic import KINDS, ship_chips

    images, labels = ship_chips(chips, size)
    arrays = product.with_suffix(".npz")
    np.savez(arrays, images=images, labels=labels, classes=list(KINDS), synthetic=True)
    prepare(arrays, product, size=size)
    arrays.unlink()
    return Outcome()


def _has_test_part(data: str) -> bool:
    if holds_events(Path(data)):
        return "test" in parts_of(data)
    arrays = contents(Path(data))
    return is_ours(Path(data)) and "is_test" in arrays and bool(arrays["is_test"].whole().any())


def scored_part(data: object) -> str | None:
    return ("test" if _has_test_part(data) else "all") if isinstance(data, str) else None


def shape_of(text: str | None) -> tuple[int, ...] | None:
    return tuple(map(int, text.lower().split("x"))) if text else None


def require_test_part(path: str | None) -> None:
    """Data that is no file has no parts."""
    if path is None or not _has_test_part(path):
        raise BadFileError(
            f"{path or 'The data'} has no test part. Give --test, or use neurosar data prepare."
        )


def lacks_test(data: str | None, checkpoint: str) -> BadFileError:
    return BadFileError(
        f"{data} has no test part, so {Path(checkpoint).name} would be scored on what may be "
        "its training data. Name the samples to score as 'test' (--test). If it never saw "
        "these, that can be the same file."
    )


def require_unseen(checkpoint: str, data: str | None, test: str | None) -> None:
    """A checkpoint is scored only on samples that are set apart, and that it has not learnt."""
    scored, described = test or data or "", None
    arrays = {"labels"} if holds_events(Path(scored)) else contents(Path(scored))
    if "labels" not in arrays:
        return
    if test is None and not _has_test_part(scored):
        raise lacks_test(data, checkpoint)
    if Path(checkpoint).suffix.lower() in (".nir", ".net"):
        return  # they have no record of their training, and need no torch
    from neurosar.models.trained import description_of
    from neurosar.sar.dataset import open_ships
    from neurosar.sar.overlap import marks_in, require_apart

    with suppress(NeurosarError):  # damage, which its own points will report
        described = description_of(checkpoint)
    if not (described and "images" in arrays and marks_in(described.training)):
        return
    if not (ships := open_ships(scored)).leaky:
        require_apart(marks_in(described.training), ships.scored, scored, checkpoint)


def checked_fusion(fusion: str) -> str:
    from neurosar.sar.siamese import FUSIONS

    names = {name: name for name in FUSIONS}
    numbered = {str(number): name for number, name in enumerate(FUSIONS)}
    return numbered.get(fusion) or choose(names, fusion, "fusion")


def check_training(preset: str | None, settings: dict[str, Any], metrics: Held | None) -> None:
    given = {k: v.given if isinstance(v, Held) else v for k, v in settings.items() if v is not None}
    if metrics and given.get("best_by") in metrics.given:
        del given["best_by"]
    replace(fetch(PRESETS, preset or DEFAULT_PRESET, "preset").settings, **given)


def train(
    product: Path,
    data: object,
    threads: int,
    target: str | None = None,
    mismatch: float | None = None,
    input_shape: str | None = None,
    **options: Any,
) -> Outcome:
    from neurosar.models.checkpoint import require_safe_unpickling
    from neurosar.models.trained import built_in, description_of
    from neurosar.sar import training
    from neurosar.sar.baselines import multiply_accumulates
    from neurosar.sweeps.torch_threads import torch_threads

    # At once, or a finished training would pass for a damaged one.
    require_safe_unpickling("the checkpoints of a sweep")
    for left in filter(Path.exists, (product, Path(f"{product}.resume"))):
        try:
            description_of(left)
        except NeurosarError:
            print(f"The {left.name} of an earlier run is damaged, and is made again.")
            left.unlink()
    if not product.exists():
        is_chip = target and kind_of(target) == "chip"
        hardware = _with_mismatch(load_target(target), mismatch) if target and is_chip else target
        options["input_shape"] = shape_of(input_shape)
        with torch_threads(threads):
            training.train(data, product, target=hardware, resume=True, on_epoch=print, **options)
    trained = description_of(product)
    assert trained is not None
    facts, scores = trained.training, trained.training["test"]
    figures = {**scores.get("metrics", {}), "samples": scores["samples"]}
    if np.sum(scores.get("confusion", 0)) == scores["samples"]:  # each sample has one class
        figures |= {name: scores[name] for name in ("accuracy", "majority_baseline")}
        figures |= {**scores["weighted"], "macro_f1": scores["macro"]["f1"]}
    figures["parameters"] = facts["parameters"]
    if trained.model in BASELINES:
        shape = tuple(trained.input_shape)
        model = built_in(trained.model, len(trained.classes), shape, trained.arguments)
        figures["operations"] = multiply_accumulates(model, shape)
        flops = Item.priced("", figures["operations"], paper_accounting().flop)
        figures["paper_energy"] = flops.joules
    notes = [SYNTHETIC] * facts["synthetic"] + [LEAKY] * facts["leaky"]
    notes += [Finding(*each) for each in facts.get("findings", ())]
    return Outcome(figures, tuple(dict.fromkeys(notes)))


def convert(
    product: Path,
    checkpoint: str,
    target: str = "float",
    model: str | None = None,
    arguments: dict[str, Any] | None = None,
    input_shape: str | None = None,
    model_output: int | str = 0,
    **options: Any,
) -> Outcome:
    from neurosar.models.model_code import build_model
    from neurosar.models.trained import stored_arguments
    from neurosar.sweeps.torch_threads import torch_threads
    from neurosar.training.seeding import seeded

    options["input_shape"] = shape_of(input_shape)
    source: Any = checkpoint
    with torch_threads(), all_seeded(0), seeded(0):
        if model:
            source = build_model(
                model, stored_arguments(Path(checkpoint), model) | (arguments or {})
            )
            options["checkpoint"] = checkpoint
        conversion.convert(source, target=target, output=model_output, **options).save(product)
    return Outcome()


def simulate(
    product: Path,
    network: str,
    data: object,
    metrics: OwnMetrics | None = None,
    is_binned: bool = False,
    mismatch: float | None = None,
    mismatched_chips: int | None = None,
    **options: Any,
) -> Outcome:
    loaded = load_network(Path(network))
    loaded = replace(loaded, hardware=_with_mismatch(loaded.hardware, mismatch))
    part = scored_part(data)
    with all_seeded(0):
        run = simulation.simulate(
            loaded, data, part=part, chips=mismatched_chips, threads=1, **options
        )
    run.save(product)
    found = report(run, metrics=metrics)
    figures = {
        "samples": run.samples,
        "operations": run.synaptic_ops.mean(),
        "paper_energy": found.paper_energy.joules,
        **(costs_of(found) if found.mesh else {"partial_energy": found.energy}),
        **_deadlines(found),
        **_metrics_of(run.end_to_end, found, metrics),
        "cores": found.cores,
        "time_bin": run.step_time if is_binned else None,
    }
    notes = [*warnings_of(found), *_late(found)]
    if found.accuracy and (own := run.end_to_end).labels is not None:
        answers = [own.predictions] if own.chip_predictions is None else own.chip_predictions
        is_scored = own.labels != NO_CLASS
        figures |= scores_of(own.labels[is_scored], (x[is_scored] for x in answers), found.accuracy)
    if found.mismatch and run.labels is not None:
        if found.mismatch.accuracy and found.mismatch.chips > 1:
            figures["chip_deviation"] = found.mismatch.accuracy.deviation
        notes = [note for note in notes if getattr(note, "code", "") != "ideal-chip"]
        notes.append(
            f"On {run.target}, scores are means over {found.mismatch.chips} mismatched chips, and "
            "costs are the ideal chip's."
        )
    known = {name: value for name, value in figures.items() if value is not None}
    return Outcome(known, tuple(notes))


def _metrics_of(run: Run, found: Figures, own: OwnMetrics | None) -> dict[str, float]:
    """Give the readout's metrics, which with mismatch are means over the chips."""
    metrics = found.metrics
    if run.labels is not None and run.chip_predictions is not None:
        labels, chips = run.labels, run.chip_predictions
        rows = [metrics_of(run.readout, labels, each, own=own) for each in chips]
        metrics = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return with_float_metrics(metrics, found)


def with_float_metrics(metrics: dict[str, float], found: Figures) -> dict[str, float]:
    before = {f"float_{name}": value for name, value in found.original_metrics.items()}
    metrics = metrics | {name: value for name, value in before.items() if name in MEASURES}
    return {name: value for name, value in metrics.items() if np.isfinite(value)}


def _deadlines(found: Figures) -> dict[str, Any]:
    if not found.deadlines:
        return {}
    missed = found.deadlines.missed / found.deadlines.checked
    return {"duty": found.duty or TOO_SLOW, "missed_deadlines": missed}


def _late(found: Figures) -> list[str]:
    return [_LATE] * bool(found.keeps_up and found.deadlines and found.deadlines.missed)


def price(product: None, run: str, **point: Any) -> Outcome:
    if not Path(run).exists():  # the CNN does not fit, as its own step says
        return Outcome()
    found = report(load_any_run(Path(run)), **point)
    notes = [each for each in found.findings if each.code in ("port-left-out", "retuned")]
    return Outcome(costs_of(found) | _deadlines(found), (*notes, *_late(found)))


def costs_of(found: Figures) -> dict[str, Any]:
    lacking = None if found.keeps_up else TOO_SLOW
    costs = {name: lacking if (cost := getattr(found, name)) is None else cost for name in COSTS}
    return {name: cost for name, cost in costs.items() if cost is not None}


def warnings_of(found: Figures) -> list[str]:
    return [*[SYNTHETIC] * found.synthetic, *found.findings]


def scores_of(labels: np.ndarray, answers: Iterable[np.ndarray], known: Accuracy) -> dict[str, Any]:
    """Average the scores over `answers`, which has the predictions of each draw of mismatch."""
    rows = [
        {**vars(Scores.of(labels, each)), "macro_f1": Scores.of(labels, each, macro=True).f1}
        for each in answers
    ]
    figures = {name: float(np.mean([row[name] for row in rows])) for name in SCORES}
    figures |= {"majority_baseline": known.majority_baseline, "samples": len(labels)}
    return figures | ({"float_accuracy": known.before.accuracy} if known.before else {})


def _with_mismatch(hardware: Hardware | None, percent: float | None) -> Hardware | None:
    if hardware is None or hardware.mismatch is None or percent is None:
        return hardware
    spread = {"value": percent, "unit": "%", "assumption": "set by the sweep"}
    spreads = dict.fromkeys(type(hardware.mismatch).model_fields, spread)
    return Hardware.model_validate(hardware.model_dump() | {"mismatch": spreads})
