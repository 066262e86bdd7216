"""The command that reports on runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from neurosar.cli.common import FORMATS, AsJson, show
from neurosar.errors import NeurosarError
from neurosar.support.overwriting import check_output
from neurosar.support.text import paragraphs


def report(
    runs: Annotated[
        list[Path], Argument(help="Files from neurosar simulate or fpga. Several are compared.")
    ],
    output: Annotated[list[Path] | None, Option("--output", "-o", help=FORMATS)] = None,
    target: Annotated[str | None, Option(help="Price the counts for other hardware.")] = None,
    stop_margin: Annotated[
        list[float] | None, Option(help="Price stopping once a class leads by this. Repeatable.")
    ] = None,
    rate: Annotated[float | None, Option(help="Inferences a second, idle in between.")] = None,
    step_time: Annotated[
        float | None, Option(help="The seconds of a step, or of a CNN's frame, that a sensor sets.")
    ] = None,
    flat_out: Annotated[
        bool, Option("--flat-out", help="As fast as it goes, and not at the run's own step time.")
    ] = False,
    port: Annotated[bool, Option(help="Count getting the input in and the results out.")] = True,
    chart: Annotated[
        str | None, Option(help="Which chart a .pdf, .svg or .png file gets, such as power.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the fit, accuracy, energy and speed of runs."""
    from neurosar.costs.point import asked_point
    from neurosar.documents.formats import check_format, is_picture
    from neurosar.loading import load_any_run
    from neurosar.reporting import report as reports
    from neurosar.reporting import saving

    for path in output or ():
        check_output(path, *runs)
        check_format(path)
    pictures = list(filter(is_picture, output or ()))
    if chart is not None and not pictures:
        raise NeurosarError("--chart needs an output that ends in .pdf, .svg or .png.")
    point = asked_point(rate, step_time, flat_out)
    loaded = [(str(path), load_any_run(path)) for path in runs]
    found = reports.compare(loaded, target, stop_margin or None, point, port)
    # The pictures come first, so that nothing is written if there is no such chart.
    for path in sorted(output or (), key=pictures.__contains__, reverse=True):
        found.save(path, chart if path in pictures else None)
    wrote = f"Wrote {', '.join(map(str, output))}." if output else ""
    show(as_json, saving.as_json(found.reports), paragraphs(str(found), wrote))
