"""`neurosar.sweep`: plan a sweep, run what is missing, and gather the results."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurosar.engine.dealing import available_threads
from neurosar.errors import NeurosarError, whole_number
from neurosar.findings import Finding, warns_of_findings
from neurosar.runs.task_metrics import OwnMetrics, check_own_metrics, is_built_in
from neurosar.support.overwriting import check_output, made_from
from neurosar.sweeps.file import Quick, SweepFile, read_sweep
from neurosar.sweeps.held import Names
from neurosar.sweeps.layout import PlannedTable, chosen, lay_out, matching
from neurosar.sweeps.measures import MEASURES, in_order, measure
from neurosar.sweeps.plan import Planner
from neurosar.sweeps.results import Sweep
from neurosar.sweeps.rows import Row, SweepTable
from neurosar.sweeps.running import Runner, missing
from neurosar.sweeps.settings import anchored, checked_grid, listed
from neurosar.sweeps.steps import Step
from neurosar.sweeps.store import Store
from neurosar.sweeps.workers import started

QUICK = Finding(
    "quick-run", "A quick run shows that the sweep works. Its figures compare with no others."
)
RESULTS = "results.json"

_log = logging.getLogger(__name__)


@warns_of_findings
def sweep(
    file: str | Path | Mapping[str, Any],
    folder: str | Path | None = None,
    *,
    tables: str | int | Sequence[str | int] = (),
    only: str | Sequence[str] = (),
    quick: bool = False,
    metrics: OwnMetrics | None = None,
    front_by: str | None = None,
    keep_trainings: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    on_line: Callable[[str], None] | None = None,
    **settings: object,
) -> Sweep:
    """Run a grid of experiments, and gather their figures in tables and a Pareto front.

    Each combination of settings is a point, and the points that differ only in their seed are a
    row. Every finished step is kept in `folder`, so a second call does only what is missing or
    stale. A point that fails raises nothing: it is listed in the result's `failures`, and the
    others go on.

    Args:
        file: The path of a sweep file, the content of one as a dict, or the name of a shipped
            one, such as "siamese-paper".
        folder: Where the steps and results.json are kept. The default is NAME-results in the
            current folder, for a file NAME.yaml.
        tables: The keys of the tables to run. By default all are run.
        only: The rows to run, by name or by a pattern such as "*-t4".
        quick: Whether to use the short trial settings of the file's `quick` section.
        metrics: Further metrics, as a dict from a name to a function of labels and predictions.
        front_by: The metric of the front, in place of the file's or the readout's own. One of your
            `metrics` is best at its largest, or with a minus before its name at its least.
        keep_trainings: Whether to use the checkpoints that another release of neurosar left in
            the folder. Otherwise every step is done again after an upgrade.
        workers: The number of local processes. By default they fill the cores, and with 0
            everything runs in this process. The figures do not depend on it.
        scheduler: The address or the scheduler file of a Dask cluster, to run there instead. Its
            workers need the input files and `folder` under the same paths.
        progress: Is called with the number of steps that have ended, and the number to do.
        on_line: Is called with each line that a step prints, and with a line when it ends.
        **settings: Values, or lists of them, that replace the file's, such as `data="ships.h5"`
            or `seed=[0, 1, 2]`. Here and in a dict, `data` and `test` can be anything that `train`
            takes, and `readout` and `loss` can be functions.

    Returns:
        The results, with their `rows`, their `front` and their `failures`.

    Raises:
        BadFileError: The sweep file or a file that it names is missing or unfit, or the folder is
            damaged or from a newer release.
        UnsupportedError: A model's code imports a module in a way that hides changes to it.
        NeurosarError: A setting is unknown, has a wrong value or applies to no point, or there is
            no such table or row. All this is checked before any work is done.

    Example:
        ```python
        grid = {"data": "ships.h5", "preset": "compact", "target": "loihi2", "weight_bits": [4, 8]}
        result = neurosar.sweep({"grid": grid}, "results", seed=[0, 1])
        print(result)
        result.save("sweep.html")
        ```
    """
    study = Study.of(file, folder, listed(tables), listed(only), quick, settings, metrics, front_by)
    if keep_trainings:
        study.keep_trainings()
    return study.run(workers, scheduler, progress, on_line)


@dataclass(frozen=True)
class Study:
    """A sweep that is planned and checked. Nothing is written until it runs."""

    title: str
    file: SweepFile
    tables: list[PlannedTable]
    store: Store
    notes: list[str]

    @classmethod
    def of(
        cls,
        given: str | Path | Mapping[str, Any],
        folder: str | Path | None,
        keys: Sequence[str | int],
        only: Sequence[str],
        quick: bool,
        settings: Mapping[str, object],
        metrics: OwnMetrics | None = None,
        front_by: str | None = None,
    ) -> "Study":
        names = Names()
        file, path = read_sweep(names.replaced(given))
        file = file.model_copy(
            update={"front_by": _checked_score(front_by or file.front_by, metrics)}
        )
        name, home = (path.stem, path.parent) if path else ("sweep", Path())
        if quick and file.quick is None:
            raise NeurosarError(f"{path or 'The sweep'} has no 'quick' section. Leave out --quick.")
        short = file.quick if quick and file.quick else Quick()
        try:
            overrides = anchored(checked_grid(names.replaced(settings)), Path())
        except ValueError as error:
            raise NeurosarError(f"Among the settings that replace the file's, {error}") from None
        store = Store.at(Path(f"{name}-results" if folder is None else folder))
        overrides = anchored(short.grid, home) | overrides
        planner = Planner(short.synthetic, names.objects, metrics)
        tables, left_out = lay_out(file, home, overrides, planner)
        chosen(tables, (), short.only)  # a slip in them shows, whichever tables are run
        tables = chosen(tables, list(map(str, keys)), only)
        if not tables:
            raise NeurosarError(f"No point of these tables can run. {' '.join(left_out)}")
        if not only:
            rows = [row.name for table in tables for row in table.rows]
            found = [each for each in short.only if any(matching(row, each) for row in rows)]
            tables = chosen(tables, (), found)
        study = cls(
            file.title or name, file, tables, store, [QUICK] * quick + left_out + file.notes
        )
        return made_from(study, path, planner.files)

    def labelled_steps(self) -> dict[str, tuple[Step, str]]:
        """Give the steps by their keys, each labelled with the first point that needs it."""
        found: dict[str, tuple[Step, str]] = {}
        for row in (row for table in self.tables for row in table.rows):
            for seed, point in row.points.items():
                name = f"{row.name}, seed {seed}" if len(row.points) > 1 else row.name
                for step in point.steps:
                    for each in (*step.needs, step):
                        found.setdefault(each.key, (each, f"{each.kind} {name}"))
        return found

    def missing_steps(self) -> dict[str, Step]:
        return missing((step for step, _ in self.labelled_steps().values()), self.store)

    def keep_trainings(self) -> None:
        for step in self.missing_steps().values():
            if step.kind == "train":
                self.store.keep_training(step)

    def upgrade_notes(self, steps: Mapping[str, Step]) -> list[str]:
        trainings = [step for step in steps.values() if step.kind == "train"]
        count = sum(bool(self.store.of_other_releases(step)) for step in trainings)
        note = (
            f"{count} training(s) of another release of neurosar are done again. To use their "
            "checkpoints, give --keep-trainings."
        )
        return [note] * bool(count)

    def run(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        progress: Callable[[int, int], None] | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> Sweep:
        if workers is not None:
            whole_number("workers", workers, 0)
        if workers is not None and scheduler is not None:
            raise NeurosarError(
                "A scheduler brings its own workers. Leave out workers (--workers)."
            )
        labels = {key: label for key, (_, label) in self.labelled_steps().items()}
        steps = self.missing_steps()
        self.store.create()
        check_output(self.store.root / RESULTS, self)
        tell = on_line or (lambda _: None)
        for note in self.upgrade_notes(steps):
            tell(note)
        _log.info("Running %d of the %d steps in %s", len(steps), len(labels), self.store.root)
        runner = Runner(steps, self.store, labels, tell)
        if steps:
            count = _usual_workers(list(steps.values())) if workers is None else workers
            with started(count, scheduler) as pool:
                runner.run(pool, progress or (lambda *_: None))
        result = Sweep(
            title=self.title,
            folder=str(self.store.root),
            published_in=self.file.published_in,
            tables=tuple(self._gathered(table, runner.failures) for table in self.tables),
            notes=tuple(self.notes),
            steps=len(labels),
            computed=len(steps) - len(runner.failures),
            front_by=self.file.front_by,
        )
        _log.info("Finished %d steps, and %d failed", result.computed, len(runner.failures))
        made_from(result, self).save(self.store.root / RESULTS)
        return result

    def _gathered(self, table: PlannedTable, failures: Mapping[str, str]) -> SweepTable:
        rows = tuple(Row.of(row, self.store, failures) for row in table.rows)
        paced = ("max_throughput", "power") if any("duty" in row.ours for row in rows) else ()
        measured = [name for row in rows for name in row.ours]
        usual = [*paced, *(name for name in measured if measure(name).usual)]
        usual += [name for row in rows for name in row.published]
        score = self.file.front_by.removeprefix("-")
        asked = in_order(name for name in measured if name not in MEASURES or name == score)
        columns = (
            dict.fromkeys([*table.columns, *asked]) if table.columns else in_order(usual + asked)
        )
        return SweepTable(table.key, table.title, tuple(columns), rows, tuple(table.notes))


def _checked_score(by: str, metrics: OwnMetrics | None) -> str:
    check_own_metrics(metrics)
    if taken := MEASURES.keys() & (metrics or {}).keys():
        raise NeurosarError(f"A sweep has a figure '{min(taken)}'. Give your metric another name.")
    if not by or by.removeprefix("-") in (metrics or ()):
        return by
    if not (is_built_in(name := by.strip().lower().replace("-", "_")) or name == "macro_f1"):
        raise NeurosarError(
            f"front_by takes a metric, such as accuracy, r2, rmse or one of `metrics`, not '{by}'."
        )
    return name


def _usual_workers(steps: Sequence[Step]) -> int:
    """Steps that shared a GPU could exhaust its memory."""
    places = {step.arguments.get(name) for step in steps for name in ("device", "backend")}
    if places - {None, "cpu", "engine"}:
        return 1
    return max(1, available_threads() // max(step.threads for step in steps))
