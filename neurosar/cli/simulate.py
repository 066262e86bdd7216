"""The command that makes a run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import neurosar
from neurosar.cli import image_files
from neurosar.cli.common import (
    AsJson,
    Crop,
    Part,
    Readout,
    Scheduler,
    StepTime,
    TimeUnit,
    as_events,
    passed_on,
    show,
    working,
)
from neurosar.findings import plain_notes
from neurosar.support.overwriting import check_output
from neurosar.support.text import bullets, paragraphs, si


def simulate(
    context: Context,
    network: Annotated[Path, Argument(help="A file from neurosar convert.")],
    data: Annotated[
        list[Path],
        Option(help="An .npz or HDF5 file, a file, folder or zip of events, or image files."),
    ],
    output: Annotated[Path | None, Option("--output", "-o", help="The run file to write.")] = None,
    backend: Annotated[str, Option(help="engine, cuda or lava.")] = "engine",
    steps: Annotated[int | None, Option(help="By default, as converted.")] = None,
    step_time: StepTime = None,
    time_unit: TimeUnit = None,
    crop: Crop = False,
    seed: Annotated[int, Option(help="For the Poisson encoding, and for mismatch.")] = 0,
    readout: Readout = None,
    part: Part = None,
    limit: Annotated[int | None, Option(help="Use only the first so many samples.")] = None,
    record: Annotated[
        list[str] | None, Option(help="Keep a layer's spikes, u and v. Repeatable.")
    ] = None,
    compare: Annotated[bool, Option(help="Also run the model as it was before conversion.")] = True,
    chips: Annotated[
        int | None, Option(help="Mismatched chips to draw. By default 30, given labels.")
    ] = None,
    chip: Annotated[int | None, Option(help="Run this one of them, not the ideal chip.")] = None,
    threads: Annotated[int | None, Option(help="By default, one for each core.")] = None,
    batch_size: Annotated[int | None, Option(help="By default, what fits the cache.")] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Run a network on data, and count its events."""
    from neurosar.documents.terminal import answers_text
    from neurosar.loading import load_network
    from neurosar.reporting import saving

    check_output(output, network, *data)
    loaded = load_network(network)
    inputs = image_files.inputs_from(loaded, data)
    options = passed_on(context, "network", "data", "output", "time_unit", "crop")
    options["backend"] = backend.lower()
    with working("Simulating") as progress:
        run = neurosar.simulate(
            loaded, as_events(inputs, time_unit, crop), **options, progress=progress
        )
    if output:
        run.save(output)
    figures = neurosar.report(run)
    counts = (
        f"Per inference: {si(run.synaptic_ops.mean())} synaptic operations, "
        f"{si(run.spikes.mean())} spikes, {si(run.neuron_updates.mean())} neuron updates."
    )
    saved = f"Wrote {output}." if output else "Not saved; pass -o run.h5 to keep the run."
    text = paragraphs(
        image_files.answers_text(inputs, run),
        answers_text(figures.document()),
        counts,
        bullets(plain_notes(run.notes)),
        saved,
    )
    show(as_json, saving.as_json([figures]) | image_files.answers(inputs, run), text)
