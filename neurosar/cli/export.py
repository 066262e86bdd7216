"""The command that writes a network in another tool's format."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import neurosar
from neurosar.cli.common import AsJson, Dt, show
from neurosar.support.overwriting import made_from
from neurosar.support.text import bullets, paragraphs


def export(
    network: Annotated[
        Path, Argument(help="A file from neurosar convert, or a run of neurosar fpga.")
    ],
    output: Annotated[
        str,
        Option(
            "--output", "-o", metavar="PATH", help="A .net (netx), .nir or .onnx file, or folder/."
        ),
    ],
    dt: Dt = None,
    data: Annotated[
        Path | None, Option(help="An .npz or HDF5 file with a folder's samples. Else random.")
    ] = None,
    samples: Annotated[int | None, Option(help="How many a folder gets. By default 8.")] = None,
    steps: Annotated[
        int | None, Option(help="Those of each sample. By default, as converted.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a network as netx, NIR or a folder for Lava, or an FPGA run's CNN as ONNX."""
    from neurosar.loading import load_exportable

    loaded = made_from(load_exportable(network), network)
    notes = neurosar.export(loaded, output, dt=dt, data=data, samples=samples, steps=steps)
    text = paragraphs(f"Wrote {output}.", bullets(notes))
    show(as_json, {"path": output, "notes": notes}, text)
