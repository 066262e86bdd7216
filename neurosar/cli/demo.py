"""The whole job on a small network and synthetic ships."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import neurosar
from neurosar.cli.common import AsJson, show, working
from neurosar.cli.convert import describe
from neurosar.support.files import replacing
from neurosar.support.text import paragraphs

_TRAIN_IMAGES, _TEST_IMAGES, _LAVA_IMAGES = 1200, 300, 8
_FILES = (
    "train.npz",
    "test.npz",
    "model.pt",
    "net.h5",
    "run.h5",
    "report.html",
    "report.json",
    "net.net",
)
_MARK = ".neurosar-demo"


def demo(
    folder: Annotated[Path, Option("--output", "-o", help="Where its files go.")] = Path(
        "neurosar-demo"
    ),
    target: Annotated[
        str, Option(help="A chip. For rolls, the model is a smaller one.")
    ] = "loihi2",
    as_json: AsJson = False,
) -> None:
    """Train, convert, simulate and report, on synthetic ships. Nothing is downloaded."""
    import numpy as np
    import torch

    from neurosar.reporting import saving
    from neurosar.sar import demo_model, rolls_model
    from neurosar.sar.synthetic import KINDS, ship_chips
    from neurosar.targets import load_target
    from neurosar.training.model_file import write_torch

    if (hardware := load_target(target)) is None:
        raise neurosar.NeurosarError("The demo needs a chip. neurosar targets lists them.")
    folder.mkdir(parents=True, exist_ok=True)
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not (folder / _MARK).exists():
        raise neurosar.NeurosarError(
            f"The demo would overwrite {folder / taken[0]}. Choose another folder with -o."
        )
    (folder / _MARK).touch()
    takes_images = hardware.features.per_layer_parameters.value  # which pooling needs
    recipe: Any = demo_model if takes_images else rolls_model
    sets = {"train": ship_chips(_TRAIN_IMAGES, seed=0), "test": ship_chips(_TEST_IMAGES, seed=1)}
    for name, (images, labels) in sets.items():
        images = images if takes_images else rolls_model.ship_profiles(images)
        sets[name] = images, labels
        with replacing(folder / f"{name}.npz") as partial, partial.open("wb") as file:
            np.savez(file, images=images, labels=labels, classes=list(KINDS), synthetic=True)
    with working("Training on synthetic ships") as progress:
        model = recipe.train(*sets["train"], progress)
    write_torch(model.state_dict(), folder / "model.pt")

    with working("Converting"):
        example = torch.zeros(recipe.STEPS, 1, *images.shape[1:])
        network = neurosar.convert(
            model, example, hardware, data=folder / "train.npz", per_channel=False
        )
        network.save(folder / "net.h5")
    with working("Simulating") as progress:
        run = neurosar.simulate(network, folder / "test.npz", progress=progress)
        run.save(folder / "run.h5")
    figures = neurosar.report(run, name="The demo")
    figures.save(folder / "report.html")
    figures.save(folder / "report.json")
    neurosar.export(network, folder / "net.net")

    chosen = shlex.quote(str(Path(target).resolve()) if Path(target).is_file() else target)
    commands = (
        f"The files are in {folder}; open report.html there. The same by hand:\n"
        f"  cd {shlex.quote(str(folder))}\n"
        f"  neurosar convert model.pt --model {recipe.__name__}:{type(model).__name__} "
        f"--target {chosen} \\\n      "
        f"--input-shape {','.join(map(str, images.shape[1:]))} --steps {recipe.STEPS} "
        "--data train.npz --per-layer -o net.h5\n"
        "  neurosar simulate net.h5 --data test.npz -o run.h5\n"
        "  neurosar report run.h5 -o report.html -o report.json"
    )
    converted = describe(network, folder / "net.h5")[1]
    text = paragraphs(converted, str(figures), _on_lava(network, run, folder), commands)
    show(as_json, saving.as_json([figures]), text)


def _on_lava(network: "neurosar.Network", run: "neurosar.Run", folder: Path) -> str:
    from neurosar.lava.install import SETUP, has_lava

    if not has_lava():
        return f"net.net was written but not run on Lava. For that, first run: {SETUP}"
    with working("Running on Lava") as progress:
        lava = neurosar.simulate(
            network, folder / "test.npz", backend="lava", limit=_LAVA_IMAGES, progress=progress
        )
    same = (lava.output == run.output[:, :_LAVA_IMAGES]).all((0, 2)) & (
        lava.synaptic_ops == run.synaptic_ops[:_LAVA_IMAGES]
    )
    return f"Lava gave the engine's spikes and counts on {same.sum()} of {_LAVA_IMAGES} images."
