"""`levelcrf evaluate`."""

from typing import Annotated

from typer import Option

from levelcrf.cli.options import (
    DatasetPath,
    LabelOptions,
    OutputFolder,
    ScanOptions,
    Scheduler,
    TrainOptions,
    check_writable,
)
from levelcrf.core.errors import InputError


def evaluate(
    dataset: DatasetPath,
    output: OutputFolder,
    *,
    folds: Annotated[int, Option(min=2, help="Patients are split this many ways, and each part is tested.")] = 3,
    options: TrainOptions,
    labelling: LabelOptions,
    scans: ScanOptions,
    scheduler: Scheduler = None,
) -> None:
    """Score the level set, the graph cut and active regions on patients that they were not trained on."""
    choices = options.choices(dataset)
    check_writable(output)
    from levelcrf.cli.terminal import fail, progress_bar, say, show_notes, show_table, warn
    from levelcrf.study import evaluation
    from levelcrf.study.scores import FILES, check_free

    if dataset.resolve() in [(output / name).resolve() for name in FILES]:
        raise InputError(f"{dataset}: the results would replace this file. Give another folder.")
    check_free(output)
    cases = labelling.load(dataset, scans)
    with progress_bar() as progress:
        result = evaluation.evaluate(cases, folds=folds, progress=progress, scheduler=scheduler, **choices)
    result.save(output)
    show_notes(result.notes)
    warn(result.warnings)
    show_table(result.overview())
    say(f"Saved {', '.join(FILES)} in {output}.")
    if result.errors:
        fail(result.errors)
