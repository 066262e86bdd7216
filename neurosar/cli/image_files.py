"""`simulate` and `fpga` on image files: reading them, and naming each image's class."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import neurosar
from neurosar.support.text import table

if TYPE_CHECKING:
    from neurosar import Network, Run
    from neurosar.fpga.run import FpgaRun
    from neurosar.sar.new_images import NamedImages


def inputs_from(network: "Network | Path", paths: list[Path]) -> "Path | NamedImages":
    """Read image files. One file of arrays, or what holds events, is left for the run."""
    from neurosar.data.event_files import holds_events
    from neurosar.data.files import ARRAY_SUFFIXES

    if len(paths) == 1 and (paths[0].suffix.lower() in ARRAY_SUFFIXES or holds_events(paths[0])):
        return paths[0]
    return neurosar.read_chips(network, paths)


def answers(inputs: "Path | NamedImages | None", run: "Run | FpgaRun") -> dict[str, Any]:
    """Return the class and the scores of each image file, to add to the JSON."""
    from neurosar.runs.run import Run

    if inputs is None or isinstance(inputs, Path) or run.output is None:
        return {}
    if isinstance(run, Run):
        if not run.has_classes:
            return {}
        found = run.readout.scores(run.values)
    else:
        readout, values = run.task.readout(run.output), run.task.values(run.output)
        if not readout.has_classes(run.task.shape(run.output.shape[1:])):
            return {}
        found = readout.scores(values)
    classes = run.classes or [str(number) for number in range(found.shape[1])]
    images = [
        {
            "chip": name,
            "class": classes[row.argmax()],
            "tie": bool((row == row.max()).sum() > 1),
            "scores": dict(zip(classes, row.tolist(), strict=True)),
        }
        for name, row in zip(inputs.names, found, strict=False)
    ]
    return {"chips": images}


def answers_text(inputs: "Path | NamedImages | None", run: "Run | FpgaRun") -> str:
    if not (images := answers(inputs, run).get("chips")):
        return ""
    rows = [
        [
            image["chip"],
            image["class"] + " (a tie)" * image["tie"],
            *(f"{score:.4g}" for score in image["scores"].values()),
        ]
        for image in images
    ]
    return table(["Image", "class", *(f"{name} score" for name in images[0]["scores"])], rows)
