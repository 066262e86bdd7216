"""The command that runs a grid of experiments."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from neurosar.cli.common import FORMATS, AsJson, Scheduler, show, tell, working
from neurosar.errors import NeurosarError
from neurosar.support.overwriting import check_output
from neurosar.support.text import paragraphs, table

if TYPE_CHECKING:
    from neurosar.sweeps.results import Sweep
    from neurosar.sweeps.sweeping import Study

Only = Annotated[
    list[str] | None, Option(help="A row, such as siamese-max-t8 or '*-t4'. Repeatable.")
]
Workers = Annotated[
    int | None, Option(help="Local processes. By default one a core; 0 runs all in this one.")
]


def sweep(
    file: Annotated[str, Argument(help="A YAML file, or a shipped sweep such as siamese-paper.")],
    folder: Annotated[
        Path | None, Option("--output", "-o", help="The folder to fill. By default NAME-results.")
    ] = None,
    data: Annotated[Path | None, Option(help="In place of the file's data.")] = None,
    test: Annotated[Path | None, Option(help="Score on this, not on the data's test part.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", help="Such as epochs=5 or 'seed=[0, 1]'. Repeatable.")
    ] = None,
    table: Annotated[list[str] | None, Option(help="Run only this table. Repeatable.")] = None,
    only: Only = None,
    quick: Annotated[bool, Option("--quick", help="Use the file's short trial settings.")] = False,
    front_by: Annotated[
        str | None, Option(help="The front's metric, such as rmse. By default the readout's own.")
    ] = None,
    keep_trainings: Annotated[
        bool, Option("--keep-trainings", help="Use another release's checkpoints in the folder.")
    ] = False,
    report: Annotated[list[Path] | None, Option(help=FORMATS)] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the rows and what they lack, and run nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run a grid of experiments. Run it again to do only what is missing."""
    from neurosar.documents.formats import check_format, is_picture
    from neurosar.sweeps.sweeping import Study

    pairs = [*map(_setting, settings or ())]
    pairs += [(name, path) for name, path in (("data", data), ("test", test)) if path]
    given: dict[str, object] = {}
    for name, value in pairs:
        if name in given:
            raise NeurosarError(
                f"'{name}' is given twice. For several values, write --set '{name}=[a, b]'."
            )
        given[name] = value
    with working("Planning"):
        study = Study.of(file, folder, table or (), only or (), quick, given, None, front_by)
    if dry_run:
        show(as_json, *_described(study))
        return
    for path in report or ():
        check_format(path)
        if path.absolute().parent != study.store.root or path.parent.exists():
            check_output(path, study)
    if keep_trainings:
        study.keep_trainings()
    with working("Sweeping") as progress:
        result = study.run(workers, scheduler, progress, tell)
    # A sweep may turn out to have no chart, which must not cost the other files.
    for path in sorted(report or (), key=is_picture):
        result.save(path)
    finish(result, as_json, report or [])


def _setting(text: str) -> tuple[str, object]:
    import yaml

    name, equals, value = text.partition("=")
    if not equals or not value.strip():
        raise NeurosarError(f"--set takes NAME=VALUE, not '{text}'.")
    try:
        return name, yaml.load(value, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise NeurosarError(
            f"Cannot read --set '{text}'. Write a value, or a list such as [0, 1]."
        ) from None


def _described(study: "Study") -> tuple[dict[str, object], str]:
    lacking = study.missing_steps()
    rows, cells = [], []
    for each in study.tables:
        for row in each.rows:
            needed = (step for point in row.points.values() for step in point.steps)
            kinds, seeds = sorted({x.kind for x in needed if x.key in lacking}), len(row.points)
            rows.append({"table": each.key, "row": row.name, "seeds": seeds, "missing": kinds})
            cells.append([each.key, row.name, seeds, ", ".join(kinds)])
    steps, notes = len(study.labelled_steps()), study.notes + study.upgrade_notes(lacking)
    text = paragraphs(
        table(["Table", "row", "seeds", "to do"], cells, (0, 1, 3)),
        "\n".join(notes),
        f"{len(lacking)} of the {steps} steps are not in {study.store.root} yet.",
    )
    return {"rows": rows, "steps": steps, "missing": len(lacking), "notes": notes}, text


def finish(result: "Sweep", as_json: bool, written: list[Path]) -> None:
    done = f"Computed {result.computed} of the {result.steps} steps. They are in {result.folder}."
    done += f"\nWrote {', '.join(map(str, written))}." * bool(written)
    show(as_json, result.document().data(), paragraphs(str(result), done))
    if failures := result.failures:
        tell(f"Error: {len(failures)} point(s) failed. A rerun tries them again.")
        raise Exit(1)
