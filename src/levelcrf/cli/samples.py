"""`levelcrf samples`."""

from typing import Annotated

from typer import Argument, echo

from levelcrf.samples import SAMPLES, sample, sample_folder


def samples(name: Annotated[str | None, Argument(help="Print this sample's folder.")] = None) -> None:
    """List the samples, or print the folder of one. A real one is downloaded first."""
    from levelcrf.cli.terminal import progress_bar, say

    if name is None:
        for key, listed in SAMPLES.items():
            say(f"{key}: {listed.description} ({'included' if listed.bundled else 'download'}). {listed.terms}")
        return
    if not sample(name).bundled:
        echo(sample(name).terms, err=True)
    with progress_bar() as progress:
        folder = sample_folder(name, progress)
    echo(folder)
