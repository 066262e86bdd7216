"""What the commands share: options, progress and printing."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer

import neurosar
from neurosar.support.text import printable

FORMATS = (
    "A .html, .json, .csv, .md, .tex or .txt file, or a chart as .pdf, .svg or .png. Repeatable."
)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a summary.")]
Scheduler = Annotated[
    str | None, typer.Option(help="Run on the Dask cluster with this address or scheduler file.")
]
Arguments = Annotated[
    list[str] | None, typer.Option(help="NAME=VALUE for the constructor. Repeatable.")
]
Key = Annotated[str | None, typer.Option(help="Which weights, if the checkpoint has several.")]
Part = Annotated[
    str | None, typer.Option(help="The part of the data: test (default), train or all.")
]
Readout = Annotated[
    str | None,
    typer.Option(
        help="What the output means: count, population, first-spike, max, last, each-step, "
        "regression or map."
    ),
]
StepTime = Annotated[
    float | None, typer.Option(help="The seconds in a step, by which events are binned: 1e-3.")
]
TimeUnit = Annotated[
    str | None, typer.Option(help="The unit of t in .npy files of events: s, ms, us or ns.")
]
Crop = Annotated[bool, typer.Option("--crop", help="Drop and count events outside the input.")]
Dt = Annotated[float | None, typer.Option(help="The length of a step in seconds, for NIR.")]


def passed_on(context: typer.Context, *own: str) -> dict[str, Any]:
    """Give a command's options by name, but for `--json` and those that it handles itself.

    They are as the parser left them: a path is text, and a repeatable option is a tuple.
    """
    return {name: value for name, value in context.params.items() if name not in (*own, "as_json")}


def as_events(data: Any, time_unit: str | None, crop: bool) -> Any:
    """Give the data with what `--time-unit` and `--crop` say about it."""
    return neurosar.Events(data, time_unit=time_unit, crop=crop) if time_unit or crop else data


def tell(line: object) -> None:
    print(printable(str(line)), file=sys.stderr, flush=True)


def show(as_json: bool, content: Mapping[str, object], text: str) -> None:
    print(json.dumps(content, indent=2) if as_json else text)


@contextmanager
def working(description: str) -> Iterator[Callable[..., None]]:
    """Show progress on stderr. What users' code prints goes there too, which keeps JSON clean."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    console = Console(stderr=True)
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with bar, redirect_stdout(sys.stderr):
        task = bar.add_task(description, total=None)

        def advance(done: int, total: int, step: str | None = None) -> None:
            bar.update(task, completed=done, total=total, description=step)

        yield advance
