"""`levelcrf inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from levelcrf.cli.options import DatasetPath, LabelOptions, ScanOptions
from levelcrf.core.errors import InputError


def inspect(
    dataset: DatasetPath,
    *,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="CSV", help="Save the table, to edit and use as a data set.")
    ] = None,
    labelling: LabelOptions,
    scans: ScanOptions,
) -> None:
    """Show each case's patient, channels and labels as they are understood, and each image that is passed over."""
    if output is not None and output.exists():
        raise InputError(f"{output}: this file exists, and may hold your edits. Give another name.")

    from levelcrf.batch.inventory import inventory, save_inventory, shown, summary
    from levelcrf.cli.terminal import fail, progress_bar, say, show_table

    cases = scans.load(dataset, **vars(labelling))
    with progress_bar() as progress:
        rows, errors = inventory(cases, progress)
    show_table(shown(rows, cases.folder))
    say(" ".join(summary(cases)))
    if output is not None:
        save_inventory(output, rows)
        say(f"Saved {output}.")
    if errors:
        fail(errors)
