"""`levelcrf train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from levelcrf.cli.options import DatasetPath, ScanOptions, TrainOptions, check_writable
from levelcrf.errors import InputError
from levelcrf.presets import train_settings
from levelcrf.settings import TrainSettings

if TYPE_CHECKING:
    from levelcrf.case import Case, Entry


def train(
    dataset: DatasetPath,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    options: TrainOptions,
    scans: ScanOptions,
) -> None:
    """Learn a model from labelled scans, and say what score to expect of it on new patients."""
    choices = options.choices(dataset)
    from levelcrf.cli.terminal import progress_bar, say, show_notes, warn
    from levelcrf.models import training
    from levelcrf.study.expectation import expected_scores

    _check_output(output)
    cases = [_Overheard(entry, train_settings(**choices)) for entry in options.load(dataset, scans).entries]
    with progress_bar() as progress:
        model = training.train(cases, progress=progress, **choices)
    model.save(output)
    show_notes(note for case in cases for note in case.notes)
    warn(f"{case.name}: {problem}" for case in cases for problem in case.problems)
    say(f"Saved {output}. Training cases: {model.training_cases}. Channels: {', '.join(model.channels)}.")
    for line in expected_scores(model):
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


class _Overheard:
    """An entry that keeps its case's notes and problems when training loads it, which saves reading it twice."""

    def __init__(self, entry: "Entry", settings: TrainSettings) -> None:
        self.entry, self.settings, self.name, self.patient = entry, settings, entry.name, entry.patient
        self.notes: tuple[str, ...] = ()
        self.problems: list[str] = []

    def load(self) -> "Case":
        from levelcrf.models.training import problems

        case = self.entry.load()
        self.notes, self.problems = case.notes, problems(case, self.settings)
        return case
