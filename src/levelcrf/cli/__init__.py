"""The `levelcrf` command. Each subcommand is the function of its name in the module of its name.

Those modules import the maths only inside their functions, so that `--help` answers at once.
"""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated

import typer

from levelcrf.core.errors import InputError

COMMANDS = {
    "demo": "Train on a sample and watch the contour move.",
    "inspect": "Show what is understood of a data set.",
    "train": "Learn a model from labelled scans.",
    "segment": "Outline a scan, or a folder of scans, with a model.",
    "evaluate": "Score the methods by cross-validation.",
    "report": "Write a report for each case and a table for the cohort.",
    "samples": "List the sample scans, or download one.",
    "weights": "Download the pretrained weights ahead of time.",
}


def main(args: Sequence[str] | None = None) -> None:
    """Run the command line, and exit."""
    args = sys.argv[1:] if args is None else args
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a redirected stream on Windows has no β
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(invoke_without_command=True)(_viewer)
    for name, summary in COMMANDS.items():
        app.command(name, short_help=summary)(_command(name) if name in args[:1] else lambda: None)
    try:
        app(args, prog_name="levelcrf")
    except (InputError, OSError, MemoryError) as error:
        from levelcrf.cli.terminal import fail

        fail([str(error) or "There is not enough memory."])


def _command(name: str) -> Callable[..., None]:
    from levelcrf.cli.options import with_groups

    return with_groups(getattr(import_module(f"levelcrf.cli.{name}"), name))


def _viewer(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Learn to segment medical scans from a few labelled ones. With no command, open napari with the plugin docked.

    This is a research tool, not a medical device.
    """
    if version:
        from importlib import metadata

        typer.echo(metadata.version("napari-levelcrf"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        from levelcrf.cli.display import why_no_window

        if reason := why_no_window():
            raise InputError(f"napari cannot open: {reason}. See `levelcrf --help` for what works without it.")
        from levelcrf.gui.launch import launch

        launch()
