"""`levelcrf report`."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Option

from levelcrf.cli.options import DatasetPath, ModelPath, OutputFolder, ScanOptions, check_writable
from levelcrf.cli.segment import SUFFIXES, Format
from levelcrf.core.errors import InputError

N = TypeVar("N", int, float)


def report(
    model: ModelPath,
    dataset: DatasetPath,
    output: OutputFolder,
    *,
    levels: Annotated[
        list[str] | None,
        Option("--slice", metavar="[CASE=]N", help="The axial slice of a volume to measure, from 0 at the feet."),
    ] = None,
    heights: Annotated[
        list[str] | None,
        Option("--height", metavar="[CASE=]CM", help="The patient's height, for the muscle index: 175, 1.75m or 69in."),
    ] = None,
    masks: Annotated[Format | None, Option(help="Also write each outline, with its edits, in this format.")] = None,
    reviews: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where reviews are kept, if not in the usual place.")
    ] = None,
    scans: ScanOptions,
) -> None:
    """Write a one-page report for each case, and measurements.csv for the cohort.

    Edits, decisions and notes from the Review widget are used if they were made with this model on these scans.
    Other cases are outlined now, and reported as not reviewed.
    """
    check_writable(output)
    if reviews is not None and not reviews.is_dir():
        raise InputError(f"--reviews {reviews}: there is no such folder.")
    from levelcrf.cli.terminal import fail, progress_bar, say, show_notes, warn
    from levelcrf.models.model import load_model
    from levelcrf.review.export import TABLE, Export
    from levelcrf.review.height import read_height
    from levelcrf.review.store import Store
    from levelcrf.review.worklist import Worklist

    trained = load_model(model)
    entries = scans.load(dataset, trained.channels, labels=False).entries
    names = [entry.name for entry in entries]
    centimetres = _by_case("--height", heights, names, read_height)
    worklist = Worklist(trained, entries, Store(reviews))
    slices = _by_case("--slice", levels, names, int)
    export = Export(worklist, output.absolute(), model.stem, masks and SUFFIXES[masks], slices, centimetres)
    with progress_bar() as progress:
        outcomes = export.run(progress)

    done = [outcome.result for outcome in outcomes if outcome.result]
    show_notes(note for case in done for note in case.notes)
    warn(warning for case in done for warning in case.warnings)
    if done:
        counts = ", ".join(f"{n} {status}" for status, n in sorted(Counter(c.status for c in done).items()))
        say(f"Reports and {TABLE} in {output}: {len(done)} of {len(outcomes)} ({counts}).")
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        fail(errors)


def _by_case(option: str, given: Sequence[str] | None, names: Sequence[str], kind: Callable[[str], N]) -> dict[str, N]:
    """A bare number would be wrong for most of a cohort, so it is taken only for a single scan."""
    values = {}
    for text in given or ():
        name, _, number = text.rpartition("=")
        if not name and len(names) > 1:
            raise InputError(f"{option} {text}: say which case it is for, as in {option} {names[0]}={number}.")
        if name and name not in names:
            raise InputError(f"{option} {text}: there is no case called {name}.")
        try:
            values[name or names[0]] = kind(number)
        except InputError as error:
            raise InputError(f"{option} {text}: {error}") from None
        except ValueError:
            raise InputError(f"{option} {text}: give a whole number.") from None
    return values
