"""The commands for the environment that Lava runs in."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from neurosar.cli.common import AsJson, show, tell, working

app = Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Make the environment that Lava runs in."
)


@app.command()
def setup(
    tool: Annotated[
        str | None, Option(help="micromamba, mamba, conda or uv. By default, the first found.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Make it anew, even if it works.")] = False,
    as_json: AsJson = False,
) -> None:
    """Install Lava apart, with a current torch, in NEUROSAR_LAVA_HOME or your data folder."""
    from neurosar.lava.environment import set_up
    from neurosar.lava.install import environment_link, python_in

    with working("Setting up Lava"):
        versions = set_up(tool, force, tell)
    _show_ready(python_in(environment_link()), versions, as_json)


@app.command()
def status(as_json: AsJson = False) -> None:
    """Show which Python runs Lava, and check it with a small run."""
    from neurosar.lava.environment import checked
    from neurosar.lava.install import lava_python

    python = lava_python()
    with working("Checking Lava"):
        versions = checked(python)
    _show_ready(python, versions, as_json)


@app.command()
def remove(as_json: AsJson = False) -> None:
    """Delete the environment that setup made."""
    from neurosar.lava import environment
    from neurosar.lava.install import environment_link

    link, removed = environment_link(), environment.remove(tell)
    text = f"Removed {link}." if removed else f"There is no environment at {link}."
    show(as_json, {"path": str(link), "removed": removed}, text)


def _show_ready(python: Path, versions: dict[str, str], as_json: bool) -> None:
    listed = ", ".join(map(" ".join, versions.items()))
    text = f"Lava is ready for --backend lava, and passed a small run.\n  {python}\n  {listed}"
    show(as_json, {"python": str(python), "versions": versions}, text)
