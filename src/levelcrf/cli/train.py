"""`levelcrf train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from levelcrf.cli.options import DatasetPath, LabelOptions, ScanOptions, TrainOptions, check_writable
from levelcrf.core.errors import InputError


def train(
    dataset: DatasetPath,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    options: TrainOptions,
    labelling: LabelOptions,
    scans: ScanOptions,
) -> None:
    """Learn a model from labelled scans, and say what score to expect of it on new patients."""
    choices = options.choices(dataset)
    from levelcrf.cli.terminal import progress_bar, say, show_notes
    from levelcrf.training.train import train as learn

    _check_output(output)
    cases, notes = labelling.load(dataset, scans), list[str]()
    with progress_bar() as progress:
        model = learn(cases, progress=progress, notify=notes.append, **choices)
    model.save(output)

    show_notes(sorted(notes))
    channels = (name + " (read as CT)" * ct for name, ct in zip(model.channels, model.plan.ct, strict=True))
    say(f"Saved {output}. Training cases: {model.training_cases}. Channels: {', '.join(channels)}.")
    say(model.describe())
    for line in model.expected_scores():
        say(line)


def _check_output(path: Path) -> None:
    """Only a model may be replaced."""
    from levelcrf.models.model import load_model

    check_writable(path.parent)
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Give a file name, such as {path / 'model.levelcrf'}.")
    if path.exists() and path.suffix != ".levelcrf":
        try:
            load_model(path)
        except InputError:
            raise InputError(f"{path}: this file is not a model, so it is not replaced. Give another name.") from None
